package admission

import (
	"bytes"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	regv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	testclock "k8s.io/utils/clock/testing"

	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/webhook"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
)

func (f *fixture) getCA(slot certs.CASlot) *x509.Certificate {
	f.Helper()
	ca, err := slot.ReadCA(f.getSecret().Data)
	f.requireNoError(err)
	return ca.Cert
}

// waitForCABundle waits until the caBundle of both webhooks equals the Secret's CA certificates.
func (f *fixture) waitForCABundle() {
	f.Helper()
	f.waitUntil(func() error {
		data := f.getSecret().Data
		expected := slices.Concat(data["cacert1.pem"], data["cacert2.pem"])
		mutatingBundle := f.getMutatingConfiguration().Webhooks[0].ClientConfig.CABundle
		validatingBundle := f.getValidatingConfiguration().Webhooks[0].ClientConfig.CABundle
		isUpToDate := bytes.Equal(mutatingBundle, expected) && bytes.Equal(validatingBundle, expected)
		return newErrorUnless(isUpToDate, "caBundle differs from the Secret")
	})
}

// performTLSHandshake connects to the replica, verifies its certificate against bundle as an API server
// would, and returns that certificate.
func (r *replica) performTLSHandshake(bundle []byte) (*x509.Certificate, error) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	conn, err := tls.Dial("tcp", r.address.String(), &tls.Config{RootCAs: roots, ServerName: serviceName + "." + r.installNamespace + ".svc"})
	if err != nil {
		return nil, err
	}
	return conn.ConnectionState().PeerCertificates[0], conn.Close()
}

func (r *replica) waitForSigner(slot certs.CASlot) {
	r.Helper()
	r.waitUntil(func() error {
		_, err := r.performTLSHandshake(r.getSecret().Data[slot.CertDataKey()])
		return err
	})
}

func TestReplicasConvergeOnNewCAs(t *testing.T) {
	f := newFixture(t)
	replicas := []*replica{f.startReplica(), f.startReplica(), f.startReplica()}
	for _, r := range replicas {
		r.waitForHealth(http.StatusOK, "OK")
		r.waitForSigner(2)
	}
	f.waitForCABundle()
	for slot, months := range map[certs.CASlot]int{1: 6, 2: 12} {
		ca := f.getCA(slot)
		if time.Now().AddDate(0, months, 0).Sub(ca.NotAfter).Abs() > time.Hour || ca.Subject.String() != "O=yunikorn.apache.org" {
			t.Errorf("CA %d is %s until %s", slot, ca.Subject, ca.NotAfter)
		}
	}
	leaf, err := replicas[0].performTLSHandshake(f.getSecret().Data["cacert2.pem"])
	f.requireNoError(err)
	expectedNames := []string{serviceName, serviceName + "." + f.installNamespace, serviceName + "." + f.installNamespace + ".svc"}
	if !slices.Equal(leaf.DNSNames, expectedNames) {
		t.Errorf("the certificate's names are %q", leaf.DNSNames)
	}
	_, metrics, _ := replicas[0].fetchPath("/metrics")
	expected := fmt.Sprintf(`narwhal_admission_certificate_expiry_timestamp_seconds{certificate="ca1"} %g`,
		float64(f.getCA(1).NotAfter.Unix()))
	if !strings.Contains(metrics, expected) {
		t.Errorf("the metrics lack %s", expected)
	}
}

func TestOnlyUnusableCAIsReplaced(t *testing.T) { testOnlyUnusableCAIsReplaced(newFixture(t)) }

// testOnlyUnusableCAIsReplaced is a regression test for YUNIKORN-726.
func testOnlyUnusableCAIsReplaced(f *fixture) {
	for name, injectFault := range map[string]func(data map[string][]byte){
		"a key without a certificate": func(data map[string][]byte) { data["cacert1.pem"] = nil },
		"a corrupt key":               func(data map[string][]byte) { data["cakey1.pem"] = []byte("junk") },
		"another CA's key":            func(data map[string][]byte) { data["cakey1.pem"] = data["cakey2.pem"] },
		"89 days left":                func(data map[string][]byte) { certs.CASlots[0].WriteCA(data, f.newCA(89*oneDay)) },
	} {
		f.TB.(*testing.T).Run(name, func(t *testing.T) {
			f, before := f.copyForSubtest(t), f.newCASecretData(100*oneDay, 91*oneDay)
			before["note"] = []byte("kept")
			injectFault(before)
			f.setSecretData(before)
			r := f.startHealthyReplica()
			r.waitForSigner(1)
			f.waitForWebhookCalls(f.installNamespace)
			for key, after := range f.getSecret().Data {
				if changed := !bytes.Equal(after, before[key]); changed != strings.HasSuffix(key, "1.pem") {
					t.Errorf("%s changed: %v", key, changed)
				}
			}
		})
	}
}

