package ui_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/narwhal-scheduler/narwhal/internal/server/ui/uitest"
)

// pageCase is the URL fragment of a page, and a text that appears once its data has loaded.
type pageCase struct{ name, urlFragment, expectedText string }

// busyPageCases covers every variant of every page for newBusyCluster.
var busyPageCases = []pageCase{
	{"overview", "#/overview", "Busiest queues"},
	{"queues", "#/queues", "notebooks"},
	{"queue", "#/queue?id=root.research.training", "Timeline"},
	{"applications", "#/applications", "spark-"},
	{"ended-applications", "#/applications?state=Ended&user=tomas", "Rejected"},
	{"application", "#/application?id=pretrain", "What would help"},
	{"rejected-application", "#/application?id=lost", "Why it was rejected"},
	{"ended-pods", "#/application?id=nightly&state=Ended", "nightly-0"},
	{"pod", "#/pod?id=ml/pretrain-3", "Why pretrain-3 waits"},
	{"ended-pod", "#/pod?id=ci/nightly-0", "How it ended"},
	{"nodes", "#/nodes", "Free cpu"},
	{"node", "#/nodes?node=gpu-03", "agent-gpu-03"},
	{"users", "#/users", "keiko"},
	{"groups", "#/users?show=groups", "vision"},
	{"usage", "#/usage?range=quarter", "root.research"},
	{"configuration", "#/configuration", "batch-eu-1"},
}

// requireAllPagesCovered fails the test if a page that main.js registers has no entry in
// pageCases.
func requireAllPagesCovered(t testing.TB, tab *uitest.Tab, pageCases []pageCase) {
	t.Helper()
	const listRoutesScript = `import("./main.js").then(main => [...main.pages.keys()])`
	for _, page := range uitest.RunAction(tab, chromedp.Evaluate[[]string](listRoutesScript, chromedp.EvalAwaitPromise)) {
		if !slices.ContainsFunc(pageCases, func(c pageCase) bool { return strings.HasPrefix(c.urlFragment+"?", "#/"+page+"?") }) {
			t.Errorf("page %s has no entry in pageCases", page)
		}
	}
}
