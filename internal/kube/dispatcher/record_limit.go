package dispatcher

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// recordRunTimeLimitJob lowers the run time limit in a pod's binding record.
type recordRunTimeLimitJob struct {
	dispatcher *Dispatcher
	model.RecordRunTimeLimit
	retryState
}

func (r *recordRunTimeLimitJob) runAttempt(ctx context.Context) bool {
	pod := r.dispatcher.findCachedPod(r.Pod)
	if pod == nil {
		return true
	}
	record := LowerRecordedRunTimeLimit(pod, r.RunTimeLimit)
	if record == nil {
		return true
	}
	err := r.dispatcher.patchRunTimeLimit(ctx, pod, map[string]string{wellknown.BindingAnnotation: record.String()}, 0)
	switch {
	case err == nil || apierrors.IsNotFound(err):
	case !r.isPermanentError(err, longRetryLimit):
		return false
	default:
		r.dispatcher.opts.Log.Warn("Cannot record a lowered limit on run time", "pod", r.Pod.String(), "limit", r.RunTimeLimit, "error", err)
	}
	return true
}

// LowerRecordedRunTimeLimit returns the binding record of pod with the given limit. It
// returns nil if pod has no record, or if the recorded limit is no higher.
func LowerRecordedRunTimeLimit(pod *corev1.Pod, limit time.Duration) *wellknown.BindingRecord {
	record := wellknown.ReadBinding(pod)
	if record == nil {
		return nil
	}
	if recorded, err := wellknown.ParseRunTime(record.MaxRunTime); err == nil && recorded <= limit {
		return nil
	}
	record.MaxRunTime = limit.String()
	return record
}
