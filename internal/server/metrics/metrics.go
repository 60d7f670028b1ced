// Package metrics exports the scheduler's Prometheus metrics: YuniKorn's, so that existing
// dashboards keep working, and Narwhal's own. Gauges are computed from a view at each scrape, and
// counters are updated from the engine's journal. Start reading at New.
package metrics

import (
	"context"
	"log/slog"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/version"
)

// Metrics records and serves the metrics of one scheduler process. It is safe for concurrent use.
type Metrics struct {
	registry *prometheus.Registry // for the series that are not per queue
	logger   *slog.Logger
	// fullSeries has series for every queue, and aggregated only for the queues in the queue file.
	fullSeries, aggregatedSeries queueSeries
	configuredQueues             configuredQueues

	bindErrorCount                             atomic.Uint64
	longestStep                                rollingMax
	schedulingLatency, schedulingCycleDuration prometheus.Histogram
	nodeCheckDuration, nodeSearchDuration      prometheus.Histogram
	stepDurations                              [model.StepCount]prometheus.Observer
}

// New returns Metrics with all counters at zero. While readView returns an error, scrapes omit the
// series of collector, which requires a view.
func New(readView func(context.Context) (*model.View, error), logger *slog.Logger) *Metrics {
	// A Prometheus collector has no access to the context of the scrape.
	view := func() (*model.View, error) { return readView(context.Background()) }
	m := &Metrics{registry: prometheus.NewRegistry(), logger: logger, longestStep: rollingMax{epoch: time.Now()}}
	factory := promauto.With(m.registry)
	m.fullSeries = newQueueSeries(m, view, func(path string) string { return path })
	m.aggregatedSeries = newQueueSeries(m, view, m.configuredQueues.findAncestor)
	m.registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	factory.NewGauge(prometheus.GaugeOpts{
		Name: "narwhal_build_info", Help: "Always 1; the labels identify the build.",
		ConstLabels: prometheus.Labels{"version": version.String(), "goversion": runtime.Version()},
	}).Set(1)
	factory.NewCounterFunc(prometheus.CounterOpts{Name: "narwhal_bind_errors_total", Help: "Attempts to bind a pod that failed."},
		func() float64 { return float64(m.BindErrorCount()) })
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "narwhal_loop_longest_step_seconds",
		Help: "The longest step of the scheduling loop that ended in the last five to six minutes.",
	}, m.longestStep.maxSeconds)

	m.schedulingLatency = factory.NewHistogram(newHistogramOpts("scheduling_latency", "One pass of the engine"))
	m.schedulingCycleDuration = factory.NewHistogram(newHistogramOpts("scheduling_cycle", "One pass of the engine"))
	m.nodeCheckDuration = factory.NewHistogram(newHistogramOpts("trynode_latency", "Checking and reserving the node that takes a pod"))
	m.nodeSearchDuration = factory.NewHistogram(newHistogramOpts("trynode_evaluation", "A search that finds a node for a pod"))
	ordering := factory.NewHistogramVec(
		newHistogramOpts("node_sorting_latency", "Putting a changed application or queue back in order"), []string{"level"})
	m.stepDurations = [model.StepCount]prometheus.Observer{
		model.StepSortApps:    ordering.WithLabelValues("app"),
		model.StepSortQueues:  ordering.WithLabelValues("queue"),
		model.StepFindVictims: factory.NewHistogram(newHistogramOpts("trypreemption_latency", "One search for victims")),
	}
	return m
}

// newHistogramOpts returns the options of one of YuniKorn's histograms. Their unit is seconds,
// although their names end in _milliseconds.
func newHistogramOpts(name, help string) prometheus.HistogramOpts {
	return prometheus.HistogramOpts{
		Name: "yunikorn_scheduler_" + name + "_milliseconds", Help: help + ". In seconds.",
		Buckets: []float64{0.0001, 0.001, 0.01, 0.1, 1, 10, 100, 1000},
	}
}

// RegisterQueueFileMetrics registers two gauges: whether the stored queue file is rejected, and
// whether the active one is saved. Call it at most once.
func (m *Metrics) RegisterQueueFileMetrics(isRejected, isSaved func() bool) {
	registerBoolGauge := func(name, help string, isSet func() bool) {
		promauto.With(m.registry).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			if isSet() {
				return 1
			}
			return 0
		})
	}
	registerBoolGauge("narwhal_queue_file_refused",
		"Whether the stored queue file is invalid, misplaced or missing, so that the last good one is in force.", isRejected)
	registerBoolGauge("narwhal_queue_file_saved", "Whether the queue file in force is saved for the next start.", isSaved)
}

// Handler serves all metrics in the Prometheus exposition format, uncompressed.
func (m *Metrics) Handler() http.Handler { return m.newHandler(m.fullSeries) }

// AggregatedHandler is Handler, except that each dynamic queue is counted under its nearest
// ancestor in the queue file.
func (m *Metrics) AggregatedHandler() http.Handler { return m.newHandler(m.aggregatedSeries) }

func (m *Metrics) newHandler(series queueSeries) http.Handler {
	gatherers := prometheus.Gatherers{m.registry, series.registry}
	return promhttp.InstrumentMetricHandler(m.registry, promhttp.HandlerFor(gatherers, promhttp.HandlerOpts{
		DisableCompression: true, ErrorHandling: promhttp.ContinueOnError,
		ErrorLog: slog.NewLogLogger(m.logger.Handler(), slog.LevelWarn),
	}))
}

// RecordChanges updates the counters with the changes of one engine step.
func (m *Metrics) RecordChanges(changes []model.Change) {
	for i := range changes {
		if changes[i].Kind == model.PolicyChanged {
			m.configuredQueues.setPolicy(changes[i].Policy)
		}
	}
	m.fullSeries.counters.recordChanges(changes)
	m.aggregatedSeries.counters.recordChanges(changes)
}

// ObserveStepDuration records the duration of one engine step.
func (m *Metrics) ObserveStepDuration(elapsed time.Duration) {
	m.schedulingLatency.Observe(elapsed.Seconds())
	m.schedulingCycleDuration.Observe(elapsed.Seconds())
	m.longestStep.observeDuration(elapsed)
}

// ObserveEviction counts the eviction of one pod from queue.
func (m *Metrics) ObserveEviction(queue string) {
	m.fullSeries.counters.countEviction(queue)
	m.aggregatedSeries.counters.countEviction(queue)
}

// ObserveBindError counts one failed bind attempt.
func (m *Metrics) ObserveBindError() { m.bindErrorCount.Add(1) }

// BindErrorCount returns the number of failed bind attempts.
func (m *Metrics) BindErrorCount() uint64 { return m.bindErrorCount.Load() }
