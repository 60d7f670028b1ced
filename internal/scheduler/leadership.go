package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	kuberest "k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/election"
)

// otherSchedulers tracks the other processes that may schedule the same pods: Narwhal replicas and
// YuniKorn.
type otherSchedulers struct {
	elector         *election.Elector // nil if Options.DisableElection is set
	yunikornWatcher *election.YuniKornWatcher
	// yunikornRanAtStart is true if a YuniKorn scheduler was running during initialize.
	yunikornRanAtStart bool

	// writtenResources selects the objects that a previous scheduler may have written. A new
	// leader waits until its informer caches contain the latest versions of them.
	writtenResources []resourceSelector
	metadataClient   metadata.Interface
}

// resourceSelector selects objects of one resource in an informer cache.
type resourceSelector struct {
	resource      schema.GroupVersionResource
	fieldSelector string
}

// discoverOtherSchedulers starts watching for YuniKorn and creates the elector. It must run before
// the informers start: if it then finds no other scheduler, the initial lists contain all writes
// of earlier schedulers.
func (s *scheduler) discoverOtherSchedulers(
	ctx context.Context, clientConfig *kuberest.Config, client kubernetes.Interface, features constraints.APIFeatures,
) (err error) {
	if s.yunikornWatcher, err = election.WatchYuniKorn(ctx, client, s.opts.Namespace); err != nil {
		return err
	}
	s.yunikornRanAtStart = len(s.yunikornWatcher.ListRunningPods()) > 0
	activePods := "status.phase!=Succeeded,status.phase!=Failed,spec.schedulerName=" + wellknown.SchedulerName
	s.writtenResources = []resourceSelector{{corev1.SchemeGroupVersion.WithResource("pods"), activePods}}
	if features.HasDRA {
		claims := resourceSelector{resource: resourcev1.SchemeGroupVersion.WithResource("resourceclaims")}
		s.writtenResources = append(s.writtenResources, claims)
	}
	s.metadataClient, err = metadata.NewForConfig(clientConfig)
	if err != nil || s.opts.DisableElection {
		return err
	}
	s.elector, err = election.New(ctx, election.Options{
		RESTConfig: clientConfig, Namespace: s.opts.Namespace, GetEndpoint: s.opts.buildAdvertisedEndpoint,
		ListenAddr: s.opts.Listener.Addr(), Log: s.opts.LogRegistry.NewLogger("core.election"),
	})
	return err
}

// buildFencedConfig returns the client configuration for writes, which is fenced by the Lease. If
// election is disabled, it returns config unchanged.
func (o *otherSchedulers) buildFencedConfig(config *kuberest.Config) *kuberest.Config {
	if o.elector == nil {
		return config
	}
	return o.elector.NewFencedConfig(config)
}

// hasOtherSchedulerRun reports whether another scheduler has run since the informers started.
func (o *otherSchedulers) hasOtherSchedulerRun() bool {
	return o.yunikornRanAtStart || o.elector != nil && o.elector.MayHaveHadOtherLeader()
}

// run starts the informers, waits until YuniKorn is absent and this process is elected, and then
// schedules. It returns the reason why it stopped.
func (s *scheduler) run(ctx context.Context) error {
	s.informers.StartWithContext(ctx)
	go s.podGroups.Run(ctx)
	go func() {
		if errors.Join(s.informers.WaitForCacheSyncWithContext(ctx).AsError(), s.constraints.WaitForSync(ctx)) == nil {
			close(s.cachesSynced)
		}
	}()
	if s.yunikornRanAtStart {
		s.log.Warn("Scheduling nothing while a YuniKorn scheduler runs", "pods", s.yunikornWatcher.ListRunningPods())
	}
	ctx = s.yunikornWatcher.WaitUntilAbsent(ctx)
	if s.elector != nil {
		return s.elector.Run(ctx, s.cachesSynced, s.assumeLeadership)
	}
	var err error
	select {
	case <-s.cachesSynced:
		err = s.assumeLeadership(ctx)
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (s *scheduler) isLeader() bool {
	term := s.leaderCtx.Load()
	return term != nil && (*term).Err() == nil
}

// assumeLeadership waits until the informer caches contain all writes of the previous scheduler,
// and then calls runAsLeader. With a stale cache, the engine would assign resources that are
// already in use.
func (s *scheduler) assumeLeadership(ctx context.Context) error {
	s.leaderCtx.Store(&ctx)
	if s.hasOtherSchedulerRun() {
		for _, selector := range s.writtenResources {
			if err := s.waitForCacheVersion(ctx, selector); err != nil {
				return fmt.Errorf("cannot bring the cache of %s up to date: %w", selector.resource.Resource, err)
			}
		}
	}
	return s.runAsLeader(ctx)
}

// waitForCacheVersion waits until the informer cache has reached the highest resource version of
// the objects that match selector. It does not use the list's own resource version: that advances
// with changes to every resource, so a watch may take a minute to reach it.
func (s *scheduler) waitForCacheVersion(ctx context.Context, selector resourceSelector) error {
	informer, err := s.informers.ForResource(selector.resource)
	if err != nil {
		return err
	}
	latest := "1"
	list := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return s.metadataClient.Resource(selector.resource).List(ctx, options)
	})
	list.PageSize = 5000
	if err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		err := list.EachListItem(ctx, metav1.ListOptions{FieldSelector: selector.fieldSelector}, func(object runtime.Object) error {
			version := object.(metav1.Object).GetResourceVersion()
			order, err := resourceversion.CompareResourceVersion(version, latest)
			if order > 0 {
				latest = version
			}
			return err
		})
		if err != nil && ctx.Err() == nil {
			s.log.Warn("Cannot list what the last scheduler wrote; will keep trying",
				"resource", selector.resource.Resource, "error", err)
		}
		return err == nil, nil
	}); err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) {
		order, err := resourceversion.CompareResourceVersion(informer.Informer().GetStore().LastStoreSyncResourceVersion(), latest)
		return order >= 0, err
	})
}
