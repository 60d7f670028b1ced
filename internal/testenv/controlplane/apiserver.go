package controlplane

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/version"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/component-base/compatibility"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"
)

// AdminUser is the user name of Cluster.Config and Cluster.Client. It is in system:masters.
const AdminUser = "admin"

const (
	startTimeout = 2 * time.Minute
	pollInterval = 20 * time.Millisecond
)

// startAPIServer starts kube-apiserver and waits until it is ready. It takes no context, because
// kube-apiserver exits the process if it is stopped before its post-start hooks have finished.
func (c *Cluster) startAPIServer(etcdURL string, opts Options) error {
	ctx, cancel := context.WithCancel(context.Background())
	c.addStopFunc(cancel)
	listener, err := ListenOnLoopback()
	if err != nil {
		return err
	}
	c.addStopFunc(func() { _ = listener.Close() })

	settings := newServerOptions(listener, etcdURL, opts)
	if opts.EnablesPodGroups {
		if err := enablePodGroupAPI(settings); err != nil {
			return err
		}
	}
	token, err := writeCredentials(settings, c.Dir)
	if err != nil {
		return err
	}
	completed, err := settings.Complete(ctx)
	if err != nil {
		return err
	}
	if err := utilerrors.NewAggregate(completed.Validate()); err != nil {
		return err
	}
	caCert, err := os.ReadFile(completed.SecureServing.ServerCert.CertKey.CertFile)
	if err != nil {
		return err
	}
	c.adminConfig = &rest.Config{
		Host:        "https://" + listener.Addr().String(),
		BearerToken: token,
		CAData:      caCert,
		QPS:         -1,
	}
	if c.Client, err = kubernetes.NewForConfig(c.adminConfig); err != nil {
		return err
	}
	run, err := c.buildAPIServer(completed)
	if err != nil {
		return err
	}

	serverCtx, markStopped := context.WithCancelCause(context.Background())
	go func() { markStopped(errors.Join(errors.New("the server stopped"), run(ctx))) }()
	c.addStopFunc(func() {
		cancel()
		<-serverCtx.Done()
	})
	err = wait.PollUntilContextTimeout(serverCtx, pollInterval, startTimeout, true, c.isReady)
	return errors.Join(context.Cause(serverCtx), err)
}

func newServerOptions(listener net.Listener, etcdURL string, opts Options) *options.ServerRunOptions {
	s := options.NewServerRunOptions()
	address := listener.Addr().(*net.TCPAddr)
	s.SecureServing.Listener = listener
	s.SecureServing.BindAddress, s.SecureServing.BindPort = address.IP, address.Port
	s.GenericServerRunOptions.AdvertiseAddress = address.IP
	s.EndpointReconcilerType = "none" // endpoints may not be loopback addresses
	s.ServiceClusterIPRanges = "10.96.0.0/16"
	s.Etcd.StorageConfig.Transport.ServerList = []string{etcdURL}
	s.Authorization.Modes = []string{"RBAC"}
	s.AllowPrivileged = true

	// These plugins add a taint and finalizers that no controller in this cluster would remove.
	disabled := []string{"TaintNodesByCondition", "StorageObjectInUseProtection"}
	if !opts.EnablesControllers {
		disabled = append(disabled, "ServiceAccount")
	}
	s.Admission.GenericAdmission.DisablePlugins = disabled
	return s
}

// writeCredentials writes the ServiceAccount signing key and the static token file to dir, and
// configures s to use them. It returns the administrator's token.
func writeCredentials(s *options.ServerRunOptions, dir string) (string, error) {
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return "", err
	}
	token := rand.Text()
	keyFile, tokenFile := filepath.Join(dir, "service-accounts.key"), filepath.Join(dir, "tokens.csv")
	s.SecureServing.ServerCert.CertDirectory = dir
	s.ServiceAccountSigningKeyFile = keyFile
	s.Authentication.ServiceAccounts.KeyFiles = []string{keyFile}
	s.Authentication.ServiceAccounts.Issuers = []string{"https://kubernetes.default.svc"}
	s.Authentication.TokenFile.TokenFile = tokenFile
	return token, errors.Join(
		keyutil.WriteKey(keyFile, key),
		os.WriteFile(tokenFile, fmt.Appendf(nil, "%s,%s,,system:masters\n", token, AdminUser), 0o600),
	)
}

// serviceResolverMu guards the global variable that app.SetServiceResolverForTests sets.
var serviceResolverMu sync.Mutex

func (c *Cluster) buildAPIServer(settings options.CompletedOptions) (run func(context.Context) error, err error) {
	serviceResolverMu.Lock()
	defer serviceResolverMu.Unlock()
	defer app.SetServiceResolverForTests(&c.routes)()

	config, err := app.NewConfig(settings)
	if err != nil {
		return nil, err
	}
	informerFactory := config.KubeAPIs.ControlPlane.VersionedInformers
	c.routes.serviceLister = informerFactory.Core().V1().Services().Lister()
	c.MutatingWebhookLister = informerFactory.Admissionregistration().V1().MutatingWebhookConfigurations().Lister()
	aggregatorConfig := config.Aggregator.GenericConfig
	aggregatorConfig.EffectiveVersion = releaseVersion{aggregatorConfig.EffectiveVersion}
	buildHandlerChain := aggregatorConfig.BuildHandlerChainFunc
	aggregatorConfig.BuildHandlerChainFunc = func(api http.Handler, config *genericapiserver.Config) http.Handler {
		return buildHandlerChain(c.routes.withServiceProxy(api), config)
	}

	completed, err := config.Complete()
	if err != nil {
		return nil, err
	}
	server, err := app.CreateServerChain(completed)
	if err != nil {
		return nil, err
	}
	// With the default timeout, one open watch delays Stop by a minute.
	server.GenericAPIServer.ShutdownTimeout = time.Millisecond
	prepared, err := server.PrepareRun()
	return prepared.Run, err
}

func (c *Cluster) isReady(ctx context.Context) (bool, error) {
	if c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() != nil {
		return false, nil
	}
	_, err := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
	return err == nil, nil
}

// releaseVersion reports the Kubernetes release as the server's version. When built without
// Kubernetes' linker flags, the server reports v0.0.0-master, which clients reject.
type releaseVersion struct{ compatibility.EffectiveVersion }

func (v releaseVersion) Info() *version.Info {
	info := v.EffectiveVersion.Info()
	info.GitVersion = fmt.Sprintf("v%s.%s.0", info.Major, info.Minor)
	return info
}
