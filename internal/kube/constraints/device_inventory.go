package constraints

import (
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"
)

// deviceInventory tracks which devices each node can access and which are allocated. Without it,
// the allocator would copy the whole cluster's device state for each pod and retain the copy until
// the pod is bound. It is safe for concurrent use.
type deviceInventory struct {
	mu    sync.Mutex
	pools map[poolID]*devicePool
	// slicesByNode indexes the slices with spec.nodeName. multiNodeSlices maps the other slices to
	// their node selector, or nil.
	slicesByNode    setIndex[string, *resourcev1.ResourceSlice]
	multiNodeSlices map[*resourcev1.ResourceSlice]*nodeaffinity.LazyErrorNodeSelector
	slices          map[string]*resourcev1.ResourceSlice
	allocations     map[claimKey]*resourcev1.AllocationResult
	consumers       map[claimKey][]resourcev1.ResourceClaimConsumerReference
	// extendedClaimsByPod contains the names of each pod's extended resource claims.
	extendedClaimsByPod setIndex[types.UID, string]
	// These counters are incremented on changes to any slice, to multiNodeSlices and to
	// DeviceClasses.
	sliceVersion, multiNodeVersion, classVersion uint64
}

type poolID struct{ driver, name string }

// claimKey identifies a claim's allocation. isPending is true until the allocation is written to
// the API server.
type claimKey struct {
	claimUID  types.UID
	isPending bool
}

type devicePool struct {
	slices      sets.Set[*resourcev1.ResourceSlice]
	claimKeys   sets.Set[claimKey]
	version     uint64     // deviceInventory.version at the pool's last slice change
	cachedState *poolState // nil after a change
}

// poolState is an immutable snapshot of a pool.
type poolState struct {
	slices           []*resourcev1.ResourceSlice
	allocatedDevices []*resourcev1.DeviceRequestAllocationResult
	freeDeviceCount  int64 // upper bound on the single-device requests that can be satisfied
	stateHash        uint64
}

// nodeDevices contains the pools that a node can access. Each pool has all its slices, since the
// allocator checks that the pool is complete and sums the counters that all its devices consume.
type nodeDevices struct {
	pools           []*poolState
	freeDeviceCount int64
	// stateHash is equal for states in which the allocator returns the same result, even if
	// devices were allocated and released in between.
	stateHash uint64
	// includesVictimDevices is true if the devices of removed victims are counted as free.
	includesVictimDevices bool
}

// reachablePools caches the pools that a node can access through multiNodeSlices, for one
// multiNodeVersion.
type reachablePools struct {
	pools   []poolID
	version uint64
}

var hashSeed = maphash.MakeSeed()

func computeHash[T comparable](value T) uint64 { return maphash.Comparable(hashSeed, value) }

func newDeviceInventory() *deviceInventory {
	return &deviceInventory{
		pools:               map[poolID]*devicePool{},
		slicesByNode:        setIndex[string, *resourcev1.ResourceSlice]{},
		multiNodeSlices:     map[*resourcev1.ResourceSlice]*nodeaffinity.LazyErrorNodeSelector{},
		slices:              map[string]*resourcev1.ResourceSlice{},
		allocations:         map[claimKey]*resourcev1.AllocationResult{},
		consumers:           map[claimKey][]resourcev1.ResourceClaimConsumerReference{},
		extendedClaimsByPod: setIndex[types.UID, string]{},
	}
}

func newPoolID(slice *resourcev1.ResourceSlice) poolID {
	return poolID{slice.Spec.Driver, slice.Spec.Pool.Name}
}

