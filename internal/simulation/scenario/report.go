package scenario

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Report is the result of a simulation. Its JSON encoding is the output of narwhal simulate -o
// json.
type Report struct {
	Nodes int    `json:"nodes"`
	Seed  uint64 `json:"seed"`
	Runs  []*Run `json:"runs"`

	capacity map[resource.Name]float64
}

// Run is the result for one configuration.
type Run struct {
	Config          string  `json:"config"`
	DurationSeconds float64 `json:"seconds"`
	// IsComplete is true if the run ended because no further event was scheduled.
	IsComplete     bool               `json:"settled"`
	Queues         []*QueueStats      `json:"queues"` // each parent before its children
	BlockedGroups  []*BlockedPodGroup `json:"obstacles"`
	StatsByJobSize []*JobSizeStats    `json:"sizes"`
	// IdleReservedShares is, by resource, the mean fraction of the capacity that was free but reserved
	// for pending pods.
	IdleReservedShares map[string]float64 `json:"heldIdle"`

	endTime time.Duration
	pods    []*pod
	apps    []*application
}

// QueueStats holds the statistics of a queue and its descendants. A pod and its replacements count
// as one pod.
type QueueStats struct {
	Path          string `json:"path"`
	PodCount      int    `json:"pods"`
	FinishedCount int    `json:"finished"`
	RunningCount  int    `json:"running"`
	PendingCount  int    `json:"waiting"`
	FailedCount   int    `json:"failed"`
	EvictionCount int    `json:"evictions"`
	// GangTimeoutCount counts the gangs that timed out, and then failed or were scheduled as
	// individual pods.
	GangTimeoutCount int `json:"gangTimeouts"`
	// EvictedRunSeconds is the total run time of the evicted pods.
	EvictedRunSeconds float64 `json:"lostSeconds"`
	// WaitStats summarizes the wait times of the pods that started. It is nil if none started.
	WaitStats *WaitStats `json:"waitSeconds"`
	// Utilization is, by resource, the mean allocated fraction of the cluster's capacity, from 0
	// to 1.
	Utilization map[string]float64 `json:"utilization"`

	isLeaf          bool // at least one pod was directly in this queue
	waitTimes       []time.Duration
	resourceSeconds map[resource.Name]float64 // the sum of each pod's request multiplied by its run time
}

// WaitStats summarizes wait times, in seconds.
type WaitStats struct {
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P95  float64 `json:"p95"`
	Max  float64 `json:"max"`
}

// BlockedPodGroup counts the pods of a job that failed, or are still pending at the end of a run,
// for the same reason.
type BlockedPodGroup struct {
	Job      string `json:"job"`
	Queue    string `json:"queue,omitempty"`
	State    string `json:"state"` // "failed" or "waiting"
	Reason   string `json:"reason"`
	PodCount int    `json:"pods"`
	// Message is the message of the first pod in the group.
	Message string `json:"message"`
}

type blockedPodGroups struct {
	orderedGroups []*BlockedPodGroup
	groupsByKey   map[blockedGroupKey]*BlockedPodGroup
}

type blockedGroupKey struct {
	*job
	queue, reason string
}

func (groups *blockedPodGroups) addPod(p *pod, reason string, message func() string) {
	key := blockedGroupKey{p.job, p.queue, reason}
	group := groups.groupsByKey[key]
	if group == nil {
		group = &BlockedPodGroup{Job: p.name, Queue: p.queue, State: "waiting", Reason: reason, Message: message()}
		if p.phase != phasePending {
			group.State = "failed"
		}
		groups.groupsByKey[key], groups.orderedGroups = group, append(groups.orderedGroups, group)
	}
	group.PodCount++
}

// waitEndTime returns the time at which p stopped being pending, or end if it is still pending.
func (p *pod) waitEndTime(end time.Duration) time.Duration {
	switch p.phase {
	case phasePending:
		return end
	case phaseFailed:
		return p.endsAt
	}
	return p.startedAt
}

// runDuration returns how long p was bound to a node, up to end.
func (p *pod) runDuration(end time.Duration) time.Duration {
	if !p.wasScheduled() {
		return 0
	}
	return min(p.endsAt, end) - p.startedAt
}

