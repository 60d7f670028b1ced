package scenario

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func TestWaitTimesAreAggregatedByJobSize(t *testing.T) {
	report := runSimulation(t, 0, fourCoreNode+`jobs:
- {name: wide, queue: root.a, pods: 8, requests: {cpu: 1}, duration: 100s}
- {name: lone, queue: root.a, at: 150s, count: 2, requests: {cpu: 4}, duration: 100s}
- {name: vast, queue: root.a, requests: {cpu: 5}, duration: 100s}`, buildQueueFile(queuesWithoutGuarantee))
	expected := []*JobSizeStats{
		{MinPods: 1, MaxPods: 1, ApplicationCount: 3, StartedCount: 2, WaitStats: &WaitStats{Mean: 100, P50: 50, P95: 150, Max: 150}},
		{MinPods: 5, MaxPods: 16, ApplicationCount: 1, StartedCount: 1, WaitStats: &WaitStats{Mean: 100, P50: 100, P95: 100, Max: 100}},
	}
	if diff := cmp.Diff(expected, report.Runs[0].StatsByJobSize); diff != "" {
		t.Error(diff)
	}
	text, page := captureOutput(t, report.WriteTable), captureOutput(t, report.WriteHTML)
	if !strings.Contains(text, "5 to 16 pods  1") || !strings.Contains(page, "<th>5 to 16 pods<td>1") {
		t.Errorf("the table or the page lacks a size:\n%s", text)
	}
}

func TestIdleReservedShareStopsAtEndOfRun(t *testing.T) {
	samples := []idleReservedSample{
		{10 * time.Second, resource.List{resource.CPU: 2000}},
		{30 * time.Second, nil},
		{90 * time.Second, resource.List{resource.CPU: 4000}},
		{time.Hour, nil},
	}
	run := &Run{
		IdleReservedShares: computeIdleReservedShares(
			samples, map[resource.Name]float64{resource.CPU: 4000, resource.Memory: 1}, 100*time.Second,
		),
	}
	if actual := run.IdleReservedSummary(); actual != "Held for waiting work, but idle: 20% of cpu." {
		t.Error(actual)
	}
}

func TestIdleReservedShareOmitsUnrequestedResources(t *testing.T) {
	run := runSimulation(t, 0, `nodes: [{count: 2, capacity: {cpu: 4, memory: 16Gi}}]
jobs:
- {name: first, queue: root.a, pods: 2, requests: {cpu: 3}, duration: 100s}
- {name: wide, queue: root.a, at: 10s, requests: {cpu: 2}, duration: 100s}`, buildQueueFile(queuesWithoutGuarantee)).Runs[0]
	if actual := run.IdleReservedSummary(); !strings.Contains(actual, "of cpu") || strings.Contains(actual, "memory") {
		t.Errorf("got %q", actual)
	}
}

func TestRunTimeLimitsTerminatePodsAndAllowBackfill(t *testing.T) {
	s, setups := loadScenario(t, fourCoreNode+`jobs:
- {name: exact, queue: root.a, requests: {cpu: 2}, duration: 1000s, maxRunTime: 1000s, gracePeriod: 0s}
- {name: wide, queue: root.a, at: 100s, pods: 4, requests: {cpu: 1}, duration: 100s, gang: {timeout: 10h}}
- {name: short, queue: root.a, at: 200.00005s, requests: {cpu: 2}, duration: 90s, maxRunTime: 100s}
- {name: overrun, queue: root.a, at: 2000s, requests: {cpu: 4}, duration: forever, maxRunTime: 70s}
- {name: vast, queue: root.a, at: 3000s, requests: {cpu: 5}, duration: 1s}
- {name: last, queue: root.b, at: 3000s, requests: {cpu: 1}, duration: forever}`, buildQueueFile("{name: a}, {name: b, properties: {runtime.max: 970s}}"))
	report, err := s.SimulateSetups(t.Context(), Options{EstimateStartTimes: true}, setups...)
	if err != nil {
		t.Fatal(err)
	}
	const expected = `application,queue,pods,arrived,first_start,last_start,estimated_start,estimate_basis,config,job,finished,lost_seconds
exact-1,root.a,1,0,0,0,0,,config0,exact,1000,0
wide-1,root.a,4,100,1000,1000,1000,limits,config0,wide,1100,0
short-1,root.a,1,200.00005,200.00005,200.00005,200.00005,,config0,short,290.00005,0
overrun-1,root.a,1,2000,2000,2000,2000,,config0,overrun,,0
vast-1,root.a,1,3000,,,,unknown,config0,vast,,0
last-1,root.b,1,3000,3000,3000,3000,,config0,last,,0
`
	if diff := cmp.Diff(expected, captureOutput(t, report.WriteCSV)); diff != "" {
		t.Error(diff)
	}
	// Half of the cluster is reserved for 900s, and is used by backfill for 90s of that time.
	run := report.Runs[0]
	root := run.Queues[0]
	hasExpectedCounts := root.PodCount == 9 && root.FinishedCount == 6 && root.FailedCount == 2 && root.EvictionCount == 0
	if !hasExpectedCounts || run.DurationSeconds != 4000 || run.IdleReservedShares["cpu"] != 0.5*810/4000 {
		t.Errorf("%+v in %g s, with %v reserved but idle", root, run.DurationSeconds, run.IdleReservedShares)
	}
}
