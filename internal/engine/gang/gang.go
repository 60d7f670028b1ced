// Package gang manages the phase and the placeholders of each gang. Until a gang starts, all its
// pods form one equivalence class, and its required members form one placement.Request. Each
// required member that does not exist gets an unbound placeholder pod. The pods are bound once
// every required member exists or has a placeholder, and one transaction has assigned them all to
// nodes. Start reading at listPhaseTransitions and Manager.RefreshRequest.
package gang

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Manager tracks the phase, task group membership and placeholders of all gangs.
type Manager struct {
	cache        *cache.Cache
	placer       *placement.Placer
	runStates    collections.PagedArray[runState] // indexed by App.Index
	dirtyApps    []*cache.App
	randomSource *rand.Rand // generates the suffixes of placeholder names
	succeededMembers
}

// runKey identifies one run of an application's gang. Pods carry no run identifier,
// so StartRun takes the key from the pod that starts the run.
type runKey struct {
	// owner is that pod's workload. Only succeeded members with the same owner count for the run.
	owner model.UID
	// createdAt is that pod's creation time. It separates the runs of pods without an owner.
	createdAt time.Time
}

// runState is the Manager's state for one run of a gang.
type runState struct {
	runKey runKey
	// request caches the result of RefreshRequest. MarkAppDirty resets it to nil.
	request *placement.Request
	// isDirty is true while the application is in Manager.dirtyApps.
	isDirty bool
	// hasPlacedMember is true once a member that is not a placeholder has been placed.
	hasPlacedMember bool
	// hasTimedOut is true once the gang's timeout has expired, unless the gang is still pending.
	// prunePlaceholders then deletes all its placeholders.
	hasTimedOut bool
	// memberCounts is the number of pods that selectTaskGroup has put in each named task group. It
	// is nil unless the gang has a IsCatchAll group.
	memberCounts map[*cache.TaskGroup]int
	placeholderExpectations
	controllerHistory
}

// New returns a Manager for c, which must not contain any gang yet.
func New(c *cache.Cache, placer *placement.Placer) *Manager {
	random := rand.New(rand.NewPCG(uint64(c.Now.UnixNano()), 0))
	return &Manager{cache: c, placer: placer, randomSource: random, succeededMembers: newSucceededMembers()}
}

func (m *Manager) getRunState(g *cache.Gang) *runState { return m.runStates.At(g.App.Index) }

// ValidateQuota returns an error if the total charge of the required members of g exceeds the
// maximum of leaf or of an ancestor, so that g could never start.
func (m *Manager) ValidateQuota(g *cache.Gang, leaf *cache.Queue) error {
	// A Wait gang stays pending instead. With WaitsForAllMembers, the requests of missing members
	// are only estimates.
	if g.Style == policy.GangStyleWait || g.WaitsForAllMembers {
		return nil
	}
	var total resource.Vector
	for _, group := range g.Groups {
		for range group.MinMember {
			total.Add(group.MissingMember.Charge, 1)
		}
	}
	for q := leaf; q != nil; q = q.Parent {
		if limit, exceeded := q.FindLimitBelowCharge(total.Amounts()); exceeded {
			name := m.cache.ResourceTable.Name(limit.ID)
			return fmt.Errorf(
				"the gang of user %s needs %s %s in all, more than the maximum of %s in queue %s: shrink the gang or raise the maximum",
				g.App.User.Name, name.FormatAmount(total.At(limit.ID)), name.KubernetesName(), name.FormatAmount(limit.Value), q.Path)
		}
	}
	return nil
}

// StartRun makes g the gang of its application and begins a new run, whose key comes from the pod
// first. The placeholders of an earlier run are kept only if the declaration is the same.
func (m *Manager) StartRun(g *cache.Gang, first *model.Pod) {
	a, s := g.App, m.getRunState(g)
	if a.Gang == nil {
		s.observePods(a, matchAnyPod)
	}
	s.observePod(first)
	m.replaceGang(a, g)
	*s = runState{runKey: runKey{first.Owner, first.CreatedAt}, isDirty: s.isDirty, controllerHistory: s.controllerHistory}
	m.assignTaskGroups(g)
}

