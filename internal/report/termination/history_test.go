package termination_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/termination"
)

func terminatePod(h *termination.History, name string, kind model.ChangeKind, finalState corev1.Pod, decisions ...model.Decision) {
	finalState.UID = types.UID(name)
	h.RecordEnginePass(time.Now(), decisions, nil)
	h.RecordFinalState(&finalState)
	h.RecordEnginePass(time.Now(), nil, []model.Change{{Kind: kind, App: "job", Node: "n", Pod: &model.Pod{PodRef: newPodRef(name)}}})
}

func newPodRef(name string) model.PodRef { return model.PodRef{UID: model.UID(name), Name: name} }

func newPodInPhase(phase corev1.PodPhase, reason string) corev1.Pod {
	return corev1.Pod{Status: corev1.PodStatus{Phase: phase, Reason: reason}}
}

func TestOutcomeMatchesTerminationCause(t *testing.T) {
	deleted, drained := newPodInPhase(corev1.PodFailed, ""), newPodInPhase(corev1.PodFailed, "")
	deleted.DeletionTimestamp = &metav1.Time{}
	drained.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Message: "drained"}}
	evict, expire := model.EvictPod{Pod: newPodRef("p"), Message: "for q"}, model.ExpirePod{Pod: newPodRef("p"), Message: "after 1h"}
	for _, c := range []struct {
		expected   string
		kind       model.ChangeKind
		finalState corev1.Pod
		decisions  []model.Decision
	}{
		{"Succeeded ", model.PodReleased, newPodInPhase(corev1.PodSucceeded, ""), nil},
		{"Failed ", model.PodReleased, newPodInPhase(corev1.PodFailed, ""), nil},
		{"Deleted ", model.PodReleased, deleted, nil},
		{"Ended ", model.PodReleased, newPodInPhase(corev1.PodRunning, ""), nil},
		{"Evicted drained", model.PodReleased, drained, nil},
		{"Evicted for q", model.PodPreempted, deleted, []model.Decision{evict}},
		// The API server rejected this eviction.
		{"Succeeded ", model.PodReleased, newPodInPhase(corev1.PodSucceeded, ""), []model.Decision{evict}},
		{"Expired after 1h", model.PodExpired, deleted, []model.Decision{expire}},
		{"Expired DeadlineExceeded", model.PodReleased, newPodInPhase(corev1.PodFailed, "DeadlineExceeded"), nil},
		{"Lost Its node n left the cluster.", model.PodNodeRemoved, deleted, nil},
	} {
		h := termination.New()
		terminatePod(h, "p", c.kind, c.finalState, c.decisions...)
		if pod := h.FindPod("", "p"); pod == nil || fmt.Sprint(pod.Outcome, " ", pod.Message) != c.expected {
			t.Errorf("got %+v, expected %s", pod, c.expected)
		}
	}
}

func TestHistoryIsBoundedPerOutcome(t *testing.T) {
	h := termination.New()
	terminatePod(h, "victim", model.PodPreempted, corev1.Pod{}, model.EvictPod{Pod: newPodRef("victim")})
	for i := range 2 * termination.MaxPodsPerOutcome {
		terminatePod(h, fmt.Sprint(i), model.PodReleased, newPodInPhase(corev1.PodSucceeded, ""))
	}
	retainedCount := len(h.FilterPods(func(*termination.Pod) bool { return true }))
	if retainedCount != termination.MaxPodsPerOutcome+1 || h.FindPod("", "victim") == nil {
		t.Errorf("%d pods are retained, expected MaxPodsPerOutcome and the victim", retainedCount)
	}
	counts := h.CountOutcomes(&model.AppView{ID: "job"})
	if counts.ByOutcome[apiv1.OutcomeSucceeded] != 2*termination.MaxPodsPerOutcome || counts.IsUnsuccessful {
		t.Errorf("got %+v, expected 2*MaxPodsPerOutcome succeeded pods and Unsuccessful false", counts)
	}
}
