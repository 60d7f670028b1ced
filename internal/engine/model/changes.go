package model

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Change is an entry in the engine's journal, from which event history and metrics are derived.
// Fields that do not apply to Kind are zero.
type Change struct {
	Kind  ChangeKind
	Time  time.Time
	Queue string
	Node  string
	Pool  string // the pool of the pod's node
	// App, User and Group are set for changes to applications and their pods.
	App   string
	User  string
	Group string
	// OldState and NewState are set for AppChanged. From is empty for a new application.
	OldState, NewState AppState
	// RejectionMessage is the reason for a transition to AppRejected.
	RejectionMessage string
	Pod              *Pod
	// PodStateChangedAt is when Pod became pending or, once it is placed, when it was placed.
	PodStateChangedAt time.Time
	// Amounts is a node's capacity or a queue's maximum or guarantee.
	Amounts   resource.List
	Reason    *Reason           // for PodBlocked
	Policy    *policy.Partition // for PolicyChanged
	IsDynamic bool              // for QueueAdded and QueueRemoved
}

// ChangeKind identifies the type of a Change.
type ChangeKind uint8

// The kinds of change.
const (
	PolicyChanged ChangeKind = iota
	QueueAdded
	QueueRemoved
	QueueMaxChanged
	QueueGuaranteeChanged
	NodeAdded
	NodeRemoved
	NodeResized
	NodeCordoned
	NodeUncordoned
	AppChanged
	AppExpired       // a terminated application was dropped after its retention period
	PodQueued        // entered the scheduling queue
	PodBlocked       // its pending reason changed
	PodDequeued      // left the scheduling queue without being placed
	PodPlaced        // placed on a node by the engine
	PodFoundBound    // observed as bound, without a decision of this engine
	PodChargeChanged // resized, or its node moved to another pool
	PodBindFailed    // its bind failed, and it is pending again
	// The remaining kinds record why a placed pod was removed from its node.
	PodReleased
	PodPreempted
	PodExpired     // reached its run-time limit
	PodNodeRemoved // its node was removed
	PodTimedOut    // a placeholder that no member replaced in time
	PodReplaced    // a placeholder that a member replaced
)
