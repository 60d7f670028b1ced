package config

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
)

const sampleManifests = `---
apiVersion: v1
kind: Namespace
metadata: {name: yunikorn}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-configs
data:
  kubernetes.qps: 500
  queues.yaml: |

    partitions:
      - queues:
          - name: a
            resources: {max: {memory: 16GB}}
  log.level: loud
`

const sampleHelmValues = `image: {tag: latest}
admissionController:
  bypassNamespaces: "(open"
  labelNamespaces: "(hidden"
configuration: |
  partitions: []
yunikornDefaults:
  event.ringBufferCapacity: 1e6
  service.disableGangScheduling: yes
  admissionController.filtering.labelNamespaces: ^a$
  service.clusterId:
  log: {level: info}
`

func formatConfigMapManifest(name, body string) string {
	return "{kind: ConfigMap, metadata: {name: " + name + "}, " + body + "}"
}

func TestValidateReportsPositionsInInputFile(t *testing.T) {
	compressed := base64.StdEncoding.EncodeToString([]byte(gzipText("\n" + newQueueFile("{name: a.b}"))))
	inManifests := []string{"error 11:3 Kubernetes takes only strings", "error 17:31 \"16GB\"", "error 18:3 \"loud\""}
	for name, c := range map[string]struct {
		text     string
		kind     FileKind
		expected []string
	}{
		"queue file":       {"\n" + newQueueFile("{name: a.b}"), FileKindQueues, []string{"error 2:25 queue name"}},
		"empty":            {"", FileKindQueues, []string{"error 1:1 the queue file is empty"}},
		"manifests":        {sampleManifests, FileKindManifests, inManifests},
		"saved on Windows": {"\ufeff" + strings.ReplaceAll(sampleManifests, "\n", "\r\n"), FileKindManifests, inManifests},
		"UTF-16":           {encodeUTF16(sampleManifests), FileKindManifests, inManifests},
		"kind in other case": {"kind: configmap\nmetadata: {name: yunikorn-configs}",
			FileKindManifests, []string{"error 1:1 Kubernetes has no kind"}},
		"data in other case": {formatConfigMapManifest(OverridesConfigMapName, "\nData: {}"),
			FileKindManifests, []string{`error 2:1 a ConfigMap has no field "Data"`}},
		"entry outside data": {formatConfigMapManifest(OverridesConfigMapName, "\nqueues.yaml: ''"),
			FileKindManifests, []string{"error 2:1 a ConfigMap has no field"}},
		"data in metadata": {formatConfigMapManifest(OverridesConfigMapName+",\ndata: {}", ""),
			FileKindManifests, []string{"error 2:1 metadata has no field"}},
		"compressed in data": {formatConfigMapManifest(OverridesConfigMapName, "\ndata: {queues.yaml.gz: H4sI}"),
			FileKindManifests, []string{"warning 2:8 only binaryData"}},
		"values in other case": {"yunikorndefaults: {}\nlog.level: info", FileKindHelmValues,
			[]string{"warning 1:1 the chart ignores", "warning 2:1 the chart ignores"}},
		"only new values":         {"rest: {authenticate: true}", FileKindHelmValues, nil},
		"invalid second document": {sampleManifests + "---\na: [\n", FileKindManifests, []string{"error 20:0 invalid YAML"}},
		"no ConfigMap":            {"kind: Pod\n", FileKindManifests, []string{"error 1:0 there is no ConfigMap"}},
		"misnamed": {formatConfigMapManifest("queues", "data: {queues.yaml: ''}"), FileKindManifests,
			[]string{"warning 1:30 Narwhal does not read", "error 1:52 the queue file is empty"}},
		"not base64": {formatConfigMapManifest(OverridesConfigMapName, "\nbinaryData: {queues.yaml.gz: '%'}"),
			FileKindManifests, []string{"error 2:14 the value is not base64"}},
		"too large to store": {formatConfigMapManifest(OverridesConfigMapName, "\ndata: {a: "+strings.Repeat("x", 1<<20+1)+"}"),
			FileKindManifests, []string{"warning 2:8 Kubernetes refuses"}},
		"queues as a map": {formatConfigMapManifest(OverridesConfigMapName, "\ndata: {queues.yaml: {partitions: []}}"),
			FileKindManifests, []string{"error 2:8 expected text"}},
		"compressed, in list": {"kind: List\nitems:\n- " + formatConfigMapManifest("other",
			"data: {a: 1}") + "\n- " + formatConfigMapManifest(DefaultsConfigMapName,
			"\n  binaryData: {queues.yaml.gz: "+compressed+"}"), FileKindManifests, []string{`error 5:16 queue name "a.b" contains a dot (line 2 of the entry)`}},
		"merged in any order": {
			formatConfigMapManifest(OverridesConfigMapName,
				"\ndata: {blue.yaml: '[', log.level: info}") + "\n---\n" + formatConfigMapManifest(DefaultsConfigMapName,
				"\ndata: {service.policyGroup: blue, log.level: loud}"),
			FileKindManifests, []string{"error 2:8 invalid YAML", `warning 5:35 "loud" is not a log level, which only yunikorn-configs hides`},
		},
		"Helm values": {sampleHelmValues, FileKindHelmValues, []string{
			"warning 3:3 this value is deprecated", `error 3:3 "(open"`, "warning 4:3 this deprecated value is ignored",
			"warning 5:1 this value is deprecated", "error 6:3 there is no partition", "error 12:3 expected text",
		}},
		"values without configuration": {"embedAdmissionController: false\n", FileKindHelmValues, nil},
	} {
		t.Run(name, func(t *testing.T) {
			report, err := ValidateFile("f", strings.NewReader(c.text), false)
			if err != nil {
				t.Fatal(err)
			}
			var actual []string
			for i, d := range report.Diagnostics {
				line := fmt.Sprintf("%s %d:%d %s", d.Severity, d.Line, d.Column, d.Message)
				if i < len(c.expected) && strings.HasPrefix(line, c.expected[i]) {
					line = c.expected[i]
				}
				actual = append(actual, line)
			}
			assertEqual(t, actual, c.expected)
			assertEqual(t, report.Kind, c.kind)
		})
	}
}

