package placement

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// maxMemberReorderCount bounds how often TryMemberOrders reorders the members after a failed attempt.
	maxMemberReorderCount = 4
	// maxPodSets bounds the pod sets of a gang that are evaluated individually.
	maxPodSets = 16
	// restartPlacementBudget bounds the member placements over all restarts in one topology domain.
	restartPlacementBudget = 2000
	maxPlacementRestarts   = 64
)

// placeGang assigns all members of the gang r in tx, or none. It tries the domains of the preferred
// topology levels, then those of Gang.Topology, then the whole cluster unless the topology is
// required.
func (pl *Placer) placeGang(tx *cache.Tx, r *Request, failure *AttemptFailure) bool {
	g := r.Gang
	failure.unschedulablePodSet = pl.findUnschedulablePodSet(r, NodeScope{})
	if failure.unschedulablePodSet != nil || !r.IsComplete() {
		return false
	}
	if g.TopologyLabel != "" {
		// If no domain had enough free resources in the last attempt, only those with a node freed
		// since can have now.
		var candidates []*cache.Node
		if g.IsTopologyRequired && r.domainFailureSequenceNumber > 0 {
			candidates = pl.listNodesFreedSince(r.domainFailureSequenceNumber)
		}
		r.domainFailureSequenceNumber = 0
		scopes := pl.listDomainsByBestFit(r, g.TopologyLabel, candidates)
		if len(scopes) == 0 {
			r.domainFailureSequenceNumber = pl.freedNodeSequenceNumber
		}
		fits := func(scope NodeScope) bool {
			return pl.findUnschedulablePodSet(r, scope) == nil && pl.placeSubgroups(tx, r.Pods, SearchOptions{NodeScope: scope}, failure)
		}
		for _, level := range g.TopologyLevels()[:len(g.PreferredTopologyLevels)] {
			if len(scopes) > 0 && slices.ContainsFunc(pl.listDomainsByBestFit(r, level, nil), fits) {
				return true
			}
		}
		if slices.ContainsFunc(scopes, fits) {
			return true
		}
	}
	return !g.IsTopologyRequired && pl.placeSubgroups(tx, r.Pods, SearchOptions{}, failure)
}

// findUnschedulablePodSet returns a pod set of r that does not fit in scope even without the other pod
// sets, or nil.
func (pl *Placer) findUnschedulablePodSet(r *Request, scope NodeScope) *podSet {
	for i, ps := range r.podSets[:min(len(r.podSets), maxPodSets)] {
		if !pl.canFitPods(pl.restrictToScope(pl.FindFeasibleNodes(ps.Pod), scope), ps.NodeResources, ps.count, ps.requestInfo()) {
			return &r.podSets[i]
		}
	}
	return nil
}

// requestInfo returns the RequestInfo of the pod set. For a pending gang it uses the application's
// priority, which is an upper bound for every pending member.
func (ps *podSet) requestInfo() *cache.RequestInfo {
	info := ps.RequestInfo()
	if info.IsPendingGang && ps.App.HasPendingPods() {
		info.Priority = ps.App.Rank.Priority
	}
	return &info
}

// placeAllMembers assigns all members in tx, or none.
func (pl *Placer) placeAllMembers(tx *cache.Tx, members []*cache.Pod, options SearchOptions, failure *AttemptFailure) bool {
	savepoint, usedNodes := tx.Savepoint(), map[*cache.Node]bool{}
	attempt := func(order []*cache.Pod, bestFit bool) *cache.Pod {
		options.usesBestFit = bestFit
		unplaced := pl.PlaceMembersInOrder(tx, order, options, failure)
		if unplaced != nil {
			for _, p := range order[:slices.Index(order, unplaced)] {
				usedNodes[p.AssignedNode] = true
			}
			tx.RollbackToSavepoint(savepoint)
		}
		return unplaced
	}
	// Members with affinity to each other follow the first one, whose zone or node may be too
	// small for the rest. Each restart therefore excludes the nodes that the failed attempts used.
	for range min(maxPlacementRestarts, 2+restartPlacementBudget/len(members)) {
		if pl.TryMemberOrders(members, attempt) {
			return true
		}
		if !failure.RequiresPeerPods || len(usedNodes) == len(options.excludedNodes) {
			break
		}
		options.excludedNodes = maps.Clone(usedNodes)
	}
	return false
}

// PlaceMembersInOrder assigns members in tx in the given order. It stops at the first member that fits on
// no node and returns it, or returns nil if all were assigned.
func (pl *Placer) PlaceMembersInOrder(tx *cache.Tx, members []*cache.Pod, options SearchOptions, failure *AttemptFailure) *cache.Pod {
	for _, p := range members {
		if !pl.PlacePod(tx, p, options, failure) {
			return p
		}
	}
	return nil
}

