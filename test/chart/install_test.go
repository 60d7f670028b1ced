//go:build slow

package chart

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

const queueHelmValues = `
yunikornDefaults:
  queues.yaml: |
    partitions:
    - name: default
      placementrules: [{name: provided}]
      queues:
      - name: root
        submitacl: "*"
        queues:
        - {name: limited, resources: {max: {vcore: 4}}}
        - {name: guaranteed, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}
`

// createPod creates a pod whose application ID is its name. extraYAML is merged into the pod, with
// each "Y/" expanded to "yunikorn.apache.org/". By default schedulerName is unset, so that
// admission must set it.
func (r *helmRelease) createPod(name, queue, cpu, extraYAML string) {
	r.Helper()
	var pod corev1.Pod
	base := fmt.Sprintf(`{metadata: {name: %s, labels: {applicationId: %[1]s, queue: root.%s}},
  spec: {containers: [{name: main, image: none, resources: {requests: {cpu: %s}}}]}}`, name, queue, cpu)
	for _, text := range []string{base, extraYAML} {
		requireNoError(r.T, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "Y/", "yunikorn.apache.org/")), &pod))
	}
	must(r.Client.CoreV1().Pods(r.workloadNamespace).Create(r.Context(), &pod, metav1.CreateOptions{}))
}

func isPodRunning(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }

func (r *helmRelease) waitForRunningPod(name string) *corev1.Pod {
	r.Helper()
	return clustertest.WaitForPod(r, r.workloadNamespace, name, isPodRunning)
}

func (r *helmRelease) waitForPendingReason(name, reason string) {
	r.Helper()
	clustertest.WaitForPod(r, r.workloadNamespace, name, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == reason })
	})
}

func (r *helmRelease) waitForPlaceholderCount(expected int) {
	r.Helper()
	clustertest.WaitUntil(r, func() error {
		pods := must(r.Client.CoreV1().Pods(r.workloadNamespace).List(r.Context(), metav1.ListOptions{})).Items
		pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !gangspec.IsPlaceholder(&pod) })
		if len(pods) != expected {
			return fmt.Errorf("%d placeholders, expected %d", len(pods), expected)
		}
		return nil
	})
}

func TestChartRBACSupportsEveryWorkloadType(t *testing.T) {
	r := newRelease(t)
	r.runHelmCommand(queueHelmValues, "install", chartDirectory)
	admission, scheduler := r.startAdmissionController(), r.startScheduler()

	r.createPod("driver", "limited", "100m", `metadata: {annotations: {Y/task-group-name: all,
  Y/task-groups: '[{"name": "all", "minMember": 2, "minResource": {"cpu": "100m"}}]'}}`)
	r.waitForPlaceholderCount(1)
	r.createPod("executor", "limited", "100m", "metadata: {labels: {applicationId: driver}, annotations: {Y/task-group-name: all}}")
	r.waitForRunningPod("executor")
	r.waitForPlaceholderCount(0)

	clustertest.ApplyManifest(t, r.workloadNamespace, string(must(os.ReadFile("testdata/claims.yaml"))))
	r.createPod("volume", "limited", "0", "spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: disk}}]}")
	r.createPod("device", "limited", "0", "spec: {resourceClaims: [{name: gpu, resourceClaimName: gpu}]}")
	r.waitForRunningPod("volume")
	r.waitForRunningPod("device")

	r.createPod("victim", "limited", "3", "")
	r.waitForRunningPod("victim")
	r.createPod("preemptor", "guaranteed", "2", "")
	r.waitForRunningPod("preemptor")

	r.createPod("pending", "limited", "3", "")
	r.waitForPendingReason("pending", corev1.PodReasonUnschedulable)
	clustertest.WaitUntil(t, func() error {
		events := must(r.Client.CoreV1().Events(r.workloadNamespace).List(t.Context(),
			metav1.ListOptions{FieldSelector: "reason=Scheduled,involvedObject.name=preemptor"}))
		if len(events.Items) == 0 {
			return fmt.Errorf("namespace %s has no Scheduled Event for the preemptor", r.workloadNamespace)
		}
		return nil
	})

	t.Run("the dashboard and the alerts use series that exist", func(t *testing.T) {
		checkMetricSeries(t, must(scheduler.fetchPath("/metrics", ""))+must(admission.fetchPath("/metrics", "")))
	})
}

func TestCertManagerCertificatesServeWebhookAndAuthenticatedAPI(t *testing.T) {
	r := newRelease(t)
	for _, kind := range []string{"Issuer", "Certificate"} {
		clustertest.ApplyManifest(t, "", fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.cert-manager.io},
  spec: {group: cert-manager.io, scope: Namespaced, names: {plural: %[1]s, kind: %s},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, strings.ToLower(kind)+"s", kind))
	}
	clustertest.WaitUntil(t, func() error {
		return r.tryHelmCommand("{certManager: {enabled: true}, rest: {authenticate: true, tls: {enabled: true}}}",
			"upgrade", "--install", chartDirectory)
	})
	r.issueCertificates()
	r.startAdmissionController()
	scheduler := r.startScheduler()

	token := must(r.ServiceAccountConfig(t.Context(), r.workloadNamespace, "reader")).BearerToken
	_, err := scheduler.fetchPath("/ws/v1/partitions", "")
	assertErrorContains(t, err, "401")
	_, err = scheduler.fetchPath("/metrics", token)
	assertErrorContains(t, err, "403")
	clustertest.ApplyManifest(t, "", fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %s},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: narwhal-reader}, subjects: [{kind: ServiceAccount, name: reader, namespace: %[1]s}]}`, r.workloadNamespace))
	scheduler.waitForResponse(t, "/ws/v1/partitions", token, "default")
}

// issueCertificates simulates cert-manager: it creates the Secret of each Certificate.
func (r *helmRelease) issueCertificates() {
	certificates := dynamic.NewForConfigOrDie(r.Config()).Resource(schema.GroupVersionResource{
		Group:    "cert-manager.io",
		Version:  "v1",
		Resource: "certificates",
	})
	for _, certificate := range must(certificates.Namespace(r.namespace).List(r.Context(), metav1.ListOptions{})).Items {
		name, _, _ := unstructured.NestedString(certificate.Object, "spec", "secretName")
		hosts, _, _ := unstructured.NestedStringSlice(certificate.Object, "spec", "dnsNames")
		chain, key, err := certutil.GenerateSelfSignedCertKey("issued.invalid", nil, hosts)
		requireNoError(r.T, err)
		ca := must(certutil.EncodeCertificates(must(certutil.ParseCertsPEM(chain))[1]))
		secret := &corev1.Secret{
			Name: name,
			Data: map[string][]byte{"tls.crt": chain, "tls.key": key, "ca.crt": ca},
		}
		must(r.Client.CoreV1().Secrets(r.namespace).Create(r.Context(), secret, metav1.CreateOptions{}))
	}
}
