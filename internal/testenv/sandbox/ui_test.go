package sandbox

import (
	"context"
	"fmt"
	"io"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/narwhal-scheduler/narwhal/internal/server/ui/uitest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// startDemo runs the sandbox with the demo manifest until the test ends. It returns the path of
// the kubeconfig and the client configuration that it contains.
func startDemo(t *testing.T) (kubeconfig string, config *rest.Config) {
	opts := Options{Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), Output: io.Discard}
	ctx, interrupt := context.WithCancel(context.Background())
	errCh := make(chan error, 1)
	go func() { errCh <- runSandbox(ctx, t, opts) }()
	t.Cleanup(func() {
		interrupt()
		if err := <-errCh; err != nil {
			t.Error(err)
		}
	})

	clustertest.WaitUntil(t, func() (err error) {
		config, err = clientcmd.BuildConfigFromFlags("", opts.Kubeconfig)
		return err
	})
	return opts.Kubeconfig, config
}

// startKubectlProxy starts an authenticating proxy to the API server, like kubectl proxy, and
// returns its URL.
func startKubectlProxy(t *testing.T, config *rest.Config) string {
	apiServer, err := url.Parse(config.Host)
	if err != nil {
		t.Fatal(err)
	}
	proxy := httputil.NewSingleHostReverseProxy(apiServer)
	if proxy.Transport, err = rest.TransportFor(config); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return server.URL
}

func TestEveryPageShowsDemoThroughServiceProxy(t *testing.T) {
	t.Cleanup(uitest.CloseBrowser)
	page := uitest.OpenTab(t, "about:blank")
	_, config := startDemo(t)
	uiURL := startKubectlProxy(t, config) + "/api/v1/namespaces/yunikorn/services/yunikorn-service:9889/proxy/"
	page.EvaluateScript("location.href = " + uitest.QuoteJavaScript(uiURL))
	page.WaitForText("main", "Placed pods 5", "Waiting pods 2", "Nodes 3", "cpu 16 / 24", "Queue limit")
	page.ClickElement("td a", "backfill")
	page.WaitForText(".why", "Why backfill waits", "selector")

	page.ClickElement("nav a", "Queues")
	page.WaitForText("tr", "research 12 / 12 8 guaranteed", "Queue limit")
	page.ClickElement(".tree a", "research")
	page.WaitForText("h1", "root.research")
	page.ClickElement("nav a", "Applications")
	page.WaitForText("tr", "root.analytics")
	page.PressKeys("/", "research")
	page.WaitForText("h1 + span", "1 application")
	page.ClickElement("td.name a", "")
	page.WaitForText(".why", "12 used, 4 requested, maximum 12")
	page.ClickElement("td.words a", "node-")
	page.WaitForText("main", "3 nodes", "train-")
	page.ClickElement("nav a", "Users and groups")
	page.WaitForText("tr", "admin root")

	page.ClickElement("nav a", "Configuration")
	plan := func(text string) {
		t.Helper()
		page.WaitForText("pre", "name: research")
		page.EvaluateScript(fmt.Sprintf(`draft.value = %s; draft.dispatchEvent(new Event("input"))`, text))
		page.ClickElement("button", "Plan")
	}
	plan(`draft.value.replace("max: {vcore: 12}", "max: {vcore: 16}")`)
	page.WaitForText("#outcome", "root.research Changed", "Pods that would start (1)", "research/train-")
	plan(`draft.value.replace("vcore: 16", "vcore: plenty")`)
	page.ClickElement("#outcome button", "Line")
	page.WaitUntil(`draft.value.slice(draft.selectionStart, draft.selectionEnd).includes("plenty")`)
	plan(uitest.QuoteJavaScript(`{apiVersion: v1, kind: Pod, metadata: {name: extra, namespace: analytics}, spec: {containers: [{name: c, image: c}]}}`))
	page.WaitForText("#outcome", "Pod analytics/extra", "Queue root.analytics", "Its pods that would start (1)")
}
