// Package admissionpolicy builds and reconciles the CEL admission policies. With them, the API
// server routes pods to the scheduler and protects the identity annotation even while no admission
// controller is running. Start reading at ManagedObjects and Reconciler.
package admissionpolicy

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	regv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/review"
)

// OwnerRoleName is the name of the chart's ClusterRole that grants access to the managed objects. It
// is also their owner, so they are garbage-collected when it is deleted.
const OwnerRoleName = "narwhal-admission-policies"

// digestAnnotation stores the SHA-256 of the desired spec. It distinguishes a selector expression
// that was inherited from the webhook, and must be removed with the original, from one that a
// third party added to the object.
const digestAnnotation = "admission.narwhal/digest"

// ManagedObject describes one cluster-scoped object that the Reconciler maintains.
type ManagedObject struct {
	Kind, Resource, Name string

	versions []string // supported API versions, in order of preference
	// buildObject returns nil if the object should not exist.
	buildObject func(Inputs) runtime.Object
}

// The managed objects. Each policy precedes its binding.
var (
	IdentityPolicy = &ManagedObject{
		"ValidatingAdmissionPolicy", "validatingadmissionpolicies", "narwhal-identity", []string{"v1"},
		Inputs.buildIdentityPolicy,
	}
	IdentityBinding = &ManagedObject{
		"ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", "narwhal-identity", []string{"v1"},
		Inputs.buildIdentityBinding,
	}
	RoutingPolicy = &ManagedObject{
		"MutatingAdmissionPolicy", "mutatingadmissionpolicies", "narwhal-routing", []string{"v1", "v1beta1"},
		Inputs.buildRoutingPolicy,
	}
	RoutingBinding = &ManagedObject{
		"MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings", "narwhal-routing",
		[]string{"v1", "v1beta1"}, Inputs.buildRoutingBinding,
	}
	OperatorWebhook = &ManagedObject{
		"ValidatingWebhookConfiguration", "validatingwebhookconfigurations", "narwhal-operators", []string{"v1"},
		Inputs.buildOperatorWebhook,
	}

	// ManagedObjects lists the objects in reconciliation order. OperatorWebhook is first, because
	// the policies exempt operators and rely on it to check their requests.
	ManagedObjects = []*ManagedObject{OperatorWebhook, IdentityPolicy, IdentityBinding, RoutingPolicy, RoutingBinding}
)

func (o *ManagedObject) String() string { return o.Kind + " " + o.Name }

// ListRequiredPermissions returns the permissions that OwnerRoleName grants.
func ListRequiredPermissions() []clientconfig.Permission {
	permissions := []clientconfig.Permission{{Verb: "get", Group: "rbac.authorization.k8s.io", Resource: "clusterroles", Name: OwnerRoleName}}
	for _, o := range ManagedObjects {
		permissions = append(permissions, clientconfig.Permission{Verb: "create", Group: regv1.GroupName, Resource: o.Resource})
		for _, verb := range []string{"get", "list", "watch", "update", "delete"} {
			permissions = append(permissions, clientconfig.Permission{
				Verb: verb, Group: regv1.GroupName, Resource: o.Resource, Name: o.Name,
			})
		}
	}
	return permissions
}

// ServedResources maps each managed object to its API resource. It omits objects whose resource
// the API server does not serve.
type ServedResources map[*ManagedObject]schema.GroupVersionResource

// DiscoverResources queries API discovery for the resources of ManagedObjects.
func DiscoverResources(ctx context.Context, client discovery.ServerResourcesInterfaceWithContext) (ServedResources, error) {
	served := ServedResources{}
	for _, version := range []string{"v1beta1", "v1"} { // v1 overrides v1beta1
		group := schema.GroupVersion{Group: regv1.GroupName, Version: version}
		list, err := client.ServerResourcesForGroupVersionWithContext(ctx, group.String())
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("cannot ask which admission policies are served: %w", err)
		}
		for _, o := range ManagedObjects {
			isServed := slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == o.Resource })
			if isServed && slices.Contains(o.versions, version) {
				served[o] = group.WithResource(o.Resource)
			}
		}
	}
	return served, nil
}

