package scheduling

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/kubelet"
)

// newZoneFixture returns a fixture with the nodes east and west, each in a zone of the same name.
func newZoneFixture(t *testing.T, queues string) *fixture {
	f := newFixture(t, queues)
	for _, name := range []string{"east", "west"} {
		node := kubelet.NewNode(name, "4", "64Gi")
		node.Labels[corev1.LabelTopologyZone] = name
		must(f.client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{}))
	}
	return f
}

// applyManifest formats and applies a manifest. It replaces $NS with f.namespace, to make names
// unique to the test.
func (f *fixture) applyManifest(format string, args ...any) {
	f.Helper()
	clustertest.ApplyManifest(f, f.namespace, strings.ReplaceAll(fmt.Sprintf(format, args...), "$NS", f.namespace))
}

func (f *fixture) patchNode(name, patch string) {
	must(f.client.CoreV1().Nodes().Patch(f.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func (f *fixture) waitForPodsOnNode(node string, pods ...string) {
	f.Helper()
	for _, pod := range pods {
		if actual := f.waitForPod(pod, isBound).Spec.NodeName; actual != node {
			f.Fatalf("%s is on %s, expected %s", pod, actual, node)
		}
	}
}

// waitForPendingMessage waits until pod is pending, for any reason, with a message that contains
// text.
func (f *fixture) waitForPendingMessage(pod, text string) {
	f.Helper()
	f.waitForPod(pod, func(pod *corev1.Pod) bool {
		return newPendingReasonPredicate(findCondition(pod, corev1.PodScheduled).Reason, text)(pod)
	})
}

func withZoneSelector(zone string) string {
	return "spec: {nodeSelector: {topology.kubernetes.io/zone: " + zone + "}}"
}

const teamLabelYAML = "metadata: {labels: {team: a}}"

// withPodAffinity returns pod YAML with a required zone-level term that selects teamLabelYAML.
// kind is "podAffinity" or "podAntiAffinity", and extraYAML contains additional keys of the term.
func withPodAffinity(kind, extraYAML string) string {
	return "spec: {affinity: {" + kind + ": {requiredDuringSchedulingIgnoredDuringExecution: " +
		"[{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {team: a}}, " + extraYAML + "}]}}}"
}

func TestTaintBlocksPodsUntilToleratedOrRemoved(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues)
	f.patchNode("east", `{"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}`)
	f.patchNode("west", `{"spec": {"taints": [{"key": "spot", "effect": "NoExecute"}]}}`)
	f.startScheduler()
	f.createPod("plain", "", "1")
	f.createPod("tolerant", "", "1", "spec: {tolerations: [{key: spot, operator: Exists}]}")
	f.waitForPodsOnNode("west", "tolerant")
	f.waitForPod("plain", newPendingReasonPredicate(corev1.PodReasonUnschedulable, "2 node(s) had untolerated taint(s)"))
	f.patchNode("east", `{"spec": {"taints": null}}`)
	f.waitForPodsOnNode("east", "plain")
}

func TestSelectorsAndNodeAffinityTrackNodeLabels(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues).startScheduler()
	f.createPod("selective", "", "1", withZoneSelector("west"))
	f.waitForPodsOnNode("west", "selective")
	f.createPod("affine", "", "1", `spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{matchExpressions: [{key: generation, operator: Gt, values: ["4"]}]}]}}}}`)
	f.waitForPod("affine", newPendingReasonPredicate(corev1.PodReasonUnschedulable, "2 node(s) didn't match Pod's node affinity/selector"))
	f.patchNode("west", `{"metadata": {"labels": {"generation": "5"}}}`)
	f.waitForPodsOnNode("west", "affine")
}

func TestPodAffinityWaitsForPeerAndColocates(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues).startScheduler()
	f.createPod("follower", "", "1", withPodAffinity("podAffinity", ""))
	f.waitForPendingMessage("follower", "didn't match pod affinity rules")
	f.createPod("peer", "", "1", teamLabelYAML, withZoneSelector("west"))
	f.waitForPodsOnNode("west", "peer", "follower")
}

func TestPodAffinityTracksNamespaceLabels(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues).startScheduler()
	f.createPod("peer", "", "1", teamLabelYAML, withZoneSelector("west"))
	f.waitForPodsOnNode("west", "peer")
	f.createPod("follower", "", "1", withPodAffinity("podAffinity", "namespaceSelector: {matchLabels: {friendly: "+f.namespace+"}}"))
	f.waitForPendingMessage("follower", "didn't match pod affinity rules")
	f.applyManifest("{apiVersion: v1, kind: Namespace, metadata: {name: $NS, labels: {friendly: $NS}}}")
	f.waitForPodsOnNode("west", "follower")
}

