package ui_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/server/ui/uitest"
)

func newQueueConfig(children string) map[string]string {
	return newConfigData(`partitions: [{name: default, queues: [{name: root, submitacl: "*", queues: [` + children + `]}]}]`)
}

func TestPagesShowUsableCapacityAndBlockingQuotas(t *testing.T) {
	f := newFixture(t, newQueueConfig(`{name: lab, resources: {max: {nvidia.com/gpu: 8}}, queues: [{name: open},
  {name: capped, resources: {max: {nvidia.com/gpu: 8}}}]},
  {name: shared, limits: [{groups: [optics], maxresources: {vcore: 2}}]},
  {name: desk, limits: [{users: ["*"], maxresources: {vcore: 4}}]}`))
	f.gatedPods = []*model.Pod{{
		UID: "gated-pod", Namespace: "ml", Name: "gated-pod", CreatedAt: time.Now(),
		UnreadyReason: "example.com/budget",
	}}
	f.applyInputs(func() {
		healthyNode, unhealthyNode := newNode("gpu-a", 128, 10), newNode("gpu-dead", 128, 16)
		healthyNode.Capacity["a.example/dongle"], healthyNode.Capacity["b.example/nic"] = 1, 1
		unhealthyNode.UnhealthyReason, unhealthyNode.Taints = "not ready", []string{"node.kubernetes.io/not-ready:NoSchedule"}
		f.engine.SetNode(healthyNode)
		unhealthyNode.IsCordoned = true // substitutes for the taint, which only the Kubernetes plugins enforce
		f.engine.SetNode(unhealthyNode)
	})
	// No GPU is in use yet.
	tab := f.openPage("/#/queues")
	tab.WaitForText("thead", "cpu memory nvidia.com/gpu a.example/dongle")
	tab.NavigateToFragment("#/overview")
	tab.WaitForText(".meter", "nvidia.com/gpu 0 / 26", "16 unusable")
	tab.WaitForText(".tile", "Nodes 2", "1 not ready")
	tab.ClickElement("td a", "Scheduling gates")
	tab.ClickElement("td a", "gated-pod")
	tab.WaitForText(".why", "scheduling gates: example.com/budget")

	f.applyInputs(func() {
		f.submitJob(job{id: "a", namespace: "ml", queue: "root.lab.open", user: "mira", podCount: 1, cores: 1, gpus: 4})
		f.submitJob(job{id: "b", namespace: "ml", queue: "root.lab.capped", user: "mira", podCount: 1, cores: 1, gpus: 4})
		f.submitJob(job{id: "c", namespace: "ml", queue: "root.desk", user: "tomas", podCount: 2, cores: 3})
		f.submitJob(job{id: "d", namespace: "ml", queue: "root.desk", user: "noor", podCount: 1, cores: 8})
		f.submitJob(job{id: "e", namespace: "ml", queue: "root.shared", user: "keiko", group: "optics", podCount: 3, cores: 2})
	})
	tab.NavigateToFragment("#/nodes?resource=nvidia.com/gpu")
	tab.WaitForText("aside", "In all 2", "Left out: 16 on 1 node")
	tab.WaitUntil(`!document.querySelector(".ranking").innerText.includes("gpu-dead")`)
	tab.WaitForText("tr", "gpu-dead", "not ready")
	tab.NavigateToFragment("#/queues")
	tab.WaitForText("tr", "open", "root.lab is full")
	tab.WaitForText("tr", "capped", "4 / 8", "root.lab is full")
	saveScreenshot(t, tab, "full")
	tab.NavigateToFragment("#/queue?id=root.lab.open")
	tab.WaitForText(".meter", "nvidia.com/gpu", "root.lab is full (8 / 8)")
	tab.NavigateToFragment("#/users")
	tab.WaitForText("tr", "tomas", "1 pod waiting on this limit", "3 / 4")
	tab.WaitForText("tr", "noor", "1 pod waiting on this limit", "0 / 4")
	tab.ClickElement("button", "Groups")
	tab.WaitForText("tr", "optics", "2 pods waiting on this limit")
}

