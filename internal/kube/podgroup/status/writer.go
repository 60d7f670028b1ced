// Package status writes the statuses of PodGroups, which their operators wait for. It derives them
// only from cached objects, so a new leader needs no state from the previous one. Start reading at
// Writer.reconcileStatus.
package status

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
)

const (
	// debounceDelay coalesces the changes to a gang's pods into one write.
	debounceDelay = 250 * time.Millisecond
	// recheckInterval is the requeue delay for a group without pods in a namespace that Narwhal
	// does not manage.
	recheckInterval = 10 * time.Second
	writeTimeout    = 15 * time.Second
	writeQPS        = 50
	workerCount     = 4
	podGroupIndex   = "podGroup"
)

// sourcesWithStatus are the sources whose PodGroups get a status.
var sourcesWithStatus = []wellknown.GangSource{wellknown.SourceKubernetes, wellknown.SourceVolcano}

// ListRequiredPermissions returns the permissions that a Writer needs if the kinds are served.
func ListRequiredPermissions() []clientconfig.Permission {
	return slices.Concat(
		clientconfig.NewPermissions("", "podgroups.scheduling.k8s.io/status", "patch"),
		clientconfig.NewPermissions("", "podgroups.scheduling.volcano.sh", "patch"),
		clientconfig.NewPermissions("", "podgroups.scheduling.volcano.sh/status", "patch"),
	)
}

// Options contains the dependencies of a Writer.
type Options struct {
	RESTConfig      *rest.Config
	Catalog         *podgroup.Catalog
	PodInformer     cache.SharedIndexInformer // contains only unfinished pods
	NamespaceLister corelisters.NamespaceLister
	// CountFinishedPods counts the finished pods of group that were created since the given time.
	CountFinishedPods func(group wellknown.ExternalGroup, since time.Time) (succeeded, failed int64)
	// GetAdmissionSettings returns the current admission settings.
	GetAdmissionSettings func() *config.AdmissionSettings
	Log                  *slog.Logger
}

// Writer reconciles the statuses of PodGroups.
type Writer struct {
	opts   Options
	client dynamic.Interface
	queue  workqueue.TypedRateLimitingInterface[wellknown.ExternalGroup]

	mu sync.Mutex
	// evictionMessages is filled by the pod event handler, since the victims may be deleted before
	// the group is reconciled.
	evictionMessages map[wellknown.ExternalGroup]string
}

// New returns a Writer, which writes nothing until Run is called.
func New(opts Options) (*Writer, error) {
	config := rest.CopyConfig(opts.RESTConfig)
	config.QPS, config.Burst, config.RateLimiter, config.Timeout = writeQPS, 2*writeQPS, nil, writeTimeout
	config.WarningHandler, config.WarningHandlerWithContext = rest.NoWarnings{}, nil
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	w := &Writer{opts: opts, client: client, evictionMessages: map[wellknown.ExternalGroup]string{}}
	return w, opts.PodInformer.AddIndexers(cache.Indexers{
		podGroupIndex: func(object any) (keys []string, _ error) {
			for _, group := range listPodGroups(object.(*corev1.Pod)) {
				keys = append(keys, formatGroupKey(group))
			}
			return keys, nil
		},
	})
}

// listPodGroups returns the PodGroups that pod references. It includes a group that another
// declaration overrides, because that group's operator still waits for the status.
func listPodGroups(pod *corev1.Pod) (groups []wellknown.ExternalGroup) {
	for _, source := range sourcesWithStatus {
		if group := wellknown.ReadExternalGroup(source, &pod.ObjectMeta, pod.Spec.SchedulingGroup); group.Name != "" {
			groups = append(groups, group)
		}
	}
	return groups
}

func formatGroupKey(g wellknown.ExternalGroup) string {
	return string(g.Source) + "/" + g.Namespace + "/" + g.Name
}

// Run writes statuses until ctx is cancelled. Only the leader may call it, and only once.
func (w *Writer) Run(ctx context.Context) {
	rateLimiter := workqueue.NewTypedItemExponentialFailureRateLimiter[wellknown.ExternalGroup](time.Second, time.Minute)
	w.queue = workqueue.NewTypedRateLimitingQueue(rateLimiter)
	context.AfterFunc(ctx, w.queue.ShutDown)
	if _, err := w.opts.PodInformer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: w.handlePodChange, DeleteFunc: w.handlePodChange,
		UpdateFunc: func(oldObj, newObj any) {
			w.handlePodChange(oldObj)
			w.handlePodChange(newObj)
		},
	}); err != nil {
		return // the informer has stopped, and so has the scheduler
	}
	w.opts.Catalog.AddListener(w)
	for _, source := range sourcesWithStatus {
		w.OnKindChange(source)
	}
	var workers sync.WaitGroup
	for range workerCount {
		workers.Go(func() { w.runWorker(ctx) })
	}
	workers.Wait()
}

