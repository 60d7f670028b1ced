//go:build slow

package chart

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cri-streaming/pkg/streaming/portforward"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
)

// manualFixture is a release with the name and namespace that the manual uses. It simulates what a
// real cluster does for the Deployments: binding their pods, running them and forwarding ports.
type manualFixture struct {
	*helmRelease
	admissionProcess, schedulerProcess *deploymentProcess
	// localAddress is the actual address of the scheduler's --local-listen listener.
	localAddress string
}

func newManualFixture(t *testing.T, name string) *manualFixture {
	t.Cleanup(func() { removeNamespaces(t, "yunikorn", "analytics", "research") })
	f := &manualFixture{helmRelease: newNamedRelease(t, name, "yunikorn"), localAddress: allocateAddress(t)}
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		portforward.ServePortForward(w, req, f, "", "", nil, time.Minute, time.Minute, portforward.SupportedProtocols)
	}))
	t.Cleanup(kubelet.Close)
	status := fmt.Appendf(nil, `{"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
		"daemonEndpoints": {"kubeletEndpoint": {"Port": %d}}}}`, kubelet.Listener.Addr().(*net.TCPAddr).Port)
	must(f.Client.CoreV1().Nodes().Patch(t.Context(), nodeName, types.MergePatchType, status, metav1.PatchOptions{}, "status"))
	return f
}

func allocateAddress(t *testing.T) string {
	listener := clustertest.ListenOnLoopback(t)
	requireNoError(t, listener.Close())
	return listener.Addr().String()
}

func removeNamespaces(t *testing.T, names ...string) {
	clustertest.WaitUntil(t, func() (remainingErr error) {
		for _, name := range names {
			err := clustertest.SharedCluster(t).Client.CoreV1().Namespaces().Delete(context.Background(), name, metav1.DeleteOptions{})
			if !apierrors.IsNotFound(err) {
				remainingErr = fmt.Errorf("namespace %s still exists", name)
			}
		}
		return remainingErr
	})
}

// startProcesses starts the admission controller and the scheduler. It returns when their two pods
// are the only pods in the namespace and the scheduler is the leader.
func (f *manualFixture) startProcesses() {
	f.admissionProcess = f.startAdmissionController()
	f.schedulerProcess = f.startDeployment(wellknown.SchedulerDeployment, "--ui-listen=127.0.0.1:0", "--local-listen="+f.localAddress)
	requireNoError(f.T, f.RouteService(f.Context(), controlplane.ServicePort{
		Namespace: f.namespace,
		Name:      wellknown.SchedulerService,
		Port:      9080,
	}, f.schedulerProcess.address))
	pods := f.Client.CoreV1().Pods(f.namespace)
	clustertest.WaitUntil(f, func() error {
		allPods := must(pods.List(f.Context(), metav1.ListOptions{})).Items
		narwhalPodCount := 0
		for _, pod := range allPods {
			if pod.Spec.NodeName == "" {
				_ = pods.Bind(f.Context(), &corev1.Binding{
					Name:   pod.Name,
					Target: corev1.ObjectReference{Name: nodeName},
				}, metav1.CreateOptions{})
			} else if isPodRunning(&pod) && pod.Labels["app.kubernetes.io/name"] == "narwhal" {
				narwhalPodCount++
			}
		}
		if narwhalPodCount != 2 || len(allPods) != 2 {
			return fmt.Errorf("%d of %d pods are running Narwhal pods", narwhalPodCount, len(allPods))
		}
		return nil
	})
	f.schedulerProcess.waitForResponse(f.T, "/metrics", "", "narwhal_leader 1")
}

func (f *manualFixture) stopProcesses() {
	f.schedulerProcess.stop()
	f.admissionProcess.stop()
}

// PortForward implements portforward.PortForwarder. It accepts only the port of the scheduler
// Deployment's --local-listen argument, and connects stream to localAddress.
func (f *manualFixture) PortForward(_ context.Context, _, _ string, port int32, stream io.ReadWriteCloser) error {
	args := f.getDeployment(wellknown.SchedulerDeployment).Spec.Template.Spec.Containers[0].Args
	if !slices.Contains(args, fmt.Sprint("--local-listen=127.0.0.1:", port)) {
		return fmt.Errorf("port %d is not the --local-listen port in: %s", port, strings.Join(args, " "))
	}
	conn, err := net.Dial("tcp", f.localAddress)
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(stream, conn) }()
	_, _ = io.Copy(conn, stream)
	return conn.Close()
}
