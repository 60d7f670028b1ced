package placement

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// A reservation whose start no run-time limit bounds can keep resources idle for weeks. It is
// suspended while that costs more than its owner's wait justifies.

const (
	// maxSuspendedWait is the wait after which an owner's reservation is never suspended. It bounds
	// how long later requests can overtake the owner.
	maxSuspendedWait = 7 * 24 * time.Hour
	// initialWaitCredit is added to the owner's wait, so that a new request can reserve too.
	initialWaitCredit = 4 * 24 * time.Hour
	// imminentStartWindow is the remaining wait up to which a reservation is never suspended,
	// whatever the backlog.
	imminentStartWindow = time.Hour
	// suspensionCheckInterval is the longest time between two evaluations of a reservation, whose
	// cost changes with time and with the backlog.
	suspensionCheckInterval = time.Hour
	// minGangCheckInterval is the shortest time between two evaluations of a gang's reservation
	// that is not suspended, because each visits all reserved nodes.
	minGangCheckInterval = time.Minute
)

// reservationCost holds the inputs of exceedsBenefit.
type reservationCost struct {
	// elapsedWait is how long the owner has been pending, and remainingWait how much longer it is
	// estimated to be if it keeps its reservation.
	elapsedWait, remainingWait time.Duration
	// idleRatio is the fraction of the owner's request that is reserved and free. backlog is the
	// result of estimateBacklog.
	idleRatio, backlog float64
}

// exceedsBenefit reports whether the idle time and the waits that the reservation causes exceed
// the wait of its owner:
//
//	remainingWait * (idleRatio + backlog) > elapsedWait + initialWaitCredit
func (cost reservationCost) exceedsBenefit() bool {
	if cost.remainingWait <= imminentStartWindow {
		return false
	}
	return float64(cost.remainingWait)*(cost.idleRatio+cost.backlog) > float64(cost.elapsedWait+initialWaitCredit)
}

// updateSuspension suspends or resumes res, the reservation of r, and schedules the next evaluation
// in failure.
func (pl *Placer) updateSuspension(r *Request, res *cache.Reservation, failure *AttemptFailure) {
	c, properties := pl.cache, &r.App.Queue.Spec.Properties
	deadline := r.PendingSince().Add(maxSuspendedWait)
	// Otherwise a pod that overruns its prediction could open the reservation to all later pods.
	isDelayedByBackfill := !r.App.DelayedSince.IsZero()
	isStrict := properties.IsBackfillDisabled || properties.BackfillsOnLimitsOnly || r.Pods[0].RequiredNode != ""
	if isStrict || isDelayedByBackfill || res.LatestStartTime != 0 || !deadline.After(c.Now) {
		c.SetSuspended(res, false)
		return
	}
	failure.LowerRetryTime(deadline)
	failure.LowerRetryTime(c.Now.Add(suspensionCheckInterval))
	if r.nextSuspensionCheckAt.After(c.Now) {
		return
	}
	c.SetSuspended(res, pl.computeReservationCost(r, res).exceedsBenefit())
	if !res.IsSuspended {
		r.nextSuspensionCheckAt = c.Now.Add(minGangCheckInterval)
	}
}

// computeReservationCost measures the cost of res, the reservation of r, in the dominant resource
// of r. Reserved resources that backfilled pods use are not idle.
func (pl *Placer) computeReservationCost(r *Request, res *cache.Reservation) reservationCost {
	c, now := pl.cache, cache.ToUnixNanos(pl.cache.Now)
	id, _ := pl.findDominantResource(r.TotalResources)
	lender := pl.FindLenderID(r)
	estimateEnd := func(p *cache.Pod) cache.UnixNanos { return p.LimitEndByRecall(lender, estimateEndFromAge(p, now), now) }
	var start cache.UnixNanos
	var idleAmount int64
	if len(res.Nodes) == 0 {
		acc := res.Accounts[0]
		start, idleAmount = pl.findEarliestQuotaFitTime(r, acc, estimateEnd), max(acc.MaxResources.At(id)-acc.UsedResources.At(id), 0)
	} else {
		var nodes []*cache.Node
		for _, target := range listTargetNodes(r, res) {
			nodes = append(nodes, target.Node)
			idleAmount += min(max(target.Node.FreeAmount(id), 0), target.Resources.At(id))
		}
		start = pl.findEarliestNodeFitTime(r, nodes, estimateEnd)
	}
	cost := reservationCost{
		elapsedWait: c.Now.Sub(r.PendingSince()),
		idleRatio:   min(float64(idleAmount)/float64(max(r.TotalResources.At(id), 1)), 1),
		backlog:     pl.estimateBacklog(r, id),
	}
	if start != cache.InfiniteTime {
		cost.remainingWait = time.Duration(start - now)
	}
	return cost
}

// estimateEndFromAge returns when the assigned pod p is assumed to terminate for the cost of a
// reservation. Run times are heavy-tailed, so p is assumed to run at least as long again as it has
// so far, within its limit.
func estimateEndFromAge(p *cache.Pod, now cache.UnixNanos) cache.UnixNanos {
	if p.NeverTerminates() {
		return cache.InfiniteTime
	}
	end := now
	if p.State == cache.PodStatePlaced {
		end += max(now-p.StartedAt, 0)
	}
	if predicted := p.EstimateConservativeEndTime(now); predicted != cache.InfiniteTime {
		end = max(end, predicted)
	}
	return min(end, p.ComputeLatestEndTime(now))
}

// estimateBacklog returns the pending work that competes with r: the number of other applications
// with pending pods, or their request of the resource id in multiples of that of r if that is more.
// The queue of r counts in full, and other queues in proportion to the share of the cluster's nodes
// that r can use.
func (pl *Placer) estimateBacklog(r *Request, id resource.ID) float64 {
	q, root := r.App.Queue, pl.cache.Root
	nodeShare := float64(len(pl.FindRequestNodeSet(r).Nodes)) / float64(max(len(pl.allNodes.Nodes), 1))
	appCount := float64(q.PendingAppCount-1) + nodeShare*float64(root.PendingAppCount-q.PendingAppCount)
	amount := float64(q.PendingResources.At(id)-r.Charge.At(id)) + nodeShare*float64(root.PendingResources.At(id)-q.PendingResources.At(id))
	return max(appCount, amount/float64(max(r.TotalResources.At(id), 1)), 0)
}
