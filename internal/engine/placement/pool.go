package placement

import (
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Limits without a node pool are checked before the node search. Pool limits depend on the node,
// so the search skips the pools that lack quota. The transaction charges each gang member as it is
// assigned, so the members are checked cumulatively.

// WithPool returns a copy of r whose Charge includes the charge in pool. It returns nil if no
// limit or guarantee of the application names a requested resource in pool.
func (r *Request) WithPool(pool *cache.Pool) *Request {
	poolCharge := r.App.ComputePoolCharge(pool, r.Charge)
	if len(poolCharge) == 0 {
		return nil
	}
	pooled := *r
	pooled.Pool, pooled.Charge = pool, resource.MergeAmounts(r.Charge, poolCharge)
	return &pooled
}

// isRestrictedToPool reports whether a victim search in options.Pool restricts p to that pool. The
// caller must then check that pool's limits.
func (options *SearchOptions) isRestrictedToPool(p *cache.Pod) bool {
	return options.Pool != nil && len(p.App.ComputePoolCharge(options.Pool, p.Charge)) > 0
}

// AllowsNodePool reports whether the unassigned pod p may be placed in the pool of n.
func (options *SearchOptions) AllowsNodePool(p *cache.Pod, n *cache.Node) bool {
	if len(p.App.Pools) == 0 {
		return true
	}
	if options.isRestrictedToPool(p) {
		return n.Pool == options.Pool
	}
	info := p.RequestInfo()
	info.IgnoresReservation = options.IgnoresReservation
	return p.App.FindFirstExceededPoolAccount(p.App.ComputePoolCharge(n.Pool, p.Charge), &info) == nil
}

// findNodeInPools is like findNode, but skips the pools in which p lacks quota. It first searches
// the pools in which p is within a guarantee.
func (pl *Placer) findNodeInPools(p *cache.Pod, options SearchOptions, failure *AttemptFailure) (*cache.Node, model.FilterCycle) {
	a := p.App
	if len(a.Pools) == 0 {
		return pl.findNode(p, options, failure)
	}
	if options.isRestrictedToPool(p) {
		options.shouldSkipPool = func(pool *cache.Pool) bool { return pool != options.Pool }
		return pl.findNode(p, options, failure)
	}
	var exhaustedPools, guaranteed []*cache.Pool
	info := p.RequestInfo()
	info.IgnoresReservation = options.IgnoresReservation
	for _, pool := range a.Pools {
		poolCharge := a.ComputePoolCharge(pool, p.Charge)
		if acc := a.FindFirstExceededPoolAccount(poolCharge, &info); acc != nil {
			exhaustedPools = append(exhaustedPools, pool)
			if info.IsPendingGang {
				poolCharge = nil // the deficit depends on the other members
			}
			failure.addPoolQuotaWait(acc, poolCharge, &info)
		} else if isWithinGuarantee(a.Queue, poolCharge) {
			guaranteed = append(guaranteed, pool)
		}
	}
	if len(guaranteed) > 0 {
		options.shouldSkipPool = func(pool *cache.Pool) bool { return !slices.Contains(guaranteed, pool) }
		n, cycle := pl.findNode(p, options, failure)
		if n != nil {
			return n, cycle
		}
	}
	options.shouldSkipPool = func(pool *cache.Pool) bool { return slices.Contains(exhaustedPools, pool) }
	return pl.findNode(p, options, failure)
}

// isWithinGuarantee reports whether poolCharge fits in the guarantee of the
// lowest queue, from q upwards, whose guarantee names one of its resources.
func isWithinGuarantee(q *cache.Queue, poolCharge resource.Amounts) bool {
	for ; q != nil; q = q.Parent {
		if hasGuarantee, isWithin := q.CheckGuarantee(poolCharge); hasGuarantee {
			return isWithin
		}
	}
	return false
}

func (failure *AttemptFailure) addPoolQuotaWait(acc *cache.Account, poolCharge resource.Amounts, info *cache.RequestInfo) {
	w := NewWaitCondition(WaitKey{Kind: WaitForQuota, Account: acc, ReservationExemptions: info.ReservationExemptions}, nil, 1, poolCharge, info)
	if !slices.Contains(failure.WaitConditions, w) {
		failure.addWaitCondition(w)
	}
}

// checkPoolQuota reports whether pool has quota for p in addition to the members already in the
// layout: once the releasable usage is released (fitsEventually), and now (fitsNow).
func (layout *reservationLayout) checkPoolQuota(p *cache.Pod, pool *cache.Pool) (fitsEventually, fitsNow bool) {
	poolCharge := p.App.ComputePoolCharge(pool, p.Charge)
	for i := range poolCharge {
		poolCharge[i].Value = resource.SaturatingAdd(poolCharge[i].Value, layout.poolCharge.At(poolCharge[i].ID))
	}
	fitsEventually = len(poolCharge) == 0 ||
		canQuotaBecomeAvailable(&Request{App: p.App, Charge: poolCharge}, layout.waitsForLongRunningPods)
	fitsNow = p.App.FindFirstExceededPoolAccount(poolCharge, layout.requestInfo) == nil
	return fitsEventually, fitsNow
}

// removeExhaustedPools removes the candidate nodes of the pools in which the earlier members leave
// no quota for p.
func (layout *reservationLayout) removeExhaustedPools(p *cache.Pod) {
	for _, pool := range p.App.Pools {
		if fitsEventually, _ := layout.checkPoolQuota(p, pool); !fitsEventually && !slices.Contains(layout.exhaustedPools, pool) {
			layout.exhaustedPools = append(layout.exhaustedPools, pool)
			layout.candidateNodes.Items = slices.DeleteFunc(layout.candidateNodes.Items, func(candidate candidateNode) bool {
				return candidate.node.Pool == pool
			})
			layout.candidateNodes.Init()
		}
	}
}

// addPoolQuota adds the pool charges of res.Nodes to res.Quota. If an account lacks that quota,
// res is reduced to a reservation of the pool quota alone, because reserved nodes would stay idle.
func (pl *Placer) addPoolQuota(r *Request, res *cache.Reservation, planned *cache.PlannedStart, failure *AttemptFailure) {
	if len(r.App.Pools) == 0 {
		return
	}
	var total resource.Vector
	for _, target := range res.Nodes {
		total.Add(r.App.ComputePoolCharge(target.Node.Pool, target.Resources), 1)
	}
	poolCharge, info := total.Amounts(), r.podSets[0].requestInfo()
	if acc := r.App.FindFirstExceededPoolAccount(poolCharge, info); acc != nil {
		res.Nodes, res.Quota, res.Accounts, *planned = nil, poolCharge, []*cache.Account{acc}, cache.PlannedStart{}
		failure.addPoolQuotaWait(acc, poolCharge, info)
		if !isWithinReservationDepth(acc.Reservations, info) {
			res.Accounts = nil
		}
	} else {
		res.Quota = resource.MergeAmounts(res.Quota, poolCharge)
	}
}

// FindSingleFeasiblePool returns the pool that contains all feasible nodes with enough capacity for
// p, or nil if there is no such pool.
func (pl *Placer) FindSingleFeasiblePool(p *cache.Pod) (only *cache.Pool) {
	for _, n := range pl.FindFeasibleNodes(p).Nodes {
		pl.AddWorkUnits(1)
		if !n.Capacity.CoversAmounts(p.NodeResources) {
			continue
		}
		if n.Pool == nil || only != nil && n.Pool != only {
			return nil
		}
		only = n.Pool
	}
	return only
}
