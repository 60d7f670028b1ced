// Package dispatcher executes the engine's decisions as API requests. The API server is the
// bottleneck, so requests go through work queues in priority order: binds, evictions and
// placeholders first, then pod statuses, then Events. Only Events are ever dropped. Start reading
// at Dispatcher.Dispatch.
package dispatcher

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
)

// requestTimeout is also sent to the API server, so that the client and the server time out
// together.
const requestTimeout = 15 * time.Second

// Options holds the dependencies of a Dispatcher.
type Options struct {
	RESTConfig *rest.Config
	// PodLister and NodeLister are the informer caches that the engine's inputs come from.
	PodLister  corelisters.PodLister
	NodeLister corelisters.NodeLister
	// CommitClaims is called on the event loop for each bind. It returns nil if the pod needs no
	// PreBind.
	CommitClaims func(model.UID) PreBinder
	// Updates receives an update for each decision that cannot be executed.
	Updates  *eventloop.UpdateQueue
	Settings config.Settings
	Log      *slog.Logger
	Metrics  Metrics
}

// Metrics counts outcomes. It must be safe for concurrent use.
type Metrics interface {
	ObserveEviction(queue string)
	ObserveBindError()
}

// Dispatcher implements eventloop.Dispatcher.
type Dispatcher struct {
	opts       Options
	coreClient corev1client.CoreV1Interface
	gangReader *gangspec.Reader

	preBindQueue, urgentQueue, statusQueue, eventQueue *workQueue

	inFlightBindCount   atomic.Int64 // binds that count against maxInFlightBinds
	bindSlotFreedSignal chan struct{}

	mu            sync.Mutex
	statusUpdates map[model.UID]*statusUpdateJob

	// eventSequenceNumber, the suffix of Event names, starts at the current Unix time in nanoseconds, so
	// that it does not repeat the values of an earlier process.
	eventSequenceNumber, droppedEventCount atomic.Int64
	spamFilter                             *record.EventSourceObjectSpamFilter
}

// New returns a Dispatcher, which sends no requests until Run is called.
func New(opts Options) (*Dispatcher, error) {
	client := rest.CopyConfig(opts.RESTConfig)
	client.QPS, client.RateLimiter, client.Timeout = -1, nil, requestTimeout // the work queues apply the rate limit
	core, err := corev1client.NewForConfig(client)
	if err != nil {
		return nil, err
	}
	limiter := rate.NewLimiter(rate.Inf, 0)
	if k := opts.Settings.Kubernetes; k.QPS > 0 {
		limiter = rate.NewLimiter(rate.Limit(k.QPS), max(k.Burst, 1))
	}
	d := &Dispatcher{
		opts: opts, coreClient: core, gangReader: gangspec.NewReader(),
		bindSlotFreedSignal: make(chan struct{}, 1), statusUpdates: map[model.UID]*statusUpdateJob{},
	}
	d.spamFilter = newSpamFilter()
	d.eventSequenceNumber.Store(time.Now().UnixNano())
	d.preBindQueue = newWorkQueue(512, limiter, 0) // its workers mostly wait for provisioners
	d.urgentQueue = newWorkQueue(32, limiter, 0)
	d.statusQueue = newWorkQueue(16, limiter, 10*time.Millisecond, d.urgentQueue)
	d.eventQueue = newWorkQueue(16, limiter, 50*time.Millisecond, d.urgentQueue, d.statusQueue)
	return d, nil
}

// ListRequiredPermissions returns the permissions that a Dispatcher needs.
func ListRequiredPermissions() []clientconfig.Permission {
	return slices.Concat(
		clientconfig.NewPermissions("", "pods", "get", "create", "patch", "delete"),
		clientconfig.NewPermissions("", "pods/binding", "create"),
		clientconfig.NewPermissions("", "pods/status", "patch"),
		clientconfig.NewPermissions("", "pods/resize", "patch"),
		clientconfig.NewPermissions("", "events", "create"),
	)
}

// Run executes jobs until ctx is cancelled. Of the jobs still queued then, only Events are lost:
// the next scheduler derives the others again from the cluster's state.
func (d *Dispatcher) Run(ctx context.Context) {
	var workers sync.WaitGroup
	for _, q := range []*workQueue{d.preBindQueue, d.urgentQueue, d.statusQueue, d.eventQueue} {
		workers.Go(func() { q.runWorkers(ctx) })
	}
	workers.Wait()
}

// Dispatch enqueues a job for each decision. It must be called on the event loop.
func (d *Dispatcher) Dispatch(decisions []model.Decision) {
	batch := &decisionBatch{Dispatcher: d, isRejectedByApp: map[string]*atomic.Bool{}, bindsByGang: map[string][]*bindJob{}}
	model.DispatchDecisions(batch, decisions...)
}

// findCachedPod returns the cached pod with the UID of ref, or nil. The engine's inputs come from
// the same cache, so nil means that the pod has finished or was deleted, never that the cache is
// stale.
func (d *Dispatcher) findCachedPod(ref model.PodRef) *corev1.Pod {
	pod, err := d.opts.PodLister.Pods(ref.Namespace).Get(ref.Name)
	if err != nil || pod.UID != types.UID(ref.UID) {
		return nil
	}
	return pod
}

// isPending reports whether a pod exists and can still be bound.
func isPending(pod *corev1.Pod) bool {
	return pod != nil && pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil &&
		pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded
}
