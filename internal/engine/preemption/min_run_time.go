package preemption

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
)

// isBelowMinRunTime reports whether p has run for less than the MinRunTime of its queue. If so, it
// lowers ev.nextEvictableAt to the time at which p becomes evictable.
func (ev *Evaluator) isBelowMinRunTime(p *cache.Pod) bool {
	minRunTime := p.App.Queue.Spec.Properties.MinRunTime
	if minRunTime == 0 {
		return false
	}
	end := ev.computeStartTime(p).Add(minRunTime)
	if !end.After(ev.cache.Now) {
		return false
	}
	ev.nextEvictableAt = collections.EarliestTime(ev.nextEvictableAt, end)
	return true
}

// gangStartCache stores the earliest member start time of each gang, for computeStartTime. It is
// valid for one value of Cache.Epoch.
type gangStartCache struct {
	epoch           uint64
	startTimeByGang map[*cache.Gang]cache.UnixNanos
}

// computeStartTime returns the time from which the minimum run time of p is measured. In a gang
// with EvictsAllMembers it is the start of the earliest member. Otherwise, each new member would
// renew the protection of the whole gang.
func (ev *Evaluator) computeStartTime(p *cache.Pod) time.Time {
	if !p.IsInRunningGang() || !p.App.Gang.EvictsAllMembers {
		return p.StartedAt.Time()
	}
	starts := &ev.gangStartTimes
	if starts.startTimeByGang == nil || starts.epoch != ev.cache.Epoch {
		*starts = gangStartCache{ev.cache.Epoch, map[*cache.Gang]cache.UnixNanos{}}
	}
	start, found := starts.startTimeByGang[p.App.Gang]
	if !found {
		start = cache.InfiniteTime
		for _, member := range p.App.Pods.Items {
			if member.Group != nil && member.State == cache.PodStatePlaced && !member.IsReleasing && !member.IsPlaceholder {
				start = min(start, member.StartedAt)
			}
		}
		starts.startTimeByGang[p.App.Gang] = start
	}
	return min(start, p.StartedAt).Time()
}

// isProtectedByMinRunTime reports whether the minimum run time prevents rule from evicting p.
// daemonSetRule ignores the minimum run time.
func (ev *Evaluator) isProtectedByMinRunTime(p *cache.Pod, rule Rule) bool {
	if loan, ok := rule.(*loanRule); ok && loan.ignoresMinRunTime {
		return false
	}
	_, isDaemonSet := rule.(daemonSetRule)
	return !isDaemonSet && ev.isBelowMinRunTime(p)
}

// computeRetryTime returns when to repeat a search that skipped pods below their minimum run time,
// or zero if it skipped none. The result is at least one second from now, so that many pods with
// consecutive start times cause at most one search per second.
func (ev *Evaluator) computeRetryTime() time.Time {
	earliest := ev.cache.Now.Add(time.Second)
	if !ev.nextEvictableAt.IsZero() && ev.nextEvictableAt.Before(earliest) {
		return earliest
	}
	return ev.nextEvictableAt
}
