package preemption

import (
	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// maxSinglePlaceholderAttempts is the number of placeholders that ReplacePlaceholders tries
// individually before it removes all of them together.
const maxSinglePlaceholderAttempts = 16

// placeholderRule allows a gang member to use the resources of its task group's placeholders.
// Placeholders are deleted rather than evicted, so DescribeEviction returns no messages.
type placeholderRule struct{}

func (placeholderRule) AllowsVictim(*cache.Pod, resource.Amounts) bool { return true }
func (placeholderRule) IgnoresReservation(*cache.Reservation) bool     { return false }
func (placeholderRule) DescribeEviction(_, _ *cache.Pod) (_, _ string) { return "", "" }

// ReplacePlaceholders assigns the pod of r, a member of a running gang, in place of one or more
// placeholders of its task group. It returns nil if that is not possible. The member is charged
// before the placeholders are deleted, so their resources are never free for other pods.
func (ev *Evaluator) ReplacePlaceholders(r *placement.Request) *Result {
	p := r.Pods[0]
	if r.Gang != nil || !p.IsInRunningGang() || p.IsPlaceholder {
		return nil
	}
	if p.App.PlaceholderCount == 0 || p.Group.PlaceholderCount == 0 && !p.Group.IsBelowMinMember() {
		return nil
	}
	sim := ev.newSimulation(placeholderRule{}, r, placement.ComputePodScope(p))
	var placeholders []*cache.Pod
	attemptCount := 0
	for _, placeholder := range p.App.Pods.Items {
		isGroupPlaceholder := placeholder.Group == p.Group && placeholder.IsPlaceholder
		if !isGroupPlaceholder || placeholder.State != cache.PodStatePlaced || placeholder.IsTerminationOverdue {
			continue
		}
		placeholders = append(placeholders, placeholder)
		if len(placeholder.BlockedNominations) > 0 || attemptCount == maxSinglePlaceholderAttempts {
			continue
		}
		attemptCount++
		// If the placeholder is already releasing, as after a restart, its resources may have been
		// given to a nomination, so they must be checked again.
		node, quotaChecked := placeholder.AssignedNode, !placeholder.IsReleasing && p.Charge.FitsWithinAmounts(placeholder.Charge)
		sim.tx.RemoveVictim(placeholder)
		fits := quotaChecked ||
			node.HasFreeResources(p.NodeResources) && p.App.FindFirstExceededAccount(p.Charge, nil) == nil && sim.searchOptions.AllowsNodePool(p, node)
		if fits && ev.placer.AssignPodIfFiltersPass(sim.tx, p, node) {
			sim.tx.RestoreVictim(placeholder, node)
			return &Result{Rule: sim.rule, Pods: r.Pods, Victims: []*cache.Pod{placeholder}, IsQuotaChecked: quotaChecked}
		}
		sim.tx.RollbackToSavepoint(0)
	}
	// The member may be larger than one placeholder, or its constraints may reject their nodes.
	// Remove all placeholders, place the member, and then restore as many as possible.
	for _, placeholder := range placeholders {
		sim.victims = append(sim.victims, removedVictim{victim: ev.rankVictim(placeholder), originalNode: placeholder.AssignedNode})
		sim.tx.RemoveVictim(placeholder)
	}
	if len(placeholders) == 0 || p.App.FindFirstExceededAccount(p.Charge, nil) != nil || !sim.placeMember(p) {
		sim.tx.RollbackToSavepoint(0)
		return nil
	}
	sim.minimizeVictims()
	return sim.buildResult()
}
