package scenarios

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/util/retry"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/logging"
	process "github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
)

const installNamespace = "yunikorn"

// liveCluster implements testCluster with its own real control plane, in real time.
type liveCluster struct {
	*stepLogger
	*controlplane.Cluster
	ctx           context.Context
	dynamicClient dynamic.Interface
	restMapper    meta.ResettableRESTMapper
	stopScheduler func()
	// cachedPods is the result of the last list. It is reset when time advances or a pod is
	// written.
	cachedPods []*corev1.Pod
}

func newLiveCluster(logger *stepLogger) *liveCluster {
	start := time.Now()
	logger.elapsedTime = func() time.Duration { return time.Since(start) }
	l := &liveCluster{stepLogger: logger, ctx: logger.t.Context()}
	var err error
	l.Cluster, err = controlplane.Start(l.ctx, controlplane.Options{EnablesControllers: true, EnablesPodGroups: true})
	l.requireNoError(err)
	logger.t.Cleanup(l.Stop)
	l.dynamicClient, err = dynamic.NewForConfig(l.Config())
	l.requireNoError(err)
	l.restMapper = restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(l.Client.Discovery()))
	l.createNamespace(installNamespace, nil)
	l.startScheduler()
	return l
}

func (l *liveCluster) startScheduler() {
	ctx, cancel := context.WithCancel(l.ctx)
	started, errCh := make(chan struct{}), make(chan error, 1)
	configured := sync.OnceFunc(func() { close(started) })
	opts := process.Options{
		ClientConfig: l.Config(), Namespace: installNamespace, LogRegistry: logging.New(l.t.Output()),
		Listener: clustertest.ListenOnLoopback(l.t), UIListener: clustertest.ListenOnLoopback(l.t), OnConfigApplied: func(*config.Config) { configured() },
	}
	go func() { errCh <- process.Run(ctx, opts) }()
	select {
	case err := <-errCh:
		cancel()
		l.t.Fatalf("%s: the scheduler did not start: %v", l.formatPosition(), err)
	case <-started:
	}
	l.stopScheduler = sync.OnceFunc(func() {
		cancel()
		if err := <-errCh; err != nil {
			l.t.Errorf("%s: the scheduler ended with: %v", l.formatPosition(), err)
		}
	})
	l.t.Cleanup(l.stopScheduler)
}

func (l *liveCluster) restartScheduler() {
	l.stopScheduler()
	l.startScheduler()
}

func (l *liveCluster) advanceTime(duration time.Duration) {
	time.Sleep(duration)
	l.cachedPods = nil
}

func (*liveCluster) currentTime() time.Time { return time.Now() }

// auditEngine does nothing, because the test has no access to the real scheduler's engine.
func (*liveCluster) auditEngine() {}

func (l *liveCluster) setQueueFile(queues string) {
	configMaps := l.Client.CoreV1().ConfigMaps(installNamespace)
	_, err := configMaps.Update(l.ctx, newConfigMap(queues), metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = configMaps.Create(l.ctx, newConfigMap(queues), metav1.CreateOptions{})
	}
	l.requireNoError(err)
}

func (l *liveCluster) deleteConfigMap() {
	l.requireNoError(l.Client.CoreV1().ConfigMaps(installNamespace).Delete(l.ctx, config.OverridesConfigMapName, metav1.DeleteOptions{}))
}

func (l *liveCluster) ignoreAlreadyExists(_ metav1.Object, err error) {
	l.t.Helper()
	if !apierrors.IsAlreadyExists(err) {
		l.requireNoError(err)
	}
}

func (l *liveCluster) createNamespace(name string, annotations stringMap) {
	core := l.Client.CoreV1()
	namespace, account := &corev1.Namespace{Name: name, Annotations: annotations}, &corev1.ServiceAccount{Name: "default"}
	l.ignoreAlreadyExists(core.Namespaces().Create(l.ctx, namespace, metav1.CreateOptions{}))
	l.ignoreAlreadyExists(core.ServiceAccounts(name).Create(l.ctx, account, metav1.CreateOptions{}))
}

func (l *liveCluster) createNode(node *corev1.Node) {
	node.Status.Capacity = node.Status.Allocatable
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	_, err := l.Client.CoreV1().Nodes().Create(l.ctx, node, metav1.CreateOptions{})
	l.requireNoError(err)
}

func (l *liveCluster) deleteNode(name string) {
	l.requireNoError(l.Client.CoreV1().Nodes().Delete(l.ctx, name, metav1.DeleteOptions{}))
}

func (l *liveCluster) createBudget(pdb *policyv1.PodDisruptionBudget) {
	_, err := l.Client.PolicyV1().PodDisruptionBudgets(pdb.Namespace).Create(l.ctx, pdb, metav1.CreateOptions{})
	l.requireNoError(err)
}

func (l *liveCluster) ensurePriorityClass(value int32) string {
	class := &schedulingv1.PriorityClass{Name: fmt.Sprint("priority", value), Value: value}
	l.ignoreAlreadyExists(l.Client.SchedulingV1().PriorityClasses().Create(l.ctx, class, metav1.CreateOptions{}))
	return class.Name
}

// createDaemonSet creates a DaemonSet that selects no node, so that it can own pods without
// creating any.
func (l *liveCluster) createDaemonSet(namespace, name string) types.UID {
	labels := map[string]string{"idle": name}
	set, err := l.Client.AppsV1().DaemonSets(namespace).Create(l.ctx, &appsv1.DaemonSet{
		Name: name,
		Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{NodeSelector: labels, Containers: []corev1.Container{{Name: "main", Image: "none"}}},
		}},
	}, metav1.CreateOptions{})
	l.requireNoError(err)
	return set.UID
}

