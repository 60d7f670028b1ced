package scheduling

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	schedulingv1alpha3 "k8s.io/api/scheduling/v1alpha3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

func TestKubernetesPodGroupWorksWhenOnlyV1alpha3IsServed(t *testing.T) {
	f := newFixture(t, "{name: a}, {name: paid, resources: {guaranteed: {vcore: 1}}, properties: {preemption.delay: 1ms}}", "1")
	f.interceptRequest = func(request *http.Request, server http.RoundTripper) (*http.Response, error) {
		if strings.HasPrefix(request.URL.Path, "/apis/scheduling.k8s.io/v1beta1") {
			return &http.Response{StatusCode: http.StatusNotFound, Header: http.Header{}, Body: http.NoBody, Request: request}, nil
		}
		return server.RoundTrip(request)
	}
	clustertest.ApplyManifest(f, f.namespace, `{apiVersion: scheduling.k8s.io/v1alpha3, kind: PodGroup, metadata: {name: train},
  spec: {schedulingPolicy: {gang: {minCount: 2}}, disruptionMode: {all: {}}}}`)
	f.startScheduler().createPod("one", "", "1", nativeGroupMemberYAML)
	f.createPod("two", "", "1", nativeGroupMemberYAML)
	f.waitForPod("one", newPendingReasonPredicate(corev1.PodReasonUnschedulable, "gang of 2"))
	f.waitForGroupCondition(schedulingv1alpha3.PodGroupInitiallyScheduled, metav1.ConditionFalse, "Unschedulable")

	f.addNode("more", "1")
	f.waitForGroupCondition(schedulingv1alpha3.PodGroupInitiallyScheduled, metav1.ConditionTrue, "Scheduled")

	f.createPod("due", "root.paid", "1")
	f.waitForGroupCondition(schedulingv1alpha3.DisruptionTarget, metav1.ConditionTrue, "PreemptionByScheduler")
}
