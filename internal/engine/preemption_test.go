package engine

import (
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// completePreemption advances the time past the preemption delay, and then deletes all terminating
// pods.
func (fc *fakeCluster) completePreemption() {
	fc.t.Helper()
	fc.advanceTime(time.Minute)
	fc.deleteTerminatingPods()
}

func TestVictimsAreSelectedByPriorityThenCountThenAge(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("borrower"), newQueue("guaranteed", withGuaranteedCPU(8))))
	fc.addNode("n", 8)
	// All pods are in one application, so that only the first one is an originator.
	withName := func(name string) podOption { return func(p *model.Pod) { p.Name = name } }
	fc.submitPods("running", "root.borrower", 1, withPriority(-9), withName("originator"))
	fc.submitPods("running", "root.borrower", 1, withPriority(-5), withCPU(2), withName("large"))
	fc.submitPods("running", "root.borrower", 1, withPriority(-5), withName("older"))
	fc.submitPods("running", "root.borrower", 1, withPriority(-5), withName("newer"))
	fc.submitPods("running", "root.borrower", 1, withCPU(3), withName("important"))
	fc.runUntilIdle()
	fc.submitPods("preemptor", "root.guaranteed", 1, withCPU(3))
	fc.completePreemption()
	var evicted []string
	for _, d := range filterDecisions[model.EvictPod](fc.decisionLog) {
		evicted = append(evicted, d.Pod.Name)
		if !strings.Contains(d.Message, "work/preemptor-") || !strings.Contains(d.Message, "root.guaranteed is below its guarantee") {
			t.Errorf("the eviction message is %q, expected the preemptor's name and its queue's guarantee", d.Message)
		}
	}
	if actual := strings.Join(evicted, " "); actual != "large newer" {
		t.Errorf("evicted %s, expected large newer", actual)
	}
}

func TestPriorityIsTranslatedAcrossQueues(t *testing.T) {
	withPriorityOffset := func(n int32, fence bool) queueOption {
		return withProperties(func(p *policy.Properties) { p.PriorityOffset, p.HasPriorityFence = n, fence })
	}
	for name, c := range map[string]struct {
		preemptorQueueOption, victimQueueOption queueOption
		victimPriority                          int32
		expected                                string
	}{
		"a higher priority is not evicted":    {withPriorityOffset(0, false), withPriorityOffset(0, false), 1, "preemptor=0"},
		"the preemptor's offset is added":     {withPriorityOffset(1, false), withPriorityOffset(0, false), 1, "preemptor=1"},
		"the victim's offset is subtracted":   {withPriorityOffset(0, false), withPriorityOffset(1, false), 0, "preemptor=0"},
		"a low fence allows any victim":       {withPriorityOffset(0, false), withPriorityOffset(0, true), 1000, "preemptor=1"},
		"a high fence allows no victim":       {withPriorityOffset(0, false), withPriorityOffset(1, true), -1000, "preemptor=0"},
		"the preemptor's fence sets priority": {withPriorityOffset(7, true), withPriorityOffset(0, false), 7, "preemptor=1"},
		"preemption is disabled": {
			withPriorityOffset(0, false), withProperties(func(p *policy.Properties) { p.IsPreemptionDisabled = true }), 0, "preemptor=0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			partition := newPartition(newQueue("borrower", c.victimQueueOption),
				newQueue("guaranteed", withGuaranteedCPU(1), c.preemptorQueueOption))
			fc := newFakeCluster(t, partition)
			fc.addNode("n", 1)
			fc.submitPods("running", "root.borrower", 1, withPriority(c.victimPriority), onNode("n"))
			fc.submitPods("preemptor", "root.guaranteed", 1)
			fc.completePreemption()
			fc.expectRunningPodCounts(c.expected)
		})
	}
}

