package model

import "github.com/narwhal-scheduler/narwhal/internal/engine/resource"

// Attribution identifies the application, queue, user and group that a bound pod is charged to. It
// is stored in the pod's binding record, an annotation, so that neither an edit of the pod nor new
// placement rules move the charge at a restart.
type Attribution struct {
	// Application is the Submission.App of the application's pods.
	Application string
	Queue       string
	QueueKind   QueueKind
	User, Group string
	IsDaemonSet bool
}

// QueueKind determines how recovery, the rebuilding of state after a restart, finds the queue of
// an Attribution.
type QueueKind string

// The kinds of queue.
const (
	// ConfiguredQueue is in the queue file. If it has been removed, the placement rules apply.
	ConfiguredQueue QueueKind = ""
	// DynamicQueue was created by a placement rule, or is policy.RecoveryQueue. Recovery creates it again.
	DynamicQueue QueueKind = "created"
)

// UncheckedUsage describes a bound pod whose requests have not been checked against its resource
// limits, because it has no stored Attribution or has been resized.
type UncheckedUsage struct {
	// Resources encodes the resources of the pod's containers, and CheckedResources those that
	// last passed the limit check. Both are opaque to the engine.
	Resources, CheckedResources string
	// RequestIncrease is the increase of its requests from CheckedResources to Resources.
	RequestIncrease resource.List
	// IsPreBound is true if the pod was created with spec.nodeName.
	IsPreBound bool
}

// RecordBinding writes a bound pod's binding record: its Attribution, and the Resources that
// passed the limit check.
type RecordBinding struct {
	Pod         PodRef
	Attribution Attribution
	Resources   string
}

// RevertResize sets the pod's resources to PreviousResources, if they still equal CurrentResources.
type RevertResize struct {
	Pod                                 PodRef
	CurrentResources, PreviousResources string
	// Violation describes the limit that CurrentResources exceeds.
	Violation string
}

// ReasonLimitExceeded is the reason of the Event about a pre-bound or resized pod that exceeds a limit.
const ReasonLimitExceeded = "LimitExceeded"
