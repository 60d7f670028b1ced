package webhook

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
)

// ownerReadTimeout is short enough to send a denial before the API server's webhook timeout.
const ownerReadTimeout = 5 * time.Second

// ownerReader reads owner objects directly from the API server. An informer would be too slow: an
// operator can create a dependent object before the owner's watch event arrives.
type ownerReader struct {
	discoveryClient    *discovery.DiscoveryClient
	metadataClient     metadata.Interface
	resourceNameByKind sync.Map // maps a schema.GroupVersionKind to its resource name
}

func newOwnerReader(client *rest.Config) (o *ownerReader, err error) {
	// Disable client-side rate limiting: each read is for a request that has already passed the
	// API server's flow control.
	restConfig := clientconfig.NewComponentConfig(client, "admission")
	restConfig.QPS, restConfig.RateLimiter = -1, nil
	o = &ownerReader{}
	if o.discoveryClient, err = discovery.NewDiscoveryClientForConfig(restConfig); err != nil {
		return nil, err
	}
	o.metadataClient, err = metadata.NewForConfig(restConfig)
	return o, err
}

// ListOwnerPermissions returns the permissions that the admission controller needs to read owners of
// the given kinds.
func ListOwnerPermissions(kinds config.CustomResourceList) (permissions []clientconfig.Permission) {
	for _, kind := range kinds {
		permissions = append(permissions, clientconfig.NewPermissions("", kind.String(), "get")...)
	}
	return permissions
}

// getOwner implements rules.OwnerGetter.
func (o *ownerReader) getOwner(
	ctx context.Context, allowedKinds config.CustomResourceList, namespace string, ref metav1.OwnerReference,
) (owner *metav1.PartialObjectMetadata, _ error) {
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
	if !slices.ContainsFunc(allowedKinds, func(listed schema.GroupResource) bool { return listed.Group == kind.Group }) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ownerReadTimeout)
	defer cancel()
	resource, err := o.resolveResource(ctx, kind)
	if err == nil && slices.Contains(allowedKinds, resource.GroupResource()) {
		owner, err = o.metadataClient.Resource(resource).Namespace(namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return owner, err
}

// resolveResource returns the resource for kind, or the zero value if the API server does not
// serve kind.
func (o *ownerReader) resolveResource(ctx context.Context, kind schema.GroupVersionKind) (schema.GroupVersionResource, error) {
	if name, ok := o.resourceNameByKind.Load(kind); ok {
		return kind.GroupVersion().WithResource(name.(string)), nil
	}
	served, err := o.discoveryClient.ServerResourcesForGroupVersionWithContext(ctx, kind.GroupVersion().String())
	if err != nil {
		return schema.GroupVersionResource{}, err
	}
	for _, resource := range served.APIResources {
		if resource.Kind == kind.Kind && !strings.Contains(resource.Name, "/") {
			o.resourceNameByKind.Store(kind, resource.Name)
			return kind.GroupVersion().WithResource(resource.Name), nil
		}
	}
	return schema.GroupVersionResource{}, nil
}
