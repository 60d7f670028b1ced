package preemption

import (
	"fmt"
	"math"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// guaranteeRule allows a queue to reclaim its guaranteed resources from other queues.
//
// On the path from the preemptor's leaf to its common ancestor with a victim, some
// guarantee must cover the request and none may be exceeded. On the victim's path, no
// queue may fall below its guarantee. The victim's replacement therefore cannot preempt
// in turn, which prevents preemption loops.
type guaranteeRule struct {
	victimScopes  *collections.PagedArray[victimScope]
	resourceTable *resource.Table
	// preemptor is the requesting pod or, for a gang, the newest of the members with the lowest
	// priority.
	preemptor *cache.Pod
	// Victims are in the subtree of boundaryQueue, but not in that of guaranteedQueue. See
	// findReclaimBounds.
	guaranteedQueue, boundaryQueue *cache.Queue
}

// victimScope caches which pods of one leaf queue a guaranteeRule may evict.
type victimScope struct {
	rule *guaranteeRule
	// maxPriority is the highest priority that may be evicted, or math.MinInt64 if no pod may be.
	maxPriority int64
	// protectingQueues are the queues whose guarantees protect the leaf's pods.
	protectingQueues []*cache.Queue
}

// findReclaimBounds returns the queues that limit preemption for charge in leaf. boundary is the
// lowest queue, from leaf upwards, that is the root, is a preemption fence, or would exceed its
// guarantee or maximum. guaranteedQueue is the lowest queue below boundary whose guarantee covers
// charge, or nil.
func findReclaimBounds(leaf *cache.Queue, charge resource.Amounts) (guaranteedQueue, boundary *cache.Queue) {
	for q := leaf; ; q = q.Parent {
		hasGuarantee, isWithin := q.CheckGuarantee(charge)
		isRootOrFence := q.Parent == nil || q.Spec.Properties.HasPreemptionFence
		if isRootOrFence || !isWithin || q.WouldExceedQuota(charge, false, nil) {
			return guaranteedQueue, q
		}
		if hasGuarantee && guaranteedQueue == nil {
			guaranteedQueue = q
		}
	}
}

// addAccountWaitCondition adds a wait condition of the given kind, for charge in acc, to failure.
func addAccountWaitCondition(
	kind placement.WaitKind, acc *cache.Account, charge resource.Amounts,
	r *placement.Request, failure *placement.AttemptFailure,
) {
	key := placement.WaitKey{Kind: kind, Account: acc, StartsApp: !r.App.CountsAsRunning, IgnoresQuotaReservations: true}
	failure.WaitConditions = append(failure.WaitConditions, placement.NewWaitCondition(key, nil, 1, charge, r.RequestInfo()))
}

// canPreemptionSatisfyLimits reports whether evictions could bring r within its limits. It is false if r
// alone exceeds a maximum, or is blocked by maxapplications or by a user or group limit. In the
// latter cases it ensures that failure waits for that account.
func canPreemptionSatisfyLimits(r *placement.Request, failure *placement.AttemptFailure) bool {
	a := r.App
	if a.ExceedsAnyAccountMax(r.Charge) {
		return false
	}
	for _, acc := range a.Accounts {
		charge := r.Charge
		if acc.IsQueueAccount() {
			charge = nil
		}
		if acc.WouldExceedQuota(charge, !a.CountsAsRunning, nil) {
			if acc != failure.ExceededAccount || acc.IsQueueAccount() {
				addAccountWaitCondition(placement.WaitForQuota, acc, charge, r, failure)
			}
			return false
		}
	}
	return true
}

// findGuaranteeRule returns the guaranteeRule for r, or nil if no guarantee allows r to evict.
func (ev *Evaluator) findGuaranteeRule(r *placement.Request, failure *placement.AttemptFailure) *guaranteeRule {
	if !canPreemptionSatisfyLimits(r, failure) {
		return nil
	}
	guaranteedQueue, boundary := findReclaimBounds(r.App.Queue, r.Charge)
	if guaranteedQueue != nil {
		preemptor := slices.MaxFunc(r.Pods, (*cache.Pod).Compare)
		return &guaranteeRule{&ev.victimScopes, ev.cache.ResourceTable, preemptor, guaranteedQueue, boundary}
	}
	if boundary.Parent != nil && !boundary.Spec.Properties.HasPreemptionFence {
		addAccountWaitCondition(placement.WaitForGuarantee, &boundary.Account, r.Charge, r, failure)
	}
	return nil
}

// getVictimScope returns the victimScope of leaf, which is computed on first use.
func (g *guaranteeRule) getVictimScope(leaf *cache.Queue) *victimScope {
	s := g.victimScopes.At(leaf.Index)
	if s.rule == g {
		return s
	}
	*s = victimScope{maxPriority: math.MinInt64}
	if !leaf.IsInSubtree(g.guaranteedQueue) {
		*s = g.computeOrigin(g.guaranteedQueue).computeVictimScope(leaf)
	}
	s.rule = g
	return s
}

// reclaimOrigin is the part of a guaranteeRule that determines the victimScope of each leaf
// outside one subtree. The preemptors of sibling queues have equal values.
type reclaimOrigin struct {
	// queue is the lowest queue above that subtree that is boundaryQueue, has a guarantee or
	// translates priorities. priority is the preemptor's, translated for the children of queue.
	queue, boundaryQueue    *cache.Queue
	priority                int64
	reclaimsFromAnyPriority bool
}

// computeOrigin returns the reclaimOrigin for the victims outside the subtree of excluded, which
// must be on the path from guaranteedQueue up to a child of boundaryQueue.
func (g *guaranteeRule) computeOrigin(excluded *cache.Queue) reclaimOrigin {
	q, priority := g.preemptor.App.Queue, int64(g.preemptor.Priority)
	reclaimsFromAnyPriority := q.Spec.Properties.ReclaimsFromAnyPriority
	for ; q != excluded.Parent; q = q.Parent {
		priority = q.TranslatePriority(priority)
	}
	for q != g.boundaryQueue && len(q.GuaranteedResources) == 0 && !q.Spec.Properties.HasPriorityFence && q.Spec.Properties.PriorityOffset == 0 {
		q = q.Parent
	}
	return reclaimOrigin{q, g.boundaryQueue, priority, reclaimsFromAnyPriority}
}

// computeVictimScope returns the victimScope of leaf. The preemptor's priority is translated up to
// the common ancestor and down to leaf, through the priority offsets and fences on that path.
func (o reclaimOrigin) computeVictimScope(leaf *cache.Queue) victimScope {
	s := victimScope{maxPriority: math.MinInt64}
	if leaf.Spec.Properties.IsPreemptionDisabled || !leaf.IsInSubtree(o.boundaryQueue) {
		return s
	}
	priority, commonAncestor := o.priority, o.queue
	for ; !leaf.IsInSubtree(commonAncestor); commonAncestor = commonAncestor.Parent {
		priority = commonAncestor.TranslatePriority(priority)
	}
	var victimPath []*cache.Queue
	for q := leaf; q != commonAncestor; q = q.Parent {
		victimPath = append(victimPath, q)
		if len(q.GuaranteedResources) > 0 {
			s.protectingQueues = append(s.protectingQueues, q)
		}
	}
	if o.reclaimsFromAnyPriority {
		s.maxPriority = math.MaxInt64
		return s
	}
	for _, q := range slices.Backward(victimPath) {
		offset := int64(q.Spec.Properties.PriorityOffset)
		if q.Spec.Properties.HasPriorityFence {
			if offset <= priority {
				s.maxPriority = math.MaxInt64
			}
			return s
		}
		priority -= offset
	}
	s.maxPriority = priority
	return s
}

func (g *guaranteeRule) AllowsVictim(p *cache.Pod, deficit resource.Amounts) bool {
	s := g.getVictimScope(p.App.Queue)
	return computeProtectingPriority(p, g.preemptor.Priority) <= s.maxPriority &&
		!slices.ContainsFunc(s.protectingQueues, func(q *cache.Queue) bool { return isProtectedByGuarantee(q, p, deficit) })
}

// IgnoresReservation reports whether the owner of res could be a victim, by its queue and
// priority.
func (g *guaranteeRule) IgnoresReservation(res *cache.Reservation) bool {
	if res.Owner == nil {
		return false
	}
	priority := int64(getReservationPriority(res))
	if len(res.Pods) > 0 {
		priority = computeProtectingPriority(res.Pods[0], g.preemptor.Priority)
	} else if priority >= cache.SystemPriority {
		priority = computeUnprotectedPriority(g.preemptor.Priority)
	}
	return priority <= g.getVictimScope(res.Owner.Queue).maxPriority
}

// computeProtectingPriority returns the priority of p that is compared with
// victimScope.maxPriority. Any user may name a system PriorityClass, so such a priority protects
// only a DaemonSet pod.
func computeProtectingPriority(p *cache.Pod, preemptorPriority int32) int64 {
	if int64(p.Priority) > computeUnprotectedPriority(preemptorPriority) && p.HasSystemPriority() && p.RequiredNode == "" {
		return computeUnprotectedPriority(preemptorPriority)
	}
	return int64(p.Priority)
}

// computeUnprotectedPriority returns the lower of preemptorPriority and 0, the priority of
// a pod without a PriorityClass. Only configured priority offsets and fences protect a pod with
// that priority.
func computeUnprotectedPriority(preemptorPriority int32) int64 {
	return int64(min(preemptorPriority, 0))
}

func getReservationPriority(res *cache.Reservation) int32 {
	if len(res.Pods) > 0 {
		return res.Pods[0].Priority
	}
	return res.Owner.Rank.Priority
}

func (g *guaranteeRule) DescribeEviction(preemptor, victim *cache.Pod) (message, publicMessage string) {
	return fmt.Sprintf("Preempted by pod %s of application %s: queue %s is below its guarantee of %s, and queue %s is above its own.",
			preemptor, preemptor.App.ID, g.guaranteedQueue.Path, g.resourceTable.ToList(g.guaranteedQueue.GuaranteedResources), victim.App.Queue.Path),
		fmt.Sprintf("Preempted by a pod of queue %s, which reclaims guaranteed resources.", preemptor.App.Queue.Path)
}

// isBlockedByReservedQuota reports whether r is within its limits, except for quota in
// reservations that rule does not ignore.
func isBlockedByReservedQuota(rule Rule, r *placement.Request, failure *placement.AttemptFailure) bool {
	info := r.RequestInfo()
	info.IgnoresReservation = rule.IgnoresReservation
	mayBeBlocked := r.Pool != nil ||
		failure.ExceededAccount != nil && !failure.ExceededAccount.WouldExceedQuota(r.Charge, false, nil)
	return mayBeBlocked && r.App.FindFirstExceededAccount(r.Charge, info) != nil &&
		r.App.FindFirstExceededAccount(r.Charge, nil) == nil
}

// isProtectedByGuarantee reports whether the guarantee of q prevents the eviction of p. Only
// guaranteed resources that p uses count. If there are any, p is protected unless q stays at or
// above its guarantee in at least one, falls below it in none, and is not already below it in a
// resource of deficit.
func isProtectedByGuarantee(q *cache.Queue, p *cache.Pod, deficit resource.Amounts) bool {
	hasGuarantee, staysAbove := false, false
	for _, g := range q.GuaranteedResources {
		podUsage, retained := p.Charge.At(g.ID), q.RetainedUsage(g.ID)
		if p.IsReleasing { // RetainedUsage excludes p, whose grace period the eviction would shorten
			retained = q.UsedResources.At(g.ID)
		}
		switch {
		case podUsage == 0:
			continue
		case retained-podUsage >= g.Value:
			staysAbove = true
		case retained >= g.Value || deficit.At(g.ID) > 0 || deficit.At(q.BaseResourceID(g.ID)) > 0:
			return true
		}
		hasGuarantee = true
	}
	return hasGuarantee && !staysAbove
}

// PreemptionEligibility returns the diagnosis of why r has not preempted, or
// PreemptsOnRequiredNode for a DaemonSet pod that may. It ignores the queue's PreemptionDelay.
func (ev *Evaluator) PreemptionEligibility(r *placement.Request) model.PreemptionEligibility {
	var hasGuarantee, isWithin bool
	for q := r.App.Queue; q != nil && !hasGuarantee; q = q.Parent {
		hasGuarantee, isWithin = q.CheckGuarantee(r.Charge)
		if !hasGuarantee && len(r.App.Pools) > 0 {
			hasGuarantee = slices.ContainsFunc(q.GuaranteedResources, func(g resource.Amount) bool {
				return r.Charge.At(q.BaseResourceID(g.ID)) > 0
			})
			isWithin = false // a request within a pool's guarantee has an applicable rule instead
		}
	}
	rules := ev.listApplicableRules(r, &placement.AttemptFailure{})
	switch {
	case r.Pods[0].RequiredNode != "" && !r.Pods[0].NeverPreempts && !r.Pods[0].HasPreempted:
		return model.PreemptsOnRequiredNode
	case !ev.cache.Policy.IsPreemptionEnabled:
		return model.PreemptionDisabled
	case slices.ContainsFunc(r.Pods, func(p *cache.Pod) bool { return p.NeverPreempts }):
		return model.PreemptionPolicyNever
	case slices.ContainsFunc(r.Pods, func(p *cache.Pod) bool { return p.HasPreempted }):
		return model.AlreadyPreempted
	case len(rules) > 0:
		return ev.checkVictimAvailability(rules)
	case isWithinQueuePreemptionEnabled(r.App.Queue):
		return model.NoLowerPriorityPods
	case !hasGuarantee:
		return model.NoGuarantee
	case !isWithin:
		return model.ExceedsGuarantee
	}
	return model.BlockedByLimitOrFence
}

// checkVictimAvailability distinguishes why a search under rules can fail: no pod is allowed as a
// victim, all allowed pods are below their minimum run time, or the victims are insufficient.
func (ev *Evaluator) checkVictimAvailability(rules []applicableRule) model.PreemptionEligibility {
	eligibility := model.NoVictims
	for _, applicable := range rules {
		for _, q := range ev.listVictimQueues(applicable.rule) {
			for _, v := range q.EvictablePods.Items {
				if !applicable.rule.AllowsVictim(v, applicable.request.Charge) {
					continue
				}
				if !ev.isBelowMinRunTime(v) {
					return model.InsufficientVictims
				}
				eligibility = model.VictimsBelowMinRunTime
			}
		}
	}
	return eligibility
}

// listVictimQueues returns the queues in which rule may find victims.
func (ev *Evaluator) listVictimQueues(rule Rule) []*cache.Queue {
	if withinQueue, ok := rule.(withinQueueRule); ok {
		return []*cache.Queue{withinQueue.preemptor.App.Queue}
	}
	return ev.cache.ReclaimableQueues.Items
}
