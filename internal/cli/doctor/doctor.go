// Package doctor checks each component of a Narwhal install through the Kubernetes API. It
// modifies nothing: its only write requests are dry runs and access reviews. Run is the entry
// point.
package doctor

import (
	"context"
	"crypto/x509"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

const (
	// requestTimeout exceeds the 30 s that a dry run can wait for a webhook before failing open.
	requestTimeout = 45 * time.Second
	proxyTimeout   = 5 * time.Second

	reinstallFix    = "run helm upgrade to restore it"
	admissionLogFix = "read the log of Deployment " + wellknown.AdmissionDeployment
)

// checker contains the state of one call to Run: the objects that several checks read, and the
// results that later checks depend on.
type checker struct {
	restConfig    *rest.Config
	client        kubernetes.Interface
	dynamicClient dynamic.Interface
	namespace     string
	report        *Report

	schedulerDeployment, admissionDeployment fetchResult[appsv1.Deployment]
	webhookConfigurations                    map[*registration.Hook]fetchResult[registration.Configuration]
	namespaces                               fetchResult[corev1.NamespaceList]

	// config is nil if the ConfigMaps could not be read.
	config *config.Config
	// caCertificates contains the CAs of the webhook's Secret. It is nil unless both are readable.
	caCertificates []*x509.Certificate
	// hasWebhookResponded is set once a webhook has responded to a dry run.
	hasWebhookResponded bool
	admissionVersion    string
}

// fetchResult is the result of an API read. If both fields are nil, the object does not exist.
type fetchResult[T any] struct {
	object *T
	err    error
}

func newFetchResult[T any](object *T, err error) fetchResult[T] {
	switch {
	case apierrors.IsNotFound(err):
		return fetchResult[T]{}
	case err != nil:
		return fetchResult[T]{err: err}
	}
	return fetchResult[T]{object: object}
}

func (f fetchResult[T]) isMissing() bool { return f.object == nil && f.err == nil }

// requireObject returns the fetched object. If there is none, it records a skipped check for a
// read error, or a failure with fix for a missing object, and returns nil.
func (f fetchResult[T]) requireObject(rec resultRecorder, fix string) *T {
	switch {
	case f.err != nil:
		rec.reportSkipped("%v", f.err)
	case f.object == nil:
		rec.reportFailure(fix, "it is missing")
	}
	return f.object
}

// Run checks the install in namespace. If namespace is empty, Run uses the namespace of the
// Service in the webhook configurations, or else "default".
func Run(ctx context.Context, restConfig *rest.Config, namespace string) *Report {
	c := &checker{
		restConfig: clientconfig.NewComponentConfig(restConfig, "doctor"),
		namespace:  namespace,
		report:     &Report{Namespace: namespace},
	}
	c.restConfig.Timeout, c.restConfig.QPS, c.restConfig.WarningHandler = requestTimeout, -1, rest.NoWarnings{}
	if !c.connectToAPIServer(ctx) || !c.resolveNamespace(ctx) {
		return c.report
	}
	c.checkConfigMaps(ctx)
	c.checkGuarantees(ctx)
	if c.hasAdmissionController() {
		c.checkAdmissionController(ctx)
	} else {
		c.newRecorder("admission", c.formatObjectName("Deployment", wellknown.AdmissionDeployment)).
			reportOK("the admission controller is not installed, so pods must name the scheduler themselves")
	}
	c.checkScheduler(ctx)
	c.checkUsageRecords(ctx)
	c.checkVersions(ctx)
	return c.report
}

func (c *checker) hasAdmissionController() bool {
	return !c.admissionDeployment.isMissing() || !c.webhookConfigurations[registration.MutatingHook].isMissing() || !c.webhookConfigurations[registration.ValidatingHook].isMissing()
}

func (c *checker) checkAdmissionController(ctx context.Context) {
	c.checkSecret(ctx)
	for _, hook := range registration.Hooks {
		c.checkRegistration(hook)
	}
	c.checkPolicies(ctx)
	c.probePod(ctx)
	c.probeConfigMap(ctx)
	c.checkService(ctx)
	c.checkUnmutatedPods(ctx)
}

func (c *checker) newRecorder(check, object string) resultRecorder {
	return resultRecorder{c.report, check, object}
}

// formatObjectName returns "kind namespace/name" for an object in the install namespace.
func (c *checker) formatObjectName(kind, name string) string {
	return fmt.Sprintf("%s %s/%s", kind, c.namespace, name)
}

// connectToAPIServer creates the clients and reads the objects that several checks use. It reports
// whether the API server is reachable.
func (c *checker) connectToAPIServer(ctx context.Context) bool {
	rec := c.newRecorder("api-server", c.restConfig.Host)
	info, err := clientconfig.FetchServerVersion(ctx, c.restConfig)
	if err != nil {
		rec.reportFailure("choose a working kubeconfig with --kubeconfig or --context", "%v", err)
		return false
	}
	rec.reportOK("Kubernetes %s", info.GitVersion)
	// FetchServerVersion has already built a client from restConfig, so these calls cannot panic.
	c.client = kubernetes.NewForConfigOrDie(c.restConfig)
	c.dynamicClient = dynamic.NewForConfigOrDie(c.restConfig)
	c.namespaces = newFetchResult(c.client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{}))
	c.webhookConfigurations = map[*registration.Hook]fetchResult[registration.Configuration]{}
	for _, hook := range registration.Hooks {
		object, err := c.dynamicClient.Resource(hook.Resource).Get(ctx, hook.ConfigurationName, metav1.GetOptions{})
		c.webhookConfigurations[hook] = newFetchResult(registration.DecodeConfiguration(object, err))
	}
	return true
}

