package model

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// EstimateBasis identifies the data that an estimated time is computed from.
type EstimateBasis string

// The bases, most reliable first.
const (
	BasisRunTimeLimits EstimateBasis = "limits"
	BasisHistory       EstimateBasis = "history"
	BasisUnknown       EstimateBasis = "unknown"
)

// StartTimeEstimate is the expected start time of a pending pod, together with its gang if it has one.
type StartTimeEstimate struct {
	// StartTime is zero if Basis is BasisUnknown.
	StartTime time.Time
	Basis     EstimateBasis
	// These two explain BasisUnknown. PodsWithoutEndTime is a sample of the blocking pods that have
	// neither a run-time limit nor a prediction. ExceedsSimulationBudget is true if the scheduling
	// queue is too long to simulate.
	PodsWithoutEndTime      []PodRef
	ExceedsSimulationBudget bool
	// MayPreempt is true if the pod could start before StartTime by preempting, once its preemption
	// delay has elapsed.
	MayPreempt bool
}

// Timeline lists the running and the pending pods of a queue's subtree, with their start and end
// times.
type Timeline struct {
	Time time.Time
	// RunningSpans is ordered by EndTime, and PendingSpans by StartTime, with unknown times last.
	RunningSpans, PendingSpans []TimelineSpan
}

// TimelineSpan is a group of pods of one application that start and end at about the same time.
type TimelineSpan struct {
	App      string
	Queue    string
	PodCount int
	Charge   resource.List
	// StartTime and EndTime are zero if unknown. Basis applies to EndTime for running pods, and to StartTime for
	// pending pods.
	StartTime, EndTime time.Time
	Basis              EstimateBasis
}
