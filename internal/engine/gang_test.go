package engine

import (
	"slices"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
)

func newSparkGang() *model.Gang {
	return &model.Gang{
		Timeout: time.Minute,
		Groups: []model.TaskGroup{
			{Name: "driver", MinMember: 1, Request: newPodRequests(1)},
			{Name: "executor", MinMember: 3, Request: newPodRequests(1)},
		},
	}
}

// newSparkCluster returns a cluster whose only node is filled by a running driver and three
// executor placeholders.
func newSparkCluster(t *testing.T) *fakeCluster {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	fc.submitPods("job", "root.q", 1, withGangMembership(newSparkGang(), "driver"))
	fc.submitPods("other", "root.q", 4)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("job=1 placeholder=3 other=0")
	return fc
}

func TestMembersReplacePlaceholdersWithoutReleasingResources(t *testing.T) {
	fc := newSparkCluster(t)
	fc.submitPods("urgent", "root.q", 1, withPriority(100))
	fc.submitPods("job", "root.q", 3, withGangMembership(nil, "executor"))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("job=1 placeholder=0")
	fc.deleteTerminatingPods()
	fc.expectRunningPodCounts("job=4 urgent=0 other=0")
}

func TestRestartDuringPlaceholderReplacementKeepsResources(t *testing.T) {
	fc := newSparkCluster(t)
	fc.submitPods("urgent", "root.q", 1, withPriority(100))
	fc.submitPods("job", "root.q", 3, withGangMembership(nil, "executor"))
	fc.runUntilIdle()
	fc.restartEngine()
	fc.runUntilIdle()
	fc.deleteTerminatingPods()
	fc.expectRunningPodCounts("job=4 urgent=0")
}

func TestUnusedPlaceholdersAreDeletedAtTimeoutAcrossRestart(t *testing.T) {
	fc := newSparkCluster(t)
	fc.advanceTime(50 * time.Second)
	fc.restartEngine()
	fc.advanceTime(8 * time.Second)
	fc.expectRunningPodCounts("placeholder=3")
	fc.advanceTime(2 * time.Second)
	fc.deleteTerminatingPods()
	fc.expectRunningPodCounts("job=1 placeholder=0 other=3")
}

func TestResubmittedGangGetsNewPlaceholdersWhileOldOnesTerminate(t *testing.T) {
	fc := newSparkCluster(t)
	fc.finishPods("job", 1)
	fc.restartEngine()
	fc.advanceTime(cache.CompletingStateTimeout)
	fc.expectRunningPodCounts("placeholder=0")
	fc.submitPods("job", "root.q", 1, withGangMembership(newSparkGang(), "driver"))
	fc.advanceTime(time.Second)
	if created := len(filterDecisions[model.CreatePlaceholder](fc.decisionLog)); created != 6 {
		t.Fatalf("%d placeholders were created, expected 3 for each submission", created)
	}
	// Advance past the timeout of the first submission.
	fc.advanceTime(40 * time.Second)
	fc.addNode("m", 4)
	fc.deleteTerminatingPods()
	fc.expectRunningPodCounts("job=1 placeholder=3 other=4")
}

func TestPlaceholdersAreDeletedWhenApplicationCompletes(t *testing.T) {
	fc := newSparkCluster(t)
	fc.finishPods("job", 1)
	fc.advanceTime(cache.CompletingStateTimeout)
	fc.deleteTerminatingPods()
	fc.expectRunningPodCounts("placeholder=0 other=4")
}

func TestPlaceholderCreationFailureIsReportedAndPodsScheduleIndividually(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	callsUntilFailure := 1
	fc.shouldFailDecision = func(d model.Decision) bool {
		if _, isCreate := d.(model.CreatePlaceholder); isCreate {
			callsUntilFailure--
		}
		return callsUntilFailure == 0
	}
	fc.submitPods("job", "root.q", 1, withGangMembership(newSparkGang(), "driver"))
	fc.advanceTime(time.Second)
	isReported := slices.ContainsFunc(filterDecisions[model.RecordEvent](fc.decisionLog), func(n model.RecordEvent) bool {
		return n.IsWarning && n.Action == "PlaceholderCreateFailed"
	})
	fc.expectRunningPodCounts("job=1")
	if !isReported || len(fc.listPodsByPrefix("placeholder")) > 0 {
		t.Errorf("reported: %v; placeholders left: %v", isReported, fc.listPodsByPrefix("placeholder"))
	}
}

