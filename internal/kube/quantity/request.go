package quantity

import (
	"maps"
	"math"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// ComputePodRequest returns the effective request of pod as kube-scheduler computes it, normalized
// by NormalizePodRequest.
func ComputePodRequest(pod *corev1.Pod) resource.List {
	status := &pod.Status
	total := ToResourceList(resourcehelper.PodRequests(sanitizePod(pod), resourcehelper.PodResourcesOptions{
		// Most pods have no status yet, and reading it triples the work.
		UseStatusResources: len(status.ContainerStatuses)+len(status.InitContainerStatuses) > 0 || status.Resources != nil,
		InPlacePodLevelResourcesVerticalScalingEnabled: true,
		// PodRequests would add the overhead in place to the pod-level quantities, which are
		// shared with other pods.
		ExcludeOverhead: true,
	}))
	for name, amount := range ToResourceList(pod.Spec.Overhead) {
		total[name] = min(total[name]+amount, MaxAmount)
	}
	return NormalizePodRequest(total)
}

// NormalizePodRequest removes the zero amounts from list, sets resource.Pods to 1, and returns
// list.
func NormalizePodRequest(list resource.List) resource.List {
	maps.DeleteFunc(list, func(_ resource.Name, amount int64) bool { return amount == 0 })
	list[resource.Pods] = 1
	return list
}

// sanitizePod returns pod, or a copy that PodRequests can handle: out-of-range quantities are
// clamped, and an infeasible resize is expressed as a condition.
func sanitizePod(pod *corev1.Pod) *corev1.Pod {
	// Before Kubernetes 1.33, status.resize was used instead of the PodResizePending condition.
	infeasible := pod.Status.Resize == corev1.PodResizeStatusInfeasible
	isInRange := true
	visitResourceLists(pod, func(list corev1.ResourceList) {
		for _, q := range list {
			isInRange = isInRange && !isOutOfRange(q)
		}
	})
	if isInRange && !infeasible {
		return pod
	}
	pod = pod.DeepCopy()
	if infeasible {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodResizePending, Reason: corev1.PodReasonInfeasible}}
	}
	visitResourceLists(pod, func(list corev1.ResourceList) {
		for name, q := range list {
			if isOutOfRange(q) {
				list[name] = *apiresource.NewQuantity(ToAmount(resource.Memory, q), apiresource.DecimalSI)
			}
		}
	})
	return pod
}

// isOutOfRange reports whether q is too large to add or compare, which would expand its exponent
// and can take minutes. A zero with a very large exponent converts to NaN.
func isOutOfRange(q apiresource.Quantity) bool {
	approximate := q.AsApproximateFloat64()
	return math.IsNaN(approximate) || math.Abs(approximate) >= MaxAmount
}

// visitResourceLists visits the lists that PodRequests reads.
func visitResourceLists(pod *corev1.Pod, visit func(corev1.ResourceList)) {
	visitRequests := func(resources *corev1.ResourceRequirements) {
		if resources != nil {
			visit(resources.Requests)
		}
	}
	for _, containers := range [...][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			visitRequests(&containers[i].Resources)
		}
	}
	for _, statuses := range [...][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			visitRequests(statuses[i].Resources)
			visit(statuses[i].AllocatedResources)
		}
	}
	visitRequests(pod.Spec.Resources)
	visitRequests(pod.Status.Resources)
	visit(pod.Status.AllocatedResources)
}
