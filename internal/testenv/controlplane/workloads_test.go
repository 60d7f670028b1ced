package controlplane_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// setUpNodeAndNamespace marks t as parallel, creates the node "worker" and returns a new
// namespace.
func setUpNodeAndNamespace(t *testing.T) string {
	t.Helper()
	t.Parallel()
	clustertest.ApplyManifest(t, "", `{apiVersion: v1, kind: Node, metadata: {name: worker}, status: {capacity: {cpu: 4}}}`)
	return clustertest.CreateNamespace(t)
}

func TestMinimalNodeBecomesReadyAndUntainted(t *testing.T) {
	setUpNodeAndNamespace(t)
	clustertest.WaitUntil(t, func() error {
		node := must(clustertest.SharedCluster(t).Client.CoreV1().Nodes().Get(t.Context(), "worker", metav1.GetOptions{}))
		allocatable := node.Status.Allocatable
		isReady := len(node.Status.Conditions) == 1 && node.Status.Conditions[0].Status == corev1.ConditionTrue
		hasCapacity := allocatable.Cpu().Value() == 4 && allocatable.Pods().Value() == 110
		if !isReady || len(node.Spec.Taints) > 0 || !hasCapacity || node.Labels[corev1.LabelHostname] != "worker" {
			return fmt.Errorf("node is %v", node)
		}
		return nil
	})
}

func TestJobSleepsThenSucceeds(t *testing.T) {
	namespace, start := setUpNodeAndNamespace(t), time.Now()
	clustertest.ApplyManifest(t, namespace, `
apiVersion: batch/v1
kind: Job
metadata: {name: nap}
spec:
  completions: 2
  parallelism: 2
  template:
    spec:
      nodeName: worker
      restartPolicy: OnFailure
      initContainers: [{name: init, image: i}, {name: sidecar, image: i, restartPolicy: Always}]
      containers: [{name: c, image: i, command: [sh, -c, sleep 1]}]`)
	waitForPods(t, namespace, corev1.PodSucceeded, 2)
	if elapsed := time.Since(start); elapsed < time.Second {
		t.Errorf("sleep 1 ended after %v", elapsed)
	}
}

func TestPodWithRestartPolicyAlwaysKeepsRunning(t *testing.T) {
	namespace := setUpNodeAndNamespace(t)
	clustertest.ApplyManifest(t, namespace,
		`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {nodeName: worker, containers: [{name: c, image: i, command: [sleep, "0"]}]}}`)
	clustertest.WaitForPod(t, namespace, "p", func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodRunning && pod.Status.ContainerStatuses[0].RestartCount > 0
	})
}

func TestDeletingWorkloadRemovesItsPods(t *testing.T) {
	for kind, resource := range map[string]string{"Deployment": "deployments", "StatefulSet": "statefulsets"} {
		t.Run(kind, func(t *testing.T) {
			namespace := setUpNodeAndNamespace(t)
			clustertest.ApplyManifest(t, namespace, `
apiVersion: apps/v1
kind: `+kind+`
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {nodeName: worker, containers: [{name: c, image: i}]}`)
			waitForPods(t, namespace, corev1.PodRunning, 2)
			restClient := clustertest.SharedCluster(t).Client.AppsV1().RESTClient()
			must(restClient.Delete().Namespace(namespace).Resource(resource).Name("web").DoRaw(t.Context()))
			waitForPods(t, namespace, corev1.PodRunning, 0)
			waitForPods(t, namespace, corev1.PodFailed, 0)
		})
	}
}

func TestControllersUpdateStatusOfBudgetsQuotasAndClaims(t *testing.T) {
	namespace := setUpNodeAndNamespace(t)
	clustertest.ApplyManifest(t, namespace, `
{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {services: 3}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {minAvailable: 0, selector: {}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: `+namespace+`}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: d, volumeHandle: h}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: v}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: t}, spec: {spec: {}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: claims}, spec: {resourceClaims: [{name: d, resourceClaimTemplateName: t}], containers: [{name: c, image: i}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: runs}, spec: {nodeName: worker, containers: [{name: c, image: i}]}}`)
	clustertest.WaitForPod(t, namespace, "claims", func(pod *corev1.Pod) bool { return len(pod.Status.ResourceClaimStatuses) == 1 })
	client, ctx, getOptions := clustertest.SharedCluster(t).Client, t.Context(), metav1.GetOptions{}
	clustertest.WaitUntil(t, func() error {
		quota := must(client.CoreV1().ResourceQuotas(namespace).Get(ctx, "q", getOptions)).Status
		budget := must(client.PolicyV1().PodDisruptionBudgets(namespace).Get(ctx, "b", getOptions)).Status
		claim := must(client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, "v", getOptions)).Status
		if len(quota.Used) != 1 || budget.DisruptionsAllowed != 1 || claim.Phase != corev1.ClaimBound {
			return fmt.Errorf("quota %v, budget %v, claim %v", quota, budget, claim)
		}
		return nil
	})
}
