package ingest

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	resourcelisters "k8s.io/client-go/listers/resource/v1"
	schedulinglisters "k8s.io/client-go/listers/scheduling/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
	"github.com/narwhal-scheduler/narwhal/internal/usergroups"
)

// ConstraintsSink receives nodes and pods on the event loop. An object is set here before it is
// set in the engine, and removed here after it is removed from the engine. Package constraints
// implements it.
type ConstraintsSink interface {
	SetNode(*corev1.Node)
	RemoveNode(name string)
	SetPod(*corev1.Pod) (changed bool)
	RemovePod(model.UID)
}

// GroupResolver looks up the groups of users. *usergroups.Resolver implements it.
type GroupResolver interface {
	LookupCached(user string) (usergroups.LookupResult, bool)
	Lookup(ctx context.Context, user string) usergroups.LookupResult
}

// Options holds the dependencies of EventHandlers.
type Options struct {
	// Client fetches objects that are not in the informer caches yet.
	Client    kubernetes.Interface
	Informers informers.SharedInformerFactory // from NewInformers
	// FinishedPods is the value passed to NewInformers. It and PodGroups may be nil.
	FinishedPods  *FinishedPods
	PodGroups     *podgroup.Catalog
	APIFeatures   constraints.APIFeatures
	Settings      config.Settings
	GroupResolver GroupResolver
	Constraints   ConstraintsSink
	Updates       *eventloop.UpdateQueue
	// RecordEvent records an Event for a pod. It must not block.
	RecordEvent func(model.RecordEvent)
	// OnPodTerminated, which may be nil, receives the last state of each of Narwhal's bound pods
	// before the pod is removed from the engine. It must not block.
	OnPodTerminated func(*corev1.Pod)
	Log             *slog.Logger
}

// EventHandlers translates objects on the informers' goroutines and enqueues the resulting updates
// for the event loop.
type EventHandlers struct {
	opts       Options
	translator *Translator
	// eventSources are registered and synced in order, with pods last.
	eventSources []eventSource

	podLister           corelisters.PodLister
	namespaceLister     corelisters.NamespaceLister
	priorityClassLister schedulinglisters.PriorityClassLister
	volumeClaimLister   corelisters.PersistentVolumeClaimLister
	resourceClaimLister resourcelisters.ResourceClaimLister
	fetchedObjects      *utilcache.LRUExpireCache // objects read from the API server, by objectReference
	recentWarnings      *utilcache.LRUExpireCache // warnings within warningRepeatInterval

	mu                sync.Mutex
	ctx               context.Context // passed to Start; cancels the fetches
	isStarted         bool            // pod updates are not enqueued until it is true
	pods              map[types.UID]*trackedPod
	gatedPods         map[types.UID]*model.Pod
	disruptionBudgets map[string][]DisruptionBudget // by namespace
	nodes             map[string]*corev1.Node
	deviceCatalog     *deviceCatalog
	// dependentPods maps an object to the pods to translate again when it changes.
	dependentPods map[objectReference]sets.Set[*trackedPod]
	// chargedPodByClaim maps each device claim to the one bound pod that is charged for it. Until
	// there is such a pod, every pod that shares the claim is charged.
	chargedPodByClaim map[objectReference]*trackedPod
	// deferredPods lists, by computeOrderingKey, the new pods that are blocked by a fetch and the
	// pods that arrived after them. The order matters because an application takes its properties
	// from its first pod.
	deferredPods      map[string][]*trackedPod
	backgroundFetches map[objectReference]*backgroundFetch
	// unresolvedUsers maps each user whose group lookup is being retried to the last failed
	// result.
	unresolvedUsers map[string]usergroups.LookupResult
}

type eventSource struct {
	informer cache.SharedIndexInformer
	handler  cache.ResourceEventHandler
}