// TryMemberOrders calls attempt with different orders of members, and reports whether one call
// placed all of them. The orders are: largest request first; fewest feasible nodes first; the pod
// set of the unplaced member first (or last, if it requires peer pods); and finally best-fit
// packing. If all members have the same requirements, attempt is called once.
func (pl *Placer) TryMemberOrders(members []*cache.Pod, attempt func(order []*cache.Pod, bestFit bool) (unplaced *cache.Pod)) bool {
	largestFirst := pl.SortByLargestRequest(members)
	order := largestFirst
	for round := range maxMemberReorderCount + 1 {
		unplaced := attempt(order, false)
		if unplaced == nil {
			return true
		}
		if round == 0 {
			order = pl.SortByFewestFeasibleNodes(order)
			if !slices.Equal(order, largestFirst) {
				continue
			}
		}
		same := slices.DeleteFunc(slices.Clone(order), func(p *cache.Pod) bool { return !HaveSameRequirements(p, unplaced) })
		others := slices.DeleteFunc(slices.Clone(order), func(p *cache.Pod) bool { return HaveSameRequirements(p, unplaced) })
		switch {
		case len(others) == 0:
			return false
		case !HaveSameRequirements(order[0], unplaced):
			order = slices.Concat(same, others)
		case unplaced.Signature.RequiresPeerPods:
			order = slices.Concat(others, same)
		default:
			return false
		}
	}
	return attempt(largestFirst, true) == nil || attempt(order, true) == nil
}

// SortByLargestRequest returns a copy of members, sorted by descending dominant share of the
// cluster.
func (pl *Placer) SortByLargestRequest(members []*cache.Pod) []*cache.Pod {
	return slices.SortedStableFunc(slices.Values(members), func(a, b *cache.Pod) int {
		if HaveSameRequirements(a, b) {
			return 0
		}
		_, shareA := pl.findDominantResource(a.NodeResources)
		_, shareB := pl.findDominantResource(b.NodeResources)
		return cmp.Or(
			cmp.Compare(shareB, shareA),
			strings.Compare(a.TaskGroup, b.TaskGroup),
			slices.Compare(a.Signature.NodeConstraintsDigest[:], b.Signature.NodeConstraintsDigest[:]),
		)
	})
}

// SortByFewestFeasibleNodes returns members sorted by the number of nodes on which each could ever
// fit, lowest first. Members with the same requirements must be adjacent. With one pod set, or
// more than maxPodSets, the order is unchanged.
func (pl *Placer) SortByFewestFeasibleNodes(members []*cache.Pod) []*cache.Pod {
	podSetCount := len(slices.CompactFunc(slices.Clone(members), HaveSameRequirements))
	if podSetCount < 2 || podSetCount > maxPodSets {
		return members
	}
	feasibleCounts := make(map[*cache.Pod]int, len(members))
	for i, p := range members {
		if i > 0 && HaveSameRequirements(members[i-1], p) {
			feasibleCounts[p] = feasibleCounts[members[i-1]]
			continue
		}
		for _, n := range pl.FindFeasibleNodes(p).Nodes {
			pl.AddWorkUnits(1)
			if n.HasFreeResourcesWithUsage(&n.PermanentUsage, p.NodeResources) {
				feasibleCounts[p]++
			}
		}
	}
	return slices.SortedStableFunc(slices.Values(members), func(a, b *cache.Pod) int {
		return cmp.Compare(feasibleCounts[a], feasibleCounts[b])
	})
}

// HaveSameRequirements reports whether a and b have the same task group, size and node constraints,
// and so belong to one pod set.
func HaveSameRequirements(a, b *cache.Pod) bool {
	return a.Group == b.Group && a.IsMissingMember() == b.IsMissingMember() &&
		a.Signature.NodeConstraintsDigest == b.Signature.NodeConstraintsDigest &&
		a.Signature.DependsOnOtherPods == b.Signature.DependsOnOtherPods && slices.Equal(a.NodeResources, b.NodeResources)
}

// FindRequestNodeSet returns a superset of the feasible nodes of all pods of r.
func (pl *Placer) FindRequestNodeSet(r *Request) *NodeSet {
	set := pl.FindFeasibleNodes(r.podSets[0].Pod)
	if slices.ContainsFunc(r.podSets, func(ps podSet) bool { return pl.FindFeasibleNodes(ps.Pod) != set }) {
		return pl.allNodes
	}
	return set
}

// AllNodes returns the set of all existing nodes.
func (pl *Placer) AllNodes() *NodeSet { return pl.allNodes }

// listGangDomains returns the topology domains in which the gang r may start. Each contains all
// its nodes that are feasible for any member. If candidates is not nil, domains without a
// candidate node may be omitted.
func (pl *Placer) listGangDomains(r *Request, candidates []*cache.Node) []*NodeSet {
	return pl.listDomainsAtLevel(r, r.Gang.TopologyLabel, candidates)
}

