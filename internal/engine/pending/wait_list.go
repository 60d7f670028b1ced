package pending

import (
	"cmp"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
)

// waitList stores classes in scheduling order. It mirrors the queue tree, with a queueBranch for
// each queue that has classes in its subtree. Each tree node stores the minimum requirement of the
// classes in its subtree, so that a search can prune subtrees that cannot use the freed resources.
type waitList struct {
	key      waitListKey
	branches map[*cache.Queue]*queueBranch
	root     *queueBranch
	size     int
	// isActive is true for a list of active classes, which are attempted without a requeue. Such a
	// list has no subtree summaries.
	isActive bool
	listRequeueState
}

type waitListKey struct {
	placement.WaitKey
	tier schedulingTier
}

// queueBranch is the part of a waitList that belongs to one queue. The queue's own classes precede
// those of its children.
type queueBranch struct {
	list              *waitList
	queue             *cache.Queue
	parent            *queueBranch
	treeNode          treeNode
	isAttached        bool
	classes, children collections.Tree[treeItem]
	// childCount is the number of items in children. Their order reflects the first
	// syncedChangeCount changes in the queue's rankChangeLog.
	childCount, syncedChangeCount int
}

// waitListEntry is the entry of one class in one waitList.
type waitListEntry struct {
	treeNode      treeNode
	branch        *queueBranch
	class         *EquivalenceClass
	waitCondition *placement.WaitCondition
	// waitIndex is the index of wait in AttemptFailure.WaitConditions. It breaks ties between two
	// entries of one class.
	waitIndex int
}

type treeNode = collections.TreeNode[treeItem]

// treeItem is either a waitListEntry or a child queueBranch, with a copy of its sort keys.
type treeItem struct {
	entry         *waitListEntry
	appRank       cache.AppRank
	priority      int32
	creationOrder cache.CreationOrder

	child     *queueBranch
	queueRank cache.QueueRank

	summary subtreeSummary
}

type subtreeSummary struct {
	requirement placement.Requirement
	// minBlockedSequenceNumber is the lowest BlockedSequenceNumber of the classes in the subtree.
	minBlockedSequenceNumber uint64
}

func (s *subtreeSummary) mergeChildSummary(other *treeNode) {
	if other != nil {
		s.requirement.MergeMinimum(&other.Value.summary.requirement)
		s.minBlockedSequenceNumber = min(s.minBlockedSequenceNumber, other.Value.summary.minBlockedSequenceNumber)
	}
}

func updateSummary(a *treeNode) {
	it := &a.Value
	if it.entry != nil {
		it.summary = subtreeSummary{it.entry.waitCondition.Requirement, it.entry.class.BlockedSequenceNumber}
	} else {
		it.summary = cmp.Or(it.child.classes.Root, it.child.children.Root).Value.summary
		it.summary.mergeChildSummary(it.child.children.Root)
	}
	it.summary.mergeChildSummary(a.Left)
	it.summary.mergeChildSummary(a.Right)
}

func (a *treeItem) less(b *treeItem) bool {
	if a.child != nil {
		return a.queueRank.Precedes(&b.queueRank)
	}
	if order := a.appRank.Compare(&b.appRank); order != 0 {
		return order < 0
	}
	// Two entries can have the same creationOrder, because a class may still have the sort keys of
	// a pod that has moved to another class.
	return cmp.Or(cmp.Compare(b.priority, a.priority), a.creationOrder.Compare(b.creationOrder),
		a.entry.class.Index-b.entry.class.Index, a.entry.waitIndex-b.entry.waitIndex) < 0
}

// rankChangeLog records the children of one queue whose rank changed most recently. Each waitList
// applies the changes lazily when it is searched, so a rank change costs nothing in the lists that
// are not searched.
type rankChangeLog struct {
	recentlyChangedQueues []*cache.Queue
	totalCount            int
}

