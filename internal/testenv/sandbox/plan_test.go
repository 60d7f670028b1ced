package sandbox

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// buildQueuesYAML returns a queue file in which root has the given children.
func buildQueuesYAML(children string) string {
	return `partitions:
  - name: default
    preemption: {quotapreemptionenabled: true}
    placementrules: [{name: tag, value: namespace, create: true}]
    queues:
      - name: root
        submitacl: "*"
        queues: [` + children + "]\n"
}

func buildConfigMapYAML(queues string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: yunikorn-configs, namespace: yunikorn}\ndata:\n  queues.yaml: |\n    " +
		strings.ReplaceAll(strings.TrimSpace(queues), "\n", "\n    ") + "\n"
}

func buildJobYAML(name string, pods int, spec string) string {
	return fmt.Sprintf(`apiVersion: batch/v1
kind: Job
metadata: {name: %s}
spec:
  parallelism: %d
  template:
    spec:
      restartPolicy: Never
      containers: [{name: c, image: c, resources: {requests: {cpu: 1}}}]
  %s
`, name, pods, spec)
}

const (
	analyticsQueue = `{name: analytics, resources: {guaranteed: {vcore: 12}, max: {vcore: 20}}, properties: {preemption.delay: 1s}}`
	enlargedQueues = analyticsQueue + `, {name: research, resources: {guaranteed: {vcore: 8}, max: {vcore: 16}}}, {name: spare}`
)

func testPlanUsesAdmissionDryRun(s commandRunner) {
	s.applyManifest(`
apiVersion: v1
kind: Namespace
metadata: {name: strict}
---
apiVersion: v1
kind: LimitRange
metadata: {name: limits, namespace: strict}
spec: {limits: [{type: Container, defaultRequest: {cpu: 9}, max: {cpu: 10}}]}`)
	const barePodYAML = `{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {containers: [{name: c, image: c}]}}`
	s.waitForOutput("plan - -n strict", barePodYAML, lineCounts{
		` It would wait. .*Insufficient cpu.*`:                                    1,
		` Queue root.strict, chosen by rule 1 \(tag namespace\), for user admin.`: 1,
	})
	s.waitForOutput("plan - -n strict", buildPodYAML("big", "11", "", ""), lineCounts{
		`<stdin>: error: the API server would refuse Pod strict/big or its pods: .*`: 1,
		`narwhal: <stdin> cannot be applied`:                                         1,
	})
	s.waitForOutput("plan - -n absent", barePodYAML, lineCounts{`<stdin>: error: .*namespaces "absent" not found`: 1})
	s.waitForOutput("plan - -n kube-system", barePodYAML, lineCounts{` It would not reach Narwhal: .*default-scheduler.`: 1})
	s.waitForOutput("plan - -n fresh", "apiVersion: v1\nkind: Namespace\nmetadata: {name: fresh}\n---\n"+barePodYAML,
		lineCounts{` Queue root.fresh, .* for user admin.`: 1, `Note: Pod fresh/bare was not taken through admission.*`: 1})
	s.waitForOutput("plan - -n research", buildJobYAML("train", 1, ""), lineCounts{
		`Note: Job research/train exists already.*`: 1, ` It would wait. Queue root.research .*`: 1,
	})
	s.waitForOutput("plan - -n research", buildPodYAML("p", "1", "namespace: analytics", ""), lineCounts{
		`narwhal: Pod analytics/p is in namespace analytics, but -n is research.*`: 1,
	})
	s.waitForOutput("plan -", strings.Replace(buildJobYAML("restless", 1, ""), "Never", "Always", 1), lineCounts{
		`<stdin>: error: .* refuse Job default/restless .*restartPolicy.*`: 1,
	})
	s.waitForOutput("plan - -n analytics", buildPodYAML("stray", "1", "labels: {queue: root.reserach}", ""),
		lineCounts{` It would start now. It asks for queue root.reserach, which does not exist \(did you mean root.research\?\). The placement rules chose root.analytics.`: 1})
	// The pod's generated application ID equals that of an existing application in another queue.
	provided := strings.Replace(buildQueuesYAML(analyticsQueue+", {name: research}"),
		"placementrules: [", "placementrules: [{name: provided}, ", 1)
	s.waitForOutput("plan - -n research", buildConfigMapYAML(provided)+buildPodYAML("guest", "1", "labels: {queue: root.analytics}", ""),
		lineCounts{` Queue root.analytics, chosen by rule 1 \(provided\), for user admin.`: 1, `.*It asks for queue.*`: 0})
	sharedAppPods := buildPodYAML("stray", "1", "labels: {applicationId: shared}", "") +
		buildPodYAML("second", "1", "labels: {applicationId: shared, queue: root.research}", "")
	s.waitForOutput("plan - -n analytics", buildConfigMapYAML(provided)+sharedAppPods,
		lineCounts{` It would start now. It asks for queue root.research, but the first pod of application shared decides.*`: 1})
	s.waitForOutput("plan -", buildJobYAML("held", 2, "suspend: true"), lineCounts{` It would create no pods.`: 1})
	s.waitForOutput("plan - --limit 2", buildJobYAML("wide", 10, ""), lineCounts{
		` 8 of its 10 pods would start now.*`: 1, ` default/wide-\d node-\d now`: 2, ` and 6 more.*`: 1,
	})
	s.waitForOutput("plan -", buildJobYAML("vast", 20_001, ""), lineCounts{`<stdin>: error: the file has more than 20000 pods.*`: 1})
	s.waitForOutput("plan -", `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: c, image: c, volumeMounts: [{name: data, mountPath: /data}]}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec: {selector: {matchLabels: {app: agent}}, template: {metadata: {labels: {app: agent}}, spec: {containers: [{name: c, image: c}]}}}`, lineCounts{` default/db-\d .*`: 2, ` default/agent-\d .*`: 3, `Note: Volume and device claims .*`: 1})
}

