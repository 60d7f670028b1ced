package kubelet

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NewNode returns a Ready node without taints, for the caller to create. It panics if cpu or
// memory is not a valid quantity.
func NewNode(name, cpu, memory string) *corev1.Node {
	node := &corev1.Node{
		Name: name,
		Status: corev1.NodeStatus{Capacity: corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse(cpu),
			corev1.ResourceMemory: resource.MustParse(memory),
		}},
	}
	SetNodeDefaults(node)
	return node
}

// SetNodeDefaults sets the fields that a kubelet would report, where node does not set them: the
// well-known labels, a capacity of 110 pods, allocatable resources and the Ready condition.
func SetNodeDefaults(node *corev1.Node) {
	labels := map[string]string{corev1.LabelHostname: node.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"}
	maps.Copy(labels, node.Labels)
	node.Labels = labels

	capacity := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")}
	maps.Copy(capacity, node.Status.Allocatable)
	maps.Copy(capacity, node.Status.Capacity)
	allocatable := maps.Clone(capacity)
	maps.Copy(allocatable, node.Status.Allocatable)
	node.Status.Capacity, node.Status.Allocatable = capacity, allocatable

	if !isRegistered(node) {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", LastTransitionTime: metav1.Now(),
		})
	}
}

// isRegistered reports whether node has a Ready condition of any status, so that a node that is
// deliberately NotReady is left unchanged.
func isRegistered(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
}
