package preemption

import (
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// maxSingleGangAttempts limits the number of gangs that are tried as the only disrupted gang.
const maxSingleGangAttempts = 8

// victimFilter reports whether p may be evicted, given the remaining deficit.
type victimFilter func(p *cache.Pod, remaining resource.Amounts) bool

// victimSelector selects victims that cover a resource deficit. It reuses its buffers, so a result
// is valid only until the next call.
type victimSelector struct {
	evaluator *Evaluator
	tx        *cache.Tx
	filter    victimFilter

	candidates collections.Heap[victim]
	victims    []victim
	// deficit is the part of the deficit that victims do not cover yet.
	deficit resource.Amounts
	// hasRejectedVictim is true if the last selectVictims call skipped a candidate that may not be
	// evicted.
	hasRejectedVictim bool
}

// selectMinimalVictims returns the lowest-cost victims that it finds among candidates to cover
// deficit, none of which is redundant. It returns false if it finds none.
func (sel *victimSelector) selectMinimalVictims(candidates []*cache.Pod, deficit resource.Amounts) ([]victim, bool) {
	if !sel.selectVictims(candidates, deficit, victim.less) {
		// A queue's surplus over its guarantee may have been used up by small victims where one
		// large victim would suffice, or the reverse. Retry in both size orders.
		largestFirst := func(a, b victim) bool {
			return a.coveredDeficitFraction > b.coveredDeficitFraction || a.coveredDeficitFraction == b.coveredDeficitFraction && a.less(b)
		}
		smallestFirst := func(a, b victim) bool {
			return a.coveredDeficitFraction < b.coveredDeficitFraction || a.coveredDeficitFraction == b.coveredDeficitFraction && a.less(b)
		}
		if !sel.hasRejectedVictim {
			return nil, false
		}
		if !sel.selectVictims(candidates, deficit, largestFirst) && !sel.selectVictims(candidates, deficit, smallestFirst) {
			return nil, false
		}
	}
	sel.removeRedundantVictims(deficit)
	if best := computeVictimCost(sel.victims); best.disruptedGangCount > 1 {
		return sel.minimizeDisruptedGangs(candidates, deficit, best), true
	}
	return sel.victims, true
}

// minimizeDisruptedGangs repeats the selection, each time preferring the members of one gang, to
// disrupt fewer gangs. It returns the victims with the lowest cost. best is the cost of
// sel.victims.
func (sel *victimSelector) minimizeDisruptedGangs(candidates []*cache.Pod, deficit resource.Amounts, best victimCost) []victim {
	victims := slices.Clone(sel.victims)
	var triedApps []*cache.App
	for _, p := range candidates {
		if !p.IsInRunningGang() || slices.Contains(triedApps, p.App) || len(triedApps) == maxSingleGangAttempts {
			continue
		}
		triedApps = append(triedApps, p.App)
		preferGang := func(a, b victim) bool {
			isAInGang, isBInGang := a.pod.App == p.App, b.pod.App == p.App
			if a.tier == b.tier && a.tier >= cache.VictimTierGangMember && isAInGang != isBInGang {
				return isAInGang
			}
			return a.less(b)
		}
		if sel.selectVictims(candidates, deficit, preferGang) {
			sel.removeRedundantVictims(deficit)
			if current := computeVictimCost(sel.victims); current.compare(&best) < 0 {
				victims, best = slices.Clone(sel.victims), current
			}
		}
	}
	return victims
}

// selectVictims fills sel.victims from candidates, in the order given by less, and reports whether
// they cover deficit. Selecting a victim can only raise the cost of the others, so a candidate is
// ranked again only at the top of the heap. The exception is a victim that disrupts a gang or is
// evicted with it, after which all candidates are ranked again.
func (sel *victimSelector) selectVictims(candidates []*cache.Pod, deficit resource.Amounts, less func(a, b victim) bool) bool {
	defer sel.tx.RollbackToSavepoint(sel.tx.Savepoint())
	sel.victims, sel.deficit, sel.hasRejectedVictim = sel.victims[:0], append(sel.deficit[:0], deficit...), false
	sel.candidates.Items, sel.candidates.Less = sel.candidates.Items[:0], less
	sel.evaluator.placer.AddWorkUnits(len(candidates) / 2)
	for _, p := range candidates {
		if p.IsEvictable() {
			sel.candidates.Items = append(sel.candidates.Items, sel.rankVictim(p, deficit))
		}
	}
	sel.candidates.Init()
	for len(sel.deficit) > 0 && !sel.candidates.IsEmpty() {
		old := sel.candidates.Pop()
		switch v := sel.rankVictim(old.pod, deficit); {
		case v.coveredDeficitFraction == 0:
		case v != old:
			sel.candidates.Push(v)
		case !sel.tryAssumeReleasing(v.pod):
			sel.hasRejectedVictim = true
		default:
			sel.victims, sel.deficit = append(sel.victims, v), reduceDeficit(sel.deficit, v.pod.Charge)
			if len(sel.deficit) > 0 && (v.disruptsGang || v.pod.IsInRunningGang() && v.pod.App.Gang.EvictsAllMembers) {
				for i, other := range sel.candidates.Items {
					sel.candidates.Items[i] = sel.rankVictim(other.pod, deficit)
				}
				sel.candidates.Init()
			}
		}
	}
	return len(sel.deficit) == 0
}

// tryAssumeReleasing marks p, and the gang members that are evicted with it, as releasing in
// sel.tx. It changes nothing and returns false if any of them may not be evicted.
func (sel *victimSelector) tryAssumeReleasing(p *cache.Pod) bool {
	if p.IsAssumedReleasing {
		return !sel.evaluator.exceedsMaxGracePeriod(p) || sel.filter(p, sel.deficit)
	}
	if !sel.filter(p, sel.deficit) {
		return false
	}
	savepoint, members := sel.tx.Savepoint(), listGangVictims(p)
	// The last victim need not be marked, which keeps the nodeCostBound of its node valid.
	if len(members) > 0 || !sel.deficit.FitsWithinAmounts(p.Charge) {
		sel.tx.AssumePodReleasing(p)
	}
	remaining := slices.Clone(sel.deficit)
	for _, other := range members {
		for i := range remaining {
			remaining[i].Value = max(remaining[i].Value-p.Charge.At(remaining[i].ID), 0)
		}
		p = other
		if !p.IsEvictable() || !sel.filter(p, remaining) {
			sel.tx.RollbackToSavepoint(savepoint)
			return false
		}
		sel.tx.AssumePodReleasing(p)
	}
	return true
}

// rankVictim is Evaluator.rankVictim with coveredDeficitFraction set. deficit is the initial deficit.
func (sel *victimSelector) rankVictim(p *cache.Pod, deficit resource.Amounts) victim {
	v := sel.evaluator.rankVictim(p)
	for _, missing := range sel.deficit {
		v.coveredDeficitFraction += float64(min(p.Charge.At(missing.ID), missing.Value)) / float64(deficit.At(missing.ID))
	}
	return v
}

// isWithinDeficit reports whether the charge of p is at most remaining, for every resource in
// remaining.
func isWithinDeficit(p *cache.Pod, remaining resource.Amounts) bool {
	return !slices.ContainsFunc(remaining, func(a resource.Amount) bool { return p.Charge.At(a.ID) > a.Value })
}

// reduceDeficit subtracts freed from remaining in place, and deletes the resources that are
// covered.
func reduceDeficit(remaining, freed resource.Amounts) resource.Amounts {
	for i := range remaining {
		remaining[i].Value -= freed.At(remaining[i].ID)
	}
	return slices.DeleteFunc(remaining, func(a resource.Amount) bool { return a.Value <= 0 })
}

// removeRedundantVictims removes, in reverse selection order, the victims that later and larger
// ones have made unnecessary for deficit. It then ranks the remaining victims again.
func (sel *victimSelector) removeRedundantVictims(deficit resource.Amounts) {
	count := len(sel.victims)
	if count < 2 {
		return
	}
	var freed resource.Vector
	for _, v := range sel.victims {
		freed.Add(v.pod.Charge, 1)
	}
	for i, v := range slices.Backward(sel.victims) {
		freed.Add(v.pod.Charge, -1)
		if freed.CoversAmounts(deficit) {
			sel.victims = slices.Delete(sel.victims, i, i+1)
		} else {
			freed.Add(v.pod.Charge, 1)
		}
	}
	if len(sel.victims) < count {
		defer sel.tx.RollbackToSavepoint(sel.tx.Savepoint())
		for i, v := range sel.victims {
			sel.victims[i] = sel.evaluator.rankVictim(v.pod)
			sel.tx.AssumePodReleasing(v.pod)
		}
	}
}
