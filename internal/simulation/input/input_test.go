package input

import (
	"strings"
	"testing"
)

const podMetadata = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n"

func TestInvalidOrOversizedManifestIsRejected(t *testing.T) {
	aliasedPod := podMetadata + "x: &a " + strings.Repeat("x", 1<<20) + "\ny: [" + strings.Repeat("*a,", 20) + "]\n"
	jobSet := "---\n{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: a}, spec: {replicatedJobs: [" +
		"{replicas: 100, template: {spec: {template: {spec: {containers: [{image: " + strings.Repeat("x", 20_000) + "}]}}}}}]}}\n"
	for name, c := range map[string]struct{ text, expected string }{
		"aliases":                       {aliasedPod, "aliases expand to more than"},
		"aliases before a syntax error": {aliasedPod + "---\n[", "invalid YAML"},
		"JobSets":                       {jobSet + jobSet, "expand to more than 3 MiB"},
		"quantity": {
			podMetadata + "spec: {containers: [{}, {resources: {limits: {cpu: '1e-99999999'}}}]}",
			"spec.containers[1].resources.limits.cpu: ",
		},
	} {
		if actual := ParseFile([]byte(c.text)).Diagnostics.Errors().String(); !strings.Contains(actual, c.expected) {
			t.Errorf("%s: errors are %.300s, expected %s", name, actual, c.expected)
		}
	}
}

func TestConcatenatedJSONObjectsAreRead(t *testing.T) {
	const pod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [{"name": "a"}]}}` + "\n"
	if file := ParseFile([]byte(pod + pod)); len(file.Workloads) != 2 {
		t.Errorf("%d workloads, expected 2; diagnostics: %s", len(file.Workloads), file.Diagnostics)
	}
}
