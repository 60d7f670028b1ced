package cache

import (
	"maps"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/prediction"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// PodState is a state in a pod's lifecycle. A pod is assigned while it is charged to a node: in
// Nominated, in PodStatePlaced, and temporarily within a Tx.
type PodState uint8

// A pod advances through these states in order, and may skip some. It returns to an earlier state
// when its bind fails, its nomination is cancelled or a claim is deleted.
const (
	PodStateDetached   PodState = iota // in no application: foreign and unbound, or terminated by the engine
	PodStateUnadmitted                 // in no application, until the queue file or the pod changes
	PodStateUnready                    // in an application, but not yet in the scheduling queue
	PodStatePending                    // in the scheduling queue
	PodStateNominated                  // charged to a node, and bound once its victims have terminated; see NominationReservationKind
	PodStatePlaced                     // charged to a node, and bound or being bound
)

// LimitCheckResult is the result of checking a pod with model.UncheckedUsage against its resource
// limits.
type LimitCheckResult uint8

// The results of a limit check.
const (
	LimitCheckPending LimitCheckResult = iota
	LimitCheckPassed
	LimitCheckFailed // the pod is being deleted
)

// TerminationOverdueDelay is how long after its grace period a terminating pod is still expected
// to release its resources.
const TerminationOverdueDelay = time.Minute

// Pod is the scheduling state of a pod. It embeds the pod's latest input.
type Pod struct {
	// The victim search reads the following fields for every running pod, so they are adjacent in
	// memory, and some duplicate fields of the input.
	App           *App
	NodeResources resource.Amounts // the resources used on its node
	Priority      int32            // capped at the priority.max of its queue
	State         PodState
	// IsReleasing is true if the pod still uses its resources but is about to free them: the engine
	// has decided to evict or expire it, or it is Terminating in the API server. IsAssumedReleasing
	// equals IsReleasing, except that a Tx also sets it for candidate victims. IsTerminationOverdue is
	// true if the pod still exists TerminationOverdueDelay after its grace period.
	IsReleasing, IsAssumedReleasing, IsTerminationOverdue bool
	IsUnevictable                                         bool
	// BaseVictimTier is the part of its VictimTier that does not depend on other pods.
	BaseVictimTier VictimTier
	Group          *TaskGroup
	CreationOrder  CreationOrder

	*model.Pod
	Index   int              // a small unique integer for indexing arrays, reused after DeletePod
	Version uint64           // changes whenever the pod's view becomes stale
	Charge  resource.Amounts // the resources counted in its accounts
	// UnapprovedResources is the part of Charge that has not passed the limit check: all of it for a
	// pre-bound pod, or the increase from a resize.
	UnapprovedResources     resource.Amounts
	HasSharedClaimDeduction bool // see DeductSharedClaims
	IsPlaceholder           bool
	AssignedNode            *Node
	// Reservation is the pod's own reservation or nomination. BlockedNominations are the
	// nominations that wait for this pod to terminate.
	Reservation        *Reservation
	BlockedNominations []*Reservation

	TerminationKind model.ChangeKind
	Reason          *model.Reason
	ReasonSince     time.Time

	// RunTimeLimit is how long the pod may run after StartedAt, or zero.
	RunTimeLimit       time.Duration
	RunTimeLimitSource string
	RunTime            RunTimeEstimate

	// IsRestartable is true if the pod may borrow reserved resources. Lenders, which is immutable,
	// lists those who may evict it because it has.
	IsRestartable bool
	Lenders       []model.LenderID

	savedPodState

	hasBoundedRunTime bool
	// forcedDeletionAt is when the RunTimeLimitEnforcer will delete the pod, or zero.
	forcedDeletionAt time.Time
	// overdueTimer fires TerminationOverdueDelay after DeletionTimestamp.
	overdueTimer                    collections.Timer
	appPosition, victimHeapPosition int
	heapTier                        VictimTier
	baseCharge                      resource.Amounts // Charge without the pool amounts, or nil if it has none
	isOutsideGuarantee              bool
	// countedQueue, if not nil, counts the pod in its evictablePriorities, at countedPriority.
	countedPriority int32
	countedQueue    *Queue
}

// savedPodState holds the fields of Pod that cannot be derived from its input.
// A snapshot copies it by value, so it must contain no references or resource IDs.
type savedPodState struct {
	StateChangedAt       time.Time // when the pod was first seen or, once placed, when it was placed
	PlaceholderCreatedAt time.Time // the creation time of the placeholder that it replaced
	BackoffUntil         time.Time
	FailedBindCount      int
	LastBindError        string
	StartedAt            UnixNanos
	// BackfillTimeLimit is the limit on which the pod was backfilled, or zero.
	BackfillTimeLimit time.Duration
	// LowestDeclaredRunTimeLimit is the lowest MaxRunTime since the pod was placed, or InfiniteDuration.
	LowestDeclaredRunTimeLimit time.Duration

	HasPreempted              bool
	WasBackfilledOnPrediction bool
	// IsUndeletable is true if the API server has rejected the pod's deletion.
	IsUndeletable    bool
	LimitCheckResult LimitCheckResult
	ExitStatus       model.ExitStatus

	prediction prediction.Prediction
	// dominantShareAtPrediction is the dominant share of NodeResources when prediction was made.
	dominantShareAtPrediction DominantShare
}

// NewPod adds a pod to the cache in state PodStateDetached.
func (c *Cache) NewPod(input *model.Pod) *Pod {
	p := &Pod{
		Index: c.podIndexes.Allocate(), CreationOrder: CreationOrder{input.CreatedAt.Unix(), c.nextSequenceNumber()},
		Priority: input.Priority, StateChangedAt: c.Now, TerminationKind: model.PodReleased,
		IsPlaceholder: input.IsPlaceholder && input.TaskGroup != "",
	}
	c.Pods[input.UID] = p
	c.applyPodResources(p, input)
	return p
}

// DeletePod removes p from the cache. Call it after DetachPod, once the events about p have been
// delivered.
func (c *Cache) DeletePod(p *Pod) {
	delete(c.Pods, p.UID)
	c.podIndexes.Release(p.Index)
}

// UpdatePod applies a new input to p.
func (c *Cache) UpdatePod(p *Pod, input *model.Pod) {
	switch {
	case p.State == PodStateUnadmitted:
		c.applyPodResources(p, input)
	case p.State == PodStatePlaced && (input.Node == "" || input.Node == p.AssignedNode.Name): // an input without Node may predate the bind
		if p.Node == "" && input.Node != "" {
			c.recordBindTime(p, input.BoundAt)
		}
		if p.IsResizedBy(input) {
			c.resizePod(p, input)
		} else {
			c.applyPodMetadata(p, input)
		}
		if input.IsTerminating {
			c.MarkPodReleasing(p, model.PodReleased)
		}
	case input.Node == "" && !p.IsResizedBy(input) &&
		p.Signature.NodeConstraintsDigest == input.Signature.NodeConstraintsDigest && p.UnreadyReason == input.UnreadyReason:
		// A metadata change must not requeue p, which would cancel its nomination or reservation.
		c.applyPodMetadata(p, input)
	default:
		c.DequeueOrUnassignPod(p)
		c.applyPodResources(p, input)
		if input.Node != "" {
			c.AddBoundPod(p)
		} else {
			c.EnqueuePodIfReady(p)
		}
	}
}

// applyPodResources applies input to p, including NodeResources and Charge. p must not be counted in any
// usage total.
func (c *Cache) applyPodResources(p *Pod, input *model.Pod) {
	p.NodeResources, p.HasSharedClaimDeduction = c.ResourceTable.InternRequest(input.Request), false
	p.Charge = p.NodeResources
	if len(input.Devices) > 0 {
		p.Charge = c.ResourceTable.InternRequest(input.Charge())
	}
	p.baseCharge = nil
	p.updatePoolCharge()
	c.applyPodMetadata(p, input)
}

// applyPodMetadata applies the parts of input that no usage total depends on.
func (c *Cache) applyPodMetadata(p *Pod, input *model.Pod) {
	if p.State == PodStatePending && (p.Signature != input.Signature || !maps.Equal(p.Labels, input.Labels)) {
		c.emitEvent(Event{Kind: PodChanged, Pod: p})
		c.emitEvent(Event{Kind: AppChanged, App: p.App})
	}
	p.Pod, p.IsUnevictable = input, p.IsUnevictable || input.UsesOtherScheduler || input.RequiredNode != ""
	c.InvalidatePodView(p)
	c.updateVictimHeap(p)
	c.updateRunTime(p, false)
}

// IsResizedBy reports whether input changes the NodeResources or Charge of p, or whether it is Permanent.
func (p *Pod) IsResizedBy(input *model.Pod) bool {
	return !maps.Equal(p.Request, input.Request) || !maps.Equal(p.Devices, input.Devices) ||
		p.IsPermanent != input.IsPermanent || p.HasSharedClaimDeduction && input.Node != ""
}

// resizePod changes the charge of the placed pod p without checking limits. Its claims stay
// reserved in Constraints.
func (c *Cache) resizePod(p *Pod, input *model.Pod) {
	c.mutateAccountedPod(p, func() { c.applyPodResources(p, input) })
	c.RecordChange(p.NewChange(model.PodChargeChanged))
	c.handleUsageRelease(p, p.AssignedNode)
	if p.NeverTerminates() || p.IsLongRunning {
		c.invalidateAffectedReservations(p)
	}
	c.handleUsageIncrease(p)
}

// AddPodToApp adds p to a, in state PodStateUnready.
func (c *Cache) AddPodToApp(p *Pod, a *App) {
	p.App, p.State, p.Reason = a, PodStateUnready, nil
	a.Pods.SetMembership(p, true)
	a.SubmittedAt = collections.EarliestTime(a.SubmittedAt, p.CreatedAt)
	a.updateMemberCount(p, 1)
	p.Priority = a.Queue.computeEffectivePriority(p)
	c.podPriorityCounts.addCount(p.Priority, 1)
	c.updateVictimHeap(p)
}

// EnqueuePodIfReady enqueues the unassigned pod p, unless it has an UnreadyReason, which then becomes
// its pending reason.
func (c *Cache) EnqueuePodIfReady(p *Pod) {
	if p.UnreadyReason == "" {
		c.EnqueuePod(p)
		c.RecordChange(p.NewChange(model.PodQueued))
	} else {
		c.SetPendingReason(p, &model.Reason{Cause: model.CauseWaitingForClaim, Detail: p.UnreadyReason})
		c.RefreshApp(p.App)
	}
}

// EnqueuePod adds p to the scheduling queue, in state PodStatePending.
func (c *Cache) EnqueuePod(p *Pod) {
	if p.HasSharedClaimDeduction {
		c.applyPodResources(p, p.Pod)
	}
	p.BackfillTimeLimit, p.WasBackfilledOnPrediction = 0, false
	c.updateRunTime(p, true)
	c.recordDriver(p)
	c.addPendingUsage(p, 1)
	p.State = PodStatePending
	c.RefreshApp(p.App)
}

func (c *Cache) addPendingUsage(p *Pod, sign int) {
	a := p.App
	a.PendingResources.Add(p.BaseCharge(), sign)
	hadPendingPods := a.HasPendingPods()
	a.pendingPriorities.addCount(p.Priority, sign)
	a.Queue.pendingPriorities.addCount(p.Priority, sign)
	if a.HasGeneratedID {
		a.pendingCreationTimes.addCount(p.CreatedAt.Unix(), sign)
	}
	for q := a.Queue; q != nil; q = q.Parent {
		q.PendingResources.Add(p.BaseCharge(), sign)
		q.PendingPodCount += sign
		if a.HasPendingPods() != hadPendingPods {
			q.PendingAppCount += sign
		}
	}
	c.InvalidatePodView(p)
	c.emitEvent(Event{Kind: PodChanged, Pod: p})
}

// setPodState moves p to state, which must not be PodStatePending. If p is pending, it is dequeued and its
// reservation is removed.
func (c *Cache) setPodState(p *Pod, state PodState) {
	if p.State == PodStatePending {
		c.RemoveReservation(p.Reservation)
		c.addPendingUsage(p, -1)
	}
	if p.State == PodStateNominated || state == PodStateNominated {
		c.mutateAccountedPod(p, func() { p.State = state })
	}
	p.State = state
	if state == PodStateNominated {
		c.DisarmTimer(&p.overdueTimer)
		c.updateRunTime(p, false)
	}
	c.InvalidatePodView(p)
	c.updateVictimHeap(p)
}

// CommitPlacement moves p, which a Tx has assigned to a node, to PodStatePlaced.
func (c *Cache) CommitPlacement(p *Pod) {
	c.RecordChange(p.NewChange(model.PodPlaced))
	p.StateChangedAt, p.Reason, p.App.HasRun = c.Now, nil, true
	if p.Reservation != nil || p.Group != nil {
		p.App.DelayedSince = time.Time{}
	}
	if c.BoundedRunTimePodCount > 0 {
		c.recordBackfill(p)
	}
	c.setPodState(p, PodStatePlaced)
	p.StartedAt = ToUnixNanos(c.Now)
	c.updateRunTime(p, true)
	c.handlePodAssigned(p)
	c.RefreshApp(p.App)
}

// AddBoundPod charges p, which is already bound, to its node and accounts without checking limits.
func (c *Cache) AddBoundPod(p *Pod) {
	p.State, p.StateChangedAt, p.Reason = PodStatePlaced, c.Now, nil
	p.StartedAt = ToUnixNanos(collections.EarliestTime(p.BoundAt, c.Now))
	c.assignPod(p, c.getOrCreateNode(p.Node))
	if p.App != nil {
		c.setLenders(p, p.RecordedLenders)
	}
	c.updateRunTime(p, true)
	c.RecordChange(p.NewChange(model.PodFoundBound))
	if p.App != nil && !p.IsPlaceholder {
		p.App.HasRun = true
	}
	c.updateVictimHeap(p)
	c.handlePodAssigned(p)
	c.handleUsageIncrease(p)
	if p.IsTerminating || p.IsReleasing {
		c.MarkPodReleasing(p, model.PodReleased)
	}
}

func (c *Cache) handlePodAssigned(p *Pod) {
	c.emitEvent(Event{Kind: PodAssigned, Pod: p, Node: p.AssignedNode})
	if c.advanceGenerations(p) {
		c.invalidateAffectedReservations(p)
	}
}

// advanceGenerations increments NodeGeneration or LongRunningGeneration if p, which has been
// assigned or released, may run indefinitely. It reports whether p may.
func (c *Cache) advanceGenerations(p *Pod) bool {
	if p.NeverTerminates() {
		c.NodeGeneration++
	} else if p.IsLongRunning {
		c.LongRunningGeneration++
	}
	return p.NeverTerminates() || p.IsLongRunning
}

// NeverTerminates reports whether the scheduler must assume that p keeps its resources
// indefinitely.
func (p *Pod) NeverTerminates() bool { return p.IsPermanent || p.IsTerminationOverdue }

// handleUsageIncrease emits the events for usage of p that was added without a limit check.
func (c *Cache) handleUsageIncrease(p *Pod) {
	c.Epoch++
	if p.App != nil {
		c.emitEvent(Event{Kind: UsageChanged, Queue: p.App.Queue})
		c.RefreshApp(p.App)
	}
}

// MarkPodReleasing sets IsReleasing on the placed pod p. terminationKind is recorded in the journal
// when p is removed from its node.
func (c *Cache) MarkPodReleasing(p *Pod, terminationKind model.ChangeKind) {
	c.runTimeLimitEnforcer.CancelExpiry(p)
	if p.IsTerminating && !p.IsTerminationOverdue && !p.DeletionTimestamp.IsZero() {
		c.emitEvent(Event{Kind: PodEndTimeChanged, Pod: p, Node: p.AssignedNode})
		c.ArmTimer(&p.overdueTimer, p.DeletionTimestamp.Add(TerminationOverdueDelay), func() { c.markTerminationOverdue(p) })
	}
	if p.IsReleasing {
		return
	}
	p.IsReleasing, p.TerminationKind = true, terminationKind
	c.setAssumedReleasing(p, true)
	c.InvalidatePodView(p)
	c.updateVictimHeap(p)
	c.Epoch++
	if p.App != nil {
		c.emitQuotaFreed(p.App.Accounts)
		c.RefreshApp(p.App)
	}
}

func (c *Cache) markTerminationOverdue(p *Pod) {
	c.mutateAccountedPod(p, func() { p.IsTerminationOverdue, p.IsUnevictable = true, true })
	p.updateEvictablePriority()
	c.NodeGeneration++
	c.invalidateAffectedReservations(p)
	c.emitEvent(Event{Kind: PodTerminationOverdue, Pod: p})
	c.handleUsageIncrease(p)
}

// SetUnapprovedResources sets p.UnapprovedResources.
func (c *Cache) SetUnapprovedResources(p *Pod, amounts resource.Amounts) {
	if len(amounts)+len(p.UnapprovedResources) > 0 {
		c.mutateAccountedPod(p, func() { p.UnapprovedResources = amounts })
	}
}

// SetLimitCheckResult sets p.LimitCheckResult.
func (c *Cache) SetLimitCheckResult(p *Pod, result LimitCheckResult) { p.LimitCheckResult = result }

// MarkUnadmitted records that p, which is in no application, waits for another admission attempt.
func (p *Pod) MarkUnadmitted() { p.State = PodStateUnadmitted }

// RecordExit records how p terminated, for the run history.
func (p *Pod) RecordExit(exit model.ExitStatus) { p.ExitStatus = exit }

// RecordBindFailure counts a failed bind, and delays the next attempt until backoffUntil.
func (p *Pod) RecordBindFailure(message string, backoffUntil time.Time) {
	p.FailedBindCount++
	p.LastBindError, p.BackoffUntil = message, backoffUntil
}

// RecordPreemption records that pods were evicted for p, which prevents it from preempting again.
func (p *Pod) RecordPreemption() { p.HasPreempted = true }

// AllowPreemptionAgain reverts RecordPreemption.
func (p *Pod) AllowPreemptionAgain() { p.HasPreempted = false }

// CancelEviction reverts MarkPodReleasing, and excludes p from all later evictions.
func (c *Cache) CancelEviction(p *Pod) {
	p.IsReleasing, p.IsUnevictable, p.IsUndeletable, p.TerminationKind = false, true, true, model.PodReleased
	c.setAssumedReleasing(p, false)
	p.updateEvictablePriority()
	c.InvalidatePodView(p)
	c.handleUsageIncrease(p)
}

// DetachPod removes p from the scheduling queue, its node and its application. It stays in c.Pods
// until DeletePod.
func (c *Cache) DetachPod(p *Pod) {
	c.DequeueOrUnassignPod(p)
	c.RemoveReservation(p.Reservation)
	c.DisarmTimer(&p.overdueTimer)
	p.State = PodStateDetached
	if a := p.App; a != nil {
		a.Pods.SetMembership(p, false)
		a.updateMemberCount(p, -1)
		c.podPriorityCounts.addCount(p.Priority, -1)
		p.App, p.Group = nil, nil
		c.RefreshApp(a)
	}
}

// DequeueOrUnassignPod removes p from the scheduling queue or from its node, and leaves it PodStateUnready.
func (c *Cache) DequeueOrUnassignPod(p *Pod) {
	if p.State == PodStateNominated {
		c.RemoveReservation(p.Reservation)
	}
	switch p.State {
	case PodStatePending:
		c.setPodState(p, PodStateUnready)
		c.RecordChange(p.NewChange(model.PodDequeued))
	case PodStatePlaced:
		if !p.AssignedNode.Exists() && p.TerminationKind == model.PodReleased {
			p.TerminationKind = model.PodNodeRemoved
		}
		c.RecordChange(p.NewChange(p.TerminationKind))
		c.RemovePodFromNode(p)
		c.recordRunTime(p)
	}
}

// RemovePodFromNode removes p from its node, outside any Tx, and leaves it PodStateUnready.
func (c *Cache) RemovePodFromNode(p *Pod) {
	n := p.AssignedNode
	c.setPodState(p, PodStateUnready)
	c.unassignPod(p)
	c.setLenders(p, nil)
	c.DisarmTimer(&p.overdueTimer)
	c.updateRunTime(p, false)
	c.emitEvent(Event{Kind: PodUnassigned, Pod: p, Node: n})
	c.handleUsageRelease(p, n)
	for _, res := range collections.DrainSlice(&p.BlockedNominations) {
		delete(res.pendingVictims, p)
		if len(res.pendingVictims) == 0 {
			c.emitEvent(Event{Kind: NominationReady, Reservation: res})
		}
	}
}

func (c *Cache) handleUsageRelease(p *Pod, n *Node) {
	c.advanceGenerations(p)
	c.emitNodeResourcesFreed(n)
	if p.App == nil {
		return
	}
	for _, acc := range p.App.Accounts {
		acc.ReleaseCount++
	}
	c.emitQuotaFreed(p.App.Accounts)
	c.emitEvent(Event{Kind: UsageChanged, Queue: p.App.Queue})
}

func (c *Cache) emitQuotaFreed(accounts []*Account) {
	for _, acc := range accounts {
		if len(acc.MaxResources) > 0 || acc.MaxApps > 0 || len(acc.Queue.GuaranteedResources) > 0 {
			c.emitEvent(Event{Kind: QuotaFreed, Account: acc})
		}
	}
}

// InvalidatePodView marks the cached views of p, its application and its node as stale.
func (c *Cache) InvalidatePodView(p *Pod) {
	p.Version = c.nextSequenceNumber()
	if p.App != nil {
		p.App.Version = p.Version
	}
	if p.AssignedNode != nil {
		p.AssignedNode.Version = p.Version
	}
}

// SetPendingReason sets p.Reason and adds the decision that publishes it, unless the current
// reason is equivalent.
func (c *Cache) SetPendingReason(p *Pod, reason *model.Reason) {
	if reason.IsEquivalent(p.Reason) || c.Options.DisableDiagnosis && p.App != nil {
		return
	}
	p.Reason, p.ReasonSince = reason, c.Now
	c.InvalidatePodView(p)
	c.AddDecision(model.SetPendingReason{Pod: p.PodRef, Reason: reason})
	if p.App != nil {
		change := p.NewChange(model.PodBlocked)
		change.Reason = reason
		c.RecordChange(change)
	}
}

// NewChange returns a journal entry of the given kind about p.
func (p *Pod) NewChange(kind model.ChangeKind) model.Change {
	change := p.App.newChange(kind)
	change.Pod, change.PodStateChangedAt = p.Pod, p.StateChangedAt
	if p.AssignedNode != nil {
		change.Node = p.AssignedNode.Name
		if p.AssignedNode.Pool != nil {
			change.Pool = p.AssignedNode.Pool.Name
		}
	}
	return change
}
