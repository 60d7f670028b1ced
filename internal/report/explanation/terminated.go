package explanation

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
	"github.com/narwhal-scheduler/narwhal/internal/report/termination"
)

// schedulerFailureText is the explanation of a pod that the scheduler set to phase Failed.
type schedulerFailureText struct {
	summaryPrefix, remedy string
}

var (
	rejectionText = schedulerFailureText{
		summaryPrefix: "The pod was failed: ",
		remedy:        "A rejected pod is never tried again: correct what the message names, then create it anew.",
	}
	gangTimeoutText = schedulerFailureText{
		summaryPrefix: "The pod was failed with its gang: ",
		remedy: "Create it anew when there is room for the whole gang, or with a longer placeholderTimeoutInSeconds " +
			"or gangSchedulingStyle=Wait or Soft in annotation " + wellknown.GangParametersAnnotation + ".",
	}
)

// formatExplanation returns the summary and the remedies for a pod with the given failure message.
func (text schedulerFailureText) formatExplanation(message string) (summary string, remedies []string) {
	return text.summaryPrefix + message, []string{text.remedy}
}

var summaryFormatByOutcome = map[apiv1.Outcome]string{
	apiv1.OutcomeSucceeded: "The pod succeeded on node %s.",
	apiv1.OutcomeFailed:    "The pod failed on node %s.",
	apiv1.OutcomeEvicted:   "The pod was evicted from node %s.",
	apiv1.OutcomeExpired:   "The pod ran out of time on node %s.",
	apiv1.OutcomeNodeLost:  "The pod was lost with node %s.",
	apiv1.OutcomeDeleted:   "The pod was deleted from node %s.",
	apiv1.OutcomeUnknown:   "The pod has ended on node %s.",
}

// explainTerminatedPod explains a pod from its entry in the termination history. It returns nil if
// pod is nil.
func explainTerminatedPod(view *model.View, pod *termination.Pod) *apiv1.Why {
	if pod == nil {
		return nil
	}
	result := &apiv1.Why{Time: view.Time, Pod: render.NewTerminatedPod(pod), Queue: pod.Queue, User: pod.User}
	switch message := ensureTrailingPeriod(pod.Message); pod.Outcome {
	case apiv1.OutcomeRejected:
		result.Summary, result.Remedies = rejectionText.formatExplanation(message)
	case apiv1.OutcomeTimedOut:
		result.Summary, result.Remedies = gangTimeoutText.formatExplanation(message)
	default:
		result.Summary = strings.TrimSpace(fmt.Sprintf(summaryFormatByOutcome[pod.Outcome], pod.Node) + " " + message)
	}
	return result
}

func describeEviction(node, message string) string {
	return strings.TrimSpace(fmt.Sprintf("The pod has been evicted and is leaving node %s. %s", node, ensureTrailingPeriod(message)))
}

// ExplainPreemptionEvent explains a deleted pod from the Event of its preemption.
func ExplainPreemptionEvent(event *corev1.Event, now time.Time) *apiv1.Why {
	pod, scheduler := event.InvolvedObject, cmp.Or(event.ReportingController, event.Source.Component, "a scheduler")
	return &apiv1.Why{
		Time: now, Summary: fmt.Sprintf("The pod was evicted by %s. %s", scheduler, ensureTrailingPeriod(event.Message)),
		Pod: apiv1.Pod{
			PodRef:    apiv1.PodRef{Namespace: pod.Namespace, Name: pod.Name},
			UID:       string(pod.UID),
			State:     apiv1.PodTerminated,
			IsEvicted: true,
		},
	}
}