// OnGroupChange implements podgroup.Listener.
func (w *Writer) OnGroupChange(oldObj, newObj *podgroup.PodGroup) {
	if g := cmp.Or(newObj, oldObj); slices.Contains(sourcesWithStatus, g.Source) {
		w.queue.Add(g.Group())
	}
}

// OnKindChange implements podgroup.Listener.
func (w *Writer) OnKindChange(source wellknown.GangSource) {
	for _, g := range w.opts.Catalog.List(source) {
		w.OnGroupChange(nil, g)
	}
}

func (w *Writer) handlePodChange(object any) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return
	}
	for _, group := range listPodGroups(pod) {
		c := findCondition(pod, corev1.DisruptionTarget)
		isPreempted := c.Status == corev1.ConditionTrue && c.Reason == corev1.PodReasonPreemptionByScheduler
		if group.Source == wellknown.SourceKubernetes && isPreempted {
			g, err := w.opts.Catalog.Get(group)
			if err == nil && (g.EvictsAllMembers || pod.Annotations[wellknown.DisruptionModeAnnotation] == wellknown.DisruptAll) {
				w.mu.Lock()
				w.evictionMessages[group] = "The group's pods have been preempted together."
				w.mu.Unlock()
			}
		}
		w.queue.AddAfter(group, debounceDelay)
	}
}

func (w *Writer) runWorker(ctx context.Context) {
	for {
		group, stopped := w.queue.Get()
		if stopped {
			return
		}
		w.mu.Lock()
		evictionMessage := w.evictionMessages[group]
		w.mu.Unlock()
		switch err := w.reconcileStatus(ctx, group, evictionMessage); {
		case err == nil, apierrors.IsNotFound(err), ctx.Err() != nil:
			w.queue.Forget(group)
			if evictionMessage != "" {
				w.mu.Lock()
				delete(w.evictionMessages, group)
				w.mu.Unlock()
			}
		case apierrors.IsConflict(err): // the watch event for the newer object requeues the group
		default:
			if w.queue.NumRequeues(group) == 0 {
				w.opts.Log.Warn(
					"Cannot write a PodGroup's status; will keep trying",
					"namespace", group.Namespace, "group", group.String(), "error", err,
				)
			}
			w.queue.AddRateLimited(group)
		}
		w.queue.Done(group)
	}
}

func (w *Writer) reconcileStatus(ctx context.Context, group wellknown.ExternalGroup, evictionMessage string) error {
	g, _ := w.opts.Catalog.Get(group) // the group is requeued if it becomes readable again
	if g == nil {
		return nil
	}
	pods, err := w.opts.PodInformer.GetIndexer().ByIndex(podGroupIndex, formatGroupKey(group))
	if err != nil {
		return err
	}
	var summary podSummary
	for _, pod := range pods {
		summary.addPod(pod.(*corev1.Pod))
	}
	if summary.hasForeignPod {
		return nil
	}
	summary.succeededCount, summary.failedCount = w.opts.CountFinishedPods(group, g.CreationTimestamp.Time)
	endpoint := w.opts.Catalog.Endpoint(group.Source)
	if group.Source == wellknown.SourceKubernetes {
		if changed := computeChangedConditions(g, endpoint.Resource.Version, &summary, evictionMessage); len(changed) > 0 {
			return w.patchStatus(ctx, g, endpoint, types.StrategicMergePatchType, statusPatch{Conditions: changed})
		}
		return nil
	}
	phase := computeVolcanoPhase(g, &summary)
	if phase == g.Phase {
		return nil
	}
	if summary.isEmpty() && !w.isManagedNamespace(group.Namespace) {
		w.queue.AddAfter(group, recheckInterval)
		return nil
	}
	return w.patchStatus(ctx, g, endpoint, types.MergePatchType, statusPatch{Phase: phase})
}

// isManagedNamespace reports whether the namespace's pods are assigned to Narwhal regardless of
// their spec.schedulerName.
func (w *Writer) isManagedNamespace(name string) bool {
	namespace, err := w.opts.NamespaceLister.Get(name)
	settings := w.opts.GetAdmissionSettings()
	return err == nil && settings.SelectsNamespace(namespace.Labels) && settings.ShouldProcessNamespace(name, namespace.Annotations)
}

// patchStatus patches g's status with a resourceVersion precondition. It fails if the cached
// object is stale, so that no status is written twice.
func (w *Writer) patchStatus(
	ctx context.Context, g *podgroup.PodGroup, endpoint podgroup.Endpoint, patchType types.PatchType, next statusPatch,
) error {
	type precondition struct {
		ResourceVersion string `json:"resourceVersion"`
	}
	patch, err := json.Marshal(struct {
		Metadata precondition `json:"metadata"`
		Status   statusPatch  `json:"status"`
	}{precondition{g.ResourceVersion}, next})
	if err != nil {
		return err
	}
	var subresources []string
	if endpoint.HasStatus {
		subresources = []string{"status"}
	}
	groups := w.client.Resource(endpoint.Resource).Namespace(g.Namespace)
	_, err = groups.Patch(ctx, g.Name, patchType, patch, metav1.PatchOptions{}, subresources...)
	return err
}
