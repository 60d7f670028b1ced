package scheduling

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

const (
	nativeGroupMemberYAML  = "spec: {schedulingGroup: {podGroupName: train}}"
	volcanoGroupMemberYAML = "metadata: {labels: {queue: ''}, annotations: {scheduling.k8s.io/group-name: train}}"
	reasonWaitingForGang   = string(model.CauseWaitingForGang)
)

var volcanoVersion = schema.GroupVersion{Group: "scheduling.volcano.sh", Version: "v1beta1"}

func (f *fixture) applyNativePodGroup(spec string) {
	clustertest.ApplyManifest(f, f.namespace,
		"{apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, metadata: {name: train}, spec: "+spec+"}")
}

func (f *fixture) waitForGroupCondition(kind string, status metav1.ConditionStatus, reason string) {
	f.Helper()
	clustertest.WaitUntil(f, func() error {
		conditions := must(f.client.SchedulingV1beta1().PodGroups(f.namespace).Get(f.Context(),
			"train", metav1.GetOptions{})).Status.Conditions
		if c := meta.FindStatusCondition(conditions, kind); c == nil || c.Status != status || c.Reason != reason {
			return fmt.Errorf("the group has %+v", conditions)
		}
		return nil
	})
}

func (f *fixture) applyVolcanoPodGroup(name, spec string) {
	f.requireNoError(clustertest.SharedCluster(f).InstallStubCRD(f.Context(), volcanoVersion.WithKind("PodGroup")))
	clustertest.ApplyManifest(f, f.namespace,
		"{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: "+name+"}, spec: "+spec+"}")
}

func (f *fixture) fetchGroupPhase(name string) string {
	client := must(dynamic.NewForConfig(clustertest.SharedCluster(f).Config()))
	groups := client.Resource(volcanoVersion.WithResource("podgroups")).Namespace(f.namespace)
	phase, _, _ := unstructured.NestedString(must(groups.Get(f.Context(), name, metav1.GetOptions{})).Object, "status", "phase")
	return phase
}

func (f *fixture) waitForGroupPhase(name, expected string) {
	f.Helper()
	clustertest.WaitUntil(f, func() error {
		if phase := f.fetchGroupPhase(name); phase != expected {
			return fmt.Errorf("the phase of %s is %q, expected %s", name, phase, expected)
		}
		return nil
	})
}

