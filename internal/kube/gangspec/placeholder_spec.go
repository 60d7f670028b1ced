package gangspec

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// copyContainerResources replaces the single container of spec with copies that have the resources
// of member's containers, and their host ports if withPorts is true. Admission checks that accept
// the member's containers then also accept the placeholder's.
func copyContainerResources(spec, member *corev1.PodSpec, withPorts bool) {
	template, containerCount := spec.Containers[0], 0
	newPauseContainer := func(c *corev1.Container) corev1.Container {
		pause := template
		containerCount++
		if containerCount > 1 {
			pause.Name = fmt.Sprint(template.Name, "-", containerCount)
		}
		pause.Resources = corev1.ResourceRequirements{Requests: c.Resources.Requests, Limits: c.Resources.Limits}
		for _, port := range c.Ports {
			if withPorts && port.HostPort > 0 {
				pause.Ports = append(pause.Ports, port)
			}
		}
		return pause
	}
	add := func(sum resource.List, c *corev1.Container) {
		for name, amount := range quantity.ToResourceList(c.Resources.Requests) {
			sum[name] = min(sum[name]+amount, quantity.MaxAmount)
		}
	}
	isSidecar := func(c *corev1.Container) bool {
		return ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
	}

	spec.Containers = nil
	total, sidecars := resource.List{}, resource.List{}
	for i := range member.Containers {
		spec.Containers = append(spec.Containers, newPauseContainer(&member.Containers[i]))
		add(total, &member.Containers[i])
	}
	for i := range member.InitContainers {
		if c := &member.InitContainers[i]; isSidecar(c) {
			add(total, c)
		}
	}
	// An init container runs concurrently with the sidecars that precede it.
	for i := range member.InitContainers {
		c := &member.InitContainers[i]
		if isSidecar(c) {
			add(sidecars, c)
			pause := newPauseContainer(c)
			pause.RestartPolicy = c.RestartPolicy
			spec.InitContainers = append(spec.InitContainers, pause)
			continue
		}
		raisesTotal := false
		for name, amount := range quantity.ToResourceList(c.Resources.Requests) {
			amount += sidecars[name]
			if amount > total[name] {
				total[name], raisesTotal = amount, true
			}
		}
		if raisesTotal {
			spec.InitContainers = append(spec.InitContainers, newPauseContainer(c))
		}
	}
	spec.Resources, spec.RuntimeClassName, spec.Overhead = member.Resources, member.RuntimeClassName, member.Overhead
}

// copySchedulingConstraints copies member's node selector, tolerations, affinity and spread
// constraints to spec. It clears matchLabelKeys and mismatchLabelKeys: the API server has already
// merged them into the selectors, and rejects a new pod that has both.
func copySchedulingConstraints(spec, member *corev1.PodSpec) {
	spec.NodeSelector, spec.Tolerations = member.NodeSelector, member.Tolerations
	spec.Affinity, spec.TopologySpreadConstraints = member.Affinity.DeepCopy(), slices.Clone(member.TopologySpreadConstraints)
	for i := range spec.TopologySpreadConstraints {
		spec.TopologySpreadConstraints[i].MatchLabelKeys = nil
	}
	if spec.Affinity == nil {
		return
	}
	for _, terms := range []*corev1.PodAffinity{spec.Affinity.PodAffinity, (*corev1.PodAffinity)(spec.Affinity.PodAntiAffinity)} {
		if terms == nil {
			continue
		}
		clearLabelKeys := func(term *corev1.PodAffinityTerm) { term.MatchLabelKeys, term.MismatchLabelKeys = nil, nil }
		for i := range terms.RequiredDuringSchedulingIgnoredDuringExecution {
			clearLabelKeys(&terms.RequiredDuringSchedulingIgnoredDuringExecution[i])
		}
		for i := range terms.PreferredDuringSchedulingIgnoredDuringExecution {
			clearLabelKeys(&terms.PreferredDuringSchedulingIgnoredDuringExecution[i].PodAffinityTerm)
		}
	}
}
