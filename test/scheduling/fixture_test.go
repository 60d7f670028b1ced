// Package scheduling tests the scheduler against a real API server. There is no kubelet, so a
// bound pod does not change until a test updates it. Start reading at fixture.
package scheduling

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/logging"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/kubelet"
)

func TestMain(m *testing.M) { clustertest.RunTests(m, controlplane.Options{EnablesPodGroups: true}) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fixture gives one test exclusive use of the cluster. It has its own nodes, one namespace for
// both ConfigMaps and pods, and a scheduler with only the permissions that the scheduler declares.
type fixture struct {
	*testing.T
	client    kubernetes.Interface
	namespace string
	podClient typedcorev1.PodInterface
	// interceptRequest, if set before a scheduler starts, handles that scheduler's requests to the
	// API server.
	interceptRequest func(request *http.Request, server http.RoundTripper) (*http.Response, error)

	url           string
	loadedConfigs chan *config.Config
	stopScheduler func()
}

// newFixture creates one node for each element of nodeCPUs, and a queue file in which queues are
// the children of root.
func newFixture(t *testing.T, queues string, nodeCPUs ...string) *fixture {
	f := &fixture{
		T:             t,
		client:        clustertest.SharedCluster(t).Client,
		namespace:     clustertest.CreateNamespace(t),
		loadedConfigs: make(chan *config.Config, 16),
	}
	f.podClient = f.client.CoreV1().Pods(f.namespace)
	t.Cleanup(func() {
		f.requireNoError(f.client.CoreV1().Nodes().DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	for i, cpu := range nodeCPUs {
		f.addNode(fmt.Sprint("node-", i), cpu)
	}
	must(f.client.CoreV1().ConfigMaps(f.namespace).Create(t.Context(), newQueueConfigMap(queues), metav1.CreateOptions{}))
	return f
}

// newQueueConfigMap returns a ConfigMap with a queue file in which root has the given children.
// The placement rule uses the queue that each pod specifies.
func newQueueConfigMap(children string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Name: config.OverridesConfigMapName, Data: map[string]string{"queues.yaml": `
partitions:
- name: default
  placementrules: [{name: provided}]
  queues: [{name: root, submitacl: "*", queues: [` + children + `]}]`}}
}

func (f *fixture) requireNoError(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) addNode(name, cpu string) {
	must(f.client.CoreV1().Nodes().Create(f.Context(), kubelet.NewNode(name, cpu, "64Gi"), metav1.CreateOptions{}))
}

// grantPermissions grants permissions to the user named f.namespace, and waits until they are in
// effect.
func (f *fixture) grantPermissions(permissions []clientconfig.Permission) {
	role := &rbacv1.ClusterRole{GenerateName: f.namespace}
	for _, p := range permissions {
		role.Rules = append(role.Rules, rbacv1.PolicyRule{
			Verbs:     []string{p.Verb},
			APIGroups: []string{p.Group},
			Resources: []string{strings.TrimSuffix(p.Resource+"/"+p.Subresource, "/")},
		})
	}
	role = must(f.client.RbacV1().ClusterRoles().Create(f.Context(), role, metav1.CreateOptions{}))
	must(f.client.RbacV1().ClusterRoleBindings().Create(f.Context(), &rbacv1.ClusterRoleBinding{
		Name:     role.Name,
		RoleRef:  rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: f.namespace}},
	}, metav1.CreateOptions{}))
	user := must(kubernetes.NewForConfig(clustertest.SharedCluster(f).UserConfig(f.namespace)))
	clustertest.WaitUntil(f, func() error { return clientconfig.CheckPermissions(f.Context(), user, permissions[:1]) })
}

func (f *fixture) listRequiredPermissions() []clientconfig.Permission {
	return scheduler.Permissions(f.namespace, must(constraints.DiscoverAPIFeatures(f.Context(), f.client)))
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func (f *fixture) newOptions() scheduler.Options {
	opts := scheduler.Options{
		ClientConfig: clustertest.SharedCluster(f).UserConfig(f.namespace), Namespace: f.namespace, LogRegistry: logging.New(f.Output()),
		Listener: clustertest.ListenOnLoopback(f), UIListener: clustertest.ListenOnLoopback(f), OnConfigApplied: func(c *config.Config) { f.loadedConfigs <- c },
	}
	if f.interceptRequest != nil {
		opts.ClientConfig.Wrap(func(server http.RoundTripper) http.RoundTripper {
			return roundTripperFunc(func(request *http.Request) (*http.Response, error) { return f.interceptRequest(request, server) })
		})
	}
	f.url = "http://" + opts.Listener.Addr().String()
	return opts
}

// startScheduler starts a scheduler with the required permissions, and waits until it is
// scheduling.
func (f *fixture) startScheduler() *fixture {
	f.Helper()
	return f.startSchedulerWithPermissions(f.listRequiredPermissions())
}

func (f *fixture) startSchedulerWithPermissions(permissions []clientconfig.Permission) *fixture {
	f.Helper()
	f.grantPermissions(permissions)
	ctx, cancel := context.WithCancel(f.Context())
	opts, errCh := f.newOptions(), make(chan error, 1)
	go func() { errCh <- scheduler.Run(ctx, opts) }()
	select {
	case err := <-errCh:
		cancel()
		f.Fatalf("the scheduler did not start: %v", err)
	case <-f.loadedConfigs:
	}
	f.stopScheduler = sync.OnceFunc(func() {
		cancel()
		if <-errCh != nil {
			f.Error("the scheduler did not shut down cleanly")
		}
	})
	f.Cleanup(f.stopScheduler)
	return f
}

// reloadQueues replaces the children of root, and waits until the scheduler has processed the
// update.
func (f *fixture) reloadQueues(children string) {
	must(f.client.CoreV1().ConfigMaps(f.namespace).Update(f.Context(), newQueueConfigMap(children), metav1.UpdateOptions{}))
	<-f.loadedConfigs
}

// createPod creates a pod that has its own application ID and passes the restricted Pod Security
// level. queue defaults to root.a. Each extraYAML is merged into the pod, with "Y/" expanded to
// "yunikorn.apache.org/".
func (f *fixture) createPod(name, queue, cpu string, extraYAML ...string) *corev1.Pod {
	f.Helper()
	var pod corev1.Pod
	for _, text := range append([]string{fmt.Sprintf(`
metadata: {name: %s, labels: {applicationId: %[1]s, queue: %s}}
spec:
  schedulerName: %s
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
  - {name: main, image: none, resources: {requests: {cpu: %s}}, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}`,
		name, cmp.Or(queue, "root.a"), wellknown.SchedulerName, cpu)}, extraYAML...) {
		f.requireNoError(yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "Y/", "yunikorn.apache.org/")), &pod))
	}
	return must(f.podClient.Create(f.Context(), &pod, metav1.CreateOptions{}))
}

