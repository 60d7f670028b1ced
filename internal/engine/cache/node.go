package cache

import (
	"maps"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Cluster holds the nodes and their resource totals.
type Cluster struct {
	Nodes      collections.IndexedSet[*Node] // only the nodes for which Exists is true
	NodeByName map[string]*Node
	// Capacity and FreeResources are sums over Nodes. An overcommitted node adds zero to FreeResources, not a
	// negative amount.
	Capacity, FreeResources resource.Vector
	// NodeGeneration is incremented when a node changes, or its set of pods for which
	// NeverTerminates is true. LongRunningGeneration is incremented when a node's set of
	// long-running pods changes.
	NodeGeneration, LongRunningGeneration uint64

	poolLabel string
	pools     map[string]*Pool

	nodeIndexes  collections.IDAllocator
	changedNodes []*Node
	// idleReservedResources is the last result of IdleReservedResources. The contributions of
	// nodesWithStaleIdleResources to it are stale.
	idleReservedResources       resource.Vector
	nodesWithStaleIdleResources []*Node
	// hasCapacityChanged is true until RefreshDerivedState has applied a change of Capacity to the
	// ranks and the journal.
	hasCapacityChanged bool
	recordedCapacity   resource.List
}

// Node is a node with its assigned pods, usage and reservations.
type Node struct {
	// Node is nil if the node does not exist, but pods or reservations still reference it.
	*model.Node
	Name    string
	Index   int
	Version uint64
	Pods    []*Pod
	Pool    *Pool // nil if the node is in no pool

	Capacity, UsedResources resource.Vector
	// These are parts of UsedResources. PermanentUsage belongs to the pods for which NeverTerminates is
	// true, and LongRunningUsage is PermanentUsage plus the usage of long-running pods. Releasing
	// excludes pods with IsTerminationOverdue.
	OtherSchedulerUsage, NominatedResources, ReleasingResources, PermanentUsage, LongRunningUsage resource.Vector

	// ExclusiveReservation reserves the whole node. Reservations reserve specific amounts.
	ExclusiveReservation *Reservation
	Reservations         []ReservedResources

	position                          int
	hasChanged, hasStaleIdleResources bool
	idleReservedResources             resource.Amounts
}

// Exists reports whether the Node object exists in the API server.
func (n *Node) Exists() bool { return n.Node != nil }

// FreeAmount returns Capacity - UsedResources for resource id. It is negative on an overcommitted node.
func (n *Node) FreeAmount(id resource.ID) int64 { return n.Capacity.At(id) - n.UsedResources.At(id) }

// HasFreeResources reports whether size fits in the free resources of n, ignoring reservations.
func (n *Node) HasFreeResources(size resource.Amounts) bool {
	return n.HasFreeResourcesWithUsage(&n.UsedResources, size)
}

// HasFreeResourcesWithUsage reports whether used + size <= Capacity for each resource of size.
func (n *Node) HasFreeResourcesWithUsage(used *resource.Vector, size resource.Amounts) bool {
	for _, required := range size {
		if required.Value > n.Capacity.At(required.ID)-used.At(required.ID) {
			return false
		}
	}
	return true
}

// IsExclusivelyReservedAgainst reports whether n has an exclusive reservation that applies to
// request.
func (n *Node) IsExclusivelyReservedAgainst(request *RequestInfo) bool {
	return n.ExclusiveReservation != nil && n.ExclusiveReservation.AppliesToRequest(request)
}

// HasReservationAgainst reports whether one of n.Reservations has the given kind and applies to
// request.
func (n *Node) HasReservationAgainst(request *RequestInfo, kind ReservationKind) bool {
	return slices.ContainsFunc(n.Reservations, func(res ReservedResources) bool {
		return res.Kind == kind && res.AppliesToRequest(request)
	})
}

// AppendDeficit appends UsedResources + size - Capacity to deficit, for each resource of size where that is
// positive.
func (n *Node) AppendDeficit(size, deficit resource.Amounts) resource.Amounts {
	for _, required := range size {
		excess := resource.SaturatingAdd(n.UsedResources.At(required.ID), required.Value) - n.Capacity.At(required.ID)
		if excess > 0 {
			deficit = append(deficit, resource.Amount{ID: required.ID, Value: excess})
		}
	}
	return deficit
}

// addNodeUsage adds sign * size to n.UsedResources, and updates c.FreeResources.
func (c *Cache) addNodeUsage(n *Node, size resource.Amounts, sign int) {
	addToClusterFree := func(sign int) {
		for _, a := range size {
			c.FreeResources.Add(resource.Amounts{{ID: a.ID, Value: max(n.FreeAmount(a.ID), 0)}}, sign)
		}
	}
	addToClusterFree(-1)
	n.UsedResources.Add(size, sign)
	addToClusterFree(1)
	c.markNodeChanged(n)
}

func (c *Cache) markNodeChanged(n *Node) {
	if !n.hasStaleIdleResources && (len(n.idleReservedResources)+len(n.Reservations) > 0 || n.ExclusiveReservation != nil) {
		// IdleReservedResources may have no other caller, so drain the list before deleted nodes
		// accumulate in it.
		n.hasStaleIdleResources, c.nodesWithStaleIdleResources = true, append(c.nodesWithStaleIdleResources, n)
		if len(c.nodesWithStaleIdleResources) > 2*len(c.NodeByName) {
			c.IdleReservedResources()
		}
	}
	n.Version = c.nextSequenceNumber()
	c.recordVictimChange(n, nil)
	if !n.hasChanged {
		n.hasChanged, c.changedNodes = true, append(c.changedNodes, n)
	}
}

// DrainChangedNodes calls visit for each existing node whose capacity, usage or reservations have
// changed since the last call, including changes within a Tx.
func (c *Cache) DrainChangedNodes(visit func(*Node)) {
	for _, n := range c.changedNodes {
		n.hasChanged = false
		if n.Exists() {
			visit(n)
		}
	}
	c.changedNodes = c.changedNodes[:0]
}

func (c *Cache) getOrCreateNode(name string) *Node {
	n := c.NodeByName[name]
	if n == nil {
		n = &Node{Name: name, Index: c.nodeIndexes.Allocate()}
		c.NodeByName[name] = n
	}
	return n
}

// DeleteNodeIfUnused removes n from the cache if it does not exist and has no pods or
// reservations.
func (c *Cache) DeleteNodeIfUnused(n *Node) {
	isUnused := !n.Exists() && len(n.Pods)+len(n.Reservations) == 0 && n.ExclusiveReservation == nil
	if isUnused && c.NodeByName[n.Name] == n {
		delete(c.NodeByName, n.Name)
		c.nodeIndexes.Release(n.Index)
	}
}

// SetNode adds or updates a node.
func (c *Cache) SetNode(input *model.Node) {
	n := c.getOrCreateNode(input.Name)
	old := n.Node
	isEquivalent := old != nil && old.ConstraintsHash == input.ConstraintsHash && old.IsCordoned == input.IsCordoned &&
		maps.Equal(old.Capacity, input.Capacity) && maps.Equal(old.Labels, input.Labels)
	if isEquivalent {
		n.Node, n.Version = input, c.nextSequenceNumber()
		return
	}
	if old == nil {
		c.RecordChange(model.Change{Kind: model.NodeAdded, Node: n.Name, Amounts: input.Capacity})
	} else if !maps.Equal(old.Capacity, input.Capacity) {
		c.RecordChange(model.Change{Kind: model.NodeResized, Node: n.Name, Amounts: input.Capacity})
	}
	if old == nil || old.IsCordoned != input.IsCordoned {
		kind := model.NodeUncordoned
		if input.IsCordoned {
			kind = model.NodeCordoned
		}
		c.RecordChange(model.Change{Kind: kind, Node: n.Name})
	}
	c.replaceNode(n, input, c.ResourceTable.InternRequest(input.Capacity))
}

// RemoveNode marks the named node as deleted, and cancels its nominations. Its placed pods stay
// charged to their queues until they are removed too.
func (c *Cache) RemoveNode(name string) {
	n := c.NodeByName[name]
	if n == nil || !n.Exists() {
		return
	}
	c.RecordChange(model.Change{Kind: model.NodeRemoved, Node: name, Amounts: n.Node.Capacity})
	c.replaceNode(n, nil, nil)
	for _, p := range slices.Clone(n.Pods) {
		if p.State == PodStateNominated {
			c.RemoveReservation(p.Reservation)
		}
	}
}

func (c *Cache) replaceNode(n *Node, input *model.Node, capacity resource.Amounts) {
	addToClusterTotals := func(sign int) {
		c.Capacity.Add(n.Capacity.Amounts(), sign)
		c.FreeResources.Add(n.Capacity.SaturatingSub(&n.UsedResources), sign)
	}
	addToClusterTotals(-1)
	n.Node, n.Capacity = input, resource.Vector{}
	n.Capacity.Add(capacity, 1)
	addToClusterTotals(1)
	c.Nodes.SetMembership(n, input != nil)
	c.updateNodePool(n)
	c.markNodeChanged(n)
	c.hasCapacityChanged = true
	c.NodeGeneration++
	c.emitEvent(Event{Kind: NodeChanged, Node: n})
	c.markReservationsStale(n)
	c.emitNodeResourcesFreed(n)
}

func (c *Cache) emitNodeResourcesFreed(n *Node) {
	c.Epoch++
	c.emitEvent(Event{Kind: NodeResourcesFreed, Node: n})
}

// RefreshDerivedState updates the state that depends on the time, on created queues and on the
// cluster's capacity. One call covers any number of changes.
func (c *Cache) RefreshDerivedState() {
	c.UpdateDynamicQueueGuarantees()
	c.updateUnlistedDevicePeak()
	c.applyUsageDecay()
	if !c.hasCapacityChanged {
		return
	}
	c.hasCapacityChanged = false
	if total := c.ToResourceList(&c.Capacity); !maps.Equal(total, c.recordedCapacity) {
		c.recordedCapacity = total
		c.updateSubtreeRanks(c.Root)
		c.RecordChange(model.Change{Kind: model.QueueMaxChanged, Queue: c.Root.Path, Amounts: total})
	}
}
