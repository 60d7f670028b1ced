package ui_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/server/ui/uitest"
)

func TestOverviewLinksToPendingGangExplanation(t *testing.T) {
	tab := newSmallCluster(t).openPage("/")
	tab.WaitForText(".tile", "Waiting pods 9")
	tab.WaitForText(".meter", "nvidia.com/gpu 100 / 200 50%")
	tab.WaitForText(".chart", "Placed pods 5 now")
	tab.ClickElement("td a", "Queue limit")
	tab.WaitForText("h1 + span", "1 application")
	tab.ClickElement("td a", "pretrain")
	tab.WaitForText(
		".why", "Why pretrain-0 waits", "100 used, 64 requested, maximum 144", "from 144 to 164", "Number 1 of 8",
		"Preemption No", "warmup",
	)
	tab.WaitForText("tr", "pretrain-workers", "0 of 8")
	tab.ClickElement("td a", "pretrain-5")
	tab.WaitForText(".why", "Why pretrain-5 waits")
	tab.ClickElement("dd a", "root.research.training")
	tab.WaitForText(".meter", "nvidia.com/gpu 100 / 144 80 guaranteed")
	tab.EvaluateScript("history.back()")
	tab.WaitForText(".why", "Why pretrain-5 waits")
}

func TestOverviewLinksToUnadmittedPod(t *testing.T) {
	f := newSmallCluster(t)
	f.unadmittedPods = []*model.PodView{{
		Pod:    &model.Pod{UID: "web", Namespace: "shop", Name: "web-0", CreatedAt: time.Now()},
		Reason: &model.Reason{Cause: model.CauseRejected, Detail: "Queue root.shop does not exist."},
	}}
	tab := f.openPage("/")
	tab.WaitForText(".tile", "Waiting pods 10")
	tab.ClickElement("td a", "No queue accepts it")
	tab.WaitForText(".card", "Pods in no queue", "root.shop does not exist")
	tab.ClickElement("td a", "web-0")
	tab.WaitForText(".why", "Why web-0 waits", "placed anew at each reload")
}

func TestPagesShowUsageAgainstResourceLimits(t *testing.T) {
	tab := newSmallCluster(t).openPage("/#/queues")
	// The bar is scaled to the maximum of 144 GPUs: 80 used within the guarantee, 20 borrowed, and
	// the 64 pending clipped to the remaining 44.
	tab.WaitUntil(`[...` + uitest.BuildFindExpression("tr", "training") + `.querySelectorAll(".meter")[2].querySelectorAll("i")]
		.map(i => i.className + " " + (i.style.width || i.style.left)).join() === "used 55.6%,borrowed 13.9%,wanted 30.6%,mark 55.6%"`)
	tab.NavigateToFragment("#/users")
	tab.WaitForText("tr", "tomas root.analytics.adhoc", "at limit", "96 / 96", "1 / 6")
	tab.ClickElement("button", "Groups")
	tab.WaitForText("tr", "vision root.research", "0 / 128")
	tab.NavigateToFragment("#/nodes?resource=nvidia.com/gpu")
	tab.WaitForText(".legend", "50–75% (1)", "Has none (2)")
	tab.NavigateToFragment("#/application?id=lost")
	tab.WaitForText(".why", "Why it was rejected", "root.nowhere")
}

func TestURLPreservesSearchFilterAndPage(t *testing.T) {
	f := newSmallCluster(t)
	f.applyInputs(func() {
		for i := range 120 {
			f.submitJob(job{
				id: fmt.Sprintf("spark-%03d", i), namespace: "etl", queue: "root.analytics.etl", user: "airflow",
				podCount: 1, cores: 1,
			})
		}
	})
	tab := f.openPage("/#/applications")
	tab.ClickElement("button", "All")
	tab.PressKeys("/", "SPARK")
	tab.WaitForText("main", "120 applications", "spark-049")
	tab.ClickElement("button", "Next")
	tab.WaitForText("main", "Page 2 of 3", "spark-050")
	tab.ClickElement("button", "Next")
	tab.WaitForText("main", "Page 3 of 3", "spark-119")
	tab.ClickElement("button", "Previous")
	tab.RunActions(chromedp.Reload())
	tab.WaitForText("main", "120 applications", "Page 2 of 3", "spark-050")
	tab.WaitForText("[aria-pressed=true]", "All")
	tab.WaitUntil(`search.value === "SPARK"`)
}

