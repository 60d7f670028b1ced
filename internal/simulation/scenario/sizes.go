package scenario

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// JobSizeStats holds the statistics of the applications that have MinPods to MaxPods pods.
type JobSizeStats struct {
	MinPods          int `json:"minPods"`
	MaxPods          int `json:"maxPods"`
	ApplicationCount int `json:"applications"`
	// StartedCount counts the applications whose pods all started. Wait summarizes their times from
	// arrival to the last pod's start.
	StartedCount int        `json:"started"`
	WaitStats    *WaitStats `json:"waitSeconds"`
}

// computeJobSizeStats groups apps by pod count into buckets whose upper bounds are powers of 4: 1,
// 4, 16 and so on.
func computeJobSizeStats(apps []*application) []*JobSizeStats {
	sizes, waits := map[int]*JobSizeStats{}, map[int][]time.Duration{}
	for _, a := range apps {
		maximum := 1
		for maximum < len(a.pods) {
			maximum *= 4
		}
		if sizes[maximum] == nil {
			sizes[maximum] = &JobSizeStats{MinPods: maximum/4 + 1, MaxPods: maximum}
		}
		sizes[maximum].ApplicationCount++
		if _, last, started := a.computeStartTimes(); started == len(a.pods) {
			waits[maximum] = append(waits[maximum], last-a.arrivalTime)
		}
	}
	list := []*JobSizeStats{}
	for _, maximum := range slices.Sorted(maps.Keys(sizes)) {
		sizes[maximum].StartedCount, sizes[maximum].WaitStats = len(waits[maximum]), computeWaitStats(waits[maximum])
		list = append(list, sizes[maximum])
	}
	return list
}

// buildSizeTable returns the table of wait times by job size. It has no rows if all applications
// are in one size bucket.
func (r *Report) buildSizeTable() table {
	t := table{Headers: []string{"Jobs", "Started", "Wait mean", "Wait p50", "Wait p95", "Wait max"}}
	sizes := slices.MaxFunc(r.Runs, func(a, b *Run) int { return cmp.Compare(len(a.StatsByJobSize), len(b.StatsByJobSize)) }).StatsByJobSize
	if len(sizes) < 2 {
		return t
	}
	for _, sizeBucket := range sizes {
		cells := make([][]string, len(t.Headers))
		for _, run := range r.Runs {
			texts := []string{"0", "0", "-", "-", "-", "-"}
			if i := slices.IndexFunc(run.StatsByJobSize, func(s *JobSizeStats) bool { return s.MaxPods == sizeBucket.MaxPods }); i >= 0 {
				texts[0], texts[1] = strconv.Itoa(run.StatsByJobSize[i].ApplicationCount), strconv.Itoa(run.StatsByJobSize[i].StartedCount)
				if w := run.StatsByJobSize[i].WaitStats; w != nil {
					copy(texts[2:], []string{formatSeconds(w.Mean), formatSeconds(w.P50), formatSeconds(w.P95), formatSeconds(w.Max)})
				}
			}
			for i, text := range texts {
				cells[i] = slices.Compact(append(cells[i], text))
			}
		}
		name := "1 pod"
		if sizeBucket.MaxPods > 1 {
			name = fmt.Sprintf("%d to %d pods", sizeBucket.MinPods, sizeBucket.MaxPods)
		}
		t.Rows = append(t.Rows, row{name, cells})
	}
	return t
}

// idleReservedSample holds the resources that were free but reserved for pending pods, starting at
// the time from and lasting until the next sample.
type idleReservedSample struct {
	startTime time.Duration
	resources resource.List
}

func (c *simulatedCluster) recordIdleReservedResources() {
	var last resource.List
	if len(c.idleSamples) > 0 {
		last = c.idleSamples[len(c.idleSamples)-1].resources
	}
	if resources := c.engine.IdleReservedResources(); !maps.Equal(resources, last) {
		c.idleSamples = append(c.idleSamples, idleReservedSample{c.currentTime, resources})
	}
}

// filterRequestedResources returns capacity without the resources that no pod requests, which are
// idle whether or not they are reserved.
func filterRequestedResources(capacity map[resource.Name]float64, pods []*pod) map[resource.Name]float64 {
	filtered := maps.Clone(capacity)
	maps.DeleteFunc(filtered, func(name resource.Name, _ float64) bool {
		return !slices.ContainsFunc(pods, func(p *pod) bool { return p.template.Request[name] > 0 })
	})
	return filtered
}

// computeIdleReservedShares returns, for each resource, the time-weighted mean of samples up to
// end as a fraction of capacity.
func computeIdleReservedShares(samples []idleReservedSample, capacity map[resource.Name]float64, end time.Duration) map[string]float64 {
	sums, until := map[resource.Name]float64{}, end
	for _, sample := range slices.Backward(samples) {
		from := min(sample.startTime, end)
		for name, amount := range sample.resources {
			sums[name] += float64(amount) * (until - from).Seconds()
		}
		until = from
	}
	shares := map[string]float64{}
	for name, amount := range capacity {
		if amount > 0 {
			shares[name.KubernetesName()] = roundToDecimals(sums[name]/amount/end.Seconds(), 6)
		}
	}
	return shares
}

// IdleReservedSummary returns a sentence that states the share of each resource that was reserved but idle, or ""
// if all shares are 0.
func (run *Run) IdleReservedSummary() string {
	var shares []string
	for _, name := range slices.Sorted(maps.Keys(run.IdleReservedShares)) {
		if share := run.IdleReservedShares[name]; share > 0 && name != string(resource.Pods) {
			shares = append(shares, formatPercentage(share)+" of "+name)
		}
	}
	if len(shares) == 0 {
		return ""
	}
	return "Held for waiting work, but idle: " + strings.Join(shares, ", ") + "."
}
