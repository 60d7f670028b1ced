package webhook

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"

	"github.com/narwhal-scheduler/narwhal/internal/webhook/rules"
)

const (
	lookupTimeout     = time.Second
	notFoundCacheSize = 1024
	notFoundCacheTTL  = time.Minute
)

// watchAnnotations starts an informer for a cluster-scoped resource, and returns a function that
// reads an object's annotations from the informer's cache.
func watchAnnotations(
	ctx context.Context, client metadata.Interface, resource schema.GroupVersionResource,
) (rules.AnnotationGetter, cache.InformerSynced) {
	informer := metadatainformer.NewFilteredMetadataInformer(client, resource, "", 0, nil, nil).Informer()
	go informer.RunWithContext(ctx)
	store, notFound := informer.GetStore(), utilcache.NewLRUExpireCache(notFoundCacheSize)
	return func(ctx context.Context, name string) map[string]string {
		if object, ok, _ := store.GetByKey(name); ok {
			return object.(*metav1.PartialObjectMetadata).Annotations
		}
		if _, ok := notFound.Get(name); ok {
			return nil
		}
		// On a cache miss, read from the API server. A pod's request can arrive before the watch
		// event for its new namespace, whose annotations may disable Narwhal.
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		object, err := client.Resource(resource).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			if apierrors.IsNotFound(err) {
				notFound.Add(name, nil, notFoundCacheTTL)
			}
			return nil
		}
		return object.Annotations
	}, informer.HasSynced
}
