package dispatcher_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
	"github.com/narwhal-scheduler/narwhal/internal/kube/dispatcher"
)

// fixture runs a Dispatcher in virtual time, against a fake server with a latency of 10 ms and
// caches that only the test updates. The effect of the requests on a real API server is tested in
// test/scheduling.
type fixture struct {
	*dispatcher.Dispatcher
	pods, nodes cache.Indexer
	preBinder   dispatcher.PreBinder

	mu               sync.Mutex
	requests         []recordedRequest
	selectStatusCode func(recordedRequest) int // zero simulates a lost response
}

// recordedRequest is a request that the fake server received. kind is "get" for a GET, or else the
// last path segment: binding, status, events or a pod name.
type recordedRequest struct{ kind, body string }

func (f *fixture) RoundTrip(request *http.Request) (*http.Response, error) {
	recorded := recordedRequest{kind: path.Base(request.URL.Path)}
	if request.Method == http.MethodGet {
		recorded.kind = "get"
	} else {
		body, _ := io.ReadAll(request.Body)
		recorded.body = string(body)
	}
	f.mu.Lock()
	f.requests = append(f.requests, recorded)
	code := f.selectStatusCode(recorded)
	f.mu.Unlock()
	time.Sleep(10 * time.Millisecond)
	if code == 0 {
		return nil, errors.New("no response")
	}
	pod, _ := json.Marshal(newPod(path.Base(request.URL.Path), "written"))
	return &http.Response{
		StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(pod)),
	}, nil
}

func (*fixture) ObserveEviction(string) {}
func (*fixture) ObserveBindError()      {}

func newPod(name, version string) *corev1.Pod {
	return &corev1.Pod{
		APIVersion: "v1", Kind: "Pod",
		Namespace: "ns", Name: name, UID: types.UID(name), ResourceVersion: version,
	}
}

func runWithFixture(t *testing.T, qps int, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{
			pods: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil), nodes: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil),
			selectStatusCode: func(recordedRequest) int { return http.StatusOK },
		}
		_ = f.nodes.Add(&corev1.Node{Name: "node"})
		var err error
		f.Dispatcher, err = dispatcher.New(dispatcher.Options{
			RESTConfig: &rest.Config{Host: "http://127.0.0.1", Transport: f},
			PodLister:  corelisters.NewPodLister(f.pods), NodeLister: corelisters.NewNodeLister(f.nodes),
			CommitClaims: func(model.UID) dispatcher.PreBinder { return f.preBinder }, Updates: eventloop.NewUpdateQueue(), Metrics: f,
			Settings: config.Settings{Kubernetes: config.KubernetesSettings{QPS: qps, Burst: 1}}, Log: slog.New(slog.DiscardHandler),
		})
		if err != nil {
			t.Fatal(err)
		}
		var running sync.WaitGroup
		running.Go(func() { f.Run(t.Context()) })
		t.Cleanup(running.Wait)
		test(f)
	})
}

func (f *fixture) addPod(pod *corev1.Pod) model.PodRef {
	_ = f.pods.Add(pod)
	return model.PodRef{UID: model.UID(pod.UID), Namespace: pod.Namespace, Name: pod.Name}
}

func (f *fixture) bindPods(podCount int) {
	for i := range podCount {
		f.Dispatch([]model.Decision{model.BindPod{Pod: f.addPod(newPod(fmt.Sprint("p", i), "1")), Node: "node"}})
	}
}

// setResponseCode makes the server respond with code to requests of the given kind, and with 200
// to all others.
func (f *fixture) setResponseCode(kind string, code int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.selectStatusCode = func(recorded recordedRequest) int {
		if recorded.kind == kind {
			return code
		}
		return http.StatusOK
	}
}

// countRequests returns the number of requests of the given kind whose body contains text.
func (f *fixture) countRequests(kind, text string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(f.requests), func(recorded recordedRequest) bool {
		return recorded.kind != kind || !strings.Contains(recorded.body, text)
	}))
}

