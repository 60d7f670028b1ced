package model

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Gang declares that an application's pods must start together. Every supported declaration format
// is translated to this type.
type Gang struct {
	// Source describes the declaration in messages, such as "Volcano PodGroup train".
	Source string
	// Groups have distinct names. It is empty if InvalidReason is set.
	Groups []TaskGroup
	// IsImplicit is true if Groups were inferred, not declared. The members of such a group may
	// differ, and each is scheduled with its own request and constraints.
	IsImplicit bool
	// WaitsForAllMembers is true if the gang gets no placeholders, and no reservation until all
	// members exist.
	WaitsForAllMembers bool
	// Version is set for a gang that is declared by a separate object, such as a PodGroup. When a
	// pod update has a different Version, its declaration replaces the current one.
	Version string
	// InvalidReason, if not empty, names the invalid object and field.
	InvalidReason string

	// Style and Timeout are zero unless the pod sets them. In a GangView they are the effective
	// values.
	Style   policy.GangStyle
	Timeout time.Duration
	// TopologyLabel is the node label of the widest of TopologyLevels, the only level that can be
	// required.
	TopologyLabel      string
	IsTopologyRequired bool
	// PreferredTopologyLevels are the node labels of the preferred levels within TopologyLabel, narrowest
	// first.
	PreferredTopologyLevels []string
	// EvictsAllMembers is true if preemption must evict all members or none.
	EvictsAllMembers bool
	// MinResources must fit within the resource limits before the gang starts.
	MinResources resource.List
	// Annotations are returned in CreatePlaceholder, because the pod that declared them may have
	// been deleted by then.
	Annotations map[string]string
}

// TaskGroup is a subset of a gang's members that has its own minimum count.
type TaskGroup struct {
	Name      string
	MinMember int // always positive
	// Request is the request of one member, including 1 of resource.Pods. In an IsImplicit gang it
	// is an estimate, which is corrected from the existing members.
	Request resource.List
	// IsCatchAll is true if the group receives the members that no other group names or needs.
	IsCatchAll bool
}

// SucceededMember is a gang member in phase Succeeded whose Pod object still exists. It counts
// towards the MinMember of its task group for the pods with the same Namespace, App and Owner.
type SucceededMember struct {
	UID                   UID
	Namespace, App        string
	Owner                 UID
	TaskGroup             string
	CreatedAt, FinishedAt time.Time
}
