package model

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Decision is a change to the cluster that the engine requests. The engine assumes that each
// decision is eventually applied, unless the caller reports its failure.
type Decision interface{ dispatchToHandler(DecisionHandler) }

// BindPod binds a pod to a node. The pod's resources stay charged until it terminates or
// Engine.HandleBindFailure is called.
type BindPod struct {
	Pod   PodRef
	Node  string
	Queue string
	// Attribution is stored on the pod. Request is the request that passed the limit check.
	Attribution Attribution
	Request     resource.List
	// OriginatorUID identifies the application's first pod, if that pod was created in the same
	// second and has a different Submission. It is stored on the pod, so that recovery can order
	// the two.
	OriginatorUID UID
	// BackfillTimeLimit is the run-time limit on which the pod was backfilled, or zero. It is
	// stored on the pod, so that it survives a restart and changes to the pod or its queue.
	BackfillTimeLimit time.Duration
	// Lenders may evict the pod, which has borrowed from their reservations. They are stored on
	// the pod, so that the loan survives a restart and changes to the pod or its queue.
	Lenders []LenderID
	// GangAppID is the ID of the application whose gang starts with this bind, if any. One Output
	// contains all of its MemberCount binds.
	GangAppID   string
	MemberCount int
}

// SetPendingReason sets the PodScheduled=False condition and the nominated node of a pod that is
// still unbound. It supersedes earlier SetPendingReason decisions for that pod.
type SetPendingReason struct {
	Pod    PodRef
	Reason *Reason
}

// FailPod sets the phase of a pending pod to Failed.
type FailPod struct {
	Pod      PodRef
	InputPod *Pod
	Reason   string
	Message  string
}

// Reasons for failing a pod.
const (
	ReasonRejected    = "ApplicationRejected"
	ReasonGangTimeout = "ResourceReservationTimeout"
)

// EvictPod sets the DisruptionTarget condition on a pod and deletes it. If the API server rejects
// that, call Engine.HandleEvictionRejection.
type EvictPod struct {
	Pod   PodRef
	Queue string
	// Message may name another tenant's pod, so it is only for authenticated
	// readers. PublicMessage is written to the victim's condition and Event.
	Message, PublicMessage string
	// GracePeriod, if not zero, replaces the pod's longer grace period. The pod may be terminating
	// already.
	GracePeriod time.Duration
}

// ExpirePod makes the kubelet fail a pod that has reached its run-time limit. It does not count as a
// disruption. If the API server rejects it, call Engine.HandleEvictionRejection.
type ExpirePod struct {
	Pod          PodRef
	Queue        string
	RunTimeLimit time.Duration
	Message      string
}

// CreatePlaceholder creates a placeholder: an unbound pod that represents a missing member of a
// gang. If the API server rejects it, call Engine.HandlePlaceholderRejection.
type CreatePlaceholder struct {
	// Name is a valid pod name, in the owner's namespace.
	Name  string
	Owner PodRef
	// App is the application ID that the gang's pods declare. UniqueAppID is the ID to pass to
	// Engine.HandlePlaceholderRejection.
	App, UniqueAppID string
	Queue            string
	TaskGroup        string
	// TemplatePod is the member whose spec is copied. If it is zero, the spec is built from
	// TaskGroup.
	TemplatePod PodRef
	Gang        *Gang
}

// DeletePlaceholder deletes a placeholder that is no longer needed.
type DeletePlaceholder struct {
	Pod PodRef
}

// RecordEvent records a Kubernetes Event about a pod.
type RecordEvent struct {
	Pod       PodRef
	IsWarning bool
	Reason    string
	Action    string
	Message   string
}

// ScheduleOutput is the result of one call to Engine.Schedule and of the inputs since the previous call.
type ScheduleOutput struct {
	Decisions []Decision
	Changes   []Change
	// HasMoreWork is true if some pending pods have not been attempted yet.
	HasMoreWork bool
	// NextDeadline is when Schedule must be called even without new inputs, or zero.
	NextDeadline time.Time
}
