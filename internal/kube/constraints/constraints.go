// Package constraints decides which nodes are feasible for a pod by running kube-scheduler's
// plugins. The engine checks resource amounts and cordons itself.
//
// The filters are grouped by their inputs, and a group runs only for the pods that need it.
// Node-only filters read the node alone (node_filters.go), inter-pod filters count pods across
// nodes (inter_pod.go), and occupancy filters read a node's pods and volumes (filter_cycle.go).
// Devices are allocated one node at a time (devices.go), and feasible nodes are scored last
// (score.go). Start reading at Checker.PreFilter.
package constraints

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// Options configures a Checker. Informers supplies every object except pods and nodes, which the
// caller passes to SetPod and SetNode.
type Options struct {
	Client      kubernetes.Interface
	Informers   informers.SharedInformerFactory
	APIFeatures APIFeatures
	// VolumeBindTimeout bounds the wait for volumes in ClaimBinding.PreBind.
	VolumeBindTimeout time.Duration
	// DeviceSearchTimeout bounds the synchronous device search of one filter cycle. After it, the
	// search continues in the background. Zero means 100ms.
	DeviceSearchTimeout time.Duration
	// OnChange is called, on any goroutine, when a change to a claim, volume, device or namespace
	// may have resolved a filter failure. It must not block.
	OnChange func()
}

// Checker implements model.Constraints. It is not safe for concurrent use.
type Checker struct {
	ctx     context.Context // carries the logger for the plugins
	plugins *plugins
	watcher *objectWatcher

	nodes map[string]*nodeState
	pods  map[model.UID]*podState
	// removedVictims contains the bound pods with device claims that a transaction has removed
	// from their nodes.
	removedVictims     sets.Set[types.UID]
	client             kubernetes.Interface
	snapshotSync       *snapshotSync
	interPodState      interPodState
	firstClaimBindings firstClaimBindings
	nodeFilterStates   map[model.Digest]*nodeFilterState
	internedFailures   map[model.FilterFailure]*model.FilterFailure
	currentCycle       filterCycle
	asyncAllocator     *asyncAllocator
	searchBudget       searchBudget

	shouldSpreadReplicas bool
	scoreBounds          scoreBounds
	// nodeGeneration starts at 1 and is incremented on each node change.
	nodeGeneration uint64
	// transactionID is incremented by each call from outside the engine, so it is constant during
	// an engine transaction.
	transactionID uint64
}

type nodeState struct {
	// infoWithoutPods is a NodeInfo without pods, which is sufficient for most filters.
	infoWithoutPods *framework.NodeInfo
	constraintsHash model.Digest
	generation      uint64 // Checker.nodeGeneration at the node's last change
	reachablePools  reachablePools
}

type podState struct {
	object   *corev1.Pod
	nodeName string // empty unless the pod is assigned
	// features is computed by the first PreFilter call.
	features *podFeatures
	// podInfo is the assigned pod as passed to the plugins; see getOrCreatePodInfo.
	podInfo *framework.PodInfo
	// cachedPod is the object stored in snapshotSync.cache. dirtyIndex is the pod's index in
	// snapshotSync.dirtyPods plus 1, or 0 if the pod is not listed.
	cachedPod  *corev1.Pod
	dirtyIndex int

	affinityTerms          *existingTermList // valid while the pod is assigned
	cachedAntiAffinityKeys []model.EventKey  // see getAntiAffinityKeys

	claimBinding *ClaimBinding
	// wasUnreserved is set by unreserveClaims and cleared by the next ReserveClaims.
	wasUnreserved       bool
	allocationCache     *allocationCache
	pendingDeallocation *pendingDeallocation
}

// New returns a Checker and registers the informers that the plugins need. The caller must then
// start options.Informers and call WaitForSync. Cancelling ctx stops all background work.
func New(ctx context.Context, options Options) (*Checker, error) {
	c := &Checker{
		ctx:              ctx,
		nodes:            map[string]*nodeState{},
		pods:             map[model.UID]*podState{},
		removedVictims:   sets.New[types.UID](),
		client:           options.Client,
		snapshotSync:     newSnapshotSync(ctx),
		interPodState:    newInterPodState(),
		nodeFilterStates: map[model.Digest]*nodeFilterState{},
		internedFailures: map[model.FilterFailure]*model.FilterFailure{},
		searchBudget:     searchBudget{perSearchTimeout: cmp.Or(options.DeviceSearchTimeout, defaultSearchTimeout)},
		nodeGeneration:   1,
	}
	var err error
	if c.watcher, err = newObjectWatcher(ctx, options); err != nil {
		return nil, fmt.Errorf("cannot watch volumes and devices: %w", err)
	}
	if c.plugins, err = newPlugins(ctx, options, c.snapshotSync.snapshot, c.watcher); err != nil {
		return nil, fmt.Errorf("cannot set up the scheduling plugins: %w", err)
	}
	c.asyncAllocator = &asyncAllocator{
		ctx:              ctx,
		allocator:        c.plugins.deviceAllocator,
		watcher:          c.watcher,
		slowSearchBudget: slowSearchBudget,
		cachesBySpec:     map[model.Digest]*allocationCache{},
	}
	return c, nil
}

