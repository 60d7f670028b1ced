package rules

import "strings"

// ReservedClassPrefix is the name prefix of the PriorityClasses for Narwhal's own pods.
const ReservedClassPrefix = "narwhal-critical"

// ReservedClassMessage is the denial message for using a reserved PriorityClass outside the
// install namespace.
const ReservedClassMessage = "a PriorityClass whose name starts with " + ReservedClassPrefix +
	" is reserved for Narwhal's install namespace: set priorityClassName to another class, or remove it"

// checkPriorityClass denies setting a reserved PriorityClass outside the install namespace. It
// applies regardless of schedulerName, because kube-scheduler also preempts pods for that class.
// An update that keeps the stored class is allowed.
func (a admissionContext) checkPriorityClass() Result {
	if a.isCustomWorkload || a.namespace.Name == a.installNamespace {
		return Result{}
	}
	class := a.extractPod(a.Object).spec().PriorityClassName
	if strings.HasPrefix(class, ReservedClassPrefix) && class != a.extractPod(a.OldObject).spec().PriorityClassName {
		return DenyRequest(ReasonReservedPriorityClass, ReservedClassMessage)
	}
	return Result{}
}
