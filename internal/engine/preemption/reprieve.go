package preemption

import (
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
)

// minimizeVictims reprieves every victim whose eviction is not required for the members to fit,
// even if members must move to other nodes.
func (sim *simulation) minimizeVictims() {
	charge, hasPools := cache.SumCharges(sim.members), len(sim.members[0].App.Pools) > 0
	byNode := map[*cache.Node][]*cache.Pod{}
	indexByNode := func(members []*cache.Pod) {
		for _, p := range members {
			byNode[p.AssignedNode] = append(byNode[p.AssignedNode], p)
		}
	}
	indexByNode(sim.members)
	sim.reprieveVictims(0, func(restored []removedVictim) bool {
		if !hasPools && len(sim.computeQuotaExcess(charge)) > 0 {
			return false
		}
		membersToRefit := sim.members
		if len(membersToRefit) > maxFullRefitMembers && len(restored) == 1 {
			membersToRefit = byNode[restored[0].originalNode]
		}
		for _, p := range membersToRefit {
			sim.tx.AssignPod(p, nil)
		}
		if !sim.refitMembers(membersToRefit) {
			return false
		}
		if hasPools && len(sim.computeQuotaExcess(cache.SumCharges(sim.members))) > 0 {
			return false
		}
		delete(byNode, restored[0].originalNode)
		if len(membersToRefit) == len(sim.members) {
			clear(byNode)
		}
		indexByNode(membersToRefit)
		return true
	})
}

// refitMembers reports whether the unassigned members fit without further victims, and assigns
// them if so.
func (sim *simulation) refitMembers(members []*cache.Pod) bool {
	return sim.placer.TryMemberOrders(members, func(order []*cache.Pod, _ bool) *cache.Pod {
		savepoint := sim.tx.Savepoint()
		unplaced := sim.placer.PlaceMembersInOrder(sim.tx, order, sim.searchOptions, &placement.AttemptFailure{})
		if unplaced != nil {
			sim.tx.RollbackToSavepoint(savepoint)
		}
		return unplaced
	})
}

// reprieveVictims restores sim.victims[startIndex:] to their nodes one at a time, highest cost
// first. A victim stays restored, and is deleted from sim.victims, if stillFits returns true. The
// members of a gang with EvictsAllMembers are restored together.
func (sim *simulation) reprieveVictims(startIndex int, stillFits func(restored []removedVictim) bool) {
	var units [][]removedVictim
	for _, v := range sim.victims[startIndex:] {
		if last := len(units) - 1; v.evictedGang != nil && last >= 0 && units[last][0].evictedGang == v.evictedGang {
			units[last] = append(units[last], v)
		} else {
			units = append(units, []removedVictim{v})
		}
	}
	slices.SortStableFunc(units, func(a, b []removedVictim) int {
		return model.CompareBool(b[0].less(a[0].victim), a[0].less(b[0].victim))
	})
	for i, unit := range slices.Backward(units) {
		savepoint := sim.tx.Savepoint()
		for _, v := range unit {
			sim.tx.RestoreVictim(v.pod, v.originalNode)
		}
		if stillFits(unit) {
			units[i] = nil
		} else {
			sim.tx.RollbackToSavepoint(savepoint)
		}
	}
	sim.victims = append(sim.victims[:startIndex], slices.Concat(units...)...)
}
