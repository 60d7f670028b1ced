package status

import (
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
)

// Phases of a Volcano PodGroup.
const (
	phasePending   = "Pending"
	phaseInqueue   = "Inqueue"
	phaseRunning   = "Running"
	phaseCompleted = "Completed"
)

// podSummary counts the pods of a group.
type podSummary struct {
	hasForeignPod                                                           bool
	pendingCount, boundCount, terminatingCount, succeededCount, failedCount int64
	// unschedulableMessage is the PodScheduled message of unschedulablePodName, the first
	// unschedulable pod in name order.
	unschedulableMessage, unschedulablePodName string
}

func (summary *podSummary) addPod(pod *corev1.Pod) {
	switch {
	case pod.Spec.SchedulerName != wellknown.SchedulerName:
		summary.hasForeignPod = true
	case pod.DeletionTimestamp != nil:
		summary.terminatingCount++
	case pod.Spec.NodeName != "":
		summary.boundCount++
	default:
		summary.pendingCount++
		scheduled := findCondition(pod, corev1.PodScheduled)
		isUnschedulable := scheduled.Status == corev1.ConditionFalse && scheduled.Reason != corev1.PodReasonSchedulingGated
		isFirstByName := summary.unschedulablePodName == "" || pod.Name < summary.unschedulablePodName
		if isUnschedulable && isFirstByName {
			summary.unschedulableMessage, summary.unschedulablePodName = scheduled.Message, pod.Name
		}
	}
}

func (summary *podSummary) isEmpty() bool { return *summary == podSummary{} }

func (summary *podSummary) hasStarted(g *podgroup.PodGroup) bool {
	return summary.boundCount+summary.succeededCount >= max(g.MinMembers, 1)
}

func findCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

// statusPatch contains the status fields to write.
type statusPatch struct {
	Phase      string             `json:"phase,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

func computeVolcanoPhase(g *podgroup.PodGroup, summary *podSummary) string {
	switch {
	case summary.boundCount > 0 && (summary.hasStarted(g) || g.Phase == phaseRunning):
		return phaseRunning
	case summary.boundCount+summary.pendingCount > 0, g.Phase == "", g.Phase == phasePending:
		return phaseInqueue
	case summary.terminatingCount == 0 && summary.succeededCount+summary.failedCount > 0:
		return phaseCompleted
	}
	return g.Phase
}

// computeChangedConditions returns the conditions of a Kubernetes PodGroup that must be written.
// evictionMessage is not empty if the whole gang has been evicted.
func computeChangedConditions(
	g *podgroup.PodGroup, version string, summary *podSummary, evictionMessage string,
) (changed []metav1.Condition) {
	setCondition := func(kind string, status metav1.ConditionStatus, reason, message string) {
		next := metav1.Condition{Type: kind, Status: status, Reason: reason, Message: message, LastTransitionTime: metav1.Now()}
		if existing := meta.FindStatusCondition(g.Conditions, kind); existing != nil && existing.Status == status {
			if existing.Reason == reason && existing.Message == message {
				return
			}
			next.LastTransitionTime = existing.LastTransitionTime
		}
		changed = append(changed, next)
	}
	scheduled := schedulingv1beta1.PodGroupInitiallyScheduled
	if version == "v1alpha2" {
		scheduled = "PodGroupScheduled"
	}
	switch {
	case meta.IsStatusConditionTrue(g.Conditions, scheduled):
	case summary.hasStarted(g):
		setCondition(scheduled, metav1.ConditionTrue, "Scheduled", "The group's pods have been bound to nodes.")
	case summary.unschedulablePodName != "":
		setCondition(
			scheduled, metav1.ConditionFalse, schedulingv1beta1.PodGroupReasonUnschedulable,
			summary.unschedulableMessage,
		)
	}
	if evictionMessage != "" {
		setCondition(
			schedulingv1beta1.DisruptionTarget, metav1.ConditionTrue,
			schedulingv1beta1.PodGroupReasonPreemptionByScheduler, evictionMessage,
		)
	}
	return changed
}
