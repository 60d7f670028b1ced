package cli

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/report/explanation"
)

// explainExpiredPod explains a pod that was terminated at its run time limit, and returns nil for
// any other pod. If pod is nil because it is deleted, the most recent expiry Event for ref.Name is
// used.
func explainExpiredPod(ctx context.Context, events corev1client.EventsGetter, ref apiv1.PodRef, pod *corev1.Pod) *apiv1.Why {
	selector := fields.Set{"involvedObject.kind": "Pod", "involvedObject.name": ref.Name, "source": wellknown.SchedulerName}
	if pod != nil {
		selector["involvedObject.uid"] = string(pod.UID)
	}
	list, err := events.Events(ref.Namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return nil // if the user may not list Events, the caller falls back to a less detailed explanation
	}
	var expiryEvent *corev1.Event
	for i := range list.Items {
		e := &list.Items[i]
		isNewest := expiryEvent == nil || expiryEvent.LastTimestamp.Before(&e.LastTimestamp)
		if e.Reason == wellknown.ReasonRunTimeExceeded && isNewest {
			expiryEvent = e
		}
	}
	if expiryEvent == nil {
		return nil
	}
	for i := range list.Items {
		e := &list.Items[i]
		isOtherPod := e.InvolvedObject.UID != expiryEvent.InvolvedObject.UID
		if isOtherPod && expiryEvent.LastTimestamp.Before(&e.LastTimestamp) {
			return nil // another pod of the same name was created and deleted after the expiry
		}
	}
	result := explanation.ExplainExpiryEvent(expiryEvent, time.Now())
	if pod != nil && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded {
		result.Pod.State, result.Pod.Node = apiv1.PodReleasing, pod.Spec.NodeName
	}
	return result
}

func formatExpectedStart(e *apiv1.Estimate) string {
	switch {
	case e == nil:
		return ""
	case e.StartTime.IsZero():
		return "Unknown. " + e.Message
	}
	return fmt.Sprintf("Expected %s, on %s. %s",
		explanation.FormatExpectedStart(e, time.Now()), e.StartTime.Local().Format("Mon 2 Jan at 15:04 MST"), e.Message)
}

func formatRunTimeLimit(limit *apiv1.RunLimit) string {
	if limit == nil {
		return ""
	}
	text := fmt.Sprintf("At most %s, by %s.", time.Duration(limit.Seconds*float64(time.Second)), limit.Source)
	if remaining := time.Until(limit.Deadline); remaining > 0 {
		text += fmt.Sprintf(" That runs out in %s.", duration.HumanDuration(remaining))
	}
	return text
}
