package engine

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func withMaxRunTime(d time.Duration) podOption { return func(p *model.Pod) { p.MaxRunTime = d } }

// withAnonymousUser sets the user "nobody", for whom the engine keeps no run history.
var withAnonymousUser = withUser("nobody")

func (fc *fakeCluster) expectEstimate(prefix string, after time.Duration, basis model.EstimateBasis) {
	fc.t.Helper()
	actual := fc.engine.EstimateStart(fc.listPodsByPrefix(prefix)[0].UID)
	if actual.Basis != basis || basis != model.BasisUnknown && actual.StartTime.Sub(fc.now).Round(time.Minute) != after {
		fc.t.Fatalf("%s is estimated to start in %s with basis %s, expected %s with basis %s",
			prefix, actual.StartTime.Sub(fc.now), actual.Basis, after, basis)
	}
}

func TestPodExpiresAtSmallestRunTimeLimitAcrossRestart(t *testing.T) {
	partition := newPartition(newQueue("short", withProperties(func(p *policy.Properties) { p.MaxRunTime = time.Hour })),
		newQueue("q"))
	fc := newFakeCluster(t, partition)
	fc.addNode("n", 8)
	fc.submitPods("notebook", "root.short", 1, withMaxRunTime(2*time.Hour))
	fc.submitPods("agent", "root.short", 1, withDaemonSetNode("n"), withNodeLifetime)
	fc.submitPods("brief", "root.q", 1, withMaxRunTime(30*time.Minute))
	fc.submitPods("kubelet", "root.q", 1, func(p *model.Pod) { p.ActiveDeadline = time.Minute })
	fc.advanceTime(29 * time.Minute)
	fc.expectRunningPodCounts("brief=1")
	fc.expectWarning("brief", "limit on run time of 30m0s")
	fc.restartEngine()
	fc.advanceTime(time.Minute)
	fc.expectRunningPodCounts("brief=0 notebook=1")
	fc.advanceTime(30 * time.Minute)
	fc.expectRunningPodCounts("notebook=0 agent=1 kubelet=1")
	if evicted := filterDecisions[model.EvictPod](fc.decisionLog); len(evicted) > 0 {
		t.Errorf("got the evictions %v, expected none: a run time limit must not evict", evicted)
	}
}

func TestDynamicQueueInheritsRunTimeLimitUnlessTemplateSetsOne(t *testing.T) {
	newLimitedPartition := func(d time.Duration) *policy.Partition {
		templateProperties := policy.DefaultProperties()
		templateProperties.MaxRunTime, templateProperties.RawValues = 3*time.Hour, map[string]string{"runtime.max": "3h"}
		partition := newPartition(newQueue("long", func(q *policy.Queue) {
			q.IsParent, q.Template = true, &policy.QueueTemplate{Properties: templateProperties}
		}))
		partition.Root.Properties.MaxRunTime, partition.Rules[0].CreatesQueue = d, true
		return partition
	}
	fc := newFakeCluster(t, newLimitedPartition(time.Hour))
	fc.addNode("n", 8)
	fc.submitPods("first", "root.team.a", 1)
	fc.submitPods("own", "root.long.a", 1)
	fc.advanceTime(40 * time.Minute)
	fc.submitPods("second", "root.team.a", 1)
	fc.advanceTime(20 * time.Minute)
	fc.expectRunningPodCounts("first=0 second=1 own=1")
	fc.reloadPolicy(newLimitedPartition(30 * time.Minute))
	fc.advanceTime(10 * time.Minute)
	fc.expectRunningPodCounts("second=0 own=1")
}

func TestRunTimeLimitStartsAtBindCompletionAndSkipsRecoveryQueue(t *testing.T) {
	partition := newPartition(newQueue("q"))
	partition.Root.Properties.MaxRunTime = time.Minute
	fc := newFakeCluster(t, partition)
	fc.addNode("n", 8)
	fc.submitPods("lost", "root.gone", 1, onNode("n"))
	fc.submitPods("slow", "root.q", 1, withMaxRunTime(5*time.Minute))
	fc.defersBinds = true
	fc.advanceTime(4 * time.Minute)
	fc.completeBinds(1)
	fc.advanceTime(4 * time.Minute)
	fc.expectRunningPodCounts("slow=1 lost=1")
	fc.advanceTime(time.Minute)
	fc.expectRunningPodCounts("slow=0 lost=1")
}

