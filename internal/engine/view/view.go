// Package view builds the immutable model.View that code outside the engine reads; start at
// Builder.BuildView. The view of each queue, node, application and pod is cached until the
// object's Version changes. The resources of nominated pods are reported as pending, because those
// pods are not bound yet.
package view

import (
	"cmp"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// TerminatedAppRetention is how long a terminated application remains in View.TerminatedApps.
	TerminatedAppRetention = 72 * time.Hour
	maxTerminatedApps      = 10_000
)

// Builder builds and caches views, and retains the views of terminated applications.
type Builder struct {
	cache      *cache.Cache
	queueViews collections.PagedArray[cachedView[model.QueueView]]
	nodeViews  collections.PagedArray[cachedView[model.NodeView]]
	appViews   collections.PagedArray[cachedView[model.AppView]]
	podViews   collections.PagedArray[cachedView[model.PodView]]
	// terminatedApps is shared with views, so it is only appended to and resliced.
	terminatedApps []*model.AppView
}

type cachedView[V any] struct {
	view    *V
	version uint64
}

func (c *cachedView[V]) getOrBuildView(version uint64, build func() *V) *V {
	if c.version != version {
		c.view, c.version = build(), version
	}
	return c.view
}

// New returns a Builder that reads from c.
func New(c *cache.Cache) *Builder { return &Builder{cache: c} }

// BuildView returns a view of the current state. unadmitted lists the pods in state
// cache.Unadmitted.
func (b *Builder) BuildView(unadmitted []*cache.Pod) *model.View {
	c := b.cache
	view := &model.View{
		Time: c.Now, Policy: c.Policy, Root: b.getQueueView(c.Root), TerminatedApps: slices.Clip(b.terminatedApps),
		Nodes: make([]*model.NodeView, len(c.Nodes.Items)), Apps: make([]*model.AppView, len(c.Apps.Items)),
	}
	for i, n := range c.Nodes.Items {
		view.Nodes[i] = b.nodeViews.At(n.Index).getOrBuildView(n.Version, func() *model.NodeView { return b.buildNodeView(n) })
	}
	for i, a := range c.Apps.Items {
		view.Apps[i] = b.AppView(a)
	}
	for _, p := range unadmitted {
		view.UnadmittedPods = append(view.UnadmittedPods, b.getPodView(p))
	}
	return view
}

// AddTerminatedApp adds a to View.TerminatedApps, dropping the oldest entries beyond
// maxTerminatedApps.
func (b *Builder) AddTerminatedApp(a *cache.App) {
	b.terminatedApps = append(b.terminatedApps, b.buildAppView(a))
	b.terminatedApps = b.terminatedApps[max(len(b.terminatedApps)-maxTerminatedApps, 0):]
}

// ExpireTerminatedApps removes the applications that terminated at least TerminatedAppRetention
// ago. It is polled because an armed timer would keep a finished simulation running for days of
// virtual time.
func (b *Builder) ExpireTerminatedApps() {
	for ; len(b.terminatedApps) > 0; b.terminatedApps = b.terminatedApps[1:] {
		oldest := b.terminatedApps[0]
		if b.cache.Now.Sub(oldest.StateHistory[len(oldest.StateHistory)-1].Time) < TerminatedAppRetention {
			return
		}
		b.cache.RecordChange(model.Change{Kind: model.AppExpired, App: oldest.ID})
	}
}

// DeletePodView releases the cached view of the deleted pod p.
func (b *Builder) DeletePodView(p *cache.Pod) { *b.podViews.At(p.Index) = cachedView[model.PodView]{} }

func addVectors(v, w *resource.Vector) *resource.Vector {
	sum := v.Clone()
	sum.Add(w.Amounts(), 1)
	return &sum
}

func (b *Builder) getQueueView(q *cache.Queue) *model.QueueView {
	return b.queueViews.At(q.Index).getOrBuildView(q.Version, func() *model.QueueView {
		c := b.cache
		view := &model.QueueView{
			Path: q.Path, IsLeaf: !q.Spec.IsParent, IsDynamic: q.IsDynamic, IsDraining: q.IsDraining,
			Quota: q.Spec.Quota, Properties: q.Spec.Properties, Limits: q.Spec.Limits,
			AllocatedResources: c.ResourceTable.ToList(q.UsedResources.SaturatingSub(&q.NominatedResources)),
			PendingResources:   c.ToResourceList(addVectors(&q.PendingResources, &q.NominatedResources)),
			ReleasingResources: c.ToResourceList(&q.ReleasingResources),
			PendingPodCount:    q.PendingPodCount + int(q.NominatedResources.At(resource.PodsID)),
			RunningAppCount:    int(q.RunningAppCount),
			Priority:           q.Rank.Priority,
		}
		view.GuaranteedResources = c.ResourceTable.ToList(q.GuaranteedResources)
		if q.Parent == nil {
			view.MaxResources = c.ToResourceList(&c.Capacity)
		}
		if q.Spec.IsParent {
			view.Template = q.ChildTemplate()
		}
		for _, child := range q.SortedChildren() {
			view.Children = append(view.Children, b.getQueueView(child))
		}
		return view
	})
}

