package preemption

import (
	"cmp"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// A simulation selects victims greedily, one member at a time. The lowest-cost victims for the
// first member can raise the cost for the others, or leave them without a node. A gang is
// therefore retried with other member orders and with stricter victim filters.

func allowAnyVictim(*cache.Pod, resource.Amounts) bool { return true }

// searchVictims calls onSuccess, with sim.tx still applied, if it finds victims whose eviction
// lets all members fit. Otherwise it leaves the cache unchanged.
func (sim *simulation) searchVictims(onSuccess func(*simulation)) {
	defer sim.chargeReservedResources().RollbackToSavepoint(0)
	isGang := len(sim.members) > 1
	switch {
	case sim.tryPlacementWithFilter(allowAnyVictim):
		shouldMinimize := isGang && len(sim.members) <= maxFullRefitMembers && sim.computeCost(0).disruptedGangCount > 1
		if !shouldMinimize || sim.minimizeDisruptedGangs() {
			onSuccess(sim)
		}
	// One large victim may have used up its queue's surplus over the guarantee, so retry with only
	// the victims that are within the deficit.
	case isGang && sim.hadVictims && sim.tryPlacementWithFilter(isWithinDeficit):
		onSuccess(sim)
	}
}

// chargeReservedResources counts as used the free resources of the QueueOrderReservationKind reservations
// that apply to the members. Resources that victims free on the same nodes remain available to the
// members. The caller must roll back the returned transaction.
func (sim *simulation) chargeReservedResources() *cache.Tx {
	tx, info := sim.evaluator.cache.BeginTx(), sim.members[0].RequestInfo()
	info.IgnoresReservation = sim.rule.IgnoresReservation
	for _, res := range sim.evaluator.cache.QueueOrderReservations.Items {
		for i := 0; i < len(res.Nodes) && res.AppliesToRequest(&info); i++ {
			n, resources := res.Nodes[i].Node, slices.Clone(res.Nodes[i].Resources)
			for j, reserved := range resources {
				resources[j].Value = min(reserved.Value, max(n.FreeAmount(reserved.ID), 0))
			}
			tx.AddNodeUsage(n, resources)
		}
	}
	return tx
}

// tryPlacementWithFilter assigns all members, using only victims that pass both filter and sim.rule. If
// that fails, it rolls back and returns false.
func (sim *simulation) tryPlacementWithFilter(filter victimFilter) bool {
	sim.victimSelector.filter = func(p *cache.Pod, remaining resource.Amounts) bool {
		return filter(p, remaining) && sim.rule.AllowsVictim(p, remaining) &&
			!sim.evaluator.isProtectedByMinRunTime(p, sim.rule)
	}
	placed := sim.placer.TryMemberOrders(sim.members, func(order []*cache.Pod, bestFit bool) *cache.Pod {
		if bestFit {
			return order[0] // skip the best-fit attempts, since victimCost selects the nodes
		}
		unplaced := sim.placeMembers(order)
		if unplaced != nil {
			sim.rollback()
		}
		return unplaced
	})
	if placed && sim.selectQuotaVictims() {
		// Run the constraints again with exactly the final set of victims removed.
		sim.minimizeVictims()
		if sim.placer.RevalidateAssignments(sim.tx, sim.members) {
			return true
		}
	}
	sim.rollback()
	return false
}

func (sim *simulation) rollback() {
	sim.hadVictims = sim.hadVictims || len(sim.victims) > 0
	sim.tx.RollbackToSavepoint(0)
	sim.victims = nil
}

// minimizeDisruptedGangs repeats the search, each time allowing the disruption of only one of the
// largest evictable gangs. It keeps the first result with a lower cost, or else repeats the
// unrestricted search. It reports whether the members are assigned.
func (sim *simulation) minimizeDisruptedGangs() bool {
	initialCost := sim.computeCost(0)
	sim.rollback()
	gangs := slices.DeleteFunc(slices.Clone(sim.evaluator.cache.Apps.Items), func(a *cache.App) bool {
		return !slices.ContainsFunc(a.Pods.Items, func(p *cache.Pod) bool {
			return p.IsInRunningGang() && p.IsEvictable() && sim.rule.AllowsVictim(p, nil)
		})
	})
	slices.SortFunc(gangs, func(a, b *cache.App) int {
		return cmp.Or(cmp.Compare(b.AssignedCount, a.AssignedCount), cmp.Compare(b.SequenceNumber(), a.SequenceNumber()))
	})
	for _, a := range gangs[:min(len(gangs), maxSingleGangAttempts)] {
		if sim.tryPlacementWithFilter(func(p *cache.Pod, _ resource.Amounts) bool {
			return p.App == a || !sim.evaluator.rankVictim(p).disruptsGang
		}) {
			if current := sim.computeCost(0); current.compare(&initialCost) < 0 {
				return true
			}
			sim.rollback()
		}
	}
	return sim.tryPlacementWithFilter(allowAnyVictim)
}
