//go:build slow

package faults

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// faultProxy is a reverse proxy that injects faults into Narwhal's requests to the API server.
type faultProxy struct {
	*fixture
	url           string
	upstreamProxy *httputil.ReverseProxy
	// While isDown is set, every request is aborted. While isFlaky is set, random requests get a
	// requestFault.
	isDown, isFlaky atomic.Bool

	mu        sync.Mutex
	faultRand randomSource
	// connectionsCtx is cancelled by disconnect to abort all in-flight requests.
	connectionsCtx context.Context
	disconnect     context.CancelFunc
	// isExpiredByWatch has a key for each watched path and field selector. The value is true if
	// the next watch request must fail with an expired resourceVersion.
	isExpiredByWatch map[string]bool

	// writesUntilOutage, if positive, is the number of writes to forward before isDown is set.
	writesUntilOutage int
	writeMu           sync.Mutex
}

func newFaultProxy(f *fixture) *faultProxy {
	admin := f.cluster.Config()
	p := &faultProxy{
		fixture:          f,
		upstreamProxy:    httputil.NewSingleHostReverseProxy(must(url.Parse(admin.Host))),
		faultRand:        newRandomSource("requests"),
		isExpiredByWatch: map[string]bool{},
	}
	p.upstreamProxy.Transport, p.upstreamProxy.ErrorLog = must(rest.TransportFor(admin)), log.New(io.Discard, "", 0)
	p.upstreamProxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	p.connectionsCtx, p.disconnect = context.WithCancel(f.Context())
	server := httptest.NewServer(p)
	f.Cleanup(server.Close)
	p.url = server.URL
	return p
}

// dropConnections aborts all in-flight requests. If expire is true, watches cannot resume from
// their last resourceVersion and must relist.
func (p *faultProxy) dropConnections(expire bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.disconnect()
	p.connectionsCtx, p.disconnect = context.WithCancel(p.Context())
	for watched := range p.isExpiredByWatch {
		p.isExpiredByWatch[watched] = expire
	}
}

// disconnectAfterWrites forwards n more writes, drops the response to the last one and sets
// isDown. An n of 0 cancels the outage. Events are not counted, because Narwhal does not read them
// back.
func (p *faultProxy) disconnectAfterWrites(n int) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.writesUntilOutage = n
}

func (p *faultProxy) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	request = request.WithContext(ctx)
	p.mu.Lock()
	defer context.AfterFunc(p.connectionsCtx, cancel)()
	fault, delay := p.drawFault(request), p.faultRand.drawDuration(1500*time.Millisecond)
	p.mu.Unlock()

	if p.isDown.Load() {
		panic(http.ErrAbortHandler)
	}
	if fault != "" {
		p.counters.incrementCounter(string(fault))
	}
	switch fault {
	case faultThrottled:
		w.Header().Set("Retry-After", "1")
		writeErrorStatus(w, http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests)
		return
	case faultServerError:
		writeErrorStatus(w, http.StatusInternalServerError, metav1.StatusReasonInternalError)
		return
	case faultDelayed:
		sleepWithContext(ctx, delay)
	case faultWatchExpired: // request an old resourceVersion, so that the API server returns the error
		sleepWithContext(ctx, delay)
		query := request.URL.Query()
		query.Set("resourceVersion", "1")
		request.URL.RawQuery = query.Encode()
	case faultPodDeleted, faultPodRecreated:
		p.deleteOrRecreatePod(path.Base(path.Dir(request.URL.Path)), fault == faultPodRecreated)
	case faultBindResponseLost, faultResponseLost:
		p.upstreamProxy.ServeHTTP(httptest.NewRecorder(), request)
		panic(http.ErrAbortHandler)
	case faultErrorAfterWrite:
		p.upstreamProxy.ServeHTTP(httptest.NewRecorder(), request)
		writeErrorStatus(w, http.StatusInternalServerError, metav1.StatusReasonInternalError)
		return
	}
	p.forwardRequest(w, request)
}

