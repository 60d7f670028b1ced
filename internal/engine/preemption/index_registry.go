package preemption

import (
	"maps"
	"math/bits"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// indexKey identifies the searches that share a candidateIndex.
type indexKey struct {
	nodes   *placement.NodeSet
	victims victimClass
}

// victimClass describes a superset of the victims of a Rule, in terms that many preemptors share.
// The zero value allows only releasing pods.
type victimClass struct {
	priority int32 // of the preemptor
	// withinQueue is set for a withinQueueRule, and origin for a guaranteeRule.
	withinQueue *cache.Queue
	origin      reclaimOrigin
}

// classifyVictims returns the victimClass of rule, or false if rule has none. If localQueue is not
// nil, the class is valid only for the pods outside its subtree, and the search must scan the nodes
// of those inside. A small queue then needs no index of its own.
func (ev *Evaluator) classifyVictims(rule Rule) (class victimClass, localQueue *cache.Queue, ok bool) {
	switch rule := rule.(type) {
	case withinQueueRule:
		q := rule.preemptor.App.Queue
		if ev.isSmallQueue(q) {
			return victimClass{}, q, true
		}
		return victimClass{priority: rule.preemptor.Priority, withinQueue: q}, nil, true
	case *guaranteeRule:
		origin := rule.computeOrigin(rule.guaranteedQueue)
		for origin.queue.Parent != nil && ev.isSmallQueue(origin.queue) {
			localQueue = origin.queue
			if localQueue == rule.boundaryQueue {
				return victimClass{}, localQueue, true
			}
			origin = rule.computeOrigin(localQueue)
		}
		return victimClass{priority: rule.preemptor.Priority, origin: origin}, localQueue, true
	}
	return victimClass{}, nil, false
}

// isSmallQueue reports whether a search reads the pods of q faster than it would update an index
// for q. There can be totalCount/podCount queues of that size, and the index of each
// would process the nodes that the searches of all the others change.
func (ev *Evaluator) isSmallQueue(q *cache.Queue) bool {
	const podsPerNodeUpdate = 16 // the pods that can be read in the time of one index update
	podCount, totalCount := q.UsedResources.At(resource.PodsID), ev.cache.Root.UsedResources.At(resource.PodsID)
	return podCount*podCount <= podsPerNodeUpdate*totalCount
}

// listVictimNodes returns the nodes in set that have an evictable pod, not releasing, in the
// subtree of q, as a slice and as a map.
func (ev *Evaluator) listVictimNodes(q *cache.Queue, set *placement.NodeSet) (nodes []*cache.Node, isListed map[*cache.Node]bool) {
	isListed = map[*cache.Node]bool{}
	for _, descendant := range q.Subtree() {
		ev.placer.AddWorkUnits(len(descendant.EvictablePods.Items) / 8)
		for _, p := range descendant.EvictablePods.Items {
			if n := p.AssignedNode; n != nil && !isListed[n] && n.Exists() && set.ContainsNode(n) {
				nodes, isListed[n] = append(nodes, n), true
			}
		}
	}
	return nodes, isListed
}

// computeIndexedSize returns the size of the candidateIndex for a pod of the given size. It rounds
// down each amount that the average node has free. Such amounts rarely determine the victims, so
// pods that differ slightly in them can share an index.
func (ev *Evaluator) computeIndexedSize(size resource.Amounts) resource.Amounts {
	const significantBits = 3
	nodeCount := int64(max(len(ev.cache.Nodes.Items), 1))
	rounded := slices.Clone(size)
	for i, a := range size {
		if a.Value <= ev.cache.FreeResources.At(a.ID)/nodeCount {
			shift := max(bits.Len64(uint64(a.Value))-significantBits, 0)
			rounded[i].Value = a.Value >> shift << shift
		}
	}
	return rounded
}

// maxIndexedNodes limits the memory of all candidateIndexes together, by the sum of their weights.
const maxIndexedNodes = 1 << 17

// indexRegistry holds the candidateIndexes, one for each indexKey and pod size.
type indexRegistry struct {
	indexes     map[indexKey][]*candidateIndex
	totalWeight int
	searchCount uint64
	// prunedAt is searchCount at the last pruneIndexes.
	prunedAt        uint64
	boundCalculator boundCalculator
	// DisableIndexes makes every search scan all candidate nodes. Tests compare the decisions.
	DisableIndexes bool
}

// computeWeight returns the share of maxIndexedNodes that x uses. An index that has not been
// built counts too, which bounds the number of indexes.
func (x *candidateIndex) computeWeight() int {
	const minWeight = 256
	return max(len(x.entries), minWeight)
}

// findIndex returns the up-to-date candidateIndex for key and a pod of size podSize, or nil if the
// search must scan the nodes. Building an index costs more than one scan, so the first search of
// its kind only registers it.
func (ev *Evaluator) findIndex(key indexKey, podSize resource.Amounts) *candidateIndex {
	ev.searchCount++
	ev.pruneIndexes()
	size := ev.computeIndexedSize(podSize)
	i := slices.IndexFunc(ev.indexes[key], func(x *candidateIndex) bool { return slices.Equal(x.size, size) })
	if i < 0 {
		if ev.totalWeight < maxIndexedNodes {
			x := &candidateIndex{evaluator: ev, key: key, size: size, lastSearch: ev.searchCount}
			ev.indexes[key], ev.totalWeight = append(ev.indexes[key], x), ev.totalWeight+x.computeWeight()
		}
		return nil
	}
	x := ev.indexes[key][i]
	x.lastSearch = ev.searchCount
	if x.entries == nil && ev.totalWeight >= maxIndexedNodes {
		return nil
	}
	ev.totalWeight -= x.computeWeight()
	x.update()
	ev.totalWeight += x.computeWeight()
	return x
}

// pruneIndexes deletes, once in pruneInterval searches, the indexes that none of them has used.
func (ev *Evaluator) pruneIndexes() {
	const pruneInterval = 1024
	if ev.searchCount < ev.prunedAt+pruneInterval {
		return
	}
	ev.totalWeight = 0
	for key, indexes := range ev.indexes {
		ev.indexes[key] = slices.DeleteFunc(indexes, func(x *candidateIndex) bool { return x.lastSearch < ev.prunedAt })
		for _, x := range ev.indexes[key] {
			ev.totalWeight += x.computeWeight()
			x.deleteUnusedReferences()
		}
	}
	maps.DeleteFunc(ev.indexes, func(_ indexKey, indexes []*candidateIndex) bool { return len(indexes) == 0 })
	ev.prunedAt = ev.searchCount
}
