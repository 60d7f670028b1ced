package pending

import (
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// VictimSearchInterval is the minimum interval between two victim searches for one class.
	VictimSearchInterval = 15 * time.Second
	// longWaitListThreshold is the size above which a WaitForQuota list is also requeued for freed
	// node resources. For a longer list, that is cheaper than moving its classes back and forth
	// between quota and node resource wait lists.
	longWaitListThreshold = 32
)

// requeueState indexes the wait lists by the changes that affect them, and tracks the lists that
// are marked for requeue.
type requeueState struct {
	waitLists       map[waitListKey]*waitList
	listsByNodeSet  map[*placement.NodeSet][]*waitList
	listsByAccount  map[*cache.Account][]*waitList
	victimWaitLists []*waitList
	// requeueLists are the wait lists with freed resources that one of their classes may still be
	// able to use.
	requeueLists collections.IndexedSet[*waitList]
	// lastSequenceNumber orders failed attempts (BlockedSequenceNumber) and requeues (requeueSequenceNumber). A class is a candidate
	// only if its BlockedSequenceNumber is below the list's requeueSequenceNumber, so it is attempted at most once per
	// requeue.
	lastSequenceNumber uint64

	// listsLackingClusterResources are the wait lists whose classes could reserve nodes if the cluster's
	// total free resources rose above freeResourcesLowWatermark.
	listsLackingClusterResources collections.IndexedSet[*waitList]
	freeResourcesLowWatermark    resource.Vector
	// hasFreedResources is true if node resources were freed since the last flushDeferredRequeues.
	// reordered is true if the scheduling order has changed since the last syncWithCache.
	hasFreedResources, hasOrderChanged bool
	// hadReservations is true if QueueOrderReservationKind reservations existed when freeResourcesLowWatermark was
	// last reset.
	hadReservations bool
	rankChangeCount uint64

	lowestPriority int32 // Cache.LowestPriority at the last syncWithCache
	// deferredRechecks are the reservations whose owners are activated once no other class is left
	// to attempt.
	deferredRechecks []*cache.Reservation

	victimSearchTimer collections.Timer
	victimSearchEpoch uint64

	requestInfo cache.RequestInfo
	// HintCallCount counts the calls to mayBecomeSchedulable. Tests use it to measure algorithmic
	// complexity.
	HintCallCount uint64
}

// listRequeueState is the state of a wait list's current requeue.
type listRequeueState struct {
	freedResources        placement.FreedResources
	requeueSequenceNumber uint64
	// candidateClass caches the first class that could use freed when Cache.Epoch was searchEpoch. As
	// the freed resources are consumed, the first such class can only move later in scheduling
	// order.
	candidateClass                                   *EquivalenceClass
	searchEpoch, rankChangeCount                     uint64
	requeuePosition, lackingClusterResourcesPosition int
	isLongList                                       bool
}

func newRequeueState() requeueState {
	return requeueState{
		waitLists:                    map[waitListKey]*waitList{},
		listsByNodeSet:               map[*placement.NodeSet][]*waitList{},
		listsByAccount:               map[*cache.Account][]*waitList{},
		requeueLists:                 collections.IndexedSet[*waitList]{GetPositionPointer: func(list *waitList) *int { return &list.requeuePosition }},
		listsLackingClusterResources: collections.IndexedSet[*waitList]{GetPositionPointer: func(list *waitList) *int { return &list.lackingClusterResourcesPosition }},
	}
}

// MarkUnschedulable moves c to the wait lists for failure. c is not attempted again until an event
// may have resolved failure, or until failure.RetryAt.
func (sq *SchedulingQueue) MarkUnschedulable(c *EquivalenceClass, failure *placement.AttemptFailure) {
	sq.removeFromLists(c)
	sq.lastSequenceNumber++
	sq.FailedAttemptCount++
	c.BlockedSequenceNumber, c.isRecovered, c.lacksQuota = sq.lastSequenceNumber, false, failure.ExceededAccount != nil
	for i := range failure.WaitConditions {
		w := &failure.WaitConditions[i]
		list, e := sq.getOrCreateList(waitListKey{w.WaitKey, c.tier()}), &waitListEntry{class: c, waitCondition: w, waitIndex: i}
		sq.insertEntry(list, e)
		c.waitListEntries, list.isLongList = append(c.waitListEntries, e), list.isLongList || list.size > longWaitListThreshold
		if w.Kind == placement.WaitForResources {
			c.LackedNodeResources = true
			if failure.LacksClusterResources {
				sq.markListLackingClusterResources(list)
			}
		}
	}
	sq.registerWatches(c, failure)
	sq.scheduleActivation(c, failure.RetryAt)
	sq.applyAppBackoff(c)
}

