package placement

import (
	"cmp"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// maxPredictionDelay is how long a reservation may be delayed solely by pods that were
	// backfilled on predictions, past it or an earlier reservation. After that, it allows backfill
	// only on run time limits.
	maxPredictionDelay = 96 * time.Hour
	// maxFullSearchNodes is the largest NodeSet in which every replanning searches all nodes. In a
	// larger set, it searches a few candidates, such as the reserved and recently freed nodes,
	// unless that delays a gang's planned start.
	maxFullSearchNodes = 256
)

// endTimeFunc returns the time at which a pod is assumed to have terminated, or
// cache.InfiniteTime.
type endTimeFunc func(*cache.Pod) cache.UnixNanos

// resourceRelease is an amount that becomes free at a given time.
type resourceRelease struct {
	time   cache.UnixNanos
	amount int64
}

// findSufficientReleaseTime returns the earliest time, not before now, at which the amounts of
// releases add up to required, or cache.InfiniteTime if they never do. It sorts releases in place.
func findSufficientReleaseTime(releases []resourceRelease, required int64, now cache.UnixNanos) cache.UnixNanos {
	slices.SortFunc(releases, func(a, b resourceRelease) int { return cmp.Compare(a.time, b.time) })
	for _, release := range releases {
		if required <= 0 {
			break
		}
		required, now = required-release.amount, max(now, release.time)
	}
	if required > 0 {
		return cache.InfiniteTime
	}
	return now
}

// findEarliestNodeFitTime returns the earliest time at which every pod set of r fits on nodes. It
// evaluates each pod set independently, so the result is a lower bound if they compete for
// resources.
func (pl *Placer) findEarliestNodeFitTime(r *Request, nodes []*cache.Node, end endTimeFunc) cache.UnixNanos {
	type podEnd struct {
		endTime cache.UnixNanos
		size    resource.Amounts
	}
	var ends []podEnd
	now := cache.ToUnixNanos(pl.cache.Now)
	latest := now
	for _, ps := range r.podSets {
		set, releases := pl.FindFeasibleNodes(ps.Pod), pl.releaseBuffer[:0]
		pl.AddWorkUnits(len(nodes))
		for _, n := range nodes {
			if !set.ContainsNode(n) {
				continue
			}
			ends = append(ends[:0], podEnd{endTime: now})
			for _, p := range n.Pods {
				if at := end(p); at != cache.InfiniteTime {
					ends = append(ends, podEnd{at, p.NodeResources})
				}
			}
			slices.SortFunc(ends[1:], func(a, b podEnd) int { return cmp.Compare(a.endTime, b.endTime) })
			var freed resource.Vector
			previousCount := int64(0)
			for _, e := range ends {
				freed.Add(e.size, 1)
				if podCount := countFittingPodsAfterRelease(n, &freed, ps.NodeResources, int64(ps.count)); podCount > previousCount {
					releases, previousCount = append(releases, resourceRelease{e.endTime, podCount - previousCount}), podCount
				}
			}
		}
		latest, pl.releaseBuffer = max(latest, findSufficientReleaseTime(releases, int64(ps.count), now)), releases
	}
	return latest
}

// findEarliestQuotaFitTime returns the earliest time at which acc has quota for r, or cache.InfiniteTime.
func (pl *Placer) findEarliestQuotaFitTime(r *Request, acc *cache.Account, end endTimeFunc) cache.UnixNanos {
	now := cache.ToUnixNanos(pl.cache.Now)
	latest := now
	for _, limit := range acc.MaxResources {
		required := r.Charge.At(limit.ID) - (limit.Value - acc.UsedResources.At(limit.ID))
		if required <= 0 || r.Charge.At(limit.ID) == 0 {
			continue
		}
		releases := pl.releaseBuffer[:0]
		for p := range acc.Pods() {
			if at := end(p); at != cache.InfiniteTime {
				releases = append(releases, resourceRelease{at, p.Charge.At(limit.ID)})
			}
		}
		pl.AddWorkUnits(len(releases) / 4)
		latest, pl.releaseBuffer = max(latest, findSufficientReleaseTime(releases, required, now)), releases
	}
	return latest
}