func TestKeyboardNavigatesQueueTreeNodeMapAndCharts(t *testing.T) {
	tab := newBusyCluster(t).openPage("/")
	tabToElement := func(selector, text string) {
		t.Helper()
		for range 30 {
			tab.PressKeys(kb.Tab)
			if uitest.RunAction(tab, chromedp.Evaluate[bool]("document.activeElement === "+uitest.BuildFindExpression(selector, text))) {
				return
			}
		}
		t.Fatalf("30 presses of Tab did not focus the element with selector %q and text %q", selector, text)
	}
	tab.WaitForText(".reading", "now")
	tabToElement(".plot", "")
	tab.PressKeys(kb.ArrowLeft)
	tab.WaitForText(".reading", " at ")

	tab.EvaluateScript("document.querySelector('.skip').focus()")
	tabToElement("nav a", "Queues")
	tab.PressKeys(kb.Enter)
	tab.WaitForText("td", "adhoc")
	tabToElement(`[aria-label="Queues in root.analytics"]`, "")
	tab.PressKeys(" ")
	tab.WaitUntil(`document.activeElement.ariaExpanded === "false" && !document.body.innerText.includes("adhoc")`)
	tab.PressKeys("/", "adh")
	tab.WaitUntil(`[...document.querySelectorAll(".tree a")].map(a => a.innerText).join() === "root,analytics,adhoc"`)

	tab.NavigateToFragment("#/nodes")
	tab.WaitForText("main", "140 nodes")
	tabToElement(".map", "")
	tab.PressKeys(kb.ArrowRight, kb.ArrowRight, kb.ArrowRight, kb.ArrowLeft)
	tab.WaitForText("aside", "general-001", "agent-general-001")
	tab.PressKeys(kb.End)
	tab.WaitForText(".readout", "gpu-23")
	tab.PressKeys(kb.Escape)
	tab.WaitForText("aside", "Free cpu")
	tab.RunActions(chromedp.Click(chromedp.CSS(".map")))
	tab.WaitForText("aside", "Close", "agent-")
}

func TestMarkupInNamesIsEscaped(t *testing.T) {
	const markup = `<img src=x onerror="alert(1)"></td>&amp; #/?a=%41+`
	f := newFixture(t, map[string]string{"queues.yaml": "# " + markup + "\n" + departmentQueuesYAML, "service.clusterId": markup})
	f.computePlan = func(file string) *apiv1.Plan {
		moves := apiv1.Moves{TotalCount: 1, Items: []apiv1.Move{{Pod: apiv1.PodRef{Name: markup}, Node: markup, Message: markup}}}
		return &apiv1.Plan{
			IsValid: true, Summary: file[:len(markup)+2], Evictions: moves,
			Workloads: []apiv1.Workload{{Name: markup, RejectionMessage: markup}},
		}
	}
	// Kubernetes allows no slash in the name of a pod or a node.
	name := strings.ReplaceAll(markup, "/", "")
	f.applyInputs(func() {
		f.engine.SetNode(newNode(name, 8, 0))
		f.submitJob(job{id: markup, namespace: name, queue: "root.platform.ci", user: markup, podCount: 1, cores: 4})
	})
	f.applyInputs(func() {
		f.submitJob(job{id: name, namespace: name, queue: "root.platform.ci", user: markup, podCount: 2, cores: 4, isGang: true})
	})
	tab := f.openPage("/")
	expectEscapedText := func(selector string, texts ...string) {
		t.Helper()
		tab.WaitForText(selector, texts...)
		tab.WaitUntil(`document.querySelector("main img") === null`)
	}
	expectEscapedText(".page-head", markup)
	tab.ClickElement("td a", name+"-0")
	expectEscapedText(".why", "Why "+name+"-0 waits", markup)
	expectEscapedText("td", name+"-workers")
	tab.ClickElement(".why a", markup)
	expectEscapedText("h1", markup)
	tab.WaitUntil("document.title.startsWith(" + uitest.QuoteJavaScript(markup) + ")")
	tab.ClickElement("td.words a", name)
	expectEscapedText("aside", name, markup+"-0")
	tab.NavigateToFragment("#/users")
	expectEscapedText("h1", "Users")
	tab.ClickElement("td a", markup)
	expectEscapedText(".page-head", "2 applications", "user: "+markup)
	tab.PressKeys("/", "&amp; #/?a=%41+")
	tab.EvaluateScript(refreshScript)
	expectEscapedText("h1 + span", "2 applications")
	tab.NavigateToFragment("#/configuration")
	expectEscapedText("pre", markup)
	tab.ClickElement("button", "Plan")
	expectEscapedText("#outcome", "# "+markup, "would be evicted (1)")
}

