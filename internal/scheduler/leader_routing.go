package scheduler

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/election"
	"github.com/narwhal-scheduler/narwhal/internal/server/auth"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// leaderWaitTimeout is how long a request waits for a leader to be elected.
const leaderWaitTimeout = time.Second

// withLeaderRouting returns a handler that routes each request according to this process's role.
// It calls local if this process is the leader or the path needs no leader, and forwards the
// request otherwise. It serves the metrics and a standby's /readyz itself.
func (s *scheduler) withLeaderRouting(local http.Handler) http.Handler {
	local, metrics := s.withTermContext(local), s.newMetricsHandler()
	origins := func() config.Origins { return s.configReloader.latestConfig.Load().Settings.Service.AllowedOrigins }
	return httpserver.RestrictOrigins(origins, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		forwarded := restoreForwardedClient(r)
		switch path := r.URL.Path; {
		case r.Method == http.MethodGet && (path == "/metrics" || path == "/ws/v1/metrics"):
			metrics.ServeHTTP(w, r)
		case r.Method == http.MethodGet && path == "/readyz" && s.isStandby():
			_, _ = io.WriteString(w, "ok\n")
		case s.isLeader() || !needsLeader(path):
			local.ServeHTTP(w, r)
		default:
			s.routeToLeader(w, r, forwarded, local)
		}
	}))
}

// withTermContext cancels requests when the leadership term ends, because the event loop then
// stops and would never respond to them.
func (s *scheduler) withTermContext(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if term := s.leaderCtx.Load(); term != nil {
			ctx, cancel := context.WithCancelCause(r.Context())
			defer cancel(nil)
			defer context.AfterFunc(*term, func() { cancel(errors.New("it no longer leads")) })()
			r = r.WithContext(ctx)
		}
		next.ServeHTTP(w, r)
	})
}

// needsLeader reports whether only the leader can serve path. It is false for routes that describe
// this process or need no scheduling state.
func needsLeader(path string) bool {
	switch path {
	case "/debug/fullstatedump":
		return true
	case "/ws/v1/stack", "/ws/v1/fullstatedump", "/ws/v1/validate-conf":
		return false
	}
	return strings.HasPrefix(path, "/api/") || strings.HasPrefix(path, "/ws/")
}

// isStandby reports whether the caches are synced, another scheduler has run, and this process is
// not scheduling yet. It remains true during a failover, so that the Service keeps this pod as an
// endpoint.
func (s *scheduler) isStandby() bool {
	select {
	case <-s.cachesSynced:
		return s.hasOtherSchedulerRun() && !s.isScheduling.Load()
	default:
		return false
	}
}

// routeToLeader waits up to leaderWaitTimeout for a leader and forwards r to it, or calls local if
// this process has become the leader. A request that was already forwarded is not forwarded again.
func (s *scheduler) routeToLeader(w http.ResponseWriter, r *http.Request, forwarded bool, local http.Handler) {
	var leader *election.Leader
	_ = wait.PollUntilContextTimeout(r.Context(), 10*time.Millisecond, leaderWaitTimeout, true, func(context.Context) (bool, error) {
		if s.elector != nil && !forwarded {
			leader = s.elector.Leader()
		}
		return leader != nil || s.isLeader() || len(s.yunikornWatcher.ListRunningPods()) > 0, nil
	})
	switch yunikorn := s.yunikornWatcher.ListRunningPods(); {
	case s.isLeader():
		local.ServeHTTP(w, r)
	case leader != nil:
		auth.DropCleartextTokens(r)
		s.accessControl.addReaderToken(r)
		s.forwarder.forwardRequest(w, r, leader)
	case len(yunikorn) > 0:
		writeUnavailable(w, "Narwhal schedules nothing while the YuniKorn scheduler "+yunikorn[0]+" runs")
	default:
		writeUnavailable(w, "No scheduler leads at the moment; try again shortly")
	}
}

func writeUnavailable(w http.ResponseWriter, message string) {
	(&httpserver.StatusError{Status: http.StatusServiceUnavailable, Message: message}).Write(w)
}

// newMetricsHandler returns the handler for /metrics. The leader exports the scheduler's metrics
// and narwhal_leader. A standby exports only narwhal_leader and the Go and process metrics, so
// that sums over replicas count nothing twice.
func (s *scheduler) newMetricsHandler() http.Handler {
	newHandler := func(all ...prometheus.Collector) http.Handler {
		registry := prometheus.NewRegistry()
		registry.MustRegister(all...)
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
			DisableCompression: true, ErrorHandling: promhttp.ContinueOnError,
		})
	}
	leaderGauge := prometheus.GaugeOpts{Name: "narwhal_leader", Help: "Whether this process leads and may write to the cluster."}
	role := newHandler(prometheus.NewGaugeFunc(leaderGauge, func() float64 {
		if s.isLeader() && (s.elector == nil || s.elector.CanWrite()) {
			return 1
		}
		return 0
	}))
	all := s.server.SelectByAuthorization(s.metrics.Handler(), s.metrics.AggregatedHandler())
	process := newHandler(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return httpserver.WithCompressionAndDeadlines(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.opts.AuthorizeRequest != nil {
			if statusErr := s.opts.AuthorizeRequest(r); statusErr != nil {
				statusErr.Write(w)
				return
			}
		}
		if s.isLeader() {
			all.ServeHTTP(w, r)
		} else {
			process.ServeHTTP(w, r)
		}
		role.ServeHTTP(w, r)
	}))
}
