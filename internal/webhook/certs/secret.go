package certs

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/clock"
)

// SecretName is the name of the Secret that stores the two CAs.
const SecretName = "admission-controller-secrets"

const (
	// AutomaticRenewalWindow is how long before a CA expires the renewal check runs automatically.
	AutomaticRenewalWindow = 30 * 24 * time.Hour
	// earlyRenewalWindow is the remaining validity at or below which a renewal check replaces a
	// CA.
	earlyRenewalWindow = 90 * 24 * time.Hour
)

// SecretSource is a IdentitySource that stores two CAs in a Secret shared by all replicas. Their expiry
// times are staggered, so one stays trusted while the other is replaced.
type SecretSource struct {
	Client             coreclient.SecretsGetter
	Namespace, Service string
	KeyBits            int
	Clock              clock.PassiveClock
	Log                *slog.Logger

	identity *Identity
	signer   *Authority
	// pregeneratedKeys are kept for the retry after a failed write, because generating a key takes
	// seconds.
	pregeneratedKeys []*rsa.PrivateKey
}

// RefreshIdentity implements IdentitySource.
func (s *SecretSource) RefreshIdentity(ctx context.Context, forceRenewalCheck bool) (*Identity, error) {
	var cas []*Authority
	err := retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		cas, err = s.ensureCAs(ctx, forceRenewalCheck)
		return err
	})
	switch {
	case apierrors.IsNotFound(err):
		err = fmt.Errorf(
			"waiting for Secret %s/%s, which is missing: install the chart, or run kubectl -n %[1]s create secret generic %[2]s",
			s.Namespace, SecretName,
		)
	case err != nil:
		err = fmt.Errorf("cannot keep the CAs in Secret %s/%s: %w", s.Namespace, SecretName, err)
	}
	// CAs that could not be renewed stay in use until they expire.
	cas = slices.DeleteFunc(cas, func(ca *Authority) bool { return ca == nil })
	if len(cas) > 0 {
		err = errors.Join(err, s.updateIdentity(cas))
	}
	return s.identity, err
}

// ensureCAs replaces the invalid and expiring CAs in the Secret, and returns the stored CAs in the
// order of CASlots. If the replacement fails, it returns the previous CAs, with nil for invalid
// ones, and the error.
func (s *SecretSource) ensureCAs(ctx context.Context, forceRenewalCheck bool) ([]*Authority, error) {
	secret, err := s.Client.Secrets(s.Namespace).Get(ctx, SecretName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	now := s.Clock.Now()
	cas, slotErrors := make([]*Authority, len(CASlots)), map[CASlot]error{}
	for i, slot := range CASlots {
		if cas[i], err = slot.ReadCA(secret.Data); err != nil {
			slotErrors[slot] = err
		}
		forceRenewalCheck = forceRenewalCheck || err != nil || cas[i].Cert.NotAfter.Sub(now) <= AutomaticRenewalWindow
	}
	for i, ca := range cas {
		if forceRenewalCheck && ca != nil && ca.Cert.NotAfter.Sub(now) <= earlyRenewalWindow {
			slotErrors[CASlots[i]] = fmt.Errorf("%s expires on %s", CASlots[i].CertDataKey(), ca.Cert.NotAfter.Format(time.DateOnly))
		}
	}
	if len(slotErrors) > 0 {
		renewed := slices.Clone(cas)
		if err := s.replaceCAs(ctx, secret, renewed, slotErrors); err != nil {
			return cas, err
		}
		cas = renewed
	}
	s.pregeneratedKeys = nil
	return cas, nil
}

// replaceCAs creates a CA for each slot in slotErrors, and stores it in both the Secret and cas.
func (s *SecretSource) replaceCAs(ctx context.Context, secret *corev1.Secret, cas []*Authority, slotErrors map[CASlot]error) (err error) {
	if err := s.generateKeys(ctx, len(slotErrors)); err != nil {
		return err
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	keys := s.pregeneratedKeys
	for i, slot := range CASlots {
		if slotErrors[slot] == nil {
			continue
		}
		months := 12
		if i == 0 && len(slotErrors) == len(CASlots) {
			months = 6 // staggers the expiry times when both CAs are new
		}
		if cas[i], err = NewAuthority(keys[0], s.Clock.Now(), months); err != nil {
			return err
		}
		keys = keys[1:]
		slot.WriteCA(secret.Data, cas[i])
	}
	if _, err := s.Client.Secrets(s.Namespace).Update(ctx, secret, metav1.UpdateOptions{}); err != nil {
		return err
	}
	for slot, slotErr := range slotErrors {
		s.Log.Info("Stored a new CA", "secret", SecretName, "key", slot.CertDataKey(), "because", slotErr)
	}
	return nil
}

// generateKeys generates keys in parallel until pregeneratedKeys has n.
func (s *SecretSource) generateKeys(ctx context.Context, n int) error {
	type result struct {
		key *rsa.PrivateKey
		err error
	}
	results := make(chan result, n)
	for range n - len(s.pregeneratedKeys) {
		go func() {
			key, err := rsa.GenerateKey(rand.Reader, s.KeyBits)
			results <- result{key, err}
		}()
	}
	for len(s.pregeneratedKeys) < n {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case generated := <-results:
			if generated.err != nil {
				return generated.err
			}
			s.pregeneratedKeys = append(s.pregeneratedKeys, generated.key)
		}
	}
	return nil
}

// updateIdentity rebuilds s.identity from cas. The CA that expires last is the signer. The serving
// certificate is reissued only if the signer changed or it expires within AutomaticRenewalWindow.
func (s *SecretSource) updateIdentity(cas []*Authority) (err error) {
	now := s.Clock.Now()
	byExpiry := slices.SortedStableFunc(slices.Values(cas), func(a, b *Authority) int { return a.Cert.NotAfter.Compare(b.Cert.NotAfter) })
	signer := byExpiry[len(cas)-1]
	var next Identity
	if s.identity != nil {
		next = *s.identity
	}
	signerChanged := s.signer == nil || !s.signer.Cert.Equal(signer.Cert)
	if signerChanged || next.ServingCert.Leaf.NotAfter.Sub(now) <= AutomaticRenewalWindow {
		if next.ServingCert, err = signer.IssueServingCert(BuildDNSNames(s.Service, s.Namespace), now); err != nil {
			return err
		}
	}
	if signerChanged && s.signer != nil {
		// The API server may not have loaded the new CA bundle yet. With the cross-signed
		// certificate in the chain, the serving certificate verifies against both bundles.
		crossSignedCert, err := s.signer.crossSignCA(signer)
		if err != nil {
			return err
		}
		transitionCert := *next.ServingCert
		transitionCert.Certificate = append(slices.Clip(transitionCert.Certificate), crossSignedCert.Raw)
		next.transitionCert, next.transitionDeadline = &transitionCert, now.Add(bundlePropagationDelay)
	}
	next.CAs = nil
	for _, ca := range cas {
		next.CAs = append(next.CAs, ca.Cert)
	}
	next.WasPreviousSignerRemoved = s.signer != nil && !slices.ContainsFunc(next.CAs, s.signer.Cert.Equal)
	next.ExpiresAt = minTime(next.ServingCert.Leaf.NotAfter, signer.Cert.NotAfter)
	next.RenewAt = minTime(next.ServingCert.Leaf.NotAfter, byExpiry[0].Cert.NotAfter).Add(-AutomaticRenewalWindow)
	s.identity, s.signer = &next, signer
	return nil
}

func minTime(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
