package cache

import (
	"cmp"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/prediction"
)

// computeHistoryKey returns the key of p in Cache.RunHistory, and whether its end can be predicted.
func (p *Pod) computeHistoryKey() (key prediction.HistoryKey, isPredictable bool) {
	a, user := p.App, p.Submission.User.Name
	// Many users share the name "nobody", so its history does not predict any one of them.
	if a == nil || user == "nobody" {
		return key, false
	}
	if p.IsPlaceholder || p.IsPermanent || p.IsLongRunning && p.RunTimeLimit == 0 {
		return key, false
	}
	key = prediction.HistoryKey{
		Namespace: p.Namespace, User: user, RecurrenceKey: p.RecurrenceKey,
		RunTimeLimit: cmp.Or(p.RunTimeLimit, InfiniteDuration), MemberCount: 1, IsLongRunning: p.IsLongRunning,
	}
	if a.Gang != nil {
		for _, group := range a.Gang.Groups {
			key.MemberCount += group.TaskGroup.MinMember
		}
	}
	return key, true
}

func (c *Cache) updatePrediction(p *Pod) {
	p.prediction, p.dominantShareAtPrediction = prediction.Prediction{}, 0
	if key, isPredictable := p.computeHistoryKey(); isPredictable {
		p.prediction = c.RunHistory.PredictRunTime(key)
	}
	if p.prediction.GeometricMean > 0 {
		p.dominantShareAtPrediction = c.ComputeDominantShare(p.NodeResources)
	}
}

// recordRunTime adds the terminated pod p to RunHistory. If that enables
// predictions for its user, the user's other pods are predicted again.
func (c *Cache) recordRunTime(p *Pod) {
	key, isPredictable := p.computeHistoryKey()
	if !isPredictable || p.TerminationKind != model.PodReleased && p.TerminationKind != model.PodExpired {
		return
	}
	enablesPrediction := c.RunHistory.AddRun(key, prediction.CompletedRun{
		ID:        prediction.RunID{AppSequenceNumber: p.App.sequenceNumber, StartUnixNanos: int64(p.StartedAt)},
		Duration:  time.Duration(ToUnixNanos(c.Now) - p.StartedAt),
		IsExpired: p.TerminationKind == model.PodExpired,
		IsFailed:  p.ExitStatus == model.ExitFailed,
		IsDeleted: p.IsTerminating || p.ExitStatus == model.ExitDeleted,
	})
	if !enablesPrediction {
		return
	}
	for _, a := range c.appsByUser[p.App.User.Name].Items {
		for _, other := range a.Pods.Items {
			c.updateRunTime(other, true)
		}
	}
}

// EstimateConservativeEndTime returns when reservations assume that the assigned pod p has terminated.
// It overestimates, because a reservation waits for the last of several pods.
func (p *Pod) EstimateConservativeEndTime(now UnixNanos) UnixNanos {
	latest := p.ComputeLatestEndTime(now)
	if !p.RunTime.HasPrediction() || p.NeverTerminates() {
		return latest
	}
	if p.State != PodStatePlaced {
		return min(now.Add(p.prediction.ConservativeRunTimes[0]), latest)
	}
	return min(p.StartedAt.Add(p.prediction.ConservativeRunTime(time.Duration(now-p.StartedAt))), latest)
}

// EstimateMeanEndTime returns the best single estimate of when the assigned pod p terminates.
// It excludes the grace period, which a pod that exits by itself does not use.
func (c *Cache) EstimateMeanEndTime(p *Pod) UnixNanos {
	now := ToUnixNanos(c.Now)
	if p.State != PodStatePlaced || p.IsReleasing || p.NeverTerminates() || p.RunTimeLimit == 0 {
		return p.EstimateConservativeEndTime(now)
	}
	runTime := p.RunTimeLimit
	if key, isPredictable := p.computeHistoryKey(); isPredictable {
		runTime = c.RunHistory.MeanRunTime(key, time.Duration(now-p.StartedAt))
	}
	return max(p.StartedAt.Add(runTime), now)
}