// WaitForSync blocks until the informers for claims, volumes, devices and namespaces have synced.
// It may be called on any goroutine.
func (c *Checker) WaitForSync(ctx context.Context) error {
	if !cache.WaitFor(ctx, "", c.watcher.syncCheckers...) {
		return fmt.Errorf("volumes and devices were not listed: %w", context.Cause(ctx))
	}
	return nil
}

// SetNode adds or updates a node.
func (c *Checker) SetNode(object *corev1.Node) {
	c.transactionID++
	previous, constraintsHash := c.nodes[object.Name], ComputeConstraintsHash(object)
	var old *corev1.Node
	if previous != nil {
		if previous.constraintsHash == constraintsHash && hasSameAllocatableNames(previous.infoWithoutPods.Node(), object) {
			return
		}
		old = previous.infoWithoutPods.Node()
	}
	// Allocate a new nodeState, because asyncAllocator may be reading the previous one.
	n := &nodeState{infoWithoutPods: framework.NewNodeInfo(), constraintsHash: constraintsHash, generation: c.nodeGeneration}
	n.infoWithoutPods.SetNode(object)
	c.nodes[object.Name] = n
	c.snapshotSync.setNode(old, object)
	c.invalidateNodeCaches()
}

func (c *Checker) invalidateNodeCaches() {
	c.nodeGeneration++
	c.scoreBounds = scoreBounds{}
	c.interPodState.clearCaches()
}

// RemoveNode removes a node. Pods assigned to it are not counted until it is added again.
func (c *Checker) RemoveNode(name string) {
	c.transactionID++
	if n := c.nodes[name]; n != nil {
		delete(c.nodes, name)
		c.snapshotSync.removeNode(n.infoWithoutPods.Node())
		c.invalidateNodeCaches()
	}
}

// SetPod adds or updates a pod, but does not assign it to a node; AssignPod does that. It reports
// whether the update may resolve another pod's filter failure.
func (c *Checker) SetPod(object *corev1.Pod) (changed bool) {
	c.transactionID++
	p := c.pods[model.UID(object.UID)]
	if p == nil {
		c.pods[model.UID(object.UID)] = &podState{object: object}
		return false
	}
	p.features, p.podInfo = nil, nil // both are large and rarely needed after the bind
	if object.Spec.NodeName != "" {
		c.asyncAllocator.detachPod(p)
	}
	// Labels, termination and the owner are the only mutable fields that other pods' constraints
	// read.
	oldPod, nodeName := p.object, p.nodeName
	labelsChanged := !maps.Equal(oldPod.Labels, object.Labels)
	terminationChanged := isTerminating(oldPod) != isTerminating(object)
	if nodeName == "" || !labelsChanged && !terminationChanged && findReplicaOwnerUID(oldPod) == findReplicaOwnerUID(object) {
		p.object = object
		return false
	}
	c.removeFromNode(p)
	p.object = object
	c.addToNode(p, nodeName)
	affectsOtherPods := labelsChanged || terminationChanged && c.interPodState.invalidateSpreadLabels(object)
	return affectsOtherPods && c.watcher.interPodNotifier.isEnabled.Swap(false)
}

// RemovePod unassigns a pod and deletes its state.
func (c *Checker) RemovePod(uid model.UID) {
	c.transactionID++
	if p := c.pods[uid]; p != nil {
		c.UnassignPod(uid)
		c.asyncAllocator.detachPod(p)
		delete(c.pods, uid)
		c.removedVictims.Delete(p.object.UID)
	}
}

// AssignPod implements model.Constraints.
func (c *Checker) AssignPod(uid model.UID, node string) {
	if p := c.pods[uid]; p != nil {
		c.removeFromNode(p)
		c.addToNode(p, node)
		c.removedVictims.Delete(p.object.UID)
	}
}

// UnassignPod implements model.Constraints.
func (c *Checker) UnassignPod(uid model.UID) {
	if p := c.pods[uid]; p != nil {
		isBound := p.nodeName != "" && p.object.Spec.NodeName != ""
		hasDeviceClaims := len(p.object.Spec.ResourceClaims) > 0 || p.object.Status.ExtendedResourceClaimStatus != nil
		if isBound && hasDeviceClaims {
			c.removedVictims.Insert(p.object.UID)
		}
		c.unreserveClaims(p)
		c.removeFromNode(p)
	}
}

func (c *Checker) addToNode(p *podState, node string) {
	p.nodeName = node
	c.snapshotSync.markDirty(p)
	c.updateInterPodState(p, updateAdded)
}

func (c *Checker) removeFromNode(p *podState) {
	if p.nodeName == "" {
		return
	}
	c.updateInterPodState(p, updateRemoved)
	p.nodeName, p.podInfo = "", nil
	c.snapshotSync.markDirty(p)
}

func isTerminating(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }
