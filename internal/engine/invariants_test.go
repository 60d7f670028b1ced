package engine

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/pending"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// featuresWithoutFaults is allFeatures without reloads, faults and irregular pods.
var featuresWithoutFaults = generatorFeatures{
	hasGangs: true, hasPreemption: true, hasReservations: true, hasAffinity: true, hasRunTimeLimits: true,
}

// checkProperty runs property on generated clusters: without the fair-share features, with them,
// and with restartable pods as well.
func checkProperty(t *testing.T, f generatorFeatures, property func(*eventGenerator)) {
	t.Run("default", func(t *testing.T) { checkPropertyWithFeatures(t, f, property) })
	f.hasFairShare = true
	t.Run("fair share", func(t *testing.T) { checkPropertyWithFeatures(t, f, property) })
	f.hasRestartablePods = true
	t.Run("restartable", func(t *testing.T) { checkPropertyWithFeatures(t, f, property) })
}

func checkPropertyWithFeatures(t *testing.T, f generatorFeatures, property func(*eventGenerator)) {
	rapid.Check(t, func(t *rapid.T) {
		gen := newEventGenerator(t, f)
		defer func() {
			if t.Failed() {
				t.Log(gen.describeState())
			}
		}()
		property(gen)
	})
}

func TestNoBindExceedsNodeCapacityOrResourceLimit(t *testing.T) {
	checkProperty(t, allFeatures, func(gen *eventGenerator) {
		hadBindAttempt := map[model.UID]bool{}
		gen.onDecisions = func(decisions []model.Decision) {
			ref := gen.newReferenceModel()
			for binds := filterDecisions[model.BindPod](decisions); len(binds) > 0; {
				// Gang members may have affinity to each other, so check their binds in any order
				// that satisfies it.
				i := max(slices.IndexFunc(binds, func(b model.BindPod) bool {
					return ref.findFilterFailure(gen.pods[b.Pod.UID], b.Node) == "" &&
						ref.appByPod[b.Pod.UID] == ref.appByPod[binds[0].Pod.UID]
				}), 0)
				p, node := gen.pods[binds[i].Pod.UID], binds[i].Node
				failureReason := ref.findFilterFailure(p, node)
				if strings.Contains(failureReason, "peer") && gen.mayDependOnNominatedPeer(p) {
					failureReason = ""
				}
				// Skip the quota check for a member that replaces a placeholder or whose bind is
				// retried: its quota was checked earlier.
				if p.TaskGroup == "" || ref.findPodView(p).PlaceholderCreatedAt.IsZero() && !hadBindAttempt[p.UID] {
					failureReason += ref.findExceededLimitOnNode(p, node)
				}
				if failureReason != "" {
					gen.t.Fatalf("%s is bound to %s despite this violation: %s", p, node, failureReason)
				}
				ref.nodeByPod[p.UID], hadBindAttempt[p.UID], binds = node, true, slices.Delete(binds, i, i+1)
			}
		}
		gen.runEvents(func() {})
	})
}

func TestQueueUsageEqualsSumOfPodRequests(t *testing.T) {
	checkProperty(t, allFeatures, func(gen *eventGenerator) {
		gen.runEvents(func() {
			ref := gen.newReferenceModel()
			for queues := []*model.QueueView{gen.engine.View().Root}; len(queues) > 0; queues = append(queues[1:], queues[0].Children...) {
				q := queues[0]
				actual := maps.Clone(q.AllocatedResources)
				maps.DeleteFunc(actual, func(name resource.Name, _ int64) bool { return name.BaseName() == deviceResource })
				if expected := ref.sumUsage(func(p *model.Pod) bool { return ref.isInQueue(p, q.Path) }); !maps.Equal(actual, expected) {
					gen.t.Fatalf("the usage of %s is %v, expected %v", q.Path, actual, expected)
				}
			}
			for uid, a := range ref.appByPod {
				if p := gen.pods[uid]; ref.queueSpecs[a.Queue] != nil && ref.findPodView(p).Priority != ref.computePodPriority(p) {
					gen.t.Fatalf("%s has the effective priority %d, expected %d", p, ref.findPodView(p).Priority, ref.computePodPriority(p))
				}
			}
		})
	})
}

