package placement

import (
	"maps"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func isInSubgroup(p *cache.Pod) bool { return p.Subgroup != "" }

// placeSubgroups calls placeAllMembers for each subgroup in turn, so that a restart of one subgroup
// does not roll back the others. Members without a subgroup are placed last. It assigns all
// members, or none.
func (pl *Placer) placeSubgroups(tx *cache.Tx, members []*cache.Pod, options SearchOptions, failure *AttemptFailure) bool {
	if !slices.ContainsFunc(members, isInSubgroup) {
		return pl.placeAllMembers(tx, members, options, failure)
	}
	subgroups := map[string][]*cache.Pod{}
	for _, p := range members {
		subgroups[p.Subgroup] = append(subgroups[p.Subgroup], p)
	}
	savepoint := tx.Savepoint()
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(subgroups))) {
		if !pl.placeAllMembers(tx, subgroups[name], options, failure) {
			tx.RollbackToSavepoint(savepoint)
			return false
		}
	}
	return true
}

// computeLayout returns the resources to reserve on each node, or the first member that fits on no
// node. Like placeAllMembers, it restarts on other nodes if members with affinity to each other do
// not all fit.
func (layout *reservationLayout) computeLayout(members []*cache.Pod) (nodeResources []cache.NodeResources, unplaced *cache.Pod) {
	if slices.ContainsFunc(members, isInSubgroup) {
		members = slices.SortedStableFunc(slices.Values(members), func(a, b *cache.Pod) int {
			return strings.Compare(b.Subgroup, a.Subgroup)
		})
	}
	layout.excludedNodes, layout.nodesBySubgroup = map[*cache.Node]bool{}, map[string][]*cache.Node{}
	for range min(maxPlacementRestarts, 2+restartPlacementBudget/len(members)) {
		layout.poolCharge = resource.Vector{}
		nodeResources, unplaced = layout.tryLayout(members)
		if unplaced == nil || !unplaced.Signature.RequiresPeerPods || len(layout.nodesBySubgroup[unplaced.Subgroup]) == 0 {
			break
		}
		for _, n := range layout.nodesBySubgroup[unplaced.Subgroup] {
			layout.excludedNodes[n] = true
		}
		clear(layout.nodesBySubgroup)
	}
	return nodeResources, unplaced
}
