package sandbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/cli/doctor"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

func testIneffectiveSettingsCauseWarnings(s commandRunner) {
	job := strings.NewReplacer(
		"{name: astray}", "{name: astray, annotations: {scheduling.narwhal/min-members: '1'}}",
		"  template:\n", "  template:\n    metadata: {annotations: {scheduling.narwhal/max-runtime: 1h}}\n",
	).Replace(buildJobYAML("astray", 1, ""))
	expectedWarnings := lineCounts{
		`.*arning: .*annotation scheduling.narwhal/max-runtime has no effect; did you mean scheduling.narwhal/max-run-time\?`: 1,
		`.*arning: .*scheduling.narwhal/min-members has no effect on (the Job|Job astray); .* pod template`:                   1,
	}
	s.waitForOutput("plan -", job, expectedWarnings)
	s.applyManifest(job)
	s.waitForOutput("why job/astray", "", lineCounts{`Job default/astray has no pod that waits: 1 on a node`: 1})
	s.waitForOutput("why job/astray", "", expectedWarnings)
	for pod := range s.fetchNodeByPod() {
		if strings.HasPrefix(pod.Name, "astray-") {
			s.waitForOutput("why "+pod.Name, "", expectedWarnings)
		}
	}
	s.removeJob("astray")

	const gpuNode = "---\n{apiVersion: v1, kind: Node, metadata: {name: new}, status: {capacity: {cpu: 16, nvidia.com/gpu: 4}}}\n"
	s.waitForOutput("plan -",
		buildConfigMapYAML(buildQueuesYAML("{name: analytics}, {name: research, resources: {max: {nvidia.com/gpus: 4}}}"))+gpuNode,
		lineCounts{
			`.*warning: queue root.research names the resource "nvidia.com/gpus", which no node offers\n fix: did you mean "nvidia.com/gpu"\?`: 1,
		})

	buildPooledQueues := func(label, pool string) string {
		queues := buildQueuesYAML("{name: analytics}, {name: research, resources: {max: {vcore@" + pool + ": 4}}}")
		return strings.Replace(queues, "submitacl:", "properties: {pool.label: "+label+"}\n        submitacl:", 1)
	}
	s.waitForOutput("plan -", buildPooledQueues("kubernetes.io/hostnam", "node-1"), lineCounts{
		`.*warning: no node has the label "kubernetes.io/hostnam" .*`: 1,
		`.*did you mean "kubernetes.io/hostname"\?`:                   1,
	})
	s.waitForOutput("plan -", buildPooledQueues("kubernetes.io/hostname", "h100"), lineCounts{
		`.*warning: queue root.research names the pool "h100", but no node has .*`: 1,
		`.*there are node-1, node-2, node-3`:                                       1,
	})
	const node = "---\n{apiVersion: v1, kind: Node, metadata: {name: new, labels: {model: h100}}, status: {capacity: {cpu: 16}}}\n"
	s.waitForOutput("plan -", buildConfigMapYAML(buildPooledQueues("model", "h100"))+node, lineCounts{
		`.*warning.*`: 0, `3 queues would change.*`: 1,
	})
}

func testDoctorReportsNoFailure(s commandRunner) {
	clustertest.WaitUntil(s, func() error {
		report := doctor.Run(s.Context(), s.config, installNamespace)
		hasSandboxWarning := slices.ContainsFunc(report.Results, func(c doctor.Result) bool {
			return c.Status == doctor.StatusWarning && strings.Contains(c.Fix, "sandbox")
		})
		if report.FailureCount() > 0 || !hasSandboxWarning {
			return fmt.Errorf("%+v", report.Results)
		}
		return nil
	})
}
