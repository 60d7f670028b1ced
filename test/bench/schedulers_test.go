//go:build bench

package bench

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/external"
)

const (
	bindOnlyScheduler = "binds"
	installNamespace  = "yunikorn"
)

const kubeSchedulerConfig = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {leaderElect: false}
clientConnection: {kubeconfig: %q, qps: %d, burst: %[2]d}
profiles: [{schedulerName: %s}]
`

// startScheduler starts the named scheduler and returns its process. For bindOnlyScheduler, it
// binds pendingPods directly and returns nil.
func (r *benchRun) startScheduler(scheduler string, pendingPods []*corev1.Pod) *os.Process {
	switch scheduler {
	case "narwhal":
		return r.startProcess(*narwhalBinary, "scheduler", "--listen", "127.0.0.1:0", "--ui-listen", "127.0.0.1:0")
	case "kube-scheduler":
		config := filepath.Join(r.TempDir(), "config.yaml")
		r.requireNoError(os.WriteFile(config, fmt.Appendf(nil, kubeSchedulerConfig, r.kubeconfig, *schedulerQPS, wellknown.SchedulerName), 0o600))
		return r.startProcess(external.FindBinary(r, *kubernetesVersion, "kube-scheduler"), "--config", config, "--secure-port", "0")
	case "command":
		return r.startProcess("sh", "-c", "exec "+*otherSchedulerCommand)
	case bindOnlyScheduler:
		go func() {
			// The error is ignored, because a failure makes the run time out.
			_ = runInParallel(len(pendingPods), func(i int) error {
				return r.podClient.Bind(r.Context(), &corev1.Binding{
					Name:   pendingPods[i].Name,
					Target: corev1.ObjectReference{Kind: "Node", Name: formatNodeName(i % *nodeCount)},
				}, metav1.CreateOptions{})
			})
		}()
		return nil
	}
	r.Fatalf("unknown scheduler %q in -contenders", scheduler)
	return nil
}

// startWebhook starts Narwhal's admission controller and waits until the API server calls it for
// pods.
func (r *benchRun) startWebhook() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.requireNoError(err)
	r.requireNoError(listener.Close())
	secret := &corev1.Secret{Name: "admission-controller-secrets"}
	_, err = r.cluster.Client.CoreV1().Secrets(installNamespace).Create(r.Context(), secret, metav1.CreateOptions{})
	r.requireNoError(err)
	service := &corev1.Service{
		Name: "yunikorn-admission-controller-service",
		Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 443}}},
	}
	_, err = r.cluster.Client.CoreV1().Services(installNamespace).Create(r.Context(), service, metav1.CreateOptions{})
	r.requireNoError(err)
	r.requireNoError(r.cluster.RouteService(r.Context(), installNamespace, service.Name, 443, listener.Addr()))
	r.startProcess(*narwhalBinary, "admission", "--listen", listener.Addr().String())
	r.waitUntil("the webhook", func() bool {
		p, err := r.podClient.Create(r.Context(), newPods("probe", 1, nil)[0], metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err == nil && p.Annotations[wellknown.UserInfoAnnotation] != ""
	})
}

func (r *benchRun) startProcess(program string, args ...string) *os.Process {
	log, err := os.Create(filepath.Join(r.TempDir(), "log"))
	r.requireNoError(err)
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+r.kubeconfig, "NAMESPACE="+installNamespace), log, log
	r.requireNoError(cmd.Start())
	r.Cleanup(func() {
		_, _, _ = cmd.Process.Kill(), cmd.Wait(), log.Close()
		if text, _ := os.ReadFile(log.Name()); r.Failed() {
			r.Logf("%s:\n%s", program, text[max(len(text)-2048, 0):])
		}
	})
	return cmd.Process
}

func (r *benchRun) readProcessUsage(process *os.Process) (cpuSeconds, peakMiB float64) {
	proc, err := procfs.NewProc(process.Pid)
	r.requireNoError(err)
	stat, err := proc.Stat()
	r.requireNoError(err)
	status, err := proc.NewStatus()
	r.requireNoError(err)
	return stat.CPUTime(), float64(status.VmHWM) / (1 << 20)
}
