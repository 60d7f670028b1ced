// Package apiv1 defines the wire types of the /api/v1 routes. Units are as in /ws/v1: vcore in
// millicores, memory in bytes. The type names are the OpenAPI schema names, and the doc tags are
// the property descriptions.
package apiv1

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// PathPrefix is the path prefix of every route.
const PathPrefix = "/api/v1/"

// TokenHeader is an alternative to the Authorization header for a bearer token, because the API
// server's service proxy does not forward Authorization.
const TokenHeader = "Narwhal-Token"

// DisconnectedSinceHeader is set on responses while the scheduler is disconnected from the API
// server. Its value is the time of the last contact, in RFC 3339 format.
const DisconnectedSinceHeader = "Narwhal-Unheard-Since"

// MaxPlanSize is the maximum size in bytes of the input file of a dry run. It equals the API
// server's limit for a request body.
const MaxPlanSize = 3 << 20

// Page is one page of a paginated list.
type Page[T any] struct {
	Items         []T    `json:"items"`
	TotalCount    int    `json:"total" doc:"Items on all pages."`
	ContinueToken string `json:"continue,omitempty" doc:"Pass it as the parameter continue to get the next page."`
}

// Overview summarizes the state of the cluster.
type Overview struct {
	Time                 time.Time              `json:"time"`
	Cluster              string                 `json:"cluster"`
	Version              string                 `json:"version"`
	Capacity             resource.List          `json:"capacity,omitempty"`
	AllocatedResources   resource.List          `json:"allocated,omitempty" doc:"To Narwhal's pods."`
	ForeignResources     resource.List          `json:"foreign,omitempty" doc:"Used by other schedulers' pods."`
	PendingResources     resource.List          `json:"pending,omitempty"`
	NodeCount            int                    `json:"nodes"`
	CordonedNodeCount    int                    `json:"cordoned"`
	UnhealthyNodeCount   int                    `json:"ailing" doc:"Nodes that are not ready, or take no pods for another fault."`
	UnusableResources    resource.List          `json:"unusable,omitempty" doc:"The part of capacity that is free on cordoned and ailing nodes."`
	UnsuccessfulAppCount int                    `json:"unsuccessful" doc:"Completed applications whose last pod failed, was evicted or ran out of time."`
	QueueCount           int                    `json:"queues"`
	AppCountsByState     map[model.AppState]int `json:"applications" doc:"By state, recently ended ones too."`
	Pods                 PodCounts              `json:"pods"`
	PendingByCause       []Waiting              `json:"waiting,omitempty" doc:"Most pods first."`
}

// PodCounts counts the pods that Narwhal schedules, including placeholders.
type PodCounts struct {
	PlacedCount  int `json:"placed" doc:"Pods that have a node, leaving ones too."`
	PendingCount int `json:"waiting"`
}

// CauseQueued is the cause of a pending pod for which the engine has recorded no reason yet.
const CauseQueued model.PendingCause = "InLine"

// CauseGated is the cause of a pod that has scheduling gates.
const CauseGated model.PendingCause = "SchedulingGated"

// Waiting summarizes the pods that are pending for one cause.
type Waiting struct {
	Cause           model.PendingCause `json:"cause"`
	PodCount        int                `json:"pods"`
	OldestPod       PodRef             `json:"oldest,omitzero" doc:"Left out for a caller without credentials."`
	OldestCreatedAt time.Time          `json:"since" doc:"When the oldest was created."`
}

// PodRef identifies a pod by namespace and name.
type PodRef struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (r PodRef) String() string { return r.Namespace + "/" + r.Name }

