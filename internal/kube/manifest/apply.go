package manifest

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

const fieldManager = "narwhal-sandbox"

// Applier applies objects to an API server.
type Applier struct {
	client dynamic.Interface
	mapper meta.ResettableRESTMapper
}

// NewApplier returns an Applier that uses the credentials in config.
func NewApplier(config *rest.Config) (*Applier, error) {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	discoveryClient, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Applier{client, restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(discoveryClient))}, nil
}

// Apply creates or updates object, in namespace "default" if it specifies none, and returns the
// stored object. An error includes the file name and the object name.
func (a *Applier) Apply(ctx context.Context, object Object) (*unstructured.Unstructured, error) {
	stored, err := a.applyObject(ctx, object.DeepCopy())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", object, err)
	}
	return stored, nil
}

func (a *Applier) applyObject(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	mapping, err := a.findRESTMapping(object.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	namespace := ""
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		namespace = cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
	}
	object.SetNamespace(namespace)
	// Clear the fields that kubectl get output carries over from another cluster.
	object.SetUID("")
	object.SetResourceVersion("")
	object.SetManagedFields(nil)

	resource := a.client.Resource(mapping.Resource).Namespace(namespace)
	if object.GetName() == "" {
		return resource.Create(ctx, object, metav1.CreateOptions{
			FieldManager:    fieldManager,
			FieldValidation: metav1.FieldValidationStrict,
		})
	}
	stored, err := resource.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	if err != nil || object.GroupVersionKind().GroupKind() != crdKind {
		return stored, err
	}
	return stored, a.waitForCRD(ctx, stored)
}

func (a *Applier) findRESTMapping(kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	mapping, err := a.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) {
		a.mapper.Reset()
		mapping, err = a.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	}
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("%w: check the spelling, or apply its CustomResourceDefinition first", err)
	}
	return mapping, err
}

var crdKind = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}

// waitForCRD waits until the kind in definition is served, so that the next object can be of that
// kind.
func (a *Applier) waitForCRD(ctx context.Context, definition *unstructured.Unstructured) error {
	group, _, _ := unstructured.NestedString(definition.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(definition.Object, "spec", "names", "kind")
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
		_, err := a.findRESTMapping(schema.GroupVersionKind{Group: group, Kind: kind})
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("kind %s is still not served: %w", kind, err)
	}
	return nil
}
