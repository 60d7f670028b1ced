package scheduling

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func TestVictimGetsBoundedGracePeriodAndSeesOnlyPreemptorQueue(t *testing.T) {
	const message = "Preempted by a pod of queue root.paid, which reclaims guaranteed resources."
	const queues = "{name: a}, {name: paid, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1ms}}"
	f := newFixture(t, queues, "2").startScheduler()
	victims := []string{"running", "terminating"}
	for _, name := range victims {
		f.createPod(name, "", "1", "spec: {terminationGracePeriodSeconds: 31536000}")
		f.waitForPod(name, isBound)
	}
	f.requireNoError(f.podClient.Delete(t.Context(), "terminating", metav1.DeleteOptions{}))
	f.createPod("secret", "root.paid", "2")
	for _, name := range victims {
		pod := f.waitForPod(name, func(pod *corev1.Pod) bool { return ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 600 })
		if actual := findCondition(pod, corev1.DisruptionTarget).Message; actual != message {
			t.Errorf("the condition of pod %s has the message %q, expected %q", name, actual, message)
		}
		f.waitForEvent(name, "Normal Informational", message)
		if events := strings.Join(f.listEvents(name), "\n"); strings.Contains(events, "secret") {
			t.Errorf("the Events of pod %s name the preemptor:\n%s", name, events)
		}
	}
}
