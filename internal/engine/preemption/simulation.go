package preemption

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// maxNodeSimulations limits the successful node simulations for one member after the first
	// one, and maxFailedSimulations limits the failed ones.
	maxNodeSimulations   = 16
	maxFailedSimulations = 200
	// maxFullRefitMembers is the largest gang size for which all members are placed again to test
	// whether a victim can be reprieved. In a larger gang, only the members on the victim's node
	// are.
	maxFullRefitMembers = 32
)

// simulation is one victim search. In the transaction tx, it removes victims from their nodes
// until all members fit.
type simulation struct {
	evaluator      *Evaluator
	placer         *placement.Placer
	tx             *cache.Tx
	rule           Rule
	members        []*cache.Pod
	searchOptions  placement.SearchOptions
	victimSelector victimSelector
	victims        []removedVictim
	// hadVictims is true if an attempt that was rolled back had selected victims.
	hadVictims     bool
	nodeCandidates collections.Heap[nodeCandidate]
	// cursor holds the indexed nodes that have not been added to nodeCandidates yet.
	cursor candidateCursor
	// deficit is the buffer that computeNodeDeficit reuses.
	deficit resource.Amounts
}

// removedVictim is a victim that the simulation has removed from originalNode.
type removedVictim struct {
	victim
	originalNode *cache.Node
	// evictedGang is the victim's application if its gang members are evicted together, and
	// otherwise nil.
	evictedGang *cache.App
}

// nodeCandidate is a node on which evictions may let a member fit. Its cost is refined to the
// next, more expensive costPrecision only when it is the lowest of all candidates.
type nodeCandidate struct {
	node      *cache.Node
	cost      victimCost
	precision costPrecision
}

// costPrecision is the method by which nodeCandidate.cost was computed.
type costPrecision uint8

const (
	costLowerBound costPrecision = iota // from a candidateIndex or the node's nodeCostBound
	costEstimated                       // from resource amounts only
	costSimulated                       // including the member's constraints
)

func (a nodeCandidate) less(b nodeCandidate) bool {
	return cmp.Or(a.cost.compare(&b.cost), strings.Compare(a.node.Name, b.node.Name)) < 0
}

func (ev *Evaluator) newSimulation(rule Rule, r *placement.Request, scope placement.NodeScope) *simulation {
	sim := &simulation{
		evaluator: ev, placer: ev.placer, tx: ev.cache.BeginTx(), rule: rule,
		members: ev.placer.SortByLargestRequest(r.Pods),
	}
	// Placement ignores QueueOrderReservationKind reservations. In searchVictims, chargeReservedResources
	// instead counts those that block the members as used resources.
	sim.searchOptions = placement.SearchOptions{NodeScope: scope, Pool: r.Pool, IgnoresReservation: func(res *cache.Reservation) bool {
		return res.Kind == cache.QueueOrderReservationKind || rule.IgnoresReservation(res)
	}}
	sim.victimSelector, sim.nodeCandidates.Less = victimSelector{evaluator: ev, tx: sim.tx}, nodeCandidate.less
	return sim
}

func (sim *simulation) placeMember(p *cache.Pod) bool {
	return sim.placer.PlacePod(sim.tx, p, sim.searchOptions, &placement.AttemptFailure{})
}

// removeVictim removes v, and the gang members that are evicted with it, from their nodes. It does
// nothing if v was already removed with another member of its gang.
func (sim *simulation) removeVictim(v victim) {
	if v.pod.AssignedNode == nil {
		return
	}
	var evictedGang *cache.App
	members := listGangVictims(v.pod)
	if len(members) > 0 {
		evictedGang, v = v.pod.App, sim.evaluator.rankVictim(v.pod)
	}
	sim.victims = append(sim.victims, removedVictim{v, v.pod.AssignedNode, evictedGang})
	sim.tx.RemoveVictim(v.pod)
	for _, other := range members {
		sim.victims = append(sim.victims, removedVictim{sim.evaluator.rankVictim(other), other.AssignedNode, evictedGang})
		sim.tx.RemoveVictim(other)
	}
}

