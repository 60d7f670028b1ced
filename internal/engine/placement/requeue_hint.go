package placement

import (
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// FreedResources accumulates the changes that may satisfy the wait conditions with one WaitKey.
type FreedResources struct {
	Nodes []*cache.Node
	// IncludesAllNodes is true if every node in WaitKey.Nodes must be checked.
	IncludesAllNodes bool
	// HasReleasedResources is false if nothing was freed and only the scheduling order has changed.
	HasReleasedResources bool
	// IsQuotaOnly skips the check of node resources, even if WaitKey.Nodes is set.
	IsQuotaOnly bool
	// MayBecomeSchedulable sets LacksClusterResources if only the cluster's total free resources
	// prevent an exclusive reservation. The caller sets HaveClusterResourcesIncreased if that total may
	// have increased since.
	LacksClusterResources, HaveClusterResourcesIncreased bool
}

// AddNode records that resources were freed on n.
func (freed *FreedResources) AddNode(key *WaitKey, n *cache.Node) {
	// Above maxNodes nodes, a search of the index is cheaper than checking each node.
	const maxNodes = 16
	if len(freed.Nodes) == maxNodes && key.topologyLabel == "" {
		freed.Nodes, freed.IncludesAllNodes = nil, true
	} else if !freed.IncludesAllNodes && !slices.Contains(freed.Nodes[max(len(freed.Nodes)-maxNodes, 0):], n) {
		freed.Nodes = append(freed.Nodes, n)
	}
}

// MayBecomeSchedulable reports whether a request with the given requirement and info could use or
// reserve any of freed. It is monotonic: a false result also holds for larger requirements and for
// requests later in scheduling order.
func (pl *Placer) MayBecomeSchedulable(key *WaitKey, requirement *Requirement, info *cache.RequestInfo, freed *FreedResources) bool {
	if acc := key.Account; key.Kind == WaitForQuota {
		if acc.WouldExceedQuota(requirement.Charge(), key.StartsApp, info) {
			return pl.mayReserveQuota(key, requirement, info) && freed.HasReleasedResources &&
				(!key.StartsApp || !acc.IsAtMaxApps(0)) && isWithinReservationDepth(acc.Reservations, info)
		}
		if key.Nodes == nil || freed.IsQuotaOnly || key.reservationStatus == hasReservation {
			return true
		}
	}
	return pl.mayFitFreedResources(key, requirement, info, freed) ||
		key.reservationStatus != cannotReserve && pl.mayReserveFreedResources(key, requirement, info, freed) ||
		pl.mayReserveForPod(key, requirement, info, freed)
}

// mayReserveQuota reports whether the request has a reservation, or is eligible for one and
// part of the quota that it requires in key.Account is free.
func (pl *Placer) mayReserveQuota(key *WaitKey, requirement *Requirement, info *cache.RequestInfo) bool {
	if key.reservationStatus == hasReservation {
		return true
	}
	isEligible := info.IsPendingGang && key.reservationStatus == mayReserve || pl.isEligibleForPodReservation(key, requirement)
	return isEligible && hasPartialQuota(key.Account, requirement.Charge(), info)
}

// mayFitFreedResources reports whether the pods of requirement may fit now because of freed,
// ignoring filters.
func (pl *Placer) mayFitFreedResources(key *WaitKey, requirement *Requirement, info *cache.RequestInfo, freed *FreedResources) bool {
	size := requirement.Size()
	domainFits := func(domain *NodeSet) bool {
		free := pl.sumFreeResources(domain)
		return !slices.ContainsFunc(size, func(a resource.Amount) bool { return free.At(a.ID)/int64(requirement.podCount) < a.Value }) &&
			pl.canFitPods(domain, size, requirement.podCount, info)
	}
	fitsNode := func(n *cache.Node) bool {
		pl.AddWorkUnits(1)
		return n.Exists() && n.CountFittingPods(size, info) > 0
	}
	switch {
	case key.topologyLabel == "":
		if !freed.IncludesAllNodes && !slices.ContainsFunc(freed.Nodes, fitsNode) {
			return false
		}
		return requirement.podCount == 1 && !freed.IncludesAllNodes || pl.canFitPods(key.Nodes, size, requirement.podCount, info)
	case freed.IncludesAllNodes:
		return slices.ContainsFunc(pl.getOrBuildDomains(key.Nodes, key.topologyLabel).sortedDomains, domainFits)
	}
	var lastDomain *NodeSet
	for _, n := range freed.Nodes {
		if (lastDomain == nil || !lastDomain.ContainsNode(n)) && fitsNode(n) {
			path, _ := n.FindTopologyDomain(key.topologyLabel)
			lastDomain = pl.restrictToScope(key.Nodes, NodeScope{TopologyLabel: key.topologyLabel, DomainValue: path, HasDomainValue: true})
			if domainFits(lastDomain) {
				return true
			}
		}
	}
	return false
}

// mayReserveFreedResources reports whether the request may be able to reserve a node because of
// freed: in queue order if it is a gang or has a reservation, and otherwise exclusively.
func (pl *Placer) mayReserveFreedResources(key *WaitKey, requirement *Requirement, info *cache.RequestInfo, freed *FreedResources) bool {
	size, canReserveNode := requirement.Size(), isNodeExclusivelyReservable
	usesQueueOrder := info.IsPendingGang || key.reservationStatus == hasReservation
	if usesQueueOrder {
		canReserveNode = isNodeReservable
		if !isWithinReservationDepth(key.Nodes.reservations, info) {
			return false
		}
	}
	isReservable := func(n *cache.Node) bool {
		// A change of scheduling order cannot help on a node that only the request's own
		// application has reserved.
		isOwnReservation := !freed.HasReleasedResources && len(n.Reservations) == 1 && n.Reservations[0].Owner == info.App
		return n.Exists() && !isOwnReservation && canReserveNode(n, size, info, key.waitsForLongRunningPods)
	}
	found := slices.ContainsFunc(freed.Nodes, isReservable)
	if (found || freed.IncludesAllNodes || freed.HaveClusterResourcesIncreased) && !usesQueueOrder && !pl.fitsClusterFreeResources(size, info) {
		freed.LacksClusterResources = true
		return false
	}
	if !found && (freed.IncludesAllNodes || freed.HaveClusterResourcesIncreased) {
		x := pl.getOrBuildIndex(key.Nodes, size, false)
		if x != nil {
			required, threshold := x.toIndexAmounts(size.At), computePriorityThreshold(info)
			found = !pl.walkIndex(x.Root, func(r *resourceAvailability) bool {
				return r.reservePriorityThreshold < threshold && r.maxFreeAmounts.coversAmounts(&required)
			}, func(n *cache.Node) bool { return !isReservable(n) })
		}
	}
	return found
}

// RejectsAllNodes reports whether the filters of p reject every node in freed. It returns false if
// nodes outside freed.Nodes must be checked too.
func (pl *Placer) RejectsAllNodes(p *cache.Pod, freed *FreedResources) bool {
	return !freed.IncludesAllNodes && !freed.HaveClusterResourcesIncreased &&
		!slices.ContainsFunc(freed.Nodes, func(n *cache.Node) bool { return pl.RunFilters(p, n) != nil })
}
