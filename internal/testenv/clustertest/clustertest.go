// Package clustertest lets the tests of a package share one control plane:
//
//	func TestMain(m *testing.M) { clustertest.Main(m, controlplane.Options{Kubelet: true}) }
//
//	func TestSomething(t *testing.T) {
//		c := clustertest.SharedCluster(t)
//		...
//	}
package clustertest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
)

// waitTimeout is long because it elapses only in a failing test.
const waitTimeout = time.Minute

var startSharedCluster = func() (*controlplane.Cluster, error) {
	return nil, errors.New("call clustertest.Main from TestMain")
}

// RunTests runs the tests. The control plane starts on the first call to SharedCluster, and its log is
// kept if any test fails.
func RunTests(m *testing.M, opts controlplane.Options) {
	var started *controlplane.Cluster
	startSharedCluster = sync.OnceValues(func() (_ *controlplane.Cluster, err error) {
		started, err = controlplane.Start(context.Background(), opts)
		return started, err
	})
	failed := m.Run() != 0
	if started == nil {
		return
	}
	defer started.Stop()
	if !failed {
		return
	}
	logPath := started.Dir + ".log"
	if err := os.Rename(started.LogFile, logPath); err == nil {
		fmt.Println("control plane log:", logPath)
	}
}

// SharedCluster returns the control plane that the package's tests share, starting it if
// necessary.
func SharedCluster(t testing.TB) *controlplane.Cluster {
	t.Helper()
	c, err := startSharedCluster()
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// CreateNamespace creates a unique namespace and returns its name. When the test ends, the
// namespace and its pods are deleted, so that they use no node resources.
func CreateNamespace(t testing.TB) string {
	t.Helper()
	core := SharedCluster(t).Client.CoreV1()
	namespace, err := core.Namespaces().Create(t.Context(), &corev1.Namespace{
		GenerateName: "test-",
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		// Delete the namespace first, so that controllers cannot recreate the pods.
		ctx, deleteOptions := context.Background(), *metav1.NewDeleteOptions(0)
		if err := errors.Join(
			core.Namespaces().Delete(ctx, namespace.Name, deleteOptions),
			core.Pods(namespace.Name).DeleteCollection(ctx, deleteOptions, metav1.ListOptions{}),
		); err != nil {
			t.Errorf("cleaning up namespace %s: %v", namespace.Name, err)
		}
	})
	return namespace.Name
}

// ApplyManifest applies the objects in text as the administrator. namespace is the default for
// objects that do not specify one.
func ApplyManifest(t testing.TB, namespace, text string) {
	t.Helper()
	objects, err := manifest.ReadObjects(t.Name(), strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	for _, object := range objects {
		if object.GetNamespace() == "" {
			object.SetNamespace(namespace)
		}
	}
	if err := SharedCluster(t).ApplyObjects(t.Context(), objects...); err != nil {
		t.Fatal(err)
	}
}

// ListenOnLoopback returns a listener on a free loopback port, closed when the test ends.
func ListenOnLoopback(t testing.TB) net.Listener {
	t.Helper()
	listener, err := controlplane.ListenOnLoopback()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// WaitUntil polls check until it returns nil. After waitTimeout, it fails the test with the last
// error.
func WaitUntil(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", waitTimeout, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// WaitForPod waits until the pod exists and satisfies predicate, and returns it.
func WaitForPod(t testing.TB, namespace, name string, predicate func(*corev1.Pod) bool) (pod *corev1.Pod) {
	t.Helper()
	pods := SharedCluster(t).Client.CoreV1().Pods(namespace)
	WaitUntil(t, func() (err error) {
		if pod, err = pods.Get(t.Context(), name, metav1.GetOptions{}); err == nil && !predicate(pod) {
			err = fmt.Errorf("pod %s/%s is %s on node %q with conditions %+v",
				namespace, name, pod.Status.Phase, pod.Spec.NodeName, pod.Status.Conditions)
		}
		return err
	})
	return pod
}