// placeMembers assigns members in order, removing victims where necessary. It returns the first
// member that it cannot assign, or nil.
func (sim *simulation) placeMembers(members []*cache.Pod) *cache.Pod {
	var lastEvaluated *cache.Pod
	for _, p := range members {
		if sim.placeMember(p) {
			continue
		}
		isNewPodSet := lastEvaluated == nil || !placement.HaveSameRequirements(lastEvaluated, p)
		if isNewPodSet {
			sim.collectNodeCandidates(p)
		}
		victimCount := len(sim.victims)
		isPlaced := sim.preemptOnBestNode(p)
		if !isPlaced && !isNewPodSet {
			// The candidates were collected for an earlier member. Topology spread may now allow
			// nodes that it rejected then.
			sim.collectNodeCandidates(p)
			isPlaced = sim.preemptOnBestNode(p)
		}
		if !isPlaced {
			sim.updateNextEvictableAt(p)
			return p
		}
		lastEvaluated = p
		// Disrupting a gang lowers the cost of its other members, which invalidates the
		// candidates' costs.
		if slices.ContainsFunc(sim.victims[victimCount:], func(v removedVictim) bool { return v.disruptsGang }) {
			lastEvaluated = nil
		}
	}
	return nil
}

// collectNodeCandidates finds the nodes on which evictions might let p fit, each with a lower
// bound on its cost. It leaves in sim.cursor those that an index provides.
func (sim *simulation) collectNodeCandidates(p *cache.Pod) {
	ev, scope := sim.evaluator, sim.searchOptions.NodeScope
	victims, localQueue, isClassified := ev.classifyVictims(sim.rule)
	var x *candidateIndex
	// The filters of a pod with DependsOnOtherPods must see all nodes in the same state.
	if isClassified && !ev.DisableIndexes && !p.Signature.DependsOnOtherPods && scope.Node == "" {
		x = ev.findIndex(indexKey{sim.placer.FindCandidateSet(p, scope), victims}, p.NodeResources)
	}
	if x == nil {
		sim.scanAllNodes(p)
		return
	}
	sim.nodeCandidates.Items, sim.cursor = sim.nodeCandidates.Items[:0], x.newCursor()
	if localQueue != nil {
		var nodes []*cache.Node
		nodes, sim.cursor.scannedNodes = ev.listVictimNodes(localQueue, x.key.nodes)
		sim.scanNodes(p, nodes)
	}
}

// scanAllNodes is collectNodeCandidates without an index.
func (sim *simulation) scanAllNodes(p *cache.Pod) {
	sim.cursor = candidateCursor{}
	sim.scanNodes(p, sim.placer.ListCandidateNodes(p, sim.searchOptions.NodeScope))
}

// scanNodes replaces sim.nodeCandidates with the candidates for p among nodes.
func (sim *simulation) scanNodes(p *cache.Pod, nodes []*cache.Node) {
	info := p.RequestInfo()
	info.IgnoresReservation = sim.searchOptions.IgnoresReservation
	sim.nodeCandidates.Items = slices.Grow(sim.nodeCandidates.Items[:0], len(nodes))
	cycle, filterFailure := sim.placer.PreFilter(p)
	if filterFailure != nil {
		return
	}
	for _, n := range nodes {
		if !sim.isNodeAvailable(p, &info, n) {
			continue
		}
		lowerBound, ok := sim.evaluator.computeCostLowerBound(n, sim.computeNodeDeficit(p, n))
		if ok && sim.mayPassFilters(p, cycle, n) {
			sim.nodeCandidates.Items = append(sim.nodeCandidates.Items, nodeCandidate{node: n, cost: lowerBound})
		}
	}
	sim.nodeCandidates.Init()
}