func TestPodAboveLowestPriorityStillReservesNode(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a", 4)
	fc.addNode("b", 4)
	fc.submitPods("low", "root.q", 1, withCPU(2), onNode("a"))
	fc.submitPods("low", "root.q", 1, withCPU(2), onNode("b"))
	fc.submitPods("large", "root.q", 1, withCPU(4), withPriority(5))
	fc.advanceTime(placement.ExclusiveReservationDelay + time.Second)
	fc.submitPods("small", "root.q", 4, withPriority(5))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("small=2")
}

// newClusterWithGangReservation returns a cluster with four nodes, all of which are reserved by a pending
// gang. One node is occupied for another hour.
func newClusterWithGangReservation(t *testing.T, options ...queueOption) *fakeCluster {
	fc := newFakeCluster(t, newPartition(newQueue("q", options...)))
	for _, name := range []string{"a", "b", "c", "d"} {
		fc.addNode(name, 1)
	}
	fc.submitPods("busy", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.submitPods("wide", "root.q", 4, withAnonymousUser, withGangMembership(newWaitStyleGang(4, 1), "all"))
	fc.advanceTime(time.Second)
	return fc
}

func newWaitStyleGang(members int, cpu int64) *model.Gang {
	g := newGang(members, cpu)
	g.Style = policy.GangStyleWait
	return g
}

func TestBackfillRequiresEndBeforePlannedStart(t *testing.T) {
	fc := newClusterWithGangReservation(t)
	fc.submitPods("unbounded", "root.q", 1, withAnonymousUser)
	fc.submitPods("long", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.submitPods(
		"slow", "root.q", 1, withAnonymousUser, withMaxRunTime(59*time.Minute),
		func(p *model.Pod) { p.GracePeriod = 5 * time.Minute },
	)
	fc.submitPods("pair", "root.q", 2, withAnonymousUser, withMaxRunTime(50*time.Minute), withGangMembership(newWaitStyleGang(2, 1), "all"))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("unbounded=0 long=0 slow=0 pair=2")
	fc.expectEstimate("wide", time.Hour, model.BasisRunTimeLimits)
	if idle := fc.engine.IdleReservedResources(); idle[resource.CPU] != 1000 {
		t.Errorf("%s is reserved and idle, expected the one CPU that no pod could backfill", idle)
	}

	// A backfilled pod keeps the run time limit that it was backfilled with, even if its own limit
	// is raised.
	fc.updatePod(fc.listRunningPods("pair")[0].UID, withMaxRunTime(24*time.Hour))
	fc.advanceTime(50 * time.Minute)
	fc.expectRunningPodCounts("pair=0")
	fc.deleteTerminatingPods()
	fc.advanceTime(10 * time.Minute)
	fc.deleteTerminatingPods()
	fc.expectRunningPodCounts("wide=4")
}

func TestGangBlockedByQueueMaximumReservesImmediatelyIfStartTimeIsKnown(t *testing.T) {
	fc := newClusterWithGangReservation(t, withMaxCPU(4))
	fc.submitPods("long", "root.q", 1, withAnonymousUser, withMaxRunTime(2*time.Hour))
	fc.submitPods("brief", "root.q", 1, withAnonymousUser, withMaxRunTime(30*time.Minute))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("long=0 brief=1")
	fc.expectEstimate("wide", time.Hour, model.BasisRunTimeLimits)
}

func TestGangReleasesReservationWhenAffinityPeerIsDeleted(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 2, "zone=east")
	fc.submitPods("peer", "root.q", 1, withAnonymousUser, withLabel("role", "r"))
	fc.runUntilIdle()
	fc.submitPods("gang", "root.q", 2, withAnonymousUser, withLabel("near", "r"), withGangMembership(newWaitStyleGang(2, 1), "all"))
	fc.submitPods("next", "root.q", 1, withAnonymousUser)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("next=0")
	fc.finishPods("peer", 1)
	fc.expectRunningPodCounts("gang=0 next=1")
}

func TestSurplusQuotaIsBackfilledOnlyWithSurplusNodeResources(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(6))))
	fc.addNode("a", 5)
	fc.submitPods("busy", "root.q", 3, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.submitPods("wide", "root.q", 4, withAnonymousUser, withGangMembership(newWaitStyleGang(4, 1), "all"))
	fc.submitPods("unbounded", "root.q", 3, withAnonymousUser)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("unbounded=1")
	fc.addNode("b", 5)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("unbounded=2")
}

