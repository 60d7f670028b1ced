package rules

import "github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"

// RaisedRunTimeMessage is the denial message for raising or removing the run time limit of a bound
// pod.
const RaisedRunTimeMessage = "annotation " + wellknown.MaxRunTimeAnnotation +
	" can only be lowered once the pod is on a node: create a new pod to run for longer"

// checkRunTime validates the MaxRunTime annotation that the request sets on a pod or pod template.
// An unchanged value is allowed even if it is invalid, so that it does not block other updates.
func (a admissionContext) checkRunTime() Result {
	subject, old, annotationDescription := a.extractPod(a.Object), a.extractPod(a.OldObject), "annotation"
	if a.kind() != podKind {
		annotationDescription = "the pod template's annotation"
	}
	// The annotations of a custom workload are not those of its pods.
	if a.isCustomWorkload || !a.isSubjectToIdentityRules(subject) {
		return Result{}
	}
	text, isSet := subject.metadata().Annotations[wellknown.MaxRunTimeAnnotation]
	stored, wasSet := old.metadata().Annotations[wellknown.MaxRunTimeAnnotation]
	if isSet == wasSet && text == stored {
		return Result{}
	}
	limit, err := wellknown.ParseRunTime(text)
	if isSet && err != nil {
		return DenyRequest(ReasonInvalidRunTime, "%s %s: %v", annotationDescription, wellknown.MaxRunTimeAnnotation, err)
	}
	storedLimit, err := wellknown.ParseRunTime(stored)
	if err == nil && a.updatesBoundPod() && (!isSet || limit > storedLimit) {
		return DenyRequest(ReasonInvalidRunTime, RaisedRunTimeMessage)
	}
	return Result{}
}
