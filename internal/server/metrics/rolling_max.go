package metrics

import (
	"sync"
	"time"
)

// rollingMax tracks the maximum duration observed in the current minute and the five before it. A
// histogram would round the value to a bucket, and a maximum since startup would report a single
// outlier indefinitely.
type rollingMax struct {
	epoch time.Time

	mu      sync.Mutex
	buckets [6]minuteBucket
}

type minuteBucket struct {
	minute      int
	maxDuration time.Duration
}

func (r *rollingMax) currentMinute() int { return int(time.Since(r.epoch) / time.Minute) }

func (r *rollingMax) observeDuration(elapsed time.Duration) {
	now := r.currentMinute()
	r.mu.Lock()
	defer r.mu.Unlock()
	if bucket := &r.buckets[now%len(r.buckets)]; bucket.minute != now || elapsed > bucket.maxDuration {
		*bucket = minuteBucket{now, elapsed}
	}
}

func (r *rollingMax) maxSeconds() float64 {
	now := r.currentMinute()
	r.mu.Lock()
	defer r.mu.Unlock()
	var maxDuration time.Duration
	for _, bucket := range r.buckets {
		if now-bucket.minute < len(r.buckets) {
			maxDuration = max(maxDuration, bucket.maxDuration)
		}
	}
	return maxDuration.Seconds()
}