// Inputs contains everything that the managed objects are built from.
type Inputs struct {
	Namespace string
	Settings  *config.AdmissionSettings
	// Webhook is the registered mutating webhook, or nil while it is unregistered because its
	// scope is unknown.
	Webhook *regv1.MutatingWebhook
}

// BuildDesiredObject returns the desired state of the object, or nil if it should not exist.
func (o *ManagedObject) BuildDesiredObject(in Inputs, gvr schema.GroupVersionResource) *unstructured.Unstructured {
	if in.Webhook == nil {
		return nil
	}
	typed := o.buildObject(in)
	if typed == nil {
		return nil
	}
	// Neither conversion can fail for built-in Kubernetes types.
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	encoded, _ := json.Marshal(content[o.specFieldName()])
	desired := &unstructured.Unstructured{Object: map[string]any{o.specFieldName(): content[o.specFieldName()]}}
	desired.SetGroupVersionKind(gvr.GroupVersion().WithKind(o.Kind))
	desired.SetName(o.Name)
	desired.SetLabels(map[string]string{"app": "yunikorn"})
	desired.SetAnnotations(map[string]string{digestAnnotation: fmt.Sprintf("%x", sha256.Sum256(encoded))})
	return desired
}

// specFieldName returns the top-level field that contains the object's specification.
func (o *ManagedObject) specFieldName() string {
	if o == OperatorWebhook {
		return "webhooks"
	}
	return "spec"
}

// IsUpToDate reports whether stored equals desired, ignoring expressions that were added to its
// namespace selector.
func (o *ManagedObject) IsUpToDate(stored, desired *unstructured.Unstructured) bool {
	stored = stored.DeepCopy()
	storedParent, desiredParent := o.findSelectorParent(stored), o.findSelectorParent(desired)
	hasSelectors := storedParent != nil && desiredParent != nil
	if hasSelectors && registration.ExtendsSelector(extractNamespaceSelector(storedParent), extractNamespaceSelector(desiredParent)) {
		storedParent["namespaceSelector"] = desiredParent["namespaceSelector"]
	}
	return stored.GetAnnotations()[digestAnnotation] == desired.GetAnnotations()[digestAnnotation] &&
		equality.Semantic.DeepEqual(stored.Object[o.specFieldName()], desired.Object[o.specFieldName()])
}

// findSelectorParent returns the map in object that contains namespaceSelector, or nil.
func (o *ManagedObject) findSelectorParent(object *unstructured.Unstructured) (parent map[string]any) {
	switch field := object.Object[o.specFieldName()].(type) {
	case map[string]any:
		parent, _ = field["matchConstraints"].(map[string]any)
	case []any:
		if len(field) > 0 {
			parent, _ = field[0].(map[string]any)
		}
	}
	return parent
}

func extractNamespaceSelector(selectorParent map[string]any) (selector metav1.LabelSelector) {
	content, _ := selectorParent["namespaceSelector"].(map[string]any)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(content, &selector) // already validated by the API server
	return selector
}

// buildNamespaceSelector returns the webhook's namespace selector, excluding the namespaces whose
// pods are needed to recover the cluster and Narwhal.
func (in Inputs) buildNamespaceSelector() *metav1.LabelSelector {
	return new(registration.AddExpressions(*in.Webhook.NamespaceSelector, registration.BuildCriticalNamespaceExclusion(in.Namespace)))
}

