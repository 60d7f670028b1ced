package preemption

import (
	"maps"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// candidateIndex orders the nodes of one NodeSet by a lower bound on the cost of the victims for a
// pod of at least size. It counts only the pods that key.victims allows, and omits the nodes on which
// those are insufficient. Consecutive searches share it, so that each reads only the nodes that
// have changed and those with the lowest bounds.
//
// A bound that has become too low is still a lower bound, and is recomputed after a search has
// visited its node. Every change that can lower a cost must therefore reach the index: through
// Cache.VictimChanges, queueWatches, gangWatches or expirations.
type candidateIndex struct {
	evaluator *Evaluator
	key       indexKey
	size      resource.Amounts
	// logPosition is the position in Cache.VictimChanges up to which the index is current.
	logPosition int
	lastSearch  uint64 // indexRegistry.searchCount at the last use

	entries      map[*cache.Node]*indexEntry
	candidates   collections.Heap[*indexEntry]
	staleEntries []*indexEntry
	// expirations holds the entries whose node has a possible victim below its minimum run time.
	expirations  collections.Heap[*indexEntry]
	queueWatches map[*cache.Queue]*queueWatch
	// gangWatches holds the entries whose bound depends on the state of an application's gang.
	gangWatches map[*cache.App]entrySet
	scopes      map[*cache.Queue]victimScope
}

type indexEntry struct {
	nodeCandidate
	// expiresAt is the earliest time at which a possible victim reaches its minimum run time, or zero.
	expiresAt                    time.Time
	position, expirationPosition int
	isStale                      bool
}

type entrySet map[*indexEntry]struct{}

// queueWatch holds the entries whose bound omits a pod that the guarantee of a queue protects.
// They are valid while the queue's RetainedUsage is below thresholds in each of its resources.
type queueWatch struct {
	thresholds map[resource.ID]int64
	entries    entrySet
}

// update brings the index up to date with the cache.
func (x *candidateIndex) update() {
	c := x.evaluator.cache
	changes, next, isComplete := c.VictimChanges.Read(x.logPosition)
	x.logPosition = next
	if !isComplete {
		x.reset()
	}
	x.evaluator.placer.AddWorkUnits(len(changes) / 4)
	for _, change := range changes {
		if change.Node != nil {
			x.markNodeStale(change.Node)
		}
		if change.App != nil {
			x.checkWatches(change.App)
		}
	}
	for !x.expirations.IsEmpty() && !x.expirations.Peek().expiresAt.After(c.Now) {
		x.markStale(x.expirations.Pop())
	}
	for _, e := range x.staleEntries {
		x.updateEntry(e)
	}
	x.staleEntries = x.staleEntries[:0]
}

// reset discards all bounds, and marks every node as stale.
func (x *candidateIndex) reset() {
	x.entries, x.staleEntries = make(map[*cache.Node]*indexEntry, len(x.key.nodes.Nodes)), nil
	x.queueWatches, x.gangWatches = map[*cache.Queue]*queueWatch{}, map[*cache.App]entrySet{}
	x.scopes = map[*cache.Queue]victimScope{}
	x.candidates = collections.Heap[*indexEntry]{
		Less:        func(a, b *indexEntry) bool { return a.less(b.nodeCandidate) },
		SetPosition: func(e *indexEntry, position int) { e.position = position },
	}
	x.expirations = collections.Heap[*indexEntry]{
		Less:        func(a, b *indexEntry) bool { return a.expiresAt.Before(b.expiresAt) },
		SetPosition: func(e *indexEntry, position int) { e.expirationPosition = position },
	}
	for _, n := range x.key.nodes.Nodes {
		x.markNodeStale(n)
	}
}

func (x *candidateIndex) hasNode(n *cache.Node) bool {
	return n.Exists() && x.key.nodes.ContainsNode(n)
}

func (x *candidateIndex) markNodeStale(n *cache.Node) {
	e := x.entries[n]
	if e == nil {
		if !x.hasNode(n) {
			return
		}
		e = &indexEntry{node: n}
		x.entries[n] = e
	}
	x.markStale(e)
}

func (x *candidateIndex) markStale(e *indexEntry) {
	if !e.isStale && x.entries[e.node] == e {
		e.isStale, x.staleEntries = true, append(x.staleEntries, e)
	}
}

// checkWatches marks as stale the entries whose cost may have fallen through a change of a. The
// iteration order of the maps affects only the layout of the heaps, not the order of candidates.
func (x *candidateIndex) checkWatches(a *cache.App) {
	for e := range x.gangWatches[a] {
		x.markStale(e)
	}
	delete(x.gangWatches, a)
	for q := a.Queue; q != nil; q = q.Parent {
		watch := x.queueWatches[q]
		if watch == nil {
			continue
		}
		hasReachedThreshold := slices.ContainsFunc(q.GuaranteedResources, func(g resource.Amount) bool {
			threshold, isWatched := watch.thresholds[g.ID]
			return isWatched && q.RetainedUsage(g.ID) >= threshold
		})
		if hasReachedThreshold {
			for e := range watch.entries {
				x.markStale(e)
			}
			delete(x.queueWatches, q)
		}
	}
}

func (x *candidateIndex) updateEntry(e *indexEntry) {
	e.isStale, e.expiresAt = false, time.Time{}
	isCandidate := false
	if x.hasNode(e.node) {
		e.cost, isCandidate = x.computeBound(e)
	} else {
		delete(x.entries, e.node)
	}
	x.candidates.Update(e, e.position, isCandidate)
	x.expirations.Update(e, e.expirationPosition, !e.expiresAt.IsZero())
}

// computeBound returns the lower bound for e.node, or false if its victims are insufficient. It
// registers e for the changes that can lower the result.
func (x *candidateIndex) computeBound(e *indexEntry) (victimCost, bool) {
	ev, n, b := x.evaluator, e.node, &x.evaluator.boundCalculator
	ev.placer.AddWorkUnits(1 + len(n.Pods)/2)
	b.deficit = n.AppendDeficit(x.size, b.deficit[:0])
	if len(b.deficit) == 0 {
		// The search must visit n even if it has no allowed victim, to set hadInterPodFailure.
		return ev.computeCostLowerBound(n, onePodDeficit)
	}
	b.remaining, b.victims = append(b.remaining[:0], b.deficit...), b.victims[:0]
	for _, p := range n.Pods {
		switch {
		case !p.IsEvictable():
		case p.IsAssumedReleasing:
			x.watchMinRunTime(e, p)
			b.remaining = reduceDeficit(b.remaining, p.Charge)
		case x.mayEvict(e, p, b.deficit):
			x.watchGang(e, p)
			isBelowMinRunTime := x.watchMinRunTime(e, p)
			if !isBelowMinRunTime {
				b.victims = append(b.victims, rankIgnoringBudgets(p))
			}
		}
	}
	if len(b.remaining) == 0 {
		return computeVictimCost(nil), true
	}
	return b.computeLowerBound()
}

// watchGang registers e for the changes of the gang of p, if it has one.
func (x *candidateIndex) watchGang(e *indexEntry, p *cache.Pod) {
	if p.Group == nil {
		return
	}
	if x.gangWatches[p.App] == nil {
		x.gangWatches[p.App] = entrySet{}
	}
	x.gangWatches[p.App][e] = struct{}{}
}

// watchMinRunTime reports whether p is below the MinRunTime of its queue. If so, it lowers
// e.expiresAt to the time at which p becomes evictable.
func (x *candidateIndex) watchMinRunTime(e *indexEntry, p *cache.Pod) bool {
	minRunTime := p.App.Queue.Spec.Properties.MinRunTime
	if minRunTime == 0 {
		return false
	}
	end := x.evaluator.computeStartTime(p).Add(minRunTime)
	if !end.After(x.evaluator.cache.Now) {
		return false
	}
	e.expiresAt = collections.EarliestTime(e.expiresAt, end)
	return true
}

// mayEvict returns false only if the rule of no search that uses the index allows p as a victim
// for deficit, whatever victims that search has selected before.
func (x *candidateIndex) mayEvict(e *indexEntry, p *cache.Pod, deficit resource.Amounts) bool {
	victims, leaf := &x.key.victims, p.App.Queue
	if victims.withinQueue != nil {
		return leaf == victims.withinQueue && p.Priority < victims.priority
	}
	if victims.origin.queue == nil {
		return false
	}
	scope, isCached := x.scopes[leaf]
	if !isCached {
		scope = victims.origin.computeVictimScope(leaf)
		x.scopes[leaf] = scope
	}
	if computeProtectingPriority(p, victims.priority) > scope.maxPriority {
		return false
	}
	for _, q := range scope.protectingQueues {
		if staysProtected(q, p, deficit) {
			x.watchQueue(e, q, p)
			return false
		}
	}
	return true
}

// staysProtected reports whether isProtectedByGuarantee is true for q and p at the current and
// every lower usage of q, and for every part of deficit that p reduces. p must not be releasing.
func staysProtected(q *cache.Queue, p *cache.Pod, deficit resource.Amounts) bool {
	hasGuarantee, staysAbove := false, false
	for _, g := range q.GuaranteedResources {
		if podUsage := p.Charge.At(g.ID); podUsage > 0 {
			hasGuarantee, staysAbove = true, staysAbove || q.RetainedUsage(g.ID)-podUsage >= g.Value
		}
	}
	if !staysAbove {
		return hasGuarantee
	}
	for _, required := range deficit {
		guaranteed, isGuaranteed := q.GuaranteedResources.Lookup(required.ID)
		podUsage := p.Charge.At(required.ID)
		if podUsage > 0 && (!isGuaranteed || q.RetainedUsage(required.ID)-podUsage >= guaranteed) {
			return false
		}
	}
	return true
}

// watchQueue registers e for the usage of q at which staysProtected may become false for p.
func (x *candidateIndex) watchQueue(e *indexEntry, q *cache.Queue, p *cache.Pod) {
	watch := x.queueWatches[q]
	if watch == nil {
		watch = &queueWatch{map[resource.ID]int64{}, entrySet{}}
		x.queueWatches[q] = watch
	}
	watch.entries[e] = struct{}{}
	for _, g := range q.GuaranteedResources {
		podUsage := p.Charge.At(g.ID)
		threshold := resource.SaturatingAdd(g.Value, podUsage)
		if podUsage == 0 || q.RetainedUsage(g.ID) >= threshold {
			continue
		}
		if previous, isWatched := watch.thresholds[g.ID]; !isWatched || threshold < previous {
			watch.thresholds[g.ID] = threshold
		}
	}
}

// candidateCursor reads a candidateIndex in ascending order without modifying its heap. It is
// valid until the next update of the index.
type candidateCursor struct {
	index *candidateIndex
	// scannedNodes are the nodes that the search has found without the index, and skips in it.
	scannedNodes map[*cache.Node]bool
	// frontier holds the unread entries whose parent in index.candidates has been read.
	frontier collections.Heap[*indexEntry]
}

func (x *candidateIndex) newCursor() candidateCursor {
	cursor := candidateCursor{index: x, frontier: collections.Heap[*indexEntry]{Less: x.candidates.Less}}
	if !x.candidates.IsEmpty() {
		cursor.frontier.Push(x.candidates.Peek())
	}
	return cursor
}

// popCandidate returns the next candidate, whose bound the next update recomputes. frontier must
// not be empty.
func (cursor *candidateCursor) popCandidate() nodeCandidate {
	e, items := cursor.frontier.Pop(), cursor.index.candidates.Items
	for i := 2*e.position - 1; i <= 2*e.position && i < len(items); i++ {
		cursor.frontier.Push(items[i])
	}
	cursor.index.markStale(e)
	return e.nodeCandidate
}

// deleteUnusedReferences deletes the references of x to queues and nodes that no longer exist.
func (x *candidateIndex) deleteUnusedReferences() {
	clear(x.scopes)
	for q, watch := range x.queueWatches {
		maps.DeleteFunc(watch.entries, func(e *indexEntry, _ struct{}) bool { return x.entries[e.node] != e })
		if x.evaluator.cache.Queues[q.Path] != q {
			delete(x.queueWatches, q)
		}
	}
}
