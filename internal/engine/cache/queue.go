package cache

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// QueueCleanupInterval is the longest time for which a created or draining queue remains after its
// last application.
const QueueCleanupInterval = 10 * time.Second

// QueueTree holds the existing queues. It implements policy.Tree.
type QueueTree struct {
	Root   *Queue
	Queues map[string]*Queue
	// ReclaimableQueues are the queues with evictable pods that the queue's guarantee may not
	// protect from preemption.
	ReclaimableQueues collections.IndexedSet[*Queue]

	queueIndexes      collections.IDAllocator
	cleanupCandidates []*Queue
	cleanupTimer      collections.Timer
	// hasStaleGuarantees is true if UpdateDynamicQueueGuarantees must recompute the guarantees.
	hasStaleGuarantees bool
}

// Queue is a queue in the hierarchy. Its totals include its descendants.
type Queue struct {
	Account
	Index    int
	Version  uint64
	Path     string
	Depth    int
	Parent   *Queue
	Children map[string]*Queue

	Spec *policy.Queue
	// GuaranteedResources is Spec.Guaranteed or, for a created queue, the result of
	// UpdateDynamicQueueGuarantees.
	GuaranteedResources resource.Amounts
	// IsDynamic is true if a placement rule created the queue. Draining is true if a reload removed
	// the queue while it was in use.
	IsDynamic, IsDraining bool

	// A leaf that a reload made a parent can have both Apps and Children.
	Apps             collections.IndexedSet[*App]
	PendingResources resource.Vector
	PendingPodCount  int
	// PendingAppCount is the number of applications in the subtree that have pending pods.
	PendingAppCount int
	Rank            QueueRank
	// EvictablePods are the candidate victims directly in this queue, lowest eviction cost first.
	EvictablePods collections.Heap[*Pod]

	// limitsBySubject maps each user or group to its entry in Spec.Limits.
	limitsBySubject   map[Subject]*policy.Limit
	subjectAccounts   map[Subject]*Account
	pendingPriorities sortedCounter[int32] // of its own pending pods, and the Rank.Priority of its children
	// podsOutsideGuaranteeCount is the number of EvictablePods that use no resource in GuaranteedResources.
	podsOutsideGuaranteeCount, reclaimableQueuesPosition int
	// evictablePriorities holds the priority of each pod of the queue itself that IsEvictable.
	evictablePriorities sortedCounter[int32]

	resourceTable    *resource.Table
	hasWeightedChild bool // some child has a weight
	decayedUsage     *decayedUsage
	userShares       map[string]*UserShare
}

// IsInSubtree reports whether q is root or one of its descendants.
func (q *Queue) IsInSubtree(root *Queue) bool {
	for q.Depth > root.Depth {
		q = q.Parent
	}
	return q == root
}

// SortedChildren returns the children of q, sorted by name.
func (q *Queue) SortedChildren() []*Queue {
	return slices.SortedFunc(maps.Values(q.Children), func(a, b *Queue) int { return strings.Compare(a.Path, b.Path) })
}

// Subtree returns q and its descendants in breadth-first order.
func (q *Queue) Subtree() []*Queue {
	all := []*Queue{q}
	for i := 0; i < len(all); i++ {
		all = append(all, all[i].SortedChildren()...)
	}
	return all
}

// ChildTemplate returns the template of q or of its nearest ancestor that has one, or nil.
func (q *Queue) ChildTemplate() *policy.QueueTemplate {
	for ; q != nil; q = q.Parent {
		if q.Spec.Template != nil {
			return q.Spec.Template
		}
	}
	return nil
}

// UsageAboveMax returns BoundUsage - MaxResources for each resource where that is positive.
func (q *Queue) UsageAboveMax() (excess resource.Amounts) {
	for _, limit := range q.MaxResources {
		if used := q.BoundUsage(limit.ID); used > limit.Value {
			excess = append(excess, resource.Amount{ID: limit.ID, Value: used - limit.Value})
		}
	}
	return excess
}

// BoundUsage returns UsedResources - ReleasingResources - NominatedResources for resource id.
func (q *Queue) BoundUsage(id resource.ID) int64 {
	return q.RetainedUsage(id) - q.NominatedResources.At(id)
}

// Lookup implements policy.Tree.
func (t *QueueTree) Lookup(path string) (policy.QueueState, bool) {
	q := t.Queues[path]
	if q == nil {
		return policy.QueueState{}, false
	}
	return policy.QueueState{IsLeaf: !q.Spec.IsParent, IsDraining: q.IsDraining, Spec: q.Spec}, true
}