func TestRestartedEngineChargesPodsIdentically(t *testing.T) {
	f := allFeatures
	f.hasReloads = false
	checkProperty(t, f, func(gen *eventGenerator) {
		// lacksOriginator contains the IDs of the applications whose first pod was, at any time,
		// terminating or deleted.
		lacksOriginator := map[string]bool{}
		gen.runEvents(func() {
			for _, a := range gen.engine.View().Apps {
				first := gen.pods[a.Originator.UID]
				isOriginatorDeleted := first == nil || first.IsTerminating
				if isOriginatorDeleted && len(a.Pods) > 0 && !a.Pods[0].Submission.HasGeneratedID && a.Gang == nil {
					lacksOriginator[a.Pods[0].Submission.App] = true
				}
			}
			restarted := *gen.fakeCluster
			restarted.restartEngine()
			actual := restarted.collectCharges()
			for uid, expected := range gen.collectCharges() {
				if p := gen.pods[uid]; actual[uid] != expected && !lacksOriginator[p.Submission.App] && !p.IsTerminating {
					gen.t.Fatalf("%s is charged to %q, and after a restart to %q", uid, expected, actual[uid])
				}
			}
			for _, a := range restarted.engine.View().Apps {
				if a.Queue == policy.RecoveryQueue && len(a.PendingResources) > 0 {
					gen.t.Fatalf("after a restart, pods of %s are pending in the recovery queue", a.ID)
				}
			}
		})
	})
}

func TestNoSchedulablePodStaysPendingWithoutReservations(t *testing.T) {
	features := generatorFeatures{hasGangs: true, hasPreemption: true, hasAffinity: true, hasReloads: true, hasEdgeCasePods: true}
	checkProperty(t, features, func(gen *eventGenerator) {
		gen.runEvents(func() {
			ref, isReserved := gen.newReferenceModel(), map[string]bool{}
			for _, n := range gen.engine.View().Nodes {
				isReserved[n.Name] = len(n.ReservationOwners) > 0
			}
			for _, p := range ref.listPendingPods() {
				// The reference model does not include reserved or nominated quota.
				if ref.isGangConstrained(p) || ref.queueSpecs[ref.findApp(p).Queue] == nil {
					continue
				}
				if ref.findPodView(p).ReservedNode != "" || isQuotaReserved(gen.engine.cache.Pods[p.UID].App) {
					continue
				}
				nodes := slices.DeleteFunc(ref.listFeasibleNodes(p), func(n string) bool { return isReserved[n] })
				if len(nodes) > 0 && !gen.mayDependOnNominatedPeer(p) {
					gen.t.Fatalf("%s is pending, but fits on %v", p, nodes)
				}
			}
		})
	})
}

func isQuotaReserved(a *cache.App) bool {
	return slices.ContainsFunc(a.Accounts, func(acc *cache.Account) bool {
		return len(acc.MaxResources) > 0 && (len(acc.Reservations) > 0 || acc.NominatedResources.At(resource.PodsID) > 0)
	})
}

// mayDependOnNominatedPeer reports whether the pod affinity of p may depend on a pod that is
// nominated but not bound yet.
func (gen *eventGenerator) mayDependOnNominatedPeer(p *model.Pod) bool {
	return p.Labels["near"] != "" && gen.engine.cache.Root.NominatedResources.At(resource.PodsID) > 0
}

