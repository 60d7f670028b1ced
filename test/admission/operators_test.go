package admission

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	regv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/webhook"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/admissionpolicy"
)

// The test simulates KubeRay: a RayJob controls a RayCluster, which copies the RayJob's
// annotations and controls the pods.
func TestOperatorPodsInheritIdentityOfCustomResource(t *testing.T) {
	pf := newFixture(t).newPolicyFixture(admissionpolicy.OwnerRoleName)
	for _, kind := range []string{"RayJob", "RayCluster", "RayService"} {
		const manifest = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %ss.ray.io},
  spec: {group: ray.io, scope: Namespaced, names: {plural: %[1]ss, kind: %s},
    versions: [{name: v1, served: true, storage: true,
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`
		clustertest.ApplyManifest(t, "", fmt.Sprintf(manifest, strings.ToLower(kind), kind))
	}
	const operator, masters = "kuberay", "system:masters"
	formatUserInfo := func(user string) string {
		return `{"user":"` + user + `","groups":["system:masters","system:authenticated"]}`
	}
	newResourceClient := func(user, kind string) dynamic.ResourceInterface {
		return dynamic.NewForConfigOrDie(pf.newUserConfig(user, masters)).Resource(schema.GroupVersionResource{
			Group: "ray.io", Version: "v1", Resource: strings.ToLower(kind) + "s",
		}).Namespace(pf.workloadNamespace)
	}
	newControllerRefs := func(owner *unstructured.Unstructured) []metav1.OwnerReference {
		return []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())}
	}
	// createResource first waits until a dry run returns the expected identity annotation, because
	// the API server loads new CRDs and webhook rules asynchronously.
	createResource := func(user, kind string, owner *unstructured.Unstructured, expected string) (created *unstructured.Unstructured) {
		t.Helper()
		o := &unstructured.Unstructured{
			Object: map[string]any{"apiVersion": "ray.io/v1", "kind": kind, "spec": map[string]any{"template": "any"}},
		}
		o.SetGenerateName("ray-")
		if owner != nil {
			o.SetOwnerReferences(newControllerRefs(owner))
			o.SetAnnotations(owner.GetAnnotations())
		}
		pf.waitUntil(func() error {
			dryRunResult, err := newResourceClient(user, kind).Create(t.Context(), o, dryRunOptions)
			if err != nil {
				return err
			}
			return newErrorUnless(dryRunResult.GetAnnotations()[wellknown.UserInfoAnnotation] == expected, "a %s has %v", kind,
				dryRunResult.GetAnnotations())
		})
		created, err := newResourceClient(user, kind).Create(t.Context(), o, metav1.CreateOptions{})
		pf.requireNoError(err)
		return created
	}
	// createWorker creates a dry-run pod, and returns its schedulerName and identity annotation,
	// or the error message.
	createWorker := func(user string, owner *unstructured.Unstructured, userInfo string) string {
		p := newPod("worker")
		p.OwnerReferences = newControllerRefs(owner)
		if userInfo != "" {
			p.Annotations = map[string]string{wellknown.UserInfoAnnotation: userInfo}
		}
		created, err := pf.newUserClient(user, masters).CoreV1().Pods(pf.workloadNamespace).Create(t.Context(), p, dryRunOptions)
		if err != nil {
			return err.Error()
		}
		return created.Spec.SchedulerName + " " + created.Annotations[wellknown.UserInfoAnnotation] + "."
	}
	assertContains := func(description, actual, expected string) {
		t.Helper()
		if !strings.Contains(actual, expected) {
			t.Errorf("%s: got %s, expected %s", description, actual, expected)
		}
	}

	settings := map[string]string{
		accessKeyPrefix + "workloadKinds": "rayjobs.ray.io, rayclusters.ray.io",
		accessKeyPrefix + "operatorUsers": "^kuberay$",
	}
	pf.setOverrides(settings)
	r := pf.startHealthyReplica()
	pf.waitForObjects(isPresent, admissionpolicy.ManagedObjects...)
	rayJob := createResource("mira", "RayJob", nil, formatUserInfo("mira"))
	assertContains("without permission to read owners", createWorker(operator, rayJob, ""), "cannot read the owner")
	pf.grantPermissions(pf.installNamespace+"-owners",
		webhook.ListOwnerPermissions(config.Load(nil, &corev1.ConfigMap{Data: settings}).Settings.Admission.WorkloadKinds))

	rayCluster := createResource(operator, "RayCluster", rayJob, formatUserInfo("mira"))
	assertContains("a worker", createWorker(operator, rayCluster, ""), "yunikorn "+formatUserInfo("mira"))
	assertContains("an identity from the user's template", createWorker(operator, rayCluster, forgedUserInfo), formatUserInfo("mira"))
	submitter := newJob(forgedUserInfo)
	submitter.OwnerReferences = newControllerRefs(rayJob)
	submitted, err := pf.newUserClient(operator, masters).BatchV1().Jobs(pf.workloadNamespace).Create(t.Context(), submitter, dryRunOptions)
	pf.requireNoError(err)
	assertContains("the submitter's Job", submitted.Spec.Template.Annotations[wellknown.UserInfoAnnotation], formatUserInfo("mira"))

	assertContains("another user's owner reference", createWorker("omar", rayCluster, ""), formatUserInfo("omar"))
	ownerWithOtherUID := rayCluster.DeepCopy()
	ownerWithOtherUID.SetUID("earlier")
	assertContains("an owner with another UID", createWorker(operator, ownerWithOtherUID, ""), formatUserInfo(operator))
	assertContains("an identity without an owner", createWorker(operator, ownerWithOtherUID, formatUserInfo("mira")),
		"may not set annotation")
	unlisted := createResource("mira", "RayService", nil, "")
	unlisted.SetAnnotations(map[string]string{wellknown.UserInfoAnnotation: forgedUserInfo})
	pf.requireSuccess(newResourceClient("mira", "RayService").Update(t.Context(), unlisted, metav1.UpdateOptions{}))
	assertContains("an owner that is not listed", createWorker(operator, unlisted, ""), formatUserInfo(operator))

	rayCluster.SetAnnotations(map[string]string{wellknown.UserInfoAnnotation: forgedUserInfo})
	_, err = newResourceClient("omar", "RayCluster").Update(t.Context(), rayCluster, metav1.UpdateOptions{})
	assertContains("a user's update", fmt.Sprint(err), "may not set annotation")
	updated, err := newResourceClient(operator, "RayCluster").Update(t.Context(), rayCluster, metav1.UpdateOptions{})
	pf.requireNoError(err)
	assertContains("the operator's update", updated.GetAnnotations()[wellknown.UserInfoAnnotation], formatUserInfo("mira"))

	r.stop()
	pf.waitForPolicyEnforcement(nil, true, true)
	createResource("omar", "RayJob", nil, formatUserInfo("omar"))
	assertContains("a worker in an outage", createWorker(operator, rayCluster, ""), "yunikorn .")
	assertContains("a forged identity in an outage", createWorker(operator, rayCluster, forgedUserInfo),
		`failed calling webhook "operators.admission.narwhal"`)
	assertContains("a user's pod in an outage", createWorker("omar", rayCluster, formatUserInfo("omar")), formatUserInfo("omar"))

	// Make only the mutating webhook fail open, so that the operator webhook must check the
	// request.
	r = pf.startHealthyReplica(withRequestInterceptor(func(r *http.Request) error {
		return newErrorUnless(!isMutatingConfigurationWrite(r), "injected write failure")
	}))
	pf.updateMutatingWebhook(func(w *regv1.MutatingWebhook) { w.ClientConfig.Service.Path = new("/missed") })
	pf.waitUntil(func() error {
		forgedResult := createWorker(operator, rayCluster, forgedUserInfo)
		inheritedResult := createWorker(operator, rayCluster, formatUserInfo("mira"))
		return errors.Join(
			newErrorUnless(strings.Contains(forgedResult, "missed the request"), "a forged identity gives %s", forgedResult),
			newErrorUnless(inheritedResult == "yunikorn "+formatUserInfo("mira")+".", "the owner's identity gives %s", inheritedResult),
		)
	})
	r.stop()
	pf.setOverrides(nil)
	pf.startHealthyReplica()
	pf.waitForObjects(isAbsent, admissionpolicy.OperatorWebhook)
}