func (c *Cache) addQueue(parent *Queue, spec *policy.Queue, dynamic bool) *Queue {
	q := &Queue{
		Index: c.queueIndexes.Allocate(), Path: spec.Name, Parent: parent, IsDynamic: dynamic, resourceTable: c.ResourceTable,
		Children: map[string]*Queue{}, subjectAccounts: map[Subject]*Account{},
		Apps: collections.IndexedSet[*App]{GetPositionPointer: func(a *App) *int { return &a.queuePosition }},
		EvictablePods: collections.Heap[*Pod]{
			Less:        (*Pod).hasLowerEvictionCost,
			SetPosition: func(p *Pod, position int) { p.victimHeapPosition = position },
		},
	}
	q.Queue = q
	if parent != nil {
		q.Path, q.Depth, parent.Children[spec.Name] = parent.Path+"."+spec.Name, parent.Depth+1, q
	}
	c.Queues[q.Path] = q
	c.RecordChange(model.Change{Kind: model.QueueAdded, Queue: q.Path, IsDynamic: dynamic})
	c.configureQueue(q, spec)
	c.updatePathRanks(q)
	return q
}

// RestoreQueue adds a queue that the policy does not list.
func (c *Cache) RestoreQueue(parent string, spec *policy.Queue, dynamic, draining bool) {
	c.addQueue(c.Queues[parent], spec, dynamic).IsDraining = draining
}

func (c *Cache) configureQueue(q *Queue, spec *policy.Queue) {
	if q.Spec != nil && !maps.Equal(q.Spec.MaxResources, spec.MaxResources) {
		c.RecordChange(model.Change{Kind: model.QueueMaxChanged, Queue: q.Path, Amounts: spec.MaxResources})
	}
	q.Spec, q.limitsBySubject = spec, indexLimits(spec.Limits)
	q.MaxResources, q.MaxApps = c.ResourceTable.InternLimit(spec.MaxResources), spec.MaxApplications
	q.hasWeightedChild = q.definesChildWeights()
	if q.hasBoundedGuarantee() {
		c.hasStaleGuarantees = true
	} else {
		c.setGuarantee(q, spec.GuaranteedResources)
	}
}

// EnsureLeafQueue returns the leaf queue at path, and creates it and its ancestors if necessary.
// The namespace's quota overrides the template of a leaf that a placement rule created.
func (c *Cache) EnsureLeafQueue(path string, quota policy.Quota) *Queue {
	q := c.ensureQueue(path, true)
	spec := *q.Spec
	if quota.MaxResources != nil {
		spec.MaxResources = quota.MaxResources
	}
	if quota.GuaranteedResources != nil {
		spec.GuaranteedResources = quota.GuaranteedResources
	}
	spec.MaxApplications = cmp.Or(quota.MaxApplications, spec.MaxApplications)
	isUnchanged := maps.Equal(spec.MaxResources, q.Spec.MaxResources) && maps.Equal(spec.GuaranteedResources, q.Spec.GuaranteedResources) &&
		spec.MaxApplications == q.MaxApps
	if !isUnchanged && q.IsDynamic && path != policy.RecoveryQueue {
		c.configureQueue(q, new(spec))
		c.rebuildSubtreeState(q)
	}
	return q
}

func (c *Cache) ensureQueue(path string, isLeaf bool) *Queue {
	if q := c.Queues[path]; q != nil {
		return q
	}
	dotIndex := strings.LastIndexByte(path, '.')
	parent := c.ensureQueue(path[:dotIndex], false)
	spec := &policy.Queue{Name: path[dotIndex+1:], IsParent: !isLeaf, Properties: policy.DefaultProperties()}
	if template := parent.ChildTemplate(); template != nil && isLeaf && path != policy.RecoveryQueue {
		spec.Quota, spec.Properties = template.Quota, template.Properties
	}
	spec.Properties = spec.Properties.InheritFromParent(parent.Spec.Properties)
	q := c.addQueue(parent, spec, true)
	c.scheduleQueueCleanup(q)
	return q
}

func (c *Cache) scheduleQueueCleanup(q *Queue) {
	c.cleanupCandidates = append(c.cleanupCandidates, q)
	if !c.cleanupTimer.IsArmed() {
		c.ArmTimer(&c.cleanupTimer, c.Now.Add(QueueCleanupInterval), func() {
			c.removeUnusedQueues(collections.DrainSlice(&c.cleanupCandidates))
		})
	}
}

func (q *Queue) isRemovable() bool {
	return (q.IsDynamic || q.IsDraining) && len(q.Apps.Items)+len(q.Children) == 0
}

// removeUnusedQueues removes those of queues, and of their ancestors, that are created or draining
// and have no applications or children.
func (c *Cache) removeUnusedQueues(queues []*Queue) {
	for _, q := range slices.Backward(queues) {
		for ; q.isRemovable() && c.Queues[q.Path] == q; q = q.Parent {
			delete(c.Queues, q.Path)
			delete(q.Parent.Children, q.Spec.Name)
			c.hasStaleGuarantees = c.hasStaleGuarantees || q.hasBoundedGuarantee() || q.IsDraining
			c.queueIndexes.Release(q.Index)
			c.updatePathRanks(q.Parent)
			c.RecordChange(model.Change{Kind: model.QueueRemoved, Queue: q.Path, IsDynamic: q.IsDynamic})
		}
	}
}