func TestEventsYieldToBindsWithoutStarvationOrLoss(t *testing.T) {
	runWithFixture(t, 1000, func(f *fixture) {
		f.bindPods(5000)
		time.Sleep(4 * time.Second)
		binds, events := f.countRequests("binding", ""), f.countRequests("events", "")
		if binds < 3800 || binds+events > 4001 || events < 20 {
			t.Errorf("%d binds and %d Events in 4 s at 1,000 a second", binds, events)
		}
		time.Sleep(7 * time.Second)
		if binds, events := f.countRequests("binding", ""), f.countRequests("events", "Scheduled"); binds != 5000 || events != 5000 {
			t.Errorf("%d binds and %d Events in the end", binds, events)
		}
	})
}

func TestBindPrecedesQueuedEventsAtLowRateLimit(t *testing.T) {
	runWithFixture(t, 2, func(f *fixture) {
		for range 100 {
			f.RecordEvent(model.RecordEvent{Pod: model.PodRef{Namespace: "ns", Name: "p"}})
		}
		time.Sleep(time.Second)
		f.bindPods(1)
		time.Sleep(1100 * time.Millisecond)
		if f.countRequests("binding", "") != 1 {
			t.Error("the bind waits behind more than one Event")
		}
	})
}

func TestOutageExhaustsAvailableBindsWithoutLosingBinds(t *testing.T) {
	runWithFixture(t, 1000, func(f *fixture) {
		availableBinds := f.AvailableBinds()
		f.setResponseCode("binding", http.StatusServiceUnavailable)
		f.bindPods(availableBinds)
		time.Sleep(time.Minute)
		if f.AvailableBinds() != 0 || f.countRequests("events", "") != 0 {
			t.Errorf("%d available binds and %d Events during the outage, expected none", f.AvailableBinds(), f.countRequests("events", ""))
		}
		f.setResponseCode("binding", http.StatusCreated)
		time.Sleep(10 * time.Second)
		if f.AvailableBinds() != availableBinds || f.countRequests("events", "Scheduled") != availableBinds {
			t.Errorf("%d available binds and %d Events after the outage", f.AvailableBinds(), f.countRequests("events", "Scheduled"))
		}
	})
}

func TestBindFailsOnlyAfterLostRequestTimesOut(t *testing.T) {
	runWithFixture(t, 1000, func(f *fixture) {
		f.setResponseCode("binding", 0)
		f.bindPods(1)
		time.Sleep(20 * time.Millisecond)
		f.setResponseCode("binding", http.StatusForbidden)
		time.Sleep(14 * time.Second)
		if f.countRequests("events", "") != 0 {
			t.Error("the bind failed while its outcome was unknown")
		}
		time.Sleep(10 * time.Second)
		if f.countRequests("events", "PodBindFailure") != 1 {
			t.Error("expected one PodBindFailure Event after the request timeout")
		}
	})
}

type slowPreBinder struct{ abortSignal chan struct{} }

func (slowPreBinder) PreBind(context.Context) error { time.Sleep(time.Minute); return nil }
func (v slowPreBinder) Abort(context.Context)       { v.abortSignal <- struct{}{} }

func TestSlowPreBindDoesNotBlockOtherPodsAndAbortsOnNodeRemoval(t *testing.T) {
	runWithFixture(t, 1000, func(f *fixture) {
		availableBinds, volumes := f.AvailableBinds(), slowPreBinder{make(chan struct{}, 200)}
		f.preBinder = volumes
		f.bindPods(200)
		f.preBinder = nil
		f.Dispatch([]model.Decision{model.BindPod{Pod: f.addPod(newPod("plain", "1")), Node: "node"}})
		time.Sleep(time.Second)
		if f.AvailableBinds() != availableBinds || f.countRequests("binding", "plain") != 1 {
			t.Errorf("%d available binds and %d binds", f.AvailableBinds(), f.countRequests("binding", ""))
		}
		_ = f.nodes.Replace(nil, "")
		time.Sleep(2 * time.Minute)
		if f.countRequests("binding", "") != 1 || len(volumes.abortSignal) != 200 || f.countRequests("events", "PodBindFailure") != 200 {
			t.Errorf("%d binds and %d aborted after the node was deleted", f.countRequests("binding", ""), len(volumes.abortSignal))
		}
	})
}

func newUnschedulablePod(message, version string) *corev1.Pod {
	pod := newPod("p", version)
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: string(model.CauseUnschedulable), Message: message},
	}
	return pod
}

