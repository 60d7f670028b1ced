// Package ingest converts Kubernetes objects into the engine's inputs. A Translator converts one
// object, without side effects. EventHandlers keeps an engine synchronized with a cluster. Start
// reading at Translator.TranslatePod and EventHandlers.Start.
package ingest

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// Translator converts Kubernetes pods into model.Pod inputs. It is safe for concurrent use.
type Translator struct {
	usesUniqueAppIDs bool
	gangReader       *gangspec.Reader // nil if gang scheduling is off
	gangSources      []wellknown.GangSource
	hasDRA           bool
	quotaCache       *lru.Cache // by *corev1.Namespace
}

// NewTranslator returns a Translator for a cluster with the given API features.
func NewTranslator(settings config.Settings, features constraints.APIFeatures) *Translator {
	t := &Translator{usesUniqueAppIDs: settings.Admission.GeneratesUniqueAppID, hasDRA: features.HasDRA, quotaCache: lru.New(1024)}
	if !settings.Service.IsGangSchedulingDisabled {
		t.gangReader, t.gangSources = gangspec.NewReader(), settings.Service.EnabledGangSources()
	}
	return t
}

// TranslateNode converts node into the engine's input.
func TranslateNode(node *corev1.Node) *model.Node {
	taints, unhealthyReason := readTaints(node)
	return &model.Node{
		Name: node.Name, Taints: taints, UnhealthyReason: unhealthyReason, Labels: node.Labels, IsCordoned: node.Spec.Unschedulable,
		Capacity: quantity.ToResourceList(node.Status.Allocatable), ConstraintsHash: constraints.ComputeConstraintsHash(node),
	}
}

// TranslatePod converts pod into the engine's input. input is nil if the pod is finished, gated,
// or deleted before it was bound. previous is the pod's last input, and determines its
// application. It is nil if the pod is new or IsResubmitted is true. If previous is not nil, the
// only warnings in events concern a changed PodGroup or an invalid run time limit.
func (t *Translator) TranslatePod(pod *corev1.Pod, previous *model.Pod, lookups Lookups) (input *model.Pod, events []model.RecordEvent) {
	isOwnScheduler, bound := pod.Spec.SchedulerName == wellknown.SchedulerName, pod.Spec.NodeName != ""
	switch {
	case isFinished(pod):
		return nil, nil
	case !bound && (pod.DeletionTimestamp != nil || !isOwnScheduler && len(pod.Spec.SchedulingGates) > 0):
		return nil, nil
	case !isOwnScheduler:
		return translateForeignPod(pod), nil
	case !bound && len(pod.Spec.SchedulingGates) > 0:
		return nil, []model.RecordEvent{newGatedEvent(pod)}
	}

	input = translateCommonFields(pod)
	if previous == nil {
		events = t.readSubmission(input, pod, lookups)
	} else {
		input.Submission, input.TaskGroup, input.IsPlaceholder = previous.Submission, previous.TaskGroup, previous.IsPlaceholder
		if input.Submission.GroupLookupError != "" {
			resolveGroups(&input.Submission, lookups)
		}
		events = t.refreshGangSpec(input, pod, lookups)
	}
	if bound && previous != nil {
		input.Signature = previous.Signature // expensive to compute, and the pod is not placed again
	} else {
		input.Signature = constraints.ComputeSignature(pod)
	}
	input.RequiredNode = findRequiredNode(pod)
	if bound {
		readBinding(input, previous, pod, wellknown.ReadBinding(pod))
	}
	input.IsPermanent, input.ServiceAccount = isMirrorPod(pod) || input.RequiredNode != "", cmp.Or(pod.Spec.ServiceAccountName, "default")
	input.IsRecreatedOnFailure = input.IsLongRunning && metav1.GetControllerOfNoCopy(pod) != nil
	input.OwnerName, input.Owner = resolveOwner(pod)
	if input.TaskGroup != "" || input.Submission.Gang != nil {
		readControllerInfo(input, pod)
	}
	input.OriginatorUID = model.UID(pod.Annotations[wellknown.OriginatorUIDAnnotation])
	input.NeverPreempts = ptr.Deref(pod.Spec.PreemptionPolicy, "") == corev1.PreemptNever
	input.OptsOutOfPreemption = isOptedOutOfPreemption(pod, lookups)
	for _, budget := range lookups.Budgets(pod.Namespace) {
		if budget.Selector.Matches(labels.Set(pod.Labels)) {
			input.DisruptionBudgets = append(input.DisruptionBudgets, budget.Name)
		}
	}
	var unreadyReason string
	if t.hasDRA {
		input.Devices, unreadyReason = countClaimedDevices(pod, lookups)
		if input.IsPlaceholder && len(pod.Spec.ResourceClaims) == 0 {
			input.Devices = countPlaceholderDevices(pod, previous, lookups)
		} else if input.TaskGroup != "" {
			input.Claims = listSharedClaims(pod, lookups)
		}
	}
	events = append(events, readRestartability(input, pod)...)
	limitWarnings := readRunTimeLimit(input, pod)
	if bound && previous != nil {
		return input, limitWarnings // the limit of a running pod can still be corrected
	}
	if bound {
		return input, nil // the pod is bound, so it is too late to act on the warnings
	}
	input.UnreadyReason = describeMissingVolumeClaim(pod, lookups)
	if input.UnreadyReason == "" {
		input.UnreadyReason = unreadyReason
	}
	return input, append(events, limitWarnings...)
}

