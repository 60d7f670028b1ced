package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// assertDiagnostics validates text and checks that each diagnostic, formatted as "severity
// line:column message; fix", has the corresponding element of expected as a prefix.
func assertDiagnostics(t *testing.T, capacity resource.List, text string, expected ...string) *Report {
	t.Helper()
	report, err := ValidateFileWithCapacity(capacity, "f", strings.NewReader(text), false)
	if err != nil {
		t.Fatal(err)
	}
	var actual []string
	for i, d := range report.Diagnostics {
		line := fmt.Sprintf("%s %d:%d %s; %s", d.Severity, d.Line, d.Column, d.Message, d.SuggestedFix)
		if i < len(expected) && strings.HasPrefix(line, expected[i]) {
			line = expected[i]
		}
		actual = append(actual, line)
	}
	assertEqual(t, actual, expected)
	return report
}

func newQueueFileWithWildcardACL(queues string) string {
	return newQueueFile("{name: root, submitacl: '*', queues: [\n" + queues + "]}")
}

func TestImplausiblySmallByteQuantityWarns(t *testing.T) {
	assertDiagnostics(t, nil, newQueueFileWithWildcardACL("{name: a, resources: {max: {memory: 64}}}"),
		`warning 2:29 "64" is only 64 bytes, less than any pod asks for; did you mean "64Gi" or "64Mi"?`)
	assertDiagnostics(t, nil, newQueueFileWithWildcardACL("{name: a, limits: [{users: [a], maxresources: {ephemeral-storage: 500k}}]}"),
		`warning 2:48 "500k" is only 500000 bytes`)
	assertDiagnostics(t, nil, newQueueFileWithWildcardACL("{name: a, parent: true, childtemplate: {resources: {guaranteed: {memory: 65536}}}}"),
		`warning 2:66 "65536" is only`)
	assertDiagnostics(t, nil,
		newQueueFileWithWildcardACL("{name: a, resources: {max: {memory: 1073741824, vcore: 2, hugepages-2Mi: 0, nvidia.com/gpu: 4}}}"))
}

func TestQueueWithoutACLWarns(t *testing.T) {
	assertDiagnostics(t, nil, newQueueFile("{name: root, submitacl: ' ', queues: [{name: a}, {name: b}]}"),
		"warning 1:24 no submitacl or adminacl admits anybody")
	assertDiagnostics(t, nil,
		newQueueFile("{name: a, adminacl: ' sre', queues: [{name: x}]},\n{name: b, queues: [{name: y, submitacl: mira},\n{name: z}]},\n{name: c, parent: true}"),
		"warning 3:1 root.b.z admits nobody", "warning 4:1 root.c admits nobody")
	assertDiagnostics(t, nil, newQueueFileWithWildcardACL("{name: a}"))
}

func TestUnanchoredIdentityPatternWarns(t *testing.T) {
	for _, key := range []string{"externalGroups", "externalUsers", "systemUsers", "operatorUsers"} {
		values := "yunikornDefaults:\n  admissionController.accessControl." + key + ": "
		assertDiagnostics(t, nil, values+"^a$, admins", `warning 2:3 "admins" is unanchored`)
		assertDiagnostics(t, nil, values+"admins$", `warning 2:3 "admins$" is unanchored`)
		assertDiagnostics(t, nil, values+"'^admins$,^system:serviceaccount:ci:,@example[.]com$'")
	}
}

func TestGuaranteesAboveClusterCapacityWarn(t *testing.T) {
	text := newQueueFileWithWildcardACL(`{name: a, resources: {guaranteed: {vcore: 6}}, queues: [{name: x, resources: {guaranteed: {vcore: 2}}}]},
{name: b, queues: [{name: y, resources: {guaranteed: {vcore: 5, nvidia.com/gpu: 1}}}]}`)
	capacity, err := ParseCapacity("cpu=10, memory=1Ti")
	assertEqual(t, err, nil)
	const over = `the guarantees add up to 11 for "vcore", above the cluster's capacity (10)`
	assertDiagnostics(t, capacity, text, "warning 1:24 "+over)
	assertDiagnostics(t, capacity, "yunikornDefaults:\n  queues.yaml: |\n    "+strings.ReplaceAll(text, "\n", " "), "warning 3:28 "+over)
	assertDiagnostics(t, resource.List{resource.CPU: 11000}, text)

	queues, _ := ParseQueues([]byte(text))
	assertContains(t, queues.CheckOvercommitOnNodes([]*model.NodeView{{Node: &model.Node{Capacity: resource.List{resource.CPU: 11000}}}}),
		`add up to 1 for "nvidia.com/gpu"`)
	assertEqual(t, len(queues.CheckOvercommitOnNodes(nil)), 0)
}