func TestEmptyPagesShowReason(t *testing.T) {
	tab := newFixture(t, nil).openPage("/")
	tab.WaitForText("main", "No nodes", "Nothing is waiting", "History gains a sample each minute")
	for fragment, text := range map[string]string{
		"#/applications": "No active applications", "#/applications?search=x": "No active application matches",
		"#/queues?show=waiting": "No queue matches", "#/queue?id=root": "No applications", "#/nodes": "No nodes",
		"#/users": "No users", "#/users?show=groups": "No groups", "#/configuration": "All at their defaults",
		"#/queue?id=root.x": "No such queue", "#/application?id=x": "No such application", "#/pod?id=a/b": "No such pod",
		"#/constructor": "No such page", "#/applications?state=odd": `state is "odd"`,
	} {
		tab.NavigateToFragment(fragment)
		tab.WaitForText(".empty", text)
	}
}

func TestPlanSubmitsDraftAndShowsResult(t *testing.T) {
	f := newSmallCluster(t)
	f.computePlan = func(file string) *apiv1.Plan {
		if file != departmentQueuesYAML+"x" {
			return &apiv1.Plan{
				Summary:     "The file cannot be applied.",
				Diagnostics: diagnostic.List{{Severity: diagnostic.SeverityError, Line: 2, Message: "is wrong", SuggestedFix: "fix it"}},
			}
		}
		move := apiv1.Move{
			Pod: apiv1.PodRef{Namespace: "ml", Name: "warmup-0"}, Queue: "root.research.training", Node: "gpu-a",
			AfterSeconds: 90,
		}
		return &apiv1.Plan{
			IsValid: true, Summary: "1 queue would change.", Evictions: apiv1.Moves{TotalCount: 30, Items: []apiv1.Move{move}},
			Queues: []apiv1.QueueChange{{
				Path: "root.research", Change: apiv1.ChangeModified,
				ExcessResources: resource.List{resource.CPU: 500, resource.Memory: 1536 << 20},
			}},
		}
	}
	tab := f.openPage("/#/configuration")
	tab.ClickElement("button", "Plan")
	tab.WaitForText("#outcome", "cannot be applied", "is wrong; fix it")
	tab.ClickElement("button", "Line 2")
	tab.WaitUntil(`document.activeElement === draft && draft.value.slice(draft.selectionStart, draft.selectionEnd) === "partitions:"`)

	tab.RunActions(chromedp.KeyEvent(kb.End, chromedp.KeyModifiers(chromedp.ModifierCtrl)))
	tab.PressKeys("x")
	tab.WaitForText("#outcome", "The text has changed")
	tab.RunActions(chromedp.KeyEvent(kb.Enter, chromedp.KeyModifiers(chromedp.ModifierCtrl)))
	tab.WaitForText("#outcome", "over maximum by cpu 500m, memory 1.5Gi", "evicted (first 1 of 30)", "ml/warmup-0", "after 1m30s")
	saveScreenshot(t, tab, "plan")

	tab.NavigateToFragment("#/queues")
	tab.NavigateToFragment("#/configuration")
	tab.WaitUntil(`document.getElementById("draft")?.value.endsWith("x")`)
	tab.ClickElement("button", "Reset")
	tab.WaitUntil("draft.value === " + uitest.QuoteJavaScript(departmentQueuesYAML))
}