func TestIdleClusterHasNoSchedulablePendingPods(t *testing.T) {
	checkProperty(t, allFeatures, func(gen *eventGenerator) {
		gen.runEvents(func() {})
		gen.defersBinds, gen.shouldFailDecision = false, nil
		// Terminate pods until only those that never terminate and terminationOverduePods remain.
		overduePods := slices.DeleteFunc(gen.listPods(), func(p *model.Pod) bool { return !p.IsTerminating || !gen.drawBoolWithChanceOneIn(4) })
		for hasProgress, round := true, 0; hasProgress; round++ {
			hasProgress = false
			if round > 300 {
				gen.t.Fatalf("the cluster does not drain")
			}
			gen.completeBinds(len(gen.inFlightBinds))
			gen.advanceTime(3 * time.Hour)
			for _, p := range gen.listPods() {
				canTerminate := p.IsTerminating || !p.IsPermanent && !p.IsLongRunning && !p.IsPlaceholder
				if p.Node != "" && !slices.Contains(overduePods, p) && canTerminate {
					hasProgress = true
					gen.removePod(p.UID)
				}
			}
		}
		ref := gen.newReferenceModel()
		for _, p := range ref.listPendingPods() {
			nodes := ref.listFeasibleNodes(p)
			if len(nodes) > 0 && !ref.isGangConstrained(p) && ref.queueSpecs[ref.findApp(p).Queue] != nil {
				gen.t.Fatalf("no pod will terminate, and %s is pending although it fits on %v: %v", p, nodes, gen.pendingReasons[p.UID])
			}
		}
	})
}

// TestNoRequeueEventIsMissed checks that retrying every pending pod of an idle engine causes no
// bind, eviction or placeholder creation.
func TestNoRequeueEventIsMissed(t *testing.T) {
	checkProperty(t, allFeatures, func(gen *eventGenerator) {
		gen.runEvents(func() {
			// Victim searches are rate limited, so advance the time until none is outstanding.
			for epoch, rounds := uint64(0), 0; epoch != gen.engine.cache.Epoch; gen.advanceTime(2 * pending.VictimSearchInterval) {
				epoch, rounds = gen.engine.cache.Epoch, rounds+1
				if rounds > 300 {
					gen.t.Fatalf("the engine does not become idle; its last decisions are %+v",
						gen.decisionLog[max(len(gen.decisionLog)-5, 0):])
				}
			}
			for _, c := range gen.engine.schedulingQueue.Classes.Items {
				gen.engine.schedulingQueue.ActivateClass(c)
			}
			before, reservations := len(gen.decisionLog), gen.describeReservations()
			gen.runUntilIdle()
			for _, d := range gen.decisionLog[before:] {
				switch d.(type) {
				case model.BindPod, model.EvictPod, model.CreatePlaceholder:
					gen.t.Fatalf("retrying all pending pods caused %T%+v; the reservations were:%s", d, d, reservations)
				}
			}
		})
	})
}

func TestEveryPendingPodHasReason(t *testing.T) {
	checkProperty(t, featuresWithoutFaults, func(gen *eventGenerator) {
		gen.runEvents(func() {})
		gen.defersBinds = false
		gen.completeBinds(len(gen.inFlightBinds))
		gen.advanceTime(2 * time.Second)
		for len(gen.deleteTerminatingPods()) > 0 {
			gen.advanceTime(2 * time.Second)
		}
		ref := gen.newReferenceModel()
		for _, p := range ref.listPendingPods() {
			reason := gen.pendingReasons[p.UID]
			if reason == nil {
				gen.t.Fatalf("%s is pending without a reason", p)
			}
			// If the member has a running placeholder, its quota was already checked and it only
			// needs a node.
			quotaChecked := slices.ContainsFunc(gen.listRunningPods("placeholder"), func(placeholder *model.Pod) bool {
				return placeholder.Submission.App == p.Submission.App && placeholder.TaskGroup == p.TaskGroup
			})
			exceedsLimit := ref.findExceededLimit(p) != "" || ref.exceedsMaxApplications(p)
			if exceedsLimit && !quotaChecked && reason.Cause == model.CauseUnschedulable {
				gen.t.Fatalf("%s is blocked by a limit, but its reason is %s: %s", p, reason.Cause, reason)
			}
		}
	})
}

