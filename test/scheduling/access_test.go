package scheduling

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"github.com/narwhal-scheduler/narwhal/internal/kube/readertoken"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// wildcardListener wraps a loopback listener and reports the wildcard address 0.0.0.0.
type wildcardListener struct{ net.Listener }

func (l wildcardListener) Addr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4zero, Port: l.Listener.Addr().(*net.TCPAddr).Port}
}

// withWildcardListener simulates a scheduler that listens on all addresses, as the chart
// configures it (isInPod is true) or by default outside a pod. Every client still connects from
// loopback, as it would behind a sidecar.
func withWildcardListener(inPod bool) func(*scheduler.Options) {
	return func(o *scheduler.Options) {
		o.PodIP = o.Listener.Addr().(*net.TCPAddr).AddrPort().Addr().Unmap()
		o.Listener, o.RunsInPod = wildcardListener{o.Listener}, inPod
	}
}

func (f *fixture) createReaderToken(namespace string) string {
	clustertest.ApplyManifest(f, namespace, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: narwhal-reader}}`)
	return must(readertoken.CreateToken(f.Context(), f.client.CoreV1(), namespace))
}

const partitionPath = "/ws/v1/partition/default"

func TestAnonymousClientsSeeOnlyHealthMetricsAndTotals(t *testing.T) {
	f := newFixture(t, "{name: a, maxapplications: 5, resources: {max: {vcore: 2}}}", "8")
	p := f.startReplica(withWildcardListener(true))
	f.waitForPod(f.createPod("secret-first", "root.a", "2").Name, isBound)
	f.waitForPod(f.createPod("secret-second", "root.a", "2").Name, newPendingReasonPredicate("QueueLimit", ""))
	token := f.createReaderToken(f.namespace)

	for _, path := range []string{
		"/healthz", "/metrics", "/ws/v1/metrics", "/ws/v1/scheduler/healthcheck", "/ws/v1/clusters", "/ws/v1/partitions",
	} {
		p.waitForResponse(path, "", http.StatusOK, "")
		if body := f.fetchBody(path); strings.Contains(body, "secret-") || strings.Contains(body, "nobody") {
			t.Errorf("%s shows %.2000s", path, body)
		}
	}
	p.waitForResponse("/api/v1/queues", token, http.StatusOK, "secret-second")
	for _, path := range []string{
		"/ws/v1/config", "/ws/v1/events/batch", partitionPath + "/nodes", partitionPath + "/node/node-0", partitionPath + "/placementrules",
		partitionPath + "/applications/active",
		partitionPath + "/queue/root.a/applications",
		partitionPath + "/usage/users",
		partitionPath + "/usage/groups",
		partitionPath + "/queues", partitionPath + "/queue/root?subtree", "/api/v1/queues", "/api/v1/usage", "/api/v1/timeline",
		"/api/v1/overview", "/api/v1/applications", "/api/v1/unadmitted", "/api/v1/nodes/node-0", "/api/v1/users", "/api/v1/config",
		"/api/v1/queues/../applications", "/api/v1/namespaces/" + f.namespace + "/pods/secret-second/why",
	} {
		p.waitForResponse(path, "", http.StatusUnauthorized, readertoken.FormatCommand(f.namespace))
		p.waitForResponse(path, token, http.StatusOK, "")
	}
	p.waitForResponse("/ws/v1/events/stream", "", http.StatusUnauthorized, "rest.open")
	for _, credentials := range []string{"", token} {
		p.waitForResponse("/debug/fullstatedump", credentials, http.StatusForbidden, "9890")
	}
	p.waitForResponse("/api/v1/users", f.createReaderToken(clustertest.CreateNamespace(t)), http.StatusForbidden, "narwhal-reader")
	p.waitForResponse("/api/v1/users", f.createServiceAccountWithNarwhalToken("dashboard", readRBACRule), http.StatusOK, "nobody")
	config := clustertest.SharedCluster(t).Config()
	config.BearerToken = token
	if _, err := kubernetes.NewForConfigOrDie(config).Discovery().ServerGroups(); !apierrors.IsUnauthorized(err) {
		t.Errorf("the API server returned %v for a reader token, expected Unauthorized", err)
	}

	// A standby trusts requests to its local port, although the leader cannot see which port
	// received them.
	local := clustertest.ListenOnLoopback(t)
	standby := f.startReplica(withWildcardListener(true), func(o *scheduler.Options) { o.LocalListener = local })
	standby.waitForResponse("/api/v1/users", "", http.StatusUnauthorized, "")
	standby.url = "http://" + local.Addr().String()
	standby.waitForResponse("/api/v1/users", "", http.StatusOK, "nobody")
	standby.waitForResponse("/", "", http.StatusOK, "Narwhal")
}

func TestLocalClientsAndOpenModeNeedNoToken(t *testing.T) {
	f := newFixture(t, unlimitedQueues)
	fetchStatus := func(p *replica, header, value string) int {
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, p.url+partitionPath+"/applications/active", nil))
		request.Header.Set(header, value)
		response := must(http.DefaultClient.Do(request))
		defer func() { _ = response.Body.Close() }()
		_, _ = io.Copy(io.Discard, response.Body)
		return response.StatusCode
	}
	for name, c := range map[string]struct {
		option                      func(*scheduler.Options)
		directStatus, proxiedStatus int
	}{
		"only on loopback": {func(o *scheduler.Options) { o.RunsInPod = true }, 200, 401},
		"outside a pod":    {withWildcardListener(false), 200, 401},
		"in a pod":         {withWildcardListener(true), 401, 401},
		"another machine":  {func(o *scheduler.Options) { o.Listener = remoteListener{o.Listener} }, 401, 401},
		"open": {
			func(o *scheduler.Options) { o.Listener, o.AllowUnauthenticated = remoteListener{o.Listener}, true }, 200, 200,
		},
	} {
		p := f.startReplica(c.option)
		p.waitForResponse("/ws/v1/partitions", "", http.StatusOK, "")
		// The header that a standby adds when forwarding can only reduce trust, never grant it.
		direct := fetchStatus(p, "Narwhal-Forwarded-For", "127.0.0.1:1")
		proxied := fetchStatus(p, "X-Forwarded-For", "127.0.0.1")
		if direct != c.directStatus || proxied != c.proxiedStatus {
			t.Errorf("%s: %d directly and %d through a proxy, expected %d and %d", name, direct, proxied, c.directStatus, c.proxiedStatus)
		}
		p.stop()
	}
}
