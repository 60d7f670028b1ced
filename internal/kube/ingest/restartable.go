package ingest

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// readRestartability sets input.Restartability. It returns a warning if the annotation of an
// unbound pod is invalid. Such a pod is not restartable, whatever its queue's property, because
// its owner may have meant to decline.
func readRestartability(input *model.Pod, pod *corev1.Pod) []model.RecordEvent {
	text := pod.Annotations[wellknown.Restartable]
	if text == "" {
		return nil
	}
	input.Restartability = model.NotRestartable
	isRestartable, err := wellknown.ParseRestartable(text)
	if isRestartable {
		input.Restartability = model.Restartable
	}
	if err == nil || input.Node != "" {
		return nil
	}
	return []model.RecordEvent{{
		Pod: input.PodRef, IsWarning: true, Reason: reasonAnnotationIgnored, Action: reasonScheduling,
		Message: fmt.Sprintf("Annotation %s is invalid, so the pod is not restartable: %v.", wellknown.Restartable, err),
	}}
}

// readLenders returns the distinct lenders in record.
func readLenders(record *wellknown.BindingRecord) (lenders []model.LenderID) {
	for _, text := range record.Lenders {
		if lender := model.LenderID(text); lender != "" && !slices.Contains(lenders, lender) {
			lenders = append(lenders, lender)
		}
	}
	return lenders
}
