//go:build slow

package chart

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/external"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/kubelet"
)

// previousChart is a copy of Narwhal's earlier chart, without its optional
// templates. It has one replica, hostNetwork and a PriorityClass that preempts.
const previousChart = "testdata/previous"

var deploymentNames = []string{wellknown.SchedulerDeployment, wellknown.AdmissionDeployment}

// startKubeScheduler runs kube-scheduler, which schedules Narwhal's own pods, until the test ends.
func (r *helmRelease) startKubeScheduler() {
	cmd := exec.Command(external.FindBinary(r, "1.34.3", "kube-scheduler"), r.writeKubeconfigFlag(r.Config()),
		"--secure-port=0", "--leader-elect=false")
	requireNoError(r.T, cmd.Start())
	r.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
}

func (r *helmRelease) addNode(name string, taints ...corev1.Taint) {
	node := kubelet.NewNode(name, "4", "16Gi")
	node.Spec.Taints = taints
	must(r.Client.CoreV1().Nodes().Create(r.Context(), node, metav1.CreateOptions{}))
	r.Cleanup(func() {
		requireNoError(r.T, r.Client.CoreV1().Nodes().Delete(context.Background(), name, metav1.DeleteOptions{}))
	})
}

func (r *helmRelease) listPods(namespace, selector string) []corev1.Pod {
	return must(r.Client.CoreV1().Pods(namespace).List(r.Context(), metav1.ListOptions{LabelSelector: selector})).Items
}

// waitForRollout waits until each Deployment has exactly replicaCount pods, all
// updated and running.
func (r *helmRelease) waitForRollout(replicaCount int) {
	r.Helper()
	clustertest.WaitUntil(r, func() error {
		for _, name := range deploymentNames {
			d, pods := r.getDeployment(name), r.listPods(r.namespace, "component="+name)
			isUpdated := d.Status.ObservedGeneration == d.Generation && int(d.Status.UpdatedReplicas) == replicaCount
			isRunning := !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
				return !isPodRunning(&pod) || pod.DeletionTimestamp != nil
			})
			if !isUpdated || !isRunning || len(pods) != replicaCount {
				return fmt.Errorf("%s has %d pods, expected %d; its status is %+v", name, len(pods), replicaCount, d.Status)
			}
		}
		return nil
	})
}

// allocateAllNodeCPU creates a pod on each node that requests all of the node's free CPU. The returned
// function fails the test if any of those pods was evicted.
func (r *helmRelease) allocateAllNodeCPU() (checkNoEviction func(operation string)) {
	for _, node := range must(r.Client.CoreV1().Nodes().List(r.Context(), metav1.ListOptions{})).Items {
		free := resource.MustParse("4")
		for _, pod := range r.listPods(r.namespace, "") {
			if pod.Spec.NodeName == node.Name {
				free.Sub(*pod.Spec.Containers[0].Resources.Requests.Cpu())
			}
		}
		r.createPod(node.Name, "limited", free.String(), "spec: {nodeName: "+node.Name+"}")
		r.waitForRunningPod(node.Name)
	}
	listVersions := func() []string {
		return listObjectVersions("", must(r.Client.CoreV1().Pods(r.workloadNamespace).List(r.Context(), metav1.ListOptions{})))
	}
	expected := listVersions()
	return func(operation string) {
		r.Helper()
		if actual := listVersions(); !slices.Equal(actual, expected) {
			r.Fatalf("after %s the users' pods are %q, expected %q", operation, actual, expected)
		}
	}
}

// waitForUnschedulablePod waits until kube-scheduler marks a pod of the scheduler Deployment
// unschedulable, which happens after it has attempted preemption.
func (r *helmRelease) waitForUnschedulablePod() {
	r.Helper()
	clustertest.WaitUntil(r, func() error {
		for _, pod := range r.listPods(r.namespace, "component="+wellknown.SchedulerDeployment) {
			if slices.ContainsFunc(pod.Status.Conditions,
				func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable }) {
				return nil
			}
		}
		return fmt.Errorf("no pod of %s is unschedulable", wellknown.SchedulerDeployment)
	})
}

func (r *helmRelease) usesHostNetwork() bool {
	return r.getDeployment(wellknown.AdmissionDeployment).Spec.Template.Spec.HostNetwork
}

