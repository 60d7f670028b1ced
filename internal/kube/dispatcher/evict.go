package dispatcher

import (
	"context"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
)

// evictionJob sets the DisruptionTarget condition on a victim and then deletes it.
type evictionJob struct {
	dispatcher *Dispatcher
	model.EvictPod
	hasDisruptionCondition bool
	retryState
}

func (v *evictionJob) runAttempt(ctx context.Context) bool {
	if v.dispatcher.findCachedPod(v.Pod) == nil && !v.hasDisruptionCondition {
		return true
	}
	err := v.markDisruptionTarget(ctx)
	if err == nil {
		err = v.dispatcher.deletePodWithGracePeriod(ctx, v.Pod, v.GracePeriod)
	}
	switch {
	case err == nil:
		v.dispatcher.opts.Metrics.ObserveEviction(v.Queue)
		v.dispatcher.opts.Log.Info("Evicted a pod", "pod", v.Pod.String(), "queue", v.Queue, "why", v.Message)
		v.dispatcher.RecordEvent(model.RecordEvent{Pod: v.Pod, Reason: reasonInformational, Action: "Preempting", Message: v.PublicMessage})
	case apierrors.IsNotFound(err):
	case !v.isPermanentError(err, longRetryLimit):
		return false
	default:
		v.dispatcher.opts.Log.Warn("Cannot evict a pod", "pod", v.Pod.String(), "error", err)
		v.dispatcher.reportEvictionFailure(v.Pod.UID)
	}
	return true
}

// reportEvictionFailure notifies the engine that a pod which it evicted or expired will keep
// running.
func (d *Dispatcher) reportEvictionFailure(uid model.UID) {
	key := eventloop.ObjectKey{Kind: "refused eviction", Name: string(uid)}
	d.opts.Updates.Enqueue(key, func(e *engine.Engine) { e.HandleEvictionRejection(uid) })
}

// markDisruptionTarget sets the DisruptionTarget condition. It precedes the deletion because a
// Job's failure policy reads the condition as soon as the pod terminates. If no deletion follows,
// Kubernetes resets the condition.
func (v *evictionJob) markDisruptionTarget(ctx context.Context) error {
	if v.hasDisruptionCondition {
		return nil
	}
	_, err := v.dispatcher.patchStatus(ctx, v.dispatcher.urgentQueue, v.Pod, statusPatch{
		Metadata: precondition{UID: types.UID(v.Pod.UID)},
		Status: podStatus{Conditions: []corev1.PodCondition{{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(),
			Reason: corev1.PodReasonPreemptionByScheduler, Message: v.PublicMessage,
		}}},
	})
	v.hasDisruptionCondition = err == nil
	return err
}

// deletePod deletes pod with its own grace period. It succeeds if the pod no longer exists.
func (d *Dispatcher) deletePod(ctx context.Context, pod model.PodRef) error {
	return d.deletePodWithGracePeriod(ctx, pod, 0)
}

// deletePodWithGracePeriod is like deletePod, but a positive gracePeriod overrides the pod's own. It
// also shortens the grace period of a pod that is already terminating.
func (d *Dispatcher) deletePodWithGracePeriod(ctx context.Context, pod model.PodRef, gracePeriod time.Duration) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	if gracePeriod > 0 {
		// Rounded up, because 0 s would remove the object while its containers run.
		options.GracePeriodSeconds = new(int64(math.Ceil(gracePeriod.Seconds())))
	}
	err := d.urgentQueue.sendRequest(ctx, func(ctx context.Context) error {
		return d.coreClient.Pods(pod.Namespace).Delete(ctx, pod.Name, options)
	})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) && d.findCachedPod(pod) == nil {
		return nil
	}
	return err
}
