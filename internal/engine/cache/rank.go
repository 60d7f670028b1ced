package cache

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Scheduling order is depth first: the first sibling queue at each level, then the first
// application in the leaf, then its first pod. A rank is a copy of the values that determine this
// order, so that the usage changes within a Tx do not affect it.

// QueueRank orders sibling queues.
type QueueRank struct {
	HasPendingPods bool
	Priority       int32
	// sortKeys are the negated priority and the computeFairShareScore. They are swapped if the parent has
	// IgnoresPriority.
	sortKeys         [2]float64
	pendingResources [resource.CommonIDCount]int64
	path             string
}

// Precedes reports whether r's queue is served before other's.
func (r *QueueRank) Precedes(other *QueueRank) bool {
	if r.sortKeys != other.sortKeys {
		return slices.Compare(r.sortKeys[:], other.sortKeys[:]) < 0
	}
	return cmp.Or(slices.Compare(other.pendingResources[:], r.pendingResources[:]), strings.Compare(r.path, other.path)) < 0
}

// ComputeQueueRank returns the rank that q would have with the usage used.
func (c *Cache) ComputeQueueRank(q *Queue, used *resource.Vector) QueueRank {
	rank := QueueRank{HasPendingPods: len(q.pendingPriorities) > 0, Priority: model.NoPriority, path: q.Path}
	if rank.HasPendingPods {
		priority := q.TranslatePriority(int64(findMaxPriority(q.pendingPriorities)))
		rank.Priority = int32(min(max(priority, math.MinInt32), math.MaxInt32))
	}
	if q.Parent == nil {
		return rank
	}
	rank.sortKeys = [2]float64{-float64(rank.Priority), c.computeFairShareScore(q, used)}
	if q.Parent.Spec.Properties.IgnoresPriority {
		slices.Reverse(rank.sortKeys[:])
	}
	for id := range resource.CommonIDCount {
		rank.pendingResources[id] = q.PendingResources.At(id)
	}
	return rank
}

// updatePathRanks recomputes the ranks of q and its ancestors.
func (c *Cache) updatePathRanks(q *Queue) {
	c.StepTimer.Start(model.StepSortQueues)
	for ; q != nil; q = q.Parent {
		c.updateQueueRank(q)
	}
	c.StepTimer.Stop(model.StepSortQueues)
}

func (c *Cache) updateSubtreeRanks(root *Queue) {
	for _, q := range slices.Backward(root.Subtree()) {
		c.updateUserShares(q)
		c.updateQueueRank(q)
	}
	c.updatePathRanks(root)
}

func (c *Cache) updateQueueRank(q *Queue) {
	c.updateQueueDecayedUsage(q)
	old := q.Rank
	q.Rank, q.Version = c.ComputeQueueRank(q, &q.UsedResources), c.nextSequenceNumber()
	c.ReclaimableQueues.SetMembership(q, q.hasReclaimablePods())
	if q.Parent == nil || old == q.Rank {
		return
	}
	if old.HasPendingPods != q.Rank.HasPendingPods || old.Priority != q.Rank.Priority {
		if old.HasPendingPods {
			q.Parent.pendingPriorities.addCount(old.Priority, -1)
		}
		if q.Rank.HasPendingPods {
			q.Parent.pendingPriorities.addCount(q.Rank.Priority, 1)
		}
	}
	if q.Rank.HasPendingPods {
		c.emitEvent(Event{Kind: QueueRankChanged, Queue: q})
	}
}

// HasPendingSibling reports whether the parent of q has pending pods outside q.
func (q *Queue) HasPendingSibling() bool { return q.Parent.PendingPodCount > q.PendingPodCount }

// TranslatePriority applies the priority fence and offset of q to a priority within q. The result
// is comparable among the siblings of q.
func (q *Queue) TranslatePriority(priority int64) int64 {
	if q.Spec.Properties.HasPriorityFence {
		priority = 0
	}
	return priority + int64(q.Spec.Properties.PriorityOffset)
}

// computeUsageShare returns the maximum of used / base over all resources. base is the guarantee
// of q, else the nearest maximum from q up to root, else the cluster's capacity. A configured base
// of zero gives a share of 1.
func (c *Cache) computeUsageShare(q *Queue, used *resource.Vector) float64 {
	share := 0.0
	for id, amount := range used.All() {
		base, isSet := q.GuaranteedResources.Lookup(id)
		for ancestor := q; !isSet && ancestor != nil; ancestor = ancestor.Parent {
			base, isSet = ancestor.MaxResources.Lookup(id)
		}
		if !isSet {
			base = c.Capacity.At(id)
		}
		if base > 0 {
			share = max(share, float64(amount)/float64(base))
		} else if isSet {
			share = max(share, 1)
		}
	}
	return share
}

// AppRank orders the applications of a queue. Its fields are compared in declaration order. Those
// that the queue's properties disable are zero.
type AppRank struct {
	sortPriority      int32
	gangPrecedenceKey uint64
	userShare         *UserShare
	snapshotUserShare float64   // replaces userShare in a Snapshot
	usageShares       []float64 // largest first
	arrivalTime       int64
	Priority          int32
	submissionTime    int64
	sequenceNumber    uint64
}

