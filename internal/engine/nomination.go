package engine

import (
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/preemption"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// nominationRetryInterval is how often nominated pods that are still waiting try to find free
// resources on other nodes.
const nominationRetryInterval = 30 * time.Second

// nominationTracker tracks the reservations of NominationReservationKind, which belong to preemptors and to
// gang members that replace placeholders. A nomination waits first for its blocking victims to
// terminate, then for quota. Its pods are bound together.
type nominationTracker struct {
	readyNominations      []*cache.Reservation
	preemptingNominations []*cache.Reservation
	quotaWaitersByAccount map[*cache.Account][]*cache.Reservation

	// These accumulate the changes that processNominations has not handled yet.
	freedNodes     []*cache.Node
	hasNodeChanges bool
	changedQueues  []*cache.Queue
}

func (tracker *nominationTracker) handleEvent(event cache.Event) {
	switch {
	case event.Kind == cache.NominationReady:
		tracker.readyNominations = append(tracker.readyNominations, event.Reservation)
	case event.Kind == cache.NodeResourcesFreed && len(tracker.preemptingNominations) > 0:
		tracker.freedNodes = append(tracker.freedNodes, event.Node)
	case event.Kind == cache.NodeChanged:
		tracker.hasNodeChanges = len(tracker.preemptingNominations) > 0
	case event.Kind == cache.UsageChanged && len(tracker.quotaWaitersByAccount) > 0:
		tracker.changedQueues = append(tracker.changedQueues, event.Queue)
	}
}

// nominatePods creates the nomination for result, and marks it as ready if no victim blocks it.
func (e *Engine) nominatePods(result *preemption.Result) *cache.Reservation {
	// Victims on other nodes free only quota, so they block the nomination only if they are
	// placeholders, inter-pod constraints are involved, or result.WaitsForAllVictims is set.
	blockingVictims := slices.DeleteFunc(slices.Clone(result.Victims), func(v *cache.Pod) bool {
		isBlocked := func(p *cache.Pod) bool { return p.AssignedNode == v.AssignedNode || p.Signature.DependsOnOtherPods }
		return !result.WaitsForAllVictims && !v.IsPlaceholder && !v.Signature.DependsOnOtherPods && !slices.ContainsFunc(result.Pods, isBlocked)
	})
	res := e.cache.NominatePods(result.Pods, blockingVictims)
	if result.IsQuotaChecked {
		res.MarkQuotaChecked()
	}
	if !res.HasPendingVictims() {
		e.nominations.readyNominations = append(e.nominations.readyNominations, res)
	}
	e.scheduleNominationRetry(res)
	return res
}

func (e *Engine) scheduleNominationRetry(res *cache.Reservation) {
	e.cache.ArmTimer(&res.Timer, e.cache.Now.Add(nominationRetryInterval), func() { e.retryOnOtherNodes(res) })
}

func (e *Engine) scheduleNominationBind(res *cache.Reservation, deadline time.Time) {
	e.cache.ArmTimer(&res.Timer, deadline, func() { e.nominations.readyNominations = append(e.nominations.readyNominations, res) })
}

// processNominations handles one batch of ready nominations, changed queues or freed nodes, and
// reports whether there was one.
func (e *Engine) processNominations() bool {
	tracker := &e.nominations
	switch {
	case len(tracker.readyNominations) > 0:
		for _, res := range collections.DrainSlice(&tracker.readyNominations) {
			e.bindNomination(res)
		}
	case len(tracker.changedQueues) > 0:
		for _, q := range collections.DrainSlice(&tracker.changedQueues) {
			e.processQuotaWaiters(q, nil)
		}
	case len(tracker.freedNodes) > 0:
		e.retryOnFreedNodes(collections.DrainSlice(&tracker.freedNodes))
	default:
		return false
	}
	return true
}

// bindNomination binds the pods of res. If a queue's quota has yet to be released, res waits for
// it. If the pods no longer fit, because a foreign pod took the resources or a node or limit
// changed, res is cancelled.
func (e *Engine) bindNomination(res *cache.Reservation) {
	if res.IsRemoved {
		return
	}
	acc := findExceededAccount(res)
	if acc != nil && acc.IsQueueAccount() && !exceedsQuotaAfterRelease(res, acc) {
		e.nominations.quotaWaitersByAccount[acc] = append(e.nominations.quotaWaitersByAccount[acc], res)
		return
	}
	tx := e.cache.BeginTx()
	fits := acc == nil && !slices.ContainsFunc(res.Pods, exceedsNodeCapacity)
	if !fits || !e.placer.RevalidateAssignments(tx, res.Pods) {
		tx.RollbackToSavepoint(0)
		if !fits || !e.retryAfterDeviceRelease(res) {
			e.cache.RemoveReservation(res)
		}
		return
	}
	e.cache.CompleteNomination(res)
	e.bindPods(res.Owner, res.Pods)
}

// retryAfterDeviceRelease schedules another bind attempt for a nomination with device claims, and
// reports whether it did. The claim controller deallocates a victim's devices only after the
// victim has terminated.
func (e *Engine) retryAfterDeviceRelease(res *cache.Reservation) bool {
	const initialDelay, maxRetries = 50 * time.Millisecond, 9 // about 25 s in total
	hasDeviceClaims := func(p *cache.Pod) bool { return len(p.Devices) > 0 && p.FailedBindCount == 0 }
	if res.FilterFailureCount == maxRetries || !slices.ContainsFunc(res.Pods, hasDeviceClaims) {
		return false
	}
	e.scheduleNominationBind(res, e.cache.Now.Add(initialDelay<<res.FilterFailureCount))
	res.RecordFilterFailure()
	return true
}

// exceedsNodeCapacity reports whether the pods of p's nomination exceed the capacity that the
// bound pods leave on p's node. It ignores other nominations, whose victims still count as bound.
func exceedsNodeCapacity(p *cache.Pod) bool {
	n := p.AssignedNode
	return slices.ContainsFunc(p.NodeResources, func(required resource.Amount) bool {
		var nominatedUsage int64
		for _, other := range p.Reservation.Pods {
			if other.AssignedNode == n {
				nominatedUsage += other.NodeResources.At(required.ID)
			}
		}
		return n.UsedResources.At(required.ID)-n.NominatedResources.At(required.ID) > n.Capacity.At(required.ID)-nominatedUsage
	})
}

// findExceededAccount returns the first account in which the bound pods leave too little quota for
// the nomination res, or nil.
func findExceededAccount(res *cache.Reservation) *cache.Account {
	if res.IsQuotaChecked {
		return nil
	}
	charge := cache.SumCharges(res.Pods)
	for _, acc := range res.Owner.Accounts {
		boundUsage := func(id resource.ID) int64 { return acc.UsedResources.At(id) - acc.NominatedResources.At(id) }
		if _, exceeded := acc.FindExceededLimit(charge, boundUsage); exceeded {
			return acc
		}
	}
	return nil
}

// exceedsQuotaAfterRelease reports whether acc, including its nominations, would still exceed a
// limit on a resource of res after its releasing pods have terminated.
func exceedsQuotaAfterRelease(res *cache.Reservation, acc *cache.Account) bool {
	charge := cache.SumCharges(res.Pods)
	_, exceeded := acc.FindExceededLimit(charge, func(id resource.ID) int64 { return acc.RetainedUsage(id) - charge.At(id) })
	return exceeded
}

// processQuotaWaiters handles the nominations that wait for quota in q and its ancestors. It
// cancels the newest until the quota will suffice for the rest, then binds those that fit, oldest
// first. If overduePod is not nil, it only cancels.
func (e *Engine) processQuotaWaiters(q *cache.Queue, overduePod *cache.Pod) {
	for ; q != nil; q = q.Parent {
		acc := &q.Account
		waiters := e.nominations.quotaWaitersByAccount[acc]
		for last := len(waiters) - 1; last >= 0 && (waiters[last].IsRemoved || exceedsQuotaAfterRelease(waiters[last], acc)); last-- {
			e.cancelNomination(waiters[last], overduePod)
			waiters = waiters[:last]
		}
		for overduePod == nil && len(waiters) > 0 && (waiters[0].IsRemoved || findExceededAccount(waiters[0]) != acc) {
			e.bindNomination(waiters[0])
			waiters = waiters[1:]
		}
		e.nominations.quotaWaitersByAccount[acc] = waiters
		if len(waiters) == 0 {
			delete(e.nominations.quotaWaitersByAccount, acc)
		}
	}
}

// cancelNominationsBlockedBy cancels the nominations that depend on the node resources or quota of
// overduePod.
func (e *Engine) cancelNominationsBlockedBy(overduePod *cache.Pod) {
	for _, res := range slices.Clone(overduePod.BlockedNominations) {
		e.cancelNomination(res, overduePod)
	}
	if overduePod.App != nil {
		e.processQuotaWaiters(overduePod.App.Queue, overduePod)
	}
}

func (e *Engine) cancelNomination(res *cache.Reservation, overduePod *cache.Pod) {
	if res.IsRemoved {
		return
	}
	if overduePod != nil {
		e.cache.RecordWarningEvent(res.Pods[0],
			"A pod on node %s is still terminating a minute after its grace period. Looking for other room.", overduePod.Node)
	}
	e.cache.RemoveReservation(res)
}

// retryOnFreedNodes calls retryOnOtherNodes for the preemptors that still wait for victims and may
// fit on one of freedNodes. A gang's own victims free nodes continually, so a gang is retried only
// after a node has changed.
func (e *Engine) retryOnFreedNodes(freedNodes []*cache.Node) {
	tracker := &e.nominations
	tracker.preemptingNominations = slices.DeleteFunc(tracker.preemptingNominations, func(res *cache.Reservation) bool {
		p := res.Pods[0]
		shouldRetry := !res.IsRemoved && res.HasPendingVictims() && (len(res.Pods) == 1 || tracker.hasNodeChanges)
		fitsNode := func(n *cache.Node) bool {
			return n.HasFreeResources(p.NodeResources) || n == p.AssignedNode && !exceedsNodeCapacity(p)
		}
		if shouldRetry && slices.ContainsFunc(freedNodes, fitsNode) {
			e.retryOnOtherNodes(res)
		}
		return res.IsRemoved || !res.HasPendingVictims()
	})
	tracker.hasNodeChanges = false
}

// retryOnOtherNodes binds the pods of res to resources that are free now, if they all fit.
// Otherwise it schedules the next retry.
func (e *Engine) retryOnOtherNodes(res *cache.Reservation) {
	c, r := e.cache, placement.NewPodRequest(res.Pods[0])
	if g := res.Owner.Gang; g.IsPending() {
		r = e.placer.NewGangRequest(g, res.Pods)
	}
	tx, originalNodes := c.BeginTx(), make([]*cache.Node, len(res.Pods))
	for i, p := range res.Pods {
		originalNodes[i] = p.AssignedNode
		tx.AssignPod(p, nil)
	}
	if !e.placer.PlaceRequest(tx, r, &placement.AttemptFailure{}) {
		tx.RollbackToSavepoint(0)
		e.scheduleNominationRetry(res)
		return
	}
	for _, n := range originalNodes {
		c.NotifyNodeResourcesFreed(n)
	}
	c.CompleteNomination(res)
	e.bindPods(res.Owner, res.Pods)
}
