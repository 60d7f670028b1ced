package preemption

import (
	"fmt"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// loanRule allows a lender to evict its borrowers. The lender then starts without a loan, so no
// pod can evict it under this rule, which prevents eviction loops.
type loanRule struct {
	lender    model.LenderID
	borrowers []*cache.Pod
	// borrowingGangs are the gangs with EvictsAllMembers that started on the loan. Members that
	// joined later are evicted with them.
	borrowingGangs map[*cache.Gang]bool
	// ignoresMinRunTime is true in a search whose result is discarded.
	ignoresMinRunTime bool
}

func (ev *Evaluator) newLoanRule(lender model.LenderID) *loanRule {
	rule := &loanRule{lender: lender, borrowingGangs: map[*cache.Gang]bool{}}
	for _, p := range ev.cache.ListBorrowers(lender) {
		if p.IsRecallableBy(lender) {
			rule.borrowers = append(rule.borrowers, p)
			if p.IsInRunningGang() && p.App.Gang.EvictsAllMembers {
				rule.borrowingGangs[p.App.Gang] = true
			}
		}
	}
	return rule
}

func (rule *loanRule) AllowsVictim(p *cache.Pod, _ resource.Amounts) bool {
	return p.IsRecallableBy(rule.lender) || p.IsInRunningGang() && rule.borrowingGangs[p.App.Gang]
}

func (*loanRule) IgnoresReservation(*cache.Reservation) bool { return false }

func (*loanRule) DescribeEviction(preemptor, _ *cache.Pod) (message, publicMessage string) {
	const prefix = "Evicted because it is restartable and borrowed resources that were reserved for "
	return fmt.Sprintf(prefix+"application %s, whose pod %s can now start.", preemptor.App.ID, preemptor),
		fmt.Sprintf(prefix+"a pod of queue %s, which can now start.", preemptor.App.Queue.Path)
}

// RecallLoans finds the borrowers of r whose eviction lets r start. If the result is nil, failure
// receives the retry time and the wait conditions, and waitsForMinRunTime is true if only the
// minimum run time of borrowers prevents the start.
func (ev *Evaluator) RecallLoans(r *placement.Request, failure *placement.AttemptFailure) (result *Result, waitsForMinRunTime bool) {
	lender := ev.placer.FindLenderID(r)
	// HasPreempted remains set only for a pod whose binds keep failing.
	if lender == "" || !r.IsComplete() || slices.ContainsFunc(r.Pods, func(p *cache.Pod) bool { return p.HasPreempted }) {
		return nil, false
	}
	ev.placer.AddLenderWaitConditions(r, failure)
	rule := ev.newLoanRule(lender)
	if r.App.FindFirstExceededAccount(nil, nil) != nil || !ev.mayFitWithoutBorrowers(r, rule) {
		return nil, false
	}
	ev.nextEvictableAt = time.Time{}
	result = ev.searchBorrowers(rule, r)
	if result != nil || ev.nextEvictableAt.IsZero() {
		return result, false
	}
	failure.LowerRetryTime(ev.computeRetryTime())
	rule.ignoresMinRunTime = true
	result = ev.searchBorrowers(rule, r)
	if result != nil {
		result.tx.RollbackToSavepoint(0)
	}
	return nil, result != nil
}

// mayFitWithoutBorrowers reports whether the nodes would have enough free resources for r after
// the evictions that rule allows. It runs no filters.
func (ev *Evaluator) mayFitWithoutBorrowers(r *placement.Request, rule *loanRule) bool {
	now := cache.ToUnixNanos(ev.cache.Now)
	return len(rule.borrowers) > 0 && now == ev.placer.EstimateNodeFitTime(r, func(p *cache.Pod) cache.UnixNanos {
		if rule.AllowsVictim(p, nil) {
			return now
		}
		return cache.InfiniteTime
	})
}

// searchBorrowers runs the victim search for r, and then for r in each node pool whose quota the
// borrowers may be using. It returns the first result that is within all limits, or nil.
func (ev *Evaluator) searchBorrowers(rule *loanRule, r *placement.Request) *Result {
	ev.ranksByLostWork = true
	defer func() { ev.ranksByLostWork = false }()
	requests := []*placement.Request{r}
	for _, pool := range r.App.Pools {
		if pooled := r.WithPool(pool); pooled != nil {
			requests = append(requests, pooled)
		}
	}
	for _, request := range requests {
		result := ev.findLowestCostResult(rule, request)
		if result == nil {
			continue
		}
		if ev.isWithinLimits(result) {
			result.WaitsForAllVictims = true
			return result
		}
		result.tx.RollbackToSavepoint(0)
	}
	return nil
}

// isWithinLimits reports whether result.Pods are within their limits, and use no quota that is
// reserved against them, as soon as result.Victims have terminated. The search itself also counts
// the quota of all other releasing pods as free. If it returns false, the caller must roll back.
func (ev *Evaluator) isWithinLimits(result *Result) bool {
	tx, victimNodes := result.tx, make([]*cache.Node, len(result.Victims))
	charge, info := cache.SumCharges(result.Pods), result.Pods[0].RequestInfo()
	for i, v := range result.Victims {
		victimNodes[i] = v.AssignedNode
		tx.RemoveVictim(v)
	}
	savepoint := tx.Savepoint()
	for _, p := range result.Pods {
		tx.AssignPod(p, nil)
	}
	exceededAccount := result.Pods[0].App.FindFirstExceededAccount(charge, &info)
	tx.RollbackToSavepoint(savepoint)
	// Unassigning the pods has released their claims, which the rollback does not reserve again.
	if exceededAccount != nil || !ev.placer.RevalidateAssignments(tx, result.Pods) {
		return false
	}
	for i, v := range result.Victims {
		tx.RestoreVictim(v, victimNodes[i])
	}
	return true
}

// selectQuotaBorrowers is selectQuotaVictims for rule. It handles one account at a time, because a
// borrower frees quota only in its own accounts.
func (sim *simulation) selectQuotaBorrowers(rule *loanRule) bool {
	for _, acc := range sim.members[0].App.Accounts {
		excess := sim.computeAccountExcess(acc)
		if len(excess) == 0 {
			continue
		}
		candidates := slices.DeleteFunc(slices.Clone(rule.borrowers), func(p *cache.Pod) bool {
			return p.IsAssumedReleasing || !slices.Contains(p.App.Accounts, acc)
		})
		victims, ok := sim.victimSelector.selectMinimalVictims(candidates, excess)
		if !ok {
			return false
		}
		for _, v := range victims {
			sim.removeVictim(v)
		}
	}
	return true
}

// computeAccountExcess is computeQuotaExcess for the single account acc.
func (sim *simulation) computeAccountExcess(acc *cache.Account) (excess resource.Amounts) {
	for _, required := range cache.SumCharges(sim.members) {
		if limit, hasLimit := acc.MaxResources.Lookup(required.ID); hasLimit && acc.RetainedUsage(required.ID) > limit {
			excess = append(excess, resource.Amount{ID: required.ID, Value: acc.RetainedUsage(required.ID) - limit})
		}
	}
	return excess
}

// rankByLostWork returns v with lostWork set: its dominant share times its run time so far. An
// eviction that disrupts a gang loses the work of all members. That cost replaces the tiers up to
// VictimTierGangMember, which approximate it.
func (ev *Evaluator) rankByLostWork(v victim) victim {
	p, size := v.pod, v.pod.NodeResources
	v.tier = max(v.tier, cache.VictimTierGangMember)
	switch {
	case v.disruptsGang:
		size = p.App.UsedResources.Amounts()
	case p.IsInRunningGang() && p.App.Gang.IncompleteGroupCount > 0:
		return v // counted with the victim that disrupted the gang
	}
	runTime := time.Duration(cache.ToUnixNanos(ev.cache.Now) - p.StartedAt)
	v.lostWork = float64(ev.cache.ComputeDominantShare(size)) * runTime.Seconds()
	return v
}
