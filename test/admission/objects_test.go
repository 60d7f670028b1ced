package admission

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"io"
	"net/http"
	"strings"
	"time"

	regv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/webhook"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

const (
	testKeyBits = 1024
	oneDay      = 24 * time.Hour

	namespaceSelectorKey = "admissionController.webHook.namespaceSelector"
	failurePolicyKey     = "admissionController.webHook.failurePolicy"
)

var dryRunOptions = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}

// objectClient is a typed client of one resource.
type objectClient[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

func getObject[T any](f *fixture, client objectClient[T], name string) T {
	f.Helper()
	object, err := client.Get(context.Background(), name, metav1.GetOptions{})
	f.requireNoError(err)
	return object
}

func updateObject[T any](f *fixture, client objectClient[T], name string, change func(T)) {
	f.Helper()
	f.requireNoError(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object := getObject(f, client, name)
		change(object)
		_, err := client.Update(context.Background(), object, metav1.UpdateOptions{})
		return err
	}))
}

func (f *fixture) getSecret() *corev1.Secret {
	return getObject(f, f.CoreV1().Secrets(f.installNamespace), certs.SecretName)
}

func (f *fixture) setSecretData(data map[string][]byte) {
	updateObject(f, f.CoreV1().Secrets(f.installNamespace), certs.SecretName, func(s *corev1.Secret) { s.Data = data })
}

// newCA returns a CA with a validity period of one year that expires after remaining.
func (f *fixture) newCA(remaining time.Duration) *certs.Authority {
	key, err := rsa.GenerateKey(rand.Reader, testKeyBits)
	f.requireNoError(err)
	ca, err := certs.NewAuthority(key, time.Now().Add(remaining).AddDate(-1, 0, 0), 12)
	f.requireNoError(err)
	return ca
}

// newCASecretData returns Secret data with two CAs that expire after first and second.
func (f *fixture) newCASecretData(first, second time.Duration) map[string][]byte {
	data := map[string][]byte{}
	certs.CASlots[0].WriteCA(data, f.newCA(first))
	certs.CASlots[1].WriteCA(data, f.newCA(second))
	return data
}

func (f *fixture) getMutatingConfiguration() *regv1.MutatingWebhookConfiguration {
	return getObject(f, f.AdmissionregistrationV1().MutatingWebhookConfigurations(), registration.MutatingHook.ConfigurationName)
}

func (f *fixture) getValidatingConfiguration() *regv1.ValidatingWebhookConfiguration {
	return getObject(f, f.AdmissionregistrationV1().ValidatingWebhookConfigurations(), registration.ValidatingHook.ConfigurationName)
}

func (f *fixture) updateMutatingWebhook(change func(*regv1.MutatingWebhook)) {
	updateObject(f, f.AdmissionregistrationV1().MutatingWebhookConfigurations(),
		registration.MutatingHook.ConfigurationName, func(c *regv1.MutatingWebhookConfiguration) { change(&c.Webhooks[0]) })
}

// waitForMutatingWebhook waits until the configuration exists and its webhook satisfies condition.
func (f *fixture) waitForMutatingWebhook(condition func(*regv1.MutatingWebhook) bool) {
	f.Helper()
	f.waitUntil(func() error {
		c, err := f.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(f.Context(),
			registration.MutatingHook.ConfigurationName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return newErrorUnless(condition(&c.Webhooks[0]), "the webhook is %v", &c.Webhooks[0])
	})
}

func (f *fixture) setOverrides(data map[string]string) {
	f.Helper()
	configMaps, desired := f.CoreV1().ConfigMaps(f.installNamespace), &corev1.ConfigMap{ObjectMeta: newObjectMeta(config.OverridesConfigMapName), Data: data}
	_, err := configMaps.Update(f.Context(), desired, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = configMaps.Create(f.Context(), desired, metav1.CreateOptions{})
	}
	f.requireNoError(err)
}

func newPod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: newObjectMeta(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "work"}}}}
}

// checkPodRouting creates a dry-run pod in namespace. It returns an error unless the pod is
// admitted, and is routed to Narwhal exactly if expected is true.
func (f *fixture) checkPodRouting(namespace string, expected bool) error {
	created, err := f.CoreV1().Pods(namespace).Create(f.Context(), newPod("probe"), dryRunOptions)
	if err != nil {
		return err
	}
	return newErrorUnless((created.Spec.SchedulerName == wellknown.SchedulerName) == expected, "a pod in %s goes to %s",
		namespace, created.Spec.SchedulerName)
}

// waitForWebhookCalls waits until the API server calls both webhooks. namespace must be in the
// scope of the mutating webhook.
func (f *fixture) waitForWebhookCalls(namespace string) {
	f.Helper()
	f.waitUntil(func() error { return f.checkPodRouting(namespace, true) })
	f.waitUntil(func() error {
		invalid := &corev1.ConfigMap{ObjectMeta: newObjectMeta(config.DefaultsConfigMapName), Data: map[string]string{"log.level": "loud"}}
		_, err := f.CoreV1().ConfigMaps(f.installNamespace).Create(f.Context(), invalid, dryRunOptions)
		return newErrorUnless(err != nil && strings.Contains(err.Error(), "denied the request"), "an invalid ConfigMap gives %v", err)
	})
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// withRequestInterceptor passes each API request of a replica to intercept before it is sent.
// intercept may modify the request, or fail it by returning an error.
func withRequestInterceptor(intercept func(*http.Request) error) func(*webhook.Options) {
	return func(o *webhook.Options) {
		o.RESTConfig.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				r = r.Clone(r.Context())
				if err := intercept(r); err != nil {
					return nil, err
				}
				return next.RoundTrip(r)
			})
		})
	}
}

func newJob(userInfo string) *batchv1.Job {
	template := corev1.PodTemplateSpec{
		Annotations: map[string]string{wellknown.UserInfoAnnotation: userInfo},
		Spec:        newPod("").Spec,
	}
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return &batchv1.Job{ObjectMeta: newObjectMeta("job"), Spec: batchv1.JobSpec{Template: template}}
}

// withRewrittenRequests replaces old with replacement in the body of each write of the mutating
// configuration.
func withRewrittenRequests(old, replacement string) func(*webhook.Options) {
	return withRequestInterceptor(func(r *http.Request) error {
		if !isMutatingConfigurationWrite(r) {
			return nil
		}
		body, err := io.ReadAll(r.Body)
		text := strings.ReplaceAll(string(body), old, replacement)
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader(text)), int64(len(text))
		return err
	})
}