func (sq *SchedulingQueue) getOrCreateList(key waitListKey) *waitList {
	list := sq.waitLists[key]
	if list == nil {
		list = newWaitList(key, false)
		sq.waitLists[key] = list
		sq.updateListIndexes(list, func(lists []*waitList) []*waitList { return append(lists, list) })
	}
	return list
}

// updateListIndexes applies edit to each index slice that list belongs in.
func (sq *SchedulingQueue) updateListIndexes(list *waitList, edit func([]*waitList) []*waitList) {
	key := &list.key
	if key.Kind == placement.WaitForVictims {
		sq.victimWaitLists = edit(sq.victimWaitLists)
	}
	if key.Account != nil {
		sq.listsByAccount[key.Account] = edit(sq.listsByAccount[key.Account])
		if len(sq.listsByAccount[key.Account]) == 0 {
			delete(sq.listsByAccount, key.Account)
		}
	}
	if key.Nodes != nil {
		sq.listsByNodeSet[key.Nodes] = edit(sq.listsByNodeSet[key.Nodes])
		if len(sq.listsByNodeSet[key.Nodes]) == 0 {
			delete(sq.listsByNodeSet, key.Nodes)
		}
	}
}

func (sq *SchedulingQueue) removeFromLists(c *EquivalenceClass) {
	for _, e := range c.waitListEntries {
		list := e.branch.list
		e.removeFromBranch()
		if list.size == 0 && !list.isActive {
			delete(sq.waitLists, list.key)
			sq.updateListIndexes(list, func(lists []*waitList) []*waitList { return collections.RemoveItem(lists, list) })
			sq.requeueLists.SetMembership(list, false)
			sq.listsLackingClusterResources.SetMembership(list, false)
		}
	}
	clear(c.waitListEntries)
	c.waitListEntries = c.waitListEntries[:0]
	sq.removeWatches(c)
	sq.cache.DisarmTimer(&c.retryTimer)
}

// ActivateClass moves c to the active list of its tier, unless it is already active.
func (sq *SchedulingQueue) ActivateClass(c *EquivalenceClass) {
	if c.BlockedSequenceNumber != 0 {
		sq.moveToActiveList(c)
	}
}

func (sq *SchedulingQueue) moveToActiveList(c *EquivalenceClass) {
	list := sq.activeLists[c.tier()]
	if len(c.waitListEntries) == 1 && c.waitListEntries[0].branch.list == list {
		sq.repositionClass(c)
		return
	}
	sq.removeFromLists(c)
	c.BlockedSequenceNumber, c.activeEntry.class, c.waitListEntries = 0, c, append(c.waitListEntries, &c.activeEntry)
	sq.insertEntry(list, &c.activeEntry)
}

// scheduleActivation activates the unschedulable class c no later than deadline. It ignores a zero
// deadline.
func (sq *SchedulingQueue) scheduleActivation(c *EquivalenceClass, deadline time.Time) {
	if c.BlockedSequenceNumber != 0 && !deadline.IsZero() && (!c.retryTimer.IsArmed() || deadline.Before(c.retryTimer.Deadline)) {
		sq.cache.ArmTimer(&c.retryTimer, deadline, func() { sq.ActivateClass(c) })
	}
}

func (sq *SchedulingQueue) activateNodeSetClasses(set *placement.NodeSet) {
	for _, c := range sq.Classes.Items {
		if slices.ContainsFunc(c.waitListEntries, func(e *waitListEntry) bool { return e.branch.list.key.Nodes == set }) {
			sq.ActivateClass(c)
		}
	}
}