// setSlice stores newObj under name, or removes the slice if newObj is nil. It reports whether
// anything changed.
func (v *deviceInventory) setSlice(name string, newObj *resourcev1.ResourceSlice) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	oldObj := v.slices[name]
	if oldObj != nil && newObj != nil && equality.Semantic.DeepEqual(oldObj.Spec, newObj.Spec) {
		return false
	}
	v.sliceVersion++
	if oldObj != nil {
		delete(v.slices, name)
		v.indexSlice(oldObj, updateRemoved)
		v.updatePool(newPoolID(oldObj), func(p *devicePool) { p.slices.Delete(oldObj); p.version = v.sliceVersion })
	}
	if newObj != nil {
		v.slices[name] = newObj
		v.indexSlice(newObj, updateAdded)
		v.updatePool(newPoolID(newObj), func(p *devicePool) { p.slices.Insert(newObj); p.version = v.sliceVersion })
	}
	return true
}

func (v *deviceInventory) indexSlice(slice *resourcev1.ResourceSlice, kind updateKind) {
	if node := ptr.Deref(slice.Spec.NodeName, ""); node != "" {
		v.slicesByNode.updateMember(node, slice, kind)
		return
	}
	v.multiNodeVersion++
	switch {
	case kind == updateRemoved:
		delete(v.multiNodeSlices, slice)
	case slice.Spec.NodeSelector == nil:
		v.multiNodeSlices[slice] = nil
	default:
		v.multiNodeSlices[slice] = nodeaffinity.NewLazyErrorNodeSelector(slice.Spec.NodeSelector)
	}
}

func (v *deviceInventory) incrementClassVersion() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.classVersion++
}

// setAllocation records a claim's current allocation, which may be nil. It calls getAllocation
// under the lock, so that the later of two concurrent calls stores the newer value.
func (v *deviceInventory) setAllocation(
	key claimKey, consumers []resourcev1.ResourceClaimConsumerReference,
	getAllocation func() *resourcev1.AllocationResult,
) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if oldAllocation := v.allocations[key]; oldAllocation != nil {
		delete(v.allocations, key)
		delete(v.consumers, key)
		for i := range oldAllocation.Devices.Results {
			result := &oldAllocation.Devices.Results[i]
			v.updatePool(poolID{result.Driver, result.Pool}, func(p *devicePool) { p.claimKeys.Delete(key) })
		}
	}
	if newAllocation := getAllocation(); newAllocation != nil {
		v.allocations[key], v.consumers[key] = newAllocation, consumers
		for i := range newAllocation.Devices.Results {
			result := &newAllocation.Devices.Results[i]
			v.updatePool(poolID{result.Driver, result.Pool}, func(p *devicePool) { p.claimKeys.Insert(key) })
		}
	}
}

func (v *deviceInventory) updatePool(id poolID, edit func(*devicePool)) {
	p := v.pools[id]
	if p == nil {
		p = &devicePool{slices: sets.New[*resourcev1.ResourceSlice](), claimKeys: sets.New[claimKey]()}
		v.pools[id] = p
	}
	edit(p)
	p.cachedState = nil
	if len(p.slices)+len(p.claimKeys) == 0 {
		delete(v.pools, id)
	}
}