func TestPoolGuaranteesCountTowardsBaseResource(t *testing.T) {
	const queues = `queues: [{name: a, resources: {guaranteed: {vcore@x: 3, vcore@y: 3}}}, {name: b, resources: {guaranteed: {vcore: 5}}}]}`
	text := newQueueFile("{name: root, submitacl: '*', properties: {pool.label: model}, " + queues)
	assertDiagnostics(t, resource.List{resource.CPU: 10000}, text, `warning 1:24 the guarantees add up to 11 for "vcore"`)
	assertDiagnostics(t, resource.List{resource.CPU: 11000}, text)
}

func TestHelmValuesAreFoundInGitOpsManifests(t *testing.T) {
	const queues = "partitions: [{queues: [{name: a, submitacl: a, resources: {max: {memory: 64}}}]}]"
	const values = "enableSchedulerPlugin: true\nyunikornDefaults:\n  queues.yaml: |\n    " + queues + "\n"
	for name, c := range map[string]struct {
		precedingText string
		indent        int
	}{
		"top-level values":       {"", 0},
		"a parent chart":         {"yunikorn:\n", 2},
		"parent with own values": {"ingress: {enabled: true}\nconfiguration: other\nnarwhal:\n", 2},
		"under aliases":          {"platform:\n  batch:\n", 4},
		"Flux":                   {"kind: HelmRelease\nspec:\n  values:\n", 4},
		"Flux, a parent":         {"kind: HelmRelease\nspec:\n  values:\n    yunikorn:\n", 6},
		"after another release": {"kind: HelmRelease\nspec: {chart: {spec: {chart: redis}}, values: {configuration: x}}\n---\nkind: HelmRelease\nspec:\n  values:\n",
			4},
		"Flux, valuesFrom": {"kind: HelmRelease\nspec: {chartRef: {name: narwhal}, valuesFrom: [{name: v}]}\n---\nkind: ConfigMap\nmetadata: {name: v}\ndata:\n  values.yaml: |\n",
			4},
		"Argo CD":          {"kind: Application\nspec:\n  source:\n    helm:\n      valuesObject:\n", 8},
		"Argo CD, as text": {"kind: Application\nspec:\n  sources:\n  - helm:\n      values: |\n", 8},
		"ApplicationSet":   {"kind: ApplicationSet\nspec:\n template:\n  spec:\n   source:\n    helm:\n     values: |\n", 6},
		"Kustomize":        {"kind: Kustomization\nhelmCharts:\n- valuesInline:\n", 4},
	} {
		t.Run(name, func(t *testing.T) {
			text, prefixLineCount := c.precedingText, strings.Count(c.precedingText, "\n")
			for line := range strings.Lines(values) {
				text += strings.Repeat(" ", c.indent) + line
			}
			report := assertDiagnostics(t, nil, text,
				fmt.Sprintf("warning %d:%d there is no plugin mode", prefixLineCount+1,
					c.indent+1), fmt.Sprintf(`warning %d:%d "64" is only`, prefixLineCount+4, c.indent+70))
			assertEqual(t, report.RenderedConfigMap.Data, map[string]string{"queues.yaml": queues + "\n"})
		})
	}
	assertDiagnostics(t, nil, "enableSchedulerPlugin: false")
	assertDiagnostics(t, nil, "kind: HelmRelease\nspec: {chart: {spec: {chart: ./charts/narwhal}},\nvaluesFrom: [{name: v}]}",
		"error 3:1 the release's values are kept elsewhere")
	assertDiagnostics(t, nil, "kind: Application\nspec: {source: {chart: narwhal, helm: {\nvalues: 'a: ['}}}",
		"error 1:0 there is no ConfigMap", "error 3:1 invalid YAML")
}
