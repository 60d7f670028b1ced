package cache

import (
	"cmp"
	"maps"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Gang is the state of an application whose pods must start together. Package gang sets its phase.
type Gang struct {
	// Gang is a copy of DeclaredSpec with the effective Style and Timeout.
	*model.Gang
	DeclaredSpec *model.Gang
	App          *App
	Groups       []*TaskGroup
	Phase        model.GangPhase
	// IncompleteGroupCount is the number of Groups whose RetainedCount is below MinMember.
	IncompleteGroupCount int
	// Reservation accumulates resources and quota while the gang is pending. It may be nil.
	Reservation *Reservation
	// RunTime is the estimate for its longest-running member, while the gang is pending.
	RunTime RunTimeEstimate
	// IsRestartable is true if all members are, while the gang is pending.
	IsRestartable bool
	LenderID      model.LenderID
	Deadline      collections.Timer
	savedGangState
}

// savedGangState holds the fields of Gang that cannot be derived from its members. A snapshot copies it by value.
type savedGangState struct {
	// FailureMessage is the reason for GangDissolved, if the gang failed.
	FailureMessage string
	precedenceKey  uint64 // see updateAppRank
}

// TaskGroup counts the pods of one of a gang's groups.
type TaskGroup struct {
	model.TaskGroup
	// MinMember is the declared minimum less SucceededCount.
	MinMember int
	Gang      *Gang
	// MissingMember is a synthetic pod that represents each member that does not exist yet.
	MissingMember *Pod
	// RetainedCount is the number of assigned pods that are not releasing. PlaceholderCount is the
	// number of placeholders among them.
	RetainedCount, PlaceholderCount int
	// These counts are cumulative over the gang's lifetime.
	CreatedCount, ReplacedCount, TimedOutCount, SucceededCount int
}

// NewGang returns a gang in GangWaiting, with defaults from q. SetGang attaches it to a.
func (c *Cache) NewGang(a *App, q *Queue, declared *model.Gang) *Gang {
	const defaultTimeout = 15 * time.Minute
	spec, properties, style := *declared, &q.Spec.Properties, policy.GangStyleSoft
	if spec.IsImplicit {
		style = policy.GangStyleWait
	}
	spec.Style = cmp.Or(spec.Style, properties.GangStyle, style)
	spec.Timeout = cmp.Or(spec.Timeout, properties.GangTimeout, defaultTimeout)
	g := &Gang{
		Gang: &spec, DeclaredSpec: declared, App: a, Phase: model.GangWaiting,
		IncompleteGroupCount: len(spec.Groups), RunTime: UnboundedRunTime, LenderID: computeGangLenderID(a),
	}
	for _, tg := range spec.Groups {
		size := c.ResourceTable.InternRequest(tg.Request)
		group := &TaskGroup{TaskGroup: tg, MinMember: tg.MinMember, Gang: g}
		group.MissingMember = &Pod{
			Pod: &model.Pod{TaskGroup: tg.Name}, App: a, Group: group, NodeResources: size, Charge: size, RunTime: UnboundedRunTime,
		}
		g.Groups = append(g.Groups, group)
	}
	return g
}

// SetGang replaces the gang of a with g, which may be nil. It removes all pods of a from their
// task groups, and cancels their nominations.
func (c *Cache) SetGang(a *App, g *Gang) {
	if old := a.Gang; old != nil {
		c.RemoveReservation(old.Reservation)
		c.DisarmTimer(&old.Deadline)
	}
	for _, p := range a.Pods.Items {
		if p.State == PodStateNominated {
			c.RemoveReservation(p.Reservation)
		}
		c.SetTaskGroup(p, nil)
	}
	a.Gang, a.Version = g, c.nextSequenceNumber()
	c.recordVictimChange(nil, a)
	c.emitEvent(Event{Kind: AppClassesInvalidated, App: a})
}

// SetTaskGroup moves p to group, which may be nil.
func (c *Cache) SetTaskGroup(p *Pod, group *TaskGroup) {
	c.mutateAccountedPod(p, func() { p.Group = group })
}

// SetGangPhase sets the phase of g and removes its reservation. Only the transition table of
// package gang may call it.
func (c *Cache) SetGangPhase(g *Gang, phase model.GangPhase) {
	c.RemoveReservation(g.Reservation)
	g.Phase, g.App.Version = phase, c.nextSequenceNumber()
	c.recordVictimChange(nil, g.App)
	c.emitEvent(Event{Kind: AppClassesInvalidated, App: g.App})
}

// RestorePhase continues an earlier Gang's run in g, without the side effects of a transition.
func (g *Gang) RestorePhase(phase model.GangPhase) { g.Phase = phase }

// RecordFailure records why the gang was dissolved.
func (g *Gang) RecordFailure(message string) { g.FailureMessage = message }

// UpdateRunTime sets RunTime to the estimate for members that start together, and updates
// IsRestartable.
func (g *Gang) UpdateRunTime(members []*Pod) {
	g.updateRestartable(members)
	g.RunTime = RunTimeEstimate{}
	for _, p := range members {
		g.RunTime = g.RunTime.MergeMaximum(p.RunTime)
	}
}

// SetMissingMemberRequest corrects the size and charge that are assumed for members that do not exist yet.
func (group *TaskGroup) SetMissingMemberRequest(size, charge resource.Amounts) {
	group.MissingMember.NodeResources, group.MissingMember.Charge = size, charge
}

// RecordPlaceholderCreation counts a new placeholder of the group.
func (group *TaskGroup) RecordPlaceholderCreation() { group.CreatedCount++ }

// RecordPlaceholderTimeout counts a placeholder that is deleted because no member replaced it in time.
func (group *TaskGroup) RecordPlaceholderTimeout() { group.TimedOutCount++ }

// RecordPlaceholderReplacement records that member takes the resources of the group's placeholder.
func (group *TaskGroup) RecordPlaceholderReplacement(placeholder, member *Pod) {
	member.PlaceholderCreatedAt = placeholder.CreatedAt
	group.ReplacedCount++
}

// SetSucceededCount sets SucceededCount, and lowers MinMember to the declared minimum less count.
func (group *TaskGroup) SetSucceededCount(count int) {
	group.applyCountChange(func() {
		group.SucceededCount, group.MinMember = count, max(group.TaskGroup.MinMember-count, 0)
	})
}

// IsPending reports whether g is in GangWaiting or GangPreempting. It is false for a nil gang.
func (g *Gang) IsPending() bool {
	return g != nil && (g.Phase == model.GangWaiting || g.Phase == model.GangPreempting)
}

// Size returns the number of members that must start together.
func (g *Gang) Size() (size int) {
	for _, group := range g.Groups {
		size += group.MinMember
	}
	return size
}

// IsInRunningGang reports whether the pod belongs to a group of a gang that has started.
func (p *Pod) IsInRunningGang() bool {
	return p.Group != nil && p.Group.Gang.Phase == model.GangStarted
}

// IsMissingMember reports whether p is the MissingMember of its task group.
func (p *Pod) IsMissingMember() bool { return p.Group != nil && p == p.Group.MissingMember }

// ExceedsGroupRequest reports whether p requests more than its task group declares.
func (p *Pod) ExceedsGroupRequest() bool {
	return p.Group != nil && !p.NodeResources.FitsWithinAmounts(p.Group.MissingMember.NodeResources)
}

// IsBelowMinMember reports whether RetainedCount < MinMember.
func (group *TaskGroup) IsBelowMinMember() bool { return group.RetainedCount < group.MinMember }

func (group *TaskGroup) updatePodCounts(p *Pod, sign int) {
	group.applyCountChange(func() { group.RetainedCount += sign })
	if p.IsPlaceholder {
		group.PlaceholderCount += sign
	}
}

// applyCountChange calls change, and keeps Gang.IncompleteGroupCount consistent with its result.
func (group *TaskGroup) applyCountChange(change func()) {
	if group.IsBelowMinMember() {
		group.Gang.IncompleteGroupCount--
	}
	change()
	if group.IsBelowMinMember() {
		group.Gang.IncompleteGroupCount++
	}
}

// DeductSharedClaims subtracts claims, which are charged to another member, from the Charge of the
// pending member p. The deduction lasts until p is bound or is enqueued again.
func (c *Cache) DeductSharedClaims(p *Pod, claims []model.Claim) {
	p.HasSharedClaimDeduction = p.HasSharedClaimDeduction || len(claims) > 0
	if !p.HasSharedClaimDeduction || p.State != PodStatePending {
		return
	}
	charge := maps.Clone(p.Pod.Charge())
	for _, claim := range claims {
		for name, count := range claim.Devices {
			charge[name] -= count
		}
	}
	c.addPendingUsage(p, -1)
	p.Charge, p.HasSharedClaimDeduction = c.ResourceTable.InternRequest(charge), len(claims) > 0
	c.addPendingUsage(p, 1)
}