func TestLatestPendingReasonIsWrittenDespiteStaleCache(t *testing.T) {
	runWithFixture(t, 1000, func(f *fixture) {
		pod := f.addPod(newUnschedulablePod("first", "1"))
		publishReason := func(message string) {
			reason := &model.Reason{Cause: model.CauseUnschedulable, Detail: message}
			f.Dispatch([]model.Decision{model.SetPendingReason{Pod: pod, Reason: reason}})
			time.Sleep(time.Second)
		}
		publishReason("first") // the pod already has this reason
		publishReason("second")
		publishReason("third")
		publishReason("first") // the stale cache still has this reason
		f.addPod(newUnschedulablePod("second", "written"))
		time.Sleep(time.Minute)
		total, first, second := f.countRequests("status", ""), f.countRequests("status", "first"), f.countRequests("status", "second")
		if total != 2 || first != 1 || second != 1 {
			t.Errorf("writes: %v", f.requests)
		}
	})
}

func TestPreBindReplacesUnschedulableReason(t *testing.T) {
	runWithFixture(t, 1000, func(f *fixture) {
		f.preBinder = slowPreBinder{}
		f.Dispatch([]model.Decision{model.BindPod{Pod: f.addPod(newUnschedulablePod("insufficient cpu", "1")), Node: "node"}})
		time.Sleep(time.Second)
		if f.countRequests("status", `"reason":"PreparingClaims"`) != 1 {
			t.Errorf("writes: %v", f.requests)
		}
		time.Sleep(2 * time.Minute)
	})
}

func TestRejectedPlaceholderDeletionRetriesWithBackoff(t *testing.T) {
	runWithFixture(t, 0, func(f *fixture) {
		f.setResponseCode("placeholder", http.StatusForbidden)
		f.Dispatch([]model.Decision{model.DeletePlaceholder{Pod: f.addPod(newPod("placeholder", "1"))}})
		time.Sleep(time.Hour)
		rejectedCount := f.countRequests("placeholder", "")
		f.setResponseCode("placeholder", http.StatusOK)
		time.Sleep(time.Hour)
		if all := f.countRequests("placeholder", ""); rejectedCount > 25 || all != rejectedCount+1 {
			t.Errorf("%d attempts in an hour of rejections, and %d in total", rejectedCount, all)
		}
	})
}

func TestEventsAreRateLimitedPerPodAndReason(t *testing.T) {
	runWithFixture(t, 0, func(f *fixture) {
		noisy, quiet := f.addPod(newPod("noisy", "1")), f.addPod(newPod("quiet", "1"))
		for range 1000 {
			f.RecordEvent(model.RecordEvent{Pod: noisy, Reason: "PodBindFailure"})
		}
		f.RecordEvent(model.RecordEvent{Pod: quiet, Reason: "PodBindFailure"})
		f.RecordEvent(model.RecordEvent{Pod: noisy, Reason: "TaskFailed"})
		time.Sleep(time.Minute)
		actual := []int{f.countRequests("events", "noisy"), f.countRequests("events", "quiet"), f.countRequests("events", "TaskFailed")}
		if !slices.Equal(actual, []int{26, 1, 1}) {
			t.Errorf("Events of the noisy pod, the quiet one and another reason: %v", actual)
		}
	})
}

func TestRejectedPendingPodGetsWarningAndTruncatedMessage(t *testing.T) {
	runWithFixture(t, 0, func(f *fixture) {
		reason := &model.Reason{Cause: model.CauseRejected, Detail: strings.Repeat("x", 256<<10)}
		f.Dispatch([]model.Decision{model.SetPendingReason{Pod: f.addPod(newPod("p", "1")), Reason: reason}})
		time.Sleep(time.Second)
		actual := []int{
			f.countRequests("status", "ApplicationRejected"),
			f.countRequests("status", strings.Repeat("x", 9<<10)),
			f.countRequests("events", "Warning"),
		}
		if !slices.Equal(actual, []int{1, 0, 1}) {
			t.Errorf("conditions, untruncated messages and warnings: %v, expected [1 0 1]", actual)
		}
	})
}