func TestUpgradesAndDeletionsOnFullNodeCompleteWithoutEviction(t *testing.T) {
	r := newRelease(t)
	r.startKubeScheduler()
	r.runHelmCommand("", "install", previousChart)
	r.waitForRollout(1)
	checkNoEviction := r.allocateAllNodeCPU()

	for _, tag := range []string{"one", "two"} {
		r.runHelmCommand("image: {tag: "+tag+"}", "upgrade", chartDirectory)
		r.waitForRollout(1)
		checkNoEviction("the upgrade to tag " + tag)
		assertEqual(t, "hostNetwork after the upgrade to tag "+tag, r.usesHostNetwork(), true)
	}
	r.runHelmCommand("", "rollback")
	r.waitForRollout(1)
	checkNoEviction("the rollback")

	requireNoError(t, r.Client.CoreV1().Pods(r.namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	r.waitForRollout(1)
	checkNoEviction("the deletion of Narwhal's pods")

	r.runHelmCommand("replicaCount: 2", "upgrade", chartDirectory)
	r.waitForUnschedulablePod()
	checkNoEviction("adding a replica")
}

func TestUpgradeThatAddsReplicaCreatesNoPreemptingPod(t *testing.T) {
	r := newRelease(t)
	r.startKubeScheduler()
	r.runHelmCommand("", "install", previousChart)
	r.waitForRollout(1)
	checkNoEviction := r.allocateAllNodeCPU()
	pods := must(r.Client.CoreV1().Pods(r.namespace).List(t.Context(), metav1.ListOptions{}))
	changes := must(r.Client.CoreV1().Pods(r.namespace).Watch(t.Context(), metav1.ListOptions{ResourceVersion: pods.ResourceVersion}))
	defer changes.Stop()

	r.runHelmCommand("replicaCount: 2", "upgrade", chartDirectory)
	r.waitForUnschedulablePod()
	checkNoEviction("the upgrade")
	for change := range changes.ResultChan() {
		if pod := change.Object.(*corev1.Pod); change.Type == watch.Added && pod.Labels["component"] == wellknown.SchedulerDeployment {
			assertEqual(t, "the first new pod's preemptionPolicy", *pod.Spec.PreemptionPolicy, corev1.PreemptNever)
			break
		}
	}

	r.runHelmCommand("", "rollback", "1")
	must(r.Client.SchedulingV1().PriorityClasses().Get(t.Context(), "narwhal-critical", metav1.GetOptions{}))
}

func TestUpgradeOnTwoFullNodesKeepsOneReplicaAvailable(t *testing.T) {
	r := newRelease(t)
	r.startKubeScheduler()
	r.addNode("second", corev1.Taint{Key: "gpu", Value: "yes", Effect: corev1.TaintEffectNoSchedule})
	r.runHelmCommand("", "install", chartDirectory)
	r.waitForRollout(1)
	const tolerations = "tolerations: &all [{key: gpu, operator: Exists}], admissionController: {tolerations: *all}"
	r.runHelmCommand("{"+tolerations+"}", "upgrade", chartDirectory)
	r.waitForRollout(2)
	checkNoEviction := r.allocateAllNodeCPU()

	deployments := r.Client.AppsV1().Deployments(r.namespace)
	clustertest.WaitUntil(t, func() error {
		for _, name := range deploymentNames {
			if count := r.getDeployment(name).Status.AvailableReplicas; count != 2 {
				return fmt.Errorf("%s has %d available replicas", name, count)
			}
		}
		return nil
	})
	changes := must(deployments.Watch(t.Context(), metav1.ListOptions{}))
	defer changes.Stop()
	r.runHelmCommand("{image: {tag: one}, "+tolerations+"}", "upgrade", chartDirectory)
	r.waitForRollout(2)
	checkNoEviction("the upgrade")
	finalVersions := map[string]string{}
	for _, name := range deploymentNames {
		finalVersions[name] = r.getDeployment(name).ResourceVersion
	}
	for len(finalVersions) > 0 {
		d := (<-changes.ResultChan()).Object.(*appsv1.Deployment)
		if d.Status.AvailableReplicas == 0 {
			t.Errorf("%s had no available replica at resourceVersion %s", d.Name, d.ResourceVersion)
		}
		if finalVersions[d.Name] == d.ResourceVersion {
			delete(finalVersions, d.Name)
		}
	}
}

// If the replica count and the pod template changed together, Kubernetes would scale the old
// ReplicaSet first and start a second pod of the old version.
func TestSecondReplicaIsAddedAfterOldVersionIsReplaced(t *testing.T) {
	for _, installedChart := range []string{yunikornChart, previousChart} {
		t.Run(installedChart, func(t *testing.T) {
			r := newRelease(t)
			r.startKubeScheduler()
			r.addNode("second")
			r.runHelmCommand("", "install", installedChart)
			r.waitForRollout(1)
			r.runHelmCommand("", "upgrade", chartDirectory)
			r.waitForRollout(1)
			assertEqual(t, "maxUnavailable of a single webhook",
				r.getDeployment(wellknown.AdmissionDeployment).Spec.Strategy.RollingUpdate.MaxUnavailable.IntValue(), 0)
			r.runHelmCommand("", "upgrade", chartDirectory)
			r.waitForRollout(2)
			assertEqual(t, "hostNetwork", r.usesHostNetwork(), true)
		})
	}
}

func TestProcessesWorkAfterUpgradeFromPreviousChart(t *testing.T) {
	r := newRelease(t)
	r.runHelmCommand(queueHelmValues, "install", previousChart)
	r.startAdmissionController().stop()
	caSecretData := r.getCASecretData()
	r.runHelmCommand("", "upgrade", chartDirectory, "--reuse-values")
	r.startAdmissionController()
	r.startScheduler()
	r.createPod("first", "limited", "1", "")
	assertEqual(t, "the pod's scheduler", r.waitForRunningPod("first").Spec.SchedulerName, wellknown.SchedulerName)
	assertEqual(t, "the CAs", r.getCASecretData(), caSecretData)
	assertEqual(t, "hostNetwork", r.usesHostNetwork(), true)
}
