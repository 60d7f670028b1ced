package cache

// SystemPriority is the threshold for the system PriorityClasses, which any user may reference. No
// user-defined PriorityClass is higher.
const SystemPriority = 1_000_000_000

// HasSystemPriority reports whether p declares SystemPriority or more, before the priority.max of
// its queue is applied.
func (p *Pod) HasSystemPriority() bool { return p.Pod.Priority >= SystemPriority }

// computeEffectivePriority caps the priority that p declares at the priority.max of q.
func (q *Queue) computeEffectivePriority(p *Pod) int32 {
	if limit := q.Spec.Properties.MaxPriority; limit != nil {
		return min(p.Pod.Priority, *limit)
	}
	return p.Pod.Priority
}

// updatePriorities recomputes the priorities of the pods of a after its queue or that queue's
// priority.max has changed. The caller must recompute the ranks.
func (c *Cache) updatePriorities(a *App) {
	changed := false
	for _, p := range a.Pods.Items {
		priority, isPending := a.Queue.computeEffectivePriority(p), p.State == PodStatePending
		if priority == p.Priority {
			continue
		}
		if isPending {
			c.RemoveReservation(p.Reservation)
			c.addPendingUsage(p, -1)
		}
		c.podPriorityCounts.addCount(p.Priority, -1)
		p.Priority, changed = priority, true
		c.podPriorityCounts.addCount(p.Priority, 1)
		if isPending {
			c.addPendingUsage(p, 1)
		}
		c.InvalidatePodView(p)
		c.updateVictimHeap(p)
	}
	if changed {
		c.emitEvent(Event{Kind: PrioritiesChanged, App: a})
	}
}
