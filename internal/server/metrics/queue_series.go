package metrics

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// queueSeries holds the per-queue series for one mapping of queues to labels. Each mapping has its
// own counters, because a sum computed at scrape time would decrease when a queue is removed.
type queueSeries struct {
	registry *prometheus.Registry
	counters *changeCounters
}

// newQueueSeries returns series in which each queue is counted under the label
// getQueueLabel(path).
func newQueueSeries(m *Metrics, view func() (*model.View, error), getQueueLabel func(path string) string) queueSeries {
	registry := prometheus.NewRegistry()
	cc := newChangeCounters(promauto.With(registry), getQueueLabel)
	registry.MustRegister(&collector{readView: view, metrics: m, counters: cc})
	return queueSeries{registry, cc}
}

// configuredQueues is the set of paths in the queue file. The other queues are
// created by placement rules, and may have the names of users and namespaces.
type configuredQueues struct {
	paths atomic.Pointer[map[string]bool]
}

func (c *configuredQueues) setPolicy(partition *policy.Partition) {
	paths := map[string]bool{}
	var addSubtree func(q *policy.Queue, path string)
	addSubtree = func(q *policy.Queue, path string) {
		paths[path] = true
		for _, child := range q.Children {
			addSubtree(child, path+"."+child.Name)
		}
	}
	addSubtree(partition.Root, policy.RootQueue)
	c.paths.Store(&paths)
}

// findAncestor returns path if it is configured, and otherwise its nearest configured ancestor. It
// returns "" for "", the path of pods without a queue.
func (c *configuredQueues) findAncestor(path string) string {
	paths := c.paths.Load()
	for path != "" && path != policy.RootQueue && (paths == nil || !(*paths)[path]) {
		path = policy.ParentPath(path)
	}
	return path
}
