package ingest

import (
	"context"
	"fmt"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// A device is charged to every class that selects it. Otherwise a claim could bypass the limit on
// one class by requesting the same device through another.

const (
	reachableClassCacheSize = 1024
	// selectorCostBudget bounds, in CEL cost units, the evaluation of one request's selectors,
	// which any user can write. Selectors that exceed it are assumed to match.
	selectorCostBudget = 200_000
)

type deviceID struct{ driver, pool, name string }

type publishedDevice struct {
	slice   *resourcev1.ResourceSlice
	device  *resourcev1.Device
	classes []*deviceClass
}

// publishDevices indexes the devices of slice, which may be nil. countSliceDevices must first have
// been called with slice for every class.
func (d *deviceCatalog) publishDevices(slice *resourcev1.ResourceSlice) {
	d.reachableClassCache.Clear()
	if slice == nil {
		return
	}
	for i := range slice.Spec.Devices {
		published := &publishedDevice{slice: slice, device: &slice.Spec.Devices[i]}
		for _, class := range d.classes {
			if class.matchesBySlice[slice.Name].deviceNames.Has(published.device.Name) {
				published.classes = append(published.classes, class)
			}
		}
		id := deviceID{slice.Spec.Driver, slice.Spec.Pool.Name, published.device.Name}
		if previous := d.devices[id]; previous != nil { // the device moved from another slice of its pool
			d.updateOverlaps(previous, -1)
		}
		d.devices[id] = published
		d.updateOverlaps(published, 1)
	}
}

// unpublishDevices reverses publishDevices.
func (d *deviceCatalog) unpublishDevices(slice *resourcev1.ResourceSlice) {
	if slice == nil {
		return
	}
	for i := range slice.Spec.Devices {
		id := deviceID{slice.Spec.Driver, slice.Spec.Pool.Name, slice.Spec.Devices[i].Name}
		if published := d.devices[id]; published != nil && published.slice.Name == slice.Name {
			d.updateOverlaps(published, -1)
			delete(d.devices, id)
		}
	}
}

// updateOverlaps adds delta to d.classOverlapCounts for each ordered pair of classes that select the device.
func (d *deviceCatalog) updateOverlaps(published *publishedDevice, delta int) {
	for _, first := range published.classes {
		for _, second := range published.classes {
			if first == second {
				continue
			}
			pair := [2]string{first.Name, second.Name}
			d.classOverlapCounts[pair] += delta
			if d.classOverlapCounts[pair] == 0 {
				delete(d.classOverlapCounts, pair)
			}
		}
	}
}

// computeCharge returns the charge for the allocated devices of claim. For an unallocated claim it
// returns the maximum possible charge, as a ResourceQuota does.
func (d *deviceCatalog) computeCharge(claim *resourcev1.ResourceClaim) resource.List {
	if claim.Status.Allocation != nil {
		return d.computeAllocatedCharge(claim)
	}
	charge := resource.List{}
	for _, request := range claim.Spec.Devices.Requests {
		maxCharge := resource.List{}
		addAlternative := func(className string, selectors []resourcev1.DeviceSelector, mode resourcev1.DeviceAllocationMode, count int64) {
			if mode == resourcev1.DeviceAllocationModeAll {
				count = resourcev1.AllocationResultsMaxSize
			}
			for name, amount := range d.computeMaxCharge(className, selectors, count) {
				maxCharge[name] = max(maxCharge[name], amount)
			}
		}
		if exactly := request.Exactly; exactly != nil {
			addAlternative(exactly.DeviceClassName, exactly.Selectors, exactly.AllocationMode, exactly.Count)
		}
		for _, choice := range request.FirstAvailable {
			addAlternative(choice.DeviceClassName, choice.Selectors, choice.AllocationMode, choice.Count)
		}
		charge = addDevices(charge, maxCharge)
	}
	return charge
}

// computeMaxCharge returns the maximum charge for count devices of className that match selectors.
func (d *deviceCatalog) computeMaxCharge(className string, selectors []resourcev1.DeviceSelector, count int64) resource.List {
	return d.chargeClasses(className, d.findReachableClasses(className, selectors), min(count, quantity.MaxAmount))
}

// computeAllocatedCharge charges each allocated device to the classes that select it. The charge
// persists after the class or the device's slice is deleted.
func (d *deviceCatalog) computeAllocatedCharge(claim *resourcev1.ResourceClaim) resource.List {
	charge, requested := resource.List{}, mapRequestsToClasses(claim)
	previous, current := d.chargedClasses[claim.UID], map[deviceID][]*deviceClass{}
	for _, result := range claim.Status.Allocation.Devices.Results {
		id, className := deviceID{result.Driver, result.Pool, result.Device}, requested[result.Request]
		classes, wasCharged := previous[id]
		if published := d.devices[id]; published != nil {
			deleted := slices.DeleteFunc(slices.Clone(classes), func(class *deviceClass) bool { return d.classes[class.Name] != nil })
			classes = slices.Concat(deleted, published.classes)
			current[id] = classes
		} else if wasCharged {
			current[id] = classes
		} else {
			classes = d.findReachableClasses(className, nil)
		}
		charge = addDevices(charge, d.chargeClasses(className, classes, 1))
	}
	d.chargedClasses[claim.UID] = current
	return charge
}

// chargeClasses returns a charge of count devices for className, which need not exist, for each of
// classes, and for the extended resources that those classes serve.
func (d *deviceCatalog) chargeClasses(className string, classes []*deviceClass, count int64) resource.List {
	charge := resource.List{resource.NameForDeviceClass(className): count}
	if requested := d.classes[className]; requested != nil {
		classes = append(slices.Clip(classes), requested)
	}
	for _, class := range classes {
		charge[resource.NameForDeviceClass(class.Name)] = count
		current := d.classes[class.Name]
		if current == nil && class.extendedResourceName() != "" {
			charge[class.extendedResourceName()] = count
		} else if current != nil && d.classByResource[current.extendedResourceName()] == current {
			charge[current.extendedResourceName()] = count
		}
	}
	return charge
}

// findReachableClasses returns the other classes that select at least one device of className that
// matches selectors.
func (d *deviceCatalog) findReachableClasses(className string, selectors []resourcev1.DeviceSelector) []*deviceClass {
	var overlapping []*deviceClass
	for name, class := range d.classes {
		if d.classOverlapCounts[[2]string{className, name}] > 0 {
			overlapping = append(overlapping, class)
		}
	}
	var expressions []string
	for _, selector := range selectors {
		if selector.CEL != nil {
			expressions = append(expressions, selector.CEL.Expression)
		}
	}
	if len(overlapping) == 0 || len(expressions) == 0 {
		return overlapping
	}
	key := fmt.Sprintf("%q %q", className, expressions)
	if cached, exists := d.reachableClassCache.Get(key); exists {
		return cached.([]*deviceClass)
	}
	unreached := d.findUnreachedClasses(d.classes[className], overlapping, expressions)
	reachable := slices.DeleteFunc(overlapping, func(class *deviceClass) bool { return slices.Contains(unreached, class) })
	d.reachableClassCache.Add(key, reachable)
	return reachable
}

// findUnreachedClasses returns the candidates that select none of the devices of class that match
// expressions. It returns nil if an expression does not compile or the evaluation exceeds
// selectorCostBudget.
func (d *deviceCatalog) findUnreachedClasses(class *deviceClass, candidates []*deviceClass, expressions []string) []*deviceClass {
	var programs []cel.CompilationResult
	for _, expression := range expressions {
		program := d.selectorCache.GetOrCompile(expression)
		if program.Error != nil {
			return nil
		}
		programs = append(programs, program)
	}
	unreached, cost := slices.Clone(candidates), uint64(0)
	for id, published := range d.devices {
		selectsDevice := func(candidate *deviceClass) bool { return slices.Contains(published.classes, candidate) }
		if !selectsDevice(class) || !slices.ContainsFunc(unreached, selectsDevice) {
			continue
		}
		isExcluded := slices.ContainsFunc(programs, func(program cel.CompilationResult) bool {
			if cost > selectorCostBudget {
				return false
			}
			matches, details, err := program.DeviceMatches(context.Background(), newSelectorInput(id.driver, published.device))
			if details != nil && details.ActualCost() != nil {
				cost += *details.ActualCost()
			}
			return err == nil && !matches
		})
		if cost > selectorCostBudget {
			return nil
		}
		if !isExcluded {
			unreached = slices.DeleteFunc(unreached, selectsDevice)
		}
	}
	return unreached
}
