package auth

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// NewTLSConfig returns a server configuration that reloads its certificate from the PEM files
// certFile and keyFile until ctx is done. While the files are not a valid key pair, the last valid
// certificate is served.
func NewTLSConfig(ctx context.Context, certFile, keyFile string, logger *slog.Logger) (*tls.Config, error) {
	log.SetLogger(logr.FromSlogHandler(logger.Handler()))
	watcher, err := certwatcher.New(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot use the TLS certificate %s with the key %s: %w", certFile, keyFile, err)
	}
	go func() {
		if err := watcher.Start(ctx); err != nil && ctx.Err() == nil {
			logger.Error("the TLS certificate will not be reloaded", "error", err)
		}
	}()
	return &tls.Config{GetCertificate: watcher.GetCertificate, MinVersion: tls.VersionTLS12}, nil
}
