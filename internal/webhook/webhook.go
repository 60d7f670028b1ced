// Package webhook runs the admission controller process. It serves the admission rules over TLS,
// and reconciles its certificates, webhook configurations and admission policies. Start reading at
// Run; package rules contains the admission logic.
package webhook

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/configwatch"
	"github.com/narwhal-scheduler/narwhal/internal/logging"
	"github.com/narwhal-scheduler/narwhal/internal/version"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/admissionpolicy"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/certs"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/registration"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/rules"
)

const (
	defaultKeyBits         = 4096
	clientQPS, clientBurst = 50, 100
)

// Options configures Run. The first four fields are required.
type Options struct {
	RESTConfig *rest.Config
	Namespace  string
	// Listener is a plain TCP listener. Run serves TLS on it and closes it.
	Listener    net.Listener
	LogRegistry *logging.Registry

	// CertDir, if set, is a directory with tls.crt, tls.key and ca.crt, which are used instead of
	// self-signed CAs.
	CertDir string
	// KeyBits is the size of new RSA keys for CAs. Generating a key of the default size, 4096,
	// takes seconds.
	KeyBits int
	// RenewalCheckSignal triggers an immediate certificate renewal check.
	RenewalCheckSignal <-chan os.Signal
	// ShutdownDelay is how long to keep serving after ctx is done, while the removal of this
	// replica's endpoint propagates through the cluster.
	ShutdownDelay time.Duration
	// Clock provides the time for issuing and renewing certificates. The default is the real
	// clock.
	Clock clock.Clock
	// DisablePolicies turns off the reconciliation of admission policies, for a webhook that has
	// the same lifetime as its API server. The policies would lag a change of settings by a
	// second.
	DisablePolicies bool
	// OnConfigLoad, if set, is called with the initial configuration and after each reload.
	OnConfigLoad func(*config.Config)
}

// Run serves until ctx is done, and returns nil after in-flight requests have drained. GET /health
// returns 200 once both webhooks are registered.
func Run(ctx context.Context, o Options) error {
	defer func() { _ = o.Listener.Close() }()
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	log := o.LogRegistry.NewLogger("admission.webhook")
	log.Info("Starting the admission controller", "version", version.String(), "namespace", o.Namespace, "address", o.Listener.Addr())
	r, rec, err := initComponents(ctx, o)
	switch {
	case ctx.Err() != nil:
		return nil
	case err != nil:
		return err
	}
	goroutines.Go(func() { rec.runReconcileLoop(ctx, o.RenewalCheckSignal) })
	if !o.DisablePolicies {
		goroutines.Go(func() { rec.policyReconciler.Run(ctx) })
	}
	return serveHTTPS(ctx, o, r, rec, log)
}

// ListRequiredPermissions returns the permissions that the admission controller's ServiceAccount needs, apart
// from admissionpolicy.Permissions and ListOwnerPermissions.
func ListRequiredPermissions(namespace string) []clientconfig.Permission {
	permissions := append(listReadPermissions(namespace),
		restrictPermissionsToName(certs.SecretName, clientconfig.NewPermissions(namespace, "secrets", "update"))...)
	for _, hook := range registration.Hooks {
		permissions = append(permissions, hook.ListPermissions("get", "list", "watch", "create", "update")...)
	}
	return permissions
}

// listReadPermissions returns the permissions that are required at startup, because no request can
// be handled without them. Any other missing permission is reported in /health and the log, and
// the operation is retried until it is granted.
func listReadPermissions(namespace string) []clientconfig.Permission {
	return slices.Concat(
		clientconfig.NewPermissions("", "namespaces", "get", "list", "watch"),
		clientconfig.NewPermissions("", "priorityclasses.scheduling.k8s.io", "get", "list", "watch"),
		restrictPermissionsToName(config.DefaultsConfigMapName, clientconfig.NewPermissions(namespace, "configmaps", "list", "watch")),
		restrictPermissionsToName(config.OverridesConfigMapName, clientconfig.NewPermissions(namespace, "configmaps", "list", "watch")),
		restrictPermissionsToName(certs.SecretName, clientconfig.NewPermissions(namespace, "secrets", "get", "list", "watch")),
	)
}

// restrictPermissionsToName limits permissions to the object called name. A list or watch must then use a
// field selector on that name.
func restrictPermissionsToName(name string, permissions []clientconfig.Permission) []clientconfig.Permission {
	for i := range permissions {
		permissions[i].Name = name
	}
	return permissions
}

type clients struct {
	typedClient    kubernetes.Interface
	dynamicClient  dynamic.Interface
	metadataClient metadata.Interface
}

func newClients(ctx context.Context, o Options) (c clients, err error) {
	restConfig := clientconfig.NewComponentConfig(o.RESTConfig, "admission")
	restConfig.QPS, restConfig.Burst = clientQPS, clientBurst
	if _, err = clientconfig.FetchServerVersion(ctx, restConfig); err != nil {
		return c, err
	}
	if c.typedClient, err = kubernetes.NewForConfig(restConfig); err != nil {
		return c, err
	}
	if c.dynamicClient, err = dynamic.NewForConfig(restConfig); err != nil {
		return c, err
	}
	if c.metadataClient, err = metadata.NewForConfig(restConfig); err != nil {
		return c, err
	}
	if clientconfig.CheckPermissions(ctx, c.typedClient, listReadPermissions(o.Namespace)) != nil {
		// Check the full list, so that one error reports every missing permission.
		err = clientconfig.CheckPermissions(ctx, c.typedClient, ListRequiredPermissions(o.Namespace))
	}
	return c, err
}

