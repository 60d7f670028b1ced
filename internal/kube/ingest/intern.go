package ingest

import (
	"crypto/sha256"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"

	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
)

// podInterner lets the pods of a job, and the versions of a pod, share one copy of
// their spec and labels. It is safe for concurrent use.
type podInterner struct{ specs, labels *lru.Cache }

func newPodInterner() podInterner {
	const cacheSize = 1024
	return podInterner{lru.New(cacheSize), lru.New(cacheSize)}
}

// internPod trims pod, and replaces its spec and labels with equal cached copies.
func (interner podInterner) internPod(pod *corev1.Pod) {
	constraints.TrimPod(pod)
	spec := pod.Spec
	node, host := spec.NodeName, spec.Hostname
	spec.NodeName, spec.Hostname = "", ""
	pod.Spec = *internValue(interner.specs, &spec)
	pod.Spec.NodeName, pod.Spec.Hostname = node, host
	pod.Labels = internValue(interner.labels, &metav1.LabelSelector{MatchLabels: pod.Labels}).MatchLabels
}

func internValue[T interface{ Marshal() ([]byte, error) }](interned *lru.Cache, value T) T {
	data, err := value.Marshal()
	if err != nil {
		return value
	}
	key := sha256.Sum256(data)
	if first, ok := interned.Get(key); ok {
		return first.(T)
	}
	interned.Add(key, value)
	return value
}
