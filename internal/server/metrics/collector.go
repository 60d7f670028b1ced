package metrics

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

var (
	queueAppsMetric = newGauge("yunikorn_queue_app",
		"Applications of a leaf queue by state; completed, failed and rejected only rise.", "queue", "state")
	queueResourcesMetric = newGauge("yunikorn_queue_resource",
		"Quota and usage of a queue; vcore in millicores, memory in bytes.", "queue", "resource", "state")
	submissionsMetric = newCounter("yunikorn_scheduler_application_submission_total",
		"Applications that reached a queue, were accepted, or were rejected.", "result")
	applicationsMetric = newGauge("yunikorn_scheduler_application_total",
		"Applications by state; completed and failed only rise.", "state")
	containersMetric = newCounter("yunikorn_scheduler_container_allocation_attempt_total",
		"Pods that were given a node or gave it up, and binds that failed.", "state")
	nodesMetric = newGauge("yunikorn_scheduler_node",
		"Nodes: all are active, cordoned ones also draining; decommissioned only rises.", "state")
	pendingPodsMetric = newGauge("narwhal_waiting_pods",
		"Pods without a node, by the reason of their PodScheduled condition.", "queue", "reason")
	longestWaitMetric = newGauge("narwhal_longest_wait_seconds",
		"Age of the oldest pod that waits in a queue.", "queue")
	strandedAcceleratorsMetric = newGauge("narwhal_stranded_accelerators",
		"Free accelerators that recent requests could not use, on average.", "resource")

	invalidNameChars = regexp.MustCompile(`[^A-Za-z0-9_:]`)
)

// metricFamily describes all series that share a metric name.
type metricFamily struct {
	desc      *prometheus.Desc
	valueType prometheus.ValueType
}