func TestMemberKeepsResourcesAfterFailedBind(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 3)
	binds := 0
	fc.shouldFailDecision = func(d model.Decision) bool {
		if _, bind := d.(model.BindPod); bind {
			binds++
		}
		return binds == 2
	}
	fc.submitPods("gang", "root.q", 3, withGangMembership(newGang(3, 1), "all"))
	fc.submitPods("other", "root.q", 1)
	fc.advanceTime(2 * time.Second)
	fc.expectRunningPodCounts("gang=3 other=0")
}

func TestGangReservesQuotaAsItIsReleased(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(4)), newQueue("other")))
	fc.addNode("n", 8)
	fc.submitPods("busy", "root.q", 4, withAnonymousUser)
	fc.submitPods("gang", "root.q", 3, withGangMembership(newGang(3, 1), "all"))
	fc.submitPods("small", "root.q", 4, withAnonymousUser)
	fc.advanceTime(time.Second)
	fc.expectPendingReason("gang", 3, model.CauseQueueLimit,
		"The gang of 3 cannot start yet. Queue root.q has too little cpu quota: 4 used, 3 requested")
	fc.finishPods("busy", 2)
	fc.submitPods("elsewhere", "root.other", 4, withAnonymousUser)
	fc.finishPods("busy", 1)
	fc.expectRunningPodCounts("gang=3 small=0 elsewhere=4")
}

func TestGangIsNotRetriedWhenPodsExitInfeasibleNodes(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("suitable", 4, "pool=p")
	fc.addNode("small", 1, "pool=p")
	fc.addNode("elsewhere", 4)
	fc.submitPods("busy", "root.q", 1, withAnonymousUser, onNode("suitable"), withCPU(4))
	fc.submitPods("small", "root.q", 1, withAnonymousUser, onNode("small"))
	fc.submitPods("elsewhere", "root.q", 2, withAnonymousUser, onNode("elsewhere"))
	fc.submitPods("gang", "root.q", 2, withGangMembership(newGang(2, 2), "all"), withCPU(2), withLabel("pool", "p"))
	fc.advanceTime(time.Second)
	before := fc.constraints.preFilterCount
	fc.finishPods("small", 1)
	fc.finishPods("elsewhere", 2)
	if preFilterCount := fc.constraints.preFilterCount - before; preFilterCount > 0 {
		t.Errorf("PreFilter was called %d more times, expected 0", preFilterCount)
	}
	fc.finishPods("busy", 1)
	fc.expectRunningPodCounts("gang=2")
}

func TestGangReservesResourcesOnceClaimIsReady(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	fc.constraints.pendingClaim = "data"
	fc.submitPods("busy", "root.q", 4, withAnonymousUser)
	fc.submitPods("gang", "root.q", 3, withGangMembership(newGang(3, 1), "all"), withLabel("claim", "data"))
	fc.submitPods("small", "root.q", 4, withAnonymousUser)
	fc.advanceTime(time.Second)
	fc.constraints.pendingClaim = ""
	fc.engine.HandleConstraintsChange()
	for range 3 {
		fc.finishPods("busy", 1)
	}
	fc.expectRunningPodCounts("gang=3 small=0")
}

