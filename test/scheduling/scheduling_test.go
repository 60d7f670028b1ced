package scheduling

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

const (
	unlimitedQueues = "{name: a}"
	twoCoreQueues   = "{name: a, resources: {max: {vcore: 2}}}"
)

// newWriteCounter returns a counter of the scheduler's writes in f.namespace, excluding writes to its
// Lease and to ConfigMaps.
func (f *fixture) newWriteCounter() *atomic.Int64 {
	var writeCount atomic.Int64
	f.interceptRequest = func(request *http.Request, server http.RoundTripper) (*http.Response, error) {
		isInNamespace := strings.HasPrefix(request.URL.Path, "/api/v1/namespaces/"+f.namespace)
		if request.Method != http.MethodGet && isInNamespace && !isConfigMapWrite(request) {
			writeCount.Add(1)
		}
		return server.RoundTrip(request)
	}
	return &writeCount
}

func TestSchedulablePodCausesOneBindAndOneEvent(t *testing.T) {
	const pods = 200 // more than the limit on in-flight binds
	f := newFixture(t, unlimitedQueues, "100", "100")
	writeCount := f.newWriteCounter()
	for i := range pods {
		f.createPod(fmt.Sprint("p", i), "", "1")
	}
	f.startScheduler()
	for i := range pods {
		f.waitForEvent(fmt.Sprint("p", i), "Normal Scheduled", "in queue root.a")
	}
	if pod := f.waitForPod("p0", isBound); writeCount.Load() != 2*pods {
		t.Errorf("%d writes for %d pods, of which the first has %v", writeCount.Load(), pods, pod.Status.Conditions)
	}
	if queue := f.fetchBody("/ws/v1/partition/default/queue/root.a"); !strings.Contains(queue, `"vcore":200000`) {
		t.Errorf("the queue does not show its usage: %s", queue)
	}
}

func TestPendingReasonTracksBlockingConstraint(t *testing.T) {
	f := newFixture(t, twoCoreQueues+", {name: b}", "2").startScheduler()
	f.createPod("first", "", "2")
	f.waitForPod("first", isBound)
	f.createPod("second", "", "1")
	f.waitForPod("second", newPendingReasonPredicate("QueueLimit", "Queue root.a has too little cpu quota"))
	f.waitForEvent("second", "Normal Informational", "root.a")

	f.reloadQueues(unlimitedQueues + ", {name: b}")
	f.waitForPod("second", newPendingReasonPredicate(corev1.PodReasonUnschedulable, "0/1 nodes are available"))
	f.waitForEvent("second", "Normal PodUnschedulable", "cpu")

	f.addNode("more", "1")
	if c := findCondition(f.waitForPod("second", isBound), corev1.PodScheduled); c.Status != corev1.ConditionTrue {
		t.Errorf("a bound pod has %+v", c)
	}
}