// isBackfillEnabled reports whether a planned start should be computed for r, which lets other
// pods be backfilled on its reservation.
func (pl *Placer) isBackfillEnabled(r *Request) bool {
	return pl.cache.BoundedRunTimePodCount > 0 && !r.App.Queue.Spec.Properties.IsBackfillDisabled && len(r.podSets) <= maxPodSets
}

// computePlannedStart returns the planned start of r, or the zero value if it is unknown.
// computeStart returns the start time of r for given pod end times. If the result depends on a
// predicted end, a retry is scheduled in failure for that time.
func (pl *Placer) computePlannedStart(
	r *Request, computeStart func(endTimeFunc) cache.UnixNanos, failure *AttemptFailure,
) (planned cache.PlannedStart) {
	c, a, now := pl.cache, r.App, cache.ToUnixNanos(pl.cache.Now)
	planned.Lender = pl.FindLenderID(r)
	computeStart = includeRecalls(planned.Lender, now, computeStart)
	var hasPredictedBackfill, hasPrediction bool
	latest := computeStart(func(p *cache.Pod) cache.UnixNanos {
		hasPredictedBackfill = hasPredictedBackfill || p.WasBackfilledOnPrediction
		hasPrediction = hasPrediction || p.RunTime.HasPrediction()
		return p.ComputeLatestEndTime(now)
	})
	if hasPredictedBackfill && a.DelayedSince.IsZero() {
		startWithoutBackfill := computeStart(func(p *cache.Pod) cache.UnixNanos {
			if p.WasBackfilledOnPrediction && wasPlacedOutOfOrder(p, r) {
				return now
			}
			return cache.InfiniteTime
		})
		if startWithoutBackfill == now {
			a.RecordBackfillDelay(c.Now)
		}
	}
	if !a.DelayedSince.IsZero() {
		end := a.DelayedSince.Add(maxPredictionDelay)
		planned.DelayedSince, planned.IgnoresPredictions = cache.ToUnixNanos(a.DelayedSince), !end.After(c.Now)
		if !planned.IgnoresPredictions {
			failure.LowerRetryTime(end)
		}
	}
	planned.IgnoresPredictions = planned.IgnoresPredictions || a.Queue.Spec.Properties.BackfillsOnLimitsOnly
	expected, nextPredictedEnd := latest, cache.InfiniteTime
	if hasPrediction && !planned.IgnoresPredictions {
		expected = computeStart(func(p *cache.Pod) cache.UnixNanos {
			end := p.EstimateConservativeEndTime(now)
			if end < nextPredictedEnd && end < p.ComputeLatestEndTime(now) {
				nextPredictedEnd = end
			}
			return end
		})
	}
	if expected == cache.InfiniteTime {
		return cache.PlannedStart{}
	}
	if nextPredictedEnd <= expected {
		scheduleRetry(r, nextPredictedEnd, failure)
	}
	planned.ExpectedStartTime, planned.DominantShare = max(expected, 1), c.ComputeDominantShare(r.TotalResources)
	if latest != cache.InfiniteTime {
		planned.LatestStartTime = latest
	}
	return planned
}

// wasPlacedOutOfOrder reports whether p was placed while r was pending and may have preceded p in
// scheduling order.
func wasPlacedOutOfOrder(p *cache.Pod, r *Request) bool {
	since := r.PendingSince()
	return !p.StateChangedAt.Before(since) && (!p.CreatedAt.Before(since) || p.App.Queue != r.App.Queue || p.Priority < r.Pods[0].Priority)
}

// scheduleRetry lowers failure.RetryAt to at, unless at is more than 7 days after r became
// pending. Without this bound, a pod that outlives its prediction would re-arm the timer
// indefinitely. Freed resources still requeue r.
func scheduleRetry(r *Request, at cache.UnixNanos, failure *AttemptFailure) {
	if at <= cache.ToUnixNanos(r.PendingSince()).Add(7*24*time.Hour) {
		failure.LowerRetryTime(at.Time())
	}
}

