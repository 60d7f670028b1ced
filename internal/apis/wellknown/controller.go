package wellknown

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// raySubmitterGroup is the task group of the pod that submits a RayJob to its cluster.
const raySubmitterGroup = "submittergroup"

// FindRayJobName returns the name of the RayJob whose gang contains pod, or "". Pods do not
// reference the RayJob, so the name is derived from their controller: KubeRay names the
// submitter's Job after the RayJob, and the RayCluster after the RayJob with a random suffix.
func FindRayJobName(pod *metav1.ObjectMeta) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case owner == nil:
	case owner.Kind == "Job" && pod.Annotations[TaskGroupNameAnnotation] == raySubmitterGroup:
		return owner.Name
	case owner.Kind == "RayCluster":
		job := owner.Name[:max(strings.LastIndexByte(owner.Name, '-'), 0)]
		hasSubmitterGroup := strings.Contains(pod.Annotations[TaskGroupsAnnotation], `"`+raySubmitterGroup+`"`)
		if hasSubmitterGroup || pod.Annotations[VolcanoGroup] == "ray-"+job+"-pg" {
			return job
		}
	}
	return ""
}

// ResolveController returns the name of the pod's controller, and an instanceID that distinguishes
// it from earlier and later controllers with that name. Each restart of a JobSet is a new
// instance. So is each new leader of a LeaderWorkerSet group, for the workers that reference it,
// because they are deleted with their leader.
func ResolveController(pod *metav1.ObjectMeta) (name, instanceID string) {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case owner == nil:
		return "", ""
	case pod.Labels[JobSetName] != "":
		return "JobSet/" + pod.Labels[JobSetName], pod.Labels[JobSetUID] + "/" + pod.Labels[JobSetRestartAttempt]
	case pod.Labels[LWSName] != "" && pod.Labels[LWSWorkerIndex] == "0":
		return "Leader/" + pod.Name, ""
	case pod.Labels[LWSName] != "" && pod.Annotations[LWSLeaderName] != "":
		return "Leader/" + pod.Annotations[LWSLeaderName], string(owner.UID)
	case owner.Kind == "RayCluster" && FindRayJobName(pod) != "":
		return "RayJob/" + FindRayJobName(pod), string(owner.UID)
	}
	return owner.Kind + "/" + owner.Name, string(owner.UID)
}

// FindSubgroup returns the name of the pod's subgroup, or "". A subgroup is a part of a gang whose
// pods must share a topology domain that no other subgroup may use.
func FindSubgroup(pod *metav1.ObjectMeta) string {
	if pod.Annotations[JobSetExclusiveTopology] == "" {
		return ""
	}
	return pod.Labels[JobSetJobKey]
}
