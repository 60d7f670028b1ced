package ingest

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/usergroups"
)

const (
	// fetchedObjectTTL is how long an object read directly from the API server stays valid. By
	// then the informer cache usually contains it.
	fetchedObjectTTL       = 10 * time.Second
	fetchedObjectCacheSize = 4096
	fetchTimeout           = 10 * time.Second
	// startupFetchTimeout bounds how long Start waits for fetches.
	startupFetchTimeout = 30 * time.Second
)

// objectReference identifies an object or a user that a translation depends on.
type objectReference struct {
	kind            objectKind
	namespace, name string
}

type objectKind string

const (
	volumeClaimKind   objectKind = "PersistentVolumeClaim"
	resourceClaimKind objectKind = "ResourceClaim"
	// deviceChargeKind identifies the charge for a ResourceClaim that the pods of one queue and user
	// share.
	deviceChargeKind  objectKind = "DeviceCharge"
	namespaceKind     objectKind = "Namespace"
	priorityClassKind objectKind = "PriorityClass"
	userKind          objectKind = "User"
)

// cachedLookups implements Lookups for one translation. It never blocks: data that is not cached
// is fetched in the background, and the pod is then translated again.
type cachedLookups struct {
	handlers       *EventHandlers
	pod            *trackedPod
	dependencies   []objectReference
	pendingFetches []*backgroundFetch
}

// backgroundFetch is a slow lookup in progress.
type backgroundFetch struct {
	blockedApps sets.Set[string] // ordering keys of the pods deferred until the fetch completes
	done        chan struct{}
}

func (l *cachedLookups) Namespace(name string) *corev1.Namespace {
	fetch := func(ctx context.Context) (*corev1.Namespace, error) {
		return l.handlers.opts.Client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	}
	return l.getCachedOrFetch(objectReference{kind: namespaceKind, name: name}, l.handlers.namespaceLister.Get, fetch)
}

func (l *cachedLookups) Pod(namespace, name string) *corev1.Pod {
	pod, _ := l.handlers.podLister.Pods(namespace).Get(name) // the only error is NotFound
	return pod
}

func (l *cachedLookups) PriorityClass(name string) *schedulingv1.PriorityClass {
	fetch := func(ctx context.Context) (*schedulingv1.PriorityClass, error) {
		return l.handlers.opts.Client.SchedulingV1().PriorityClasses().Get(ctx, name, metav1.GetOptions{})
	}
	return l.getCachedOrFetch(objectReference{kind: priorityClassKind, name: name}, l.handlers.priorityClassLister.Get, fetch)
}

func (l *cachedLookups) VolumeClaim(namespace, name string) *corev1.PersistentVolumeClaim {
	l.dependencies = append(l.dependencies, objectReference{volumeClaimKind, namespace, name})
	claim, _ := l.handlers.volumeClaimLister.PersistentVolumeClaims(namespace).Get(name) // the only error is NotFound
	return claim
}

func (l *cachedLookups) DeviceClaim(namespace, name string) (*resourcev1.ResourceClaim, bool) {
	l.dependencies = append(l.dependencies, objectReference{resourceClaimKind, namespace, name})
	claim, _ := l.handlers.resourceClaimLister.ResourceClaims(namespace).Get(name)
	keys, lookupCount := l.handlers.listChargeKeys(l.pod.object, name)
	isChargedToOther := false
	for i, key := range keys {
		charge := objectReference{deviceChargeKind, namespace, key}
		l.dependencies = append(l.dependencies, charge)
		if chargedPod := l.handlers.chargedPodByClaim[charge]; i < lookupCount && chargedPod != nil && chargedPod != l.pod {
			isChargedToOther = true
		}
	}
	return claim, isChargedToOther
}

func (l *cachedLookups) DeviceCharge(claim *resourcev1.ResourceClaim) resource.List {
	return l.handlers.deviceCatalog.computeCharge(claim)
}

