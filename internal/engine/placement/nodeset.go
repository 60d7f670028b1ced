package placement

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// NodeSet is the nodes that pass some pods' node constraints, which do not depend on other pods,
// or the part of those nodes in one topology domain. Signatures with the same feasible nodes share
// one NodeSet.
type NodeSet struct {
	Nodes []*cache.Node

	memberBitmap     []uint64 // indexed by Node.Index
	signatureFilters []*signatureFilter
	indexes          []*nodeIndex
	domains          map[string]*topologyDomains // by topology label
	// reservations are the node reservations of requests whose first pod set has these feasible
	// nodes. Entries may be Removed.
	reservations []*cache.Reservation

	// domainValue identifies the set if it is a topology domain. free caches the result of
	// sumFreeResources.
	domainValue   string
	freeResources resource.Vector
	isFreeCached  bool
}

// topologyDomains partitions a NodeSet by one topology level. labelledNodes is the union of the
// domains.
type topologyDomains struct {
	domainsByLabelValue map[string]*NodeSet
	sortedDomains       []*NodeSet
	labelledNodes       *NodeSet
}

// signatureFilter is the node filter of all pods with one Signature.NodeConstraintsDigest digest, and
// the set of nodes that it accepts.
type signatureFilter struct {
	digest          model.Digest
	filter          model.NodeFilter
	toleratesCordon bool
	nodeSet         *NodeSet
}

func (s *signatureFilter) acceptsNode(n *cache.Node) bool {
	return n.Exists() && (s.toleratesCordon || !n.IsCordoned) && s.filter(n.Name) == nil
}

// nodeState lists the sets and index entries that refer to one node.
type nodeState struct {
	nodeSets   []*NodeSet
	indexNodes []*treeNode
}

// ContainsNode reports whether n is in s.
func (s *NodeSet) ContainsNode(n *cache.Node) bool {
	return n.Index/64 < len(s.memberBitmap) && s.memberBitmap[n.Index/64]>>(n.Index%64)&1 == 1
}

func (pl *Placer) addNodeToSet(s *NodeSet, n *cache.Node) {
	for n.Index/64 >= len(s.memberBitmap) {
		s.memberBitmap = append(s.memberBitmap, 0)
	}
	s.memberBitmap[n.Index/64] |= 1 << (n.Index % 64)
	s.Nodes = append(s.Nodes, n)
	state := pl.nodeStates.At(n.Index)
	state.nodeSets = append(state.nodeSets, s)
	for _, x := range s.indexes {
		pl.addNodeToIndex(x, n)
	}
}

func (pl *Placer) removeNodeFromSet(s *NodeSet, n *cache.Node) {
	s.memberBitmap[n.Index/64] &^= 1 << (n.Index % 64)
	s.Nodes = collections.RemoveItem(s.Nodes, n)
	pl.removeNodeFromIndexes(s, n)
}

func (pl *Placer) removeNodeFromIndexes(s *NodeSet, n *cache.Node) {
	state := pl.nodeStates.At(n.Index)
	state.nodeSets = collections.RemoveItem(state.nodeSets, s)
	state.indexNodes = slices.DeleteFunc(state.indexNodes, func(a *treeNode) bool {
		x := a.Value.index
		if x.nodeSet == s {
			x.Remove(a)
			a.Value.isStale = false
		}
		return x.nodeSet == s
	})
}

func (pl *Placer) deleteNodeSet(s *NodeSet) {
	pl.deleteDomains(s)
	for _, n := range s.Nodes {
		pl.removeNodeFromIndexes(s, n)
	}
}

func (pl *Placer) deleteDomains(s *NodeSet) {
	for _, d := range s.domains {
		for _, domain := range append(d.sortedDomains, d.labelledNodes) {
			pl.deleteNodeSet(domain)
		}
	}
	s.domains = nil
}

func (pl *Placer) newNodeSet(nodes []*cache.Node) *NodeSet {
	s := &NodeSet{}
	for _, n := range nodes {
		pl.addNodeToSet(s, n)
	}
	return s
}

// ListSetsContainingNode returns the sets that contain n. The caller must not modify the slice.
func (pl *Placer) ListSetsContainingNode(n *cache.Node) []*NodeSet {
	return pl.nodeStates.At(n.Index).nodeSets
}

