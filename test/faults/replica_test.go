//go:build slow

package faults

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// replica is a `narwhal scheduler` process that is restarted whenever it exits, as under a
// kubelet.
type replica struct {
	address string
	stop    func()
	start   func()
}

// startReplicas starts n replicas. Leader election is enabled only if n > 1.
func (f *fixture) startReplicas(n int) {
	kubeconfig := filepath.Join(f.TempDir(), "kubeconfig")
	f.requireNoError(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"proxy": {Server: f.proxy.url}},
		Contexts: map[string]*clientcmdapi.Context{"proxy": {Cluster: "proxy"}}, CurrentContext: "proxy",
	}, kubeconfig))
	for range n {
		listener, log := listenOnLoopback(), must(os.CreateTemp("", "narwhal-faults-*.log"))
		f.requireNoError(listener.Close())
		p := &replica{address: listener.Addr().String()}
		p.start = func() {
			ctx, kill := context.WithCancel(f.Context())
			done := make(chan struct{})
			p.stop = func() { kill(); <-done }
			go func() {
				defer close(done)
				f.superviseProcess(ctx, log, "scheduler", "--kubeconfig", kubeconfig,
					"--listen", p.address, "--ui-listen", "127.0.0.1:0", fmt.Sprint("--leader-elect=", n > 1))
			}()
		}
		p.start()
		f.replicas = append(f.replicas, p)
		f.Cleanup(func() {
			p.stop()
			f.requireNoError(log.Close())
			if f.Failed() || len(f.observer.takeSnapshot().violations) > 0 {
				f.Log("the scheduler's log is", log.Name())
			} else {
				f.requireNoError(os.Remove(log.Name()))
			}
		})
	}
}

// superviseProcess runs narwhal with args and restarts it on exit, until ctx is cancelled, which
// sends SIGKILL. Exit code 1 is allowed, for a failed startup or a lost Lease. Any other exit,
// such as a panic or a data race in a -race build, fails the test.
func (f *fixture) superviseProcess(ctx context.Context, log *os.File, args ...string) {
	for {
		cmd := exec.CommandContext(ctx, *narwhalBinary, args...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "NAMESPACE="+f.namespace, "GORACE=halt_on_error=1"), log, log
		err := cmd.Run()
		if ctx.Err() != nil {
			return
		}
		f.counters.incrementCounter("exits with an error message")
		if cmd.ProcessState.ExitCode() != 1 {
			f.Errorf("the scheduler exited with %v", err)
		}
		sleepWithContext(ctx, time.Second)
	}
}
