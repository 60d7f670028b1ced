package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"
	corelisters "k8s.io/client-go/listers/core/v1"
	controlplaneapiserver "k8s.io/kubernetes/pkg/controlplane/apiserver"
)

const anyLoopbackPort = "127.0.0.1:0"

// ListenOnLoopback returns a TCP listener on a free port of 127.0.0.1.
func ListenOnLoopback() (net.Listener, error) { return net.Listen("tcp", anyLoopbackPort) }

// ServicePort identifies one port of a Service.
type ServicePort struct {
	Namespace, Name string
	Port            int32
}

// RouteService routes the API server's requests for servicePort, both webhook calls and the
// services/proxy subresource, to address. The Service must exist. As in a real cluster, requests
// fail while the Service or its port is missing. A later call replaces the route, and a nil
// address leaves the port without endpoints.
func (c *Cluster) RouteService(ctx context.Context, servicePort ServicePort, address net.Addr) error {
	if address == nil {
		c.routes.addressByServicePort.Delete(servicePort)
		return nil
	}
	service, err := c.Client.CoreV1().Services(servicePort.Namespace).Get(ctx, servicePort.Name, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("create the Service before routing it: %w", err)
	}
	c.routes.addressByServicePort.Store(servicePort, address)
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		cached, err := c.routes.serviceLister.Services(servicePort.Namespace).Get(servicePort.Name)
		return err == nil && cached.UID == service.UID, nil
	})
}

// serviceRoutes replaces the cluster network by mapping Service ports to local addresses.
type serviceRoutes struct {
	serviceLister        corelisters.ServiceLister
	addressByServicePort sync.Map // map[ServicePort]net.Addr
}

// ResolveEndpoint implements the API server's ServiceResolver interface.
func (r *serviceRoutes) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	return r.resolveService("https", namespace, name, strconv.Itoa(int(port)))
}

// resolveService returns the local URL of a Service port. port is a port name or number.
func (r *serviceRoutes) resolveService(protocol, namespace, name, port string) (*url.URL, error) {
	service, err := r.serviceLister.Services(namespace).Get(name)
	if err != nil {
		return nil, err
	}
	for _, p := range service.Spec.Ports {
		if port != p.Name && port != strconv.Itoa(int(p.Port)) {
			continue
		}
		target, ok := r.addressByServicePort.Load(ServicePort{namespace, name, p.Port})
		if !ok {
			return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("no endpoints available for service %q", name))
		}
		return &url.URL{Scheme: protocol, Host: target.(net.Addr).String()}, nil
	}
	return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("no service port %s found for service %q", port, name))
}

// withServiceProxy wraps api with a handler for services/proxy, which runs after authentication
// and RBAC. The built-in handler connects only to pod addresses, never to loopback.
func (r *serviceRoutes) withServiceProxy(api http.Handler) http.Handler {
	// Like the built-in proxy, this one does not verify the TLS certificates of backends.
	transport := controlplaneapiserver.CreateProxyTransport()
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		if info.APIGroup != corev1.GroupName || info.Resource != "services" || info.Subresource != "proxy" {
			api.ServeHTTP(w, req)
			return
		}
		writeError := func(w http.ResponseWriter, req *http.Request, err error) {
			responsewriters.ErrorNegotiated(err, scheme.Codecs, corev1.SchemeGroupVersion, w, req)
		}
		protocol, name, port, _ := utilnet.SplitSchemeNamePort(info.Name)
		target, err := r.resolveService(cmp.Or(protocol, "http"), info.Namespace, name, port)
		if err != nil {
			writeError(w, req, err)
			return
		}
		prefix := strings.Join([]string{"/api/v1/namespaces", info.Namespace, "services", info.Name, "proxy"}, "/")
		http.StripPrefix(prefix, &httputil.ReverseProxy{
			Rewrite:   func(out *httputil.ProxyRequest) { out.SetURL(target) },
			Transport: transport,
			ErrorHandler: func(w http.ResponseWriter, req *http.Request, err error) {
				writeError(w, req, apierrors.NewServiceUnavailable("error trying to reach service: "+err.Error()))
			},
		}).ServeHTTP(w, req)
	})
}