func TestOvercommittedNodeDoesNotReduceCapacityOfOtherNodes(t *testing.T) {
	newOvercommittedCluster := func(t *testing.T) *fakeCluster {
		fc := newFakeCluster(t, newPartition(newQueue("q")))
		fc.addNode("shrunk", 8)
		fc.submitPods("old", "root.q", 1, onNode("shrunk"), withCPU(8))
		fc.addNode("shrunk", 1)
		fc.addNode("a", 2)
		fc.addNode("b", 2)
		return fc
	}
	t.Run("a gang starts", func(t *testing.T) {
		fc := newOvercommittedCluster(t)
		fc.submitPods("gang", "root.q", 4, withGangMembership(newGang(4, 1), "all"))
		fc.runUntilIdle()
		fc.expectRunningPodCounts("gang=4")
	})
	t.Run("a large pod reserves a node", func(t *testing.T) {
		fc := newOvercommittedCluster(t)
		fc.submitPods("busy", "root.q", 1, onNode("a"))
		fc.submitPods("busy", "root.q", 1, onNode("b"))
		fc.submitPods("large", "root.q", 1, withCPU(2))
		fc.advanceTime(time.Minute)
		fc.submitPods("small", "root.q", 2)
		fc.runUntilIdle()
		fc.expectRunningPodCounts("small=1")
	})
}

func TestLargePodReservesNodeAfterGangReleasesIt(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a", 4)
	fc.addNode("b", 4)
	fc.submitPods("busy", "root.q", 1, onNode("a"), withCPU(2))
	fc.submitPods("busy", "root.q", 1, onNode("b"), withCPU(2))
	fc.submitPods("gang", "root.q", 2, withGangMembership(newGang(2, 3), "all"), withCPU(3))
	fc.submitPods("large", "root.q", 1, withCPU(4))
	fc.advanceTime(time.Minute)
	for _, p := range fc.listPodsByPrefix("gang") {
		fc.removePod(p.UID)
	}
	fc.submitPods("small", "root.q", 4)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("small=2")
	fc.finishPods("busy", 1)
	fc.expectRunningPodCounts("large=1")
}

func TestEquivalentPodsQueuedBeforeAndAfterGangDoNotLivelock(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a", 4)
	fc.addNode("b", 4)
	fc.submitPods("early", "root.q", 1, onNode("a"), withCPU(2))
	fc.submitPods("early", "root.q", 1, onNode("b"), withCPU(2))
	fc.submitPods("gang", "root.q", 2, withGangMembership(newGang(2, 3), "all"), withCPU(3))
	fc.submitPods("late", "root.q", 1, withCPU(4))
	fc.advanceTime(time.Minute)

	// This pod precedes the gang in queue order, but is too new to reserve a node. The equivalent
	// pod "late" is old enough, but follows the gang.
	fc.submitPods("early", "root.q", 1, withCPU(4))
	if fc.runScheduleCall(1).HasMoreWork {
		t.Fatal("the engine reports more work although its state has not changed")
	}
	fc.advanceTime(placement.ExclusiveReservationDelay)
	if newestPod := fc.listPodsByPrefix("early")[2]; fc.engine.cache.Pods[newestPod.UID].ExclusiveNode() == nil {
		t.Fatalf("%s has no reservation once it is old enough", newestPod)
	}
}

func TestQuotaBlockedGangGetsNoPlaceholders(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(4))))
	fc.addNode("n", 8)
	fc.submitPods("busy", "root.q", 4)
	fc.submitPods("job", "root.q", 1, withGangMembership(newSparkGang(), "driver"))
	fc.advanceTime(time.Hour)
	if created := filterDecisions[model.CreatePlaceholder](fc.decisionLog); len(created) > 0 {
		t.Fatalf("%d placeholders were created", len(created))
	}
	fc.finishPods("busy", 4)
	fc.expectRunningPodCounts("job=1 placeholder=3")
}

func TestGangInfeasibleByOwnAntiAffinityReservesNothing(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a", 2)
	fc.addNode("b", 2)
	fc.submitPods("gang", "root.q", 3, withGangMembership(newGang(3, 1), "all"), withLabel("role", "r"), withLabel("avoid", "r"))
	fc.submitPods("other", "root.q", 4)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("gang=0 other=4")
	fc.expectPendingReason("gang", 3, model.CauseUnschedulable, "The gang of 3 can never fit as things stand.")
}

