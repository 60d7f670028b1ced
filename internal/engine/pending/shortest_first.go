package pending

import (
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
)

// Among backfill candidates, the class with the shortest predicted run time is attempted first.
// Only classes of the same queue and priority are compared, so queue order and priority order
// still apply.

// maxActiveClassLookahead bounds the number of active classes that are compared. Active lists have no
// subtree summaries with which to prune the search.
const maxActiveClassLookahead = 64

// selectShortestClass returns the class with the shortest predicted run time among those that tie
// with first except for arrival time. It returns first if that is not a backfill candidate.
func (sq *SchedulingQueue) selectShortestClass(first *EquivalenceClass) *EquivalenceClass {
	head := first.FirstPod()
	if !sq.placer.IsBackfillCandidate(head) {
		return first
	}
	s := shortestFirstSearch{
		queue: sq, firstPod: head, bestClass: first, bestRunTime: head.RunTime.PredictedDuration, remainingLookahead: maxActiveClassLookahead,
	}
	for _, list := range append(slices.Clip(sq.requeueLists.Items), sq.activeLists[tierDefault]) {
		if b := list.branches[first.Queue]; b != nil && list.key.tier == tierDefault && list.key.Kind <= placement.WaitForQuota {
			s.visitSubtree(list, b.classes.Root)
		}
	}
	return s.bestClass
}

type shortestFirstSearch struct {
	queue              *SchedulingQueue
	firstPod           *cache.Pod
	bestClass          *EquivalenceClass
	bestRunTime        time.Duration
	remainingLookahead int
}

// visitSubtree updates s.bestClass from the subtree at a, in scheduling order. It returns false to end
// the search, when no later class can have the rank of s.head or the lookahead is exhausted.
func (s *shortestFirstSearch) visitSubtree(list *waitList, a *treeNode) bool {
	if a == nil || !list.isActive && s.canPrune(list, &a.Value.summary) {
		return true
	}
	if !s.visitSubtree(list, a.Left) {
		return false
	}
	e := a.Value.entry
	p := e.class.FirstPod()
	if list.isActive {
		s.remainingLookahead--
	}
	isSameRank := p.App.Rank.EqualIgnoringArrival(&s.firstPod.App.Rank)
	if !isSameRank && s.firstPod.Precedes(p) || list.isActive && s.remainingLookahead < 0 {
		return false
	}
	runTime := p.RunTime.PredictedDuration
	precedesBest := isSameRank && p.Priority == s.firstPod.Priority &&
		(runTime < s.bestRunTime || runTime == s.bestRunTime && p.Precedes(s.bestClass.FirstPod()))
	if precedesBest && (list.isActive || s.queue.canUseFreedResources(list, e)) {
		s.bestClass, s.bestRunTime = e.class, runTime
	}
	return s.visitSubtree(list, a.Right)
}

// canPrune reports whether all classes that summary covers run longer than s.bestClass, or none of them
// can use the freed resources of list.
func (s *shortestFirstSearch) canPrune(list *waitList, summary *subtreeSummary) bool {
	return summary.requirement.RunTime.PredictedDuration > s.bestRunTime ||
		!s.queue.mayBecomeSchedulable(list, summary, cache.RequestInfo{Queue: s.firstPod.App.Queue, App: s.firstPod.App, Pod: s.firstPod})
}
