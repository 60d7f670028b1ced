package ui_test

import (
	"context"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

func newFakeUsageReport(_ context.Context, q usage.Query) (*apiv1.UsageReport, error) {
	builder := usage.NewReportBuilder(q)
	for daysAgo := range 10 {
		daily := &usage.DailyUsage{StartTime: time.Now().Add(-time.Duration(daysAgo) * usage.Day)}
		*daily.GetOrCreateRow(usage.Owner{Queue: "root.research", User: "mira"}) = apiv1.UsageTotals{
			UsedHours:          apiv1.Hours{gpu: 30, gpu.WithPool("h100"): 20, resource.CPU: 90},
			OverGuaranteeHours: apiv1.Hours{gpu: float64(daysAgo)}, StartedPodCount: 2, WaitSeconds: 240,
		}
		builder.AddDailyUsage(daily)
	}
	report := builder.Build()
	report.Problems = []apiv1.UsageProblem{{Day: "2026-01-02", ConfigMap: "narwhal-usage-2026-01-02", Message: "it is damaged"}}
	return report, nil
}

func TestUsageIsShownByQueueUserAndPool(t *testing.T) {
	tab := newSmallCluster(t).openPage("/#/usage")
	tab.WaitForText("tr", "root.research", "300", "45", "2m")
	tab.WaitForText(".card", "2026-01-02", "it is damaged")
	tab.WaitForText(".days .scale", "30")
	tab.EvaluateScript(`document.querySelector(".bars").focus()`)
	tab.PressKeys(kb.ArrowLeft, kb.ArrowLeft)
	tab.WaitForText(".days .reading", "30, of which 2 beyond")
	tab.PressKeys(kb.Home)
	tab.WaitForText(".days .reading", "0, of which 0 beyond")
	tab.ClickElement("button", "Users")
	tab.ClickElement("button", "nvidia.com/gpu@h100")
	tab.WaitForText("tr", "mira", "200")

	tab.RunActions(chromedp.EmulateViewport(400, 900))
	tab.WaitUntil(`document.querySelector("td.number").getBoundingClientRect().right <=
		document.querySelector(".table").getBoundingClientRect().right`)
	saveScreenshot(t, tab, "usage-narrow")
}
