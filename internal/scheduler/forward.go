package scheduler

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/narwhal-scheduler/narwhal/internal/kube/election"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// forwardedForHeader marks a request that a standby has forwarded. Its value is the address of the
// original client.
const forwardedForHeader = "Narwhal-Forwarded-For"

const connectTimeout = 2 * time.Second

// buildAdvertisedEndpoint returns the endpoint to which standbys forward requests while this process is
// the leader.
func (o Options) buildAdvertisedEndpoint() election.Endpoint {
	address, _ := netip.ParseAddrPort(o.Listener.Addr().String())
	ip := address.Addr()
	switch {
	case !ip.IsUnspecified(): // the listener is bound to this address only
	case o.PodIP.IsValid():
		ip = o.PodIP
	default:
		ip = hostAddress()
	}
	host := netip.AddrPortFrom(ip, address.Port()).String()
	if o.TLS == nil {
		return election.Endpoint{URL: "http://" + host}
	}
	endpoint := election.Endpoint{URL: "https://" + host}
	if certificate, err := o.TLS.GetCertificate(&tls.ClientHelloInfo{}); err == nil {
		endpoint.CertificateSHA256 = computeFingerprint(certificate.Certificate[0])
	}
	return endpoint
}

// hostAddress returns the address of the default route's interface, or 127.0.0.1 if there is none.
var hostAddress = sync.OnceValue(func() netip.Addr {
	ip, err := utilnet.ChooseHostInterface()
	if err != nil {
		ip = net.IPv4(127, 0, 0, 1)
	}
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
})

func computeFingerprint(der []byte) string { return fmt.Sprintf("%x", sha256.Sum256(der)) }

// restoreForwardedClient reports whether a standby forwarded r. If so, it sets r.RemoteAddr to the
// original client's address, so that a remote client is not treated as local. Any client can send
// forwardedForHeader, so a loopback address in it is ignored.
func restoreForwardedClient(r *http.Request) (forwarded bool) {
	client := r.Header.Get(forwardedForHeader)
	if address, _ := netip.ParseAddrPort(client); client != "" && !address.Addr().IsLoopback() {
		r.RemoteAddr = address.String()
	}
	return client != ""
}

// forwarder proxies requests to the leader. It passes their tokens on, because the leader performs
// the authorization.
type forwarder struct {
	log         *slog.Logger
	requiresTLS bool // this process serves TLS, so it forwards only over TLS

	mu        sync.Mutex
	endpoint  election.Endpoint
	transport *http.Transport
}

func (f *forwarder) forwardRequest(w http.ResponseWriter, r *http.Request, leader *election.Leader) {
	fail := func(w http.ResponseWriter, _ *http.Request, err error) {
		writeUnavailable(w,
			fmt.Sprintf("The leader %s does not answer at %q; try again shortly: %v", leader.Identity, leader.URL, err))
	}
	target, err := url.Parse(leader.URL)
	if err == nil && f.requiresTLS && target.Scheme != "https" {
		err = errors.New("it does not serve TLS")
	}
	if err != nil {
		fail(w, r, err)
		return
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	defer context.AfterFunc(leader.LivenessCtx, func() { cancel(errors.New("it no longer renews the Lease")) })()
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetURL(target)
			p.Out.Host, p.Out.URL.RawQuery = p.In.Host, p.In.URL.RawQuery
			p.Out.Header.Set(forwardedForHeader, p.In.RemoteAddr)
			// This process has validated the Origin and Host headers. The leader must not validate
			// them again, because it would check them against the forwarding connection.
			p.Out.Header.Del("Origin")
			if httpserver.IsLocalHost(target.Host) && !httpserver.IsLocalHost(p.In.Host) {
				p.Out.Host = target.Host
			}
		},
		Transport:    f.getTransport(leader.Endpoint),
		ErrorHandler: fail, ErrorLog: slog.NewLogLogger(f.log.Handler(), slog.LevelDebug),
	}
	proxy.ServeHTTP(deadlineWriter{w}, r.WithContext(ctx))
}

// getTransport returns a transport that trusts only the certificate whose fingerprint is in the
// Lease. Host name verification is not possible: the certificate is issued for the Service, and
// endpoint has a pod's address.
func (f *forwarder) getTransport(endpoint election.Endpoint) *http.Transport {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.transport == nil || f.endpoint != endpoint {
		f.endpoint, f.transport = endpoint, &http.Transport{
			DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, DisableCompression: true,
			MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
			TLSClientConfig: &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
				if computeFingerprint(state.PeerCertificates[0].Raw) != endpoint.CertificateSHA256 {
					return errors.New("its certificate is not the one in the Lease")
				}
				return nil
			}},
		}
	}
	return f.transport
}

// deadlineWriter applies a one-minute deadline to each write. It disconnects a client that stops
// reading, as the leader's own server does.
type deadlineWriter struct{ http.ResponseWriter }

func (w deadlineWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w deadlineWriter) Write(data []byte) (int, error) {
	controller := http.NewResponseController(w.ResponseWriter)
	// SetWriteDeadline fails only if there is no connection. The deadline is cleared after the
	// write, because a stream may be idle between writes.
	_ = controller.SetWriteDeadline(time.Now().Add(time.Minute))
	defer func() { _ = controller.SetWriteDeadline(time.Time{}) }()
	n, err := w.ResponseWriter.Write(data)
	return n, errors.Join(err, controller.Flush())
}