// findWebhookNamespace returns the namespace of the Service in the first webhook configuration
// that has one, and that configuration's hook. The hook is nil if there is none.
func (c *checker) findWebhookNamespace() (string, *registration.Hook) {
	for _, hook := range registration.Hooks {
		if webhook := hook.FindWebhook(c.webhookConfigurations[hook].object); webhook != nil && webhook.ClientConfig.Service != nil {
			return webhook.ClientConfig.Service.Namespace, hook
		}
	}
	return "", nil
}

// resolveNamespace sets c.namespace and reads both Deployments. It returns false if the namespace
// does not exist or the install is in another one, so that the report has one failure instead of
// one for each check.
func (c *checker) resolveNamespace(ctx context.Context) bool {
	registeredNamespace, hook := c.findWebhookNamespace()
	source := "named by -n, NARWHAL_NAMESPACE or NAMESPACE"
	switch {
	case c.namespace != "":
	case hook != nil:
		c.namespace, source = registeredNamespace, "found in "+hook.String()
	default:
		c.namespace, source = metav1.NamespaceDefault, "assumed, since neither -n, the environment nor a webhook configuration names one"
	}
	c.report.Namespace = c.namespace
	deployments := c.client.AppsV1().Deployments(c.namespace)
	c.schedulerDeployment = newFetchResult(deployments.Get(ctx, wellknown.SchedulerDeployment, metav1.GetOptions{}))
	c.admissionDeployment = newFetchResult(deployments.Get(ctx, wellknown.AdmissionDeployment, metav1.GetOptions{}))

	rec := c.newRecorder("namespace", "Namespace "+c.namespace)
	isRegisteredElsewhere := hook != nil && registeredNamespace != c.namespace
	if isRegisteredElsewhere && c.schedulerDeployment.isMissing() && c.admissionDeployment.isMissing() {
		rec.reportFailure("pass -n "+registeredNamespace, "it holds no install, and %s points to namespace %s", hook, registeredNamespace)
		return false
	}
	if newFetchResult(c.client.CoreV1().Namespaces().Get(ctx, c.namespace, metav1.GetOptions{})).isMissing() {
		rec.reportFailure("name the install namespace with -n or NAMESPACE", "it does not exist, and was %s", source)
		return false
	}
	rec.reportOK("%s", source)
	return true
}

// sendProxiedGetRequest sends a GET request to a Service through the API server's proxy.
func (c *checker) sendProxiedGetRequest(ctx context.Context, protocol, service, port, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, proxyTimeout)
	defer cancel()
	body, err := c.client.CoreV1().Services(c.namespace).ProxyGet(protocol, service, port, path, nil).DoRaw(ctx)
	// DoRaw does not decode the Status object in an error response, which has the specific
	// message.
	if err != nil {
		status := new(metav1.Status)
		decodeErr := runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, status)
		if decodeErr == nil && status.Message != "" {
			err = apierrors.FromObject(status)
		}
	}
	return body, err
}