func TestGangsAlwaysStartAtomicallyAndLeakNoPlaceholders(t *testing.T) {
	checkProperty(t, featuresWithoutFaults, func(gen *eventGenerator) {
		gen.onDecisions = func(decisions []model.Decision) {
			ref := gen.newReferenceModel()
			hadBoundPods := map[*model.AppView]bool{}
			for uid := range ref.nodeByPod {
				hadBoundPods[ref.appByPod[uid]] = hadBoundPods[ref.appByPod[uid]] || !gen.pods[uid].IsTerminating
			}
			binds := filterDecisions[model.BindPod](decisions)
			for _, bind := range binds {
				ref.nodeByPod[bind.Pod.UID] = bind.Node
			}
			for _, bind := range binds {
				a := ref.appByPod[bind.Pod.UID]
				if a.Gang == nil || hadBoundPods[a] {
					continue
				}
				if a.Gang.Phase != model.GangDissolved || a.Gang.Style == policy.GangStyleWait {
					ref.checkGangStartsAtomically(a)
				}
			}
		}
		gen.runEvents(func() {
			if gen.drawBoolWithChanceOneIn(10) {
				gen.completeBinds(len(gen.inFlightBinds))
				gen.restartEngine()
			}
		})
		gen.completeBinds(len(gen.inFlightBinds))
		for _, p := range gen.listPods() {
			if !p.IsPlaceholder {
				gen.removePod(p.UID)
			}
		}
		for range 2 {
			gen.advanceTime(time.Minute)
			gen.deleteTerminatingPods()
		}
		gen.advanceTime(time.Minute)
		if len(gen.pods) > 0 || len(gen.engine.View().Apps) > 0 || !gen.nextWakeTime.IsZero() {
			gen.t.Fatalf("leaked: pods %v, %d applications, a timer at %v", gen.listPods(), len(gen.engine.View().Apps), gen.nextWakeTime)
		}
	})
}

// checkGangStartsAtomically checks a gang that has just received its first binds: every task group
// must reach MinMember, in one zone if the topology is required.
func (ref *referenceModel) checkGangStartsAtomically(a *model.AppView) {
	counts, zones := map[string]int{}, map[string]bool{}
	for _, s := range ref.succeededPods {
		if s.App == a.ID {
			counts[s.TaskGroup]++
		}
	}
	succeeded := len(counts) > 0
	for _, p := range a.Pods {
		if node := cmp.Or(ref.nodeByPod[p.UID], p.ReservedNode); node != "" && !p.IsTerminating {
			counts[p.TaskGroup]++
			zones[ref.nodes[node].Labels["zone"]] = true
		}
	}
	for _, group := range a.Gang.Groups {
		if counts[group.Name] < group.MinMember {
			ref.t.Fatalf("%s starts with %v, expected %v", a.ID, counts, a.Gang.Groups)
		}
	}
	if a.Gang.IsTopologyRequired && len(zones) > 1 {
		ref.t.Fatalf("%s starts in several zones: %v (some have succeeded: %v)", a.ID, zones, succeeded)
	}
}

func TestPreemptionIsMinimalAndRespectsGuarantees(t *testing.T) {
	checkProperty(t, featuresWithoutFaults, func(gen *eventGenerator) {
		gen.onDecisions = func(decisions []model.Decision) {
			ref := gen.newReferenceModel()
			// Count nominated pods as placed. checkVictims counts terminating pods as deleted.
			for _, a := range ref.activeApps {
				for _, p := range a.Pods {
					if gen.pendingReasons[p.UID] != nil && gen.pendingReasons[p.UID].NominatedNodeName != "" && ref.nodeByPod[p.UID] == "" {
						if p.ReservedNode+p.AssignedNode != gen.pendingReasons[p.UID].NominatedNodeName {
							return // the nomination has ended, and the model cannot determine whether before or after an eviction
						}
						ref.nodeByPod[p.UID] = gen.pendingReasons[p.UID].NominatedNodeName
					}
				}
			}
			var nominations []model.SetPendingReason
			for i, decision := range decisions {
				switch d := decision.(type) {
				case model.BindPod:
					ref.nodeByPod[d.Pod.UID] = d.Node
				case model.ExpirePod:
					delete(ref.nodeByPod, d.Pod.UID)
				case model.DeleteExpiredPod:
					delete(ref.nodeByPod, d.Pod.UID)
				case model.SetPendingReason:
					if d.Reason.NominatedNodeName != "" {
						nominations = append(nominations, d)
					}
				case model.EvictPod:
					// A preemptor that evicts again for the same node gets no new
					// SetPendingReason, so the last nomination may belong to another application.
					if len(nominations) > 0 {
						nominatedApp := ref.appByPod[nominations[len(nominations)-1].Pod.UID]
						if strings.Contains(d.Message, "of application "+nominatedApp.ID) {
							ref.checkVictims(nominations, decisions[i:])
						}
						return
					}
				}
				if _, isPendingReason := decision.(model.SetPendingReason); !isPendingReason {
					nominations = nil
				}
			}
		}
		gen.runEvents(func() {
			gen.completeBinds(len(gen.inFlightBinds))
			for len(gen.deleteTerminatingPods()) > 0 {
				gen.completeBinds(len(gen.inFlightBinds))
			}
			for uid, reason := range gen.pendingReasons {
				ref := gen.newReferenceModel()
				if reason.NominatedNodeName != "" && ref.appByPod[uid] != nil && ref.findPodView(gen.pods[uid]).ReservedNode != "" {
					gen.t.Fatalf("%s has evicted pods but not started", uid)
				}
			}
		})
	})
}

