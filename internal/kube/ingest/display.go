package ingest

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podstatus"
)

// The data collected in this file is only displayed. It affects no scheduling decision.

// unhealthyTaints lists the taints that Kubernetes puts on an unhealthy node, most severe first.
var unhealthyTaints = []struct{ key, text string }{
	{corev1.TaintNodeOutOfService, "out of service"},
	{corev1.TaintNodeUnreachable, "unreachable"},
	{corev1.TaintNodeNotReady, "not ready"},
	{corev1.TaintNodeNetworkUnavailable, "no network"},
	{corev1.TaintNodeDiskPressure, "disk pressure"},
	{corev1.TaintNodePIDPressure, "PID pressure"},
}

// readTaints returns the node's taints, except those with effect PreferNoSchedule, and the text of
// the most severe one that is in unhealthyTaints.
func readTaints(node *corev1.Node) (taints []string, unhealthyReason string) {
	mostSevereIndex := len(unhealthyTaints)
	for _, taint := range node.Spec.Taints {
		if taint.Effect == corev1.TaintEffectPreferNoSchedule {
			continue
		}
		taints = append(taints, taint.ToString())
		for i, candidate := range unhealthyTaints[:mostSevereIndex] {
			if candidate.key == taint.Key {
				mostSevereIndex, unhealthyReason = i, candidate.text
			}
		}
	}
	return taints, unhealthyReason
}

func (h *EventHandlers) updateGatedPod(pod *corev1.Pod) {
	if len(pod.Spec.SchedulingGates) == 0 || pod.Spec.SchedulerName != wellknown.SchedulerName || pod.DeletionTimestamp != nil {
		delete(h.gatedPods, pod.UID)
		return
	}
	var gates []string
	for _, gate := range pod.Spec.SchedulingGates {
		gates = append(gates, gate.Name)
	}
	input := translateCommonFields(pod)
	input.OwnerName, _ = wellknown.ResolveWorkload(&pod.ObjectMeta)
	input.UnreadyReason = strings.Join(gates, ", ")
	h.gatedPods[pod.UID] = input
}

// ListGatedPods returns Narwhal's pods that have scheduling gates, with the gate names in
// UnreadyReason. These pods are not sent to the engine.
func (h *EventHandlers) ListGatedPods() []*model.Pod {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.gatedPods))
}

func (h *EventHandlers) handlePodRemoval(p *trackedPod, last *corev1.Pod) {
	delete(h.gatedPods, last.UID)
	h.reportLastState(p, last)
}

// reportEviction reports the state of a terminating pod that is being evicted, so that the reason
// is available during the grace period.
func (h *EventHandlers) reportEviction(p *trackedPod, pod *corev1.Pod) {
	if pod.DeletionTimestamp != nil && podstatus.WasEvicted(pod) {
		h.reportLastState(p, pod)
	}
}

func (h *EventHandlers) reportLastState(p *trackedPod, last *corev1.Pod) {
	isOwnWorkloadPod := p.input != nil && !p.input.UsesOtherScheduler && !p.input.IsPlaceholder
	if h.opts.OnPodTerminated != nil && isOwnWorkloadPod && last.Spec.NodeName != "" {
		h.opts.OnPodTerminated(last)
	}
}
