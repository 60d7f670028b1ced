package webhook

import (
	"runtime"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/narwhal-scheduler/narwhal/internal/version"
)

var (
	buildInfoDesc = prometheus.NewDesc("narwhal_build_info", "Always 1; the labels identify the build.",
		[]string{"version", "goversion"}, nil)
	readyDesc             = prometheus.NewDesc("narwhal_admission_ready", "1 while /health answers 200, else 0.", nil, nil)
	certificateExpiryDesc = prometheus.NewDesc("narwhal_admission_certificate_expiry_timestamp_seconds",
		"When the serving certificate and each CA expire.", []string{"certificate"}, nil)
)

func newRegistry(rec *reconciler) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), prometheus.CollectorFunc(rec.collectMetrics))
	return registry
}

func (rec *reconciler) collectMetrics(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(buildInfoDesc, prometheus.GaugeValue, 1, version.String(), runtime.Version())
	readyValue := 0.0
	if rec.checkHealth() == nil {
		readyValue = 1
	}
	out <- prometheus.MustNewConstMetric(readyDesc, prometheus.GaugeValue, readyValue)
	identity := rec.servingState.Load().identity
	if identity == nil {
		return
	}
	emitExpiry := func(name string, at time.Time) {
		out <- prometheus.MustNewConstMetric(certificateExpiryDesc, prometheus.GaugeValue, float64(at.Unix()), name)
	}
	emitExpiry("serving", identity.ServingCert.Leaf.NotAfter)
	for i, ca := range identity.CAs {
		emitExpiry("ca"+strconv.Itoa(i+1), ca.NotAfter)
	}
}
