package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	regv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

const webhookSettingPrefix = "admissionController.webHook."

func (c *checker) checkRegistration(hook *registration.Hook) {
	rec := c.newRecorder("webhook", hook.String())
	configuration := c.webhookConfigurations[hook].requireObject(rec, controllerRepairFix)
	if configuration == nil {
		return
	}
	webhook := hook.FindWebhook(configuration)
	if webhook == nil {
		rec.reportFailure(controllerRepairFix, "it has no webhook")
		return
	}
	scope := hook.ExtractScope(webhook)
	expected := hook.BuildWebhook(scope, c.namespace, c.serviceName(), c.admissionSettings().WorkloadKinds, webhook.ClientConfig.CABundle)
	if c.config == nil && len(webhook.Rules) > 0 { // WorkloadKinds is unknown, so accept the stored extra rules
		expected.Rules = append(expected.Rules, webhook.Rules[1:]...)
	}
	var resources []string
	for _, rule := range expected.Rules {
		resources = append(resources, rule.Resources...)
	}
	service := expected.ClientConfig.Service
	target := fmt.Sprintf("%s, port %d, path %s", c.formatObjectName("Service", service.Name), *service.Port, *service.Path)
	switch {
	case webhook.Name != expected.Name || len(configuration.Webhooks) > 1:
		rec.reportFailure(controllerRepairFix, "it should have one webhook, named %s", expected.Name)
	case !equality.Semantic.DeepEqual(webhook.ClientConfig, expected.ClientConfig):
		rec.reportFailure(controllerRepairFix, "it does not call %s", target)
	case !equality.Semantic.DeepEqual(webhook.Rules, expected.Rules):
		rec.reportFailure(controllerRepairFix, "its rules should cover CREATE and UPDATE of %s", strings.Join(resources, ", "))
	default:
		rec.reportOK("calls %s", target)
	}
	c.checkCABundle(c.newRecorder("ca-bundle", hook.String()), webhook.ClientConfig.CABundle)
	c.checkScope(c.newRecorder("scope", hook.String()), hook, scope)
}

// serviceName returns the name of the webhook's Service from the settings. If they could not be
// read, it uses the name in the mutating webhook configuration.
func (c *checker) serviceName() string {
	webhook := registration.MutatingHook.FindWebhook(c.webhookConfigurations[registration.MutatingHook].object)
	if c.config == nil && webhook != nil && webhook.ClientConfig.Service != nil {
		return webhook.ClientConfig.Service.Name
	}
	return c.admissionSettings().ServiceName
}

// findScope returns the scope of the stored webhook, or nil if hook is not registered.
func (c *checker) findScope(hook *registration.Hook) *registration.Scope {
	if webhook := hook.FindWebhook(c.webhookConfigurations[hook].object); webhook != nil {
		return new(hook.ExtractScope(webhook))
	}
	return nil
}

func (c *checker) checkScope(rec resultRecorder, hook *registration.Hook, scope registration.Scope) {
	if c.config == nil {
		rec.reportSkipped("%s; the settings could not be read", describeScope(scope))
		return
	}
	settings := c.admissionSettings()
	editFix := fmt.Sprintf("run kubectl edit %s %s", strings.ToLower(hook.Kind), hook.ConfigurationName)
	// defaultScope is the scope that a new install would register with these settings.
	defaultScope, _ := hook.ResolveScope(hook.ExtractScope(&regv1.MutatingWebhook{}),
		registration.AppliedSelectors{}, settings, c.namespace)
	expected, _ := hook.ResolveScope(scope, registration.ParseAppliedSelectors(c.webhookConfigurations[hook].object), settings, c.namespace)
	withoutAdded := scope
	withoutAdded.NamespaceSelector = stripAddedExpressions(scope.NamespaceSelector,
		defaultScope.NamespaceSelector, settings.NamespaceSelector.IsSet)
	withoutAdded.ObjectSelector = stripAddedExpressions(scope.ObjectSelector, defaultScope.ObjectSelector, settings.ObjectSelector.IsSet)
	switch {
	case scope.RuleScope == regv1.ClusterScope:
		rec.reportFailure(editFix, "its rule has the scope Cluster, which no pod or ConfigMap has")
	case hook == registration.ValidatingHook && !matchesSelector(scope.NamespaceSelector, c.namespaceLabels(c.namespace)):
		rec.reportFailure(editFix, "its namespaceSelector leaves out the install namespace")
	case !expected.Equal(scope):
		rec.reportFailure(controllerRepairFix, "it has %s, but the settings call for %s", describeScope(scope), describeScope(expected))
	case !defaultScope.Equal(withoutAdded):
		rec.reportWarning(suggestScopeSettings(hook, withoutAdded, defaultScope),
			"its scope was set by hand, and an uninstall would lose it: %s", describeScope(scope))
	case len(withoutAdded.NamespaceSelector.MatchExpressions) < len(scope.NamespaceSelector.MatchExpressions):
		rec.reportOK("%s; %s", describeScope(scope), c.describeExcludedNamespaces(withoutAdded.NamespaceSelector, scope.NamespaceSelector))
	default:
		rec.reportOK("%s", describeScope(scope))
	}
	if hook != registration.MutatingHook || scope.FailurePolicy != regv1.Fail || scope.ObjectSelector.Size() > 0 {
		return
	}
	criticalNamespaces := registration.ListCriticalNamespaces(c.namespace)
	isInScope := func(name string) bool { return matchesSelector(scope.NamespaceSelector, c.namespaceLabels(name)) }
	if slices.ContainsFunc(criticalNamespaces, isInScope) {
		rec.reportWarning(fmt.Sprintf("set %sfailurePolicy: \"Fail\", which leaves them out", webhookSettingPrefix),
			"while the webhook is down, failurePolicy Fail blocks the pods in %s that would bring it back",
			strings.Join(criticalNamespaces, " or "))
	}
}

