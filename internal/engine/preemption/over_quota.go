package preemption

import (
	"cmp"
	"fmt"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// overQuotaState records since when a queue has exceeded its maximum. Quota preemption evicts the
// excess once that has lasted for the queue's quota.preemption.delay.
type overQuotaState struct {
	overQuotaSince time.Time
	// nextEvictableAt is the retry time if the last attempt skipped pods below their minimum run
	// time, and otherwise zero.
	nextEvictableAt time.Time
	timer           collections.Timer
}

// UpdateOverQuotaTimers starts, reschedules or cancels the quota preemption timers of q and its
// ancestors.
func (ev *Evaluator) UpdateOverQuotaTimers(q *cache.Queue) {
	for ; q != nil && (ev.cache.Policy.IsQuotaPreemptionEnabled || len(ev.overQuotaQueues) > 0); q = q.Parent {
		ev.SetOverQuotaSince(q, collections.EarliestTime(ev.OverQuotaSince(q), ev.cache.Now))
	}
}

// OverQuotaSince returns since when q has exceeded its maximum, or zero if q has no quota
// preemption timer.
func (ev *Evaluator) OverQuotaSince(q *cache.Queue) time.Time {
	if state := ev.overQuotaQueues[q]; state != nil {
		return state.overQuotaSince
	}
	return time.Time{}
}

// SetOverQuotaSince sets the quota preemption timer of q to since plus the queue's
// QuotaPreemptionDelay. It cancels the timer instead if quota preemption does not apply to q, or q
// is within its maximum.
func (ev *Evaluator) SetOverQuotaSince(q *cache.Queue, since time.Time) {
	c, delay := ev.cache, q.Spec.Properties.QuotaPreemptionDelay
	state := cmp.Or(ev.overQuotaQueues[q], &overQuotaState{})
	isEnabled := c.Policy.IsQuotaPreemptionEnabled && !q.IsDynamic && delay != 0
	if !isEnabled || len(q.UsageAboveMax()) == 0 {
		c.DisarmTimer(&state.timer)
		delete(ev.overQuotaQueues, q)
		return
	}
	ev.overQuotaQueues[q], state.overQuotaSince = state, since
	deadline := since.Add(delay)
	if state.nextEvictableAt.After(deadline) {
		deadline = state.nextEvictableAt
	}
	c.ArmTimer(&state.timer, deadline, func() {
		delete(ev.overQuotaQueues, q)
		ev.nextEvictableAt = time.Time{}
		message := fmt.Sprintf("Preempted because queue %s has used more than its maximum of %s for %s.", q.Path, q.Spec.MaxResources, delay)
		ev.evictOverQuotaPods(q, q.UsageAboveMax(), message)
		// A child's share of the excess may be smaller than any of its pods, so evict the
		// remainder from the whole subtree.
		ev.evictPodsUpToExcess(q, q.UsageAboveMax(), message)
		if !ev.nextEvictableAt.IsZero() {
			ev.overQuotaQueues[q], state.nextEvictableAt = state, ev.computeRetryTime()
			ev.SetOverQuotaSince(q, since)
		}
	})
}

// evictOverQuotaPods evicts at most excess from the subtree of q. It divides excess among the children
// in proportion to their usage above their guarantees.
func (ev *Evaluator) evictOverQuotaPods(q *cache.Queue, excess resource.Amounts, message string) {
	if len(excess) == 0 || len(q.Apps.Items) > 0 {
		ev.evictPodsUpToExcess(q, excess, message)
		return
	}
	children := q.SortedChildren()
	shares := make([]resource.Amounts, len(children))
	for _, amount := range excess {
		usageAboveGuarantee := func(child *cache.Queue) float64 {
			return float64(max(child.BoundUsage(amount.ID)-child.GuaranteedResources.At(amount.ID), 0))
		}
		total := 0.0
		for _, child := range children {
			total += usageAboveGuarantee(child)
		}
		for i, child := range children {
			share := int64(usageAboveGuarantee(child) * float64(amount.Value) / max(total, float64(amount.Value)))
			if share > 0 {
				shares[i] = append(shares[i], resource.Amount{ID: amount.ID, Value: share})
			}
		}
	}
	for i, child := range children {
		ev.evictOverQuotaPods(child, shares[i], message)
	}
}

// evictPodsUpToExcess evicts pods from the subtree of root, in victim order, whose charges total at
// most excess. It takes no descendant of root below its guarantee.
func (ev *Evaluator) evictPodsUpToExcess(root *cache.Queue, excess resource.Amounts, message string) {
	if len(excess) == 0 {
		return
	}
	var candidates []*cache.Pod
	for _, q := range root.Subtree() {
		candidates = append(candidates, q.EvictablePods.Items...)
	}
	sel := victimSelector{evaluator: ev, tx: ev.cache.BeginTx(), filter: func(p *cache.Pod, remaining resource.Amounts) bool {
		for q := p.App.Queue; q != root; q = q.Parent {
			if isProtectedByGuarantee(q, p, remaining) {
				return false
			}
		}
		return isWithinDeficit(p, remaining) && !ev.isBelowMinRunTime(p)
	}}
	sel.selectVictims(candidates, excess, victim.less)
	for _, v := range sel.victims {
		for _, p := range append(listGangVictims(v.pod), v.pod) {
			if !p.IsReleasing {
				ev.EvictPod(p, message, message)
			}
		}
	}
}
