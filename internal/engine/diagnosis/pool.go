package diagnosis

import (
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/pending"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// findPoolLimitReason returns the reason for a pool's limit if every candidate node that is large
// enough for p is in a pool where p exceeds its quota. Adding such nodes would not help p.
// Otherwise it returns nil.
func (x *Explainer) findPoolLimitReason(p *cache.Pod) (reason *model.Reason) {
	a, info := p.App, p.RequestInfo()
	reasons := map[*cache.Pool]*model.Reason{}
	for _, pool := range a.Pools {
		poolCharge := a.ComputePoolCharge(pool, computeExtraCharge(p))
		if a.FindFirstExceededPoolAccount(poolCharge, &info) != nil {
			reasons[pool] = x.findLimitReason(a, poolCharge, &info)
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	for _, n := range x.placer.ListCandidateNodes(p, placement.ComputePodScope(p)) {
		x.placer.AddWorkUnits(1)
		if !n.Capacity.CoversAmounts(p.NodeResources) {
			continue
		}
		if reasons[n.Pool] == nil {
			return nil
		}
		if reason == nil || reason.NeverFits {
			reason = reasons[n.Pool]
		}
	}
	return reason
}

// findBlockingPoolRequest returns r with the charge of the pool whose limit p.Reason names. It
// returns nil if p.Reason names no pool's limit.
func (x *Explainer) findBlockingPoolRequest(p *cache.Pod, r *placement.Request) *placement.Request {
	if p.Reason == nil || p.Reason.Limit == nil || p.Reason.Limit.Resource.BaseName() == p.Reason.Limit.Resource {
		return nil
	}
	for _, pool := range p.App.Pools {
		poolRequest := r.WithPool(pool)
		if poolRequest != nil && poolRequest.Charge.At(x.cache.ResourceTable.ID(p.Reason.Limit.Resource)) > 0 {
			return poolRequest
		}
	}
	return nil
}

// singleFeasiblePoolCache memoizes, for one simulation, the only feasible pool of each class. The value is
// nil if the class has no single feasible pool.
type singleFeasiblePoolCache map[*pending.EquivalenceClass]*cache.Pool

// addSingleFeasiblePoolCharge returns charge, which is that of p or its gang, plus the matching
// pool-qualified amounts if exactly one pool is feasible for all of those pods.
func (x *Explainer) addSingleFeasiblePoolCharge(cached singleFeasiblePoolCache, p *cache.Pod, charge resource.Amounts) resource.Amounts {
	if len(p.App.Pools) == 0 || p.IsMissingMember() {
		return charge
	}
	c := x.schedulingQueue.FindClass(p)
	if c == nil {
		return charge
	}
	if _, ok := cached[c]; !ok {
		cached[c] = x.placer.FindSingleFeasiblePool(p)
		hasOtherRequirements := func(other *cache.Pod) bool { return !placement.HaveSameRequirements(p, other) }
		if c.Gang != nil && slices.ContainsFunc(x.gangManager.RefreshRequest(c.Gang).Pods, hasOtherRequirements) {
			cached[c] = nil
		}
	}
	return resource.MergeAmounts(charge, p.App.ComputePoolCharge(cached[c], charge))
}

// adjustLimitForGang converts the reason for a pool's limit from one member to the whole request
// r. The other members were charged in the transaction, so their charge is moved from Used to
// Requested.
func (x *Explainer) adjustLimitForGang(reason *model.Reason, r *placement.Request) {
	limit := reason.Limit
	if limit.Resource == "" {
		return
	}
	id := x.cache.ResourceTable.ID(limit.Resource)
	for _, p := range r.Pods {
		limit.Used, limit.Requested = limit.Used-p.Charge.At(id), limit.Requested+p.Charge.At(id)
	}
}