func TestGangWithSelfAffinitySelectsZoneThatFitsAllMembers(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a", 2, "zone=small")
	fc.addNode("b", 2, "zone=large")
	fc.addNode("c", 2, "zone=large")
	fc.submitPods("gang", "root.q", 4, withGangMembership(newGang(4, 1), "all"), withLabel("role", "r"), withLabel("near", "r"))
	fc.runUntilIdle()
	fc.expectAssignedNodes("gang", "b", "b", "c", "c")
}

func TestHeterogeneousMembersAreRearrangedUntilAllFit(t *testing.T) {
	t.Run("the constrained member is placed first", func(t *testing.T) {
		fc := newFakeCluster(t, newPartition(newQueue("q")))
		fc.addNode("a", 2, "pool=p")
		fc.addNode("b", 2)
		g := &model.Gang{
			Timeout: time.Hour,
			Groups: []model.TaskGroup{
				{Name: "head", MinMember: 1, Request: newPodRequests(1)},
				{Name: "worker", MinMember: 1, Request: newPodRequests(2)},
			},
		}
		fc.submitPods("gang", "root.q", 1, withGangMembership(g, "head"), withLabel("pool", "p"))
		fc.submitPods("gang", "root.q", 1, withGangMembership(g, "worker"), withCPU(2))
		fc.runUntilIdle()
		fc.expectRunningPodCounts("gang=2")
	})
	t.Run("packing succeeds where spreading fails", func(t *testing.T) {
		fc := newFakeCluster(t, newPartition(newQueue("q")))
		fc.addNode("a", 6)
		fc.addNode("b", 4)
		g := &model.Gang{
			Timeout: time.Hour,
			Groups: []model.TaskGroup{
				{Name: "head", MinMember: 1, Request: newPodRequests(4)},
				{Name: "worker", MinMember: 2, Request: newPodRequests(3)},
			},
		}
		fc.submitPods("gang", "root.q", 1, withGangMembership(g, "head"), withCPU(4))
		fc.submitPods("gang", "root.q", 2, withGangMembership(g, "worker"), withCPU(3))
		fc.runUntilIdle()
		fc.expectAssignedNodes("gang", "a", "a", "b")
	})
}

func newRackCluster(t *testing.T) *fakeCluster {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a0", 4, "rack=large")
	fc.addNode("a1", 4, "rack=large")
	fc.addNode("b0", 2, "rack=medium")
	fc.addNode("b1", 2, "rack=medium")
	fc.addNode("c0", 2, "rack=tiny")
	fc.addNode("loose", 4)
	return fc
}

func withRackTopology(members int, required bool) podOption {
	g := newGang(members, 1)
	g.TopologyLabel, g.IsTopologyRequired = "rack", required
	return withGangMembership(g, "all")
}

func TestGangSelectsBestFitDomainAndStaysInIt(t *testing.T) {
	fc := newRackCluster(t)
	fc.submitPods("gang", "root.q", 5, withRackTopology(3, true))
	fc.advanceTime(time.Second)
	fc.expectAssignedNodes("gang", "b0", "b0", "b1", "b1")
	fc.expectPendingReason("gang", 1, model.CauseUnschedulable, "share its gang's value of the node label rack")
}

func TestOnlyPreferredTopologyIsRelaxed(t *testing.T) {
	fc := newRackCluster(t)
	fc.submitPods("strict", "root.q", 9, withRackTopology(9, true))
	fc.submitPods("lenient", "root.q", 9, withRackTopology(9, false))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("strict=0 lenient=9")
	fc.expectPendingReason("strict", 9, model.CauseUnschedulable, "can never fit as things stand. No value of the node label rack has room")
}

func TestGangAboveQueueMaximumIsRejected(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("dept", withMaxCPU(2), withChildren(newQueue("q")))))
	fc.submitPods("gang", "root.dept.q", 1, withGangMembership(newGang(3, 1), "all"))
	fc.runUntilIdle()
	const expected = "application gang is rejected: the gang of user ada needs 3 cpu in all, " +
		"more than the maximum of 2 in queue root.dept: shrink the gang or raise the maximum"
	if failed := filterDecisions[model.FailPod](fc.decisionLog); len(failed) != 1 || failed[0].Message != expected {
		t.Errorf("failed: %v, expected %q", failed, expected)
	}
}