func (c *simulatedCluster) summarizeRun(s *Scenario, end time.Duration, isComplete bool) *Run {
	c.recordPendingReasons()
	slices.SortStableFunc(c.blockedGroups.orderedGroups, func(a, b *BlockedPodGroup) int { return b.PodCount - a.PodCount })
	run := &Run{
		Config:          c.setup.Name,
		DurationSeconds: end.Seconds(),
		IsComplete:      isComplete,
		BlockedGroups:   append([]*BlockedPodGroup{}, c.blockedGroups.orderedGroups...),
		endTime:         end,
		pods:            c.pods,
		apps:            c.apps,
	}
	run.StatsByJobSize = computeJobSizeStats(c.apps)
	run.IdleReservedShares = computeIdleReservedShares(c.idleSamples, filterRequestedResources(s.capacity, c.pods), end)
	queues := map[string]*QueueStats{}
	// visitAncestors calls visit for the queue at path and each of its ancestors. A rejected pod
	// has an empty path, and counts only towards root.
	visitAncestors := func(path string, visit func(*QueueStats)) {
		for path = cmp.Or(path, policy.RootQueue); path != ""; path = policy.ParentPath(path) {
			if queues[path] == nil {
				queues[path] = &QueueStats{Path: path, Utilization: map[string]float64{}, resourceSeconds: map[resource.Name]float64{}}
			}
			visit(queues[path])
		}
	}
	visitAncestors("", func(*QueueStats) {}) // list root even if no pod arrived
	for _, p := range c.pods {
		visitAncestors(p.queue, func(q *QueueStats) { q.addPod(p, end) })
	}
	for _, path := range c.gangTimeoutQueues {
		visitAncestors(path, func(q *QueueStats) { q.GangTimeoutCount++ })
	}
	for _, path := range slices.SortedFunc(maps.Keys(queues), comparePaths) {
		q := queues[path]
		q.WaitStats, q.waitTimes = computeWaitStats(q.waitTimes), nil
		for name, capacity := range s.capacity {
			if capacity > 0 {
				q.Utilization[name.KubernetesName()] = roundToDecimals(q.resourceSeconds[name]/capacity/end.Seconds(), 6)
			}
		}
		q.EvictedRunSeconds, run.Queues = roundToDecimals(q.EvictedRunSeconds, 3), append(run.Queues, q)
	}
	return run
}

func comparePaths(a, b string) int {
	return slices.Compare(strings.Split(a, "."), strings.Split(b, "."))
}

func (q *QueueStats) addPod(p *pod, end time.Duration) {
	q.isLeaf = q.isLeaf || p.queue == q.Path
	runSeconds := p.runDuration(end).Seconds()
	for name, amount := range p.template.Request {
		q.resourceSeconds[name] += float64(amount) * runSeconds
	}
	switch p.phase {
	case phaseEvicted:
		q.EvictionCount++
		q.EvictedRunSeconds += runSeconds
		return // the other counters include its replacement instead
	case phasePending:
		q.PendingCount++
	case phaseRunning:
		q.RunningCount++
	case phaseSucceeded:
		q.FinishedCount++
	case phaseFailed, phaseExpired:
		q.FailedCount++
	}
	q.PodCount++
	if p.wasScheduled() || p.replacedPod != nil {
		var waitTime time.Duration
		for ; p != nil; p = p.replacedPod {
			waitTime += p.waitEndTime(end) - p.createdAt
		}
		q.waitTimes = append(q.waitTimes, waitTime)
	}
}

func computeWaitStats(waits []time.Duration) *WaitStats {
	if len(waits) == 0 {
		return nil
	}
	slices.Sort(waits)
	sum := 0.0
	for _, wait := range waits {
		sum += wait.Seconds()
	}
	percentile := func(percent int) float64 { return waits[(len(waits)*percent+99)/100-1].Seconds() }
	return &WaitStats{Mean: roundToDecimals(sum/float64(len(waits)), 3), P50: percentile(50), P95: percentile(95), Max: percentile(100)}
}

func roundToDecimals(x float64, decimals int) float64 {
	return math.Round(x*math.Pow10(decimals)) / math.Pow10(decimals)
}

// WriteJSON writes the report as one indented JSON object.
func (r *Report) WriteJSON(out io.Writer) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}
