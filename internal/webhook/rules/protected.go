package rules

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
)

// BindAnnotations are the annotations that the scheduler sets when it binds a pod.
var BindAnnotations = []string{wellknown.BindingAnnotation, wellknown.BackfillTimeLimitAnnotation, wellknown.OriginatorUIDAnnotation}

// DaemonSetControllers are the usernames of the Kubernetes DaemonSet controller. They are accepted
// in addition to systemUsers, so that no setting can block a network plugin's pods.
var DaemonSetControllers = []string{
	serviceaccount.MakeUsername(metav1.NamespaceSystem, "daemon-set-controller"), user.KubeControllerManager,
}

// NodeUserPrefix is the prefix of a kubelet's username.
const NodeUserPrefix = "system:node:"

// The denial messages for protected metadata.
const (
	DaemonSetReferenceMessage = "only the DaemonSet controller may set an owner reference to a DaemonSet: " +
		"remove it from ownerReferences, or have the requester listed in admissionController.accessControl.systemUsers"
	MirrorPodMessage   = "only a kubelet may set annotation " + corev1.MirrorPodAnnotationKey + ": remove it"
	PlaceholderMessage = "only the scheduler decides whether a pod is a placeholder: do not add, change or remove annotations " +
		wellknown.PlaceholderAnnotation +
		" and " + wellknown.LegacyPlaceholderAnnotation + "; to use the label " + wellknown.LegacyPlaceholderLabel + `, set the first to "false"`
)

// FormatBindAnnotationMessage returns the denial message for a change to key, one of
// BindAnnotations.
func FormatBindAnnotationMessage(key string) string {
	return fmt.Sprintf("only the scheduler may add, change or remove annotation %s: keep its value, or create a new pod", key)
}

// FormatSchedulerUserPrefix returns the prefix of the usernames that count as the
// scheduler: those of the ServiceAccounts in installNamespace.
func FormatSchedulerUserPrefix(installNamespace string) string {
	return serviceaccount.MakeUsername(installNamespace, "")
}

// isFromScheduler reports whether the requester is a ServiceAccount in the install namespace or a
// member of system:masters, which a scheduler outside the cluster may run as.
func (a admissionContext) isFromScheduler() bool {
	return strings.HasPrefix(a.UserInfo.Username, FormatSchedulerUserPrefix(a.installNamespace)) ||
		slices.Contains(a.UserInfo.Groups, user.SystemPrivilegedGroup)
}

// checkProtectedMetadata denies pod metadata that exempts the pod from limits or determines how
// its resources are charged, unless the requester is the component that owns that metadata.
func (a admissionContext) checkProtectedMetadata() Result {
	if a.kind() != podKind || !a.isSubjectToIdentityRules(a.Object) {
		return Result{}
	}
	previous, current := a.OldObject.metadata(), a.Object.metadata()
	isUpdate := a.Operation == admissionv1.Update
	// BindAnnotations are allowed on a new pod, where they are copies, as from kubectl debug
	// --copy-to.
	if isUpdate && !a.isFromScheduler() {
		for _, key := range BindAnnotations {
			if previous.Annotations[key] != current.Annotations[key] {
				return DenyRequest(ReasonProtectedMetadata, "%s", FormatBindAnnotationMessage(key))
			}
		}
	}
	if a.settings.BypassesAuth {
		return Result{}
	}
	username := a.UserInfo.Username
	isController := a.settings.SystemUsers.Match(username) || slices.Contains(DaemonSetControllers, username)
	if uid := findDaemonSetUID(current); uid != "" && uid != findDaemonSetUID(previous) && !isController {
		return DenyRequest(ReasonProtectedMetadata, DaemonSetReferenceMessage)
	}
	// The API server denies any change to this annotation in an update.
	_, isMirror := current.Annotations[corev1.MirrorPodAnnotationKey]
	isNode := strings.HasPrefix(username, NodeUserPrefix) || slices.Contains(a.UserInfo.Groups, user.NodesGroup)
	if isMirror && !isUpdate && !isNode {
		return DenyRequest(ReasonProtectedMetadata, MirrorPodMessage)
	}
	if !isUpdate {
		current.Labels = nil // overridePlaceholderLabel handles the label
	}
	if isPlaceholder(current) != isPlaceholder(previous) && !a.isFromScheduler() {
		return DenyRequest(ReasonProtectedMetadata, PlaceholderMessage)
	}
	return Result{}
}

// overridePlaceholderLabel sets the Placeholder annotation to "false" on a new pod whose legacy
// label would make it a placeholder. The pod is not denied, because the label has no prefix and a
// workload may use it for another purpose.
func (a admissionContext) overridePlaceholderLabel(editor *metadataEditor) {
	if !isPlaceholder(a.Object.metadata()) || !a.isSubjectToIdentityRules(a.Object) {
		return
	}
	if !a.settings.BypassesAuth && !a.isFromScheduler() {
		editor.annotations.setValue(wellknown.PlaceholderAnnotation, "false")
	}
}

func isPlaceholder(pod metadata) bool {
	return gangspec.IsPlaceholder(&corev1.Pod{Labels: pod.Labels, Annotations: pod.Annotations})
}

// findDaemonSetUID returns the UID of the pod's first owner that is a DaemonSet, or else "".
func findDaemonSetUID(pod metadata) types.UID {
	for _, ref := range pod.OwnerReferences {
		if ref.APIVersion == "apps/v1" && ref.Kind == "DaemonSet" {
			return ref.UID
		}
	}
	return ""
}
