package metrics

import (
	"maps"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

// changeCounters maintains the counters that derive from the engine's journal of changes.
type changeCounters struct {
	// getQueueLabel returns the value of the queue label under which the queue at path is counted.
	getQueueLabel func(path string) string

	waitSeconds   *prometheus.HistogramVec
	evictions     *prometheus.CounterVec
	usageCounters []*prometheus.CounterVec
	expirations   *prometheus.CounterVec

	mu     sync.Mutex
	totals clusterCounts
	queues map[string]*queueCounts // by queue label; the key "" is for applications without a queue
}

type clusterCounts struct {
	changeCounts
	submittedCount, acceptedCount int
	removedNodeCount              int
}

type changeCounts struct {
	// transitionsByState counts the transitions of applications into each state.
	transitionsByState            map[model.AppState]int
	allocatedCount, releasedCount int
}

type queueCounts struct {
	changeCounts
	waitSeconds prometheus.Observer // nil until a pod is placed
}

func newChangeCounters(factory promauto.Factory, getQueueLabel func(path string) string) *changeCounters {
	return &changeCounters{
		getQueueLabel: getQueueLabel,
		waitSeconds: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "narwhal_pod_wait_seconds", Help: "Time from a pod's creation until it was given a node.",
			Buckets: []float64{1, 2, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600},
		}, []string{"queue"}),
		evictions: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "narwhal_evictions_total", Help: "Pods that were evicted, by the queue that they ran in.",
		}, []string{"queue"}),
		expirations: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "narwhal_expired_pods_total", Help: "Pods that were ended at their limit on run time, by the queue that they ran in.",
		}, []string{"queue"}),
		totals: clusterCounts{changeCounts: changeCounts{transitionsByState: map[model.AppState]int{}}},
		queues: map[string]*queueCounts{},
	}
}

func (cc *changeCounters) recordChanges(changes []model.Change) {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	for i := range changes {
		c := &changes[i]
		if c.Pod != nil && c.Pod.UsesOtherScheduler {
			continue
		}
		switch c.Kind {
		case model.QueueRemoved:
			delete(cc.queues, c.Queue)
			cc.waitSeconds.DeleteLabelValues(c.Queue)
			cc.evictions.DeleteLabelValues(c.Queue)
			for _, vec := range cc.usageCounters {
				vec.DeletePartialMatch(prometheus.Labels{"queue": c.Queue})
			}
			cc.expirations.DeleteLabelValues(c.Queue)
		case model.PodExpired:
			cc.expirations.WithLabelValues(cc.getQueueLabel(c.Queue)).Inc()
		case model.NodeRemoved:
			cc.totals.removedNodeCount++
		case model.AppChanged:
			cc.countAppChange(c)
		case model.PodPlaced, model.PodFoundBound:
			cc.countAllocation(c)
		}
		if c.Kind == model.PodBindFailed || aggregate.TerminatesPlacedPod(c.Kind) {
			cc.totals.releasedCount++
			cc.getOrCreateQueue(c.Queue).releasedCount++
		}
	}
}

func (cc *changeCounters) countEviction(path string) {
	cc.evictions.WithLabelValues(cc.getQueueLabel(path)).Inc()
}

func (cc *changeCounters) getOrCreateQueue(path string) *queueCounts {
	path = cc.getQueueLabel(path)
	q := cc.queues[path]
	if q == nil {
		q = &queueCounts{transitionsByState: map[model.AppState]int{}}
		cc.queues[path] = q
	}
	return q
}

func (cc *changeCounters) countAppChange(c *model.Change) {
	cc.totals.transitionsByState[c.NewState]++
	cc.getOrCreateQueue(c.Queue).transitionsByState[c.NewState]++
	if c.OldState == "" && c.Queue != "" {
		cc.totals.submittedCount++
	}
	if c.OldState == model.AppNew && c.NewState == model.AppAccepted {
		cc.totals.acceptedCount++
	}
}

func (cc *changeCounters) countAllocation(c *model.Change) {
	q := cc.getOrCreateQueue(c.Queue)
	cc.totals.allocatedCount++
	q.allocatedCount++
	if c.Kind != model.PodPlaced || c.Pod.IsPlaceholder {
		return
	}
	if q.waitSeconds == nil {
		label := cc.getQueueLabel(c.Queue)
		q.waitSeconds = cc.waitSeconds.WithLabelValues(label)
		// Create both series at zero, so that PromQL's increase() includes their first increment.
		cc.evictions.WithLabelValues(label)
		cc.expirations.WithLabelValues(label)
	}
	q.waitSeconds.Observe(max(c.Time.Sub(c.Pod.CreatedAt), 0).Seconds())
}

// snapshotCounts returns copies of the totals and the per-queue counts, so that a scrape holds mu only
// briefly.
func (cc *changeCounters) snapshotCounts() (clusterCounts, map[string]changeCounts) {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	all := cc.totals
	all.transitionsByState = maps.Clone(all.transitionsByState)
	queues := make(map[string]changeCounts, len(cc.queues))
	for path, q := range cc.queues {
		queues[path] = changeCounts{maps.Clone(q.transitionsByState), q.allocatedCount, q.releasedCount}
	}
	return all, queues
}
