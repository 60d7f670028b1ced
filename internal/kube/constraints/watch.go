package constraints

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/dynamic-resource-allocation/deviceclass/extendedresourcecache"
	"k8s.io/dynamic-resource-allocation/resourceslice/tracker"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/util/assumecache"
)

// changeNotifier calls onChange at most once each time isEnabled is set. A filter cycle must set
// isEnabled before it reads the watched objects. While it is unset, no filter failure can depend
// on those objects, so changes need no notification.
type changeNotifier struct {
	isEnabled atomic.Bool
	onChange  func()
}

func (n *changeNotifier) notifyChange() {
	if n.isEnabled.Swap(false) {
		n.onChange()
	}
}

// objectWatcher watches the objects that the plugins read from informers.
type objectWatcher struct {
	claimNotifier, interPodNotifier changeNotifier
	// namespaceVersion is incremented when a namespace is added, deleted or relabelled.
	namespaceVersion  atomic.Uint64
	volumeClaimLister corelisters.PersistentVolumeClaimLister
	namespaceLister   corelisters.NamespaceLister
	draManager        fwk.SharedDRAManager
	inventory         *deviceInventory
	syncCheckers      []cache.DoneChecker
}

type eventSource interface {
	AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error)
}

func newObjectWatcher(ctx context.Context, options Options) (*objectWatcher, error) {
	w := &objectWatcher{
		volumeClaimLister: options.Informers.Core().V1().PersistentVolumeClaims().Lister(),
		namespaceLister:   options.Informers.Core().V1().Namespaces().Lister(),
		inventory:         newDeviceInventory(),
	}
	w.claimNotifier.onChange, w.interPodNotifier.onChange = options.OnChange, options.OnChange
	var err error
	addHandler := func(s eventSource, handler cache.ResourceEventHandler) {
		registration, callErr := s.AddEventHandler(handler)
		err = errors.Join(err, callErr)
		if callErr == nil {
			w.syncCheckers = append(w.syncCheckers, registration.HasSyncedChecker())
		}
	}
	core, storage, notify := options.Informers.Core().V1(), options.Informers.Storage().V1(), w.claimNotifier.notifyChange

	addHandler(core.Namespaces().Informer(), newFilteredHandler(isRelevantNamespaceChange, func() {
		w.namespaceVersion.Add(1)
		w.interPodNotifier.notifyChange()
	}))
	addHandler(core.PersistentVolumeClaims().Informer(), newFilteredHandler(isRelevantVolumeClaimChange, notify))
	addHandler(core.PersistentVolumes().Informer(), newFilteredHandler(isRelevantVolumeChange, notify))
	storageClassChanged := newAddOrChangePredicate(func(c *storagev1.StorageClass) []corev1.TopologySelectorTerm {
		return c.AllowedTopologies
	})
	csiNodeChanged := newAnyChangePredicate(func(n *storagev1.CSINode) storagev1.CSINodeSpec { return n.Spec })
	csiDriverChanged := newAnyChangePredicate(func(d *storagev1.CSIDriver) storagev1.CSIDriverSpec { return d.Spec })
	attachmentDeleted := func(_, newObj *storagev1.VolumeAttachment) bool { return newObj == nil }
	addHandler(storage.StorageClasses().Informer(), newFilteredHandler(storageClassChanged, notify))
	addHandler(storage.CSINodes().Informer(), newFilteredHandler(csiNodeChanged, notify))
	addHandler(storage.CSIDrivers().Informer(), newFilteredHandler(csiDriverChanged, notify))
	addHandler(storage.CSIStorageCapacities().Informer(), newFilteredHandler(isRelevantCapacityChange, notify))
	addHandler(storage.VolumeAttachments().Informer(), newFilteredHandler(attachmentDeleted, notify))
	if !options.APIFeatures.HasDRA {
		return w, err
	}

	resource := options.Informers.Resource().V1()
	trackerOptions := tracker.Options{
		SliceInformer:            resource.ResourceSlices(),
		EnableConsumableCapacity: true,
		KubeClient:               options.Client,
	}
	if options.APIFeatures.HasDeviceTaintRules {
		trackerOptions.EnableDeviceTaintRules, trackerOptions.TaintInformer = true, resource.DeviceTaintRules()
	}
	slices, callErr := tracker.StartTracker(ctx, trackerOptions)
	if callErr != nil {
		return nil, callErr
	}
	context.AfterFunc(ctx, slices.Stop)
	claims := assumecache.NewAssumeCache(klog.FromContext(ctx), resource.ResourceClaims().Informer(), "ResourceClaim", "", nil)
	w.draManager = dynamicresources.NewDRAManager(ctx, claims, slices, options.Informers)
	claimRegistration := claims.AddEventHandler(newFilteredHandler(w.handleResourceClaimChange, notify))
	w.syncCheckers = append(w.syncCheckers, claimRegistration.HasSyncedChecker())
	addHandler(slices, newFilteredHandler(w.handleSliceChange, notify))
	classResolver := w.draManager.DeviceClassResolver().(*extendedresourcecache.ExtendedResourceCache)
	deviceClassChanged := newAnyChangePredicate(func(c *resourcev1.DeviceClass) resourcev1.DeviceClassSpec { return c.Spec })
	classResolver.AddEventHandler(newFilteredHandler(deviceClassChanged, func() {
		w.inventory.incrementClassVersion()
		options.OnChange() // a pod whose resource had no DeviceClass did not enable claimNotifier
	}))
	addHandler(resource.DeviceClasses().Informer(), classResolver)
	return w, err
}

