package podgroup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
)

const (
	discoveryPeriod = 10 * time.Second
	// minDiscoveryInterval rate-limits the discovery requests that new pods trigger.
	minDiscoveryInterval = 200 * time.Millisecond
	// discoveryTimeout bounds a discovery request, and the wait for a kind's initial list.
	discoveryTimeout = 10 * time.Second
)

// Errors from Catalog.Get for a PodGroup that does not exist. Any other error means that the kind
// cannot be read.
var (
	ErrNotServed = errors.New("this cluster does not serve that kind")
	ErrNotFound  = errors.New("it does not exist")
)

// ListRequiredPermissions returns the permissions that a Catalog needs if the kinds are served.
func ListRequiredPermissions() (permissions []clientconfig.Permission) {
	for _, source := range wellknown.ListGangSources() {
		if source.HasPodGroup() {
			permissions = append(
				permissions,
				clientconfig.NewPermissions("", resourceName+"."+apiGroups[source].group, "list", "watch")...,
			)
		}
	}
	return permissions
}

// Endpoint is the API resource at which a PodGroup kind is served.
type Endpoint struct {
	Resource schema.GroupVersionResource
	// HasStatus is true if the status is a subresource.
	HasStatus bool
}

// Listener receives a Catalog's changes. Its methods are called on any goroutine, without the
// Catalog's lock.
type Listener interface {
	// OnGroupChange reports a changed PodGroup. oldObj is nil for an addition, and newObj is nil
	// for a deletion.
	OnGroupChange(oldObj, newObj *PodGroup)
	// OnKindChange reports that the result of Get may have changed for any group of the source.
	OnKindChange(wellknown.GangSource)
}

// Catalog caches the PodGroups of the served kinds, which may be installed or removed at any time.
// It is safe for concurrent use.
type Catalog struct {
	discoveryClient *discovery.DiscoveryClient
	dynamicClient   dynamic.Interface
	log             *slog.Logger
	kinds           map[wellknown.GangSource]*kindState

	mu        sync.Mutex
	listeners []Listener
}

// kindState is the state of one source. Catalog.mu guards the fields after limiter.
type kindState struct {
	source      wellknown.GangSource
	discoveryMu sync.Mutex
	limiter     *rate.Limiter

	lastDiscoveryTime time.Time // start of the last discovery request
	endpoint          Endpoint
	store             cache.Store
	stopWatch         context.CancelFunc // nil unless the kind is watched
	err               error              // nil once store has synced
}

// NewCatalog returns a Catalog for the PodGroup kinds of sources. It sends no requests.
func NewCatalog(config *rest.Config, sources []wellknown.GangSource, log *slog.Logger) (*Catalog, error) {
	config = rest.CopyConfig(config)
	config.WarningHandler, config.WarningHandlerWithContext = rest.NoWarnings{}, nil // alpha and beta versions send deprecation warnings
	c := &Catalog{log: log, kinds: map[wellknown.GangSource]*kindState{}}
	for _, source := range sources {
		if source.HasPodGroup() {
			c.kinds[source] = &kindState{
				source:  source,
				err:     ErrNotServed,
				limiter: rate.NewLimiter(rate.Every(minDiscoveryInterval), 2),
			}
		}
	}
	var err error
	if c.discoveryClient, err = discovery.NewDiscoveryClientForConfig(config); err != nil {
		return nil, err
	}
	c.dynamicClient, err = dynamic.NewForConfig(config)
	return c, err
}

// Run repeats discovery every discoveryPeriod, and stops the watches when ctx is cancelled.
func (c *Catalog) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, c.RefreshAllKinds, discoveryPeriod)
	for _, k := range c.kinds {
		k.discoveryMu.Lock()
		c.mu.Lock()
		if k.stopWatch != nil {
			k.stopWatch()
		}
		c.mu.Unlock()
		k.discoveryMu.Unlock()
	}
}

// AddListener registers listener for subsequent changes.
func (c *Catalog) AddListener(listener Listener) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners = append(c.listeners, listener)
}

func (c *Catalog) notifyListeners(notify func(Listener)) {
	c.mu.Lock()
	listeners := c.listeners
	c.mu.Unlock()
	for _, listener := range listeners {
		notify(listener)
	}
}

// Get returns the cached PodGroup, which the caller must not modify. The error is ErrNotServed,
// ErrNotFound or the reason why the kind cannot be read.
func (c *Catalog) Get(group wellknown.ExternalGroup) (*PodGroup, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.kinds[group.Source]
	if k == nil {
		return nil, ErrNotServed
	}
	if k.err != nil {
		return nil, k.err
	}
	object, exists, _ := k.store.GetByKey(group.Namespace + "/" + group.Name) // an in-memory store cannot fail
	if !exists {
		return nil, ErrNotFound
	}
	return object.(*PodGroup), nil
}

// List returns the PodGroups of a source.
func (c *Catalog) List(source wellknown.GangSource) (groups []*PodGroup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.kinds[source]; k != nil && k.err == nil {
		for _, object := range k.store.List() {
			groups = append(groups, object.(*PodGroup))
		}
	}
	return groups
}

// Endpoint returns the endpoint of source, for which Get must have found an object.
func (c *Catalog) Endpoint(source wellknown.GangSource) Endpoint {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.kinds[source].endpoint
}

