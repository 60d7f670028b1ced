package review

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/narwhal-scheduler/narwhal/internal/webhook/rules"
)

type metrics struct {
	requests, denials *prometheus.CounterVec
	latency           *prometheus.HistogramVec
}

func newMetrics(registry prometheus.Registerer) metrics {
	m := metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "narwhal_admission_requests_total",
			Help: "Admission requests by webhook and result: allowed, patched, denied, or refused with an HTTP error.",
		}, []string{"webhook", "result"}),
		denials: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "narwhal_admission_denials_total",
			Help: "Denied admission requests by webhook and reason.",
		}, []string{"webhook", "reason"}),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "narwhal_admission_request_duration_seconds",
			Help:    "Time from an admission request's headers to its verdict.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 10),
		}, []string{"webhook"}),
	}
	registry.MustRegister(m.requests, m.denials, m.latency)
	return m
}

// endpointMetrics contains the metrics of one webhook, with the labels resolved in advance to
// avoid a lookup per request.
type endpointMetrics struct {
	allowedRequests, patchedRequests, deniedRequests, httpErrors prometheus.Counter
	denials                                                      *prometheus.CounterVec
	latency                                                      prometheus.Observer
}

func (m metrics) newEndpointMetrics(webhook string) *endpointMetrics {
	resultCounter := func(name string) prometheus.Counter { return m.requests.WithLabelValues(webhook, name) }
	return &endpointMetrics{
		allowedRequests: resultCounter("allowed"), patchedRequests: resultCounter("patched"), deniedRequests: resultCounter("denied"),
		httpErrors: resultCounter("refused"),
		denials:    m.denials.MustCurryWith(prometheus.Labels{"webhook": webhook}),
		latency:    m.latency.WithLabelValues(webhook),
	}
}

func (m *endpointMetrics) observeResult(result rules.Result, duration time.Duration) {
	m.latency.Observe(duration.Seconds())
	switch {
	case result.Denial != nil:
		m.deniedRequests.Inc()
		m.denials.WithLabelValues(string(result.Denial.Reason)).Inc()
	case len(result.Patch) > 0:
		m.patchedRequests.Inc()
	default:
		m.allowedRequests.Inc()
	}
}
