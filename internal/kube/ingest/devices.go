package ingest

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
)

// Devices that only one node can access are modelled as a resource of that node, so that the
// engine packs, reserves and reclaims them like any other resource. The counts may overestimate
// what is available, since the allocator makes the final decision, but they must never
// underestimate it.

const selectorCacheSize = 64

// deviceCatalog counts the devices of each class. It is guarded by EventHandlers.mu.
type deviceCatalog struct {
	selectorCache *cel.Cache
	classes       map[string]*deviceClass
	// classByResource maps each spec.extendedResourceName to the class that serves it.
	classByResource map[resource.Name]*deviceClass
	slices          map[string]map[string]*resourcev1.ResourceSlice // by node name ("" if none), then slice name
	// implicitClasses contains the classes whose implicit extended resource a pod has requested.
	// Only those resources are added to node capacity, or every node would list its devices under
	// three names.
	implicitClasses sets.Set[string]
	// devices contains each published device, with the classes that select it.
	devices map[deviceID]*publishedDevice
	// classOverlapCounts counts, for each ordered pair of different classes, the devices that both select.
	classOverlapCounts map[[2]string]int
	// reachableClassCache caches findReachableClasses until devices or classes change.
	reachableClassCache *lru.Cache
	// chargedClasses stores, by claim UID, the classes that each allocated device was last charged
	// to.
	chargedClasses map[types.UID]map[deviceID][]*deviceClass
}

type deviceClass struct {
	*resourcev1.DeviceClass
	matchesBySlice map[string]sliceMatch // by slice name
	// uncountableSliceCount is the number of slices with devices that several nodes can access, or
	// that several claims may share.
	uncountableSliceCount int
}

// sliceMatch lists the devices of one slice that a class selects.
type sliceMatch struct {
	deviceNames   sets.Set[string]
	isUncountable bool
}

// getSelectorCache returns the cache of compiled selectors, which all catalogs share.
var getSelectorCache = sync.OnceValue(func() *cel.Cache {
	return cel.NewCache(selectorCacheSize, cel.Features{EnableConsumableCapacity: true})
})

func newDeviceCatalog() *deviceCatalog {
	return &deviceCatalog{
		selectorCache: getSelectorCache(), reachableClassCache: lru.New(reachableClassCacheSize),
		devices: map[deviceID]*publishedDevice{}, classOverlapCounts: map[[2]string]int{},
		chargedClasses: map[types.UID]map[deviceID][]*deviceClass{},
		classes:        map[string]*deviceClass{}, slices: map[string]map[string]*resourcev1.ResourceSlice{},
		implicitClasses: sets.New[string](),
	}
}

// isCountable reports whether c has devices, each of which is limited to one node and one claim. c
// may be nil.
func (c *deviceClass) isCountable() bool {
	return c != nil && len(c.matchesBySlice) > 0 && c.uncountableSliceCount == 0
}

func (c *deviceClass) extendedResourceName() resource.Name {
	return resource.Name(ptr.Deref(c.Spec.ExtendedResourceName, ""))
}

func readSliceNodeName(slice *resourcev1.ResourceSlice) string {
	return ptr.Deref(slice.Spec.NodeName, "")
}

// countSliceDevices updates the matches of class for the named slice. A nil slice means that it
// was deleted.
func (d *deviceCatalog) countSliceDevices(class *deviceClass, name string, slice *resourcev1.ResourceSlice) {
	if class.matchesBySlice[name].isUncountable {
		class.uncountableSliceCount--
	}
	delete(class.matchesBySlice, name)
	if slice == nil {
		return
	}
	s := sliceMatch{deviceNames: sets.New[string]()}
	for i := range slice.Spec.Devices {
		if device := &slice.Spec.Devices[i]; d.matchesClass(class, slice.Spec.Driver, device) {
			s.deviceNames.Insert(device.Name)
			s.isUncountable = s.isUncountable || readSliceNodeName(slice) == "" || ptr.Deref(device.AllowMultipleAllocations, false)
		}
	}
	if len(s.deviceNames) > 0 {
		class.matchesBySlice[name] = s
	}
	if s.isUncountable {
		class.uncountableSliceCount++
	}
}

// matchesClass reports whether device satisfies the selectors of class. A selector error counts as
// a match, so that the allocator runs and reports the error.
func (d *deviceCatalog) matchesClass(class *deviceClass, driver string, device *resourcev1.Device) bool {
	return !slices.ContainsFunc(class.Spec.Selectors, func(selector resourcev1.DeviceSelector) bool {
		if selector.CEL == nil {
			return false
		}
		program := d.selectorCache.GetOrCompile(selector.CEL.Expression)
		if program.Error != nil {
			return false
		}
		matches, _, err := program.DeviceMatches(context.Background(), newSelectorInput(driver, device))
		return err == nil && !matches
	})
}

func newSelectorInput(driver string, device *resourcev1.Device) cel.Device {
	return cel.Device{
		Driver: driver, AllowMultipleAllocations: device.AllowMultipleAllocations, Attributes: device.Attributes, Capacity: device.Capacity,
	}
}

