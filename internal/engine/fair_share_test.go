package engine

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func enableUserShareSorting(p *policy.Properties) { p.SortsByUserShare = true }

func newPooledPartition(children ...*policy.Queue) *policy.Partition {
	partition := newPartition(children...)
	partition.Root.Properties.PoolLabel = "pool"
	return partition
}

func withPoolMaxCPU(pool string, cpu int64) queueOption {
	return func(q *policy.Queue) { q.MaxResources = resource.List{resource.CPU.WithPool(pool): cpu * 1000} }
}

func TestLargeBacklogOfOneUserDoesNotStarveOthers(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withProperties(enableUserShareSorting))))
	fc.addNode("n", 4)
	for i := range 1000 {
		fc.submitPods("many", "root.q", 1, withAppID(fmt.Sprint("many", i)))
	}
	fc.advanceTime(time.Minute)
	fc.submitPods("few", "root.q", 5, withUser("ben"))
	fc.finishPods("many", 4)
	fc.expectRunningPodCounts("many=2 few=2")
	if first := fc.listPodsByPrefix("many")[0]; first.Node == "" {
		t.Errorf("%s is pending, although newer pods of the same user are running", first)
	}
}

func TestGangsDoNotStarveUnderUsageBasedOrder(t *testing.T) {
	for name, setSortPolicy := range map[string]func(*policy.Properties){
		"fair":                     func(p *policy.Properties) { p.SortsAppsByFairShare = true },
		"users":                    enableUserShareSorting,
		"users with usage history": func(p *policy.Properties) { p.SortsByUserShare, p.UsageHalfLife = true, time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("q", withProperties(setSortPolicy))))
			fc.addNode("n", 4)
			for i := range 4 {
				fc.submitPods("stream", "root.q", 50, withAppID(fmt.Sprint("stream", i)), withUser(fmt.Sprint("user", i)))
			}
			fc.advanceTime(time.Minute)
			fc.submitPods("gang", "root.q", 4, withGangMembership(newGang(4, 1), "all"))
			fc.advanceTime(time.Second)
			for range 4 {
				fc.finishPods("stream", 1)
			}
			fc.expectRunningPodCounts("gang=4 stream=0")
		})
	}
}

func TestUsageHistoryDecaysAndPersistsAcrossRestart(t *testing.T) {
	partition := newPartition(newQueue("a"), newQueue("b"))
	partition.Root.Properties.UsageHalfLife = time.Hour
	fc := newFakeCluster(t, partition)
	fc.addNode("n", 1)
	fc.submitPods("early", "root.a", 1)
	fc.advanceTime(time.Hour)
	fc.removePod(fc.listPodsByPrefix("early")[0].UID)
	fc.advanceTime(time.Hour)
	usageHistory := fc.engine.DecayedUsage()
	if len(usageHistory) != 1 || usageHistory[0].Queue != "root.a" || math.Abs(usageHistory[0].Share-0.25) > 1e-9 {
		t.Fatalf("the decayed usage is %v, expected a share of 0.25 for root.a", usageHistory)
	}
	fc.submitPods("again", "root.a", 2)
	fc.submitPods("other", "root.b", 1)
	fc.restartEngine()
	fc.engine.RestoreDecayedUsage(usageHistory)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("again=0 other=1")
}

func TestRelabellingNodeMovesUsageToNewPool(t *testing.T) {
	fc := newFakeCluster(t, newPooledPartition(newQueue("q", withPoolMaxCPU("p", 2))))
	fc.addNode("a", 2, "pool=p")
	fc.submitPods("job", "root.q", 4)
	fc.runUntilIdle()
	fc.addNode("b", 2, "pool=p")
	fc.advanceTime(time.Second)
	fc.expectPendingReason("job", 2, model.CauseQueueLimit, "cpu@p quota: 2 used")
	fc.addNode("a", 2, "pool=q")
	fc.runUntilIdle()
	fc.expectAssignedNodes("job", "a", "a", "b", "b")
}

func TestPodEligibleForOtherPoolIsReportedUnschedulable(t *testing.T) {
	fc := newFakeCluster(t, newPooledPartition(newQueue("q", withPoolMaxCPU("p", 1))))
	fc.addNode("a", 4, "pool=p")
	fc.addNode("b", 1, "pool=q")
	fc.submitPods("any", "root.q", 3)
	fc.submitPods("pinned", "root.q", 1, withLabel("pool", "p"))
	fc.advanceTime(time.Second)
	fc.expectPendingReason("any", 1, model.CauseUnschedulable, "in pool p")
	fc.expectPendingReason("pinned", 1, model.CauseQueueLimit, "cpu@p")
}

