//go:build slow

package chart

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// This test uses the chart as Argo CD and Kustomize do: it renders the chart without cluster
// access, applies the objects at every sync, and finally prunes them.
func TestRenderedChartWorksWithoutHelm(t *testing.T) {
	r := newRelease(t)
	renderTemplate := func(args ...string) string {
		cmd := exec.Command("helm",
			append([]string{"template", r.name, chartDirectory, "--namespace", r.namespace, "--values=-", "--kubeconfig", os.DevNull},
				args...)...)
		cmd.Stdin = strings.NewReader(queueHelmValues)
		return must(captureOutput(cmd))
	}
	text := renderTemplate()
	assertEqual(t, "the chart without hooks", renderTemplate("--no-hooks"), text)
	objects := must(manifest.ReadObjects("helm template", strings.NewReader(text)))
	forEachObject := func(action func(dynamic.ResourceInterface, manifest.Object) error) {
		for _, object := range objects {
			resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
			requireNoError(t, action(dynamic.NewForConfigOrDie(r.Config()).Resource(resource).Namespace(object.GetNamespace()), object))
		}
	}
	applyObject := func(client dynamic.ResourceInterface, o manifest.Object) error {
		_, err := client.Apply(t.Context(), o.GetName(), o.Unstructured, metav1.ApplyOptions{FieldManager: "gitops"})
		return err
	}
	forEachObject(applyObject)
	admission, scheduler := r.startAdmissionController(), r.startScheduler()
	r.createPod("first", "limited", "1", "")
	r.waitForRunningPod("first")

	readGeneratedState := func() (versions []string) {
		secret := must(r.Client.CoreV1().Secrets(r.namespace).Get(t.Context(), "admission-controller-secrets", metav1.GetOptions{}))
		hooks := must(r.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(),
			"yunikorn-admission-controller-mutations", metav1.GetOptions{}))
		return []string{string(secret.Data["cacert1.pem"]), fmt.Sprint(hooks.Generation, len(hooks.Webhooks))}
	}
	before := readGeneratedState()
	forEachObject(applyObject)
	assertEqual(t, "the CA and the webhook after another sync", readGeneratedState(), before)

	admission.stop()
	scheduler.stop()
	forEachObject(func(client dynamic.ResourceInterface, o manifest.Object) error {
		return client.Delete(t.Context(), o.GetName(), metav1.DeleteOptions{})
	})
	clustertest.WaitUntil(t, func() error {
		registration := r.Client.AdmissionregistrationV1()
		mutating := must(registration.MutatingWebhookConfigurations().List(t.Context(), metav1.ListOptions{})).Items
		validating := must(registration.ValidatingWebhookConfigurations().List(t.Context(), metav1.ListOptions{})).Items
		if n := len(mutating) + len(validating); n > 0 {
			return fmt.Errorf("%d webhook configurations still exist", n)
		}
		return nil
	})
}
