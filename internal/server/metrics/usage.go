package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

// RegisterUsageCounters registers the narwhal_usage_* counters, and returns a function that adds a
// DailyUsage to them. Call it at most once.
func (m *Metrics) RegisterUsageCounters() func(*usage.DailyUsage) {
	full, aggregated := m.fullSeries.newUsageCounters(), m.aggregatedSeries.newUsageCounters()
	return func(s *usage.DailyUsage) {
		full(s)
		aggregated(s)
	}
}

func (q queueSeries) newUsageCounters() func(*usage.DailyUsage) {
	newCounterVec := func(name, help string) *prometheus.CounterVec {
		vec := promauto.With(q.registry).NewCounterVec(prometheus.CounterOpts{
			Name: "narwhal_usage_" + name + "_seconds_total", Help: help + ", by leaf queue: in seconds of a core, a GiB or a device.",
		}, []string{"queue", "resource", "pool"})
		q.counters.usageCounters = append(q.counters.usageCounters, vec)
		return vec
	}
	used := newCounterVec("resource", "What pods have used")
	overGuarantee := newCounterVec("beyond_guarantee", "What pods have used beyond their queue's guarantee")
	lost := newCounterVec("lost", "What evicted pods had used")
	return func(s *usage.DailyUsage) {
		for owner, row := range s.Rows {
			hoursByCounter := map[*prometheus.CounterVec]apiv1.Hours{
				used: row.UsedHours, overGuarantee: row.OverGuaranteeHours, lost: row.HoursLostToEvictions,
			}
			for vec, hoursByResource := range hoursByCounter {
				for name, hours := range hoursByResource {
					base, pool := name.SplitPool()
					vec.WithLabelValues(q.counters.getQueueLabel(owner.Queue), string(base), pool).Add(hours * time.Hour.Seconds())
				}
			}
		}
	}
}
