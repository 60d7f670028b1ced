package ui_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/ui/uitest"
)

// refreshScript reloads the page's data without waiting for the poll interval.
const refreshScript = `import("./polling.js").then(polling => polling.refreshData())`

func TestPageAutoRefreshesUnlessPaused(t *testing.T) {
	f := newSmallCluster(t)
	tab := f.openPage("/#/application?id=pretrain")
	tab.WaitForText("tr", "0 of 8")
	f.applyInputs(func() { f.removePod("warmup-0") })
	tab.WaitForText("tr", "8 of 8")

	tab.ClickElement("#status", "Live")
	tab.WaitForText("#status", "Paused at")
	f.applyInputs(func() { f.removePod("pretrain-0") })
	tab.WaitUntil(`(() => {
		const fetch = window.fetch;
		let requestSent = false;
		window.fetch = (...request) => { requestSent = true; return fetch(...request) };
		document.dispatchEvent(new Event("visibilitychange"));
		window.fetch = fetch;
		return !requestSent;
	})()`)
	tab.ClickElement("#status", "Paused")
	tab.WaitForText("dd", "7 placed")
}

func TestRefreshKeepsFocusSelectionScrollAndTypedText(t *testing.T) {
	f := newSmallCluster(t)
	tab := f.openPage("/#/nodes?sort=usage")
	tab.WaitForText("tr", "cpu-b")
	tab.EvaluateScript(`document.body.style.minHeight = "300vh"`)
	// resizeNode shrinks a node, so that its utilization is the highest and its row moves to the
	// top.
	resizeNode := func(name string, cores int64) {
		t.Helper()
		f.applyInputs(func() { f.engine.SetNode(newNode(name, cores, 0)) })
		tab.EvaluateScript(refreshScript)
		tab.WaitForText("tbody tr:first-child", name)
	}
	getLastNodeName := func() string { return uitest.RunAction(tab, chromedp.Text(chromedp.CSS("tbody tr:last-child a"))) }

	name := getLastNodeName()
	tab.EvaluateScript(uitest.BuildFindExpression("td a", name) + ".focus(); scrollTo(0, 200)")
	resizeNode(name, 10)
	tab.WaitUntil("scrollY === 200 && document.activeElement.innerText === " + uitest.QuoteJavaScript(name))

	name = getLastNodeName()
	tab.EvaluateScript("document.activeElement.blur(); getSelection().selectAllChildren(" + uitest.BuildFindExpression("td a", name) + ")")
	resizeNode(name, 1)
	tab.WaitUntil("String(getSelection()) === " + uitest.QuoteJavaScript(name))

	tab.NavigateToFragment("#/configuration")
	tab.ClickElement("#draft", "")
	tab.PressKeys("typed")
	tab.EvaluateScript("draft.setSelectionRange(3, 9); draft.scrollTop = 50")
	tab.EvaluateScript(refreshScript)
	tab.WaitUntil(`document.activeElement === draft && draft.value.includes("typed") && draft.selectionEnd === 9 && draft.scrollTop === 50`)
}

func TestPageReportsStaleDataAndRecovers(t *testing.T) {
	f := newSmallCluster(t)
	var fault atomic.Pointer[http.HandlerFunc]
	healthyHandler := f.handler
	f.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if faultyHandler := fault.Load(); faultyHandler != nil {
			(*faultyHandler)(w, r)
			return
		}
		healthyHandler.ServeHTTP(w, r)
	})
	tab := f.openPage("/#/application?id=warmup")
	tab.WaitForText("#status", "Live")
	for text, faultyHandler := range map[string]http.HandlerFunc{
		"cannot be reached": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"Something other than the scheduler answered, with HTTP status 404": http.NotFound,
		"It is starting.": func(w http.ResponseWriter, _ *http.Request) {
			(&httpserver.StatusError{Status: http.StatusServiceUnavailable, Message: "It is starting"}).Write(w)
		},
	} {
		fault.Store(&faultyHandler)
		tab.EvaluateScript(refreshScript)
		tab.WaitForText("body", "Stale", "Showing data from", text, "warmup-1")
		fault.Store(nil)
		tab.EvaluateScript(refreshScript)
		tab.WaitUntil(`notice.innerText === "" && document.getElementById("status").innerText === "Live"`)
	}

	hangingHandler := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	fault.Store(&hangingHandler)
	tab.EvaluateScript("const now = Date.now; Date.now = () => now() + 60_000")
	tab.WaitForText("#notice", "Waiting for the scheduler to answer")
	saveScreenshot(t, tab, "stale")
}
