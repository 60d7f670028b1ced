package cache

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Validation checks that the guarantees of configured queues fit within the guarantees and maxima
// of their ancestors. It cannot check queues that placement rules create, so their guarantees are
// limited to the amount that the configured queues leave. That amount is divided by max-min
// fairness, which depends neither on creation order, which is lost at a restart, nor on how far a
// namespace overstates its guarantee.

// hasBoundedGuarantee reports whether q is a created queue whose guarantee an ancestor may reduce.
func (q *Queue) hasBoundedGuarantee() bool {
	if !q.IsDynamic || len(q.Spec.GuaranteedResources) == 0 {
		return false
	}
	for ancestor := q.Parent; ancestor != nil; ancestor = ancestor.Parent {
		if len(ancestor.Spec.GuaranteedResources)+len(ancestor.Spec.MaxResources) > 0 {
			return true
		}
	}
	return false
}

// setGuarantee sets the effective guarantee of q, and reports whether it has changed.
func (c *Cache) setGuarantee(q *Queue, guarantee resource.List) bool {
	amounts := c.ResourceTable.InternLimit(guarantee)
	if slices.Equal(amounts, q.GuaranteedResources) {
		return false
	}
	q.GuaranteedResources = amounts
	c.VictimChanges.invalidate()
	c.RecordChange(model.Change{Kind: model.QueueGuaranteeChanged, Queue: q.Path, Amounts: guarantee})
	return true
}

// UpdateDynamicQueueGuarantees recomputes the guarantees of created queues if any has been added,
// changed or removed since the last call.
func (c *Cache) UpdateDynamicQueueGuarantees() {
	if !c.hasStaleGuarantees {
		return
	}
	c.hasStaleGuarantees = false
	_, created := divideGuarantees(c.Root)
	slices.SortFunc(created, func(a, b dynamicQueueGuarantee) int { return strings.Compare(a.queue.Path, b.queue.Path) })
	for _, entry := range created {
		// A guarantee of only zeros means no guarantee, as in the queue file.
		isPositive := func(amount int64) bool { return amount > 0 }
		if !slices.ContainsFunc(slices.Collect(maps.Values(entry.amounts)), isPositive) {
			entry.amounts = nil
		}
		if c.setGuarantee(entry.queue, entry.amounts) {
			c.rebuildSubtreeState(entry.queue)
		}
	}
}

// dynamicQueueGuarantee is the guarantee of a created queue, which each ancestor may reduce.
type dynamicQueueGuarantee struct {
	queue   *Queue
	amounts resource.List
	// ancestorGuaranteedResources is the set of resources that some ancestor guarantees. Queues above that
	// ancestor count the ancestor's guarantee instead of amounts.
	ancestorGuaranteedResources map[resource.Name]bool
}

// divideGuarantees returns the total guarantee of the configured queues in the subtree of q, and
// the reduced guarantees of its created queues.
func divideGuarantees(q *Queue) (configured resource.List, created []dynamicQueueGuarantee) {
	if q.hasBoundedGuarantee() {
		return nil, []dynamicQueueGuarantee{{q, q.computeRequestedGuarantee(), map[resource.Name]bool{}}}
	}
	if len(q.Children) == 0 {
		return q.Spec.GuaranteedResources, nil
	}
	configured = resource.List{}
	for _, child := range q.Children {
		amounts, childGuarantees := divideGuarantees(child)
		for name, amount := range amounts {
			configured[name] = resource.SaturatingAdd(configured[name], amount)
		}
		created = append(created, childGuarantees...)
	}
	bounds := resource.List{}
	maps.Copy(bounds, q.Spec.MaxResources)
	maps.Copy(bounds, q.Spec.GuaranteedResources)
	for name, bound := range bounds {
		divideResource(created, name, max(bound-configured[name], 0))
	}
	for name, amount := range q.Spec.GuaranteedResources {
		configured[name] = amount
		for _, c := range created {
			c.ancestorGuaranteedResources[name] = true
		}
	}
	return configured, created
}

// divideResource reduces the largest guarantees of the resource name until their sum is at most
// available.
func divideResource(created []dynamicQueueGuarantee, name resource.Name, available int64) {
	created = slices.DeleteFunc(slices.Clone(created), func(c dynamicQueueGuarantee) bool {
		return c.amounts[name] == 0 || c.ancestorGuaranteedResources[name]
	})
	slices.SortFunc(created, func(a, b dynamicQueueGuarantee) int {
		return cmp.Or(cmp.Compare(a.amounts[name], b.amounts[name]), strings.Compare(b.queue.Path, a.queue.Path))
	})
	for i, c := range created {
		c.amounts[name] = min(c.amounts[name], available/int64(len(created)-i))
		available -= c.amounts[name]
	}
}

// computeRequestedGuarantee returns a copy of the guarantee of the created queue q, capped at its
// maximum. If an ancestor has a guarantee, a resource that no ancestor guarantees is also capped
// at the template's guarantee, because one resource within the guarantee lets a pod preempt for
// all the other resources that it requests.
func (q *Queue) computeRequestedGuarantee() resource.List {
	ancestorGuarantees, requested := resource.List{}, maps.Clone(q.Spec.GuaranteedResources)
	for ancestor := q.Parent; ancestor != nil; ancestor = ancestor.Parent {
		maps.Copy(ancestorGuarantees, ancestor.Spec.GuaranteedResources)
	}
	var fromTemplate resource.List
	if template := q.Parent.ChildTemplate(); template != nil {
		fromTemplate = template.GuaranteedResources
	}
	for name := range requested {
		if limit, limited := q.Spec.MaxResources[name]; limited {
			requested[name] = min(requested[name], limit)
		}
		if _, isSet := ancestorGuarantees[name]; isSet || len(ancestorGuarantees) == 0 {
			continue
		}
		requested[name] = min(requested[name], fromTemplate[name])
		if requested[name] == 0 {
			delete(requested, name)
		}
	}
	return requested
}
