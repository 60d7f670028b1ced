package preemption

import (
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// A pod's owner chooses its grace period, and a pod that ignores SIGTERM keeps its resources for
// the whole period. A victim's grace period is therefore capped at the preemption.maxgraceperiod
// of its queue, even if the victim is already terminating.

// exceedsMaxGracePeriod reports whether p is terminating, and its remaining grace period is longer
// than the MaxGracePeriod of its queue.
func (ev *Evaluator) exceedsMaxGracePeriod(p *cache.Pod) bool {
	return p.IsReleasing && p.IsTerminating && p.App != nil &&
		p.DeletionTimestamp.Sub(ev.cache.Now) > p.App.Queue.Spec.Properties.MaxGracePeriod
}

// computeGracePeriodOverride returns the grace period with which to delete victim, or zero if its
// own grace period applies.
func (ev *Evaluator) computeGracePeriodOverride(victim *cache.Pod) time.Duration {
	limit := victim.App.Queue.Spec.Properties.MaxGracePeriod
	if victim.GracePeriod > limit || ev.exceedsMaxGracePeriod(victim) {
		return limit
	}
	return 0
}

// NeedsEviction reports whether victim must be evicted. It is false for a releasing pod that does
// not exceed the MaxGracePeriod of its queue.
func (ev *Evaluator) NeedsEviction(victim *cache.Pod) bool {
	return !victim.IsReleasing || ev.exceedsMaxGracePeriod(victim)
}

// ListQuotaVictims returns the terminating pods whose grace period must be shortened so that
// result.Pods are within the maximum of acc after at most MaxGracePeriod. The victim search treats
// the quota of those pods as free. result.Pods must already be charged, and result.Victims must be
// releasing.
func (ev *Evaluator) ListQuotaVictims(result *Result, acc *cache.Account) (victims []*cache.Pod) {
	var longGracePeriodPods []*cache.Pod
	var retained resource.Vector
	for p := range acc.Pods() {
		if !p.IsTerminationOverdue && ev.exceedsMaxGracePeriod(p) && !slices.Contains(result.Victims, p) {
			longGracePeriodPods = append(longGracePeriodPods, p)
			retained.Add(p.Charge, 1)
		}
	}
	charge := cache.SumCharges(result.Pods)
	for _, p := range longGracePeriodPods {
		limit, exceeded := acc.FindExceededLimit(charge, func(id resource.ID) int64 {
			return acc.RetainedUsage(id) + retained.At(id) - charge.At(id)
		})
		if exceeded && p.Charge.At(limit.ID) > 0 && result.Rule.AllowsVictim(p, charge) {
			victims = append(victims, p)
			retained.Add(p.Charge, -1)
		}
	}
	return victims
}
