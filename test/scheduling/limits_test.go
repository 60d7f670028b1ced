package scheduling

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

const fourCoreQueues = "{name: a, resources: {max: {vcore: 4}}}"

func (f *fixture) resizePod(name, cpu string) {
	patch := fmt.Sprintf(`{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":%q}}}]}}`, cpu)
	must(f.podClient.Patch(f.Context(), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, "resize"))
}

// newCheckedCPUPredicate returns a predicate for a bound, non-terminating pod whose spec and binding record
// both request cpu.
func newCheckedCPUPredicate(cpu string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool {
		record := wellknown.ReadBinding(pod)
		return record != nil && string(record.Resources) == fmt.Sprintf(`{"main":{"requests":{"cpu":%q}}}`, cpu) &&
			pod.Spec.Containers[0].Resources.Requests.Cpu().String() == cpu && pod.DeletionTimestamp == nil
	}
}

func TestResizeAboveQueueMaximumIsReverted(t *testing.T) {
	f := newFixture(t, fourCoreQueues, "16").startScheduler()
	f.createPod("growing", "", "1")
	f.waitForPod("growing", newCheckedCPUPredicate("1"))
	f.resizePod("growing", "3")
	f.waitForPod("growing", newCheckedCPUPredicate("3"))

	f.resizePod("growing", "12")
	f.waitForEvent("growing", "Warning LimitExceeded", "Queue root.a has too little cpu quota: 3 used, 9 requested, maximum 4.")
	f.waitForPod("growing", newCheckedCPUPredicate("3"))

	f.stopScheduler()
	f.resizePod("growing", "8")
	f.startScheduler().waitForPod("growing", newCheckedCPUPredicate("3"))
}

func TestPodCreatedWithNodeNameAboveQueueMaximumIsDeletedAfterOutage(t *testing.T) {
	const selfBound = "spec: {nodeName: node-0}"
	f := newFixture(t, fourCoreQueues, "16").startScheduler()
	f.createPod("within", "", "3", selfBound)
	f.waitForPod("within", newCheckedCPUPredicate("3"))

	f.stopScheduler()
	f.createPod("over", "", "2", selfBound, "spec: {terminationGracePeriodSeconds: 360000}")
	// Simulate a pod that was bound by an earlier scheduler, which wrote no binding record.
	f.createPod("predecessor", "", "2")
	binding := &corev1.Binding{Name: "predecessor", Target: corev1.ObjectReference{Kind: "Node", Name: "node-0"}}
	f.requireNoError(f.podClient.Bind(t.Context(), binding, metav1.CreateOptions{}))

	f.startScheduler().waitForEvent("over", "Warning LimitExceeded", "Queue root.a has too little cpu quota: 5 used, 2 requested, maximum 4.")
	f.waitForPod("over", func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil && *pod.DeletionGracePeriodSeconds <= 5
	})
	f.waitForPod("within", newCheckedCPUPredicate("3"))
	f.waitForPod("predecessor", newCheckedCPUPredicate("2"))
}
