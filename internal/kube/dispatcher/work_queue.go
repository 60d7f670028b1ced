package dispatcher

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
)

const (
	initialBackoff = 50 * time.Millisecond
	maxBackoff     = 5 * time.Second
	// shutdownGracePeriod is how long an in-flight request may continue after shutdown starts, so
	// that the next scheduler finds its outcome in the cluster.
	shutdownGracePeriod = time.Second
)

// job is an API operation with retries. A workQueue never runs two attempts of one job
// concurrently.
type job interface {
	// runAttempt returns false if the job must be retried after a backoff.
	runAttempt(ctx context.Context) (done bool)
}

// workQueue is a queue of jobs with its own workers.
type workQueue struct {
	queue       workqueue.TypedRateLimitingInterface[job]
	workerCount int
	limiter     *rate.Limiter // shared by all work queues

	// While a queue in higherPriorityQueues has a backlog, this queue sends at most one request per
	// yieldDelay.
	higherPriorityQueues []*workQueue
	yieldDelay           time.Duration
	// limiterLock lets only one worker at a time wait on limiter, so that at most one request of
	// this queue is ever ahead of a bind.
	limiterLock chan struct{}

	requestCtx context.Context // cancelled shutdownGracePeriod after the context of run
}

func newWorkQueue(workerCount int, limiter *rate.Limiter, yieldDelay time.Duration, higherPriority ...*workQueue) *workQueue {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[job](initialBackoff, maxBackoff)
	return &workQueue{
		queue: workqueue.NewTypedRateLimitingQueue(backoff), workerCount: workerCount, limiter: limiter,
		higherPriorityQueues: higherPriority, yieldDelay: yieldDelay, limiterLock: make(chan struct{}, 1),
	}
}

func (q *workQueue) addJob(j job) { q.queue.Add(j) }

func (q *workQueue) runWorkers(ctx context.Context) {
	var cancelRequests context.CancelFunc
	q.requestCtx, cancelRequests = context.WithCancel(context.WithoutCancel(ctx))
	defer cancelRequests()
	var workers sync.WaitGroup
	for range q.workerCount {
		workers.Go(func() { q.runWorker(ctx) })
	}
	<-ctx.Done()
	q.queue.ShutDown()
	defer time.AfterFunc(shutdownGracePeriod, cancelRequests).Stop()
	workers.Wait()
}

func (q *workQueue) runWorker(ctx context.Context) {
	for {
		j, shutDown := q.queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		if j.runAttempt(ctx) {
			q.queue.Forget(j)
		} else {
			q.queue.AddRateLimited(j)
		}
		q.queue.Done(j)
	}
}

// sendRequest waits for the rate limit and then calls request. Every API request of this package
// must go through it.
func (q *workQueue) sendRequest(ctx context.Context, request func(context.Context) error) error {
	if err := q.waitForRateLimit(ctx); err != nil {
		return err
	}
	return request(q.requestCtx)
}

func (q *workQueue) waitForRateLimit(ctx context.Context) error {
	if len(q.higherPriorityQueues) > 0 {
		q.limiterLock <- struct{}{}
		defer func() { <-q.limiterLock }()
		hasBacklog := func(other *workQueue) bool { return other.queue.Len() > 0 }
		if ctx.Err() == nil && slices.ContainsFunc(q.higherPriorityQueues, hasBacklog) {
			time.Sleep(q.yieldDelay)
		}
	}
	return q.limiter.Wait(ctx)
}

// retryState counts the internal server errors of one job.
type retryState struct{ serverErrorCount int }

// isPermanentError reports whether to stop retrying after err. Outages and overloads are retried
// indefinitely. Internal server errors are limited to maxServerErrors attempts, because a broken
// admission webhook causes them for only some pods.
func (r *retryState) isPermanentError(err error, maxServerErrors int) bool {
	switch code := extractStatusCode(err); code {
	case http.StatusInternalServerError:
		r.serverErrorCount++
		return r.serverErrorCount >= maxServerErrors
	case http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return false
	default:
		return code >= 400 && code < 500
	}
}

// Values of maxServerErrors. They correspond to about two seconds and two minutes of retries.
const (
	shortRetryLimit = 6
	longRetryLimit  = 30
)

// extractStatusCode returns the HTTP status code in err, or zero if there was no response.
func extractStatusCode(err error) int32 {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.Status().Code
	}
	return 0
}
