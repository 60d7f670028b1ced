package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// PendingCause is the category of a pending pod's Reason. It is the reason field of the pod's
// PodScheduled condition.
type PendingCause string

// The causes. Cluster autoscalers add nodes for Unschedulable only.
const (
	CauseUnschedulable           PendingCause = "Unschedulable"
	CauseQueueLimit              PendingCause = "QueueLimit"
	CauseUserLimit               PendingCause = "UserLimit"
	CauseGroupLimit              PendingCause = "GroupLimit"
	CauseUnsatisfiable           PendingCause = "Unsatisfiable"
	CauseRequiredNodeUnavailable PendingCause = "RequiredNodeUnavailable"
	CauseWaitingForGang          PendingCause = "WaitingForGang"
	CauseWaitingForClaim         PendingCause = "WaitingForClaim"
	CauseWaitingForVictims       PendingCause = "WaitingForVictims"
	CauseBackingOff              PendingCause = "BackingOff"
	// A pod with one of these causes is in no application and no queue.
	CauseRejected         PendingCause = ReasonRejected
	CauseWaitingForGroups PendingCause = "WaitingForGroups"
)

// Reason describes why a pod is pending.
type Reason struct {
	Cause PendingCause
	// Limit is set for CauseQueueLimit, CauseUserLimit and CauseGroupLimit.
	Limit *LimitReason
	// Nodes is set if no node can run the pod, or a member of its gang.
	Nodes *NodeFailureSummary
	// GangSize is the size of the gang that cannot start, or zero.
	GangSize int
	// NeverFits is true if no pod's termination can help: a limit, the nodes or the pod must
	// change.
	NeverFits bool
	// NominatedNodeName is the node that the pod is nominated to while its victims terminate.
	NominatedNodeName string
	// Detail is a sentence with any information that the other fields cannot represent.
	Detail string
}

// LimitReason describes a limit that a request would exceed.
type LimitReason struct {
	Queue string
	// Subject is the user or group; empty for the queue's own limit.
	Subject string
	// Resource is empty for maxapplications.
	Resource  resource.Name
	Used      int64
	Reserved  int64 // reserved for pending pods that are earlier in scheduling order
	Requested int64
	Max       int64
}

// NodeFailureSummary counts the nodes by the reason that they cannot run a pod.
type NodeFailureSummary struct {
	TotalCount int
	Failures   []NodeFailureCount // one entry for each reason
}

// NodeFailureCount is the number of nodes that fail for Reason.
type NodeFailureCount struct {
	Reason string
	Count  int
}

// String returns the message of the pod's PodScheduled condition.
func (r *Reason) String() string {
	var parts []string
	switch {
	case r.GangSize > 0 && r.NeverFits:
		parts = append(parts, fmt.Sprintf("The gang of %d can never fit as things stand.", r.GangSize))
	case r.GangSize > 0:
		parts = append(parts, fmt.Sprintf("The gang of %d cannot start yet.", r.GangSize))
	case r.NeverFits:
		parts = append(parts, "The pod can never fit as things stand.")
	}
	if r.Detail != "" {
		parts = append(parts, r.Detail)
	}
	if r.Limit != nil {
		parts = append(parts, r.Limit.formatMessage(r.Cause))
	}
	if r.Nodes != nil {
		parts = append(parts, r.Nodes.formatMessage())
	}
	return strings.Join(parts, " ")
}

// FormatSubject names what the limit applies to, such as "user alice in queue root.a". The cause is
// that of the Reason that contains l.
func (l *LimitReason) FormatSubject(cause PendingCause) string {
	switch cause {
	case CauseUserLimit:
		return fmt.Sprintf("user %s in queue %s", l.Subject, l.Queue)
	case CauseGroupLimit:
		return fmt.Sprintf("group %s in queue %s", l.Subject, l.Queue)
	}
	return "queue " + l.Queue
}

func (l *LimitReason) formatMessage(cause PendingCause) string {
	subject := l.FormatSubject(cause)
	subject = strings.ToUpper(subject[:1]) + subject[1:]
	reserved := ""
	if l.Reserved > 0 {
		reserved = fmt.Sprintf(", %s wanted by pods ahead in line", l.Resource.FormatAmount(l.Reserved))
	}
	if l.Resource == "" {
		return fmt.Sprintf("%s is at its limit of running applications (maxapplications): %d running%s, maximum %d.",
			subject, l.Used, reserved, l.Max)
	}
	return fmt.Sprintf("%s has too little %s quota: %s used%s, %s requested, maximum %s.",
		subject, l.Resource.KubernetesName(), l.Resource.FormatAmount(l.Used), reserved,
		l.Resource.FormatAmount(l.Requested), l.Resource.FormatAmount(l.Max))
}

func (n *NodeFailureSummary) formatMessage() string {
	if n.TotalCount == 0 {
		return "There are no nodes."
	}
	counts := make([]string, len(n.Failures))
	for i, failure := range n.Failures {
		counts[i] = fmt.Sprintf("%d %s", failure.Count, failure.Reason)
	}
	return fmt.Sprintf("0/%d nodes are available: %s.", n.TotalCount, strings.Join(counts, ", "))
}

// IsEquivalent reports whether r and other, which may be nil, are equal except for usage amounts
// and node counts. Comparing those would cost one API write per pending pod whenever any pod
// starts or terminates.
func (r *Reason) IsEquivalent(other *Reason) bool {
	if r == other || r == nil || other == nil {
		return r == other
	}
	hasSameReason := func(a, b NodeFailureCount) bool { return a.Reason == b.Reason }
	return r.Cause == other.Cause && r.GangSize == other.GangSize && r.NeverFits == other.NeverFits &&
		r.NominatedNodeName == other.NominatedNodeName && r.Detail == other.Detail &&
		r.Limit.WithoutUsageAmounts() == other.Limit.WithoutUsageAmounts() &&
		slices.EqualFunc(r.Nodes.listFailures(), other.Nodes.listFailures(), hasSameReason)
}

// WithoutUsageAmounts returns l without Used, Reserved and Requested. l may be nil.
func (l *LimitReason) WithoutUsageAmounts() LimitReason {
	if l == nil {
		return LimitReason{}
	}
	return LimitReason{Queue: l.Queue, Subject: l.Subject, Resource: l.Resource, Max: l.Max}
}

func (n *NodeFailureSummary) listFailures() []NodeFailureCount {
	if n == nil {
		return nil
	}
	return n.Failures
}
