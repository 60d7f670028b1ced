package engine

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

func withRestartability(value model.Restartability) podOption {
	return func(p *model.Pod) { p.Restartability = value }
}

func withRestartable(p *model.Pod) { p.Restartability = model.Restartable }

func isLoanRecall(d model.EvictPod) bool { return strings.Contains(d.PublicMessage, "restartable") }

func (fc *fakeCluster) expectEvictionCount(expected int) {
	fc.t.Helper()
	if evictions := filterDecisions[model.EvictPod](fc.decisionLog); len(evictions) != expected {
		fc.t.Fatalf("%d pods were evicted, expected %d: %v", len(evictions), expected, evictions)
	}
}

func TestBorrowersAreEvictedOnlyWhenLenderCanStart(t *testing.T) {
	fc := newClusterWithGangReservation(t)
	fc.submitPods("plain", "root.q", 1)
	fc.submitPods("sweep", "root.q", 2, withRestartable)
	fc.advanceTime(30 * time.Minute)
	fc.expectRunningPodCounts("plain=0 sweep=2")
	fc.expectEstimate("wide", 30*time.Minute, model.BasisRunTimeLimits)
	fc.submitPods("brief", "root.q", 1, withMaxRunTime(10*time.Minute))
	fc.advanceTime(time.Second)
	fc.finishPods("brief", 1)
	fc.expectEvictionCount(0)
	fc.finishPods("busy", 1)
	fc.deleteTerminatingPods()
	fc.expectRunningPodCounts("wide=4 plain=0 sweep=0")
}

func TestAnnotationOverridesRestartableProperty(t *testing.T) {
	fc := newClusterWithGangReservation(t, withProperties(func(p *policy.Properties) { p.Restartable = true }))
	fc.submitPods("declining", "root.q", 1, withRestartability(model.NotRestartable))
	fc.submitPods("inheriting", "root.q", 1)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("declining=0 inheriting=1")
	fc.updatePod(fc.listPodsByPrefix("declining")[0].UID, withRestartable)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("declining=1")
}

func TestPodDoesNotBorrowIfPreemptionIsDisabled(t *testing.T) {
	fc := newClusterWithGangReservation(t, withProperties(func(p *policy.Properties) { p.IsPreemptionDisabled = true }))
	fc.submitPods("sweep", "root.q", 1, withRestartable)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("sweep=0")
}

func TestGangBorrowsOnlyIfAllMembersAreRestartable(t *testing.T) {
	fc := newClusterWithGangReservation(t)
	gang := newWaitStyleGang(2, 1)
	gang.EvictsAllMembers = true
	fc.submitPods("pair", "root.q", 1, withGangMembership(gang, "all"), withRestartable)
	fc.submitPods("pair", "root.q", 1, withGangMembership(gang, "all"))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("pair=0")
	fc.updatePod(fc.listPodsByPrefix("pair")[1].UID, withRestartable)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("pair=2")
	fc.finishPods("busy", 1)
	fc.deleteTerminatingPods()
	fc.expectRunningPodCounts("wide=4 pair=0")
}

func TestRestartablePodThatDidNotBorrowIsNotEvicted(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 3)
	fc.submitPods("early", "root.q", 1, withRestartable)
	fc.submitPods("wide", "root.q", 3, withGangMembership(newWaitStyleGang(3, 1), "all"))
	fc.submitPods("sweep", "root.q", 2, withRestartable)
	fc.advanceTime(time.Hour)
	fc.expectRunningPodCounts("early=1 sweep=2 wide=0")
	fc.expectEvictionCount(0)
}

func TestLenderEvictsOnlyNeededBorrowersWithLeastLostWork(t *testing.T) {
	fc := newClusterWithGangReservation(t)
	// The oldest pod starts last, so the order of creation differs from that of lost work.
	fc.submitPods("last", "root.q", 1)
	fc.submitPods("first", "root.q", 1, withRestartable)
	fc.advanceTime(10 * time.Minute)
	fc.submitPods("second", "root.q", 1, withRestartable)
	fc.advanceTime(10 * time.Minute)
	fc.updatePod(fc.listPodsByPrefix("last")[0].UID, withRestartable)
	fc.advanceTime(10 * time.Minute)
	fc.expectRunningPodCounts("first=1 second=1 last=1")
	fc.addNode("large", 3)
	fc.advanceTime(time.Second)
	fc.deleteTerminatingPods()
	fc.expectRunningPodCounts("wide=4 busy=1 first=1 second=1 last=0")
}