func TestGangCardReflectsPhaseOnlyOnMemberPages(t *testing.T) {
	f := newFixture(t, newQueueConfig(`{name: lab, properties: {gang.style: Hard}}`))
	gangJob := job{id: "ring", namespace: "ml", queue: "root.lab", user: "mira", podCount: 2, cores: 4, isGang: true}
	f.applyInputs(func() {
		f.engine.SetNode(newNode("a", 5, 0))
		f.submitJob(gangJob)
	})
	tab := f.openPage("/#/application?id=ring")
	tab.WaitForText(".card", "Waiting", "its pods fail", "0 of 2")

	f.applyInputs(func() { f.engine.SetNode(newNode("b", 5, 0)) })
	f.applyInputs(func() {
		f.setPod(&model.Pod{
			UID: "non-member", Namespace: "ml", Name: "non-member", CreatedAt: time.Now(),
			Request:    resource.List{resource.Pods: 1},
			Submission: model.Submission{App: "ring", Queue: "root.lab", User: policy.User{Name: "mira"}},
		})
	})
	tab.NavigateToFragment("#/pod?id=ml/ring-0")
	tab.WaitForText(".card", "It has started", "2 of 2")
	tab.WaitUntil(`!/fail|timeout/.test(document.querySelector("main").innerText)`)
	tab.NavigateToFragment("#/pod?id=ml/non-member")
	tab.WaitForText("h1", "non-member")
	tab.WaitUntil(`!document.querySelector("main").innerText.includes("It has started")`)

	f.applyInputs(func() {
		for i := range gangJob.podCount {
			f.finishPod(gangJob.podUID(i), corev1.PodSucceeded)
		}
		f.finishPod("non-member", corev1.PodSucceeded)
	})
	f.applyInputsAt(time.Now().Add(time.Hour), func() {})
	tab.NavigateToFragment("#/application?id=ring")
	tab.WaitForText(".card", "Finished", "has run")
	tab.WaitUntil(`!/Dissolved|0 of 2/.test(document.querySelector("main").innerText)`)
}

func TestPagesShowPodAndGangOutcomes(t *testing.T) {
	f := newFixture(t, newQueueConfig(`{name: owner, resources: {guaranteed: {vcore: 8}}, properties: {preemption.delay: 1s}},
  {name: guest}`))
	virtualNow := time.Now().Add(-time.Hour)
	advanceMinute := func(setInputs func()) {
		virtualNow = virtualNow.Add(time.Minute)
		f.applyInputsAt(virtualNow, setInputs)
	}
	newPod := func(name, app, queue string, cores int64) *model.Pod {
		return &model.Pod{
			UID: model.UID(name), Namespace: "ml", Name: name, CreatedAt: virtualNow,
			Request:    resource.List{resource.CPU: cores * 1000, resource.Pods: 1},
			Submission: model.Submission{App: app, Queue: queue, User: policy.User{Name: "mira"}},
		}
	}
	advanceMinute(func() {
		f.engine.SetNode(newNode("node", 8, 0))
		failingPod := newPod("x7k2p", "autogen", "root.guest", 1)
		failingPod.OwnerName = "train"
		f.setPod(failingPod)
		f.setPod(newPod("batch-0", "batch", "root.guest", 1))
		f.setPod(newPod("lost-0", "reused", "root.nowhere", 1))
		f.setPod(newPod("lost-1", "reused", "root.nowhere", 1))
	})
	advanceMinute(func() {
		f.finishPod("x7k2p", corev1.PodFailed)
		f.finishPod("batch-0", corev1.PodSucceeded)
		f.setPod(newPod("victim", "borrower", "root.guest", 6))
		f.setPod(newPod("good", "reused", "root.owner", 1))
	})
	advanceMinute(func() { f.setPod(newPod("preemptor", "preemptor", "root.owner", 6)) })
	advanceMinute(func() {})
	for _, style := range []policy.GangStyle{policy.GangStyleHard, policy.GangStyleSoft} {
		advanceMinute(func() {
			for i := range 2 {
				member := newPod(fmt.Sprint(strings.ToLower(string(style)), "-", i), string(style), "root.guest", 1)
				member.TaskGroup = "w"
				member.Submission.Gang = &model.Gang{
					Style: style, Timeout: time.Minute,
					Groups: []model.TaskGroup{{Name: "w", MinMember: 2, Request: member.Request}},
				}
				f.setPod(member)
			}
		})
		for range 3 {
			advanceMinute(func() {})
		}
	}

	tab := f.openPage("/")
	tab.WaitForText(".tile", "Failed or rejected 4", "of 5 that ended lately")
	tab.NavigateToFragment("#/pod?id=ml/victim")
	tab.WaitForText(".why", "How it ended", "evicted from node node", "Preempted by pod ml/preemptor", "below its guarantee")
	tab.ClickElement("dd a", "borrower")
	tab.WaitForText("tr", "victim", "Evicted", "Preempted by pod ml/preemptor")
	saveScreenshot(t, tab, "evicted")
	tab.NavigateToFragment("#/application?id=Hard")
	tab.WaitForText(".why", "Why it failed", "within 1m0s")
	tab.WaitForText("tr", "hard-1", "Timed out")
	tab.NavigateToFragment("#/application?id=Soft")
	tab.WaitForText(".card", "Dissolved", "one by one, because", "within 1m0s")
	tab.NavigateToFragment("#/pod?id=ml/lost-1")
	tab.WaitForText(".why", "is rejected", "root.nowhere")

	tab.NavigateToFragment("#/applications?state=All")
	tab.WaitForText("tr", "batch", "Completed", "1 succeeded")
	tab.EvaluateScript(uitest.BuildFindExpression("tr", "reused", "Rejected") + `.querySelector("a").click()`)
	tab.WaitForText("main", "Why it was rejected", "root.nowhere", "lost-0", "lost-1")
	tab.NavigateToFragment("#/applications?state=All&search=train")
	tab.WaitForText("h1 + span", "1 application")
	tab.WaitForText("tr", "autogen", "Ended", "1 failed")
	tab.ClickElement("td a", "autogen")
	tab.WaitForText("tr", "x7k2p", "Failed")
}

