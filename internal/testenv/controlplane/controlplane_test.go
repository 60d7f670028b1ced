package controlplane_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
)

func TestMain(m *testing.M) {
	clustertest.RunTests(m, controlplane.Options{EnablesControllers: true, EnablesKubelet: true})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestStopClosesWatchesAndRemovesFiles(t *testing.T) {
	c := must(controlplane.Start(t.Context(), controlplane.Options{}))
	watch := must(c.Client.CoreV1().Pods("").Watch(t.Context(), metav1.ListOptions{}))
	c.Stop()
	for range watch.ResultChan() {
		t.Log("received an event while the watch was closing")
	}
	if _, err := os.Stat(c.Dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("%s still exists after Stop: %v", c.Dir, err)
	}
	if _, err := c.Client.Discovery().ServerVersion(); err == nil {
		t.Error("the API server still responds after Stop")
	}
}

func TestServerReportsReleaseVersion(t *testing.T) {
	info := must(clustertest.SharedCluster(t).Client.Discovery().ServerVersion())
	if v, err := version.ParseSemantic(info.GitVersion); err != nil || v.Major() != 1 {
		t.Errorf("version %q: %v", info.GitVersion, err)
	}
}

func TestRBACRestrictsUsersAndServiceAccounts(t *testing.T) {
	c, namespace := clustertest.SharedCluster(t), clustertest.CreateNamespace(t)
	clustertest.ApplyManifest(t, namespace, `
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: viewers}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: Group, name: viewers}, {kind: ServiceAccount, name: robot}]`)
	for name, config := range map[string]*rest.Config{
		"user":            c.UserConfig("sue", "viewers"),
		"service account": must(c.ServiceAccountConfig(t.Context(), namespace, "robot")),
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "kubeconfig")
			if err := controlplane.WriteKubeconfig(file, config); err != nil {
				t.Fatal(err)
			}
			core := kubernetes.NewForConfigOrDie(must(clientcmd.BuildConfigFromFlags("", file))).CoreV1()
			clustertest.WaitUntil(t, func() error {
				_, err := core.Pods(namespace).List(t.Context(), metav1.ListOptions{})
				return err
			})
			if _, err := core.Pods("default").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
				t.Errorf("listing pods of another namespace: %v", err)
			}
		})
	}
}

func TestServiceProxyUsesLatestRoute(t *testing.T) {
	c, namespace := clustertest.SharedCluster(t), clustertest.CreateNamespace(t)
	clustertest.ApplyManifest(t, namespace,
		`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{name: rest, port: 80}]}}`)
	service := controlplane.ServicePort{Namespace: namespace, Name: "web", Port: 80}
	get := func(client kubernetes.Interface, port string) (string, error) {
		body, err := client.CoreV1().Services(namespace).ProxyGet("", "web", port, "/a/b", map[string]string{"c": "d"}).DoRaw(t.Context())
		return string(body), err
	}
	for _, port := range []string{"80", "rest"} {
		backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, port+r.RequestURI)
		}))
		t.Cleanup(backend.Close)
		if err := c.RouteService(t.Context(), service, backend.Listener.Addr()); err != nil {
			t.Fatal(err)
		}
		if actual, err := get(c.Client, port); actual != port+"/a/b?c=d" {
			t.Errorf("port %s: unexpected response %q, error %v", port, actual, err)
		}
	}
	if _, err := get(kubernetes.NewForConfigOrDie(c.UserConfig("sue")), "80"); !apierrors.IsForbidden(err) {
		t.Errorf("a user without the permission: %v", err)
	}
	if err := c.RouteService(t.Context(), service, nil); err != nil {
		t.Fatal(err)
	}
	if _, err := get(c.Client, "80"); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("without a route: %v", err)
	}
}

func TestCustomResourceIsAppliedAfterItsDefinition(t *testing.T) {
	namespace := clustertest.CreateNamespace(t)
	clustertest.ApplyManifest(t, namespace, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: whales.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Whale, plural: whales}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: example.com/v1, kind: Whale, metadata: {generateName: moby-}}`)
	restClient := clustertest.SharedCluster(t).Client.Discovery().RESTClient()
	list, err := restClient.Get().AbsPath("/apis/example.com/v1/namespaces", namespace, "whales").DoRaw(t.Context())
	if !strings.Contains(string(list), "moby-") {
		t.Errorf("whales: %s, %v", list, err)
	}
}

func waitForPods(t *testing.T, namespace string, phase corev1.PodPhase, expected int) {
	t.Helper()
	clustertest.WaitUntil(t, func() error {
		options := metav1.ListOptions{FieldSelector: "status.phase=" + string(phase)}
		pods := must(clustertest.SharedCluster(t).Client.CoreV1().Pods(namespace).List(t.Context(), options))
		if actual := len(pods.Items); actual != expected {
			return fmt.Errorf("%d pods are %s, expected %d", actual, phase, expected)
		}
		return nil
	})
}
