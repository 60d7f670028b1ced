// Package diagnosis explains why pods are pending and estimates when they will start. It must not
// affect scheduling decisions.
//
// Start at Explainer.RunDiagnosisRound (diagnosis.go), which publishes pending reasons. PendingStatus,
// EstimateStart and BuildTimeline serve queries.
package diagnosis

import (
	"fmt"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/gang"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/pending"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/preemption"
)

// Pending reasons are computed in periodic rounds, separately from scheduling attempts, so that
// the cost of diagnosis is proportional to elapsed time rather than to the number of attempts.
const (
	minRoundInterval = 100 * time.Millisecond
	// maxWorkUnitsPerRound bounds the work units that one round spends on node diagnoses.
	maxWorkUnitsPerRound = 100_000
	// delayPerWorkUnit is the delay before the next round for each work unit of the last one. It
	// limits diagnosis to a few percent of the engine's time.
	delayPerWorkUnit = 2 * time.Microsecond
	// messageUpdateDelayPerPod, multiplied by the size of a class, is the minimum interval between
	// updates of its node failure message. Each update costs one API write per pod.
	messageUpdateDelayPerPod = 20 * time.Millisecond
)

// Explainer computes pending reasons, pending statuses, start time estimates and timelines.
type Explainer struct {
	cache               *cache.Cache
	placer              *placement.Placer
	gangManager         *gang.Manager
	preemptionEvaluator *preemption.Evaluator
	schedulingQueue     *pending.SchedulingQueue
	publishedReasons    collections.PagedArray[publishedReason]

	// epoch and failedAttemptCount are the values of Cache.Epoch and
	// SchedulingQueue.FailedAttemptCount in the last round. needsRound forces another round even
	// if both are unchanged, because the last one deferred some work.
	epoch, failedAttemptCount uint64
	needsRound                bool
	nextRoundAt               time.Time
	roundTimer                collections.Timer
}

// publishedReason is the pending reason that was last set on the pods of a class.
type publishedReason struct {
	class  *pending.EquivalenceClass
	reason *model.Reason
	// enqueueCount is the value of class.EnqueueCount when reason was set on all of its pods.
	enqueueCount uint64
	nextUpdateAt time.Time

	// diagnosis caches the result of the node diagnosis. It is valid while class.BlockedSequenceNumber equals
	// blockedSequenceNumber and Cache.NodeGeneration equals nodeGeneration.
	diagnosis                             *model.Reason
	blockedSequenceNumber, nodeGeneration uint64
}

// New returns an Explainer.
func New(
	state *cache.Cache, placer *placement.Placer, gangs *gang.Manager,
	evaluator *preemption.Evaluator, queue *pending.SchedulingQueue,
) *Explainer {
	return &Explainer{cache: state, placer: placer, gangManager: gangs, preemptionEvaluator: evaluator, schedulingQueue: queue}
}

func (x *Explainer) getPublishedReason(c *pending.EquivalenceClass) *publishedReason {
	published := x.publishedReasons.At(c.Index)
	if published.class != c {
		*published = publishedReason{class: c}
	}
	return published
}

// RunDiagnosisRound sets the pending reason of the pods of each unschedulable class. It does nothing if no
// state has changed since the last round. Before nextRoundAt, it only arms a timer.
func (x *Explainer) RunDiagnosisRound() {
	state := x.cache
	if state.Options.DisableDiagnosis || len(x.schedulingQueue.Classes.Items) == 0 {
		return
	}
	isUpToDate := !x.needsRound && x.epoch == state.Epoch && x.failedAttemptCount == x.schedulingQueue.FailedAttemptCount
	if isUpToDate {
		return
	}
	if x.nextRoundAt.After(state.Now) {
		x.scheduleRound(x.nextRoundAt)
		return
	}
	x.needsRound, x.epoch, x.failedAttemptCount = false, state.Epoch, x.schedulingQueue.FailedAttemptCount
	state.ResetWorkUnits()
	var quotaLimitedClasses []*pending.EquivalenceClass
	for _, c := range x.schedulingQueue.Classes.Items {
		if c.BlockedSequenceNumber == 0 {
			continue
		}
		state.AddWorkUnits(1)
		published := x.getPublishedReason(c)
		reason := x.debounceReason(published, x.computeClassReason(c))
		switch {
		case reason == nil:
		case reason.Cause == model.CauseUnschedulable && mayReachAccountLimit(c.FirstPod().App):
			published.reason, published.enqueueCount = reason, 0
			quotaLimitedClasses = append(quotaLimitedClasses, c)
		case published.enqueueCount != c.EnqueueCount || !reason.IsEquivalent(published.reason):
			published.reason, published.enqueueCount = reason, c.EnqueueCount
			x.publishClassReason(c, reason)
		}
	}
	x.publishDemandReasons(quotaLimitedClasses)
	x.nextRoundAt = state.Now.Add(max(minRoundInterval, time.Duration(state.WorkUnits)*delayPerWorkUnit))
	if x.needsRound {
		x.scheduleRound(x.nextRoundAt)
	}
}

func (x *Explainer) scheduleRound(deadline time.Time) {
	if !x.roundTimer.IsArmed() || deadline.Before(x.roundTimer.Deadline) {
		x.cache.ArmTimer(&x.roundTimer, deadline, func() { x.needsRound = true })
	}
}

// debounceReason returns the previously published reason until published.nextUpdateAt if both
// reasons are node failures with the same Cause and NeverFits. The per-node failures change
// constantly in a busy cluster. Otherwise it returns reason.
func (x *Explainer) debounceReason(published *publishedReason, reason *model.Reason) *model.Reason {
	old := published.reason
	if reason == nil || reason.IsEquivalent(old) {
		return reason
	}
	isMinorChange := old != nil && old.Nodes != nil && reason.Nodes != nil &&
		old.Cause == reason.Cause && old.NeverFits == reason.NeverFits
	if isMinorChange && published.nextUpdateAt.After(x.cache.Now) {
		x.scheduleRound(published.nextUpdateAt)
		return old
	}
	published.nextUpdateAt = x.cache.Now.Add(time.Duration(published.class.PodCount) * messageUpdateDelayPerPod)
	return reason
}

// publishClassReason sets reason on the pods of c. For a gang, only the members in its request get
// the cause Unschedulable, so that autoscalers add nodes for those members only.
func (x *Explainer) publishClassReason(c *pending.EquivalenceClass, reason *model.Reason) {
	x.cache.AddWorkUnits(c.PodCount)
	optionalMemberReason, isRequired := reason, map[*cache.Pod]bool{}
	if c.Gang != nil && reason.Cause == model.CauseUnschedulable {
		optionalMemberReason = &model.Reason{
			Cause:  model.CauseWaitingForGang,
			Detail: fmt.Sprintf("The pod waits for its application's gang of %d to start.", c.Gang.Size()),
		}
		for _, p := range x.gangManager.RefreshRequest(c.Gang).Pods {
			isRequired[p] = true
		}
	}
	for p := range c.Pods() {
		if isRequired[p] {
			x.cache.SetPendingReason(p, reason)
		} else {
			x.cache.SetPendingReason(p, optionalMemberReason)
		}
	}
}

// NewBindFailureReason returns the pending reason of p during its backoff after a failed bind.
func NewBindFailureReason(p *cache.Pod) *model.Reason {
	return &model.Reason{Cause: model.CauseBackingOff, Detail: "Binding failed and will be tried again: " + p.LastBindError}
}
