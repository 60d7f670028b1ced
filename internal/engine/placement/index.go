package placement

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// nodeIndex is an augmented search tree of the nodes of a NodeSet, in the order in which pods try
// them. Each entry stores the best availability in its subtree, so a search can skip whole
// subtrees of full or reserved nodes.
type nodeIndex struct {
	collections.Tree[indexEntry]
	indexKey
	nodeSet *NodeSet
	// staleNodes are the entries whose nodes have changed. They are reinserted at the next search,
	// because a transaction often changes a node several times before then.
	staleNodes []*treeNode
}

type indexKey struct {
	// extraResource is the resource that the index tracks in addition to the common ones, or
	// PodsID if there is none. If it is not a common resource, nodes without it are omitted.
	extraResource resource.ID
	// usesBestFit orders nodes by their free amount of extraResource first, lowest first. The
	// remaining sort keys are: nodes without an accelerator first; free accelerators, CPU and
	// memory for nodes with one; load; name.
	usesBestFit bool
}

type treeNode = collections.TreeNode[indexEntry]

type indexEntry struct {
	primaryKey                            int64
	nodeLoad                              float64
	accelerator                           resource.ID
	freeResources                         acceleratorRequest
	nodeAvailability, subtreeAvailability resourceAvailability
	freeRange                             freeResourceRange
	node                                  *cache.Node
	index                                 *nodeIndex
	isStale                               bool
}

// indexAmounts holds the amounts of the common resources, followed by that of
// indexKey.extraResource.
type indexAmounts [resource.CommonIDCount + 1]int64

func (a *indexAmounts) coversAmounts(required *indexAmounts) bool {
	for i := range a {
		if required[i] > 0 && a[i] < required[i] {
			return false
		}
	}
	return true
}

// resourceAvailability describes the resources available on one node, or the best value of each field in a
// subtree.
type resourceAvailability struct {
	// maxFreeAmounts is the capacity minus PermanentUsage: what is free once all pods that can terminate
	// have done so.
	freeAmounts, maxFreeAmounts indexAmounts
	// On an exclusively reserved node, a pod's priority must exceed reservePriorityThreshold to
	// reserve the node, and usePriorityThreshold to be placed on it. Both are math.MinInt64
	// without such a reservation, and usePriorityThreshold also is if the reservation allows
	// backfill.
	usePriorityThreshold, reservePriorityThreshold int64
}

func (a *indexEntry) less(b *indexEntry) bool {
	switch {
	case a.primaryKey != b.primaryKey:
		return a.primaryKey < b.primaryKey
	case a.accelerator != b.accelerator:
		return a.accelerator < b.accelerator
	case a.freeResources != b.freeResources:
		return a.freeResources.compare(b.freeResources) < 0
	case a.nodeLoad != b.nodeLoad:
		return a.nodeLoad < b.nodeLoad
	}
	return a.node.Name < b.node.Name
}

// updateSummary recomputes subtreeAvailability and freeRange of a from its own node and its
// children.
func updateSummary(a *treeNode) {
	best := &a.Value.subtreeAvailability
	*best, a.Value.freeRange = a.Value.nodeAvailability, freeResourceRange{a.Value.accelerator, a.Value.freeResources, a.Value.freeResources}
	for _, child := range [...]*treeNode{a.Left, a.Right} {
		if child != nil {
			other := &child.Value.subtreeAvailability
			for i := range best.freeAmounts {
				best.freeAmounts[i], best.maxFreeAmounts[i] = max(best.freeAmounts[i], other.freeAmounts[i]), max(best.maxFreeAmounts[i], other.maxFreeAmounts[i])
			}
			best.usePriorityThreshold = min(best.usePriorityThreshold, other.usePriorityThreshold)
			best.reservePriorityThreshold = min(best.reservePriorityThreshold, other.reservePriorityThreshold)
			a.Value.freeRange.mergeRange(&child.Value.freeRange)
		}
	}
}

func (x *nodeIndex) toIndexAmounts(amountAt func(resource.ID) int64) indexAmounts {
	return indexAmounts{amountAt(resource.CPUID), amountAt(resource.MemoryID), amountAt(resource.PodsID), amountAt(x.extraResource)}
}

