package engine

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/engine/view"
)

func TestPodOverQuotaIsExplainedOnceDespitePodChurn(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(2))))
	fc.addNode("n", 8)
	fc.submitPods("a", "root.q", 10)
	fc.advanceTime(time.Second)
	fc.expectPendingReason("a", 8, model.CauseQueueLimit, "Queue root.q has too little cpu quota: 2 used, 1 requested, maximum 2.")
	for range 5 {
		fc.finishPods("a", 1)
	}
	fc.expectRunningPodCounts("a=2")
	if fc.conditionWriteCount != 8 {
		t.Errorf("%d conditions were written, expected 8", fc.conditionWriteCount)
	}
}

func TestPendingReasonsNameBlockingConstraint(t *testing.T) {
	withLimits := func(q *policy.Queue) {
		q.Limits = []policy.Limit{{Users: []string{"ben"}, MaxResources: newCPUList(1)}, {Groups: []string{"lab"}, MaxApplications: 1}}
	}
	fc := newFakeCluster(t, newPartition(newQueue("small", withMaxCPU(2)), newQueue("people", withLimits), newQueue("open")))
	fc.addNode("big", 8, "pool=p")
	fc.addNode("tiny", 1, "pool=q")
	fc.submitPods("huge", "root.small", 1, withCPU(3))
	fc.submitPods("ben", "root.people", 2, withUser("ben"))
	fc.submitPods("first", "root.people", 1, withUser("cy", "lab"))
	fc.submitPods("second", "root.people", 1, withUser("dee", "lab"))
	fc.submitPods("selector", "root.open", 1, withCPU(2), withLabel("pool", "q"))
	fc.submitPods("agent", "root.open", 1, withDaemonSetNode("gone"))
	fc.submitPods("claim", "root.open", 1, func(p *model.Pod) { p.UnreadyReason = "Its claim is missing." })
	fc.advanceTime(time.Second)
	fc.expectPendingReason("huge", 1, model.CauseQueueLimit,
		"can never fit as things stand. Queue root.small has too little cpu quota: 0 used, 3 requested, maximum 2.")
	fc.expectPendingReason("ben", 1, model.CauseUserLimit, "User ben in queue root.people has too little cpu quota: 1 used, 1 requested, maximum 1.")
	fc.expectPendingReason("second", 1, model.CauseGroupLimit, "Group lab in queue root.people is at its limit of running applications")
	fc.expectPendingReason(
		"selector", 1, model.CauseUnschedulable,
		"can never fit as things stand. 0/2 nodes are available: 1 Insufficient cpu (2 requested), 1 node(s) were in another pool.",
	)
	fc.expectPendingReason("agent", 1, model.CauseRequiredNodeUnavailable, "only on node gone")
	fc.expectPendingReason("claim", 1, model.CauseWaitingForClaim, "Its claim is missing.")
}

func TestOnlyPodsWithinSharedParentQuotaAreUnschedulable(t *testing.T) {
	partition := newPartition(newQueue("dept", withMaxCPU(4),
		withChildren(newQueue("one", withGuaranteedCPU(1)), newQueue("three", withGuaranteedCPU(3)))))
	fc := newFakeCluster(t, partition)
	fc.submitPods("one", "root.dept.one", 4)
	fc.submitPods("three", "root.dept.three", 4)
	fc.advanceTime(time.Second)
	fc.expectPendingReason("one", 1, model.CauseUnschedulable, "There are no nodes.")
	fc.expectPendingReason("three", 3, model.CauseUnschedulable, "")
	fc.expectPendingReason("one", 3, model.CauseQueueLimit, "0 used, 4 wanted by pods ahead in line, 1 requested, maximum 4")
}

func TestVeryLargeRequestsDoNotOverflowUsage(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(4))))
	fc.addNode("n", 8)
	fc.submitPods("huge", "root.q", 4, onNode("n"), func(p *model.Pod) { p.Request[resource.CPU] = math.MaxInt64 })
	fc.submitPods("modest", "root.q", 1)
	fc.advanceTime(time.Second)
	fc.finishPods("huge", 3)
	fc.expectRunningPodCounts("modest=0")
	fc.finishPods("huge", 1)
	fc.expectRunningPodCounts("modest=1")
}

