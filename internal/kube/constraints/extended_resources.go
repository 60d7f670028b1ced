package constraints

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubernetes/pkg/scheduler/util"
)

// A DeviceClass can back an extended resource. On a node without that resource in
// status.allocatable, the DynamicResources plugin allocates devices and creates a claim in
// PreBind.

// ListExtendedResources lists the resources of a pod that a DeviceClass could back.
func ListExtendedResources(pod *corev1.Pod) (names []corev1.ResourceName) {
	for _, containers := range [...][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for name, amount := range containers[i].Resources.Requests {
				if name != corev1.ResourceCPU && name != corev1.ResourceMemory && !amount.IsZero() && util.IsDRAExtendedResourceName(name) {
					names = append(names, name)
				}
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// filterDeviceClassResources returns the names that a DeviceClass currently backs.
func (w *objectWatcher) filterDeviceClassResources(names []corev1.ResourceName) []corev1.ResourceName {
	if w.draManager == nil {
		return nil
	}
	return filterSlice(names, func(name *corev1.ResourceName) bool {
		return w.draManager.DeviceClassResolver().GetDeviceClass(*name) != nil
	})
}

// hasAllocatableResources reports whether the node's device plugins provide every resource in
// names.
func (n *nodeState) hasAllocatableResources(names []corev1.ResourceName) bool {
	return !slices.ContainsFunc(names, func(name corev1.ResourceName) bool {
		return n.infoWithoutPods.Allocatable.ScalarResources[name] == 0
	})
}

func hasSameAllocatableNames(a, b *corev1.Node) bool {
	listAllocatableNames := func(n *corev1.Node) map[corev1.ResourceName]bool {
		names := map[corev1.ResourceName]bool{}
		for name, amount := range n.Status.Allocatable {
			names[name] = !amount.IsZero()
		}
		return names
	}
	return maps.Equal(listAllocatableNames(a), listAllocatableNames(b))
}

// findExtendedClaimOwner returns the UID of the pod for whose extended resources claim was
// created, or "".
func findExtendedClaimOwner(claim *resourcev1.ResourceClaim) types.UID {
	owner := metav1.GetControllerOfNoCopy(claim)
	if owner != nil && claim.Annotations[resourcev1.ExtendedResourceClaimAnnotation] == "true" {
		return owner.UID
	}
	return ""
}

// updateExtendedClaim maintains extendedClaimsByPod, without which the plugin would scan all
// claims.
func (v *deviceInventory) updateExtendedClaim(oldObj, newObj *resourcev1.ResourceClaim) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if oldObj != nil && findExtendedClaimOwner(oldObj) != "" {
		v.extendedClaimsByPod.updateMember(findExtendedClaimOwner(oldObj), oldObj.Name, updateRemoved)
	}
	if newObj != nil && findExtendedClaimOwner(newObj) != "" {
		v.extendedClaimsByPod.updateMember(findExtendedClaimOwner(newObj), newObj.Name, updateAdded)
	}
}

// listExtendedClaims returns the claims for pod's extended resources. If pod is pending, they are
// left over from an earlier attempt.
func (w *objectWatcher) listExtendedClaims(pod *corev1.Pod) (claims []*resourcev1.ResourceClaim) {
	w.inventory.mu.Lock()
	names := slices.Sorted(maps.Keys(w.inventory.extendedClaimsByPod[pod.UID]))
	w.inventory.mu.Unlock()
	for _, name := range names {
		if claim, err := w.draManager.ResourceClaims().Get(pod.Namespace, name); err == nil {
			claims = append(claims, claim)
		}
	}
	return claims
}