func TestFixIdentifiesYAMLSyntaxMistake(t *testing.T) {
	for text, fix := range map[string]string{
		"yunikornDefaults:\n  queues.yaml: >\n    partitions:\n    - queues: []\n": "since > joins the lines",
		`yunikornDefaults: {a: "^a\d$"}`:                                           "double the backslash",
		encodeUTF16("partitions:\n\t- queues: []"):                                 "not tabs",
	} {
		report, _ := ValidateFile("f", strings.NewReader(text), false)
		assertContains(t, report.Diagnostics, fix)
	}
}

func TestReportOutputFormats(t *testing.T) {
	const fileWithWarning = "partitions: [{usergroupresolver: {type: OS}, queues: [{name: root, submitacl: a}]}]"
	var out strings.Builder
	report, _ := ValidateFile("q.yaml", strings.NewReader(fileWithWarning), false)
	assertEqual(t, report.Err() == nil && report.WriteText(&out) == nil, true)
	assertEqual(t, out.String(), `q.yaml:1:35: warning: partitions[0].usergroupresolver.type: unknown resolver "OS", so none is used
    fix: did you mean "os"?
q.yaml is valid: 1 warning
`)

	report, _ = ValidateFile("q.yaml", strings.NewReader(fileWithWarning), true)
	assertEqual(t, fmt.Sprint(report.Err()), "q.yaml fails the strict check: 1 warning")

	out.Reset()
	report, _ = ValidateFile("q.yaml", strings.NewReader(newQueueFile("{name: a, submitacl: a}")), true)
	assertEqual(t, report.WriteJSON(&out), nil)
	assertEqual(t, strings.Join(strings.Fields(out.String()), ""),
		`{"file":"q.yaml","kind":"queues","valid":true,"errors":0,"warnings":0,"diagnostics":[]}`)
}
