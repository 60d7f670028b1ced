package ui_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/narwhal-scheduler/narwhal/internal/server/ui/uitest"
)

var screenshotDirectory = flag.String("screenshots", "", "save a picture of each page in this `directory`")

func saveScreenshot(t testing.TB, tab *uitest.Tab, name string) {
	if *screenshotDirectory == "" {
		return
	}
	screenshot := uitest.RunAction(tab, chromedp.FullScreenshot(100))
	if err := os.WriteFile(filepath.Join(*screenshotDirectory, name+".png"), screenshot, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestAllPagesFitViewportsInBothThemes(t *testing.T) {
	tab := newBusyCluster(t).openPage("/#/missing")
	requireAllPagesCovered(t, tab, busyPageCases)
	t.Cleanup(func() { tab.EvaluateScript("localStorage.clear()") })
	for _, layout := range []struct {
		theme, background string
		width             int64
	}{{"light", "rgb(244, 246, 249)", 1440}, {"dark", "rgb(13, 18, 25)", 1440}, {"auto", "rgb(244, 246, 249)", 390}} {
		tab.RunActions(chromedp.EmulateViewport(layout.width, 900))
		tab.ClickElement("#theme", "")
		tab.RunActions(chromedp.Reload())
		const hasTheme = "document.documentElement.dataset.theme === %q && getComputedStyle(document.body).backgroundColor === %q"
		tab.WaitUntil(fmt.Sprintf(hasTheme, layout.theme, layout.background))
		for _, page := range busyPageCases {
			tab.NavigateToFragment(page.urlFragment)
			tab.WaitForText("main[data-state=live]", page.expectedText)
			saveScreenshot(t, tab, page.name+"-"+layout.theme)
			tab.WaitUntil(`document.documentElement.scrollWidth <= innerWidth &&
				!/undefined|NaN|\bnull\b|\[object/.test(document.body.innerText)`)
		}
	}
}