// HandleNodeChange updates the membership of n in all sets. If only some signatures of a set
// accept n, those move to a new set. It returns the sets that were split in this way, because wait
// conditions that refer to them may now refer to the wrong set.
func (pl *Placer) HandleNodeChange(n *cache.Node) (split []*NodeSet) {
	setMembership := func(s *NodeSet, isMember bool) {
		pl.deleteDomains(s)
		if s.ContainsNode(n) {
			pl.removeNodeFromSet(s, n)
		}
		if isMember {
			pl.addNodeToSet(s, n)
		}
	}
	setMembership(pl.allNodes, n.Exists())
	for _, s := range pl.nodeSets {
		var accepted, rejected []*signatureFilter
		for _, filter := range s.signatureFilters {
			if filter.acceptsNode(n) {
				accepted = append(accepted, filter)
			} else {
				rejected = append(rejected, filter)
			}
		}
		setMembership(s, len(rejected) == 0)
		if len(accepted) > 0 && len(rejected) > 0 {
			extendedSet := pl.newNodeSet(append(slices.Clone(s.Nodes), n))
			for _, filter := range accepted {
				filter.nodeSet = extendedSet
			}
			s.signatureFilters, extendedSet.signatureFilters = rejected, accepted
			pl.nodeSets = append(pl.nodeSets, extendedSet)
			split = append(split, s)
		}
	}
	return split
}

// FindFeasibleNodes returns the set of nodes that pass the node constraints of p, and builds it on
// first use.
func (pl *Placer) FindFeasibleNodes(p *cache.Pod) *NodeSet {
	if p.IsMissingMember() {
		return pl.allNodes
	}
	if cached := pl.signatureFilters[p.Signature.NodeConstraintsDigest]; cached != nil {
		return cached.nodeSet
	}
	pl.pruneSignatureFilters()
	s := &signatureFilter{
		digest: p.Signature.NodeConstraintsDigest, filter: pl.cache.Constraints.NodeFilter(p.UID), toleratesCordon: p.ToleratesCordon,
	}
	nodes := slices.DeleteFunc(slices.Clone(pl.allNodes.Nodes), func(n *cache.Node) bool { return !s.acceptsNode(n) })
	pl.AddWorkUnits(len(pl.allNodes.Nodes))
	hasSameNodes := func(other *NodeSet) bool {
		return len(other.Nodes) == len(nodes) && !slices.ContainsFunc(nodes, func(n *cache.Node) bool { return !other.ContainsNode(n) })
	}
	if i := slices.IndexFunc(pl.nodeSets, hasSameNodes); i >= 0 {
		s.nodeSet = pl.nodeSets[i]
	} else {
		s.nodeSet = pl.newNodeSet(nodes)
		pl.nodeSets = append(pl.nodeSets, s.nodeSet)
	}
	s.nodeSet.signatureFilters = append(s.nodeSet.signatureFilters, s)
	pl.signatureFilters[s.digest] = s
	return s.nodeSet
}

// pruneSignatureFilters deletes the filters that no unplaced pod uses, and the sets that have no
// filter left. To amortize its cost, it runs only when the number of filters has more than doubled
// since the last run.
func (pl *Placer) pruneSignatureFilters() {
	const slack = 64
	if len(pl.signatureFilters) < pl.pruneThreshold+slack {
		return
	}
	inUse := map[model.Digest]bool{}
	for _, p := range pl.cache.Pods {
		if p.State != cache.PodStatePlaced {
			inUse[p.Signature.NodeConstraintsDigest] = true
		}
	}
	maps.DeleteFunc(pl.signatureFilters, func(digest model.Digest, _ *signatureFilter) bool { return !inUse[digest] })
	pl.nodeSets = slices.DeleteFunc(pl.nodeSets, func(s *NodeSet) bool {
		s.signatureFilters = slices.DeleteFunc(s.signatureFilters, func(s *signatureFilter) bool { return !inUse[s.digest] })
		if len(s.signatureFilters) == 0 {
			pl.deleteNodeSet(s)
		}
		return len(s.signatureFilters) == 0
	})
	pl.pruneThreshold = 2 * len(pl.signatureFilters)
}

// getOrBuildDomains returns the cached partition of s by the topology level label.
func (pl *Placer) getOrBuildDomains(s *NodeSet, label string) *topologyDomains {
	if d := s.domains[label]; d != nil {
		return d
	}
	d := &topologyDomains{domainsByLabelValue: map[string]*NodeSet{}, labelledNodes: &NodeSet{}}
	pl.AddWorkUnits(len(s.Nodes))
	for _, n := range s.Nodes {
		value, labelled := n.FindTopologyDomain(label)
		if !labelled {
			continue
		}
		if d.domainsByLabelValue[value] == nil {
			d.domainsByLabelValue[value] = &NodeSet{domainValue: value}
		}
		pl.addNodeToSet(d.domainsByLabelValue[value], n)
		pl.addNodeToSet(d.labelledNodes, n)
	}
	d.sortedDomains = slices.SortedFunc(maps.Values(d.domainsByLabelValue), func(a, b *NodeSet) int { return strings.Compare(a.domainValue, b.domainValue) })
	// The labels come from pod specs, so the number of cached partitions must be bounded.
	const maxLabels = 16
	if len(s.domains) == maxLabels {
		pl.deleteDomains(s)
	}
	if s.domains == nil {
		s.domains = map[string]*topologyDomains{}
	}
	s.domains[label] = d
	return d
}

