package constraints

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/klog/v2"
)

// releaseUnusedDevices deallocates pod's claims that are not reserved for another consumer. It is
// needed after a failed bind: the plugin removes only the reservedFor entry, and the ResourceClaim
// controller deallocates only the claims that it has unreserved itself.
func releaseUnusedDevices(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) {
	for i := range pod.Spec.ResourceClaims {
		name, _, _ := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i])
		if name == nil {
			continue
		}
		claims := client.ResourceV1().ResourceClaims(pod.Namespace)
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			claim, err := claims.Get(ctx, *name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			hasOtherConsumers := slices.ContainsFunc(
				claim.Status.ReservedFor,
				func(consumer resourcev1.ResourceClaimConsumerReference) bool { return consumer.UID != pod.UID },
			)
			if claim.Status.Allocation == nil || hasOtherConsumers || !slices.Contains(claim.Finalizers, resourcev1.Finalizer) {
				return nil
			}
			claim.Status = resourcev1.ResourceClaimStatus{}
			_, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
			return err
		})
		if err != nil && !apierrors.IsNotFound(err) && ctx.Err() == nil {
			klog.FromContext(ctx).Error(
				err, "Cannot release the devices of a pod that was not bound", "pod", klog.KObj(pod), "claim", *name,
			)
		}
	}
}
