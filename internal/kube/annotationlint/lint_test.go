package annotationlint

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestIneffectiveAnnotationsProduceWarningsWithSuggestions(t *testing.T) {
	pod := func(metadata string) string {
		return "{kind: Pod, metadata: {" + metadata + "}, spec: {containers: []}}"
	}
	job := func(metadata, template string) string {
		return "{kind: Job, metadata: {" + metadata + "}, spec: {template: " + pod(template) + "}}"
	}
	const limit = "annotations: {N/max-run-time: 1h}"
	for text, expected := range map[string]string{
		pod(limit): "",
		pod("annotations: {N/lent-for: 1h, N/model: a, admission.narwhal/probe: a, " +
			"example.com/max-run-time: 1h, yunikorn.apache.org/queue: a}"): "",

		pod("annotations: {N/max-runtime: 1h}"): "annotation N/max-runtime has no effect; did you mean N/max-run-time?",
		pod("annotations: {N/minMembers: '2'}"): "annotation N/minMembers has no effect; did you mean N/min-members?",
		pod("labels: {N/min-members: '2'}"):     "label N/min-members has no effect; write it as annotation N/min-members",

		pod("annotations: {scheduling.narwhal.io/disruption: a}"): "annotation scheduling.narwhal.io/disruption has no effect; " +
			"did you mean N/disruption?",
		pod("annotations: {yunikorn.apache.org/max-run-time: 1h}"): "annotation yunikorn.apache.org/max-run-time has no effect; " +
			"did you mean N/max-run-time?",
		pod("annotations: {N/colour: red}"): "annotation N/colour has no effect; " +
			"Narwhal reads N/max-run-time, N/min-members, N/required-topology, N/preferred-topology, N/disruption, N/restartable",
		pod("annotations: {N/restartable: 'true'}"): "",
		pod("annotations: {N/restartable: always}"): `annotation N/restartable: "always" is neither "true" nor "false", ` +
			"so the pod is not restartable",
		pod("annotations: {yunikorn.apache.org/queu: a}"): "annotation yunikorn.apache.org/queu has no effect; " +
			"did you mean yunikorn.apache.org/queue?",
		pod("annotations: {yunikorn.apache.io/task-groups: a}"): "annotation yunikorn.apache.io/task-groups has no effect; " +
			"did you mean yunikorn.apache.org/task-groups?",
		pod("labels: {yunikorn.apache.org/appId: a}"): "label yunikorn.apache.org/appId has no effect; " +
			"did you mean yunikorn.apache.org/app-id?",
		pod("labels: {queue: a, example.com/queue: a, yunikorn.apache.org/colour: a}"):         "",
		pod("annotations: {N/min-members: '2', N/required-topology: rack, N/disruption: all}"): "",

		pod("annotations: {N/required-topology: 'a b'}"): `the gang is invalid: annotation N/required-topology: ` +
			`"a b" is not the key of a node label`,
		pod("annotations: {N/min-members: '2', N/disruption: whole}"): `Narwhal ignores annotation N/disruption: ` +
			`"whole" is neither "all" nor "single"`,

		job(limit, limit): "",
		job(limit, ""):    "N/max-run-time has no effect on the Job; put N/max-run-time among the annotations of its pod template",

		job("", "annotations: {N/max-runtime: 1h}"): "annotation N/max-runtime has no effect; did you mean N/max-run-time?",

		"{kind: JobSet, spec: {replicatedJobs: [{template: " + job("annotations: {N/max-runtime: 1h}", "") + "}]}}": "N/max-runtime " +
			"has no effect on the JobSet; put N/max-run-time among the annotations of its pod template",
		"{kind: SparkApplication, metadata: {" + limit + "}, spec: {}}": "",
	} {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(strings.ReplaceAll(text, "N/", narwhalPrefix)), &object.Object); err != nil {
			t.Fatal(err)
		}
		if actual := strings.ReplaceAll(strings.Join(LintObject(object), "\n"), narwhalPrefix, "N/"); actual != expected {
			t.Errorf("%s:\ngot      %s\nexpected %s", text, actual, expected)
		}
	}
}

func TestWellKnownAnnotationsProduceNoWarnings(t *testing.T) {
	files, _ := filepath.Glob("../../apis/wellknown/*.go") // the pattern is valid
	declaredKeys := map[string]string{}
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, key := range regexp.MustCompile(regexp.QuoteMeta(narwhalPrefix)+`[\w.-]+`).FindAllString(string(source), -1) {
			declaredKeys[key] = ""
		}
	}
	warnings := LintPod(Metadata{Annotations: declaredKeys})
	if len(warnings) > 0 || len(declaredKeys) != len(userAnnotations)+len(internalAnnotations) {
		t.Errorf("package wellknown declares %v, which produces the warnings %q", declaredKeys, warnings)
	}
}
