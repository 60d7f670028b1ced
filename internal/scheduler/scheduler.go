// Package scheduler assembles and runs the scheduler process: the informers, the engine and its
// event loop, the HTTP server, leader election and configuration reloads. Start reading at Run.
package scheduler

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	kuberest "k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/configwatch"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/dispatcher"
	"github.com/narwhal-scheduler/narwhal/internal/kube/election"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup/status"
	"github.com/narwhal-scheduler/narwhal/internal/logging"
	"github.com/narwhal-scheduler/narwhal/internal/report/termination"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage/store"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/metrics"
	"github.com/narwhal-scheduler/narwhal/internal/server/ui"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi"
	"github.com/narwhal-scheduler/narwhal/internal/usergroups"
	"github.com/narwhal-scheduler/narwhal/internal/version"
)

// Options configures Run.
type Options struct {
	ClientConfig *kuberest.Config
	// Namespace is the namespace of the ConfigMaps and the Lease.
	Namespace string
	// Listener serves the REST API. UIListener serves the REST API and the web UI. Run closes
	// both.
	Listener, UIListener net.Listener
	LogRegistry          *logging.Registry
	// OnConfigApplied, if not nil, is called after each configuration is applied to the engine, including
	// the initial one.
	OnConfigApplied     func(*config.Config)
	LDAPDir             string
	DisableReservations bool
	// DisableElection makes the process act as the leader without acquiring the Lease.
	DisableElection bool
	// PodIP, if valid, is the address advertised to standbys when Listener is bound to all
	// addresses.
	PodIP netip.Addr
	// TLS, if not nil, enables TLS on all listeners. Its GetCertificate field must be set.
	TLS *tls.Config
	// Authorize, if not nil, authorizes every REST API request; see httpserver.Options. If it is
	// nil, only remote requests for more than cluster totals need a token, and with
	// AllowUnauthenticated no request does.
	AuthorizeRequest     func(*http.Request) *httpserver.StatusError
	AllowUnauthenticated bool
	// LocalListener, if not nil, is a loopback listener that serves the same routes as UIListener.
	LocalListener net.Listener
	// RunsInPod is true if the process runs in a pod, where a loopback client may be a sidecar proxy.
	RunsInPod bool
}

// Permissions returns all RBAC permissions that the scheduler uses on an API server with the given
// features.
func Permissions(namespace string, features constraints.APIFeatures) []clientconfig.Permission {
	return append(PermissionsWithoutElection(namespace, features), election.ListRequiredPermissions(namespace)...)
}

// PermissionsWithoutElection returns the subset of Permissions that is used when
// Options.DisableElection is set.
func PermissionsWithoutElection(namespace string, features constraints.APIFeatures) []clientconfig.Permission {
	return slices.Concat(clientconfig.NewPermissions(namespace, "configmaps", "list", "watch"),
		configwatch.ListSavePermissions(namespace),
		ingest.ListRequiredPermissions(), dispatcher.ListRequiredPermissions(), features.ListRequiredPermissions(),
		PodGroupPermissions(), listAccessPermissions(namespace), store.Permissions(namespace))
}

// PodGroupPermissions returns the subset of Permissions that only PodGroups need. The scheduler
// starts without them, and reports the missing permissions on the pods of those groups.
func PodGroupPermissions() []clientconfig.Permission {
	return slices.Concat(podgroup.ListRequiredPermissions(), status.ListRequiredPermissions())
}

