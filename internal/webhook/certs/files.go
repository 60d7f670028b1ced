package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/utils/clock"
)

const (
	caFile       = "ca.crt"
	pollInterval = time.Second
)

// FileSource is a IdentitySource that reads the files that cert-manager or an administrator provides in
// Dir: tls.crt, tls.key and ca.crt. ca.crt is optional if another component injects caBundle.
type FileSource struct {
	Dir                string
	Namespace, Service string
	Clock              clock.PassiveClock

	identity *Identity
}

// WatchFiles calls onChange whenever the content of the files changes, until ctx is done. It polls,
// because the kubelet updates a volume by swapping a symlink to the parent directory.
func (f *FileSource) WatchFiles(ctx context.Context, onChange func()) {
	var contents [3]string
	wait.UntilWithContext(ctx, func(context.Context) {
		previousContents := contents
		for i, name := range []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey, caFile} {
			content, _ := os.ReadFile(filepath.Join(f.Dir, name)) // Refresh reports read errors
			contents[i] = string(content)
		}
		if contents != previousContents {
			onChange()
		}
	}, pollInterval)
}

// RefreshIdentity implements IdentitySource. If the files are unusable, it returns the last valid identity with
// the error.
func (f *FileSource) RefreshIdentity(context.Context, bool) (*Identity, error) {
	now := f.Clock.Now()
	next, err := f.loadIdentity(now)
	if err != nil {
		return f.identity, fmt.Errorf("cannot use the certificate in %s: %w", f.Dir, err)
	}
	if old := f.identity; old != nil {
		next.transitionCert, next.transitionDeadline = old.transitionCert, old.transitionDeadline
		// After a CA change, serve the old certificate until the new CA bundle has propagated to
		// the API servers.
		if !slices.EqualFunc(old.CAs, next.CAs, (*x509.Certificate).Equal) && old.CheckExpiry(now) == nil {
			next.transitionCert, next.transitionDeadline = old.Certificate(now), now.Add(bundlePropagationDelay)
		}
	}
	f.identity = next
	return next, nil
}

func (f *FileSource) loadIdentity(now time.Time) (*Identity, error) {
	pair, err := tls.LoadX509KeyPair(filepath.Join(f.Dir, corev1.TLSCertKey), filepath.Join(f.Dir, corev1.TLSPrivateKeyKey))
	if err != nil {
		return nil, err
	}
	cas, err := certutil.CertsFromFile(filepath.Join(f.Dir, caFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	dnsNames := BuildDNSNames(f.Service, f.Namespace)
	options := x509.VerifyOptions{
		DNSName: dnsNames[len(dnsNames)-1], CurrentTime: now, Roots: x509.NewCertPool(),
		Intermediates: x509.NewCertPool(),
	}
	for _, der := range pair.Certificate[1:] {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		options.Intermediates.AddCert(cert)
	}
	for _, ca := range cas {
		options.Roots.AddCert(ca)
	}
	if len(cas) == 0 {
		options.Roots.AddCert(pair.Leaf) // Verify then checks only the DNS name and the validity period
	}
	chains, err := pair.Leaf.Verify(options)
	if err != nil {
		return nil, err
	}
	identity := &Identity{ServingCert: &pair, CAs: cas, ExpiresAt: pair.Leaf.NotAfter, isExternallyManaged: true}
	for _, cert := range chains[0] {
		identity.ExpiresAt = minTime(identity.ExpiresAt, cert.NotAfter)
	}
	return identity, nil
}
