package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
)

// warnFunc records a Warning Event for the pod that is being translated.
type warnFunc func(reason, action, message string)

func (t *Translator) findExternalGroup(pod *corev1.Pod) (wellknown.ExternalGroup, bool) {
	return wellknown.FindExternalGroup(&pod.ObjectMeta, pod.Spec.SchedulingGroup, t.gangSources)
}

// readGangSpec sets the gang and task group in the input of a new pod.
func (t *Translator) readGangSpec(input *model.Pod, pod *corev1.Pod, lookups Lookups, warn warnFunc) {
	s := &input.Submission
	group, isExternal := t.findExternalGroup(pod)
	switch {
	case t.gangReader == nil:
		_, isGrouped := wellknown.FindExternalGroup(&pod.ObjectMeta, pod.Spec.SchedulingGroup, wellknown.ListGangSources())
		if isGrouped || wellknown.HasGangAnnotations(pod.Annotations) {
			warn(reasonAnnotationIgnored, reasonScheduling, "Scheduling without a gang, because service.disableGangScheduling is set.")
		}
		return
	case isExternal && group.Source.HasPodGroup():
		input.TaskGroup = gangspec.ResolveTaskGroup(pod, group.Source)
		t.applyPodGroup(input, pod, group, lookups, warn)
	case isExternal:
		s.Gang, input.TaskGroup = t.gangReader.ReadPodMetadata(pod, group), gangspec.ResolveTaskGroup(pod, group.Source)
	case wellknown.HasGangAnnotations(pod.Annotations):
		s.Gang, input.TaskGroup = t.gangReader.ReadAnnotations(pod)
	case cmp.Or(pod.Annotations[wellknown.RequiredTopologyAnnotation], pod.Annotations[wellknown.PreferredTopologyAnnotation]) != "":
		warn(reasonAnnotationIgnored, reasonScheduling,
			fmt.Sprintf("Ignoring the pod's topology, which only a gang can have: add annotation %s.", wellknown.MinMembersAnnotation))
	}
	switch {
	case s.Gang != nil && s.Gang.InvalidReason != "":
		warn("GangScheduling", "TaskGroupsError", fmt.Sprintf("The gang is invalid: %s.", s.Gang.InvalidReason))
	case s.Gang != nil || s.GangLookupError != "":
		for _, ignored := range t.gangReader.ListIgnoredAnnotations(pod.Annotations) {
			warn(reasonAnnotationIgnored, reasonScheduling, "Ignoring "+ignored+".")
		}
	}
}

// refreshGangSpec applies the current PodGroup to a pod that has been translated before. It
// returns events only if the gang's version or the lookup error has changed.
func (t *Translator) refreshGangSpec(input *model.Pod, pod *corev1.Pod, lookups Lookups) (events []model.RecordEvent) {
	// A bound pod stays in its application, even if it now references another group.
	if group, ok := t.findExternalGroup(pod); ok && group.Source.HasPodGroup() && group.AppID() == input.Submission.App {
		previous := input.Submission
		t.applyPodGroup(input, pod, group, lookups, func(reason, action, message string) {
			events = append(events, model.RecordEvent{Pod: input.PodRef, IsWarning: true, Reason: reason, Action: action, Message: message})
		})
		if input.Node != "" {
			input.Submission.Queue = previous.Queue
		}
		isSameVersion := readGangVersion(previous.Gang) == readGangVersion(input.Submission.Gang)
		if isSameVersion && previous.GangLookupError == input.Submission.GangLookupError {
			return nil
		}
	}
	return events
}

func readGangVersion(g *model.Gang) string {
	if g == nil {
		return ""
	}
	return g.Version
}