func TestResizeIsChargedImmediatelyEvenAboveQuota(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(2))))
	fc.addNode("n", 8)
	fc.submitPods("a", "root.q", 1)
	fc.runUntilIdle()
	resize := func(cpu int64) {
		fc.updatePod(fc.listRunningPods("a")[0].UID, func(p *model.Pod) { p.Request = newPodRequests(cpu) })
	}
	resize(3)
	fc.submitPods("b", "root.q", 1)
	fc.advanceTime(time.Second)
	fc.expectPendingReason("b", 1, model.CauseQueueLimit, "3 used")
	resize(1)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("b=1")
}

func TestFailedBindIsRetriedWithExponentialBackoff(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 1)
	fc.shouldFailDecision = func(model.Decision) bool { return true }
	fc.submitPods("a", "root.q", 1)
	fc.advanceTime(10 * time.Second)
	if binds := len(filterDecisions[model.BindPod](fc.decisionLog)); binds != 4 {
		t.Errorf("%d binds in 10 s, expected those at 0, 1, 3 and 7 s", binds)
	}
	fc.expectPendingReason("a", 1, model.CauseBackingOff, "denied")
	fc.shouldFailDecision = nil
	fc.advanceTime(5 * time.Second)
	fc.expectRunningPodCounts("a=1")
}

func TestApplicationStateTransitionsAndIDReuse(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q"), newQueue("other")))
	fc.addNode("n", 1)
	fc.submitPods("a", "root.q", 1)
	fc.runUntilIdle()
	fc.finishPods("a", 1)
	fc.submitPods("a", "root.other", 1)
	fc.runUntilIdle()
	fc.finishPods("a", 1)
	fc.advanceTime(30 * time.Second)
	var states []model.AppState
	terminated := fc.engine.View().TerminatedApps[0]
	for _, transition := range terminated.StateHistory {
		states = append(states, transition.State)
	}
	expected := []model.AppState{
		model.AppAccepted, model.AppRunning, model.AppCompleting, model.AppRunning, model.AppCompleting, model.AppCompleted,
	}
	if !slices.Equal(states, expected) || terminated.Queue != "root.q" {
		t.Errorf("the application had the states %v in %s, expected %v in root.q", states, terminated.Queue, expected)
	}
	fc.submitPods("a", "root.other", 1)
	fc.advanceTime(view.TerminatedAppRetention)
	if view := fc.engine.View(); view.Apps[0].Queue != "root.other" || len(view.TerminatedApps) != 0 {
		t.Errorf("the new application is in %s and %d terminated ones are retained, expected root.other and none",
			view.Apps[0].Queue, len(view.TerminatedApps))
	}
}

func TestRejectedApplicationFailsPendingPodsAndKeepsBoundPods(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	fc.submitPods("lost", "root.nowhere", 3)
	fc.submitPods("old", "root.nowhere", 1, onNode("n"))
	fc.runUntilIdle()
	view := fc.engine.View()
	if len(fc.failedPods) != 3 || len(view.TerminatedApps) != 1 || view.Apps[0].Queue != policy.RecoveryQueue {
		t.Errorf("%d pods failed, %d records, bound pod in %s; expected 3, 1 and the recovery queue",
			len(fc.failedPods), len(view.TerminatedApps), view.Apps[0].Queue)
	}
}

