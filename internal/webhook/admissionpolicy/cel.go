package admissionpolicy

import (
	"fmt"
	"strconv"
	"strings"

	regv1 "k8s.io/api/admissionregistration/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/rules"
)

// This file reimplements package rules in CEL, using only the features of Kubernetes 1.30. The
// expressions have no unbounded loop over an object, so no object can exceed the cost limit. They
// treat every field as optional, because mutation runs before validation.

// quoteCEL returns s as a CEL string literal. Every name and setting in an expression must be
// quoted with it. Go's escape sequences are a subset of CEL's.
func quoteCEL(s string) string { return strconv.QuoteToASCII(s) }

// buildMatchExpression returns an expression that is true if subject matches any of patterns.
func buildMatchExpression(subject string, patterns config.Patterns) string {
	var terms []string
	for _, expression := range patterns.Expressions() {
		terms = append(terms, subject+".matches("+quoteCEL(expression.String())+")")
	}
	if len(terms) == 0 {
		return "false"
	}
	return "(" + strings.Join(terms, " || ") + ")"
}

const (
	isCreateExpression = `request.operation == "CREATE"`
	isPodExpression    = `(request.resource.group == "" && request.resource.resource == "pods")`
	// Among the API groups that the webhook matches, only those of custom resources contain a dot.
	isCustomWorkloadExpression = `request.resource.group.contains(".")`
	usernameExpression         = `(has(request.userInfo.username) ? request.userInfo.username : "")`
)

// selectPodOrTemplate returns an expression for the part of object ("object" or "oldObject") that
// has the identity annotation: the pod, the pod template or the custom resource itself.
func selectPodOrTemplate(object string) string {
	return fmt.Sprintf(`(%[1]s == null ? dyn({}) : %s || %s ? dyn(%[1]s) : request.kind.kind == "CronJob" ? `+
		`dyn(%[1]s).?spec.?jobTemplate.?spec.?template.orValue({}) : dyn(%[1]s).?spec.?template.orValue({}))`,
		object, isPodExpression, isCustomWorkloadExpression)
}

// selectUserInfo, selectUserLabel and selectSchedulerName return expressions of CEL's optional
// type.
func selectUserInfo(subject string) string {
	return subject + ".?metadata.?annotations[?" + quoteCEL(wellknown.UserInfoAnnotation) + "]"
}

func selectUserLabel(subject string) string {
	return subject + ".?metadata.?labels[?" + quoteCEL(wellknown.LegacyUserLabel) + "]"
}

func selectSchedulerName(subject string) string { return subject + ".?spec.?schedulerName" }

// buildJSONEscapeExpression returns an expression that escapes the string expression s as
// encoding/json does, without the enclosing quotes.
func buildJSONEscapeExpression(s string) string {
	shortEscapes := map[rune]string{'\\': `\\`, '"': `\"`, '\b': `\b`, '\f': `\f`, '\n': `\n`, '\r': `\r`, '\t': `\t`}
	specialRunes := []rune("\\\"<>&\u2028\u2029") // the backslash is first, because the other escapes add backslashes
	for r := range ' ' {
		specialRunes = append(specialRunes, r)
	}
	// The CEL parser limits the nesting depth of calls, so the replacements are split into two
	// steps.
	buildReplaceCalls := func(s string, runes []rune) string {
		var calls strings.Builder
		for _, r := range runes {
			escape, ok := shortEscapes[r]
			if !ok {
				escape = fmt.Sprintf(`\u%04x`, r)
			}
			fmt.Fprintf(&calls, ".replace(%s, %s)", quoteCEL(string(r)), quoteCEL(escape))
		}
		return s + calls.String()
	}
	half := len(specialRunes) / 2
	return fmt.Sprintf("(%[1]s.matches(%s) ? [%s].map(half, %s)[0] : %[1]s)",
		s, quoteCEL(`[\\"<>&\x{2028}\x{2029}\x00-\x1f]`),
		buildReplaceCalls(s, specialRunes[:half]), buildReplaceCalls("half", specialRunes[half:]))
}

