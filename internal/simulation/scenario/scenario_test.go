package scenario

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

func TestScenarioErrorsIncludeLocationAndFix(t *testing.T) {
	buildJob := func(fields string) string { return "jobs:\n- duration: 1s\n  " + fields }
	for _, c := range [][2]string{
		{"# nothing\n", "line 1: the file is empty"},
		{"jobs:\n\t- name: a", "line 2: invalid YAML"},
		{"jobs: []\n---\njobs: [", "line 3: invalid YAML"},
		{buildQueueFile(queuesWithoutGuarantee), "with --config"},
		{"- name: a", "line 1: expected a map, found a list"},
		{"jobs: {name: a}", "line 1: jobs: expected a list, found a map"},
		{"jobs:\n- name: a", "line 2: jobs[0]: the job has no duration"},
		{"jobs: [{duration: 90}]", `jobs[0].duration: "90" is not a duration; write a number and a unit`},
		{"jobs: [{duration: 2h..1h}]", `"1h" is out of range; write a duration from 2h`},
		{"jobs: [{duration: 0s}]", `"0s" is out of range`},
		{buildJob("replicas: 2"), `line 3: jobs[0].replicas: unknown key "replicas"; use one of name,`},
		{buildJob(`"\e[2J": 2`), `jobs[0].\x1b[2J: unknown key "\x1b[2J"`},
		{buildJob("Duration: 2s"), `line 3: jobs[0].duration: key "duration" appears twice`},
		{buildJob("at: -1s"), `line 3: jobs[0].at: "-1s" is out of range`},
		{buildJob("pods: 1.5"), `"1.5" is not a valid number here; write a whole number from 1`},
		{buildJob("every: 1m"), "would repeat without end; add count or until"},
		{buildJob("until: 1m"), "the job does not repeat"},
		{buildJob("every: 5000h\n  count: 10"), "line 4: jobs[0].count: the job would still arrive after 43800h"},
		{buildJob("every: 1ms\n  until: 8760h"), "more than 1000000 pods"},
		{buildJob("pods: 1000000\n  count: 1000000"), "more than 1000000 pods"},
		{buildJob("gang: maybe"), "is not a boolean"},
		{buildJob("gang: {style: firm}"), "Soft, Hard, Wait"},
		{buildJob("gang: {style: wait, hard: true}"), "keep only style"},
		{buildJob("gang: {disruption: some}"), "single, all"},
		{buildJob("gang: {minMembers: 2}"), "from 1 to 1"},
		{buildJob("gang: true\n  pods: 10001"), "a gang has at most 10000 pods"},
		{buildJob("requests: {gpu: 1}"), `"gpu" is not a resource; name it as a pod does`},
		{buildJob("requests: {memory: 2GB}"), `"2GB" is not a quantity`},
		{buildJob("requests: {memory: 512m}"), "m means thousandths"},
		{buildJob("requests: {cpu: 1e-99999999}"), "out of range"},
		{buildJob("requests: {cpu: 1E}"), "too large"},
		{buildJob("requests: {cpu: 1,5}"), `"5" is not a resource`},
		{buildJob("namespace: Team A"), "is not a namespace"},
		{buildJob("groups: ops"), "jobs[0].groups: expected a list"},
		{buildJob("tolerations: [{key: gpu}]"), "write KEY[=VALUE][:EFFECT]"},
		{buildJob("name: " + strings.Repeat("x", 254)), "longer than 253 bytes"},
		{"nodes: [{count: 2}]", "the nodes have no capacity"},
		{"nodes: [{capacity: {cpu: 1}, taints: ['a:Never']}]", "use one of NoSchedule"},
		{"nodes: [&n {capacity: {cpu: 1}, count: 20000}, *n]", "more than 20000 nodes"},
		{"jobs: [&j {<<: *j}]", "more than 2000000 values or 64 MiB with aliases expanded"},
		{strings.Repeat("#", config.MaxFileSize+1), "more than 16 MiB"},
		{"jobs: [" + strings.Repeat("a,", config.MaxEntries) + "]", "more than 400000 entries"},
	} {
		if actual := NewScenario(1).ReadInput([]byte(c[0])).String(); !strings.Contains(actual, c[1]) {
			t.Errorf("%.80q:\ngot      %.300s\nexpected %s", c[0], actual, c[1])
		}
	}
}

func encodeUTF16(text string) string {
	encoded, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text))) // cannot fail for fixed-size data
	return string(encoded)
}

func TestEncodingsAndYAMLVariantsGiveSameReport(t *testing.T) {
	queues := buildQueueFile(queuesWithGuarantee)
	expected := captureOutput(t, runSimulation(t, 0, contentionScenario, queues).WriteJSON)
	checkSameReport := func(name, scenario, config string) {
		t.Run(name, func(t *testing.T) {
			if actual := captureOutput(t, runSimulation(t, 0, scenario, config).WriteJSON); actual != expected {
				t.Errorf("got %s, expected %s", actual, expected)
			}
		})
	}
	formats := map[string]string{
		"queue file": queues,
		"manifest":   "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: yunikorn-configs}\ndata:\n  queues.yaml: |\n    " + queues,
		"values":     "yunikornDefaults:\n  kubernetes.qps: 100\n  queues.yaml: |\n    " + queues,
	}
	for name, encode := range map[string]func(string) string{
		"BOM and CRLF": func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		"UTF-16":       encodeUTF16,
		"markers":      func(text string) string { return "# comment\n---\n" + text + "\n---\n" },
	} {
		for format, config := range formats {
			checkSameReport(name+" "+format, encode(contentionScenario), encode(config))
		}
	}
	checkSameReport(
		"case and quotes",
		strings.NewReplacer("pods: 4", `Pods: "4"`, "cpu", "CPU", "gracePeriod", "graceperiod").Replace(contentionScenario),
		queues,
	)
	checkSameReport("two documents", strings.Replace(contentionScenario, "jobs:", "---\njobs:", 1), queues)
	checkSameReport("merge keys", fourCoreNode+`jobs:
- &hog {name: hog, queue: root.a, pods: 4, requests: {cpu: 1}, duration: 1000s, gracePeriod: 10s}
- {<<: *hog, name: late, queue: root.b, at: 100s, pods: 2, duration: 60s}`, queues)
}

func TestDurationRangesDependOnlyOnSeedAndJob(t *testing.T) {
	const job = "{name: a, pods: 200, duration: 1s..3s}"
	sampleDurations := func(seed uint64, jobs string) []time.Duration {
		s := NewScenario(seed)
		if err := s.ReadInput(fmt.Appendf(nil, "jobs: [%s]", jobs)).Err(); err != nil {
			t.Fatal(err)
		}
		return s.arrivals[len(s.arrivals)-1].durations
	}
	samples := sampleDurations(1, job)
	if actual := fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(samples)))); actual != "[1s 2s 3s]" {
		t.Errorf("sampled durations are %s, expected [1s 2s 3s]", actual)
	}
	if !slices.Equal(samples, sampleDurations(1, "{name: b, duration: 1s..1h}, "+job)) || slices.Equal(samples, sampleDurations(2, job)) {
		t.Error("expected the same durations after adding another job, and different durations with another seed")
	}
	if actual := slices.Compact(sampleDurations(1, "{pods: 9, gang: true, duration: 1s..1h}")); len(actual) != 1 {
		t.Errorf("the members of a gang run for %v", actual)
	}
}
