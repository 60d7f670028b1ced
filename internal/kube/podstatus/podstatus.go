// Package podstatus derives how a pod terminated from its last observed status.
package podstatus

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// CompletedRun is the interval, from Pod.BoundAt to EndTime, during which a pod ran
// on a node. It describes a pod that terminated before the engine started.
type CompletedRun struct {
	Pod                     *model.Pod
	Queue, User, Node, Pool string
	EndTime                 time.Time
	WasEvicted              bool
}

// ParseOutcome returns the outcome that the status of pod shows, and the
// accompanying message, if any.
func ParseOutcome(pod *corev1.Pod) (outcome apiv1.Outcome, message string) {
	status := &pod.Status
	message = cmp.Or(status.Message, status.Reason)
	switch disruption := FindDisruptionMessage(pod); {
	case disruption != "":
		return apiv1.OutcomeEvicted, disruption
	case status.Phase == corev1.PodSucceeded:
		return apiv1.OutcomeSucceeded, ""
	case status.Reason == "Evicted":
		return apiv1.OutcomeEvicted, message
	case status.Reason == "DeadlineExceeded":
		return apiv1.OutcomeExpired, message
	case pod.DeletionTimestamp != nil:
		// This precedes the check for PodFailed, which the kubelet also sets when it stops a deleted pod.
		return apiv1.OutcomeDeleted, ""
	case status.Phase == corev1.PodFailed:
		return apiv1.OutcomeFailed, message
	}
	return apiv1.OutcomeUnknown, ""
}

// WasEvicted reports whether the status of pod shows an eviction by any component.
func WasEvicted(pod *corev1.Pod) bool {
	outcome, _ := ParseOutcome(pod)
	return outcome == apiv1.OutcomeEvicted
}

// FindDisruptionMessage returns the message or reason of the pod's
// DisruptionTarget condition, or "" if that condition is not true. A pod that
// succeeded counts as disrupted only if it is being deleted: otherwise it
// finished before the eviction took effect.
func FindDisruptionMessage(pod *corev1.Pod) string {
	if pod.Status.Phase == corev1.PodSucceeded && pod.DeletionTimestamp == nil {
		return ""
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue {
			return cmp.Or(c.Message, c.Reason)
		}
	}
	return ""
}
