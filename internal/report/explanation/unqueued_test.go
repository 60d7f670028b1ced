package explanation_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/report/explanation"
)

func TestEvictedPodExplanationNamesPreemptor(t *testing.T) {
	const message = "Preempted by pod ml/preemptor"
	for _, phase := range []corev1.PodPhase{corev1.PodRunning, corev1.PodFailed, corev1.PodSucceeded} {
		result := explanation.ExplainUnqueuedPod(&corev1.Pod{
			DeletionTimestamp: &metav1.Time{}, Spec: corev1.PodSpec{NodeName: "n"},
			Status: corev1.PodStatus{
				Phase: phase,
				Conditions: []corev1.PodCondition{
					{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Message: message},
				},
			},
		}, time.Now())
		if result == nil || !result.Pod.IsEvicted || !strings.Contains(result.Summary, message) {
			t.Errorf("%s: %+v", phase, result)
		}
	}
}
