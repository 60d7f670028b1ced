package engine

import (
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

const systemPriority = 1_000_000_000

func withMaxPriority(priority int32) queueOption {
	return withProperties(func(p *policy.Properties) { p.MaxPriority = &priority })
}

func TestSystemPriorityDoesNotProtectBorrowedResources(t *testing.T) {
	noOption := func(*policy.Queue) {}
	for name, c := range map[string]struct {
		victimQueueOption                  queueOption
		victimOption, guaranteeOwnerOption podOption
		expected                           string
	}{
		"system priority":               {noOption, withPriority(systemPriority), withPriority(0), "owner=1"},
		"negative preemptor":            {noOption, withPriority(2 * systemPriority), withPriority(-5), "owner=1"},
		"capped above the preemptor":    {withMaxPriority(100), withPriority(systemPriority), withPriority(0), "owner=1"},
		"highest priority below system": {noOption, withPriority(systemPriority - 1), withPriority(0), "owner=0"},
		"DaemonSet": {
			noOption, func(p *model.Pod) { p.Priority, p.RequiredNode = systemPriority, "n" }, withPriority(0), "owner=0",
		},
		"within its guarantee": {withGuaranteedCPU(1), withPriority(systemPriority), withPriority(0), "owner=0"},
		"preemption disabled": {
			withProperties(func(p *policy.Properties) { p.IsPreemptionDisabled = true }),
			withPriority(systemPriority), withPriority(0), "owner=0",
		},
		"queue with a higher offset": {
			withProperties(func(p *policy.Properties) { p.PriorityOffset = 1 }), withPriority(systemPriority), withPriority(0), "owner=0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("spot", c.victimQueueOption), newQueue("paid", withGuaranteedCPU(1))))
			fc.addNode("n", 1)
			fc.submitPods("borrower", "root.spot", 1, c.victimOption)
			fc.runUntilIdle()
			fc.submitPods("owner", "root.paid", 1, c.guaranteeOwnerOption)
			fc.completePreemption()
			fc.expectRunningPodCounts(c.expected)
		})
	}
}

func TestSystemPriorityPodIsEvictedLast(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("spot"), newQueue("paid", withGuaranteedCPU(2))))
	fc.addNode("n", 2)
	fc.engine.SetDisruptionBudget("strict", 0)
	fc.submitPods("budgeted", "root.spot", 1, withPreemptionOptOut, func(p *model.Pod) { p.DisruptionBudgets = []string{"strict"} })
	fc.submitPods("critical", "root.spot", 1, withPriority(systemPriority), func(p *model.Pod) { p.DisruptionBudgets = []string{"strict"} })
	fc.runUntilIdle()
	fc.submitPods("owner", "root.paid", 1)
	fc.completePreemption()
	fc.expectRunningPodCounts("owner=1 budgeted=0 critical=1")
	fc.submitPods("owner", "root.paid", 1)
	fc.completePreemption()
	fc.expectRunningPodCounts("owner=2 critical=0")
}

func TestSystemPriorityReservationYieldsToGuarantee(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("spot", withGuaranteedCPU(2)), newQueue("paid", withGuaranteedCPU(1))))
	for _, node := range []string{"a", "b"} {
		fc.addNode(node, 2)
		fc.submitPods("running", "root.spot", 1, onNode(node))
	}
	fc.submitPods("critical", "root.spot", 2, withCPU(2), withPriority(systemPriority))
	fc.advanceTime(time.Minute)
	fc.expectReservedNodes("critical", 2)
	fc.submitPods("owner", "root.paid", 1)
	fc.completePreemption()
	fc.expectRunningPodCounts("owner=1 running=2")
}

