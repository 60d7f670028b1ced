package cache

import (
	"iter"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// toleratedBackfillDelay is the expected overrun that is accepted in addition to the break-even
// overrun, so that short requests are backfilled even on the largest reservation. See
// computeOverrunTolerance.
const toleratedBackfillDelay = 10 * time.Minute

// PlannedStart is when the owner of a reservation is expected to start. It determines backfill: a
// request may use the reserved resources if it is expected to terminate before the owner needs
// them. The zero PlannedStart allows no backfill.
type PlannedStart struct {
	// ExpectedStartTime is the start time according to predictions and run-time limits. Latest is its upper
	// bound according to the limits of the running pods alone. Each is zero if unknown.
	ExpectedStartTime, LatestStartTime UnixNanos
	// DelayedSince is when the owner would have started if no pods had been backfilled on
	// predictions, or zero. IgnoresPredictions is true if only run-time limits allow backfill:
	// once that delay is too long, or if the owner's queue has the property BackfillsOnLimitsOnly.
	DelayedSince       UnixNanos
	IgnoresPredictions bool
	// DominantShare is the share of the owner's resources, which are idle while the owner is
	// delayed.
	DominantShare DominantShare
	// Lender identifies the owner if it has borrowers, which it need not wait for.
	Lender model.LenderID
}

// HasStartTime reports whether ExpectedStartTime is known.
func (planned *PlannedStart) HasStartTime() bool { return planned.ExpectedStartTime != 0 }

// allowsBackfill reports whether request, if it starts at now, may use the resources of res.
// isGuaranteed is true if its run-time limit ensures that it terminates by res.LatestStartTime.
func (res *Reservation) allowsBackfill(request *RequestInfo, now UnixNanos) (allowed, isGuaranteed bool) {
	planned, runTime := &res.PlannedStart, &request.RunTime
	if !planned.HasStartTime() || runTime.MaxDuration == 0 {
		return false, false
	}
	remaining, endsByLatest := time.Duration(planned.ExpectedStartTime-now), now.Add(runTime.MaxDuration) <= planned.LatestStartTime
	// One pod that is backfilled on a prediction moves LatestStartTime to its own limit, so requests of
	// other queues must end by ExpectedStartTime.
	if !res.trustsRunTimePrediction(request) {
		return runTime.MaxDuration <= remaining, runTime.MaxDuration <= remaining && endsByLatest
	}
	if endsByLatest {
		return true, true
	}
	if planned.IgnoresPredictions || runTime.PredictedDuration > remaining {
		return runTime.MaxDuration <= remaining, false
	}
	meanOverrun := runTime.tailMeans.ComputeMeanOverrun(remaining)
	return meanOverrun <= planned.computeOverrunTolerance(runTime.dominantShare, now), false
}

// trustsRunTimePrediction reports whether request may belong to the queue of res.Owner. Users control
// their own history and a wrong prediction evicts nothing, so requests of other queues are
// backfilled only on run-time limits. So are restartable requests, which borrow instead.
func (res *Reservation) trustsRunTimePrediction(request *RequestInfo) bool {
	if request.IsRestartable {
		return false
	}
	ownerQueue := res.Owner.Queue
	if request.App != nil {
		return request.App.Queue == ownerQueue
	}
	return request.IncludesLaterSiblings || ownerQueue.IsInSubtree(request.Queue)
}

// computeOverrunTolerance returns the largest expected overrun past planned.ExpectedStartTime, in
// nanoseconds, that a backfilled request with the dominant share backfillShare may have:
//
//	remaining = Expected - now
//	breakEven = remaining * backfillShare / DominantShare
//	tolerance = breakEven + toleratedBackfillDelay                 (owner not delayed)
//	tolerance = breakEven * remaining / (Expected - DelayedSince)  (owner delayed)
//
// For example, a request of a quarter of the owner's share that starts one hour before
// Expected may overrun by 15 + 10 minutes on average.
func (planned *PlannedStart) computeOverrunTolerance(backfillShare DominantShare, now UnixNanos) float64 {
	// At breakEven, the resource-time that the overrun leaves idle equals the resource-time that
	// the backfill uses.
	remaining := float64(planned.ExpectedStartTime - now)
	breakEven := remaining * float64(backfillShare) / float64(planned.DominantShare)
	if planned.DelayedSince == 0 {
		return breakEven + float64(toleratedBackfillDelay)
	}
	// The tolerance shrinks as the delay grows. Otherwise each overrun could create the time for
	// the next backfill.
	return breakEven * remaining / float64(max(planned.ExpectedStartTime-planned.DelayedSince, 1))
}

// blocksRequest reports whether res applies to request and does not allow it to backfill or borrow now.
func (res *Reservation) blocksRequest(request *RequestInfo) bool {
	if res.lendsTo(request) || !res.AppliesToRequest(request) || res.isWaivedFor(request) {
		return false
	}
	allowed, _ := res.allowsBackfill(request, ToUnixNanos(res.cache.Now))
	return !allowed
}

// BackfillDeadline returns when res stops allowing request to backfill. It returns zero if res
// does not apply to request, already blocks it or is waived for it.
func (res *Reservation) BackfillDeadline(request *RequestInfo) time.Time {
	if !res.AppliesToRequest(request) || res.isWaivedFor(request) || res.blocksRequest(request) {
		return time.Time{}
	}
	now := res.cache.Now
	timeAfter := func(seconds int) time.Time { return now.Add(time.Duration(seconds) * time.Second) }
	maxSeconds := int(max(res.ExpectedStartTime, res.LatestStartTime).Time().Sub(now) / time.Second)
	return timeAfter(sort.Search(maxSeconds+1, func(seconds int) bool {
		allowed, _ := res.allowsBackfill(request, ToUnixNanos(timeAfter(seconds)))
		return !allowed
	}))
}

// EstimatePodEnd returns when p is assumed to have terminated for the purposes of this planned
// start.
func (planned *PlannedStart) EstimatePodEnd(p *Pod, now UnixNanos) UnixNanos {
	if planned.IgnoresPredictions {
		return p.LimitEndByRecall(planned.Lender, p.ComputeLatestEndTime(now), now)
	}
	return p.LimitEndByRecall(planned.Lender, p.EstimateConservativeEndTime(now), now)
}

// CountFittingPods returns how many pods of the given size fit on n now for request. It subtracts
// the reservations that block request, less the resources of the pods that end by the earliest
// planned start among them:
//
//	available = free - max(reserved - freedBeforeStart, 0)
func (n *Node) CountFittingPods(size resource.Amounts, request *RequestInfo) int64 {
	var reserved resource.Vector
	var earliest *Reservation
	addReserved := func(res *Reservation, resources resource.Amounts) {
		reserved.Add(resources, 1)
		if earliest == nil || res.ExpectedStartTime < earliest.ExpectedStartTime {
			earliest = res
		}
	}
	if res := n.ExclusiveReservation; res != nil && res.blocksRequest(request) {
		if !res.HasStartTime() {
			return 0
		}
		addReserved(res, res.Pods[0].NodeResources)
	}
	for _, res := range n.Reservations {
		if res.blocksRequest(request) {
			addReserved(res.Reservation, res.Resources)
		}
	}
	var freedBeforeStart resource.Vector
	if earliest != nil && earliest.HasStartTime() && n.HasFreeResources(size) {
		now := ToUnixNanos(earliest.cache.Now)
		for _, p := range n.Pods {
			// A pod that is already past its estimated end is not counted.
			if end := earliest.EstimatePodEnd(p, now); now < end && end <= earliest.ExpectedStartTime {
				freedBeforeStart.Add(p.NodeResources, 1)
			}
		}
	}
	podCount := int64(math.MaxInt32)
	for _, required := range size {
		free := max(n.FreeAmount(required.ID), 0)
		if earliest != nil {
			free = max(free-max(reserved.At(required.ID)-freedBeforeStart.At(required.ID), 0), 0)
		}
		podCount = min(podCount, free/required.Value)
	}
	return podCount
}

// ReservedQuota returns the quota of acc that reservations block for request. A nil request
// ignores reservations. A reservation without a planned start blocks its netQuota, and one with a
// planned start this much:
//
//	max(min(Max - Used - SurplusQuota, Quota), 0)
func (acc *Account) ReservedQuota(request *RequestInfo) (reserved resource.Vector) {
	for _, res := range acc.Reservations {
		if request == nil || request.IgnoresQuotaReservations || !res.blocksRequest(request) {
			continue
		}
		if !res.HasStartTime() {
			reserved.Add(res.netQuota(acc), 1)
			continue
		}
		surplus := &res.SurplusQuota[slices.Index(res.Accounts, acc)]
		for _, limit := range acc.MaxResources {
			reservedAmount := min(limit.Value-acc.UsedResources.At(limit.ID)-surplus.At(limit.ID), res.Quota.At(limit.ID))
			reserved.Add(resource.Amounts{{ID: limit.ID, Value: max(reservedAmount, 0)}}, 1)
		}
	}
	return reserved
}

// SetPlannedStart sets the PlannedStart and SurplusQuota of res. If either changes, it emits
// events for the resources and quota that may now be available for backfill.
func (c *Cache) SetPlannedStart(res *Reservation, planned PlannedStart, surplus []resource.Vector) {
	isEqual := func(a, b resource.Vector) bool { return a.Equal(&b) }
	if res.PlannedStart == planned && slices.EqualFunc(res.SurplusQuota, surplus, isEqual) {
		return
	}
	res.PlannedStart, res.SurplusQuota = planned, surplus
	for _, nodeResources := range res.Nodes {
		c.markNodeChanged(nodeResources.Node)
		if res.HasStartTime() && nodeResources.Node.HasFreeCommonResources(nodeResources.Resources) {
			c.emitEvent(Event{Kind: NodeResourcesFreed, Node: nodeResources.Node})
		}
	}
	for _, acc := range res.Accounts {
		c.emitEvent(Event{Kind: QuotaFreed, Account: acc})
	}
}

// HasFreeCommonResources reports whether n has a positive free amount of each resource of size
// whose ID is below resource.CommonIDCount.
func (n *Node) HasFreeCommonResources(size resource.Amounts) bool {
	return !slices.ContainsFunc(size, func(a resource.Amount) bool {
		return a.ID < resource.CommonIDCount && n.FreeAmount(a.ID) <= 0
	})
}

// recordBackfill is called before p is placed. It records whether p is backfilled on a prediction
// or on its run-time limit. If p is expected to outlast the planned start of a quota reservation,
// it deducts p.Charge from the SurplusQuota.
func (c *Cache) recordBackfill(p *Pod) {
	request, now := p.RequestInfo(), ToUnixNanos(c.Now)
	recordReservation := func(res *Reservation) {
		if res == nil || !res.HasStartTime() || !res.AppliesToRequest(&request) || res.isWaivedFor(&request) {
			return
		}
		allowed, isGuaranteed := res.allowsBackfill(&request, now)
		p.WasBackfilledOnPrediction = p.WasBackfilledOnPrediction || allowed && !isGuaranteed
		reliesOnLimit := allowed && (isGuaranteed || !request.RunTime.HasPrediction() || !res.trustsRunTimePrediction(&request))
		if reliesOnLimit && p.RunTimeLimitSource != runTimeLimitSourceActiveDeadline {
			p.BackfillTimeLimit = p.RunTimeLimit
		}
	}
	recordReservation(p.AssignedNode.ExclusiveReservation)
	for _, reserved := range p.AssignedNode.Reservations {
		recordReservation(reserved.Reservation)
	}
	for _, acc := range p.App.Accounts {
		for _, res := range acc.Reservations {
			recordReservation(res)
			if res.HasStartTime() && res.EstimatePodEnd(p, now) > res.ExpectedStartTime {
				surplus := &res.SurplusQuota[slices.Index(res.Accounts, acc)]
				for _, a := range p.Charge {
					surplus.Add(resource.Amounts{{ID: a.ID, Value: min(a.Value, surplus.At(a.ID))}}, -1)
				}
			}
		}
	}
}

// Pods yields the assigned pods that are charged to acc.
func (acc *Account) Pods() iter.Seq[*Pod] {
	return func(yield func(*Pod) bool) {
		for _, q := range acc.Queue.Subtree() {
			for _, a := range q.Apps.Items {
				if a.AssignedCount == 0 || !slices.Contains(a.Accounts, acc) {
					continue
				}
				for _, p := range a.Pods.Items {
					if p.AssignedNode != nil && !yield(p) {
						return
					}
				}
			}
		}
	}
}

// IdleReservedResources returns the cluster's total of resources that are free but reserved.
func (c *Cache) IdleReservedResources() *resource.Vector {
	for _, n := range collections.DrainSlice(&c.nodesWithStaleIdleResources) {
		c.idleReservedResources.Add(n.idleReservedResources, -1)
		var reserved resource.Vector
		for _, res := range n.Reservations {
			reserved.Add(res.Resources, 1)
		}
		n.idleReservedResources, n.hasStaleIdleResources = n.Capacity.SaturatingSub(&n.UsedResources), false
		if n.ExclusiveReservation == nil {
			for i, free := range n.idleReservedResources {
				n.idleReservedResources[i].Value = min(free.Value, reserved.At(free.ID))
			}
		}
		c.idleReservedResources.Add(n.idleReservedResources, 1)
	}
	return &c.idleReservedResources
}
