// Package uitest automates the web UI in Chromium. The tests of a package share one browser, and
// each test calls OpenTab to get its own tab.
package uitest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const actionTimeout = 40 * time.Second

var (
	browserContext context.Context
	stopBrowser    context.CancelFunc
)

// CloseBrowser stops the shared browser if it is running.
func CloseBrowser() {
	if browserContext != nil {
		_ = chromedp.Cancel(browserContext) // if this fails, stopBrowser kills the process
		stopBrowser()
		browserContext = nil
	}
}

func startBrowser(t testing.TB) {
	path, err := exec.LookPath("chromium")
	if err != nil {
		if os.Getenv("CI") != "" {
			t.Fatal(err)
		}
		t.Skip("chromium is not on PATH")
	}
	var allocator context.Context
	allocator, stopBrowser = chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1440, 900),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("lang", "en-US"),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	browserContext, _ = chromedp.NewContext(allocator)
	if err := chromedp.Do(browserContext); err != nil {
		CloseBrowser()
		t.Fatal("cannot start chromium: ", err)
	}
}

// Tab is a browser tab. Its methods fail the test on any error.
type Tab struct {
	t   testing.TB
	ctx context.Context
}

// OpenTab loads url in a new tab. A JavaScript exception or a Content Security Policy violation fails
// the test. If Chromium is not installed, the test is skipped, or fails if $CI is set.
func OpenTab(t testing.TB, url string) *Tab {
	t.Helper()
	if browserContext == nil {
		startBrowser(t)
	}
	ctx, cancel := chromedp.NewContext(browserContext)
	messages := chromedp.Console(ctx)
	var reader sync.WaitGroup
	reader.Go(func() {
		for message, err := range messages {
			// Network errors are ignored, because tests cause them deliberately.
			if err != nil || message.Source == "network" {
				continue
			}
			if message.IsException() || message.Type == "error" {
				t.Errorf("%s:%d: %s", message.URL, message.Line+1, message.Text)
			}
		}
	})
	t.Cleanup(func() { cancel(); reader.Wait() })
	tab := &Tab{t, ctx}
	tab.RunActions(chromedp.Navigate(url))
	return tab
}

// RunAction runs action in tab and returns its result. It fails the test on an error or after
// actionTimeout.
func RunAction[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, actionTimeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		tab.t.Fatal(err)
	}
	return result
}

// RunActions runs actions in order.
func (tab *Tab) RunActions(actions ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	RunAction(tab, chromedp.Steps(actions...))
}

// EvaluateScript evaluates script, and awaits the result if it is a promise.
func (tab *Tab) EvaluateScript(script string) {
	tab.t.Helper()
	tab.RunActions(chromedp.Evaluate[chromedp.Void](script, chromedp.EvalAwaitPromise))
}

// NavigateToFragment sets the URL fragment, such as #/queues, and waits for the hashchange event.
func (tab *Tab) NavigateToFragment(fragment string) {
	tab.t.Helper()
	tab.EvaluateScript("new Promise(resolve => { addEventListener('hashchange', resolve, {once: true}); " +
		"location.hash = " + QuoteJavaScript(fragment) + " }).then(() => {})")
}

// PressKeys types keys into the focused element. Unlike chromedp.KeyEvent, it sends the text of a
// key in the keydown event, as a real keyboard does, so that preventDefault also suppresses the
// text.
func (tab *Tab) PressKeys(keys ...string) {
	tab.t.Helper()
	for _, key := range strings.Join(keys, "") {
		events := kb.Encode(key)
		down, up := events[0], events[len(events)-1]
		down.Text = events[1].Text
		for _, event := range []*input.DispatchKeyEventParams{down, up} {
			if _, err := chromedp.Call(tab.ctx, input.DispatchKeyEvent, *event); err != nil {
				tab.t.Fatal(err)
			}
		}
	}
}

// WaitUntil polls the JavaScript expression condition until it is true. Polling continues across
// navigations, for up to actionTimeout.
func (tab *Tab) WaitUntil(condition string) {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, actionTimeout)
	defer cancel()
	var err error
	for ctx.Err() == nil {
		err = chromedp.Do(ctx, chromedp.Poll[chromedp.Void](condition, chromedp.WithPollingInterval(10*time.Millisecond)))
		if err == nil {
			return
		}
	}
	tab.t.Fatalf("%s: %v\nPage text:\n%.3000s", condition, err, RunAction(tab, chromedp.Evaluate[string]("document.body.innerText")))
}

// WaitForText waits until an element that matches selector contains all of texts.
func (tab *Tab) WaitForText(selector string, texts ...string) {
	tab.t.Helper()
	tab.WaitUntil(BuildFindExpression(selector, texts...) + " !== undefined")
}

// ClickElement waits for the first element that matches selector and contains text, and clicks it.
func (tab *Tab) ClickElement(selector, text string) {
	tab.t.Helper()
	tab.WaitForText(selector, text)
	tab.RunActions(chromedp.Click(chromedp.JSPath(BuildFindExpression(selector, text))))
}

// BuildFindExpression returns a JavaScript expression for the first element that matches selector
// and contains all of texts. Consecutive whitespace in the element's text counts as one space.
func BuildFindExpression(selector string, texts ...string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%s)].find(e => `+
		`%s.every(text => (e.innerText ?? "").replace(/\s+/g, " ").includes(text)))`,
		QuoteJavaScript(selector), QuoteJavaScript(append([]string{}, texts...)))
}

// QuoteJavaScript returns value as a JavaScript literal.
func QuoteJavaScript[T string | []string](value T) string {
	quoted, _ := json.Marshal(value) // marshalling strings cannot fail
	return string(quoted)
}