func TestReservationsOfTiedQueuesDoNotDisplaceEachOtherCyclically(t *testing.T) {
	for _, names := range [][2]string{{"x", "y"}, {"y", "x"}} {
		fc := newFakeCluster(t, newPartition(newQueue(names[0], withMaxCPU(3)), newQueue(names[1]), newQueue("z")))
		fc.addNode("n", 5)
		fc.submitPods("busy", "root.z", 1, withAnonymousUser, withCPU(4))
		fc.runUntilIdle()
		fc.submitPods("old", "root."+names[1], 1, withAnonymousUser, withCPU(3), withPriority(10))
		fc.advanceTime(placement.ReservationDelay)
		fc.submitPods("gang", "root."+names[0], 3, withAnonymousUser, withGangMembership(newWaitStyleGang(3, 1), "all"))
		fc.submitPods("urgent", "root."+names[0], 1, withAnonymousUser, withCPU(3), withPriority(10))
		before := fc.engine.schedulingQueue.FailedAttemptCount
		fc.advanceTime(time.Second)
		if fc.engine.schedulingQueue.FailedAttemptCount-before > 30 {
			t.Errorf("three requests were tried %d times", fc.engine.schedulingQueue.FailedAttemptCount-before)
		}
	}
}

func TestStartTimeEstimateReportsItsLimitations(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q"), newQueue("guaranteed", withGuaranteedCPU(1))))
	fc.addNode("n", 1)
	fc.submitPods("unbounded", "root.q", 1, withAnonymousUser)
	fc.runUntilIdle()
	fc.submitPods("preemptor", "root.guaranteed", 1, withAnonymousUser)
	fc.submitPods("huge", "root.q", 1, withAnonymousUser, withCPU(2))
	fc.submitPods(
		"invalid", "root.q", 1, withAnonymousUser,
		withGangMembership(&model.Gang{Style: policy.GangStyleWait, InvalidReason: "two is no number"}, ""),
	)
	fc.advanceTime(time.Second)
	if actual := fc.engine.EstimateStart(fc.listPodsByPrefix("preemptor")[0].UID); !actual.MayPreempt {
		t.Errorf("the estimate is %+v, expected MayPreempt", actual)
	}
	for _, prefix := range []string{"huge", "invalid"} {
		actual := fc.engine.EstimateStart(fc.listPodsByPrefix(prefix)[0].UID)
		if actual.Basis != model.BasisUnknown || len(actual.PodsWithoutEndTime) > 0 || actual.ExceedsSimulationBudget || actual.MayPreempt {
			t.Errorf("the estimate of %s is %+v, expected BasisUnknown without any stated cause", prefix, actual)
		}
	}
}

func TestQueueCanDisableBackfill(t *testing.T) {
	fc := newClusterWithGangReservation(t, withProperties(func(p *policy.Properties) { p.IsBackfillDisabled = true }))
	fc.submitPods("short", "root.q", 1, withMaxRunTime(time.Minute))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("short=0")
}

func TestBackfillSelectsShortestPodWithinPriority(t *testing.T) {
	fc := newClusterWithGangReservation(t)
	fc.submitPods("filler", "root.q", 3, withAnonymousUser, withMaxRunTime(10*time.Minute))
	fc.runUntilIdle()
	for _, minutes := range []time.Duration{30, 10, 20} {
		fc.submitPods(fmt.Sprint("m", int(minutes)), "root.q", 1, withAnonymousUser, withMaxRunTime(minutes*time.Minute))
	}
	fc.submitPods("low", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Minute), withPriority(-1))
	fc.advanceTime(time.Second)
	fc.finishPods("filler", 1)
	fc.expectRunningPodCounts("m10=1 m20=0 m30=0 low=0")
	fc.finishPods("filler", 1)
	fc.expectRunningPodCounts("m20=1 m30=0 low=0")
}

