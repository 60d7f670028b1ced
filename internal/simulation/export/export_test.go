package export

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/scenario"
)

func parseObject[T any](t *testing.T, format string, args ...any) *T {
	t.Helper()
	o := new(T)
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), o); err != nil {
		t.Fatal(err)
	}
	return o
}

// exportAndSimulate exports and simulates c. It returns the scenario file and, for each
// application, its queue and the start times of its first and last pod.
func exportAndSimulate(t *testing.T, c *Cluster) (file string, starts map[string]string) {
	t.Helper()
	var out, csv strings.Builder
	if _, err := WriteScenario(&out, c); err != nil {
		t.Fatal(err)
	}
	exported := scenario.NewScenario(1)
	if diagnostics := exported.ReadInput([]byte(out.String())); len(diagnostics) > 0 {
		t.Fatalf("%s, in:\n%s", diagnostics, &out)
	}
	setup, _ := exported.EmbeddedSetup("own")
	report, err := exported.SimulateSetups(t.Context(), scenario.Options{}, setup)
	if err != nil || report.WriteCSV(&csv) != nil {
		t.Fatal(err)
	}
	starts = map[string]string{}
	seenRows := map[[2]string]bool{}
	rows := strings.Split(strings.TrimSpace(csv.String()), "\n")
	jobColumn := slices.Index(strings.Split(rows[0], ","), "job")
	for _, row := range rows[1:] {
		cells := strings.Split(row, ",")
		name := [2]string{cells[0], cells[jobColumn]}
		if seenRows[name] {
			t.Errorf("two rows are named %q", name)
		}
		seenRows[name] = true
		starts[cells[0]] += fmt.Sprintf("%s %s..%s;", cells[1], cells[4], cells[5])
	}
	return out.String(), starts
}

func TestExportedScenarioResumesFromClusterState(t *testing.T) {
	newNode := func(name, labels, spec string) *corev1.Node {
		return parseObject[corev1.Node](
			t,
			`{metadata: {name: %s, labels: {%s}}, spec: {%s}, status: {allocatable: {cpu: 4, memory: 8Gi, pods: 9, attachable-volumes-x: 5}}}`,
			name, labels, spec,
		)
	}
	newPod := func(name, app, namespace, cpu, spec string) *corev1.Pod {
		p := parseObject[corev1.Pod](t, `{metadata: {name: %s, uid: %[1]s, namespace: %s, labels: {applicationId: %s}},
spec: {containers: [{name: c, env: [{name: KEY, value: hunter2}], resources: {requests: {cpu: %s}}}], %s}}`, name, namespace, app, cpu, spec)
		if p.Spec.SchedulerName == "" {
			p.Spec.SchedulerName = "yunikorn"
		}
		return p
	}
	const inZoneB = `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [b]}]}]}}}`
	c := &Cluster{
		Time: time.Now(), DefaultDuration: time.Hour,
		Config: &apiv1.Config{Settings: map[string]string{"ldap.password": "hunter2"}, QueueFile: `partitions:
  - placementrules: [{name: tag, value: namespace, create: true}]
    queues: [{name: root, submitacl: "*"}]
`},
		Namespaces: []*corev1.Namespace{
			parseObject[corev1.Namespace](
				t, `{metadata: {name: small, annotations: {yunikorn.apache.org/namespace.quota: '{"cpu": "1"}'}}}`,
			),
		},
		Nodes: []*corev1.Node{
			newNode("a", "zone: a", ""), newNode("b", "zone: b", ""), newNode("cordoned", "zone: b", "unschedulable: true"),
			newNode("special", "kind: special", "taints: [{key: only, value: some, effect: NoSchedule}]"),
		},
		Pods: []*corev1.Pod{
			newPod("agent", "agent", "team", "3", "schedulerName: default-scheduler, nodeName: a"),
			newPod("runs", "runs", "team", "4", "nodeName: b"),
			newPod("zonal", "zonal", "team", "1", inZoneB),
			newPod("large", "large", "team", "2", ""),
			newPod("small-1", "small", "small", "1", "nodeSelector: {kind: special}, tolerations: [{operator: Exists}]"),
			newPod("small-2", "small", "small", "1", "nodeSelector: {kind: special}, tolerations: [{operator: Exists}]"),
			newPod("leader", "gang", "team", "100m", "nodeSelector: {zone: a}"),
			newPod("worker", "gang", "team", "1", "nodeSelector: {zone: b}"),
			newPod("gated", "gated", "team", "1", "schedulingGates: [{name: g}]"),
		},
		Gangs: []*apiv1.ApplicationDetail{{
			Application: apiv1.Application{ID: "gang"}, Pods: apiv1.Page[apiv1.Pod]{Items: []apiv1.Pod{{UID: "leader"}, {UID: "worker"}}},
			Gang: &apiv1.Gang{Phase: model.GangWaiting, Style: "Wait", TaskGroups: []apiv1.TaskGroup{{MinMember: 1}, {MinMember: 1}}},
		}},
	}
	file, starts := exportAndSimulate(t, c)
	expected := map[string]string{
		"runs": "root.team 0..0;", "zonal": "root.team 3600..3600;", "large": "root.team 3600..3600;",
		"small": "root.small 0..0;root.small 3600..3600;", "gang": "root.team 3600..3600;root.team 3600..3600;",
	}
	if fmt.Sprint(starts) != fmt.Sprint(expected) || strings.Contains(file, "hunter2") || !strings.Contains(file, "scheduling gates: 1.") {
		t.Errorf("got      %v\nexpected %v\nfrom:\n%s", starts, expected, file)
	}

	// The gang's members select different zones, so the required topology can never be satisfied.
	g := c.Gangs[0].Gang
	g.Topology, g.IsTopologyRequired, g.PreferredTopologyLevels = "zone,region", true, []string{"rack"}
	file, starts = exportAndSimulate(t, c)
	if starts["gang"] != "root.team ..;root.team ..;" || !strings.Contains(file, "preferredTopology: rack") {
		t.Errorf("the gang started at %s, from:\n%s", starts["gang"], file)
	}

	c.Pods, c.Gangs = nil, nil
	if file, starts := exportAndSimulate(t, c); len(starts) > 0 {
		t.Errorf("an idle cluster started %v, from:\n%s", starts, file)
	}
}
