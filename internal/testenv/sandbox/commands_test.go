package sandbox

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/cli"
	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// commandRunner runs narwhal commands against the demo cluster, which KUBECONFIG points to.
type commandRunner struct {
	*testing.T
	config *rest.Config
	client kubernetes.Interface
}

func TestCommandsAgainstDemoCluster(t *testing.T) {
	kubeconfig, config := startDemo(t)
	t.Setenv("KUBECONFIG", kubeconfig)
	t.Setenv("NARWHAL_NAMESPACE", "")
	config.QPS = -1
	steadyState := lineCounts{`root cpu 16 .* 5 2`: 1, `.* 1 QueueLimit, .*`: 1, `.* 1 Unschedulable, .*`: 1}
	for _, step := range []struct {
		name string
		run  func(commandRunner)
	}{
		{"queues shows the tree", testQueuesShowsTree},
		{"why explains a pending pod", testWhyExplainsPendingPod},
		{"why explains gangs and unqueued pods", testWhyExplainsGangsAndUnqueuedPods},
		{"top ranks consumers", testTopRanksConsumers},
		{"export writes a valid simulation scenario", testExportCanBeSimulated},
		{"plan accepts nodes and Helm releases", testPlanAcceptsNodes},
		{"the manual's examples run", testManualExamples},
		{"why explains workloads", testWhyExplainsWorkloads},
		{"ineffective settings cause warnings", testIneffectiveSettingsCauseWarnings},
		{"doctor finds no failure", testDoctorReportsNoFailure},
		{"scheduler discovery succeeds or reports a fix", testSchedulerDiscovery},
		{"plan runs admission on workloads", testPlanUsesAdmissionDryRun},
		{"plan supports third-party gang APIs", testPlanSupportsGangs},
		{"plan accepts common file encodings", testPlanReadsFileEncodings},
		{"run time limits are enforced and explained", testRunTimeLimitsAreExplained},
		{"plan matches the result of applying the file", testPlanMatchesAppliedResult},
	} {
		// Every step but the last restores the cluster's initial state, unless the step fails.
		if t.Failed() {
			return
		}
		t.Run(step.name, func(t *testing.T) {
			s := commandRunner{t, config, kubernetes.NewForConfigOrDie(config)}
			clustertest.WaitUntil(t, func() error { return steadyState.checkOutput(s.runCommand("queues", "")) })
			step.run(s)
		})
	}
}

// runCommand runs narwhal with args and returns its output, followed by any error in the format
// that main prints.
func (s commandRunner) runCommand(args, stdin string) string {
	var out strings.Builder
	root := &cobra.Command{Use: "narwhal", SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(cli.NewCommands()...)
	root.SetArgs(strings.Fields(args))
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&out)
	if err := root.ExecuteContext(s.Context()); err != nil {
		fmt.Fprintln(&out, "narwhal:", err)
	}
	return out.String()
}

// waitForOutput reruns narwhal with args until its output matches expected, and returns the
// output.
func (s commandRunner) waitForOutput(args, stdin string, expected lineCounts) (out string) {
	s.Helper()
	clustertest.WaitUntil(s, func() error {
		out = s.runCommand(args, stdin)
		return expected.checkOutput(out)
	})
	s.Logf("$ narwhal %s\n%s", args, out)
	return out
}

func runJSONCommand[T any](s commandRunner, args, stdin string) (result T) {
	s.Helper()
	out := s.runCommand(args+" -o json", stdin)
	if err := json.Unmarshal([]byte(out), &result); err != nil {
		s.Fatalf("narwhal %s: %v in:\n%s", args, err, out)
	}
	return result
}

func (s commandRunner) requireNoError(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s commandRunner) applyManifest(text string) {
	s.Helper()
	objects, err := manifest.ReadObjects("the test", strings.NewReader(text))
	s.requireNoError(err)
	applier, err := manifest.NewApplier(s.config)
	s.requireNoError(err)
	for _, object := range objects {
		_, err := applier.Apply(s.Context(), object)
		s.requireNoError(err)
	}
}

