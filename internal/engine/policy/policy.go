// Package policy defines the validated form of a queue file, with defaults and inheritance
// applied. Package config builds it and the engine enforces it. Its values are immutable once
// built. Start with Partition (policy.go) and Partition.SelectQueue (queue_selection.go).
package policy

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// The queue paths that have a special meaning.
const (
	RootQueue     = "root"
	DefaultQueue  = "root.default"
	RecoveryQueue = "root.@recovery@"
)

// Partition is the policy of the partition named default, the only one that
// has nodes and pods.
type Partition struct {
	Root                     *Queue
	Rules                    []PlacementRule // never empty
	IsPreemptionEnabled      bool
	IsQuotaPreemptionEnabled bool
	NodeOrder                NodeOrder
	// NodeWeights is nil unless the queue file sets resourceweights.
	NodeWeights   map[resource.Name]float64
	GroupResolver GroupResolver
}

// NodeOrder is the order in which the scheduler prefers the nodes that fit a pod.
type NodeOrder string

// The node orders.
const (
	NodeOrderLeastLoaded NodeOrder = "fair"
	NodeOrderMostLoaded  NodeOrder = "binpacking"
)

// GroupResolver selects where a user's groups are looked up if the pod specifies none.
type GroupResolver string

// The group resolvers.
const (
	NoResolver   GroupResolver = ""
	OSResolver   GroupResolver = "os"
	LDAPResolver GroupResolver = "ldap"
)

// Queue is a configured queue.
type Queue struct {
	Name     string // one lower-case segment of the path
	IsParent bool   // also true for root and for any queue with children
	Children []*Queue
	Quota
	Properties Properties
	SubmitACL  ACL
	AdminACL   ACL
	Limits     []Limit
	// Template is the queue's own non-empty childtemplate, or nil.
	Template *QueueTemplate
}

// Quota bounds a queue's subtree.
type Quota struct {
	MaxResources        resource.List
	GuaranteedResources resource.List
	MaxApplications     uint64 // 0 is unlimited
}

// QueueTemplate is the initial quota and properties of a leaf queue that a placement rule creates.
type QueueTemplate struct {
	Quota
	Properties Properties
}

// Wildcard matches all users, or all groups, in a Limit.
const Wildcard = "*"

// Limit is a quota that applies separately to each of Users, and to the combined usage of each of
// Groups.
type Limit struct {
	Users           []string
	Groups          []string
	MaxResources    resource.List
	MaxApplications uint64 // 0 is unlimited
}

// Properties are a queue's effective properties.
type Properties struct {
	// RawValues is the unparsed text of the queue's own and inherited properties, including unknown
	// keys. The REST API returns it.
	RawValues map[string]string
	// InheritedKeys are the keys of RawValues that a dynamic queue inherited from its parent.
	InheritedKeys []string

	SortsAppsByFairShare    bool // application.sort.policy is fair
	IgnoresPriority         bool // application.sort.priority is disabled
	HasPriorityFence        bool
	PriorityOffset          int32
	HasPreemptionFence      bool
	IsPreemptionDisabled    bool
	PreemptionDelay         time.Duration
	QuotaPreemptionDelay    time.Duration // 0 disables quota preemption
	BackoffThreshold        uint64        // 0 disables the backoff
	BackoffDelay            time.Duration
	MaxRunTime              time.Duration // 0 is unlimited
	IsBackfillDisabled      bool
	Restartable             bool          // the default for pods that do not declare it
	BackfillsOnLimitsOnly   bool          // backfill is limits
	SortsByUserShare        bool          // application.sort.policy is users
	Weight                  float64       // 0 if not set
	UsageHalfLife           time.Duration // decay of past usage; 0 ignores past usage
	PreemptsWithinQueue     bool          // preemption.within is priority
	ReclaimsFromAnyPriority bool          // preemption.reclaim is any
	PoolLabel               string        // read only from the root queue
	MinRunTime              time.Duration
	MaxGracePeriod          time.Duration // caps the grace period of a victim
	MaxPriority             *int32        // nil is unlimited
	// GangStyle and GangTimeout are zero if not set. Values that a pod specifies take precedence.
	GangStyle   GangStyle
	GangTimeout time.Duration
}

// GangStyle specifies what happens to a gang that cannot be scheduled as a whole.
type GangStyle string

// The gang styles.
const (
	GangStyleSoft GangStyle = "Soft" // after the timeout, its pods are scheduled individually
	GangStyleHard GangStyle = "Hard" // after the timeout, its pods fail
	GangStyleWait GangStyle = "Wait" // it stays pending, and never starts partially or fails
)

// DefaultProperties returns the properties of a queue that neither sets nor inherits any.
func DefaultProperties() Properties {
	return Properties{PreemptionDelay: 30 * time.Second, BackoffDelay: 30 * time.Second, MaxGracePeriod: 10 * time.Minute}
}
