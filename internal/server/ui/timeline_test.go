package ui_test

import (
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

func TestQueueTimelineShowsExpectedEndsAndStarts(t *testing.T) {
	f := newFixture(t, newConfigData(departmentQueuesYAML))
	f.applyInputs(func() { f.engine.SetNode(newNode("gpu-a", 500, 32)) })
	for _, j := range []job{
		{id: "finetune", user: "mira", podCount: 2, gpus: 8, runTimeLimit: 90 * time.Minute},
		{id: "ablation", user: "keiko", podCount: 1, gpus: 8, runTimeLimit: 30 * time.Minute},
		{id: "notebook", user: "tomas", podCount: 1, gpus: 8},
		{id: "pretrain", user: "ines", podCount: 3, gpus: 8, isGang: true, runTimeLimit: 4 * time.Hour},
		{id: "everything", user: "ines", podCount: 4, gpus: 8, isGang: true},
	} {
		j.namespace, j.queue, j.cores = "ml", "root.research.training", 8
		f.applyInputs(func() { f.submitJob(j) })
	}
	tab := f.openPage("/#/queue?id=root.research.training")
	for _, text := range []string{"ends in 1h", "end unknown", "starts in 1h", "start unknown"} {
		tab.WaitForText(".timeline", text)
	}
	for name, width := range map[string]int64{"timeline-wide": 1440, "timeline-narrow": 390} {
		tab.RunActions(chromedp.EmulateViewport(width, 900))
		tab.WaitUntil(`document.documentElement.scrollWidth <= innerWidth`)
		saveScreenshot(t, tab, name)
	}
	tab.NavigateToFragment("#/application?id=pretrain")
	tab.WaitForText(".why", "That rests on limits")
	tab.NavigateToFragment("#/pod?id=ml/ablation-0")
	tab.WaitForText(".facts", "30m, by its annotation")
}
