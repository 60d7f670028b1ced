package dispatcher

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// EncodeBindingAnnotation returns the value of wellknown.BindingAnnotation for pod.
func EncodeBindingAnnotation(pod *corev1.Pod, attribution model.Attribution, resources string) string {
	return newBindingRecord(pod, attribution, resources).String()
}

// newBindingRecord returns the record for pod. It keeps the limit and lenders of an existing one.
func newBindingRecord(pod *corev1.Pod, attribution model.Attribution, resources string) *wellknown.BindingRecord {
	record := &wellknown.BindingRecord{
		UID: pod.UID, Application: attribution.Application, Queue: attribution.Queue, QueueKind: string(attribution.QueueKind),
		User: attribution.User, Group: attribution.Group, IsDaemonSetPod: attribution.IsDaemonSet,
		MaxRunTime: pod.Annotations[wellknown.MaxRunTimeAnnotation], Resources: json.RawMessage(resources),
	}
	if previous := wellknown.ReadBinding(pod); previous != nil {
		record.MaxRunTime, record.Lenders = previous.MaxRunTime, previous.Lenders
	}
	return record
}

// recordBindingJob stores the binding record of a pod that is already bound.
type recordBindingJob struct {
	dispatcher *Dispatcher
	model.RecordBinding
	retryState
}

func (u *recordBindingJob) runAttempt(ctx context.Context) bool {
	pod := u.dispatcher.findCachedPod(u.Pod)
	if pod == nil {
		return true
	}
	text := EncodeBindingAnnotation(pod, u.Attribution, u.Resources)
	if pod.Annotations[wellknown.BindingAnnotation] == text {
		return true
	}
	patch := podPatch{Metadata: metav1.ObjectMeta{UID: pod.UID, Annotations: map[string]string{wellknown.BindingAnnotation: text}}}
	err := u.dispatcher.patchPod(ctx, u.dispatcher.statusQueue, u.Pod, patch)
	if err == nil || apierrors.IsNotFound(err) {
		return true
	}
	if !u.isPermanentError(err, longRetryLimit) {
		return false
	}
	u.dispatcher.opts.Log.Warn("Cannot store a pod's binding record", "pod", u.Pod.String(), "error", err)
	return true
}

// resizeRevertJob restores a pod's resources after a resize that exceeds a limit.
type resizeRevertJob struct {
	dispatcher *Dispatcher
	model.RevertResize
	// shouldKeepResourceLimits is set once the API server has rejected lowering the containers' limits, as
	// Kubernetes 1.33 does for memory.
	shouldKeepResourceLimits bool
	retryState
}

func (r *resizeRevertJob) runAttempt(ctx context.Context) bool {
	// The engine checks each later version of the pod again, so a stale job is dropped.
	pod := r.dispatcher.findCachedPod(r.Pod)
	if pod == nil || quantity.EncodeResources(&pod.Spec) != r.CurrentResources {
		return true
	}
	restored, err := quantity.RestoreResources(&pod.Spec, r.PreviousResources)
	if err == nil {
		patch := podPatch{
			Metadata: metav1.ObjectMeta{UID: pod.UID, ResourceVersion: pod.ResourceVersion}, Spec: newResizePatch(restored, r.shouldKeepResourceLimits),
		}
		err = r.dispatcher.patchPod(ctx, r.dispatcher.urgentQueue, r.Pod, patch, "resize")
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return true
		}
		if apierrors.IsInvalid(err) && !r.shouldKeepResourceLimits {
			r.shouldKeepResourceLimits = true
			return false
		}
		if err != nil && !r.isPermanentError(err, longRetryLimit) {
			return false
		}
	}
	message := "The resize is reverted because it exceeds a limit. " + r.Violation
	if err != nil {
		message = fmt.Sprintf("The resize exceeds a limit and cannot be reverted: %v. %s", err, r.Violation)
	}
	r.dispatcher.RecordEvent(model.RecordEvent{
		Pod: r.Pod, IsWarning: true, Reason: model.ReasonLimitExceeded, Action: "Resizing", Message: message,
	})
	return true
}

// podPatch is a strategic merge patch. Its UID and resource version are preconditions.
type podPatch struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     resizePatch       `json:"spec,omitzero"`
}

type resizePatch struct {
	InitContainers []corev1.Container           `json:"initContainers,omitempty"`
	Containers     []corev1.Container           `json:"containers,omitempty"`
	Resources      *corev1.ResourceRequirements `json:"resources,omitempty"`
	// ActiveDeadlineSeconds is only for patches of the pod, not of its resize subresource.
	ActiveDeadlineSeconds int64 `json:"activeDeadlineSeconds,omitempty"`
}

func newResizePatch(spec *corev1.PodSpec, keepLimits bool) resizePatch {
	selectResources := func(all corev1.ResourceRequirements) corev1.ResourceRequirements {
		if keepLimits {
			all.Limits = nil
		}
		return all
	}
	var patch resizePatch
	for _, c := range spec.InitContainers {
		patch.InitContainers = append(patch.InitContainers, corev1.Container{Name: c.Name, Resources: selectResources(c.Resources)})
	}
	for _, c := range spec.Containers {
		patch.Containers = append(patch.Containers, corev1.Container{Name: c.Name, Resources: selectResources(c.Resources)})
	}
	if spec.Resources != nil {
		patch.Resources = new(selectResources(*spec.Resources))
	}
	return patch
}

func (d *Dispatcher) patchPod(ctx context.Context, queue *workQueue, pod model.PodRef, patch podPatch, subresources ...string) error {
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return queue.sendRequest(ctx, func(ctx context.Context) error {
		pods := d.coreClient.Pods(pod.Namespace)
		_, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, data, metav1.PatchOptions{}, subresources...)
		return err
	})
}