// markListForRequeue makes all classes of list candidates again, and returns list.freed for the
// caller to add to. resourcesReleased is false if only the scheduling order has changed.
func (sq *SchedulingQueue) markListForRequeue(list *waitList, resourcesReleased bool) *placement.FreedResources {
	sq.lastSequenceNumber++
	sq.requeueLists.SetMembership(list, true)
	list.requeueSequenceNumber, list.candidateClass = sq.lastSequenceNumber, nil
	list.freedResources.HasReleasedResources = list.freedResources.HasReleasedResources || resourcesReleased
	list.freedResources.HaveClusterResourcesIncreased = list.freedResources.HaveClusterResourcesIncreased || list.lackingClusterResourcesPosition != 0
	return &list.freedResources
}

func (sq *SchedulingQueue) requeueForNode(n *cache.Node, resourcesReleased bool) {
	sq.hasFreedResources = true
	if !n.Exists() {
		return
	}
	sq.placer.RecordFreedNode(n)
	for _, set := range sq.placer.ListSetsContainingNode(n) {
		for _, list := range sq.listsByNodeSet[set] {
			if list.key.Kind == placement.WaitForResources || list.key.Kind == placement.WaitForQuota && list.isLongList {
				sq.markListForRequeue(list, resourcesReleased).AddNode(&list.key.WaitKey, n)
			}
		}
	}
}

func (sq *SchedulingQueue) requeueForAccount(acc *cache.Account, resourcesReleased bool) {
	for _, list := range sq.listsByAccount[acc] {
		freed := sq.markListForRequeue(list, resourcesReleased)
		freed.IncludesAllNodes, freed.IsQuotaOnly = true, !list.isLongList
	}
}

// findFirstCandidateClass returns the first class of list that might use list.freed. If there is none, it
// ends the list's requeue and returns nil.
func (sq *SchedulingQueue) findFirstCandidateClass(list *waitList) *EquivalenceClass {
	// A change of queue ranks invalidates the candidate only if the list has classes of more than
	// one queue.
	if c := list.candidateClass; c == nil || list.rankChangeCount != sq.rankChangeCount && len(list.branches) > c.Queue.Depth+1 {
		list.candidateClass, list.searchEpoch, list.rankChangeCount = sq.findFirstClass(list), sq.cache.Epoch, sq.rankChangeCount
	}
	if list.freedResources.LacksClusterResources {
		sq.markListLackingClusterResources(list)
	}
	if list.candidateClass == nil {
		sq.requeueLists.SetMembership(list, false)
		list.freedResources = placement.FreedResources{Nodes: list.freedResources.Nodes[:0]}
	}
	return list.candidateClass
}

// markListLackingClusterResources adds list to listsLackingClusterResources, and lowers freeResourcesLowWatermark to at most
// Cache.Free.
func (sq *SchedulingQueue) markListLackingClusterResources(list *waitList) {
	sq.listsLackingClusterResources.SetMembership(list, true)
	sq.freeResourcesLowWatermark.Add(sq.freeResourcesLowWatermark.SaturatingSub(&sq.cache.FreeResources), -1)
}

