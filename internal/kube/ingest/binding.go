package ingest

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// readBinding sets RequiredNode, Attribution, RecordedLenders and UncheckedUsage in the input of a
// bound pod. record is the pod's binding record and previous is its last input. Either may be
// nil.
func readBinding(input, previous *model.Pod, pod *corev1.Pod, record *wellknown.BindingRecord) {
	// Owner references can be edited, so the DaemonSet status at bind time takes precedence.
	isDaemonSetPod := input.RequiredNode != ""
	switch {
	case previous != nil:
		isDaemonSetPod = previous.RequiredNode != ""
	case record != nil:
		isDaemonSetPod = record.IsDaemonSetPod
	}
	input.RequiredNode = ""
	if isDaemonSetPod {
		input.RequiredNode = input.Node
	}

	resources := quantity.EncodeResources(&pod.Spec)
	unchecked := model.UncheckedUsage{Resources: resources, CheckedResources: resources}
	switch {
	case record != nil:
		unchecked.CheckedResources = string(record.Resources)
		input.RecordedLenders = readLenders(record)
		input.Attribution = &model.Attribution{
			Application: internString(record.Application), Queue: internString(record.Queue), QueueKind: model.QueueKind(record.QueueKind),
			User: internString(record.User), Group: internString(record.Group), IsDaemonSet: record.IsDaemonSetPod,
		}
	case previous == nil:
		unchecked.IsPreBound = constraints.WasCreatedWithNodeName(pod)
	case previous.UncheckedUsage != nil:
		unchecked.CheckedResources, unchecked.IsPreBound = previous.UncheckedUsage.CheckedResources, previous.UncheckedUsage.IsPreBound
	}
	// An infeasible resize is not charged, so it must not be approved either.
	if quantity.IsResizeInfeasible(pod) && unchecked.CheckedResources != "" {
		unchecked.Resources = unchecked.CheckedResources
	}
	resized := unchecked.Resources != unchecked.CheckedResources
	if resized {
		unchecked.RequestIncrease = quantity.ComputeRequestGrowth(&pod.Spec, unchecked.CheckedResources)
	}
	if resized || record == nil {
		input.UncheckedUsage = new(unchecked)
	}
}
