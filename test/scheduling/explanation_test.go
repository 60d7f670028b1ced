package scheduling

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/server/auth"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

func (f *fixture) waitForAPIResponse(route string, texts ...string) {
	f.Helper()
	clustertest.WaitUntil(f, func() error {
		body := f.fetchBody(apiv1.PathPrefix + route)
		for _, text := range texts {
			if !strings.Contains(body, text) {
				return fmt.Errorf("%s has no %s: %s", route, text, body)
			}
		}
		return nil
	})
}

func TestExplanationsCoverSchedulingGatesTaintsTerminationsRecommendationsAndOutages(t *testing.T) {
	const queues = `{name: a, resources: {max: {vcore: %d}}}, {name: owner, resources: {guaranteed: {vcore: 8}}, properties: {preemption.delay: 1s}}`
	f := newFixture(t, fmt.Sprintf(queues, 2), "4", "4")
	var isDisconnected atomic.Bool
	f.interceptRequest = func(request *http.Request, server http.RoundTripper) (*http.Response, error) {
		if isDisconnected.Load() {
			return nil, errors.New("disconnected")
		}
		return server.RoundTrip(request)
	}
	unreachableNode := must(f.client.CoreV1().Nodes().Get(t.Context(), "node-1", metav1.GetOptions{}))
	unreachableNode.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule}}
	must(f.client.CoreV1().Nodes().Update(t.Context(), unreachableNode, metav1.UpdateOptions{}))
	f.startScheduler()
	explanationPath := func(pod string) string { return "namespaces/" + f.namespace + "/pods/" + pod + "/why" }

	f.createPod("gated", "", "1", "spec: {schedulingGates: [{name: example.com/budget}]}")
	f.waitForAPIResponse("overview", `"ailing":1`, `"vcore":4000},"unsuccessful"`, `"cause":"SchedulingGated"`)
	f.deletePod("gated")
	f.waitForAPIResponse("overview", `"waiting":0`)

	for _, member := range []string{"ring-0", "ring-1"} {
		f.createPod(member, "root.owner", "3",
			`metadata: {labels: {applicationId: ring}, annotations: {scheduling.narwhal/min-members: "2", Y/schedulingPolicyParameters: gangSchedulingStyle=Hard}}`)
	}
	f.waitForAPIResponse("application?id=ring", `"deadline"`, `"members":2`)
	response := must(http.Post(f.url+apiv1.PathPrefix+"plan", "application/yaml",
		strings.NewReader(newQueueConfigMap(fmt.Sprintf(queues, 1)).Data["queues.yaml"])))
	var plan apiv1.Plan
	f.requireNoError(errors.Join(json.NewDecoder(response.Body).Decode(&plan), response.Body.Close()))
	if plan.Failures.TotalCount != 2 || plan.Failures.Items[0].AfterSeconds < 600 {
		t.Errorf("the plan omits a Hard gang's timeout: %+v", plan)
	}
	f.deletePod("ring-0")
	f.deletePod("ring-1")

	f.createPod("crash", "", "1")
	failedPod := f.waitForPod("crash", isBound)
	failedPod.Status.Phase, failedPod.ResourceVersion = corev1.PodFailed, ""
	must(f.podClient.UpdateStatus(t.Context(), failedPod, metav1.UpdateOptions{}))
	f.waitForAPIResponse("application?id=crash", `"outcomes":{"Failed":1}`, `"unsuccessful":true`)

	f.createPod("wide", "", "3", "spec: {terminationGracePeriodSeconds: 0}")
	f.waitForAPIResponse(explanationPath("wide"), "from 2 to 3.", `"starts":true`)
	f.reloadQueues(fmt.Sprintf(queues, 3))
	f.waitForPod("wide", isBound)
	f.createPod("preemptor", "root.owner", "4")
	f.waitForPod("preemptor", isBound)
	f.waitForAPIResponse(explanationPath("wide"), "was evicted from node node-0. Preempted by pod "+f.namespace+"/preemptor")

	config := clustertest.SharedCluster(t).UserConfig(f.namespace)
	config.Wrap(func(server http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(request *http.Request) (*http.Response, error) { return f.interceptRequest(request, server) })
	})
	authListener := clustertest.ListenOnLoopback(t)
	serveAPI(t, authListener, must(auth.NewAuthorizer(config, f.namespace, slog.New(slog.DiscardHandler))))
	isDisconnected.Store(true)
	defer isDisconnected.Store(false)
	f.requireNoError(checkResponse(http.DefaultClient, "GET", "http://"+authListener.Addr().String()+"/ws/v1/clusters",
		f.createReaderToken(f.namespace), http.StatusServiceUnavailable, "whose token"))
	f.waitForAPIResponse(explanationPath("preemptor"), "has not heard from the cluster")
}
