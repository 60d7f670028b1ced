package cache

import (
	"math"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// netQuotaEntry caches the result of Reservation.netQuota for one value of Account.ReleaseCount.
type netQuotaEntry struct {
	quota        resource.Amounts
	releaseCount uint64
}

// netQuota returns res.Quota less the quota in acc that must be released before the owner fits on
// res.Nodes. Only that much has to be kept free for the owner.
func (res *Reservation) netQuota(acc *Account) resource.Amounts {
	if len(res.Nodes) == 0 || len(acc.MaxResources) == 0 {
		return res.Quota
	}
	entry, isCached := res.netQuotaByAccount[acc]
	if isCached && entry.releaseCount == acc.ReleaseCount {
		return entry.quota
	}
	var quota, released resource.Vector
	quota.Add(res.Quota, 1)
	for _, target := range res.Nodes {
		released.Add(computeReleasedQuota(target, acc), 1)
	}
	if res.netQuotaByAccount == nil {
		res.netQuotaByAccount = map[*Account]netQuotaEntry{}
	}
	entry = netQuotaEntry{quota.SaturatingSub(&released), acc.ReleaseCount}
	res.netQuotaByAccount[acc] = entry
	return entry.quota
}

// computeReleasedQuota returns a lower bound on the quota that the pods of acc release before
// target.Resources is free on target.Node, whichever pods terminate. For each limited resource, it
// is the maximum over the resources of target of:
//
//	excess = size of the pods of acc + PermanentUsage + target.Resources - Capacity
//	released = excess * min(p.Charge / p.Size for each pod p of acc)
func computeReleasedQuota(target NodeResources, acc *Account) resource.Amounts {
	n := target.Node
	var pods []*Pod
	var used, released resource.Vector
	for _, p := range n.Pods {
		if p.State == PodStatePlaced && p.App != nil && !p.NeverTerminates() && slices.Contains(p.App.Accounts, acc) {
			pods = append(pods, p)
			used.Add(p.NodeResources, 1)
		}
	}
	for _, required := range target.Resources {
		retainable := max(n.Capacity.At(required.ID)-n.PermanentUsage.At(required.ID)-required.Value, 0)
		excess := used.At(required.ID) - retainable
		if excess <= 0 {
			continue
		}
		for _, limit := range acc.MaxResources {
			amount := float64(math.MaxInt64 / 2)
			for _, p := range pods {
				if size := p.NodeResources.At(required.ID); size > 0 {
					amount = min(amount, float64(excess)*float64(p.Charge.At(limit.ID))/float64(size))
				}
			}
			released.RaiseToAmounts(resource.Amounts{{ID: limit.ID, Value: int64(amount)}})
		}
	}
	return released.Amounts()
}
