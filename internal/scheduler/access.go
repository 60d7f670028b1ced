package scheduler

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/readertoken"
	"github.com/narwhal-scheduler/narwhal/internal/server/auth"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// unknownClientAddress replaces the RemoteAddr of a request that may come through a loopback
// proxy.
const unknownClientAddress = "0.0.0.0:0"

// proxyHeaders are the request headers that indicate an HTTP proxy.
var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-Ip"}

// listAccessPermissions returns the permissions that only the REST API needs. The scheduler starts
// without them.
func listAccessPermissions(namespace string) []clientconfig.Permission {
	return append(auth.Permissions(), readertoken.NewCreatePermission(namespace))
}

// accessControl holds the authorization settings of the REST API and the cached reader token.
type accessControl struct {
	authorizeRequest     func(*http.Request) *httpserver.StatusError
	allowAnonymousTotals bool
	// addsReaderToken is true if the listener is not on loopback. The leader then treats a
	// forwarded local client as remote, so the request needs a token.
	addsReaderToken bool

	client    kubernetes.Interface
	namespace string
	mu        sync.Mutex
	token     string
	renewAt   time.Time
}

// prepareAccess initializes s.accessControl. It creates the default token authorizer unless
// Options.AuthorizeRequest or Options.AllowUnauthenticated is set.
func (s *scheduler) prepareAccess(ctx context.Context, client kubernetes.Interface) (err error) {
	a := &s.accessControl
	a.authorizeRequest, a.client, a.namespace = s.opts.AuthorizeRequest, client, s.opts.Namespace
	if a.authorizeRequest != nil || s.opts.AllowUnauthenticated {
		return nil
	}
	if err := clientconfig.CheckPermissions(ctx, client, auth.Permissions()); err != nil {
		s.log.Warn("The REST API cannot check tokens, so it shows only totals to other machines", "error", err)
	}
	a.allowAnonymousTotals, a.addsReaderToken = true, !isLoopbackListener(s.opts.Listener)
	a.authorizeRequest, err = auth.NewAuthorizer(s.opts.ClientConfig, a.namespace, s.opts.LogRegistry.NewLogger("core.rest"))
	return err
}

func isLoopbackListener(listener net.Listener) bool {
	address, _ := netip.ParseAddrPort(listener.Addr().String())
	return address.Addr().IsLoopback()
}

// maskProxiedClients replaces the RemoteAddr of loopback requests that may come through a sidecar
// proxy, so that they do not get the privileges of local clients. A TCP proxy adds no headers, so
// in a pod a loopback client is trusted only if listener itself is on loopback.
func (o Options) maskProxiedClients(listener net.Listener, next http.Handler) http.Handler {
	isLoopback := isLoopbackListener(listener)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		localAddr, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
		isDirect := isLoopback || !o.RunsInPod && localAddr != nil && localAddr.IP.IsLoopback() && httpserver.IsLocalHost(r.Host)
		if httpserver.IsLocalClient(r) && (!isDirect || hasProxyHeader(r)) {
			r.RemoteAddr = unknownClientAddress
		}
		next.ServeHTTP(w, r)
	})
}

func hasProxyHeader(r *http.Request) bool {
	return slices.ContainsFunc(proxyHeaders, func(name string) bool { return r.Header[name] != nil })
}

// addReaderToken adds a reader token to a local client's request that has no token, because the
// leader treats the forwarded request as remote. If no token can be created, r is unchanged, and
// the leader's error response explains how to get one.
func (a *accessControl) addReaderToken(r *http.Request) {
	hasToken := r.Header.Get("Authorization") != "" || r.Header.Get(apiv1.TokenHeader) != ""
	if !a.addsReaderToken || !httpserver.IsLocalClient(r) || hasToken {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Now().After(a.renewAt) {
		ctx, cancel := context.WithTimeout(r.Context(), connectTimeout)
		defer cancel()
		token, err := readertoken.CreateToken(ctx, a.client.CoreV1(), a.namespace)
		if err != nil {
			return
		}
		a.token, a.renewAt = token, time.Now().Add(readertoken.Lifetime/2)
	}
	r.Header.Set(apiv1.TokenHeader, a.token)
}
