package quantity

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// ContainerResources holds the requests and limits that an in-place resize can change, by
// container name. Pod-level resources have the key "".
type ContainerResources map[string]corev1.ResourceRequirements

var resizableResources = [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

// EncodeResources returns the ContainerResources of spec as canonical JSON.
func EncodeResources(spec *corev1.PodSpec) string {
	keepResizable := func(list corev1.ResourceList) corev1.ResourceList {
		kept := corev1.ResourceList{}
		for _, name := range resizableResources {
			if amount, found := list[name]; found {
				kept[name] = amount
			}
		}
		return kept
	}
	all := ContainerResources{}
	visitResources(spec, func(name string, r *corev1.ResourceRequirements) {
		kept := corev1.ResourceRequirements{Requests: keepResizable(r.Requests), Limits: keepResizable(r.Limits)}
		if len(kept.Requests)+len(kept.Limits) > 0 {
			all[name] = kept
		}
	})
	text, _ := json.Marshal(all) // quantities always marshal
	return string(text)
}

// RestoreResources returns a copy of spec with the resources that EncodeResources
// returned earlier. A resize cannot remove entries, so a request that was absent
// becomes zero, and a limit that was absent stays.
func RestoreResources(spec *corev1.PodSpec, encoded string) (*corev1.PodSpec, error) {
	var previous ContainerResources
	if err := json.Unmarshal([]byte(encoded), &previous); err != nil {
		return nil, err
	}
	restored := spec.DeepCopy()
	visitResources(restored, func(container string, r *corev1.ResourceRequirements) {
		for _, name := range resizableResources {
			if _, found := r.Requests[name]; found {
				r.Requests[name] = previous[container].Requests[name]
			}
			if limit, found := previous[container].Limits[name]; found && r.Limits != nil {
				r.Limits[name] = limit
			}
		}
	})
	return restored, nil
}

// ComputeRequestGrowth returns the amounts by which the request of spec exceeds its request with
// the encoded resources. If encoded is malformed, it returns the whole request.
func ComputeRequestGrowth(spec *corev1.PodSpec, encoded string) resource.List {
	growth := ComputePodRequest(&corev1.Pod{Spec: *spec})
	if previous, err := RestoreResources(spec, encoded); err == nil {
		for name, amount := range ComputePodRequest(&corev1.Pod{Spec: *previous}) {
			growth[name] -= amount
			if growth[name] <= 0 {
				delete(growth, name)
			}
		}
	}
	return growth
}

// IsResizeInfeasible reports whether the kubelet has permanently rejected the resources in the
// pod's spec. Kubernetes 1.33 replaced the status field with a condition.
func IsResizeInfeasible(pod *corev1.Pod) bool {
	return pod.Status.Resize == corev1.PodResizeStatusInfeasible || resourcehelper.IsPodResizeInfeasible(pod)
}

func visitResources(spec *corev1.PodSpec, visit func(container string, r *corev1.ResourceRequirements)) {
	for _, containers := range [...][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			visit(containers[i].Name, &containers[i].Resources)
		}
	}
	if spec.Resources != nil {
		visit("", spec.Resources)
	}
}
