package scheduling

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/server/auth"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// replica is one of several schedulers that share a fixture.
type replica struct {
	*fixture
	url  string
	stop func()
}

// insecureClient does not verify server certificates, like a kubelet's probe.
var insecureClient = &http.Client{
	Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
}

// startReplica starts a scheduler and waits until it is ready, as either leader or standby.
func (f *fixture) startReplica(options ...func(*scheduler.Options)) *replica {
	f.Helper()
	f.grantPermissions(f.listRequiredPermissions())
	opts := f.newOptions()
	for _, option := range options {
		option(&opts)
	}
	ctx, cancel := context.WithCancel(f.Context())
	errCh := make(chan error, 1)
	go func() { errCh <- scheduler.Run(ctx, opts) }()
	p := &replica{fixture: f, url: f.url, stop: sync.OnceFunc(func() {
		cancel()
		if err := <-errCh; err != nil {
			f.Errorf("a replica exited with: %v", err)
		}
	})}
	if opts.TLS != nil {
		p.url = strings.Replace(p.url, "http", "https", 1)
	}
	f.Cleanup(p.stop)
	p.waitForResponse("/readyz", "", http.StatusOK, "ok")
	return p
}

func (p *replica) waitForResponse(path, token string, status int, text string) {
	p.Helper()
	clustertest.WaitUntil(p, func() error { return checkResponse(insecureClient, http.MethodGet, p.url+path, token, status, text) })
}

func TestStandbyForwardsRequestsMakesNoWritesAndTakesOver(t *testing.T) {
	f := newFixture(t, twoCoreQueues, "8")
	leader := f.startReplica()
	writeCount := f.newWriteCounter()
	standby := f.startReplica()

	stream := must(http.Get(standby.url + "/ws/v1/events/stream"))
	defer func() { _ = stream.Body.Close() }()
	uid := string(f.createPod("first", "", "2").UID)
	for lines := bufio.NewScanner(stream.Body); !strings.Contains(lines.Text(), uid); {
		if !lines.Scan() {
			t.Fatalf("the stream ended: %v", lines.Err())
		}
	}
	f.createPod("second", "", "1")
	f.waitForEvent("second", "Normal Informational", "2 used")
	standby.waitForResponse("/ws/v1/partition/default/queue/root.a", "", http.StatusOK, `"vcore":2000`)
	standby.waitForResponse("/debug/fullstatedump", "", http.StatusOK, uid)
	leader.waitForResponse("/metrics", "", http.StatusOK, "yunikorn_queue_resource")
	leader.waitForResponse("/metrics", "", http.StatusOK, "narwhal_leader 1")
	for line := range strings.Lines(f.fetchBody("/ws/v1/metrics")) {
		isRuntimeMetric := strings.HasPrefix(line, "go_") || strings.HasPrefix(line, "process_")
		if !strings.HasPrefix(line, "#") && !isRuntimeMetric && line != "narwhal_leader 0\n" {
			t.Errorf("a standby exports %s", line)
		}
	}
	forwardedRequest := must(http.NewRequest(http.MethodGet, standby.url+"/ws/v1/partitions", nil))
	forwardedRequest.Header.Set("Narwhal-Forwarded-For", "127.0.0.1:1")
	response := must(http.DefaultClient.Do(forwardedRequest))
	if response.Body.Close() != nil || response.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("a request that was already forwarded got %s", response.Status)
	}
	if writeCount.Load() != 0 {
		t.Errorf("a standby made %d writes", writeCount.Load())
	}

	leader.stop()
	f.deletePod("first")
	f.waitForPod("second", isBound)
	standby.waitForResponse("/metrics", "", http.StatusOK, "narwhal_leader 1")
}

// remoteListener reports a non-loopback remote address for every connection.
type remoteListener struct{ net.Listener }

type remoteConn struct{ net.Conn }

func (l remoteListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return remoteConn{conn}, err
}

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1} }

func TestForwardingPreservesTLSAndAuthenticationWithoutEscalation(t *testing.T) {
	f := newFixture(t, unlimitedQueues)
	withTLSAndAuth := func(opts *scheduler.Options) {
		certificate, key, err := cert.GenerateSelfSignedCertKey("yunikorn-service", nil, nil)
		f.requireNoError(err)
		pair := must(tls.X509KeyPair(certificate, key))
		opts.AuthorizeRequest = must(auth.NewCheckedAuthorizer(t.Context(), opts.ClientConfig, f.namespace, opts.LogRegistry.NewLogger("core.rest")))
		opts.TLS = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &pair, nil }}
	}
	leader := f.startReplica(withTLSAndAuth)
	standby := f.startReplica(withTLSAndAuth, func(opts *scheduler.Options) { opts.Listener = remoteListener{opts.Listener} })
	admin := clustertest.SharedCluster(t).Config().BearerToken
	for _, path := range []string{"/ws/v1/partitions", "/api/v1/queues", "/metrics"} {
		standby.waitForResponse(path, "", http.StatusUnauthorized, "Bearer")
		standby.waitForResponse(path, admin, http.StatusOK, "")
	}
	leader.waitForResponse("/debug/fullstatedump", "", http.StatusOK, "root.a")
	standby.waitForResponse("/debug/fullstatedump", "", http.StatusForbidden, "loopback")
	standby.waitForResponse("/debug/fullstatedump", admin, http.StatusOK, "root.a")
}