func TestRemovedQueueDrainsBeforeDeletion(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("old"), newQueue("idle")))
	fc.addNode("n", 4)
	fc.submitPods("a", "root.old", 1)
	fc.runUntilIdle()
	reducedQueues := fc.reloadPolicy(newPartition(newQueue("new")))
	if len(reducedQueues) != 1 || reducedQueues[0].Queue != "root.old" || !reducedQueues[0].IsDraining {
		t.Errorf("the reload reports %v, expected root.old draining", reducedQueues)
	}
	fc.submitPods("a", "root.old", 1)
	fc.submitPods("b", "root.old", 1)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("a=2 b=0")
	fc.finishPods("a", 2)
	fc.advanceTime(cache.CompletingStateTimeout + cache.QueueCleanupInterval)
	if children := fc.engine.View().Root.Children; len(children) != 1 || children[0].Path != "root.new" {
		t.Errorf("root has %d children, expected only root.new", len(children))
	}
}

func TestLeafConvertedToParentStillSchedulesItsPods(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(1))))
	fc.addNode("n", 8)
	fc.submitPods("a", "root.q", 3)
	fc.runUntilIdle()
	fc.reloadPolicy(newPartition(newQueue("q", withMaxCPU(4), withChildren(newQueue("sub")))))
	fc.submitPods("b", "root.q.sub", 3)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("a=3 b=1")
}

func TestDynamicQueueUsesTemplateUnlessNamespaceOverridesIt(t *testing.T) {
	partition := newPartition(newQueue("teams", withChildren(), func(q *policy.Queue) {
		q.Template = &policy.QueueTemplate{MaxResources: newCPUList(1), Properties: policy.DefaultProperties()}
	}))
	partition.Rules[0].CreatesQueue = true
	fc := newFakeCluster(t, partition)
	fc.addNode("n", 16)
	fc.submitPods("a", "root.teams.deep.a", 4)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("a=1")
	fc.submitPods("b", "root.teams.deep.a", 1, func(p *model.Pod) { p.Submission.NamespaceQuota.MaxResources = newCPUList(3) })
	fc.runUntilIdle()
	fc.expectRunningPodCounts("a=3 b=0")
}

func TestApplicationBacksOffAfterTooManyUnschedulablePods(t *testing.T) {
	withBackoff := withProperties(func(p *policy.Properties) { p.BackoffThreshold, p.BackoffDelay = 2, 10*time.Second })
	fc := newFakeCluster(t, newPartition(newQueue("q", withBackoff)))
	fc.submitPods("many", "root.q", 2)
	fc.submitPods("one", "root.q", 1)
	fc.advanceTime(time.Second)
	fc.addNode("n", 8)
	fc.advanceTime(8 * time.Second)
	fc.expectRunningPodCounts("many=0 one=1")
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("many=2")
}

func TestLargePodReservesNodeWithSmallestDeficit(t *testing.T) {
	for _, disabled := range []bool{false, true} {
		fc := newFakeCluster(t, newPartition(newQueue("q")))
		fc.options.DisableReservations = disabled
		fc.restartEngine()
		fc.addNode("far", 4)
		fc.addNode("near", 4)
		fc.submitPods("busy", "root.q", 1, onNode("near"))
		fc.submitPods("stays", "root.q", 2, onNode("far"))
		fc.submitPods("large", "root.q", 1, withCPU(4))
		fc.advanceTime(3 * time.Second)
		fc.submitPods("small", "root.q", 5)
		fc.advanceTime(time.Second)
		fc.finishPods("busy", 1)
		if disabled {
			fc.expectRunningPodCounts("large=0 small=5")
		} else {
			fc.expectRunningPodCounts("large=1 small=2")
		}
	}
}

func TestReservationOfQuotaBlockedPodExpiresAfterTwoHours(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(4)), newQueue("other")))
	fc.addNode("a", 4)
	fc.addNode("b", 4)
	fc.submitPods("busy", "root.other", 1, onNode("a"))
	fc.submitPods("busy", "root.other", 1, onNode("b"), withCPU(2))
	fc.submitPods("large", "root.q", 1, withCPU(4))
	fc.advanceTime(3 * time.Second)
	fc.submitPods("small", "root.q", 3)
	fc.advanceTime(time.Hour)
	fc.expectRunningPodCounts("small=2")
	fc.advanceTime(time.Hour)
	fc.expectRunningPodCounts("small=3")
}

