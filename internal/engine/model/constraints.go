package model

// Constraints evaluates every scheduling constraint except resource amounts and cordons:
// selectors, taints, affinity, ports, volumes and devices. The implementation receives each pod
// and node before the engine does, but tracks the assignment of pods to nodes, foreign pods
// included, only through AssignPod and UnassignPod.
type Constraints interface {
	// PreFilter starts the search for a node for an unassigned pod. It returns a failure if no
	// node can currently run the pod, for example because its claim is unbound. The FilterCycle is
	// valid until the next call to Constraints.
	PreFilter(pod UID) (FilterCycle, *FilterFailure)
	// NodeFilter returns the filter that produces the failures of kind NodeFailure for pod, and
	// therefore for all pods with the same Signature.NodeConstraintsDigest. It stays valid after pod is
	// deleted.
	NodeFilter(pod UID) NodeFilter
	// AssignPod records that pod is on node, which need not exist. Transactions call AssignPod and
	// UnassignPod frequently, and roll back most of the calls.
	AssignPod(pod UID, node string)
	// UnassignPod removes pod from its node. It also reverts FilterCycle.ReserveClaims, unless the
	// pod's bind has been dispatched since.
	UnassignPod(pod UID)
	// ReportUnschedulable reports that a real scheduling attempt for pod has failed with failures
	// of kind ClaimFailure. Only this method may deallocate devices that make the pod
	// unschedulable: PreFilter and FilterNode also serve read-only queries, and must have no side
	// effects.
	ReportUnschedulable(pod UID)
	// SetReplicaSpreading turns the default spreading of a workload's replicas on or off.
	SetReplicaSpreading(enabled bool)

	// AntiAffinityHash is equal for pods that the anti-affinity terms of placed pods cannot
	// distinguish, and zero while there are no such terms. It changes for every pod when a term
	// references a label that no earlier term did.
	AntiAffinityHash(pod UID) Digest
	// RequeueKeys returns the keys that a pod waits for after an InterPodFailure or ClaimFailure.
	// Assigning or unassigning another pod can resolve the failure only if one of that pod's
	// EventKeys is among them.
	RequeueKeys(pod UID) []EventKey
	// EventKeys returns the keys of the state that assigning or unassigning pod can change for
	// other pods.
	EventKeys(pod UID) []EventKey
}

// EventKey identifies something that pods compete for or count, such as a label or a host port. A
// collision between keys only costs an unnecessary scheduling attempt.
type EventKey uint64

// NodeFilter returns a failure if the node's own properties exclude the pod, and nil otherwise.
type NodeFilter func(node string) *FilterFailure

// FilterCycle filters and scores nodes for one pod.
type FilterCycle interface {
	// FilterNode returns nil if node can run the pod. If several filters fail, it prefers a
	// failure of kind NodeFailure.
	FilterNode(node string) *FilterFailure
	// HasMaxScore reports whether no node can satisfy the pod's preferences better than node,
	// which must have passed FilterNode. It is always true for a pod without preferences.
	HasMaxScore(node string) bool
	// SelectBestNode returns the index of the first of nodes that has the highest score. All nodes
	// must have passed FilterNode.
	SelectBestNode(nodes []string) int
	// ReserveClaims reserves the pod's volumes and devices on node, which must have passed
	// FilterNode. On success, the caller calls Constraints.AssignPod immediately.
	ReserveClaims(node string) *FilterFailure
}

// FilterFailure is the reason that a node cannot run a pod.
type FilterFailure struct {
	// Reason is a phrase that follows a node count, such as "node(s) had untolerated taint(s)". In
	// a result of PreFilter it is a sentence about the pod.
	Reason string
	Kind   FilterFailureKind
}

// FilterFailureKind identifies the state that a FilterFailure depends on, and therefore which
// changes can resolve it.
type FilterFailureKind uint8

// The kinds of filter failure.
const (
	// NodeFailure depends only on Signature.NodeConstraintsDigest and Node.ConstraintsHash.
	NodeFailure FilterFailureKind = iota
	// InterPodFailure depends on the nodes that other pods are assigned to.
	InterPodFailure
	// ClaimFailure depends on volumes or devices; see Engine.HandleConstraintsChange.
	ClaimFailure
)

// Digest is the hash of a value that is too large to compare frequently.
type Digest [16]byte

// Signature summarizes a pod's constraints, so that the engine can group equivalent pods without
// interpreting them.
type Signature struct {
	// NodeConstraintsDigest is equal for pods that get the same failures of kind NodeFailure.
	NodeConstraintsDigest Digest
	// AllConstraintsDigest is equal for pods whose own required constraints give the same filter
	// results. Constraints.AntiAffinityHash covers the anti-affinity of other pods.
	AllConstraintsDigest Digest
	// DependsOnOtherPods is true if the pod has required constraints that depend on more than the
	// node's own properties. A pod without any can still be rejected by another pod's
	// anti-affinity.
	DependsOnOtherPods bool
	// RequiresPeerPods is true if assigning another pod to a node can make this pod schedulable.
	RequiresPeerPods bool
}

// NoopConstraints is a Constraints and FilterCycle that accepts every pod on every node.
type NoopConstraints struct{}

// PreFilter implements Constraints.
func (u NoopConstraints) PreFilter(UID) (FilterCycle, *FilterFailure) { return u, nil }

// NodeFilter implements Constraints.
func (u NoopConstraints) NodeFilter(UID) NodeFilter { return u.FilterNode }

// AssignPod implements Constraints.
func (NoopConstraints) AssignPod(UID, string) {}

// UnassignPod implements Constraints.
func (NoopConstraints) UnassignPod(UID) {}

// ReportUnschedulable implements Constraints.
func (NoopConstraints) ReportUnschedulable(UID) {}

// SetReplicaSpreading implements Constraints.
func (NoopConstraints) SetReplicaSpreading(bool) {}

// AntiAffinityHash implements Constraints.
func (NoopConstraints) AntiAffinityHash(UID) Digest { return Digest{} }

// RequeueKeys implements Constraints.
func (NoopConstraints) RequeueKeys(UID) []EventKey { return nil }

// EventKeys implements Constraints.
func (NoopConstraints) EventKeys(UID) []EventKey { return nil }

// FilterNode implements FilterCycle.
func (NoopConstraints) FilterNode(string) *FilterFailure { return nil }

// HasMaxScore implements FilterCycle.
func (NoopConstraints) HasMaxScore(string) bool { return true }

// SelectBestNode implements FilterCycle.
func (NoopConstraints) SelectBestNode([]string) int { return 0 }

// ReserveClaims implements FilterCycle.
func (NoopConstraints) ReserveClaims(string) *FilterFailure { return nil }
