package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/rules"
)

const (
	probeName = "narwhal-doctor"
	// maxProbeAttempts is the maximum number of namespaces in which probePod tries a dry run. A
	// namespace can reject the pod for unrelated reasons, such as a quota.
	maxProbeAttempts = 5

	webhookConnectivityFix = "mend the other failures; if there are none, let the API server reach the admission pods " +
		"on port 9089 (NetworkPolicy, firewall) and look for 'failed calling webhook' in its log"
)

// dryRunCreateObject sends a dry-run create request for object and decodes the response into object.
// responded is true if the response has the probe warning of Narwhal's webhook.
func (c *checker) dryRunCreateObject(ctx context.Context, namespace, resource string, object runtime.Object) (responded bool, err error) {
	result := c.client.CoreV1().RESTClient().Post().Namespace(namespace).Resource(resource).
		Param("dryRun", metav1.DryRunAll).Body(object).Do(ctx)
	for _, warning := range result.Warnings() {
		if version, ok := strings.CutPrefix(warning.Text, rules.ProbeWarningPrefix); ok {
			responded, c.hasWebhookResponded, c.admissionVersion = true, true, version
		}
	}
	return responded, result.Into(object)
}

// newProbeMeta returns metadata with the probe annotation and with labels that satisfy the Equals,
// In and Exists requirements of scope.ObjectSelector.
func newProbeMeta(name string, scope *registration.Scope) metav1.ObjectMeta {
	set := labels.Set{}
	requirements, _ := parseSelector(scope.ObjectSelector).Requirements()
	for _, r := range requirements {
		switch r.Operator() {
		case selection.Equals, selection.In:
			set[r.Key()] = r.ValuesUnsorted()[0]
		case selection.Exists:
			set[r.Key()] = cmp.Or(set[r.Key()], probeName)
		}
	}
	return metav1.ObjectMeta{Name: name, Labels: set, Annotations: map[string]string{rules.ProbeAnnotation: "true"}}
}

func isWebhookCallFailure(hook *registration.Hook, err error) bool {
	return err != nil && strings.Contains(err.Error(), fmt.Sprintf("failed calling webhook %q", hook.WebhookName))
}

// reportBypassedWebhook records the result of a dry run that the webhook did not process. The
// check fails unless matchConditions or objectSelector could have excluded the object.
func reportBypassedWebhook(rec resultRecorder, scope *registration.Scope, meta metav1.ObjectMeta, outcome string) {
	if len(scope.MatchConditions) > 0 || !matchesSelector(scope.ObjectSelector, meta.Labels) {
		rec.reportSkipped("%s, but the webhook's matchConditions or objectSelector may leave it out", outcome)
		return
	}
	rec.reportFailure(webhookConnectivityFix, "%s: the webhook is failing open", outcome)
}

// probePod checks that the mutating webhook processes a dry-run pod.
func (c *checker) probePod(ctx context.Context) {
	hook := registration.MutatingHook
	rec, scope := c.newRecorder("dry-run", hook.String()), c.findScope(hook)
	if reason := c.describeUnknownScope(); reason != "" {
		rec.reportSkipped("no pod was sent: %s", reason)
		return
	}
	meta := newProbeMeta(probeName, scope)
	candidates := slices.DeleteFunc(c.listNamespacesInScope(), func(n corev1.Namespace) bool { return !c.shouldMutatePod(&n, meta.Labels) })
	if len(candidates) == 0 {
		rec.reportWarning(
			"check the webhook's namespaceSelector, and processNamespaces and bypassNamespaces under admissionController.filtering",
			"no namespace is in scope, so no pod is sent to Narwhal")
		return
	}
	var rejection string
	for _, namespace := range candidates[:min(len(candidates), maxProbeAttempts)] {
		pod := newProbePod(meta)
		responded, err := c.dryRunCreateObject(ctx, namespace.Name, "pods", pod)
		switch {
		case err == nil && isMutated(pod):
			c.hasWebhookResponded = true
			rec.reportOK("a pod in namespace %s was mutated", namespace.Name)
		case responded && err == nil:
			rec.reportWarning("restart the admission controller, which may be on older settings",
				"the webhook answered for a pod in namespace %s, but left it to another scheduler", namespace.Name)
		case responded:
			rec.reportOK("the webhook answered for a pod in namespace %s", namespace.Name)
		case err == nil:
			reportBypassedWebhook(rec, scope, meta, "a pod in namespace "+namespace.Name+" was not mutated")
		case isWebhookCallFailure(hook, err):
			rec.reportFailure(webhookConnectivityFix, "pods in namespace %s are refused: %v", namespace.Name, err)
		default:
			rejection = err.Error()
			continue
		}
		return
	}
	rec.reportSkipped("no pod could be sent: %s", rejection)
}

// newProbePod returns a pod that satisfies the restricted Pod Security level and ResourceQuotas
// that require limits.
func newProbePod(meta metav1.ObjectMeta) *corev1.Pod {
	minimalResources := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("10m"),
		corev1.ResourceMemory: resource.MustParse("16Mi"),
	}
	return &corev1.Pod{ObjectMeta: *meta.DeepCopy(), Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name:      probeName,
		Image:     "registry.k8s.io/pause:3.7",
		Resources: corev1.ResourceRequirements{Requests: minimalResources, Limits: minimalResources},
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot:             new(true),
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}}}}
}

// isMutated reports whether the webhook mutated pod. A user can set schedulerName directly, so an
// annotation that the webhook adds is required too.
func isMutated(pod *corev1.Pod) bool {
	hasWebhookAnnotation := metav1.HasAnnotation(pod.ObjectMeta, wellknown.AllowPreemptionAnnotation) ||
		metav1.HasAnnotation(pod.ObjectMeta, wellknown.IgnoreApplicationAnnotation)
	return pod.Spec.SchedulerName == wellknown.SchedulerName && hasWebhookAnnotation
}

// probeConfigMap checks that the validating webhook denies an invalid dry-run ConfigMap.
func (c *checker) probeConfigMap(ctx context.Context) {
	hook := registration.ValidatingHook
	rec, scope := c.newRecorder("dry-run", hook.String()), c.findScope(hook)
	if scope == nil {
		rec.reportSkipped("no ConfigMap was sent: the webhook configuration is not available")
		return
	}
	meta := newProbeMeta(config.OverridesConfigMapName, scope)
	invalid := &corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"service.policyGroup": "queues", "queues.yaml": "partitions: ["}}
	_, err := c.dryRunCreateObject(ctx, c.namespace, "configmaps", invalid)
	switch {
	// Admission runs before the name conflict check, so AlreadyExists also means admitted.
	case err == nil || apierrors.IsAlreadyExists(err):
		reportBypassedWebhook(rec, scope, meta, "an invalid ConfigMap was accepted")
	case strings.Contains(err.Error(), fmt.Sprintf("admission webhook %q denied", hook.WebhookName)):
		c.hasWebhookResponded = true
		rec.reportOK("an invalid ConfigMap was denied")
	case isWebhookCallFailure(hook, err):
		rec.reportFailure(webhookConnectivityFix, "changes to the ConfigMaps are refused: %v", err)
	default:
		rec.reportSkipped("no ConfigMap could be sent: %v", err)
	}
}