func (f *fixture) setPodSucceeded(name string) {
	must(f.podClient.Patch(f.Context(), name, types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status"))
}

func TestKubernetesPodGroupIsScheduledAndEvictedAtomically(t *testing.T) {
	const queues = "{name: a}, {name: paid, resources: {guaranteed: {vcore: 1}}, properties: {preemption.delay: 1ms}}"
	f := newFixture(t, queues, "1").startScheduler()
	f.createPod("one", "", "1", nativeGroupMemberYAML)
	f.waitForPod("one", newPendingReasonPredicate(reasonWaitingForGang, "Kubernetes PodGroup train, which does not exist"))
	if response := f.fetchBody("/api/v1/namespaces/" + f.namespace + "/pods/one/why"); !strings.Contains(response, "Create the PodGroup") {
		t.Errorf("unexpected explanation: %s", response)
	}
	f.applyNativePodGroup("{schedulingPolicy: {gang: {minCount: 2}}, disruptionMode: {all: {}}}")
	f.createPod("two", "", "1", nativeGroupMemberYAML)
	f.waitForPod("one", newPendingReasonPredicate(corev1.PodReasonUnschedulable, "gang of 2"))
	f.waitForGroupCondition(schedulingv1beta1.PodGroupInitiallyScheduled, metav1.ConditionFalse, "Unschedulable")

	f.addNode("more", "1")
	f.waitForGroupCondition(schedulingv1beta1.PodGroupInitiallyScheduled, metav1.ConditionTrue, "Scheduled")
	f.waitForPlaceholders(0)

	f.createPod("due", "root.paid", "1")
	for _, name := range []string{"one", "two"} {
		f.waitForPod(name, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	}
	f.waitForGroupCondition(schedulingv1beta1.DisruptionTarget, metav1.ConditionTrue, "PreemptionByScheduler")
	f.waitForGroupCondition(schedulingv1beta1.PodGroupInitiallyScheduled, metav1.ConditionTrue, "Scheduled")
}

func TestVolcanoPodGroupPhasesAndSucceededCountPersistAcrossRestart(t *testing.T) {
	f := newFixture(t, "{name: a}, {name: lab}", "3")
	var writeCount atomic.Int32
	f.interceptRequest = func(request *http.Request, server http.RoundTripper) (*http.Response, error) {
		response, err := server.RoundTrip(request)
		isGroupPatch := request.Method == http.MethodPatch && strings.HasSuffix(request.URL.Path, f.namespace+"/podgroups/train")
		if err == nil && response.StatusCode == http.StatusOK && isGroupPatch {
			writeCount.Add(1)
		}
		return response, err
	}
	f.applyVolcanoPodGroup("train", "{minMember: 4, queue: lab}")
	f.startScheduler().waitForGroupPhase("train", "Inqueue")

	members := []string{"one", "two", "three"}
	for _, name := range members {
		f.createPod(name, "", "1", volcanoGroupMemberYAML,
			"metadata: {labels: {volcano.sh/task-spec: worker}, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: '1', controller: true}]}")
	}
	f.waitForPod("one", newPendingReasonPredicate(reasonWaitingForGang, ""))
	f.applyVolcanoPodGroup("train", "{minMember: 3, queue: lab, minTaskMember: {worker: 2}}")
	f.waitForGroupPhase("train", "Running")
	response := f.fetchBody("/api/v1/namespaces/" + f.namespace + "/pods/one/why")
	if !strings.Contains(response, "root.lab") || !strings.Contains(response, "Volcano PodGroup train") {
		t.Errorf("unexpected explanation: %s", response)
	}

	f.setPodSucceeded("one")
	f.setPodSucceeded("two")
	f.deletePod("three")
	f.waitForGroupPhase("train", "Completed")
	f.stopScheduler()
	f.startScheduler().createPod("retry", "", "1", volcanoGroupMemberYAML,
		"metadata: {labels: {volcano.sh/task-spec: worker}, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: '1', controller: true}]}")
	f.waitForPod("retry", isBound)
	f.waitForGroupPhase("train", "Running")
	if n := writeCount.Load(); n > 5 { // the phase may be Inqueue before it returns to Running
		t.Errorf("%d writes for at most five changes", n)
	}
}

func TestVolcanoPodGroupOfOtherSchedulerGetsNoStatus(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "1")
	must(f.client.CoreV1().Namespaces().Patch(t.Context(), f.namespace, types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"yunikorn.apache.org/namespace.enableYuniKorn":"false"}}}`), metav1.PatchOptions{}))
	for _, name := range []string{"empty", "train", "ours"} {
		f.applyVolcanoPodGroup(name, "{minMember: 1}")
	}
	f.createPod("theirs", "", "1", volcanoGroupMemberYAML, "spec: {schedulerName: volcano}")
	f.startScheduler().createPod("p", "", "1", "metadata: {annotations: {scheduling.k8s.io/group-name: ours}}")
	f.waitForGroupPhase("ours", "Running")
	if phases := f.fetchGroupPhase("empty") + f.fetchGroupPhase("train"); phases != "" {
		t.Errorf("the other groups have the phases %q", phases)
	}
}

func TestPodsReactToCRDCreationAndDeletion(t *testing.T) {
	const member = "metadata: {labels: {scheduling.x-k8s.io/pod-group: %s}}"
	f := newFixture(t, unlimitedQueues, "4").startScheduler()
	f.createPod("before", "", "1", fmt.Sprintf(member, "early"))
	f.waitForPod("before", isBound)
	f.waitForEvent("before", "Warning AnnotationIgnored", "does not serve that kind")

	f.requireNoError(clustertest.SharedCluster(t).InstallStubCRD(t.Context(), schema.GroupVersionKind{
		Group: "scheduling.x-k8s.io", Version: "v1alpha1", Kind: "PodGroup",
	}))
	clustertest.ApplyManifest(t, f.namespace,
		"{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: train}, spec: {minMember: many}}")
	f.createPod("during", "", "1", fmt.Sprintf(member, "train"))
	f.waitForPod("during", newPendingReasonPredicate(reasonWaitingForGang, "coscheduling PodGroup train: spec.minMember"))

	const crdPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/podgroups.scheduling.x-k8s.io"
	f.requireNoError(f.client.Discovery().RESTClient().Delete().AbsPath(crdPath).Do(t.Context()).Error())
	f.waitForPod("during", isBound)
}

func TestPodsOfUnreadablePodGroupKindDoNotBlockOthers(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "2")
	f.applyNativePodGroup("{schedulingPolicy: {basic: {}}}")
	f.startSchedulerWithPermissions(slices.DeleteFunc(f.listRequiredPermissions(), func(p clientconfig.Permission) bool {
		return slices.Contains(scheduler.PodGroupPermissions(), p)
	}))
	f.createPod("member", "", "1", nativeGroupMemberYAML)
	f.createPod("other", "", "1")
	f.waitForPod("other", isBound)
	f.waitForPod("member", newPendingReasonPredicate(reasonWaitingForGang, "forbidden"))
	f.grantPermissions(scheduler.PodGroupPermissions())
	f.waitForPod("member", isBound)
}