func (f *fixture) deletePod(name string) {
	f.Helper()
	f.requireNoError(f.podClient.Delete(f.Context(), name, *metav1.NewDeleteOptions(0)))
}

func (f *fixture) waitForPod(name string, predicate func(*corev1.Pod) bool) *corev1.Pod {
	f.Helper()
	return clustertest.WaitForPod(f, f.namespace, name, predicate)
}

func isBound(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }

func findCondition(pod *corev1.Pod, conditionType corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == conditionType {
			return c
		}
	}
	return corev1.PodCondition{}
}

// newPendingReasonPredicate returns a predicate for an unbound pod whose PodScheduled condition is False, with
// the given reason and a message that contains text.
func newPendingReasonPredicate(reason, text string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool {
		c := findCondition(pod, corev1.PodScheduled)
		return !isBound(pod) && c.Status == corev1.ConditionFalse && c.Reason == reason && strings.Contains(c.Message, text)
	}
}

// listEvents returns the Events of the named object, each formatted as "Type Reason: message".
func (f *fixture) listEvents(object string) (lines []string) {
	list := must(f.client.CoreV1().Events(f.namespace).List(f.Context(), metav1.ListOptions{
		FieldSelector: "involvedObject.name=" + object,
	}))
	for _, event := range list.Items {
		lines = append(lines, fmt.Sprintf("%s %s: %s", event.Type, event.Reason, event.Message))
	}
	return lines
}

// waitForEvent waits until object has an Event with typeAndReason and a message that contains
// text.
func (f *fixture) waitForEvent(object, typeAndReason, text string) {
	f.Helper()
	clustertest.WaitUntil(f, func() error {
		lines := f.listEvents(object)
		for _, line := range lines {
			if message, ok := strings.CutPrefix(line, typeAndReason+":"); ok && strings.Contains(message, text) {
				return nil
			}
		}
		return fmt.Errorf("%s has no %s with %q among %q", object, typeAndReason, text, lines)
	})
}

func (f *fixture) fetchBody(path string) string {
	response := must(http.Get(f.url + path))
	defer func() { _ = response.Body.Close() }()
	return string(must(io.ReadAll(response.Body)))
}