func TestGangWithAllPlaceholdersBoundStartsWithoutSearch(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("guaranteed", withGuaranteedCPU(1))))
	fc.addNode("unlabelled", 1)
	fc.addNode("spare", 1)
	gang := newGang(1, 1)
	gang.TopologyLabel, gang.IsTopologyRequired = "rack", true
	fc.submitPods(
		"gang", "root.guaranteed", 1, withGangMembership(gang, gang.Groups[0].Name), onNode("unlabelled"),
		func(p *model.Pod) { p.IsPlaceholder = true },
	)
	fc.submitPods("gang", "root.guaranteed", 1)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("gang=2")
}

func TestGangProgressEventsUseYuniKornActions(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	fc.submitPods("job", "root.q", 1, withGangMembership(newSparkGang(), "driver"))
	fc.advanceTime(time.Second)
	var actual []string
	for _, event := range filterDecisions[model.RecordEvent](fc.decisionLog) {
		actual = append(actual, event.Action)
	}
	expected := []string{"TaskGroupMatch", "CreatingPlaceholders", "PlaceholderAllocated", "GangReservationComplete"}
	if !slices.Equal(actual, expected) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}

func TestGangWithOnlyPlaceholderBoundIsScheduledFirstAfterRestart(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	fc.submitPods("urgent", "root.q", 1, withCPU(2), withPriority(100))
	g, asPlaceholder := newGang(3, 1), func(p *model.Pod) { p.IsPlaceholder, p.Submission.App = true, "job" }
	fc.submitPods("job", "root.q", 1, withGangMembership(g, "all"))
	fc.submitPods("placeholder", "root.q", 1, withGangMembership(g, "all"), asPlaceholder, onNode("n"))
	fc.submitPods("placeholder", "root.q", 1, withGangMembership(g, "all"), asPlaceholder)
	fc.restartEngine()
	fc.runUntilIdle()
	fc.expectRunningPodCounts("job=1 placeholder=2 urgent=0")
}

func TestGangReasonNamesMissingTopologyLabel(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4, "rack=a")
	g := newGang(2, 1)
	g.TopologyLabel, g.IsTopologyRequired = "rak", true
	fc.submitPods("job", "root.q", 2, withGangMembership(g, "all"))
	fc.advanceTime(time.Second)
	fc.expectPendingReason("job", 2, model.CauseUnschedulable, "No node has the label rak")
}

func TestReusedApplicationIDHasGangOnlyIfNewPodsDeclareOne(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 2)
	fc.submitPods("x", "root.q", 3, withGangMembership(newWaitStyleGang(3, 1), "all"))
	fc.advanceTime(time.Second)
	for _, p := range fc.listPodsByPrefix("x") {
		fc.removePod(p.UID)
	}
	fc.submitPods("x", "root.q", 1)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("x=1")

	fc.finishPods("x", 1)
	fc.submitPods("x", "root.q", 3, withGangMembership(newWaitStyleGang(3, 1), "all"))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("x=0")
}

func TestGangIsNotRejectedForAssumedRequestsOfMissingMembers(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(8))))
	fc.addNode("n", 8)
	g := newGang(4, 4)
	g.IsImplicit, g.WaitsForAllMembers = true, true
	fc.submitPods("x", "root.q", 1, withGangMembership(g, "all"), withCPU(4))
	fc.submitPods("x", "root.q", 3, withGangMembership(g, "all"))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("x=4")
}

func TestUnschedulableDriverGetsPlaceholdersOnlyOnce(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	fc.submitPods("driver", "root.q", 1, withCPU(8), withGangMembership(newGang(2, 1), ""))
	for range 4 {
		fc.advanceTime(20 * time.Minute)
		fc.deleteTerminatingPods()
	}
	if created := filterDecisions[model.CreatePlaceholder](fc.decisionLog); len(created) != 2 {
		t.Errorf("%d placeholders were created, expected 2", len(created))
	}
}