func (w *objectWatcher) handleSliceChange(oldObj, newObj *resourcev1.ResourceSlice) (isRelevant bool) {
	return w.inventory.setSlice(cmp.Or(newObj, oldObj).Name, newObj)
}

func (w *objectWatcher) handleResourceClaimChange(oldObj, newObj *resourcev1.ResourceClaim) (isRelevant bool) {
	if oldObj != nil && (newObj == nil || newObj.UID != oldObj.UID) {
		w.inventory.setAllocation(claimKey{claimUID: oldObj.UID}, nil, func() *resourcev1.AllocationResult { return nil })
	}
	if newObj != nil {
		w.inventory.setAllocation(
			claimKey{claimUID: newObj.UID}, newObj.Status.ReservedFor,
			func() *resourcev1.AllocationResult { return newObj.Status.Allocation },
		)
	}
	w.inventory.updateExtendedClaim(oldObj, newObj)
	return isRelevantResourceClaimChange(oldObj, newObj)
}

// newFilteredHandler returns a handler that calls notify for the events that isRelevant accepts.
// oldObj is nil for an addition, and newObj is nil for a deletion.
func newFilteredHandler[T any](isRelevant func(oldObj, newObj *T) bool, notify func()) cache.ResourceEventHandler {
	handle := func(before, after any) {
		if tombstone, ok := before.(cache.DeletedFinalStateUnknown); ok {
			before = tombstone.Obj
		}
		oldObj, _ := before.(*T)
		newObj, _ := after.(*T)
		if oldObj == nil && newObj == nil || isRelevant(oldObj, newObj) {
			notify()
		}
	}
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { handle(nil, object) },
		UpdateFunc: handle,
		DeleteFunc: func(object any) { handle(object, nil) },
	}
}

// newAnyChangePredicate returns a predicate that accepts additions, deletions, and updates that change the
// result of selectField.
func newAnyChangePredicate[T, P any](selectField func(*T) P) func(oldObj, newObj *T) bool {
	return func(oldObj, newObj *T) bool {
		return oldObj == nil || newObj == nil || !equality.Semantic.DeepEqual(selectField(oldObj), selectField(newObj))
	}
}

// newAddOrChangePredicate is like newAnyChangePredicate but ignores deletions. It is for objects whose deletion cannot
// make a pod schedulable.
func newAddOrChangePredicate[T, P any](selectField func(*T) P) func(oldObj, newObj *T) bool {
	return func(oldObj, newObj *T) bool {
		return newObj != nil && newAnyChangePredicate(selectField)(oldObj, newObj)
	}
}

func isRelevantNamespaceChange(oldObj, newObj *corev1.Namespace) bool {
	return oldObj == nil || newObj == nil || !maps.Equal(oldObj.Labels, newObj.Labels)
}

func isRelevantVolumeClaimChange(oldObj, newObj *corev1.PersistentVolumeClaim) bool {
	return newObj != nil && (oldObj == nil || oldObj.UID != newObj.UID || oldObj.Status.Phase != newObj.Status.Phase ||
		!maps.Equal(oldObj.Annotations, newObj.Annotations) || // the selected node, and whether binding is complete
		!equality.Semantic.DeepEqual(oldObj.Spec, newObj.Spec) ||
		!equality.Semantic.DeepEqual(oldObj.OwnerReferences, newObj.OwnerReferences))
}

func isRelevantVolumeChange(oldObj, newObj *corev1.PersistentVolume) bool {
	return newObj != nil && (oldObj == nil || oldObj.Status.Phase != newObj.Status.Phase ||
		!maps.Equal(oldObj.Labels, newObj.Labels) || !equality.Semantic.DeepEqual(oldObj.Spec, newObj.Spec))
}

func isRelevantCapacityChange(oldObj, newObj *storagev1.CSIStorageCapacity) bool {
	return newObj != nil && (oldObj == nil ||
		!equality.Semantic.DeepEqual(oldObj.Capacity, newObj.Capacity) ||
		!equality.Semantic.DeepEqual(oldObj.MaximumVolumeSize, newObj.MaximumVolumeSize))
}

func isRelevantResourceClaimChange(oldObj, newObj *resourcev1.ResourceClaim) bool {
	if newObj == nil {
		return oldObj.Status.Allocation != nil || findExtendedClaimOwner(oldObj) != ""
	}
	// A new allocation can make the pods that share the claim schedulable.
	return oldObj == nil || oldObj.UID != newObj.UID || len(newObj.Status.ReservedFor) < len(oldObj.Status.ReservedFor) ||
		!equality.Semantic.DeepEqual(oldObj.Status.Allocation, newObj.Status.Allocation)
}
