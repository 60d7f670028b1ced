package dispatcher

import (
	"context"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

const (
	// maxQueuedEvents is the queue length at which new Events are dropped.
	maxQueuedEvents = 100_000
	// maxEventAttempts corresponds to about ten seconds of retries.
	maxEventAttempts = 8
	// maxEventMessageBytes is the limit of the events.k8s.io API, in bytes.
	maxEventMessageBytes = 1024

	// A pod gets spamFilterBurst Events per reason, and then one per spamFilterPeriod, as from
	// Kubernetes' own components. The filter tracks spamFilterCacheSize (pod, reason) pairs.
	spamFilterBurst, spamFilterPeriod, spamFilterCacheSize = 25, 5 * time.Minute, 20_000

	reasonInformational = "Informational"
	reasonScheduled     = "Scheduled"
)

// eventJob creates one Event. client-go's recorder is not used because it queues only 1,000
// Events, writes them one at a time, and would bypass the work queues.
type eventJob struct {
	dispatcher *Dispatcher
	model.RecordEvent
	objectKind     string // of the object that RecordEvent.Pod refers to
	eventTime      time.Time
	sequenceNumber int64
	attemptCount   int
}

// RecordEvent enqueues an Event for a pod. It is safe for concurrent use.
func (d *Dispatcher) RecordEvent(event model.RecordEvent) { d.enqueueEvent("Pod", event) }

// RecordConfigMapWarning enqueues a Warning Event for configMap.
func (d *Dispatcher) RecordConfigMapWarning(configMap *corev1.ConfigMap, reason, message string) {
	ref := model.PodRef{UID: model.UID(configMap.UID), Namespace: configMap.Namespace, Name: configMap.Name}
	d.enqueueEvent("ConfigMap", model.RecordEvent{Pod: ref, IsWarning: true, Reason: reason, Action: "Reloading", Message: message})
}

func (d *Dispatcher) enqueueEvent(kind string, event model.RecordEvent) {
	if d.eventQueue.queue.Len() >= maxQueuedEvents {
		d.dropEvent("the API server does not keep up")
		return
	}
	d.eventQueue.addJob(&eventJob{dispatcher: d, RecordEvent: event, objectKind: kind, eventTime: time.Now(), sequenceNumber: d.eventSequenceNumber.Add(1)})
}

// dropEvent counts a dropped Event, and logs when the total is a power of two.
func (d *Dispatcher) dropEvent(reason string) {
	if n := d.droppedEventCount.Add(1); n&(n-1) == 0 {
		d.opts.Log.Warn("Dropping Events", "total", n, "why", reason)
	}
}

func newSpamFilter() *record.EventSourceObjectSpamFilter {
	refillRate := float32(1 / spamFilterPeriod.Seconds())
	return record.NewEventSourceObjectSpamFilter(spamFilterCacheSize, spamFilterBurst, refillRate, clock.RealClock{},
		func(e *corev1.Event) string { return string(e.InvolvedObject.UID) + e.Reason })
}

func (e *eventJob) runAttempt(ctx context.Context) bool {
	// A pod gets only one Scheduled Event, so filtering it would only fill the filter's cache.
	if e.attemptCount == 0 && e.objectKind == "Pod" && e.Reason != reasonScheduled && e.dispatcher.spamFilter.Filter(e.buildEvent()) {
		return true
	}
	err := e.dispatcher.eventQueue.sendRequest(ctx, func(ctx context.Context) error {
		// Unlike the typed client, this does not decode the response.
		return e.dispatcher.coreClient.RESTClient().Post().Namespace(e.Pod.Namespace).Resource("events").Body(e.buildEvent()).Do(ctx).Error()
	})
	e.attemptCount++
	switch {
	case err == nil, ctx.Err() != nil, apierrors.IsAlreadyExists(err):
	case apierrors.IsNotFound(err), apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		// The namespace is deleted or terminating.
	case e.attemptCount < maxEventAttempts && !new(retryState).isPermanentError(err, maxEventAttempts):
		return false
	default:
		e.dispatcher.dropEvent(err.Error())
	}
	return true
}

func (e *eventJob) buildEvent() *corev1.Event {
	const maxNamePrefixBytes = 230 // leaves space for the serial number
	eventType := corev1.EventTypeNormal
	if e.IsWarning {
		eventType = corev1.EventTypeWarning
	}
	name := strings.TrimRight(truncateUTF8(e.Pod.Name, maxNamePrefixBytes), ".-") + "." + strconv.FormatInt(e.sequenceNumber, 16)
	involvedObject := corev1.ObjectReference{
		APIVersion: "v1", Kind: e.objectKind, Namespace: e.Pod.Namespace, Name: e.Pod.Name, UID: types.UID(e.Pod.UID),
	}
	return &corev1.Event{
		Namespace:           e.Pod.Namespace,
		Name:                name,
		InvolvedObject:      involvedObject,
		Type:                eventType,
		Reason:              e.Reason,
		Action:              e.Action,
		Message:             truncateUTF8(e.Message, maxEventMessageBytes),
		Source:              corev1.EventSource{Component: wellknown.SchedulerName},
		ReportingController: wellknown.SchedulerName,
		FirstTimestamp:      metav1.NewTime(e.eventTime),
		LastTimestamp:       metav1.NewTime(e.eventTime),
		Count:               1,
	}
}

func truncateUTF8(text string, maxBytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), maxBytes)], "")
}