// scheduler holds the components of the process. Run creates a new one each time a YuniKorn
// scheduler starts.
type scheduler struct {
	opts Options
	log  *slog.Logger

	configReloader *configReloader
	informers      informers.SharedInformerFactory
	constraints    *constraints.Checker
	eventHandlers  *ingest.EventHandlers
	terminations   *termination.History
	heartbeat      heartbeat
	podGroups      *podgroup.Catalog
	statusWriter   *status.Writer
	engine         *engine.Engine // owned by the event loop once that is running
	eventLoop      *eventloop.Loop
	dispatcher     *dispatcher.Dispatcher
	writeClient    kubernetes.Interface // for writes that do not go through the dispatcher
	metrics        *metrics.Metrics
	server         *httpserver.Server
	yunikornAPI    *yunikornapi.API
	usageStore     *store.Store

	otherSchedulers
	shutdownCtx  context.Context // cancelled when the process is asked to stop
	cachesSynced chan struct{}   // closed once the informer caches are synced
	// leaderCtx is the context of the leadership term, or nil before this process is elected.
	leaderCtx atomic.Pointer[context.Context]
	// isScheduling is true once the event loop is running.
	isScheduling  atomic.Bool
	handlers      [2]http.Handler // index 0 for Listener, index 1 for the UI listeners
	forwarder     forwarder
	accessControl accessControl
}

// Run runs the scheduler as the leader or as a standby. It returns nil when ctx is cancelled, and
// an error if it stops for another reason.
func Run(ctx context.Context, opts Options) error {
	listeners := []net.Listener{opts.Listener, opts.UIListener}
	if opts.LocalListener != nil {
		listeners = append(listeners, opts.LocalListener)
	}
	defer func() {
		for _, listener := range listeners {
			_ = listener.Close()
		}
	}()
	runCtx, cancelRun := context.WithCancelCause(ctx)
	defer cancelRun(nil)
	// The listeners stay open until all writes to the cluster have ended. The election relies on
	// this.
	serveCtx, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	var servers sync.WaitGroup
	defer servers.Wait()
	defer stopServing()

	log := opts.LogRegistry.NewLogger("core.scheduler")
	var current atomic.Pointer[scheduler]
	serve := sync.OnceFunc(func() {
		for i, listener := range listeners {
			log.Info("Serving HTTP", "address", listener.Addr().String())
			if opts.TLS != nil {
				listener = tls.NewListener(listener, opts.TLS)
			}
			delegate := func(w http.ResponseWriter, r *http.Request) { current.Load().handlers[min(i, 1)].ServeHTTP(w, r) }
			handler := opts.maskProxiedClients(listener, http.HandlerFunc(delegate))
			servers.Go(func() { cancelRun(httpserver.Serve(serveCtx, listener, handler, log)) })
		}
	})
	for {
		s := &scheduler{
			opts: opts, shutdownCtx: ctx, log: log, cachesSynced: make(chan struct{}),
			forwarder: forwarder{log: log, requiresTLS: opts.TLS != nil},
		}
		attemptCtx, cancelAttempt := context.WithCancel(runCtx)
		err := s.initializeComponents(attemptCtx)
		if err == nil {
			// Health probes are served from this point on. Requests for scheduling state wait for
			// a leader.
			s.handlers = [2]http.Handler{
				s.withLeaderRouting(s.server.Handler()), s.withLeaderRouting(s.server.UIHandler(ui.Handler())),
			}
			current.Store(s)
			serve()
			err = s.run(attemptCtx)
		}
		cancelAttempt()
		switch {
		case ctx.Err() != nil:
			return nil
		case runCtx.Err() != nil:
			return context.Cause(runCtx)
		case !errors.Is(err, election.ErrYuniKornRunning):
			return err
		}
		// Decisions that were not written yet are no longer valid, so the next iteration rebuilds
		// all components.
		log.Warn("Stopped, because a YuniKorn scheduler has started")
	}
}

