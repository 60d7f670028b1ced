package cache

import (
	"cmp"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/prediction"
)

// minGracePeriodCap is the grace period that a pod may use in full, however low runtime.max is.
const minGracePeriodCap = time.Hour

// The sources of a run-time limit, as they appear in messages.
const (
	runTimeLimitSourceAnnotation        = "its annotation"
	runTimeLimitSourceEarlierAnnotation = "an earlier value of its annotation"
	runTimeLimitSourceActiveDeadline    = "its activeDeadlineSeconds"
	runTimeLimitSourceQueue             = "runtime.max of its queue"
	runTimeLimitSourceBackfill          = "the limit on which it was lent held room"
)

// RunTimeLimit is a limit and its source. The zero value is no limit.
type RunTimeLimit struct {
	Duration time.Duration
	Source   string
}

// LowerToDuration sets limit to duration and source if duration is positive and strictly lower than limit.
func (limit *RunTimeLimit) LowerToDuration(duration time.Duration, source string) {
	duration = min(duration, prediction.MaxRunDuration)
	if duration > 0 && duration < cmp.Or(limit.Duration, InfiniteDuration) {
		*limit = RunTimeLimit{duration, source}
	}
}

// RunTimeLimitEnforcer terminates the pods that reach their run-time limit. The cache calls
// it directly, not through events, because Pod.ComputeLatestEndTime depends on its timers and
// must be current when the events are handled.
type RunTimeLimitEnforcer interface {
	// UpdatePod is called whenever the state, start time or limit of p may have
	// changed. enforcedLimit excludes activeDeadlineSeconds, which the kubelet enforces.
	UpdatePod(p *Pod, enforcedLimit RunTimeLimit)
	// CancelExpiry is called when p is marked as releasing.
	CancelExpiry(p *Pod)
}

// SetRunTimeLimitEnforcer must be called before the first pod is added.
func (c *Cache) SetRunTimeLimitEnforcer(enforcer RunTimeLimitEnforcer) {
	c.runTimeLimitEnforcer = enforcer
}

// SetForcedDeletionTime records when the RunTimeLimitEnforcer will delete p. The zero time means that it will not.
func (p *Pod) SetForcedDeletionTime(at time.Time) { p.forcedDeletionAt = at }

// queueRunTimeLimit returns runtime.max of the pod's queue, or zero if it does not apply.
func (p *Pod) queueRunTimeLimit() time.Duration {
	if p.App == nil || p.IsPermanent {
		return 0
	}
	// A pod whose correct queue is unknown must not be terminated by the limit of another queue.
	if p.App.Queue.Path == policy.RecoveryQueue || p.Node != "" && p.Submission.GroupLookupError != "" {
		return 0
	}
	return p.App.Queue.Spec.Properties.MaxRunTime
}

// CappedGracePeriod is how long the pod may run past its limit. It is capped
// under runtime.max, which a pod that ignores SIGTERM could otherwise evade.
func (p *Pod) CappedGracePeriod() time.Duration {
	if limit := p.queueRunTimeLimit(); limit > 0 {
		return min(p.GracePeriod, max(limit, minGracePeriodCap))
	}
	return min(p.GracePeriod, prediction.MaxRunDuration)
}

// updateRunTimeLimit sets p.RunTimeLimit and p.RunTimeLimitSource. It returns the limit that the
// scheduler enforces, which leaves out activeDeadlineSeconds.
func (c *Cache) updateRunTimeLimit(p *Pod) (enforcedLimit RunTimeLimit) {
	if p.App != nil {
		p.updateLowestDeclaredRunTimeLimit()
		if !p.HasBackfillTimeLimit {
			enforcedLimit.LowerToDuration(p.MaxRunTime, runTimeLimitSourceAnnotation)
		}
		enforcedLimit.LowerToDuration(p.queueRunTimeLimit(), runTimeLimitSourceQueue)
		enforcedLimit.LowerToDuration(p.MaxRunTime, runTimeLimitSourceBackfill) // takes effect only if HasBackfillTimeLimit is true
		enforcedLimit.LowerToDuration(p.BackfillTimeLimit, runTimeLimitSourceBackfill)
		if lowest := p.LowestDeclaredRunTimeLimit; lowest != InfiniteDuration {
			enforcedLimit.LowerToDuration(lowest, runTimeLimitSourceEarlierAnnotation)
		}
	}
	var limit RunTimeLimit
	// Once the enforced limit has passed, activeDeadlineSeconds is the value that Expire has set.
	hasExpired := p.State == PodStatePlaced && enforcedLimit.Duration > 0 &&
		p.StartedAt.Add(enforcedLimit.Duration) <= ToUnixNanos(c.Now)
	if !hasExpired {
		limit.LowerToDuration(p.ActiveDeadline, runTimeLimitSourceActiveDeadline)
	}
	// A placeholder's resources pass to a member with a new limit, so no planned start may depend
	// on its end.
	if !p.IsPlaceholder {
		limit.LowerToDuration(enforcedLimit.Duration, enforcedLimit.Source)
	}
	p.RunTimeLimit, p.RunTimeLimitSource = limit.Duration, limit.Source
	return enforcedLimit
}

// updateLowestDeclaredRunTimeLimit prevents the declared limit of a placed pod from increasing.
func (p *Pod) updateLowestDeclaredRunTimeLimit() {
	declared := min(cmp.Or(p.MaxRunTime, InfiniteDuration), cmp.Or(p.RecordedRunTimeLimit, InfiniteDuration))
	if p.State == PodStatePlaced || p.Node != "" {
		declared = min(declared, cmp.Or(p.LowestDeclaredRunTimeLimit, InfiniteDuration))
	}
	p.LowestDeclaredRunTimeLimit = declared
}
