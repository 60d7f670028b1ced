package diagnosis

import (
	"cmp"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// BuildTimeline returns the running pods in the subtree of root, and the start times of its
// pending pods according to one backfillSimulation of the whole cluster.
func (x *Explainer) BuildTimeline(root *cache.Queue) *model.Timeline {
	c := x.cache
	capacity := c.Capacity.Amounts()
	var running, upcoming timelineSpanSet
	var accounts []*cache.Account
	for q := root.Parent; q != nil; q = q.Parent {
		accounts = append(accounts, &q.Account)
	}
	for _, q := range root.Subtree() {
		// maxAccounts bounds the dimensions, each of which adds work to every simulation step.
		const maxAccounts = 32
		if q.PendingPodCount > 0 && len(accounts) < maxAccounts {
			accounts = append(accounts, &q.Account)
		}
	}
	for p := range root.Pods() {
		end, basis := c.EstimateMeanEndTime(p), model.BasisRunTimeLimits
		if end == cache.InfiniteTime {
			basis = model.BasisUnknown
		} else if p.RunTime.HasPrediction() {
			basis = model.BasisHistory
		}
		if p.State == cache.PodStatePlaced {
			running.addPods(p.App, 1, p.Charge, p.StartedAt, end, basis)
		}
	}
	if len(capacity) > 0 {
		sim := x.newBackfillSimulation(x.placer.AllNodes(), capacity, nil, accounts, capacity, "")
		pending := slices.Clone(sim.pendingJobs)
		sim.runUntilJobStarts(nil)
		for _, j := range pending {
			if request := j.request; request.App.Queue.IsInSubtree(root) {
				upcoming.addPods(request.App, len(request.Pods), request.Charge, j.startTime, j.startTime.Add(j.runTime), j.estimateBasis)
			}
		}
	}
	return &model.Timeline{
		Time:         c.Now,
		RunningSpans: running.toSortedSpans(c, func(s *timelineSpan) cache.UnixNanos { return s.endTime }),
		PendingSpans: upcoming.toSortedSpans(c, func(s *timelineSpan) cache.UnixNanos { return s.startTime }),
	}
}

// timelineSpanSet groups the pods of one application that have the same start minute, end minute and
// basis.
type timelineSpanSet struct {
	spansByKey map[timelineSpanKey]*timelineSpan
	spans      []*timelineSpan
}

type timelineSpanKey struct {
	app                *cache.App
	startTime, endTime cache.UnixNanos
	estimateBasis      model.EstimateBasis
}

type timelineSpan struct {
	timelineSpanKey
	podCount int
	charge   resource.Vector
}

func (set *timelineSpanSet) addPods(
	a *cache.App, podCount int, charge resource.Amounts, start, end cache.UnixNanos, basis model.EstimateBasis,
) {
	const minute = cache.UnixNanos(time.Minute)
	key := timelineSpanKey{a, start / minute, end / minute, basis}
	if set.spansByKey == nil {
		set.spansByKey = map[timelineSpanKey]*timelineSpan{}
	}
	s := set.spansByKey[key]
	if s == nil {
		s = &timelineSpan{timelineSpanKey: timelineSpanKey{a, start, end, basis}}
		set.spansByKey[key], set.spans = s, append(set.spans, s)
	}
	s.podCount += podCount
	s.charge.Add(charge, 1)
}

func (set *timelineSpanSet) toSortedSpans(c *cache.Cache, sortKey func(*timelineSpan) cache.UnixNanos) (sorted []model.TimelineSpan) {
	slices.SortStableFunc(set.spans, func(a, b *timelineSpan) int { return cmp.Compare(sortKey(a), sortKey(b)) })
	for _, s := range set.spans {
		sorted = append(sorted, model.TimelineSpan{
			App: s.app.ID, Queue: s.app.Queue.Path, PodCount: s.podCount, Charge: c.ToResourceList(&s.charge),
			StartTime: s.startTime.Time(), EndTime: s.endTime.Time(), Basis: s.estimateBasis,
		})
	}
	return sorted
}
