package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/admit"
	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/pending"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/preemption"
)

// scheduleClass runs one scheduling cycle for the first request of c. It tries placeholder
// replacement, placement, borrowing, the eviction of borrowers and preemption, in that order. If
// all fail, it updates the request's reservation and marks c as unschedulable.
func (e *Engine) scheduleClass(c *pending.EquivalenceClass) {
	r, failure := e.buildRequest(c), &placement.AttemptFailure{LackedNodeResources: c.LackedNodeResources}
	if e.isRequestBlocked(r, failure) {
		e.markUnschedulable(c, failure)
		return
	}
	if len(r.Pods) == 0 { // placeholders that are already bound cover every member
		e.bindPods(r.App, nil)
		return
	}
	replacement := e.preemptionEvaluator.ReplacePlaceholders(r)
	if replacement != nil {
		e.replacePlaceholders(replacement)
		return
	}
	if e.placer.PlaceRequest(e.cache.BeginTx(), r, failure) || e.placer.FitRequestOnLoan(e.cache.BeginTx(), r, failure) {
		e.bindPods(r.App, r.Pods)
		return
	}
	if failure.HasInterPodFailure && e.schedulingQueue.SplitClass(c) {
		return
	}
	e.placer.ReportUnschedulable(failure)
	result, waitsForMinRunTime := e.preemptionEvaluator.RecallLoans(r, failure)
	if result == nil {
		result = e.preemptionEvaluator.PreemptForRequest(r, &c.NextVictimSearchAt, pending.VictimSearchInterval, failure)
	}
	if result != nil {
		e.applyPreemption(result)
		return
	}
	if r.Gang != nil {
		e.gangManager.HandleFailedAttempt(r, func() bool { return e.preemptionEvaluator.HasApplicableRule(r, failure) }, failure)
	}
	classChanged := e.placer.UpdateReservation(r, failure)
	e.placer.SetLoansSuspended(r, waitsForMinRunTime)
	if !classChanged {
		e.placer.AddWaitConditions(r, failure)
		e.markUnschedulable(c, failure)
	}
}

func (e *Engine) buildRequest(c *pending.EquivalenceClass) *placement.Request {
	if c.Gang != nil {
		return e.gangManager.RefreshRequest(c.Gang)
	}
	r := placement.NewPodRequest(c.FirstPod())
	r.EquivalentPods = c
	return r
}

// isRequestBlocked reports whether r cannot be attempted because its gang is blocked or a backoff has
// not expired. It records the retry time in failure.
func (e *Engine) isRequestBlocked(r *placement.Request, failure *placement.AttemptFailure) bool {
	if r.Gang != nil {
		if e.gangManager.BlockedReason(r) != "" {
			e.gangManager.HandleBlockedGang(r, failure)
			return true
		}
		for _, p := range r.Pods {
			if p.BackoffUntil.After(e.cache.Now) {
				failure.LowerRetryTime(p.BackoffUntil)
			}
		}
		return !failure.RetryAt.IsZero()
	}
	for _, backoffUntil := range [...]time.Time{r.Pods[0].BackoffUntil, r.App.BackoffUntil} {
		if backoffUntil.After(e.cache.Now) {
			failure.LowerRetryTime(backoffUntil)
		}
	}
	return !failure.RetryAt.IsZero()
}

// markUnschedulable marks c as unschedulable. It first dispatches the events that the failed
// attempt has caused, so that they do not requeue c.
func (e *Engine) markUnschedulable(c *pending.EquivalenceClass, failure *placement.AttemptFailure) {
	e.dispatchEvents()
	e.schedulingQueue.MarkUnschedulable(c, failure)
}

