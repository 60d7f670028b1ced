package admissionpolicy

import (
	"fmt"
	"strings"

	regv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/rules"
)

const (
	// maxOwnerReferences bounds the only loop over an object's fields. The bound is needed because
	// an expression that exceeds the cost limit fails open under failurePolicy Ignore.
	maxOwnerReferences = 1000

	// durationPattern matches the syntax that wellknown.ParseRunTime accepts, and limits the
	// digits so that no component overflows.
	durationPattern = `^\s*\+?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)h|([0-9]{1,8}(\.[0-9]*)?|\.[0-9]+)m|` +
		`([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)(s|ms|us|µs|μs|ns))+\s*$`
	// maxDurationLength keeps matching durationPattern within the CEL cost limit.
	maxDurationLength = 64
)

func formatCELList(values ...string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = quoteCEL(value)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

func selectAnnotation(subject, key string) string {
	return subject + ".?metadata.?annotations[?" + quoteCEL(key) + `].orValue("")`
}

func selectSpecField(subject, field string) string {
	return subject + ".?spec.?" + field + `.orValue("")`
}

func selectOwnerReferences(subject string) string {
	return subject + ".?metadata.?ownerReferences.orValue([])"
}

// selectDaemonSetUIDs returns an expression for the UIDs of the DaemonSets that own subject. The
// list is empty if subject has more than maxOwnerReferences owners.
func selectDaemonSetUIDs(subject string) string {
	return fmt.Sprintf(`(size(%[1]s) > %d ? [] : %[1]s.map(ref, `+
		`ref.?apiVersion.orValue("") == "apps/v1" && ref.?kind.orValue("") == "DaemonSet", ref.?uid.orValue("")))`,
		selectOwnerReferences(subject), maxOwnerReferences)
}

// selectIsPlaceholder reimplements gangspec.IsPlaceholder in CEL: the result is the first value
// that strconv.ParseBool accepts.
func selectIsPlaceholder(subject string) string {
	trueLiterals, falseLiterals := formatCELList("1", "t", "T", "true", "True", "TRUE"), formatCELList("0", "f", "F", "false", "False", "FALSE")
	return fmt.Sprintf(`(%[1]s in %[4]s || !(%[1]s in %[5]s) && (%[2]s in %[4]s || !(%[2]s in %[5]s) && %[3]s in %[4]s))`,
		selectAnnotation(subject, wellknown.PlaceholderAnnotation), selectAnnotation(subject, wellknown.LegacyPlaceholderAnnotation),
		subject+".?metadata.?labels[?"+quoteCEL(wellknown.LegacyPlaceholderLabel)+`].orValue("")`, trueLiterals, falseLiterals)
}

// selectRunTime returns an expression for the MaxRunTime annotation as a duration, which is zero
// if the annotation is absent or invalid.
func selectRunTime(subject string) string {
	return fmt.Sprintf(`duration(size(%[1]s) <= %[2]d && %[1]s.matches(%[3]s) ? string(%[1]s).trim() : "0s")`,
		selectAnnotation(subject, wellknown.MaxRunTimeAnnotation), maxDurationLength, quoteCEL(durationPattern))
}

// buildProtectionValidations reimplements three checks of package rules in CEL:
// checkPriorityClass, checkProtectedMetadata and, for bound pods, checkRunTime. They need no
// exception for installNamespace, because the namespace selector excludes it.
func buildProtectionValidations(s *config.AdmissionSettings, installNamespace string) (validations []regv1.Validation) {
	const current, previous = "variables.subject", "variables.oldSubject"
	const isPodUpdate = "variables.pod && !(" + isCreateExpression + ")"
	addDenyRule := func(message string, conditions ...string) {
		validations = append(validations, regv1.Validation{Expression: "!(" + strings.Join(conditions, " && ") + ")", Message: message})
	}
	notScheduler := "!variables.user.startsWith(" + quoteCEL(rules.FormatSchedulerUserPrefix(installNamespace)) + ") && !(" +
		quoteCEL(user.SystemPrivilegedGroup) + " in variables.groups)"

	class := selectSpecField(current, "priorityClassName")
	addDenyRule(rules.ReservedClassMessage, "!"+isCustomWorkloadExpression,
		class+".startsWith("+quoteCEL(rules.ReservedClassPrefix)+")",
		class+" != "+selectSpecField(previous, "priorityClassName"))
	for _, key := range rules.BindAnnotations {
		addDenyRule(rules.FormatBindAnnotationMessage(key), isPodUpdate,
			selectAnnotation(current, key)+" != "+selectAnnotation(previous, key), notScheduler, "variables.governed")
	}
	addDenyRule(rules.RaisedRunTimeMessage, isPodUpdate,
		selectAnnotation(current, wellknown.MaxRunTimeAnnotation)+" != "+selectAnnotation(previous, wellknown.MaxRunTimeAnnotation),
		selectSpecField(previous, "nodeName")+` != ""`, selectSpecField(previous, "schedulerName")+" == "+quoteCEL(wellknown.SchedulerName),
		fmt.Sprintf(`%[1]s > duration("0s") && (%[2]s == duration("0s") || %[2]s > %[1]s)`,
			selectRunTime(previous), selectRunTime(current)))
	if s.BypassesAuth {
		return validations
	}

	notController := "!variables.system && !(variables.user in " + formatCELList(rules.DaemonSetControllers...) + ")"
	references := selectOwnerReferences(current)
	addDenyRule(fmt.Sprintf("a pod may have at most %d ownerReferences: remove some", maxOwnerReferences), "variables.pod",
		fmt.Sprintf("size(%s) > %d", references, maxOwnerReferences), references+" != "+selectOwnerReferences(previous),
		notController, "variables.governed")
	addDenyRule(rules.DaemonSetReferenceMessage, "variables.pod", "size(variables.daemonSetUIDs) > 0", notController,
		"variables.daemonSetUIDs != "+selectDaemonSetUIDs(previous), "variables.governed")
	addDenyRule(rules.MirrorPodMessage, "variables.pod", isCreateExpression,
		current+".?metadata.?annotations[?"+quoteCEL(corev1.MirrorPodAnnotationKey)+"].hasValue()",
		"!variables.user.startsWith("+quoteCEL(rules.NodeUserPrefix)+")",
		"!("+quoteCEL(user.NodesGroup)+" in variables.groups)", "variables.governed")
	addDenyRule(rules.PlaceholderMessage, "variables.pod",
		selectIsPlaceholder(current)+" != "+selectIsPlaceholder(previous), notScheduler, "variables.governed")
	return validations
}
