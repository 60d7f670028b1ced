package admission

import (
	"testing"

	regv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/cli/doctor"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

func TestDoctorReportsEachMisconfiguration(t *testing.T) {
	f := newFixture(t)
	// Stop the replica, which would otherwise repair the injected faults.
	r, _ := f.completeInstall()
	r.stop()
	f.setOverrides(map[string]string{"log.level": "info"}) // unsets the selectors, so the webhook's own scope applies
	healthyReport := f.runDoctor()

	type injectFault func(*fixture)
	updateMutating := func(change func(*regv1.MutatingWebhook)) injectFault {
		return func(f *fixture) {
			updateUntilCleanup(f, f.AdmissionregistrationV1().MutatingWebhookConfigurations(),
				registration.MutatingHook.ConfigurationName,
				func(c *regv1.MutatingWebhookConfiguration) { change(&c.Webhooks[0]) })
		}
	}
	updateValidating := func(change func(*regv1.ValidatingWebhook)) injectFault {
		return func(f *fixture) {
			updateUntilCleanup(f, f.AdmissionregistrationV1().ValidatingWebhookConfigurations(),
				registration.ValidatingHook.ConfigurationName,
				func(c *regv1.ValidatingWebhookConfiguration) { change(&c.Webhooks[0]) })
		}
	}
	setSetting := func(key, value string) injectFault {
		return func(f *fixture) {
			updateUntilCleanup(f, f.CoreV1().ConfigMaps(f.installNamespace), config.OverridesConfigMapName, func(c *corev1.ConfigMap) { c.Data[key] = value })
		}
	}
	setSecret := func(data map[string][]byte) injectFault {
		return func(f *fixture) {
			updateUntilCleanup(f, f.CoreV1().Secrets(f.installNamespace), certs.SecretName, func(s *corev1.Secret) { s.Data = data })
		}
	}
	updateService := func(change func(*corev1.ServiceSpec)) injectFault {
		return func(f *fixture) {
			updateUntilCleanup(f, f.CoreV1().Services(f.installNamespace), serviceName, func(s *corev1.Service) { change(&s.Spec) })
		}
	}
	setEndpoints := func(ready ...bool) injectFault {
		return func(f *fixture) {
			updateUntilCleanup(f, f.DiscoveryV1().EndpointSlices(f.installNamespace), serviceName, func(s *discoveryv1.EndpointSlice) {
				s.Endpoints = nil
				for _, r := range ready {
					s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{
						Addresses: []string{"192.0.2.1"}, Conditions: discoveryv1.EndpointConditions{Ready: &r},
					})
				}
			})
		}
	}
	updateContainer := func(change func(*corev1.Container)) injectFault {
		return func(f *fixture) {
			updateUntilCleanup(f, f.AppsV1().Deployments(f.installNamespace), wellknown.AdmissionDeployment, func(d *appsv1.Deployment) {
				change(&d.Spec.Template.Spec.Containers[1])
			})
		}
	}
	failClosed := updateMutating(func(w *regv1.MutatingWebhook) {
		w.FailurePolicy, w.NamespaceSelector, w.ObjectSelector = new(regv1.Fail), nil, nil
	})

	const ok, failed, warning, skipped = doctor.StatusOK, doctor.StatusFailed, doctor.StatusWarning, doctor.StatusNotChecked
	for _, c := range []struct {
		expected    expectedCheck
		injectFault injectFault
	}{
		{expectedCheck{failed, "config", "queues.yaml"}, setSetting("queues.yaml", "partitions: [")},
		{expectedCheck{warning, "config", "service.clusterId"}, setSetting("service.clusterID", "east")},
		{expectedCheck{failed, "secret", "cacert1.pem is missing or empty"}, setSecret(nil)},
		{expectedCheck{failed, "secret", "cacert1.pem expired"}, setSecret(f.newCASecretData(-oneDay, 100*oneDay))},
		{expectedCheck{failed, "secret", "renewal is overdue"}, setSecret(f.newCASecretData(100*oneDay, 10*oneDay))},
		{
			expectedCheck{ok, "secret", "needs no CAs"},
			updateContainer(func(c *corev1.Container) { c.Args = []string{"admission", "--cert-dir=/tls"} }),
		},
		{expectedCheck{failed, "ca-bundle", "differs from the CAs"}, setSecret(f.newCASecretData(100*oneDay, 200*oneDay))},
		{
			expectedCheck{failed, "ca-bundle", "validations: caBundle holds no"},
			updateValidating(func(w *regv1.ValidatingWebhook) { w.ClientConfig.CABundle = nil }),
		},
		{
			expectedCheck{failed, "webhook", "does not call"},
			updateMutating(func(w *regv1.MutatingWebhook) { w.ClientConfig.Service.Path = new("/other") }),
		},
		{
			expectedCheck{failed, "webhook", "its rules"},
			updateMutating(func(w *regv1.MutatingWebhook) { w.Rules[0].Resources = []string{"jobs"} }),
		},
		{expectedCheck{failed, "scope", "the settings call for"}, setSetting(namespaceSelectorKey, "team=ml")},
		{
			expectedCheck{failed, "scope", "scope Cluster"},
			updateMutating(func(w *regv1.MutatingWebhook) { w.Rules[0].Scope = new(regv1.ClusterScope) }),
		},
		{
			expectedCheck{failed, "scope", "leaves out the install namespace"},
			updateValidating(func(w *regv1.ValidatingWebhook) { w.NamespaceSelector.MatchLabels = batchLabels }),
		},
		{expectedCheck{warning, "scope", namespaceSelectorKey + `: "batch=yes"`}, updateMutating(setBatchSelector)},
		{expectedCheck{warning, "scope", "blocks the pods"}, failClosed},
		{expectedCheck{failed, "dry-run", "are refused"}, failClosed},
		{expectedCheck{skipped, "dry-run", "matchConditions"}, updateMutating(func(w *regv1.MutatingWebhook) {
			w.MatchConditions = []regv1.MatchCondition{{Name: "never", Expression: "false"}}
		})},
		{
			expectedCheck{warning, "dry-run", "no namespace is in scope"},
			setSetting("admissionController.filtering.processNamespaces", "^none$"),
		},
		{expectedCheck{failed, "service", "no TCP port 443"}, updateService(func(s *corev1.ServiceSpec) { s.Ports[0].Port = 8443 })},
		{
			expectedCheck{failed, "service", "maps to 9090, which is not"},
			updateService(func(s *corev1.ServiceSpec) { s.Ports[0].TargetPort = intstr.FromInt32(9090) }),
		},
		{expectedCheck{failed, "service", "its selector"}, updateService(func(s *corev1.ServiceSpec) { s.Selector = batchLabels })},
		{expectedCheck{failed, "endpoints", "no endpoints"}, setEndpoints()},
		{expectedCheck{failed, "endpoints", "none of its 1"}, setEndpoints(false)},
		{expectedCheck{warning, "endpoints", "only 1 of its 2"}, setEndpoints(false, true)},
		{expectedCheck{failed, "image", "narwhal:2"}, updateContainer(func(c *corev1.Container) { c.Image = "narwhal:2" })},
	} {
		t.Run(c.expected.checkName+" "+c.expected.substring, func(t *testing.T) {
			if c.expected.isInReport(healthyReport) {
				t.Fatalf("reported before the fault was injected:\n%s", formatReport(healthyReport))
			}
			c.injectFault(f.copyForSubtest(t))
			f.copyForSubtest(t).waitForDoctorCheck(c.expected)
		})
	}
}
