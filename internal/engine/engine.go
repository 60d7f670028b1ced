// Package engine assigns pods to nodes, and reports why the other pods are pending.
//
// It is a deterministic state machine without goroutines, locks, clock or I/O.
// The caller supplies cluster updates and the time (inputs.go), and Engine.Schedule
// runs scheduling cycles (cycle.go) and returns the decisions.
// docs/architecture.md describes the subpackages.
package engine

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/admit"
	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/diagnosis"
	"github.com/narwhal-scheduler/narwhal/internal/engine/gang"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/pending"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/preemption"
	"github.com/narwhal-scheduler/narwhal/internal/engine/timelimit"
	"github.com/narwhal-scheduler/narwhal/internal/engine/view"
)

// maxWorkUnitsPerCall bounds the work units of one call to Schedule, so that the event loop can process
// updates and queries in between.
const maxWorkUnitsPerCall = 100_000

// Engine holds the complete scheduling state. It is not safe for concurrent use.
type Engine struct {
	cache               *cache.Cache
	placer              *placement.Placer
	gangManager         *gang.Manager
	preemptionEvaluator *preemption.Evaluator
	schedulingQueue     *pending.SchedulingQueue
	explainer           *diagnosis.Explainer
	viewBuilder         *view.Builder
	admitter            *admit.Admitter
	timeLimitEnforcer   *timelimit.Enforcer
	nominations         nominationTracker

	otherSchedulerPendingPods []*otherSchedulerPendingPod // sorted by compareOtherSchedulerPods
	terminationOverduePods    []*cache.Pod
	podsAwaitingLimitCheck    []*cache.Pod
	deletionBackoffs          map[model.UID]*deletionBackoff // by model.Pod.Owner

	remainingBindCount int
	// mustFlushBinds makes Schedule return early. Until a pod's Bind decision has been returned,
	// Constraints would release the pod's claims if a transaction unassigned it.
	mustFlushBinds bool
}

// New returns an engine without nodes or pods. To recover after a restart, add all nodes, then all
// pods in the order of model.NewRecoveryComparator, before the first call to Schedule.
func New(now time.Time, partition *policy.Partition, options model.Options, constraints model.Constraints) *Engine {
	state := cache.New(now, partition, options, constraints)
	e := &Engine{cache: state, placer: placement.New(state), viewBuilder: view.New(state)}
	e.nominations.quotaWaitersByAccount = map[*cache.Account][]*cache.Reservation{}
	e.gangManager = gang.New(state, e.placer)
	e.preemptionEvaluator = preemption.New(state, e.placer)
	e.schedulingQueue = pending.New(state, e.placer, e.mayBecomeSchedulable)
	e.explainer = diagnosis.New(state, e.placer, e.gangManager, e.preemptionEvaluator, e.schedulingQueue)
	e.admitter = admit.New(state, e.gangManager, e.viewBuilder)
	e.timeLimitEnforcer = timelimit.New(state)
	state.SetRunTimeLimitEnforcer(e.timeLimitEnforcer)
	e.SetPolicy(partition)
	return e
}

func (e *Engine) mayBecomeSchedulable(
	key *placement.WaitKey, requirement *placement.Requirement, info *cache.RequestInfo, freed *placement.FreedResources,
) bool {
	if key.Kind == placement.WaitForGuarantee || key.Kind == placement.WaitForVictims {
		return e.preemptionEvaluator.MayBecomeSchedulable(key, requirement, info)
	}
	return e.placer.MayBecomeSchedulable(key, requirement, info, freed)
}

// Schedule places pending pods and returns the decisions and changes since the last call. It stops
// when it has bound maxBinds pods, nothing more fits, maxWorkUnitsPerCall is exceeded or mustFlushBinds
// is set. A gang is never split, so the number of binds can exceed maxBinds.
func (e *Engine) Schedule(maxBinds int) model.ScheduleOutput {
	state := e.cache
	state.ResetWorkUnits()
	e.mustFlushBinds, e.remainingBindCount = false, maxBinds
	for state.FireNextDueTimer(state.Now) {
		e.dispatchEvents()
	}
	e.releaseOverduePods()
	e.enforceResourceLimits()
	e.viewBuilder.ExpireTerminatedApps()
	hasMore := true
	for e.reconcileState(); !e.mustFlushBinds; e.reconcileState() {
		c := e.schedulingQueue.NextClass()
		hasMore = c != nil
		if !hasMore || e.remainingBindCount <= 0 || state.WorkUnits > maxWorkUnitsPerCall {
			e.explainer.RunDiagnosisRound()
			break
		}
		state.AddWorkUnits(10)
		e.scheduleClass(c)
	}
	e.dispatchEvents()
	out := state.TakeOutput()
	out.HasMoreWork, out.NextDeadline = hasMore, state.NextDeadline()
	return out
}

// reconcileState runs the updates that are deferred until a batch of inputs is complete: derived state,
// gangs and nominations.
func (e *Engine) reconcileState() {
	e.cache.RefreshDerivedState()
	for {
		e.dispatchEvents()
		a := e.gangManager.ReconcileNextApp()
		if a != nil {
			e.admitter.ReconcileApp(a)
		} else if !e.processNominations() {
			return
		}
	}
}

// dispatchEvents delivers the cache's events to the scheduling queue, the gang manager and the
// engine, until none is left.
func (e *Engine) dispatchEvents() {
	for hasMore := true; hasMore; hasMore = e.admitter.ReadmitDetachedPods() {
		for event, ok := e.cache.NextEvent(); ok; event, ok = e.cache.NextEvent() {
			e.schedulingQueue.HandleEvent(event)
			e.gangManager.HandleEvent(event)
			e.handleEvent(event)
		}
	}
}

func (e *Engine) handleEvent(event cache.Event) {
	e.nominations.handleEvent(event)
	switch event.Kind {
	case cache.AppChanged:
		if len(event.App.Pods.Items) == 0 {
			e.admitter.ReconcileApp(event.App)
		}
	case cache.UsageChanged:
		e.preemptionEvaluator.UpdateOverQuotaTimers(event.Queue)
	case cache.NodeResourcesFreed:
		e.cache.DeleteNodeIfUnused(event.Node)
	case cache.PodAssigned:
		e.placer.RecheckExclusiveReservations(event.Pod)
	case cache.PodTerminationOverdue:
		e.cancelNominationsBlockedBy(event.Pod)
		if event.Pod.App != nil {
			e.terminationOverduePods = append(e.terminationOverduePods, event.Pod)
		}
	case cache.PodUnassigned, cache.NodeChanged:
		e.reserveForOtherSchedulerPods(event.Node)
	}
}

// SetStepTimer sets the timer that measures the duration of the engine's steps.
func (e *Engine) SetStepTimer(s model.StepTimer) { e.cache.SetStepTimer(s) }
