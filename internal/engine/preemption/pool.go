package preemption

import (
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
)

// listApplicablePoolRules returns the rules that apply to r as it would be charged in each node
// pool. Each rule searches only the nodes of its pool, and may evict pods to bring r within that
// pool's limits. In contrast, a request without a Pool skips the pools in which it lacks quota.
func (ev *Evaluator) listApplicablePoolRules(r *placement.Request, failure *placement.AttemptFailure) (rules []applicableRule) {
	for _, pool := range r.App.Pools {
		pooled := r.WithPool(pool)
		if pooled == nil {
			continue
		}
		// Use a separate AttemptFailure, so that the wait conditions are for the pool's charge and
		// do not depend on failure.ExceededAccount.
		var poolFailure placement.AttemptFailure
		if rule := ev.findGuaranteeRule(pooled, &poolFailure); rule != nil {
			key := placement.WaitKey{Kind: placement.WaitForVictims, IsPoolScoped: true}
			wait := placement.NewWaitCondition(key, nil, 1, nil, new(rule.preemptor.RequestInfo()))
			poolFailure.WaitConditions = append(poolFailure.WaitConditions, wait)
			if ev.hasReclaimableResources() {
				rules = append(rules, applicableRule{rule: rule, request: pooled})
			}
		}
		if r.App.FindFirstExceededPoolAccount(r.App.ComputePoolCharge(pool, r.Charge), nil) != nil {
			if rule := ev.findWithinQueueRule(pooled, &poolFailure); rule != nil {
				rules = append(rules, applicableRule{rule: rule, request: pooled})
			}
		}
		failure.WaitConditions = append(failure.WaitConditions, poolFailure.WaitConditions...)
	}
	return rules
}
