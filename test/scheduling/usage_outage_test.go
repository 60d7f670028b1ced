package scheduling

import (
	"bytes"
	"encoding/json"
	"math"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/cli"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
)

func (f *fixture) updatePodStatus(name string, update func(*corev1.PodStatus)) {
	f.Helper()
	f.requireNoError(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		pod := must(f.podClient.Get(f.Context(), name, metav1.GetOptions{}))
		update(&pod.Status)
		_, err := f.podClient.UpdateStatus(f.Context(), pod, metav1.UpdateOptions{})
		return err
	}))
}

// setPodSucceededAt writes the status that a kubelet reports when the container exits with code 0
// at finishedAt.
func (f *fixture) setPodSucceededAt(name string, finishedAt time.Time) {
	f.updatePodStatus(name, func(status *corev1.PodStatus) {
		status.Phase = corev1.PodSucceeded
		status.ContainerStatuses = []corev1.ContainerStatus{{
			Name: "main", State: corev1.ContainerState{
				Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(finishedAt)},
			},
		}}
	})
}

func (f *fixture) fetchUsageByQueue() map[string]apiv1.UsageTotals {
	var report apiv1.UsageReport
	f.requireNoError(json.Unmarshal([]byte(f.runUsageCommand("-o", "json")), &report))
	byQueue := map[string]apiv1.UsageTotals{}
	for _, item := range report.Items {
		byQueue[item.Name] = item.UsageTotals
	}
	return byQueue
}

func TestPodTerminatedDuringOutageIsChargedUntilTermination(t *testing.T) {
	f := newFixture(t, "{name: a}, {name: b}", "8").startScheduler()
	f.waitForPod(f.createPod("early", "root.b", "1").Name, isBound)
	f.setPodSucceededAt("early", time.Now())
	beforeBind := time.Now()
	f.waitForPod(f.createPod("job", "root.a", "2").Name, isBound)
	afterBind := time.Now()
	f.stopScheduler()

	// Pod times have a resolution of one second.
	finishedAt := time.Now().Truncate(time.Second).Add(3 * time.Second)
	<-time.After(time.Until(finishedAt))
	f.setPodSucceededAt("job", finishedAt)
	first := f.startScheduler().fetchUsageByQueue()
	seconds := first["root.a"].UsedHours[resource.CPU] * time.Hour.Seconds() / 2
	minSeconds, maxSeconds := finishedAt.Sub(afterBind).Seconds()-1.01, finishedAt.Sub(beforeBind).Seconds()+0.01
	if seconds < minSeconds || seconds > maxSeconds {
		t.Errorf("the pod is charged for %.2f s, expected %.2f to %.2f", seconds, minSeconds, maxSeconds)
	}
	f.stopScheduler()

	for queue, second := range f.startScheduler().fetchUsageByQueue() {
		if math.Abs(second.UsedHours[resource.CPU]-first[queue].UsedHours[resource.CPU]) > 1e-5 || second.StartedPodCount != 1 {
			t.Errorf("%s has %+v after another restart, expected %+v with one start", queue, second, first[queue])
		}
	}
}

func TestEvictionByOtherSchedulerIsExplainedAndCounted(t *testing.T) {
	const message = "default-scheduler: preempting to accommodate a higher priority pod"
	f := newFixture(t, unlimitedQueues, "8")
	leader, explanationPath := f.startReplica(), "/api/v1/namespaces/"+f.namespace+"/pods/victim/why"
	victim := f.waitForPod(f.createPod("victim", "", "2", "metadata: {finalizers: [test/hold]}").Name, isBound)
	f.updatePodStatus("victim", func(status *corev1.PodStatus) {
		status.Conditions = append(status.Conditions, corev1.PodCondition{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: corev1.PodReasonPreemptionByScheduler, Message: message,
		})
	})
	f.requireNoError(f.podClient.Delete(t.Context(), "victim", metav1.DeleteOptions{}))
	must(f.client.EventsV1().Events(f.namespace).Create(t.Context(), &eventsv1.Event{
		Name: "victim.preempted", EventTime: metav1.NowMicro(), Type: corev1.EventTypeNormal,
		Regarding:           corev1.ObjectReference{Kind: "Pod", Namespace: f.namespace, Name: victim.Name, UID: victim.UID},
		ReportingController: "default-scheduler", ReportingInstance: "default-scheduler-0",
		Action: "Preempting", Reason: "Preempted", Note: "Preempted by pod 1234 on node node-0",
	}, metav1.CreateOptions{}))
	leader.waitForResponse(explanationPath, "", http.StatusOK, "has been evicted and is leaving node node-0. "+message)

	f.setPodSucceededAt("victim", time.Now()) // the container exits with code 0 on SIGTERM
	must(f.podClient.Patch(t.Context(), "victim", types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{}))
	if err := f.podClient.Delete(t.Context(), "victim", *metav1.NewDeleteOptions(0)); !apierrors.IsNotFound(err) {
		f.requireNoError(err)
	}
	leader.waitForResponse(explanationPath, "", http.StatusOK, "was evicted from node node-0. "+message)
	if totals := f.fetchUsageByQueue()["root.a"]; totals.EvictedPodCount != 1 || totals.HoursLostToEvictions[resource.CPU] <= 0 {
		t.Errorf("the usage is %+v, expected one eviction with lost hours", totals)
	}

	// The next leader has no record of the pod, but the Event remains.
	leader.stop()
	f.startReplica().waitForResponse(explanationPath, "", http.StatusNotFound, "")
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	f.requireNoError(controlplane.WriteKubeconfig(kubeconfig, clustertest.SharedCluster(t).Config()))
	var out bytes.Buffer
	root := &cobra.Command{}
	root.AddCommand(cli.NewCommands()...)
	root.SetOut(&out)
	root.SetArgs([]string{
		"why", "victim", "-n", f.namespace, "-o", "json",
		"--server", f.url, "--kubeconfig", kubeconfig, "--scheduler-namespace", f.namespace,
	})
	err := root.ExecuteContext(t.Context())
	if err != nil || !strings.Contains(out.String(), "evicted by default-scheduler. Preempted by pod 1234") {
		t.Errorf("narwhal why returned %v and printed %s", err, &out)
	}
}
