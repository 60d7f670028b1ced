package explanation

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
)

// DescribeEstimate converts estimate to its API type and adds a message that describes its basis.
// It returns nil if estimate is nil.
func DescribeEstimate(estimate *model.StartTimeEstimate) *apiv1.Estimate {
	if estimate == nil {
		return nil
	}
	e := &apiv1.Estimate{StartTime: estimate.StartTime, Basis: estimate.Basis}
	var unboundedPods []string
	for _, pod := range estimate.PodsWithoutEndTime[:min(len(estimate.PodsWithoutEndTime), maxListItems)] {
		e.UnboundedPods = append(e.UnboundedPods, render.NewPodRef(pod))
		unboundedPods = append(unboundedPods, pod.String())
	}
	switch {
	case e.Basis == model.BasisRunTimeLimits:
		e.Message = "That rests on limits: pods that end before theirs bring it forward."
	case e.Basis == model.BasisHistory:
		e.Message = "That rests on history: how long earlier pods of the same users ran."
	case len(unboundedPods) > 0:
		e.Message = fmt.Sprintf(
			"It waits for pods of which no end is expected, such as %s. A limit on run time would give them one.",
			strings.Join(unboundedPods, ", "),
		)
	case estimate.ExceedsSimulationBudget:
		e.Message = "The line ahead of it is too long to replay."
	default:
		e.Message = "No pod's end would start it."
	}
	if estimate.MayPreempt {
		e.Message += " It may start sooner by preempting."
	}
	return e
}

// FormatExpectedStart formats e.Start relative to now, as a phrase that completes "It would start
// …".
func FormatExpectedStart(e *apiv1.Estimate, now time.Time) string {
	switch remaining := e.StartTime.Sub(now).Round(time.Second); {
	case e.StartTime.IsZero():
		return "at an unknown time"
	case remaining <= 0:
		return "at any moment"
	default:
		return "in about " + duration.HumanDuration(remaining)
	}
}

// ExplainExpiryEvent explains a pod from the Event that was recorded when the pod was terminated at
// its run time limit.
func ExplainExpiryEvent(event *corev1.Event, now time.Time) *apiv1.Why {
	pod := event.InvolvedObject
	return &apiv1.Why{
		Time: now,
		Summary: fmt.Sprintf("Narwhal ended the pod %s ago. %s",
			duration.HumanDuration(max(now.Sub(event.LastTimestamp.Time), 0)), ensureTrailingPeriod(event.Message)),
		Pod: apiv1.Pod{
			PodRef:    apiv1.PodRef{Namespace: pod.Namespace, Name: pod.Name},
			UID:       string(pod.UID),
			State:     apiv1.PodTerminated,
			IsExpired: true,
		},
	}
}

func describeExpiry(pod *model.PodView) string {
	return fmt.Sprintf("The pod has reached its limit on run time, %s by %s, and is being stopped on node %s.",
		pod.RunTimeLimit, pod.RunTimeLimitSource, pod.AssignedNode)
}

// describeExceededDeadline returns a sentence, with a leading space, that names the deadline at
// which the kubelet terminated pod. It returns "" if pod did not fail with DeadlineExceeded.
func describeExceededDeadline(pod *corev1.Pod) string {
	if pod.Status.Reason != "DeadlineExceeded" || pod.Spec.ActiveDeadlineSeconds == nil {
		return ""
	}
	if message := pod.Annotations[wellknown.ExpiredAnnotation]; message != "" {
		return " " + ensureTrailingPeriod(message)
	}
	return fmt.Sprintf(" Its limit on run time was %s, by its activeDeadlineSeconds.",
		time.Duration(*pod.Spec.ActiveDeadlineSeconds)*time.Second)
}
