package constraints

import (
	"context"
	"fmt"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"

	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
)

// APIFeatures lists the optional features, newer than Kubernetes 1.29, that an API server
// supports. An informer for an unsupported resource would never sync.
type APIFeatures struct {
	// HasDRA is true if dynamic resource allocation (DRA) is served at resource.k8s.io/v1.
	HasDRA              bool
	HasDeviceTaintRules bool
	// HasDeclaredFeatures is true if nodes list the features that their kubelets support.
	HasDeclaredFeatures bool
}

// HasExtendedResources reports whether every DeviceClass backs an extended resource by default.
// Kubernetes enabled that in the same release as node declared features.
func (s APIFeatures) HasExtendedResources() bool { return s.HasDRA && s.HasDeclaredFeatures }

// DiscoverAPIFeatures queries the API server's version and discovery endpoints.
func DiscoverAPIFeatures(ctx context.Context, client kubernetes.Interface) (APIFeatures, error) {
	info, err := client.Discovery().ServerVersionWithContext(ctx)
	if err != nil {
		return APIFeatures{}, fmt.Errorf("cannot read the API server's version: %w", err)
	}
	release, err := version.ParseGeneric(info.GitVersion)
	if err != nil {
		return APIFeatures{}, fmt.Errorf("cannot read the API server's version: %w", err)
	}
	features := APIFeatures{HasDeclaredFeatures: release.AtLeast(version.MajorMinor(1, 36))}

	list, err := client.Discovery().ServerResourcesForGroupVersionWithContext(ctx, resourcev1.SchemeGroupVersion.String())
	if apierrors.IsNotFound(err) {
		return features, nil
	}
	if err != nil {
		return APIFeatures{}, fmt.Errorf("cannot find out whether %s is served: %w", resourcev1.SchemeGroupVersion, err)
	}
	hasResource := func(name string) bool {
		return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == name })
	}
	features.HasDRA = hasResource("resourceclaims") && hasResource("resourceslices") && hasResource("deviceclasses")
	features.HasDeviceTaintRules = features.HasDRA && hasResource("devicetaintrules")
	return features, nil
}

// ListRequiredPermissions lists the permissions that a Checker needs on an API server with features s.
func (s APIFeatures) ListRequiredPermissions() []clientconfig.Permission {
	var all []clientconfig.Permission
	addPermissions := func(resource string, verbs ...string) {
		all = append(all, clientconfig.NewPermissions("", resource, verbs...)...)
	}
	addPermissions("namespaces", "list", "watch")
	addPermissions("persistentvolumes", "list", "watch", "update")
	addPermissions("persistentvolumeclaims", "list", "watch", "update")
	for _, resource := range []string{"storageclasses", "csinodes", "csidrivers", "csistoragecapacities", "volumeattachments"} {
		addPermissions(resource+".storage.k8s.io", "list", "watch")
	}
	if s.HasDRA {
		addPermissions("resourceclaims.resource.k8s.io", "get", "list", "watch", "create", "update", "delete")
		addPermissions("resourceclaims.resource.k8s.io/status", "update", "patch")
		addPermissions("resourceclaims.resource.k8s.io/binding", "update", "patch")
		addPermissions("resourceslices.resource.k8s.io", "list", "watch")
		addPermissions("deviceclasses.resource.k8s.io", "list", "watch")
	}
	if s.HasDeviceTaintRules {
		addPermissions("devicetaintrules.resource.k8s.io", "list", "watch")
	}
	return all
}
