//go:build slow

package scheduling

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/external"
)

var failoverNodeCount = flag.Int("failover-nodes", 1, "how many full nodes the cluster has during a failover")

// schedulerProcess is a narwhal scheduler subprocess that connects to the API server through its
// own proxy.
type schedulerProcess struct {
	replica
	cmd            *exec.Cmd
	exitedCh       chan struct{}
	writeCount     atomic.Int64 // excludes writes to the Lease
	isDisconnected atomic.Bool
}

func (f *fixture) startProcess(binary, address string) *schedulerProcess {
	f.Helper()
	p := &schedulerProcess{fixture: f, url: "http://" + address, exitedCh: make(chan struct{})}
	admin := clustertest.SharedCluster(f).Config()
	upstream := httputil.NewSingleHostReverseProxy(must(url.Parse(admin.Host)))
	upstream.Transport = must(rest.TransportFor(admin))
	upstream.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method != http.MethodGet && strings.HasPrefix(request.URL.Path, "/api/v1/") {
			p.writeCount.Add(1)
		}
		if p.isDisconnected.Load() {
			panic(http.ErrAbortHandler)
		}
		upstream.ServeHTTP(w, request)
	}))
	f.Cleanup(proxy.Close)
	kubeconfig := filepath.Join(f.TempDir(), "kubeconfig")
	f.requireNoError(controlplane.WriteKubeconfig(kubeconfig, &rest.Config{Host: proxy.URL}))

	p.cmd = exec.CommandContext(f.Context(), binary, "scheduler", "--kubeconfig", kubeconfig,
		"--listen", address, "--ui-listen", "127.0.0.1:0")
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = append(os.Environ(), "NAMESPACE="+f.namespace), f.Output(), f.Output()
	f.requireNoError(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.exitedCh)
	}()
	f.Cleanup(func() { <-p.exitedCh })
	return p
}

func (f *fixture) startReadyProcess(binary string) *schedulerProcess {
	f.Helper()
	listener := clustertest.ListenOnLoopback(f)
	f.requireNoError(listener.Close())
	p := f.startProcess(binary, listener.Addr().String())
	p.waitForResponse("/readyz", "", http.StatusOK, "ok")
	return p
}

func (p *schedulerProcess) sendSignal(signal syscall.Signal) {
	p.requireNoError(p.cmd.Process.Signal(signal))
}

func (p *schedulerProcess) expectExit(code int) {
	p.Helper()
	select {
	case <-p.exitedCh:
	case <-time.After(time.Minute):
		p.Fatal("the process did not exit within a minute")
	}
	if actual := p.cmd.ProcessState.ExitCode(); actual != code {
		p.Errorf("exit status %d, expected %d", actual, code)
	}
}

// measureFailover sends signal, waits until the process exits with code, calls afterExit and
// creates a pod. It logs the time from the signal until that pod is bound.
func (p *schedulerProcess) measureFailover(signal syscall.Signal, code int, afterExit func()) {
	p.Helper()
	start := time.Now()
	p.sendSignal(signal)
	p.expectExit(code)
	afterExit()
	p.createPod("probe", "", "1")
	p.waitForPod("probe", isBound)
	p.Logf("FAILOVER %s %.2f s", p.Name(), time.Since(start).Seconds())
}

// addFullNodes creates the given number of nodes, each fully allocated to ten pods.
func (f *fixture) addFullNodes(nodes int) {
	for i := range nodes {
		node := fmt.Sprint("full-", i)
		f.addNode(node, "10")
		for j := range 10 {
			f.createPod(fmt.Sprint(node, "-", j), "", "1", "spec: {nodeName: "+node+"}")
		}
	}
}

func TestFailover(t *testing.T) {
	binary := external.BuildNarwhal(t)
	startLeader := func(t *testing.T) *schedulerProcess {
		f := newFixture(t, unlimitedQueues, "1")
		f.addFullNodes(*failoverNodeCount)
		return f.startReadyProcess(binary)
	}
	t.Run("SIGTERM", func(t *testing.T) {
		leader := startLeader(t)
		leader.startReadyProcess(binary)
		leader.measureFailover(syscall.SIGTERM, 0, func() {})
	})
	t.Run("SIGKILL", func(t *testing.T) {
		leader := startLeader(t)
		standby := leader.startReadyProcess(binary)
		leader.measureFailover(syscall.SIGKILL, -1, func() {
			leader.requireNoError(checkResponse(insecureClient, http.MethodGet,
				standby.url+"/ws/v1/partitions", "", http.StatusServiceUnavailable, "try again shortly"))
		})
	})
	t.Run("SIGKILL and restart", func(t *testing.T) {
		leader := startLeader(t)
		leader.measureFailover(syscall.SIGKILL, -1, func() { leader.startProcess(binary, strings.TrimPrefix(leader.url, "http://")) })
	})

	t.Run("a paused leader sends no writes after it resumes", func(t *testing.T) {
		const pods = 60
		f := newFixture(t, unlimitedQueues, fmt.Sprint(pods))
		// A limit of 1 QPS creates a backlog of writes, which would starve Lease renewals if they
		// shared the rate limiter.
		setLimit := func(qps int) {
			patch := fmt.Sprintf(`{"data":{"kubernetes.qps":"%d","kubernetes.burst":"1"}}`, qps)
			must(f.client.CoreV1().ConfigMaps(f.namespace).Patch(t.Context(),
				config.OverridesConfigMapName, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
		}
		setLimit(1)
		leader := f.startReadyProcess(binary)
		setLimit(1000)
		standby := f.startReadyProcess(binary)
		for i := range pods {
			f.createPod(fmt.Sprint("p", i), "", "1")
		}
		clustertest.WaitUntil(t, func() error {
			if n := leader.writeCount.Load(); n < 12 { // at 1 QPS, this exceeds the Lease duration
				return fmt.Errorf("%d writes", n)
			}
			return nil
		})
		standby.waitForResponse("/metrics", "", http.StatusOK, "narwhal_leader 0")

		leader.sendSignal(syscall.SIGSTOP)
		standby.waitForResponse("/ws/v1/partitions", "", http.StatusServiceUnavailable, "")
		standby.waitForResponse("/metrics", "", http.StatusOK, "narwhal_leader 1")
		before := leader.writeCount.Load()
		leader.sendSignal(syscall.SIGCONT)
		leader.expectExit(1)
		if lateWriteCount := leader.writeCount.Load() - before; lateWriteCount > 0 {
			t.Errorf("%d writes after the pause", lateWriteCount)
		}
		clustertest.WaitUntil(t, func() error {
			podList := must(f.podClient.List(t.Context(), metav1.ListOptions{}))
			if slices.ContainsFunc(podList.Items, func(pod corev1.Pod) bool { return !isBound(&pod) }) {
				return fmt.Errorf("not all %d pods are bound", pods)
			}
			return nil
		})
	})

	t.Run("a single replica recovers from an outage", func(t *testing.T) {
		leader := startLeader(t)
		leader.isDisconnected.Store(true)
		leader.waitForResponse("/metrics", "", http.StatusOK, "narwhal_leader 0")
		leader.createPod("p", "", "1")
		leader.isDisconnected.Store(false)
		leader.waitForPod("p", isBound)
	})
}
