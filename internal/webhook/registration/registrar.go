// Package registration reconciles the mutating and validating webhook configurations, and never
// widens the Scope that an administrator has set on them. Start reading at Registrar.SyncConfiguration.
package registration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	regv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
)

// ErrScopeUnknown means that a missing configuration was not created, because its scope could not
// be determined.
var ErrScopeUnknown = errors.New("not registering, since that could widen the scope")

// ErrScopeNotSaved means that the configuration is correct, but its scope was not saved on the
// Secret. The scope would be lost if the configuration were deleted and the process restarted.
var ErrScopeNotSaved = errors.New("cannot record the scope on Secret " + certs.SecretName)

// Registrar reconciles one webhook configuration. Sync must not be called concurrently.
type Registrar struct {
	Hook          *Hook
	Client        kubernetes.Interface
	DynamicClient dynamic.Interface
	Namespace     string
	Log           *slog.Logger

	hasSynced                 func() bool
	lastObservedConfiguration atomic.Pointer[observedConfiguration]
	cachedScope               *savedScope // the latest scope, even if saving it on the Secret failed
	webhook                   *regv1.MutatingWebhook
	// unconditionalRevision is the revision that the API server stored without nameCondition, as
	// versions before Kubernetes 1.28 do. Sync does not add the condition to that revision again,
	// which would cause an endless write loop.
	unconditionalRevision string
}

// observedConfiguration is the last observed state of the configuration. It comes from a watch,
// because a Get would miss an edit made just before a deletion.
type observedConfiguration struct {
	configuration *Configuration
	isDeleted     bool
}

// WatchConfiguration starts an informer for the configuration, which calls onChange for each event until ctx is
// done. It must be called before SyncConfiguration.
func (r *Registrar) WatchConfiguration(ctx context.Context, onChange func()) error {
	r.lastObservedConfiguration.Store(&observedConfiguration{isDeleted: true})
	handleEvent := func(object any, deleted bool) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		configuration, err := DecodeConfiguration(object.(*unstructured.Unstructured), nil)
		if err != nil {
			r.Log.Error("Cannot read a webhook configuration", "name", r.Hook.ConfigurationName, "error", err)
			return
		}
		r.lastObservedConfiguration.Store(&observedConfiguration{configuration, deleted})
		onChange()
	}
	informer := dynamicinformer.NewFilteredDynamicInformer(r.DynamicClient, r.Hook.Resource, "", 0, nil, func(options *metav1.ListOptions) {
		options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, r.Hook.ConfigurationName).String()
	}).Informer()
	handle, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { handleEvent(object, false) },
		UpdateFunc: func(_, object any) { handleEvent(object, false) },
		DeleteFunc: func(object any) { handleEvent(object, true) },
	})
	if err != nil {
		return err
	}
	r.hasSynced = handle.HasSynced
	go informer.RunWithContext(ctx)
	return nil
}

// SyncConfiguration creates or updates the configuration to match settings and the last known scope.
// buildCABundle maps the registered caBundle to the desired one.
func (r *Registrar) SyncConfiguration(ctx context.Context, settings *config.AdmissionSettings, buildCABundle func([]byte) []byte) error {
	if err := r.reconcileConfiguration(ctx, settings, buildCABundle); err != nil {
		return fmt.Errorf("%s: %w", r.Hook, err)
	}
	return nil
}

func (r *Registrar) reconcileConfiguration(ctx context.Context, settings *config.AdmissionSettings, buildCABundle func([]byte) []byte) error {
	if !r.hasSynced() {
		if err := clientconfig.CheckPermissions(ctx, r.Client, r.Hook.ListPermissions("list", "watch")); err != nil {
			return err
		}
		if !cache.WaitForCacheSync(ctx.Done(), r.hasSynced) {
			return ctx.Err()
		}
	}
	observed := r.lastObservedConfiguration.Load()
	saved, err := r.findLastScope(ctx, observed.configuration, settings)
	if err != nil {
		return err
	}
	saved.Scope, saved.AppliedSelectors = r.Hook.ResolveScope(saved.Scope, saved.AppliedSelectors, settings, r.Namespace)
	// Save the scope before writing the configuration, so that a crash cannot leave an unsaved
	// scope.
	saveErr := r.saveScope(ctx, saved)

	var caBundle []byte
	if webhook := r.Hook.FindWebhook(observed.configuration); webhook != nil {
		caBundle = webhook.ClientConfig.CABundle
	}
	stored := observed.configuration
	if observed.isDeleted {
		stored = nil
	}
	desiredWebhook := r.Hook.BuildWebhook(saved.Scope, r.Namespace, settings.ServiceName, settings.WorkloadKinds, buildCABundle(caBundle))
	desired := r.Hook.buildConfiguration(stored, desiredWebhook)
	if r.Hook == ValidatingHook && (stored == nil || formatRevision(stored) != r.unconditionalRevision) {
		desired.Webhooks[0].MatchConditions = appendNameCondition(saved.Scope.MatchConditions)
	}
	saved.applyMetadata(&desired.ObjectMeta)
	if !equality.Semantic.DeepEqual(stored, desired) {
		if err := r.writeConfiguration(ctx, desired, saved); err != nil {
			return err
		}
	}
	r.webhook = &desired.Webhooks[0]
	return saveErr
}

