package constraints

import (
	"bytes"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TrimPod removes, in place, the large fields of pod that scheduling never reads. The result must
// not be sent to the API server in an update.
func TrimPod(pod *corev1.Pod) {
	createdWithNodeName := WasCreatedWithNodeName(pod)
	pod.ManagedFields = nil
	if createdWithNodeName {
		pod.ManagedFields = nodeNameManagedFields
	}
	delete(pod.Annotations, corev1.LastAppliedConfigAnnotation)
	spec, status := &pod.Spec, &pod.Status
	spec.Volumes = filterSlice(spec.Volumes, func(v *corev1.Volume) bool { return !isUnconstrainedVolume(v) })
	spec.EphemeralContainers, spec.SecurityContext, spec.DNSConfig, spec.HostAliases = nil, nil, nil, nil
	// Clone the slices, since a pod that is trimmed a second time may share them with other pods.
	spec.InitContainers, spec.Containers = slices.Clone(spec.InitContainers), slices.Clone(spec.Containers)
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			c := &containers[i]
			*c = corev1.Container{
				Name: c.Name, Resources: c.Resources, RestartPolicy: c.RestartPolicy, RestartPolicyRules: c.RestartPolicyRules,
				Ports: filterSlice(c.Ports, func(p *corev1.ContainerPort) bool { return p.HostPort > 0 }),
				VolumeMounts: filterSlice(c.VolumeMounts, func(m *corev1.VolumeMount) bool {
					return len(m.BindMountOptions) > 0
				}),
			}
		}
	}
	status.EphemeralContainerStatuses, status.PodIPs, status.HostIPs = nil, nil, nil
	for _, statuses := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses} {
		for i := range statuses {
			s := &statuses[i]
			*s = corev1.ContainerStatus{Name: s.Name, Resources: s.Resources, AllocatedResources: s.AllocatedResources}
		}
	}
}

// nodeNameManagedFields replaces, in TrimPod, the managed fields of a pod that was created with
// spec.nodeName.
var nodeNameManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:nodeName":{}}}`)}}

// WasCreatedWithNodeName reports whether a field manager owns spec.nodeName. A bind
// sets the field without a manager.
func WasCreatedWithNodeName(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		if entry.FieldsV1 == nil || !bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:nodeName"`)) {
			return false
		}
		var fields struct {
			Spec struct {
				NodeName *struct{} `json:"f:nodeName"`
			} `json:"f:spec"`
		}
		return json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) == nil && fields.Spec.NodeName != nil
	})
}

// filterSlice copies the elements that satisfy predicate to a new slice, so that the other
// elements can be garbage collected.
func filterSlice[T any](list []T, predicate func(*T) bool) []T {
	var kept []T
	for i := range list {
		if predicate(&list[i]) {
			kept = append(kept, list[i])
		}
	}
	return kept
}

// TrimNode removes, in place, the large fields of node that scheduling never reads. The result
// must not be sent to the API server in an update.
func TrimNode(node *corev1.Node) {
	node.ManagedFields, node.Annotations = nil, nil
	node.Status = corev1.NodeStatus{Allocatable: node.Status.Allocatable, DeclaredFeatures: node.Status.DeclaredFeatures}
}
