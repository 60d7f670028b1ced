package scenario

import (
	"math"
	"strings"
	"testing"
	"time"
)

func simulateGPUUsageRatio(t *testing.T, config, jobs string) float64 {
	t.Helper()
	report := runSimulation(t, 72*time.Hour, "nodes: [{count: 4, capacity: {cpu: 64, nvidia.com/gpu: 8}}]\njobs:\n"+jobs, config)
	used := map[string]float64{}
	for _, q := range report.Runs[0].Queues {
		used[q.Path] = q.Utilization["nvidia.com/gpu"]
	}
	t.Logf("a has %.3f of the GPU-hours, b %.3f", used["root.a"], used["root.b"])
	return used["root.a"] / used["root.b"]
}

func TestBackloggedQueuesShareGPUHoursByWeight(t *testing.T) {
	ratio := simulateGPUUsageRatio(t, buildQueueFile(`{name: a, properties: {weight: "3"}}, {name: b}`), `
- {queue: root.a, pods: 2500, requests: {cpu: 2, nvidia.com/gpu: 1}, duration: 30m..2h}
- {queue: root.b, pods: 2500, requests: {cpu: 4, nvidia.com/gpu: 1}, duration: 10m..1h}`)
	if math.Abs(ratio/3-1) > 0.05 {
		t.Errorf("the ratio is %.3f, expected 3", ratio)
	}
}

func TestQueuesWithFullClusterJobsGetEqualGPUHours(t *testing.T) {
	config := strings.Replace(buildQueueFile("{name: a}, {name: b}"), "name: root,", "name: root, properties: {usage.halflife: 24h},", 1)
	ratio := simulateGPUUsageRatio(t, config, `
- {queue: root.a, every: 1s, count: 40, pods: 4, gang: {style: Wait}, requests: {nvidia.com/gpu: 8}, duration: 3h}
- {queue: root.b, every: 1s, count: 80, pods: 4, gang: {style: Wait}, requests: {nvidia.com/gpu: 8}, duration: 1h}`)
	if math.Abs(ratio-1) > 0.1 {
		t.Errorf("the ratio is %.3f, expected 1", ratio)
	}
}