// buildVariables returns the variables that both policies share. The API server evaluates them
// lazily.
func buildVariables(s *config.AdmissionSettings) []regv1.Variable {
	isIncluded, isSystemUser := "true", buildMatchExpression("variables.user", s.SystemUsers)
	if !s.ProcessNamespaces.IsEmpty() {
		isIncluded = buildMatchExpression("request.namespace", s.ProcessNamespaces)
	}
	enabledKey, schedulerName := quoteCEL(wellknown.NamespaceEnabledAnnotation), quoteCEL(wellknown.SchedulerName)
	const current, old = "variables.subject", "variables.oldSubject"
	var variables []regv1.Variable
	for _, v := range [][2]string{
		{"pod", isPodExpression},
		{"subject", selectPodOrTemplate("object")},
		{"oldSubject", selectPodOrTemplate("oldObject")},
		// The identity annotation in object and oldObject: whether it is present, and its value.
		{"claimed", selectUserInfo(current) + ".hasValue()"},
		{"claim", selectUserInfo(current) + `.orValue("")`},
		{"wasClaimed", selectUserInfo(old) + ".hasValue()"},
		{"oldClaim", selectUserInfo(old) + `.orValue("")`},
		{"user", usernameExpression},
		{"groups", "has(request.userInfo.groups) ? request.userInfo.groups : []"},
		{"names", "([variables.user] + variables.groups).map(name, " + buildJSONEscapeExpression("name") + ")"},
		// The identity annotation for the requester. An escaped name contains no newline, so a
		// newline serves as a temporary separator.
		{"stamp", `'{"user":"' + variables.names[0] + (size(variables.groups) == 0 ? '"}' : ` +
			`variables.names.join("\n").substring(size(variables.names[0]))` +
			`.replace("\n", '","groups":["', 1).replace("\n", '","') + '"]}')`},
		{"system", isSystemUser},
		{"trusted", fmt.Sprintf("%t && variables.system || %s || variables.groups.exists(name, %s)",
			s.TrustsControllers, buildMatchExpression("variables.user", s.ExternalUsers), buildMatchExpression("name", s.ExternalGroups))},
		{"daemonSetUIDs", selectDaemonSetUIDs(current)},
		{"operator", buildMatchExpression("variables.user", s.OperatorUsers)},
		// Whether the settings and the namespace's annotation enable Narwhal in the namespace.
		{"processed", fmt.Sprintf(`has(namespaceObject.metadata.annotations) && %[1]s in namespaceObject.metadata.annotations ? `+
			`namespaceObject.metadata.annotations[%[1]s] == "true" : %s && !%s`, enabledKey, isIncluded,
			buildMatchExpression("request.namespace", s.BypassNamespaces))},
		// Whether the identity rules apply to the object.
		{
			"governed",
			fmt.Sprintf(`%s || has(%s.spec) && (variables.processed || %s.orValue("") == %s)`,
				isCustomWorkloadExpression, current, selectSchedulerName(current), schedulerName),
		},
		// Given that the identity rules apply: whether the object is new, or they did not apply
		// before this update.
		{
			"fresh",
			fmt.Sprintf(`%s || !%s && !variables.processed && %s.orValue("") != %s`, isCreateExpression,
				isCustomWorkloadExpression, selectSchedulerName(old), schedulerName),
		},
		{
			"exempt",
			fmt.Sprintf(
				`%t || variables.operator || request.resource.group == "apps" && request.kind.kind == "ReplicaSet" && variables.system`,
				s.BypassesAuth,
			),
		},
	} {
		variables = append(variables, regv1.Variable{Name: v[0], Expression: v[1]})
	}
	return variables
}

// buildIdentityValidations returns validations that deny an untrusted identity annotation, an
// untrusted user label, and a change to a pod's identity annotation.
func buildIdentityValidations() []regv1.Validation {
	const setsUserInfo = `variables.claimed && (variables.pod ? ` + isCreateExpression + ` : ` +
		`variables.governed && (variables.fresh || !variables.wasClaimed || variables.claim != variables.oldClaim))`
	label, oldLabel := selectUserLabel("variables.subject")+`.orValue("")`, selectUserLabel("variables.oldSubject")+`.orValue("")`
	return []regv1.Validation{{
		Expression: "!(" + setsUserInfo + ") || variables.exempt || variables.claim == variables.stamp || variables.trusted",
		Message: fmt.Sprintf("annotation %s must be exactly the requester's name and groups: %s", wellknown.UserInfoAnnotation,
			rules.UntrustedIdentityRemediation),
	}, {
		Expression: fmt.Sprintf(`!(variables.claim == "" && %[1]s != "" && %[1]s != variables.user && variables.governed && `+
			`(variables.fresh || variables.oldClaim != "" || %[1]s != %s)) || variables.exempt || variables.trusted`, label, oldLabel),
		Message: fmt.Sprintf("label %s must be the requester's name: %s", wellknown.LegacyUserLabel, rules.UntrustedIdentityRemediation),
	}, {
		Expression: "!(variables.pod && !(" + isCreateExpression + ") && variables.claim != variables.oldClaim && variables.governed)",
		Message:    rules.UserInfoChangedMessage,
	}}
}