// Queue is the configuration and usage of a queue. Amounts and counts include its descendants.
type Queue struct {
	Path                 string                  `json:"path"`
	Parent               string                  `json:"parent,omitempty"`
	IsLeaf               bool                    `json:"leaf"`
	IsDynamic            bool                    `json:"dynamic,omitempty" doc:"A placement rule created it."`
	IsDraining           bool                    `json:"draining,omitempty"`
	GuaranteedResources  resource.List           `json:"guaranteed,omitempty"`
	MaxResources         resource.List           `json:"max,omitempty" doc:"The queue's own; for root, the cluster's capacity."`
	EffectiveMax         resource.List           `json:"ceiling,omitempty" doc:"The lowest maximum from the queue up to root."`
	AncestorLimits       map[resource.Name]Bound `json:"above,omitempty" doc:"The maximum of the queue above that has least room left, where that is less than the queue's own. Root's is there only if it is below the queue's maximum, or full."`
	UnusableResources    resource.List           `json:"unusable,omitempty" doc:"For root: the part of its maximum that is free on cordoned and ailing nodes."`
	AllocatedResources   resource.List           `json:"allocated,omitempty"`
	PendingResources     resource.List           `json:"pending,omitempty"`
	ReleasingResources   resource.List           `json:"leaving,omitempty" doc:"Allocated to pods that are being evicted or deleted."`
	StrandedAccelerators resource.List           `json:"stranded,omitempty" doc:"For root: the free accelerators that recent requests could not use, on average."`
	RunningAppCount      int                     `json:"runningApplications"`
	MaxApplications      uint64                  `json:"maxApplications,omitempty"`
	Pods                 PodCounts               `json:"pods"`
	PendingByCause       []Waiting               `json:"waiting,omitempty" doc:"Most pods first."`
	Properties           map[string]string       `json:"properties,omitempty"`
}

// Bound is a queue's maximum and current allocation of one resource.
type Bound struct {
	Queue           string `json:"queue"`
	AllocatedAmount int64  `json:"allocated"`
	MaxAmount       int64  `json:"max"`
}

// Application is an application without its pods.
type Application struct {
	ID                 string          `json:"id"`
	Namespace          string          `json:"namespace"`
	Queue              string          `json:"queue,omitempty"`
	PlacementRule      string          `json:"rule,omitempty" doc:"What chose the queue."`
	User               string          `json:"user"`
	Group              string          `json:"group,omitempty" doc:"The one that it is charged to."`
	State              model.AppState  `json:"state"`
	SubmittedAt        time.Time       `json:"submitted"`
	TerminatedAt       time.Time       `json:"ended,omitzero"`
	RejectionMessage   string          `json:"rejection,omitempty"`
	AllocatedResources resource.List   `json:"allocated,omitempty"`
	PendingResources   resource.List   `json:"pending,omitempty"`
	Pods               PodCounts       `json:"pods"`
	PendingByCause     []Waiting       `json:"waiting,omitempty" doc:"Most pods first."`
	GangPhase          model.GangPhase `json:"gangPhase,omitempty"`
	RecordID           string          `json:"record,omitempty" doc:"Tells one that has ended from others of its id."`
	FailureMessage     string          `json:"failure,omitempty" doc:"Why it failed."`
	PodCountsByOutcome map[Outcome]int `json:"outcomes,omitempty" doc:"Its pods that have ended, by outcome."`
	IsUnsuccessful     bool            `json:"unsuccessful,omitempty" doc:"The last of them failed, was evicted or ran out of time."`
}

// ApplicationDetail is an application with a page of its pods.
type ApplicationDetail struct {
	Application    Application  `json:"application"`
	Estimate       *Estimate    `json:"estimate,omitempty" doc:"When its oldest waiting pod is expected to start."`
	History        []Transition `json:"history,omitempty"`
	Gang           *Gang        `json:"gang,omitempty"`
	Pods           Page[Pod]    `json:"pods" doc:"Oldest first."`
	TerminatedPods Page[Pod]    `json:"ended" doc:"The first page of its pods that have ended: those that ended badly first, then the latest. For more, pass state=Ended."`
}

// Transition records when an application entered a state.
type Transition struct {
	Time  time.Time      `json:"time"`
	State model.AppState `json:"state"`
}

