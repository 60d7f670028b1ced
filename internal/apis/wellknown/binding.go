package wellknown

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// BindingAnnotation is the pod annotation that holds a BindingRecord. The scheduler writes it with
// the bind, and admission denies changes by any other user.
const BindingAnnotation = "scheduling.narwhal/binding"

// BindingRecord stores what the scheduler decided for a bound pod. Recovery uses
// it in place of the pod's labels, which the pod's owner can edit.
type BindingRecord struct {
	// UID invalidates a record that was copied from another pod.
	UID         types.UID `json:"uid"`
	Application string    `json:"application"`
	Queue       string    `json:"queue"`
	// QueueKind is a model.QueueKind.
	QueueKind      string `json:"queueKind,omitempty"`
	User           string `json:"user"`
	Group          string `json:"group,omitempty"`
	IsDaemonSetPod bool   `json:"daemonSet,omitempty"`
	// MaxRunTime is the value of the MaxRunTime annotation at bind time.
	MaxRunTime string `json:"maxRunTime,omitempty"`
	// Lenders are the model.LenderID values of the pods and gangs whose reservations the pod has
	// borrowed, and which may therefore evict it.
	Lenders []string `json:"lenders,omitempty"`
	// Resources is the quantity.ContainerResources that was checked against the limits.
	Resources json.RawMessage `json:"resources,omitempty"`
}

// ReadBinding returns the pod's BindingRecord, or nil unless the pod is bound and has a valid
// record with its own UID.
func ReadBinding(pod *corev1.Pod) *BindingRecord {
	text := pod.Annotations[BindingAnnotation]
	if text == "" || pod.Spec.NodeName == "" {
		return nil
	}
	var record BindingRecord
	if json.Unmarshal([]byte(text), &record) != nil || record.UID != pod.UID {
		return nil
	}
	return &record
}

// String encodes r as the value of BindingAnnotation.
func (r *BindingRecord) String() string {
	text, _ := json.Marshal(r) // fails only if Resources is not valid JSON
	return string(text)
}
