package preemption

import (
	"cmp"
	"math"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// victim is a candidate for eviction, ranked on the assumption that the previously selected
// victims are evicted.
type victim struct {
	pod  *cache.Pod
	tier cache.VictimTier
	// disruptsGang is true if the pod's gang currently has all required members, and would not
	// after the eviction.
	disruptsGang bool
	// coveredDeficitFraction is the fraction of the initial deficit that the eviction covers, summed over
	// the resources.
	coveredDeficitFraction float64
	// lostWork is zero unless Evaluator.ranksByLostWork is true.
	lostWork float64
}

// rankVictim computes the tier of p from its BaseVictimTier, its gang and its
// PodDisruptionBudgets.
func (ev *Evaluator) rankVictim(p *cache.Pod) victim {
	if p.IsAssumedReleasing {
		return victim{pod: p, tier: cache.VictimTierReleasing}
	}
	v := rankIgnoringBudgets(p)
	for _, name := range p.DisruptionBudgets {
		if allowed, ok := ev.cache.DisruptionBudgets[name]; ok && allowed <= 0 {
			v.tier = max(v.tier, cache.VictimTierViolatesBudget)
		}
	}
	if ev.ranksByLostWork {
		return ev.rankByLostWork(v)
	}
	return v
}

// rankIgnoringBudgets is rankVictim without PodDisruptionBudgets, for a pod that is not releasing.
func rankIgnoringBudgets(p *cache.Pod) victim {
	v := victim{pod: p, tier: p.BaseVictimTier}
	if p.IsInRunningGang() && (p.Group.RetainedCount <= p.Group.MinMember || p.App.Gang.EvictsAllMembers) {
		v.tier, v.disruptsGang = max(v.tier, cache.VictimTierGangMember), p.App.Gang.IncompleteGroupCount == 0
	}
	return v
}

// listGangVictims returns the other members that must be evicted with p, if its gang has
// EvictsAllMembers. It omits unevictable members, which would otherwise protect the whole gang.
func listGangVictims(p *cache.Pod) (members []*cache.Pod) {
	if p.IsAssumedReleasing || !p.IsInRunningGang() || !p.App.Gang.EvictsAllMembers {
		return nil
	}
	for _, other := range p.App.Pods.Items {
		if other != p && other.Group != nil && other.IsEvictable() && !other.IsAssumedReleasing {
			members = append(members, other)
		}
	}
	return members
}

// less reports whether v should be evicted before other.
func (v victim) less(other victim) bool {
	switch {
	case v.tier != other.tier:
		return v.tier < other.tier
	case v.lostWork != other.lostWork:
		return v.lostWork < other.lostWork
	case v.disruptsGang != other.disruptsGang:
		return other.disruptsGang
	case v.pod.Priority != other.pod.Priority:
		return v.pod.Priority < other.pod.Priority
	case v.coveredDeficitFraction != other.coveredDeficitFraction:
		return v.coveredDeficitFraction > other.coveredDeficitFraction
	}
	return v.pod.CreationOrder.Compare(other.pod.CreationOrder) > 0
}

// victimCost ranks sets of victims. Pods that are already releasing add no cost.
type victimCost struct {
	highestTier        cache.VictimTier
	lostWork           float64
	disruptedGangCount int
	// priority is the highest priority, and highestTierCount the number, of the victims in
	// highestTier.
	priority                      int32
	highestTierCount, victimCount int
	oldestCreationOrder           cache.CreationOrder
}

func computeVictimCost(victims []victim) victimCost {
	c := victimCost{priority: math.MinInt32, oldestCreationOrder: cache.CreationOrder{CreationTime: math.MaxInt64}}
	for _, v := range victims {
		if v.tier == cache.VictimTierReleasing {
			continue
		}
		if v.tier > c.highestTier {
			c.highestTier, c.priority, c.highestTierCount = v.tier, math.MinInt32, 0
		}
		if v.tier == c.highestTier {
			c.priority, c.highestTierCount = max(c.priority, v.pod.Priority), c.highestTierCount+1
		}
		c.victimCount++
		c.lostWork += v.lostWork
		if v.disruptsGang {
			c.disruptedGangCount++
		}
		if v.pod.CreationOrder.Compare(c.oldestCreationOrder) < 0 {
			c.oldestCreationOrder = v.pod.CreationOrder
		}
	}
	return c
}

func (c *victimCost) compare(other *victimCost) int {
	switch {
	case c.highestTier == other.highestTier && c.lostWork != other.lostWork:
		return cmp.Compare(c.lostWork, other.lostWork)
	case c.highestTier != other.highestTier || c.disruptedGangCount != other.disruptedGangCount:
		return cmp.Or(cmp.Compare(c.highestTier, other.highestTier), cmp.Compare(c.disruptedGangCount, other.disruptedGangCount))
	case c.priority != other.priority:
		return cmp.Compare(c.priority, other.priority)
	case c.highestTierCount != other.highestTierCount || c.victimCount != other.victimCount:
		return cmp.Or(cmp.Compare(c.highestTierCount, other.highestTierCount), cmp.Compare(c.victimCount, other.victimCount))
	}
	return other.oldestCreationOrder.Compare(c.oldestCreationOrder)
}

// nodeCostBound summarizes the lowest-cost evictable pods on a node that are not releasing,
// independently of the preemptor. It is valid for one value of Node.Version, and lets a search
// skip most nodes without reading their pods.
type nodeCostBound struct {
	version  uint64
	tier     cache.VictimTier
	priority int32
	// creationOrders lists the CreationOrder of each pod with this tier and priority, newest
	// first.
	creationOrders  []cache.CreationOrder
	largestRequests [resource.CommonIDCount]int64
}

// computeCostLowerBound returns a lower bound on the cost of any victims that free deficit on n.
// It returns false if the pods on n cannot free deficit.
func (ev *Evaluator) computeCostLowerBound(n *cache.Node, deficit resource.Amounts) (victimCost, bool) {
	bound := ev.costBounds.At(n.Index)
	if bound.version != n.Version {
		bound.recomputeForNode(n)
	}
	count := 0
	for _, a := range deficit {
		remaining := a.Value - n.ReleasingResources.At(a.ID)
		if remaining > 0 && a.ID < resource.CommonIDCount {
			count = max(count, int(min((remaining-1)/max(bound.largestRequests[a.ID], 1), int64(len(n.Pods))))+1)
		} else if remaining > 0 {
			count = max(count, 1)
		}
	}
	if count == 0 || len(bound.creationOrders) == 0 {
		return computeVictimCost(nil), count == 0
	}
	return victimCost{
		highestTier: bound.tier, priority: bound.priority, highestTierCount: count, victimCount: count,
		oldestCreationOrder: bound.creationOrders[min(count, len(bound.creationOrders))-1],
	}, count <= len(n.Pods)
}

func (bound *nodeCostBound) recomputeForNode(n *cache.Node) {
	*bound = nodeCostBound{version: n.Version, creationOrders: bound.creationOrders[:0]}
	for _, p := range n.Pods {
		if !p.IsEvictable() || p.IsAssumedReleasing {
			continue
		}
		for id := range resource.CommonIDCount {
			bound.largestRequests[id] = max(bound.largestRequests[id], p.NodeResources.At(id))
		}
		order := cmp.Or(cmp.Compare(p.BaseVictimTier, bound.tier), cmp.Compare(p.Priority, bound.priority))
		if len(bound.creationOrders) == 0 || order < 0 {
			bound.tier, bound.priority = p.BaseVictimTier, p.Priority
			bound.creationOrders = append(bound.creationOrders[:0], p.CreationOrder)
		} else if order == 0 {
			bound.creationOrders = append(bound.creationOrders, p.CreationOrder)
		}
	}
	slices.SortFunc(bound.creationOrders, func(x, y cache.CreationOrder) int { return y.Compare(x) })
}