func (s commandRunner) removePods(namespace string) {
	s.requireNoError(s.client.CoreV1().Pods(namespace).DeleteCollection(s.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
}

func (s commandRunner) removeJob(name string) {
	s.requireNoError(s.client.BatchV1().Jobs("default").Delete(s.Context(), name, metav1.DeleteOptions{
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	}))
}

// buildPodYAML returns a pod manifest. metadata and spec are additional YAML entries for those
// fields.
func buildPodYAML(name, cpu, metadata, spec string) string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: Pod
metadata: {name: %s, %s}
spec: {containers: [{name: c, image: c, resources: {requests: {cpu: %s}}}], %s}
`, name, metadata, cpu, spec)
}

func testQueuesShowsTree(s commandRunner) {
	s.waitForOutput("queues", "", lineCounts{
		`QUEUE RESOURCE USED GUARANTEED MAX OF MAX PENDING PODS WAITING`: 1,
		`root cpu 16 - 24 █████░░░ 67% 5 5 2`:                            1,
		`├─ analytics cpu 4 12 20 \S+ 20% 1 2 1 Unschedulable, \w+`:      1,
		`│ memory 8Gi - \(96Gi\) \S+ 8% 2Gi`:                             1,
		`└─ research cpu 12 8 12 ████████ 100% 4 3 1 QueueLimit, \w+`:    1,
	})
	s.waitForOutput("queues Root.Research -n yunikorn", "", lineCounts{`root.research cpu 12 .*`: 1, `.*analytics.*`: 0})
	s.waitForOutput("queues research", "", lineCounts{`root.research cpu 12 .*`: 1, `.*analytics.*`: 0})
	s.waitForOutput("top cpu --by queue --queue research", "", lineCounts{`root.research 12 .*`: 1, `.*analytics.*`: 0})
	s.waitForOutput("usage reserch", "", lineCounts{`narwhal: There is no queue "root.reserch"; did you mean root.research\?`: 1})
	s.waitForOutput("queues root.absent", "", lineCounts{`narwhal: There is no queue "root.absent".*`: 1})
	s.waitForOutput("__complete queues root.r", "", lineCounts{`root.research`: 1, `root.analytics`: 0})
	queues := runJSONCommand[apiv1.Page[apiv1.Queue]](s, "queues", "")
	if queues.TotalCount != 3 || queues.Items[2].AllocatedResources["vcore"] != 12_000 {
		s.Errorf("got %+v", queues)
	}
}

func testWhyExplainsPendingPod(s commandRunner) {
	train, _, _ := strings.Cut(s.waitForOutput("__complete why -n research train", "", lineCounts{`train-\w+`: 1}), "\n")
	s.waitForOutput("why -n research "+train, "", lineCounts{
		`research/` + train + ` has waited \w+ \(QueueLimit\)`:                            1,
		`Queue root.research has too little cpu quota: 12 used, 4 requested, maximum 12.`: 1,
		`Queue root.research, chosen by rule 1 \(tag namespace\)`:                         1,
		`In line Number 1 of 1 waiting in queue root.research.*`:                          1,
		`Preemption No: with cpu=4.* would be above the guarantee.*`:                      1,
		` 12 3 \S+ root.research admin`:                                                   1,
		`To start it Wait for pods under that limit to release 4 cpu.*`:                   1,
		` or Raise resources.max.vcore for queue root.research from 12 to 16.`:            1,
	})
	s.waitForOutput("why analytics/backfill", "", lineCounts{
		`analytics/backfill .* waiting will not help .*`: 1,
		`.* 0/3 nodes are available: .*selector.*`:       1,
		`To start it Nothing will start it short of .*`:  1,
	})
	response := runJSONCommand[apiv1.Why](s, "why pod/backfill -n analytics", "")
	if response.Queue != "root.analytics" || response.Pod.Reason.NodeFailures.TotalCount != 3 {
		s.Errorf("got %+v", response)
	}
	s.waitForOutput("why backfill", "", lineCounts{`narwhal: there is no pod backfill in namespace default; check -n.*`: 1})
	s.waitForOutput("why a/b/c", "", lineCounts{`narwhal: "a/b/c" cannot name a pod.*`: 1})
}

func testWhyExplainsGangsAndUnqueuedPods(s commandRunner) {
	const gang = `annotations: {scheduling.narwhal/min-members: "3"}, labels: {applicationId: ring}`
	s.applyManifest(buildPodYAML("member-0", "4", gang, "") + buildPodYAML("member-1", "4", gang, "") +
		buildPodYAML("gated", "1", "", "schedulingGates: [{name: example.com/budget}]") +
		buildPodYAML("system", "1", "namespace: kube-system", "") +
		buildPodYAML("rejected", "1", `annotations: {scheduling.narwhal/min-members: "30", yunikorn.apache.org/schedulingPolicyParameters: gangSchedulingStyle=Soft}, namespace: research, labels: {applicationId: wide}`, ""))
	var huge corev1.Pod
	s.requireNoError(yaml.Unmarshal([]byte(buildPodYAML("huge", "13",
		`annotations: {yunikorn.apache.org/app-id: "a\e[2J\u009b\u202e\nb"}`, "")), &huge))
	_, err := s.client.CoreV1().Pods("default").Create(s.Context(), &huge, metav1.CreateOptions{})
	s.requireNoError(err)
	defer s.removePods("default")
	defer s.removePods("kube-system")

	s.waitForOutput("why member-1", "", lineCounts{
		`default/member-1 has waited \w+ \(Unschedulable\)`: 1,
		`The gang of 3 cannot start yet.*`:                  1,
		`Gang Waiting.*`:                                    1,
		` (\S+ )?3 2 0 0 cpu=4`:                             1,
	})
	s.waitForOutput("why member-1", "", lineCounts{`.*style Wait.*`: 1, `.* the gang times out.*`: 0})
	s.waitForOutput("why gated", "", lineCounts{`No scheduler looks at the pod while it has scheduling gates: example.com/budget.`: 1})
	s.waitForOutput("why system -n kube-system", "", lineCounts{
		`The pod never reached Narwhal: its schedulerName is default-scheduler.`: 1, `.*narwhal doctor.*`: 1,
	})
	s.waitForOutput("why research/rejected", "", lineCounts{
		`research/rejected was rejected`: 1, `The pod was failed: .*root.research.*`: 1,
	})
	s.requireNoError(s.client.CoreV1().Pods("research").Delete(s.Context(), "rejected", *metav1.NewDeleteOptions(0)))
	s.waitForOutput("why research/rejected", "", lineCounts{`The pod was failed: application wide is rejected.*`: 1})

	text := s.waitForOutput("why huge", "", lineCounts{
		`Application a\\u001b\[2J\\u009b\\u202e b, of user admin`: 1,
		`.*no more than cpu=8, the most that such a node has.`:    1,
	})
	text += s.runCommand("why huge -o json", "")
	if strings.ContainsAny(text, "\x1b\u009b\u202e") {
		s.Errorf("control characters in %q", text)
	}
	if app := runJSONCommand[apiv1.Why](s, "why huge", "").Pod.Application; app != "a\x1b[2J\u009b\u202e\nb" {
		s.Errorf("JSON changes the application to %q", app)
	}
}

func testSchedulerDiscovery(s commandRunner) {
	tree := lineCounts{`root cpu 16 .*`: 1}
	server := " --server " + startKubectlProxy(s.T, s.config) + "/api/v1/namespaces/yunikorn/services/yunikorn-service:9080/proxy"
	s.waitForOutput("queues --context narwhal-sandbox", "", tree)
	s.waitForOutput("queues --context absent", "", lineCounts{`narwhal: cannot use the kubeconfig: .*absent.*`: 1})
	s.waitForOutput("queues --scheduler-namespace research", "", lineCounts{
		`narwhal: cannot reach the scheduler's Service research/yunikorn-service: .*--scheduler-namespace.*`: 1,
	})

	s.applyManifest(`{apiVersion: v1, kind: Service, metadata: {name: yunikorn-service, namespace: analytics}, spec: {ports: [{name: yunikorn-core, port: 9080}]}}`)
	s.waitForOutput("queues", "", lineCounts{`narwhal: the namespaces analytics, yunikorn each have a Service yunikorn-service.*`: 1})
	s.Setenv("NARWHAL_NAMESPACE", "yunikorn")
	s.waitForOutput("queues", "", tree)
	s.requireNoError(s.client.CoreV1().Services("analytics").Delete(s.Context(), "yunikorn-service", metav1.DeleteOptions{}))

	s.Setenv("KUBECONFIG", filepath.Join(s.TempDir(), "none"))
	s.Setenv("KUBERNETES_SERVICE_HOST", "")
	s.waitForOutput("queues", "", lineCounts{`narwhal: no kubeconfig found: .*--server URL`: 1})
	s.waitForOutput("queues"+server, "", tree)
	s.waitForOutput("why analytics/backfill"+server, "", lineCounts{`Queue root.analytics, .*`: 1})
	s.waitForOutput("why absent"+server, "", lineCounts{`narwhal: The scheduler knows no pod .*; pass --context .*`: 1})
	s.waitForOutput("plan - -n analytics"+server, buildPodYAML("extra", "1", "", ""), lineCounts{
		` It would start now.`: 1, `Note: Pods are taken as written.*`: 1,
	})
}