// updateNextEvictableAt lowers Evaluator.nextEvictableAt for the victims that the index of
// sim.cursor omits because of their minimum run time. Call it after no node was found for p.
func (sim *simulation) updateNextEvictableAt(p *cache.Pod) {
	if sim.cursor.index == nil {
		return
	}
	for e := range sim.cursor.index.expirations.IterateAscending() {
		if next := sim.evaluator.nextEvictableAt; !next.IsZero() && !e.expiresAt.Before(next) {
			return
		}
		// The estimate applies the exact rule, and calls isBelowMinRunTime for the allowed victims.
		sim.scanNodes(p, []*cache.Node{e.node})
		if !sim.nodeCandidates.IsEmpty() {
			sim.estimateNodeCost(p, e.node)
		}
	}
}

// isNodeAvailable reports whether the reservations of n and the quota of its pool allow p, whose
// RequestInfo is info.
func (sim *simulation) isNodeAvailable(p *cache.Pod, info *cache.RequestInfo, n *cache.Node) bool {
	isReserved := n.IsExclusivelyReservedAgainst(info) || n.HasReservationAgainst(info, cache.PriorityReservationKind)
	return !isReserved && sim.searchOptions.AllowsNodePool(p, n)
}

// mayPassFilters reports whether n passes the filters of cycle, or fails one that evictions could
// resolve. In the latter case it sets hadInterPodFailure.
func (sim *simulation) mayPassFilters(p *cache.Pod, cycle model.FilterCycle, n *cache.Node) bool {
	filterFailure := sim.placer.FilterNode(p, cycle, n)
	if filterFailure == nil {
		return true
	}
	isResolvable := filterFailure.Kind == model.InterPodFailure || contendsForDevices(p, n, filterFailure)
	sim.evaluator.hadInterPodFailure = sim.evaluator.hadInterPodFailure || isResolvable
	return isResolvable
}

// hasIndexedCandidateBefore reports whether the next candidate of sim.cursor precedes other.
func (sim *simulation) hasIndexedCandidateBefore(other nodeCandidate) bool {
	return !sim.cursor.frontier.IsEmpty() && sim.cursor.frontier.Peek().less(other)
}

// loadNextCandidate moves nodes from sim.cursor to sim.nodeCandidates, with a costEstimated cost,
// until the first of sim.nodeCandidates is the first of both. It reports whether there is one.
func (sim *simulation) loadNextCandidate(p *cache.Pod) bool {
	var cycle model.FilterCycle
	info := p.RequestInfo()
	info.IgnoresReservation = sim.searchOptions.IgnoresReservation
	for !sim.cursor.frontier.IsEmpty() && (sim.nodeCandidates.IsEmpty() || sim.hasIndexedCandidateBefore(sim.nodeCandidates.Peek())) {
		if cycle == nil {
			var filterFailure *model.FilterFailure
			cycle, filterFailure = sim.placer.PreFilter(p)
			if filterFailure != nil {
				return false
			}
		}
		n := sim.cursor.popCandidate().node
		if !sim.cursor.scannedNodes[n] && sim.isNodeAvailable(p, &info, n) && sim.mayPassFilters(p, cycle, n) {
			sim.estimateNodeCost(p, n)
		}
	}
	return !sim.nodeCandidates.IsEmpty()
}

// onePodDeficit is the deficit on a node that has enough resources. Another pod then conflicts
// with the preemptor's constraints, so at least one victim is required.
var onePodDeficit = resource.Amounts{{ID: resource.PodsID, Value: 1}}

// computeNodeDeficit returns the resources that victims must free on n for p. The result is valid
// until the next call.
func (sim *simulation) computeNodeDeficit(p *cache.Pod, n *cache.Node) resource.Amounts {
	sim.deficit = n.AppendDeficit(p.NodeResources, sim.deficit[:0])
	if len(sim.deficit) == 0 {
		return onePodDeficit
	}
	return sim.deficit
}