// computeNodeDevices returns the devices that n can access. Claims used only by removedVictims
// count as deallocated. It must be called on the Checker's goroutine, since it writes
// n.reachablePools.
func (v *deviceInventory) computeNodeDevices(n *nodeState, removedVictims sets.Set[types.UID]) nodeDevices {
	v.mu.Lock()
	defer v.mu.Unlock()
	object := n.infoWithoutPods.Node()
	if n.reachablePools.version != v.multiNodeVersion {
		ids := sets.New[poolID]()
		for slice, selector := range v.multiNodeSlices {
			if mayMatchNode(object, selector) {
				ids.Insert(newPoolID(slice))
			}
		}
		n.reachablePools = reachablePools{ids.UnsortedList(), v.multiNodeVersion}
	}
	ids := slices.Clip(n.reachablePools.pools)
	for slice := range v.slicesByNode[object.Name] {
		if id := newPoolID(slice); !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	s := nodeDevices{stateHash: computeHash(object.Name) + computeHash(n.generation) + computeHash([1]uint64{^v.classVersion})}
	for _, id := range ids {
		p := v.pools[id]
		if p.cachedState == nil {
			p.cachedState = v.computePoolState(id, nil)
		}
		state := p.cachedState
		if freedClaims := v.listClaimsUsedOnlyBy(p, removedVictims); len(freedClaims) > 0 {
			state, s.includesVictimDevices = v.computePoolState(id, freedClaims), true
		}
		s.pools, s.freeDeviceCount, s.stateHash = append(s.pools, state), s.freeDeviceCount+state.freeDeviceCount, s.stateHash+state.stateHash
	}
	return s
}

// mayMatchNode reports whether selector matches node. It also returns true for a nil or invalid
// selector, so that the allocator evaluates per-device selectors and reports errors.
func mayMatchNode(node *corev1.Node, selector *nodeaffinity.LazyErrorNodeSelector) bool {
	if selector == nil {
		return true
	}
	matches, err := selector.Match(node)
	return matches || err != nil
}

func (v *deviceInventory) listClaimsUsedOnlyBy(p *devicePool, pods sets.Set[types.UID]) (claims []types.UID) {
	if len(pods) == 0 {
		return nil
	}
	isOtherConsumer := func(consumer resourcev1.ResourceClaimConsumerReference) bool { return !pods.Has(consumer.UID) }
	for key := range p.claimKeys {
		if consumers := v.consumers[key]; len(consumers) > 0 && !slices.ContainsFunc(consumers, isOtherConsumer) {
			claims = append(claims, key.claimUID)
		}
	}
	return claims
}

func (v *deviceInventory) computePoolState(id poolID, freedClaims []types.UID) *poolState {
	p := v.pools[id]
	type hashInput struct {
		pool                     poolID
		sliceVersion             uint64
		device, capacity, amount string
		isShared                 bool
	}
	state := &poolState{
		slices:    slices.Collect(maps.Keys(p.slices)),
		stateHash: computeHash(hashInput{pool: id, sliceVersion: p.version}),
	}
	exclusiveDevices := sets.New[string]()
	for key := range p.claimKeys {
		isPersisted := key.isPending && p.claimKeys.Has(claimKey{claimUID: key.claimUID})
		if isPersisted || slices.Contains(freedClaims, key.claimUID) {
			continue
		}
		results := v.allocations[key].Devices.Results
		for i := range results {
			result := &results[i]
			if (poolID{result.Driver, result.Pool}) != id || ptr.Deref(result.AdminAccess, false) {
				continue
			}
			state.allocatedDevices = append(state.allocatedDevices, result)
			state.stateHash += computeHash(hashInput{pool: id, device: result.Device, isShared: result.ShareID != nil})
			for name, amount := range result.ConsumedCapacity {
				state.stateHash += computeHash(hashInput{
					pool:     id,
					device:   result.Device,
					capacity: string(name),
					amount:   amount.String(),
				})
			}
			if result.ShareID == nil {
				exclusiveDevices.Insert(result.Device)
			}
		}
	}
	for _, slice := range state.slices {
		for i := range slice.Spec.Devices {
			if device := &slice.Spec.Devices[i]; ptr.Deref(device.AllowMultipleAllocations, false) {
				state.freeDeviceCount += math.MaxInt32
			} else if !exclusiveDevices.Has(device.Name) {
				state.freeDeviceCount++
			}
		}
	}
	return state
}

func (s nodeDevices) listSlices() (all []*resourcev1.ResourceSlice) {
	for _, pool := range s.pools {
		all = append(all, pool.slices...)
	}
	return all
}

func (s nodeDevices) buildAllocatedState() *structured.AllocatedState {
	state := &structured.AllocatedState{
		AllocatedDevices:         sets.New[structured.DeviceID](),
		AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity:       structured.NewConsumedCapacityCollection(),
	}
	for _, pool := range s.pools {
		for _, result := range pool.allocatedDevices {
			id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device)
			if result.ShareID == nil {
				state.AllocatedDevices.Insert(id)
				continue
			}
			state.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, result.ShareID))
			if result.ConsumedCapacity != nil {
				state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
			}
		}
	}
	return state
}