// addDeviceCapacity adds the devices of node to its capacity. An extended resource that the node
// already has belongs to a device plugin, and is left unchanged.
func (d *deviceCatalog) addDeviceCapacity(node *model.Node) {
	for _, class := range d.classes {
		var count int64
		var driver string
		for name, slice := range d.slices[node.Name] {
			if devices := int64(len(class.matchesBySlice[name].deviceNames)); devices > 0 {
				count, driver = count+devices, max(driver, slice.Spec.Driver)
			}
		}
		if count == 0 {
			continue
		}
		if node.Drivers == nil {
			node.Drivers, node.Capacity = map[resource.Name]string{}, cloneResourceList(node.Capacity)
		}
		implicitName := resource.Name(resourcev1.ResourceDeviceClassPrefix + class.Name)
		for _, name := range []resource.Name{resource.NameForDeviceClass(class.Name), class.extendedResourceName(), implicitName} {
			if node.Capacity[name] == 0 && (name.IsDeviceClass() || d.findBackingClass(name) == class) {
				node.Capacity[name], node.Drivers[name] = count, driver
			}
		}
	}
}

// findBackingClass returns the class that serves an extended resource, or nil.
func (d *deviceCatalog) findBackingClass(name resource.Name) *deviceClass {
	if class, ok := parseImplicitClassName(name); ok && d.implicitClasses.Has(class) {
		return d.classes[class]
	}
	return d.classByResource[name]
}

func (h *EventHandlers) handleSliceChange(oldObj, newObj *resourcev1.ResourceSlice) {
	if oldObj != nil && newObj != nil && equality.Semantic.DeepEqual(oldObj.Spec, newObj.Spec) {
		return
	}
	d, slice := h.deviceCatalog, cmp.Or(newObj, oldObj)
	node := readSliceNodeName(slice) // immutable
	if d.slices[node] == nil {
		d.slices[node] = map[string]*resourcev1.ResourceSlice{}
	}
	d.slices[node][slice.Name] = newObj
	if newObj == nil {
		delete(d.slices[node], slice.Name)
		if len(d.slices[node]) == 0 {
			delete(d.slices, node)
		}
	}
	countabilityChanged := false
	for _, class := range d.classes {
		wasCountable := class.isCountable()
		d.countSliceDevices(class, slice.Name, newObj)
		countabilityChanged = countabilityChanged || class.isCountable() != wasCountable
	}
	overlapCount := len(d.classOverlapCounts)
	d.unpublishDevices(oldObj)
	d.publishDevices(newObj)
	h.refreshNode(node)
	switch {
	case countabilityChanged || overlapCount != len(d.classOverlapCounts):
		h.refreshMatchingPods(usesDevices)
	case overlapCount > 0 && h.isStarted:
		// The classes that a claim's selectors can reach may have changed, as may the classes of
		// an allocated device.
		h.refreshMatchingPods(func(pod *corev1.Pod) bool {
			return len(pod.Spec.ResourceClaims) > 0 && (pod.Spec.NodeName == "" || pod.Spec.NodeName == node)
		})
	}
}

func (h *EventHandlers) handleDeviceClassChange(oldObj, newObj *resourcev1.DeviceClass) {
	if oldObj != nil && newObj != nil && equality.Semantic.DeepEqual(oldObj.Spec, newObj.Spec) {
		return
	}
	d := h.deviceCatalog
	delete(d.classes, cmp.Or(newObj, oldObj).Name)
	if newObj != nil {
		class := &deviceClass{DeviceClass: newObj, matchesBySlice: map[string]sliceMatch{}}
		for _, nodeSlices := range d.slices {
			for name, slice := range nodeSlices {
				d.countSliceDevices(class, name, slice)
			}
		}
		d.classes[newObj.Name] = class
	}
	clear(d.devices)
	clear(d.classOverlapCounts)
	for _, nodeSlices := range d.slices {
		for _, slice := range nodeSlices {
			d.publishDevices(slice)
		}
	}
	// If several classes serve one extended resource, the newest is used, then the first by name,
	// as in Kubernetes.
	d.classByResource = map[resource.Name]*deviceClass{}
	for _, name := range slices.Sorted(maps.Keys(d.classes)) {
		class := d.classes[name]
		resourceName := class.extendedResourceName()
		existing := d.classByResource[resourceName]
		if resourceName != "" && (existing == nil || existing.CreationTimestamp.Before(&class.CreationTimestamp)) {
			d.classByResource[resourceName] = class
		}
	}
	h.refreshDeviceNodes()
	h.refreshMatchingPods(usesDevices)
}

func usesDevices(pod *corev1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || len(constraints.ListExtendedResources(pod)) > 0
}

func (h *EventHandlers) refreshDeviceNodes() {
	for name := range h.deviceCatalog.slices {
		h.refreshNode(name)
	}
}

func (h *EventHandlers) refreshNode(name string) {
	if node := h.nodes[name]; node != nil {
		h.handleNodeChange(node, node)
	}
}

// cloneResourceList returns a copy of a list that may be nil or shared.
func cloneResourceList(list resource.List) resource.List {
	copied := make(resource.List, len(list)+1)
	maps.Copy(copied, list)
	return copied
}
