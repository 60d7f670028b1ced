//go:build slow

package faults

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/logging"
	"github.com/narwhal-scheduler/narwhal/internal/webhook"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
)

// caKeyBits is small for fast key generation. The webhook runs in this process, so that its key size
// can be set.
const caKeyBits = 1024

// testCARotationRecoversFromCrash rotates first one and then both CAs of a registered webhook,
// with a crash after each write.
func testCARotationRecoversFromCrash(f *fixture) {
	secrets, registration := f.coreClient.Secrets(f.namespace), f.cluster.Client.AdmissionregistrationV1()
	f.Cleanup(func() {
		f.requireNoError(registration.MutatingWebhookConfigurations().DeleteCollection(context.Background(),
			metav1.DeleteOptions{}, metav1.ListOptions{}))
		f.requireNoError(registration.ValidatingWebhookConfigurations().DeleteCollection(context.Background(),
			metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	readSecret := func() *corev1.Secret { return must(secrets.Get(f.Context(), certs.SecretName, metav1.GetOptions{})) }
	listCABundles := func() [][]byte {
		mutating := must(registration.MutatingWebhookConfigurations().List(f.Context(), metav1.ListOptions{})).Items[0]
		validating := must(registration.ValidatingWebhookConfigurations().List(f.Context(), metav1.ListOptions{})).Items[0]
		return [][]byte{mutating.Webhooks[0].ClientConfig.CABundle, validating.Webhooks[0].ClientConfig.CABundle}
	}
	must(secrets.Create(f.Context(), &corev1.Secret{Name: certs.SecretName}, metav1.CreateOptions{}))
	f.runWebhook(func(string) {})

	for expiringCount := 1; expiringCount <= len(certs.CASlots); expiringCount++ {
		for n, crashed := 1, true; crashed; n++ {
			secret := readSecret()
			for _, slot := range certs.CASlots[:expiringCount] {
				slot.WriteCA(secret.Data,
					must(certs.NewAuthority(must(rsa.GenerateKey(rand.Reader, caKeyBits)), time.Now().AddDate(0, -12, 10), 12)))
			}
			before := must(secrets.Update(f.Context(), secret, metav1.UpdateOptions{})).Data
			f.proxy.disconnectAfterWrites(n)
			crashed = !f.runWebhook(func(string) {})
			f.proxy.disconnectAfterWrites(0)
			f.proxy.isDown.Store(false)
			if crashed {
				f.counters.incrementCounter("crashes")
			} else {
				f.requireNoError(newErrorUnless(n > 3, "the rotation has only %d writes", n-1))
			}

			stored := readSecret().Data
			f.runWebhook(func(address string) {
				expected := slices.Concat(stored["cacert1.pem"], stored["cacert2.pem"])
				for _, bundle := range listCABundles() {
					bundleErr := newErrorUnless(bytes.Equal(bundle, expected), "a CA bundle differs from the stored CAs")
					if err := errors.Join(f.checkTLSHandshake(address, bundle), bundleErr); err != nil {
						f.Errorf("%d CAs, crash after write %d: %v", expiringCount, n, err)
					}
				}
			})
			for i, slot := range certs.CASlots {
				if replaced := !bytes.Equal(readSecret().Data[slot.CertDataKey()], before[slot.CertDataKey()]); replaced != (i < expiringCount) {
					f.Errorf("%d CAs, crash after write %d: CA %d replaced: %v", expiringCount, n, slot, replaced)
				}
			}
		}
	}
}

// runWebhook runs the admission controller until the proxy goes down or /health first returns 200.
// In the second case, it calls onHealthy before the shutdown and returns true.
func (f *fixture) runWebhook(onHealthy func(address string)) (wasHealthy bool) {
	ctx, stop := context.WithCancel(f.Context())
	listener, errCh := listenOnLoopback(), make(chan error, 1)
	go func() {
		errCh <- webhook.Run(ctx, webhook.Options{
			RESTConfig:      &rest.Config{Host: f.proxy.url},
			Namespace:       f.namespace,
			Listener:        listener,
			DisablePolicies: true,
			LogRegistry:     logging.New(io.Discard),
			KeyBits:         caKeyBits,
		})
	}()
	defer func() { stop(); f.requireNoError(<-errCh) }()
	// Like a kubelet's probe, this client does not verify the server's certificate.
	probe := &http.Client{
		Timeout:   time.Second,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true},
	}
	f.waitUntil(func() error {
		if f.proxy.isDown.Load() {
			return nil
		}
		response, err := probe.Get("https://" + listener.Addr().String() + "/health")
		if err != nil {
			return err
		}
		return errors.Join(response.Body.Close(), newErrorUnless(response.StatusCode == http.StatusOK, "/health is %s", response.Status))
	})
	if f.proxy.isDown.Load() {
		return false
	}
	onHealthy(listener.Addr().String())
	return true
}

// checkTLSHandshake connects to address and verifies its certificate against the CAs in bundle, as
// the API server does.
func (f *fixture) checkTLSHandshake(address string, bundle []byte) error {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "yunikorn-admission-controller-service." + f.namespace + ".svc"}
	config.RootCAs.AppendCertsFromPEM(bundle)
	connection, err := tls.Dial("tcp", address, config)
	if err != nil {
		return err
	}
	return connection.Close()
}