// Compare is negative if r's application is served before other's.
func (r *AppRank) Compare(other *AppRank) int {
	order := cmp.Or(
		cmp.Compare(other.sortPriority, r.sortPriority),
		cmp.Compare(r.gangPrecedenceKey, other.gangPrecedenceKey),
		cmp.Compare(r.userShareValue(), other.userShareValue()),
		slices.Compare(r.usageShares, other.usageShares),
		cmp.Compare(r.arrivalTime, other.arrivalTime),
	)
	if order != 0 {
		return order
	}
	return cmp.Or(
		cmp.Compare(other.Priority, r.Priority),
		cmp.Compare(r.submissionTime, other.submissionTime),
		cmp.Compare(r.sequenceNumber, other.sequenceNumber),
	)
}

// EqualIgnoringArrival reports whether r and other are equal except for their submission order.
func (r *AppRank) EqualIgnoringArrival(other *AppRank) bool {
	return r.Priority == other.Priority && r.gangPrecedenceKey == other.gangPrecedenceKey &&
		r.userShareValue() == other.userShareValue() && slices.Equal(r.usageShares, other.usageShares)
}

func (a *App) computeRank() AppRank {
	rank := AppRank{Priority: findMaxPriority(a.pendingPriorities), submissionTime: a.SubmittedAt.Unix(), sequenceNumber: a.sequenceNumber}
	properties := &a.Queue.Spec.Properties
	// Unrelated jobs share a generated ID, so the oldest pending pod determines the age. Otherwise
	// a new job would inherit the age of the first one.
	if len(a.pendingCreationTimes) > 0 {
		rank.submissionTime = a.pendingCreationTimes[0].key
	}
	rank.gangPrecedenceKey, rank.userShare = a.gangPrecedenceKey(), a.UserShare
	if !properties.IgnoresPriority {
		rank.sortPriority = rank.Priority
	}
	if !properties.SortsAppsByFairShare {
		rank.arrivalTime = rank.submissionTime
		return rank
	}
	for id, amount := range a.UsedResources.All() {
		if guaranteed := a.Queue.GuaranteedResources.At(id); guaranteed > 0 || a.Queue.BaseResourceID(id) == id {
			rank.usageShares = append(rank.usageShares, float64(amount)/float64(max(guaranteed, 1)))
		}
	}
	slices.Sort(rank.usageShares)
	slices.Reverse(rank.usageShares)
	return rank
}

// SequenceNumber returns a number that orders applications by when the cache created them.
func (a *App) SequenceNumber() uint64 { return a.sequenceNumber }

// Precedes reports whether application a comes before b in scheduling order.
func (a *App) Precedes(b *App) bool {
	x, y := a.Queue, b.Queue
	switch {
	case x == y:
		return a.Rank.Compare(&b.Rank) < 0
	case y.IsInSubtree(x) || x.IsInSubtree(y):
		return x.Depth < y.Depth
	}
	x, y = findSiblingAncestors(x, y)
	return x.Rank.Precedes(&y.Rank)
}

// findSiblingAncestors returns the two children of the lowest common ancestor of x and y that
// contain x and y. Neither queue may be under the other.
func findSiblingAncestors(x, y *Queue) (*Queue, *Queue) {
	for x.Parent != y.Parent {
		if x.Depth >= y.Depth {
			x = x.Parent
		} else {
			y = y.Parent
		}
	}
	return x, y
}

// Compare orders the pods of one application by descending priority, then by CreationOrder.
func (p *Pod) Compare(other *Pod) int {
	return cmp.Or(cmp.Compare(other.Priority, p.Priority), p.CreationOrder.Compare(other.CreationOrder))
}

// Precedes reports whether pod p comes before other in scheduling order.
func (p *Pod) Precedes(other *Pod) bool {
	if p.App == other.App {
		return p.Compare(other) < 0
	}
	return p.App.Precedes(other.App)
}

// CreationOrder orders pods by creation time in whole seconds, and then by when the cache received
// them.
type CreationOrder struct {
	CreationTime   int64
	sequenceNumber uint64
}

// Compare is negative if a is older than other.
func (a CreationOrder) Compare(other CreationOrder) int {
	return cmp.Or(cmp.Compare(a.CreationTime, other.CreationTime), cmp.Compare(a.sequenceNumber, other.sequenceNumber))
}

// sortedCounter is a multiset whose entries are sorted by ascending key.
type sortedCounter[K cmp.Ordered] []counterEntry[K]

type counterEntry[K cmp.Ordered] struct {
	key   K
	count int
}

func (t *sortedCounter[K]) addCount(key K, delta int) {
	i, found := slices.BinarySearchFunc(*t, key, func(t counterEntry[K], key K) int { return cmp.Compare(t.key, key) })
	if !found {
		*t = slices.Insert(*t, i, counterEntry[K]{key: key})
	}
	(*t)[i].count += delta
	if (*t)[i].count != 0 {
		return
	}
	if i == 0 && len(*t) > 1 { // avoids a copy for the oldest key, which a backlog removes first
		*t = (*t)[1:]
	} else {
		*t = slices.Delete(*t, i, i+1)
	}
}

func findMaxPriority(priorities sortedCounter[int32]) int32 {
	if len(priorities) == 0 {
		return model.NoPriority
	}
	return priorities[len(priorities)-1].key
}

// LowestPriority returns the lowest priority of any pod in an application, or math.MaxInt32 if
// there is none.
func (c *Cache) LowestPriority() int32 {
	if len(c.podPriorityCounts) == 0 {
		return math.MaxInt32
	}
	return c.podPriorityCounts[0].key
}
