package termination

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podstatus"
)

// RecordFinalState stores the outcome in the final status of a pod that was bound to a node. It
// must be called before the engine receives the pod's termination. A later call for the same pod
// replaces the stored outcome.
func (h *History) RecordFinalState(pod *corev1.Pod) {
	var status exitStatus
	status.outcome, status.message = podstatus.ParseOutcome(pod)
	if len(status.message) > maxMessageLength {
		status.message = strings.Clone(strings.ToValidUTF8(status.message[:maxMessageLength], ""))
	}
	h.exitStatuses.Add(model.UID(pod.UID), status)
}

// MarkEvictions returns changes with PodPreempted in place of PodReleased for each pod that
// another scheduler, a drain or a kubelet evicted. It must be called before RecordEnginePass, and does
// not modify changes.
func (h *History) MarkEvictions(changes []model.Change) []model.Change {
	marked, cloned := changes, false
	for i := range changes {
		if c := &changes[i]; c.Kind != model.PodReleased || h.findExternalEviction(c.Pod.UID) == "" {
			continue
		}
		if !cloned {
			marked, cloned = slices.Clone(changes), true
		}
		marked[i].Kind = model.PodPreempted
	}
	return marked
}

// findExternalEviction returns the message of an eviction that RecordFinalState has stored for
// uid, or "".
func (h *History) findExternalEviction(uid model.UID) string {
	value, _ := h.exitStatuses.Get(uid)
	if status, _ := value.(exitStatus); status.outcome == apiv1.OutcomeEvicted {
		return status.message
	}
	return ""
}