// WasRefreshedSince reports whether the last discovery of source started at or after t. It returns
// true for a source that the Catalog does not track.
func (c *Catalog) WasRefreshedSince(source wellknown.GangSource, t time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.kinds[source]
	return k == nil || !k.lastDiscoveryTime.Before(t)
}

// RefreshAllKinds calls RefreshKind for every kind concurrently.
func (c *Catalog) RefreshAllKinds(ctx context.Context) {
	var refreshes sync.WaitGroup
	for source := range c.kinds {
		refreshes.Go(func() { c.RefreshKind(ctx, source) })
	}
	refreshes.Wait()
}

// RefreshKind discovers whether the kind of source is served. If the endpoint is new, it blocks until
// the initial list has completed, failed or timed out.
func (c *Catalog) RefreshKind(ctx context.Context, source wellknown.GangSource) {
	k := c.kinds[source]
	k.discoveryMu.Lock()
	defer k.discoveryMu.Unlock()
	if k.limiter.Wait(ctx) != nil {
		return
	}
	startTime := time.Now()
	found, err := c.discoverEndpoint(ctx, apiGroups[source])
	c.mu.Lock()
	stop, current := k.stopWatch, k.endpoint
	c.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return
	case stop != nil && (found == current || err != nil && !errors.Is(err, ErrNotServed)): // keep the watch, even if discovery failed
	case err != nil:
		if stop != nil {
			stop()
		}
		c.updateKind(k, func() { k.stopWatch, k.err = nil, err })
	default:
		if stop != nil {
			stop()
		}
		c.startWatch(ctx, k, found)
	}
	c.updateKind(k, func() { k.lastDiscoveryTime = startTime })
}

// updateKind calls change under c.mu, and notifies the listeners if k.store or k.err changed.
func (c *Catalog) updateKind(k *kindState, change func()) {
	c.mu.Lock()
	store, oldErr := k.store, k.err
	change()
	newErr, resource := k.err, resourceName+"."+apiGroups[k.source].group
	isUnchanged := store == k.store && fmt.Sprint(oldErr) == fmt.Sprint(newErr)
	c.mu.Unlock()
	switch {
	case isUnchanged:
		return
	case newErr == nil:
		c.log.Info("Reading PodGroups", "resource", resource)
	case errors.Is(newErr, ErrNotServed):
		c.log.Info("PodGroups are no longer served", "resource", resource)
	default:
		c.log.Warn("Cannot read PodGroups, so their pods wait", "resource", resource, "error", newErr)
	}
	c.notifyListeners(func(listener Listener) { listener.OnKindChange(k.source) })
}

func (c *Catalog) discoverEndpoint(ctx context.Context, api apiGroup) (Endpoint, error) {
	ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	for _, version := range api.versions {
		groupVersion := schema.GroupVersion{Group: api.group, Version: version}
		list, err := c.discoveryClient.ServerResourcesForGroupVersionWithContext(ctx, groupVersion.String())
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return Endpoint{}, fmt.Errorf("cannot find out whether %s is served: %w", groupVersion, err)
		}
		hasResource := func(name string) bool {
			return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == name })
		}
		if hasResource(resourceName) {
			return Endpoint{
				Resource:  groupVersion.WithResource(resourceName),
				HasStatus: hasResource(resourceName + "/status"),
			}, nil
		}
	}
	return Endpoint{}, ErrNotServed
}

// startWatch starts an informer for endpoint. The results of Get do not change until the initial
// list has completed or failed.
func (c *Catalog) startWatch(ctx context.Context, k *kindState, endpoint Endpoint) {
	watchCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	c.updateKind(k, func() { k.stopWatch, k.endpoint = stop, endpoint })
	informer := dynamicinformer.NewFilteredDynamicInformer(
		c.dynamicClient, endpoint.Resource, metav1.NamespaceAll, 0, nil, nil,
	).Informer()
	syncCtx, endSyncWait := context.WithTimeout(ctx, discoveryTimeout)
	defer endSyncWait()
	fail := func(err error) {
		c.updateKind(k, func() {
			if watchCtx.Err() == nil && !informer.HasSynced() {
				k.err = err
			}
		})
		endSyncWait()
	}
	handleChange := func(oldObj, newObj any) {
		if tombstone, ok := oldObj.(cache.DeletedFinalStateUnknown); ok {
			oldObj = tombstone.Obj
		}
		before, _ := oldObj.(*PodGroup)
		if after, _ := newObj.(*PodGroup); before != nil || after != nil {
			c.notifyListeners(func(listener Listener) { listener.OnGroupChange(before, after) })
		}
	}
	// These three calls fail only on an informer that has already started.
	_ = informer.SetTransform(func(object any) (any, error) {
		if raw, ok := object.(*unstructured.Unstructured); ok {
			return ParsePodGroup(k.source, raw), nil
		}
		return object, nil
	})
	_ = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { fail(err) })
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(newObj any) { handleChange(nil, newObj) },
		UpdateFunc: handleChange,
		DeleteFunc: func(oldObj any) { handleChange(oldObj, nil) },
	})
	go informer.RunWithContext(watchCtx)
	go func() {
		if cache.WaitFor(watchCtx, "", informer.HasSyncedChecker()) {
			c.updateKind(k, func() {
				if watchCtx.Err() == nil {
					k.store, k.err = informer.GetStore(), nil
				}
			})
		}
		endSyncWait()
	}()
	<-syncCtx.Done()
	if errors.Is(syncCtx.Err(), context.DeadlineExceeded) {
		fail(errors.New("the API server has not listed that kind yet"))
	}
}