func TestPodWaitsForVolumeClaimThenVolume(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "2").startScheduler()
	f.createPod("p", "", "1", "spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}")
	f.waitForEvent("p", "Warning FailedScheduling", `"data" not found`)
	clustertest.ApplyManifest(t, f.namespace, `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: late}
provisioner: example.com/late
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {storageClassName: late, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`)
	claims := f.client.CoreV1().PersistentVolumeClaims(f.namespace)
	clustertest.WaitUntil(t, func() error {
		claim := must(claims.Get(t.Context(), "data", metav1.GetOptions{}))
		if claim.Annotations["volume.kubernetes.io/selected-node"] != "node-0" {
			return fmt.Errorf("no node was chosen for the claim: %v", claim.Annotations)
		}
		return nil
	})
	f.createPod("plain", "", "1")
	f.waitForPod("plain", isBound)
	f.waitForPod("p", func(pod *corev1.Pod) bool { return !isBound(pod) })

	clustertest.ApplyManifest(t, f.namespace, `
apiVersion: v1
kind: PersistentVolume
metadata: {name: `+f.namespace+`}
spec: {storageClassName: late, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data}}`)
	must(claims.Patch(t.Context(), "data", types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"pv.kubernetes.io/bind-completed":"yes"}},"spec":{"volumeName":"`+f.namespace+`"}}`), metav1.PatchOptions{}))
	f.waitForPod("p", isBound)
}

func TestPodOfRejectedApplicationFails(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "2").startScheduler()
	f.createPod("p", "root.absent", "1")
	f.waitForPod("p", func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodFailed && pod.Status.Reason == "ApplicationRejected"
	})
	f.waitForEvent("p", "Warning ApplicationFailed", "root.absent")
	f.waitForEvent("p", "Warning TaskRejected", "root.absent")
}

func TestRejectedOrQuotaReducingReloadRecordsEventOnConfigMap(t *testing.T) {
	f := newFixture(t, twoCoreQueues, "8").startScheduler()
	f.reloadQueues("{name: a, resources: {max: {memory: 16GB}}}")
	f.waitForEvent(config.OverridesConfigMapName, "Warning QueuesRefused", "16GB")
	f.createPod("first", "", "2")
	f.waitForPod("first", isBound)
	f.createPod("second", "", "1")
	f.waitForPod("second", newPendingReasonPredicate("QueueLimit", "maximum 2"))

	f.reloadQueues("{name: a, resources: {max: {vcore: 500m}}}")
	f.waitForEvent(config.OverridesConfigMapName, "Warning QueuesShrunk", "root.a is over its new maximum by cpu=1500m")
}

func TestRestartChargesBoundPodsFirstAndRewritesNothing(t *testing.T) {
	f := newFixture(t, twoCoreQueues+", {name: b}", "8")
	f.createPod("a-waits", "", "1") // older than b-runs, and first by name
	f.createPod("b-runs", "", "2", "spec: {nodeName: node-0}")
	f.startScheduler()
	f.waitForEvent("a-waits", "Normal Informational", "2 used")
	f.stopScheduler()

	writeCount := f.newWriteCounter()
	f.startScheduler()
	f.createPod("later", "root.b", "1")
	f.waitForEvent("later", "Normal Scheduled", "")
	if writeCount.Load() != 2 {
		t.Errorf("%d writes, expected the two for the new pod", writeCount.Load())
	}
	f.deletePod("b-runs")
	f.waitForPod("a-waits", isBound)
}

func TestSchedulerStartsWithLowestValidSettings(t *testing.T) {
	f, stored := newFixture(t, unlimitedQueues, "1"), newQueueConfigMap(unlimitedQueues)
	stored.Data["kubernetes.burst"], stored.Data["service.volumeBindTimeout"] = "0", "0s"
	must(f.client.CoreV1().ConfigMaps(f.namespace).Update(t.Context(), stored, metav1.UpdateOptions{}))
	f.startScheduler().createPod("p", "", "1")
	f.waitForPod("p", isBound)
}

func TestUsageTracksInPlaceResize(t *testing.T) {
	f := newFixture(t, twoCoreQueues, "8").startScheduler()
	f.createPod("elastic", "", "1")
	f.waitForPod("elastic", isBound)
	f.resizePod("elastic", "2")
	f.createPod("next", "", "1")
	f.waitForPod("next", newPendingReasonPredicate("QueueLimit", "2 used"))
	f.resizePod("elastic", "500m")
	f.waitForPod("next", isBound)
}

func TestStartupFailureReturnsOneLineError(t *testing.T) {
	expectResult := func(t *testing.T, opts scheduler.Options, expected string) {
		t.Helper()
		err := scheduler.Run(t.Context(), opts)
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %q, expected one line with %q", err, expected)
		}
	}
	t.Run("missing permissions", func(t *testing.T) {
		f := newFixture(t, unlimitedQueues)
		f.grantPermissions(slices.DeleteFunc(f.listRequiredPermissions(), func(p clientconfig.Permission) bool {
			return p.Resource == "pods" && p.Subresource == "binding" || p.Resource == "nodes" && p.Verb == "watch"
		}))
		expectResult(t, f.newOptions(), "may not watch nodes, create pods/binding:")
	})
	t.Run("invalid queue file, and no good one saved", func(t *testing.T) {
		f := newFixture(t, "{name: a, maxapplications: many}")
		f.grantPermissions(f.listRequiredPermissions())
		expectResult(t, f.newOptions(), "yunikorn-configs, queues.yaml, line 5")
	})
	t.Run("unreachable server", func(t *testing.T) {
		opts, closed := newFixture(t, unlimitedQueues).newOptions(), clustertest.ListenOnLoopback(t)
		opts.ClientConfig.Host = "https://" + closed.Addr().String()
		_ = closed.Close()
		expectResult(t, opts, "cannot reach the API server at "+opts.ClientConfig.Host)
	})
}