// bindPods commits the placement of pods, which a transaction has assigned to nodes, and emits a
// Bind decision for each.
func (e *Engine) bindPods(a *cache.App, pods []*cache.Pod) {
	c := e.cache
	gangID, memberCount := "", 0
	if a.Gang.IsPending() {
		gangID, memberCount = a.ID, len(pods)
	}
	for _, p := range pods {
		if p.RequiredNode != "" {
			e.removeExclusiveReservation(p.AssignedNode)
		}
		c.CommitPlacement(p)
		c.AddDecision(model.BindPod{
			Pod: p.PodRef, Node: p.AssignedNode.Name, Queue: a.Queue.Path, Request: p.Request,
			Attribution: admit.NewAttribution(p), OriginatorUID: e.admitter.FindAmbiguousOriginator(p),
			GangAppID: gangID, MemberCount: memberCount, BackfillTimeLimit: p.BackfillTimeLimit, Lenders: p.Lenders,
		})
		e.remainingBindCount--
		e.mustFlushBinds = e.mustFlushBinds || p.Signature.DependsOnOtherPods
	}
	if a.Gang.IsPending() {
		e.gangManager.MarkGangStarted(a.Gang)
	}
}

// removeExclusiveReservation removes the exclusive reservation of n, unless it belongs to a
// DaemonSet pod.
func (e *Engine) removeExclusiveReservation(n *cache.Node) {
	if res := n.ExclusiveReservation; res != nil && res.Pods[0].RequiredNode == "" {
		e.cache.RemoveReservation(res)
	}
}

// replacePlaceholders nominates a gang member for the resources of its placeholders, and deletes
// the placeholders.
func (e *Engine) replacePlaceholders(replacement *preemption.Result) {
	e.nominatePods(replacement)
	for _, placeholder := range replacement.Victims {
		if !placeholder.IsReleasing {
			e.gangManager.ReplacePlaceholder(placeholder, replacement.Pods[0])
		}
	}
}

// applyPreemption nominates result.Pods for the resources of result.Victims, and evicts the
// victims.
func (e *Engine) applyPreemption(result *preemption.Result) {
	c, pods := e.cache, result.Pods
	if g := pods[0].App.Gang; g.IsPending() {
		e.gangManager.MarkGangPreempting(g)
	}
	res := e.nominatePods(result)
	e.nominations.preemptingNominations = append(e.nominations.preemptingNominations, res)
	hasNewVictims := slices.ContainsFunc(result.Victims, func(v *cache.Pod) bool { return !v.IsReleasing })
	mustWait := len(result.Victims) > 0 || findExceededAccount(res) != nil
	for _, p := range pods {
		e.removeExclusiveReservation(p.AssignedNode)
		if hasNewVictims {
			p.RecordPreemption()
		}
		if mustWait {
			nodeName := p.AssignedNode.Name
			detail := fmt.Sprintf("Room on node %s is kept for the pod until the pods that are making way have ended.", nodeName)
			c.SetPendingReason(p, &model.Reason{Cause: model.CauseWaitingForVictims, NominatedNodeName: nodeName, Detail: detail})
		}
	}
	e.evictVictims(result, result.Victims)
	for _, acc := range res.Owner.Accounts {
		if len(acc.MaxResources) > 0 && findExceededAccount(res) != nil {
			e.evictVictims(result, e.preemptionEvaluator.ListQuotaVictims(result, acc))
		}
	}
}

// evictVictims evicts those victims that still need it. Each message names a preemptor on the
// victim's node, or else the first preemptor.
func (e *Engine) evictVictims(result *preemption.Result, victims []*cache.Pod) {
	for _, v := range victims {
		if e.preemptionEvaluator.NeedsEviction(v) {
			sameNodeIndex := slices.IndexFunc(result.Pods, func(p *cache.Pod) bool { return p.AssignedNode == v.AssignedNode })
			preemptor := result.Pods[max(sameNodeIndex, 0)]
			message, publicMessage := result.Rule.DescribeEviction(preemptor, v)
			e.preemptionEvaluator.EvictPod(v, message, publicMessage)
		}
	}
}
