package cache

import (
	"cmp"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// VictimTier orders pods for eviction. Pods of a higher tier are evicted only if the lower tiers
// free too little.
type VictimTier uint8

// The victim tiers, in eviction order.
const (
	VictimTierReleasing VictimTier = iota
	VictimTierDefault
	VictimTierOriginator
	VictimTierGangMember // evicting it would put its task group below MinMember
	VictimTierOptOut
	VictimTierViolatesBudget // its PodDisruptionBudget allows no more disruptions
	VictimTierSystemCritical // its effective priority is at least SystemPriority
)

// IsEvictable reports whether p is a candidate victim.
func (p *Pod) IsEvictable() bool {
	return p.State == PodStatePlaced && p.AssignedNode != nil && !p.IsUnevictable
}

// updateVictimHeap adds p to, moves it in or removes it from the EvictablePods of its queue. The
// heap order only approximates the eviction order, which also depends on the victims that are
// already selected.
func (c *Cache) updateVictimHeap(p *Pod) {
	if p.App == nil {
		return
	}
	if p.AssignedNode != nil {
		c.recordVictimChange(p.AssignedNode, p.App)
	}
	p.updateEvictablePriority()
	switch {
	case p.Priority >= SystemPriority:
		p.BaseVictimTier = VictimTierSystemCritical
	case p.OptsOutOfPreemption:
		p.BaseVictimTier = VictimTierOptOut
	case p.UID == p.App.Originator.UID:
		p.BaseVictimTier = VictimTierOriginator
	default:
		p.BaseVictimTier = VictimTierDefault
	}
	q, isCandidate := p.App.Queue, p.IsEvictable() && !p.IsReleasing
	p.heapTier = p.BaseVictimTier
	if p.Group != nil && p.Group.RetainedCount <= p.Group.MinMember {
		p.heapTier = max(p.BaseVictimTier, VictimTierGangMember)
	}
	q.EvictablePods.Update(p, p.victimHeapPosition, isCandidate)
	if p.isOutsideGuarantee {
		q.podsOutsideGuaranteeCount--
	}
	p.isOutsideGuarantee = isCandidate && !slices.ContainsFunc(q.GuaranteedResources, func(g resource.Amount) bool {
		return p.Charge.At(g.ID) > 0
	})
	if p.isOutsideGuarantee {
		q.podsOutsideGuaranteeCount++
	}
}

// updateEvictablePriority updates the contribution of p to the evictablePriorities of its queue.
func (p *Pod) updateEvictablePriority() {
	if p.countedQueue != nil {
		p.countedQueue.evictablePriorities.addCount(p.countedPriority, -1)
		p.countedQueue = nil
	}
	if p.App != nil && p.IsEvictable() {
		p.countedQueue, p.countedPriority = p.App.Queue, p.Priority
		p.countedQueue.evictablePriorities.addCount(p.Priority, 1)
	}
}

// HasEvictablePodBelow reports whether an evictable pod of q itself, releasing or not, has a
// priority below priority. It ignores the operations of a Tx.
func (q *Queue) HasEvictablePodBelow(priority int32) bool {
	return len(q.evictablePriorities) > 0 && q.evictablePriorities[0].key < priority
}

// HeapTier returns the tier that orders p in Queue.EvictablePods.
func (p *Pod) HeapTier() VictimTier { return p.heapTier }

func (p *Pod) hasLowerEvictionCost(other *Pod) bool {
	return cmp.Or(
		cmp.Compare(p.heapTier, other.heapTier),
		cmp.Compare(p.Priority, other.Priority),
		other.CreationOrder.Compare(p.CreationOrder),
	) < 0
}

func (q *Queue) hasReclaimablePods() bool {
	if q.EvictablePods.IsEmpty() || q.Spec.Properties.IsPreemptionDisabled {
		return false
	}
	isExceeded := func(guaranteed resource.Amount) bool { return q.RetainedUsage(guaranteed.ID) > guaranteed.Value }
	return q.podsOutsideGuaranteeCount > 0 || slices.ContainsFunc(q.GuaranteedResources, isExceeded)
}