// updateIndexEntry recomputes the sort keys and nodeAvailability of a, which must not be in the
// tree.
func (pl *Placer) updateIndexEntry(a *indexEntry) {
	n, x := a.node, a.index
	maxFree := func(id resource.ID) int64 { return n.Capacity.At(id) - n.PermanentUsage.At(id) }
	a.primaryKey, a.nodeLoad = 0, pl.computeNodeLoad(n)
	a.nodeAvailability = resourceAvailability{
		freeAmounts: x.toIndexAmounts(n.FreeAmount), maxFreeAmounts: x.toIndexAmounts(maxFree),
		usePriorityThreshold: math.MinInt64, reservePriorityThreshold: math.MinInt64,
	}
	if pl.cache.Policy.NodeOrder == policy.NodeOrderMostLoaded {
		a.nodeLoad = -a.nodeLoad
	}
	if n.ExclusiveReservation != nil {
		a.nodeAvailability.reservePriorityThreshold = int64(n.ExclusiveReservation.Pods[0].Priority)
		if !n.ExclusiveReservation.HasStartTime() && !n.ExclusiveReservation.IsSuspended {
			a.nodeAvailability.usePriorityThreshold = a.nodeAvailability.reservePriorityThreshold
		}
	}
	if x.usesBestFit {
		a.primaryKey = n.FreeAmount(x.extraResource)
	}
	a.accelerator, a.freeResources = pl.findIndexAccelerator(x, n), (acceleratorRequest{})
	if a.accelerator != noAccelerator {
		a.freeResources = newAcceleratorRequest(a.accelerator, n.FreeAmount).computeMaximum(acceleratorRequest{})
	}
}

// syncChangedNodes marks the index entries and cached totals of the nodes that have changed in the
// cache as stale.
func (pl *Placer) syncChangedNodes() {
	pl.cache.DrainChangedNodes(func(n *cache.Node) {
		state := pl.nodeStates.At(n.Index)
		for _, s := range state.nodeSets {
			s.isFreeCached = false
		}
		for _, a := range state.indexNodes {
			if x := a.Value.index; !a.Value.isStale {
				a.Value.isStale, x.staleNodes = true, append(x.staleNodes, a)
			}
		}
	})
}

// getOrBuildIndex returns the up-to-date index of s for pods of the given size, or nil if s is
// empty or the cluster lacks a requested resource. If usesBestFit is true, the index is ordered by the
// free amount of the dominant resource of size, regardless of the node sort policy.
func (pl *Placer) getOrBuildIndex(s *NodeSet, size resource.Amounts, bestFit bool) *nodeIndex {
	key := indexKey{extraResource: resource.PodsID}
	for _, required := range size {
		if required.ID >= resource.CommonIDCount && pl.cache.Capacity.At(required.ID) == 0 {
			return nil
		}
		if required.ID >= resource.CommonIDCount && !key.usesBestFit {
			key = indexKey{required.ID, pl.shouldBinPack(required.ID)}
		}
	}
	if bestFit {
		key.extraResource, _ = pl.findDominantResource(size)
		key.usesBestFit = true
	}
	if len(s.Nodes) == 0 {
		return nil
	}
	pl.syncChangedNodes()
	i := slices.IndexFunc(s.indexes, func(x *nodeIndex) bool { return x.indexKey == key })
	if i < 0 {
		x := &nodeIndex{Less: (*indexEntry).less, ComputeAggregate: updateSummary, indexKey: key, nodeSet: s}
		for _, n := range s.Nodes {
			pl.addNodeToIndex(x, n)
		}
		i, s.indexes = len(s.indexes), append(s.indexes, x)
	}
	x := s.indexes[i]
	for _, a := range x.staleNodes {
		if a.Value.isStale {
			x.Remove(a)
			pl.updateIndexEntry(&a.Value)
			x.Insert(a)
			a.Value.isStale = false
		}
	}
	x.staleNodes = x.staleNodes[:0]
	return x
}

func (pl *Placer) addNodeToIndex(x *nodeIndex, n *cache.Node) {
	pl.AddWorkUnits(1)
	if x.extraResource < resource.CommonIDCount || n.Capacity.At(x.extraResource) > 0 {
		a := &treeNode{Value: indexEntry{node: n, index: x}}
		pl.updateIndexEntry(&a.Value)
		x.Insert(a)
		state := pl.nodeStates.At(n.Index)
		state.indexNodes = append(state.indexNodes, a)
	}
}

