package wellknown

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// uniqueAppIDSuffix marks an application ID that ResolveAppID completes with the pod's UID, which does
// not exist yet during admission.
const uniqueAppIDSuffix = "-uniqueautogen"

// Labels, and one annotation, that the JobSet controller sets on its pods.
const (
	JobSetName              = "jobset.sigs.k8s.io/jobset-name"
	JobSetUID               = "jobset.sigs.k8s.io/jobset-uid"
	JobSetRestartAttempt    = "jobset.sigs.k8s.io/restart-attempt"
	JobSetJobKey            = "jobset.sigs.k8s.io/job-key"
	JobSetExclusiveTopology = "alpha.jobset.sigs.k8s.io/exclusive-topology" // annotation
)

// ListAppIDCandidates returns the values of the labels and annotations that can specify a pod's
// application ID, highest precedence first. An absent value is "".
func ListAppIDCandidates(labels, annotations map[string]string) []string {
	return []string{labels[AppIDKey], annotations[AppIDKey], labels[LegacyAppIDLabel], labels[SparkAppIDLabel]}
}

// ListQueueCandidates is like ListAppIDCandidates, for the pod's queue.
func ListQueueCandidates(labels, annotations map[string]string) []string {
	return []string{labels[QueueKey], annotations[QueueKey], labels[LegacyQueueLabel]}
}

// GenerateAppID returns the application ID for a pod that has none. If unique is false, the pods
// of namespace share the ID. Otherwise ResolveAppID makes it unique to the pod. The ID is a valid
// label value for every valid namespace name.
func GenerateAppID(namespace string, unique bool) string {
	switch {
	case unique:
		return truncateString(namespace, 26) + uniqueAppIDSuffix
	case len(namespace) <= 52:
		return truncateString("yunikorn-"+namespace+"-autogen", validation.LabelValueMaxLength)
	}
	// Truncation alone could leave a trailing dash, or give two namespaces the same ID.
	return "yunikorn-" + truncateString(namespace, 45) + "-" + computeHexDigest(namespace, 8)
}

// IsGeneratedAppID reports whether id has a form that GenerateAppID returns for namespace.
func IsGeneratedAppID(id, namespace string) bool {
	return strings.HasSuffix(id, uniqueAppIDSuffix) || id == GenerateAppID(namespace, false)
}

// HasGangAnnotations reports whether annotations declare or join a gang through TaskGroupsAnnotation,
// TaskGroupNameAnnotation or MinMembersAnnotation.
func HasGangAnnotations(annotations map[string]string) bool {
	return annotations[TaskGroupsAnnotation] != "" || annotations[TaskGroupNameAnnotation] != "" || annotations[MinMembersAnnotation] != ""
}

// ResolveWorkload returns the name and UID of the pod's JobSet, its Deployment, or else its
// controller. For the first two the UID is synthetic. Both results are empty if the pod has none
// of these.
func ResolveWorkload(pod *metav1.ObjectMeta) (name string, uid types.UID) {
	if set := pod.Labels[JobSetName]; set != "" {
		return set, types.UID("JobSet/" + set + "/" + pod.Labels[JobSetUID])
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return "", ""
	}
	if hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; hash != "" && owner.Kind == "ReplicaSet" {
		deployment := strings.TrimSuffix(owner.Name, "-"+hash)
		return deployment, types.UID("Deployment/" + deployment)
	}
	return owner.Name, owner.UID
}

// ComputeAppIDWithoutOwner returns the application ID of the gang formed by the pods of user that
// request queue and have no controller. It is a valid label value.
func ComputeAppIDWithoutOwner(namespace, queue, user string) string {
	return truncateString(namespace, 41) + "-gang-" + computeHexDigest(namespace+"\x00"+strings.ToLower(queue)+"\x00"+user, 16)
}

// ComputeOwnerAppID returns the application ID of the gang formed by one owner's pods. It is a
// valid label value.
func ComputeOwnerAppID(namespace, ownerName string, ownerUID types.UID) string {
	name := truncateString(ownerName, 46)
	if name == "" || len(validation.IsValidLabelValue(name+"-0")) > 0 {
		name = "gang"
	}
	return name + "-" + computeHexDigest(namespace+"/"+string(ownerUID), 16)
}

// ResolveAppID replaces a trailing "-uniqueautogen" in id with "-" and podUID. Any other id is
// returned unchanged.
func ResolveAppID(id string, podUID types.UID) string {
	if base, ok := strings.CutSuffix(id, uniqueAppIDSuffix); ok {
		return base + "-" + string(podUID)
	}
	return id
}

func truncateString(s string, n int) string {
	return s[:min(len(s), n)]
}

func computeHexDigest(s string, digits int) string {
	sum := sha256.Sum256([]byte(s))
	return hex.EncodeToString(sum[:])[:digits]
}