func TestGangReservesPoolQuotaButNotNodes(t *testing.T) {
	fc := newFakeCluster(t, newPooledPartition(newQueue("q", withPoolMaxCPU("p", 3)), newQueue("other")))
	fc.addNode("n", 8, "pool=p")
	fc.submitPods("first", "root.q", 2)
	fc.advanceTime(time.Second)
	fc.submitPods("gang", "root.q", 3, withGangMembership(newGang(3, 1), "all"))
	fc.submitPods("stream", "root.q", 9)
	fc.advanceTime(time.Second)
	fc.submitPods("guest", "root.other", 6)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("gang=0 stream=0 guest=6")
	fc.finishPods("guest", 6)
	fc.expectPendingReason("gang", 3, model.CauseQueueLimit, "2 used, 2 requested")
	fc.finishPods("first", 2)
	fc.expectRunningPodCounts("gang=3 stream=0")
}

func TestPriorityPreemptionWithinQueueFreesQuota(t *testing.T) {
	for name, limit := range map[string]queueOption{"plain": withMaxCPU(2), "in a pool": withPoolMaxCPU("p", 2)} {
		t.Run(name, func(t *testing.T) {
			q := newQueue("q", limit, withProperties(func(p *policy.Properties) { p.PreemptsWithinQueue = true }))
			fc := newFakeCluster(t, newPooledPartition(q))
			fc.addNode("n", 8, "pool=p")
			fc.submitPods("low", "root.q", 2)
			fc.runUntilIdle()
			fc.submitPods("urgent", "root.q", 2, withPriority(1), withGangMembership(newGang(2, 1), "all"))
			fc.completePreemption()
			fc.expectRunningPodCounts("low=0 urgent=2")
		})
	}
}

func TestMinRunTimeCountsFromBindAndDaemonSetsIgnoreIt(t *testing.T) {
	spot := newQueue("spot", withProperties(func(p *policy.Properties) { p.MinRunTime = 10 * time.Minute }))
	fc := newFakeCluster(t, newPartition(spot, newQueue("paid", withGuaranteedCPU(1))))
	fc.addNode("n", 2)
	fc.submitPods("young", "root.spot", 2)
	fc.advanceTime(5 * time.Minute)
	fc.submitPods("agent", "root.spot", 1, withDaemonSetNode("n"), withPriority(1))
	fc.runUntilIdle()
	fc.deleteTerminatingPods()
	fc.submitPods("due", "root.paid", 1)
	fc.restartEngine()
	fc.advanceTime(5*time.Minute - time.Second)
	fc.expectRunningPodCounts("young=1 agent=1")
	if actual := fc.engine.PendingStatus(fc.listPodsByPrefix("due")[0].UID).PreemptionEligibility; actual != model.VictimsBelowMinRunTime {
		t.Errorf("the preemption eligibility is %d, expected VictimsBelowMinRunTime", actual)
	}
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("young=0")
}

func TestQuotaPreemptionRespectsMinRunTime(t *testing.T) {
	child := newQueue("a", withProperties(func(p *policy.Properties) { p.MinRunTime = 10 * time.Minute }))
	fc := newFakeCluster(t, newQuotaPreemptionPartition(time.Second, 4, child))
	fc.addNode("n", 4)
	fc.submitPods("job", "root.q.a", 4)
	fc.runUntilIdle()
	fc.reloadPolicy(newQuotaPreemptionPartition(time.Second, 3, child))
	fc.advanceTime(10*time.Minute - time.Second)
	fc.expectRunningPodCounts("job=4")
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("job=3")
}

func TestPendingStatusListsNodePoolResourceLimit(t *testing.T) {
	fc := newFakeCluster(t, newPooledPartition(newQueue("q", withPoolMaxCPU("p", 1))))
	fc.addNode("n", 4, "pool=p")
	fc.submitPods("job", "root.q", 2)
	fc.advanceTime(time.Second)
	status := fc.engine.PendingStatus(fc.listPodsByPrefix("job")[1].UID)
	if len(status.ApplicableLimits) != 1 || status.ApplicableLimits[0].Limit.Resource != resource.CPU.WithPool("p") ||
		status.NodeFailureReason != nil {
		t.Errorf("the status is %+v, expected the pool's limit as the only blocking constraint", status)
	}
}
