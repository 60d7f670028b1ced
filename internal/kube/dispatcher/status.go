package dispatcher

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// maxStatusMessageBytes bounds a message in a pod's status, which may quote user input.
const maxStatusMessageBytes = 8 << 10

// desiredStatus is the status to write to an unbound pod. Exactly one field is set.
type desiredStatus struct {
	reason  *model.Reason
	failure *model.FailPod
}

// statusUpdateJob writes the latest desiredStatus of one pod. Each patch has the resource version
// of the cached pending pod as a precondition, so it cannot apply to a pod that has since been
// bound or replaced.
type statusUpdateJob struct {
	dispatcher    *Dispatcher
	pod           model.PodRef
	desiredStatus *desiredStatus // guarded by dispatcher.mu; nil once the pod is being bound

	lastWrittenStatus *desiredStatus
	// staleResourceVersion is the version that the last patch replaced. While the cached pod has
	// this version, its status is outdated.
	staleResourceVersion string
	retryState
}

func (d *Dispatcher) updateStatus(pod model.PodRef, desired *desiredStatus) {
	d.mu.Lock()
	defer d.mu.Unlock()
	u := d.statusUpdates[pod.UID]
	if u == nil {
		u = &statusUpdateJob{dispatcher: d, pod: pod}
		d.statusUpdates[pod.UID] = u
	}
	u.desiredStatus = desired
	d.statusQueue.addJob(u)
}

func (d *Dispatcher) cancelStatusUpdate(pod model.UID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if u := d.statusUpdates[pod]; u != nil {
		u.desiredStatus = nil
	}
}

func (u *statusUpdateJob) runAttempt(ctx context.Context) bool {
	u.dispatcher.mu.Lock()
	desired := u.desiredStatus
	u.dispatcher.mu.Unlock()
	if !u.tryUpdateStatus(ctx, desired) {
		return false
	}
	u.dispatcher.mu.Lock()
	defer u.dispatcher.mu.Unlock()
	if u.desiredStatus != desired {
		return false
	}
	u.desiredStatus = nil
	if u.dispatcher.statusUpdates[u.pod.UID] == u {
		delete(u.dispatcher.statusUpdates, u.pod.UID)
	}
	return true
}

func (u *statusUpdateJob) tryUpdateStatus(ctx context.Context, desired *desiredStatus) (done bool) {
	pod := u.dispatcher.findCachedPod(u.pod)
	switch {
	case !isPending(pod):
		return true
	case pod.ResourceVersion == u.staleResourceVersion:
		return false
	case desired == nil, desired == u.lastWrittenStatus:
		return true
	}
	patch := statusPatch{Metadata: precondition{UID: pod.UID, ResourceVersion: pod.ResourceVersion}}
	var event model.RecordEvent
	if f := desired.failure; f != nil {
		patch.Status = podStatus{Phase: corev1.PodFailed, Reason: f.Reason, Message: truncateUTF8(f.Message, maxStatusMessageBytes)}
		event = model.RecordEvent{Pod: u.pod, IsWarning: true, Reason: "ApplicationFailed", Action: "Scheduling", Message: f.Message}
	} else {
		event = buildPendingEvent(u.pod, desired.reason)
		var differs bool
		patch.Status, differs = buildPendingStatus(pod, desired.reason, event.Message)
		if !differs {
			return true
		}
	}

	updated, err := u.dispatcher.patchStatus(ctx, u.dispatcher.statusQueue, u.pod, patch)
	switch {
	case apierrors.IsNotFound(err):
		return true
	case err != nil && u.isPermanentError(err, longRetryLimit):
		u.dispatcher.opts.Log.Error("Cannot update a pod's status", "pod", u.pod.String(), "error", err)
		return true
	case err != nil:
		return false
	}
	u.dispatcher.opts.Log.Info("A pod cannot start", "pod", u.pod.String(), "phase", updated.Status.Phase, "why", event.Message)
	u.dispatcher.RecordEvent(event)
	if f := desired.failure; f != nil {
		event.Reason = "TaskRejected"
		if f.Reason != model.ReasonRejected {
			event.Reason, event.IsWarning = "TaskFailed", false
		}
		u.dispatcher.RecordEvent(event)
	}
	u.lastWrittenStatus = desired
	if updated.ResourceVersion != pod.ResourceVersion {
		u.staleResourceVersion = pod.ResourceVersion
	}
	return false // retry until the cache contains the write
}

// buildPendingStatus returns the status that publishes reason. differs is false if pod already has
// that status.
func buildPendingStatus(pod *corev1.Pod, reason *model.Reason, message string) (status podStatus, differs bool) {
	next := corev1.PodCondition{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse,
		Reason: string(reason.Cause), Message: message, LastTransitionTime: metav1.Now(),
	}
	if c := findScheduledCondition(pod); c != nil && c.Status == next.Status {
		if c.Reason == next.Reason && c.Message == next.Message && pod.Status.NominatedNodeName == reason.NominatedNodeName {
			return status, false
		}
		next.LastTransitionTime = c.LastTransitionTime
	}
	return podStatus{Conditions: []corev1.PodCondition{next}, NominatedNodeName: &reason.NominatedNodeName}, true
}

// buildPendingEvent returns the Event for a pending reason.
func buildPendingEvent(pod model.PodRef, reason *model.Reason) model.RecordEvent {
	event := model.RecordEvent{
		Pod: pod, Reason: reasonInformational, Action: "Scheduling", Message: truncateUTF8(reason.String(), maxStatusMessageBytes),
	}
	switch reason.Cause {
	case model.CauseUnschedulable:
		event.Reason = "PodUnschedulable"
	case model.CauseWaitingForClaim, model.CauseRejected, model.CauseWaitingForGroups:
		event.IsWarning, event.Reason = true, "FailedScheduling"
	}
	return event
}

func isQuotaCause(cause model.PendingCause) bool {
	return cause == model.CauseQueueLimit || cause == model.CauseUserLimit || cause == model.CauseGroupLimit
}

func findScheduledCondition(pod *corev1.Pod) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Type == corev1.PodScheduled {
			return c
		}
	}
	return nil
}

// statusPatch is a strategic merge patch, in which conditions merge by type.
type statusPatch struct {
	Metadata precondition `json:"metadata"`
	Status   podStatus    `json:"status"`
}

type precondition struct {
	UID             types.UID `json:"uid"`
	ResourceVersion string    `json:"resourceVersion,omitempty"`
}

type podStatus struct {
	Phase             corev1.PodPhase       `json:"phase,omitempty"`
	Reason            string                `json:"reason,omitempty"`
	Message           string                `json:"message,omitempty"`
	Conditions        []corev1.PodCondition `json:"conditions,omitempty"`
	NominatedNodeName *string               `json:"nominatedNodeName,omitempty"`
}

func (d *Dispatcher) patchStatus(ctx context.Context, q *workQueue, pod model.PodRef, patch statusPatch) (updated *corev1.Pod, err error) {
	err = q.sendRequest(ctx, func(ctx context.Context) error {
		body, err := json.Marshal(patch)
		if err == nil {
			pods := d.coreClient.Pods(pod.Namespace)
			updated, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "status")
		}
		return err
	})
	return updated, err
}
