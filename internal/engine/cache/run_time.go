package cache

import (
	"math"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/prediction"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// UnixNanos is a time in Unix nanoseconds. It is cheaper to compare than time.Time.
type UnixNanos int64

const (
	// InfiniteTime is the time of an event that is not expected to happen.
	InfiniteTime UnixNanos = math.MaxInt64
	// InfiniteDuration is the run time of a pod that is not expected to terminate.
	InfiniteDuration time.Duration = math.MaxInt64
)

// ToUnixNanos converts t to UnixNanos.
func ToUnixNanos(t time.Time) UnixNanos { return UnixNanos(t.UnixNano()) }

// Time converts t to a time.Time. InfiniteTime becomes the zero time.
func (t UnixNanos) Time() time.Time {
	if t == InfiniteTime {
		return time.Time{}
	}
	return time.Unix(0, int64(t))
}

// Add returns t + d, or InfiniteTime if either is infinite.
func (t UnixNanos) Add(d time.Duration) UnixNanos {
	if d == InfiniteDuration || t == InfiniteTime {
		return InfiniteTime
	}
	return t + UnixNanos(d)
}

// RunTimeEstimate is how long a pod or gang will use its resources once it has started.
type RunTimeEstimate struct {
	// MaxDuration is the run-time limit plus the grace period, or InfiniteDuration.
	MaxDuration time.Duration
	// PredictedDuration and tailMeans come from the run history. Without a prediction they equal MaxDuration.
	PredictedDuration time.Duration
	tailMeans         prediction.TailMeans
	// dominantShare is the share of the resources that the prediction applies to.
	dominantShare DominantShare
}

// DominantShare is the maximum of request / cluster capacity over all resources, in billionths.
type DominantShare int64

// ComputeDominantShare returns the DominantShare of size, capped at the whole cluster and rounded
// down to 4 significant bits.
func (c *Cache) ComputeDominantShare(size resource.Amounts) DominantShare {
	share := 0.0
	for _, a := range size {
		share = max(share, float64(a.Value)/float64(max(c.Capacity.At(a.ID), a.Value, 1)))
	}
	return prediction.TruncateToBits(DominantShare(share*1e9), 4)
}

// NewRunTimeEstimate returns the estimate for a request without a prediction.
func NewRunTimeEstimate(maxRunTime time.Duration) RunTimeEstimate {
	return RunTimeEstimate{
		MaxDuration: maxRunTime, PredictedDuration: maxRunTime, tailMeans: prediction.TailMeans{maxRunTime, maxRunTime, maxRunTime},
	}
}

// UnboundedRunTime is the estimate for a request with neither a prediction nor a run-time limit.
var UnboundedRunTime = NewRunTimeEstimate(InfiniteDuration)

// MergeMinimum returns an estimate that is allowed to backfill wherever r or other is: the minimum of
// each duration, and the maximum share.
func (r RunTimeEstimate) MergeMinimum(other RunTimeEstimate) RunTimeEstimate {
	for i := range r.tailMeans {
		r.tailMeans[i] = min(r.tailMeans[i], other.tailMeans[i])
	}
	return RunTimeEstimate{
		MaxDuration: min(r.MaxDuration, other.MaxDuration), PredictedDuration: min(r.PredictedDuration, other.PredictedDuration),
		tailMeans: r.tailMeans, dominantShare: max(r.dominantShare, other.dominantShare),
	}
}

// MergeMaximum returns the estimate for two requests that start together: the maximum of each duration,
// and the sum of the shares.
func (r RunTimeEstimate) MergeMaximum(other RunTimeEstimate) RunTimeEstimate {
	for i := range r.tailMeans {
		r.tailMeans[i] = max(r.tailMeans[i], other.tailMeans[i])
	}
	return RunTimeEstimate{
		MaxDuration: max(r.MaxDuration, other.MaxDuration), PredictedDuration: max(r.PredictedDuration, other.PredictedDuration),
		tailMeans: r.tailMeans, dominantShare: r.dominantShare + other.dominantShare,
	}
}

// HasPrediction reports whether the run history predicts a shorter run time than MaxDuration.
func (r RunTimeEstimate) HasPrediction() bool { return r.PredictedDuration < r.MaxDuration }

// ComputeLatestEndTime returns the time by which the assigned pod p must have terminated, or InfiniteTime. It
// is never before now.
func (p *Pod) ComputeLatestEndTime(now UnixNanos) UnixNanos {
	switch {
	case p.NeverTerminates():
		return InfiniteTime
	case p.IsReleasing && !p.DeletionTimestamp.IsZero():
		return max(ToUnixNanos(collections.EarliestTime(p.DeletionTimestamp, p.forcedDeletionAt)), now)
	case p.State != PodStatePlaced:
		return now.Add(p.RunTime.MaxDuration)
	}
	return max(p.StartedAt.Add(p.RunTime.MaxDuration), now)
}

// updateRunTime recomputes the run-time limit, IsRestartable and RunTime of p. If predict is true,
// it first recomputes the prediction.
func (c *Cache) updateRunTime(p *Pod, predict bool) {
	previous, previousSteps := p.RunTime, p.prediction.ConservativeRunTimes
	enforcedLimit := c.updateRunTimeLimit(p)
	c.updateRestartable(p)
	if predict {
		c.updatePrediction(p)
	}
	p.RunTime = UnboundedRunTime
	if p.RunTimeLimit > 0 {
		p.RunTime = NewRunTimeEstimate(p.RunTimeLimit + p.CappedGracePeriod())
	}
	predicted := &p.prediction
	isPredictionUsable := predicted.AllowsBackfill || p.State == PodStatePlaced
	if isPredictionUsable && predicted.GeometricMean > 0 && predicted.GeometricMean < p.RunTime.MaxDuration {
		p.RunTime = p.RunTime.MergeMinimum(RunTimeEstimate{
			MaxDuration: InfiniteDuration, PredictedDuration: predicted.GeometricMean,
			tailMeans: predicted.TailMeans, dominantShare: p.dominantShareAtPrediction,
		})
	}

	if isBounded := p.State == PodStatePlaced && p.RunTime != UnboundedRunTime; isBounded != p.hasBoundedRunTime {
		p.hasBoundedRunTime = isBounded
		if isBounded {
			c.BoundedRunTimePodCount++
		} else {
			c.BoundedRunTimePodCount--
		}
	}
	if p.State == PodStatePending && p.RunTime != previous {
		c.emitEvent(Event{Kind: PodChanged, Pod: p})
		c.emitEvent(Event{Kind: AppChanged, App: p.App})
	}
	c.runTimeLimitEnforcer.UpdatePod(p, enforcedLimit)
	if p.State == PodStatePlaced && (p.RunTime != previous || p.prediction.ConservativeRunTimes != previousSteps) {
		c.emitEvent(Event{Kind: PodEndTimeChanged, Pod: p, Node: p.AssignedNode})
	}
}

// recordBindTime moves p.StartedAt to the bind time at, if the bind took more than a second, as it
// can while a volume is provisioned.
func (c *Cache) recordBindTime(p *Pod, at time.Time) {
	if at.IsZero() || !p.hasBoundedRunTime || p.IsReleasing {
		return
	}
	if boundAt := ToUnixNanos(collections.EarliestTime(at, c.Now)); boundAt > p.StartedAt.Add(time.Second) {
		p.StartedAt = boundAt
		c.emitEvent(Event{Kind: PodEndTimeChanged, Pod: p, Node: p.AssignedNode})
	}
}
