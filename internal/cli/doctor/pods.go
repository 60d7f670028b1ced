package doctor

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/rules"
)

const maxListedNames = 5

// describeUnknownScope returns the reason why the pods in the mutating webhook's scope cannot be
// determined, or "" if they can.
func (c *checker) describeUnknownScope() string {
	switch {
	case c.findScope(registration.MutatingHook) == nil:
		return "the webhook configuration is not available"
	case c.config == nil:
		return "the settings could not be read"
	case c.namespaces.object == nil:
		return fmt.Sprint(c.namespaces.err)
	}
	return ""
}

// listNamespacesInScope returns the namespaces that match the mutating webhook's namespaceSelector
// and are not terminating.
func (c *checker) listNamespacesInScope() (inScope []corev1.Namespace) {
	namespaceSelector := c.findScope(registration.MutatingHook).NamespaceSelector
	for _, namespace := range c.namespaces.object.Items {
		if namespace.DeletionTimestamp == nil && matchesSelector(namespaceSelector, namespace.Labels) {
			inScope = append(inScope, namespace)
		}
	}
	return inScope
}

func (c *checker) shouldMutatePod(namespace *corev1.Namespace, podLabels map[string]string) bool {
	namespaceRules := rules.Namespace{Name: namespace.Name, Annotations: namespace.Annotations}
	return namespaceRules.ShouldRoutePod(c.admissionSettings(), c.namespace, podLabels)
}

// checkUnmutatedPods reports active pods in the webhook's scope that admission did not mutate.
func (c *checker) checkUnmutatedPods(ctx context.Context) {
	rec := c.newRecorder("escaped-pods", "Pods in scope")
	if reason := c.describeUnknownScope(); reason != "" {
		rec.reportSkipped("%s", reason)
		return
	}
	scope, registrationTime := c.findScope(registration.MutatingHook), c.webhookConfigurations[registration.MutatingHook].object.CreationTimestamp
	if len(scope.MatchConditions) > 0 {
		rec.reportSkipped("only the API server can evaluate the webhook's matchConditions")
		return
	}
	inScope, labelSelector := map[string]*corev1.Namespace{}, parseSelector(scope.ObjectSelector).String()
	for _, namespace := range c.listNamespacesInScope() {
		inScope[namespace.Name] = &namespace
	}
	var podCount int
	var preexistingPods, unmutatedPods []string
	activePods := metav1.ListOptions{
		LabelSelector: labelSelector,
		FieldSelector: "status.phase!=Succeeded,status.phase!=Failed",
	}
	err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.client.CoreV1().Pods("").List(ctx, options)
	}).EachListItem(ctx, activePods, func(object runtime.Object) error {
		pod := object.(*corev1.Pod)
		namespace := inScope[pod.Namespace]
		if namespace == nil || pod.DeletionTimestamp != nil || !c.shouldMutatePod(namespace, pod.Labels) {
			return nil
		}
		podCount++
		switch name := pod.Namespace + "/" + pod.Name; {
		case isMutated(pod) || c.isRoutedByPolicy(pod):
		case pod.CreationTimestamp.Before(&registrationTime):
			preexistingPods = append(preexistingPods, name)
		default:
			unmutatedPods = append(unmutatedPods, name)
		}
		return nil
	})
	switch {
	case err != nil:
		rec.reportSkipped("%v", err)
		return
	case len(unmutatedPods) > 0:
		rec.reportFailure("recreate them once the dry runs pass",
			"%d of %d escaped mutation, while the webhook was failing open or left them out: %s",
			len(unmutatedPods), podCount, formatTruncatedList(unmutatedPods))
	case len(preexistingPods) == 0:
		rec.reportOK("none of %d escaped mutation", podCount)
	}
	if len(preexistingPods) > 0 {
		rec.reportWarning("recreate them to bring them under the queues",
			"%d of %d are older than the webhook configuration and were not mutated: %s",
			len(preexistingPods), podCount, formatTruncatedList(preexistingPods))
	}
}

// isRoutedByPolicy reports whether pod has every field that the mutating admission policy sets.
func (c *checker) isRoutedByPolicy(pod *corev1.Pod) bool {
	if pod.Spec.SchedulerName != wellknown.SchedulerName {
		return false
	}
	return c.admissionSettings().BypassesAuth || metav1.HasAnnotation(pod.ObjectMeta, wellknown.UserInfoAnnotation)
}

func formatTruncatedList(items []string) string {
	if len(items) > maxListedNames {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListedNames], ", "), len(items)-maxListedNames)
	}
	return strings.Join(items, ", ")
}
