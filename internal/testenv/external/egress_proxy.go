package external

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// egressConfig routes the API server's requests to the cluster network through the Unix socket of
// startEgressProxy, so that a Service on port 443 needs neither a cluster network nor root.
const egressConfig = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %q}}}
`

// RouteService routes the API server's webhook calls for a port of the Service namespace/name to
// address. The Service must exist.
func (c *Cluster) RouteService(ctx context.Context, namespace, name string, port int32, address net.Addr) error {
	service, err := c.Client.CoreV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		c.routes.Store(net.JoinHostPort(service.Spec.ClusterIP, fmt.Sprint(port)), address.String())
	}
	return err
}

// startEgressProxy starts an HTTP CONNECT proxy on a Unix socket and returns the socket's path.
func (c *Cluster) startEgressProxy() string {
	// A path under t.TempDir can exceed the length limit for Unix sockets.
	dir, err := os.MkdirTemp("", "narwhal-")
	c.requireNoError(err)
	listener, err := net.Listen("unix", filepath.Join(dir, "egress"))
	c.requireNoError(err)
	c.t.Cleanup(func() { _, _ = listener.Close(), os.RemoveAll(dir) })
	go func() { _ = http.Serve(listener, http.HandlerFunc(c.serveTunnel)) }()
	return listener.Addr().String()
}

func (c *Cluster) serveTunnel(w http.ResponseWriter, r *http.Request) {
	target, ok := c.routes.Load(r.URL.Host)
	if !ok {
		http.Error(w, "no route to "+r.URL.Host, http.StatusBadGateway)
		return
	}
	backend, err := net.Dial("tcp", target.(string))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	caller, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		_ = backend.Close()
		return
	}
	_, _ = io.WriteString(caller, "HTTP/1.1 200 OK\r\n\r\n")
	copyStream := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go copyStream(backend, caller)
	copyStream(caller, backend)
}
