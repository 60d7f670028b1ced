package ui_test

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/narwhal-scheduler/narwhal/internal/server/ui/uitest"
)

func TestQuantitiesAreFormattedInKubernetesUnits(t *testing.T) {
	tab := newFixture(t, nil).openPage("/")
	for call, expected := range map[string]string{
		`formatQuantity("vcore", 0)`:                        "0",
		`formatQuantity("vcore", 250)`:                      "250m",
		`formatQuantity("vcore", 1001)`:                     "1.001",
		`formatQuantity("memory", 1023)`:                    "1,023",
		`formatQuantity("memory", 2 ** 30)`:                 "1Gi",
		`formatQuantity("memory", 1e9)`:                     "954Mi",
		`formatQuantity("memory", 2 ** 63)`:                 "8Ei",
		`formatQuantity("hugepages-2Mi", 2 ** 22)`:          "4Mi",
		`formatQuantity("example.com/memory", 2048)`:        "2,048",
		`formatPercent(0.999) + " " + formatPercent(0.001)`: "99% 1%",
		`formatPercent(1.004)`:                              "101%",
		`formatQuantity("vcore", 127600)`:                   "127.6",
		`formatFreeQuantity("memory", 127.6 * 2 ** 30)`:     "127Gi",
		`[127.6 * 2 ** 30, 2 ** 37].map(createQuantityFormatter("memory", 127.6 * 2 ** 30, 2 ** 37)).join()`: "127.6Gi,128Gi",
		`formatDuration(-5000)`:        "0s",
		`formatDuration(200e3)`:        "3m20s",
		`formatDuration(1020e3 + 5e3)`: "17m",
		`formatDuration(26 * 3600e3)`:  "1d2h",
	} {
		script := `import("./format.js").then(({
			formatQuantity, formatPercent, formatDuration, formatFreeQuantity, createQuantityFormatter,
		}) => ` + call + ")"
		actual := uitest.RunAction(tab, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
		if actual != expected {
			t.Errorf("%s is %q, expected %q", call, actual, expected)
		}
	}
}
