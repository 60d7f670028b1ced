package model

import (
	"math"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// View is an immutable snapshot of the engine's state, which any goroutine may read. Successive
// views share their unchanged parts.
type View struct {
	Time           time.Time
	Policy         *policy.Partition
	Root           *QueueView
	Nodes          []*NodeView // unordered
	Apps           []*AppView  // active applications, unordered
	TerminatedApps []*AppView  // completed, failed and rejected applications, oldest first
	// UnadmittedPods are the pending pods that are in no application, unordered. Each has a Reason
	// with the cause Rejected, CauseWaitingForGroups or CauseWaitingForGang.
	UnadmittedPods []*PodView
	// StrandedAccelerators is, for each accelerator resource, the mean free amount that recent
	// requests could not use.
	StrandedAccelerators resource.List
}

// QueueView is the state of a queue. Its amounts include its descendants.
type QueueView struct {
	Path       string
	IsLeaf     bool
	IsDynamic  bool // created by a placement rule
	IsDraining bool
	Children   []*QueueView // sorted by name
	// Quota is the queue's own, not inherited. The Max of root is the cluster's capacity.
	policy.Quota
	Properties policy.Properties
	Template   *policy.QueueTemplate // own or inherited; nil on a leaf
	Limits     []policy.Limit

	AllocatedResources resource.List
	PendingResources   resource.List
	ReleasingResources resource.List // allocated to pods that are being evicted or deleted
	PendingPodCount    int
	RunningAppCount    int
	// Priority is the priority by which the queue is ordered among its siblings, or NoPriority
	// without pending pods.
	Priority int32
}

// NodeView is the state of a node.
type NodeView struct {
	*Node
	AllocatedResources  resource.List // to this scheduler's pods
	OtherSchedulerUsage resource.List // by foreign pods
	Pods                []*PodView    // including foreign pods
	// ReservationOwners lists the applications that have a reservation on the node.
	ReservationOwners []string
}

// AppState is a state in an application's lifecycle.
type AppState string

// The states of an application.
const (
	AppNew        AppState = "New"
	AppAccepted   AppState = "Accepted"
	AppRunning    AppState = "Running"
	AppCompleting AppState = "Completing"
	AppCompleted  AppState = "Completed"
	AppResuming   AppState = "Resuming"
	AppFailing    AppState = "Failing"
	AppFailed     AppState = "Failed"
	AppRejected   AppState = "Rejected"
)

// AppStateTransition records when an application entered State.
type AppStateTransition struct {
	Time  time.Time
	State AppState
}

// AppView is the state of an application.
type AppView struct {
	ID               string
	Namespace        string
	Originator       PodRef
	Queue            string // empty if no queue accepted it
	PlacementRule    string // the placement rule that selected Queue
	User             policy.User
	Group            string // the group that the application is charged to, if any
	State            AppState
	StateHistory     []AppStateTransition // excludes AppNew
	SubmittedAt      time.Time
	RejectionMessage string
	// CountsAsRunning is true while the application counts towards maxapplications.
	CountsAsRunning bool
	// AllocatedResources and PeakUsage include placeholders.
	AllocatedResources resource.List
	PeakUsage          resource.List
	PendingResources   resource.List
	Priority           int32 // the highest among its pending pods, or NoPriority
	BackoffUntil       time.Time
	Pods               []*PodView // oldest first
	Gang               *GangView
	// Accounts lists the accounts that the application is charged to. It is empty in View.TerminatedApps.
	Accounts []AccountKey
}

// GangPhase is a state in a gang's lifecycle.
type GangPhase string

// The phases of a gang.
const (
	GangWaiting    GangPhase = "Waiting"
	GangPreempting GangPhase = "Preempting" // its members are nominated, and victims are terminating
	GangStarted    GangPhase = "Started"
	GangDissolved  GangPhase = "Dissolved" // its pods are scheduled individually, or have failed
	GangFinished   GangPhase = "Finished"  // it has run, and needs no more members
)

// GangView is the progress of a gang.
type GangView struct {
	*Gang
	Phase         GangPhase
	Deadline      time.Time // zero until the timeout starts
	GroupProgress []GroupProgress
	// FailureMessage is why the gang was dissolved: a timeout, or a rejected placeholder.
	FailureMessage string
}

// GroupProgress counts the pods of one task group.
type GroupProgress struct {
	TaskGroup
	MemberCount      int // existing pods, excluding placeholders
	SucceededCount   int
	PlacedCount      int // members and placeholders that are assigned to nodes
	PlaceholderCount int // created or adopted so far
	ReplacedCount    int
	TimedOutCount    int
}

// PodView is the state of a pod.
type PodView struct {
	*Pod
	// Priority is Pod.Priority, capped at the priority.max of its queue.
	Priority int32
	// App is the unique ID of its application. Pods with the same Submission.App but a different
	// queue or user have different IDs.
	App string
	// AssignedNode is set as soon as the engine decides to bind the pod, before Pod.Node is.
	AssignedNode string
	PlacedAt     time.Time
	IsOriginator bool
	IsEvicted    bool
	// RunTimeLimit is how long the pod may run, or zero. RunTimeLimitSource describes where it was
	// set, such as "its annotation", "its activeDeadlineSeconds" or "runtime.max of its queue".
	RunTimeLimit       time.Duration
	RunTimeLimitSource string
	// IsExpired is true once the pod is being terminated for reaching RunTimeLimit.
	IsExpired bool
	// PlaceholderCreatedAt is the creation time of the placeholder that the pod replaced.
	PlaceholderCreatedAt time.Time
	ReservedNode         string
	HasPreempted         bool
	// Reason is nil unless the pod is blocked. Its amounts are as of ReasonSince.
	Reason      *Reason
	ReasonSince time.Time
}

// NoPriority is the priority of a queue or application without pending pods.
const NoPriority = math.MinInt32

// ReducedQueue is a queue in use that a new policy removes, or whose maximum it lowers below the
// usage.
type ReducedQueue struct {
	Queue           string
	IsDraining      bool
	ExcessResources resource.List
}
