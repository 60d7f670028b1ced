package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/kube/readertoken"
)

const (
	// serviceWithPort uses the port name: the chart's port number is configurable, but its name is
	// fixed.
	serviceWithPort = wellknown.SchedulerService + ":yunikorn-core"
	// defaultNamespace is used if the user lacks permission to list Services in all namespaces.
	defaultNamespace = "yunikorn"

	namespaceHint = "name its namespace with --scheduler-namespace or NARWHAL_NAMESPACE"
)

// DiscoverScheduler returns a Client that reaches the scheduler through the API server's service proxy. If
// namespace is empty, it searches all namespaces for the scheduler's Service.
func DiscoverScheduler(ctx context.Context, config *rest.Config, namespace string) (*Client, error) {
	core, err := corev1.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	if namespace == "" {
		if namespace, err = findSchedulerNamespace(ctx, core, config.Host); err != nil {
			return nil, err
		}
	}
	c, err := newClient(config)
	if err != nil {
		return nil, err
	}
	c.namespace = namespace
	c.displayName = fmt.Sprintf("the scheduler's Service %s/%s", namespace, wellknown.SchedulerService)
	// Only a request can determine whether the scheduler serves TLS. Try HTTPS first, because a
	// TLS server logs an error for each plain HTTP request.
	var lastErr error
	for _, name := range []string{"https:" + serviceWithPort, serviceWithPort} {
		request := core.RESTClient().Get().Namespace(namespace).Resource("services").Name(name).SubResource("proxy")
		if err := request.Error(); err != nil {
			return nil, err
		}
		c.baseURL, c.usesTLS = request.URL(), name != serviceWithPort
		_, err := c.sendRequest(ctx, http.MethodGet, c.baseURL.JoinPath("healthz"), nil)
		if _, isStatusErr := errors.AsType[*StatusError](err); err == nil || isStatusErr {
			return c, nil
		}
		lastErr = err
	}
	return nil, lastErr
}

// RequestToken creates a reader token with the credentials in config and sets c.Token. The
// scheduler may not require a token, so an error is stored in c.tokenErr and reported only on a
// 401 response.
func (c *Client) RequestToken(ctx context.Context, config *rest.Config, namespace string) {
	core, err := corev1.NewForConfig(config)
	namespace = cmp.Or(c.namespace, namespace)
	if err == nil && namespace == "" {
		namespace, err = findSchedulerNamespace(ctx, core, config.Host)
	}
	if err == nil {
		c.Token, err = readertoken.CreateToken(ctx, core, namespace)
	}
	switch {
	case apierrors.IsForbidden(err):
		c.tokenErr = fmt.Errorf("you may not create one: %s", formatRoleHint(namespace))
	case apierrors.IsNotFound(err):
		c.tokenErr = fmt.Errorf("its account is missing: run helm upgrade, or kubectl -n %s create serviceaccount %s",
			namespace, readertoken.ServiceAccountName)
	case err != nil:
		c.tokenErr = fmt.Errorf("none can be had: %w", err)
	}
}

func formatRoleHint(namespace string) string {
	return fmt.Sprintf("ask for the Role %s, which is granted by kubectl -n %s create rolebinding NAME --role %[1]s --user YOU",
		readertoken.RoleName, namespace)
}

func findSchedulerNamespace(ctx context.Context, core corev1.CoreV1Interface, host string) (string, error) {
	list, err := core.Services(metav1.NamespaceAll).List(ctx,
		metav1.ListOptions{FieldSelector: "metadata.name=" + wellknown.SchedulerService})
	switch {
	case apierrors.IsForbidden(err):
		return defaultNamespace, nil
	case err != nil:
		return "", fmt.Errorf("cannot look for the scheduler through the API server at %s (check the kubeconfig and the network): %w",
			host, err)
	case len(list.Items) == 0:
		return "", fmt.Errorf("the cluster at %s has no Service %s: install Narwhal, choose another --context, or pass --server URL",
			host, wellknown.SchedulerService)
	case len(list.Items) == 1:
		return list.Items[0].Namespace, nil
	}
	// Any user can create a Service with this name, so choosing one could send a token or a
	// manifest to an untrusted server.
	var namespaces []string
	for _, s := range list.Items {
		namespaces = append(namespaces, s.Namespace)
	}
	return "", fmt.Errorf("the namespaces %s each have a Service %s; to choose the scheduler, %s",
		strings.Join(namespaces, ", "), wellknown.SchedulerService, namespaceHint)
}

// proxyError is an error response from the API server's proxy, as opposed to one from the
// scheduler.
type proxyError struct {
	target, namespace string
	status            metav1.Status
}

func (e *proxyError) Error() string {
	hint := "narwhal doctor checks the install"
	switch e.status.Code {
	case http.StatusUnauthorized:
		hint = "renew the credentials in the kubeconfig"
	case http.StatusForbidden:
		hint = formatRoleHint(e.namespace) + "; if the scheduler is elsewhere, " + namespaceHint
	case http.StatusNotFound:
		hint = "if the scheduler is elsewhere, " + namespaceHint
	}
	return fmt.Sprintf("cannot reach %s: %s; %s", e.target, e.status.Message, hint)
}