// Gang is the specification and scheduling status of a gang.
type Gang struct {
	Phase                   model.GangPhase  `json:"phase"`
	Source                  string           `json:"source,omitempty" doc:"What declares it."`
	Summary                 string           `json:"summary" doc:"What the phase and the terms mean for it now."`
	Style                   policy.GangStyle `json:"style" doc:"Soft, Hard or Wait."`
	IsHard                  bool             `json:"hard" doc:"The style is Hard."`
	TimeoutSeconds          int64            `json:"timeoutSeconds"`
	Deadline                time.Time        `json:"deadline,omitzero"`
	WaitsForAllMembers      bool             `json:"awaited" doc:"It gets no placeholders, and holds nothing until enough members exist."`
	InvalidReason           string           `json:"invalid,omitempty" doc:"The object and the field at fault."`
	FailureMessage          string           `json:"trouble,omitempty" doc:"Why it was given up."`
	Topology                string           `json:"topology,omitempty"`
	IsTopologyRequired      bool             `json:"topologyRequired"`
	PreferredTopologyLevels []string         `json:"narrowerTopology,omitempty" doc:"The labels that it prefers to share within its topology, narrowest first."`
	EvictsAllMembers        bool             `json:"evictedWhole"`
	TaskGroups              []TaskGroup      `json:"groups"`
}

// TaskGroup is the scheduling status of one group of equivalent members of a gang.
type TaskGroup struct {
	Name             string        `json:"name"`
	MinMember        int           `json:"minMember"`
	Request          resource.List `json:"request,omitempty" doc:"Of one member."`
	MemberCount      int           `json:"members" doc:"Real pods that exist."`
	SucceededCount   int           `json:"succeeded" doc:"They count towards minMember."`
	PlacedCount      int           `json:"placed" doc:"Members and placeholders that have room."`
	PlaceholderCount int           `json:"placeholders" doc:"Created so far."`
	ReplacedCount    int           `json:"replaced"`
	TimedOutCount    int           `json:"timedOut"`
}

// PodState is the scheduling state of a pod.
type PodState string

// The values of PodState. PodUntracked occurs only in a Why.
const (
	PodPending    PodState = "Waiting"
	PodPlaced     PodState = "Placed"
	PodReleasing  PodState = "Leaving"
	PodForeign    PodState = "Foreign"
	PodRejected   PodState = "Rejected"
	PodUntracked  PodState = "Unseen"
	PodTerminated PodState = "Ended"
)

// Pod is the resource request and scheduling status of a pod.
type Pod struct {
	PodRef
	UID           string        `json:"uid,omitempty"`
	State         PodState      `json:"state" doc:"Waiting, Placed, Leaving, Foreign (another scheduler's), Rejected or Ended."`
	CreatedAt     time.Time     `json:"created,omitzero"`
	Priority      int32         `json:"priority"`
	Request       resource.List `json:"request,omitempty"`
	Application   string        `json:"application,omitempty"`
	Workload      string        `json:"workload,omitempty" doc:"For one that has ended: the name of its JobSet, its Deployment or else its controller."`
	Node          string        `json:"node,omitempty"`
	PlacedAt      time.Time     `json:"placed,omitzero"`
	ReservedNode  string        `json:"reservedNode,omitempty"`
	IsEvicted     bool          `json:"evicted,omitempty"`
	RunTimeLimit  *RunLimit     `json:"runLimit,omitempty"`
	IsExpired     bool          `json:"expired,omitempty" doc:"It was ended at its limit on run time."`
	TaskGroup     string        `json:"taskGroup,omitempty"`
	IsPlaceholder bool          `json:"placeholder,omitempty"`
	Reason        *Reason       `json:"reason,omitempty"`
	Termination   *End          `json:"end,omitempty"`
}

