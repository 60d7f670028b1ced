package pending

import (
	"iter"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// EquivalenceClass is a set of pending pods of one queue with the same scheduling requirements: if
// its first pod cannot be placed, neither can the others. All pending pods of a gang that has not
// started form one class.
type EquivalenceClass struct {
	classKey
	Index    int
	PodCount int
	// EnqueueCount counts the pods that were ever added to the class.
	EnqueueCount uint64
	// NextVictimSearchAt is the earliest time of the class's next search for preemption victims.
	NextVictimSearchAt time.Time
	// LackedNodeResources is true if the class has ever waited for node resources.
	LackedNodeResources bool
	// BlockedSequenceNumber is zero while the class is active. Otherwise it is the value of requeueState.lastSequenceNumber
	// at the class's last failed attempt.
	BlockedSequenceNumber uint64

	apps                        collections.Heap[*appPods]
	position, userSharePosition int
	// waitListEntries are the class's entries in wait lists or, while it is active, only activeEntry.
	waitListEntries []*waitListEntry
	activeEntry     waitListEntry
	watchers        []*watcher
	retryTimer      collections.Timer
	// lacksQuota is true if the last attempt failed because it exceeded an account's limit.
	lacksQuota  bool
	isRecovered bool
}

// classKey contains every property that can make one pod schedulable when another is not.
type classKey struct {
	Queue                       *cache.Queue
	Gang                        *cache.Gang
	chargeKey, sizeKey          string
	signature, antiAffinityHash model.Digest
	priority                    int32
	runTime                     cache.RunTimeEstimate
	// user and userGroup are set if limits apply to them.
	user, userGroup string
	userShare       *cache.UserShare
	// startsApp is true if maxapplications applies to the pod.
	startsApp, canPreempt, hasExclusiveReservation bool
	isRestartable                                  bool
	requiredNode                                   string
	taskGroup                                      *cache.TaskGroup
	// app is set if the queue has an application backoff. pod is set if the pod has a failed bind,
	// a nominated node, a reservation or borrowers.
	app *cache.App
	pod *cache.Pod
	// awaitedApp is cache.Exemptions.AwaitedApp.
	awaitedApp *cache.App
}

// appPods is the pods that one application has in a class.
type appPods struct {
	appPodsKey
	rank                       cache.AppRank
	pods                       collections.Heap[*cache.Pod]
	classPosition, appPosition int
}

type appPodsKey struct {
	class *EquivalenceClass
	app   *cache.App
}

type podState struct {
	appPods  *appPods
	position int
	// isSplitByLabels is true if the pod's class failed an inter-pod filter. Its key then includes
	// antiAffinityHash, because the anti-affinity of other pods may not match otherwise equivalent
	// pods that have different labels.
	isSplitByLabels bool
}

type appState struct {
	classes collections.IndexedSet[*appPods]
	rank    cache.AppRank
}

// FirstPod returns the class's first pod in scheduling order.
func (c *EquivalenceClass) FirstPod() *cache.Pod { return c.apps.Peek().pods.Peek() }

// OldestPod returns the earliest created pod among the first pods of the class's applications.
func (c *EquivalenceClass) OldestPod() *cache.Pod {
	return slices.MinFunc(c.apps.Items, func(a, b *appPods) int {
		return a.pods.Peek().CreationOrder.Compare(b.pods.Peek().CreationOrder)
	}).pods.Peek()
}

// Pods yields the class's pods in unspecified order.
func (c *EquivalenceClass) Pods() iter.Seq[*cache.Pod] {
	return func(yield func(*cache.Pod) bool) {
		for _, group := range c.apps.Items {
			for _, p := range group.pods.Items {
				if !yield(p) {
					return
				}
			}
		}
	}
}

// FindClass returns the class of p, or nil if p is not in the scheduling queue.
func (sq *SchedulingQueue) FindClass(p *cache.Pod) *EquivalenceClass {
	if group := sq.podStates.At(p.Index).appPods; group != nil {
		return group.class
	}
	return nil
}

func (sq *SchedulingQueue) computeClassKey(p *cache.Pod) classKey {
	a := p.App
	if a.Gang.IsPending() {
		return classKey{Queue: a.Queue, Gang: a.Gang, userShare: a.UserShare}
	}
	key := classKey{
		Queue: a.Queue, chargeKey: p.Charge.EncodeMapKey(), signature: p.Signature.NodeConstraintsDigest,
		priority: p.Priority, runTime: p.RunTime, requiredNode: p.RequiredNode,
		startsApp: a.HasMaxAppsLimit && !a.CountsAsRunning, canPreempt: !p.NeverPreempts && !p.HasPreempted,
		hasExclusiveReservation: p.ExclusiveNode() != nil, userShare: a.UserShare, isRestartable: p.IsRestartable,
		awaitedApp: a.AwaitedApp(),
	}
	if len(p.Devices) > 0 {
		key.sizeKey = p.NodeResources.EncodeMapKey()
	}
	if p.Signature.DependsOnOtherPods {
		key.signature = p.Signature.AllConstraintsDigest
	}
	if sq.podStates.At(p.Index).isSplitByLabels {
		key.antiAffinityHash = sq.cache.Constraints.AntiAffinityHash(p.UID)
	}
	if len(a.Accounts) > a.Queue.Depth+1 {
		key.user, key.userGroup = a.User.Name, a.Group
	}
	if p.IsInRunningGang() || p.Group != nil && a.Gang.TopologyLabel != "" {
		key.taskGroup = p.Group
	}
	if a.Queue.Spec.Properties.BackoffThreshold > 0 {
		key.app = a
	}
	isLender := len(sq.cache.ListBorrowers(cache.PodLenderID(p))) > 0
	if p.FailedBindCount > 0 || p.NominatedNodeName != "" || p.Reservation != nil || isLender {
		key.pod = p
	}
	return key
}

// updatePodClass moves p to the class for its current key, or dequeues p if it is no longer
// pending.
func (sq *SchedulingQueue) updatePodClass(p *cache.Pod) {
	state := sq.podStates.At(p.Index)
	if p.State != cache.PodStatePending {
		sq.dequeuePod(state)
		state.isSplitByLabels = false
		return
	}
	key := sq.computeClassKey(p)
	if state.appPods == nil || state.appPods.class.classKey != key || state.appPods.app != p.App {
		sq.dequeuePod(state)
		sq.enqueuePod(p, key)
	}
}

// enqueuePod adds p to the class for key, creating the class if necessary. An unschedulable class
// is normally activated only if p becomes its head, so additional equivalent pods cause no
// attempts.
func (sq *SchedulingQueue) enqueuePod(p *cache.Pod, key classKey) {
	c := sq.classByKey[key]
	if c == nil {
		c = &EquivalenceClass{classKey: key, Index: sq.classIndexes.Allocate(), apps: collections.Heap[*appPods]{
			Less:        func(a, b *appPods) bool { return a.rank.Compare(&b.rank) < 0 },
			SetPosition: func(a *appPods, position int) { a.classPosition = position },
		}}
		sq.classByKey[key] = c
		sq.Classes.SetMembership(c, true)
		sq.indexByUserShare(c, true)
	}
	group := sq.appPods[appPodsKey{c, p.App}]
	if group == nil {
		app := sq.appStates.At(p.App.Index)
		if len(app.classes.Items) == 0 {
			app.rank, app.classes.GetPositionPointer = p.App.Rank, func(a *appPods) *int { return &a.appPosition }
		}
		group = &appPods{appPodsKey: appPodsKey{c, p.App}, rank: app.rank, pods: collections.Heap[*cache.Pod]{
			Less:        func(a, b *cache.Pod) bool { return a.Compare(b) < 0 },
			SetPosition: func(p *cache.Pod, position int) { sq.podStates.At(p.Index).position = position },
		}}
		sq.appPods[group.appPodsKey] = group
		app.classes.SetMembership(group, true)
		c.apps.Push(group)
	}
	sq.podStates.At(p.Index).appPods = group
	group.pods.Push(p)
	c.PodCount++
	c.EnqueueCount++
	// With an application backoff, every new pod causes an attempt, because each unschedulable pod
	// counts towards the threshold.
	if c.FirstPod() == p || c.app != nil {
		sq.moveToActiveList(c)
	}
	// The first victim search for p is due after its preemption delay, even if the class had a
	// search recently.
	deadline := sq.cache.Now.Add(max(c.Queue.Spec.Properties.PreemptionDelay, time.Second))
	if deadline.Before(c.NextVictimSearchAt) {
		c.NextVictimSearchAt = deadline
		sq.scheduleActivation(c, deadline)
	}
}

func (sq *SchedulingQueue) dequeuePod(state *podState) {
	group := state.appPods
	if group == nil {
		return
	}
	c := group.class
	group.pods.Remove(state.position)
	if group.pods.IsEmpty() {
		c.apps.Remove(group.classPosition)
		sq.appStates.At(group.app.Index).classes.SetMembership(group, false)
		delete(sq.appPods, group.appPodsKey)
	}
	state.appPods = nil
	c.PodCount--
	if c.PodCount > 0 {
		sq.repositionClass(c)
		return
	}
	sq.removeFromLists(c)
	sq.Classes.SetMembership(c, false)
	sq.indexByUserShare(c, false)
	sq.classIndexes.Release(c.Index)
	delete(sq.classByKey, c.classKey)
}

// handleAppChange repositions the classes of a if its rank has changed. It activates those whose
// result depends on the other members of a's gang, or all of them if activateAll is true.
func (sq *SchedulingQueue) handleAppChange(a *cache.App, activateAll bool) {
	app := sq.appStates.At(a.Index)
	if a.IsClosed || len(app.classes.Items) == 0 {
		return
	}
	if !app.rank.Equal(&a.Rank) {
		app.rank, sq.hasOrderChanged = a.Rank, true
		for _, group := range app.classes.Items {
			group.rank = a.Rank
			group.class.apps.Fix(group.classPosition)
			sq.repositionClass(group.class)
		}
	}
	for i := 0; i < len(app.classes.Items) && (activateAll || a.Gang != nil); i++ {
		c := app.classes.Items[i].class
		if activateAll || c.Gang != nil || c.taskGroup != nil && (c.tier() != tierDefault || a.Gang.TopologyLabel != "") {
			sq.moveToActiveList(c)
		}
	}
}

// ActivateApp activates all classes that contain pods of a.
func (sq *SchedulingQueue) ActivateApp(a *cache.App) { sq.handleAppChange(a, true) }

// SplitClass regroups the pods of c by AntiAffinityHash after its head failed an inter-pod filter.
// It returns false, and does nothing, if c is a gang or its key already has the head's hash.
func (sq *SchedulingQueue) SplitClass(c *EquivalenceClass) bool {
	if !sq.needsSplit(c) {
		return false
	}
	for _, p := range slices.Collect(c.Pods()) {
		sq.podStates.At(p.Index).isSplitByLabels = true
		sq.updatePodClass(p)
	}
	return true
}

func (sq *SchedulingQueue) needsSplit(c *EquivalenceClass) bool {
	return c.Gang == nil && c.antiAffinityHash != sq.cache.Constraints.AntiAffinityHash(c.FirstPod().UID)
}

// applyAppBackoff starts the backoff of c's application after a failed attempt, if its queue sets
// BackoffThreshold and at least that many of its pods are unschedulable for a reason other than
// quota.
func (sq *SchedulingQueue) applyAppBackoff(c *EquivalenceClass) {
	if c.app == nil || c.lacksQuota || c.app.BackoffUntil.After(sq.cache.Now) {
		return
	}
	var unschedulableCount uint64
	for _, group := range sq.appStates.At(c.app.Index).classes.Items {
		if other := group.class; other.BlockedSequenceNumber != 0 && !other.lacksQuota {
			unschedulableCount += uint64(other.PodCount)
		}
	}
	if properties := &c.Queue.Spec.Properties; unschedulableCount >= properties.BackoffThreshold {
		sq.cache.StartBackoff(c.app, properties.BackoffDelay)
	}
}
