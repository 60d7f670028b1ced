package preemption

import (
	"math"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// reclaimableCache stores, for each NodeSet, an upper bound on the resources that preemption can
// free on one node. Requests above the bound skip the victim search. It is valid for one value of
// Cache.Epoch.
type reclaimableCache struct {
	epoch           uint64
	boundsByNodeSet map[*placement.NodeSet]*reclaimableBound
	// failedSearches records unsuccessful searches by the preemptor's queue. A search for a larger
	// request would fail too.
	failedSearches map[*cache.Queue][]placement.WaitCondition
	// hadInterPodFailure is true if, in the last search, a candidate node failed a filter because
	// of other pods.
	hadInterPodFailure bool
	// hasPriorityTranslation is true if some queue has a priority offset or fence, or
	// ReclaimsFromAnyPriority. Priorities of different queues cannot then be compared directly.
	hasPriorityTranslation bool
}

// reclaimableBound is an upper bound on the resources that are available after evictions on any
// one node of a NodeSet. It is computed only as far as a request needs.
type reclaimableBound struct {
	set *placement.NodeSet // nil for all nodes
	// readCount is the number of nodes of set that the following fields include.
	readCount               int
	hasReclaimableResources bool
	// lowestPriority is the lowest priority of a possible victim, or math.MinInt32 if some
	// resources can be reclaimed at any priority.
	lowestPriority int32
	resources      resource.Vector
}

// newVictimWaitCondition returns the condition on which r waits for victims under rule. It includes the
// feasible nodes and the size only for a single pod that is within its quota.
func (ev *Evaluator) newVictimWaitCondition(
	r *placement.Request, rule *guaranteeRule, failure *placement.AttemptFailure,
) placement.WaitCondition {
	key := placement.WaitKey{Kind: placement.WaitForVictims, ReservationExemptions: r.RequestInfo().ReservationExemptions}
	var size resource.Amounts
	if p := r.Pods[0]; failure.ExceededAccount == nil && r.Gang == nil {
		key.Nodes, size = ev.placer.FindFeasibleNodes(p), p.NodeResources
	}
	return placement.NewWaitCondition(key, size, 1, r.Charge, new(rule.preemptor.RequestInfo()))
}

// shouldSearchForVictims reports whether a victim search for w in q could succeed. It uses a
// reclaimableBound only if one is cached.
func (ev *Evaluator) shouldSearchForVictims(q *cache.Queue, w *placement.WaitCondition) bool {
	if cached := ev.boundsByNodeSet[w.Nodes]; cached != nil && ev.epoch == ev.cache.Epoch {
		return !ev.hasFailedSearch(q, &w.WaitKey, &w.Requirement) && ev.extendBound(cached, &w.Requirement)
	}
	return ev.hasReclaimableResources()
}

// hasReclaimableResources reports whether the cluster has any reclaimable queue, releasing pod or
// reservation from which a preemptor could obtain resources.
func (ev *Evaluator) hasReclaimableResources() bool {
	c := ev.cache
	return len(c.ReclaimableQueues.Items)+len(c.QueueOrderReservations.Items) > 0 ||
		c.Root.ReleasingResources.At(resource.PodsID) > 0 ||
		c.ExclusiveReservationCount > 0 && len(c.Root.Children) > 1
}

func (ev *Evaluator) isBoundSufficient(bound *reclaimableBound, requirement *placement.Requirement) bool {
	return bound.hasReclaimableResources &&
		(ev.hasPriorityTranslation || bound.lowestPriority <= requirement.Priority) &&
		bound.resources.CoversAmounts(requirement.Size())
}

// MayBecomeSchedulable is the queueing hint for the WaitForGuarantee and WaitForVictims
// conditions. It reports whether a request with requirement might now be able to preempt.
// placement.Placer.MayBecomeSchedulable handles the other conditions.
func (ev *Evaluator) MayBecomeSchedulable(key *placement.WaitKey, requirement *placement.Requirement, info *cache.RequestInfo) bool {
	switch {
	case key.Kind == placement.WaitForGuarantee:
		_, isWithin := key.Account.Queue.CheckGuarantee(requirement.Charge())
		return isWithin && !key.Account.WouldExceedQuota(requirement.Charge(), false, nil)
	case key.IsPoolScoped:
		return ev.hasReclaimableResources()
	case key.Account != nil:
		return hasLowerPriorityPods(key.Account.Queue, requirement.Priority)
	case !ev.hasReclaimableResources() || !ev.extendBound(ev.getOrCreateBound(key.Nodes), requirement):
		return false
	case info.IncludesLaterSiblings || len(info.Queue.Children) > 0:
		return true
	}
	guaranteedQueue, _ := findReclaimBounds(info.Queue, requirement.Charge())
	return guaranteedQueue != nil && !ev.hasFailedSearch(info.Queue, key, requirement)
}

// recordFailedSearch caches the reclaimableBound for w.Nodes, and adds w to failedSearches unless
// the failure may be specific to r.
func (ev *Evaluator) recordFailedSearch(r *placement.Request, w *placement.WaitCondition) {
	const maxFailedSearches = 16
	ev.getOrCreateBound(w.Nodes)
	p, q := r.Pods[0], r.App.Queue
	isSpecificToRequest := r.Gang != nil || p.Group != nil || p.Reservation != nil ||
		p.Signature.DependsOnOtherPods || ev.hadInterPodFailure || len(r.App.Pools) > 0
	if !isSpecificToRequest {
		cached := ev.failedSearches[q]
		ev.failedSearches[q] = append(cached[max(len(cached)-maxFailedSearches, 0):], *w)
	}
}

// hasFailedSearch reports whether a search in q has failed for the same nodes and exemptions, at
// the same or a higher priority, and for a request that is no larger in the same resources.
func (ev *Evaluator) hasFailedSearch(q *cache.Queue, key *placement.WaitKey, requirement *placement.Requirement) bool {
	return slices.ContainsFunc(ev.failedSearches[q], func(w placement.WaitCondition) bool {
		return w.Nodes == key.Nodes && w.ReservationExemptions == key.ReservationExemptions && w.Requirement.Priority >= requirement.Priority &&
			w.Requirement.Size().FitsWithinAmounts(requirement.Size()) &&
			w.Requirement.Charge().FitsWithinAmounts(requirement.Charge()) &&
			len(w.Requirement.Charge()) == len(requirement.Charge())
	})
}

// getOrCreateBound returns the bound for set, or for all nodes if set is nil. The result is
// cached until Cache.Epoch changes.
func (ev *Evaluator) getOrCreateBound(set *placement.NodeSet) *reclaimableBound {
	c := ev.cache
	if ev.epoch != c.Epoch || ev.boundsByNodeSet == nil {
		ev.epoch = c.Epoch
		ev.boundsByNodeSet = map[*placement.NodeSet]*reclaimableBound{}
		ev.failedSearches = map[*cache.Queue][]placement.WaitCondition{}
	}
	if cached := ev.boundsByNodeSet[set]; cached != nil {
		return cached
	}
	bound := &reclaimableBound{set: set, lowestPriority: math.MaxInt32}
	ev.boundsByNodeSet[set] = bound
	return bound
}

// extendBound adds nodes to bound until it is sufficient for requirement, and reports whether it
// is.
func (ev *Evaluator) extendBound(bound *reclaimableBound, requirement *placement.Requirement) bool {
	nodes := ev.cache.Nodes.Items
	if bound.set != nil {
		nodes = bound.set.Nodes
	}
	for ; !ev.isBoundSufficient(bound, requirement); bound.readCount++ {
		if bound.readCount >= len(nodes) {
			return false
		}
		ev.addNodeToBound(bound, nodes[bound.readCount])
	}
	return true
}

func (ev *Evaluator) addNodeToBound(bound *reclaimableBound, n *cache.Node) {
	var freed resource.Vector
	// A preemptor may be able to use reserved resources without any victim.
	hasReclaimable := len(n.Reservations) > 0 || n.ExclusiveReservation != nil ||
		bound.set == nil && len(ev.cache.QueueOrderReservations.Items) > 0
	if hasReclaimable {
		bound.lowestPriority = math.MinInt32
	}
	ev.cache.AddWorkUnits(len(n.Pods) / 2)
	for _, p := range n.Pods {
		if !p.IsEvictable() {
			continue
		}
		isReclaimable := p.IsReleasing ||
			!p.App.Queue.Spec.Properties.IsPreemptionDisabled && !isProtectedByGuarantee(p.App.Queue, p, nil)
		if isReclaimable {
			freed.Add(p.NodeResources, 1)
			if p.IsReleasing || p.HasSystemPriority() {
				bound.lowestPriority = math.MinInt32
			}
			hasReclaimable, bound.lowestPriority = true, min(bound.lowestPriority, p.Priority)
		}
	}
	if hasReclaimable {
		bound.hasReclaimableResources = true
		freed.Add(n.Capacity.SaturatingSub(&n.UsedResources), 1)
		bound.resources.RaiseToAmounts(freed.Amounts())
	}
}

// HandlePolicyChange recomputes hasPriorityTranslation after a configuration reload.
func (ev *Evaluator) HandlePolicyChange() {
	translatesPriority := func(p *policy.Properties) bool {
		return p.HasPriorityFence || p.PriorityOffset != 0 || p.ReclaimsFromAnyPriority
	}
	ev.hasPriorityTranslation = slices.ContainsFunc(ev.cache.Root.Subtree(), func(q *cache.Queue) bool {
		return translatesPriority(&q.Spec.Properties) || q.Spec.Template != nil && translatesPriority(&q.Spec.Template.Properties)
	})
}
