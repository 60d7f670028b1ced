package diagnosis

import (
	"math"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// PendingStatus returns the details of why p is pending. p must be in state cache.Pending. The
// cost is linear in the number of nodes and pods.
func (x *Explainer) PendingStatus(p *cache.Pod) *model.PendingStatus {
	c, r := x.cache, x.buildRequest(p)
	s := &model.PendingStatus{
		Time:          c.Now,
		RequiredQuota: c.ResourceTable.ToList(r.Charge),
		QueuesAhead:   listQueuesAhead(p.App.Queue),
		FeasibleNodes: x.listFeasibleNodeNames(p),
	}
	s.QueuePosition, s.QueueLength = computeQueuePosition(p)
	s.Reservations = x.findBlockingReservations(p, r)
	if poolRequest := x.findBlockingPoolRequest(p, r); poolRequest != nil {
		s.ApplicableLimits = x.listApplicableLimits(poolRequest)
	} else {
		s.ApplicableLimits = x.listApplicableLimits(r)
		if p.Reason == nil || p.Reason.Limit != nil {
			s.NodeFailureReason = x.computeNodeFailureReason(p, r)
		}
	}
	if p.Reason != nil && p.Reason.Limit != nil {
		// Refresh the limit's values only if it is currently exceeded. A limit that was reached
		// only in the demand simulation keeps the values in p.Reason.
		current := x.findLimitReason(p.App, r.Charge, r.RequestInfo())
		if current != nil && current.Limit.WithoutUsageAmounts() == p.Reason.Limit.WithoutUsageAmounts() {
			s.Limit = current.Limit
		}
	}
	s.PreemptionEligibility = x.preemptionEvaluator.PreemptionEligibility(r)
	if s.PreemptionEligibility == model.InsufficientVictims && computePreemptionTime(r).After(c.Now) {
		s.PreemptionEligibility, s.PreemptAt = model.PreemptionDelayPending, computePreemptionTime(r)
	}
	return s
}

// computePreemptionTime returns the time at which the preemption delay of r expires.
func computePreemptionTime(r *placement.Request) time.Time {
	return r.PendingSince().Add(r.App.Queue.Spec.Properties.PreemptionDelay)
}

func (x *Explainer) listApplicableLimits(r *placement.Request) (reasons []*model.Reason) {
	for _, acc := range r.App.Accounts {
		addLimit := func(limit model.LimitReason) {
			limit.Queue, limit.Subject = acc.Queue.Path, acc.Subject.Name
			reasons = append(reasons, &model.Reason{Cause: acc.Cause(), Limit: &limit, NeverFits: limit.Requested > limit.Max})
		}
		reserved := acc.ReservedQuota(r.RequestInfo())
		for _, maximum := range acc.MaxResources {
			if required := r.Charge.At(maximum.ID); required > 0 {
				addLimit(model.LimitReason{
					Resource: x.cache.ResourceTable.Name(maximum.ID), Used: acc.UsedResources.At(maximum.ID),
					Reserved: reserved.At(maximum.ID), Requested: required, Max: maximum.Value,
				})
			}
		}
		if acc.MaxApps > 0 && !r.App.CountsAsRunning {
			addLimit(model.LimitReason{Used: int64(acc.RunningAppCount), Requested: 1, Max: int64(min(acc.MaxApps, math.MaxInt64))})
		}
	}
	return reasons
}

// computeNodeFailureReason diagnoses the nodes for p alone, even if p is in a gang. Placing the whole
// gang in a transaction would disturb the volume and device state of pods that are being bound.
func (x *Explainer) computeNodeFailureReason(p *cache.Pod, r *placement.Request) *model.Reason {
	reason := x.diagnoseNodes(p, placement.ComputePodScope(p))
	if reason != nil && r.Gang != nil {
		reason.GangSize = r.Gang.Size()
	}
	return reason
}

// computeQueuePosition returns the 1-based position of p in scheduling order among the pending
// pods of its queue, and the number of those pods.
func computeQueuePosition(p *cache.Pod) (position, length int) {
	for _, a := range p.App.Queue.Apps.Items {
		count := int(a.PendingResources.At(resource.PodsID))
		length += count
		if a.Precedes(p.App) {
			position += count
		}
	}
	for _, other := range p.App.Pods.Items {
		if other.State == cache.PodStatePending && other.Compare(p) <= 0 {
			position++
		}
	}
	return position, length
}

// listQueuesAhead returns the paths of the siblings of q and of its ancestors that have pending
// pods and are scheduled first, starting at the top of the tree.
func listQueuesAhead(q *cache.Queue) []string {
	if q.Parent == nil {
		return nil
	}
	siblings := slices.DeleteFunc(q.Parent.SortedChildren(), func(other *cache.Queue) bool {
		return !other.Rank.HasPendingPods || !other.Rank.Precedes(&q.Rank)
	})
	slices.SortFunc(siblings, func(a, b *cache.Queue) int {
		return model.CompareBool(b.Rank.Precedes(&a.Rank), a.Rank.Precedes(&b.Rank))
	})
	paths := listQueuesAhead(q.Parent)
	for _, other := range siblings {
		paths = append(paths, other.Path)
	}
	return paths
}

func (x *Explainer) listFeasibleNodeNames(p *cache.Pod) (names []string) {
	set := x.placer.FindFeasibleNodes(p)
	for _, n := range x.placer.ListNodesInScope(placement.ComputePodScope(p)) {
		if set.ContainsNode(n) {
			names = append(names, n.Name)
		}
	}
	return names
}
