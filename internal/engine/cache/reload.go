package cache

import (
	"maps"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// SetPolicy applies partition, the parsed queue file. Applications stay in their queues. It
// returns the queues that start draining or now exceed their maximum.
func (c *Cache) SetPolicy(partition *policy.Partition) []model.ReducedQueue {
	c.Policy = partition
	c.setPoolLabel(partition.Root.Properties.PoolLabel)
	reduced := c.reconfigureSubtree(c.Root, partition.Root, nil)
	c.removeUnusedQueues(c.Root.Subtree())
	c.rebuildSubtreeState(c.Root)
	c.hasStaleGuarantees = true
	c.UpdateDynamicQueueGuarantees()
	c.RecordChange(model.Change{Kind: model.PolicyChanged, Policy: partition})
	return slices.DeleteFunc(reduced, func(s model.ReducedQueue) bool { return c.Queues[s.Queue] == nil })
}

// reconfigureSubtree applies spec to q and its descendants, and appends those that are reduced to
// reduced. spec is nil if the queue file has no entry for q.
func (c *Cache) reconfigureSubtree(q *Queue, spec *policy.Queue, reduced []model.ReducedQueue) []model.ReducedQueue {
	wasDraining, oldMax := q.IsDraining, q.Spec.MaxResources
	listed := map[string]*policy.Queue{}
	if spec != nil {
		q.IsDynamic, q.IsDraining = false, false
		c.configureQueue(q, spec)
		for _, child := range spec.Children {
			listed[child.Name] = child
			if q.Children[child.Name] == nil {
				c.addQueue(q, child, false)
			}
		}
	} else {
		q.IsDraining = !q.IsDynamic || !q.Parent.Spec.IsParent
	}
	if q.IsDynamic {
		updated := *q.Spec
		updated.Properties = updated.Properties.InheritFromParent(q.Parent.Spec.Properties)
		c.configureQueue(q, &updated)
	}
	excess := q.UsageAboveMax()
	startsDraining := q.IsDraining && !wasDraining
	if startsDraining || len(excess) > 0 && !maps.Equal(oldMax, q.Spec.MaxResources) {
		reduced = append(reduced, model.ReducedQueue{Queue: q.Path, IsDraining: q.IsDraining, ExcessResources: c.ResourceTable.ToList(excess)})
	}
	for _, child := range q.SortedChildren() {
		reduced = c.reconfigureSubtree(child, listed[child.Spec.Name], reduced)
	}
	return reduced
}

// rebuildSubtreeState recomputes the accounts, ranks and victim heaps under root from the queues'
// settings.
func (c *Cache) rebuildSubtreeState(root *Queue) {
	var apps []*App
	for _, q := range root.Subtree() {
		apps = append(apps, q.Apps.Items...)
		c.emitEvent(Event{Kind: UsageChanged, Queue: q})
	}
	for _, a := range apps {
		for _, p := range a.Pods.Items {
			if p.Reservation != nil && p.Reservation.Kind == QueueOrderReservationKind {
				c.RemoveReservation(p.Reservation)
			}
		}
		if a.Gang != nil {
			c.RemoveReservation(a.Gang.Reservation)
		}
		c.detachAccounts(a)
	}
	for _, a := range apps {
		c.attachAccounts(a)
		c.updatePriorities(a)
		for _, p := range a.Pods.Items {
			c.updateVictimHeap(p)
			c.updateRunTime(p, false)
			c.InvalidatePodView(p)
		}
		a.Rank, a.Version = a.computeRank(), c.nextSequenceNumber()
		c.emitEvent(Event{Kind: AppClassesInvalidated, App: a})
	}
	c.updateSubtreeRanks(root)
	c.VictimChanges.invalidate()
	c.Epoch++
}
