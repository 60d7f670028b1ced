package preemption

import (
	"cmp"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// boundCalculator computes lower bounds on victimCost from the pods that may be evicted. It
// reuses its buffers.
type boundCalculator struct {
	deficit, remaining resource.Amounts
	victims            []victim
}

// computeLowerBound returns a lower bound on the cost of any subset of b.victims that frees
// b.remaining, which must not be empty. It returns false if there is no such subset. It reorders
// b.victims.
//
// Each field of the result is a bound for the subsets that equal the result in the fields that
// victimCost.compare reads before it.
func (b *boundCalculator) computeLowerBound() (victimCost, bool) {
	compareRank := func(x, y victim) int {
		return cmp.Or(cmp.Compare(x.tier, y.tier), cmp.Compare(x.pod.Priority, y.pod.Priority))
	}
	slices.SortFunc(b.victims, compareRank)
	// Every sufficient subset has a victim that ranks at least as high as b.victims[lastIndex].
	lastIndex := 0
	for _, required := range b.remaining {
		freed := int64(0)
		index := slices.IndexFunc(b.victims, func(v victim) bool {
			freed = resource.SaturatingAdd(freed, computeFreedAmount(v, required))
			return freed >= required.Value
		})
		if index < 0 {
			return victimCost{}, false
		}
		lastIndex = max(lastIndex, index)
	}
	last := b.victims[lastIndex]
	for lastIndex+1 < len(b.victims) && compareRank(b.victims[lastIndex+1], last) == 0 {
		lastIndex++
	}
	victims := b.victims[:lastIndex+1]
	cost := victimCost{highestTier: last.tier, priority: last.pod.Priority}
	for _, required := range b.remaining {
		var inLowerTiers, withoutDisruption, largest, largestInTier int64
		for i, v := range b.victims {
			freed := computeFreedAmount(v, required)
			if v.tier <= last.tier && !v.disruptsGang {
				withoutDisruption = resource.SaturatingAdd(withoutDisruption, freed)
			}
			if v.tier < last.tier {
				inLowerTiers, largest = resource.SaturatingAdd(inLowerTiers, freed), max(largest, freed)
			} else if i <= lastIndex {
				largestInTier, largest = max(largestInTier, freed), max(largest, freed)
			}
		}
		if withoutDisruption < required.Value {
			cost.disruptedGangCount = 1
		}
		if inLowerTiers < required.Value {
			cost.highestTierCount = max(cost.highestTierCount, int((required.Value-inLowerTiers-1)/largestInTier)+1)
		}
		cost.victimCount = max(cost.victimCount, cost.highestTierCount, int((required.Value-1)/largest)+1)
	}
	slices.SortFunc(victims, func(x, y victim) int { return y.pod.CreationOrder.Compare(x.pod.CreationOrder) })
	// The victims include highestTierCount pods of highestTier, and victimCount pods in all.
	inTierCount := 0
	for i, v := range victims {
		if v.tier == last.tier {
			inTierCount++
		}
		if inTierCount >= cost.highestTierCount && i+1 >= cost.victimCount {
			cost.oldestCreationOrder = v.pod.CreationOrder
			break
		}
	}
	return cost, true
}

// computeFreedAmount returns an upper bound on the part of required that the eviction of v frees.
// The members of a gang with EvictsAllMembers that follow v add no estimated cost, so v may free
// all of it.
func computeFreedAmount(v victim, required resource.Amount) int64 {
	if isEvictedWithGang(v.pod) {
		return required.Value
	}
	return min(v.pod.Charge.At(required.ID), required.Value)
}

func isEvictedWithGang(p *cache.Pod) bool { return p.IsInRunningGang() && p.App.Gang.EvictsAllMembers }