// syncWithCache requeues classes after a change of Cache.NodeGeneration, of the lowest priority or
// of the scheduling order. After a reordering, a class may precede the owner of a reservation and
// so be allowed to use the reserved resources.
func (sq *SchedulingQueue) syncWithCache() {
	if sq.nodeGeneration != sq.cache.NodeGeneration {
		sq.nodeGeneration = sq.cache.NodeGeneration
		sq.notifyWatchers(watchKey{kind: watchNodeGenerationChanged})
	}
	// Classes that had the lowest priority can now be overtaken by pods of lower priority, which
	// may make them eligible for a reservation.
	previousLowest := sq.lowestPriority
	sq.lowestPriority = sq.cache.LowestPriority()
	if sq.lowestPriority < previousLowest {
		for _, c := range sq.Classes.Items {
			for _, e := range c.waitListEntries {
				list := e.branch.list
				waitsForResourcesOrQuota := !list.isActive && list.key.Kind <= placement.WaitForQuota
				if waitsForResourcesOrQuota && c.priority > sq.lowestPriority && c.priority <= previousLowest {
					freed := sq.markListForRequeue(list, true)
					freed.IncludesAllNodes, freed.IsQuotaOnly = true, !list.isLongList
				}
			}
		}
	}
	if !sq.hasOrderChanged {
		return
	}
	sq.hasOrderChanged = false
	for _, res := range sq.cache.QueueOrderReservations.Items {
		if sq.placer.IsReservationOutranked(res) {
			sq.activateOwner(res)
		}
		for _, nodeResources := range res.Nodes {
			if nodeResources.Node.HasFreeCommonResources(nodeResources.Resources) {
				sq.requeueForNode(nodeResources.Node, false)
			}
		}
		for _, acc := range res.Accounts {
			sq.requeueForAccount(acc, false)
		}
	}
}

// deferReservationRechecks adds to deferredRechecks the reservations that are affected when p is
// assigned to n or its expected end changes. p may use quota that a reservation's owner needs, or
// delay the owner's planned start and so allow more backfill.
func (sq *SchedulingQueue) deferReservationRechecks(p *cache.Pod, n *cache.Node) {
	state := sq.cache
	if len(state.QueueOrderReservations.Items) == 0 && n.ExclusiveReservation == nil {
		return
	}
	deferRecheck := func(reservations ...*cache.Reservation) {
		for _, res := range reservations {
			if res == nil || res.IsRemoved || slices.Contains(sq.deferredRechecks, res) {
				continue
			}
			if state.BoundedRunTimePodCount > 0 || res.Kind == cache.QueueOrderReservationKind && sq.placer.IsReservationOutranked(res) {
				sq.deferredRechecks = append(sq.deferredRechecks, res)
			}
		}
	}
	deferRecheck(n.ExclusiveReservation)
	for i := 0; p.App != nil && i < len(p.App.Accounts); i++ {
		deferRecheck(p.App.Accounts[i].Reservations...)
	}
	if state.BoundedRunTimePodCount > 0 && n.Exists() {
		for _, set := range sq.placer.ListSetsContainingNode(n) {
			deferRecheck(set.Reservations()...)
		}
	}
}

// flushDeferredRequeues performs the requeues that are deferred until no class is left to attempt.
// It returns true if there is still nothing to attempt afterwards.
func (sq *SchedulingQueue) flushDeferredRequeues() (isIdle bool) {
	state := sq.cache
	if len(sq.victimWaitLists) > 0 && sq.victimSearchEpoch != state.Epoch && !sq.victimSearchTimer.IsArmed() {
		nextSearchAt := sq.victimSearchTimer.Deadline.Add(VictimSearchInterval)
		state.ArmTimer(&sq.victimSearchTimer, slices.MaxFunc([]time.Time{nextSearchAt, state.Now}, time.Time.Compare), func() {
			sq.victimSearchEpoch = state.Epoch
			for _, list := range sq.victimWaitLists {
				sq.markListForRequeue(list, true)
			}
		})
	}
	activated := len(sq.deferredRechecks) > 0
	for _, res := range collections.DrainSlice(&sq.deferredRechecks) {
		sq.activateOwner(res)
	}
	// Removing a reservation increases the available cluster total without increasing Cache.Free.
	mayHaveIncreased := sq.hasFreedResources && len(sq.listsLackingClusterResources.Items) > 0 &&
		(sq.hadReservations || len(state.FreeResources.SaturatingSub(&sq.freeResourcesLowWatermark)) > 0)
	if mayHaveIncreased {
		for _, list := range slices.Backward(sq.listsLackingClusterResources.Items) {
			sq.markListForRequeue(list, true)
			sq.listsLackingClusterResources.SetMembership(list, false)
		}
	}
	sq.hasFreedResources, sq.hadReservations = false, len(state.QueueOrderReservations.Items) > 0
	sq.freeResourcesLowWatermark = state.FreeResources.Clone()
	return len(sq.requeueLists.Items) == 0 && !activated
}