func (in Inputs) buildMatchConstraints() *regv1.MatchResources {
	constraints := &regv1.MatchResources{
		NamespaceSelector: in.buildNamespaceSelector(), ObjectSelector: in.Webhook.ObjectSelector,
		MatchPolicy: in.Webhook.MatchPolicy,
	}
	for _, rule := range in.Webhook.Rules {
		constraints.ResourceRules = append(constraints.ResourceRules, regv1.NamedRuleWithOperations{RuleWithOperations: rule})
	}
	return constraints
}

func (in Inputs) buildIdentityPolicy() runtime.Object {
	if !in.Settings.IsValidatingPolicyEnabled {
		return nil
	}
	return &regv1.ValidatingAdmissionPolicy{Spec: regv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: in.buildMatchConstraints(), MatchConditions: in.Webhook.MatchConditions, FailurePolicy: in.Webhook.FailurePolicy,
		Variables:   buildVariables(in.Settings),
		Validations: append(buildIdentityValidations(), buildProtectionValidations(in.Settings, in.Namespace)...),
	}}
}

func (in Inputs) buildIdentityBinding() runtime.Object {
	if !in.Settings.IsValidatingPolicyEnabled {
		return nil
	}
	return &regv1.ValidatingAdmissionPolicyBinding{Spec: regv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: "narwhal-identity", ValidationActions: []regv1.ValidationAction{regv1.Deny},
	}}
}

func (in Inputs) buildRoutingPolicy() runtime.Object {
	if !in.Settings.IsMutatingPolicyEnabled {
		return nil
	}
	constraints := in.buildMatchConstraints()
	// Exclude pod updates: the policy never mutates an existing pod, and even an empty patch costs
	// API server CPU.
	constraints.ExcludeResourceRules = []regv1.NamedRuleWithOperations{{
		Operations: []regv1.OperationType{regv1.Update},
		APIGroups:  []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"},
		Scope: new(regv1.AllScopes)}}
	variables, patch := buildMutation(in.Settings)
	return &regv1.MutatingAdmissionPolicy{Spec: regv1.MutatingAdmissionPolicySpec{
		MatchConstraints: constraints, MatchConditions: in.Webhook.MatchConditions, FailurePolicy: in.Webhook.FailurePolicy,
		Variables: variables, ReinvocationPolicy: regv1.NeverReinvocationPolicy,
		Mutations: []regv1.Mutation{{PatchType: regv1.PatchTypeJSONPatch, JSONPatch: &regv1.JSONPatch{Expression: patch}}},
	}}
}

func (in Inputs) buildRoutingBinding() runtime.Object {
	if !in.Settings.IsMutatingPolicyEnabled {
		return nil
	}
	return &regv1.MutatingAdmissionPolicyBinding{Spec: regv1.MutatingAdmissionPolicyBindingSpec{PolicyName: "narwhal-routing"}}
}

// buildOperatorWebhook returns a fail-closed webhook that checks the identity set by operators.
// See rules.Rules.CheckIdentity.
func (in Inputs) buildOperatorWebhook() runtime.Object {
	if len(in.Settings.OperatorUsers.Expressions()) == 0 || in.Settings.BypassesAuth {
		return nil
	}
	w := in.Webhook.DeepCopy()
	w.ClientConfig.Service.Path = new(review.OperatorsPath)
	return &regv1.ValidatingWebhookConfiguration{Webhooks: []regv1.ValidatingWebhook{{
		Name: "operators.admission.narwhal", ClientConfig: w.ClientConfig, Rules: w.Rules, FailurePolicy: new(regv1.Fail),
		NamespaceSelector: in.buildNamespaceSelector(), ObjectSelector: w.ObjectSelector, MatchPolicy: w.MatchPolicy,
		MatchConditions: append(w.MatchConditions, regv1.MatchCondition{
			Name: "admission.narwhal/operator-sets-identity", Expression: buildOperatorMatchCondition(in.Settings),
		}),
		SideEffects: w.SideEffects, TimeoutSeconds: w.TimeoutSeconds, AdmissionReviewVersions: w.AdmissionReviewVersions,
	}}}
}