// applyPodGroup updates the gang, queue and GangLookupError of input.Submission from the pod's
// PodGroup.
func (t *Translator) applyPodGroup(input *model.Pod, pod *corev1.Pod, group wellknown.ExternalGroup, lookups Lookups, warn warnFunc) {
	s := &input.Submission
	var next *model.Gang
	switch object, err := lookups.PodGroup(group); {
	case err == nil:
		next = t.gangReader.ReadPodGroup(pod, object)
		requestedQueue := cmp.Or(wellknown.ListQueueCandidates(pod.Labels, pod.Annotations)...)
		s.Queue = cmp.Or(requestedQueue, object.Queue)
		if len(object.IgnoredFields) > 0 {
			warn(reasonAnnotationIgnored, reasonScheduling,
				fmt.Sprintf("Ignoring %s of %s, which Narwhal does not support.", strings.Join(object.IgnoredFields, " and "), group))
		}
	case errors.Is(err, podgroup.ErrNotServed):
		warn(reasonAnnotationIgnored, reasonScheduling,
			fmt.Sprintf("Scheduling without a gang, because the pod names %s and %v.", group, err))
	case input.Node != "": // a bound pod keeps its previous gang
		s.GangLookupError = ""
		return
	case errors.Is(err, podgroup.ErrNotFound):
		s.Gang = nil
		s.GangLookupError = fmt.Sprintf("The pod waits for its %s, which does not exist in namespace %s.", group, group.Namespace)
		return
	default:
		s.Gang, s.GangLookupError = nil, fmt.Sprintf("The pod waits for its %s, which cannot be read: %v.", group, err)
		return
	}
	s.Gang, s.GangLookupError = next, ""
}

// resolveOwner returns the name and UID of the pod's workload. Each restart attempt of a JobSet
// gets a different UID, because a restart also reruns the Jobs that have succeeded.
func resolveOwner(pod *corev1.Pod) (name string, owner model.UID) {
	name, uid := wellknown.ResolveWorkload(&pod.ObjectMeta)
	if attempt := pod.Labels[wellknown.JobSetRestartAttempt]; attempt != "" && uid != "" {
		return name, model.UID(string(uid) + "/" + attempt)
	}
	return name, model.UID(uid)
}

// readControllerInfo sets Controller and Subgroup in the input of a gang member.
func readControllerInfo(input *model.Pod, pod *corev1.Pod) {
	name, instanceID := wellknown.ResolveController(&pod.ObjectMeta)
	input.Controller = model.ControllerRef{Name: internString(name), InstanceID: internString(instanceID)}
	input.Subgroup = wellknown.FindSubgroup(&pod.ObjectMeta)
	if input.IsPlaceholder {
		input.Subgroup = pod.Annotations[wellknown.PlaceholderSubgroup]
	}
}

// listSharedClaims returns the claims that a gang member references by name and is charged for.
func listSharedClaims(pod *corev1.Pod, lookups Lookups) (claims []model.Claim) {
	for _, ref := range pod.Spec.ResourceClaims {
		if ref.ResourceClaimName == nil ||
			slices.ContainsFunc(claims, func(c model.Claim) bool { return c.Name == *ref.ResourceClaimName }) {
			continue
		}
		if claim, charged := lookups.DeviceClaim(pod.Namespace, *ref.ResourceClaimName); claim != nil && !charged {
			claims = append(claims, model.Claim{Name: claim.Name, Devices: lookups.DeviceCharge(claim)})
		}
	}
	return claims
}

// countPlaceholderDevices returns the devices that a placeholder reserves: those that its template
// pod claims through ResourceClaimTemplates. Claims referenced by name are excluded, because the
// missing member shares them.
func countPlaceholderDevices(placeholder *corev1.Pod, previous *model.Pod, lookups Lookups) (devices resource.List) {
	if previous != nil && previous.Devices != nil {
		return previous.Devices // the template pod may have been deleted
	}
	member := lookups.Pod(placeholder.Namespace, placeholder.Annotations[wellknown.PlaceholderTemplatePod])
	if member == nil {
		return nil
	}
	for i := range member.Spec.ResourceClaims {
		name, isFromTemplate, _ := resourceclaim.Name(member, &member.Spec.ResourceClaims[i]) // name is nil on error
		if name == nil || !isFromTemplate {
			continue
		}
		if claim, _ := lookups.DeviceClaim(member.Namespace, *name); claim != nil {
			devices = addDevices(devices, lookups.DeviceCharge(claim))
		}
	}
	return devices
}