// aksSelectorKeys are the label keys of the selector expressions that AKS adds to every webhook.
var aksSelectorKeys = []string{"control-plane", "kubernetes.azure.com/managedby"}

// stripAddedExpressions returns defaultSelector if stored only extends it with expressions that
// another controller added, and stored otherwise. If no setting defines the selector (isConfigured
// is false), only the known AKS expressions can be distinguished from an administrator's manual
// edits.
func stripAddedExpressions(stored, defaultSelector metav1.LabelSelector, isConfigured bool) metav1.LabelSelector {
	isAKSExpression := func(requirement metav1.LabelSelectorRequirement) bool {
		return slices.Contains(aksSelectorKeys, requirement.Key)
	}
	if !registration.ExtendsSelector(stored, defaultSelector) {
		return stored
	}
	if isConfigured {
		return defaultSelector
	}
	manualExpressions := slices.DeleteFunc(registration.FindAddedExpressions(stored, defaultSelector), isAKSExpression)
	if len(manualExpressions) == 0 {
		return defaultSelector
	}
	return stored
}

// describeExcludedNamespaces returns a message that lists the namespaces that match withoutAdded
// but not extended.
func (c *checker) describeExcludedNamespaces(withoutAdded, extended metav1.LabelSelector) string {
	if c.namespaces.object == nil {
		return "others have added to the namespaceSelector"
	}
	var excludedNames []string
	for _, namespace := range c.namespaces.object.Items {
		if matchesSelector(withoutAdded, namespace.Labels) && !matchesSelector(extended, namespace.Labels) {
			excludedNames = append(excludedNames, namespace.Name)
		}
	}
	return "what others have added to the namespaceSelector excludes " + cmp.Or(formatTruncatedList(excludedNames), "no namespace")
}

// suggestScopeSettings returns a fix that lists the settings that change defaultScope into scope.
func suggestScopeSettings(hook *registration.Hook, scope, defaultScope registration.Scope) string {
	var settings, fixes []string
	suggest := func(key, actual, defaultValue string) {
		if actual != defaultValue {
			settings = append(settings, fmt.Sprintf("%s%s: %q", webhookSettingPrefix, key, actual))
		}
	}
	suggest("timeoutSeconds", fmt.Sprint(scope.TimeoutSeconds), fmt.Sprint(defaultScope.TimeoutSeconds))
	defaultScope.TimeoutSeconds = scope.TimeoutSeconds
	if hook == registration.MutatingHook {
		suggest("namespaceSelector", formatSelector(scope.NamespaceSelector), formatSelector(defaultScope.NamespaceSelector))
		suggest("objectSelector", formatSelector(scope.ObjectSelector), formatSelector(defaultScope.ObjectSelector))
		suggest("failurePolicy", string(scope.FailurePolicy), string(defaultScope.FailurePolicy))
		defaultScope.NamespaceSelector = scope.NamespaceSelector
		defaultScope.ObjectSelector = scope.ObjectSelector
		defaultScope.FailurePolicy = scope.FailurePolicy
	}
	if len(settings) > 0 {
		fixes = append(fixes, fmt.Sprintf("add to ConfigMap %s: %s", config.OverridesConfigMapName, strings.Join(settings, " and ")))
	}
	if !defaultScope.Equal(scope) {
		fixes = append(fixes, "keep a copy of the object, since some of its scope has no setting")
	}
	return strings.Join(fixes, "; ")
}

func describeScope(scope registration.Scope) string {
	text := fmt.Sprintf("namespaceSelector %q, objectSelector %q, failurePolicy %s, timeout %d s",
		formatSelector(scope.NamespaceSelector), formatSelector(scope.ObjectSelector), scope.FailurePolicy, scope.TimeoutSeconds)
	if n := len(scope.MatchConditions); n > 0 {
		text += fmt.Sprintf(", %d matchConditions", n)
	}
	return text
}

// parseSelector converts a selector that the API server has validated. An invalid selector matches
// nothing.
func parseSelector(stored metav1.LabelSelector) labels.Selector {
	converted, err := metav1.LabelSelectorAsSelector(&stored)
	if err != nil {
		return labels.Nothing()
	}
	return converted
}

func formatSelector(stored metav1.LabelSelector) string { return parseSelector(stored).String() }

func matchesSelector(stored metav1.LabelSelector, set labels.Set) bool {
	return parseSelector(stored).Matches(set)
}

func (c *checker) namespaceLabels(name string) labels.Set {
	if c.namespaces.object != nil {
		for _, namespace := range c.namespaces.object.Items {
			if namespace.Name == name {
				return namespace.Labels
			}
		}
	}
	return labels.Set{corev1.LabelMetadataName: name}
}
