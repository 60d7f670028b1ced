// Package pending implements the scheduling queue, which selects the pending pods to attempt next.
//
// Pods whose attempts would have the same result form an EquivalenceClass. A class is either
// active, or unschedulable and stored in wait lists according to what it lacks. When resources are
// freed, the affected wait lists are marked for requeue, and each is searched for its first class
// that might use them. The other classes are not attempted.
//
// Start at SchedulingQueue.NextClass (scheduling_queue.go) and MarkUnschedulable (requeue.go).
package pending

import (
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
)

// QueueingHintFunc reports whether a request with the given Requirement might use some of the
// FreedResources. It must be monotonic: if it returns false, it must also return false for any
// larger requirement and for any request later in scheduling order.
type QueueingHintFunc func(*placement.WaitKey, *placement.Requirement, *cache.RequestInfo, *placement.FreedResources) bool

// SchedulingQueue stores the pending pods, grouped into equivalence classes, in scheduling order.
type SchedulingQueue struct {
	cache        *cache.Cache
	placer       *placement.Placer
	queueingHint QueueingHintFunc

	Classes collections.IndexedSet[*EquivalenceClass]
	// FailedAttemptCount counts the calls to MarkUnschedulable.
	FailedAttemptCount uint64

	classByKey         map[classKey]*EquivalenceClass
	classesByUserShare map[*cache.UserShare]*collections.IndexedSet[*EquivalenceClass]
	classIndexes       collections.IDAllocator
	appPods            map[appPodsKey]*appPods
	podStates          collections.PagedArray[podState]
	appStates          collections.PagedArray[appState]
	rankChanges        collections.PagedArray[rankChangeLog] // by parent queue

	activeLists [tierCount]*waitList
	// hasPrioritizedRecoveredPods is true once prioritizeRecoveredPods has run, in the first call to NextClass.
	hasPrioritizedRecoveredPods bool
	requeueState
	watchRegistry
}

// New returns an empty SchedulingQueue.
func New(state *cache.Cache, placer *placement.Placer, queueingHint QueueingHintFunc) *SchedulingQueue {
	sq := &SchedulingQueue{
		cache: state, placer: placer, queueingHint: queueingHint, requeueState: newRequeueState(),
		watchers:           map[watchKey]*collections.IndexedSet[*watcher]{},
		Classes:            collections.IndexedSet[*EquivalenceClass]{GetPositionPointer: func(c *EquivalenceClass) *int { return &c.position }},
		classByKey:         map[classKey]*EquivalenceClass{},
		classesByUserShare: map[*cache.UserShare]*collections.IndexedSet[*EquivalenceClass]{},
		appPods:            map[appPodsKey]*appPods{},
	}
	for t := range tierCount {
		sq.activeLists[t] = newWaitList(waitListKey{tier: t}, true)
	}
	return sq
}

// schedulingTier specifies whether a class may be scheduled ahead of the normal scheduling order.
// See selectTier.
type schedulingTier uint8

const (
	tierDefault                schedulingTier = iota
	tierGangMemberReplacement                 // replaces a lost member of a running gang; precedes pending gangs
	tierPlaceholderReplacement                // replaces a placeholder; precedes other pods that could take its resources
	tierExclusiveReservation                  // has an exclusive reservation; precedes pods of no higher priority once it fits there
	tierRecoveredPod                          // a previous leader had freed resources for it; precedes all others
	tierCount
)

func (c *EquivalenceClass) tier() schedulingTier {
	switch {
	case c.isRecovered:
		return tierRecoveredPod
	case c.hasExclusiveReservation:
		return tierExclusiveReservation
	case c.taskGroup == nil || c.taskGroup.Gang.Phase != model.GangStarted:
		return tierDefault
	case c.taskGroup.PlaceholderCount > 0:
		return tierPlaceholderReplacement
	case c.taskGroup.IsBelowMinMember():
		return tierGangMemberReplacement
	}
	return tierDefault
}

// NextClass returns the next class to attempt, or nil if there is none. The class stays active
// until MarkUnschedulable is called for it or it becomes empty.
func (sq *SchedulingQueue) NextClass() *EquivalenceClass {
	if !sq.hasPrioritizedRecoveredPods {
		sq.prioritizeRecoveredPods()
	}
	sq.syncWithCache()
	for {
		var firstByTier [tierCount]*EquivalenceClass
		var lists [tierCount]*waitList
		for t, list := range sq.activeLists {
			firstByTier[t] = sq.findFirstClass(list)
		}
		for _, list := range slices.Backward(sq.requeueLists.Items) {
			c, t := sq.findFirstCandidateClass(list), list.key.tier
			if c != nil && (firstByTier[t] == nil || c.FirstPod().Precedes(firstByTier[t].FirstPod())) {
				firstByTier[t], lists[t] = c, list
			}
		}
		t := selectTier(&firstByTier)
		switch c, list := firstByTier[t], lists[t]; {
		case c == nil:
			isIdle := sq.flushDeferredRequeues()
			if isIdle {
				return nil
			}
		case list != nil && list.searchEpoch != sq.cache.Epoch:
			list.candidateClass = nil // search again: other pods may have used the freed resources
		default:
			if t == tierDefault {
				c = sq.selectShortestClass(c)
			}
			sq.ActivateClass(c)
			return c
		}
	}
}