func TestResourcesAndQuotaBeyondReservationAreAvailable(t *testing.T) {
	for name, c := range map[string]struct{ node, maxCPU int64 }{"on a node": {8, 100}, "in a queue": {100, 8}} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(c.maxCPU))))
			fc.addNode("n", c.node)
			fc.submitPods("busy", "root.q", 1, withAnonymousUser, withCPU(4), withMaxRunTime(time.Hour))
			fc.submitPods("brief", "root.q", 1, withAnonymousUser, withCPU(4), withMaxRunTime(time.Hour))
			fc.submitPods("wide", "root.q", 3, withAnonymousUser, withCPU(2), withGangMembership(newWaitStyleGang(3, 2), "all"))
			fc.submitPods("service", "root.q", 4, withAnonymousUser, withRecreatingController)
			fc.advanceTime(time.Second)
			fc.finishPods("brief", 1)
			fc.expectRunningPodCounts("service=2")
			fc.finishPods("busy", 1)
			fc.expectRunningPodCounts("wide=3 service=2")
		})
	}
}

func TestBypassedSinglePodReservesReleasedResources(t *testing.T) {
	for name, c := range map[string]struct {
		node, maxCPU    int64
		priority        int32
		pendingDuration time.Duration
		expected        string
	}{
		"node resources, at a higher priority":    {4, 100, 1, time.Second, "large=1"},
		"quota, at a higher priority":             {100, 4, 1, time.Second, "large=1"},
		"node resources, before ReservationDelay": {4, 100, 0, time.Minute, "large=0"},
		"quota, before ReservationDelay":          {100, 4, 0, time.Minute, "large=0"},
		"node resources, after ReservationDelay":  {4, 100, 0, placement.ReservationDelay, "large=1"},
		"quota, after ReservationDelay":           {100, 4, 0, placement.ReservationDelay, "large=1"},
	} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(c.maxCPU))))
			fc.addNode("n", c.node)
			fc.submitPods("small", "root.q", 4, withAnonymousUser, withAppID("early"))
			fc.runUntilIdle()
			fc.submitPods("large", "root.q", 1, withAnonymousUser, withCPU(3), withPriority(c.priority))
			fc.submitPods("small", "root.q", 8, withAnonymousUser)
			fc.advanceTime(c.pendingDuration)
			for range 3 {
				fc.finishPods("small", 1)
			}
			fc.expectRunningPodCounts(c.expected)
		})
	}
}

func TestEstimateSimulatesQueueAndListsPodsWithoutRunTimeLimit(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 2)
	fc.submitPods("busy", "root.q", 2, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.submitPods("next", "root.q", 1, withAnonymousUser, withCPU(2), withMaxRunTime(2*time.Hour))
	fc.submitPods("unbounded", "root.q", 1, withAnonymousUser, withCPU(2))
	fc.submitPods("last", "root.q", 1, withAnonymousUser, withCPU(2))
	fc.advanceTime(time.Second)
	fc.expectEstimate("unbounded", 3*time.Hour, model.BasisRunTimeLimits)
	fc.expectEstimate("last", 0, model.BasisUnknown)
	if actual := fc.engine.EstimateStart(fc.listPodsByPrefix("last")[0].UID); len(actual.PodsWithoutEndTime) != 1 {
		t.Errorf("the estimate is %+v, expected it to name the unbounded pod that precedes it", actual)
	}
	timeline := fc.engine.Timeline("root")
	if len(timeline.RunningSpans) != 1 || timeline.RunningSpans[0].PodCount != 2 ||
		len(timeline.PendingSpans) != 3 || timeline.PendingSpans[0].App != "next" {
		t.Errorf("the timeline is %+v, expected busy running and then next, unbounded and last", timeline)
	}
	fc.finishPods("busy", 2)
	fc.finishPods("next", 1)
	actual := fc.engine.EstimateStart(fc.listPodsByPrefix("last")[0].UID)
	if len(actual.PodsWithoutEndTime) != 1 || actual.PodsWithoutEndTime[0].UID != fc.listPodsByPrefix("unbounded")[0].UID {
		t.Errorf("the estimate is %+v, expected it to name the unbounded pod", actual)
	}
}