// initializeComponents performs every check that can make startup fail, and builds the components. It runs
// before anything waits for an informer cache.
func (s *scheduler) initializeComponents(ctx context.Context) error {
	clientConfig := clientconfig.NewComponentConfig(s.opts.ClientConfig, "scheduler")
	// This client is not rate limited: it makes few calls, mostly at startup. Writes use separate
	// clients.
	clientConfig.QPS, clientConfig.RateLimiter = -1, nil
	// Inside a cluster, compressing a large list takes longer than sending it.
	clientConfig.DisableCompression = true
	server, err := clientconfig.FetchServerVersion(ctx, clientConfig)
	if err != nil {
		return err
	}
	if err := CheckServerVersion(server.GitVersion); err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(clientConfig)
	if err != nil {
		return err
	}
	features, err := constraints.DiscoverAPIFeatures(ctx, client)
	if err != nil {
		return err
	}
	permissions := Permissions
	if s.opts.DisableElection {
		permissions = PermissionsWithoutElection
	}
	// Missing optional permissions do not prevent scheduling. An alert reports a queue file that
	// cannot be saved.
	optional := slices.Concat(configwatch.ListSavePermissions(s.opts.Namespace), PodGroupPermissions(),
		listAccessPermissions(s.opts.Namespace), store.Permissions(s.opts.Namespace))
	required := slices.DeleteFunc(permissions(s.opts.Namespace, features), func(p clientconfig.Permission) bool {
		return slices.Contains(optional, p)
	})
	if err := clientconfig.CheckPermissions(ctx, client, required); err != nil {
		return err
	}
	if err := s.prepareAccess(ctx, client); err != nil {
		return err
	}
	if s.configReloader, err = watchConfigs(ctx, client, s.opts); err != nil {
		return err
	}
	s.log.Info("Starting", "version", version.String(), "kubernetes", server.GitVersion, "namespace", s.opts.Namespace)
	if err := s.discoverOtherSchedulers(ctx, clientConfig, client, features); err != nil {
		return err
	}
	sources := s.configReloader.activeConfig.Load().Settings.Service.EnabledGangSources()
	if s.podGroups, err = podgroup.NewCatalog(clientConfig, sources, s.opts.LogRegistry.NewLogger("shim.podgroup")); err != nil {
		return err
	}
	return s.buildComponents(ctx, s.buildFencedConfig(clientConfig), client, features)
}

// buildComponents creates the components without starting them. Every component that writes gets
// its client from clientConfig, which is fenced by the Lease.
func (s *scheduler) buildComponents(
	ctx context.Context, clientConfig *kuberest.Config, client kubernetes.Interface, features constraints.APIFeatures,
) error {
	initialConfig := s.configReloader.activeConfig.Load()
	settings := initialConfig.Settings
	resolver, err := usergroups.New(initialConfig.Queues.Partition.GroupResolver, s.opts.LDAPDir)
	if err != nil {
		return fmt.Errorf("cannot set up the group resolver: %w", err)
	}

	clientConfig.QPS, clientConfig.Burst = float32(settings.Kubernetes.QPS), max(settings.Kubernetes.Burst, 1)
	if s.writeClient, err = kubernetes.NewForConfig(clientConfig); err != nil {
		return err
	}
	s.buildHTTPServer()
	s.metrics.RegisterQueueFileMetrics(s.configReloader.usesLastGoodConfig, s.configReloader.lastGoodStore.IsSaved)
	updates := eventloop.NewUpdateQueue()
	finished := ingest.NewFinishedPods(settings)
	s.informers = ingest.NewInformers(client, finished)
	if s.constraints, err = constraints.New(ctx, constraints.Options{
		Client: s.writeClient, Informers: s.informers, APIFeatures: features, VolumeBindTimeout: settings.Service.VolumeBindTimeout,
		OnChange: func() {
			updates.Enqueue(eventloop.ObjectKey{Kind: "constraints"}, (*engine.Engine).HandleConstraintsChange)
		},
	}); err != nil {
		return err
	}
	if s.dispatcher, err = dispatcher.New(dispatcher.Options{
		RESTConfig:   clientConfig,
		PodLister:    s.informers.Core().V1().Pods().Lister(),
		NodeLister:   s.informers.Core().V1().Nodes().Lister(),
		CommitClaims: s.commitClaims,
		Updates:      updates,
		Settings:     settings,
		Log:          s.opts.LogRegistry.NewLogger("shim.actuate"),
		Metrics:      s.metrics,
	}); err != nil {
		return err
	}
	if s.statusWriter, err = status.New(status.Options{
		RESTConfig:           clientConfig,
		Catalog:              s.podGroups,
		PodInformer:          s.informers.Core().V1().Pods().Informer(),
		NamespaceLister:      s.informers.Core().V1().Namespaces().Lister(),
		CountFinishedPods:    finished.CountGroupPods,
		GetAdmissionSettings: func() *config.AdmissionSettings { return &s.configReloader.activeConfig.Load().Settings.Admission },
		Log:                  s.opts.LogRegistry.NewLogger("shim.podgroup"),
	}); err != nil {
		return err
	}
	s.terminations, s.heartbeat.namespaces = termination.New(), client.CoreV1().Namespaces()
	s.eventHandlers = ingest.NewEventHandlers(ingest.Options{
		Client:          client,
		Informers:       s.informers,
		FinishedPods:    finished,
		PodGroups:       s.podGroups,
		APIFeatures:     features,
		Settings:        settings,
		GroupResolver:   resolver,
		Constraints:     s.constraints,
		Updates:         updates,
		RecordEvent:     s.dispatcher.RecordEvent,
		OnPodTerminated: s.terminations.RecordFinalState,
		Log:             s.opts.LogRegistry.NewLogger("shim.ingest"),
	})
	s.engine = engine.New(time.Now(), initialConfig.Queues.Partition, s.buildEngineOptions(initialConfig),
		s.metrics.InstrumentConstraints(s.constraints))
	s.engine.SetStepTimer(s.metrics.NewStepTimer())
	s.usageStore = s.newUsageStore(client.CoreV1(), finished)
	recorder := &terminationRecorder{
		Dispatcher: s.dispatcher, Observer: passObserver{s.metrics, s.yunikornAPI}, terminations: s.terminations,
		usageStore: s.usageStore,
	}
	s.eventLoop = eventloop.New(s.engine, updates, recorder, recorder)
	s.mountAPI(features, resolver)
	return nil
}