func (m *rankChangeLog) recordRankChange(q *cache.Queue) {
	if retainedCount := len(q.Parent.Children); len(m.recentlyChangedQueues) >= 2*retainedCount+8 {
		m.recentlyChangedQueues = slices.Delete(m.recentlyChangedQueues, 0, len(m.recentlyChangedQueues)-retainedCount)
	}
	m.recentlyChangedQueues, m.totalCount = append(m.recentlyChangedQueues, q), m.totalCount+1
}

func newWaitList(key waitListKey, isActive bool) *waitList {
	return &waitList{key: key, isActive: isActive, branches: map[*cache.Queue]*queueBranch{}}
}

func (sq *SchedulingQueue) getOrCreateBranch(list *waitList, q *cache.Queue) *queueBranch {
	b := list.branches[q]
	if b != nil {
		return b
	}
	b = &queueBranch{
		list: list, queue: q, classes: collections.Tree[treeItem]{Less: (*treeItem).less},
		syncedChangeCount: sq.rankChanges.At(q.Index).totalCount,
	}
	if !list.isActive {
		b.classes.ComputeAggregate = updateSummary
	}
	list.branches[q], b.children, b.treeNode.Value.child = b, b.classes, b
	if q.Parent == nil {
		list.root = b
	} else {
		b.parent = sq.getOrCreateBranch(list, q.Parent)
	}
	return b
}

func (sq *SchedulingQueue) insertEntry(list *waitList, e *waitListEntry) {
	e.branch = sq.getOrCreateBranch(list, e.class.Queue)
	list.size++
	e.insertIntoBranch()
}

func (e *waitListEntry) insertIntoBranch() {
	group, it := e.class.apps.Peek(), &e.treeNode.Value
	it.entry, it.appRank = e, group.rank.Snapshot()
	it.priority, it.creationOrder = group.pods.Peek().Priority, group.pods.Peek().CreationOrder
	e.branch.classes.Insert(&e.treeNode)
	e.branch.propagateChange()
}

func (e *waitListEntry) removeFromBranch() {
	e.branch.classes.Remove(&e.treeNode)
	e.branch.list.size--
	e.branch.propagateChange()
}

// propagateChange updates the ancestors of b after its contents have changed, and deletes empty
// branches. It also invalidates the list's cached candidate.
func (b *queueBranch) propagateChange() {
	b.list.candidateClass = nil
	for ; b.parent != nil; b = b.parent {
		inUse := b.classes.Root != nil || b.children.Root != nil
		if b.list.isActive && inUse == b.isAttached {
			return
		}
		b.updateAttachment(inUse)
		if !inUse {
			delete(b.list.branches, b.queue)
		}
	}
}

func (b *queueBranch) updateAttachment(attached bool) {
	if b.isAttached {
		b.parent.children.Remove(&b.treeNode)
		b.parent.childCount--
	}
	b.isAttached = attached
	if attached {
		b.treeNode.Value.queueRank = b.queue.Rank
		b.parent.children.Insert(&b.treeNode)
		b.parent.childCount++
	}
}

// repositionClass re-sorts the entries of c after its head or the head's application rank has
// changed.
func (sq *SchedulingQueue) repositionClass(c *EquivalenceClass) {
	group := c.apps.Peek()
	for _, e := range c.waitListEntries {
		if it := &e.treeNode.Value; it.creationOrder != group.pods.Peek().CreationOrder || it.appRank.Compare(&group.rank) != 0 {
			e.branch.classes.Remove(&e.treeNode)
			e.insertIntoBranch()
		}
	}
}

// syncBranchOrder re-sorts the children of b by the current ranks of their queues.
func (sq *SchedulingQueue) syncBranchOrder(b *queueBranch) {
	log := sq.rankChanges.At(b.queue.Index)
	unsyncedCount := log.totalCount - b.syncedChangeCount
	b.syncedChangeCount = log.totalCount
	if unsyncedCount == 0 {
		return
	}
	var moved []*queueBranch
	if unsyncedCount <= min(len(log.recentlyChangedQueues), b.childCount) {
		for _, q := range log.recentlyChangedQueues[len(log.recentlyChangedQueues)-unsyncedCount:] {
			moved = append(moved, b.list.branches[q])
		}
	} else {
		moved = appendChildren(moved, b.children.Root)
	}
	for _, child := range moved {
		if child != nil && child.treeNode.Value.queueRank != child.queue.Rank {
			child.updateAttachment(true)
		}
	}
}

