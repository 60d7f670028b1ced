package preemption

import (
	"fmt"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// withinQueueRule allows a request to evict pods of lower priority from its own leaf queue.
// Priority strictly increases along a chain of such evictions, which prevents preemption loops.
type withinQueueRule struct {
	// preemptor is the requesting pod or, for a gang, the newest of the members with the lowest
	// priority.
	preemptor *cache.Pod
}

func (w withinQueueRule) AllowsVictim(p *cache.Pod, _ resource.Amounts) bool {
	a := w.preemptor.App
	return p.App.Queue == a.Queue && p.Priority < w.preemptor.Priority && (p.App != a || p.Group == nil)
}

// IgnoresReservation reports whether the owner of res is in the preemptor's queue and has a lower
// priority.
func (w withinQueueRule) IgnoresReservation(res *cache.Reservation) bool {
	return res.Owner != nil && res.Owner.Queue == w.preemptor.App.Queue && getReservationPriority(res) < w.preemptor.Priority
}

func (withinQueueRule) DescribeEviction(preemptor, victim *cache.Pod) (message, publicMessage string) {
	return fmt.Sprintf("Preempted by pod %s of application %s, which has a higher priority (%d, against %d) in queue %s.",
			preemptor, preemptor.App.ID, preemptor.Priority, victim.Priority, preemptor.App.Queue.Path),
		fmt.Sprintf("Preempted by a pod of queue %s that has a higher priority.", preemptor.App.Queue.Path)
}

func isWithinQueuePreemptionEnabled(q *cache.Queue) bool {
	return q.Spec.Properties.PreemptsWithinQueue && !q.Spec.Properties.IsPreemptionDisabled
}

// findWithinQueueRule returns the withinQueueRule for r, or nil if r cannot evict any pod of its
// own leaf queue.
func (ev *Evaluator) findWithinQueueRule(r *placement.Request, failure *placement.AttemptFailure) Rule {
	if !isWithinQueuePreemptionEnabled(r.App.Queue) || !canPreemptionSatisfyLimits(r, failure) {
		return nil
	}
	rule := withinQueueRule{slices.MaxFunc(r.Pods, (*cache.Pod).Compare)}
	failure.WaitConditions = append(failure.WaitConditions, newWithinQueueWaitCondition(rule.preemptor))
	if !hasLowerPriorityPods(r.App.Queue, rule.preemptor.Priority) {
		return nil
	}
	return rule
}

// newWithinQueueWaitCondition returns the condition on which preemptor waits for victims in its own queue.
// reclaimableCache does not cover those victims.
func newWithinQueueWaitCondition(preemptor *cache.Pod) placement.WaitCondition {
	key := placement.WaitKey{Kind: placement.WaitForVictims, Account: &preemptor.App.Queue.Account}
	return placement.NewWaitCondition(key, nil, 1, nil, new(preemptor.RequestInfo()))
}

// hasLowerPriorityPods reports whether the leaf queue q has within-queue preemption enabled, and
// an evictable pod with a priority below priority.
func hasLowerPriorityPods(q *cache.Queue, priority int32) bool {
	return isWithinQueuePreemptionEnabled(q) && q.HasEvictablePodBelow(priority)
}