// UpdateDeclaration applies the gang declaration of source to a. A nil declaration removes the
// gang. A changed declaration starts a new run if the gang is pending, and otherwise keeps the
// current run and phase.
func (m *Manager) UpdateDeclaration(a *cache.App, source *model.Pod) {
	old, declared := a.Gang, source.Submission.Gang
	switch {
	case declared == nil:
		m.replaceGang(a, nil)
	case old != nil && IsSameDeclaration(old.DeclaredSpec, declared):
	case old == nil || old.IsPending():
		m.StartRun(m.cache.NewGang(a, a.Queue, declared), source)
	default:
		g := m.cache.NewGang(a, a.Queue, declared)
		g.RestorePhase(old.Phase)
		m.replaceGang(a, g)
		m.assignTaskGroups(g)
	}
}

// replaceGang sets the gang of a to g, which may be nil. It deletes the previous gang's
// placeholders unless both have the same declaration.
func (m *Manager) replaceGang(a *cache.App, g *cache.Gang) {
	if old := a.Gang; old != nil {
		m.clearExpectations(old)
		if g == nil || !IsSameDeclaration(old.DeclaredSpec, g.DeclaredSpec) {
			m.deletePlaceholders(a, matchAnyPod)
		}
		m.restoreCharges(old)
		m.detachWorkloadRecord(old)
	}
	m.cache.SetGang(a, g)
}

// assignTaskGroups recomputes the task group of every pod of g's application, and applies the
// phase events that the declaration and the bound pods imply.
func (m *Manager) assignTaskGroups(g *cache.Gang) {
	s := m.getRunState(g)
	s.memberCounts = nil
	m.updateSucceededCounts(g)
	if g.InvalidReason != "" {
		m.applyPhaseEvent(g, eventInvalidDeclaration)
	}
	for _, p := range slices.Clone(g.App.Pods.Items) {
		m.cache.SetTaskGroup(p, m.selectTaskGroup(g, p))
		m.handleAssignedPod(p)
	}
	m.MarkAppDirty(g.App)
}

// IsSameDeclaration reports whether a and b declare the same gang. Either may be nil.
func IsSameDeclaration(a, b *model.Gang) bool {
	if a == nil || b == nil || a == b {
		return a == b
	}
	// Annotations are not compared for an Implicit gang, since its members may differ and each has
	// its own.
	return a.Version == b.Version && a.InvalidReason == b.InvalidReason && a.IsImplicit == b.IsImplicit &&
		a.Style == b.Style && a.Timeout == b.Timeout &&
		a.TopologyLabel == b.TopologyLabel && slices.Equal(a.PreferredTopologyLevels, b.PreferredTopologyLevels) &&
		a.IsTopologyRequired == b.IsTopologyRequired && a.EvictsAllMembers == b.EvictsAllMembers &&
		(a.IsImplicit || maps.Equal(a.Annotations, b.Annotations)) &&
		slices.EqualFunc(a.Groups, b.Groups, func(x, y model.TaskGroup) bool {
			return x.Name == y.Name && x.MinMember == y.MinMember
		})
}

// IsRunFinished reports whether the current run of g has ended: no member is left or, once g has
// started, no member is assigned to a node. The next pod that declares a gang then starts a new
// run.
func (m *Manager) IsRunFinished(g *cache.Gang) bool {
	hasRetainedMember := func(group *cache.TaskGroup) bool { return group.RetainedCount > group.PlaceholderCount }
	if slices.ContainsFunc(g.Groups, hasRetainedMember) {
		return false
	}
	isStartedOrFinished := g.Phase == model.GangStarted || g.Phase == model.GangFinished
	hasStarted := isStartedOrFinished && (m.getRunState(g).hasPlacedMember || !hasAssignedPlaceholders(g) && g.Size() > 0)
	return !slices.ContainsFunc(g.App.Pods.Items, func(p *cache.Pod) bool {
		return m.isGangMember(p) && (!hasStarted || p.AssignedNode != nil)
	})
}

