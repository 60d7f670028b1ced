package scheduling

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// interceptWrites calls respond for each write request whose path ends with suffix. n is the
// request's number, starting at 1, and send forwards the request to the API server.
func (f *fixture) interceptWrites(suffix string, respond func(n int64, send func() (*http.Response, error)) (*http.Response, error)) {
	var count atomic.Int64
	f.interceptRequest = func(request *http.Request, server http.RoundTripper) (*http.Response, error) {
		send := func() (*http.Response, error) { return server.RoundTrip(request) }
		if request.Method == http.MethodGet || !strings.HasSuffix(request.URL.Path, suffix) {
			return send()
		}
		return respond(count.Add(1), send)
	}
}

func newErrorResponse(code int) (*http.Response, error) {
	return &http.Response{StatusCode: code, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("not today"))}, nil
}

func TestRejectedBindIsReportedAndRetried(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "1")
	f.interceptWrites("/p/binding", func(n int64, send func() (*http.Response, error)) (*http.Response, error) {
		if n == 1 {
			return newErrorResponse(http.StatusForbidden)
		}
		return send()
	})
	f.startScheduler().createPod("p", "", "1")
	f.waitForEvent("p", "Warning PodBindFailure", "not today")
	f.waitForPod("p", isBound)
}

func TestBindKeepsResourcesDespiteThrottlingAndLostResponse(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "1")
	firstAttempt := make(chan struct{})
	f.interceptWrites("/p/binding", func(n int64, send func() (*http.Response, error)) (*http.Response, error) {
		switch n {
		case 1:
			close(firstAttempt)
			return newErrorResponse(http.StatusTooManyRequests)
		case 2:
			return newErrorResponse(http.StatusInternalServerError)
		}
		if response, err := send(); err == nil {
			_ = response.Body.Close()
		}
		return nil, errors.New("connection reset")
	})
	f.startScheduler().createPod("p", "", "1")
	<-firstAttempt
	f.createPod("rival", "", "1")
	f.waitForEvent("p", "Normal Scheduled", "node-0")
	f.waitForPod("rival", newPendingReasonPredicate(corev1.PodReasonUnschedulable, "cpu"))
	if events := f.listEvents("p"); len(events) != 1 {
		t.Errorf("events %q, expected only Scheduled", events)
	}
}

// delayFirstWrite blocks the first write request whose path ends with suffix, and closes arrived
// when it does. deliver forwards the request and waits for the API server's response.
func (f *fixture) delayFirstWrite(suffix string) (arrived <-chan struct{}, deliver func()) {
	intercepted, proceed, responded := make(chan struct{}), make(chan struct{}), make(chan struct{})
	f.interceptWrites(suffix, func(n int64, send func() (*http.Response, error)) (*http.Response, error) {
		if n == 1 {
			close(intercepted)
			<-proceed
			defer close(responded)
		}
		return send()
	})
	release := sync.OnceFunc(func() { close(proceed) })
	go func() { <-f.Context().Done(); release() }()
	return intercepted, func() { release(); <-responded }
}

func TestDelayedBindDoesNotApplyToRecreatedPod(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "1")
	arrived, deliver := f.delayFirstWrite("/p/binding")
	f.startScheduler().createPod("p", "", "1")
	<-arrived
	f.deletePod("p")
	f.createPod("p", "", "2")
	deliver()
	f.waitForPod("p", newPendingReasonPredicate(corev1.PodReasonUnschedulable, "cpu"))
}

func TestDelayedConditionDoesNotApplyToBoundPod(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "1")
	arrived, deliver := f.delayFirstWrite("/p/status")
	f.startScheduler().createPod("p", "", "2")
	<-arrived
	f.addNode("large", "2")
	f.waitForPod("p", isBound)
	deliver()
	if c := findCondition(must(f.podClient.Get(t.Context(), "p", metav1.GetOptions{})), corev1.PodScheduled); c.Status != corev1.ConditionTrue {
		t.Errorf("a bound pod has %+v", c)
	}
}
