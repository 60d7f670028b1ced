package admission

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	regv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

var batchLabels = map[string]string{"batch": "yes"}

func setBatchSelector(w *regv1.MutatingWebhook) { w.NamespaceSelector.MatchLabels = batchLabels }

func hasBatchSelector(w *regv1.MutatingWebhook) bool {
	return w.NamespaceSelector.MatchLabels["batch"] == "yes"
}

// waitForSavedScope waits until the scope saved on the Secret contains the batch selector.
func (f *fixture) waitForSavedScope() {
	f.waitUntil(func() error {
		annotations := f.getSecret().Annotations
		return newErrorUnless(strings.Contains(annotations[registration.MutatingHook.ScopeAnnotationKey()], "batch"),
			"the Secret has %v", annotations)
	})
}

func (f *fixture) assertWebhooksUnregistered() {
	f.Helper()
	_, err := f.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(f.Context(),
		registration.MutatingHook.ConfigurationName, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		f.Errorf("the mutating webhook is registered: %v", err)
	}
}

func TestFirstInstallRegistersBothWebhooks(t *testing.T) {
	f := newFixture(t)
	f.startHealthyReplica().stop()
	mutating, validating := f.getMutatingConfiguration(), f.getValidatingConfiguration()
	m, v := mutating.Webhooks[0], validating.Webhooks[0]
	newServiceReference := func(path string) *regv1.ServiceReference {
		return &regv1.ServiceReference{Namespace: f.installNamespace, Name: serviceName, Path: &path, Port: new(int32(443))}
	}
	for _, pair := range [][2]any{
		{
			"yunikorn-admission-controller-mutations admission-webhook.yunikorn.mutate-pods yunikorn",
			mutating.Name + " " + m.Name + " " + mutating.Labels["app"],
		},
		{
			"yunikorn-admission-controller-validations admission-webhook.yunikorn.validate-conf yunikorn",
			validating.Name + " " + v.Name + " " + validating.Labels["app"],
		},
		{newServiceReference("/mutate"), m.ClientConfig.Service}, {newServiceReference("/validate-conf"), v.ClientConfig.Service},
		{[]string{"", "apps", "batch"}, m.Rules[0].APIGroups}, {[]string{"configmaps"}, v.Rules[0].Resources},
		{
			"pods deployments replicasets statefulsets daemonsets jobs cronjobs replicationcontrollers",
			strings.Join(m.Rules[0].Resources, " "),
		},
		{[]regv1.OperationType{regv1.Create, regv1.Update}, m.Rules[0].Operations},
		{&metav1.LabelSelector{}, m.NamespaceSelector},
		{map[string]string{corev1.LabelMetadataName: f.installNamespace}, v.NamespaceSelector.MatchLabels},
		{regv1.Ignore, *m.FailurePolicy}, {regv1.Ignore, *v.FailurePolicy}, {int32(10), *m.TimeoutSeconds},
		{regv1.SideEffectClassNone, *v.SideEffects},
	} {
		if diff := cmp.Diff(pair[0], pair[1]); diff != "" {
			t.Error(diff)
		}
	}
}

func TestManuallySetWebhookScopeIsNeverWidened(t *testing.T) {
	testManuallySetWebhookScopeIsNeverWidened(newFixture(t), func() {})
}

// testManuallySetWebhookScopeIsNeverWidened is a regression test for YUNIKORN-3075. It calls duringOutage
// while no replica is running and the webhook configurations are deleted.
func testManuallySetWebhookScopeIsNeverWidened(f *fixture, duringOutage func()) {
	inScopeNamespace := f.createNamespace(metav1.ObjectMeta{Labels: batchLabels})
	outOfScopeNamespace := f.createNamespace(metav1.ObjectMeta{})
	f.setSecretData(f.newCASecretData(100*oneDay, 200*oneDay))
	r := f.startHealthyReplica()
	f.updateMutatingWebhook(func(w *regv1.MutatingWebhook) {
		setBatchSelector(w)
		w.ObjectSelector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: "skip", Operator: metav1.LabelSelectorOpDoesNotExist}}
		w.MatchConditions = []regv1.MatchCondition{{Name: "named", Expression: "request.name != 'skip'"}}
		w.Rules[0].Scope, w.FailurePolicy, w.TimeoutSeconds = new(regv1.NamespacedScope), new(regv1.Fail), new(int32(7))
		w.ReinvocationPolicy = new(regv1.IfNeededReinvocationPolicy)
	})
	expected := f.getMutatingConfiguration().Webhooks[0]
	assertScopeUnchanged := func(after string) {
		f.Helper()
		f.waitForMutatingWebhook(func(w *regv1.MutatingWebhook) bool { return len(w.Rules[0].Resources) > 1 })
		f.waitForWebhookCalls(inScopeNamespace)
		f.waitUntil(func() error { return f.checkPodRouting(outOfScopeNamespace, false) })
		actual := f.getMutatingConfiguration().Webhooks[0]
		expected.ClientConfig.CABundle = actual.ClientConfig.CABundle
		if diff := cmp.Diff(expected, actual); diff != "" {
			f.Fatalf("after %s (-expected +actual):\n%s", after, diff)
		}
	}

	f.updateMutatingWebhook(func(w *regv1.MutatingWebhook) {
		w.Name, w.ClientConfig.Service.Name, w.Rules[0].Resources = "renamed.example.org", "elsewhere", []string{"pods"}
	})
	assertScopeUnchanged("a repair")
	updateObject(f, f.CoreV1().Secrets(f.installNamespace), certs.SecretName, func(s *corev1.Secret) { certs.CASlots[0].WriteCA(s.Data, f.newCA(60*oneDay)) })
	r.renewalCheckSignal <- syscall.SIGUSR1
	r.waitForSigner(1)
	f.waitForCABundle()
	assertScopeUnchanged("a renewal")
	f.deleteWebhookConfigurations()
	assertScopeUnchanged("a deletion")
	r.stop()
	f.deleteWebhookConfigurations()
	duringOutage()
	f.startHealthyReplica()
	assertScopeUnchanged("a deletion and a restart")
}

