//go:build slow

package scheduling

import (
	"context"
	"flag"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
	"github.com/narwhal-scheduler/narwhal/internal/logging"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/external"
	"github.com/narwhal-scheduler/narwhal/internal/webhook"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

var kubernetesVersions = flag.String("kubernetes", "1.29.4",
	"comma-separated Kubernetes versions for TestEndToEnd, besides the embedded one")

const admissionService = "yunikorn-admission-controller-service"

func TestUnsupportedServerVersionFailsWithOneLineError(t *testing.T) {
	err := scheduler.Run(t.Context(), newSchedulerOptions(t, external.Start(t, "1.21.2").Config(), "default"))
	if err == nil || !strings.Contains(err.Error(), "v1.21.2, which is too old: upgrade to 1.24") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %q", err)
	}
}

func TestEndToEnd(t *testing.T) {
	t.Run("embedded", func(t *testing.T) {
		c, namespace := clustertest.SharedCluster(t), clustertest.CreateNamespace(t)
		runEndToEnd(t, c.Config(), namespace, func(address net.Addr) error {
			return c.RouteService(t.Context(), controlplane.ServicePort{Namespace: namespace, Name: admissionService, Port: 443}, address)
		})
	})
	for release := range strings.SplitSeq(*kubernetesVersions, ",") {
		t.Run(release, func(t *testing.T) {
			c := external.Start(t, release)
			runEndToEnd(t, c.Config(), "default", func(address net.Addr) error {
				return c.RouteService(t.Context(), "default", admissionService, 443, address)
			})
		})
	}
}

func newSchedulerOptions(t *testing.T, admin *rest.Config, namespace string) scheduler.Options {
	return scheduler.Options{
		ClientConfig: admin,
		Namespace:    namespace,
		LogRegistry:  logging.New(t.Output()),
		Listener:     clustertest.ListenOnLoopback(t),
		UIListener:   clustertest.ListenOnLoopback(t),
	}
}