// estimateNodeCost adds n to sim.nodeCandidates with a costEstimated cost, if victims on n can
// cover the deficit of p.
func (sim *simulation) estimateNodeCost(p *cache.Pod, n *cache.Node) {
	if victims, ok := sim.victimSelector.selectMinimalVictims(n.Pods, sim.computeNodeDeficit(p, n)); ok {
		sim.nodeCandidates.Push(nodeCandidate{n, computeVictimCost(victims), costEstimated})
	}
}

// preemptOnBestNode assigns p to the lowest-cost candidate node on which the simulated evictions
// let p fit, and reports whether there is one. It leaves that node among the candidates for the
// next member.
func (sim *simulation) preemptOnBestNode(p *cache.Pod) bool {
	successCount, failureCount := 0, 0
	for failureCount < maxFailedSimulations && sim.loadNextCandidate(p) {
		candidate, savepoint, victimCount := sim.nodeCandidates.Pop(), sim.tx.Savepoint(), len(sim.victims)
		switch {
		case candidate.precision == costLowerBound:
			sim.estimateNodeCost(p, candidate.node)
		case !sim.searchOptions.AllowsNodePool(p, candidate.node): // earlier members have used up the quota of the node's pool
		case !sim.preemptOnNode(p, candidate.node, candidate.node.Pods):
			failureCount++
		default:
			successCount++
			simulated := nodeCandidate{candidate.node, sim.computeCost(victimCount), costSimulated}
			mayHaveBetterNode := sim.hasIndexedCandidateBefore(simulated) ||
				!sim.nodeCandidates.IsEmpty() && sim.nodeCandidates.Peek().less(simulated)
			if candidate.precision == costSimulated || successCount > maxNodeSimulations || !mayHaveBetterNode {
				sim.estimateNodeCost(p, candidate.node)
				return true
			}
			sim.nodeCandidates.Push(simulated)
		}
		sim.tx.RollbackToSavepoint(savepoint)
		sim.victims = sim.victims[:victimCount]
	}
	return false
}

// computeCost returns the cost of sim.victims[startIndex:].
func (sim *simulation) computeCost(startIndex int) victimCost {
	victims := make([]victim, 0, len(sim.victims)-startIndex)
	for _, v := range sim.victims[startIndex:] {
		victims = append(victims, v.victim)
	}
	return computeVictimCost(victims)
}

// preemptOnNode removes victims from n, trying those in candidates first, and assigns p to n. If
// it returns false, the caller must roll back.
func (sim *simulation) preemptOnNode(p *cache.Pod, n *cache.Node, candidates []*cache.Pod) bool {
	savepoint, victimCount := sim.tx.Savepoint(), len(sim.victims)
	victims, ok := sim.victimSelector.selectMinimalVictims(candidates, n.AppendDeficit(p.NodeResources, nil))
	if !ok {
		return false
	}
	for _, v := range victims {
		sim.removeVictim(v)
	}
	if sim.placer.AssignPodIfFiltersPass(sim.tx, p, n) {
		return true
	}
	if peer := sim.findRequiredPeer(p, n, sim.victims[victimCount:]); peer != nil {
		sim.tx.RollbackToSavepoint(savepoint)
		sim.victims = sim.victims[:victimCount]
		return sim.preemptOnNode(p, n, collections.RemoveItem(slices.Clone(candidates), peer))
	}
	// Another pod conflicts with the constraints of p. Remove all allowed victims, and then
	// reprieve those that do not conflict.
	sim.victimSelector.selectVictims(n.Pods, newFullNodeDeficit(p, n), victim.less)
	for _, v := range sim.victimSelector.victims {
		sim.removeVictim(v)
	}
	if sim.placer.RunFilters(p, n) == nil {
		return false
	}
	sim.reprieveVictims(victimCount, func([]removedVictim) bool {
		return n.HasFreeResources(p.NodeResources) && sim.placer.RunFilters(p, n) != nil
	})
	return sim.placer.AssignPodIfFiltersPass(sim.tx, p, n)
}

