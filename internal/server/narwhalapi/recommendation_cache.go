package narwhalapi

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/explanation"
	"github.com/narwhal-scheduler/narwhal/internal/report/recommendation"
)

const (
	// recommendationTimeout is how long a request waits for a recommendation. It is below
	// EventLoopTimeout to leave time for the rest of the response. shortRecommendationTimeout
	// replaces it if the request has hurry=true, as those of the web UI do.
	recommendationTimeout, shortRecommendationTimeout = 7 * time.Second, 200 * time.Millisecond
	// slowRecommendationThreshold is the duration from which a computation counts as slow, as on a
	// large cluster.
	slowRecommendationThreshold = time.Second
	// recommendationTTL is how long a result is reused while the pod's stateKey is unchanged.
	recommendationTTL = 30 * time.Second
	// slowRecommendationTTLFactor is how long a slow result is reused regardless of its stateKey,
	// as a multiple of the duration of its computation. It prevents a polling web page from
	// occupying a CPU core.
	slowRecommendationTTLFactor = 10
)

// recommendationCache holds running and recently finished recommendations, by pod UID.
type recommendationCache struct {
	mu      sync.Mutex
	entries map[model.UID]*recommendationEntry
}

type recommendationEntry struct {
	// checksum identifies the queue file, and stateKey the pod's pending status, when the
	// computation started.
	checksum, stateKey string
	done               chan struct{}
	// The remaining fields are set before done is closed.
	result     *recommendation.Recommendation
	err        error
	finishedAt time.Time
	duration   time.Duration
}

// getRecommendation returns the recommendation for request, or explanation.ErrDryRunInProgress if
// it is not available within the timeout. The computation continues after ctx is done, so that on
// a large cluster a later request finds the result in the cache.
func (s *server) getRecommendation(
	ctx context.Context, request recommendation.Request, useShortTimeout bool,
) (*recommendation.Recommendation, error) {
	timeout := recommendationTimeout
	if useShortTimeout {
		timeout = shortRecommendationTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	entry := s.getOrStartRecommendation(context.WithoutCancel(ctx), request)
	if entry != nil {
		select {
		case <-entry.done:
			return entry.result, entry.err
		case <-ctx.Done():
		}
	}
	return nil, explanation.ErrDryRunInProgress
}

// getOrStartRecommendation deletes stale entries and returns the entry of request.Pod, starting
// its computation if there is none. It returns nil if it would have to start one and
// maxConcurrentDryRuns are unfinished.
func (s *server) getOrStartRecommendation(ctx context.Context, request recommendation.Request) *recommendationEntry {
	file, stateKey := s.Config().Queues, fmt.Sprint(request.Status.QueuePosition, request.Status.QueueLength, request.Status.NodeFailureReason)
	for _, limit := range request.Status.ApplicableLimits {
		stateKey += fmt.Sprint(*limit.Limit)
	}
	recommendations := &s.recommendations
	recommendations.mu.Lock()
	defer recommendations.mu.Unlock()
	runningCount := 0
	for uid, entry := range recommendations.entries {
		age := time.Since(entry.finishedAt)
		canRecompute := entry.duration < slowRecommendationThreshold || age > slowRecommendationTTLFactor*entry.duration
		isStale := age > recommendationTTL || uid == request.Pod.UID && entry.stateKey != stateKey
		switch {
		case entry.finishedAt.IsZero():
			runningCount++
		case entry.checksum != file.Checksum, canRecompute && isStale:
			delete(recommendations.entries, uid)
		}
	}
	if entry := recommendations.entries[request.Pod.UID]; entry != nil || runningCount >= maxConcurrentDryRuns {
		return entry
	}
	entry := &recommendationEntry{checksum: file.Checksum, stateKey: stateKey, done: make(chan struct{})}
	recommendations.entries[request.Pod.UID] = entry
	go s.computeRecommendation(ctx, entry, request, file)
	return entry
}

func (s *server) computeRecommendation(
	ctx context.Context, entry *recommendationEntry, request recommendation.Request, file *config.Queues,
) {
	s.dryRunSemaphore <- struct{}{}
	defer func() { <-s.dryRunSemaphore }()
	ctx, cancel := context.WithTimeout(ctx, dryRunTimeout)
	defer cancel()
	start := time.Now()
	defer func() {
		// Recover as net/http does for a handler, so that a panic in a dry run does not terminate
		// the scheduler.
		if panicValue := recover(); panicValue != nil {
			entry.err = fmt.Errorf("the dry run failed: %v", panicValue)
		}
		s.recommendations.mu.Lock()
		defer s.recommendations.mu.Unlock()
		entry.finishedAt, entry.duration = time.Now(), time.Since(start)
		close(entry.done)
	}()
	entry.result, entry.err = recommendation.RecommendEdits(ctx, request, file, s.DryRun)
}