func (b *Builder) buildNodeView(n *cache.Node) *model.NodeView {
	view := &model.NodeView{
		Node:                n.Node,
		AllocatedResources:  b.cache.ResourceTable.ToList(n.UsedResources.SaturatingSub(addVectors(&n.OtherSchedulerUsage, &n.NominatedResources))),
		OtherSchedulerUsage: b.cache.ToResourceList(&n.OtherSchedulerUsage),
	}
	addOwner := func(res *cache.Reservation) {
		if res != nil && res.Owner != nil && !slices.Contains(view.ReservationOwners, res.Owner.ID) {
			view.ReservationOwners = append(view.ReservationOwners, res.Owner.ID)
		}
	}
	for _, p := range n.Pods {
		addOwner(p.Reservation)
		if p.State == cache.PodStatePlaced {
			view.Pods = append(view.Pods, b.getPodView(p))
		}
	}
	addOwner(n.ExclusiveReservation)
	for _, reserved := range n.Reservations {
		addOwner(reserved.Reservation)
	}
	return view
}

// AppView returns the view of a, which must not be closed.
func (b *Builder) AppView(a *cache.App) *model.AppView {
	return b.appViews.At(a.Index).getOrBuildView(a.Version, func() *model.AppView {
		view := b.buildAppView(a)
		view.Accounts = make([]model.AccountKey, len(a.Accounts))
		for i, acc := range a.Accounts {
			view.Accounts[i] = model.AccountKey{Cause: acc.Cause(), Queue: acc.Queue.Path, Subject: acc.Subject.Name}
		}
		return view
	})
}

func (b *Builder) buildAppView(a *cache.App) *model.AppView {
	c := b.cache
	view := &model.AppView{
		ID: a.ID, Namespace: a.Namespace, Originator: a.Originator, PlacementRule: a.PlacementRule, User: a.User, Group: a.Group,
		State: a.State, StateHistory: slices.Clip(a.History), SubmittedAt: a.SubmittedAt, RejectionMessage: a.RejectionMessage,
		CountsAsRunning: a.CountsAsRunning, PeakUsage: c.ToResourceList(&a.PeakUsage),
		Priority: model.NoPriority, BackoffUntil: a.BackoffUntil,
	}
	if a.Queue != nil {
		view.Queue, view.Priority = a.Queue.Path, a.Rank.Priority
	}
	var nominated resource.Vector
	byCreationOrder := func(x, y *cache.Pod) int { return x.CreationOrder.Compare(y.CreationOrder) }
	for _, p := range slices.SortedFunc(slices.Values(a.Pods.Items), byCreationOrder) {
		view.Pods = append(view.Pods, b.getPodView(p))
		if p.State == cache.PodStateNominated {
			nominated.Add(p.Charge, 1)
		}
	}
	view.AllocatedResources = c.ResourceTable.ToList(a.UsedResources.SaturatingSub(&nominated))
	view.PendingResources = c.ToResourceList(addVectors(&a.PendingResources, &nominated))
	if a.Gang != nil {
		view.Gang = buildGangView(a.Gang)
	}
	return view
}

func buildGangView(g *cache.Gang) *model.GangView {
	view := &model.GangView{Gang: g.Gang, Phase: g.Phase, FailureMessage: g.FailureMessage}
	if g.Deadline.IsArmed() {
		view.Deadline = g.Deadline.Deadline
	}
	memberCounts := map[*cache.TaskGroup]int{}
	for _, p := range g.App.Pods.Items {
		if !p.IsPlaceholder {
			memberCounts[p.Group]++
		}
	}
	for _, group := range g.Groups {
		view.GroupProgress = append(view.GroupProgress, model.GroupProgress{
			TaskGroup: group.TaskGroup, MemberCount: memberCounts[group],
			SucceededCount: group.SucceededCount, PlacedCount: group.RetainedCount,
			PlaceholderCount: group.CreatedCount, ReplacedCount: group.ReplacedCount, TimedOutCount: group.TimedOutCount,
		})
	}
	return view
}

func (b *Builder) getPodView(p *cache.Pod) *model.PodView {
	return b.podViews.At(p.Index).getOrBuildView(p.Version, func() *model.PodView {
		view := &model.PodView{
			Pod: p.Pod, Priority: p.Priority, IsEvicted: p.TerminationKind == model.PodPreempted,
			PlaceholderCreatedAt: p.PlaceholderCreatedAt, HasPreempted: p.HasPreempted,
			RunTimeLimit: p.RunTimeLimit, RunTimeLimitSource: p.RunTimeLimitSource, IsExpired: p.TerminationKind == model.PodExpired,
			Reason: p.Reason, ReasonSince: p.ReasonSince,
		}
		if a := p.App; a != nil {
			view.App, view.IsOriginator = a.ID, a.Originator.UID == p.UID
		}
		if p.State == cache.PodStatePlaced {
			view.AssignedNode, view.PlacedAt = p.AssignedNode.Name, p.StateChangedAt
		} else if reservedNode := cmp.Or(p.AssignedNode, p.ExclusiveNode()); reservedNode != nil {
			view.ReservedNode = reservedNode.Name
		}
		return view
	})
}
