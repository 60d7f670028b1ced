package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/utils/lru"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
)

const (
	reportInterval = 150 * time.Millisecond
	// queueLookupTimeout is how long a pod's row is delayed until the REST API reports its queue.
	queueLookupTimeout    = 3 * time.Second
	stallTimeout          = time.Minute
	maxReportedRejections = 10
	queueCacheSize        = 10_000
)

var errStalled = fmt.Errorf("nothing has changed for %v", stallTimeout)

// trackedPod is the reporter's state for one pod.
type trackedPod struct {
	pod              *corev1.Pod
	outcome          string
	outcomeChangedAt time.Time
	queue            string
	printedOutcome   string
	isDeleted        bool
}

// isWaitingForQueue reports whether the pod's row is delayed because its queue is not yet known.
func (t *trackedPod) isWaitingForQueue() bool {
	return t.outcome != "" && t.queue == "" && shouldHaveQueue(t.pod) && time.Since(t.outcomeChangedAt) < queueLookupTimeout
}

// outcomeReporter watches all pods in the cluster and prints their outcomes.
type outcomeReporter struct {
	client         kubernetes.Interface
	restURL        string
	translator     *ingest.Translator
	table          outcomeTable
	podEvents      <-chan watch.Event
	pods           map[types.UID]*trackedPod
	lastChangeTime time.Time
	// rejectionCounts is the number of rejected pods for each controller UID.
	rejectionCounts map[types.UID]int

	expiryEvents <-chan watch.Event
	expiredRows  map[types.UID]outcomeRow
	// queueCache stores the queues of deleted and expired pods by UID, because an expiry Event can
	// arrive after its pod was deleted.
	queueCache *lru.Cache
}

func newReporter(
	ctx context.Context, client kubernetes.Interface, restURL string, settings config.Settings, out io.Writer,
) (*outcomeReporter, error) {
	pods := client.CoreV1().Pods(metav1.NamespaceAll)
	list, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx,
		list.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: pods.Watch})
	if err != nil {
		return nil, err
	}
	r := &outcomeReporter{
		client:          client,
		restURL:         restURL,
		translator:      ingest.NewTranslator(settings, constraints.APIFeatures{}),
		table:           outcomeTable{writer: out},
		podEvents:       watcher.ResultChan(),
		pods:            map[types.UID]*trackedPod{},
		lastChangeTime:  time.Now(),
		rejectionCounts: map[types.UID]int{},
		expiryEvents:    watchExpiries(ctx, client),
		expiredRows:     map[types.UID]outcomeRow{},
		queueCache:      lru.New(queueCacheSize),
	}
	for i := range list.Items {
		r.handlePodEvent(&list.Items[i], false)
	}
	return r, nil
}

func (r *outcomeReporter) handlePodEvent(pod *corev1.Pod, isDeleted bool) {
	t := r.pods[pod.UID]
	if t == nil {
		t = &trackedPod{}
		r.pods[pod.UID] = t
	}
	t.pod, t.isDeleted = pod, isDeleted
	if newOutcome := describeOutcome(pod); newOutcome != t.outcome {
		t.outcome, t.outcomeChangedAt = newOutcome, time.Now()
		if !isRejected(pod) { // a controller can recreate rejected pods indefinitely
			r.lastChangeTime = t.outcomeChangedAt
		}
	}
	if isDeleted && pod.Spec.NodeName == "" && !isRejected(pod) {
		delete(r.pods, pod.UID) // a pod deleted while pending has no outcome to print
	}
}

// processEvents handles watch events for one reportInterval, then looks up the unknown queues.
func (r *outcomeReporter) processEvents(ctx context.Context) error {
	for tickCh := time.After(reportInterval); ; {
		select {
		case <-tickCh:
			return r.resolveQueues(ctx)
		case event, open := <-r.expiryEvents:
			if !open {
				return errors.New("the watch on Events ended")
			}
			r.recordExpiry(event)
		case event, open := <-r.podEvents:
			if !open {
				return errors.New("the watch on pods ended")
			}
			pod, ok := event.Object.(*corev1.Pod)
			if !ok {
				return apierrors.FromObject(event.Object)
			}
			r.handlePodEvent(pod, event.Type == watch.Deleted)
		}
	}
}

func (r *outcomeReporter) resolveQueues(ctx context.Context) error {
	var unresolvedPods []*trackedPod
	for _, t := range r.pods {
		if t.isWaitingForQueue() {
			unresolvedPods = append(unresolvedPods, t)
		}
	}
	if len(unresolvedPods) == 0 {
		return nil
	}
	index, err := fetchQueueIndex(ctx, r.restURL)
	for _, t := range unresolvedPods {
		t.queue = index.findQueue(t.pod, r.translator.ReadIdentity(t.pod))
	}
	return err
}

// reportInitialOutcomes prints one table once every pod has an outcome. A pod's first pending
// reason can become stale quickly, so that condition must be true for two consecutive intervals.
// If no outcome changes for stallTimeout, it prints a partial table and returns errStalled.
func (r *outcomeReporter) reportInitialOutcomes(ctx context.Context) error {
	for wasComplete := false; ; {
		if err := r.processEvents(ctx); err != nil {
			return err
		}
		workloads, err := listWorkloads(ctx, r.client)
		if err != nil {
			return err
		}
		unresolved, explained := classifyWorkloads(workloads, r.pods)
		switch {
		case len(unresolved) == 0 && wasComplete:
			return r.flushRows(explained)
		case len(unresolved) > 0 && time.Since(r.lastChangeTime) > stallTimeout:
			return errors.Join(r.flushRows(append(explained, unresolved...)), errStalled)
		}
		wasComplete = len(unresolved) == 0
	}
}

// streamOutcomes prints new outcomes until ctx is cancelled.
func (r *outcomeReporter) streamOutcomes(ctx context.Context) error {
	for {
		if err := r.processEvents(ctx); err != nil {
			return err
		}
		if err := r.flushRows(nil); err != nil {
			return err
		}
	}
}

// flushRows prints rows together with the outcomes that have not been printed yet.
func (r *outcomeReporter) flushRows(rows []outcomeRow) error {
	for uid, t := range r.pods {
		if t.isWaitingForQueue() {
			continue
		}
		if t.outcome != "" && t.outcome != t.printedOutcome {
			rows = append(rows, r.buildRows(t)...)
			t.printedOutcome = t.outcome
		}
		hasExpired := r.expiredRows[uid] != (outcomeRow{})
		if t.isDeleted || hasExpired {
			r.queueCache.Add(uid, t.queue)
		}
		if t.isDeleted {
			delete(r.pods, uid)
		}
	}
	return r.table.printRows(append(rows, r.flushExpiredRows()...))
}

// buildRows returns the rows to print for t. It reports at most maxReportedRejections rejected
// pods for each controller, because a controller that recreates them would flood the output.
func (r *outcomeReporter) buildRows(t *trackedPod) []outcomeRow {
	if owner := metav1.GetControllerOf(t.pod); owner != nil && isRejected(t.pod) {
		r.rejectionCounts[owner.UID]++
		switch count := r.rejectionCounts[owner.UID]; {
		case count == maxReportedRejections+1:
			return []outcomeRow{{
				objectKey: t.pod.Namespace + "/" + owner.Name,
				outcome:   "failed: more pods of this " + owner.Kind + " fail, and are not shown",
			}}
		case count > maxReportedRejections:
			return nil
		}
	}
	return []outcomeRow{{formatObjectKey(t.pod), t.queue, t.outcome}}
}

func formatObjectKey(object metav1.Object) string {
	return object.GetNamespace() + "/" + object.GetName()
}