// walkIndex visits, in index order, the nodes under a whose availability satisfies mayFit. It
// stops and returns false as soon as visit returns false.
func (pl *Placer) walkIndex(a *treeNode, mayFit func(*resourceAvailability) bool, visit func(*cache.Node) bool) bool {
	if a == nil || !mayFit(&a.Value.subtreeAvailability) {
		return true
	}
	pl.AddWorkUnits(1)
	return pl.walkIndex(a.Left, mayFit, visit) &&
		(!mayFit(&a.Value.nodeAvailability) || visit(a.Value.node)) &&
		pl.walkIndex(a.Right, mayFit, visit)
}

// computePriorityThreshold returns the lowest priority of an exclusive reservation that excludes
// the request. It returns math.MaxInt64 if the request may ignore such reservations.
func computePriorityThreshold(info *cache.RequestInfo) int64 {
	if info.IsDaemonSet || info.IsBorrowing || info.AwaitedApp != nil || info.IgnoresReservation != nil {
		return math.MaxInt64
	}
	return int64(info.Priority)
}

// visitFittingNodes visits, in index order, the nodes of s that may have size free for the
// request, until visit returns false.
func (pl *Placer) visitFittingNodes(
	s *NodeSet, size resource.Amounts, info *cache.RequestInfo, bestFit bool, visit func(*cache.Node) bool,
) {
	x := pl.getOrBuildIndex(s, size, bestFit)
	if x != nil {
		required, threshold := x.toIndexAmounts(size.At), computePriorityThreshold(info)
		pl.walkIndex(x.Root, func(r *resourceAvailability) bool {
			return r.usePriorityThreshold < threshold && r.freeAmounts.coversAmounts(&required)
		}, visit)
	}
}

// canFitPods reports whether count pods of the given size fit in the free resources of s. It runs
// no filters.
func (pl *Placer) canFitPods(s *NodeSet, size resource.Amounts, count int, info *cache.RequestInfo) bool {
	missing := int64(count)
	if slices.ContainsFunc(size, func(a resource.Amount) bool { return pl.cache.FreeResources.At(a.ID)/missing < a.Value }) {
		return false
	}
	pl.visitFittingNodes(s, size, info, false, func(n *cache.Node) bool {
		missing -= n.CountFittingPods(size, info)
		return missing > 0
	})
	return missing <= 0
}

type resourceWeight struct {
	id    resource.ID
	value float64
}

// computeNodeLoad returns the weighted mean utilization of n, over the weighted resources that n
// has:
//
//	sum(weight * used / capacity) / sum(weight)
func (pl *Placer) computeNodeLoad(n *cache.Node) float64 {
	sum, weights := 0.0, 0.0
	for _, w := range pl.resourceWeights {
		if capacity := n.Capacity.At(w.id); capacity > 0 {
			sum += w.value * float64(n.UsedResources.At(w.id)) / float64(capacity)
			weights += w.value
		}
	}
	if weights == 0 {
		return 0
	}
	return sum / weights
}

// ResetNodeOrder reloads the resource weights and discards all indexes. Call it when the policy or
// the options change.
func (pl *Placer) ResetNodeOrder() {
	pl.resourceWeights = []resourceWeight{{resource.CPUID, 1}, {resource.MemoryID, 1}}
	if configured := pl.cache.Policy.NodeWeights; configured != nil {
		pl.resourceWeights = nil
		for _, name := range slices.Sorted(maps.Keys(configured)) {
			pl.resourceWeights = append(pl.resourceWeights, resourceWeight{pl.cache.ResourceTable.ID(name), configured[name]})
		}
		slices.SortFunc(pl.resourceWeights, func(a, b resourceWeight) int { return cmp.Compare(a.id, b.id) })
	}
	pl.accelerators = map[resource.Name]bool{}
	for _, n := range pl.allNodes.Nodes {
		state := pl.nodeStates.At(n.Index)
		for _, a := range collections.DrainSlice(&state.indexNodes) {
			a.Value.index.nodeSet.indexes = nil
		}
	}
}

// findDominantResource returns the resource with the largest ratio of size to cluster capacity,
// and that ratio. It returns PodsID only if size has no other resource.
func (pl *Placer) findDominantResource(size resource.Amounts) (id resource.ID, share float64) {
	id = resource.PodsID
	for _, required := range size {
		current := float64(required.Value) / float64(max(pl.cache.Capacity.At(required.ID), 1))
		if current > share && required.ID != resource.PodsID {
			id, share = required.ID, current
		}
	}
	return id, share
}