// RegisteredWebhook returns the webhook that SyncConfiguration last wrote or found up to date, or nil.
func (r *Registrar) RegisteredWebhook() *regv1.MutatingWebhook { return r.webhook }

// findLastScope returns the last known scope. In order of preference, it comes from configuration
// (even if deleted), cachedScope, the Secret or the defaults.
func (r *Registrar) findLastScope(ctx context.Context, configuration *Configuration, settings *config.AdmissionSettings) (savedScope, error) {
	scopeFromSecret, err := r.loadScope(ctx)
	if webhook := r.Hook.FindWebhook(configuration); webhook != nil {
		for _, candidate := range []*savedScope{r.cachedScope, scopeFromSecret} {
			if candidate != nil && candidate.AlteredRevision == formatRevision(configuration) {
				return *candidate, nil
			}
		}
		scope := r.Hook.ExtractScope(webhook)
		// If Narwhal was reinstalled in another namespace, validate the ConfigMaps of the new one.
		service := webhook.ClientConfig.Service
		selectsServiceNamespace := service != nil && ExtendsSelector(scope.NamespaceSelector, newNamespaceSelector(service.Namespace))
		if r.Hook == ValidatingHook && selectsServiceNamespace {
			scope.NamespaceSelector.MatchLabels = newNamespaceSelector(r.Namespace).MatchLabels
		}
		applied := ParseAppliedSelectors(configuration)
		if applied == (AppliedSelectors{}) && scopeFromSecret != nil {
			applied = scopeFromSecret.AppliedSelectors
		}
		return savedScope{Scope: scope, AppliedSelectors: applied, EnforcerOptOut: readEnforcerOptOut(configuration)}, nil
	}
	switch {
	case r.cachedScope != nil:
		return *r.cachedScope, nil
	case err != nil:
		return savedScope{}, fmt.Errorf("%w: %w", ErrScopeUnknown, err)
	case scopeFromSecret != nil:
		return *scopeFromSecret, nil
	case r.Hook == MutatingHook && settings.NamespaceSelector.IsInvalid:
		return savedScope{}, fmt.Errorf("%w: correct the setting admissionController.webHook.namespaceSelector", ErrScopeUnknown)
	case r.Hook == MutatingHook && settings.ObjectSelector.IsInvalid:
		return savedScope{}, fmt.Errorf("%w: correct the setting admissionController.webHook.objectSelector", ErrScopeUnknown)
	}
	return savedScope{Scope: r.Hook.ExtractScope(&regv1.MutatingWebhook{})}, nil
}

func (r *Registrar) loadScope(ctx context.Context) (*savedScope, error) {
	secret, err := r.Client.CoreV1().Secrets(r.Namespace).Get(ctx, certs.SecretName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return r.Hook.parseSavedScope(secret.Annotations)
}

func (r *Registrar) saveScope(ctx context.Context, saved savedScope) error {
	r.cachedScope = &saved
	if err := r.Hook.saveScope(ctx, r.Client.CoreV1().Secrets(r.Namespace), saved); err != nil {
		return fmt.Errorf("%w: %w", ErrScopeNotSaved, err)
	}
	return nil
}

// writeConfiguration writes desired, then reads it back and verifies its scope: an older API
// server drops unknown fields, and an admission policy may rewrite others.
func (r *Registrar) writeConfiguration(ctx context.Context, desired *Configuration, saved savedScope) error {
	scope := saved.Scope
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(desired)
	if err != nil {
		return err
	}
	client, object := r.DynamicClient.Resource(r.Hook.Resource), &unstructured.Unstructured{Object: content}
	var writeResult *Configuration
	if desired.ResourceVersion == "" {
		writeResult, err = DecodeConfiguration(client.Create(ctx, object, metav1.CreateOptions{}))
	} else {
		writeResult, err = DecodeConfiguration(client.Update(ctx, object, metav1.UpdateOptions{}))
	}
	if err != nil {
		return err
	}
	stored, err := DecodeConfiguration(client.Get(ctx, r.Hook.ConfigurationName, metav1.GetOptions{}))
	if err != nil {
		return err
	}
	if webhook := r.Hook.FindWebhook(stored); webhook == nil || !r.Hook.ExtractScope(webhook).extendsScope(scope) {
		alteredErr := fmt.Errorf(
			"its scope reads back differently from how it was written: "+
				"compare it with annotation %s on Secret %s, and look for a policy or an API server version that changes it",
			r.Hook.ScopeAnnotationKey(), certs.SecretName,
		)
		saved.AlteredRevision = formatRevision(writeResult)
		if err := r.saveScope(ctx, saved); err != nil {
			r.Log.Error("Cannot record a scope", "error", err)
		}
		return alteredErr
	}
	if webhook := r.Hook.FindWebhook(writeResult); webhook != nil && !slices.ContainsFunc(webhook.MatchConditions, isNameCondition) {
		r.unconditionalRevision = formatRevision(writeResult)
	}
	r.Log.Info("Wrote a webhook configuration", "name", r.Hook.ConfigurationName, "failurePolicy", scope.FailurePolicy,
		"namespaceSelector", metav1.FormatLabelSelector(&scope.NamespaceSelector),
		"objectSelector", metav1.FormatLabelSelector(&scope.ObjectSelector))
	return nil
}
