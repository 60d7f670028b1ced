package scheduling

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

const (
	sparkDriverYAML = `metadata: {labels: {applicationId: spark}, annotations: {Y/task-group-name: driver, Y/task-groups: '[
		{"name": "driver", "minMember": 1, "minResource": {"cpu": "1"}},
		{"name": "executor", "minMember": 2, "minResource": {"cpu": "1", "example.com/gpu": "1"}}]'}}`
	sparkExecutorYAML = `metadata: {labels: {applicationId: spark}, annotations: {Y/task-group-name: executor}}`
)

func (f *fixture) addGPUs(node string) {
	patch := `{"status":{"capacity":{"example.com/gpu":"2"},"allocatable":{"example.com/gpu":"2"}}}`
	must(f.client.CoreV1().Nodes().Patch(f.Context(), node, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status"))
}

// waitForPlaceholders waits until exactly expected placeholder pods exist and all are bound.
func (f *fixture) waitForPlaceholders(expected int) {
	f.Helper()
	clustertest.WaitUntil(f, func() error {
		pods := slices.DeleteFunc(must(f.podClient.List(f.Context(), metav1.ListOptions{})).Items,
			func(pod corev1.Pod) bool { return !gangspec.IsPlaceholder(&pod) })
		if len(pods) != expected || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !isBound(&pod) }) {
			return fmt.Errorf("%d placeholders, expected %d bound", len(pods), expected)
		}
		return nil
	})
}

func TestPlaceholdersPassRestrictedPodSecurityAndPersistAcrossRestart(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "3")
	f.addGPUs("node-0")
	must(f.client.CoreV1().Namespaces().Patch(t.Context(), f.namespace, types.MergePatchType,
		[]byte(`{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`), metav1.PatchOptions{}))
	f.startScheduler().createPod("driver", "", "1", sparkDriverYAML)
	f.waitForPod("driver", isBound)
	f.waitForPlaceholders(2)

	f.stopScheduler()
	f.startScheduler().createPod("rival", "", "1")
	f.waitForPod("rival", newPendingReasonPredicate(corev1.PodReasonUnschedulable, "cpu"))
	for _, name := range []string{"executor-0", "executor-1"} {
		f.createPod(name, "", "1", sparkExecutorYAML)
		f.waitForPod(name, isBound)
	}
	f.waitForPlaceholders(0)
}

func TestPlaceholderRejectedByResourceQuotaIsReportedOnOriginator(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "3")
	f.addGPUs("node-0")
	quotas, hard := f.client.CoreV1().ResourceQuotas(f.namespace), corev1.ResourceList{corev1.ResourcePods: apiresource.MustParse("2")}
	quota := must(quotas.Create(t.Context(), &corev1.ResourceQuota{
		Name: "two-pods", Spec: corev1.ResourceQuotaSpec{Hard: hard},
	}, metav1.CreateOptions{}))
	quota.Status = corev1.ResourceQuotaStatus{Hard: hard, Used: corev1.ResourceList{corev1.ResourcePods: {}}}
	must(quotas.UpdateStatus(t.Context(), quota, metav1.UpdateOptions{}))

	f.startScheduler().createPod("driver", "", "1", sparkDriverYAML)
	f.waitForEvent("driver", "Warning GangScheduling", "exceeded quota: two-pods")
	f.waitForPod("driver", isBound)
	f.waitForPlaceholders(0)
}

func TestIdenticalPodsAreScheduledAtomically(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "2")
	members := []string{"a", "b", "c"}
	for _, name := range members {
		f.createPod("member-"+name, "", "1", `
metadata:
  labels: {applicationId: ""}
  annotations: {scheduling.narwhal/min-members: "3"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, uid: "1", controller: true}]`)
	}
	f.startScheduler()
	for _, name := range members {
		f.waitForPod("member-"+name, newPendingReasonPredicate(corev1.PodReasonUnschedulable, "gang of 3"))
	}
	f.addNode("more", "1")
	for _, name := range members {
		f.waitForPod("member-"+name, isBound)
	}
}

func TestMalformedTaskGroupsCauseWarningAndIndividualScheduling(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "1").startScheduler()
	f.createPod("p", "", "1", `metadata: {annotations: {Y/task-groups: '[{"name": "a", "minMember": -1, "minResource": {}}]'}}`)
	f.waitForEvent("p", "Warning GangScheduling", "task-groups[0].minMember")
	f.waitForPod("p", isBound)
}

func TestVictimGetsReasonAndPreemptorStaysNominatedDuringGracePeriod(t *testing.T) {
	const queues = "{name: a, resources: {guaranteed: {vcore: 1}}, properties: {preemption.delay: 1ms}}, {name: b}"
	f := newFixture(t, queues, "1").startScheduler()
	f.createPod("victim", "root.b", "1", "spec: {terminationGracePeriodSeconds: 77}")
	f.waitForPod("victim", isBound)
	f.createPod("preemptor", "root.a", "1")

	victim := f.waitForPod("victim", func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	c := findCondition(victim, corev1.DisruptionTarget)
	if c.Status != corev1.ConditionTrue || c.Reason != corev1.PodReasonPreemptionByScheduler || *victim.DeletionGracePeriodSeconds != 77 {
		t.Errorf("the victim has %+v and a grace period of %d s", c, *victim.DeletionGracePeriodSeconds)
	}
	f.waitForEvent("victim", "Normal Informational", "Preempted by a pod of queue root.a")
	f.waitForPod("preemptor", func(pod *corev1.Pod) bool { return !isBound(pod) && pod.Status.NominatedNodeName == "node-0" })
	f.deletePod("victim")
	f.waitForPod("preemptor", isBound)
}