func TestExistingAntiAffinityDoesNotBlockEquivalentPods(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 8)
	fc.submitPods("antiaffinity", "root.q", 1, withLabel("avoid", "noisy"))
	fc.submitPods("noisy", "root.q", 2, withLabel("role", "noisy"))
	fc.submitPods("quiet", "root.q", 2, withLabel("role", "quiet"))
	fc.runUntilIdle()
	fc.expectRunningPodCounts("noisy=0 quiet=2")
	fc.finishPods("antiaffinity", 1)
	fc.expectRunningPodCounts("noisy=2")
}

func TestPodIsScheduledWhenPodMatchingItsAffinityIsCreated(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 8, "zone=east")
	fc.submitPods("client", "root.q", 1, withLabel("near", "server"))
	fc.advanceTime(time.Second)
	fc.submitPods("server", "root.q", 1, withLabel("role", "server"))
	fc.runUntilIdle()
	fc.expectRunningPodCounts("client=1")
}

func TestPodsAreScheduledWhenSignaturesExceedCacheSize(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	formatPoolName := func(i int) string { return strings.Repeat("p", 1+i/26) + string(rune('a'+i%26)) }
	for i := range 100 {
		fc.addNode(formatPoolName(i), 2, "pool="+formatPoolName(i))
	}
	for i := range 200 {
		fc.submitPods("a", "root.q", 1, withLabel("pool", formatPoolName(99-i%100)))
	}
	fc.runUntilIdle()
	fc.expectRunningPodCounts("a=200")
}

func TestViewIsImmutableAndSharesUnchangedParts(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("busy"), newQueue("idle")))
	fc.addNode("n", 8)
	fc.submitPods("idle", "root.idle", 1)
	fc.submitPods("busy", "root.busy", 1)
	fc.runUntilIdle()
	before := fc.engine.View()
	fc.submitPods("busy", "root.busy", 1)
	fc.runUntilIdle()
	after := fc.engine.View()
	if actual := before.Root.AllocatedResources[resource.CPU]; actual != 2000 || after.Root.AllocatedResources[resource.CPU] != 3000 {
		t.Errorf("root shows %d before and %v after, expected 2000 and 3000", actual, after.Root.AllocatedResources)
	}
	if before.Apps[0] != after.Apps[0] || before.Root.Children[1] != after.Root.Children[1] {
		t.Error("the views of the unchanged application and queue were rebuilt")
	}
}

func TestPodResizedWhileNodeIsDeletedIsChargedWhenNodeIsRecreated(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	fc.submitPods("old", "root.q", 1)
	fc.runUntilIdle()
	fc.engine.RemoveNode("n")
	fc.updatePod(fc.listRunningPods("old")[0].UID, withCPU(3))
	fc.addNode("n", 4)
	fc.submitPods("new", "root.q", 4)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("old=1 new=1")
	fc.finishPods("old", 1)
	fc.expectRunningPodCounts("new=4")
}

func TestRepeatedRejectionOfApplicationIDAddsRecord(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	for expected := 1; expected <= 2; expected++ {
		fc.submitPods("job", "root.absent", 3)
		fc.advanceTime(time.Minute)
		if len(fc.engine.View().TerminatedApps) != expected {
			t.Errorf("%d records, expected %d", len(fc.engine.View().TerminatedApps), expected)
		}
	}
}

func TestRootMaximumIsJournalledOnlyWhenCapacityChanges(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	for _, step := range []struct {
		cpu      int64
		label    string
		expected bool
	}{{4, "pool=a", true}, {4, "pool=b", false}, {5, "pool=b", true}} {
		fc.addNode("n", step.cpu, step.label)
		isRootMaxChange := func(c model.Change) bool { return c.Kind == model.QueueMaxChanged && c.Queue == "root" }
		changes := fc.runScheduleCall(1).Changes
		if actual := slices.ContainsFunc(changes, isRootMaxChange); actual != step.expected {
			t.Errorf("%+v: journalled is %v", step, actual)
		}
	}
}
