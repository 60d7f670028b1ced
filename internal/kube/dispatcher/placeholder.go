package dispatcher

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
)

// createPlaceholderJob creates one placeholder.
type createPlaceholderJob struct {
	dispatcher *Dispatcher
	decision   model.CreatePlaceholder
	// isBatchRejected is shared by the application's placeholder jobs from one Dispatch call. Once
	// one placeholder is rejected, the others are skipped because they are useless.
	isBatchRejected *atomic.Bool
	retryState
}

func (c *createPlaceholderJob) runAttempt(ctx context.Context) bool {
	if c.isBatchRejected.Load() {
		return true
	}
	pod, err := c.dispatcher.gangReader.BuildPlaceholder(c.decision, c.dispatcher.findCachedPod, c.dispatcher.opts.Settings.Service)
	if err == nil {
		err = c.dispatcher.urgentQueue.sendRequest(ctx, func(ctx context.Context) error {
			_, err := c.dispatcher.coreClient.Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
			return err
		})
		if err == nil || apierrors.IsAlreadyExists(err) { // created by an attempt whose response was lost
			return true
		}
		if !c.isPermanentError(err, longRetryLimit) {
			return false
		}
	}
	if !c.isBatchRejected.Swap(true) {
		app := c.decision.UniqueAppID
		c.dispatcher.opts.Log.Warn("Cannot create a placeholder", "application", app, "error", err)
		key := eventloop.ObjectKey{Kind: "refused placeholder", Name: app}
		c.dispatcher.opts.Updates.Enqueue(key, func(e *engine.Engine) { e.HandlePlaceholderRejection(app, err.Error()) })
	}
	return true
}

// deletePlaceholderJob deletes one placeholder. It retries indefinitely, because nothing else
// would free the placeholder's resources.
type deletePlaceholderJob struct {
	dispatcher *Dispatcher
	pod        model.PodRef
	retryState
	backoff time.Duration // zero until the API server has rejected the deletion
}

// maxDeletionBackoff is the maximum delay between attempts of a rejected deletion. With the work
// queue's own maxBackoff, the placeholders of one large gang would starve all binds.
const maxDeletionBackoff = 5 * time.Minute

func (job *deletePlaceholderJob) runAttempt(ctx context.Context) bool {
	if job.backoff > 0 && job.dispatcher.findCachedPod(job.pod) == nil {
		return true
	}
	err := job.dispatcher.deletePod(ctx, job.pod)
	if err == nil || !job.isPermanentError(err, shortRetryLimit) {
		return err == nil
	}
	if job.backoff == 0 {
		job.dispatcher.opts.Log.Error("Cannot delete a placeholder; will keep trying", "pod", job.pod.String(), "error", err)
	}
	job.backoff = min(max(2*job.backoff, time.Second), maxDeletionBackoff)
	job.dispatcher.urgentQueue.queue.AddAfter(job, job.backoff)
	return true
}
