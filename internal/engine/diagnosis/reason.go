package diagnosis

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/pending"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// computeClassReason returns the pending reason of the unschedulable class c, or nil if none is
// available yet.
func (x *Explainer) computeClassReason(c *pending.EquivalenceClass) *model.Reason {
	if c.Gang != nil {
		return x.computeGangReason(c)
	}
	p := c.FirstPod()
	if p.BackoffUntil.After(x.cache.Now) {
		return NewBindFailureReason(p)
	}
	if info := p.RequestInfo(); p.App.FindFirstExceededAccount(computeExtraCharge(p), &info) != nil {
		return x.findLimitReason(p.App, p.Charge, &info)
	}
	if len(p.App.Pools) > 0 {
		if reason := x.findPoolLimitReason(p); reason != nil {
			return reason
		}
	}
	return x.getCachedDiagnosis(c, func() *model.Reason {
		scope := placement.ComputePodScope(p)
		reason := x.diagnoseNodes(p, scope)
		switch {
		case reason == nil && p.App.BackoffUntil.After(x.cache.Now):
			return &model.Reason{
				Cause:  model.CauseBackingOff,
				Detail: "The application rests because too many of its pods found no node (application.unschedasks.backoff).",
			}
		case reason == nil || reason.Nodes == nil:
		case scope.Node != "":
			reason.Cause, reason.Detail = model.CauseRequiredNodeUnavailable, fmt.Sprintf("The pod can run only on node %s.", scope.Node)
		case scope.TopologyLabel != "":
			reason.Detail = fmt.Sprintf("The pod must share its gang's value of the node label %s.", scope.TopologyLabel)
		}
		return reason
	})
}

// computeExtraCharge returns the quota that p needs in addition to that of the placeholder it
// would replace. Without a placeholder, that is p.Charge.
func computeExtraCharge(p *cache.Pod) resource.Amounts {
	if !p.IsInRunningGang() || p.Group.PlaceholderCount == 0 {
		return p.Charge
	}
	var podCharge, placeholderCharge resource.Vector
	podCharge.Add(p.Charge, 1)
	placeholderCharge.Add(p.Group.MissingMember.Charge, 1)
	return podCharge.SaturatingSub(&placeholderCharge)
}

// getCachedDiagnosis returns the cached diagnosis of c, and calls diagnose if that is stale. If
// the round has exceeded its work budget, it returns nil instead and requests another round.
func (x *Explainer) getCachedDiagnosis(c *pending.EquivalenceClass, diagnose func() *model.Reason) *model.Reason {
	published := x.getPublishedReason(c)
	isCacheValid := published.diagnosis != nil &&
		published.blockedSequenceNumber == c.BlockedSequenceNumber && published.nodeGeneration == x.cache.NodeGeneration
	switch {
	case isCacheValid:
	case x.cache.WorkUnits > maxWorkUnitsPerRound+len(x.schedulingQueue.Classes.Items):
		x.needsRound = true
		return nil
	default:
		published.diagnosis, published.blockedSequenceNumber, published.nodeGeneration = diagnose(), c.BlockedSequenceNumber, x.cache.NodeGeneration
	}
	return x.getPublishedReason(c).diagnosis
}

// findLimitReason returns the reason for a limit of a that charge exceeds even with no other usage
// or, if there is none, for the exceeded limit nearest to the leaf queue. It returns nil if charge
// is within all limits.
func (x *Explainer) findLimitReason(a *cache.App, charge resource.Amounts, info *cache.RequestInfo) (first *model.Reason) {
	for _, acc := range a.Accounts {
		reserved := acc.ReservedQuota(info)
		reason := x.diagnoseAccount(acc, !a.CountsAsRunning, charge, &reserved, 0)
		if reason != nil && reason.NeverFits {
			return reason
		}
		if first == nil {
			first = reason
		}
	}
	return first
}

// diagnoseAccount returns the reason for the limit of acc that charge would exceed, or nil.
// reserved and reservedAppCount are added to the account's current usage. maxapplications is
// checked only if startsApp is true.
func (x *Explainer) diagnoseAccount(
	acc *cache.Account, startsApp bool, charge resource.Amounts, reserved *resource.Vector, reservedAppCount uint64,
) *model.Reason {
	exceededLimit, neverFits := acc.FindLimitBelowCharge(charge)
	exceeded := neverFits
	if !neverFits {
		exceededLimit, exceeded = acc.FindLimitExceededWithReserved(charge, reserved)
	}
	limit := model.LimitReason{Queue: acc.Queue.Path, Subject: acc.Subject.Name}
	switch {
	case !neverFits && startsApp && acc.IsAtMaxApps(reservedAppCount):
		limit.Used, limit.Reserved = int64(acc.RunningAppCount), int64(reservedAppCount)
		limit.Requested, limit.Max = 1, int64(acc.MaxApps)
	case exceeded:
		limit.Resource, limit.Max = x.cache.ResourceTable.Name(exceededLimit.ID), exceededLimit.Value
		limit.Used, limit.Reserved = acc.UsedResources.At(exceededLimit.ID), reserved.At(exceededLimit.ID)
		limit.Requested = charge.At(exceededLimit.ID)
	default:
		return nil
	}
	return &model.Reason{Cause: acc.Cause(), Limit: new(limit), NeverFits: neverFits}
}

