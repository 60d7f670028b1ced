package placement

import (
	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

const (
	// nodeSetFailureThreshold is the number of NodeFailure results after which findNode builds the
	// pod's NodeSet and restarts in it.
	nodeSetFailureThreshold = 8
	// An attempt scores up to scoredNodeBudget nodes over all its pods. After that, each pod scores at
	// most minScoredNodes, so that a large gang cannot block the event loop.
	scoredNodeBudget, minScoredNodes = 30_000, 32
)

// SearchOptions configures a node search.
type SearchOptions struct {
	NodeScope
	// IgnoresReservation, if set, returns true for the reservations that the search ignores.
	IgnoresReservation func(*cache.Reservation) bool
	// Pool, if set, is the node pool in which the request is searching for victims.
	Pool           *cache.Pool
	shouldSkipPool func(*cache.Pool) bool
	usesBestFit    bool
	excludedNodes  map[*cache.Node]bool
}

// PlacePod finds a node for p, reserves its claims and assigns it in tx. It reports whether it
// succeeded.
func (pl *Placer) PlacePod(tx *cache.Tx, p *cache.Pod, options SearchOptions, failure *AttemptFailure) bool {
	n, cycle := pl.findNodeInPools(p, options, failure)
	if n == nil {
		return false
	}
	filterFailure := cycle.ReserveClaims(n.Name)
	if filterFailure != nil {
		failure.recordFilterFailure(p, filterFailure)
		return false
	}
	tx.AssignPod(p, n)
	return true
}

// findNode returns the best-scoring node on which p fits and passes the filters, and the filter
// cycle that accepted it. Ties go to the node visited first. It returns nil if there is no such
// node.
func (pl *Placer) findNode(p *cache.Pod, options SearchOptions, failure *AttemptFailure) (*cache.Node, model.FilterCycle) {
	var (
		cycle            model.FilterCycle
		fitting          []*cache.Node
		nodeFailureCount int
	)
	info, set := p.RequestInfo(), pl.allNodes
	info.IgnoresReservation = options.IgnoresReservation
	if cached := pl.signatureFilters[p.Signature.NodeConstraintsDigest]; cached != nil {
		set = cached.nodeSet
	}
	visit := func(n *cache.Node) bool {
		isPoolSkipped := options.shouldSkipPool != nil && options.shouldSkipPool(n.Pool)
		if isPoolSkipped || n.CountFittingPods(p.NodeResources, &info) == 0 || options.excludedNodes[n] {
			return true
		}
		if cycle == nil {
			var filterFailure *model.FilterFailure
			cycle, filterFailure = pl.PreFilter(p)
			if filterFailure != nil {
				failure.recordFilterFailure(p, filterFailure)
				return false
			}
		}
		switch filterFailure := pl.FilterNode(p, cycle, n); {
		case filterFailure == nil && cycle.HasMaxScore(n.Name):
			fitting = append(fitting[:0], n)
			return false
		case filterFailure == nil:
			fitting = append(fitting, n)
			pl.scoredNodeCount++
			return pl.scoredNodeCount < scoredNodeBudget || len(fitting) < minScoredNodes
		case filterFailure.Kind == model.NodeFailure && set == pl.allNodes:
			nodeFailureCount++
		default:
			failure.recordFilterFailure(p, filterFailure)
		}
		return nodeFailureCount < nodeSetFailureThreshold
	}
	if options.Node == "" && !options.usesBestFit {
		pl.visitNodesByLeastFragmentation(pl.restrictToScope(set, options.NodeScope), p.NodeResources, &info, visit)
	} else if options.Node == "" {
		pl.visitFittingNodes(pl.restrictToScope(set, options.NodeScope), p.NodeResources, &info, true, visit)
	} else if only := pl.ListNodesInScope(options.NodeScope); only != nil {
		visit(only[0])
	}

	switch {
	case nodeFailureCount == nodeSetFailureThreshold:
		pl.FindFeasibleNodes(p)
		return pl.findNode(p, options, failure)
	case len(fitting) == 0:
		return nil, nil
	case len(fitting) == 1:
		return fitting[0], cycle
	}
	names := make([]string, len(fitting))
	for i, n := range fitting {
		names[i] = n.Name
	}
	return fitting[cycle.SelectBestNode(names)], cycle
}

// PreFilter starts a filter cycle for p. A missing gang member has no constraints.
func (pl *Placer) PreFilter(p *cache.Pod) (model.FilterCycle, *model.FilterFailure) {
	if p.IsMissingMember() {
		return model.NoopConstraints{}, nil
	}
	if p.Signature.DependsOnOtherPods {
		pl.cache.AddWorkUnits(len(pl.allNodes.Nodes))
	}
	return pl.cache.Constraints.PreFilter(p.UID)
}

var cordonedNodeFailure = &model.FilterFailure{Reason: "node(s) were unschedulable", Kind: model.NodeFailure}

// FilterNode rejects n if it is cordoned and p does not tolerate that, and otherwise runs the
// filters of cycle.
func (pl *Placer) FilterNode(p *cache.Pod, cycle model.FilterCycle, n *cache.Node) *model.FilterFailure {
	pl.AddWorkUnits(2)
	if n.IsCordoned && !p.ToleratesCordon {
		return cordonedNodeFailure
	}
	return cycle.FilterNode(n.Name)
}

// RunFilters returns a new filter cycle for p if n exists and passes its filters, and otherwise
// nil.
func (pl *Placer) RunFilters(p *cache.Pod, n *cache.Node) model.FilterCycle {
	if !n.Exists() {
		return nil
	}
	cycle, filterFailure := pl.PreFilter(p)
	if filterFailure != nil || pl.FilterNode(p, cycle, n) != nil {
		return nil
	}
	return cycle
}

// AssignPodIfFiltersPass assigns p to n in tx if n passes the filters and the claims of p can be
// reserved. The caller must check that p fits.
func (pl *Placer) AssignPodIfFiltersPass(tx *cache.Tx, p *cache.Pod, n *cache.Node) bool {
	cycle := pl.RunFilters(p, n)
	if cycle == nil || cycle.ReserveClaims(n.Name) != nil {
		return false
	}
	tx.AssignPod(p, n)
	return true
}

// RevalidateAssignments unassigns pods in tx and reassigns each to the same node if it passes the
// filters. It reports whether all were reassigned. Pod affinity and topology spread make the order
// significant, so it repeats until a pass makes no progress.
func (pl *Placer) RevalidateAssignments(tx *cache.Tx, pods []*cache.Pod) bool {
	originalNodes := make([]*cache.Node, len(pods))
	for i, p := range pods {
		originalNodes[i] = p.AssignedNode
		tx.AssignPod(p, nil)
	}
	for remaining := len(pods); remaining > 0; {
		before := remaining
		for i, p := range pods {
			if p.AssignedNode == nil && pl.AssignPodIfFiltersPass(tx, p, originalNodes[i]) {
				remaining--
			}
		}
		if remaining == before {
			return false
		}
	}
	return true
}

// ReportUnschedulable reports failure.PodsWithFilterFailure to Constraints if the attempt had a claim
// failure. That may deallocate devices, so call it only after a real scheduling attempt, not a
// query.
func (pl *Placer) ReportUnschedulable(failure *AttemptFailure) {
	for i := 0; failure.HasClaimFailure && i < len(failure.PodsWithFilterFailure); i++ {
		pl.cache.Constraints.ReportUnschedulable(failure.PodsWithFilterFailure[i].UID)
	}
}