func (p *faultProxy) forwardRequest(w http.ResponseWriter, request *http.Request) {
	route := request.URL.Path
	if request.Method == http.MethodGet || strings.HasSuffix(route, "/events") || strings.HasSuffix(route, "reviews") {
		p.upstreamProxy.ServeHTTP(w, request)
		return
	}
	p.writeMu.Lock()
	unlock := sync.OnceFunc(p.writeMu.Unlock)
	defer unlock()
	switch {
	case p.isDown.Load():
		panic(http.ErrAbortHandler)
	case p.writesUntilOutage == 0:
		unlock()
	case p.writesUntilOutage == 1:
		p.upstreamProxy.ServeHTTP(httptest.NewRecorder(), request)
		p.writesUntilOutage = 0
		p.isDown.Store(true)
		panic(http.ErrAbortHandler)
	default:
		p.writesUntilOutage--
	}
	p.upstreamProxy.ServeHTTP(w, request)
}

// requestFault is a fault injected into one request. Its value is its name in eventCounters.
type requestFault string

const (
	faultThrottled        requestFault = "429s"
	faultServerError      requestFault = "500s"
	faultErrorAfterWrite  requestFault = "500s for writes that succeeded"
	faultDelayed          requestFault = "delays"
	faultResponseLost     requestFault = "lost responses to other writes"
	faultBindResponseLost requestFault = "lost responses to binds"
	faultPodDeleted       requestFault = "pods deleted during a bind"
	faultPodRecreated     requestFault = "pods recreated during a bind"
	faultWatchExpired     requestFault = "watches expired"
)

func (p *faultProxy) drawFault(request *http.Request) requestFault {
	route, query := request.URL.Path, request.URL.Query()
	if query.Has("watch") {
		expired, key := false, route+query.Get("fieldSelector")
		expired, p.isExpiredByWatch[key] = p.isExpiredByWatch[key], false
		if expired && !query.Has("sendInitialEvents") {
			return faultWatchExpired
		}
	}
	switch {
	case !p.isFlaky.Load():
	case strings.HasSuffix(route, "/binding"):
		if p.faultRand.drawBool(0.35) {
			return drawElement(p.faultRand, faultThrottled, faultServerError, faultErrorAfterWrite, faultDelayed,
				faultBindResponseLost, faultBindResponseLost, faultPodDeleted, faultPodRecreated)
		}
	case request.Method != http.MethodGet && !strings.HasSuffix(route, "reviews"):
		if p.faultRand.drawBool(0.2) {
			return drawElement(p.faultRand, faultThrottled, faultServerError, faultErrorAfterWrite, faultDelayed, faultResponseLost)
		}
	case p.faultRand.drawBool(0.05):
		return drawElement(p.faultRand, faultThrottled, faultServerError, faultDelayed)
	}
	return ""
}

// deleteOrRecreatePod deletes the pod name and, if recreate is true and it is not a placeholder,
// creates a pod with the same name. Outside gangs, the new pod requests 4 cores, so that a bind
// intended for the old pod is detected as a limit violation.
func (p *faultProxy) deleteOrRecreatePod(name string, recreate bool) {
	old, exists := p.observer.takeSnapshot().pods[name]
	if !exists {
		return
	}
	p.deletePod(old, 0)
	if !recreate || old.isPlaceholder {
		return
	}
	recreatedPod := &corev1.Pod{
		Name: name, Labels: old.Labels, Annotations: old.Annotations,
		Spec: *old.Spec.DeepCopy(),
	}
	recreatedPod.Spec.NodeName = ""
	if old.gangSize == 0 {
		recreatedPod.Spec.Containers = job{coresPerPod: 4}.newPod(0).Spec.Containers
	}
	p.createPod(recreatedPod)
}

func writeErrorStatus(w http.ResponseWriter, code int32, reason metav1.StatusReason) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(code))
	_ = json.NewEncoder(w).Encode(metav1.Status{
		Kind: "Status", APIVersion: "v1",
		Status:  metav1.StatusFailure,
		Code:    code,
		Reason:  reason,
		Message: "an injected fault",
	})
}