// initComponents creates the rules and the reconciler, and blocks until the informers that the
// rules read have synced or ctx is done.
func initComponents(ctx context.Context, o Options) (*rules.Rules, *reconciler, error) {
	c, err := newClients(ctx, o)
	if err != nil {
		return nil, nil, err
	}
	rec := &reconciler{
		clock: cmp.Or[clock.Clock](o.Clock, clock.RealClock{}), log: o.LogRegistry.NewLogger("admission.webhook"),
		reconcileSignal: make(chan struct{}, 1),
	}
	rec.policyReconciler = admissionpolicy.NewReconciler(c.typedClient, c.dynamicClient, rec.log)
	owners, err := newOwnerReader(o.RESTConfig)
	if err != nil {
		return nil, nil, err
	}
	rec.servingState.Store(&servingState{notReadyErr: errors.New("preparing the certificates and webhook configurations")})
	getNamespaceAnnotations, namespacesSynced := watchAnnotations(ctx, c.metadataClient, corev1.SchemeGroupVersion.WithResource("namespaces"))
	getClassAnnotations, classesSynced := watchAnnotations(ctx, c.metadataClient, schedulingv1.SchemeGroupVersion.WithResource("priorityclasses"))
	if err := rec.watchObjects(ctx, c, o); err != nil {
		return nil, nil, err
	}
	if rec.configProvider, err = watchConfig(ctx, c, o, rec.triggerReconcile); err != nil {
		return nil, nil, err
	}
	service := rec.configProvider.CurrentConfig().Settings.Admission.ServiceName
	if o.CertDir == "" {
		rec.certSource = &certs.SecretSource{
			Client: c.typedClient.CoreV1(), Namespace: o.Namespace, Service: service,
			KeyBits: cmp.Or(o.KeyBits, defaultKeyBits), Clock: rec.clock, Log: rec.log,
		}
	} else {
		files := &certs.FileSource{Dir: o.CertDir, Namespace: o.Namespace, Service: service, Clock: rec.clock}
		go files.WatchFiles(ctx, rec.triggerReconcile)
		rec.certSource = files
	}
	cache.WaitForCacheSync(ctx.Done(), namespacesSynced, classesSynced) // Run checks ctx.Err
	return &rules.Rules{
		InstallNamespace: o.Namespace, Config: rec.configProvider, GetNamespaceAnnotations: getNamespaceAnnotations,
		GetPriorityClassAnnotations: getClassAnnotations, GetOwner: owners.getOwner,
	}, rec, nil
}

func watchConfig(ctx context.Context, c clients, o Options, onChange func()) (*configwatch.Watcher, error) {
	// applyMutex is locked until the initial configuration is applied, so that a later one cannot
	// be applied first.
	var applyMutex sync.Mutex
	apply := func(current *config.Config) {
		o.LogRegistry.SetLevels(current.Settings.Log)
		onChange()
		if o.OnConfigLoad != nil {
			o.OnConfigLoad(current)
		}
	}
	applyMutex.Lock()
	defer applyMutex.Unlock()
	log := o.LogRegistry.NewLogger("admission.conf")
	watcher, err := configwatch.StartWatcher(ctx, c.typedClient, o.Namespace, configwatch.AdmissionRole, log, func(current *config.Config) {
		applyMutex.Lock()
		defer applyMutex.Unlock()
		apply(current)
	})
	if err == nil {
		apply(watcher.CurrentConfig())
	}
	return watcher, err
}

// watchObjects creates the registrars, and notifies the reconciler when the Secret or a webhook
// configuration changes.
func (rec *reconciler) watchObjects(ctx context.Context, c clients, o Options) error {
	for _, hook := range registration.Hooks {
		registrar := &registration.Registrar{Hook: hook, Client: c.typedClient, DynamicClient: c.dynamicClient, Namespace: o.Namespace, Log: rec.log}
		if err := registrar.WatchConfiguration(ctx, rec.triggerReconcile); err != nil {
			return err
		}
		rec.registrars = append(rec.registrars, registrar)
	}
	selectByName := func(options *metav1.ListOptions) {
		options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, certs.SecretName).String()
	}
	secrets := corev1.SchemeGroupVersion.WithResource("secrets")
	secretInformer := metadatainformer.NewFilteredMetadataInformer(c.metadataClient, secrets, o.Namespace, 0, nil, selectByName).Informer()
	go secretInformer.RunWithContext(ctx)
	_, err := secretInformer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { rec.triggerReconcile() },
		UpdateFunc: func(_, _ any) { rec.triggerReconcile() },
		DeleteFunc: func(any) { rec.triggerReconcile() },
	})
	return err
}