func TestMaxPriorityCapsSchedulingOrder(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("capped", withMaxPriority(5)), newQueue("open")))
	fc.submitPods("older", "root.capped", 1, withPriority(5))
	fc.advanceTime(time.Second)
	fc.submitPods("inflated", "root.capped", 1, withPriority(systemPriority))
	fc.submitPods("modest", "root.open", 1, withPriority(6))
	fc.addNode("n", 2)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("modest=1 older=1 inflated=0")
	if actual := fc.newReferenceModel().findPodView(fc.listPodsByPrefix("inflated")[0]).Priority; actual != 5 {
		t.Errorf("the view shows priority %d, expected 5", actual)
	}
}

func TestMaxPriorityCapsPreemptorsVictimsAndDaemonSets(t *testing.T) {
	noOption := func(*policy.Queue) {}
	for name, c := range map[string]struct {
		victimQueueOption, preemptorQueueOption queueOption
		victimOptions, preemptorOptions         []podOption
		expected                                string
	}{
		"preemptor": {noOption, withMaxPriority(5), []podOption{withPriority(10)}, []podOption{withPriority(100)}, "preemptor=0"},
		"victim":    {withMaxPriority(5), noOption, []podOption{withPriority(100)}, []podOption{withPriority(10)}, "preemptor=1"},
		"DaemonSet": {
			noOption, withMaxPriority(0), nil, []podOption{withPriority(2 * systemPriority), withDaemonSetNode("n")}, "preemptor=0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("spot", c.victimQueueOption), newQueue("paid", withGuaranteedCPU(1), c.preemptorQueueOption)))
			fc.addNode("n", 1)
			fc.submitPods("victim", "root.spot", 1, c.victimOptions...)
			fc.advanceTime(time.Hour)
			fc.submitPods("preemptor", "root.paid", 1, c.preemptorOptions...)
			fc.completePreemption()
			fc.expectRunningPodCounts(c.expected)
		})
	}
}

func TestMaxPriorityCapsReservation(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("capped"), newQueue("open")))
	for _, node := range []string{"a", "b"} {
		fc.addNode(node, 2)
		fc.submitPods("running", "root.open", 1, onNode(node))
	}
	fc.submitPods("large", "root.capped", 2, withCPU(2), withPriority(100))
	fc.advanceTime(time.Minute)
	fc.submitPods("small", "root.open", 2, withPriority(10))
	fc.advanceTime(time.Minute)
	fc.expectRunningPodCounts("small=0")
	fc.reloadPolicy(newPartition(newQueue("capped", withMaxPriority(5)), newQueue("open")))
	fc.runUntilIdle()
	fc.expectRunningPodCounts("small=2")
}

func TestDynamicQueueInheritsMaxPriorityAcrossReloads(t *testing.T) {
	newTeamsPartition := func(options ...queueOption) *policy.Partition {
		partition := newPartition(newQueue("teams", append(options, withChildren())...), newQueue("paid", withGuaranteedCPU(1)))
		partition.Rules[0].CreatesQueue = true
		return partition
	}
	fc := newFakeCluster(t, newTeamsPartition(withMaxPriority(0)))
	fc.submitPods("low", "root.teams.deep.a", 1, withAppID("shared"))
	fc.submitPods("high", "root.teams.deep.a", 1, withPriority(10), withAppID("shared"))
	fc.advanceTime(time.Second)
	fc.reloadPolicy(newTeamsPartition())
	fc.addNode("n", 1)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("high=1 low=0")

	fc.submitPods("owner", "root.paid", 1)
	fc.completePreemption()
	fc.expectRunningPodCounts("owner=0")
	fc.reloadPolicy(newTeamsPartition(withMaxPriority(0)))
	fc.completePreemption()
	fc.expectRunningPodCounts("owner=1 high=0")
}

func TestMaxPriorityIsRecomputedWhenApplicationChangesQueue(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("capped", withMaxPriority(0)), newQueue("open")))
	fc.submitPods("moved", "root.open", 1, withPriority(100))
	fc.submitPods("modest", "root.open", 1, withPriority(1))
	fc.runUntilIdle()
	fc.updatePod(fc.listPodsByPrefix("moved")[0].UID, withRequestedQueue("root.capped"))
	fc.addNode("n", 1)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("modest=1 moved=0")
}