// planReservation returns the node resources on which r can start earliest, and its planned start,
// or zero values if the start is unknown. Among the resources available by then it prefers those
// in use now, so that free resources remain available to other pods. If candidates is not nil, it
// searches only those nodes or their topology domains.
func (pl *Placer) planReservation(
	r *Request, candidates []*cache.Node, failure *AttemptFailure,
) ([]cache.NodeResources, cache.PlannedStart) {
	type option struct {
		scope      NodeScope
		nodeStates []*cache.Node
	}
	options, info := []option{{nodeStates: candidates}}, r.podSets[0].requestInfo()
	if r.Gang != nil && r.Gang.IsTopologyRequired {
		options = nil
		for _, domain := range pl.listGangDomains(r, candidates) {
			options = append(options, option{r.newDomainScope(domain), domain.Nodes})
		}
	} else if candidates == nil {
		options[0].nodeStates = pl.FindRequestNodeSet(r).Nodes
	}
	for i := range options {
		options[i].nodeStates = slices.DeleteFunc(slices.Clone(options[i].nodeStates), func(n *cache.Node) bool {
			return !n.Exists() || n.HasReservationAgainst(info, cache.QueueOrderReservationKind) || n.IsExclusivelyReservedAgainst(info)
		})
	}
	// computePlannedStart computes the expected start in its last call of the callback, so best
	// corresponds to that start.
	var best option
	planned := pl.computePlannedStart(r, func(end endTimeFunc) cache.UnixNanos {
		earliest := cache.InfiniteTime
		for _, current := range options {
			if at := pl.findEarliestNodeFitTime(r, current.nodeStates, end); at < earliest {
				best, earliest = current, at
			}
		}
		return earliest
	}, failure)
	// Competing pod sets or constraints can make the layout fail at planned.Expected. Each retry
	// moves planned.Expected to a later pod end: the 1/16 quantile of the later ends, then the 1/4
	// quantile, then the last.
	const maxAttempts = 4
	now := cache.ToUnixNanos(pl.cache.Now)
	for attempt := 0; attempt < maxAttempts && planned.HasStartTime(); attempt++ {
		var nodeResources []cache.NodeResources
		hasLayout := pl.TryMemberOrders(r.Pods, func(order []*cache.Pod, bestFit bool) (unplaced *cache.Pod) {
			layout := &reservationLayout{
				placer: pl, request: r, scope: best.scope, allowedNodes: best.nodeStates, usesBestFit: bestFit, plannedStart: &planned,
			}
			nodeResources, unplaced = layout.computeLayout(order)
			return unplaced
		})
		if hasLayout {
			return nodeResources, planned
		}
		var laterEnds []cache.UnixNanos
		for _, n := range best.nodeStates {
			for _, p := range n.Pods {
				if end := planned.EstimatePodEnd(p, now); end > planned.ExpectedStartTime && end != cache.InfiniteTime {
					laterEnds = append(laterEnds, end)
				}
			}
		}
		slices.Sort(laterEnds)
		if len(laterEnds) == 0 {
			break
		}
		scheduleRetry(r, laterEnds[0], failure)
		planned.ExpectedStartTime = laterEnds[(len(laterEnds)-1)>>(2*max(maxAttempts-2-attempt, 0))]
	}
	return nil, cache.PlannedStart{}
}

// EstimateNodeFitTime returns the earliest time at which r fits on the nodes, if each pod
// terminates at the time that end returns and no other pod starts.
func (pl *Placer) EstimateNodeFitTime(r *Request, end func(*cache.Pod) cache.UnixNanos) cache.UnixNanos {
	earliest := cache.InfiniteTime
	for _, scope := range pl.ListScopes(r) {
		earliest = min(earliest, pl.findEarliestNodeFitTime(r, pl.ListNodesInScope(scope), end))
	}
	return earliest
}
