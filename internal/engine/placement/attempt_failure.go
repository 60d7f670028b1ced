package placement

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// AttemptFailure records why a scheduling attempt failed, and which changes must requeue the
// request.
type AttemptFailure struct {
	// ExceededAccount is the account closest to the leaf queue that lacks quota for the request,
	// or nil.
	ExceededAccount *cache.Account
	// WaitConditions are evaluated by the scheduling queue when resources or quota are freed.
	WaitConditions []WaitCondition
	// PodsWithFilterFailure are the pods that had an InterPodFailure or a ClaimFailure.
	PodsWithFilterFailure                                 []*cache.Pod
	HasInterPodFailure, HasClaimFailure, RequiresPeerPods bool
	// RequiredNode, if set, is the only node whose freed resources requeue the request.
	RequiredNode string
	// WaitsForNodeGeneration and WaitsForLongRunningGeneration requeue the request when the
	// corresponding counter of the cache is incremented.
	WaitsForNodeGeneration, WaitsForLongRunningGeneration bool
	// WaitsForEarlierRelease is true if the request's reservation could allow more backfill if any
	// pod terminated earlier than expected.
	WaitsForEarlierRelease bool
	// LacksClusterResources is true if the cluster's total free resources were too low for an
	// exclusive reservation.
	LacksClusterResources bool
	// RetryAt is the earliest time at which the result can change without any event, or zero.
	RetryAt time.Time

	// LackedNodeResources is set by the caller if an earlier attempt failed for lack of node
	// resources. If the request now lacks quota, it waits for both conditions together instead of
	// alternating between them.
	LackedNodeResources bool

	unschedulablePodSet *podSet
	reservationIntent
}

// reservationIntent describes which reservations an unschedulable request has or could make.
type reservationIntent struct {
	reservationStatus       reservationStatus
	waitsForLongRunningPods bool
	// canReserveForPod is true if reserveForPod applies to the request. isPastReservationDelay is
	// true if the request has been pending for ReservationDelay.
	canReserveForPod, isPastReservationDelay bool
}

// LowerRetryTime lowers RetryAt to at. A zero at is ignored.
func (failure *AttemptFailure) LowerRetryTime(at time.Time) {
	failure.RetryAt = collections.EarliestTime(failure.RetryAt, at)
}

// recordFilterFailure records an inter-pod or claim failure of p. It ignores a NodeFailure, which
// FindFeasibleNodes already reflects.
func (failure *AttemptFailure) recordFilterFailure(p *cache.Pod, filterFailure *model.FilterFailure) {
	if filterFailure.Kind == model.NodeFailure {
		return
	}
	isInterPod := filterFailure.Kind == model.InterPodFailure
	failure.HasInterPodFailure = failure.HasInterPodFailure || isInterPod
	failure.HasClaimFailure = failure.HasClaimFailure || !isInterPod
	failure.RequiresPeerPods = failure.RequiresPeerPods || isInterPod && p.Signature.RequiresPeerPods
	if !p.IsMissingMember() && !slices.Contains(failure.PodsWithFilterFailure, p) {
		failure.PodsWithFilterFailure = append(failure.PodsWithFilterFailure, p)
	}
}

func (failure *AttemptFailure) addWaitCondition(condition WaitCondition) {
	failure.WaitConditions = append(failure.WaitConditions, condition)
}

type reservationStatus uint8

const (
	cannotReserve reservationStatus = iota
	mayReserve
	hasReservation
)

// WaitCondition is one condition under which an unschedulable request is requeued.
type WaitCondition struct {
	WaitKey
	Requirement Requirement
	// HasFilterFailure is true for a single pod that the filters rejected on nodes with enough free
	// resources.
	HasFilterFailure bool
}

// WaitKind is the kind of change that a WaitCondition waits for.
type WaitKind uint8

// The wait kinds. Package preemption evaluates WaitForGuarantee and WaitForVictims.
const (
	WaitForResources WaitKind = iota // free resources on Nodes
	WaitForQuota                     // quota in Account and, if Nodes is set, free resources on Nodes
	WaitForGuarantee                 // lower usage in Account, so that the request may preempt
	WaitForVictims                   // victims on Nodes, or on any node if Nodes is nil
)

// WaitKey is equal for wait conditions whose requirements can be merged with Requirement.MergeMinimum.
type WaitKey struct {
	Kind    WaitKind
	Account *cache.Account
	Nodes   *NodeSet
	cache.ReservationExemptions
	// StartsApp is true if the request would start its application, so that maxapplications
	// applies.
	StartsApp bool
	// IsPoolScoped is true for a WaitForVictims condition that depends on a guarantee in a node
	// pool.
	IsPoolScoped bool

	topologyLabel string
	reservationIntent
	// sizeBucket separates requirements of very different sizes, whose minimum would be too weak a
	// bound.
	sizeBucket string
}

// Requirement is the resource demand of one request, or the element-wise minimum over several
// requests.
type Requirement struct {
	size, charge inlineAmounts
	podCount     int
	// Priority is the maximum over the merged requests.
	Priority int32
	RunTime  cache.RunTimeEstimate
}

// inlineAmounts stores a bounded prefix of a resource.Amounts in a comparable value, without
// allocation.
type inlineAmounts struct {
	amounts [resource.CommonIDCount + 2]resource.Amount
	length  int
}

func newInlineAmounts(amounts resource.Amounts) (inline inlineAmounts) {
	inline.length = copy(inline.amounts[:], amounts)
	return inline
}

// Size returns the node resources that one pod requires.
func (req *Requirement) Size() resource.Amounts { return req.size.amounts[:req.size.length] }

