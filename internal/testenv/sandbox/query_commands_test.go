package sandbox

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/scenario"
)

func testWhyExplainsWorkloads(s commandRunner) {
	for _, kind := range []string{"job", "Jobs", "job.batch", "jobs.v1.batch"} {
		s.waitForOutput("why -n research "+kind+"/train", "", lineCounts{
			`Job research/train has pods that wait: 1 waiting, 3 on a node`: 1, `research/train-\w+ has waited \w+ \(QueueLimit\)`: 1,
		})
	}
	if response := runJSONCommand[apiv1.Why](s, "why job/train -n research", ""); response.Pod.Reason.Cause != "QueueLimit" {
		s.Errorf("got %+v", response)
	}
	s.waitForOutput("why deploy/reports -n analytics", "", lineCounts{`Deployment analytics/reports has no pod that waits: 2 on a node`: 1})
	s.waitForOutput("why sts/absent", "", lineCounts{`narwhal: there is no StatefulSet absent in namespace default.*`: 1})

	const template = `{metadata: {labels: {a: b}}, spec: {priorityClassName: absent, containers: [{name: c, image: c}]}}`
	s.applyManifest(buildJobYAML("held", 1, "suspend: true") + `---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: refused}, spec: {selector: {matchLabels: {a: b}}, template: ` + template + `}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: yearly}, spec: {schedule: "0 0 29 2 *", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: c}]}}}}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: job}}
` + buildPodYAML("held", "1", "namespace: job", "schedulingGates: [{name: example.com/g}]"))
	s.waitForOutput("why jobs/held", "", lineCounts{`Job default/held has no pods`: 1, `Job held is suspended.*`: 1})
	s.waitForOutput("why job/held", "", lineCounts{`.* scheduling gates: example.com/g.*`: 1}) // NAMESPACE/NAME takes precedence over KIND/NAME
	s.waitForOutput("why deployment/refused", "", lineCounts{`ReplicaSet refused-\w+ could not create a pod .*PriorityClass.*`: 1})
	s.waitForOutput("why cj/yearly", "", lineCounts{`CronJob yearly has not run yet.*`: 1})
	s.removePods("job")
	s.requireNoError(s.client.AppsV1().Deployments("default").Delete(s.Context(), "refused", metav1.DeleteOptions{}))
}

func testTopRanksConsumers(s commandRunner) {
	s.waitForOutput("top cpu", "", lineCounts{`cpu: 16 of 24 allocated, 5 pending`: 1, `\S+ 12 \S+ 50% 4 root.research admin research`: 1})
	s.waitForOutput("top vcore --by queue --limit 1", "", lineCounts{`root.research 12 .*`: 1, `root.analytics .*`: 0, `and 1 more.*`: 1})
	s.waitForOutput("top mem --by users", "", lineCounts{`admin 32Gi .* 10Gi \d`: 1})
	s.waitForOutput("top cpu --by namespace -n analytics", "", lineCounts{`analytics 4 .*`: 1, `research .*`: 0})
	s.waitForOutput("top cpu --by node", "", lineCounts{`\S+ \d - \d \S+ \d+%`: 3})
	s.waitForOutput("top gpu", "", lineCounts{`narwhal: no node offers "gpu" .* the cluster has cpu, .*`: 1})
	s.waitForOutput("top cpu --queue root.absent", "", lineCounts{`narwhal: There is no queue .*`: 1})
}

func testPlanAcceptsNodes(s commandRunner) {
	const node = "---\n{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {disk: ssd}}, status: {capacity: {cpu: 16, memory: 64Gi}}}\n"
	nodeYAML := fmt.Sprintf(node, "new")
	s.waitForOutput("plan -", nodeYAML, lineCounts{`.*analytics/backfill .*new.*`: 1, `1 waiting pod would start, .*`: 1})
	s.waitForOutput("plan - -n analytics", nodeYAML+buildPodYAML("large", "10", "", ""), lineCounts{`1 of 1 new pod would start, .*`: 1})
	s.waitForOutput("plan -", nodeYAML+nodeYAML, lineCounts{`<stdin>: error: Node new: the file has it twice.*`: 1})
	s.waitForOutput("plan -", fmt.Sprintf(node, "New_1"), lineCounts{`<stdin>: error: Node New_1: that cannot name a node.*`: 1})
	s.waitForOutput("plan -", strings.Replace(nodeYAML, "Node", "node", 1), lineCounts{`<stdin>: error: .* write kind: Node`: 1})
	s.waitForOutput("plan -", "{apiVersion: v1, kind: Node, metadata: {name: bare}}", lineCounts{
		`<stdin>: error: Node bare: it has no room.*`: 1,
	})

	queues := buildQueuesYAML(`{name: analytics, resources: {guaranteed: {vcore: 22}}}, {name: research, resources: {guaranteed: {vcore: 8}}}`)
	release := "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: narwhal}\nspec: {values: {yunikornDefaults: {log.level: debug}}}\n"
	const overcommitWarning = `.*warning: .*the guarantees add up to 30 .*`
	s.waitForOutput("plan -", queues, lineCounts{overcommitWarning: 1})
	s.waitForOutput("plan -", buildConfigMapYAML(queues), lineCounts{overcommitWarning: 1})
	s.waitForOutput("plan -", buildConfigMapYAML(queues)+nodeYAML, lineCounts{overcommitWarning: 0, `2 queues would change.*`: 1})
	s.waitForOutput("plan -", release, lineCounts{`Note: Only the queues are tried; the file also changes settings.`: 1})
}

func testExportCanBeSimulated(s commandRunner) {
	var file []string
	for line := range strings.Lines(s.runCommand("export --duration 10m", "")) {
		if !strings.HasPrefix(line, "Pods ") { // skip the notes printed to standard error
			file = append(file, line)
		}
	}
	s.Log(strings.Join(file, ""))
	loaded := scenario.NewScenario(1)
	s.requireNoError(loaded.ReadInput([]byte(strings.Join(file, ""))).Err())
	setup, _ := loaded.EmbeddedSetup("own")
	report, err := loaded.SimulateSetups(s.Context(), scenario.Options{}, setup)
	s.requireNoError(err)
	var actual []string
	for _, q := range report.Runs[0].Queues[1:] {
		actual = append(actual, fmt.Sprint(q.Path, " ", q.RunningCount, q.PendingCount, q.FinishedCount, q.WaitStats.Max))
	}
	// The Deployment's pods keep running, the pod "backfill" stays unschedulable, and the fourth
	// pod of the Job "train" starts after the other three have finished.
	if expected := "[root.analytics 2 1 0 0 root.research 0 0 4 600]"; fmt.Sprint(actual) != expected {
		s.Errorf("got %v, expected %s", actual, expected)
	}
}