// runInBackground runs a server until stop is called or the test ends.
func runInBackground(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

// runEndToEnd tests two queues that share a cluster, including admission, gangs, preemption,
// volumes and a failover. route routes the webhook's Service to a local address.
func runEndToEnd(t *testing.T, admin *rest.Config, namespace string, route func(net.Addr) error) {
	client, ctx := must(kubernetes.NewForConfig(admin)), context.WithoutCancel(t.Context())
	f := &fixture{T: t, client: client, namespace: namespace, podClient: client.CoreV1().Pods(namespace)}
	t.Cleanup(func() {
		hooks := client.AdmissionregistrationV1()
		f.requireNoError(client.CoreV1().Nodes().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
		f.requireNoError(hooks.MutatingWebhookConfigurations().Delete(ctx, registration.MutatingHook.ConfigurationName, metav1.DeleteOptions{}))
		f.requireNoError(hooks.ValidatingWebhookConfigurations().Delete(ctx,
			registration.ValidatingHook.ConfigurationName, metav1.DeleteOptions{}))
	})
	waitForPod := func(name string, predicate func(*corev1.Pod) bool) {
		t.Helper()
		clustertest.WaitUntil(t, func() error {
			pod, err := f.podClient.Get(ctx, name, metav1.GetOptions{})
			if err == nil && !predicate(pod) {
				err = fmt.Errorf("pod %s is on node %q with conditions %+v", name, pod.Spec.NodeName, pod.Status.Conditions)
			}
			return err
		})
	}

	must(client.CoreV1().ConfigMaps(namespace).Create(ctx, newQueueConfigMap(
		"{name: a, resources: {guaranteed: {vcore: 4}}, properties: {preemption.delay: 1ms}}, {name: b, resources: {max: {vcore: 1}}}"), metav1.CreateOptions{}))
	applier := must(manifest.NewApplier(admin))
	for _, object := range must(manifest.ReadObjects(t.Name(), strings.NewReader(`
{apiVersion: v1, kind: Secret, metadata: {name: admission-controller-secrets}}
---
{apiVersion: v1, kind: Service, metadata: {name: `+admissionService+`}, spec: {ports: [{port: 443}]}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: main-job}, provisioner: example.com/late, volumeBindingMode: WaitForFirstConsumer}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
 spec: {storageClassName: main-job, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`))) {
		object.SetNamespace(namespace)
		must(applier.Apply(ctx, object))
	}
	f.addNode("node-0", "4")
	f.addGPUs("node-0")
	webhookOptions := webhook.Options{
		DisablePolicies: true,
		RESTConfig:      admin,
		Namespace:       namespace,
		Listener:        clustertest.ListenOnLoopback(t),
		LogRegistry:     logging.New(t.Output()),
		KeyBits:         2048,
	}
	f.requireNoError(route(webhookOptions.Listener.Addr()))
	runInBackground(t, func(ctx context.Context) error { return webhook.Run(ctx, webhookOptions) })
	startReplica := func() (stop func()) {
		// Admission accepts placeholders only from a ServiceAccount of the install namespace.
		account := rest.CopyConfig(admin)
		account.Impersonate = rest.ImpersonationConfig{
			UserName: "system:serviceaccount:" + namespace + ":yunikorn-admin", Groups: []string{"system:masters"},
		}
		opts := newSchedulerOptions(t, account, namespace)
		return runInBackground(t, func(ctx context.Context) error { return scheduler.Run(ctx, opts) })
	}
	stopLeader := startReplica()

	// Retry until the API server calls the webhook. Before that, the pod keeps the default
	// schedulerName.
	clustertest.WaitUntil(t, func() error {
		pod := f.createPod("borrower", "root.b", "1", "spec: {schedulerName: default-scheduler}")
		if pod.Spec.SchedulerName == corev1.DefaultSchedulerName {
			f.deletePod("borrower")
			return fmt.Errorf("pod %s was not sent to Narwhal", pod.Name)
		}
		return nil
	})
	f.waitForEvent("borrower", "Normal Scheduled", "root.b")
	startReplica()
	f.createPod("over-quota", "root.b", "1")
	waitForPod("over-quota", newPendingReasonPredicate("QueueLimit", "root.b"))
	f.createPod("driver", "", "1", sparkDriverYAML)
	waitForPod("driver", isBound)
	f.waitForPlaceholders(2)

	stopLeader()
	for _, name := range []string{"executor-0", "executor-1"} {
		f.createPod(name, "", "1", sparkExecutorYAML)
		waitForPod(name, isBound)
	}
	f.waitForPlaceholders(0)

	f.createPod("owner", "", "1")
	waitForPod("borrower", func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil && findCondition(pod, corev1.DisruptionTarget).Status == corev1.ConditionTrue
	})
	f.deletePod("borrower")
	waitForPod("owner", isBound)
	waitForPod("over-quota", newPendingReasonPredicate(corev1.PodReasonUnschedulable, "cpu"))

	f.addNode("node-1", "2")
	waitForPod("over-quota", isBound)
	f.createPod("stateful", "", "1", "spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}")
	claims := client.CoreV1().PersistentVolumeClaims(namespace)
	clustertest.WaitUntil(t, func() error {
		claim := must(claims.Get(ctx, "data", metav1.GetOptions{}))
		if claim.Annotations["volume.kubernetes.io/selected-node"] != "node-1" {
			return fmt.Errorf("the claim has %v", claim.Annotations)
		}
		return nil
	})
	must(applier.Apply(ctx, must(manifest.ReadObjects(t.Name(), strings.NewReader(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: `+namespace+`},
 spec: {storageClassName: main-job, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data}}}`)))[0]))
	must(claims.Patch(ctx, "data", types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"pv.kubernetes.io/bind-completed":"yes"}},"spec":{"volumeName":"`+namespace+`"}}`), metav1.PatchOptions{}))
	waitForPod("stateful", isBound)
}