func (l *liveCluster) listPods() []*corev1.Pod {
	if l.cachedPods == nil {
		all, err := l.Client.CoreV1().Pods(metav1.NamespaceAll).List(l.ctx, metav1.ListOptions{})
		l.requireNoError(err)
		for i := range all.Items {
			l.cachedPods = append(l.cachedPods, &all.Items[i])
		}
	}
	return l.cachedPods
}

func (l *liveCluster) findPod(name string) *corev1.Pod {
	pods := l.listPods()
	if i := slices.IndexFunc(pods, func(p *corev1.Pod) bool { return p.Name == name }); i >= 0 {
		return pods[i]
	}
	return nil
}

// createPod retries Forbidden errors, because the admission plugins' caches may not contain a new
// PriorityClass or ServiceAccount yet.
func (l *liveCluster) createPod(pod *corev1.Pod) {
	l.cachedPods = nil
	l.requireNoError(retry.OnError(retry.DefaultBackoff, apierrors.IsForbidden, func() error {
		_, err := l.Client.CoreV1().Pods(pod.Namespace).Create(l.ctx, pod, metav1.CreateOptions{})
		return err
	}))
}

func (l *liveCluster) updatePod(pod *corev1.Pod, change func(*corev1.Pod)) {
	l.cachedPods = nil
	pods := l.Client.CoreV1().Pods(pod.Namespace)
	l.ignoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current, err := pods.Get(l.ctx, pod.Name, metav1.GetOptions{})
		if err != nil || current.UID != pod.UID {
			return err
		}
		changed, update := current.DeepCopy(), pods.UpdateStatus
		change(changed)
		if equality.Semantic.DeepEqual(changed.Status, current.Status) {
			update = pods.Update
		}
		_, err = update(l.ctx, changed, metav1.UpdateOptions{})
		return err
	}))
}

func (l *liveCluster) deletePod(pod *corev1.Pod) {
	l.cachedPods = nil
	l.ignoreNotFound(l.Client.CoreV1().Pods(pod.Namespace).Delete(l.ctx, pod.Name, metav1.DeleteOptions{}))
}

func (l *liveCluster) removePod(pod *corev1.Pod) {
	l.cachedPods = nil
	l.ignoreNotFound(l.Client.CoreV1().Pods(pod.Namespace).Delete(l.ctx, pod.Name, *metav1.NewDeleteOptions(0)))
}

func (l *liveCluster) ignoreNotFound(err error) {
	l.t.Helper()
	if !apierrors.IsNotFound(err) {
		l.requireNoError(err)
	}
}

// waitForResourceClient returns a client for kind. It waits for discovery, because the CRD may be
// new.
func (l *liveCluster) waitForResourceClient(apiVersion, kind string) dynamic.ResourceInterface {
	var mapping *meta.RESTMapping
	clustertest.WaitUntil(l.t, func() (err error) {
		gvk := schema.FromAPIVersionAndKind(apiVersion, kind)
		mapping, err = l.restMapper.RESTMapping(gvk.GroupKind(), gvk.Version)
		if err != nil {
			l.restMapper.Reset()
		}
		return err
	})
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		return l.dynamicClient.Resource(mapping.Resource).Namespace(scenarioNamespace)
	}
	return l.dynamicClient.Resource(mapping.Resource)
}

// applyObject merges text into the existing object, or creates the object.
func (l *liveCluster) applyObject(text jsonDocument) metav1.Object {
	var object unstructured.Unstructured
	l.requireNoError(text.unmarshalIntoObject(&object))
	resource := l.waitForResourceClient(object.GetAPIVersion(), object.GetKind())
	stored, err := resource.Patch(l.ctx, object.GetName(), types.MergePatchType, text, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		stored, err = resource.Create(l.ctx, &object, metav1.CreateOptions{})
	}
	l.requireNoError(err)
	return stored
}

// removeObject deletes the object that reference names as "apiVersion Kind name".
func (l *liveCluster) removeObject(reference string) {
	fields := strings.Fields(reference)
	if len(fields) != 3 {
		l.t.Fatalf("%s: remove is %q, expected \"apiVersion Kind name\"", l.formatPosition(), reference)
	}
	l.requireNoError(l.waitForResourceClient(fields[0], fields[1]).Delete(l.ctx, fields[2], metav1.DeleteOptions{}))
}

func (l *liveCluster) diffObjectCount(apiVersion, kind string, expected countRange) []string {
	objects, err := l.waitForResourceClient(apiVersion, kind).List(l.ctx, metav1.ListOptions{})
	l.requireNoError(err)
	if count := len(objects.Items); count < expected.minCount || count > expected.maxCount {
		return []string{fmt.Sprintf("count is %d, expected %v", count, expected)}
	}
	return nil
}

// installCRD installs a CRD that accepts any fields. name has the form "group/version Kind".
func (l *liveCluster) installCRD(name string) {
	apiVersion, kind, _ := strings.Cut(name, " ")
	l.requireNoError(l.InstallStubCRD(l.ctx, schema.FromAPIVersionAndKind(apiVersion, kind)))
	l.waitForResourceClient(apiVersion, kind)
}

func (l *liveCluster) diffStatus(apiVersion, kind, name string, expected stringMap) (mismatches []string) {
	object, err := l.waitForResourceClient(apiVersion, kind).Get(l.ctx, name, metav1.GetOptions{})
	l.requireNoError(err)
	for field, value := range expected {
		if actual, _, _ := unstructured.NestedFieldNoCopy(object.Object, "status", field); fmt.Sprint(actual) != value {
			mismatches = append(mismatches, fmt.Sprintf("%s is %v, expected %s", field, actual, value))
		}
	}
	return mismatches
}
