package ingest

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

func TestFinishedPodsAreFilteredFromWatchAndPrunedOnRelist(t *testing.T) {
	f, group := NewFinishedPods(config.Load(nil, nil).Settings), wellknown.ExternalGroup{Source: wellknown.SourceVolcano, Name: "g"}
	sendEvent := func(kind watch.EventType, uid types.UID, phase corev1.PodPhase) watch.EventType {
		pod := &corev1.Pod{
			UID: uid, Annotations: map[string]string{wellknown.VolcanoGroup: "g", metav1.InitialEventsAnnotationKey: "true"},
		}
		pod.Spec.SchedulerName, pod.Status.Phase = wellknown.SchedulerName, phase
		if event, keep := f.filterEvent(watch.Event{Type: kind, Object: pod}); keep {
			return event.Type
		}
		return ""
	}
	expectCounts := func(succeeded, failed int64) {
		t.Helper()
		actualSucceeded, actualFailed := f.CountGroupPods(group, time.Time{})
		if actualSucceeded != succeeded || actualFailed != failed || len(f.subscribeToSucceededMembers(nil)) != int(succeeded) {
			t.Errorf("%d succeeded and %d failed, expected %d and %d", actualSucceeded, actualFailed, succeeded, failed)
		}
	}
	if sendEvent(watch.Added, "a", corev1.PodRunning) != watch.Added ||
		sendEvent(watch.Modified, "a", corev1.PodSucceeded) != watch.Deleted ||
		sendEvent(watch.Added, "b", corev1.PodSucceeded) != "" || sendEvent(watch.Added, "c", corev1.PodFailed) != "" {
		t.Error("the filter passed a finished pod or dropped a running one")
	}
	expectCounts(2, 1)
	f.beginList()
	sendEvent(watch.Added, "b", corev1.PodSucceeded)
	expectCounts(2, 1)
	sendEvent(watch.Bookmark, "", "")
	expectCounts(1, 0)
	sendEvent(watch.Deleted, "b", corev1.PodSucceeded)
	expectCounts(0, 0)
}