// selectTier returns the tier to schedule from, given the first class of each tier.
func selectTier(firstByTier *[tierCount]*EquivalenceClass) schedulingTier {
	earliest := tierDefault
	for t, c := range firstByTier {
		if c != nil && (firstByTier[earliest] == nil || c.FirstPod().Precedes(firstByTier[earliest].FirstPod())) {
			earliest = schedulingTier(t)
		}
	}
	switch {
	case firstByTier[tierRecoveredPod] != nil:
		return tierRecoveredPod
	case firstByTier[tierExclusiveReservation] != nil && firstByTier[tierExclusiveReservation].FirstPod().FitsExclusiveNode() &&
		firstByTier[tierExclusiveReservation].priority >= firstByTier[earliest].FirstPod().Priority:
		return tierExclusiveReservation
	case firstByTier[tierPlaceholderReplacement] != nil:
		return tierPlaceholderReplacement
	case firstByTier[tierGangMemberReplacement] != nil && firstByTier[earliest].Gang != nil:
		return tierGangMemberReplacement
	}
	return earliest
}

// prioritizeRecoveredPods moves to tierRecoveredPod the classes for which a previous leader had freed
// resources, so that other pods do not take those: nominated preemptors, the remaining members of
// a partially bound gang, and all classes outside tierDefault.
func (sq *SchedulingQueue) prioritizeRecoveredPods() {
	sq.hasPrioritizedRecoveredPods = true
	for _, c := range sq.Classes.Items {
		c.isRecovered = c.tier() != tierDefault || c.Gang != nil && c.Gang.App.AssignedCount > 0
		for p := range c.Pods() {
			c.isRecovered = c.isRecovered || p.NominatedNodeName != ""
		}
		sq.moveToActiveList(c)
	}
}

// HandleEvent updates the classes for a cache event, and requeues those that it may make
// schedulable.
func (sq *SchedulingQueue) HandleEvent(e cache.Event) {
	if e.Kind == cache.PodAssigned || e.Kind == cache.PodUnassigned || e.Kind == cache.NodeChanged {
		sq.placer.ResetReservationMoves()
	}
	switch e.Kind {
	case cache.PodChanged:
		sq.updatePodClass(e.Pod)
	case cache.AppChanged:
		sq.handleAppChange(e.App, false)
	case cache.PrioritiesChanged:
		// The new priorities invalidate the order of the application's heaps, so empty them before
		// adding the pods again.
		for _, p := range e.App.Pods.Items {
			sq.dequeuePod(sq.podStates.At(p.Index))
		}
		fallthrough
	case cache.AppClassesInvalidated:
		for _, p := range e.App.Pods.Items {
			sq.updatePodClass(p)
		}
		sq.handleAppChange(e.App, true)
	case cache.QueueRankChanged:
		sq.rankChanges.At(e.Queue.Parent.Index).recordRankChange(e.Queue)
		sq.rankChangeCount++
		sq.hasOrderChanged = sq.hasOrderChanged || e.Queue.HasPendingSibling()
	case cache.UserShareChanged:
		sq.handleUserShareChange(e.UserShare)
	case cache.NodeResourcesFreed:
		sq.requeueForNode(e.Node, true)
		sq.notifyWatchers(watchKey{kind: watchNodeResourcesFreed, node: e.Node.Name})
		sq.notifyWatchers(watchKey{kind: watchEarlierResourceRelease})
		if res := e.Node.ExclusiveReservation; res != nil {
			sq.activateOwner(res)
		}
	case cache.QuotaFreed:
		sq.requeueForAccount(e.Account, true)
	case cache.NodeChanged:
		sq.HandleConstraintsChange()
		for _, set := range sq.placer.HandleNodeChange(e.Node) {
			sq.activateNodeSetClasses(set)
		}
	case cache.PodAssigned:
		sq.notifyEventKeyWatchers(watchPodAssigned, e.Pod)
		sq.deferReservationRechecks(e.Pod, e.Node)
	case cache.PodEndTimeChanged:
		sq.notifyWatchers(watchKey{kind: watchEarlierResourceRelease})
		sq.deferReservationRechecks(e.Pod, e.Node)
	case cache.PodUnassigned:
		sq.notifyEventKeyWatchers(watchPodUnassigned, e.Pod)
		if e.Pod.IsLongRunning {
			sq.notifyWatchers(watchKey{kind: watchLongRunningPodRemoved})
		}
	case cache.ReservationInvalidated:
		sq.activateOwner(e.Reservation)
	}
}

// activateOwner activates the class of the pod, or the classes of the gang, that res belongs to.
func (sq *SchedulingQueue) activateOwner(res *cache.Reservation) {
	switch {
	case res.IsRemoved:
	case len(res.Pods) == 0:
		sq.ActivateApp(res.Owner)
	case sq.FindClass(res.Pods[0]) != nil:
		sq.ActivateClass(sq.FindClass(res.Pods[0]))
	}
}
