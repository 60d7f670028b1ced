package rules

import (
	"context"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

// admitWorkload records the creator's identity annotation in the pod template, from which the
// workload's controller copies it to the pods.
func (a admissionContext) admitWorkload(ctx context.Context) Result {
	// Never patch a Deployment's ReplicaSet: if the templates differ, the Deployment controller
	// creates new ReplicaSets endlessly.
	isFromDeployment := a.kind() == replicaSetKind && a.settings.SystemUsers.Match(a.UserInfo.Username)
	path, template := a.findPodTemplate(a.Object)
	if template == nil || isFromDeployment || a.settings.BypassesAuth || !a.isSubjectToIdentityRules(template) {
		return Result{}
	}
	editor := newMetadataEditor(path, template)
	// Trust the old template's annotation only if the identity rules applied to it. Otherwise it
	// was never validated.
	_, oldTemplate := a.findPodTemplate(a.OldObject)
	if a.Operation == admissionv1.Update && a.isSubjectToIdentityRules(oldTemplate) {
		oldUserInfo, wasSet := oldTemplate.metadata().Annotations[wellknown.UserInfoAnnotation]
		newUserInfo, isSet := template.metadata().Annotations[wellknown.UserInfoAnnotation]
		shouldRestore := wasSet && (!isSet || a.isOperator() && !a.isTrustedRequester())
		if shouldRestore {
			editor.annotations.setValue(wellknown.UserInfoAnnotation, oldUserInfo)
			newUserInfo, isSet = oldUserInfo, true
		}
		if wasSet == isSet && oldUserInfo == newUserInfo {
			result := a.checkUserLabel(oldTemplate.metadata(), template.metadata())
			result.Patch = editor.buildPatch()
			return result
		}
	}
	result := a.enforceUserInfo(ctx, editor, true)
	result.Patch = editor.buildPatch()
	return result
}

// findPodTemplate returns the part of workload that has the identity annotation, and its JSON
// Pointer. For a custom workload, that is the object itself.
func (a admissionContext) findPodTemplate(workload *object) (path string, template *object) {
	switch {
	case a.isCustomWorkload:
		return "", workload
	case a.kind() == cronJobKind:
		return "/spec/jobTemplate/spec/template", workload.spec().JobTemplate.spec().Template
	}
	return "/spec/template", workload.spec().Template
}

// extractPod returns o if the request is about a pod, and otherwise its template.
func (a admissionContext) extractPod(o *object) *object {
	if a.kind() == podKind {
		return o
	}
	_, template := a.findPodTemplate(o)
	return template
}
