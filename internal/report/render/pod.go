// Package render converts the engine's views and the termination history into
// the apiv1 objects that the REST API, explanations and dry runs return.
package render

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/termination"
)

// NewPodRef converts pod to an API reference, which has no UID.
func NewPodRef(pod model.PodRef) apiv1.PodRef {
	return apiv1.PodRef{Namespace: pod.Namespace, Name: pod.Name}
}

// ComputePodState returns the API state of a pod that has not terminated.
func ComputePodState(pod *model.PodView) apiv1.PodState {
	switch {
	case pod.UsesOtherScheduler:
		return apiv1.PodForeign
	case pod.AssignedNode == "":
		return apiv1.PodPending
	case pod.IsEvicted || pod.IsExpired || pod.IsTerminating:
		return apiv1.PodReleasing
	}
	return apiv1.PodPlaced
}

// NewPod converts pod to its API type.
func NewPod(pod *model.PodView) apiv1.Pod {
	return apiv1.Pod{
		PodRef:        NewPodRef(pod.PodRef),
		UID:           string(pod.UID),
		State:         ComputePodState(pod),
		CreatedAt:     pod.CreatedAt,
		Priority:      pod.Priority,
		Request:       pod.Request,
		Application:   pod.App,
		Node:          pod.AssignedNode,
		PlacedAt:      pod.PlacedAt,
		ReservedNode:  pod.ReservedNode,
		IsEvicted:     pod.IsEvicted,
		TaskGroup:     pod.TaskGroup,
		IsPlaceholder: pod.IsPlaceholder,
		Reason:        NewReason(pod.Reason, pod.ReasonSince),
		RunTimeLimit:  NewRunTimeLimit(pod),
		IsExpired:     pod.IsExpired,
	}
}

// NewTerminatedPod converts a pod from the termination history to its API type.
func NewTerminatedPod(pod *termination.Pod) apiv1.Pod {
	state := apiv1.PodTerminated
	if pod.Outcome == apiv1.OutcomeRejected || pod.Outcome == apiv1.OutcomeTimedOut {
		state = apiv1.PodRejected
	}
	return apiv1.Pod{
		PodRef:      NewPodRef(pod.PodRef),
		UID:         string(pod.UID),
		State:       state,
		CreatedAt:   pod.CreatedAt,
		Priority:    pod.Priority,
		Request:     pod.Request,
		Application: pod.App,
		Workload:    pod.OwnerName,
		Node:        pod.Node,
		IsEvicted:   pod.Outcome == apiv1.OutcomeEvicted,
		IsExpired:   pod.Outcome == apiv1.OutcomeExpired,
		Termination: &apiv1.End{Time: pod.TerminatedAt, Outcome: pod.Outcome, Message: pod.Message},
	}
}

// NewReason converts a pending reason to its API type. It returns nil if reason is nil.
func NewReason(reason *model.Reason, since time.Time) *apiv1.Reason {
	if reason == nil {
		return nil
	}
	r := &apiv1.Reason{
		Cause: reason.Cause, Message: reason.String(), NeverFits: reason.NeverFits, FirstObservedAt: since,
		Limit: (*apiv1.Limit)(reason.Limit),
	}
	if reason.Nodes != nil {
		r.NodeFailures = &apiv1.Refusals{TotalCount: reason.Nodes.TotalCount}
		for _, count := range reason.Nodes.Failures {
			r.NodeFailures.Failures = append(r.NodeFailures.Failures, apiv1.Refusal(count))
		}
	}
	return r
}

// NewRunTimeLimit returns the run time limit of pod, or nil if it has none. Deadline is set only
// if pod is bound or assigned to a node.
func NewRunTimeLimit(pod *model.PodView) *apiv1.RunLimit {
	if pod.RunTimeLimit == 0 {
		return nil
	}
	limit := &apiv1.RunLimit{Seconds: pod.RunTimeLimit.Seconds(), Source: pod.RunTimeLimitSource}
	if !pod.BoundAt.IsZero() {
		limit.Deadline = pod.BoundAt.Add(pod.RunTimeLimit)
	} else if pod.AssignedNode != "" {
		limit.Deadline = pod.PlacedAt.Add(pod.RunTimeLimit)
	}
	return limit
}
