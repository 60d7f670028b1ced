package cache

import (
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// otherSchedulerNominationTimeout is how long resources stay reserved for a pod that another scheduler
// has nominated.
const otherSchedulerNominationTimeout = 10 * time.Minute

// Reservation blocks other requests from node resources or quota, so that these accumulate for a
// pending pod or gang that smaller requests would otherwise starve. It lasts until its owner
// starts, is deleted or can no longer fit. Kind determines which requests it applies to, and
// PlannedStart which of those may backfill.
type Reservation struct {
	Owner *App // nil for another scheduler's pod
	// Pods are the pods whose Reservation field points here. It is empty for a Gang.Reservation.
	Pods []*Pod
	Kind ReservationKind
	// Nodes are the reserved node resources, which need not be free yet. A single entry with nil
	// Resources reserves the whole node.
	Nodes []NodeResources
	// Quota is reserved in each of Accounts.
	Quota     resource.Amounts
	Accounts  []*Account
	CreatedAt time.Time
	// BlocksOnlyLowerPriority restricts the reservation to requests of lower priority than
	// Pods[0].
	BlocksOnlyLowerPriority bool
	PlannedStart
	// SurplusQuota[i] is the quota that will remain in Accounts[i] after the owner has started.
	SurplusQuota []resource.Vector
	// SuspendsLoans is true while the owner waits only for the minimum run time of its borrowers.
	// New borrowers, each with its own minimum, could otherwise delay it indefinitely.
	SuspendsLoans bool
	// IsSuspended is true while the reservation blocks only requests of lower priority, because
	// its owner's start is too far off to keep resources idle for it.
	IsSuspended bool
	// awaitedApps are the applications whose drivers the owner waits for.
	awaitedApps       []*App
	netQuotaByAccount map[*Account]netQuotaEntry
	// IsStale is true if one of Nodes may have become infeasible for the owner.
	IsStale   bool
	IsRemoved bool

	// IsQuotaChecked is true if a nomination uses only quota that passed the limit check when its
	// application first acquired it.
	IsQuotaChecked bool
	// FilterFailureCount is how many times the constraints have rejected a ready nomination.
	FilterFailureCount int
	Timer              collections.Timer
	pendingVictims     map[*Pod]bool
	position           int
	cache              *Cache
}

// ReservationKind determines which requests a reservation applies to.
type ReservationKind uint8

// The kinds of reservation.
const (
	// QueueOrderReservationKind applies to requests that are later in scheduling order. It cannot deadlock,
	// because of any two owners the earlier one may use the other's resources.
	QueueOrderReservationKind ReservationKind = iota
	// PriorityReservationKind applies to requests of equal or lower priority.
	PriorityReservationKind
	// NominationReservationKind marks a nomination: its pods are already charged to their nodes and accounts,
	// in addition to the victims that they replace, and are bound once those have terminated. The
	// charge excludes all other requests.
	NominationReservationKind
)

// NodeResources is an amount of resources on one node.
type NodeResources struct {
	Node      *Node
	Resources resource.Amounts
}

// ReservedResources is the part of a reservation that is on one node.
type ReservedResources struct {
	*Reservation
	Resources resource.Amounts
}

// RequestInfo holds the properties of a pending pod or gang that determine which reservations
// block it.
type RequestInfo struct {
	Queue *Queue
	// App is nil to represent the first pending request in Queue. If IncludesLaterSiblings is
	// true, the request may also be in a later sibling of Queue.
	App                   *App
	IncludesLaterSiblings bool
	Pod                   *Pod
	Priority              int32
	RunTime               RunTimeEstimate
	ReservationExemptions
	// IgnoresReservation, if not nil, selects additional reservations that do not apply to the
	// request.
	IgnoresReservation func(*Reservation) bool
}

// ReservationExemptions are the properties that exempt a request from some reservations.
type ReservationExemptions struct {
	// A request with IsPendingGang or HasReservation does not lose ties to reservation owners.
	// Owners are therefore strictly ordered, and cannot displace each other in a cycle.
	IsPendingGang, HasReservation bool
	// IsDaemonSet exempts from exclusive reservations. IgnoresNodeReservations is true for a
	// DaemonSet pod and for the replacement of a running gang's member. IgnoresQuotaReservations
	// is true for those, and for a pod with an exclusive reservation, which could otherwise
	// deadlock with a gang that needs its node and has reserved its quota.
	IsDaemonSet, IgnoresNodeReservations, IgnoresQuotaReservations bool
	// A request with IsRestartable is first attempted like any other, and then with IsBorrowing,
	// which lets it use reserved resources; see lendsTo.
	IsRestartable, IsBorrowing bool
	// AwaitedApp is the request's application if the owner of some reservation waits for its
	// Driver. Those reservations do not block the request.
	AwaitedApp *App
}

// RequestInfo returns the RequestInfo of p.
func (p *Pod) RequestInfo() RequestInfo {
	request := RequestInfo{Queue: p.App.Queue, App: p.App, Pod: p, Priority: p.Priority, RunTime: p.RunTime,
		IsPendingGang: p.App.Gang.IsPending(), IsRestartable: p.IsRestartable, IsBorrowing: p.App.isBorrowing,
		AwaitedApp: p.App.AwaitedApp()}
	if request.IsPendingGang {
		request.RunTime, request.IsRestartable = p.App.Gang.RunTime, p.App.Gang.IsRestartable
	} else {
		request.IsDaemonSet = p.RequiredNode != ""
		request.HasReservation = p.Reservation != nil && p.Reservation.Kind == QueueOrderReservationKind
		request.IgnoresNodeReservations = request.IsDaemonSet || p.IsInRunningGang() && p.Group.IsBelowMinMember()
		request.IgnoresQuotaReservations = request.IgnoresNodeReservations || p.ExclusiveNode() != nil
	}
	return request
}

// ExclusiveNode returns the node that p has reserved exclusively, or nil.
func (p *Pod) ExclusiveNode() *Node {
	if p.Reservation != nil && p.Reservation.IsExclusive() {
		return p.Reservation.Nodes[0].Node
	}
	return nil
}

// FitsExclusiveNode reports whether p has an exclusive reservation on a node on which p.Size is free.
func (p *Pod) FitsExclusiveNode() bool {
	n := p.ExclusiveNode()
	return n != nil && n.HasFreeResources(p.NodeResources)
}

// IsExclusive reports whether res reserves a whole node.
func (res *Reservation) IsExclusive() bool {
	return len(res.Nodes) == 1 && res.Nodes[0].Resources == nil
}

// HasPendingVictims reports whether a victim of the nomination res is still on its node.
func (res *Reservation) HasPendingVictims() bool { return len(res.pendingVictims) > 0 }

// MarkStale records that a node of res may have become infeasible for its owner.
func (res *Reservation) MarkStale() { res.IsStale = true }

// MarkRevalidated records that the nodes of res have been checked since MarkStale.
func (res *Reservation) MarkRevalidated() { res.IsStale = false }

// MarkQuotaChecked exempts a nomination from the quota check before its bind.
func (res *Reservation) MarkQuotaChecked() { res.IsQuotaChecked = true }

// RecordFilterFailure counts a rejection of a ready nomination by the constraints.
func (res *Reservation) RecordFilterFailure() { res.FilterFailureCount++ }

// AppliesToRequest reports whether request is subject to res, regardless of backfill.
func (res *Reservation) AppliesToRequest(request *RequestInfo) bool {
	var applies bool
	if res.Kind == QueueOrderReservationKind {
		applies = !request.IgnoresNodeReservations && res.precedesRequest(request) &&
			(!res.BlocksOnlyLowerPriority || request.Priority < res.Pods[0].Priority)
	} else {
		applies = request.Pod != res.Pods[0] && request.Priority <= res.Pods[0].Priority &&
			(!request.IsDaemonSet || !res.IsExclusive())
	}
	return applies && (request.IgnoresReservation == nil || !request.IgnoresReservation(res))
}

// precedesRequest reports whether the owner of res is before request in scheduling order. The owner wins
// a tie of queue priority and share against individual pods without a reservation. Otherwise a
// queue with a backlog would move ahead whenever its last pod terminated, and starve a gang that
// needs all the resources.
func (res *Reservation) precedesRequest(request *RequestInfo) bool {
	x, y := res.Owner.Queue, request.Queue
	switch {
	case res.Owner == request.App:
		return len(res.Pods) > 0 && request.Pod != nil && res.Pods[0].Compare(request.Pod) < 0
	case x == y:
		return request.App != nil && res.Owner.Rank.Compare(&request.App.Rank) < 0
	case x.IsInSubtree(y) || y.IsInSubtree(x):
		return x.Depth < y.Depth
	}
	x, y = findSiblingAncestors(x, y)
	if x.Rank.Precedes(&y.Rank) {
		return true
	}
	ownerWinsTies := !request.IsPendingGang && !request.HasReservation && !request.IncludesLaterSiblings
	return ownerWinsTies && x.Rank.sortKeys == y.Rank.sortKeys
}

// isEquivalent reports whether res and other reserve the same resources and quota against the same priorities.
func (res *Reservation) isEquivalent(other *Reservation) bool {
	return res.BlocksOnlyLowerPriority == other.BlocksOnlyLowerPriority &&
		slices.Equal(res.Accounts, other.Accounts) && slices.Equal(res.Quota, other.Quota) &&
		slices.EqualFunc(res.Nodes, other.Nodes, func(a, b NodeResources) bool {
			return a.Node == b.Node && slices.Equal(a.Resources, b.Resources)
		})
}

// SetReservation adds res and removes old, the owner's previous reservation, which may be nil. If
// both reserve the same resources, it keeps old and clears old.IsStale.
func (c *Cache) SetReservation(res, old *Reservation) {
	res.CreatedAt, res.cache = c.Now, c
	if old != nil {
		if res.isEquivalent(old) {
			old.IsStale = false
			return
		}
		res.CreatedAt = old.CreatedAt
		res.awaitedApps, old.awaitedApps = old.awaitedApps, nil
	}
	for _, nodeResources := range res.Nodes {
		if n := nodeResources.Node; res.IsExclusive() {
			c.RemoveReservation(n.ExclusiveReservation)
			n.ExclusiveReservation = res
			c.ExclusiveReservationCount++
		} else {
			c.invalidateLaterReservations(n, res)
			n.Reservations = append(n.Reservations, ReservedResources{res, nodeResources.Resources})
		}
		c.markNodeChanged(nodeResources.Node)
	}
	var laterReservations []*Reservation
	for _, acc := range res.Accounts {
		for _, other := range acc.Reservations {
			if other != old && len(other.Nodes) > 0 && res.AppliesToRequest(other.RequestInfo()) {
				laterReservations = append(laterReservations, other)
			}
		}
		acc.Reservations = append(acc.Reservations, res)
	}
	c.releaseReservedResources(old, res)
	c.QueueOrderReservations.SetMembership(res, res.Kind == QueueOrderReservationKind)
	c.updateOwnerReferences(res, res)
	for _, other := range laterReservations {
		if other.LacksQuota() {
			c.InvalidateReservation(other)
		}
	}
}

// RequestInfo returns the RequestInfo of the owner of res, which must have an Owner.
func (res *Reservation) RequestInfo() *RequestInfo {
	if len(res.Pods) > 0 {
		return new(res.Pods[0].RequestInfo())
	}
	return &RequestInfo{
		Queue: res.Owner.Queue, App: res.Owner, Priority: res.Owner.Rank.Priority,
		RunTime: res.Owner.Gang.RunTime, IsPendingGang: true, IsRestartable: res.Owner.Gang.IsRestartable,
		AwaitedApp: res.Owner.AwaitedApp(),
	}
}

// LacksQuota reports whether res reserves nodes although its owner has too little quota to use
// them, even once the pods that occupy them have terminated.
func (res *Reservation) LacksQuota() bool {
	if len(res.Nodes) == 0 {
		return false
	}
	info := res.RequestInfo()
	return slices.ContainsFunc(res.Owner.Accounts, func(acc *Account) bool {
		return acc.WouldExceedQuota(res.netQuota(acc), !res.Owner.CountsAsRunning, info)
	})
}

// invalidateLaterReservations invalidates the reservations on n whose owners are later in
// scheduling order than the owner of res.
func (c *Cache) invalidateLaterReservations(n *Node, res *Reservation) {
	for _, other := range n.Reservations {
		if res.Kind == QueueOrderReservationKind && other.Kind == QueueOrderReservationKind && res.AppliesToRequest(other.RequestInfo()) {
			c.InvalidateReservation(other.Reservation)
		}
	}
}

// InvalidateReservation emits ReservationInvalidated, so that res is recomputed.
func (c *Cache) InvalidateReservation(res *Reservation) {
	c.emitEvent(Event{Kind: ReservationInvalidated, Reservation: res})
}

// updateOwnerReferences sets the Reservation field of the pods or gang of res to reference.
func (c *Cache) updateOwnerReferences(res, reference *Reservation) {
	if len(res.Pods) == 0 {
		res.Owner.Gang.Reservation = reference
	}
	for _, p := range res.Pods {
		p.Reservation = reference
		c.InvalidatePodView(p)
		c.emitEvent(Event{Kind: PodChanged, Pod: p})
	}
}

// RemoveReservation removes res, which may be nil. If res is a nomination, its pods return to the
// scheduling queue.
func (c *Cache) RemoveReservation(res *Reservation) {
	if res == nil || res.Kind != NominationReservationKind {
		c.releaseReservedResources(res, nil)
		return
	}
	c.CompleteNomination(res)
	for _, p := range res.Pods {
		// A pod whose binds keep failing must not preempt again for each attempt.
		p.HasPreempted = p.HasPreempted && p.FailedBindCount > 0
		c.RemovePodFromNode(p)
		c.EnqueuePod(p)
	}
	c.emitEvent(Event{Kind: NominationCancelled, Reservation: res})
}

// CompleteNomination removes the nomination res, but leaves its pods assigned for CommitPlacement.
func (c *Cache) CompleteNomination(res *Reservation) {
	for p := range res.pendingVictims {
		p.BlockedNominations = collections.RemoveItem(p.BlockedNominations, res)
	}
	c.releaseReservedResources(res, nil)
}

// releaseReservedResources removes res, which may be nil. It emits events only for the resources
// and quota that successor, which may also be nil, does not reserve.
func (c *Cache) releaseReservedResources(res, successor *Reservation) {
	if res == nil {
		return
	}
	res.IsRemoved = true
	c.SetAwaitedApps(res, nil)
	c.DisarmTimer(&res.Timer)
	c.QueueOrderReservations.SetMembership(res, false)
	c.updateOwnerReferences(res, nil)
	for _, nodeResources := range res.Nodes {
		n := nodeResources.Node
		n.Reservations = slices.DeleteFunc(n.Reservations, func(reserved ReservedResources) bool {
			return reserved.Reservation == res
		})
		if n.ExclusiveReservation == res {
			n.ExclusiveReservation = nil
			c.ExclusiveReservationCount--
		}
		c.markNodeChanged(n)
		isStillReserved := slices.ContainsFunc(n.Reservations, func(reserved ReservedResources) bool {
			return reserved.Reservation == successor && nodeResources.Resources.FitsWithinAmounts(reserved.Resources)
		})
		if !isStillReserved {
			c.emitNodeResourcesFreed(n)
		}
	}
	for _, acc := range res.Accounts {
		acc.Reservations = collections.RemoveItem(acc.Reservations, res)
		if !slices.Contains(acc.Reservations, successor) || !res.Quota.FitsWithinAmounts(successor.netQuota(acc)) {
			c.emitEvent(Event{Kind: QuotaFreed, Account: acc})
		}
	}
}

func (c *Cache) markReservationsStale(n *Node) {
	markStale := func(res *Reservation) {
		if res != nil && res.Owner != nil {
			res.IsStale = true
			c.InvalidateReservation(res)
		}
	}
	markStale(n.ExclusiveReservation)
	for _, reserved := range n.Reservations {
		markStale(reserved.Reservation)
	}
}

// invalidateAffectedReservations invalidates the reservations on the node and accounts of p, which
// may use its resources indefinitely.
func (c *Cache) invalidateAffectedReservations(p *Pod) {
	c.markReservationsStale(p.AssignedNode)
	if p.App == nil {
		return
	}
	for _, acc := range p.App.Accounts {
		for _, res := range acc.Reservations {
			c.InvalidateReservation(res)
		}
	}
}

// NotifyNodeResourcesFreed emits NodeResourcesFreed for n after a Tx has moved nominated pods away
// from it.
func (c *Cache) NotifyNodeResourcesFreed(n *Node) { c.emitNodeResourcesFreed(n) }

// NominatePods moves pods, which a Tx has assigned, to PodStateNominated, and returns their nomination. It
// becomes ready when all victims have been removed from their nodes.
func (c *Cache) NominatePods(pods, victims []*Pod) *Reservation {
	res := &Reservation{
		Owner: pods[0].App, Pods: pods, Kind: NominationReservationKind, CreatedAt: c.Now,
		pendingVictims: make(map[*Pod]bool, len(victims)),
	}
	for _, p := range pods {
		c.setPodState(p, PodStateNominated)
		c.handlePodAssigned(p)
	}
	c.updateOwnerReferences(res, res)
	for _, p := range victims {
		res.pendingVictims[p], p.BlockedNominations = true, append(p.BlockedNominations, res)
	}
	c.RefreshApp(res.Owner)
	return res
}

// ReserveForOtherSchedulerPod reserves p.NodeResources on n against pods of no higher priority than p.
func (c *Cache) ReserveForOtherSchedulerPod(p *Pod, n *Node) *Reservation {
	res := &Reservation{
		Pods: []*Pod{p}, Kind: PriorityReservationKind, Nodes: []NodeResources{{n, append(resource.Amounts{}, p.NodeResources...)}},
	}
	c.SetReservation(res, nil)
	return res
}

// AddOtherSchedulerNomination reserves resources for p, an unbound pod of another scheduler, on its
// nominated node. The reservation expires after otherSchedulerNominationTimeout, and is renewed while the
// node has releasing pods.
func (c *Cache) AddOtherSchedulerNomination(p *Pod) {
	n := c.getOrCreateNode(p.NominatedNodeName)
	res := c.ReserveForOtherSchedulerPod(p, n)
	var expireNomination func()
	expireNomination = func() {
		if n.ReleasingResources.At(resource.PodsID) > 0 {
			c.ArmTimer(&res.Timer, c.Now.Add(otherSchedulerNominationTimeout), expireNomination)
		} else {
			c.RemoveReservation(res)
		}
	}
	c.ArmTimer(&res.Timer, c.Now.Add(otherSchedulerNominationTimeout), expireNomination)
}