func TestStartupWaitsForMissingSecret(t *testing.T) { testStartupWaitsForMissingSecret(newFixture(t)) }

func testStartupWaitsForMissingSecret(f *fixture) {
	f.deleteSecret()
	r := f.startReplica()
	r.waitForHealth(http.StatusServiceUnavailable, certs.SecretName+", which is missing")
	r.waitForLog("waiting for Secret")
	f.createSecret()
	r.waitForHealth(http.StatusOK, "OK")
	f.waitForWebhookCalls(f.installNamespace)
	r.stop()
}

func TestRestartOnHealthyInstallChangesNothing(t *testing.T) {
	f := newFixture(t)
	data := f.newCASecretData(300*oneDay, 120*oneDay)
	f.setSecretData(data)
	f.startHealthyReplica().stop()
	mutating, validating := f.getMutatingConfiguration(), f.getValidatingConfiguration()
	f.startHealthyReplica().waitForSigner(1)
	diff := cmp.Diff(data, f.getSecret().Data) +
		cmp.Diff(mutating, f.getMutatingConfiguration()) +
		cmp.Diff(validating, f.getValidatingConfiguration())
	if diff != "" {
		t.Error(diff)
	}
}

// runUnderLoad runs action while sending admission requests to each replica with failurePolicy
// Fail, and opening new TLS connections with the registered caBundle. Any failed request or
// handshake fails the test.
func (f *fixture) runUnderLoad(replicas []*replica, action func()) {
	f.Helper()
	f.setOverrides(map[string]string{failurePolicyKey: "Fail"})
	f.waitForMutatingWebhook(func(w *regv1.MutatingWebhook) bool { return *w.FailurePolicy == regv1.Fail })
	namespace := f.createNamespace(newObjectMeta(""))
	f.waitForWebhookCalls(namespace)
	var done atomic.Bool
	var requestCount atomic.Int64
	var workers sync.WaitGroup
	for _, r := range replicas {
		workers.Go(func() {
			for ; !done.Load(); requestCount.Add(1) {
				_, err := r.performTLSHandshake(f.getMutatingConfiguration().Webhooks[0].ClientConfig.CABundle)
				if err = errors.Join(err, f.routeService(r.address), f.checkPodRouting(namespace, true)); err != nil {
					f.Errorf("a request was dropped: %v", err)
				}
			}
		})
	}
	defer workers.Wait()
	defer done.Store(true)
	action()
	targetCount := requestCount.Load() + 20
	f.waitUntil(func() error { return newErrorUnless(requestCount.Load() >= targetCount, "the load has stalled") })
}

func TestCARotationDropsNoRequest(t *testing.T) {
	f := newFixture(t)
	// The replicas' clock starts in the past, so that certificates issued after it advances are
	// already valid for the API server.
	clock := testclock.NewFakeClock(time.Now().Add(-100 * oneDay))
	f.setSecretData(f.newCASecretData(20*oneDay, 200*oneDay))
	withClock := func(o *webhook.Options) { o.Clock = clock }
	replicas := []*replica{f.startHealthyReplica(withClock), f.startHealthyReplica(withClock)}
	first, second := f.getCA(1), f.getCA(2)
	f.runUnderLoad(replicas, func() {
		f.waitUntil(func() error {
			// Use small steps once renewal is due: a large one would skip the delay in which API
			// servers load the new CA bundle.
			clock.Step(min(max(first.NotAfter.Add(-certs.AutomaticRenewalWindow).Sub(clock.Now()), 10*time.Millisecond), oneDay))
			return newErrorUnless(!first.Equal(f.getCA(1)), "CA 1 has not been replaced")
		})
		if remaining := first.NotAfter.Sub(f.getCA(1).NotBefore); remaining > 31*oneDay || !second.Equal(f.getCA(2)) {
			t.Errorf("CA 1 was replaced with %v left, or CA 2 too", remaining)
		}
		f.waitForCABundle()
		for _, r := range replicas {
			r.waitForSigner(1)
		}
	})
}