// passObserver is the eventloop.Observer that updates the metrics and the state of YuniKorn's routes.
type passObserver struct {
	metrics     *metrics.Metrics
	yunikornAPI *yunikornapi.API
}

func (o passObserver) RecordChanges(changes []model.Change) {
	o.metrics.RecordChanges(changes)
	o.yunikornAPI.RecordChanges(changes)
}

func (o passObserver) ObserveStepDuration(elapsed time.Duration) {
	o.metrics.ObserveStepDuration(elapsed)
}

// commitClaims commits the claims of pod and returns its PreBinder. If there is nothing to bind, it
// returns a nil interface instead of a typed nil pointer.
func (s *scheduler) commitClaims(pod model.UID) dispatcher.PreBinder {
	if binding := s.constraints.CommitClaims(pod); binding != nil {
		return binding
	}
	return nil
}

// runAsLeader schedules until ctx is cancelled. The informer caches must be synced. No component
// writes to the cluster before this call.
func (s *scheduler) runAsLeader(ctx context.Context) error {
	// The event loop starts only after its update queue contains every bound pod and the engine
	// has the latest queues, because an application never moves to another queue once one is
	// selected.
	if err := s.eventHandlers.Start(ctx); err != nil {
		return err
	}
	s.configReloader.syncConfigForLeadership()
	s.reloadConfig(s.engine)
	s.usageStore.ResumeMetering(ctx, s.engine)
	s.log.Info("Scheduling")

	var components sync.WaitGroup
	components.Go(func() { s.eventLoop.Run(ctx) })
	components.Go(func() { s.dispatcher.Run(ctx) })
	components.Go(func() { s.heartbeat.run(ctx, s.opts.Namespace) })
	components.Go(func() { s.statusWriter.Run(ctx) })
	components.Go(func() { s.yunikornAPI.Run(ctx) })
	components.Go(func() { s.configReloader.lastGoodStore.Run(ctx, s.writeClient.CoreV1().ConfigMaps(s.opts.Namespace)) })
	components.Go(func() { s.usageStore.Run(ctx) })
	s.runConfigReloads(ctx)
	components.Wait()
	// Write only on a graceful shutdown: a process that has lost the Lease must not write.
	if s.shutdownCtx.Err() != nil {
		s.usageStore.Close(ctx, s.engine)
		s.revokeUninstallRole(ctx)
	}
	return nil
}
