package gangspec

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// IsPlaceholder reports whether a pod is marked as a placeholder.
func IsPlaceholder(pod *corev1.Pod) bool {
	markers := [...]string{
		pod.Annotations[wellknown.PlaceholderAnnotation],
		pod.Annotations[wellknown.LegacyPlaceholderAnnotation],
		pod.Labels[wellknown.LegacyPlaceholderLabel],
	}
	for _, marker := range markers {
		if marker == "" {
			continue
		}
		if isPlaceholder, err := strconv.ParseBool(marker); err == nil {
			return isPlaceholder
		}
	}
	return false
}

// BuildPlaceholder builds the pod that decision describes. The pod satisfies the restricted Pod
// Security level if its template pod does. findPod returns nil for a deleted pod. The result
// shares maps and slices with other pods, and the caller must not modify them.
func (r *Reader) BuildPlaceholder(
	decision model.CreatePlaceholder, findPod func(model.PodRef) *corev1.Pod, settings config.ServiceSettings,
) (*corev1.Pod, error) {
	g, err := r.findTaskGroup(decision)
	if err != nil {
		return nil, err
	}
	pod := &corev1.Pod{
		ObjectMeta: buildPlaceholderMeta(decision, g.rawTaskGroup),
		Spec: corev1.PodSpec{
			SchedulerName:                 wellknown.SchedulerName,
			RestartPolicy:                 corev1.RestartPolicyNever,
			TerminationGracePeriodSeconds: new(int64(0)),
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			NodeSelector:                  g.rawTaskGroup.NodeSelector,
			Tolerations:                   g.rawTaskGroup.Tolerations,
			Affinity:                      g.rawTaskGroup.Affinity,
			TopologySpreadConstraints:     g.rawTaskGroup.TopologySpreadConstraints,
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				RunAsUser:      pointerIfNonZero(settings.PlaceholderRunAsUser),
				RunAsGroup:     pointerIfNonZero(settings.PlaceholderRunAsGroup),
				FSGroup:        pointerIfNonZero(settings.PlaceholderFSGroup),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name:            "pause",
				Image:           settings.PlaceholderImage,
				ImagePullPolicy: corev1.PullIfNotPresent,
				Resources:       corev1.ResourceRequirements{Requests: g.resources, Limits: g.resources},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false),
					ReadOnlyRootFilesystem:   new(true),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
	owner, member := findPod(decision.Owner), findPod(decision.TemplatePod)
	if member == nil && decision.Gang.IsImplicit {
		member = owner
	}
	if member != nil {
		pod.Annotations[wellknown.PlaceholderTemplatePod] = member.Name
		copyContainerResources(&pod.Spec, &member.Spec, decision.Gang.IsImplicit)
		if decision.Gang.IsImplicit {
			copySchedulingConstraints(&pod.Spec, &member.Spec)
			if subgroup := wellknown.FindSubgroup(&member.ObjectMeta); subgroup != "" {
				pod.Annotations[wellknown.PlaceholderSubgroup] = subgroup
			}
		}
	}
	if owner != nil {
		pod.Spec.PriorityClassName, pod.Spec.ImagePullSecrets = owner.Spec.PriorityClassName, owner.Spec.ImagePullSecrets
	}
	return pod, nil
}

// findTaskGroup returns the task group of decision, which defines the placeholder if there is no
// template pod.
func (r *Reader) findTaskGroup(decision model.CreatePlaceholder) (parsedTaskGroup, error) {
	if !decision.Gang.IsImplicit {
		groups := r.parseAnnotations(decision.Gang.Annotations).taskGroups
		if i := slices.IndexFunc(groups, func(g parsedTaskGroup) bool { return g.Name == decision.TaskGroup }); i >= 0 {
			return groups[i], nil
		}
	} else if i := slices.IndexFunc(decision.Gang.Groups, func(g model.TaskGroup) bool { return g.Name == decision.TaskGroup }); i >= 0 {
		g := parsedTaskGroup{TaskGroup: decision.Gang.Groups[i], resources: corev1.ResourceList{}}
		for name, amount := range g.Request {
			if name == resource.Pods {
				continue
			}
			q, err := quantity.ParseQuantity(name.FormatAmount(amount))
			if err != nil {
				return g, err
			}
			g.resources[corev1.ResourceName(name.KubernetesName())] = q
		}
		return g, nil
	}
	return parsedTaskGroup{}, fmt.Errorf("the gang has no task group %q", decision.TaskGroup)
}

// buildPlaceholderMeta returns the placeholder's metadata. It omits the member's labels, since the
// member's controller would adopt the pod, and the group markers by which other projects would.
func buildPlaceholderMeta(decision model.CreatePlaceholder, e taskGroupJSON) metav1.ObjectMeta {
	labels, annotations := map[string]string{}, map[string]string{}
	maps.Copy(labels, e.Labels)
	maps.Copy(annotations, e.Annotations)
	groupMarkers := [...]string{
		wellknown.VolcanoGroup, wellknown.CoschedulingGroup, wellknown.LWSName, wellknown.LWSGroupIndex, wellknown.KueueGroup,
	}
	for _, marker := range groupMarkers {
		delete(labels, marker)
		delete(annotations, marker)
	}
	// Remove user-supplied identities, because pods that the scheduler's account creates may be
	// trusted.
	delete(labels, wellknown.LegacyUserLabel)
	delete(annotations, wellknown.UserInfoAnnotation)
	maps.Copy(annotations, decision.Gang.Annotations)
	annotations[wellknown.PlaceholderAnnotation], annotations[wellknown.TaskGroupNameAnnotation] = "true", decision.TaskGroup
	for key, value := range map[string]string{wellknown.AppIDKey: decision.App, wellknown.QueueKey: decision.Queue} {
		if len(validation.IsValidLabelValue(value)) == 0 {
			labels[key] = value
		} else { // the value came from an annotation or a placement rule
			delete(labels, key)
			annotations[key] = value
		}
	}
	return metav1.ObjectMeta{
		Namespace: decision.Owner.Namespace, Name: decision.Name, Labels: labels, Annotations: annotations,
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: "v1",
			Kind:       "Pod",
			Name:       decision.Owner.Name,
			UID:        types.UID(decision.Owner.UID),
			Controller: new(false),
		}},
	}
}

func pointerIfNonZero(id int64) *int64 {
	if id == 0 {
		return nil
	}
	return &id
}
