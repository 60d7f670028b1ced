package controlplane_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

func isRunning(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }

func TestPodFailsAtDeadlineSetWhileRunning(t *testing.T) {
	namespace := setUpNodeAndNamespace(t)
	clustertest.ApplyManifest(t, namespace,
		`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {nodeName: worker, activeDeadlineSeconds: 9000, containers: [{name: c, image: i}]}}`)
	clustertest.WaitForPod(t, namespace, "p", isRunning)
	patch := []byte(`{"spec": {"activeDeadlineSeconds": 1}}`)
	must(clustertest.SharedCluster(t).Client.CoreV1().Pods(namespace).Patch(t.Context(),
		"p", types.MergePatchType, patch, metav1.PatchOptions{}))
	clustertest.WaitForPod(t, namespace, "p", func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodFailed && pod.Status.Reason == "DeadlineExceeded"
	})
}

func TestResizeIsAppliedWhenItFitsOnNode(t *testing.T) {
	t.Parallel()
	namespace := clustertest.CreateNamespace(t)
	pods := clustertest.SharedCluster(t).Client.CoreV1().Pods(namespace)
	clustertest.ApplyManifest(t, "", `{apiVersion: v1, kind: Node, metadata: {name: resize}, status: {capacity: {cpu: 4}}}`)
	for _, name := range []string{"p", "other"} {
		clustertest.ApplyManifest(t, namespace, `{apiVersion: v1, kind: Pod, metadata: {name: `+name+`},
  spec: {nodeName: resize, containers: [{name: c, image: i, resources: {requests: {cpu: 1}}}]}}`)
		clustertest.WaitForPod(t, namespace, name, isRunning)
	}
	requestCPU := func(cpu int) {
		patch := fmt.Appendf(nil, `{"spec": {"containers": [{"name": "c", "resources": {"requests": {"cpu": "%d"}}}]}}`, cpu)
		must(pods.Patch(t.Context(), "p", types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "resize"))
	}
	waitForStatus := func(cpu int64, pendingReason string) {
		t.Helper()
		clustertest.WaitForPod(t, namespace, "p", func(pod *corev1.Pod) bool {
			status, reason := pod.Status.ContainerStatuses[0], ""
			if _, pending := podutil.GetPodCondition(&pod.Status, corev1.PodResizePending); pending != nil {
				reason = pending.Reason
			}
			return status.AllocatedResources.Cpu().Value() == cpu &&
				status.Resources.Requests.Cpu().Value() == cpu && reason == pendingReason
		})
	}
	waitForStatus(1, "")
	requestCPU(2)
	waitForStatus(2, "")
	requestCPU(4)
	waitForStatus(2, corev1.PodReasonDeferred)
	requestCPU(2)
	waitForStatus(2, "")
	requestCPU(4)
	waitForStatus(2, corev1.PodReasonDeferred)
	if err := pods.Delete(t.Context(), "other", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	waitForStatus(4, "")
}
