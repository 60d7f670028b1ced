package dispatcher_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/dispatcher"
)

func TestExpiredPodGetsDeadlineAfterOutageWithoutDisruptionTarget(t *testing.T) {
	runWithFixture(t, 0, func(f *fixture) {
		pod := newPod("overdue", "1")
		pod.Status.StartTime = new(metav1.NewTime(time.Now().Add(-5 * time.Hour)))
		f.setResponseCode("overdue", http.StatusServiceUnavailable)
		f.Dispatch([]model.Decision{model.ExpirePod{Pod: f.addPod(pod), RunTimeLimit: 4 * time.Hour, Message: "The limit is 4h."}})
		time.Sleep(10 * time.Second)
		earlyEvents := f.countRequests("events", "")
		f.setResponseCode("overdue", http.StatusOK)
		time.Sleep(time.Hour)
		events, patches := f.countRequests("events", wellknown.ReasonRunTimeExceeded), f.countRequests("status", "")
		if earlyEvents != 0 || events != 1 || patches != 0 {
			t.Errorf("%d Events before the deadline was set, %d after it, and %d writes to the status", earlyEvents, events, patches)
		}
		if all, deadlines := f.countRequests("overdue", ""), f.countRequests("overdue", `"activeDeadlineSeconds":14400`); deadlines != all {
			t.Errorf("%d of %d requests set the deadline, expected all", deadlines, all)
		}
	})
}

func TestComputedDeadlineHasElapsedAndIsValidForUpdate(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		elapsedTime                        time.Duration
		existingDeadline, expectedDeadline int64
	}{
		"not started":             {expectedDeadline: 1},
		"started after the bind":  {elapsedTime: 3590500 * time.Millisecond, expectedDeadline: 3590},
		"limit lowered":           {elapsedTime: 9 * time.Hour, expectedDeadline: 3600},
		"kubelet clock ahead":     {elapsedTime: -time.Minute, expectedDeadline: 1},
		"lower deadline in spec":  {elapsedTime: time.Hour, existingDeadline: 60, expectedDeadline: 60},
		"higher deadline in spec": {elapsedTime: time.Hour, existingDeadline: 9000, expectedDeadline: 3600},
	} {
		pod := newPod("p", "1")
		if c.elapsedTime != 0 {
			pod.Status.StartTime = new(metav1.NewTime(now.Add(-c.elapsedTime)))
		}
		if c.existingDeadline != 0 {
			pod.Spec.ActiveDeadlineSeconds = &c.existingDeadline
		}
		if actual := dispatcher.ComputeDeadlineSeconds(pod, time.Hour, now); actual != c.expectedDeadline {
			t.Errorf("%s: activeDeadlineSeconds is %d, expected %d", name, actual, c.expectedDeadline)
		}
	}
}

func TestPodIsDeletedIfResourceQuotaDeniesDeadline(t *testing.T) {
	runWithFixture(t, 0, func(f *fixture) {
		f.selectStatusCode = func(recorded recordedRequest) int {
			if strings.Contains(recorded.body, "activeDeadlineSeconds") {
				return http.StatusForbidden
			}
			return http.StatusOK
		}
		f.Dispatch([]model.Decision{model.ExpirePod{Pod: f.addPod(newPod("overdue", "1")), RunTimeLimit: time.Hour, Message: "The limit is 1h."}})
		time.Sleep(time.Hour)
		deletions, events := f.countRequests("overdue", "DeleteOptions"), f.countRequests("events", wellknown.ReasonRunTimeExceeded)
		if deletions != 1 || events != 1 {
			t.Errorf("%d deletions and %d Events, expected 1 of each", deletions, events)
		}
	})
}

func TestExpirationIsNotRepeatedAfterRestart(t *testing.T) {
	runWithFixture(t, 0, func(f *fixture) {
		pod := newPod("overdue", "1")
		pod.Annotations, pod.Spec.ActiveDeadlineSeconds = map[string]string{wellknown.ExpiredAnnotation: "The limit is 1h."}, new(int64(3599))
		pod.Status.StartTime = new(metav1.NewTime(time.Now().Add(-time.Hour)))
		f.Dispatch([]model.Decision{model.ExpirePod{Pod: f.addPod(pod), RunTimeLimit: time.Hour, Message: "The limit is 1h."}})
		time.Sleep(time.Hour)
		if requests := f.countRequests("overdue", "") + f.countRequests("events", ""); requests != 0 {
			t.Errorf("%d requests, expected none", requests)
		}
	})
}

func TestBindStoresBackfillTimeLimit(t *testing.T) {
	runWithFixture(t, 0, func(f *fixture) {
		copied := newPod("copied", "1")
		copied.Annotations = map[string]string{wellknown.BackfillTimeLimitAnnotation: "1m0s"}
		f.bindPods(1)
		f.Dispatch([]model.Decision{
			model.BindPod{Pod: f.addPod(newPod("backfilled", "1")), Node: "node", BackfillTimeLimit: 90 * time.Minute},
			model.BindPod{Pod: f.addPod(copied), Node: "node"},
		})
		time.Sleep(time.Second)
		total := f.countRequests("binding", wellknown.BackfillTimeLimitAnnotation)
		backfillCount, staleCount := f.countRequests("binding", "1h30m0s"), f.countRequests("binding", "1m0s")
		if total != 2 || backfillCount != 1 || staleCount != 0 {
			t.Errorf("%d binds write the annotation, %d with the limit and %d with a copied value; expected 2, 1 and 0",
				total, backfillCount, staleCount)
		}
	})
}
