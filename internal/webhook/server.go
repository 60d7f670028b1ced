package webhook

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/narwhal-scheduler/narwhal/internal/webhook/review"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/rules"
)

const (
	headerTimeout = 10 * time.Second
	// requestTimeout is the maximum webhook timeout that the API server allows.
	requestTimeout = 30 * time.Second
	// idleTimeout exceeds the API server's idle timeout of 90 s, so that the API server never
	// reuses a connection that this server is closing.
	idleTimeout  = 2 * time.Minute
	drainTimeout = 5 * time.Second
)

// serveHTTPS serves HTTPS until ctx is done, then drains the in-flight requests.
func serveHTTPS(ctx context.Context, o Options, r *rules.Rules, rec *reconciler, log *slog.Logger) error {
	checkHealth := func() error {
		if ctx.Err() != nil {
			return errors.New("shutting down")
		}
		return rec.checkHealth()
	}
	server := &http.Server{
		Handler:           review.NewHandler(r, checkHealth, newRegistry(rec), log),
		TLSConfig:         &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: rec.getCertificate},
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		WriteTimeout:      requestTimeout + headerTimeout, // leaves time to send an error after a read timeout
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	serveErr := make(chan error, 1)
	go func() { serveErr <- server.ServeTLS(o.Listener, "", "") }()
	select {
	case err := <-serveErr:
		return fmt.Errorf("serving on %s: %w", o.Listener.Addr(), err)
	case <-ctx.Done():
	}
	log.Info("Shutting down", "delay", o.ShutdownDelay)
	// Without keep-alives, clients reconnect and reach the other replicas.
	server.SetKeepAlivesEnabled(false)
	time.Sleep(o.ShutdownDelay)
	drainCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if server.Shutdown(drainCtx) != nil {
		log.Warn("Closing connections that did not finish in time")
		return server.Close()
	}
	return nil
}

func (rec *reconciler) getCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if s := rec.servingState.Load(); s.identity != nil {
		return s.identity.Certificate(cmp.Or(s.unregisteredSince, rec.clock.Now())), nil
	}
	return getFallbackCertificate()
}

// getFallbackCertificate returns a self-signed certificate for use until a real one is available.
// Clients of /health do not verify certificates, so they can still read the error.
var getFallbackCertificate = sync.OnceValues(func() (*tls.Certificate, error) {
	cert, key, err := certutil.GenerateSelfSignedCertKey("not-ready.invalid", nil, nil)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	return &pair, err
})