func TestScopeEditJustBeforeDeletionIsPreserved(t *testing.T) {
	f := newFixture(t)
	f.startHealthyReplica()
	f.updateMutatingWebhook(setBatchSelector)
	f.deleteWebhookConfigurations()
	f.waitForMutatingWebhook(hasBatchSelector)
}

func TestSettingsSetScopeAndFailPolicyExemptsCriticalNamespaces(t *testing.T) {
	f := newFixture(t)
	inScopeNamespace := f.createNamespace(metav1.ObjectMeta{Labels: batchLabels})
	r := f.startHealthyReplica()
	f.setOverrides(map[string]string{namespaceSelectorKey: "batch=yes", "admissionController.webHook.timeoutSeconds": "3"})
	f.waitForMutatingWebhook(hasBatchSelector)
	f.updateMutatingWebhook(func(w *regv1.MutatingWebhook) { w.NamespaceSelector = nil })
	f.waitForMutatingWebhook(hasBatchSelector)

	f.setOverrides(map[string]string{failurePolicyKey: "Fail"})
	f.waitForMutatingWebhook(func(w *regv1.MutatingWebhook) bool { return hasBatchSelector(w) && *w.FailurePolicy == regv1.Fail })
	f.setOverrides(map[string]string{failurePolicyKey: "Fail", namespaceSelectorKey: ""})
	f.waitForMutatingWebhook(func(w *regv1.MutatingWebhook) bool { return !hasBatchSelector(w) })
	if v := f.getValidatingConfiguration().Webhooks[0]; *v.TimeoutSeconds != 3 || *v.FailurePolicy != regv1.Ignore {
		t.Errorf("the validating webhook is %v", &v)
	}
	r.stop()
	f.waitUntil(func() error {
		return errors.Join(
			newErrorUnless(f.checkPodRouting(inScopeNamespace, false) != nil, "a pod was admitted with the webhook down"),
			f.checkPodRouting(f.installNamespace, false), f.checkPodRouting("kube-system", false),
		)
	})
}

func TestUnknownScopeRegistersNoWebhook(t *testing.T) {
	f := newFixture(t)
	invalid := map[string]string{namespaceSelectorKey: "batch in yes"}
	f.setOverrides(invalid)
	r := f.startReplica()
	r.waitForHealth(http.StatusServiceUnavailable, namespaceSelectorKey)
	f.assertWebhooksUnregistered()
	f.setOverrides(map[string]string{namespaceSelectorKey: "batch=yes"})
	r.waitForHealth(http.StatusOK, "OK")
	r.stop()

	f.deleteWebhookConfigurations()
	f.setOverrides(invalid)
	f.startHealthyReplica().stop()
	f.waitForMutatingWebhook(hasBatchSelector)

	f.deleteWebhookConfigurations()
	updateObject(f, f.CoreV1().Secrets(f.installNamespace), certs.SecretName, func(s *corev1.Secret) {
		s.Annotations[registration.MutatingHook.ScopeAnnotationKey()] = "{"
	})
	f.startReplica().waitForHealth(http.StatusServiceUnavailable, "is unreadable")
	f.assertWebhooksUnregistered()
}

func isMutatingConfigurationWrite(r *http.Request) bool {
	return r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/mutatingwebhookconfigurations")
}

func TestHealthFailsWhileConfigurationCannotBeRecreated(t *testing.T) {
	f := newFixture(t)
	var shouldReject atomic.Bool
	r := f.startHealthyReplica(withRequestInterceptor(func(r *http.Request) error {
		return newErrorUnless(!shouldReject.Load() || !isMutatingConfigurationWrite(r), "injected write failure")
	}))
	shouldReject.Store(true)
	f.deleteWebhookConfigurations()
	r.waitForHealth(http.StatusServiceUnavailable, registration.MutatingHook.ConfigurationName)
	shouldReject.Store(false)
	r.waitForHealth(http.StatusOK, "OK")
	f.waitForWebhookCalls(f.installNamespace)
}

func TestScopeAlteredOnWriteIsReportedAndNotSaved(t *testing.T) {
	f := newFixture(t)
	r := f.startHealthyReplica()
	f.updateMutatingWebhook(setBatchSelector)
	f.waitForSavedScope()
	r.stop()
	f.deleteWebhookConfigurations()

	// Rename the field so that the API server drops it as unknown.
	r = f.startReplica(withRewrittenRequests(`"namespaceSelector"`, `"namespaceSelecto_"`))
	r.waitForHealth(http.StatusServiceUnavailable, "reads back differently")
	r.stop()
	f.startHealthyReplica()
	f.waitForMutatingWebhook(hasBatchSelector)
}

func TestInstallMovedToNewNamespaceValidatesThatNamespace(t *testing.T) {
	newFixture(t).startHealthyReplica().stop()
	f := newFixture(t)
	f.startHealthyReplica().waitForWebhookCalls(f.installNamespace)
	if f.getValidatingConfiguration().Webhooks[0].ClientConfig.Service.Namespace != f.installNamespace {
		t.Error("the webhook points to the old namespace")
	}
}