func (x *Explainer) computeGangReason(c *pending.EquivalenceClass) *model.Reason {
	r := x.gangManager.RefreshRequest(c.Gang)
	if message := x.gangManager.BlockedReason(r); message != "" {
		return &model.Reason{Cause: model.CauseWaitingForGang, GangSize: c.Gang.Size(), Detail: message}
	}
	if len(r.Pods) == 0 {
		return nil
	}
	reason := x.findLimitReason(r.App, r.Charge, r.RequestInfo())
	switch {
	case reason != nil:
	case r.UnreadyMember != nil:
		reason = &model.Reason{
			Cause:  model.CauseWaitingForGang,
			Detail: fmt.Sprintf("Its member %s is not ready: %s", r.UnreadyMember.Name, r.UnreadyMember.UnreadyReason),
		}
	case r.MissingMemberCount > 0:
		return nil // placeholders for the missing members are created within a second
	default:
		reason = x.getCachedDiagnosis(c, func() *model.Reason { return x.diagnoseGang(r) })
	}
	if reason != nil && reason.GangSize == 0 {
		reason.GangSize = c.Gang.Size()
	}
	return reason
}

// diagnoseGang places the pods of r in a transaction that it rolls back, and returns the reason
// why they do not fit. It returns nil if they fit and the gang has no required topology.
func (x *Explainer) diagnoseGang(r *placement.Request) *model.Reason {
	g, tx := r.Gang, x.cache.BeginTx()
	reason := &model.Reason{
		Cause:  model.CauseUnschedulable,
		Detail: fmt.Sprintf("No value of the node label %s has room for all its members.", g.TopologyLabel),
	}
	sortedPods := x.placer.SortByFewestFeasibleNodes(x.placer.SortByLargestRequest(r.Pods))
	unplaced := x.placer.PlaceMembersInOrder(tx, sortedPods, placement.SearchOptions{}, &placement.AttemptFailure{})
	switch {
	case unplaced != nil:
		reason = x.findPoolLimitReason(unplaced)
		if reason != nil {
			x.adjustLimitForGang(reason, r)
			break
		}
		reason = x.diagnoseNodes(unplaced, placement.NodeScope{})
		if reason != nil && reason.Nodes != nil {
			reason.Detail = fmt.Sprintf("A member of task group %q has no node.", unplaced.TaskGroup)
		}
	case !g.IsTopologyRequired:
		reason = nil
	default:
		for label := range strings.SplitSeq(g.TopologyLabel, ",") {
			if len(x.placer.ListNodesInScope(placement.NodeScope{TopologyLabel: label})) == 0 {
				reason.Detail = fmt.Sprintf("No node has the label %s, which its required topology names.", label)
			}
		}
	}
	tx.RollbackToSavepoint(0)
	if reason != nil && reason.Cause == model.CauseUnschedulable {
		feasibility := x.placer.CheckFeasibility(r)
		reason.NeverFits = !feasibility.IsFeasible && !feasibility.DependsOnClaims && len(x.cache.Nodes.Items) > 0
	}
	return reason
}

// diagnoseNodes returns a reason that counts the nodes in scope by why p does not fit on them. It
// returns nil if p fits on some node.
func (x *Explainer) diagnoseNodes(p *cache.Pod, scope placement.NodeScope) *model.Reason {
	cycle, filterFailure := x.placer.PreFilter(p)
	if filterFailure != nil && filterFailure.Kind == model.NodeFailure {
		return &model.Reason{Cause: model.CauseUnsatisfiable, NeverFits: true, Detail: filterFailure.Reason}
	}
	if filterFailure != nil {
		return &model.Reason{Cause: model.CauseWaitingForClaim, Detail: filterFailure.Reason}
	}
	nodes, info, counts := x.placer.ListNodesInScope(scope), p.RequestInfo(), map[string]int{}
	insufficientCounts, neverFits := map[resource.ID]int{}, len(nodes) > 0
	for _, n := range nodes {
		filterFailure := x.placer.FilterNode(p, cycle, n)
		if filterFailure != nil && filterFailure.Kind == model.NodeFailure {
			counts[filterFailure.Reason]++
			continue
		}
		neverFits = neverFits && !n.HasFreeResourcesWithUsage(&n.PermanentUsage, p.NodeResources)
		var buffer [4]resource.Amount
		switch deficit := n.AppendDeficit(p.NodeResources, buffer[:0]); {
		case !new(placement.SearchOptions).AllowsNodePool(p, n):
			counts[fmt.Sprintf("node(s) were in pool %s, in which the pod has too little quota", n.Pool.Name)]++
		case len(deficit) > 0:
			for _, a := range deficit {
				insufficientCounts[a.ID]++
			}
		case filterFailure != nil:
			counts[filterFailure.Reason]++
		case n.CountFittingPods(p.NodeResources, &info) > 0:
			return nil
		case n.IsExclusivelyReservedAgainst(&info):
			counts["node(s) were reserved for another pod"]++
		case n.HasReservationAgainst(&info, cache.PriorityReservationKind):
			counts["node(s) had room nominated by another scheduler"]++
		default:
			counts["node(s) had room held for work ahead in line"]++
		}
	}
	for id, count := range insufficientCounts {
		name := x.cache.ResourceTable.Name(id)
		counts[fmt.Sprintf("Insufficient %s (%s requested)", name.KubernetesName(), name.FormatAmount(p.NodeResources.At(id)))] = count
	}
	reason := &model.Reason{Cause: model.CauseUnschedulable, NeverFits: neverFits, Nodes: &model.NodeFailureSummary{TotalCount: len(nodes)}}
	for _, text := range slices.Sorted(maps.Keys(counts)) {
		reason.Nodes.Failures = append(reason.Nodes.Failures, model.NodeFailureCount{Reason: text, Count: counts[text]})
	}
	return reason
}
