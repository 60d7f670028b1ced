package dispatcher

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// expirationJob terminates a pod at its run time limit. It sets activeDeadlineSeconds, so that the
// kubelet fails the pod regardless of its exit code and the pod keeps its logs. It does not set
// DisruptionTarget, for which a Job's failure policy might retry indefinitely.
type expirationJob struct {
	dispatcher *Dispatcher
	model.ExpirePod
	retryState
	wasSent bool
	// wasDeadlineDenied is set if the API server rejects the deadline, as it does when
	// the pod would exceed a ResourceQuota with the scope Terminating.
	wasDeadlineDenied bool
}

func (x *expirationJob) runAttempt(ctx context.Context) bool {
	pod := x.dispatcher.findCachedPod(x.Pod)
	var err error
	switch {
	case pod == nil || hasExpiredDeadline(pod, x.RunTimeLimit):
		if !x.wasSent {
			return true
		}
	case x.wasDeadlineDenied:
		err = x.dispatcher.deletePod(ctx, x.Pod)
	default:
		x.wasSent = true
		deadlineSeconds := ComputeDeadlineSeconds(pod, x.RunTimeLimit, time.Now())
		err = x.dispatcher.patchRunTimeLimit(ctx, pod, map[string]string{wellknown.ExpiredAnnotation: x.Message}, deadlineSeconds)
	}
	switch {
	case err == nil || apierrors.IsNotFound(err):
		x.dispatcher.opts.Log.Info("Ended a pod at its limit on run time", "pod", x.Pod.String(), "queue", x.Queue, "why", x.Message)
		x.dispatcher.RecordEvent(model.RecordEvent{
			Pod: x.Pod, IsWarning: true, Reason: wellknown.ReasonRunTimeExceeded, Action: "Stopping", Message: x.Message,
		})
	case !x.isPermanentError(err, longRetryLimit):
		return false
	case !x.wasDeadlineDenied:
		x.dispatcher.opts.Log.Warn("Cannot set activeDeadlineSeconds, so the pod is deleted", "pod", x.Pod.String(), "error", err)
		x.wasDeadlineDenied, x.retryState = true, retryState{}
		return false
	default:
		x.dispatcher.opts.Log.Warn("Cannot end a pod at its limit on run time", "pod", x.Pod.String(), "error", err)
		x.dispatcher.reportEvictionFailure(x.Pod.UID)
	}
	return true
}

// ComputeDeadlineSeconds returns the activeDeadlineSeconds closest to limit that has already
// elapsed at now. The kubelet counts from status.startTime, which is later than the bind. The API
// server accepts only a positive value that is no higher than the current one.
func ComputeDeadlineSeconds(pod *corev1.Pod, limit time.Duration, now time.Time) int64 {
	var elapsed time.Duration
	if start := pod.Status.StartTime; start != nil {
		elapsed = now.Sub(start.Time)
	}
	seconds := max(int64(min(elapsed, limit)/time.Second), 1)
	if current := pod.Spec.ActiveDeadlineSeconds; current != nil {
		return min(seconds, *current)
	}
	return seconds
}

// hasExpiredDeadline reports whether an earlier attempt, or an earlier leader, has expired pod.
func hasExpiredDeadline(pod *corev1.Pod, limit time.Duration) bool {
	current := pod.Spec.ActiveDeadlineSeconds
	return pod.Annotations[wellknown.ExpiredAnnotation] != "" && current != nil && *current == ComputeDeadlineSeconds(pod, limit, time.Now())
}

// patchRunTimeLimit sets annotations and, unless it is zero, deadlineSeconds. It fails
// with a conflict if pod is not the latest version.
func (d *Dispatcher) patchRunTimeLimit(ctx context.Context, pod *corev1.Pod, annotations map[string]string, deadlineSeconds int64) error {
	patch := podPatch{Metadata: metav1.ObjectMeta{UID: pod.UID, ResourceVersion: pod.ResourceVersion, Annotations: annotations}}
	patch.Spec.ActiveDeadlineSeconds = deadlineSeconds
	return d.patchPod(ctx, d.urgentQueue, model.PodRef{Namespace: pod.Namespace, Name: pod.Name}, patch)
}

// deleteExpiredPodJob deletes a pod that is past its run time limit.
type deleteExpiredPodJob struct {
	dispatcher *Dispatcher
	model.DeleteExpiredPod
	retryState
}

func (x *deleteExpiredPodJob) runAttempt(ctx context.Context) bool {
	if x.dispatcher.findCachedPod(x.Pod) == nil {
		return true
	}
	options := metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(x.GracePeriod / time.Second)),
		Preconditions:      metav1.NewUIDPreconditions(string(x.Pod.UID)),
	}
	err := x.dispatcher.urgentQueue.sendRequest(ctx, func(ctx context.Context) error {
		return x.dispatcher.coreClient.Pods(x.Pod.Namespace).Delete(ctx, x.Pod.Name, options)
	})
	switch {
	case err == nil:
		x.dispatcher.opts.Log.Info("Deleted a pod past its limit on run time", "pod", x.Pod.String(), "why", x.Message)
		x.dispatcher.RecordEvent(model.RecordEvent{
			Pod: x.Pod, IsWarning: true, Reason: wellknown.ReasonRunTimeExceeded, Action: "Deleting", Message: x.Message,
		})
	case apierrors.IsNotFound(err):
	case !x.isPermanentError(err, longRetryLimit):
		return false
	default:
		x.dispatcher.opts.Log.Warn("Cannot delete a pod past its limit on run time", "pod", x.Pod.String(), "error", err)
		x.dispatcher.reportEvictionFailure(x.Pod.UID)
	}
	return true
}
