package gang

import (
	"cmp"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
)

// subgroup is the part of a task group whose pods have the same Pod.Subgroup. A member cannot
// replace a placeholder of another subgroup. Pods do not declare the size of their subgroup, so
// all subgroups are assumed to be equally large.
type subgroup struct {
	// templatePod is the member whose spec the subgroup's placeholders copy.
	templatePod *cache.Pod
	// podCount is the number of members and placeholders, including expected placeholders.
	podCount int
}

// subgroupSet is the subgroups of one task group.
type subgroupSet struct {
	subgroups       []*subgroup
	subgroupsByName map[string]*subgroup
	// targetSize is the maximum podCount that a subgroup should have.
	targetSize int
}

// buildSubgroups groups the pods of group by Pod.Subgroup. It returns nil if the gang is not
// Implicit or no member has a subgroup.
func (m *Manager) buildSubgroups(group *cache.TaskGroup) *subgroupSet {
	pods := group.Gang.App.Pods.Items
	isInSubgroup := func(p *cache.Pod) bool { return p.Subgroup != "" && p.Group == group && m.isGangMember(p) }
	if !group.Gang.IsImplicit || !slices.ContainsFunc(pods, isInSubgroup) {
		return nil
	}
	subgroups, subgroupMemberCount := &subgroupSet{subgroupsByName: map[string]*subgroup{}}, group.MinMember
	for _, p := range pods {
		if isInSubgroup(p) && subgroups.subgroupsByName[p.Subgroup] == nil {
			subgroups.subgroupsByName[p.Subgroup] = &subgroup{templatePod: p}
			subgroups.subgroups = append(subgroups.subgroups, subgroups.subgroupsByName[p.Subgroup])
		}
	}
	for _, p := range pods {
		switch sub := subgroups.subgroupsByName[p.Subgroup]; {
		case p.Group != group || p.IsReleasing:
		case sub != nil:
			sub.podCount++
		case !p.IsPlaceholder:
			subgroupMemberCount--
		}
	}
	for _, expectation := range m.getRunState(group.Gang).expectedPlaceholders {
		if sub := subgroups.subgroupsByName[expectation.subgroup]; sub != nil && expectation.group == group {
			sub.podCount++
		}
	}
	subgroups.targetSize = (subgroupMemberCount + len(subgroups.subgroups) - 1) / len(subgroups.subgroups)
	return subgroups
}

// addPlaceholderToSmallestSubgroup counts one more placeholder in the subgroup with the lowest podCount,
// and returns that subgroup's templatePod.
func (subgroups *subgroupSet) addPlaceholderToSmallestSubgroup() *cache.Pod {
	smallest := slices.MinFunc(subgroups.subgroups, func(a, b *subgroup) int { return cmp.Compare(a.podCount, b.podCount) })
	smallest.podCount++
	return smallest.templatePod
}

// rebalanceSubgroups deletes the unassigned placeholders of group whose subgroup is unknown or
// exceeds targetSize. They were created before all subgroups had a member, and would prevent the
// later subgroups from getting placeholders.
func (m *Manager) rebalanceSubgroups(group *cache.TaskGroup) {
	subgroups := m.buildSubgroups(group)
	if subgroups == nil {
		return
	}
	m.deletePlaceholders(group.Gang.App, func(p *cache.Pod) bool {
		sub := subgroups.subgroupsByName[p.Subgroup]
		if p.Group != group || p.AssignedNode != nil {
			return false
		}
		if sub != nil {
			if sub.podCount <= subgroups.targetSize {
				return false
			}
			sub.podCount--
		}
		return true
	})
}