// Charge returns the quota that the whole request requires.
func (req *Requirement) Charge() resource.Amounts { return req.charge.amounts[:req.charge.length] }

// MergeMinimum relaxes req so that it holds whenever req or other does. Both must have the same
// WaitKey.
func (req *Requirement) MergeMinimum(other *Requirement) {
	for i := range req.size.length {
		req.size.amounts[i].Value = min(req.size.amounts[i].Value, other.size.amounts[i].Value)
	}
	for i := range req.charge.length {
		req.charge.amounts[i].Value = min(req.charge.amounts[i].Value, other.charge.amounts[i].Value)
	}
	req.podCount = min(req.podCount, other.podCount)
	req.Priority = max(req.Priority, other.Priority)
	req.RunTime = req.RunTime.MergeMinimum(other.RunTime)
}

// NewWaitCondition returns a condition that requires node resources for count pods of the given
// size, and quota for charge. Both size and charge may be nil.
func NewWaitCondition(key WaitKey, size resource.Amounts, count int, charge resource.Amounts, info *cache.RequestInfo) WaitCondition {
	w := WaitCondition{WaitKey: key, Requirement: Requirement{
		size: newInlineAmounts(size), charge: newInlineAmounts(charge), podCount: count,
		Priority: info.Priority, RunTime: info.RunTime,
	}}
	// sizeBucket rounds each amount down to its significantBits highest bits. Whether a gang fits
	// depends on size and count together, so its buckets are finer.
	significantBits := 1
	if count > 1 {
		significantBits = 3
	}
	text := strconv.AppendInt(make([]byte, 0, 64), int64(count), 10)
	for _, amounts := range [...]resource.Amounts{w.Requirement.Size(), w.Requirement.Charge()} {
		text = append(text, 0)
		for _, a := range amounts {
			shift := max(bits.Len64(uint64(a.Value))-significantBits, 0)
			text = append(strconv.AppendInt(text, int64(a.ID), 10), ':', byte(shift), byte(a.Value>>shift))
		}
	}
	w.sizeBucket = string(text)
	return w
}

// AddWaitConditions adds to failure the conditions for the node resources or quota that r lacked.
func (pl *Placer) AddWaitConditions(r *Request, failure *AttemptFailure) {
	if res := r.reservation(); res != nil && res.HasStartTime() && len(res.Nodes) > 0 {
		// The reservation's SurplusQuota changes whenever a pod is removed from one of its
		// accounts.
		for _, acc := range res.Accounts {
			key := WaitKey{Kind: WaitForQuota, Account: acc, reservationIntent: failure.reservationIntent}
			failure.addWaitCondition(NewWaitCondition(key, nil, 1, nil, r.RequestInfo()))
		}
	}
	waitsForOnePodSet := failure.unschedulablePodSet != nil && failure.reservationStatus != hasReservation
	switch p := r.Pods[0]; {
	case r.Gang != nil && (failure.ExceededAccount != nil || waitsForOnePodSet):
		failure.addWaitCondition(pl.buildWaitCondition(r, *cmp.Or(failure.unschedulablePodSet, &r.podSets[0]), failure))
	case r.Gang != nil && len(r.podSets) > maxPodSets:
		key := WaitKey{Nodes: pl.allNodes, ReservationExemptions: r.RequestInfo().ReservationExemptions}
		failure.addWaitCondition(NewWaitCondition(key, nil, 1, nil, r.podSets[0].requestInfo()))
	case r.Gang != nil:
		for _, ps := range r.podSets {
			failure.addWaitCondition(pl.buildWaitCondition(r, ps, failure))
		}
	case p.RequiredNode != "" && failure.ExceededAccount == nil:
		failure.RequiredNode = p.RequiredNode
	case p.IsInRunningGang() && p.Group.PlaceholderCount > 0:
		// The pod can also use its placeholders' resources and quota, so any freed amount may be
		// enough.
		nodeKey := WaitKey{Nodes: pl.FindFeasibleNodes(p), IgnoresNodeReservations: true, IgnoresQuotaReservations: true}
		failure.addWaitCondition(NewWaitCondition(nodeKey, nil, 1, nil, r.RequestInfo()))
		for _, acc := range p.App.Accounts {
			quotaKey := WaitKey{Kind: WaitForQuota, Account: acc, ReservationExemptions: nodeKey.ReservationExemptions}
			failure.addWaitCondition(NewWaitCondition(quotaKey, nil, 1, nil, r.RequestInfo()))
		}
	default:
		failure.addWaitCondition(pl.buildWaitCondition(r, podSet{p, 1}, failure))
	}
}

func (pl *Placer) buildWaitCondition(r *Request, ps podSet, failure *AttemptFailure) WaitCondition {
	info := ps.requestInfo()
	key := WaitKey{ReservationExemptions: info.ReservationExemptions, reservationIntent: failure.reservationIntent}
	var charge resource.Amounts
	if failure.ExceededAccount != nil {
		key.Kind, key.Account, key.StartsApp, charge = WaitForQuota, failure.ExceededAccount, !r.App.CountsAsRunning, r.Charge
		if !failure.LackedNodeResources || !r.IsComplete() || info.IsDaemonSet {
			return NewWaitCondition(key, nil, 1, charge, info)
		}
	}
	key.Nodes = pl.FindFeasibleNodes(ps.Pod)
	if r.Gang != nil && r.Gang.IsTopologyRequired {
		key.topologyLabel = r.Gang.TopologyLabel
	}
	w := NewWaitCondition(key, ps.NodeResources, ps.count, charge, info)
	w.HasFilterFailure = !info.IsPendingGang && len(failure.PodsWithFilterFailure) > 0
	return w
}