func (pl *Placer) listDomainsAtLevel(r *Request, level string, candidates []*cache.Node) (found []*NodeSet) {
	all := pl.getOrBuildDomains(pl.FindRequestNodeSet(r), level)
	switch assigned := findAssignedDomain(r.Gang, level); {
	case assigned.HasDomainValue:
		found = append(found, all.domainsByLabelValue[assigned.DomainValue])
	case candidates == nil || len(candidates) >= len(all.sortedDomains):
		return all.sortedDomains
	default:
		for _, n := range candidates {
			if n.Exists() && all.labelledNodes.ContainsNode(n) {
				path, _ := n.FindTopologyDomain(level)
				found = append(found, all.domainsByLabelValue[path])
			}
		}
		slices.SortFunc(found, func(a, b *NodeSet) int { return strings.Compare(a.domainValue, b.domainValue) })
	}
	return collections.RemoveItem(slices.Compact(found), nil)
}

func (r *Request) newDomainScope(domain *NodeSet) NodeScope {
	return NodeScope{TopologyLabel: r.Gang.TopologyLabel, DomainValue: domain.domainValue, HasDomainValue: true}
}

// ListScopes returns the alternative scopes for r. All its pods must be placed within one of them.
func (pl *Placer) ListScopes(r *Request) (scopes []NodeScope) {
	if r.Gang == nil {
		return []NodeScope{ComputePodScope(r.Pods[0])}
	}
	if !r.Gang.IsTopologyRequired {
		return []NodeScope{{}}
	}
	for _, domain := range pl.listGangDomains(r, nil) {
		scopes = append(scopes, r.newDomainScope(domain))
	}
	return scopes
}

// listDomainsByBestFit returns the domains at level whose total free resources cover r.TotalResources,
// smallest surplus first.
func (pl *Placer) listDomainsByBestFit(r *Request, level string, candidates []*cache.Node) (scopes []NodeScope) {
	surplus := map[string]float64{}
	for _, domain := range pl.listDomainsAtLevel(r, level, candidates) {
		if computeRelativeDeficit(r.TotalResources, pl.sumFreeResources(domain).At) > 0 {
			continue
		}
		var free resource.Vector
		for _, n := range domain.Nodes {
			pl.AddWorkUnits(1)
			if slices.ContainsFunc(r.podSets, func(ps podSet) bool { return n.HasFreeResources(ps.NodeResources) }) {
				free.Add(n.Capacity.SaturatingSub(&n.UsedResources), 1)
			}
		}
		capacityRatio := math.Inf(1)
		for _, a := range r.TotalResources {
			capacityRatio = min(capacityRatio, float64(free.At(a.ID))/float64(a.Value))
		}
		if capacityRatio >= 1 {
			surplus[domain.domainValue] = capacityRatio
			scopes = append(scopes, NodeScope{TopologyLabel: level, DomainValue: domain.domainValue, HasDomainValue: true})
		}
	}
	slices.SortStableFunc(scopes, func(a, b NodeScope) int { return cmp.Compare(surplus[a.DomainValue], surplus[b.DomainValue]) })
	return scopes
}

// CanPlaceAnyMember reports whether at least one pending member of r could be placed on its own.
// If not, it adds wait conditions to failure that requeue r when one can.
func (pl *Placer) CanPlaceAnyMember(r *Request, failure *AttemptFailure) bool {
	var waits []WaitCondition
	for _, ps := range r.podSets[:min(len(r.podSets), maxPodSets)] {
		if ps.State != cache.PodStatePending {
			continue
		}
		exceededAccount := r.App.FindFirstExceededAccount(ps.Charge, r.RequestInfo())
		if exceededAccount == nil {
			n, _ := pl.findNodeInPools(ps.Pod, SearchOptions{}, failure)
			if n != nil {
				return true
			}
		}
		memberFailure := &AttemptFailure{ExceededAccount: exceededAccount, LackedNodeResources: failure.LackedNodeResources}
		waits = append(waits, pl.buildWaitCondition(NewPodRequest(ps.Pod), podSet{ps.Pod, 1}, memberFailure))
	}
	failure.WaitConditions = append(failure.WaitConditions, waits...)
	return false
}

// computeRelativeDeficit returns the sum, over the resources in size, of the fraction that is not
// free:
//
//	sum(max(size[id] - max(free(id), 0), 0) / size[id])
func computeRelativeDeficit(size resource.Amounts, free func(resource.ID) int64) float64 {
	sum := 0.0
	for _, required := range size {
		if available := max(free(required.ID), 0); available < required.Value {
			sum += float64(required.Value-available) / float64(required.Value)
		}
	}
	return sum
}