// NewEventHandlers registers the required informers, which the caller must start. They may run for
// any length of time before Start is called.
func NewEventHandlers(opts Options) *EventHandlers {
	core, classes := opts.Informers.Core().V1(), opts.Informers.Scheduling().V1().PriorityClasses()
	h := &EventHandlers{
		opts: opts, translator: NewTranslator(opts.Settings, opts.APIFeatures),
		namespaceLister: core.Namespaces().Lister(), priorityClassLister: classes.Lister(),
		volumeClaimLister: core.PersistentVolumeClaims().Lister(),
		fetchedObjects:    utilcache.NewLRUExpireCache(fetchedObjectCacheSize),
		recentWarnings:    utilcache.NewLRUExpireCache(warningCacheSize),
		podLister:         core.Pods().Lister(), unresolvedUsers: map[string]usergroups.LookupResult{},
		pods: map[types.UID]*trackedPod{}, gatedPods: map[types.UID]*model.Pod{}, disruptionBudgets: map[string][]DisruptionBudget{},
		dependentPods: map[objectReference]sets.Set[*trackedPod]{}, chargedPodByClaim: map[objectReference]*trackedPod{},
		deferredPods: map[string][]*trackedPod{}, backgroundFetches: map[objectReference]*backgroundFetch{},
		nodes: map[string]*corev1.Node{}, deviceCatalog: newDeviceCatalog(),
	}
	if opts.APIFeatures.HasDRA {
		claims := opts.Informers.Resource().V1().ResourceClaims()
		h.resourceClaimLister = claims.Lister()
		h.eventSources = append(h.eventSources, eventSource{claims.Informer(), newLockedHandler(h, h.handleResourceClaimChange)},
			eventSource{opts.Informers.Resource().V1().DeviceClasses().Informer(), newLockedHandler(h, h.handleDeviceClassChange)},
			eventSource{opts.Informers.Resource().V1().ResourceSlices().Informer(), newLockedHandler(h, h.handleSliceChange)})
	}
	h.eventSources = append(h.eventSources,
		eventSource{core.PersistentVolumeClaims().Informer(), newLockedHandler(h, h.handleVolumeClaimChange)},
		eventSource{core.Namespaces().Informer(), newLockedHandler(h, h.handleNamespaceChange)},
		eventSource{classes.Informer(), newLockedHandler(h, h.handlePriorityClassChange)},
		eventSource{opts.Informers.Policy().V1().PodDisruptionBudgets().Informer(), newLockedHandler(h, h.handleBudgetChange)},
		eventSource{core.Nodes().Informer(), newLockedHandler(h, h.handleNodeChange)},
		eventSource{core.Pods().Informer(), newLockedHandler(h, h.handlePodChange)},
	)
	return h
}

