// Package yunikornapi implements YuniKorn's REST routes: /ws/v1, the state dump and
// the stack dump. routes.go lists them. Handlers read immutable views, so no
// request can delay scheduling, and no route modifies state.
package yunikornapi

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
	"uuid"

	"golang.org/x/sync/semaphore"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/server/health"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/metrics"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi/events"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi/wsv1"
)

// Options are the data sources of the routes. The functions must be safe for concurrent use.
type Options struct {
	Views *httpserver.ViewSource
	// AuditCache lists the inconsistencies in the engine's cache.
	AuditCache func(context.Context) ([]string, error)
	// Config returns the active configuration, whose Queues is never nil.
	// RecordChanges calls it, so it must not wait for the event loop.
	Config func() *config.Config
	// Metrics is served at /ws/v1/metrics, and supplies the health check's count of
	// bind errors. The caller updates it.
	Metrics *metrics.Metrics
	Logger  *slog.Logger
}

// API holds the state that only YuniKorn's routes need: events, history samples,
// the last health report and caches of encoded objects.
type API struct {
	options   Options
	startedAt time.Time
	instance  instanceInfo

	resourceTracker wsv1.ResourceTracker
	eventRing       events.Ring
	history         atomic.Pointer[historySamples]
	healthReport    atomic.Pointer[health.Report]

	nodeJSONCache jsonCache[model.NodeView]
	appJSONCache  jsonCache[model.AppView]

	streams             streamRegistry
	validationSemaphore *semaphore.Weighted
	dumpSemaphore       *semaphore.Weighted
}

// RegisterAPI adds YuniKorn's routes to server. The caller must call Run and
// RecordChanges on the result to keep the routes' data current.
func RegisterAPI(server *httpserver.Server, options Options) *API {
	a := &API{
		options: options, startedAt: time.Now(), instance: instanceInfo{uuid.New().String()},
		validationSemaphore: semaphore.NewWeighted(maxConcurrentValidations), dumpSemaphore: semaphore.NewWeighted(1),
	}
	a.history.Store(&historySamples{apps: []appSample{}, containers: []containerSample{}})
	a.registerRoutes(server)
	return a
}

// RecordChanges updates the events and the resource histories with the changes of one engine step.
// It never waits for a client, and does not retain the slice.
func (a *API) RecordChanges(changes []model.Change) {
	if len(changes) == 0 {
		return
	}
	a.resourceTracker.RecordChanges(changes)
	if settings := &a.options.Config().Settings.Event; settings.IsTrackingEnabled {
		a.eventRing.Append(changes, settings.RingBufferCapacity)
	}
}

// Run periodically samples the history, runs the health checks and evicts unused cached JSON,
// until ctx is done.
func (a *API) Run(ctx context.Context) {
	var checks sync.WaitGroup
	defer checks.Wait()
	checks.Go(func() { a.runHealthChecks(ctx) })
	ticker := time.NewTicker(historyInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			a.sampleHistory(ctx)
			a.nodeJSONCache.evictUnusedEntries()
			a.appJSONCache.evictUnusedEntries()
		}
	}
}
