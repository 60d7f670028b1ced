package cli

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/narwhal-scheduler/narwhal/internal/kube/annotationlint"
)

// maxOwnerDepth is the number of owner references to follow from a pod. It suffices to reach a
// CronJob or a JobSet, and bounds the traversal if the references form a cycle.
const maxOwnerDepth = 3

// findIneffectiveAnnotations returns lint warnings for pod and for those of its owners that the user
// may read. If resolver is nil, it creates one, which repeats API discovery.
func (o *sharedOptions) findIneffectiveAnnotations(ctx context.Context, pod *corev1.Pod, resolver *ownerResolver) []string {
	podMeta := annotationlint.Metadata{Labels: pod.Labels, Annotations: pod.Annotations}
	warnings, ref := annotationlint.LintPod(podMeta), metav1.GetControllerOf(pod)
	if resolver == nil {
		config, _ := o.loadRESTConfig() // cannot fail: pod was read with the same configuration
		var err error
		resolver, err = newOwnerResolver(config, pod.Namespace)
		if err != nil {
			return warnings
		}
	}
	var ownerWarnings []string
	for i := 0; i < maxOwnerDepth && ref != nil; i++ {
		kind, err := resolver.restMapper.RESTMapping(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
		if err != nil {
			break
		}
		owner, err := resolver.newResourceClient(kind).Get(ctx, ref.Name, metav1.GetOptions{})
		if err != nil {
			break
		}
		// Controllers copy annotations to the objects that they create. Keep only the warnings for
		// the topmost owner that has any, which is the object that the user wrote.
		ownerMeta := annotationlint.Metadata{Labels: owner.GetLabels(), Annotations: owner.GetAnnotations()}
		if found := annotationlint.LintOwner(ref.Kind+" "+ref.Name, ownerMeta, podMeta); len(found) > 0 {
			ownerWarnings = found
		}
		ref = metav1.GetControllerOf(owner)
	}
	return slices.Concat(warnings, ownerWarnings)
}
