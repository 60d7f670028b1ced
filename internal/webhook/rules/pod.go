package rules

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

func (a admissionContext) admitPodCreate(ctx context.Context, shouldRoute bool, getClassAnnotations AnnotationGetter) Result {
	editor := newMetadataEditor("", a.Object)
	// Check the identity annotation in every namespace, because any pod can set schedulerName.
	if result := a.enforceUserInfo(ctx, editor, a.isSubjectToIdentityRules(a.Object)); result.Denial != nil {
		return result
	}
	a.overridePlaceholderLabel(editor)
	var warnings []string
	for _, key := range []string{wellknown.NamespaceEnabledAnnotation, wellknown.NamespaceGenerateIDAnnotation} {
		if value, isSet := a.namespace.Annotations[key]; isSet && value != "true" && value != "false" {
			warnings = append(warnings,
				fmt.Sprintf(`annotation %s of namespace %s counts as "false", since %.40q is not "true"`, key, a.namespace.Name, value))
		}
	}
	if !shouldRoute {
		return Result{Patch: editor.buildPatch(), Warnings: warnings}
	}
	if a.namespace.shouldLabelPods(a.settings) {
		a.setDefaultLabels(&editor.labels)
		if value := editor.annotations.getValue(wellknown.AllowPreemptionAnnotation); value != "true" && value != "false" {
			class := a.Object.spec().PriorityClassName
			isNonPreemptible := class != "" && getClassAnnotations(ctx, class)[wellknown.AllowPreemptionAnnotation] == "false"
			editor.annotations.setValue(wellknown.AllowPreemptionAnnotation, strconv.FormatBool(!isNonPreemptible))
			if value != "" {
				warnings = append(warnings,
					fmt.Sprintf(`annotation %s is now "%t", since %.40q is neither "true" nor "false"`,
						wellknown.AllowPreemptionAnnotation, !isNonPreemptible, value))
			}
		}
	} else {
		editor.annotations.setValue(wellknown.IgnoreApplicationAnnotation, "true")
	}
	patch := editor.buildPatch()
	switch {
	case a.Object.Spec == nil:
		patch = append(patch, newAddOperation("/spec", map[string]string{"schedulerName": wellknown.SchedulerName}))
	case a.Object.Spec.SchedulerName != wellknown.SchedulerName:
		patch = append(patch, newAddOperation("/spec/schedulerName", wellknown.SchedulerName))
	}
	// The scheduler never deletes a DaemonSet's pod, so a nodeName in the DaemonSet's template would
	// bypass every limit. The controller's node affinity still pins the pod to its node.
	if a.Object.spec().NodeName != "" && findDaemonSetUID(a.Object.metadata()) != "" {
		patch = append(patch, newAddOperation("/spec/nodeName", ""))
	}
	return Result{Patch: patch, Warnings: warnings}
}

func (a admissionContext) setDefaultLabels(labels *mapEditor) {
	pod := a.Object.metadata()
	if !slices.ContainsFunc(wellknown.ListAppIDCandidates(pod.Labels, pod.Annotations), func(id string) bool { return id != "" }) {
		labels.setValue(wellknown.AppIDKey, a.generateAppID(pod))
	}
	// Never overwrite a legacy label that has a value: a controller's selector may match on it.
	for _, pair := range [][2]string{{wellknown.AppIDKey, wellknown.LegacyAppIDLabel}, {wellknown.QueueKey, wellknown.LegacyQueueLabel}} {
		if value := labels.getValue(pair[0]); value != "" && labels.getValue(pair[1]) == "" {
			labels.setValue(pair[1], value)
		}
	}
}

func (a admissionContext) generateAppID(pod metadata) string {
	meta := &metav1.ObjectMeta{
		Namespace: a.namespace.Name, Labels: pod.Labels, Annotations: pod.Annotations,
		OwnerReferences: pod.OwnerReferences,
	}
	if id := wellknown.ComputeGangAppID(meta, a.Object.spec().SchedulingGroup, a.gangSources); id != "" {
		return id
	}
	return wellknown.GenerateAppID(a.namespace.Name, a.settings.GeneratesUniqueAppID)
}

func (a admissionContext) admitPodUpdate() Result {
	isSubjectToRules := a.isSubjectToIdentityRules(a.Object)
	if isSubjectToRules && a.Object.metadata().Annotations[wellknown.UserInfoAnnotation] != a.OldObject.metadata().Annotations[wellknown.UserInfoAnnotation] {
		return DenyRequest(ReasonChangedUserInfo, UserInfoChangedMessage)
	}
	var result Result
	if isSubjectToRules {
		result = a.checkUserLabel(a.OldObject.metadata(), a.Object.metadata())
	}
	if !a.updatesBoundPod() {
		return result
	}
	warnIfChanged := func(fieldName string, listValues func(labels, annotations map[string]string) []string) {
		previous, current := a.OldObject.metadata(), a.Object.metadata()
		if cmp.Or(listValues(previous.Labels, previous.Annotations)...) != cmp.Or(listValues(current.Labels, current.Annotations)...) {
			result.Warnings = append(result.Warnings,
				"the pod is already on a node, so its new "+fieldName+
					" has no effect, and it stays charged as before: create a new pod to move it")
		}
	}
	warnIfChanged("application id", wellknown.ListAppIDCandidates)
	warnIfChanged("queue", wellknown.ListQueueCandidates)
	// The effective limit may come from the queue, which the webhook cannot determine, so a newly
	// added limit is only warned about.
	_, oldErr := wellknown.ParseRunTime(a.OldObject.metadata().Annotations[wellknown.MaxRunTimeAnnotation])
	_, newErr := wellknown.ParseRunTime(a.Object.metadata().Annotations[wellknown.MaxRunTimeAnnotation])
	if oldErr != nil && newErr == nil {
		result.Warnings = append(result.Warnings,
			"the pod is already on a node, so annotation "+wellknown.MaxRunTimeAnnotation+" applies only if it lowers the pod's limit")
	}
	return result
}

// updatesBoundPod reports whether the request updates a pod that uses Narwhal and is bound to a
// node.
func (a admissionContext) updatesBoundPod() bool {
	stored := a.OldObject.spec()
	return a.kind() == podKind && stored.NodeName != "" && stored.SchedulerName == wellknown.SchedulerName
}