func newGauge(name, help string, labels ...string) metricFamily {
	return metricFamily{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func newCounter(name, help string, labels ...string) metricFamily {
	return metricFamily{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

// scrape is the state of one call of collector.Collect.
type scrape struct {
	metricChannel chan<- prometheus.Metric
	getQueueLabel func(path string) string
}

func (s scrape) emitMetric(f metricFamily, value int64, labels ...string) {
	metric, err := prometheus.NewConstMetric(f.desc, f.valueType, float64(value), labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(f.desc, err)
	}
	s.metricChannel <- metric
}

// collector exports the metrics that are computed from a view or have a dynamic name.
type collector struct {
	readView func() (*model.View, error)
	metrics  *Metrics
	counters *changeCounters

	mu sync.Mutex
	// exportedResources lists, by queue path, the resources exported so far. The series of a
	// resource that is no longer used reports zero instead of being removed.
	exportedResources map[string]map[resource.Name]bool
}

// Describe sends no descriptors, which makes the collector unchecked, because some metric names
// contain a queue path or a resource name.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	view, err := c.readView()
	if err != nil {
		return
	}
	all, queues := c.counters.snapshotCounts()
	s := scrape{out, c.counters.getQueueLabel}
	s.collectApplications(view, all, queues)
	s.collectContainers(all, queues, c.metrics.BindErrorCount())
	s.collectNodes(view, all)
	s.collectPendingPods(view)
	for name, count := range view.StrandedAccelerators {
		s.emitMetric(strandedAcceleratorsMetric, count, string(name))
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.exportedResources = s.collectResources(view, c.exportedResources)
}

func (s scrape) collectApplications(view *model.View, all clusterCounts, queues map[string]changeCounts) {
	s.emitMetric(submissionsMetric, int64(all.submittedCount), "new")
	s.emitMetric(submissionsMetric, int64(all.acceptedCount), "accepted")
	s.emitMetric(submissionsMetric, int64(all.transitionsByState[model.AppRejected]), "rejected")

	type key struct {
		queue string
		state model.AppState
	}
	countByQueue, countByState := map[key]int{}, map[model.AppState]int{}
	for _, app := range view.Apps {
		countByQueue[key{s.getQueueLabel(app.Queue), app.State}]++
		countByState[app.State]++
	}
	selectValue := func(state model.AppState, transitionCount, current int) int64 {
		if aggregate.IsTerminalState(state) {
			return int64(transitionCount)
		}
		return int64(current)
	}
	for _, state := range []model.AppState{
		model.AppRunning, model.AppCompleting, model.AppFailing, model.AppResuming, model.AppCompleted, model.AppFailed,
	} {
		s.emitMetric(applicationsMetric, selectValue(state, all.transitionsByState[state], countByState[state]), strings.ToLower(string(state)))
	}
	paths := map[string]bool{"": true}
	for queue := range aggregate.WalkQueues(view.Root) {
		if queue.IsLeaf {
			paths[s.getQueueLabel(queue.Path)] = true
		}
	}
	for path := range paths {
		for state, transitionCount := range queues[path].transitionsByState {
			value := selectValue(state, transitionCount, countByQueue[key{path, state}])
			s.emitMetric(queueAppsMetric, value, path, strings.ToLower(string(state)))
		}
	}
}

func (s scrape) collectContainers(all clusterCounts, queues map[string]changeCounts, bindErrors uint64) {
	s.emitMetric(containersMetric, int64(all.allocatedCount), "allocated")
	s.emitMetric(containersMetric, int64(all.releasedCount), "released")
	s.emitMetric(containersMetric, int64(bindErrors), "error")

	// Sum the queues whose paths map to the same metric name, such as root.a-b and root.a.b,
	// because the registry rejects duplicate series.
	byName := map[string]changeCounts{}
	for path, q := range queues {
		if q.allocatedCount > 0 {
			name := invalidNameChars.ReplaceAllString(path, "_")
			byName[name] = changeCounts{
				allocatedCount: byName[name].allocatedCount + q.allocatedCount,
				releasedCount:  byName[name].releasedCount + q.releasedCount,
			}
		}
	}
	for name, q := range byName {
		f := newCounter("yunikorn_"+name+"_queue_container", "Pods of the queue that were given a node or gave it up.", "state")
		s.emitMetric(f, int64(q.allocatedCount), "allocated")
		s.emitMetric(f, int64(q.releasedCount), "released")
	}
}

func (s scrape) collectNodes(view *model.View, all clusterCounts) {
	var cordoned int64
	for _, node := range view.Nodes {
		if node.IsCordoned {
			cordoned++
		}
	}
	s.emitMetric(nodesMetric, int64(len(view.Nodes)), "active")
	s.emitMetric(nodesMetric, cordoned, "draining")
	s.emitMetric(nodesMetric, 0, "failed") // the engine never rejects a node
	s.emitMetric(nodesMetric, int64(all.removedNodeCount), "decommissioned")

	byName := map[string][len(aggregate.NodesByDecile{})]int64{}
	for name, deciles := range aggregate.GroupNodesByUtilization(view) {
		name := invalidNameChars.ReplaceAllString(string(name), "_")
		sums := byName[name]
		for i, nodes := range deciles {
			sums[i] += int64(len(nodes))
		}
		byName[name] = sums
	}
	for name, sums := range byName {
		f := newGauge("yunikorn_scheduler_"+name+"_node_usage_total", "Nodes by how much of the resource our pods use.", "range")
		s.emitMetric(f, sums[0], "[0,10%]")
		for i := 1; i < len(sums); i++ {
			s.emitMetric(f, sums[i], fmt.Sprintf("(%d%%,%d%%]", i*10, i*10+10))
		}
	}
}

// causeQueued is the reason label of a pending pod that has no Reason yet.
const causeQueued model.PendingCause = "Queued"

func (s scrape) collectPendingPods(view *model.View) {
	type key struct {
		queue string
		cause model.PendingCause
	}
	pods, longest, now := map[key]int64{}, map[string]time.Duration{}, time.Now()
	countPods := func(queue string, podViews []*model.PodView) {
		for _, pod := range podViews {
			if pod.AssignedNode != "" {
				continue
			}
			cause := causeQueued
			if pod.Reason != nil {
				cause = pod.Reason.Cause
			}
			pods[key{queue, cause}]++
			longest[queue] = max(longest[queue], now.Sub(pod.CreatedAt))
		}
	}
	countPods("", view.UnadmittedPods)
	for _, app := range view.Apps {
		countPods(s.getQueueLabel(app.Queue), app.Pods)
	}
	for k, count := range pods {
		s.emitMetric(pendingPodsMetric, count, k.queue, string(k.cause))
	}
	for queue, wait := range longest {
		s.emitMetric(longestWaitMetric, int64(wait.Seconds()), queue)
	}
}

// collectResources emits each queue's quota and usage. previous is its result in the last scrape:
// the exported resource names by queue path.
func (s scrape) collectResources(view *model.View, previous map[string]map[resource.Name]bool) map[string]map[resource.Name]bool {
	exported := map[string]map[resource.Name]bool{}
	preempting := aggregate.SumEvictedResourcesByQueue(view)
	for queue := range aggregate.WalkQueues(view.Root) {
		if s.getQueueLabel(queue.Path) != queue.Path {
			continue // the usage of the ancestor under which it is counted includes this queue
		}
		s.emitMetric(queueResourcesMetric, int64(min(queue.MaxApplications, math.MaxInt64)), queue.Path, "apps", "maxRunningApps")
		for name, amount := range queue.MaxResources {
			s.emitMetric(queueResourcesMetric, amount, queue.Path, string(name), "max")
		}
		for name, amount := range queue.GuaranteedResources {
			s.emitMetric(queueResourcesMetric, amount, queue.Path, string(name), "guaranteed")
		}
		names := previous[queue.Path]
		if names == nil {
			names = map[resource.Name]bool{resource.CPU: true, resource.Memory: true, resource.Pods: true}
		}
		for _, name := range append(queue.AllocatedResources.Names(), queue.PendingResources.Names()...) {
			names[name] = true
		}
		for name := range names {
			s.emitMetric(queueResourcesMetric, queue.AllocatedResources[name], queue.Path, string(name), "allocated")
			s.emitMetric(queueResourcesMetric, queue.PendingResources[name], queue.Path, string(name), "pending")
			s.emitMetric(queueResourcesMetric, preempting[queue.Path][name], queue.Path, string(name), "preempting")
		}
		exported[queue.Path] = names
	}
	return exported
}