// checkVictims checks the evictions at the start of laterDecisions: the nominated pods must fit
// afterwards, no queue may fall below its guarantee, and every victim must be necessary.
func (ref *referenceModel) checkVictims(nominations []model.SetPendingReason, laterDecisions []model.Decision) {
	victimNodes, last := map[model.UID]string{}, nominations[len(nominations)-1]
	preemptors := map[model.UID]string{}
	for _, d := range nominations {
		ref.nodeByPod[d.Pod.UID] = d.Reason.NominatedNodeName
		if ref.appByPod[d.Pod.UID] == ref.appByPod[last.Pod.UID] && (ref.isGangConstrained(ref.pods[d.Pod.UID]) || d == last) {
			preemptors[d.Pod.UID] = d.Reason.NominatedNodeName
		}
	}
	maps.DeleteFunc(ref.nodeByPod, func(uid model.UID, _ string) bool {
		return ref.pods[uid].IsTerminating && !ref.engine.cache.Pods[uid].IsTerminationOverdue
	})
	for _, decision := range laterDecisions {
		evict, ok := decision.(model.EvictPod)
		if !ok {
			break
		}
		victimNodes[evict.Pod.UID] = ref.nodeByPod[evict.Pod.UID]
		delete(ref.nodeByPod, evict.Pod.UID)
	}
	// preemptorsFit ignores pod affinity, because the required peers may be among the terminating
	// pods.
	preemptorsFit := func() bool {
		for uid, node := range preemptors {
			delete(ref.nodeByPod, uid)
			failureReason := ref.findFilterFailure(ref.pods[uid], node) + ref.findExceededLimitOnNode(ref.pods[uid], node)
			ref.nodeByPod[uid] = node
			if failureReason != "" && !strings.Contains(failureReason, "peer") {
				return false
			}
		}
		return true
	}
	if !preemptorsFit() {
		ref.t.Fatalf("%v evict %v, and still do not fit beside %v", preemptors, victimNodes, ref.nodeByPod)
	}
	preemptor := ref.pods[last.Pod.UID]
	for uid, victimNode := range victimNodes {
		victim := ref.pods[uid]
		// A borrower has accepted its eviction, so priorities and guarantees do not protect it.
		// TestOnlyBorrowersAreEvictedForLenders checks which pods a lender may evict.
		isRecall := isLoanRecall(laterDecisions[0].(model.EvictPod))
		if !isRecall {
			ref.checkPreemptionRules(preemptors, victim, victimNode)
		}
		for path, q := range ref.queueSpecs {
			remaining := ref.sumUsage(func(p *model.Pod) bool { return ref.isInQueue(p, path) })
			for _, name := range []resource.Name{resource.CPU, resource.CPU.WithPool(ref.findPool(victimNode))} {
				if !isRecall && ref.isInQueue(victim, path) && !ref.isInQueue(preemptor, path) && remaining[name] < q.GuaranteedResources[name] {
					ref.t.Fatalf("evicting %s takes %s below its guarantee of %s", uid, path, name)
				}
			}
		}
		a := ref.findApp(victim)
		isEvictedAsGroup := a.Gang != nil && a.Gang.EvictsAllMembers && a.Gang.Phase != model.GangDissolved && victim.TaskGroup != ""
		if isEvictedAsGroup && a.Gang.Phase == model.GangStarted && slices.ContainsFunc(a.Pods, func(p *model.PodView) bool {
			return ref.nodeByPod[p.UID] != "" && p.AssignedNode != "" && p.TaskGroup != ""
		}) {
			ref.t.Fatalf("%s is evicted without the rest of its gang", uid)
		}
		// The reference model does not include a node's reservations or the resources of its
		// terminating pods.
		cachedNode := ref.engine.cache.NodeByName[victimNode]
		hasTerminatingPods := slices.ContainsFunc(cachedNode.Pods, func(p *cache.Pod) bool { return p.IsTerminating })
		hasUnmodeledUsage := hasTerminatingPods || len(cachedNode.Reservations) > 0
		// If the preemptor is already assigned, it received resources that a reservation released
		// after the eviction.
		hasUnmodeledUsage = hasUnmodeledUsage || ref.findPodView(preemptor).AssignedNode != ""
		ref.nodeByPod[uid] = victimNode
		if !isEvictedAsGroup && !hasUnmodeledUsage && preemptorsFit() {
			ref.t.Fatalf("%v evict %v, but evicting %s is unnecessary", preemptors, victimNodes, uid)
		}
		delete(ref.nodeByPod, uid)
	}
}