func TestOldCABundleWorksUntilNewBundleIsRegistered(t *testing.T) {
	f := newFixture(t)
	clock := testclock.NewFakeClock(time.Now())
	r := f.startHealthyReplica(func(o *webhook.Options) { o.Clock = clock })
	old := f.getMutatingConfiguration().Webhooks[0].ClientConfig.CABundle
	f.requireNoError(f.RbacV1().ClusterRoleBindings().Delete(f.Context(), f.installNamespace, metav1.DeleteOptions{}))
	f.waitUntil(func() error {
		return newErrorUnless(
			clientconfig.CheckPermissions(f.Context(), f.newUserClient(f.installNamespace), registration.MutatingHook.ListPermissions("update")) != nil,
			"still allowed",
		)
	})
	f.setSecretData(nil)
	r.waitForHealth(http.StatusServiceUnavailable, "forbidden")
	clock.Step(oneDay)
	f.requireSuccess(r.performTLSHandshake(old))
}

func TestReplacingBothCAsDropsNoRequest(t *testing.T) {
	f := newFixture(t)
	replicas := []*replica{f.startHealthyReplica(), f.startHealthyReplica()}
	f.runUnderLoad(replicas, func() {
		f.setSecretData(nil)
		f.waitForCABundle()
	})
}

func TestSignalRenewsCAWithin90DaysOfExpiry(t *testing.T) {
	f := newFixture(t)
	f.setSecretData(f.newCASecretData(200*oneDay, 100*oneDay))
	clock := testclock.NewFakeClock(time.Now().Add(-40 * oneDay))
	r := f.startHealthyReplica(func(o *webhook.Options) { o.Clock = clock })
	clock.Step(55 * oneDay)
	before := f.getCA(2)
	r.renewalCheckSignal <- syscall.SIGUSR1
	f.waitUntil(func() error { return newErrorUnless(!before.Equal(f.getCA(2)), "CA 2 has not been replaced") })
	f.waitForCABundle()
}

func TestHealthFailsOnceCertificatesExpireUnrenewed(t *testing.T) {
	f := newFixture(t)
	clock := testclock.NewFakeClock(time.Now())
	r := f.startHealthyReplica(func(o *webhook.Options) { o.Clock = clock })
	f.deleteSecret()
	r.waitForLog("waiting for Secret")
	r.waitForHealth(http.StatusOK, "OK")
	clock.Step(400 * oneDay)
	r.waitForHealth(http.StatusServiceUnavailable, "expired")
}

func TestNewCAKeysHave4096Bits(t *testing.T) {
	f := newFixture(t)
	f.setSecretData(f.newCASecretData(oneDay, 200*oneDay))
	f.startHealthyReplica(func(o *webhook.Options) { o.KeyBits = 0 })
	if bits := f.getCA(1).PublicKey.(*rsa.PublicKey).N.BitLen(); bits != 4096 {
		t.Errorf("the key has %d bits", bits)
	}
}

func TestExternalCertificatesReloadWithoutDroppingRequests(t *testing.T) {
	f, dir := newFixture(t), t.TempDir()
	writeCertificates := func(service string) (caPEM []byte) {
		ca := f.newCA(200 * oneDay)
		pair, err := ca.IssueServingCert(certs.BuildDNSNames(service, f.installNamespace), time.Now())
		f.requireNoError(err)
		key, err := keyutil.MarshalPrivateKeyToPEM(pair.PrivateKey)
		f.requireNoError(err)
		leafPEM, _ := certutil.EncodeCertificates(pair.Leaf)
		caPEM, _ = certutil.EncodeCertificates(ca.Cert)
		for name, content := range map[string][]byte{"tls.crt": leafPEM, "tls.key": key, "ca.crt": caPEM} {
			f.requireNoError(os.WriteFile(filepath.Join(dir, name), content, 0o600))
		}
		return caPEM
	}
	writeCertificates("another-service")
	clock := testclock.NewFakeClock(time.Now())
	r := f.startReplica(func(o *webhook.Options) { o.CertDir, o.Clock = dir, clock })
	r.waitForHealth(http.StatusServiceUnavailable, "not "+serviceName)
	writeCertificates(serviceName)
	r.waitForHealth(http.StatusOK, "OK")
	f.runUnderLoad([]*replica{r}, func() {
		next := writeCertificates(serviceName)
		f.waitForMutatingWebhook(func(w *regv1.MutatingWebhook) bool { return bytes.Contains(w.ClientConfig.CABundle, next) })
		if _, err := r.performTLSHandshake(next); err == nil {
			t.Error("the new certificate is served before its CA can have propagated to the API servers")
		}
	})
	clock.Step(time.Minute)
	next, err := os.ReadFile(filepath.Join(dir, "ca.crt"))
	f.requireNoError(err)
	f.requireSuccess(r.performTLSHandshake(next))
	if data := f.getSecret().Data; len(data) > 0 {
		t.Errorf("the Secret was filled with %d entries", len(data))
	}
}
