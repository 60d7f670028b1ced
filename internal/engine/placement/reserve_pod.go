package placement

import (
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// A single pod that smaller pods could starve reserves node resources or quota as a gang does:
// immediately against pods of lower priority, and after ReservationDelay against all pods later in
// scheduling order. It reserves only where part of its request is free, so a backlog of
// equal-sized pods makes no reservations.

// ReservationDelay is the age from which a single pod's reservation also applies to pods of the
// same priority.
const ReservationDelay = 5 * time.Minute

// reserveForPod updates the queue-order reservation of r or its oldest equivalent pod. It reports
// whether that pod has gained or lost a reservation.
func (pl *Placer) reserveForPod(r *Request, failure *AttemptFailure) bool {
	c := pl.cache
	eligible := r.FindRequestWithMinAge(c.Now, ReservationDelay, failure)
	if eligible != nil {
		r, failure.isPastReservationDelay = eligible, true
	}
	p, info := r.Pods[0], r.RequestInfo()
	hadReservation := p.Reservation != nil
	failure.canReserveForPod = !info.IgnoresNodeReservations && ComputePodScope(p) == NodeScope{}
	if !failure.canReserveForPod || !failure.isPastReservationDelay && p.Priority <= c.LowestPriority() {
		c.RemoveReservation(p.Reservation)
		return hadReservation
	}
	res := &cache.Reservation{
		Owner: p.App, Pods: []*cache.Pod{p}, Quota: p.Charge, BlocksOnlyLowerPriority: !failure.isPastReservationDelay,
	}
	var planned cache.PlannedStart
	waitsForLongRunning := pl.waitsForLongRunningPods(r, failure)
	set := pl.FindFeasibleNodes(p)
	switch {
	case !canQuotaBecomeAvailable(r, waitsForLongRunning):
		failure.canReserveForPod = false
		failure.WaitsForNodeGeneration, failure.WaitsForLongRunningGeneration = true, !waitsForLongRunning
	case mustReserveQuotaOnly(r, failure):
		hasQuotaToReserve := hadReservation || hasPartialQuota(failure.ExceededAccount, p.Charge, info)
		if hasQuotaToReserve && !r.App.IsBlockedByMaxApps() && isWithinReservationDepth(failure.ExceededAccount.Reservations, info) {
			failure.canReserveForPod = pl.hasLargeEnoughNode(set, p, func(n *cache.Node) bool {
				return n.HasFreeResourcesWithUsage(selectUnreleasableUsage(n, waitsForLongRunning), p.NodeResources)
			})
			if failure.canReserveForPod {
				res.Accounts, planned = []*cache.Account{failure.ExceededAccount}, pl.planQuotaStart(r, failure)
			}
			failure.WaitsForNodeGeneration = !failure.canReserveForPod
			failure.WaitsForLongRunningGeneration = !failure.canReserveForPod && !waitsForLongRunning
		}
	case isWithinReservationDepth(set.reservations, info):
		res.Nodes, planned = pl.selectReservationNode(r, set, waitsForLongRunning, failure)
	}
	pl.applyReservation(r, res, planned, failure)
	return hadReservation != (p.Reservation != nil)
}

// selectReservationNode selects the node to reserve for the single pod r. The candidates are its
// currently reserved node and a few nodes with a partial fit. If there is a candidate, a planned
// start may use any node of a small set.
func (pl *Placer) selectReservationNode(
	r *Request, set *NodeSet, waitsForLongRunning bool, failure *AttemptFailure,
) ([]cache.NodeResources, cache.PlannedStart) {
	const maxNodes = 8
	p, info, candidates := r.Pods[0], r.RequestInfo(), []*cache.Node{}
	addCandidate := func(n *cache.Node) bool {
		isReservable := n.Exists() && set.ContainsNode(n) && hasPartialFit(n, p.NodeResources) && isNodeReservable(n, p.NodeResources, info, waitsForLongRunning)
		if isReservable && !slices.Contains(candidates, n) {
			candidates = append(candidates, n)
		}
		return len(candidates) < maxNodes
	}
	for _, n := range pl.freedNodes[max(len(pl.freedNodes)-maxNodes/2, 0):] {
		addCandidate(n)
	}
	pl.visitPartialFitNodes(set, p.NodeResources, info, addCandidate)
	if p.Reservation != nil && len(p.Reservation.Nodes) > 0 {
		n := p.Reservation.Nodes[0].Node
		if n.Exists() && isNodeReservable(n, p.NodeResources, info, waitsForLongRunning) && !slices.Contains(candidates, n) {
			candidates = append(candidates, n)
		}
	}
	if len(candidates) > 0 && pl.isBackfillEnabled(r) {
		searchNodes := candidates
		if len(set.Nodes) <= maxFullSearchNodes {
			searchNodes = nil
		}
		nodeResources, planned := pl.planReservation(r, searchNodes, failure)
		if planned.HasStartTime() {
			return nodeResources, planned
		}
	}
	layout := &reservationLayout{placer: pl, request: r, allowedNodes: candidates, waitsForLongRunningPods: waitsForLongRunning}
	nodeResources, _ := layout.computeLayout(r.Pods)
	return nodeResources, cache.PlannedStart{}
}

// hasPartialFit reports whether n has a positive free amount of every resource in size.
func hasPartialFit(n *cache.Node, size resource.Amounts) bool {
	return !slices.ContainsFunc(size, func(a resource.Amount) bool { return n.FreeAmount(a.ID) <= 0 })
}

// hasPartialQuota reports whether acc has some free, unreserved quota for every limited resource
// in charge.
func hasPartialQuota(acc *cache.Account, charge resource.Amounts, info *cache.RequestInfo) bool {
	reserved := acc.ReservedQuota(info)
	return !slices.ContainsFunc(acc.MaxResources, func(limit resource.Amount) bool {
		return charge.At(limit.ID) > 0 && acc.UsedResources.At(limit.ID) >= limit.Value-reserved.At(limit.ID)
	})
}

// visitPartialFitNodes visits the nodes of set that may satisfy hasPartialFit and isNodeReservable. It
// stops and returns false as soon as visit returns false.
func (pl *Placer) visitPartialFitNodes(
	set *NodeSet, size resource.Amounts, info *cache.RequestInfo, visit func(*cache.Node) bool,
) (completed bool) {
	x := pl.getOrBuildIndex(set, size, false)
	if x == nil {
		return true
	}
	required, threshold := x.toIndexAmounts(size.At), computePriorityThreshold(info)
	minimum := x.toIndexAmounts(func(id resource.ID) int64 { return min(size.At(id), 1) })
	return pl.walkIndex(x.Root, func(r *resourceAvailability) bool {
		return r.reservePriorityThreshold < threshold && r.maxFreeAmounts.coversAmounts(&required) && r.freeAmounts.coversAmounts(&minimum)
	}, visit)
}

// hasLargeEnoughNode reports whether predicate holds for a node of set whose maxFreeAmounts covers
// p.Size.
func (pl *Placer) hasLargeEnoughNode(set *NodeSet, p *cache.Pod, predicate func(*cache.Node) bool) bool {
	x := pl.getOrBuildIndex(set, p.NodeResources, false)
	if x == nil {
		return false
	}
	required := x.toIndexAmounts(p.NodeResources.At)
	isLargeEnough := func(r *resourceAvailability) bool { return r.maxFreeAmounts.coversAmounts(&required) }
	return !pl.walkIndex(x.Root, isLargeEnough, func(n *cache.Node) bool { return !predicate(n) })
}

// mayReserveForPod reports whether reserveForPod may find a node to reserve because of freed.
func (pl *Placer) mayReserveForPod(key *WaitKey, requirement *Requirement, info *cache.RequestInfo, freed *FreedResources) bool {
	if !pl.isEligibleForPodReservation(key, requirement) || !isWithinReservationDepth(key.Nodes.reservations, info) {
		return false
	}
	size := requirement.Size()
	isUnreservable := func(n *cache.Node) bool {
		return !n.Exists() || !hasPartialFit(n, size) || !isNodeReservable(n, size, info, key.waitsForLongRunningPods)
	}
	return slices.ContainsFunc(freed.Nodes, func(n *cache.Node) bool { return !isUnreservable(n) }) ||
		freed.IncludesAllNodes && !pl.visitPartialFitNodes(key.Nodes, size, info, isUnreservable)
}

func (pl *Placer) isEligibleForPodReservation(key *WaitKey, requirement *Requirement) bool {
	return key.canReserveForPod && (key.isPastReservationDelay || requirement.Priority > pl.cache.LowestPriority())
}