// userInfoPattern matches a JSON object with no keys other than user and groups. It is applied to
// at most maxUserInfoLength characters, to stay within the CEL cost limit.
const (
	jsonWhitespacePattern = `[ \t\r\n]*`
	jsonStringPattern     = `"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"` + jsonWhitespacePattern
	jsonMemberPattern     = `("user"` + jsonWhitespacePattern + `:` + jsonWhitespacePattern + jsonStringPattern +
		`|"groups"` + jsonWhitespacePattern + `:` + jsonWhitespacePattern + `\[` + jsonWhitespacePattern + `(` + jsonStringPattern + `(,` + jsonWhitespacePattern +
		jsonStringPattern + `)*)?\]` + jsonWhitespacePattern + `)`
	userInfoPattern   = `^` + jsonWhitespacePattern + `\{` + jsonWhitespacePattern + `(` + jsonMemberPattern + `(,` + jsonWhitespacePattern + jsonMemberPattern + `)?)?\}` + jsonWhitespacePattern + `$`
	maxUserInfoLength = 32 << 10
)

// shouldRouteExpression is true if the policy should set the pod's schedulerName. It excludes
// system-critical and DaemonSet pods, which a cluster needs to recover: the policy also applies
// while Narwhal cannot run, for example before the network plugin starts. It also excludes pods
// that name another scheduler, because later webhooks may need to read that name.
const shouldRouteExpression = `variables.pod && variables.processed && ` +
	`variables.subject.?spec.?schedulerName.orValue("") in ["", "default-scheduler"] && ` +
	`!(variables.subject.?spec.?priorityClassName.orValue("") in ["system-node-critical", "system-cluster-critical"]) && ` +
	`size(variables.daemonSetUIDs) == 0`

// buildMutation returns the variables and the JSON Patch expression of the mutating policy,
// which sets schedulerName and the identity annotation.
func buildMutation(s *config.AdmissionSettings) ([]regv1.Variable, string) {
	// A malformed identity annotation is left unchanged, so that the webhook or the validating
	// policy denies it.
	isManualJob := fmt.Sprintf(
		`%s && request.resource.group == "batch" && request.kind.kind == "Job" && `+
			`dyn(object).?metadata.?annotations[?%s].orValue("") == %s && `+
			`!variables.trusted && size(variables.claim) <= %d && variables.claim.matches(%s)`,
		isCreateExpression, quoteCEL(rules.InstantiateAnnotation), quoteCEL(rules.InstantiateManual),
		maxUserInfoLength, quoteCEL(userInfoPattern))
	shouldWrite := "!variables.exempt && variables.governed && (variables.claimed ? " + isManualJob +
		" : variables.fresh || variables.wasClaimed)"
	annotationsPath := `(variables.pod || ` + isCustomWorkloadExpression +
		` ? "" : request.kind.kind == "CronJob" ? "/spec/jobTemplate/spec/template" : "/spec/template") + "/metadata/annotations"`
	variables := append(buildVariables(s),
		regv1.Variable{Name: "writes", Expression: shouldWrite},
		regv1.Variable{Name: "value", Expression: "variables.fresh ? variables.stamp : string(variables.oldClaim)"},
		regv1.Variable{Name: "path", Expression: annotationsPath},
	)
	patch := fmt.Sprintf(`(`+shouldRouteExpression+` ? [JSONPatch{op: "add", path: "/spec/schedulerName", value: %s}] : []) + `+
		`(!variables.writes ? [] : size(variables.subject.?metadata.?annotations.orValue({})) > 0 ? `+
		`[JSONPatch{op: "add", path: variables.path + "/" + jsonpatch.escapeKey(%[2]s), value: variables.value}] : `+
		`[JSONPatch{op: "add", path: variables.path, value: {%[2]s: variables.value}}])`,
		quoteCEL(wellknown.SchedulerName), quoteCEL(wellknown.UserInfoAnnotation))
	return variables, patch
}

// buildOperatorMatchCondition returns an expression that is true if an operator sets or changes an
// object's identity. A match condition cannot read variables or namespaceObject, so it also
// matches objects that the identity rules do not apply to.
func buildOperatorMatchCondition(s *config.AdmissionSettings) string {
	current, old := selectPodOrTemplate("object"), selectPodOrTemplate("oldObject")
	buildChangedExpression := func(field func(string) string) string {
		return fmt.Sprintf(`%s.orValue("") != %s.orValue("")`, field(current), field(old))
	}
	schedulerNameChanged := fmt.Sprintf("!%s && (%s.hasValue() || %s.hasValue()) && %s", isCustomWorkloadExpression,
		selectUserInfo(current), selectUserLabel(current), buildChangedExpression(selectSchedulerName))
	return fmt.Sprintf("%s && (%s || %s || %s)", buildMatchExpression(usernameExpression, s.OperatorUsers),
		buildChangedExpression(selectUserInfo), buildChangedExpression(selectUserLabel), schedulerNameChanged)
}
