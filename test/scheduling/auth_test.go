package scheduling

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/readertoken"
	"github.com/narwhal-scheduler/narwhal/internal/server/auth"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/metrics"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// serveAPI serves the routes that need no engine, until the test ends.
func serveAPI(t *testing.T, listener net.Listener, authorize func(*http.Request) *httpserver.StatusError) {
	logger, defaults := slog.New(slog.DiscardHandler), config.Load(nil, nil)
	views := httpserver.NewViewSource(func(context.Context) (*model.View, error) { return nil, errors.New("no engine") })
	api, series := httpserver.New(httpserver.Options{AuthorizeRequest: authorize}), metrics.New(views.ViewIfReady, logger)
	api.HandleProbes(views, nil)
	api.HandleMetrics("/metrics", series.Handler(), series.AggregatedHandler())
	yunikornapi.RegisterAPI(api, yunikornapi.Options{Views: views, Config: func() *config.Config { return defaults }, Metrics: series, Logger: logger})
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "served") })
	for _, prefix := range []string{apiv1.PathPrefix, "/apis/", "/openapi/", "/version/"} { // Kubernetes lets any user GET its own such paths
		api.Mount(prefix, handler)
	}
	go func() { _ = httpserver.Serve(t.Context(), listener, api.Handler(), logger) }()
}

func checkResponse(client *http.Client, method, url, token string, status int, text string) error {
	request := must(http.NewRequest(method, url, nil))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != status || !strings.Contains(string(body), text) {
		err = fmt.Errorf("%s %s: %d %s, expected %d with %q", method, url, response.StatusCode, body, status, text)
	}
	return errors.Join(err, response.Body.Close())
}

// createServiceAccountWithNarwhalToken is like createServiceAccount, but returns a token for
// readertoken.Audience, the only audience that is accepted without TLS.
func (f *fixture) createServiceAccountWithNarwhalToken(name, rules string) string {
	f.createServiceAccount(name, rules)
	return f.createToken(name, readertoken.Audience)
}

// createServiceAccount creates a ServiceAccount with the given RBAC rules and returns its token.
func (f *fixture) createServiceAccount(name, rules string) string {
	clustertest.ApplyManifest(f, f.namespace, fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[1]s-%[2]s}
rules: [%[3]s]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s-%[2]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s-%[2]s}
subjects: [{kind: ServiceAccount, name: %[2]s, namespace: %[1]s}]`, f.namespace, name, rules))
	return must(clustertest.SharedCluster(f).ServiceAccountConfig(f.Context(), f.namespace, name)).BearerToken
}

const (
	readRBACRule = `{nonResourceURLs: [/ws/v1/*], verbs: [get]}`
	planRBACRule = `{nonResourceURLs: [/ws/v1/api/v1/plan], verbs: [post]}`
)

func TestRESTAuthorizationIsDelegatedToAPIServer(t *testing.T) {
	f, cluster := newFixture(t, ""), clustertest.SharedCluster(t)
	readerToken := f.createServiceAccountWithNarwhalToken("reader", readRBACRule)
	plannerToken := f.createServiceAccountWithNarwhalToken("planner", planRBACRule)
	unauthorizedToken := f.createServiceAccountWithNarwhalToken("stranger", "")
	_, err := auth.NewCheckedAuthorizer(t.Context(), cluster.UserConfig(f.namespace), f.namespace, slog.Default())
	if err == nil || !strings.Contains(err.Error(), "create tokenreviews") {
		t.Errorf("without permissions: %v", err)
	}
	f.grantPermissions(auth.Permissions()) // also waits until the RBAC rules are in effect

	listener := clustertest.ListenOnLoopback(t)
	serveAPI(t, listener, must(auth.NewCheckedAuthorizer(t.Context(), cluster.UserConfig(f.namespace), f.namespace, slog.Default())))
	for _, c := range []struct {
		method, path, token string
		status              int
		text                string
	}{
		{"GET", "/ws/v1/clusters", readerToken, 200, "mycluster"},
		{"GET", "/ws/v1/clusters", "", 401, "Bearer TOKEN"},
		{"GET", "/ws/v1/clusters", "made-up", 401, "Bearer TOKEN"},
		{"GET", "/ws/v1/clusters", unauthorizedToken, 403, ":stranger"},
		{"GET", "/metrics", readerToken, 403, "nonResourceURLs"},
		{"POST", "/ws/v1/validate-conf", readerToken, 403, "may not post"},
		{"GET", "/healthz", "", 200, "ok"},
		{"GET", "/api/v1/queues", readerToken, 200, "served"},
		{"GET", "/api/v1/queues", "", 401, "Bearer TOKEN"},
		{"GET", "/api/v1/queues", unauthorizedToken, 403, "/ws/v1/api/v1/queues"},
		{"GET", "/API/v1/queues", unauthorizedToken, 403, "/ws/v1/api/v1/queues"},
		{"GET", "/api/v1/", unauthorizedToken, 403, ":stranger"},
		{"GET", "/api/v1/queues", plannerToken, 403, ":planner"},
		{"POST", "/api/v1/plan", plannerToken, 200, "served"},
		{"POST", "/api/v1/plan", readerToken, 403, "may not post"},
		{"GET", "/apis/next", unauthorizedToken, 403, "/ws/v1/apis/next"},
		{"GET", "/openapi/v3", unauthorizedToken, 403, "/ws/v1/openapi/v3"},
		{"GET", "/version/", unauthorizedToken, 403, "/ws/v1/version/"},
	} {
		if err := checkResponse(http.DefaultClient, c.method,
			"http://"+listener.Addr().String()+c.path, c.token, c.status, c.text); err != nil {
			t.Error(err)
		}
	}
}

func TestRenewedCertificateIsServedWithoutRestart(t *testing.T) {
	dir := t.TempDir()
	certFile, keyFile := filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	// issueCertificate writes a new certificate and key, and returns a client that trusts only
	// that certificate.
	issueCertificate := func() *http.Client {
		certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
		if err := errors.Join(err, os.WriteFile(certFile, certificate, 0o600), os.WriteFile(keyFile, key, 0o600)); err != nil {
			t.Fatal(err)
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(certificate)
		return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	}
	logger := slog.New(slog.DiscardHandler)
	if _, err := auth.NewTLSConfig(t.Context(), certFile, keyFile, logger); err == nil || !strings.Contains(err.Error(), certFile) {
		t.Errorf("without the files: %v", err)
	}

	client, listener := issueCertificate(), clustertest.ListenOnLoopback(t)
	serveAPI(t, tls.NewListener(listener, must(auth.NewTLSConfig(t.Context(), certFile, keyFile, logger))), nil)
	probe := func() error {
		return checkResponse(client, "GET", "https://"+listener.Addr().String()+"/healthz", "", 200, "ok")
	}
	if err := probe(); err != nil {
		t.Fatal(err)
	}
	client = issueCertificate()
	clustertest.WaitUntil(t, probe)
}
