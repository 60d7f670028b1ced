package explanation

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podstatus"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// ExplainUnqueuedPod explains a pod that is in no queue, using only the Pod object. It returns nil
// if the explanation requires the scheduler's state.
func ExplainUnqueuedPod(pod *corev1.Pod, now time.Time) *apiv1.Why {
	result, spec, status := newPodExplanation(pod, now), &pod.Spec, &pod.Status
	cause, disruption := ensureTrailingPeriod(cmp.Or(status.Message, status.Reason)), podstatus.FindDisruptionMessage(pod)
	switch failed := status.Phase == corev1.PodFailed; {
	case failed && status.Reason == model.ReasonRejected:
		result.Pod.State = apiv1.PodRejected
		result.Summary, result.Remedies = rejectionText.formatExplanation(cause)
	case failed && status.Reason == model.ReasonGangTimeout:
		result.Pod.State = apiv1.PodRejected
		result.Summary, result.Remedies = gangTimeoutText.formatExplanation(cause)
	case disruption != "" && (failed || status.Phase == corev1.PodSucceeded):
		result.Pod.State, result.Pod.IsEvicted = apiv1.PodTerminated, true
		result.Summary = "The pod was evicted, and holds no room. " + ensureTrailingPeriod(disruption)
	case disruption != "" && pod.DeletionTimestamp != nil:
		result.Pod.State, result.Pod.IsEvicted = apiv1.PodReleasing, true
		result.Summary = describeEviction(spec.NodeName, disruption)
	case failed || status.Phase == corev1.PodSucceeded:
		result.Pod.State = apiv1.PodTerminated
		result.Summary = strings.TrimSpace(
			fmt.Sprintf("The pod has ended in phase %s, and holds no room. %s", status.Phase, cause),
		) + describeExceededDeadline(pod)
	case spec.SchedulerName != wellknown.SchedulerName:
		explainOtherSchedulerPod(result, pod)
	case spec.NodeName != "":
		return nil
	case pod.DeletionTimestamp != nil:
		result.Pod.State, result.Summary = apiv1.PodReleasing, "The pod is being deleted, and will not be scheduled."
	case len(spec.SchedulingGates) > 0:
		var gates []string
		for _, gate := range spec.SchedulingGates {
			gates = append(gates, gate.Name)
		}
		result.Summary = NewGatedReason(strings.Join(gates, ", ")).Detail
		result.Remedies = []string{schedulingGatesRemedy}
	default:
		return nil
	}
	return result
}

const schedulingGatesRemedy = "Have the controller that set them lift them, or remove them from spec.schedulingGates."

// NewGatedReason returns the pending reason of a pod with the given comma-separated scheduling
// gates.
func NewGatedReason(gates string) *model.Reason {
	return &model.Reason{
		Cause:  apiv1.CauseGated,
		Detail: fmt.Sprintf("No scheduler looks at the pod while it has scheduling gates: %s.", gates),
	}
}

func explainOtherSchedulerPod(result *apiv1.Why, pod *corev1.Pod) {
	result.Summary = fmt.Sprintf("The pod never reached Narwhal: its schedulerName is %s.", pod.Spec.SchedulerName)
	if pod.Spec.NodeName != "" {
		result.Pod.State = apiv1.PodForeign
		result.Summary += fmt.Sprintf(" It takes room on node %s, but is in no queue.", pod.Spec.NodeName)
		return
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Message != "" {
			result.Summary += " That scheduler says: " + ensureTrailingPeriod(c.Message)
		}
	}
	result.Remedies = []string{
		fmt.Sprintf("Create it anew with spec.schedulerName: %s.", wellknown.SchedulerName),
		fmt.Sprintf(
			"Have the admission controller send it, and create it anew. That skips the namespaces that its admissionController.filtering settings or their annotation %s leave out, and pods created while it is down; narwhal doctor checks it.",
			wellknown.NamespaceEnabledAnnotation,
		),
	}
}

// ExplainUnobservedPod explains a pod that names Narwhal as its scheduler but is not in the
// scheduler's cache.
func ExplainUnobservedPod(pod *corev1.Pod, now time.Time) *apiv1.Why {
	result := newPodExplanation(pod, now)
	result.Summary = "The pod is meant for Narwhal, but the scheduler has not taken it in yet."
	result.Remedies = []string{"Ask again in a moment. If this lasts, check with narwhal doctor that the scheduler follows this cluster."}
	return result
}

func newPodExplanation(pod *corev1.Pod, now time.Time) *apiv1.Why {
	return &apiv1.Why{Time: now, Pod: apiv1.Pod{
		PodRef: apiv1.PodRef{Namespace: pod.Namespace, Name: pod.Name}, UID: string(pod.UID), State: apiv1.PodUntracked,
		CreatedAt: pod.CreationTimestamp.Time,
		Priority:  ptr.Deref(pod.Spec.Priority, 0),
		Request:   quantity.ComputePodRequest(pod),
		Node:      pod.Spec.NodeName,
	}}
}

func ensureTrailingPeriod(text string) string {
	if text == "" {
		return ""
	}
	return strings.TrimSuffix(text, ".") + "."
}
