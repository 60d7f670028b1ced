package model

import (
	"math"
	"time"
)

// NoRunTimeLimit is the RecordedRunTimeLimit of a pod whose binding record has no limit.
const NoRunTimeLimit time.Duration = math.MaxInt64

// DeleteExpiredPod deletes a pod that is past its run-time limit: a placeholder, or a pod that still
// runs after its grace period. If the pod is terminating already, it shortens the deletion to
// GracePeriod. If the API server rejects it, call Engine.HandleEvictionRejection.
type DeleteExpiredPod struct {
	Pod         PodRef
	GracePeriod time.Duration
	Message     string
}

// RecordRunTimeLimit lowers the run-time limit in a pod's binding record, so that it
// survives a restart.
type RecordRunTimeLimit struct {
	Pod          PodRef
	RunTimeLimit time.Duration
}