func TestDaemonSetPodEvictsOnlyLowerPriorityOrRecentPods(t *testing.T) {
	checkProperty(t, featuresWithoutFaults, func(gen *eventGenerator) {
		var daemonSetPod *model.Pod
		gen.onDecisions = func(decisions []model.Decision) {
			ref := gen.newReferenceModel()
			for _, d := range filterDecisions[model.EvictPod](decisions) {
				if !strings.Contains(d.PublicMessage, "DaemonSet") {
					continue
				}
				victim := gen.pods[d.Pod.UID]
				isRecent := victim.BoundAt.IsZero() || gen.now.Sub(victim.BoundAt) < time.Minute
				order := cmp.Compare(ref.computePodPriority(victim), ref.computePodPriority(daemonSetPod))
				if order > 0 || order == 0 && (!isRecent || victim.OptsOutOfPreemption) {
					gen.t.Fatalf("%s evicts %s, which was bound at %v", daemonSetPod, victim, victim.BoundAt)
				}
			}
		}
		gen.runEvents(func() {
			if daemonSetPod != nil {
				gen.removePod(daemonSetPod.UID)
			}
			gen.submitPods(
				"agent", drawElement(gen, leafQueuePaths...), 1,
				withDaemonSetNode(drawElement(gen, slices.Sorted(maps.Keys(gen.nodes))...)),
				withPriority(drawElement[int32](gen, 0, 10)), withAppID(fmt.Sprint("agent", gen.createdPodCount)),
			)
			daemonSetPod = gen.listPodsByPrefix("agent")[0]
		})
	})
}

func TestPreemptionConvergesWhenVictimsAreRecreated(t *testing.T) {
	f := featuresWithoutFaults
	f.hasRunTimeLimits = false
	checkProperty(t, f, func(gen *eventGenerator) {
		gen.runEvents(func() {})
		for idleRoundCount, round := 0, 0; idleRoundCount < 3; round++ {
			if round > 60 {
				gen.t.Fatalf("pods are still being evicted after %d rounds", round)
			}
			gen.completeBinds(len(gen.inFlightBinds))
			gen.advanceTime(20 * time.Second)
			idleRoundCount++
			for _, victim := range gen.deleteTerminatingPods() {
				if !victim.IsPlaceholder {
					idleRoundCount = 0
					gen.recreatePod(victim)
				}
			}
		}
	})
}

func TestDecisionsAreDeterministic(t *testing.T) {
	decisionGenerator := rapid.Custom(func(t *rapid.T) []model.Decision {
		gen := newEventGenerator(t, allFeatures)
		gen.runEvents(func() {})
		return gen.decisionLog
	})
	for seed := range 100 {
		if first, second := decisionGenerator.Example(seed), decisionGenerator.Example(seed); !reflect.DeepEqual(first, second) {
			t.Fatalf("seed %d produced different decisions in the second run", seed)
		}
	}
}
