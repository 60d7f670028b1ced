package placement

import (
	"math"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Nodes with accelerators are tried in order of how much the pod increases their expected number
// of stranded accelerators: fragmentation gradient descent, from Weng et al., "Beware of
// Fragmentation", USENIX ATC 2023. That order depends on the pod, so no index can store it.
// Adjacent nodes in an index have similar free resources, however, so a subtree's freeRange gives
// a tight lower bound on the increase, and a best-first search expands few subtrees.

// freeResourceRange bounds the free accelerators, CPU and memory of one node or of all nodes in a subtree.
type freeResourceRange struct {
	accelerator                        resource.ID // may be noAccelerator or mixedAccelerators
	minFreeResources, maxFreeResources acceleratorRequest
}

const (
	noAccelerator     resource.ID = 0
	mixedAccelerators resource.ID = -1
)

func (s *freeResourceRange) mergeRange(other *freeResourceRange) {
	if s.accelerator != other.accelerator {
		s.accelerator = mixedAccelerators
	} else if s.accelerator != noAccelerator {
		s.minFreeResources, s.maxFreeResources = s.minFreeResources.computeMinimum(other.minFreeResources), s.maxFreeResources.computeMaximum(other.maxFreeResources)
	}
}

// searchCandidate is an entry of the best-first search: an unexpanded subtree, or only its root if
// isSingleNode is true.
type searchCandidate struct {
	*treeNode
	fragmentationDelta float64
	isSingleNode       bool
}

// less orders candidates by fragmentationDelta, then by index order. Candidates are disjoint
// ranges of the index, so comparing their roots is enough.
func (a searchCandidate) less(b searchCandidate) bool {
	if a.fragmentationDelta != b.fragmentationDelta {
		return a.fragmentationDelta < b.fragmentationDelta
	}
	return a.Value.less(&b.Value)
}

// visitNodesByLeastFragmentation is like visitFittingNodes, but visits the nodes in order of increasing
// fragmentation delta.
func (pl *Placer) visitNodesByLeastFragmentation(s *NodeSet, size resource.Amounts, info *cache.RequestInfo, visit func(*cache.Node) bool) {
	x := pl.getOrBuildIndex(s, size, false)
	if x == nil {
		return
	}
	required, threshold := x.toIndexAmounts(size.At), computePriorityThreshold(info)
	mayFit := func(r *resourceAvailability) bool {
		return r.usePriorityThreshold < threshold && r.freeAmounts.coversAmounts(&required)
	}
	if x.Root == nil || x.Root.Value.freeRange.accelerator == noAccelerator {
		pl.walkIndex(x.Root, mayFit, visit)
		return
	}
	candidates := collections.Heap[searchCandidate]{Items: collections.DrainSlice(&pl.candidateBuffer), Less: searchCandidate.less}
	defer func() { pl.candidateBuffer = candidates.Items[:0] }()
	pushCandidate := func(a *treeNode, isSingleNode bool, bounds *freeResourceRange) {
		delta := math.Inf(-1)
		if id := bounds.accelerator; id > noAccelerator {
			delta = pl.requestHistograms.At(int(id)).computeFragmentationDelta(newAcceleratorRequest(id, size.At), bounds.minFreeResources, bounds.maxFreeResources)
		}
		candidates.Push(searchCandidate{a, delta, isSingleNode})
	}
	pushSubtree := func(a *treeNode) {
		if a != nil && mayFit(&a.Value.subtreeAvailability) {
			pushCandidate(a, false, &a.Value.freeRange)
		}
	}
	for pushSubtree(x.Root); !candidates.IsEmpty(); {
		a := candidates.Pop()
		switch bounds := &a.Value.freeRange; {
		case a.isSingleNode:
			if !visit(a.Value.node) {
				return
			}
		case bounds.accelerator != mixedAccelerators && bounds.minFreeResources == bounds.maxFreeResources:
			if !pl.walkIndex(a.treeNode, mayFit, visit) {
				return
			}
		default:
			pl.AddWorkUnits(1)
			if mayFit(&a.Value.nodeAvailability) {
				pushCandidate(a.treeNode, true, &freeResourceRange{a.Value.accelerator, a.Value.freeResources, a.Value.freeResources})
			}
			pushSubtree(a.Left)
			pushSubtree(a.Right)
		}
	}
}

// findIndexAccelerator returns the accelerator by which x orders n, or noAccelerator.
func (pl *Placer) findIndexAccelerator(x *nodeIndex, n *cache.Node) resource.ID {
	for id := range n.Capacity.All() {
		if (!x.usesBestFit || id == x.extraResource) && pl.isAcceleratorOnNode(n, id) {
			return id
		}
	}
	return noAccelerator
}

// isAcceleratorOnNode reports whether resource id is a bin-packed accelerator on n. A device class
// is also recognized by the name of its driver.
func (pl *Placer) isAcceleratorOnNode(n *cache.Node, id resource.ID) bool {
	if !pl.shouldBinPack(id) {
		return false
	}
	driver := n.Drivers[pl.cache.ResourceTable.Name(id)]
	return pl.isAccelerator(pl.cache.ResourceTable.Name(id)) || driver != "" && pl.isAccelerator(resource.Name(driver+"/"))
}

// shouldBinPack reports whether pods that request resource id prefer the node with the least of it
// free.
func (pl *Placer) shouldBinPack(id resource.ID) bool {
	c := pl.cache
	if id < resource.CommonIDCount || c.Options.IsAccelerator == nil || c.Policy.NodeWeights != nil {
		return false
	}
	name := c.ResourceTable.Name(id)
	return name.IsDeviceClass() || pl.isAccelerator(name)
}

// isAccelerator memoizes Options.IsAccelerator.
func (pl *Placer) isAccelerator(name resource.Name) bool {
	result, found := pl.accelerators[name]
	if !found {
		result = pl.cache.Options.IsAccelerator(name)
		pl.accelerators[name] = result
	}
	return result
}
