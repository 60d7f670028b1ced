package kubelet

import (
	"context"
	"fmt"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelper "k8s.io/component-helpers/resource"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// iterateContainerStatuses yields each container of pod that has a status, with a pointer into pod.Status.
func iterateContainerStatuses(pod *corev1.Pod) iter.Seq2[*corev1.Container, *corev1.ContainerStatus] {
	return func(yield func(*corev1.Container, *corev1.ContainerStatus) bool) {
		for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
			for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
				index := slices.IndexFunc(statuses, func(status corev1.ContainerStatus) bool { return status.Name == container.Name })
				if index >= 0 && !yield(container, &statuses[index]) {
					return
				}
			}
		}
	}
}

// allocateResources copies the resources of pod.Spec into pod.Status, as both allocated and actual
// resources, and removes the PodResizePending condition.
func allocateResources(pod *corev1.Pod) {
	for container, status := range iterateContainerStatuses(pod) {
		status.AllocatedResources = container.Resources.Requests
		status.Resources = &corev1.ResourceRequirements{
			Requests: container.Resources.Requests, Limits: container.Resources.Limits,
		}
	}
	if pod.Spec.Resources != nil {
		pod.Status.AllocatedResources = resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
		pod.Status.Resources = pod.Spec.Resources
	}
	pod.Status.Conditions = slices.DeleteFunc(pod.Status.Conditions,
		func(c corev1.PodCondition) bool { return c.Type == corev1.PodResizePending })
}

// needsResize reports whether a running pod has a pending resize, or a spec that differs from its status.
func needsResize(pod *corev1.Pod) bool {
	if pod.Status.Phase != corev1.PodRunning {
		return false
	}
	differs := func(desired, actual *corev1.ResourceRequirements) bool {
		if desired == nil || actual == nil {
			return false
		}
		return !equality.Semantic.DeepEqual(desired.Requests, actual.Requests) ||
			!equality.Semantic.DeepEqual(desired.Limits, actual.Limits)
	}
	for container, status := range iterateContainerStatuses(pod) {
		if differs(&container.Resources, status.Resources) {
			return true
		}
	}
	_, pending := podutil.GetPodCondition(&pod.Status, corev1.PodResizePending)
	return pending != nil || differs(pod.Spec.Resources, pod.Status.Resources)
}

// resizePod applies the resize of pod.Generation. It retries a deferred resize
// until it fits or the spec changes again.
func (k *Kubelet) resizePod(ctx context.Context, pod *corev1.Pod) {
	for {
		current, err := k.podLister.Pods(pod.Namespace).Get(pod.Name)
		if err != nil || current.Generation != pod.Generation {
			return
		}
		pending := k.checkResize(current)
		_, reported := podutil.GetPodCondition(&current.Status, corev1.PodResizePending)
		if pending == nil || reported == nil || reported.Reason != pending.Reason {
			k.updatePodStatus(ctx, pod, func(p *corev1.Pod) {
				switch {
				case p.Generation != pod.Generation:
				case pending == nil:
					allocateResources(p)
				default:
					podutil.UpdatePodCondition(&p.Status, pending)
				}
			})
		}
		if pending == nil || pending.Reason == corev1.PodReasonInfeasible || !sleepWithContext(ctx, retryPeriod) {
			return
		}
	}
}

// checkResize returns the condition PodResizePending for pod, or nil if its new requests fit on its node.
func (k *Kubelet) checkResize(pod *corev1.Pod) *corev1.PodCondition {
	newCondition := func(reason, message string) *corev1.PodCondition {
		return &corev1.PodCondition{
			Type:               corev1.PodResizePending,
			Status:             corev1.ConditionTrue,
			Reason:             reason,
			Message:            message,
			ObservedGeneration: pod.Generation,
		}
	}
	node, err := k.nodeLister.Get(pod.Spec.NodeName)
	if err != nil {
		return newCondition(corev1.PodReasonDeferred, err.Error())
	}
	pods, _ := k.podLister.List(labels.Everything()) // listing a cache cannot fail
	desired, allocated := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}), computeAllocatedRequests(pod)
	var deferred *corev1.PodCondition
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		request, available := desired[name], node.Status.Allocatable[name].DeepCopy()
		if request.Cmp(allocated[name]) <= 0 {
			continue
		}
		if request.Cmp(available) > 0 {
			return newCondition(corev1.PodReasonInfeasible,
				fmt.Sprintf("Node didn't have enough capacity: %s, requested: %s, capacity: %s", name, &request, &available))
		}
		for _, other := range pods {
			if other.Spec.NodeName == node.Name && other.UID != pod.UID && !podutil.IsPodTerminal(other) {
				available.Sub(computeAllocatedRequests(other)[name])
			}
		}
		if request.Cmp(available) > 0 {
			deferred = newCondition(corev1.PodReasonDeferred,
				fmt.Sprintf("Node didn't have enough resource: %s, requested: %s, available: %s", name, &request, &available))
		}
	}
	return deferred
}

// computeAllocatedRequests returns the requests of pod without any resize that is pending.
func computeAllocatedRequests(pod *corev1.Pod) corev1.ResourceList {
	pod = pod.DeepCopy()
	for container, status := range iterateContainerStatuses(pod) {
		if status.Resources != nil {
			container.Resources = *status.Resources
		}
	}
	if pod.Spec.Resources != nil && pod.Status.Resources != nil {
		pod.Spec.Resources = pod.Status.Resources
	}
	return resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
}
