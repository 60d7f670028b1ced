package placement

import (
	"math"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// A pending gang reserves resources as they become free, so that small pods cannot starve it.

// maxReservationDepth bounds the reservations in one NodeSet or account, and so the cost of
// handling a freed node. Later requests make their reservations as they advance in the scheduling
// queue.
const maxReservationDepth = 16

// gangReservationState is the state that a gang's Request keeps between scheduling attempts.
type gangReservationState struct {
	// targetNodes is the gang's layout. The gang reserves those of the nodes that no earlier
	// request has reserved.
	targetNodes []cache.NodeResources
	// These are the values of Placer.freedNodeSequenceNumber when targetNodes was selected, when the planned
	// start was computed, and when no topology domain had enough free resources.
	targetSelectionSequenceNumber, plannedStartSequenceNumber, domainFailureSequenceNumber int
	feasibility                                                                            Feasibility
	// wasInfeasible is true if the gang has been infeasible since it last reserved nodes.
	wasInfeasible bool
	// nextSuspensionCheckAt is the earliest time at which updateSuspension computes the cost again.
	nextSuspensionCheckAt time.Time

	// observedReleaseCount is the ReleaseCount of blockingAccount when that account first rejected
	// the gang.
	blockingAccount      *cache.Account
	observedReleaseCount uint64
}

// Feasibility is the result of checking whether a gang would fit once all pods that can terminate
// have done so.
type Feasibility struct {
	IsFeasible bool
	// DependsOnClaims is true if a volume or device claim was rejected, which may change without a
	// node change.
	DependsOnClaims bool
	validityKey     feasibilityKey
}

// feasibilityKey is the state for which a Feasibility is valid. The zero key never matches the
// current one.
type feasibilityKey struct {
	nodeGeneration, longRunningGeneration uint64
	isValid, waitsForLongRunningPods      bool
}

func (pl *Placer) computeFeasibilityKey(waitsForLongRunning bool) feasibilityKey {
	key := feasibilityKey{nodeGeneration: pl.cache.NodeGeneration, isValid: true, waitsForLongRunningPods: waitsForLongRunning}
	if !waitsForLongRunning {
		key.longRunningGeneration = pl.cache.LongRunningGeneration
	}
	return key
}

// reserveForGang updates the reservation of the gang r: quota only while an account lacks quota,
// and otherwise nodes and quota.
func (pl *Placer) reserveForGang(r *Request, failure *AttemptFailure) {
	g, info := r.Gang, r.podSets[0].requestInfo()
	set := pl.FindFeasibleNodes(r.podSets[0].Pod)
	res, planned := &cache.Reservation{Owner: r.App, Quota: r.Charge}, cache.PlannedStart{}
	failure.reservationStatus = mayReserve
	waitsForLongRunning := pl.waitsForLongRunningPods(r, failure)
	switch {
	case r.UnreadyMember != nil:
		failure.reservationStatus = cannotReserve
	case !canQuotaBecomeAvailable(r, waitsForLongRunning):
		failure.markInfeasible(waitsForLongRunning)
	case mustReserveQuotaOnly(r, failure):
		// Reserve quota in the exceeded account, and no nodes. The reservation starts immediately
		// if its planned start allows backfill, and otherwise when the account first releases
		// quota.
		if r.blockingAccount != failure.ExceededAccount {
			r.blockingAccount, r.observedReleaseCount = failure.ExceededAccount, failure.ExceededAccount.ReleaseCount
		}
		hasFreeQuota := hasPartialQuota(failure.ExceededAccount, r.Charge, info)
		hadReservation := g.Reservation != nil && slices.Contains(g.Reservation.Accounts, failure.ExceededAccount)
		if r.App.IsBlockedByMaxApps() {
			failure.ExceededAccount = r.App.FindFirstExceededAccount(nil, info)
		} else if (hasFreeQuota || hadReservation) && isWithinReservationDepth(failure.ExceededAccount.Reservations, info) {
			quotaStart := pl.planQuotaStart(r, failure)
			allowsBackfill := quotaStart.ExpectedStartTime > cache.ToUnixNanos(pl.cache.Now)
			hasReleasedQuota := failure.ExceededAccount.ReleaseCount != r.observedReleaseCount
			if (hadReservation || allowsBackfill || hasReleasedQuota) && pl.updateFeasibility(r, waitsForLongRunning, failure) {
				res.Accounts, planned = []*cache.Account{failure.ExceededAccount}, quotaStart
			}
		}
	case isWithinReservationDepth(set.reservations, info):
		res.Nodes, planned = pl.replanReservation(r, failure)
		if planned.HasStartTime() {
			r.feasibility = Feasibility{}
			break
		}
		pl.updateTargetNodes(r, waitsForLongRunning)
		if pl.updateFeasibility(r, waitsForLongRunning, failure) {
			res.Nodes = slices.DeleteFunc(slices.Clone(r.targetNodes), func(target cache.NodeResources) bool {
				return target.Node.HasReservationAgainst(info, cache.QueueOrderReservationKind)
			})
		}
	}
	if r.wasInfeasible && len(res.Nodes) > 0 {
		r.wasInfeasible = false
		if pl.removeOutOfOrderReservations(r, res) {
			// The nodes of those reservations were excluded from the planned start.
			pl.reserveForGang(r, failure)
			return
		}
	}
	pl.applyReservation(r, res, planned, failure)
}

// markInfeasible records that the request reserves nothing until a node or its unreleasable usage changes.
func (failure *AttemptFailure) markInfeasible(waitsForLongRunning bool) {
	failure.reservationStatus = cannotReserve
	failure.WaitsForNodeGeneration, failure.WaitsForLongRunningGeneration = true, !waitsForLongRunning
}

// planQuotaStart returns the planned start of r, considering only the quota of
// failure.ExceededAccount.
func (pl *Placer) planQuotaStart(r *Request, failure *AttemptFailure) cache.PlannedStart {
	if !pl.isBackfillEnabled(r) {
		return cache.PlannedStart{}
	}
	computeStart := func(end endTimeFunc) cache.UnixNanos {
		return pl.findEarliestQuotaFitTime(r, failure.ExceededAccount, end)
	}
	return pl.computePlannedStart(r, computeStart, failure)
}

// replanReservation is an incremental planReservation. With more than maxFullSearchNodes nodes, it
// first searches only the reserved and newly freed nodes, and searches all nodes only if the
// result is worse than the current plan.
func (pl *Placer) replanReservation(r *Request, failure *AttemptFailure) ([]cache.NodeResources, cache.PlannedStart) {
	if !pl.isBackfillEnabled(r) {
		return nil, cache.PlannedStart{}
	}
	res, freedNodes := r.Gang.Reservation, pl.listNodesFreedSince(r.plannedStartSequenceNumber)
	r.plannedStartSequenceNumber = pl.freedNodeSequenceNumber
	hasValidNodes := res != nil && len(res.Nodes) > 0 && !res.IsStale
	if hasValidNodes && freedNodes != nil && len(pl.FindRequestNodeSet(r).Nodes) > maxFullSearchNodes {
		candidates := slices.Clone(freedNodes)
		for _, target := range res.Nodes {
			candidates = append(candidates, target.Node)
		}
		slices.SortFunc(candidates, func(a, b *cache.Node) int { return a.Index - b.Index })
		nodeResources, planned := pl.planReservation(r, slices.Compact(candidates), failure)
		isNoLater := planned.HasStartTime() == res.HasStartTime() && planned.ExpectedStartTime <= res.ExpectedStartTime
		gainsStartTime := planned.HasStartTime() && !res.HasStartTime()
		if isNoLater || gainsStartTime {
			return nodeResources, planned
		}
	}
	return pl.planReservation(r, nil, failure)
}

// canQuotaBecomeAvailable reports whether r would be within the quota of all its accounts once all
// pods that can terminate have done so.
func canQuotaBecomeAvailable(r *Request, waitsForLongRunning bool) bool {
	return !slices.ContainsFunc(r.App.Accounts, func(acc *cache.Account) bool {
		unreleasable := &acc.LongRunningUsage
		if waitsForLongRunning {
			unreleasable = &acc.PermanentUsage
		}
		_, exceeded := acc.FindExceededLimit(r.Charge, unreleasable.At)
		return exceeded
	})
}

// isWithinReservationDepth reports whether fewer than maxReservationDepth of reservations apply to
// the request, and none of those has a planned start. A later reservation would block the
// resources that a reservation with a planned start leaves for backfill.
func isWithinReservationDepth(reservations []*cache.Reservation, info *cache.RequestInfo) bool {
	aheadCount := 0
	for _, res := range reservations {
		if !res.IsRemoved && res.AppliesToRequest(info) {
			aheadCount++
			if res.HasStartTime() {
				return false
			}
		}
	}
	return aheadCount < maxReservationDepth
}

// updateFeasibility reports whether r would fit once all pods that can terminate have done so. If
// not, it sets failure so that r reserves nothing and is retried when Cache.NodeGeneration
// changes.
func (pl *Placer) updateFeasibility(r *Request, waitsForLongRunning bool, failure *AttemptFailure) bool {
	// The key does not cover claims, or the peer pods that a member's affinity requires.
	hasUntrackedInputs := r.feasibility.DependsOnClaims && !r.feasibility.IsFeasible || failure.RequiresPeerPods
	if r.feasibility.validityKey != pl.computeFeasibilityKey(waitsForLongRunning) || hasUntrackedInputs {
		r.targetNodes, r.feasibility = pl.selectTargetNodes(r, waitsForLongRunning, nil)
		r.targetSelectionSequenceNumber = pl.freedNodeSequenceNumber
	}
	if !r.feasibility.IsFeasible {
		r.wasInfeasible = true
		failure.markInfeasible(waitsForLongRunning)
		if r.feasibility.DependsOnClaims {
			failure.recordFilterFailure(r.Pods[0], &model.FilterFailure{Kind: model.ClaimFailure})
		}
	}
	return r.feasibility.IsFeasible
}

// CheckFeasibility returns the feasibility of the gang r, assuming that long-running pods
// terminate. It does not modify r.
func (pl *Placer) CheckFeasibility(r *Request) Feasibility {
	if r.feasibility.validityKey == pl.computeFeasibilityKey(true) {
		return r.feasibility
	}
	_, feasibility := pl.selectTargetNodes(r, true, nil)
	return feasibility
}

// updateTargetNodes moves r.targetNodes to nodes freed since the last selection, if that lowers
// the deficit. If an incremental update is impossible, it clears r.feasibility so that
// updateFeasibility selects the nodes again.
func (pl *Placer) updateTargetNodes(r *Request, waitsForLongRunning bool) {
	freedNodes := pl.listNodesFreedSince(r.targetSelectionSequenceNumber)
	switch res := r.Gang.Reservation; {
	case !r.feasibility.IsFeasible:
	case res == nil || len(res.Nodes) == 0 || res.IsStale,
		freedNodes == nil || r.feasibility.validityKey.waitsForLongRunningPods != waitsForLongRunning:
		r.feasibility = Feasibility{}
	default:
		betterNodes, _ := pl.selectTargetNodes(r, waitsForLongRunning, freedNodes)
		if betterNodes != nil {
			r.targetNodes = betterNodes
		}
		// Any relevant change to the reserved nodes would have set res.Stale, so the feasibility
		// is still valid.
		r.targetSelectionSequenceNumber, r.feasibility.validityKey = pl.freedNodeSequenceNumber, pl.computeFeasibilityKey(waitsForLongRunning)
	}
}

// RecordFreedNode records that resources on n were released by a pod or a reservation.
func (pl *Placer) RecordFreedNode(n *cache.Node) {
	if retainedCount := len(pl.allNodes.Nodes) + 16; len(pl.freedNodes) >= 2*retainedCount {
		pl.freedNodes = slices.Delete(pl.freedNodes, 0, len(pl.freedNodes)-retainedCount)
	}
	pl.freedNodeSequenceNumber, pl.freedNodes = pl.freedNodeSequenceNumber+1, append(pl.freedNodes, n)
}

// listNodesFreedSince returns the nodes recorded since Placer.freedNodeSequenceNumber had the value freedNodeSequenceNumber, or
// nil if some of those records were discarded.
func (pl *Placer) listNodesFreedSince(freedSeq int) []*cache.Node {
	if newCount := pl.freedNodeSequenceNumber - freedSeq; newCount <= len(pl.freedNodes) {
		return pl.freedNodes[len(pl.freedNodes)-newCount:]
	}
	return nil
}

// selectTargetNodes returns the layout with the smallest deficit for the gang r. If freedNodes is
// not nil, it searches only those nodes and the current targets, or the domains of freedNodes if
// the topology is required, and returns nil unless it improves on r.targetNodes.
func (pl *Placer) selectTargetNodes(
	r *Request, waitsForLongRunning bool, freedNodes []*cache.Node,
) (best []cache.NodeResources, feasibility Feasibility) {
	feasibility.validityKey = pl.computeFeasibilityKey(waitsForLongRunning)
	minDeficit, candidates := math.Inf(1), []*cache.Node(nil)
	if freedNodes != nil {
		candidates = slices.DeleteFunc(slices.Clone(freedNodes), func(n *cache.Node) bool { return !n.Exists() })
		if len(candidates) == 0 {
			return nil, feasibility
		}
		minDeficit = pl.computeLayoutDeficit(r, r.targetNodes)
	}
	tryScope := func(scope NodeScope, candidates []*cache.Node) {
		pl.TryMemberOrders(r.Pods, func(order []*cache.Pod, bestFit bool) *cache.Pod {
			layout := &reservationLayout{
				placer: pl, request: r, scope: scope, allowedNodes: candidates,
				waitsForLongRunningPods: waitsForLongRunning, usesBestFit: bestFit,
			}
			nodeResources, unplaced := layout.computeLayout(order)
			feasibility.DependsOnClaims = feasibility.DependsOnClaims || layout.dependsOnClaims
			if unplaced == nil {
				if deficit := pl.computeLayoutDeficit(r, nodeResources); deficit < minDeficit-1e-9 {
					best, minDeficit, feasibility.IsFeasible = nodeResources, deficit, true
				}
			}
			return unplaced
		})
	}
	if !r.Gang.IsTopologyRequired {
		if candidates != nil {
			for _, target := range r.targetNodes {
				candidates = append(candidates, target.Node)
			}
			slices.SortFunc(candidates, func(a, b *cache.Node) int { return a.Index - b.Index })
		}
		tryScope(NodeScope{}, slices.Compact(candidates))
		return best, feasibility
	}
	// The deficit of a domain's total free resources is a lower bound on the deficit of any layout
	// in that domain.
	type domainBound struct {
		domain     *NodeSet
		minDeficit float64
	}
	domains := collections.Heap[domainBound]{Less: func(a, b domainBound) bool {
		return a.minDeficit < b.minDeficit || a.minDeficit == b.minDeficit && a.domain.domainValue < b.domain.domainValue
	}}
	for _, domain := range pl.listGangDomains(r, candidates) {
		domains.Push(domainBound{domain, computeRelativeDeficit(r.TotalResources, pl.sumFreeResources(domain).At)})
	}
	for !domains.IsEmpty() && domains.Peek().minDeficit < minDeficit-1e-9 {
		tryScope(r.newDomainScope(domains.Pop().domain), nil)
	}
	return best, feasibility
}

// computeLayoutDeficit returns the fraction of r.TotalResources that is not free in nodeResources, summed
// over resources. An amount on a node that an earlier request has reserved is added in full as a
// penalty.
func (pl *Placer) computeLayoutDeficit(r *Request, nodeResources []cache.NodeResources) (sum float64) {
	info, lender := r.podSets[0].requestInfo(), pl.FindLenderID(r)
	for _, target := range nodeResources {
		recallable, _ := target.Node.SumRecallable(lender)
		isReservedByOther := target.Node.IsExclusivelyReservedAgainst(info) || target.Node.HasReservationAgainst(info, cache.QueueOrderReservationKind)
		for _, required := range target.Resources {
			missing := float64(required.Value - min(max(target.Node.FreeAmount(required.ID)+recallable.At(required.ID), 0), required.Value))
			if isReservedByOther {
				missing += float64(required.Value)
			}
			sum += missing / float64(r.TotalResources.At(required.ID))
		}
	}
	return sum
}