// testPlanSupportsGangs assumes free resources for eight pods of one core.
func testPlanSupportsGangs(s commandRunner) {
	s.waitForOutput("plan ../../../examples/operators/jobset.yaml", "", lineCounts{`.*4 of 4 new pods would start.*`: 1})
	s.waitForOutput("plan ../../../examples/operators/leaderworkerset.yaml", "", lineCounts{`.*3 of 6 new pods would start.*`: 1})
	s.waitForOutput("plan -", buildPodYAML("early", "1", "", "schedulingGroup: {podGroupName: absent}"), lineCounts{
		` It would wait. .*PodGroup absent, which does not exist.*`: 1,
	})
	const group = "{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: g}, spec: {minMember: %d}}\n---\n"
	job := strings.Replace(buildJobYAML("wide", 10, ""), "  template:\n",
		"  template:\n    metadata: {annotations: {scheduling.k8s.io/group-name: g}}\n", 1)
	s.waitForOutput("plan - -n yunikorn", fmt.Sprintf("---\n"+group, 10)+job, lineCounts{` It would wait. The gang of 10 .*`: 1})
	hardGangJob := strings.Replace(job, "group-name: g}",
		"group-name: g, yunikorn.apache.org/schedulingPolicyParameters: gangSchedulingStyle=Hard}", 1)
	s.waitForOutput("plan - -n yunikorn", fmt.Sprintf("---\n"+group, 10)+hardGangJob, lineCounts{
		` It would wait, and would be failed after 15m\w+ .*`: 1,
	})
	s.waitForOutput("plan - -n yunikorn", fmt.Sprintf("---\n"+group, 8)+job, lineCounts{` 8 of its 10 pods would start now.*`: 1})
}

