package registration

import (
	"slices"

	regv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// Scope contains the webhook fields that the administrator controls: which requests the API server
// sends to the webhook, and what happens if a call fails.
type Scope struct {
	NamespaceSelector  metav1.LabelSelector          `json:"namespaceSelector,omitzero"`
	ObjectSelector     metav1.LabelSelector          `json:"objectSelector,omitzero"`
	MatchConditions    []regv1.MatchCondition        `json:"matchConditions,omitempty"`
	RuleScope          regv1.ScopeType               `json:"ruleScope"`
	MatchPolicy        regv1.MatchPolicyType         `json:"matchPolicy"`
	FailurePolicy      regv1.FailurePolicyType       `json:"failurePolicy"`
	TimeoutSeconds     int32                         `json:"timeoutSeconds"`
	ReinvocationPolicy *regv1.ReinvocationPolicyType `json:"reinvocationPolicy,omitempty"`
}

// Equal reports whether s and other are semantically equal.
func (s Scope) Equal(other Scope) bool { return equality.Semantic.DeepEqual(s, other) }

// ExtractScope returns the scope of webhook, with defaults for unset fields. For an empty webhook,
// the result is the scope of a new installation.
func (h *Hook) ExtractScope(webhook *regv1.MutatingWebhook) Scope {
	scope := Scope{
		NamespaceSelector: ptr.Deref(webhook.NamespaceSelector, metav1.LabelSelector{}),
		ObjectSelector:    ptr.Deref(webhook.ObjectSelector, metav1.LabelSelector{}),
		MatchConditions:   removeNameCondition(webhook.MatchConditions),
		RuleScope:         regv1.AllScopes,
		MatchPolicy:       ptr.Deref(webhook.MatchPolicy, regv1.Equivalent),
		FailurePolicy:     ptr.Deref(webhook.FailurePolicy, regv1.Ignore),
		TimeoutSeconds:    ptr.Deref(webhook.TimeoutSeconds, 10),
	}
	if len(webhook.Rules) > 0 {
		scope.RuleScope = ptr.Deref(webhook.Rules[0].Scope, regv1.AllScopes)
	}
	if h == MutatingHook {
		scope.ReinvocationPolicy = new(ptr.Deref(webhook.ReinvocationPolicy, regv1.NeverReinvocationPolicy))
	}
	return scope
}

// ResolveScope applies settings to the last known scope, and returns the new scope and the updated
// AppliedSelectors. A setting that is unset or invalid changes nothing.
func (h *Hook) ResolveScope(
	scope Scope, applied AppliedSelectors, settings *config.AdmissionSettings, installNamespace string,
) (Scope, AppliedSelectors) {
	if settings.TimeoutSeconds.IsSet {
		scope.TimeoutSeconds = settings.TimeoutSeconds.Value
	}
	if h == ValidatingHook {
		// A replica of an earlier release saves nameCondition as part of the scope.
		scope.MatchConditions = removeNameCondition(scope.MatchConditions)
		if scope.NamespaceSelector.Size() == 0 {
			scope.NamespaceSelector = newNamespaceSelector(installNamespace)
		}
		return scope, applied
	}
	if settings.FailurePolicy.IsSet {
		scope.FailurePolicy = settings.FailurePolicy.Value
	}
	if setting := settings.NamespaceSelector; setting.IsSet {
		excludeCritical := BuildCriticalNamespaceExclusion(installNamespace)
		if scope.FailurePolicy != regv1.Fail && !containsExpression(setting.Value.MatchExpressions, excludeCritical) {
			scope.NamespaceSelector = removeExpressions(scope.NamespaceSelector, excludeCritical)
		}
		scope.NamespaceSelector = mergeSelector(setting.Value, applied.NamespaceSelector, scope.NamespaceSelector)
		applied.NamespaceSelector = setting.Value
	}
	if setting := settings.ObjectSelector; setting.IsSet {
		scope.ObjectSelector, applied.ObjectSelector = mergeSelector(setting.Value, applied.ObjectSelector, scope.ObjectSelector), setting.Value
	}
	// A fail-closed webhook must exclude the critical namespaces. If neither setting is set, the
	// scope was configured manually and is kept unchanged; narwhal doctor warns about the risk.
	if scope.FailurePolicy == regv1.Fail && (settings.FailurePolicy.IsSet || settings.NamespaceSelector.IsSet) {
		scope.NamespaceSelector = AddExpressions(scope.NamespaceSelector, BuildCriticalNamespaceExclusion(installNamespace))
	}
	return scope, applied
}

// BuildCriticalNamespaceExclusion returns a selector expression that excludes ListCriticalNamespaces.
func BuildCriticalNamespaceExclusion(installNamespace string) metav1.LabelSelectorRequirement {
	return metav1.LabelSelectorRequirement{
		Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn,
		Values: ListCriticalNamespaces(installNamespace),
	}
}

// ListCriticalNamespaces returns the namespaces whose pods must start while the webhook is down.
func ListCriticalNamespaces(installNamespace string) []string {
	return slices.Compact([]string{installNamespace, metav1.NamespaceSystem})
}

func newNamespaceSelector(namespace string) metav1.LabelSelector {
	return metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}
}
