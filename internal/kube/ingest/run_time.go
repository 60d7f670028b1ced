package ingest

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// readTimingFields sets ActiveDeadline, GracePeriod and BoundAt in the input of a pod of any scheduler.
func readTimingFields(input *model.Pod, pod *corev1.Pod) {
	input.ActiveDeadline = convertSecondsToDuration(ptr.Deref(pod.Spec.ActiveDeadlineSeconds, 0))
	input.GracePeriod = convertSecondsToDuration(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
	if pod.Spec.NodeName == "" {
		return
	}
	// A pod created with spec.nodeName is bound from its creation, and initially has no
	// PodScheduled condition.
	input.BoundAt = pod.CreationTimestamp.Time
	for i := range pod.Status.Conditions {
		c := &pod.Status.Conditions[i]
		isScheduled := c.Type == corev1.PodScheduled && c.Status == corev1.ConditionTrue
		if isScheduled && c.LastTransitionTime.After(input.BoundAt) {
			// The timestamp is truncated to seconds. Round it up, so that no pod is terminated
			// before its limit.
			input.BoundAt = c.LastTransitionTime.Add(time.Second)
		}
	}
}

// ReadExitStatus returns how a pod terminated, given its last state.
func ReadExitStatus(pod *corev1.Pod) model.ExitStatus {
	isDisrupted := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
	})
	switch {
	case isDisrupted:
		return model.ExitFailed
	case pod.DeletionTimestamp != nil || !isFinished(pod):
		return model.ExitDeleted
	case pod.Status.Phase == corev1.PodFailed:
		return model.ExitFailed
	}
	return model.ExitSucceeded
}

func convertSecondsToDuration(n int64) time.Duration {
	return time.Duration(min(max(n, 0), int64(wellknown.RunTimeUpperBound/time.Second))) * time.Second
}

// readRunTimeLimit sets the run time limits and RecurrenceKey in the input of one of Narwhal's
// pods. It returns a warning if the MaxRunTime annotation is invalid.
func readRunTimeLimit(input *model.Pod, pod *corev1.Pod) (events []model.RecordEvent) {
	owner, _ := wellknown.ResolveWorkload(&pod.ObjectMeta)
	input.RecurrenceKey = pod.Namespace + "/" + wellknown.TrimRunSuffix(cmp.Or(owner, pod.GenerateName, pod.Name))
	if text, found := pod.Annotations[wellknown.MaxRunTimeAnnotation]; found && !input.IsPlaceholder {
		var err error
		input.MaxRunTime, err = wellknown.ParseRunTime(text)
		if err != nil {
			events = []model.RecordEvent{{
				Pod: input.PodRef, IsWarning: true, Reason: reasonAnnotationIgnored, Action: reasonScheduling,
				Message: fmt.Sprintf("Ignoring annotation %s: %v.", wellknown.MaxRunTimeAnnotation, err),
			}}
		}
	}
	if record := wellknown.ReadBinding(pod); record != nil {
		input.RecordedRunTimeLimit = model.NoRunTimeLimit
		if recorded, err := wellknown.ParseRunTime(record.MaxRunTime); err == nil {
			input.RecordedRunTimeLimit = recorded
		}
	}
	// On an unbound pod the annotation was copied from another pod, and is ignored.
	if text := pod.Annotations[wellknown.BackfillTimeLimitAnnotation]; text != "" && input.Node != "" {
		backfillLimit, err := wellknown.ParseRunTime(text)
		if err == nil && (input.MaxRunTime == 0 || backfillLimit < input.MaxRunTime) {
			input.MaxRunTime, input.HasBackfillTimeLimit = backfillLimit, true
		}
	}
	return events
}
