// Package external runs released kube-apiserver and etcd binaries as child processes, for tests
// that need a specific Kubernetes version. The binaries must be in
// $NARWHAL_TEST_TOOLS/k8s-<version>/bin. The entry point is Start.
package external

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
)

const (
	toolsEnvVar  = "NARWHAL_TEST_TOOLS"
	startTimeout = 2 * time.Minute
)

// Cluster is a control plane without controllers. It is stopped when its test ends.
type Cluster struct {
	// Client is authenticated as the administrator and has no rate limit.
	Client kubernetes.Interface

	t                  testing.TB
	dir, etcdURL, port string
	apiServerFlags     []string
	adminConfig        *rest.Config
	stopAPIServer      func()
	routes             sync.Map // maps a Service's clusterIP:port to a local address
}

// FindBinary returns the path of the binary name for a Kubernetes version. If the binary is
// missing, it skips the test, or fails it if $CI is set.
func FindBinary(t testing.TB, version, name string) string {
	t.Helper()
	path := filepath.Join(os.Getenv(toolsEnvVar), "k8s-"+version, "bin", name)
	if _, err := os.Stat(path); err != nil {
		abort := t.Skipf
		if os.Getenv("CI") != "" {
			abort = t.Fatalf
		}
		abort("%s %s is missing: set %s and run micromamba create -p $%[3]s/k8s-%[2]s -c conda-forge kubernetes-server=%[2]s etcd",
			name, version, toolsEnvVar)
	}
	return path
}

// Start starts a control plane of the given version, such as 1.30.3, and returns once it is ready.
// flags are additional kube-apiserver flags.
func Start(t testing.TB, version string, flags ...string) *Cluster {
	t.Helper()
	etcd := FindBinary(t, version, "etcd")
	c := &Cluster{t: t, dir: t.TempDir(), apiServerFlags: flags}
	c.etcdURL, c.port = "http://127.0.0.1:"+c.findFreePort(), c.findFreePort()
	peerURL := "http://127.0.0.1:" + c.findFreePort()
	c.startProcess(etcd, "--data-dir", "etcd", "--unsafe-no-fsync",
		"--listen-client-urls", c.etcdURL, "--advertise-client-urls", c.etcdURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "default="+peerURL)

	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	c.requireNoError(err)
	token := rand.Text()
	c.writeFile("service-accounts.key", string(key))
	c.writeFile("tokens.csv", token+",admin,,system:masters\n")
	c.writeFile("egress.yaml", fmt.Sprintf(egressConfig, c.startEgressProxy()))
	c.adminConfig = &rest.Config{
		Host:        "https://127.0.0.1:" + c.port,
		BearerToken: token,
		Insecure:    true,
		QPS:         -1,
	}
	c.Client, err = kubernetes.NewForConfig(c.adminConfig)
	c.requireNoError(err)
	c.startAPIServer(version)
	return c
}

// Config returns a client configuration for the administrator, with no rate limit.
func (c *Cluster) Config() *rest.Config { return rest.CopyConfig(c.adminConfig) }

// EtcdURL returns the client URL of the API server's etcd.
func (c *Cluster) EtcdURL() string { return c.etcdURL }

// WriteKubeconfig writes the administrator's credentials to a file, and returns its path.
func (c *Cluster) WriteKubeconfig() string {
	const name = "test"
	path := filepath.Join(c.dir, "kubeconfig")
	c.requireNoError(clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: c.adminConfig.Host, InsecureSkipTLSVerify: true}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: c.adminConfig.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path))
	return path
}

// RestartAPIServer kills the API server and starts one of the given version, with the same address
// and etcd.
func (c *Cluster) RestartAPIServer(version string) {
	c.t.Helper()
	c.stopAPIServer()
	c.startAPIServer(version)
}

func (c *Cluster) startAPIServer(version string) {
	c.t.Helper()
	var exited <-chan struct{}
	c.stopAPIServer, exited = c.startProcess(FindBinary(c.t, version, "kube-apiserver"), append([]string{
		"--etcd-servers", c.etcdURL, "--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", c.port,
		"--cert-dir", "certs", "--token-auth-file", "tokens.csv", "--authorization-mode", "RBAC",
		"--service-account-issuer", "https://kubernetes.default.svc",
		"--service-account-key-file", "service-accounts.key", "--service-account-signing-key-file", "service-accounts.key",
		"--service-cluster-ip-range", "10.96.0.0/16", "--endpoint-reconciler-type", "none",
		"--egress-selector-config-file", "egress.yaml",
		"--disable-admission-plugins", "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
	}, c.apiServerFlags...)...)
	for deadline := time.After(startTimeout); !c.isReady(); {
		select {
		case <-time.After(100 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		log, _ := os.ReadFile(filepath.Join(c.dir, "kube-apiserver.log"))
		c.t.Fatalf("kube-apiserver %s did not become ready:\n%s", version, log[max(0, len(log)-4096):])
	}
}

func (c *Cluster) isReady() bool {
	if c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(c.t.Context()).Error() != nil {
		return false
	}
	_, err := c.Client.CoreV1().Namespaces().Get(c.t.Context(), metav1.NamespaceDefault, metav1.GetOptions{})
	return err == nil
}

// logCrash adds the start of a Go crash report in the log at path, if any, to the test's output.
func (c *Cluster) logCrash(path string) {
	log, _ := os.ReadFile(path) // a missing log has no report
	if position := regexp.MustCompile(`(?m)^(panic|fatal error): `).FindIndex(log); position != nil {
		c.t.Logf("%s:\n%.4096s", filepath.Base(path), log[position[0]:])
	}
}

func (c *Cluster) startProcess(path string, args ...string) (stop func(), exited <-chan struct{}) {
	log, err := os.Create(filepath.Join(c.dir, filepath.Base(path)+".log"))
	c.requireNoError(err)
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.dir, log, log
	c.requireNoError(cmd.Start())
	done := make(chan struct{})
	go func() {
		_, _ = cmd.Wait(), log.Close()
		close(done)
	}()
	stop = func() {
		_ = cmd.Process.Kill()
		<-done
	}
	c.t.Cleanup(func() {
		stop()
		if c.t.Failed() {
			c.logCrash(log.Name())
		}
	})
	return stop, done
}

func (c *Cluster) findFreePort() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.requireNoError(err)
	c.requireNoError(listener.Close())
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

func (c *Cluster) writeFile(name, content string) {
	c.requireNoError(os.WriteFile(filepath.Join(c.dir, name), []byte(content), 0o600))
}

func (c *Cluster) requireNoError(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
