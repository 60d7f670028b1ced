package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/input"
)

// admissionError reports that the API server rejects a workload or its pods.
type admissionError struct {
	workload *input.Workload
	cause    error
}

func (e *admissionError) Error() string {
	return fmt.Sprintf("the API server would refuse %s or its pods: %v", e.workload, e.cause)
}

// dryRunAdmission creates one pod of each workload in file with a server-side dry run, and makes
// the admitted pod the workload's template. This adds the fields that admission sets and
// scheduling depends on: the scheduler name, the identity annotation, the priority and the
// namespace's defaults. It returns notes for the user, and does nothing if only --server is set.
func (o *sharedOptions) dryRunAdmission(ctx context.Context, file *input.File) (notes []string, _ error) {
	kubeClient, err := o.newKubeClient()
	if kubeClient == nil {
		return nil, err
	}
	for _, w := range file.Workloads {
		if err := dryRunCreateWorkload(ctx, kubeClient, w); apierrors.IsInvalid(err) {
			return nil, &admissionError{w, err}
		}
		if setCollectionPath(kubeClient.RESTClient().Get(), w).Name(w.Object.GetName()).Do(ctx).Error() == nil {
			notes = append(notes, fmt.Sprintf("%s exists already. Its pods are tried as new ones, beside those that it has.", w))
		}
		pod, err := dryRunCreatePod(ctx, kubeClient, w)
		switch {
		case err == nil:
			w.SetPodTemplate(pod)
		case apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
			return nil, &admissionError{w, err}
		case !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err):
			return nil, fmt.Errorf("cannot take %s through admission: %w", w, err)
		case dependsOnFileObjects(w, file) || !canCreatePods(ctx, kubeClient, w.Namespace()):
			notes = append(notes, fmt.Sprintf("%s was not taken through admission: %v.", w, err))
			setIdentityAnnotation(ctx, kubeClient, w)
		default:
			return nil, &admissionError{w, err}
		}
	}
	return notes, nil
}

// dryRunCreateWorkload creates the workload object with a server-side dry run.
func dryRunCreateWorkload(ctx context.Context, kubeClient *kubernetes.Clientset, w *input.Workload) error {
	body, err := json.Marshal(w.Object)
	if err != nil {
		return err
	}
	return setCollectionPath(kubeClient.RESTClient().Post(), w).
		Param("dryRun", metav1.DryRunAll).
		SetHeader("Content-Type", runtime.ContentTypeJSON).
		Body(body).Do(ctx).Error()
}

func setCollectionPath(request *rest.Request, w *input.Workload) *rest.Request {
	// setCollectionPath sets the path of request to the collection of w's kind in w's namespace.
	resource, _ := meta.UnsafeGuessKindToResource(w.Kind) // the guess is correct for all supported workload kinds
	root := "apis"
	if resource.Group == corev1.GroupName {
		root = "api"
	}
	return request.AbsPath(root, resource.Group, resource.Version).Namespace(w.Namespace()).Resource(resource.Resource)
}

func dryRunCreatePod(ctx context.Context, kubeClient *kubernetes.Clientset, w *input.Workload) (*corev1.Pod, error) {
	pod := w.NewPod()
	pod.Name, pod.GenerateName = "", strings.TrimSuffix(w.Name(), "-")+"-" // a pod named w.Name() may already exist
	if _, ok := w.Object.(*appsv1.DaemonSet); ok {
		pod.OwnerReferences = nil // admission accepts this reference only from the DaemonSet controller
	}
	if set, ok := w.Object.(*appsv1.StatefulSet); ok {
		// The StatefulSet controller adds these volumes. Without them, the pod's volume mounts are
		// invalid.
		for _, claim := range set.Spec.VolumeClaimTemplates {
			pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim.Name,
				Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: claim.Spec}}})
		}
	}
	return kubeClient.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// setIdentityAnnotation records the current user as the creator of w's pods, as the admission
// controller would. If the user lookup fails, the annotation stays unset, and the scheduler's plan
// notes that the creator is unknown.
func setIdentityAnnotation(ctx context.Context, kubeClient *kubernetes.Clientset, w *input.Workload) {
	review, err := kubeClient.AuthenticationV1().SelfSubjectReviews().Create(
		ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{},
	)
	if err != nil || metav1.HasAnnotation(*w.Meta, wellknown.UserInfoAnnotation) {
		return
	}
	identity, _ := json.Marshal(struct { // marshaling strings cannot fail
		User   string   `json:"user"`
		Groups []string `json:"groups"`
	}{review.Status.UserInfo.Username, review.Status.UserInfo.Groups})
	metav1.SetMetaDataAnnotation(w.Meta, wellknown.UserInfoAnnotation, string(identity))
}

// dependsOnFileObjects reports whether admission of w's pods requires an object that file defines,
// and that therefore may not exist in the cluster yet.
func dependsOnFileObjects(w *input.Workload, file *input.File) bool {
	return file.ContainsObject("Namespace", w.Namespace()) || file.ContainsObject("ServiceAccount", w.Spec.ServiceAccountName) ||
		file.ContainsObject("PriorityClass", w.Spec.PriorityClassName) ||
		file.ContainsObject("RuntimeClass", ptr.Deref(w.Spec.RuntimeClassName, ""))
}

// canCreatePods reports whether the user may create pods in namespace. Many users may create Jobs
// but not pods.
func canCreatePods(ctx context.Context, kubeClient *kubernetes.Clientset, namespace string) bool {
	review, err := kubeClient.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: "create", Resource: "pods"},
		},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed
}
