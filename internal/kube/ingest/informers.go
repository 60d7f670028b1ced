package ingest

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
)

// NewInformers returns a factory whose caches contain no finished pods, and omit most fields that
// scheduling does not read. Finished pods are recorded in finishedPods.
func NewInformers(client kubernetes.Interface, finishedPods *FinishedPods) informers.SharedInformerFactory {
	interner := newPodInterner()
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(interner.transformObject))
	factory.InformerFor(&corev1.Pod{}, func(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
		// There is no selector on the phase, because gangs and usage records need finished pods.
		return cache.NewSharedIndexInformer(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				if options.Continue == "" {
					finishedPods.beginList()
				}
				list, err := listPods(ctx, client.CoreV1().RESTClient(), options, func(pod *corev1.Pod) bool {
					if finishedPods.recordIfFinished(pod) {
						return false
					}
					interner.internPod(pod)
					return true
				})
				if err != nil {
					return nil, err
				}
				if list.Continue == "" {
					finishedPods.endList()
				}
				return list, nil
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				if ptr.Deref(options.SendInitialEvents, false) {
					finishedPods.beginList()
				}
				events, err := client.CoreV1().Pods(metav1.NamespaceAll).Watch(ctx, options)
				if err != nil {
					return nil, err
				}
				return finishedPods.filterWatch(events), nil
			},
		}, &corev1.Pod{}, resync, cache.Indexers{})
	})
	return factory
}

func (interner podInterner) transformObject(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Pod:
		interner.internPod(o)
	case *corev1.Node:
		constraints.TrimNode(o)
	case metav1.Object:
		o.SetManagedFields(nil) // an update that omits managedFields leaves them unchanged
	}
	return object, nil
}

// ListRequiredPermissions returns the permissions that EventHandlers needs, in addition to those of
// package constraints.
func ListRequiredPermissions() []clientconfig.Permission {
	return slices.Concat(
		clientconfig.NewPermissions("", "pods", "list", "watch"),
		clientconfig.NewPermissions("", "nodes", "list", "watch"),
		clientconfig.NewPermissions("", "namespaces", "get"),
		clientconfig.NewPermissions("", "priorityclasses.scheduling.k8s.io", "get", "list", "watch"),
		clientconfig.NewPermissions("", "poddisruptionbudgets.policy", "list", "watch"),
	)
}

// comparableObject is a pointer to a Kubernetes object.
type comparableObject interface {
	comparable
	metav1.Object
}

// newLockedHandler returns a handler that calls handle with h.mu held. oldObj is nil for an added
// object, and newObj is nil for a deleted one. An update that changes the UID, which can follow an
// interrupted watch, is handled as a deletion and an addition.
func newLockedHandler[T comparableObject](h *EventHandlers, handle func(oldObj, newObj T)) cache.ResourceEventHandler {
	var zero T
	handleLocked := func(oldObj, newObj T) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if oldObj != zero && newObj != zero && oldObj.GetUID() != newObj.GetUID() {
			handle(oldObj, zero)
			oldObj = zero
		}
		handle(oldObj, newObj)
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(newObj any) { handleLocked(zero, newObj.(T)) },
		UpdateFunc: func(oldObj, newObj any) { handleLocked(oldObj.(T), newObj.(T)) },
		DeleteFunc: func(oldObj any) {
			if tombstone, ok := oldObj.(cache.DeletedFinalStateUnknown); ok {
				oldObj = tombstone.Obj
			}
			// A tombstone without an object means that the object was never cached or handled.
			if oldObj, ok := oldObj.(T); ok {
				handleLocked(oldObj, zero)
			}
		},
	}
}