func hasAssignedPlaceholders(g *cache.Gang) bool {
	return slices.ContainsFunc(g.Groups, func(group *cache.TaskGroup) bool { return group.PlaceholderCount > 0 })
}

// HasPlacedMember reports whether a member of g, other than a placeholder, has been placed in the current
// run.
func (m *Manager) HasPlacedMember(g *cache.Gang) bool { return m.getRunState(g).hasPlacedMember }

// selectTaskGroup returns the task group for p, or nil if p has a stale controller or matches no
// group. The IsCatchAll group, if any, receives the members whose named group does not exist or
// already has MinMember pods. It updates memberCounts.
func (m *Manager) selectTaskGroup(g *cache.Gang, p *cache.Pod) *cache.TaskGroup {
	if m.HasStaleController(p) {
		m.getRunState(g).mayHaveStalePods = true
		return nil
	}
	var ownGroup, catchAll *cache.TaskGroup
	for _, group := range g.Groups {
		if group.IsCatchAll {
			catchAll = group
		} else if group.Name == p.TaskGroup {
			ownGroup = group
		}
	}
	if catchAll == nil || p.TaskGroup == "" && p.Submission.Gang == nil {
		return ownGroup
	}
	s := m.getRunState(g)
	if s.memberCounts == nil {
		s.memberCounts = map[*cache.TaskGroup]int{}
	}
	if ownGroup == nil || !p.IsReleasing && s.memberCounts[ownGroup] >= ownGroup.MinMember {
		return catchAll
	}
	if !p.IsReleasing {
		s.memberCounts[ownGroup]++
	}
	return ownGroup
}

// AddPod puts p, a new pod that is not assigned to a node yet, in its task group. It does nothing
// if p's application has no gang.
func (m *Manager) AddPod(p *cache.Pod) {
	g := p.App.Gang
	if g == nil {
		return
	}
	m.DetachStalePods(p.App, p.Pod)
	m.cache.SetTaskGroup(p, m.selectTaskGroup(g, p))
	switch group := p.Group; {
	case group == nil:
	case p.IsPlaceholder:
		group.RecordPlaceholderCreation()
		m.observePlaceholder(g, p.Name)
	case p.Node != "":
	case g.IsImplicit:
		m.updateImplicitGroupRequest(g, p)
	case p.ExceedsGroupRequest():
		m.recordEvent(p.PodRef, true, "MemberTooLarge",
			"The pod requests %s, more than the %s that task group %q declares: correct the group's minResource.",
			p.Request, group.Request, p.TaskGroup)
	default:
		m.recordEvent(p.PodRef, false, "TaskGroupMatch",
			"The pod is a member of task group %q of application %s.", p.TaskGroup, g.App.ID)
	}
}

func (m *Manager) recordEvent(pod model.PodRef, isWarning bool, action, format string, args ...any) {
	if pod.UID != "" {
		m.cache.AddDecision(model.RecordEvent{
			Pod: pod, IsWarning: isWarning, Reason: "GangScheduling", Action: action, Message: fmt.Sprintf(format, args...),
		})
	}
}

// HandleEvent updates the gang that the cache event e affects.
func (m *Manager) HandleEvent(e cache.Event) {
	switch e.Kind {
	case cache.AppChanged, cache.AppClassesInvalidated:
		m.MarkAppDirty(e.App)
	case cache.PodAssigned:
		if e.Pod.App != nil {
			m.handleAssignedPod(e.Pod)
		}
	case cache.NominationCancelled:
		if g := e.Reservation.Owner.Gang; g != nil {
			m.applyPhaseEvent(g, eventNominationCancelled)
		}
	}
}

// handleAssignedPod sets hasRun if p is a placed member. If p is already bound, it also marks a
// waiting gang as started, since no member is bound before its gang starts.
func (m *Manager) handleAssignedPod(p *cache.Pod) {
	g := p.App.Gang
	if g == nil || p.AssignedNode == nil || !m.isGangMember(p) || p.IsTerminating {
		return
	}
	s := m.getRunState(g)
	s.hasPlacedMember = s.hasPlacedMember || p.State == cache.PodStatePlaced
	if p.Node != "" {
		m.applyPhaseEvent(g, eventMemberFoundBound)
	}
}