func TestPodBlockedByParentMaximumPreemptsWithinSubtreeOnAnyNode(t *testing.T) {
	partition := newPartition(
		newQueue("dept", withMaxCPU(2),
			withChildren(newQueue("borrower"), newQueue("guaranteed", withGuaranteedCPU(1)))),
		newQueue("outside"),
	)
	fc := newFakeCluster(t, partition)
	fc.addNode("a", 4, "pool=p")
	fc.addNode("b", 4, "pool=q")
	fc.submitPods("running", "root.dept.borrower", 2, withLabel("pool", "p"))
	fc.submitPods("outside", "root.outside", 2)
	fc.runUntilIdle()
	fc.submitPods("preemptor", "root.dept.guaranteed", 1, withLabel("pool", "q"))
	fc.completePreemption()
	fc.expectRunningPodCounts("preemptor=1 running=1 outside=2")
}

func TestUserResourceLimitNeverCausesEviction(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("borrower"), newQueue("guaranteed", withGuaranteedCPU(4), func(q *policy.Queue) {
		q.Limits = []policy.Limit{{Users: []string{"ada"}, MaxResources: newCPUList(1)}}
	})))
	fc.addNode("n", 4)
	fc.submitPods("running", "root.borrower", 4, onNode("n"))
	fc.submitPods("preemptor", "root.guaranteed", 3)
	fc.completePreemption()
	fc.expectRunningPodCounts("preemptor=1 running=3")
}

func TestPodViolatingPreemptorAntiAffinityIsVictim(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("borrower"), newQueue("guaranteed", withGuaranteedCPU(1))))
	fc.addNode("n", 3)
	fc.submitPods("noisy", "root.borrower", 1, onNode("n"), withLabel("role", "noisy"))
	fc.submitPods("quiet", "root.borrower", 2, onNode("n"))
	fc.submitPods("preemptor", "root.guaranteed", 1, withLabel("avoid", "noisy"))
	fc.completePreemption()
	fc.expectRunningPodCounts("preemptor=1 noisy=0 quiet=2")
}

func TestPreemptionMinimizesDisruptedGangs(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("borrower"), newQueue("guaranteed", withGuaranteedCPU(2))))
	fc.addNode("n", 4, "pool=p")
	fc.addNode("away", 1, "pool=q")
	fc.submitPods("older", "root.borrower", 3, onNode("n"), withGangMembership(newGang(3, 1), "all"))
	fc.submitPods("newer", "root.borrower", 1, onNode("away"), withGangMembership(newGang(2, 1), "all"))
	fc.submitPods("newer", "root.borrower", 1, onNode("n"), withGangMembership(nil, "all"))
	fc.submitPods("preemptor", "root.guaranteed", 1, withCPU(2), withLabel("pool", "p"))
	fc.completePreemption()
	fc.expectRunningPodCounts("preemptor=1 older=1 newer=2")
}

func TestPreemptorKeepsNominationAcrossRestart(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("borrower"), newQueue("guaranteed", withGuaranteedCPU(2))))
	fc.addNode("n", 2)
	fc.submitPods("running", "root.borrower", 2, onNode("n"))
	fc.submitPods("preemptor", "root.guaranteed", 1, withCPU(2))
	fc.advanceTime(31 * time.Second)
	fc.removePod(fc.listPodsByPrefix("running")[0].UID)
	fc.submitPods("urgent", "root.borrower", 1, withPriority(100))
	fc.restartEngine()
	fc.runUntilIdle()
	fc.deleteTerminatingPods()
	fc.expectRunningPodCounts("preemptor=1 urgent=0")
}

func TestPreemptorUsesOtherNodeWhenVictimTerminationIsOverdue(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("borrower"), newQueue("guaranteed", withGuaranteedCPU(1))))
	fc.addNode("n", 1)
	fc.submitPods("running", "root.borrower", 1, onNode("n"))
	fc.submitPods("preemptor", "root.guaranteed", 1)
	fc.advanceTime(31 * time.Second)
	fc.expectPendingReason("preemptor", 1, model.CauseWaitingForVictims, "node n is kept")
	fc.addNode("new", 1)
	fc.advanceTime(nominationRetryInterval)
	fc.expectAssignedNodes("preemptor", "new")
}