// blockingReader wraps the body of a watch response, and blocks Read while lock is write-locked.
type blockingReader struct {
	io.ReadCloser
	lock *sync.RWMutex
}

func (s blockingReader) Read(data []byte) (int, error) {
	n, err := s.ReadCloser.Read(data)
	s.lock.RLock()
	defer s.lock.RUnlock()
	return n, err
}

func TestNewLeaderWithStaleCacheDoesNotOvercommitNode(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "1")
	leader := f.startReplica()
	var watchLock sync.RWMutex
	f.interceptRequest = func(request *http.Request, server http.RoundTripper) (*http.Response, error) {
		response, err := server.RoundTrip(request)
		if err == nil && request.URL.Path == "/api/v1/pods" && request.URL.Query().Has("watch") {
			response.Body = blockingReader{response.Body, &watchLock}
		}
		return response, err
	}
	f.createPod("large", "", "2")
	standby := f.startReplica()

	// Pause the standby's pod watch, so that it observes the node's resize but not the pods on the
	// node.
	watchLock.Lock()
	resumeWatch := sync.OnceFunc(watchLock.Unlock)
	defer resumeWatch()
	f.createPod("small", "", "1")
	f.waitForPod("small", isBound)
	leader.stop()
	must(f.client.CoreV1().Nodes().Patch(t.Context(), "node-0", types.MergePatchType,
		[]byte(`{"status":{"allocatable":{"cpu":"2"}}}`), metav1.PatchOptions{}, "status"))
	standby.waitForResponse("/metrics", "", http.StatusOK, "narwhal_leader 1")
	if metrics := f.fetchBody("/metrics"); strings.Contains(metrics, "yunikorn_queue_resource") {
		t.Error("the new leader schedules from a stale cache")
	}
	resumeWatch()
	f.createPod("last", "", "1")
	f.waitForPod("last", isBound)
	f.waitForPod("large", newPendingReasonPredicate(corev1.PodReasonUnschedulable, "cpu"))
}

// createSchedulerPod creates a Running pod with the labels of a YuniKorn scheduler and
// extraLabels.
func (f *fixture) createSchedulerPod(name, extraLabels string) {
	f.createPod(name, "", "1", fmt.Sprintf("{metadata: {labels: {app: yunikorn, component: yunikorn-scheduler, %s}}, spec: {schedulerName: other, nodeName: elsewhere}}", extraLabels))
	must(f.podClient.Patch(f.Context(), name, types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`), metav1.PatchOptions{}, "status"))
}

func TestNothingIsWrittenWhileYuniKornRuns(t *testing.T) {
	for _, isElectionEnabled := range []bool{true, false} {
		t.Run(fmt.Sprint("election ", isElectionEnabled), func(t *testing.T) {
			f := newFixture(t, unlimitedQueues, "8")
			var writeCount, leaseWriteCount atomic.Int64
			f.interceptRequest = func(request *http.Request, server http.RoundTripper) (*http.Response, error) {
				if request.Method != http.MethodGet && strings.Contains(request.URL.Path, f.namespace) {
					writeCount.Add(1)
				}
				if request.Method != http.MethodGet && strings.Contains(request.URL.Path, "/leases") {
					leaseWriteCount.Add(1)
				}
				return server.RoundTrip(request)
			}
			f.createSchedulerPod("ours", "app.kubernetes.io/name: narwhal")
			f.createSchedulerPod("before-upgrade", "")
			narwhal := f.startReplica(func(opts *scheduler.Options) { opts.DisableElection = !isElectionEnabled })
			for _, yunikorn := range []string{"before-upgrade", "after-rollback"} {
				if yunikorn == "after-rollback" {
					f.createSchedulerPod(yunikorn, "")
				}
				narwhal.waitForResponse("/ws/v1/partitions", "", http.StatusServiceUnavailable, yunikorn)
				narwhal.waitForResponse("/readyz", "", http.StatusOK, "ok")
				before := writeCount.Load() - leaseWriteCount.Load()
				f.createPod(yunikorn+"-job", "", "1")
				f.requireNoError(f.podClient.Delete(t.Context(), yunikorn, metav1.DeleteOptions{})) // the pod keeps running during its grace period
				narwhal.waitForResponse("/ws/v1/partitions", "", http.StatusServiceUnavailable, yunikorn)
				if currentWriteCount := writeCount.Load() - leaseWriteCount.Load(); currentWriteCount != before {
					t.Errorf("%d writes while %s is running", currentWriteCount-before, yunikorn)
				}
				f.deletePod(yunikorn)
				f.waitForEvent(yunikorn+"-job", "Normal Scheduled", "")
			}
			if isElectionEnabled == (leaseWriteCount.Load() == 0) {
				t.Errorf("%d writes to the Lease", leaseWriteCount.Load())
			}
		})
	}
}