func testPlanReadsFileEncodings(s commandRunner) {
	for _, canonicalText := range []string{
		buildQueuesYAML(enlargedQueues),
		buildConfigMapYAML(buildQueuesYAML(enlargedQueues)),
		buildJobYAML("saved", 2, ""),
	} {
		expected := s.waitForOutput("plan -", canonicalText, lineCounts{`.*(1 waiting pod|2 of 2 new pods) would start.*`: 1})
		crlf := strings.ReplaceAll(canonicalText, "\n", "\r\n")
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
		s.requireNoError(err)
		for form, text := range map[string]string{
			"CRLF":            crlf,
			"BOM":             "\ufeff" + canonicalText,
			"UTF-16":          utf16,
			"markers":         "# mine\n---\n" + canonicalText + "---\n",
			"no last newline": strings.TrimSpace(canonicalText),
		} {
			if actual := s.runCommand("plan -", text); actual != expected {
				s.Errorf("%s: got\n%sexpected\n%s", form, actual, expected)
			}
		}
	}
	enlargedConfigMap := buildConfigMapYAML(buildQueuesYAML(enlargedQueues))
	invalidQuantity := buildConfigMapYAML(buildQueuesYAML(`{name: a, resources: {max: {vcore: plenty}}}`))
	unknownField := strings.Replace(buildJobYAML("typo", 1, ""), "resources", "resouces", 1)
	wrongNamespace := strings.Replace(enlargedConfigMap, "namespace: yunikorn", "namespace: default", 1)
	helmValues := "yunikornDefaults:\n  queues.yaml: " + strconv.Quote(buildQueuesYAML(enlargedQueues))
	oversized := strings.Repeat("#", apiv1.MaxPlanSize+1)
	for text, expected := range map[string]string{
		"":              `<stdin>: error: the file is empty`,
		invalidQuantity: `<stdin>:13:\d+: error: queues.yaml: .*"plenty".*`,
		unknownField:    `<stdin>: error: Job typo: unknown field "spec.template.spec.containers\[0\].resouces"`,
		wrongNamespace:  ` fix: set metadata.namespace to yunikorn.*`,
		helmValues:      `Note: The file's queues do not count, because .*yunikorn-configs.*`,
		oversized:       `narwhal: <stdin> is larger than the limit of 3 MiB.*`,
	} {
		s.waitForOutput("plan -", text, lineCounts{expected: 1})
	}
}

func testPlanMatchesAppliedResult(s commandRunner) {
	s.expectPlanMatchesResult(buildConfigMapYAML(buildQueuesYAML(enlargedQueues)), lineCounts{
		` \+ root.spare added`: 1, ` ~ root.research maximum from cpu=12 to cpu=16`: 1, ` research/train-\w+ root.research node-\d now`: 1,
		`3 queues would change, 1 waiting pod would start, 0 running pods would be evicted.`: 1,
	})
	s.expectPlanMatchesResult(buildJobYAML("filler", 5, ""), lineCounts{` 4 of its 5 pods would start now; the others would wait. .*`: 1})
	preemptorYAML := buildPodYAML("urgent", "4", "namespace: analytics", "")
	victim := runJSONCommand[apiv1.Plan](s, "plan -", preemptorYAML).Evictions.Items[0].Pod.String()
	s.expectPlanMatchesResult(preemptorYAML, lineCounts{
		` It would start after 1s.`: 1, ` research/train-\w+ root.research node-\d in 1s .*analytics/urgent.*`: 1,
	})
	s.waitForOutput("why "+victim, "", lineCounts{
		victim + ` was evicted`: 1,
		`The pod was evicted from node .* Preempted by pod analytics/urgent.*guarantee.*`: 1,
	})
	s.expectPlanMatchesResult(buildConfigMapYAML(buildQueuesYAML(`{name: research, resources: {max: {vcore: 6}}, properties: {quota.preemption.delay: 1s}}`)), lineCounts{
		` - root.analytics drains.*`:                     1,
		` - root.spare removed`:                          1,
		` over its maximum by cpu=6`:                     1,
		` default/filler-\w+ root.default node-\d in 1s`: 1,
		`3 queues would change, 1 waiting pod would start, 1 running pod would be evicted.`: 1,
	})
}

