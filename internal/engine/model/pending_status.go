package model

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// PendingStatus holds the details of a pending pod that are computed on request, and are not in a
// View.
type PendingStatus struct {
	Time time.Time
	// QueuePosition is the pod's 1-based position among the QueueLength pending pods of its queue.
	QueuePosition, QueueLength int
	// QueuesAhead are the queues with pending pods that are served before the pod's queue, highest
	// level first.
	QueuesAhead []string
	// RequiredQuota is the charge of the pod, or of its gang if the gang has not started.
	RequiredQuota resource.List
	// Limit is the Limit of the pod's Reason with current amounts, or nil.
	Limit *LimitReason
	// ApplicableLimits are all the limits on RequiredQuota, exceeded or not, from the leaf queue
	// up to root.
	ApplicableLimits []*Reason
	// NodeFailureReason is why no node could run the pod even without limits, or nil.
	NodeFailureReason *Reason
	// FeasibleNodes are the nodes on which only other pods, volumes or devices block the pod.
	FeasibleNodes []string
	// Reservations is nil unless a reservation blocks the pod from free resources or quota.
	Reservations *BlockingReservations

	PreemptionEligibility PreemptionEligibility
	// PreemptAt is set for PreemptionDelayPending.
	PreemptAt time.Time
}

// BlockingReservations describes the reservations that block a pod.
type BlockingReservations struct {
	Owners []ReservationOwner // earliest PlannedStartTime first
	// MaxBackfillRunTime is the longest run-time limit with which the pod could be backfilled now,
	// or zero.
	MaxBackfillRunTime time.Duration
	// FitsIfRestartable is true if the pod would start now if it, or all of its gang, were
	// restartable.
	FitsIfRestartable bool
}

// ReservationOwner is an application that has a reservation. Start is its planned start, or zero
// if unknown.
type ReservationOwner struct {
	App, Queue       string
	PlannedStartTime time.Time
}

// PreemptionEligibility identifies the first condition that prevents a pod from preempting.
type PreemptionEligibility uint8

// The results, in the order in which their conditions are checked.
const (
	PreemptsOnRequiredNode PreemptionEligibility = iota // a DaemonSet pod, which needs no guarantee
	PreemptionDisabled
	PreemptionPolicyNever
	AlreadyPreempted
	NoGuarantee           // no queue up to root guarantees a resource that the pod requests
	ExceedsGuarantee      // the pod would put its queue above the guarantee
	BlockedByLimitOrFence // a limit or a preemption fence excludes every victim
	NoLowerPriorityPods   // no guarantee applies, and its leaf queue runs no pod of lower priority
	NoVictims
	VictimsBelowMinRunTime // no candidate victim has reached its minimum run time
	PreemptionDelayPending
	InsufficientVictims // candidate victims exist, but evicting them would not make the pod fit
)