func newPodRef(pod *corev1.Pod) model.PodRef {
	return model.PodRef{UID: model.UID(pod.UID), Namespace: pod.Namespace, Name: pod.Name}
}

var cordonTaint = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

func translateCommonFields(pod *corev1.Pod) *model.Pod {
	input := &model.Pod{
		PodRef: newPodRef(pod), CreatedAt: pod.CreationTimestamp.Time, Labels: pod.Labels, Priority: ptr.Deref(pod.Spec.Priority, 0),
		Request: quantity.ComputePodRequest(pod), Node: pod.Spec.NodeName, NominatedNodeName: pod.Status.NominatedNodeName,
		IsLongRunning:   pod.Spec.RestartPolicy == corev1.RestartPolicyAlways,
		ToleratesCordon: corev1helpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &cordonTaint, false),
	}
	if pod.DeletionTimestamp != nil {
		input.IsTerminating, input.DeletionTimestamp = true, pod.DeletionTimestamp.Time
	}
	readTimingFields(input, pod)
	return input
}

func translateForeignPod(pod *corev1.Pod) *model.Pod {
	input := translateCommonFields(pod)
	input.UsesOtherScheduler, input.IsStatic = true, isMirrorPod(pod) || isOwnedBy(pod, "v1", "Node")
	input.IsPermanent = input.IsStatic || isOwnedBy(pod, "apps/v1", "DaemonSet")
	return input
}

// isMirrorPod reports whether pod mirrors a static pod. Unlike an owner reference, the annotation
// is immutable, and a kubelet never runs such an object.
func isMirrorPod(pod *corev1.Pod) bool {
	_, found := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return found
}

func newGatedEvent(pod *corev1.Pod) model.RecordEvent {
	var gates []string
	for _, gate := range pod.Spec.SchedulingGates {
		gates = append(gates, gate.Name)
	}
	return model.RecordEvent{
		Pod: newPodRef(pod), Reason: reasonScheduling, Action: reasonScheduling,
		Message: "Waiting for scheduling gates: " + strings.Join(gates, ", "),
	}
}

func isOwnedBy(pod *corev1.Pod, apiVersion, kind string) bool {
	return slices.ContainsFunc(pod.OwnerReferences,
		func(owner metav1.OwnerReference) bool { return owner.APIVersion == apiVersion && owner.Kind == kind })
}

// findRequiredNode returns the node that a DaemonSet pod is pinned to, or "" for any other pod.
func findRequiredNode(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil {
		return ""
	}
	required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if required == nil || !isOwnedBy(pod, "apps/v1", "DaemonSet") {
		return ""
	}
	for _, term := range required.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

func isOptedOutOfPreemption(pod *corev1.Pod, lookups Lookups) bool {
	podValue := pod.Annotations[wellknown.AllowPreemptionAnnotation]
	if podValue == "true" || podValue == "false" || pod.Spec.PriorityClassName == "" {
		return podValue == "false"
	}
	class := lookups.PriorityClass(pod.Spec.PriorityClassName)
	return class != nil && class.Annotations[wellknown.AllowPreemptionAnnotation] == "false"
}