// fetchNodeByPod returns the node name of each pod that is neither terminating nor failed. The
// name is "" for a pending pod.
func (s commandRunner) fetchNodeByPod() map[apiv1.PodRef]string {
	list, err := s.client.CoreV1().Pods("").List(s.Context(), metav1.ListOptions{})
	s.requireNoError(err)
	nodes := map[apiv1.PodRef]string{}
	for _, pod := range list.Items {
		if pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed {
			nodes[apiv1.PodRef{Namespace: pod.Namespace, Name: pod.Name}] = pod.Spec.NodeName
		}
	}
	return nodes
}

// queueState contains the fields of a queue that are compared before and after a plan.
type queueState struct {
	IsDraining         bool
	AllocatedResources resource.List
}

func (s commandRunner) fetchQueueStates() map[string]queueState {
	states := map[string]queueState{}
	for _, q := range runJSONCommand[apiv1.Page[apiv1.Queue]](s, "queues", "").Items {
		if !q.IsDynamic || q.Pods != (apiv1.PodCounts{}) { // an empty dynamic queue is removed automatically
			states[q.Path] = queueState{q.IsDraining, q.AllocatedResources}
		}
	}
	return states
}

// expectPlanMatchesResult runs narwhal plan on file and checks that the cluster is unchanged. It
// then applies file and waits until every pod and queue matches the plan.
func (s commandRunner) expectPlanMatchesResult(file string, expectedLines lineCounts) {
	s.Helper()
	s.waitForOutput("plan -", file, expectedLines)
	pods, queues := s.fetchNodeByPod(), s.fetchQueueStates()
	plan := runJSONCommand[apiv1.Plan](s, "plan -", file)
	if diff := cmp.Diff(pods, filterKnownPods(s.fetchNodeByPod(), pods)) + cmp.Diff(queues, s.fetchQueueStates()); diff != "" {
		s.Fatalf("planning changed the cluster:\n%s", diff)
	}

	for _, w := range plan.Workloads {
		if remaining := s.listWorkloadNodes(w); len(remaining) > 0 {
			s.Fatalf("planning created pods of %s", w.Name)
		}
	}
	expected, draining := maps.Clone(pods), map[string]bool{}
	for _, move := range plan.StartedPods.Items {
		expected[move.Pod] = move.Node
	}
	for _, move := range plan.Evictions.Items {
		delete(expected, move.Pod)
	}
	for path, q := range queues {
		draining[path] = q.IsDraining
	}
	for _, w := range plan.Workloads {
		draining[w.Queue] = false
	}
	for _, change := range plan.Queues {
		draining[change.Path] = change.Change == apiv1.ChangeDraining
		if change.Change == apiv1.ChangeRemoved {
			delete(draining, change.Path)
		}
	}

	s.applyManifest(file)
	clustertest.WaitUntil(s, func() error {
		diff, actualDraining := cmp.Diff(expected, filterKnownPods(s.fetchNodeByPod(), pods)), map[string]bool{}
		for path, q := range s.fetchQueueStates() {
			actualDraining[path] = q.IsDraining
		}
		for _, w := range plan.Workloads {
			nodes := make([]string, w.PodCount)
			for i, move := range w.StartedPods.Items {
				nodes[i] = move.Node
			}
			diff += cmp.Diff(slices.Sorted(slices.Values(nodes)), s.listWorkloadNodes(w))
		}
		diff += cmp.Diff(draining, actualDraining)
		if diff != "" {
			return fmt.Errorf("-planned +actual:\n%s", diff)
		}
		return nil
	})
}

// filterKnownPods removes from current the pods that are not in before, such as those that
// controllers have created since, and returns current.
func filterKnownPods(current, before map[apiv1.PodRef]string) map[apiv1.PodRef]string {
	maps.DeleteFunc(current, func(pod apiv1.PodRef, _ string) bool { _, exists := before[pod]; return !exists })
	return current
}

func (s commandRunner) listWorkloadNodes(w apiv1.Workload) (nodes []string) {
	for pod, node := range s.fetchNodeByPod() {
		if pod.Namespace == w.Namespace && strings.HasPrefix(pod.Name, w.Name) {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
}
