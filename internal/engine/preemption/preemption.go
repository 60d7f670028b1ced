// Package preemption selects the pods to evict so that a request fits, or so that a queue returns
// to its maximum. Each reason for which a request may evict is a Rule, and all rules share one
// victim search. Start reading at Evaluator.PreemptForRequest and simulation.searchVictims.
package preemption

import (
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Rule decides which pods a request may evict, for one reason such as a queue's guarantee.
type Rule interface {
	// AllowsVictim reports whether victim may be evicted to reduce deficit, in addition to the
	// pods that are already IsAssumedReleasing.
	AllowsVictim(victim *cache.Pod, deficit resource.Amounts) bool
	// IgnoresReservation reports whether the request may use the resources of a reservation that
	// would otherwise block it.
	IgnoresReservation(*cache.Reservation) bool
	// DescribeEviction returns the messages that explain why victim is evicted for preemptor.
	// publicMessage is shown to the victim's owner, and identifies only the preemptor's queue.
	DescribeEviction(preemptor, victim *cache.Pod) (message, publicMessage string)
}

// Evaluator finds and evicts preemption victims.
type Evaluator struct {
	cache  *cache.Cache
	placer *placement.Placer

	victimScopes    collections.PagedArray[victimScope]   // indexed by Queue.Index
	costBounds      collections.PagedArray[nodeCostBound] // indexed by Node.Index
	overQuotaQueues map[*cache.Queue]*overQuotaState
	// nextEvictableAt is the earliest time at which a pod that the current search skipped reaches
	// its minimum run time, or zero.
	nextEvictableAt time.Time
	gangStartTimes  gangStartCache
	// ranksByLostWork is true during a search under loanRule.
	ranksByLostWork bool
	reclaimableCache
	indexRegistry
}

// New returns an Evaluator for the pods in c.
func New(c *cache.Cache, placer *placement.Placer) *Evaluator {
	return &Evaluator{
		cache: c, placer: placer, overQuotaQueues: map[*cache.Queue]*overQuotaState{},
		indexes: map[indexKey][]*candidateIndex{},
	}
}

// Result is a successful victim search. Pods are assigned to nodes but not yet nominated, and
// Victims are still charged to their nodes.
type Result struct {
	Rule    Rule
	Pods    []*cache.Pod
	Victims []*cache.Pod
	// IsQuotaChecked is true if Pods use only quota that is already charged to their application.
	IsQuotaChecked bool
	// WaitsForAllVictims is true if Victims may free the quota of a user or group, for which a
	// nomination does not wait by itself.
	WaitsForAllVictims bool
	// tx has assigned Pods.
	tx *cache.Tx
}

// PreemptForRequest finds victims whose eviction lets r fit. If r has been pending for less than its queue's
// PreemptionDelay, the oldest equivalent pod may preempt instead. Only a DaemonSet pod searches
// before *nextSearchAt, which a failed search sets to at most interval from now. If the result is
// nil, failure receives the retry time and the wait conditions.
func (ev *Evaluator) PreemptForRequest(
	r *placement.Request, nextSearchAt *time.Time, interval time.Duration, failure *placement.AttemptFailure,
) *Result {
	c := ev.cache
	if p := r.Pods[0]; p.RequiredNode != "" && r.Gang == nil {
		if failure.ExceededAccount != nil || p.NeverPreempts || p.HasPreempted {
			return nil
		}
		return ev.findLowestCostResult(daemonSetRule{p, c.Now}, r)
	}
	if !ev.mayPreempt(r) || !r.IsComplete() {
		return nil
	}
	r = r.FindRequestWithMinAge(c.Now, r.App.Queue.Spec.Properties.PreemptionDelay, failure)
	if r == nil {
		return nil
	}
	ev.nextEvictableAt = time.Time{}
	hasSearched := false
	for _, applicable := range ev.listApplicableRules(r, failure) {
		if nextSearchAt.After(c.Now) {
			failure.LowerRetryTime(*nextSearchAt)
			return nil
		}
		isKnownToFail := applicable.waitCondition != nil && !ev.shouldSearchForVictims(r.App.Queue, applicable.waitCondition)
		if isKnownToFail || isBlockedByReservedQuota(applicable.rule, applicable.request, failure) {
			continue
		}
		result := ev.findLowestCostResult(applicable.rule, applicable.request)
		if result != nil {
			return result
		}
		hasSearched = true
		if applicable.waitCondition != nil && ev.nextEvictableAt.IsZero() {
			ev.recordFailedSearch(r, applicable.waitCondition)
		}
	}
	if hasSearched {
		*nextSearchAt = collections.EarliestTime(c.Now.Add(interval), ev.computeRetryTime())
		failure.LowerRetryTime(ev.computeRetryTime())
	}
	return nil
}

// applicableRule is a rule and the request that may evict under it.
type applicableRule struct {
	rule    Rule
	request *placement.Request
	// waitCondition is set if reclaimableCache can predict that the search would fail.
	waitCondition *placement.WaitCondition
}

// listApplicableRules returns the rules under which r may evict, in the order in which to try
// them. It adds wait conditions to failure: for new victims under those rules, and for the changes
// that would make other rules apply.
func (ev *Evaluator) listApplicableRules(r *placement.Request, failure *placement.AttemptFailure) (rules []applicableRule) {
	rules = ev.listApplicablePoolRules(r, failure)
	if rule := ev.findGuaranteeRule(r, failure); rule != nil {
		wait := ev.newVictimWaitCondition(r, rule, failure)
		rules = append(rules, applicableRule{rule, r, &wait})
		failure.WaitConditions = append(failure.WaitConditions, wait)
	}
	if rule := ev.findWithinQueueRule(r, failure); rule != nil {
		rules = append(rules, applicableRule{rule: rule, request: r})
	}
	return rules
}

// HasApplicableRule reports whether some rule allows r to evict. If none does, it adds to failure
// the wait conditions under which one would.
func (ev *Evaluator) HasApplicableRule(r *placement.Request, failure *placement.AttemptFailure) bool {
	var ruleFailure placement.AttemptFailure
	ruleFailure.ExceededAccount = failure.ExceededAccount
	if ev.mayPreempt(r) && len(ev.listApplicableRules(r, &ruleFailure)) > 0 {
		return true
	}
	failure.WaitConditions = append(failure.WaitConditions, ruleFailure.WaitConditions...)
	return false
}

// mayPreempt reports whether the configuration and the pods of r permit preemption at all,
// whatever the current usage.
func (ev *Evaluator) mayPreempt(r *placement.Request) bool {
	hasRule := isWithinQueuePreemptionEnabled(r.App.Queue)
	for q := r.App.Queue; q != nil; q = q.Parent {
		hasRule = hasRule || len(q.GuaranteedResources) > 0
	}
	return ev.cache.Policy.IsPreemptionEnabled && hasRule &&
		!slices.ContainsFunc(r.Pods, func(p *cache.Pod) bool { return p.NeverPreempts || p.HasPreempted })
}

// findLowestCostResult searches for victims in each topology scope of r, and returns the result
// with the lowest victimCost, or nil. With several scopes, each search is rolled back, and the
// best one is repeated.
func (ev *Evaluator) findLowestCostResult(rule Rule, r *placement.Request) *Result {
	ev.cache.StepTimer.Start(model.StepFindVictims)
	defer ev.cache.StepTimer.Stop(model.StepFindVictims)
	scopes := ev.placer.ListScopes(r)
	ev.hadInterPodFailure = false
	if len(scopes) != 1 {
		var lowest victimCost
		for _, scope := range collections.DrainSlice(&scopes) {
			ev.newSimulation(rule, r, scope).searchVictims(func(sim *simulation) {
				if current := sim.computeCost(0); scopes == nil || current.compare(&lowest) < 0 {
					scopes, lowest = []placement.NodeScope{scope}, current
				}
				sim.rollback()
			})
		}
	}
	var result *Result
	for _, scope := range scopes {
		ev.newSimulation(rule, r, scope).searchVictims(func(sim *simulation) { result = sim.buildResult() })
	}
	return result
}

// EvictPod emits the decision to evict p, and marks p as releasing.
func (ev *Evaluator) EvictPod(p *cache.Pod, message, publicMessage string) {
	ev.cache.AddDecision(model.EvictPod{
		Pod: p.PodRef, Queue: p.App.Queue.Path, Message: message, PublicMessage: publicMessage,
		GracePeriod: ev.computeGracePeriodOverride(p),
	})
	ev.cache.MarkPodReleasing(p, model.PodPreempted)
}
