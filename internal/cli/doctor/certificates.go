package doctor

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
)

const controllerRepairFix = "a running admission controller repairs this, so start it or " + admissionLogFix

// usesExternalCertificates reports whether the admission controller runs with --cert-dir.
func (c *checker) usesExternalCertificates() bool {
	if c.admissionDeployment.object == nil {
		return false
	}
	container := findMainContainer(c.admissionDeployment.object)
	args := slices.Concat(container.Command, container.Args)
	return slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--cert-dir") })
}

// checkSecret checks the CAs in the admission controller's Secret and sets c.caCertificates.
func (c *checker) checkSecret(ctx context.Context) {
	rec := c.newRecorder("secret", c.formatObjectName("Secret", certs.SecretName))
	secret := newFetchResult(c.client.CoreV1().Secrets(c.namespace).Get(ctx, certs.SecretName, metav1.GetOptions{})).
		requireObject(rec, fmt.Sprintf("run kubectl -n %s create secret generic %s", c.namespace, certs.SecretName))
	if secret == nil {
		return
	}
	if c.usesExternalCertificates() {
		rec.reportOK("present; it needs no CAs, since Deployment %s is given its certificate", wellknown.AdmissionDeployment)
		return
	}
	var cas []*x509.Certificate
	var problems, dates []string
	for _, slot := range certs.CASlots {
		ca, err := slot.ReadCA(secret.Data)
		if err != nil {
			problems = append(problems, err.Error())
			continue
		}
		cas = append(cas, ca.Cert)
		date := ca.Cert.NotAfter.Format(time.DateOnly)
		switch remaining := time.Until(ca.Cert.NotAfter); {
		case remaining < 0:
			problems = append(problems, fmt.Sprintf("%s expired on %s", slot.CertDataKey(), date))
		case remaining < certs.AutomaticRenewalWindow:
			problems = append(problems, fmt.Sprintf("%s expires on %s, and its renewal is overdue", slot.CertDataKey(), date))
		}
		dates = append(dates, date)
	}
	if len(cas) == len(certs.CASlots) {
		c.caCertificates = cas
	}
	if len(problems) > 0 {
		rec.reportFailure(controllerRepairFix, "%s", strings.Join(problems, "; "))
		return
	}
	rec.reportOK("its CAs expire on %s", strings.Join(dates, " and "))
}

func (c *checker) checkCABundle(rec resultRecorder, bundle []byte) {
	trusted, err := certutil.ParseCertsPEM(bundle)
	switch {
	case len(bundle) == 0 && c.usesExternalCertificates():
		rec.reportSkipped("caBundle is empty, so the API server's own roots decide")
	case err != nil:
		rec.reportFailure(controllerRepairFix, "caBundle holds no readable certificate")
	case !slices.ContainsFunc(trusted, func(ca *x509.Certificate) bool { return time.Now().Before(ca.NotAfter) }):
		rec.reportFailure(controllerRepairFix, "every certificate in caBundle has expired")
	case c.usesExternalCertificates():
		rec.reportOK("caBundle holds a current certificate")
	case c.caCertificates == nil:
		rec.reportSkipped("caBundle cannot be compared without both CAs of Secret %s", certs.SecretName)
	case !slices.EqualFunc(trusted, c.caCertificates, (*x509.Certificate).Equal):
		rec.reportFailure(controllerRepairFix, "caBundle differs from the CAs in Secret %s", certs.SecretName)
	default:
		rec.reportOK("caBundle matches the Secret")
	}
}
