package prediction

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"
)

const (
	// fallbackKeyWeight is the weight of the second key that has runs, relative to the first.
	fallbackKeyWeight = 0.5
	// conservativeQuantile is the quantile, among the runs that lasted longer than a
	// running pod has so far, at which that pod is expected to end.
	conservativeQuantile = 0.8
	// meanSampleCount is how many of the latest runs MeanRunTime considers.
	meanSampleCount = 8
)

// tailQuantiles divides the longer half of the runs into buckets. The buckets narrow,
// because the rare long run causes most of the delay.
var tailQuantiles = [...]float64{1. / 2, 3. / 4, 15. / 16, 1}

// TailMeans holds the mean run time in each bucket of tailQuantiles.
type TailMeans [len(tailQuantiles) - 1]time.Duration

// ComputeMeanOverrun returns E[max(runTime - within, 0)] in nanoseconds, over the longer half of
// the runs.
func (t *TailMeans) ComputeMeanOverrun(within time.Duration) (mean float64) {
	for i, duration := range t {
		mean += (tailQuantiles[i+1] - tailQuantiles[i]) * float64(max(duration-within, 0))
	}
	return mean
}

// Prediction summarizes the distribution of a pod's run time. It is zero without history.
type Prediction struct {
	// GeometricMean is used because one long run affects it little.
	GeometricMean time.Duration
	TailMeans     TailMeans
	// ConservativeRunTimes are the conservative run times of a running pod. Each applies once the previous one has elapsed.
	ConservativeRunTimes [4]time.Duration
	// AllowsBackfill is true if some key has minRunCount runs. With fewer, the prediction only
	// estimates when a running pod ends.
	AllowsBackfill bool
}

// ConservativeRunTime returns the first of p.ConservativeRunTimes that exceeds elapsed. After the last step, it
// repeats runTime = 2*runTime + 1 minute until runTime exceeds elapsed.
func (p *Prediction) ConservativeRunTime(elapsed time.Duration) time.Duration {
	runTime := p.ConservativeRunTimes[0]
	for i := 1; runTime <= elapsed && runTime < MaxRunDuration; i++ {
		if i < len(p.ConservativeRunTimes) && p.ConservativeRunTimes[i] > 0 {
			runTime = p.ConservativeRunTimes[i]
		} else {
			runTime = 2*runTime + time.Minute
		}
	}
	return runTime
}

// PredictRunTime returns the prediction for a pod with podKey.
func (h *History) PredictRunTime(podKey HistoryKey) Prediction {
	if h.currentGeneration == nil {
		return Prediction{}
	}
	if h.lastKey != podKey {
		keys := podKey.listFallbackKeys()
		h.lastKey, h.lastPrediction = podKey, computePrediction(h.sampleRuns(keys[:]))
		h.lastPrediction.AllowsBackfill = slices.ContainsFunc(keys[:], func(key HistoryKey) bool {
			recent, _ := h.lookupRuns(key)
			return len(recent.durationsInSeconds) >= minRunCount
		})
	}
	return h.lastPrediction
}

// MeanRunTime returns the mean of podKey.RunTimeLimit and of the user's latest runs with that
// limit that lasted longer than elapsed. The result is at most podKey.RunTimeLimit.
func (h *History) MeanRunTime(podKey HistoryKey, elapsed time.Duration) time.Duration {
	sum, count := float64(podKey.RunTimeLimit), 1.0
	recent, _ := h.lookupRuns(podKey.withRunTimeLimitOnly())
	for _, seconds := range recent.durationsInSeconds[:min(len(recent.durationsInSeconds), meanSampleCount)] {
		if duration := time.Duration(seconds) * time.Second; duration > elapsed {
			sum, count = sum+float64(duration), count+1
		}
	}
	return min(time.Duration(sum/count), podKey.RunTimeLimit)
}

// weightedRun is a past run and its weight in a prediction.
type weightedRun struct {
	duration time.Duration
	weight   float64
}

// sampleRuns returns the runs of the first two of keys that have any, shortest first. A run has
// the weight keyWeight / (age + 2), where age is 0 for the latest run. The weights are normalized
// to a sum of 1.
func (h *History) sampleRuns(keys []HistoryKey) (runs []weightedRun) {
	total, keyWeights := 0.0, []float64{1, fallbackKeyWeight}
	for _, key := range keys {
		if recent, found := h.lookupRuns(key); found {
			runs = slices.Grow(runs, len(recent.durationsInSeconds))
			for age, seconds := range recent.durationsInSeconds {
				weight := keyWeights[0] / float64(age+2)
				runs = append(runs, weightedRun{min(time.Duration(seconds)*time.Second, keys[0].RunTimeLimit), weight})
				total += weight
			}
			keyWeights = keyWeights[1:]
			if len(keyWeights) == 0 {
				break
			}
		}
	}
	for i := range runs {
		runs[i].weight /= total
	}
	slices.SortFunc(runs, func(a, b weightedRun) int { return cmp.Compare(a.duration, b.duration) })
	return runs
}

// computePrediction summarizes runs, which must be sorted and normalized as by sampleRuns.
func computePrediction(runs []weightedRun) (p Prediction) {
	if len(runs) == 0 {
		return p
	}
	var logMean, cumulativeWeight, consumedWeight float64
	var means [len(TailMeans{})]float64
	steps := p.ConservativeRunTimes[:0]
	for i, r := range runs {
		logMean += r.weight * math.Log(float64(r.duration))
		for bucket := range means {
			from, to := tailQuantiles[bucket], tailQuantiles[bucket+1]
			weightInBucket := max(min(cumulativeWeight+r.weight, to)-max(cumulativeWeight, from), 0)
			means[bucket] += float64(r.duration) * weightInBucket / (to - from)
		}
		cumulativeWeight += r.weight
		isLastWithDuration := i+1 == len(runs) || runs[i+1].duration > r.duration
		canAddStep := isLastWithDuration && len(steps) < cap(steps)
		if canAddStep && cumulativeWeight-consumedWeight >= conservativeQuantile*(1-consumedWeight) {
			steps, consumedWeight = append(steps, r.duration), cumulativeWeight
		}
	}
	// These values are rounded to a few significant bits, so that pods with similar histories
	// share an equivalence class.
	p.GeometricMean = TruncateToBits(time.Duration(math.Exp(logMean)), 4)
	for bucket, mean := range means {
		p.TailMeans[bucket] = TruncateToBits(time.Duration(mean), 3)
	}
	return p
}

// TruncateToBits rounds n down to the given number of significant binary digits. The result is at least 1.
func TruncateToBits[T ~int64](n T, digits int) T {
	shift := max(bits.Len64(uint64(n))-digits, 0)
	return max(n>>shift<<shift, 1)
}
