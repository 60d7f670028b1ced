package ui_test

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/narwhal-scheduler/narwhal/internal/server/ui/uitest"
)

// listControlsScript collects the interactive elements in window.unvisited and returns their
// count. Each is removed from the set when it receives keyboard focus, and is added to
// window.violations if it lacks a focus outline or a key handler. Rows are equivalent, so all but
// the first two are deleted from the page.
const listControlsScript = `(() => {
	document.querySelectorAll("tbody tr:nth-child(n+3), .ranking li:nth-child(n+3)").forEach(row => row.remove());
	const isScrollable = e => /auto|scroll/.test(getComputedStyle(e).overflow) &&
		(e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight);
	const isInteractive = e => e.matches("a, button, input, textarea, select, summary") || e.onclick || e.onpointermove || e.onkeydown ||
		isScrollable(e) && !e.querySelector("a, button");
	window.unvisited = new Set([...document.querySelectorAll("body *")]
		.filter(e => isInteractive(e) && !e.disabled && e.checkVisibility()));
	window.violations = [];
	const checkFocus = ({target}) => {
		if (!unvisited.delete(target)) return;
		if (getComputedStyle(target).outlineStyle === "none") violations.push("has no focus outline: " + target.outerHTML);
		if (target.onclick && !target.matches("a, button") && !target.onkeydown) {
			violations.push("has a click handler but no key handler: " + target.outerHTML);
		}
	};
	document.body.onkeyup = checkFocus;
	document.querySelector(".skip").focus();
	unvisited.delete(document.activeElement);
	return unvisited.size;
})()`

func TestTabKeyReachesAllControlsInNarrowViewport(t *testing.T) {
	tab := newBusyCluster(t).openPage("/#/missing")
	requireAllPagesCovered(t, tab, busyPageCases)
	tab.RunActions(chromedp.EmulateViewport(390, 900))
	for _, page := range busyPageCases {
		tab.NavigateToFragment(page.urlFragment)
		tab.WaitForText("main[data-state=live]", page.expectedText)
		tab.EvaluateScript(`import("./polling.js").then(polling => polling.setPaused(true))`)
		tab.PressKeys(strings.Repeat(kb.Tab, uitest.RunAction(tab, chromedp.Evaluate[int](listControlsScript))))
		const listViolationsScript = `[...violations, ...[...unvisited].map(e => "is not reachable with Tab: " + e.outerHTML)]`
		for _, violation := range uitest.RunAction(tab, chromedp.Evaluate[[]string](listViolationsScript)) {
			t.Errorf("%s: a control %.200s", page.name, violation)
		}
	}
}
