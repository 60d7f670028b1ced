package scenario

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// buildQueueFile returns a queue file in which queues, a list of YAML flow mappings, are the
// children of root.
func buildQueueFile(queues string) string {
	return `partitions: [{name: default, queues: [{name: root, submitacl: "*", queues: [` + queues + `]}]}]`
}

func loadScenario(t testing.TB, scenario string, configs ...string) (*Scenario, []Setup) {
	t.Helper()
	s := NewScenario(1)
	if err := s.ReadInput([]byte(scenario)).Err(); err != nil {
		t.Fatal(err)
	}
	var setups []Setup
	for i, text := range configs {
		setup, diagnostics := ReadSetup(fmt.Sprint("config", i), []byte(text))
		if err := diagnostics.Err(); err != nil {
			t.Fatal(err)
		}
		setups = append(setups, setup)
	}
	return s, setups
}

func runSimulation(t testing.TB, until time.Duration, scenario string, configs ...string) *Report {
	t.Helper()
	s, setups := loadScenario(t, scenario, configs...)
	report, err := s.SimulateSetups(t.Context(), Options{EndTime: until}, setups...)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func captureOutput(t testing.TB, write func(io.Writer) error) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// formatRunSummary returns one line for the run, one for each queue below root, and one for each
// group of blocked pods.
func formatRunSummary(run *Run) []string {
	lines := []string{run.Summary()}
	for _, q := range run.Queues[1:] {
		line := fmt.Sprintf("%s cpu=%.3f", q.Path, q.Utilization["cpu"])
		if w := q.WaitStats; w != nil {
			line += fmt.Sprintf(" mean=%g p50=%g max=%g", w.Mean, w.P50, w.Max)
		}
		if q.EvictionCount > 0 {
			line += fmt.Sprintf(" evictions=%d lost=%g", q.EvictionCount, q.EvictedRunSeconds)
		}
		if q.GangTimeoutCount > 0 {
			line += fmt.Sprint(" timeouts=", q.GangTimeoutCount)
		}
		lines = append(lines, line)
	}
	for _, group := range run.BlockedGroups {
		lines = append(lines, group.Headline()+" "+group.Message)
	}
	return lines
}

const (
	fourCoreNode = "nodes: [{capacity: {cpu: 4}}]\n"
	// At 100s, queue b requests half of the CPU, all of which queue a uses until 1000s.
	contentionScenario = fourCoreNode + `jobs:
- {name: hog, queue: root.a, pods: 4, requests: {cpu: 1}, duration: 1000s, gracePeriod: 10s}
- {name: late, queue: root.b, at: 100s, pods: 2, requests: {cpu: 1}, duration: 60s}`
	queuesWithoutGuarantee = "{name: a}, {name: b}"
	queuesWithGuarantee    = "{name: a}, {name: b, resources: {guaranteed: {vcore: 2}}}"
)

func TestScenariosProduceExpectedResults(t *testing.T) {
	for _, c := range []struct {
		name, config, scenario string
		endTime                time.Duration
		expected               []string // the prefix of each line from formatRunSummary
	}{{
		name: "pods start as resources are freed", config: buildQueueFile(queuesWithoutGuarantee),
		scenario: fourCoreNode + "jobs: [{queue: root.a, pods: 5, requests: {cpu: 2}, duration: 100s}]",
		// Two start at 0, two at 100 and one at 200: 1000 of 1200 core-seconds.
		expected: []string{"The run ends after 5m, with 5 of 5", "root.a cpu=0.833 mean=80 p50=100 max=200"},
	}, {
		name:     "parent maximum delays pods and parent statistics include children",
		config:   buildQueueFile("{name: p, resources: {max: {vcore: 1}}, queues: [{name: a}, {name: b}]}"),
		scenario: fourCoreNode + "jobs: [{queue: root.p.a, requests: {cpu: 1}, duration: 30s}, {queue: root.p.b, at: 10s, requests: {cpu: 1}, duration: 10s}]",
		expected: []string{
			"The run ends after 40s",
			"root.p cpu=0.250 mean=10 p50=0 max=20",
			"root.p.a cpu=0.188 mean=0",
			"root.p.b cpu=0.062 mean=20",
		},
	}, {
		name: "repeated arrivals stop before until", config: buildQueueFile(queuesWithoutGuarantee),
		scenario: fourCoreNode + "jobs: [{queue: root.a, at: 1m, every: 1m, until: 4m, requests: {cpu: 4}, duration: 90s}]",
		// They arrive at 60, 120 and 180, and start at 60, 150 and 240.
		expected: []string{"The run ends after 5m30s, with 3 of 3", "root.a cpu=0.818 mean=30 p50=30 max=60"},
	}, {
		name: "higher priority starts first", config: buildQueueFile(queuesWithoutGuarantee),
		scenario: fourCoreNode + `jobs:
- {queue: root.a, pods: 2, requests: {cpu: 4}, duration: 10s}
- {queue: root.a, at: 1s, priority: 1, requests: {cpu: 4}, duration: 5s}`,
		// The high-priority pod starts at 10s, and the second low-priority pod at 15s.
		expected: []string{"The run ends after 25s", "root.a cpu=1.000 mean=8 p50=9 max=15"},
	}, {
		name: "without a guarantee nothing is evicted", config: buildQueueFile(queuesWithoutGuarantee), scenario: contentionScenario,
		expected: []string{"The run ends after 17m40s, with 6 of 6", "root.a cpu=0.943 mean=0", "root.b cpu=0.028 mean=900"},
	}, {
		name: "victims are replaced and restart", config: buildQueueFile(queuesWithGuarantee), scenario: contentionScenario,
		// Two pods are evicted at 130s and removed at 140s. Their replacements run from 200s to
		// 1200s.
		expected: []string{
			"The run ends after 20m, with 6 of 6",
			"root.a cpu=0.892 mean=35 p50=0 max=70 evictions=2 lost=280",
			"root.b cpu=0.025 mean=40",
		},
	}, {
		name:     "run stops while victims are terminating",
		config:   buildQueueFile(queuesWithGuarantee),
		scenario: contentionScenario,
		endTime:  135 * time.Second,
		expected: []string{
			"The run is cut off at 2m15s, with 0 of 6", "root.a cpu=1.000 mean=2.5 p50=0 max=5 evictions=2 lost=270", "root.b cpu=0.000",
			"late: 2 pods waiting in root.b (WaitingForVictims)", "hog: 2 pods waiting in root.a (Unschedulable) 0/1 nodes are available",
		},
	}, {
		name: "guarantee is reclaimed from long-running pods", config: buildQueueFile(queuesWithGuarantee),
		scenario: strings.Replace(contentionScenario, "1000s", "forever", 1),
		expected: []string{
			"The run ends after 3m20s, with 2 of 6",
			"root.a cpu=0.850 mean=35 p50=0 max=70 evictions=2",
			"root.b cpu=0.150 mean=40",
		},
	}, {
		name: "a gang starts together", config: buildQueueFile(queuesWithoutGuarantee),
		scenario: fourCoreNode + `jobs:
- {queue: root.a, requests: {cpu: 1}, duration: 100s}
- {queue: root.b, at: 10s, pods: 4, gang: true, requests: {cpu: 1}, duration: 100s}`,
		expected: []string{"The run ends after 3m20s", "root.a cpu=0.125", "root.b cpu=0.500 mean=90 p50=90 max=90"},
	}, {
		name: "soft gang is scheduled as individual pods after its timeout", config: buildQueueFile(queuesWithoutGuarantee),
		scenario: fourCoreNode + "jobs: [{queue: root.a, pods: 5, gang: {timeout: 1m, style: soft}, requests: {cpu: 1}, duration: 20s}]",
		expected: []string{"The run ends after 1m40s, with 5 of 5", "root.a cpu=0.250 mean=64 p50=60 max=80 timeouts=1"},
	}, {
		name: "a hard gang fails", config: buildQueueFile(queuesWithoutGuarantee),
		scenario: fourCoreNode + "jobs: [{name: g, queue: root.a, pods: 5, gang: {timeout: 1m, hard: true}, requests: {cpu: 1}, duration: 20s}]",
		expected: []string{
			"The run ends after 1m, with 0 of 5",
			"root.a cpu=0.000 timeouts=1",
			"g: 5 pods failed in root.a (ResourceReservationTimeout) the gang of application g-1 did not find room",
		},
	}, {
		name: "gang is placed within one rack", config: buildQueueFile(queuesWithoutGuarantee),
		scenario: `nodes: [{capacity: {cpu: 2}, labels: {rack: a}}, {capacity: {cpu: 1}, labels: {rack: b}, count: 1}, {capacity: {cpu: 1}, labels: {rack: c}}]
jobs: [{queue: root.a, count: 2, pods: 2, gang: {requiredTopology: rack}, requests: {cpu: 1}, duration: 10s}]`,
		expected: []string{"The run ends after 20s", "root.a cpu=0.500 mean=5"},
	}, {
		name: "users and groups have limits",
		config: buildQueueFile("{name: a, limits: [{limit: u, users: [ann], maxresources: {vcore: 1}}]}, " +
			"{name: b, limits: [{limit: g, groups: [ops], maxresources: {vcore: 1}}]}"),
		scenario: fourCoreNode + `jobs:
- {queue: root.a, user: ann, pods: 2, requests: {cpu: 1}, duration: 10s}
- {name: big, queue: root.b, user: bob, groups: [ops], requests: {cpu: 2}, duration: 10s}`,
		expected: []string{
			"The run ends after 20s",
			"root.a cpu=0.250 mean=5",
			"root.b cpu=0.000",
			"big: 1 pod waiting in root.b (GroupLimit) The pod can never fit as things stand. Group ops",
		},
	}, {
		name: "selectors and taints restrict the feasible nodes", config: buildQueueFile(queuesWithoutGuarantee),
		scenario: `nodes: [{capacity: {cpu: 1}}, {capacity: {cpu: 1}, labels: {disk: ssd}, taints: [team=b]}]
jobs:
- {queue: root.a, pods: 2, requests: {cpu: 1}, duration: 10s}
- {queue: root.b, pods: 3, nodeSelector: {disk: ssd}, tolerations: [team], requests: {cpu: 1}, duration: 10s}
- {name: lost, queue: root.b, nodeSelector: {disk: ssd}, tolerations: ["team=c:NoSchedule"], duration: 10s}`,
		expected: []string{
			"The run ends after 30s", "root.a cpu=0.333 mean=5", "root.b cpu=0.500 mean=10",
			"lost: 1 pod waiting in root.b (Unschedulable) The pod can never fit as things stand. 0/2 nodes are available: 1 node(s) didn't match Pod's node affinity/selector, 1 node(s) had untolerated taint",
		},
	}, {
		name: "run stops before the first arrival", config: buildQueueFile(queuesWithoutGuarantee), endTime: time.Minute,
		scenario: fourCoreNode + "jobs: [{at: 1h, duration: 1s}]",
		expected: []string{"The run is cut off at 1m, with 0 of 0"},
	}, {
		name: "no run is longer than five years", config: buildQueueFile(queuesWithoutGuarantee),
		scenario: fourCoreNode + "jobs: [{queue: root.a, pods: 2, requests: {cpu: 4}, duration: 43800h}]",
		expected: []string{"The run is cut off at 43800h, with 1 of 2", "root.a cpu=1.000"},
	}, {
		name: "application with an unknown queue is rejected", config: buildQueueFile(queuesWithoutGuarantee),
		scenario: fourCoreNode + "jobs: [{name: stray, queue: root.c, count: 2, pods: 3, duration: 1s}]",
		expected: []string{
			"The run ends after 1s, with 0 of 6",
			"stray: 6 pods failed (ApplicationRejected) application stray-1 is rejected",
		},
	}, {
		name: "a namespace's quota applies",
		config: `{apiVersion: v1, kind: ConfigMap, metadata: {name: yunikorn-configs}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: ml, annotations: {yunikorn.apache.org/namespace.quota: '{"cpu": "1"}'}}}`,
		scenario: fourCoreNode + "jobs: [{namespace: ml, pods: 2, requests: {cpu: 1}, duration: 10s}]", endTime: 40 * time.Second,
		expected: []string{"The run ends after 40s", "root.ml cpu=0.125 mean=5"},
	}} {
		t.Run(c.name, func(t *testing.T) {
			actual := formatRunSummary(runSimulation(t, c.endTime, c.scenario, c.config).Runs[0])
			for i := range min(len(actual), len(c.expected)) {
				if strings.HasPrefix(actual[i], c.expected[i]) {
					actual[i] = c.expected[i]
				}
			}
			if diff := cmp.Diff(c.expected, actual); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestTableComparesRunsInEachCell(t *testing.T) {
	const expected = `config0 → config1

QUEUE   PODS  EVICTIONS  WAIT P50   WAIT P95     WAIT MAX     CPU
root    6     0 → 2      0s → 40s   15m → 1m10s  15m → 1m10s  97% → 92%
root.a  4     0 → 2      0s         0s → 1m10s   0s → 1m10s   94% → 89%
root.b  2     0          15m → 40s  15m → 40s    15m → 40s    3% → 2%

config0: The run ends after 17m40s, with 6 of 6 pods finished.

config1: The run ends after 20m, with 6 of 6 pods finished.
`
	report := runSimulation(t, 0, contentionScenario, buildQueueFile(queuesWithoutGuarantee), buildQueueFile(queuesWithGuarantee))
	if diff := cmp.Diff(expected, captureOutput(t, report.WriteTable)); diff != "" {
		t.Error(diff)
	}
}

func TestChartShowsSharePerQueue(t *testing.T) {
	page := captureOutput(t, runSimulation(t, 0, contentionScenario, buildQueueFile(queuesWithGuarantee)).WriteHTML)
	// Buckets are 10s long. From 140s to 200s, queue b uses the upper half of the CPU. Both
	// pending pods from 100s to 130s are in queue b. The evictions are at 130s.
	for _, expected := range []string{`class="q1" d="M14 0H20V50H14z"`, `class="q1" d="M10 50H13V100H10z`, `class="q0" d="M13 0H14V100H13z"`} {
		if !strings.Contains(page, expected) {
			t.Errorf("the page lacks %s:\n%s", expected, page)
		}
	}
}

func TestChartAggregatesExcessQueues(t *testing.T) {
	scenario := fourCoreNode + "jobs:\n"
	for i := range 12 {
		scenario += fmt.Sprintf("- {namespace: n%d, requests: {cpu: 100m}, duration: %dm}\n", i, i+1)
	}
	page := captureOutput(t, runSimulation(t, 0, scenario, "yunikornDefaults: {}").WriteHTML)
	if !strings.Contains(page, `<li class="q7">root.n9<li class="q8">other queues`) || strings.Contains(page, "<title>root.n3") {
		t.Error(page)
	}
}

func TestReportEscapesUserInput(t *testing.T) {
	report := runSimulation(
		t, 0, fourCoreNode+`jobs: [{name: "<script>\e[2J\t\u202e", queue: "<img>\n", duration: 1s}]`,
		buildQueueFile(queuesWithoutGuarantee),
	)
	report.Runs[0].Config = `"><script>` + "\x1b"
	page := captureOutput(t, report.WriteHTML)
	if strings.Contains(page, "<script") || strings.Contains(page, "<img") || !strings.Contains(page, "&lt;script&gt;") {
		t.Error(page)
	}
	table := captureOutput(t, report.WriteTable)
	if strings.ContainsAny(table, "\x1b\t\u202e") || !strings.Contains(table, `<script>\x1b[2J\t\u202e: 1 pod failed`) {
		t.Errorf("%q", table)
	}
}

// buildDayScenario returns a one-day scenario with 100 pods per node in four queues, with gangs,
// node selectors and a peak demand above the capacity.
func buildDayScenario(nodes int) (scenario, config string) {
	return fmt.Sprintf(`
nodes:
- {name: cpu, count: %d, capacity: {cpu: 32, memory: 128Gi}}
- {name: gpu, count: %d, capacity: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}, labels: {gpu: a100}, taints: [gpu]}
jobs:
- {name: query, queue: root.a, every: 86400ms, count: 1000, pods: %d, requests: {cpu: 4, memory: 16Gi}, duration: 10m..1h, priority: 10}
- {name: etl, queue: root.b, every: 3h, count: 8, pods: %d, requests: {cpu: 8, memory: 24Gi}, duration: 30m..2h}
- {name: ci, queue: root.c, every: %dms, count: %d, requests: {cpu: 2, memory: 4Gi}, duration: 5m..30m}
- {name: train, queue: root.d, every: %ds, count: %d, pods: 8, gang: true, requests: {cpu: 16, nvidia.com/gpu: 4}, nodeSelector: {gpu: a100}, tolerations: [gpu], duration: 30m..90m}
`, nodes*9/10, nodes/10, nodes/25, nodes*9/2, 4_320_000/nodes, nodes*20, 172_800/nodes, nodes/2),
		buildQueueFile(
			fmt.Sprintf(
				"{name: a, resources: {guaranteed: {vcore: %d}}}, {name: b}, {name: c, resources: {guaranteed: {vcore: %d}}}, {name: d}",
				8*nodes, nodes,
			),
		)
}

func TestSameInputGivesSameOutput(t *testing.T) {
	scenario, config := buildDayScenario(50)
	first, second := runSimulation(t, 0, scenario, config, config), runSimulation(t, 0, scenario, config, config)
	if root := first.Runs[0].Queues[0]; root.FinishedCount != 5000 || root.EvictionCount == 0 {
		t.Errorf("%+v, expected 5000 pods finished and some evictions", root)
	}
	if captureOutput(t, first.WriteJSON) != captureOutput(t, second.WriteJSON) ||
		captureOutput(t, first.WriteHTML) != captureOutput(t, second.WriteHTML) {
		t.Error("two simulations differ")
	}
	if diff := cmp.Diff(formatRunSummary(first.Runs[0]), formatRunSummary(first.Runs[1])); diff != "" {
		t.Error("two runs of one configuration differ:", diff)
	}
}

func TestSimulateReportsProgressAndStopsOnCancel(t *testing.T) {
	s, setups := loadScenario(
		t, fourCoreNode+"jobs: [{queue: root.a, pods: 10, requests: {cpu: 4}, duration: 1m}]",
		buildQueueFile(queuesWithoutGuarantee),
	)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last Progress
	_, err := s.SimulateSetups(ctx, Options{OnProgress: func(p Progress) {
		last = p
		if p.TerminatedCount == 3 {
			cancel()
		}
	}}, setups...)
	if expected := "config0: at 3m, 3 of 10 pods have ended"; !errors.Is(err, context.Canceled) || last.String() != expected {
		t.Errorf("%v after %q, expected a cancellation after %q", err, last, expected)
	}
}