// End describes the termination of a pod.
type End struct {
	Time    time.Time `json:"time"`
	Outcome Outcome   `json:"outcome" doc:"Succeeded, Failed, Evicted, Expired (at its limit on run time), Lost (with its node), TimedOut (with its gang), Rejected, Deleted, or Ended if nothing says how."`
	Message string    `json:"message,omitempty"`
}

// Reason describes why a pod is pending.
type Reason struct {
	Cause           model.PendingCause `json:"cause"`
	Message         string             `json:"message" doc:"As in the pod's PodScheduled condition."`
	NeverFits       bool               `json:"never,omitempty" doc:"Waiting will not help."`
	FirstObservedAt time.Time          `json:"since,omitzero"`
	Limit           *Limit             `json:"limit,omitempty"`
	NodeFailures    *Refusals          `json:"nodes,omitempty"`
}

// Limit is a queue, user or group limit that a pod's request would exceed. It is converted from
// model.LimitReason, so their fields must match.
type Limit struct {
	Queue     string        `json:"queue"`
	Subject   string        `json:"holder,omitempty" doc:"The user or group; absent for the queue's own limit."`
	Resource  resource.Name `json:"resource,omitempty" doc:"Absent for maxapplications."`
	Used      int64         `json:"used"`
	Reserved  int64         `json:"ahead" doc:"Set aside for waiting pods that come first."`
	Requested int64         `json:"requested"`
	Max       int64         `json:"max"`
}

// Refusals counts the nodes on which a pod cannot be placed, by reason.
type Refusals struct {
	TotalCount int       `json:"total"`
	Failures   []Refusal `json:"refusals,omitempty"`
}

// Refusal is the number of nodes that are infeasible for one reason.
type Refusal struct {
	Reason string `json:"reason"`
	Count  int    `json:"count"`
}

// Node is the capacity, usage and health of a node.
type Node struct {
	Name               string        `json:"name"`
	IsCordoned         bool          `json:"cordoned,omitempty"`
	UnhealthyReason    string        `json:"ailment,omitempty" doc:"The fault for which Kubernetes has tainted it, such as: not ready."`
	Capacity           resource.List `json:"capacity,omitempty"`
	AllocatedResources resource.List `json:"allocated,omitempty" doc:"To Narwhal's pods."`
	ForeignResources   resource.List `json:"foreign,omitempty" doc:"Used by other schedulers' pods."`
	ReservationOwners  []string      `json:"heldFor,omitempty" doc:"Applications for which room is held back."`
}

// NodeDetail is a node with a page of its pods.
type NodeDetail struct {
	Node   Node              `json:"node"`
	Labels map[string]string `json:"labels,omitempty"`
	Taints []string          `json:"taints,omitempty" doc:"Those that keep pods off."`
	Pods   Page[Pod]         `json:"pods" doc:"Oldest first."`
}

// Account is the usage and limits of a user or a group.
type Account struct {
	Name   string  `json:"name"`
	Queues []Usage `json:"queues" doc:"Those in which it has applications or a limit, and their ancestors, parents first."`
}

// Usage is the allocation and the limits of a user or group in a queue's subtree.
type Usage struct {
	Queue              string        `json:"queue"`
	AllocatedResources resource.List `json:"allocated,omitempty"`
	MaxResources       resource.List `json:"max,omitempty"`
	RunningAppCount    int           `json:"runningApplications"`
	MaxApplications    uint64        `json:"maxApplications,omitempty"`
	PendingPodCount    int           `json:"waiting,omitempty" doc:"Pods that wait on this limit."`
}

// Config is the active configuration.
type Config struct {
	QueueFile   string            `json:"queues" doc:"The queue file as it was loaded, which is not always what is stored."`
	Checksum    string            `json:"checksum"`
	Settings    map[string]string `json:"settings,omitempty" doc:"The ConfigMaps' other keys."`
	Diagnostics diagnostic.List   `json:"diagnostics,omitempty" doc:"About what is stored."`
}
