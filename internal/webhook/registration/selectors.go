package registration

import (
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// appliedSelectorsAnnotation stores AppliedSelectors on the configuration, so that it is
	// updated atomically with the selectors that it describes.
	appliedSelectorsAnnotation = "admission.narwhal/selector-settings"
	// enforcerOptOutKey is the label or annotation that stops the AKS admissions enforcer from
	// adding expressions to a configuration's selectors.
	enforcerOptOutKey = "admissions.enforcer/disabled"
)

// AppliedSelectors contains the selectors that were last applied from the settings, or nil for a
// setting that was never applied. Any other expression on the webhook was added by a third party,
// and can only narrow the scope.
type AppliedSelectors struct {
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	ObjectSelector    *metav1.LabelSelector `json:"objectSelector,omitempty"`
}

// ParseAppliedSelectors decodes appliedSelectorsAnnotation. It returns the zero value if the
// annotation is absent or invalid.
func ParseAppliedSelectors(configuration *Configuration) (applied AppliedSelectors) {
	if json.Unmarshal([]byte(configuration.Annotations[appliedSelectorsAnnotation]), &applied) != nil {
		return AppliedSelectors{}
	}
	return applied
}

// enforcerOptOut contains the values that an administrator set for enforcerOptOutKey.
type enforcerOptOut struct {
	Label      string `json:"label,omitempty"`
	Annotation string `json:"annotation,omitempty"`
}

func readEnforcerOptOut(configuration *Configuration) enforcerOptOut {
	return enforcerOptOut{configuration.Labels[enforcerOptOutKey], configuration.Annotations[enforcerOptOutKey]}
}

// applyMetadata writes AppliedSelectors and EnforcerOptOut to the metadata of a configuration.
func (s savedScope) applyMetadata(meta *metav1.ObjectMeta) {
	if s.AppliedSelectors != (AppliedSelectors{}) {
		text, _ := json.Marshal(s.AppliedSelectors) // cannot fail: the value contains only strings
		metav1.SetMetaDataAnnotation(meta, appliedSelectorsAnnotation, string(text))
	}
	if s.EnforcerOptOut.Label != "" {
		metav1.SetMetaDataLabel(meta, enforcerOptOutKey, s.EnforcerOptOut.Label)
	}
	if s.EnforcerOptOut.Annotation != "" {
		metav1.SetMetaDataAnnotation(meta, enforcerOptOutKey, s.EnforcerOptOut.Annotation)
	}
}

// mergeSelector returns setting plus the expressions that third parties added to stored, in the
// order of stored. If applied is nil, the setting was never applied and replaces stored entirely.
func mergeSelector(setting, applied *metav1.LabelSelector, stored metav1.LabelSelector) metav1.LabelSelector {
	if applied == nil {
		return *setting
	}
	selector := removeExpressions(stored, FindAddedExpressions(*applied, *setting)...)
	selector.MatchLabels = setting.MatchLabels
	return AddExpressions(selector, setting.MatchExpressions...)
}

// FindAddedExpressions returns the expressions that are in selector but not in base.
func FindAddedExpressions(selector, base metav1.LabelSelector) []metav1.LabelSelectorRequirement {
	return removeExpressions(selector, base.MatchExpressions...).MatchExpressions
}

// ExtendsSelector reports whether selector has the same matchLabels as base and all of its
// expressions.
func ExtendsSelector(selector, base metav1.LabelSelector) bool {
	return equality.Semantic.DeepEqual(selector.MatchLabels, base.MatchLabels) && len(FindAddedExpressions(base, selector)) == 0
}

// AddExpressions returns a copy of selector with those of expressions that it lacks appended.
func AddExpressions(selector metav1.LabelSelector, expressions ...metav1.LabelSelectorRequirement) metav1.LabelSelector {
	selector.MatchExpressions = slices.Concat(
		selector.MatchExpressions, FindAddedExpressions(metav1.LabelSelector{MatchExpressions: expressions}, selector),
	)
	return selector
}

func removeExpressions(selector metav1.LabelSelector, expressions ...metav1.LabelSelectorRequirement) metav1.LabelSelector {
	selector.MatchExpressions = slices.DeleteFunc(slices.Clone(selector.MatchExpressions), func(e metav1.LabelSelectorRequirement) bool {
		return containsExpression(expressions, e)
	})
	return selector
}

func containsExpression(expressions []metav1.LabelSelectorRequirement, e metav1.LabelSelectorRequirement) bool {
	return slices.ContainsFunc(expressions, func(other metav1.LabelSelectorRequirement) bool {
		return equality.Semantic.DeepEqual(e, other)
	})
}

// extendsScope reports whether s equals base, ignoring expressions that were added to its selectors.
func (s Scope) extendsScope(base Scope) bool {
	extendsSelectors := ExtendsSelector(s.NamespaceSelector, base.NamespaceSelector) &&
		ExtendsSelector(s.ObjectSelector, base.ObjectSelector)
	s.NamespaceSelector, s.ObjectSelector = base.NamespaceSelector, base.ObjectSelector
	return extendsSelectors && s.Equal(base)
}
