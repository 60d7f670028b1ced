package dryrun

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
)

// offlineTransport fails every request, so that no plugin can write to the API server during a dry
// run.
type offlineTransport struct{}

func (offlineTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("a dry run does not call the API server")
}

// newSnapshotPlugins returns plugins that read a copy of the scheduler's informer caches, and stop
// when ctx is done. They use a separate informer factory, because the event handlers that they
// register can never be removed.
func (p *Planner) newSnapshotPlugins(ctx context.Context) (*constraints.Checker, error) {
	client, err := kubernetes.NewForConfig(&rest.Config{Host: "dry-run.invalid", Transport: offlineTransport{}})
	if err != nil {
		return nil, err
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	for kind := range p.Informers.WaitForCacheSyncWithContext(ctx).Synced {
		prototype := reflect.New(kind.Elem()).Interface().(runtime.Object)
		list := &metav1.List{}
		// Pods are not copied: as in the scheduler, the Checker receives them through SetPod.
		if _, isPod := prototype.(*corev1.Pod); !isPod {
			for _, object := range p.Informers.InformerFor(prototype, nil).GetStore().List() {
				list.Items = append(list.Items, runtime.RawExtension{Object: object.(runtime.Object)})
			}
		}
		factory.InformerFor(prototype, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
			return cache.NewSharedIndexInformer(staticListerWatcher{list}, prototype, 0, cache.Indexers{
				cache.NamespaceIndex: cache.MetaNamespaceIndexFunc,
			})
		})
	}
	plugins, err := constraints.New(ctx, constraints.Options{
		Client: client, Informers: factory, APIFeatures: p.APIFeatures,
		VolumeBindTimeout: time.Minute, DeviceSearchTimeout: 2 * time.Second, OnChange: func() {},
	})
	if err != nil {
		return nil, err
	}
	factory.StartWithContext(ctx)
	if err := factory.WaitForCacheSyncWithContext(ctx).AsError(); err != nil {
		return nil, err
	}
	return plugins, plugins.WaitForSync(ctx)
}

// staticListerWatcher is a cache.ListerWatcher with a fixed list and a watch that emits no events.
type staticListerWatcher struct{ list *metav1.List }

func (u staticListerWatcher) List(metav1.ListOptions) (runtime.Object, error) { return u.list, nil }
func (staticListerWatcher) Watch(metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}
func (staticListerWatcher) IsWatchListSemanticsUnSupported() bool { return true }
