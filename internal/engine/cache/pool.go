package cache

import (
	"maps"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Pool is a node pool: the nodes that share a value of the label that root's pool.label names.
// While a pod is assigned to one of them, also within a Tx, its Charge contains each amount a
// second time under a pool-qualified resource name.
type Pool struct {
	Name          string
	resourceTable *resource.Table
	poolIDs       map[resource.ID]resource.ID
}

// ToPoolAmounts returns baseCharge with each resource replaced by its pool-qualified resource.
func (pool *Pool) ToPoolAmounts(baseCharge resource.Amounts) resource.Amounts {
	poolCharge := make(resource.Amounts, len(baseCharge))
	for i, a := range baseCharge {
		id, found := pool.poolIDs[a.ID]
		if !found {
			id = pool.resourceTable.ID(pool.resourceTable.Name(a.ID).WithPool(pool.Name))
			pool.poolIDs[a.ID] = id
		}
		poolCharge[i] = resource.Amount{ID: id, Value: a.Value}
	}
	return resource.MergeAmounts(poolCharge, nil)
}

func (c *Cache) getOrCreatePool(name string) *Pool {
	if name == "" || c.poolLabel == "" {
		return nil
	}
	if c.pools == nil {
		c.pools = map[string]*Pool{}
	}
	if c.pools[name] == nil {
		c.pools[name] = &Pool{name, c.ResourceTable, map[resource.ID]resource.ID{}}
	}
	return c.pools[name]
}

// BaseCharge returns p.Charge without the pool-qualified amounts.
func (p *Pod) BaseCharge() resource.Amounts {
	if p.baseCharge != nil {
		return p.baseCharge
	}
	return p.Charge
}

// updatePoolCharge recomputes p.Charge for the pool of p.AssignedNode. p must not be counted in
// any usage total.
func (p *Pod) updatePoolCharge() {
	if p.baseCharge != nil {
		p.Charge, p.baseCharge = p.baseCharge, nil
	}
	if p.AssignedNode != nil && p.AssignedNode.Pool != nil && p.App != nil {
		p.baseCharge, p.Charge = p.Charge, resource.MergeAmounts(p.Charge, p.AssignedNode.Pool.ToPoolAmounts(p.Charge))
	}
}

// updateNodePool recomputes n.Pool from the node's labels. If it changes, the charges of placed
// pods move to the new pool, and nominations are cancelled.
func (c *Cache) updateNodePool(n *Node) {
	var pool *Pool
	if n.Exists() {
		pool = c.getOrCreatePool(n.Labels[c.poolLabel])
	}
	if pool == n.Pool {
		return
	}
	n.Pool = pool
	for _, p := range slices.Clone(n.Pods) {
		switch {
		case p.App == nil:
		case p.State == PodStateNominated:
			c.RemoveReservation(p.Reservation)
		case p.AssignedNode == n:
			c.mutateAccountedPod(p, p.updatePoolCharge)
			c.updateVictimHeap(p)
			c.RecordChange(p.NewChange(model.PodChargeChanged))
			c.emitQuotaFreed(p.App.Accounts)
			c.handleUsageIncrease(p)
		}
	}
}

func (c *Cache) setPoolLabel(label string) {
	if label == c.poolLabel {
		return
	}
	c.poolLabel = label
	for _, name := range slices.Sorted(maps.Keys(c.NodeByName)) {
		c.updateNodePool(c.NodeByName[name])
	}
}

// listReferencedPools returns the pools that the limits or guarantees of accounts reference.
func (c *Cache) listReferencedPools(accounts []*Account) (pools []*Pool) {
	if c.poolLabel == "" {
		return nil
	}
	for _, acc := range accounts {
		for _, a := range slices.Concat(acc.MaxResources, acc.Queue.GuaranteedResources) {
			_, name := c.ResourceTable.Name(a.ID).SplitPool()
			if name != "" && !slices.Contains(pools, c.getOrCreatePool(name)) {
				pools = append(pools, c.getOrCreatePool(name))
			}
		}
	}
	return pools
}

// ComputePoolCharge returns the pool-qualified amounts of baseCharge in pool, restricted to the
// resources that the limits and guarantees of a reference.
func (a *App) ComputePoolCharge(pool *Pool, baseCharge resource.Amounts) resource.Amounts {
	if !slices.Contains(a.Pools, pool) {
		return nil
	}
	return slices.DeleteFunc(pool.ToPoolAmounts(baseCharge), func(poolCharge resource.Amount) bool {
		return !slices.ContainsFunc(a.Accounts, func(acc *Account) bool {
			_, limited := acc.MaxResources.Lookup(poolCharge.ID)
			return limited || acc.Queue.GuaranteedResources.At(poolCharge.ID) > 0
		})
	})
}

// FindFirstExceededPoolAccount is FindFirstExceededAccount for a result of ComputePoolCharge. It ignores
// maxapplications.
func (a *App) FindFirstExceededPoolAccount(poolCharge resource.Amounts, request *RequestInfo) *Account {
	for i := 0; i < len(a.Accounts) && len(poolCharge) > 0; i++ {
		if a.Accounts[i].WouldExceedQuota(poolCharge, false, request) {
			return a.Accounts[i]
		}
	}
	return nil
}

// BaseResourceID returns the resource id without its pool qualifier.
func (q *Queue) BaseResourceID(id resource.ID) resource.ID { return q.resourceTable.BaseID(id) }
