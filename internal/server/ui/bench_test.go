package ui_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/narwhal-scheduler/narwhal/internal/server/ui/uitest"
)

const waitForPaintScript = "new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))"

// BenchmarkPages measures the time until the data of each page is painted, for the first load and
// for reloads. The baseline case loads the same assets but no data.
func BenchmarkPages(b *testing.B) {
	f := newLargeCluster(b)
	pageCases := []pageCase{
		{"baseline", "#/missing", "No such page"},
		{"overview", "#/overview", "Busiest queues"},
		{"queues", "#/queues", "1,001 queues"},
		{"root-queue", "#/queue?id=root", "Timeline"},
		{"leaf-queue", "#/queue?id=root.team-999", "Timeline"},
		{"applications", "#/applications", "9,001 applications"},
		{"applications-search", "#/applications?state=All&search=sweep-9999", "1 application"},
		{"large-application", "#/application?id=sweep", "Who holds the room"},
		{"waiting-gang", "#/application?id=app-8995", "Who holds the room"},
		{"ended-pods", "#/application?id=sweep&state=Ended", "Page 1 of 100"},
		{"pod-waiting-for-quota", "#/pod?id=team-000/sweep-14999", "Who holds the room"},
		{"pod-waiting-for-nodes", "#/pod?id=team-995/app-8995-9", "Who holds the room"},
		{"ended-pod", "#/pod?id=team-000/sweep-0", "How it ended"},
		{"nodes", "#/nodes?node=node-2500", "5,000 nodes"},
		{"users", "#/users", "500 users"},
		{"usage", "#/usage", "root.team-"},
		{"usage-quarter", "#/usage?range=quarter&by=user", "user-"},
		{"configuration", "#/configuration", "team-999"},
	}
	requireAllPagesCovered(b, f.openPage("/#/missing"), pageCases)
	for _, page := range pageCases {
		b.Run(page.name, func(b *testing.B) {
			f.t = b
			tab := f.openPage("/#/elsewhere")
			waitForPage := func() {
				tab.WaitUntil(`document.querySelector(".page")?.textContent.includes(` + uitest.QuoteJavaScript(page.expectedText) + ")")
				tab.EvaluateScript(waitForPaintScript)
			}
			// The first load is measured separately, because nothing is cached for it yet.
			start := time.Now()
			tab.EvaluateScript("history.replaceState(null, '', " + uitest.QuoteJavaScript(page.urlFragment) + ")")
			tab.RunActions(chromedp.Reload())
			waitForPage()
			firstLoadDuration := time.Since(start)
			for b.Loop() {
				tab.RunActions(chromedp.Reload())
				waitForPage()
			}
			b.ReportMetric(float64(firstLoadDuration.Milliseconds()), "ms/first")
			saveScreenshot(b, tab, "large-"+page.name)
		})
	}

	for _, input := range []struct{ name, fragment, control, forwardKey, backwardKey string }{
		{"map-arrow-key", "#/nodes", ".map", kb.ArrowDown, kb.ArrowUp},
		{"tree-search-key", "#/queues?search=team-", "#search", "9", kb.Backspace},
	} {
		b.Run(input.name, func(b *testing.B) {
			f.t = b
			tab := f.openPage("/" + input.fragment)
			tab.WaitForText(".page")
			tab.EvaluateScript(fmt.Sprintf("document.querySelector(%q).focus()", input.control))
			tab.PressKeys(kb.End)
			key, next := input.backwardKey, input.forwardKey
			for b.Loop() {
				tab.PressKeys(key)
				tab.EvaluateScript(waitForPaintScript)
				key, next = next, key
			}
		})
	}
}