func TestUIStatePersistsAcrossNavigation(t *testing.T) {
	f := newSmallCluster(t)
	f.applyInputs(func() {
		for i := range 120 {
			f.submitJob(job{
				id: fmt.Sprintf("spark-%03d", i), namespace: "etl", queue: "root.analytics.etl", user: "airflow",
				podCount: 1, cores: 1,
			})
		}
	})
	tab := f.openPage("/#/applications?search=spark")
	tab.WaitForText("main", "spark-049")
	tab.EvaluateScript("scrollTo(0, 700); " + uitest.BuildFindExpression("td a", "spark-020") + ".click()")
	tab.WaitForText("h1", "spark-020")
	tab.EvaluateScript("history.back()")
	tab.WaitUntil("scrollY === 700")
	tab.ClickElement("button", "Next")
	tab.WaitForText("main", "spark-050")
	tab.WaitUntil("scrollY === 0")
	tab.EvaluateScript("history.back()")
	tab.WaitForText("main", "Page 1 of 3", "spark-049")
	tab.WaitUntil("scrollY > 700")

	tab.ClickElement("#status", "Live")
	tab.WaitForText("#status", "Paused at")
	tab.EvaluateScript(`window.textBefore = document.querySelector("main").innerText;
		window.realNow = Date.now; Date.now = () => realNow() + 3600e3; dispatchEvent(new Event("redraw"))`)
	tab.WaitUntil(`document.querySelector("main").innerText === textBefore &&
		getComputedStyle(document.querySelector(".page")).filter !== "none"`)
	tab.EvaluateScript("Date.now = realNow")
	tab.ClickElement("nav a", "Configuration")
	tab.WaitForText("#status", "Live")

	f.disconnectedSince.Store(new(time.Now().Add(-time.Minute)))
	tab.EvaluateScript(refreshScript)
	tab.WaitForText("body", "Stale", "has not heard from the cluster since")
	f.disconnectedSince.Store(nil)
	tab.EvaluateScript(refreshScript)
	tab.WaitForText("#status", "Live")

	tab.ClickElement("#draft", "")
	tab.PressKeys("kept")
	tab.ClickElement("button", "Reset")
	tab.WaitUntil(`!draft.value.includes("kept")`)
	tab.ClickElement("button", "Undo reset")
	tab.RunActions(chromedp.Reload())
	tab.WaitUntil(`document.getElementById("draft")?.value.includes("kept")`)
}

func TestQueueMaxAboveCapacityShowsRootLimit(t *testing.T) {
	f := newFixture(t, newQueueConfig(`{name: train, resources: {max: {nvidia.com/gpu: 8}}}`))
	f.applyInputs(func() {
		f.engine.SetNode(newNode("gpu-a", 16, 4))
		f.submitJob(job{id: "a", namespace: "ml", queue: "root.train", user: "mira", podCount: 4, cores: 1, gpus: 1})
	})
	tab := f.openPage("/#/queue?id=root.train")
	tab.WaitForText(".meter", "nvidia.com/gpu", "4 / 8", "100% of 4", "root is full (4 / 4)")
	saveScreenshot(t, tab, "root-full")
}
