package registration

import (
	"slices"

	regv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/review"
)

// ServicePort is the port of the Service that the API server calls.
const ServicePort = 443

// Configuration represents both kinds of webhook configuration, because the fields of a validating
// webhook are a subset of those of a mutating webhook.
type Configuration = regv1.MutatingWebhookConfiguration

// Hook describes one of the two webhook configurations.
type Hook struct {
	Kind     string
	Resource schema.GroupVersionResource
	// ConfigurationName is the name of the configuration, and WebhookName is the name of its only
	// webhook.
	ConfigurationName, WebhookName string

	path                 string
	apiGroups, resources []string
}

// The two webhook configurations. Hooks lists both.
var (
	MutatingHook = &Hook{
		Kind:              "MutatingWebhookConfiguration",
		Resource:          regv1.SchemeGroupVersion.WithResource("mutatingwebhookconfigurations"),
		ConfigurationName: "yunikorn-admission-controller-mutations",
		WebhookName:       "admission-webhook.yunikorn.mutate-pods",
		path:              review.MutatePath,
		apiGroups:         []string{"", "apps", "batch"},
		resources: []string{
			"pods", "deployments", "replicasets", "statefulsets", "daemonsets", "jobs", "cronjobs",
			"replicationcontrollers",
		},
	}
	ValidatingHook = &Hook{
		Kind:              "ValidatingWebhookConfiguration",
		Resource:          regv1.SchemeGroupVersion.WithResource("validatingwebhookconfigurations"),
		ConfigurationName: "yunikorn-admission-controller-validations",
		WebhookName:       "admission-webhook.yunikorn.validate-conf",
		path:              review.ValidatePath,
		apiGroups:         []string{""},
		resources:         []string{"configmaps"},
	}
	Hooks = []*Hook{MutatingHook, ValidatingHook}
)

func (h *Hook) String() string { return h.Kind + " " + h.ConfigurationName }

// ListPermissions returns the permissions for verbs on the hook's configuration. All except create,
// which RBAC cannot restrict by name, are limited to ConfigurationName.
func (h *Hook) ListPermissions(verbs ...string) []clientconfig.Permission {
	permissions := clientconfig.NewPermissions("", h.Resource.GroupResource().String(), verbs...)
	for i, verb := range verbs {
		if verb != "create" {
			permissions[i].Name = h.ConfigurationName
		}
	}
	return permissions
}

// DecodeConfiguration converts the return values of a dynamic client call to a Configuration. A
// non-nil err is returned unchanged.
func DecodeConfiguration(object *unstructured.Unstructured, err error) (*Configuration, error) {
	if err != nil {
		return nil, err
	}
	configuration := &Configuration{}
	return configuration, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, configuration)
}

// FindWebhook returns the webhook in configuration that is named WebhookName, otherwise the first
// webhook, or nil if there is none.
func (h *Hook) FindWebhook(configuration *Configuration) *regv1.MutatingWebhook {
	if configuration == nil || len(configuration.Webhooks) == 0 {
		return nil
	}
	i := slices.IndexFunc(configuration.Webhooks, func(w regv1.MutatingWebhook) bool { return w.Name == h.WebhookName })
	return &configuration.Webhooks[max(i, 0)]
}

// BuildWebhook returns the desired webhook, which has the given scope and calls the given Service.
// The mutating webhook also matches the custom resources in kinds.
func (h *Hook) BuildWebhook(scope Scope, namespace, service string, kinds config.CustomResourceList, caBundle []byte) regv1.MutatingWebhook {
	webhook := regv1.MutatingWebhook{
		Name: h.WebhookName,
		ClientConfig: regv1.WebhookClientConfig{
			Service:  &regv1.ServiceReference{Namespace: namespace, Name: service, Path: new(h.path), Port: new(int32(ServicePort))},
			CABundle: caBundle,
		},
		Rules: []regv1.RuleWithOperations{{
			Operations: []regv1.OperationType{regv1.Create, regv1.Update},
			APIGroups:  h.apiGroups, APIVersions: []string{"v1"}, Resources: h.resources, Scope: &scope.RuleScope,
		}},
		SideEffects:             new(regv1.SideEffectClassNone),
		AdmissionReviewVersions: []string{"v1"},

		NamespaceSelector:  &scope.NamespaceSelector,
		ObjectSelector:     &scope.ObjectSelector,
		MatchConditions:    scope.MatchConditions,
		MatchPolicy:        &scope.MatchPolicy,
		FailurePolicy:      &scope.FailurePolicy,
		TimeoutSeconds:     &scope.TimeoutSeconds,
		ReinvocationPolicy: scope.ReinvocationPolicy,
	}
	if h == MutatingHook && scope.RuleScope != regv1.ClusterScope {
		for _, kind := range kinds {
			webhook.Rules = append(webhook.Rules, regv1.RuleWithOperations{
				Operations: webhook.Rules[0].Operations,
				APIGroups:  []string{kind.Group}, APIVersions: []string{"*"}, Resources: []string{kind.Resource},
				Scope: new(regv1.NamespacedScope),
			})
		}
	}
	return webhook
}

// buildConfiguration returns a copy of stored, or a new configuration if stored is nil, with
// webhook as its only webhook.
func (h *Hook) buildConfiguration(stored *Configuration, webhook regv1.MutatingWebhook) *Configuration {
	desired := &Configuration{
		APIVersion: regv1.SchemeGroupVersion.String(), Kind: h.Kind,
		Name: h.ConfigurationName,
	}
	if stored != nil {
		desired = stored.DeepCopy()
	}
	metav1.SetMetaDataLabel(&desired.ObjectMeta, "app", "yunikorn")
	desired.Webhooks = []regv1.MutatingWebhook{webhook}
	return desired
}