// sumFreeResources returns the total free resources of the nodes in s. The result is cached until
// one of them changes.
func (pl *Placer) sumFreeResources(s *NodeSet) *resource.Vector {
	pl.syncChangedNodes()
	if !s.isFreeCached {
		s.freeResources, s.isFreeCached = resource.Vector{}, true
		pl.AddWorkUnits(len(s.Nodes))
		for _, n := range s.Nodes {
			s.freeResources.Add(n.Capacity.SaturatingSub(&n.UsedResources), 1)
		}
	}
	return &s.freeResources
}

// NodeScope restricts a search to some nodes. The zero NodeScope is the whole cluster.
type NodeScope struct {
	// Node, if set, names the only allowed node.
	Node string
	// Label, if set, is a topology level, and nodes must be in a domain at that level. If HasDomainValue
	// is true, it must be the domain whose path is Value.
	TopologyLabel, DomainValue string
	HasDomainValue             bool
}

// ComputePodScope returns the scope in which the single pod p must be placed.
func ComputePodScope(p *cache.Pod) NodeScope {
	if p.RequiredNode == "" && p.Group != nil && p.App.Gang.IsTopologyRequired {
		return findAssignedDomain(p.App.Gang, p.App.Gang.TopologyLabel)
	}
	return NodeScope{Node: p.RequiredNode}
}

// findAssignedDomain returns the scope for the members of g at a topology level. Once a member is
// placed or nominated, that is the domain of its node, which is empty if the node has no domain at
// level. Until then, it is any domain at level.
func findAssignedDomain(g *cache.Gang, level string) NodeScope {
	for _, p := range g.App.Pods.Items {
		if p.Group != nil && p.State >= cache.PodStateNominated && p.AssignedNode != nil && p.AssignedNode.Exists() && !p.IsAssumedReleasing {
			if _, ok := p.AssignedNode.FindTopologyDomain(g.TopologyLabel); ok {
				path, _ := p.AssignedNode.FindTopologyDomain(level)
				return NodeScope{TopologyLabel: level, DomainValue: path, HasDomainValue: true}
			}
		}
	}
	return NodeScope{TopologyLabel: level}
}

var emptyNodeSet = &NodeSet{}

// restrictToScope returns the subset of s that is in scope. scope.Node must be empty.
func (pl *Placer) restrictToScope(s *NodeSet, scope NodeScope) *NodeSet {
	switch {
	case scope.TopologyLabel == "":
		return s
	case scope.HasDomainValue:
		return cmp.Or(pl.getOrBuildDomains(s, scope.TopologyLabel).domainsByLabelValue[scope.DomainValue], emptyNodeSet)
	}
	return pl.getOrBuildDomains(s, scope.TopologyLabel).labelledNodes
}

// ListNodesInScope returns the existing nodes in scope. The caller must not modify the slice.
func (pl *Placer) ListNodesInScope(scope NodeScope) []*cache.Node {
	if scope.Node == "" {
		return pl.restrictToScope(pl.allNodes, scope).Nodes
	}
	if n := pl.cache.NodeByName[scope.Node]; n != nil && n.Exists() {
		return []*cache.Node{n}
	}
	return nil
}

// ListCandidateNodes is like ListNodesInScope, but omits the nodes that are infeasible for p
// unless scope names a node.
func (pl *Placer) ListCandidateNodes(p *cache.Pod, scope NodeScope) []*cache.Node {
	if scope.Node != "" {
		return pl.ListNodesInScope(scope)
	}
	return pl.FindCandidateSet(p, scope).Nodes
}

// FindCandidateSet returns the set of feasible nodes for p in scope. scope.Node must be empty.
func (pl *Placer) FindCandidateSet(p *cache.Pod, scope NodeScope) *NodeSet {
	return pl.restrictToScope(pl.FindFeasibleNodes(p), scope)
}

// AddWorkUnits charges units to the work budget and to NodeCheckCount. One unit is about the cost
// of checking one node.
func (pl *Placer) AddWorkUnits(units int) {
	pl.cache.AddWorkUnits(units)
	pl.NodeCheckCount += uint64(units)
}
