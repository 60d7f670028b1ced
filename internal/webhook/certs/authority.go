package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// maxClockSkew is how far the API server's clock may lag behind the local clock.
const maxClockSkew = 5 * time.Minute

// CASlot is the number, 1 or 2, of a CA in the Secret.
type CASlot int

// CASlots lists the slots in the order of the CA bundle.
var CASlots = []CASlot{1, 2}

// CertDataKey returns the Secret data key of the slot's certificate.
func (s CASlot) CertDataKey() string { return fmt.Sprintf("cacert%d.pem", s) }

// PrivateKeyDataKey returns the Secret data key of the slot's private key.
func (s CASlot) PrivateKeyDataKey() string { return fmt.Sprintf("cakey%d.pem", s) }

// Authority is a self-signed CA.
type Authority struct {
	Cert       *x509.Certificate
	privateKey *rsa.PrivateKey
}

// NewAuthority creates a CA that is valid from now for the given number of months.
func NewAuthority(key *rsa.PrivateKey, now time.Time, months int) (*Authority, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{Organization: []string{"yunikorn.apache.org"}},
		NotBefore:             now.Add(-maxClockSkew),
		NotAfter:              now.AddDate(0, months, 0),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
	cert, err := (&Authority{template, key}).signCertificate(template, key.Public())
	return &Authority{cert, key}, err
}

// ReadCA parses the slot's CA from a Secret's data, and returns an error if it is unusable. It
// accepts only PKCS #1 keys, so that YuniKorn can use the Secret after a rollback.
func (s CASlot) ReadCA(data map[string][]byte) (*Authority, error) {
	for _, key := range []string{s.CertDataKey(), s.PrivateKeyDataKey()} {
		if len(data[key]) == 0 {
			return nil, fmt.Errorf("%s is missing or empty", key)
		}
	}
	parsed, err := certutil.ParseCertsPEM(data[s.CertDataKey()])
	if err != nil {
		return nil, fmt.Errorf("%s is not a PEM certificate", s.CertDataKey())
	}
	cert := parsed[0]
	canSign := cert.KeyUsage == 0 || cert.KeyUsage&x509.KeyUsageCertSign != 0
	if !cert.IsCA || !canSign {
		return nil, fmt.Errorf("%s is not a CA certificate", s.CertDataKey())
	}
	block, _ := pem.Decode(data[s.PrivateKeyDataKey()])
	if block == nil {
		return nil, fmt.Errorf("%s is not PEM", s.PrivateKeyDataKey())
	}
	key, err := x509.ParsePKCS1PrivateKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("%s is not a PKCS #1 RSA key", s.PrivateKeyDataKey())
	}
	if !key.PublicKey.Equal(cert.PublicKey) {
		return nil, fmt.Errorf("%s is not the key of %s", s.PrivateKeyDataKey(), s.CertDataKey())
	}
	return &Authority{cert, key}, nil
}

// WriteCA stores ca in the slot's entries of a Secret's data.
func (s CASlot) WriteCA(data map[string][]byte, ca *Authority) {
	data[s.CertDataKey()] = encodeCertificates(ca.Cert)
	data[s.PrivateKeyDataKey()] = pem.EncodeToMemory(&pem.Block{
		Type: keyutil.RSAPrivateKeyBlockType, Bytes: x509.MarshalPKCS1PrivateKey(ca.privateKey),
	})
}

// IssueServingCert returns a serving certificate for dnsNames that is valid for one year.
func (a *Authority) IssueServingCert(dnsNames []string, now time.Time) (*tls.Certificate, error) {
	// Compared with RSA, an ECDSA key is fast to generate and cheap in each handshake.
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leaf, err := a.signCertificate(&x509.Certificate{
		Subject:     pkix.Name{CommonName: dnsNames[0]},
		DNSNames:    dnsNames,
		NotBefore:   now.Add(-maxClockSkew),
		NotAfter:    now.AddDate(1, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, key.Public())
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}, nil
}

// crossSignCA returns the certificate of other, signed by a. With it in the chain, a client that
// trusts only a accepts certificates issued by other.
func (a *Authority) crossSignCA(other *Authority) (*x509.Certificate, error) {
	template := *other.Cert
	template.SerialNumber, template.SignatureAlgorithm = nil, x509.UnknownSignatureAlgorithm
	template.AuthorityKeyId = a.Cert.SubjectKeyId // crypto/x509 does not derive it when the subjects are equal
	return a.signCertificate(&template, other.Cert.PublicKey)
}

func (a *Authority) signCertificate(template *x509.Certificate, subject crypto.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, a.Cert, subject, a.privateKey)
	if err != nil {
		return nil, fmt.Errorf("cannot sign a certificate: %w", err)
	}
	return x509.ParseCertificate(der)
}

func encodeCertificates(certs ...*x509.Certificate) (text []byte) {
	for _, cert := range certs {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: cert.Raw})...)
	}
	return text
}