// MarkAppDirty invalidates the cached request of a's gang, and enqueues a for ReconcileNextApp, which
// runs before the next scheduling attempt. It ignores an application that is closed, or has
// neither a gang nor placeholders.
func (m *Manager) MarkAppDirty(a *cache.App) {
	if a.IsClosed || a.Gang == nil && a.PlaceholderCount == 0 {
		return
	}
	s := m.runStates.At(a.Index)
	s.request = nil
	if !s.isDirty {
		s.isDirty, m.dirtyApps = true, append(m.dirtyApps, a)
	}
}

// ReconcileNextApp updates the task groups, phase and placeholders of the next dirty application. It
// returns that application, or nil if none is dirty.
func (m *Manager) ReconcileNextApp() *cache.App {
	for len(m.dirtyApps) > 0 {
		a := m.dirtyApps[0]
		m.dirtyApps = m.dirtyApps[1:]
		if a.IsClosed {
			continue
		}
		m.runStates.At(a.Index).isDirty = false
		if a.Gang != nil {
			m.reconcileControllerHistory(a)
			m.reconcileGang(a.Gang)
		}
		m.prunePlaceholders(a)
		return a
	}
	return nil
}

func (m *Manager) reconcileGang(g *cache.Gang) {
	a, s := g.App, m.getRunState(g)
	m.updateSucceededCounts(g)
	if s.memberCounts != nil {
		// Recompute the task groups, assigned pods first: a member of the IsCatchAll group may now
		// be required in its named group.
		clear(s.memberCounts)
		assignedFirst := slices.SortedStableFunc(slices.Values(a.Pods.Items), func(x, y *cache.Pod) int {
			return model.CompareBool(x.AssignedNode == nil, y.AssignedNode == nil)
		})
		for _, p := range assignedFirst {
			if group := m.selectTaskGroup(g, p); group != p.Group {
				m.cache.SetTaskGroup(p, group)
			}
		}
	}
	if g.Size() == 0 && g.InvalidReason == "" {
		m.applyPhaseEvent(g, eventAllMembersSucceeded)
	}
	if !a.HasPendingPods() && g.Phase == model.GangWaiting {
		m.cache.RemoveReservation(g.Reservation)
	}
}

// HandleAppClosed cancels the timers of a's gang and discards its run state.
func (m *Manager) HandleAppClosed(a *cache.App) {
	if g := a.Gang; g != nil {
		m.applyPhaseEvent(g, eventAppClosed)
		m.cache.DisarmTimer(&g.Deadline)
		m.clearExpectations(g)
		m.detachWorkloadRecord(g)
	}
	*m.runStates.At(a.Index) = runState{}
}

// RunSnapshot is the state of a gang's current run, for an engine snapshot.
type RunSnapshot struct {
	runKey              runKey
	hasRun, hasTimedOut bool
	gang                cache.GangSnapshot
}

// SnapshotRun returns the state of the current run of a's gang, or nil if a has no gang.
func (m *Manager) SnapshotRun(a *cache.App) *RunSnapshot {
	if a.Gang == nil {
		return nil
	}
	s := m.getRunState(a.Gang)
	return &RunSnapshot{runKey: s.runKey, hasRun: s.hasPlacedMember, hasTimedOut: s.hasTimedOut, gang: a.Gang.Snapshot()}
}

// RestoreRun continues run in a, which has no pods yet. A preempting gang
// becomes a waiting one without a deadline, since nominations are not restored.
func (m *Manager) RestoreRun(a *cache.App, run *RunSnapshot) {
	g := m.cache.RestoreGang(a, &run.gang)
	m.StartRun(g, &model.Pod{Owner: run.runKey.owner, CreatedAt: run.runKey.createdAt})
	s := m.getRunState(g)
	s.hasPlacedMember, s.hasTimedOut = run.hasRun, run.hasTimedOut
	if run.gang.Phase == model.GangPreempting {
		return
	}
	g.RestorePhase(run.gang.Phase)
	if !run.gang.Deadline.IsZero() {
		m.startTimeout(g, run.gang.Deadline.Add(-g.Timeout))
	}
}
