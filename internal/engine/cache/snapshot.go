package cache

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/prediction"
)

// PodSnapshot is the state of a Pod that its input does not determine.
type PodSnapshot struct {
	savedPodState
	// isUnevictable is outside savedPodState because Pod keeps it beside the other fields of the victim search.
	isUnevictable bool
	lenders       []model.LenderID
}

// Snapshot returns the state of p, for RestorePod in another cache.
func (p *Pod) Snapshot() PodSnapshot { return PodSnapshot{p.savedPodState, p.IsUnevictable, p.Lenders} }

// RestorePod applies saved to p. It must be called after p has been enqueued or
// added to its node, since both reset some of the saved fields.
func (c *Cache) RestorePod(p *Pod, saved *PodSnapshot) {
	p.savedPodState, p.IsUnevictable = saved.savedPodState, saved.isUnevictable
	if p.State == PodStatePlaced {
		c.setLenders(p, saved.lenders)
	}
	c.InvalidatePodView(p)
	c.updateVictimHeap(p)
	c.updateRunTime(p, false)
}

// AppSnapshot is the state of an App without its pods and its gang.
type AppSnapshot struct {
	ID             string
	SequenceNumber uint64

	declaredID, namespace           string
	originator                      model.PodRef
	user                            policy.User
	queuePath, placementRule, group string
	submittedAt                     time.Time
	hasGeneratedID                  bool
	isFailing                       bool
	savedState                      savedAppState
}

// Snapshot returns the state of a, for RestoreApp in another cache.
func (a *App) Snapshot() AppSnapshot {
	return AppSnapshot{
		ID: a.ID, SequenceNumber: a.sequenceNumber, declaredID: a.DeclaredID, namespace: a.Namespace, originator: a.Originator,
		user: a.User, queuePath: a.Queue.Path, placementRule: a.PlacementRule, group: a.Group, submittedAt: a.SubmittedAt,
		hasGeneratedID: a.HasGeneratedID, isFailing: a.State == model.AppFailing, savedState: a.savedAppState,
	}
}

// RestoreApp creates the application in snapshot, whose queue must exist, and calls
// addApp, which must pass it to AddApp. Applications must be restored in order of SequenceNumber.
func (c *Cache) RestoreApp(snapshot *AppSnapshot, addApp func(*App)) *App {
	submission := model.Submission{App: snapshot.declaredID, User: snapshot.user, HasGeneratedID: snapshot.hasGeneratedID}
	a := c.NewApp(&model.Pod{PodRef: snapshot.originator, CreatedAt: snapshot.submittedAt, Submission: submission})
	a.ID, a.Namespace, a.savedAppState = snapshot.ID, snapshot.namespace, snapshot.savedState
	a.AssignQueue(c.Queues[snapshot.queuePath], snapshot.placementRule, snapshot.group)
	addApp(a)
	// RefreshApp derives every other state from the pods.
	if snapshot.isFailing {
		c.SetAppState(a, model.AppFailing)
	}
	return a
}

// GangSnapshot is the state of a Gang without its members.
type GangSnapshot struct {
	Phase model.GangPhase
	// Deadline is when the gang times out, or zero.
	Deadline time.Time

	spec       *model.Gang
	savedState savedGangState
}

// Snapshot returns the state of g, for RestoreGang in another cache.
func (g *Gang) Snapshot() GangSnapshot {
	snapshot := GangSnapshot{Phase: g.Phase, spec: g.Gang, savedState: g.savedGangState}
	if g.Deadline.IsArmed() {
		snapshot.Deadline = g.Deadline.Deadline
	}
	return snapshot
}

// RestoreGang is NewGang for the gang in snapshot. The caller restores its phase and deadline.
func (c *Cache) RestoreGang(a *App, snapshot *GangSnapshot) *Gang {
	g := c.NewGang(a, a.Queue, snapshot.spec)
	g.savedGangState = snapshot.savedState
	// A gang that gains seniority in this cache must rank behind g.
	c.lastSequenceNumber = max(c.lastSequenceNumber, g.precedenceKey)
	return g
}

// RestoreRunHistory replaces RunHistory with a copy of history. It must be called before the first pod is added.
func (c *Cache) RestoreRunHistory(history *prediction.History) { c.RunHistory = history.Clone() }
