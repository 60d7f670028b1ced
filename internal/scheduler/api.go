package scheduler

import (
	"context"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/metrics"
	"github.com/narwhal-scheduler/narwhal/internal/server/narwhalapi"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/dryrun"
)

// buildHTTPServer sets s.metrics, s.server and s.yunikornAPI, and registers all routes
// except those of mountAPI. It runs before s.eventLoop is set, so it must read s.eventLoop only in closures.
func (s *scheduler) buildHTTPServer() {
	log := s.opts.LogRegistry.NewLogger("core.rest")
	views := httpserver.NewViewSource(func(ctx context.Context) (*model.View, error) { return s.eventLoop.View(ctx) })
	s.metrics = metrics.New(views.ViewIfReady, log)

	s.server = httpserver.New(httpserver.Options{
		AuthorizeRequest: s.accessControl.authorizeRequest, AllowAnonymousTotals: s.accessControl.allowAnonymousTotals,
	})
	s.server.HandleProbes(views, func(ctx context.Context) error { return s.eventLoop.QueryEngine(ctx, func(*engine.Engine) {}) })
	// withLeaderRouting serves GET /metrics itself. This route provides the redirects and the 405 response.
	s.server.HandleMetrics("/metrics", s.metrics.Handler(), s.metrics.AggregatedHandler())
	s.yunikornAPI = yunikornapi.RegisterAPI(s.server, yunikornapi.Options{
		Views: views, Config: s.configReloader.activeConfig.Load, Metrics: s.metrics, Logger: log,
		AuditCache: func(ctx context.Context) ([]string, error) { return s.eventLoop.CheckConsistency(ctx) },
	})
}

// mountAPI adds the /api/v1 routes.
func (s *scheduler) mountAPI(features constraints.APIFeatures, groups ingest.GroupResolver) {
	currentConfig, stored := s.configReloader.activeConfig.Load, s.configReloader.watcher.StoredConfigMaps
	planner := &dryrun.Planner{
		Namespace: s.opts.Namespace, QueryEngine: s.eventLoop.QueryEngine, Config: currentConfig, StoredConfigMaps: stored,
		Informers: s.informers, PodGroups: s.podGroups, APIFeatures: features, GroupResolver: groups,
	}
	s.server.Mount(apiv1.PathPrefix, narwhalapi.New(narwhalapi.Options{
		ReadView:          s.eventLoop.View,
		QueryEngine:       s.eventLoop.QueryEngine,
		Config:            currentConfig,
		ComputePlan:       planner.ComputePlan,
		BuildUsageReport:  s.usageStore.BuildReport,
		DryRun:            planner.DryRun,
		Terminations:      s.terminations,
		GatedPods:         s.eventHandlers.ListGatedPods,
		DisconnectedSince: s.heartbeat.disconnectedSince,
	}))
}