// findRequiredPeer returns a pod in victims that the pod affinity of p requires in order to accept
// n, or nil.
func (sim *simulation) findRequiredPeer(p *cache.Pod, n *cache.Node, victims []removedVictim) *cache.Pod {
	for _, v := range slices.Backward(victims) {
		if p.Signature.RequiresPeerPods && v.evictedGang == nil {
			savepoint := sim.tx.Savepoint()
			sim.tx.RestoreVictim(v.pod, v.originalNode)
			isRequired := sim.placer.RunFilters(p, n) != nil
			sim.tx.RollbackToSavepoint(savepoint)
			if isRequired {
				return v.pod
			}
		}
	}
	return nil
}

// computeQuotaExcess returns, for each resource of charge, the largest amount by which the
// RetainedUsage of one of the members' accounts exceeds its maximum. The members must be assigned.
func (sim *simulation) computeQuotaExcess(charge resource.Amounts) (excess resource.Amounts) {
	for _, required := range charge {
		maxExcess := int64(0)
		for _, acc := range sim.members[0].App.Accounts {
			if limit, hasLimit := acc.MaxResources.Lookup(required.ID); hasLimit {
				maxExcess = max(maxExcess, acc.RetainedUsage(required.ID)-limit)
			}
		}
		if maxExcess > 0 {
			excess = append(excess, resource.Amount{ID: required.ID, Value: maxExcess})
		}
	}
	return excess
}

// selectQuotaVictims removes victims on any node until the members are within every maximum, and
// reports whether it succeeded. It first considers only the lowest-cost pods of each queue, and
// then all pods.
func (sim *simulation) selectQuotaVictims() bool {
	if rule, ok := sim.rule.(*loanRule); ok {
		return sim.selectQuotaBorrowers(rule)
	}
	excess := sim.computeQuotaExcess(cache.SumCharges(sim.members))
	if len(excess) == 0 {
		return true
	}
	const totalExtraCount = 64
	queueCount := max(len(sim.evaluator.cache.ReclaimableQueues.Items), 1)
	for _, extraCount := range [...]int{totalExtraCount / queueCount, math.MaxInt} {
		if victims, ok := sim.victimSelector.selectMinimalVictims(sim.listQuotaCandidates(excess, extraCount), excess); ok {
			for _, v := range victims {
				sim.removeVictim(v)
			}
			return true
		}
	}
	return false
}

// listQuotaCandidates returns the lowest-cost pods of each victim queue: enough allowed victims to
// cover excess, plus extraCount more.
func (sim *simulation) listQuotaCandidates(excess resource.Amounts, extraCount int) (candidates []*cache.Pod) {
	for _, q := range sim.evaluator.listVictimQueues(sim.rule) {
		if rule, ok := sim.rule.(*guaranteeRule); ok && rule.getVictimScope(q).maxPriority == math.MinInt64 {
			continue
		}
		remaining, remainingExtra := slices.Clone(excess), extraCount
		for p := range q.EvictablePods.IterateAscending() {
			candidates = append(candidates, p)
			if !p.IsEvictable() || sim.evaluator.rankVictim(p).tier > p.HeapTier() || !sim.victimSelector.filter(p, excess) {
				continue
			}
			remaining = reduceDeficit(remaining, p.Charge)
			if len(remaining) == 0 {
				remainingExtra--
				if remainingExtra < 0 {
					break
				}
			}
		}
	}
	return candidates
}

// buildResult ends the simulation with the members assigned. It restores the victims to their
// nodes, since they use their resources until they have terminated.
func (sim *simulation) buildResult() *Result {
	result := &Result{Rule: sim.rule, Pods: sim.members, tx: sim.tx}
	for _, v := range sim.victims {
		result.Victims = append(result.Victims, v.pod)
		sim.tx.RestoreVictim(v.pod, v.originalNode)
	}
	return result
}
