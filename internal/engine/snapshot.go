package engine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/admit"
	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/gang"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/prediction"
)

// Snapshot holds the state needed to build an equivalent engine for a dry run. Unlike a restart,
// it preserves the queue of each application, the order of pods created within one second, and
// active deadlines. It is immutable, and so safe for concurrent use.
type Snapshot struct {
	now               time.Time
	policy            *policy.Partition
	options           model.Options
	disruptionBudgets map[string]int
	queues            []queueSnapshot // parents first
	nodes             []*model.Node
	apps              []appSnapshot
	pods              []podSnapshot
	succeededMembers  []model.SucceededMember
	runHistory        prediction.History
	decayedUsage      []model.DecayedUsage
}

type queueSnapshot struct {
	path, parentPath      string
	spec                  *policy.Queue
	isDynamic, isDraining bool
	overQuotaSince        time.Time
}

type appSnapshot struct {
	cache.AppSnapshot
	appKey  admit.AppKey
	gangRun *gang.RunSnapshot // nil without a gang
}

type podSnapshot struct {
	inputPod           *model.Pod
	savedState         cache.PodSnapshot
	creationOrder      cache.CreationOrder
	node, app          string
	state              cache.PodState
	hasUnapprovedUsage bool
}

// Snapshot copies the engine's state, except for releasing pods, and for the
// reservations and pending reasons that the next call to Schedule computes again.
func (e *Engine) Snapshot() *Snapshot {
	c := e.cache
	s := &Snapshot{
		now: c.Now, policy: c.Policy, options: c.Options, disruptionBudgets: maps.Clone(c.DisruptionBudgets),
		succeededMembers: e.gangManager.ListSucceededMembers(), runHistory: c.RunHistory.Clone(), decayedUsage: c.DecayedUsage(),
	}
	for _, q := range c.Root.Subtree()[1:] {
		s.queues = append(s.queues, queueSnapshot{q.Path, q.Parent.Path, q.Spec, q.IsDynamic, q.IsDraining, e.preemptionEvaluator.OverQuotaSince(q)})
	}
	for _, n := range c.Nodes.Items {
		s.nodes = append(s.nodes, n.Node)
	}
	for _, a := range c.Apps.Items {
		s.apps = append(s.apps, appSnapshot{a.Snapshot(), e.admitter.AppKey(a), e.gangManager.SnapshotRun(a)})
	}
	s.pods = make([]podSnapshot, 0, len(c.Pods))
	for _, p := range c.Pods {
		if p.State == cache.PodStateDetached && p.Reservation == nil || p.IsReleasing && !p.IsTerminationOverdue {
			continue
		}
		copied := podSnapshot{
			inputPod: p.Pod, savedState: p.Snapshot(), creationOrder: p.CreationOrder, state: p.State,
			hasUnapprovedUsage: len(p.UnapprovedResources) > 0,
		}
		if p.AssignedNode != nil {
			copied.node = p.AssignedNode.Name
		}
		if p.App != nil {
			copied.app = p.App.ID
		}
		s.pods = append(s.pods, copied)
	}
	return s
}

// Time returns the time at which s was taken, which is also the initial time of the engines built
// from it.
func (s *Snapshot) Time() time.Time { return s.now }

// BuildEngine returns a new engine in the state of s. It calls registerPod before it adds each
// pod, so that the caller can add the pod to constraints. The nodes must already be in
// constraints.
func (s *Snapshot) BuildEngine(constraints model.Constraints, disableDiagnosis bool, registerPod func(*model.Pod)) *Engine {
	options := s.options
	options.DisableDiagnosis = disableDiagnosis
	e := New(s.now, s.policy, options, constraints)
	c := e.cache
	for name, allowed := range s.disruptionBudgets {
		c.SetDisruptionBudget(name, allowed)
	}
	c.RestoreRunHistory(&s.runHistory)
	for _, q := range s.queues {
		if c.Queues[q.path] == nil {
			c.RestoreQueue(q.parentPath, q.spec, q.isDynamic, q.isDraining)
		}
	}
	c.UpdateDynamicQueueGuarantees()
	e.RestoreDecayedUsage(s.decayedUsage)
	for _, n := range s.nodes {
		e.SetNode(n)
	}
	for i := range s.succeededMembers {
		e.SetSucceededMember(&s.succeededMembers[i])
	}
	apps := map[string]*cache.App{}
	for _, saved := range sortPointersToItems(s.apps, func(x, y *appSnapshot) int { return cmp.Compare(x.SequenceNumber, y.SequenceNumber) }) {
		apps[saved.ID] = e.restoreApp(saved)
	}
	for _, saved := range sortPointersToItems(s.pods, func(x, y *podSnapshot) int { return x.creationOrder.Compare(y.creationOrder) }) {
		e.restorePod(saved, apps[saved.app], registerPod)
	}
	for _, a := range c.Apps.Items {
		c.RefreshApp(a)
	}
	e.dispatchEvents()
	for _, q := range s.queues {
		e.preemptionEvaluator.SetOverQuotaSince(c.Queues[q.path], collections.EarliestTime(q.overQuotaSince, s.now))
	}
	c.DiscardChanges()
	return e
}

// sortPointersToItems returns sorted pointers to items, and leaves items unchanged.
func sortPointersToItems[T any](items []T, compare func(x, y *T) int) []*T {
	sorted := make([]*T, len(items))
	for i := range items {
		sorted[i] = &items[i]
	}
	slices.SortFunc(sorted, compare)
	return sorted
}

func (e *Engine) restoreApp(saved *appSnapshot) *cache.App {
	a := e.cache.RestoreApp(&saved.AppSnapshot, func(a *cache.App) { e.admitter.AddApp(a, saved.appKey) })
	if saved.gangRun != nil {
		e.gangManager.RestoreRun(a, saved.gangRun)
	}
	return a
}

// restorePod adds the pod in snapshot to a, which is nil if the pod was in no application.
func (e *Engine) restorePod(snapshot *podSnapshot, a *cache.App, registerPod func(*model.Pod)) {
	input := *snapshot.inputPod
	if snapshot.state == cache.PodStatePlaced {
		input.Node = snapshot.node
	} else if !input.UsesOtherScheduler {
		input.NominatedNodeName = snapshot.node // a nominated pod is tried first, as after a restart
	}
	registerPod(&input)
	p := e.cache.NewPod(&input)
	e.placer.RecordRequest(p)
	if a != nil {
		e.admitter.AddPodToApp(p, a)
	} else {
		e.addPod(p)
	}
	e.cache.RestorePod(p, &snapshot.savedState)
	// Pod.Unapproved holds resource IDs, which differ between engines, so it is computed again.
	if snapshot.hasUnapprovedUsage {
		e.enqueueLimitCheck(p)
	}
}