func TestEstimateExcludesFragmentedNodeResources(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	for _, name := range []string{"a", "b", "c"} {
		fc.addNode(name, 4)
	}
	fc.submitPods("wave", "root.q", 6, withAnonymousUser, withCPU(3), withMaxRunTime(time.Hour))
	fc.submitPods("last", "root.q", 1, withAnonymousUser, withCPU(3))
	fc.advanceTime(time.Second)
	fc.expectEstimate("last", 2*time.Hour, model.BasisRunTimeLimits)
}

func TestEstimateNamesOnlyConsumersOfInsufficientResource(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("full", withMaxCPU(1)), newQueue("other")))
	fc.addNode("n", 8)
	fc.submitPods("beside", "root.other", 2, withAnonymousUser)
	fc.submitPods("first", "root.full", 1, withAnonymousUser)
	fc.submitPods("next", "root.full", 1, withAnonymousUser)
	fc.advanceTime(time.Second)
	actual := fc.engine.EstimateStart(fc.listPodsByPrefix("next")[0].UID)
	if len(actual.PodsWithoutEndTime) != 1 || actual.PodsWithoutEndTime[0].UID != fc.listPodsByPrefix("first")[0].UID {
		t.Errorf("the estimate is %+v, expected it to name the pod in its own queue", actual)
	}
}

func TestDryRunUsesRunTimeHistory(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 1)
	fc.submitPods("past", "root.q", 1, withUser("ada"))
	fc.advanceTime(8 * time.Minute)
	fc.finishPods("past", 1)
	fc.submitPods("again", "root.q", 1, withUser("ada"))
	fc.submitPods("next", "root.q", 1, withAnonymousUser)
	fc.advanceTime(time.Second)
	fc.constraints = &fakeConstraints{cluster: fc, nodeByPod: map[model.UID]string{}, podsWithReservedClaims: map[model.UID]bool{}}
	fc.engine = fc.engine.Snapshot().BuildEngine(fc.constraints, true, func(*model.Pod) {})
	fc.expectEstimate("next", 8*time.Minute, model.BasisHistory)
}

// This test checks the guarantee of EASY backfilling: if backfill uses only run time limits, it
// never delays the first gang in the scheduling queue.
func TestBackfillByRunTimeLimitNeverDelaysFirstGang(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := newQueue("q", withMaxCPU(rapid.Int64Range(6, 20).Draw(t, "max")))
		gen := &eventGenerator{drawInt: newRapidSource(t), fakeCluster: newFakeCluster(t, newPartition(q))}
		for i := range gen.drawInt(2, 5) {
			gen.addNode(fmt.Sprint("n", i), int64(gen.drawInt(2, 4)))
		}
		submitRandomApp := func(app string) {
			count, size := gen.drawInt(1, 3), int64(gen.drawInt(1, 2))
			options := []podOption{
				withAnonymousUser, withCPU(size), withMaxRunTime(time.Duration(gen.drawInt(1, 90)) * time.Minute),
				withGangMembership(newWaitStyleGang(count, size), "all"),
			}
			gen.submitPods(app, "root.q", count, options[:gen.drawInt(3, 4)]...)
			gen.advanceTime(time.Second)
		}
		for i := range gen.drawInt(1, 5) {
			submitRandomApp(fmt.Sprint("early", i))
		}
		for _, p := range gen.newReferenceModel().listPendingPods() {
			gen.removePod(p.UID)
		}
		count := gen.drawInt(2, 4)
		gen.submitPods("first", "root.q", count, withAnonymousUser, withGangMembership(newWaitStyleGang(count, 1), "all"))
		gen.advanceTime(time.Second)
		if len(gen.listRunningPods("first")) > 0 {
			return
		}
		plannedStart := gen.engine.EstimateStart(gen.listPodsByPrefix("first")[0].UID).StartTime
		for i := range gen.drawInt(1, 12) {
			submitRandomApp(fmt.Sprint("late", i))
		}
		for gen.deleteTerminatingPods(); gen.now.Before(plannedStart); gen.deleteTerminatingPods() {
			gen.advanceTime(min(time.Second*10, plannedStart.Sub(gen.now)))
		}
		gen.advanceTime(time.Minute)
		gen.deleteTerminatingPods()
		if len(gen.listRunningPods("first")) == 0 {
			t.Fatalf("the gang's planned start is %s, but it is still pending at %s: %s", plannedStart, gen.now, gen.describeState())
		}
	})
}
