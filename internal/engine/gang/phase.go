package gang

import (
	"fmt"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// phaseEvent is an input of the gang state machine. See listPhaseTransitions.
type phaseEvent uint8

const (
	eventMembersPlaced            phaseEvent = iota // all required members have been placed
	eventMemberFoundBound                           // a member is observed already bound to a node
	eventVictimsSelected                            // the required members are nominated, pending their victims' termination
	eventNominationCancelled                        // that nomination has been cancelled
	eventTimeout                                    // Gang.Deadline has expired
	eventPlaceholderRejected                        // the API server has rejected a placeholder
	eventInvalidDeclaration                         // the declaration has an InvalidReason
	eventMemberExceedsPlaceholder                   // a member requests more than its task group's placeholders
	eventAllMembersSucceeded                        // all required members have succeeded
	eventAppClosed                                  // the gang's application has been closed
)

// phaseTransition is a row of the state machine's table. An empty style matches every style, and action
// may be nil.
type phaseTransition struct {
	fromPhase model.GangPhase
	event     phaseEvent
	style     policy.GangStyle
	toPhase   model.GangPhase
	action    func(*Manager, *cache.Gang)
}

// listPhaseTransitions returns the state machine's table, in which the first matching row applies.
// There is no transition for a new run: once IsRunFinished is true, StartRun replaces the gang.
func listPhaseTransitions() []phaseTransition {
	const (
		waiting, preempting, started = model.GangWaiting, model.GangPreempting, model.GangStarted
		dissolved, finished          = model.GangDissolved, model.GangFinished
	)
	return []phaseTransition{
		{waiting, eventMembersPlaced, "", started, (*Manager).recordGangStart},
		{waiting, eventMemberFoundBound, "", started, nil},
		{waiting, eventVictimsSelected, "", preempting, nil},
		{waiting, eventTimeout, policy.GangStyleSoft, dissolved, (*Manager).schedulePodsIndividually},
		{waiting, eventTimeout, policy.GangStyleHard, dissolved, (*Manager).failGang},
		{waiting, eventTimeout, policy.GangStyleWait, waiting, (*Manager).deleteBoundPlaceholders},
		{waiting, eventPlaceholderRejected, policy.GangStyleSoft, dissolved, (*Manager).stopTimeout},
		{waiting, eventPlaceholderRejected, "", waiting, (*Manager).backOffPlaceholderCreation},
		{waiting, eventInvalidDeclaration, policy.GangStyleSoft, dissolved, nil},
		{waiting, eventAllMembersSucceeded, "", finished, nil},
		{waiting, eventAppClosed, "", dissolved, nil},
		{preempting, eventMembersPlaced, "", started, (*Manager).recordGangStart},
		{preempting, eventNominationCancelled, "", waiting, nil},
		{preempting, eventTimeout, "", preempting, (*Manager).extendTimeout},
		{started, eventTimeout, "", started, (*Manager).markGangTimedOut},
		{started, eventMemberExceedsPlaceholder, "", waiting, (*Manager).restartGang},
		{started, eventAllMembersSucceeded, "", finished, nil},
		{started, eventAppClosed, "", finished, nil},
	}
}

// applyPhaseEvent applies the first transition that matches event and g, if any. All phase
// transitions go through it.
func (m *Manager) applyPhaseEvent(g *cache.Gang, event phaseEvent) {
	for _, t := range listPhaseTransitions() {
		if t.fromPhase != g.Phase || t.event != event || t.style != "" && t.style != g.Style {
			continue
		}
		if t.toPhase != g.Phase {
			m.cache.SetGangPhase(g, t.toPhase)
			if !g.IsPending() {
				m.clearExpectations(g)
				m.restoreCharges(g)
			}
		}
		if t.action != nil {
			t.action(m, g)
		}
		return
	}
}

// MarkGangStarted records that all required members of g have been placed.
func (m *Manager) MarkGangStarted(g *cache.Gang) { m.applyPhaseEvent(g, eventMembersPlaced) }

// MarkGangPreempting records that all required members of g are nominated to nodes.
func (m *Manager) MarkGangPreempting(g *cache.Gang) { m.applyPhaseEvent(g, eventVictimsSelected) }

// recordGangStart records the start of g and its Events. It starts the timeout, if it is not
// running, so that unused placeholders are eventually deleted.
func (m *Manager) recordGangStart(g *cache.Gang) {
	a := g.App
	if !g.Deadline.IsArmed() {
		m.startTimeout(g, m.cache.Now)
	}
	a.RecordStart()
	if hasAssignedPlaceholders(g) {
		m.recordEvent(a.Originator, false, "PlaceholderAllocated",
			"Placeholders keep room for the members of application %s that do not exist yet.", a.ID)
	}
	m.recordEvent(a.Originator, false, "GangReservationComplete",
		"Found room for all %d members of application %s.", g.Size(), a.ID)
	m.cache.RefreshApp(a)
}

func (m *Manager) startTimeout(g *cache.Gang, startedAt time.Time) {
	m.cache.ArmTimer(&g.Deadline, startedAt.Add(g.Timeout), func() { m.applyPhaseEvent(g, eventTimeout) })
	m.cache.InvalidateAppView(g.App)
}

func (m *Manager) stopTimeout(g *cache.Gang) {
	m.cache.DisarmTimer(&g.Deadline)
	m.cache.InvalidateAppView(g.App)
}

// restartGang stops the timeout of g, and cancels the nominations of members that are replacing
// placeholders. Binding those members would start only part of the gang.
func (m *Manager) restartGang(g *cache.Gang) {
	for _, p := range g.App.ListPodsInState(cache.PodStateNominated) {
		m.cache.RemoveReservation(p.Reservation)
	}
	m.stopTimeout(g)
}

// extendTimeout moves the deadline of a preempting gang to 30 seconds from now, so that the gang
// can still start after victims have been evicted for it.
func (m *Manager) extendTimeout(g *cache.Gang) {
	const extension = 30 * time.Second
	m.startTimeout(g, m.cache.Now.Add(extension-g.Timeout))
}

func (m *Manager) markGangTimedOut(g *cache.Gang) {
	m.getRunState(g).hasTimedOut = true
	m.cache.RefreshApp(g.App)
}

// deleteBoundPlaceholders deletes the placeholders of the waiting gang g that are on nodes. They
// were bound in an earlier run.
func (m *Manager) deleteBoundPlaceholders(g *cache.Gang) {
	m.deletePlaceholders(g.App, func(p *cache.Pod) bool { return p.AssignedNode != nil })
}

func formatTimeoutMessage(g *cache.Gang) string {
	return fmt.Sprintf("the gang of application %s did not find room for all %d members within %s", g.App.ID, g.Size(), g.Timeout)
}

// schedulePodsIndividually handles the timeout of a Soft gang, whose pods are then scheduled
// independently.
func (m *Manager) schedulePodsIndividually(g *cache.Gang) {
	g.RecordFailure(formatTimeoutMessage(g))
	m.recordEvent(g.App.Originator, true, "PlaceholderTimeOut",
		"The pods are now scheduled one by one, because %s.", g.FailureMessage)
	if g.App.State == model.AppAccepted {
		m.cache.SetAppState(g.App, model.AppResuming)
	}
	m.markGangTimedOut(g)
}

// failGang handles the timeout of a Hard gang: it fails the application and its Pending and
// Unready pods.
func (m *Manager) failGang(g *cache.Gang) {
	a := g.App
	g.RecordFailure(formatTimeoutMessage(g))
	m.recordEvent(a.Originator, true, "GangSchedulingFailed", "The gang is Hard, and %s.", g.FailureMessage)
	m.cache.FailApp(a, g.FailureMessage)
	for _, p := range slices.Concat(a.ListPodsInState(cache.PodStatePending), a.ListPodsInState(cache.PodStateUnready)) {
		if !p.IsPlaceholder {
			m.cache.AddDecision(model.FailPod{Pod: p.PodRef, InputPod: p.Pod, Reason: model.ReasonGangTimeout, Message: a.FailureMessage})
			m.cache.DetachPod(p)
		}
	}
	m.markGangTimedOut(g)
}
