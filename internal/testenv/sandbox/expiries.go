package sandbox

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

// watchExpiries returns a channel of the existing and future Events for pods that were terminated
// at their run time limit. The pod object does not record that cause.
func watchExpiries(ctx context.Context, client kubernetes.Interface) <-chan watch.Event {
	events := cache.NewFilteredListWatchFromClient(client.CoreV1().RESTClient(),
		"events", metav1.NamespaceAll, func(options *metav1.ListOptions) {
			options.FieldSelector = "reason=" + wellknown.ReasonRunTimeExceeded
		})
	_, _, watcher, _ := watchtools.NewIndexerInformerWatcher(events, &corev1.Event{})
	context.AfterFunc(ctx, watcher.Stop)
	return watcher.ResultChan()
}

// recordExpiry buffers a row for the Event in change, so that it is printed after the pod's
// earlier outcomes.
func (r *outcomeReporter) recordExpiry(change watch.Event) {
	event, ok := change.Object.(*corev1.Event)
	if !ok || change.Type != watch.Added {
		return
	}
	pod := event.InvolvedObject
	r.expiredRows[pod.UID] = outcomeRow{objectKey: pod.Namespace + "/" + pod.Name, outcome: "ended: " + event.Message}
}

// flushExpiredRows removes and returns the buffered rows, except those of pods whose queue lookup
// is still in progress.
func (r *outcomeReporter) flushExpiredRows() (rows []outcomeRow) {
	for uid, expired := range r.expiredRows {
		if t := r.pods[uid]; t != nil && t.isWaitingForQueue() {
			continue
		}
		if queue, ok := r.queueCache.Get(uid); ok {
			expired.queue = queue.(string)
		}
		rows = append(rows, expired)
		delete(r.expiredRows, uid)
	}
	return rows
}