func (l *cachedLookups) Budgets(namespace string) []DisruptionBudget {
	return l.handlers.disruptionBudgets[namespace]
}

func (l *cachedLookups) Groups(user string) usergroups.LookupResult {
	h, ref := l.handlers, objectReference{kind: userKind, name: user}
	result, retrying := h.unresolvedUsers[user]
	if !retrying {
		var found bool
		result, found = h.opts.GroupResolver.LookupCached(user)
		switch {
		case found:
		case l.pod.input == nil: // only a new pod is deferred
			l.startFetch(ref, func(ctx context.Context) { h.opts.GroupResolver.Lookup(ctx, user) })
			return result
		default:
			result = usergroups.LookupResult{Err: fmt.Errorf("the groups of user %.200q are being looked up", user), IsTemporary: true}
		}
	}
	if result.IsTemporary {
		l.dependencies = append(l.dependencies, ref)
		if !retrying {
			h.unresolvedUsers[user] = result
			go h.retryGroupLookup(ref)
		}
	}
	return result
}

// retryGroupLookup repeats the group lookup until its result is not a temporary error, or no pod
// depends on user. The resolver caches failures, which limits the rate of real lookups.
func (h *EventHandlers) retryGroupLookup(user objectReference) {
	_ = wait.PollUntilContextCancel(h.ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		result := h.opts.GroupResolver.Lookup(ctx, user.name)
		h.mu.Lock()
		defer h.mu.Unlock()
		if result.IsTemporary && h.dependentPods[user].Len() > 0 {
			h.unresolvedUsers[user.name] = result
			return false, nil
		}
		delete(h.unresolvedUsers, user.name)
		h.refreshDependentPods(user)
		return true, nil
	})
}

// getCachedOrFetch returns the object from the informer cache or from an earlier fetch. Otherwise
// it returns nil and, for a new pod, starts a fetch. A cache miss is not trusted: a pod can be
// observed before its new namespace, and would then bypass the namespace's quota.
func (l *cachedLookups) getCachedOrFetch[T any](
	ref objectReference, getCached func(name string) (*T, error), fetch func(context.Context) (*T, error),
) *T {
	if object, err := getCached(ref.name); err == nil {
		return object
	}
	h := l.handlers
	if object, ok := h.fetchedObjects.Get(ref); ok {
		return object.(*T)
	}
	if l.pod.input != nil {
		return nil // only a new pod is deferred
	}
	l.startFetch(ref, func(ctx context.Context) {
		logged := false
		_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
			ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
			defer cancel()
			object, err := fetch(ctx)
			if apierrors.IsNotFound(err) {
				object, err = nil, nil
			}
			if err == nil {
				h.fetchedObjects.Add(ref, object, fetchedObjectTTL)
				return true, nil
			}
			if !logged {
				logged = true
				h.opts.Log.Warn("Pods wait for an object that cannot be read", "kind", ref.kind, "name", ref.name, "error", err)
			}
			_, err = getCached(ref.name)
			return err == nil, nil
		})
	})
	return nil
}

// startFetch runs lookup in the background, unless a fetch for ref is already running, and adds
// the fetch to l.pendingFetches.
func (l *cachedLookups) startFetch(ref objectReference, lookup func(context.Context)) {
	h := l.handlers
	running := h.backgroundFetches[ref]
	if running == nil {
		running = &backgroundFetch{blockedApps: sets.New[string](), done: make(chan struct{})}
		h.backgroundFetches[ref] = running
		go func() {
			defer close(running.done)
			lookup(h.ctx)
			if h.ctx.Err() != nil {
				return
			}
			h.mu.Lock()
			defer h.mu.Unlock()
			delete(h.backgroundFetches, ref)
			for _, app := range sets.List(running.blockedApps) {
				h.retryDeferredPods(app)
			}
		}()
	}
	l.pendingFetches = append(l.pendingFetches, running)
}
