package doctor

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/review"
)

// checkService checks the webhook's Service. It must run after the dry runs, because
// c.hasWebhookResponded takes precedence over what the Service and its endpoints indicate.
func (c *checker) checkService(ctx context.Context) {
	name := c.serviceName()
	object := c.formatObjectName("Service", name)
	rec := c.newRecorder("service", object)
	service := newFetchResult(c.client.CoreV1().Services(c.namespace).Get(ctx, name, metav1.GetOptions{})).requireObject(rec, reinstallFix)
	if service == nil {
		return
	}
	c.checkServicePort(rec, service)
	c.checkEndpoints(ctx, c.newRecorder("endpoints", object), name)
	c.checkWebhookHealth(ctx, c.newRecorder("health", object), name)
}

func (c *checker) checkServicePort(rec resultRecorder, service *corev1.Service) {
	i := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool {
		return p.Port == registration.ServicePort && p.Protocol == corev1.ProtocolTCP
	})
	if i < 0 {
		rec.reportFailure(reinstallFix, "it has no TCP port %d, which the API server calls", registration.ServicePort)
		return
	}
	target := service.Spec.Ports[i].TargetPort
	mapping := fmt.Sprintf("port %d maps to %s", registration.ServicePort, target.String())
	deployment := c.admissionDeployment.object
	if deployment == nil {
		if c.hasWebhookResponded {
			rec.reportOK("%s", mapping)
		} else {
			rec.reportSkipped("%s, and there is no Deployment %s to compare that with", mapping, wellknown.AdmissionDeployment)
		}
		return
	}
	ports := findMainContainer(deployment).Ports
	// A numeric targetPort works without a declared container port; a named one does not.
	isUndeclaredNumber := target.Type == intstr.Int && len(ports) == 0
	isExposed := isUndeclaredNumber || slices.ContainsFunc(ports, func(p corev1.ContainerPort) bool {
		return target == intstr.FromString(p.Name) || target == intstr.FromInt32(p.ContainerPort)
	})
	switch selector := labels.SelectorFromSet(service.Spec.Selector); {
	case !selector.Matches(labels.Set(deployment.Spec.Template.Labels)):
		rec.reportFailure(reinstallFix, "its selector %s does not match the pods of Deployment %s", selector, deployment.Name)
	case !isExposed:
		rec.reportFailure(reinstallFix, "%s, which is not a port of Deployment %s", mapping, deployment.Name)
	default:
		rec.reportOK("%s", mapping)
	}
}

func (c *checker) checkEndpoints(ctx context.Context, rec resultRecorder, service string) {
	list, err := c.client.DiscoveryV1().EndpointSlices(c.namespace).List(ctx,
		metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service})
	if err != nil {
		rec.reportSkipped("%v", err)
		return
	}
	var readyCount, totalCount int
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			totalCount++
			if ptr.Deref(endpoint.Conditions.Ready, true) {
				readyCount++
			}
		}
	}
	fix := fmt.Sprintf("see why with kubectl -n %s describe pods -l component=%s, and %s",
		c.namespace, wellknown.AdmissionDeployment, admissionLogFix)
	switch {
	case totalCount == 0 && c.hasWebhookResponded:
		rec.reportWarning("nothing, if the controller runs outside the cluster", "it has no endpoints, yet the webhook answers")
	case totalCount == 0 && c.admissionDeployment.isMissing():
		rec.reportFailure(reinstallFix+", or delete both webhook configurations",
			"it has no endpoints, and Deployment %s is missing", wellknown.AdmissionDeployment)
	case totalCount == 0:
		rec.reportFailure(fix, "it has no endpoints")
	case readyCount == 0:
		rec.reportFailure(fix, "none of its %d endpoints is ready", totalCount)
	case readyCount < totalCount:
		rec.reportWarning(fix, "only %d of its %d endpoints are ready", readyCount, totalCount)
	default:
		rec.reportOK("%d of %d endpoints are ready", readyCount, totalCount)
	}
}

func (c *checker) checkWebhookHealth(ctx context.Context, rec resultRecorder, service string) {
	body, err := c.sendProxiedGetRequest(ctx, "https", service, strconv.Itoa(registration.ServicePort), review.HealthPath)
	switch cause, isNotReady := strings.CutPrefix(string(body), review.NotReadyPrefix); {
	case err == nil:
		rec.reportOK("the admission controller is ready")
	case isNotReady:
		rec.reportFailure(admissionLogFix, "the admission controller is not ready: %s", cause)
	case apierrors.IsNotFound(err): // the proxy reports missing Endpoints as a missing Service
		rec.reportSkipped("%s cannot be reached through the API server without endpoints", review.HealthPath)
	default:
		rec.reportSkipped("%s cannot be reached through the API server: %v", review.HealthPath, err)
	}
}
