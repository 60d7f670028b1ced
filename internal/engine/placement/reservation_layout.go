package placement

import (
	"cmp"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// reservationLayout selects the nodes for a reservation. It simulates placing the request after
// all pods that can terminate have done so, and prefers the nodes on which most of each member's
// request is already free.
type reservationLayout struct {
	placer  *Placer
	request *Request
	scope   NodeScope
	// allowedNodes, if not nil, restricts the layout to these nodes.
	allowedNodes                         []*cache.Node
	waitsForLongRunningPods, usesBestFit bool
	// If plannedStart is set, only the pods that end by plannedStart.Expected count as terminated,
	// and resources that are in use now are preferred.
	plannedStart *cache.PlannedStart

	resourcesByNode map[*cache.Node]*resource.Vector
	poolCharge      resource.Vector // total pool charge of resourcesByNode
	exhaustedPools  []*cache.Pool   // pools without quota for the current pod set
	dependsOnClaims bool

	// The layout adds and removes pods in tx for Constraints only; it changes no usage totals. If
	// ignoresOtherPods is true, no member's filters depend on other pods, and this step is
	// skipped.
	ignoresOtherPods bool
	tx               *cache.Tx
	requestInfo      *cache.RequestInfo
	lender           model.LenderID
	candidateNodes   collections.Heap[candidateNode]
	// deferredNodes are the nodes that had an InterPodFailure. clearedNodes are those that
	// removeEndingPodsFromDeferredNodes has processed.
	deferredNodes []*cache.Node
	clearedNodes  map[*cache.Node]bool
	// excludedNodes are the nodes of earlier attempts that could not fit all members with affinity
	// to each other.
	excludedNodes map[*cache.Node]bool
	// nodesBySubgroup lists the nodes of the members that require peer pods, by Pod.Subgroup.
	nodesBySubgroup map[string][]*cache.Node
}

// candidateNode is a node on which the current member could be placed. The lowest deficit is
// preferred.
type candidateNode struct {
	node            *cache.Node
	resourceDeficit float64
	// isAlreadyReserved breaks ties in favor of the application's current reservation, which keeps
	// the layout stable.
	isAlreadyReserved bool
}

func (a candidateNode) less(b candidateNode) bool {
	if a.resourceDeficit != b.resourceDeficit || a.isAlreadyReserved != b.isAlreadyReserved {
		return cmp.Or(cmp.Compare(a.resourceDeficit, b.resourceDeficit), model.CompareBool(b.isAlreadyReserved, a.isAlreadyReserved)) < 0
	}
	return a.node.Name < b.node.Name
}

// tryLayout is one greedy attempt of computeLayout, without backtracking.
func (layout *reservationLayout) tryLayout(members []*cache.Pod) (nodeResources []cache.NodeResources, unplaced *cache.Pod) {
	layout.tx = layout.placer.cache.BeginTx()
	layout.requestInfo = layout.request.podSets[0].requestInfo()
	layout.lender = layout.placer.FindLenderID(layout.request)
	layout.candidateNodes.Less = candidateNode.less
	layout.resourcesByNode, layout.clearedNodes = map[*cache.Node]*resource.Vector{}, map[*cache.Node]bool{}
	defer layout.tx.RollbackToSavepoint(0)
	layout.ignoresOtherPods = !slices.ContainsFunc(layout.request.podSets, func(ps podSet) bool {
		return ps.Signature.DependsOnOtherPods ||
			!ps.IsMissingMember() && layout.placer.cache.Constraints.AntiAffinityHash(ps.UID) != model.Digest{}
	})
	for i, p := range members {
		if i == 0 || !HaveSameRequirements(members[i-1], p) {
			set := layout.placer.restrictToScope(layout.placer.FindFeasibleNodes(p), layout.scope)
			layout.candidateNodes.Items, layout.deferredNodes, layout.exhaustedPools = layout.candidateNodes.Items[:0], nil, nil
			if layout.allowedNodes == nil {
				layout.addCandidates(p, set.Nodes)
			} else {
				nodes := slices.DeleteFunc(slices.Clone(layout.allowedNodes), func(n *cache.Node) bool { return !set.ContainsNode(n) })
				layout.addCandidates(p, nodes)
			}
		}
		// A deferred node may pass the filters now that more members are placed, or else once its
		// terminable pods are removed.
		isPlaced := layout.placeMember(p) ||
			layout.retryDeferredNodes(p) && layout.placeMember(p) ||
			layout.removeEndingPodsFromDeferredNodes() && layout.retryDeferredNodes(p) && layout.placeMember(p)
		if !isPlaced {
			return nil, p
		}
	}
	for n, resources := range layout.resourcesByNode {
		nodeResources = append(nodeResources, cache.NodeResources{Node: n, Resources: resources.Amounts()})
	}
	slices.SortFunc(nodeResources, func(a, b cache.NodeResources) int { return a.Node.Index - b.Node.Index })
	return nodeResources, nil
}

func (layout *reservationLayout) addCandidates(p *cache.Pod, nodes []*cache.Node) {
	layout.placer.AddWorkUnits(len(nodes))
	for _, n := range nodes {
		if candidate, ok := layout.evaluateNode(p, n); ok {
			layout.candidateNodes.Items = append(layout.candidateNodes.Items, candidate)
		}
	}
	layout.candidateNodes.Init()
}

func (layout *reservationLayout) retryDeferredNodes(p *cache.Pod) bool {
	layout.addCandidates(p, collections.DrainSlice(&layout.deferredNodes))
	return !layout.candidateNodes.IsEmpty()
}

// evaluateNode returns n as a candidate for p, or false if p would not fit on n even after the
// expected terminations. Unless usesBestFit is set, nodes that lack pool quota now, or that an earlier
// request has reserved, get a penalty.
func (layout *reservationLayout) evaluateNode(p *cache.Pod, n *cache.Node) (candidateNode, bool) {
	if layout.excludedNodes[n] {
		return candidateNode{}, false
	}
	assigned := cmp.Or(layout.resourcesByNode[n], &resource.Vector{})
	// The resources of the request's own borrowers count as free, because it may evict them.
	recallable, recallableLongRunning := n.SumRecallable(layout.lender)
	retained := selectUnreleasableUsage(n, layout.waitsForLongRunningPods)
	if layout.plannedStart != nil {
		retained = &resource.Vector{}
		for _, other := range n.Pods {
			if !layout.isExpectedToTerminate(other) {
				retained.Add(other.NodeResources, 1)
			}
		}
	} else if layout.lender != "" && !layout.waitsForLongRunningPods {
		retained = new(retained.Clone())
		retained.Add(recallableLongRunning.Amounts(), -1)
	}
	maxFree := func(id resource.ID) int64 {
		return n.Capacity.At(id) - resource.SaturatingAdd(retained.At(id), assigned.At(id))
	}
	if computeRelativeDeficit(p.NodeResources, maxFree) > 0 {
		return candidateNode{}, false
	}
	freeNow := func(id resource.ID) int64 { return max(n.FreeAmount(id)+recallable.At(id), 0) - assigned.At(id) }
	candidate := candidateNode{node: n, resourceDeficit: computeRelativeDeficit(p.NodeResources, freeNow)}
	candidate.isAlreadyReserved = slices.ContainsFunc(n.Reservations, func(res cache.ReservedResources) bool { return res.Owner == p.App })
	switch {
	case layout.usesBestFit:
		id, _ := layout.placer.findDominantResource(p.NodeResources)
		candidate.resourceDeficit = float64(maxFree(id)) / float64(max(p.NodeResources.At(id), 1))
	case layout.plannedStart != nil:
		candidate.resourceDeficit = -candidate.resourceDeficit
	case n.HasReservationAgainst(layout.requestInfo, cache.QueueOrderReservationKind) || n.IsExclusivelyReservedAgainst(layout.requestInfo):
		candidate.resourceDeficit += float64(len(p.NodeResources))
	}
	fitsEventually, fitsNow := layout.checkPoolQuota(p, n.Pool)
	if !fitsEventually {
		return candidateNode{}, false
	}
	if !fitsNow && !layout.usesBestFit {
		candidate.resourceDeficit += float64(2 * len(p.NodeResources))
	}
	return candidate, true
}

func (layout *reservationLayout) isExpectedToTerminate(p *cache.Pod) bool {
	if layout.plannedStart != nil {
		return layout.plannedStart.EstimatePodEnd(p, cache.ToUnixNanos(layout.placer.cache.Now)) <= layout.plannedStart.ExpectedStartTime
	}
	return !p.NeverTerminates() && (layout.waitsForLongRunningPods || !p.IsLongRunning || p.IsRecallableBy(layout.lender))
}

func (layout *reservationLayout) placeMember(p *cache.Pod) bool {
	layout.removeExhaustedPools(p)
	if layout.candidateNodes.IsEmpty() {
		return false
	}
	if layout.ignoresOtherPods {
		layout.assignMember(p, layout.candidateNodes.Pop().node)
		return true
	}
	cycle, filterFailure := layout.placer.PreFilter(p)
	if filterFailure != nil {
		layout.dependsOnClaims = layout.dependsOnClaims || filterFailure.Kind != model.NodeFailure
		return false
	}
	for !layout.candidateNodes.IsEmpty() {
		n := layout.candidateNodes.Pop().node
		switch filterFailure := layout.placer.FilterNode(p, cycle, n); {
		case filterFailure == nil:
			layout.assignMember(p, n)
			return true
		case filterFailure.Kind == model.InterPodFailure:
			layout.deferredNodes = append(layout.deferredNodes, n)
		case filterFailure.Kind == model.ClaimFailure:
			layout.dependsOnClaims = true
		}
	}
	return false
}

func (layout *reservationLayout) assignMember(p *cache.Pod, n *cache.Node) {
	if layout.resourcesByNode[n] == nil {
		layout.resourcesByNode[n] = &resource.Vector{}
	}
	layout.resourcesByNode[n].Add(p.NodeResources, 1)
	layout.poolCharge.Add(p.App.ComputePoolCharge(n.Pool, p.Charge), 1)
	if p.Signature.RequiresPeerPods {
		layout.nodesBySubgroup[p.Subgroup] = append(layout.nodesBySubgroup[p.Subgroup], n)
	}
	if next, ok := layout.evaluateNode(p, n); ok {
		layout.candidateNodes.Push(next)
	}
	if !p.IsMissingMember() && !layout.ignoresOtherPods {
		layout.tx.AddToConstraints(p, n)
	}
}

// removeEndingPodsFromDeferredNodes removes from Constraints the other applications' pods on deferredNodes that
// are expected to terminate. It reports whether it removed any.
func (layout *reservationLayout) removeEndingPodsFromDeferredNodes() bool {
	before := layout.tx.Savepoint()
	for _, n := range layout.deferredNodes {
		for _, p := range n.Pods {
			if !layout.clearedNodes[n] && p.App != layout.request.App && p.State == cache.PodStatePlaced && layout.isExpectedToTerminate(p) {
				layout.tx.RemoveFromConstraints(p)
			}
		}
		layout.clearedNodes[n] = true
	}
	return layout.tx.Savepoint() > before
}
