package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

// ownerResolver follows owner references within a namespace, for any kind of workload.
type ownerResolver struct {
	kubeClient    *kubernetes.Clientset
	dynamicClient dynamic.Interface
	restMapper    meta.RESTMapper
	namespace     string

	// ownerReferencesByUID maps the UID of each object listed so far to its owner references.
	ownerReferencesByUID map[types.UID][]metav1.OwnerReference
	listedKinds          map[schema.GroupKind]bool
	// controllers contains the listed objects other than pods.
	controllers []*unstructured.Unstructured
}

func newOwnerResolver(config *rest.Config, namespace string) (*ownerResolver, error) {
	kubeClient, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	discovery := memory.NewMemCacheClient(kubeClient.Discovery())
	resolver := &ownerResolver{
		kubeClient:           kubeClient,
		restMapper:           restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(discovery), discovery, nil),
		namespace:            namespace,
		ownerReferencesByUID: map[types.UID][]metav1.OwnerReference{}, listedKinds: map[schema.GroupKind]bool{{Kind: "Pod"}: true},
	}
	resolver.dynamicClient, err = dynamic.NewForConfig(config)
	return resolver, err
}

// resolveKind resolves text in any form that kubectl accepts: job, jobs, sts, job.batch or
// jobs.v1.batch.
func (resolver *ownerResolver) resolveKind(text string) (*meta.RESTMapping, error) {
	full, partial := schema.ParseResourceArg(strings.ToLower(text))
	kind, err := resolver.restMapper.KindFor(partial.WithVersion(""))
	if err != nil && full != nil {
		kind, err = resolver.restMapper.KindFor(*full)
	}
	if err != nil {
		return nil, err
	}
	return resolver.restMapper.RESTMapping(kind.GroupKind(), kind.Version)
}

func (resolver *ownerResolver) newResourceClient(kind *meta.RESTMapping) dynamic.ResourceInterface {
	return resolver.dynamicClient.Resource(kind.Resource).Namespace(resolver.namespace)
}

// loadObjects lists the objects of kind, at most once, and records their owner references. If the
// user may not list kind, ownership chains end at objects of that kind.
func (resolver *ownerResolver) loadObjects(ctx context.Context, kind schema.GroupKind) {
	if resolver.listedKinds[kind] {
		return
	}
	resolver.listedKinds[kind] = true
	mapping, err := resolver.restMapper.RESTMapping(kind)
	if err != nil || mapping.Scope.Name() != meta.RESTScopeNameNamespace {
		return
	}
	if list, err := resolver.newResourceClient(mapping).List(ctx, metav1.ListOptions{}); err == nil {
		for i := range list.Items {
			object := &list.Items[i]
			resolver.ownerReferencesByUID[object.GetUID()] = object.GetOwnerReferences()
			resolver.controllers = append(resolver.controllers, object)
		}
	}
}

// isDescendant reports whether ancestorUID is a direct or indirect owner of uid. It visits each
// owner once, because owner references can form a cycle.
func (resolver *ownerResolver) isDescendant(ctx context.Context, uid, ancestorUID types.UID) bool {
	seen := map[types.UID]bool{}
	for refs := slices.Clone(resolver.ownerReferencesByUID[uid]); len(refs) > 0; refs = refs[1:] {
		ref := refs[0]
		if ref.UID == ancestorUID {
			return true
		}
		if !seen[ref.UID] {
			seen[ref.UID] = true
			resolver.loadObjects(ctx, schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
			refs = append(refs, resolver.ownerReferencesByUID[ref.UID]...)
		}
	}
	return false
}

// listOwnedPods returns the pods that workload owns directly or indirectly, oldest first.
func (resolver *ownerResolver) listOwnedPods(ctx context.Context, workload *unstructured.Unstructured) (pods []*corev1.Pod, _ error) {
	list, err := resolver.kubeClient.CoreV1().Pods(resolver.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot look for the pods of %s %s: %w", workload.GetKind(), workload.GetName(), err)
	}
	for i := range list.Items {
		resolver.ownerReferencesByUID[list.Items[i].UID] = list.Items[i].OwnerReferences
	}
	for i := range list.Items {
		if pod := &list.Items[i]; resolver.isDescendant(ctx, pod.UID, workload.GetUID()) {
			pods = append(pods, pod)
		}
	}
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return pods, nil
}

// listControllers returns workload, followed by its descendants other than pods, newest first.
func (resolver *ownerResolver) listControllers(ctx context.Context, workload *unstructured.Unstructured) []*unstructured.Unstructured {
	// Load these kinds explicitly, because an object without pods is not reached through any pod's
	// owner references.
	for _, kind := range []schema.GroupKind{
		{Group: "batch", Kind: "Job"}, {Group: "apps", Kind: "ReplicaSet"}, {Group: "apps", Kind: "StatefulSet"},
	} {
		resolver.loadObjects(ctx, kind)
	}
	descendants := slices.DeleteFunc(slices.Clone(resolver.controllers), func(o *unstructured.Unstructured) bool {
		return !resolver.isDescendant(ctx, o.GetUID(), workload.GetUID())
	})
	slices.SortStableFunc(descendants, func(a, b *unstructured.Unstructured) int {
		return b.GetCreationTimestamp().Compare(a.GetCreationTimestamp().Time)
	})
	return slices.Insert(descendants, 0, workload)
}
