package placement

import (
	"math"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// maxReservationMoves bounds how often a request's reservation may change between calls to
// ResetReservationMoves. Nodes are selected heuristically, so reservations could otherwise
// displace each other indefinitely. A request that reaches the bound has no reservation until the
// next reset.
const maxReservationMoves = 64

// ResetReservationMoves resets the counts for maxReservationMoves. Call it when a node changes, or
// a pod is assigned to or removed from a node.
func (pl *Placer) ResetReservationMoves() { pl.reservationMoveCounts = nil }

// UpdateReservation creates, updates or removes the reservation of r, which does not fit. It
// reports whether that has moved a pod to another equivalence class.
func (pl *Placer) UpdateReservation(r *Request, failure *AttemptFailure) bool {
	c, p, old := pl.cache, r.Pods[0], r.reservation()
	if pl.reservationMoveCounts[p] >= maxReservationMoves {
		c.RemoveReservation(old)
		failure.reservationStatus = mayReserve
		return old != nil && r.Gang == nil
	}
	classChanged := false
	switch {
	case r.Gang != nil:
		pl.reserveForGang(r, failure)
	case p.ExclusiveNode() != nil:
		classChanged = pl.revalidateExclusiveReservation(r, failure)
	case !c.Options.DisableReservations:
		mayReserveExclusively := old == nil || old.BlocksOnlyLowerPriority
		classChanged = mayReserveExclusively && pl.reserveExclusiveNode(r, failure) || pl.reserveForPod(r, failure)
	}
	if r.reservation() != old {
		if pl.reservationMoveCounts == nil {
			pl.reservationMoveCounts = map[*cache.Pod]int{}
		}
		pl.reservationMoveCounts[p]++
	}
	return classChanged
}

// applyReservation replaces the reservation of r with res and sets its planned start. If res has
// neither nodes nor accounts, it only removes the old reservation.
func (pl *Placer) applyReservation(r *Request, res *cache.Reservation, planned cache.PlannedStart, failure *AttemptFailure) {
	c, old := pl.cache, r.reservation()
	pl.addPoolQuota(r, res, &planned, failure)
	switch {
	case len(res.Nodes) > 0:
		// Reserved nodes are useless without quota, so also reserve quota in every account that
		// has a limit.
		res.Accounts = slices.DeleteFunc(slices.Clone(r.App.Accounts), func(acc *cache.Account) bool {
			return len(acc.MaxResources) == 0 && acc.MaxApps == 0
		})
	case len(res.Accounts) == 0:
		c.RemoveReservation(old)
		return
	default:
		// A node change does not mark a quota-only reservation as stale, but can make the request
		// infeasible.
		failure.WaitsForNodeGeneration, failure.WaitsForLongRunningGeneration = true, !failure.waitsForLongRunningPods
	}
	failure.reservationStatus = hasReservation
	set := pl.FindFeasibleNodes(r.podSets[0].Pod)
	c.SetReservation(res, old)
	if r.reservation() == res && len(res.Nodes) > 0 {
		set.reservations = append(slices.DeleteFunc(set.reservations, func(res *cache.Reservation) bool { return res.IsRemoved }), res)
	}
	res = r.reservation()
	if planned.HasStartTime() && !res.HasStartTime() {
		pl.invalidateLaterReservations(res, set)
	}
	var surplus []resource.Vector
	for _, acc := range res.Accounts {
		if planned.HasStartTime() {
			surplus = append(surplus, pl.computeSurplusQuota(res.Quota, acc, &planned))
		}
		// If r needs to be backfilled on another reservation's quota, its nodes are useless after
		// that backfill deadline.
		for i := 0; i < len(acc.Reservations) && len(res.Nodes) > 0; i++ {
			failure.LowerRetryTime(acc.Reservations[i].BackfillDeadline(r.RequestInfo()))
		}
	}
	if planned.HasStartTime() && len(res.Nodes) == 0 {
		pl.capSurplusQuotaByNodes(r, &surplus[0], &planned, failure)
	}
	c.SetPlannedStart(res, planned, surplus)
	pl.updateAwaitedApps(r, res)
	pl.updateSuspension(r, res, failure)
}

// mustReserveQuotaOnly reports whether r, which failed as in failure, has too little quota to
// reserve nodes. It keeps a node reservation if the pods on those nodes will release enough quota.
func mustReserveQuotaOnly(r *Request, failure *AttemptFailure) bool {
	res := r.reservation()
	return failure.ExceededAccount != nil && (res == nil || len(res.Nodes) == 0 || res.LacksQuota())
}

// invalidateLaterReservations requeues the owners of the reservations that follow res in set or in
// its accounts. Once res has a planned start, they no longer satisfy isWithinReservationDepth.
func (pl *Placer) invalidateLaterReservations(res *cache.Reservation, set *NodeSet) {
	var competitors []*cache.Reservation
	if len(res.Nodes) > 0 {
		competitors = slices.Clone(set.reservations)
	}
	for _, acc := range res.Accounts {
		competitors = append(competitors, acc.Reservations...)
	}
	for _, other := range competitors {
		if other != res && !other.IsRemoved && res.AppliesToRequest(other.RequestInfo()) {
			pl.cache.InvalidateReservation(other)
		}
	}
}

// computeSurplusQuota returns the quota left in acc after a request with the given charge has
// started as planned:
//
//	max(acc.Max - charge - sum(p.Charge for each pod p that ends after planned.Expected), 0)
func (pl *Placer) computeSurplusQuota(
	charge resource.Amounts, acc *cache.Account, planned *cache.PlannedStart,
) (remaining resource.Vector) {
	var retained resource.Vector
	now := cache.ToUnixNanos(pl.cache.Now)
	for p := range acc.Pods() {
		pl.cache.AddWorkUnits(1)
		if planned.EstimatePodEnd(p, now) > planned.ExpectedStartTime {
			retained.Add(p.Charge, 1)
		}
	}
	retained.Add(charge, 1)
	remaining.Add(acc.MaxResources, 1)
	surplus := remaining.SaturatingSub(&retained)
	remaining = resource.Vector{}
	remaining.Add(surplus, 1)
	return remaining
}

// capSurplusQuotaByNodes lowers quota, the surplus of a quota-only reservation, to the node
// resources that remain once r has started. Otherwise pods backfilled on that quota could occupy
// the nodes that r needs.
func (pl *Placer) capSurplusQuotaByNodes(r *Request, quota *resource.Vector, planned *cache.PlannedStart, failure *AttemptFailure) {
	ps, now, requiredCount := r.podSets[0], cache.ToUnixNanos(pl.cache.Now), int64(0)
	for _, required := range ps.NodeResources {
		if remaining := quota.At(required.ID); remaining > 0 {
			requiredCount = max(requiredCount, (remaining-1)/required.Value+1)
		}
	}
	if requiredCount == 0 {
		return
	}
	set, surplusCount := pl.FindFeasibleNodes(ps.Pod), -int64(len(r.Pods))
	for i := 0; i < len(set.Nodes) && surplusCount < requiredCount; i++ {
		n := set.Nodes[i]
		var freed resource.Vector
		for _, p := range n.Pods {
			pl.cache.AddWorkUnits(1)
			if planned.EstimatePodEnd(p, now) <= planned.ExpectedStartTime {
				freed.Add(p.NodeResources, 1)
			}
		}
		surplusCount += countFittingPodsAfterRelease(n, &freed, ps.NodeResources, math.MaxInt32)
	}
	if surplusCount >= requiredCount {
		return
	}
	for _, required := range ps.NodeResources {
		if remaining := quota.At(required.ID); max(surplusCount, 0) <= remaining/required.Value {
			quota.Add(resource.Amounts{{ID: required.ID, Value: remaining - max(surplusCount, 0)*required.Value}}, -1)
		}
	}
	failure.WaitsForEarlierRelease = true
}

// countFittingPodsAfterRelease returns how many pods of the given size fit on n once freed is
// released, at most limit.
func countFittingPodsAfterRelease(n *cache.Node, freed *resource.Vector, size resource.Amounts, limit int64) int64 {
	for _, required := range size {
		limit = min(limit, (n.FreeAmount(required.ID)+freed.At(required.ID))/required.Value)
	}
	return max(limit, 0)
}

// IsBackfillCandidate reports whether a reservation with a planned start applies to p, on its
// feasible nodes or in its accounts.
func (pl *Placer) IsBackfillCandidate(p *cache.Pod) bool {
	if pl.cache.BoundedRunTimePodCount == 0 || len(pl.cache.QueueOrderReservations.Items) == 0 {
		return false
	}
	info := p.RequestInfo()
	isAhead := func(res *cache.Reservation) bool {
		return !res.IsRemoved && res.HasStartTime() && res.AppliesToRequest(&info)
	}
	return slices.ContainsFunc(pl.FindFeasibleNodes(p).reservations, isAhead) ||
		slices.ContainsFunc(p.App.Accounts, func(acc *cache.Account) bool { return slices.ContainsFunc(acc.Reservations, isAhead) })
}

// Reservations returns the node reservations of the requests whose feasible nodes are s. Entries
// may be Removed.
func (s *NodeSet) Reservations() []*cache.Reservation { return s.reservations }

// IsReservationOutranked reports whether the owner of res could not make that reservation in the
// current scheduling order.
func (pl *Placer) IsReservationOutranked(res *cache.Reservation) bool {
	info := res.RequestInfo()
	if len(res.Nodes) == 0 {
		return !isWithinReservationDepth(res.Accounts[0].Reservations, info) ||
			res.Owner.FindFirstExceededAccount(res.Quota, info) != res.Accounts[0]
	}
	hasEarlierReservation := func(target cache.NodeResources) bool {
		return target.Node.HasReservationAgainst(info, cache.QueueOrderReservationKind)
	}
	exceedsDepth := func(s *NodeSet) bool {
		return slices.Contains(s.reservations, res) && !isWithinReservationDepth(s.reservations, info)
	}
	return res.LacksQuota() || slices.ContainsFunc(res.Nodes, hasEarlierReservation) ||
		slices.ContainsFunc(pl.ListSetsContainingNode(res.Nodes[0].Node), exceedsDepth)
}
