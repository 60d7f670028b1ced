// Package model defines the plain data that the engine receives and returns. Start at Pod and Node
// for the inputs, Decision for the outputs, and View for the read-only state.
package model

import (
	"cmp"
	"iter"
	"maps"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// The types in this file are the engine's inputs. The engine retains them and shares them with
// readers, so the caller must not modify a value after passing it.

// UID identifies a pod. A pod that is recreated under the same name has a different UID.
type UID string

// PodRef names a pod.
type PodRef struct {
	UID       UID
	Namespace string
	Name      string
}

func (r PodRef) String() string { return r.Namespace + "/" + r.Name }

// Pod is a pod that has not terminated, of this scheduler or of another.
type Pod struct {
	PodRef
	CreatedAt time.Time
	Labels    map[string]string
	Priority  int32
	// Request is the resources that the pod uses on its node, including 1 of resource.Pods.
	Request resource.List
	// Node is empty until the API server shows the pod as bound.
	Node string
	// IsTerminating is true for a bound pod that is being deleted.
	IsTerminating bool
	// DeletionTimestamp is metadata.deletionTimestamp: when a terminating pod's grace period ends.
	DeletionTimestamp time.Time
	// NominatedNodeName is status.nominatedNodeName, which survives a scheduler restart.
	NominatedNodeName string
	// IsPermanent is true for DaemonSet pods and static pods, which run as long as their node
	// exists.
	IsPermanent bool
	// IsLongRunning is true for pods with restartPolicy Always, which terminate only when deleted.
	IsLongRunning bool
	// UsesOtherScheduler is true for a pod of another scheduler, which is charged to its node but to no
	// queue. Of the fields after IsStatic, only ToleratesCordon applies to it.
	UsesOtherScheduler bool
	IsStatic           bool

	// Submission describes the application to create if this pod is its first.
	Submission Submission
	// ServiceAccount is the name of the account that the pod runs as.
	ServiceAccount string
	// Attribution is nil unless the pod is bound and has a binding record.
	Attribution *Attribution
	// UncheckedUsage is nil if the pod is unbound or its binding record is up to date.
	UncheckedUsage *UncheckedUsage
	// Devices are claimed through dynamic resource allocation. They count towards limits instead
	// of any smaller amount in Request, which includes only the devices that must certainly be
	// free on the node. Constraints makes the final device check.
	Devices resource.List
	// Claims are the claims within Devices that other members of the pod's gang may share.
	Claims    []Claim
	Signature Signature
	// UnreadyReason, if not empty, is why the pod cannot be scheduled yet, such as a missing
	// volume claim.
	UnreadyReason string
	// RequiredNode is the one node that a DaemonSet's pod can run on.
	RequiredNode string
	// ToleratesCordon is true if the pod may be placed on cordoned nodes.
	ToleratesCordon bool
	// IsRecreatedOnFailure is true if the pod has a controller and restartPolicy Always. A rejection
	// leaves such a pod pending, because failing it would recreate it indefinitely.
	IsRecreatedOnFailure bool
	// OriginatorUID is the stored BindPod.OriginatorUID of a bound pod.
	OriginatorUID UID
	NeverPreempts bool
	// OptsOutOfPreemption is true if the pod requests to be evicted last.
	OptsOutOfPreemption bool
	Restartability      Restartability
	// RecordedLenders is the stored Bind.Lenders of a bound pod.
	RecordedLenders []LenderID
	// DisruptionBudgets names the PodDisruptionBudgets that cover the pod; see
	// Engine.SetDisruptionBudget.
	DisruptionBudgets []string
	// BoundAt is when the pod was bound to Node.
	BoundAt time.Time
	// MaxRunTime is the run-time limit that the pod declares or was backfilled on. ActiveDeadline
	// is the limit that the kubelet enforces. Zero means no limit.
	MaxRunTime, ActiveDeadline time.Duration
	GracePeriod                time.Duration
	// RecordedRunTimeLimit is the limit in the pod's binding record: zero without a
	// record, and NoRunTimeLimit if the record has no limit.
	RecordedRunTimeLimit time.Duration
	// HasBackfillTimeLimit is true if MaxRunTime is the limit that the pod was backfilled on, not
	// one that it declares.
	HasBackfillTimeLimit bool
	// RecurrenceKey is equal for the pods of one user that recur: those of a CronJob,
	// or of Jobs whose names differ only in a suffix. It may be empty.
	RecurrenceKey string
	// Owner is the workload that created the pod, if any.
	Owner         UID
	OwnerName     string
	TaskGroup     string
	IsPlaceholder bool
	// Controller is set only for gang members.
	Controller ControllerRef
	// Subgroup, if not empty, is shared by the members that must be placed together, and
	// separately from the rest of their gang.
	Subgroup string
}

// ControllerRef identifies a controller of pods. Of two instances with the same Name, the one that
// created a pod later replaces the other, whose pods are then about to be deleted.
type ControllerRef struct {
	Name string
	// InstanceID is empty if the controller had not been created when the pod was.
	InstanceID string
}

// Claim is a device claim in a pod's namespace.
type Claim struct {
	Name    string
	Devices resource.List
}

// Charge returns the resources that the pod counts towards limits: max(Request, Devices) for each
// resource.
func (p *Pod) Charge() resource.List {
	if len(p.Devices) == 0 {
		return p.Request
	}
	charge := maps.Clone(p.Devices)
	for name, amount := range p.Request {
		charge[name] = max(charge[name], amount)
	}
	return charge
}

// Submission is the description of an application that a pod declares.
type Submission struct {
	App string
	// HasGeneratedID is true if the pod declares no application, so that App is the shared ID of
	// its namespace.
	HasGeneratedID bool
	User           policy.User
	Queue          string // as requested; may be empty
	// NamespaceParent is the namespace's parent queue annotation, an input of the tag placement
	// rule.
	NamespaceParent string
	// NamespaceQuota applies to a leaf queue that a placement rule creates, within its template's
	// limits. A nil Max or Guaranteed, or a zero MaxApplications, keeps the template's value.
	NamespaceQuota policy.Quota
	// InvalidReason, if not empty, is why the application must be rejected.
	InvalidReason string
	// GroupLookupError, if not empty, is why the user's groups are temporarily unknown. A pod that
	// would create an application stays pending until a later update.
	GroupLookupError string
	// GangLookupError, if not empty, is why the object that should declare the pod's gang cannot
	// be used. An unbound pod stays pending, in no queue, until a later update.
	GangLookupError string
	Gang            *Gang
}

// Node is a node of the cluster.
type Node struct {
	Name     string
	Labels   map[string]string
	Capacity resource.List // status.allocatable, plus the devices that are local to the node
	// Drivers maps each class of those devices to one of its drivers.
	Drivers    map[resource.Name]string
	IsCordoned bool
	// Taints are the taints that exclude pods, and UnhealthyReason is the node problem that they
	// indicate, such as "not ready". Both are for display only.
	Taints          []string
	UnhealthyReason string
	// ConstraintsHash changes whenever the results of Constraints for the node may change.
	ConstraintsHash Digest
}

// Options are the engine's settings.
type Options struct {
	DisableReservations bool
	// DisableDiagnosis skips computing pending reasons, which simulations do not use.
	DisableDiagnosis bool
	// IsAccelerator reports whether a resource is bin-packed. If it is nil, no resource is.
	IsAccelerator func(resource.Name) bool
}

// NewRecoveryComparator returns the order in which to add pods to a new engine, so that each
// application is recreated from its original first pod. Creation times have a resolution of one
// second, so the OriginatorUID of bound pods breaks ties.
func NewRecoveryComparator(pods iter.Seq[*Pod]) func(a, b *Pod) int {
	originators := map[UID]bool{}
	for p := range pods {
		if p.OriginatorUID != "" {
			originators[p.OriginatorUID] = true
		}
	}
	isFirstBound := func(p *Pod) bool { return p.Node != "" && p.OriginatorUID == "" }
	return func(a, b *Pod) int {
		order := cmp.Or(
			CompareBool(a.IsPlaceholder, b.IsPlaceholder),
			a.CreatedAt.Compare(b.CreatedAt),
			CompareBool(originators[b.UID], originators[a.UID]),
			CompareBool(isFirstBound(b), isFirstBound(a)),
		)
		if order != 0 {
			return order
		}
		return ComparePods(a, b)
	}
}

// ComparePods orders pods by creation time. Within one second, members precede placeholders, and
// pods that declare a gang or a queue precede those that do not.
func ComparePods(a, b *Pod) int {
	return cmp.Or(
		a.CreatedAt.Compare(b.CreatedAt),
		CompareBool(a.IsPlaceholder, b.IsPlaceholder),
		CompareBool(a.Submission.Gang == nil, b.Submission.Gang == nil),
		CompareBool(a.Submission.Queue == "", b.Submission.Queue == ""),
		CompareBool(a.Node == "", b.Node == ""),
		strings.Compare(a.Namespace, b.Namespace),
		strings.Compare(a.Name, b.Name),
	)
}

// CompareBool orders false before true.
func CompareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
