package placement

import (
	"math"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// A pod that fits in the cluster's total free resources but on no single node reserves a whole
// node, so that smaller pods stop filling it. A DaemonSet pod whose node is full does the same.
const (
	// ExclusiveReservationDelay is the minimum age of a pod for an exclusive reservation.
	ExclusiveReservationDelay = 2 * time.Second
	// overQuotaReservationTimeout is the age at which an exclusive reservation is removed if its
	// pod lacks quota. That of a DaemonSet pod is removed immediately.
	overQuotaReservationTimeout = 2 * time.Hour
)

// reserveExclusiveNode tries to reserve a whole node for r or its oldest equivalent pod, and
// reports whether it did.
func (pl *Placer) reserveExclusiveNode(r *Request, failure *AttemptFailure) bool {
	c := pl.cache
	if failure.ExceededAccount != nil {
		failure.reservationStatus, failure.waitsForLongRunningPods = mayReserve, true
		return false
	}
	r = r.FindRequestWithMinAge(c.Now, ExclusiveReservationDelay, failure)
	if r == nil {
		return false
	}
	p, info := r.Pods[0], r.RequestInfo()
	if isBlockedByQuotaReservation(r.App, info) {
		return false
	}
	failure.reservationStatus = mayReserve
	waitsForLongRunning := pl.waitsForLongRunningPods(r, failure)
	// A DaemonSet pod cannot use other nodes, so the cluster total does not apply to it.
	failure.LacksClusterResources = !info.IsDaemonSet && !pl.fitsClusterFreeResources(p.NodeResources, info)
	if failure.LacksClusterResources {
		return false
	}
	n := pl.findClosestFitNode(p, info, waitsForLongRunning)
	if n == nil || info.IsDaemonSet && pl.exceedsQuotaWithReservations(p, n) {
		return false
	}
	res := &cache.Reservation{Owner: p.App, Pods: []*cache.Pod{p}, Kind: cache.PriorityReservationKind, Nodes: []cache.NodeResources{{Node: n}}}
	c.SetReservation(res, p.Reservation)
	pl.exclusiveReservations = append(pl.listExclusiveReservations(), p.Reservation)
	return true
}

// listExclusiveReservations prunes the removed exclusive reservations and returns the others,
// oldest first.
func (pl *Placer) listExclusiveReservations() []*cache.Reservation {
	pl.exclusiveReservations = slices.DeleteFunc(pl.exclusiveReservations, func(res *cache.Reservation) bool { return res.IsRemoved })
	return pl.exclusiveReservations
}

// RecheckExclusiveReservations is called after the pod charged has been assigned to a node. It
// requeues the pods whose exclusive reservations must be removed because they now lack quota.
func (pl *Placer) RecheckExclusiveReservations(charged *cache.Pod) {
	if charged.App == nil || !slices.ContainsFunc(charged.App.Accounts, func(acc *cache.Account) bool { return len(acc.MaxResources) > 0 }) {
		return
	}
	for _, res := range pl.listExclusiveReservations() {
		p := res.Pods[0]
		lacksPoolQuota := !new(SearchOptions).AllowsNodePool(p, p.ExclusiveNode())
		if lacksPoolQuota || p.RequiredNode != "" && p.App.FindFirstExceededAccount(p.Charge, nil) != nil {
			pl.cache.InvalidateReservation(res)
		}
	}
}

// removeOutOfOrderReservations removes the exclusive reservations on res.Nodes that res, the new
// reservation of the gang r, would have prevented: those that later pods made while r was pending.
// It reports whether it removed any.
func (pl *Placer) removeOutOfOrderReservations(r *Request, res *cache.Reservation) (removedAny bool) {
	for _, target := range res.Nodes {
		other := target.Node.ExclusiveReservation
		if other != nil && !other.CreatedAt.Before(r.PendingSince()) && res.AppliesToRequest(other.RequestInfo()) {
			pl.cache.RemoveReservation(other)
			removedAny = true
		}
	}
	return removedAny
}

// isBlockedByQuotaReservation reports whether a quota-only reservation with a planned start applies
// to the request. Such a request must not reserve a node exclusively: it would then ignore quota
// reservations, regardless of its run time.
func isBlockedByQuotaReservation(a *cache.App, info *cache.RequestInfo) bool {
	allowsQuotaBackfill := func(res *cache.Reservation) bool {
		return res.HasStartTime() && len(res.Nodes) == 0 && res.AppliesToRequest(info)
	}
	return slices.ContainsFunc(a.Accounts, func(acc *cache.Account) bool {
		return slices.ContainsFunc(acc.Reservations, allowsQuotaBackfill)
	})
}

// fitsClusterFreeResources reports whether the cluster's total free resources cover size, excluding those
// reserved for requests earlier in scheduling order.
func (pl *Placer) fitsClusterFreeResources(size resource.Amounts, info *cache.RequestInfo) bool {
	for _, required := range size {
		free := pl.cache.FreeResources.At(required.ID)
		for _, res := range pl.cache.QueueOrderReservations.Items {
			if free >= required.Value && res.AppliesToRequest(info) {
				for _, target := range res.Nodes {
					free -= min(target.Resources.At(required.ID), max(target.Node.FreeAmount(required.ID), 0))
				}
			}
		}
		if free < required.Value {
			return false
		}
	}
	return true
}

// isNodeReservable reports whether size can eventually become free on n, and no exclusive or queue-order
// reservation on n applies to the request.
func isNodeReservable(n *cache.Node, size resource.Amounts, info *cache.RequestInfo, waitsForLongRunning bool) bool {
	return n.HasFreeResourcesWithUsage(selectUnreleasableUsage(n, waitsForLongRunning), size) &&
		!n.IsExclusivelyReservedAgainst(info) && !n.HasReservationAgainst(info, cache.QueueOrderReservationKind)
}

// isNodeExclusivelyReservable is isNodeReservable for an exclusive reservation. A pod may take over the
// reservation of a pod with lower priority. A DaemonSet pod may also take over that of a
// non-DaemonSet pod with equal priority.
func isNodeExclusivelyReservable(n *cache.Node, size resource.Amounts, info *cache.RequestInfo, waitsForLongRunning bool) bool {
	if res := n.ExclusiveReservation; res != nil && info.IsDaemonSet {
		owner := res.Pods[0]
		if owner.Priority > info.Priority || owner.Priority == info.Priority && owner.RequiredNode != "" {
			return false
		}
	}
	return isNodeReservable(n, size, info, waitsForLongRunning)
}

// exceedsQuotaWithReservations reports whether an account lacks quota for p on n together with the
// DaemonSet pods that have reserved other nodes. Without this check, a DaemonSet with quota for
// one pod could drain every node.
func (pl *Placer) exceedsQuotaWithReservations(p *cache.Pod, n *cache.Node) bool {
	computeCharge := func(p *cache.Pod, n *cache.Node) resource.Amounts {
		return resource.MergeAmounts(p.Charge, p.App.ComputePoolCharge(n.Pool, p.Charge))
	}
	return slices.ContainsFunc(p.App.Accounts, func(acc *cache.Account) bool {
		if len(acc.MaxResources) == 0 {
			return false
		}
		var reserved resource.Vector
		pl.AddWorkUnits(len(pl.exclusiveReservations))
		for _, res := range pl.listExclusiveReservations() {
			if other := res.Pods[0]; other.RequiredNode != "" && other.ExclusiveNode() != n && slices.Contains(res.Owner.Accounts, acc) {
				reserved.Add(computeCharge(other, other.ExclusiveNode()), 1)
			}
		}
		_, exceeded := acc.FindLimitExceededWithReserved(computeCharge(p, n), &reserved)
		return exceeded
	})
}

// findClosestFitNode returns the reservable node with the smallest positive relative deficit for
// p, or nil. It selects a node that another pod has reserved exclusively only if there is no
// other.
func (pl *Placer) findClosestFitNode(p *cache.Pod, info *cache.RequestInfo, waitsForLongRunning bool) (best *cache.Node) {
	var cycle model.FilterCycle
	deficit, takeoverPenalty := math.Inf(1), float64(len(p.NodeResources))
	visit := func(n *cache.Node) bool {
		missing := computeRelativeDeficit(p.NodeResources, n.FreeAmount)
		if missing == 0 || !isNodeExclusivelyReservable(n, p.NodeResources, info, waitsForLongRunning) || !new(SearchOptions).AllowsNodePool(p, n) {
			return true
		}
		if n.ExclusiveReservation != nil {
			missing += takeoverPenalty
		}
		if missing >= deficit {
			return true
		}
		if cycle == nil {
			cycle, _ = pl.PreFilter(p)
		}
		if cycle != nil && pl.FilterNode(p, cycle, n) == nil {
			best, deficit = n, missing
		}
		return cycle != nil
	}
	scope := ComputePodScope(p)
	if scope.Node != "" {
		for _, n := range pl.ListNodesInScope(scope) {
			visit(n)
		}
		return best
	}
	set := pl.restrictToScope(pl.FindFeasibleNodes(p), scope)
	x := pl.getOrBuildIndex(set, p.NodeResources, false)
	if x != nil {
		required, threshold := x.toIndexAmounts(p.NodeResources.At), computePriorityThreshold(info)
		pl.walkIndex(x.Root, func(r *resourceAvailability) bool {
			minDeficit := computeRelativeDeficit(p.NodeResources, func(id resource.ID) int64 {
				if id >= resource.CommonIDCount && id != x.extraResource {
					return math.MaxInt64
				}
				return r.freeAmounts[min(id, resource.CommonIDCount)]
			})
			if r.reservePriorityThreshold > math.MinInt64 {
				minDeficit += takeoverPenalty
			}
			return r.reservePriorityThreshold < threshold && r.maxFreeAmounts.coversAmounts(&required) && minDeficit < deficit
		}, visit)
	}
	return best
}

// revalidateExclusiveReservation removes the exclusive reservation of r if it is no longer valid,
// and otherwise updates its planned start. It reports whether it removed the reservation.
func (pl *Placer) revalidateExclusiveReservation(r *Request, failure *AttemptFailure) bool {
	p := r.Pods[0]
	res, n := p.Reservation, p.ExclusiveNode()
	end := res.CreatedAt.Add(overQuotaReservationTimeout)
	isInfeasible := !new(SearchOptions).AllowsNodePool(p, n) ||
		!n.HasFreeResourcesWithUsage(selectUnreleasableUsage(n, pl.waitsForLongRunningPods(r, failure)), p.NodeResources) ||
		res.IsStale && pl.RunFilters(p, n) == nil ||
		failure.ExceededAccount != nil && !end.After(pl.cache.Now)
	res.MarkRevalidated()
	if isInfeasible || failure.ExceededAccount != nil && p.RequiredNode != "" {
		pl.cache.RemoveReservation(res)
		return true
	}
	if end.After(pl.cache.Now) {
		failure.LowerRetryTime(end)
	}
	var planned cache.PlannedStart
	// While p lacks quota, the pods on n do not determine its start time.
	if failure.ExceededAccount == nil && pl.isBackfillEnabled(r) {
		computeStart := func(end endTimeFunc) cache.UnixNanos { return pl.findEarliestNodeFitTime(r, []*cache.Node{n}, end) }
		planned = pl.computePlannedStart(r, computeStart, failure)
	}
	pl.cache.SetPlannedStart(res, planned, nil)
	pl.updateAwaitedApps(r, res)
	pl.updateSuspension(r, res, failure)
	return false
}
