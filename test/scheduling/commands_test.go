package scheduling

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/cli"
	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
	"github.com/narwhal-scheduler/narwhal/internal/server/auth"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
)

func TestCommandsConnectToSchedulerWithTLSAndAuthentication(t *testing.T) {
	f, shared, dir := newFixture(t, "{name: a}", "4"), clustertest.SharedCluster(t), t.TempDir()
	readerToken, unauthorizedToken := f.createServiceAccount("reader", readRBACRule+","+planRBACRule), f.createServiceAccount("stranger", "")
	f.createServiceAccount("tenant", `{apiGroups: [""], resources: [services/proxy], verbs: [get, create]}`)
	f.createReaderToken(f.namespace)
	f.grantPermissions(f.listRequiredPermissions())

	certificate, key, err := cert.GenerateSelfSignedCertKey("scheduler.test", nil, nil)
	f.requireNoError(err)
	ca, pair := filepath.Join(dir, "ca.crt"), must(tls.X509KeyPair(certificate, key))
	f.requireNoError(os.WriteFile(ca, certificate, 0o600))
	opts := f.newOptions()
	opts.AuthorizeRequest = must(auth.NewCheckedAuthorizer(t.Context(), opts.ClientConfig, f.namespace, opts.LogRegistry.NewLogger("core.rest")))
	opts.TLS = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &pair, nil }}
	ctx, stop := context.WithCancel(t.Context())
	errCh := make(chan error, 1)
	go func() { errCh <- scheduler.Run(ctx, opts) }()
	defer func() { stop(); f.requireNoError(<-errCh) }()
	f.waitForPod(f.createPod("first", "root.a", "1").Name, isBound)

	clustertest.ApplyManifest(t, f.namespace,
		`{apiVersion: v1, kind: Service, metadata: {name: yunikorn-service}, spec: {ports: [{name: yunikorn-core, port: 8443}]}}`)
	defer func() {
		f.requireNoError(f.client.CoreV1().Services(f.namespace).Delete(t.Context(), wellknown.SchedulerService, metav1.DeleteOptions{}))
	}()
	f.requireNoError(shared.RouteService(t.Context(), controlplane.ServicePort{
		Namespace: f.namespace, Name: wellknown.SchedulerService, Port: 8443,
	}, opts.Listener.Addr()))
	buildKubeconfigFlag := func(account string) string {
		config, path := shared.Config(), filepath.Join(dir, account)
		if account != "admin" {
			config = must(shared.ServiceAccountConfig(t.Context(), f.namespace, account))
		}
		f.requireNoError(controlplane.WriteKubeconfig(path, config))
		return " --kubeconfig " + path
	}
	t.Setenv("KUBECONFIG", filepath.Join(dir, "none"))
	t.Setenv("NARWHAL_TOKEN", "")
	t.Setenv("NARWHAL_NAMESPACE", "")

	namespaceFlag, serverFlag := " --scheduler-namespace "+f.namespace, " --server https://"+opts.Listener.Addr().String()
	tlsFlags := " --tls-server-name scheduler.test --certificate-authority " + ca
	for _, c := range []struct{ args, expected string }{
		{"queues" + buildKubeconfigFlag("admin") + namespaceFlag, "└─ a"},
		{"queues" + serverFlag + tlsFlags + buildKubeconfigFlag("admin") + namespaceFlag, "└─ a"},
		{"queues" + buildKubeconfigFlag("tenant") + namespaceFlag, "you may not create one: ask for the Role narwhal-user"},
		{"queues" + buildKubeconfigFlag("admin") + namespaceFlag + " --token made-up", "does not accept the token"},
		{"queues" + buildKubeconfigFlag("admin") + namespaceFlag + " --token " + readerToken, "└─ a"},
		{"queues" + buildKubeconfigFlag("admin") + namespaceFlag + " --token " + unauthorizedToken, `may not get "/ws/v1/api/v1/queues"`},
		{"queues" + buildKubeconfigFlag("stranger") + namespaceFlag + " --token " + readerToken, "ask for the Role narwhal-user"},
		// The account "tenant" may not list Services, and may not read or create pods.
		{"queues" + buildKubeconfigFlag("tenant") + " --token " + readerToken, "name its namespace with --scheduler-namespace"},
		{
			"why first -n " + f.namespace + buildKubeconfigFlag("tenant") + namespaceFlag + " --token " + readerToken,
			"root.a, chosen by rule 1",
		},
		{
			"plan - -n " + f.namespace + buildKubeconfigFlag("tenant") + namespaceFlag + " --token " + readerToken,
			"1 of 1 new pod would start",
		},
		{"queues" + serverFlag + tlsFlags + " --token " + readerToken, "└─ a"},
		{"queues" + serverFlag + " --insecure-skip-tls-verify --token " + readerToken, "└─ a"},
		{"queues" + serverFlag + tlsFlags, "needs a token"},
		{"queues" + serverFlag + " --token " + readerToken, "--certificate-authority"},
	} {
		var out strings.Builder
		root := &cobra.Command{SilenceErrors: true, SilenceUsage: true}
		root.AddCommand(cli.NewCommands()...)
		root.SetArgs(strings.Fields(c.args))
		root.SetIn(strings.NewReader(`{apiVersion: v1, kind: Pod, metadata: {name: next, labels: {queue: root.a}}, spec: {containers: [{name: c, image: c}]}}`))
		root.SetOut(&out)
		err := root.ExecuteContext(t.Context())
		if actual := fmt.Sprint(&out, err); !strings.Contains(actual, c.expected) {
			t.Errorf("%.200s: got %s\nexpected %s", c.args, actual, c.expected)
		}
	}
}