func appendChildren(branches []*queueBranch, a *treeNode) []*queueBranch {
	if a == nil {
		return branches
	}
	return appendChildren(append(appendChildren(branches, a.Left), a.Value.child), a.Right)
}

// findFirstClass returns the first class of an active list, or the first class of a wait list that
// might use list.freedResources. It returns nil if there is none.
func (sq *SchedulingQueue) findFirstClass(list *waitList) *EquivalenceClass {
	if list.size == 0 {
		return nil
	}
	return sq.findFirstClassInBranch(list.root)
}

func (sq *SchedulingQueue) findFirstClassInBranch(b *queueBranch) *EquivalenceClass {
	if c := sq.findFirstClassInSubtree(b, b.classes.Root, findLeftmostItem(b.classes.Root)); c != nil || b.childCount == 0 {
		return c
	}
	if b.childCount == 1 {
		return sq.findFirstClassInBranch(b.children.Root.Value.child)
	}
	sq.syncBranchOrder(b)
	return sq.findFirstClassInSubtree(b, b.children.Root, findLeftmostItem(b.children.Root))
}

func findLeftmostItem(a *treeNode) (first *treeItem) {
	for ; a != nil; a = a.Left {
		first = &a.Value
	}
	return first
}

// findFirstClassInSubtree is findFirstClass for the subtree at a. No item of the subtree precedes
// lowerBound, so the subtree is pruned if its minimum requirement fails the queueing hint at the
// position of lowerBound.
func (sq *SchedulingQueue) findFirstClassInSubtree(b *queueBranch, a *treeNode, lowerBound *treeItem) *EquivalenceClass {
	if a == nil {
		return nil
	}
	list, it := b.list, &a.Value
	if !list.isActive && (a.Left != nil || a.Right != nil) {
		info := cache.RequestInfo{Queue: b.queue}
		if lowerBound.child != nil {
			info.Queue, info.IncludesLaterSiblings = lowerBound.child.queue, true
		} else {
			info.Pod = lowerBound.entry.class.FirstPod()
			info.App = info.Pod.App
		}
		if !sq.mayBecomeSchedulable(list, &it.summary, info) {
			return nil
		}
	}
	c := sq.findFirstClassInSubtree(b, a.Left, lowerBound)
	switch {
	case c != nil:
	case it.child != nil:
		c = sq.findFirstClassInBranch(it.child)
	case list.isActive || sq.canUseFreedResources(list, it.entry):
		c = it.entry.class
	}
	if c != nil {
		return c
	}
	return sq.findFirstClassInSubtree(b, a.Right, it)
}

// mayBecomeSchedulable reports whether some class that s summarizes has not been attempted since
// the list's last requeue, and might use list.freedResources.
func (sq *SchedulingQueue) mayBecomeSchedulable(list *waitList, s *subtreeSummary, info cache.RequestInfo) bool {
	sq.HintCallCount++
	sq.requestInfo = info
	sq.requestInfo.Priority, sq.requestInfo.RunTime = s.requirement.Priority, s.requirement.RunTime
	sq.requestInfo.ReservationExemptions = list.key.ReservationExemptions
	return s.minBlockedSequenceNumber < list.requeueSequenceNumber && sq.queueingHint(&list.key.WaitKey, &s.requirement, &sq.requestInfo, &list.freedResources)
}

func (sq *SchedulingQueue) canUseFreedResources(list *waitList, e *waitListEntry) bool {
	c, head := e.class, e.class.FirstPod()
	info := cache.RequestInfo{Queue: c.Queue, App: head.App, Pod: head}
	return sq.mayBecomeSchedulable(list, &subtreeSummary{e.waitCondition.Requirement, c.BlockedSequenceNumber}, info) &&
		(!e.waitCondition.HasFilterFailure || sq.needsSplit(c) || !sq.placer.RejectsAllNodes(head, &list.freedResources))
}
