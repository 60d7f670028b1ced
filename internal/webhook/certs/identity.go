// Package certs provides the webhook's serving certificate and the CAs that clients verify it
// with. SecretSource generates and rotates self-signed CAs in a Secret, and FileSource reads
// externally managed files. Start reading at IdentitySource.
package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// bundlePropagationDelay is the time allowed for API servers to load a new CA bundle.
const bundlePropagationDelay = 30 * time.Second

// IdentitySource provides the current Identity. It is not safe for concurrent use.
type IdentitySource interface {
	// RefreshIdentity returns the identity to serve, and any error that prevented updating it. The
	// identity is nil only if none has been loaded yet. If forceRenewalCheck is set, CAs that
	// expire within earlyRenewalWindow are renewed.
	RefreshIdentity(ctx context.Context, forceRenewalCheck bool) (*Identity, error)
}

// Identity is the server's certificate and the CAs that its clients must trust. It is immutable.
type Identity struct {
	// ServingCert is the certificate that is served from transitionDeadline onwards.
	ServingCert *tls.Certificate
	// CAs are the certificates for the caBundle of the webhook configurations.
	CAs []*x509.Certificate
	// ExpiresAt is the earlier of the expiry times of ServingCert and its CA.
	ExpiresAt time.Time
	// RenewAt is when RefreshIdentity must next be called to renew a certificate, or zero if the
	// certificates are externally managed.
	RenewAt time.Time
	// WasPreviousSignerRemoved is true if CAs no longer contains the signer of the previous
	// certificate, which other replicas may still be serving. Only the first identity after the
	// removal has it set.
	WasPreviousSignerRemoved bool

	// transitionCert is served until transitionDeadline, for clients that still have the previous
	// CA bundle.
	transitionCert      *tls.Certificate
	transitionDeadline  time.Time
	isExternallyManaged bool
}

// Certificate returns the certificate to present in a TLS handshake at time now.
func (i *Identity) Certificate(now time.Time) *tls.Certificate {
	if now.Before(i.transitionDeadline) {
		return i.transitionCert
	}
	return i.ServingCert
}

// CheckExpiry returns an error if now is after ExpiresAt.
func (i *Identity) CheckExpiry(now time.Time) error {
	if now.After(i.ExpiresAt) {
		return fmt.Errorf("the serving certificate or its CA expired at %s", i.ExpiresAt.UTC().Format(time.RFC3339))
	}
	return nil
}

// BuildCABundle returns the desired caBundle, given the currently registered one.
func (i *Identity) BuildCABundle(registered []byte, now time.Time) []byte {
	if !i.isExternallyManaged {
		return encodeCertificates(i.CAs...)
	}
	// Replicas receive new files at different times, so keep the registered CAs until they expire.
	retained, _ := certutil.ParseCertsPEM(registered) // an unparsable bundle is discarded
	missing := slices.DeleteFunc(slices.Clone(i.CAs), func(ca *x509.Certificate) bool { return slices.ContainsFunc(retained, ca.Equal) })
	if len(missing) == 0 {
		return registered
	}
	retained = slices.DeleteFunc(retained, func(ca *x509.Certificate) bool {
		return now.After(ca.NotAfter) && !slices.ContainsFunc(i.CAs, ca.Equal)
	})
	return encodeCertificates(append(retained, missing...)...)
}

// BuildDNSNames returns the DNS names of a Service. The API server verifies the last one.
func BuildDNSNames(service, namespace string) []string {
	return []string{service, service + "." + namespace, service + "." + namespace + ".svc"}
}