func TestRejectedEvictionIsNotRepeated(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("borrower"), newQueue("guaranteed", withGuaranteedCPU(1))))
	fc.addNode("n", 2)
	fc.submitPods("plain", "root.borrower", 1, onNode("n"))
	fc.submitPods("guarded", "root.borrower", 1, onNode("n"))
	fc.shouldFailDecision = func(d model.Decision) bool {
		evict, ok := d.(model.EvictPod)
		return ok && strings.HasPrefix(evict.Pod.Name, "guarded")
	}
	fc.submitPods("preemptor", "root.guaranteed", 1)
	fc.completePreemption()
	fc.expectRunningPodCounts("preemptor=1 plain=0 guarded=1")
}

func newQuotaPreemptionPartition(delay time.Duration, maxCPU int64, children ...*policy.Queue) *policy.Partition {
	q := newQueue("q", withMaxCPU(maxCPU), withProperties(func(p *policy.Properties) { p.QuotaPreemptionDelay = delay }))
	q.IsParent, q.Children = len(children) > 0, children
	partition := newPartition(q)
	partition.IsQuotaPreemptionEnabled = true
	return partition
}

func TestParentQuotaExcessIsSplitByUsageAboveGuarantee(t *testing.T) {
	children := []*policy.Queue{newQueue("a", withGuaranteedCPU(2)), newQueue("b", withGuaranteedCPU(2))}
	fc := newFakeCluster(t, newQuotaPreemptionPartition(time.Second, 10, children...))
	fc.addNode("n", 10)
	fc.submitPods("a", "root.q.a", 6)
	fc.submitPods("b", "root.q.b", 4)
	fc.runUntilIdle()
	fc.reloadPolicy(newQuotaPreemptionPartition(time.Second, 7, children...))
	fc.completePreemption()
	fc.expectRunningPodCounts("a=4 b=3")
}

func TestQuotaPreemptionEvictsAtMostExcess(t *testing.T) {
	fc := newFakeCluster(t, newQuotaPreemptionPartition(time.Second, 6))
	fc.addNode("n", 10)
	fc.submitPods("a", "root.q", 3, withCPU(2))
	fc.runUntilIdle()
	fc.reloadPolicy(newQuotaPreemptionPartition(time.Second, 3))
	fc.completePreemption()
	fc.expectRunningPodCounts("a=2")
}

func TestQuotaPreemptionIsBoundedByExcessOfEveryResource(t *testing.T) {
	fc := newFakeCluster(t, newQuotaPreemptionPartition(time.Second, 6))
	fc.addNode("n", 10)
	fc.submitPods("small", "root.q", 1)
	fc.submitPods("large", "root.q", 1, withCPU(5))
	fc.runUntilIdle()
	lowered := newQuotaPreemptionPartition(time.Second, 5)
	lowered.Root.Children[0].MaxResources[resource.Pods] = 1
	fc.reloadPolicy(lowered)
	fc.completePreemption()
	fc.expectRunningPodCounts("small=0 large=1")
}

func TestQuotaPreemptionDeadlineTracksDelayAndClearsWithoutExcess(t *testing.T) {
	fc := newFakeCluster(t, newQuotaPreemptionPartition(10*time.Second, 1))
	fc.addNode("n", 10)
	fc.submitPods("a", "root.q", 3, onNode("n"))
	fc.advanceTime(5 * time.Second)
	fc.reloadPolicy(newQuotaPreemptionPartition(20*time.Second, 1))
	fc.advanceTime(14 * time.Second)
	fc.expectRunningPodCounts("a=3")
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("a=1")

	fc.submitPods("b", "root.q", 1, onNode("n"))
	fc.finishPods("a", 1)
	fc.completePreemption()
	fc.expectRunningPodCounts("b=1")
}