func TestLenderWaitsForMinRunTimeAndSuspendsLoans(t *testing.T) {
	fc := newClusterWithGangReservation(t, withProperties(func(p *policy.Properties) { p.MinRunTime = 10 * time.Minute }))
	fc.submitPods("sweep", "root.q", 1, withRestartable)
	fc.advanceTime(5 * time.Minute)
	fc.submitPods("second", "root.q", 1, withRestartable)
	fc.advanceTime(time.Second)
	fc.finishPods("second", 1)
	fc.finishPods("busy", 1)
	fc.submitPods("late", "root.q", 1, withRestartable)
	fc.advanceTime(4 * time.Minute)
	fc.expectRunningPodCounts("sweep=1 late=0 wide=0")
	fc.advanceTime(time.Minute)
	fc.deleteTerminatingPods()
	fc.expectRunningPodCounts("sweep=0 late=0 wide=4")
}

func TestLoanSurvivesRestartAndAnnotationEdit(t *testing.T) {
	optionsByName := map[string][]podOption{
		"a pod": {withCPU(4)}, "a gang": {withCPU(4), withGangMembership(newWaitStyleGang(1, 4), "all")},
	}
	for name, options := range optionsByName {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("q")))
			fc.addNode("n", 4)
			fc.submitPods("busy", "root.q", 1, withAnonymousUser, withMaxRunTime(24*time.Hour))
			fc.submitPods("lender", "root.q", 1, options...)
			fc.advanceTime(10 * time.Minute)
			fc.submitPods("sweep", "root.q", 3, withRestartable)
			fc.advanceTime(time.Second)
			for _, p := range fc.listRunningPods("sweep") {
				fc.updatePod(p.UID, withRestartability(model.NotRestartable))
			}
			fc.restartEngine()
			fc.advanceTime(time.Minute)
			fc.expectRunningPodCounts("sweep=3")
			fc.finishPods("busy", 1)
			fc.deleteTerminatingPods()
			fc.expectRunningPodCounts("lender=1 sweep=0")
		})
	}
}

func TestLenderRecallsBorrowedQuota(t *testing.T) {
	withUserLimit := func(q *policy.Queue) {
		q.Limits = []policy.Limit{{Users: []string{"ada"}, MaxResources: newCPUList(3)}}
	}
	for name, withLimit := range map[string]queueOption{"of a queue": withMaxCPU(3), "of a user": withUserLimit} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("q", withLimit)))
			fc.addNode("a", 8)
			fc.addNode("b", 8)
			fc.submitPods("busy", "root.q", 1, withMaxRunTime(time.Hour))
			fc.submitPods("wide", "root.q", 3, withGangMembership(newWaitStyleGang(3, 1), "all"))
			fc.advanceTime(time.Second)
			fc.submitPods("sweep", "root.q", 3, withRestartable)
			fc.advanceTime(time.Second)
			fc.expectRunningPodCounts("sweep=2")
			fc.finishPods("busy", 1)
			fc.deleteTerminatingPods()
			fc.expectRunningPodCounts("wide=3 sweep=0")
			fc.expectEvictionCount(2)
		})
	}
}

// TestOnlyBorrowersAreEvictedForLenders checks that only restartable pods borrow, and that a
// lender evicts only borrowers and the members that must be evicted with them.
func TestOnlyBorrowersAreEvictedForLenders(t *testing.T) {
	f := allFeatures
	f.hasRestartablePods, f.hasReloads = true, false
	checkPropertyWithFeatures(t, f, func(gen *eventGenerator) {
		isBorrower := map[model.UID]bool{}
		gen.onDecisions = func(decisions []model.Decision) {
			ref := gen.newReferenceModel()
			for _, bind := range filterDecisions[model.BindPod](decisions) {
				p, q := gen.pods[bind.Pod.UID], ref.queueSpecs[bind.Queue]
				isBorrower[p.UID] = len(bind.Lenders) > 0
				isRestartable := p.Restartability == model.Restartable ||
					p.Restartability == model.RestartabilityUnset && q != nil && q.Properties.Restartable
				if isBorrower[p.UID] && (!isRestartable || p.IsPlaceholder) {
					gen.t.Fatalf("%s is not restartable, but borrows from %v", p, bind.Lenders)
				}
			}
			for _, d := range filterDecisions[model.EvictPod](decisions) {
				a := ref.appByPod[d.Pod.UID]
				isInBorrowingGang := a != nil && a.Gang != nil && a.Gang.EvictsAllMembers &&
					slices.ContainsFunc(a.Pods, func(p *model.PodView) bool { return isBorrower[p.UID] })
				if isLoanRecall(d) && !isBorrower[d.Pod.UID] && !isInBorrowingGang {
					gen.t.Fatalf("%s has not borrowed, but is evicted: %s", d.Pod, d.Message)
				}
			}
		}
		gen.runEvents(func() {})
	})
}