// Start returns once Options.Updates contains the whole cluster: every node, every succeeded gang
// member, then every pod, oldest first. Later changes are enqueued for as long as the informers
// run.
func (h *EventHandlers) Start(ctx context.Context) error {
	h.ctx = ctx
	if err := h.opts.Informers.WaitForCacheSyncWithContext(ctx).AsError(); err != nil {
		return err
	}
	if catalog := h.opts.PodGroups; catalog != nil {
		catalog.AddListener(podGroupListener{h})
		catalog.RefreshAllKinds(ctx) // a PodGroup may specify the queue of its bound pods
	}
	for _, s := range h.eventSources {
		registration, err := s.informer.AddEventHandler(s.handler)
		if err != nil {
			return err
		}
		if !cache.WaitFor(ctx, "", registration.HasSyncedChecker()) {
			return context.Cause(ctx)
		}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	// The timeout prevents one unreadable object from blocking all scheduling.
	fetchCtx, cancel := context.WithTimeout(ctx, startupFetchTimeout)
	defer cancel()
	for shouldWait := true; shouldWait && fetchCtx.Err() == nil; shouldWait = h.hasDeferredBoundPod() {
		fetches := slices.Collect(maps.Values(h.backgroundFetches))
		h.mu.Unlock()
		for _, fetch := range fetches {
			select {
			case <-fetch.done:
			case <-fetchCtx.Done():
			}
		}
		h.mu.Lock()
	}
	h.isStarted = true
	h.enqueueSucceededMembers()
	pods := slices.DeleteFunc(slices.Collect(maps.Values(h.pods)), func(p *trackedPod) bool { return p.input == nil })
	order := model.NewRecoveryComparator(func(yield func(*model.Pod) bool) {
		for i := 0; i < len(pods) && yield(pods[i].input); i++ {
			continue
		}
	})
	slices.SortFunc(pods, func(a, b *trackedPod) int { return order(a.input, b.input) })
	for _, p := range pods {
		h.enqueuePodUpdate(p)
	}
	return context.Cause(ctx)
}

func (h *EventHandlers) handleNodeChange(oldObj, newObj *corev1.Node) {
	sink := h.opts.Constraints
	if newObj == nil {
		delete(h.nodes, oldObj.Name)
		h.opts.Updates.Enqueue(eventloop.ObjectKey{Kind: "node", Name: oldObj.Name}, func(e *engine.Engine) {
			e.RemoveNode(oldObj.Name)
			sink.RemoveNode(oldObj.Name)
		})
		return
	}
	input := TranslateNode(newObj)
	h.nodes[newObj.Name] = newObj
	h.deviceCatalog.addDeviceCapacity(input)
	h.opts.Updates.Enqueue(eventloop.ObjectKey{Kind: "node", Name: newObj.Name}, func(e *engine.Engine) {
		sink.SetNode(newObj)
		e.SetNode(input)
	})
}

func (h *EventHandlers) handleBudgetChange(oldObj, newObj *policyv1.PodDisruptionBudget) {
	pdb := cmp.Or(newObj, oldObj)
	budget := TranslateBudget(pdb)
	key := eventloop.ObjectKey{Kind: "budget", Name: budget.Name}
	budgets := slices.DeleteFunc(h.disruptionBudgets[pdb.Namespace], func(b DisruptionBudget) bool { return b.Name == budget.Name })
	if newObj == nil {
		h.opts.Updates.Enqueue(key, func(e *engine.Engine) { e.RemoveDisruptionBudget(budget.Name) })
	} else {
		budgets = append(budgets, budget)
		h.opts.Updates.Enqueue(key, func(e *engine.Engine) { e.SetDisruptionBudget(budget.Name, budget.DisruptionsAllowed) })
	}
	h.disruptionBudgets[pdb.Namespace] = budgets
	if len(budgets) == 0 {
		delete(h.disruptionBudgets, pdb.Namespace)
	}
	if oldObj == nil || newObj == nil || !equality.Semantic.DeepEqual(oldObj.Spec.Selector, newObj.Spec.Selector) {
		h.refreshMatchingPods(func(pod *corev1.Pod) bool { return pod.Namespace == pdb.Namespace })
	}
}

// handleNamespaceChange resubmits the namespace's pending pods with IsRecreatedOnFailure when its
// parent queue annotation changes. Such pods stay pending after a rejection, and the new parent
// queue may admit them.
func (h *EventHandlers) handleNamespaceChange(oldObj, newObj *corev1.Namespace) {
	const key = wellknown.NamespaceParentQueueAnnotation
	if oldObj == nil || newObj == nil || oldObj.Annotations[key] == newObj.Annotations[key] {
		return
	}
	for _, p := range h.pods {
		if p.input != nil && p.input.IsRecreatedOnFailure && p.input.Node == "" && p.input.Namespace == newObj.Name {
			p.isResubmitted = true
			h.refreshPod(p)
		}
	}
}

func (h *EventHandlers) handlePriorityClassChange(oldObj, newObj *schedulingv1.PriorityClass) {
	allowsPreemption := func(class *schedulingv1.PriorityClass) bool {
		return class == nil || class.Annotations[wellknown.AllowPreemptionAnnotation] != "false"
	}
	if name := cmp.Or(newObj, oldObj).Name; allowsPreemption(oldObj) != allowsPreemption(newObj) {
		h.refreshMatchingPods(func(pod *corev1.Pod) bool { return pod.Spec.PriorityClassName == name })
	}
}

func isDeleting(o metav1.Object) bool { return o.GetDeletionTimestamp() != nil }