func TestAntiAffinityIsSymmetricUntilLabelOrPodIsRemoved(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues).startScheduler()
	f.createPod("foreign", "", "1", withPodAffinity("podAntiAffinity", ""), "spec: {schedulerName: other, nodeName: east}")
	f.createPod("shunned", "", "1", teamLabelYAML, withZoneSelector("east"))
	f.waitForPendingMessage("shunned", "didn't satisfy existing pods anti-affinity rules")
	f.deletePod("foreign")
	f.waitForPodsOnNode("east", "shunned")

	f.createPod("aloof", "", "1", withPodAffinity("podAntiAffinity", ""), withZoneSelector("east"))
	f.waitForPendingMessage("aloof", "didn't match pod anti-affinity rules")
	must(f.podClient.Patch(t.Context(), "shunned", types.MergePatchType,
		[]byte(`{"metadata": {"labels": {"team": "b"}}}`), metav1.PatchOptions{}))
	f.waitForPodsOnNode("east", "aloof")
}

func TestTopologySpreadBlocksPodsUntilSkewDecreases(t *testing.T) {
	const spread = `spec: {topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone,
  whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {team: a}}}]}`
	f := newZoneFixture(t, unlimitedQueues).startScheduler()
	f.createPod("filler", "", "4", withZoneSelector("west"))
	f.waitForPodsOnNode("west", "filler")
	f.createPod("first", "", "1", teamLabelYAML, spread)
	f.waitForPodsOnNode("east", "first")
	f.createPod("second", "", "1", teamLabelYAML, spread)
	f.waitForPendingMessage("second", "didn't match pod topology spread constraints")
	f.createPod("tiny", "", "0", teamLabelYAML, withZoneSelector("west"))
	f.waitForPodsOnNode("east", "second")
}

func TestPreferredAffinityOverridesNodeOrder(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues).startScheduler()
	f.createPod("peer", "", "1", teamLabelYAML, withZoneSelector("west"))
	f.waitForPodsOnNode("west", "peer")
	f.createPod("sociable", "", "1", `spec: {affinity: {podAffinity: {preferredDuringSchedulingIgnoredDuringExecution:
  [{weight: 1, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {team: a}}}}]}}}`)
	f.waitForPodsOnNode("west", "sociable")
}

func TestExclusiveNodeResourcesAreUsedSequentially(t *testing.T) {
	for name, c := range map[string]struct{ spec, expectedMessage string }{
		"host port": {
			"spec: {containers: [{name: main, image: none, ports: [{containerPort: 80, hostPort: 80}]}]}",
			"didn't have free ports",
		},
		"disk": {"spec: {volumes: [{name: v, gcePersistentDisk: {pdName: disk}}]}", "no available disk"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, unlimitedQueues, "4").startScheduler()
			f.createPod("first", "", "1", c.spec)
			f.waitForPod("first", isBound)
			f.createPod("second", "", "1", c.spec)
			f.waitForPendingMessage("second", c.expectedMessage)
			f.deletePod("first")
			f.waitForPod("second", isBound)
		})
	}
}

func TestReplicasWithoutRequestsAreSpread(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues)
	for i := range 6 {
		f.createPod(fmt.Sprint("web-", i), "", "0",
			"metadata: {ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}]}")
	}
	f.startScheduler()
	replicas := map[string]int{}
	for i := range 6 {
		replicas[f.waitForPod(fmt.Sprint("web-", i), isBound).Spec.NodeName]++
	}
	if replicas["east"] != 3 {
		t.Errorf("the replicas are on %v", replicas)
	}
}

func TestRunningPodPreferredAffinityAffectsIncomingPods(t *testing.T) {
	f := newZoneFixture(t, unlimitedQueues).startScheduler()
	f.createPod("host", "", "2", withZoneSelector("west"), `spec: {affinity: {podAffinity: {preferredDuringSchedulingIgnoredDuringExecution:
  [{weight: 1, podAffinityTerm: {topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {team: a}}}}]}}}`)
	f.waitForPodsOnNode("west", "host")
	f.createPod("guest", "", "1", teamLabelYAML)
	f.createPod("stranger", "", "1")
	f.waitForPodsOnNode("west", "guest")
	f.waitForPodsOnNode("east", "stranger")
}
