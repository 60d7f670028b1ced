// Package prediction records how long each user's pods ran, and predicts the run
// time of the next ones. It works on keys and durations, and has no access to the
// scheduling state. Start at History.AddRun and History.PredictRunTime.
package prediction

import (
	"maps"
	"slices"
	"time"
)

const (
	// MaxRunDuration caps every run time, so that sums of durations cannot overflow.
	MaxRunDuration = 50 * 365 * 24 * time.Hour
	// maxRunsPerKey is large enough that the stored runs include a rare long run.
	maxRunsPerKey = 64
	// minRunCount is how many runs one key needs before pods are backfilled on a prediction.
	minRunCount = 3
	// maxKeysPerGeneration bounds the history: a key without a run for two generations is dropped.
	maxKeysPerGeneration = 50_000
)

// History stores the durations of each user's latest runs. The zero History is empty.
type History struct {
	currentGeneration, previousGeneration map[HistoryKey]recentRuns
	// lastPrediction caches the result of PredictRunTime for lastKey, which the other pods of a job share.
	lastKey        HistoryKey
	lastPrediction Prediction
}

// Clone returns an independent copy. It shares the runs and previousGeneration, which are immutable.
func (h *History) Clone() History {
	return History{currentGeneration: maps.Clone(h.currentGeneration), previousGeneration: h.previousGeneration}
}

// HistoryKey identifies a group of similar runs of one user. In a fallback key, a zero
// RecurrenceKey, RunTimeLimit or MemberCount matches any value.
type HistoryKey struct {
	// Namespace is part of every key, because an operator creates the pods of many namespaces as one User.
	Namespace, User, RecurrenceKey string
	// RunTimeLimit is the run-time limit. It is positive, even for a pod that has none.
	RunTimeLimit time.Duration
	// MemberCount is 1 plus the declared size of the pod's gang.
	MemberCount int
	// IsLongRunning separates services, which run until they are deleted, from the user's jobs.
	IsLongRunning bool
}

// listFallbackKeys returns k followed by its fallback keys, most specific first.
func (k HistoryKey) listFallbackKeys() [5]HistoryKey {
	anySize, anyName := k, k
	anySize.MemberCount, anyName.RecurrenceKey = 0, ""
	anyRun := HistoryKey{Namespace: k.Namespace, User: k.User, IsLongRunning: k.IsLongRunning}
	return [...]HistoryKey{k, anySize, anyName, k.withRunTimeLimitOnly(), anyRun}
}

// withRunTimeLimitOnly returns the fallback key of all the user's runs with the limit of k.
func (k HistoryKey) withRunTimeLimitOnly() HistoryKey {
	k.RecurrenceKey, k.MemberCount = "", 0
	return k
}

// CompletedRun describes a pod that has terminated.
type CompletedRun struct {
	ID       RunID
	Duration time.Duration
	// IsExpired is true if the pod reached its limit. It overrides IsFailed and IsDeleted.
	IsExpired, IsFailed, IsDeleted bool
}

// RunID is equal for the pods of one application that started together.
type RunID struct {
	AppSequenceNumber uint64
	StartUnixNanos    int64
}

type recentRuns struct {
	durationsInSeconds []uint32 // latest first
	latestID           RunID
}

// hasEnoughRunsWithinDuration reports whether r has enough runs for a prediction, and none that is longer than
// seconds.
func (r recentRuns) hasEnoughRunsWithinDuration(seconds uint32) bool {
	return len(r.durationsInSeconds) >= minRunCount && seconds >= slices.Max(r.durationsInSeconds)
}

func (r recentRuns) hasLatestRunID(id RunID) bool {
	return r.durationsInSeconds != nil && r.latestID == id
}

func (h *History) lookupRuns(key HistoryKey) (recentRuns, bool) {
	runs, found := h.currentGeneration[key]
	if !found {
		runs, found = h.previousGeneration[key]
	}
	return runs, found
}

// AddRun records run under podKey and its fallback keys. Consecutive runs with the same ID
// count once. It reports whether run is its user's first, or completes minRunCount.
func (h *History) AddRun(podKey HistoryKey, run CompletedRun) (enablesPrediction bool) {
	if h.currentGeneration == nil || len(h.currentGeneration) >= maxKeysPerGeneration {
		h.currentGeneration, h.previousGeneration = map[HistoryKey]recentRuns{}, h.currentGeneration
	}
	seconds := uint32(min(max(run.Duration.Round(time.Second), time.Second), MaxRunDuration) / time.Second)
	if runs := h.currentGeneration[podKey]; runs.hasLatestRunID(run.ID) && runs.durationsInSeconds[0] == seconds {
		return false
	}
	// Some recurring workloads end by deleting their pods, but other deleted pods were interrupted.
	isDeleted := !run.IsExpired && run.IsDeleted
	for _, key := range podKey.listFallbackKeys() {
		runs, _ := h.lookupRuns(key)
		// An expired run is complete only for the keys that have its limit.
		isLowerBound := run.IsExpired && key.RunTimeLimit == 0 || !run.IsExpired && run.IsFailed
		isInterrupted := !isLowerBound && isDeleted && key.RecurrenceKey == ""
		// A run whose duration is only a lower bound must never shorten a prediction.
		if isInterrupted || isLowerBound && !runs.hasEnoughRunsWithinDuration(seconds) {
			continue
		}
		olderRuns := runs.durationsInSeconds[:min(len(runs.durationsInSeconds), maxRunsPerKey-1)]
		if runs.hasLatestRunID(run.ID) {
			olderRuns = runs.durationsInSeconds[1:]
		} else if key.RunTimeLimit == 0 && (len(olderRuns) == 0 || len(olderRuns)+1 == minRunCount) {
			enablesPrediction = true
		}
		h.currentGeneration[key] = recentRuns{slices.Concat([]uint32{seconds}, olderRuns), run.ID}
	}
	h.lastKey = HistoryKey{}
	return enablesPrediction
}
