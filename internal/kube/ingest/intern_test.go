package ingest

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
)

func newIndexedPod(i int) *corev1.Pod {
	return &corev1.Pod{
		Name: fmt.Sprint("pod-", i), Labels: map[string]string{"job": fmt.Sprint(i % 5)},
		Spec: corev1.PodSpec{
			NodeName: fmt.Sprint("node-", i), Hostname: fmt.Sprint("host-", i), NodeSelector: map[string]string{"pool": fmt.Sprint(i % 2)},
			Containers: []corev1.Container{{
				Image:     fmt.Sprint("trimmed-", i),
				Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse(fmt.Sprint(i % 3))}},
			}},
		},
	}
}

func TestInternedPodsEqualTrimmedPods(t *testing.T) {
	interner, pods := newPodInterner(), make([]*corev1.Pod, 60)
	for i := range pods {
		pods[i] = newIndexedPod(i)
		interner.internPod(pods[i])
		interner.internPod(pods[i/2]) // an informer may transform an object again
	}
	copies := map[*corev1.Container]bool{}
	for i, actual := range pods {
		expected := newIndexedPod(i)
		constraints.TrimPod(expected)
		if diff := cmp.Diff(expected, actual); diff != "" {
			t.Error(diff)
		}
		copies[&actual.Spec.Containers[0]] = true
	}
	if len(copies) != 6 {
		t.Errorf("got %d copies of 6 distinct specs, expected 6", len(copies))
	}
}
