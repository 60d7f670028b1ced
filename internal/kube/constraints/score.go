package constraints

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// defaultScoreWeight is kube-scheduler's score weight for topology spread, pod affinity and
// devices.
const defaultScoreWeight = 2

// podPreferences contains a pod's soft constraints, each with the best value that any eligible node
// achieves. computePreferences fills it on first use.
type podPreferences struct {
	isComputed   bool
	nodeAffinity *nodePreference // nil without preferred node affinity
	softSpread   softSpread
	scoreTerms   []scoreTerm
}

// scoreTerm is a preferred pod affinity term of the incoming pod or of assigned pods. Each counted
// pod adds weight to the score of the nodes in its domain.
type scoreTerm struct {
	*podCounts
	weight   int64
	maxScore int64
}

func (term *scoreTerm) scoreNode(node *corev1.Node) int64 {
	if domain, found := term.findDomain(node); found {
		return term.weight * int64(term.countByDomain[domain])
	}
	return 0
}

func (p *filterCycle) computePreferences() *podPreferences {
	s, pod := &p.preferences, p.pod.object
	if s.isComputed {
		return s
	}
	p.syncNamespaceVersion()
	s.isComputed, s.nodeAffinity, s.softSpread = true, p.computeNodePreference(), p.computeSoftSpread(s.softSpread)
	affinity, antiAffinity := listPreferredTerms(pod.Spec.Affinity)
	s.scoreTerms = p.appendIncomingPodTerms(s.scoreTerms, pod, affinity, 1)
	s.scoreTerms = p.appendIncomingPodTerms(s.scoreTerms, pod, antiAffinity, -1)
	s.scoreTerms = p.appendExistingPodTerms(s.scoreTerms, pod)
	s.scoreTerms = slices.DeleteFunc(s.scoreTerms, func(term scoreTerm) bool { return len(term.countByDomain) == 0 })
	for i := range s.scoreTerms {
		term := &s.scoreTerms[i]
		if domains := p.computeDomainSet(term.topology, nil); term.weight > 0 {
			term.maxScore = term.weight * int64(term.findMaxCount(domains))
		} else if !domains.hasUnlabelledNode {
			term.maxScore = term.weight * int64(term.findMinCount(domains))
		}
	}
	return s
}

// HasMaxScore implements model.FilterCycle. It returns true if the node has the best achievable
// score for each preference separately. If preferences conflict, no node does, and SelectBestNode
// compares their weighted sums.
func (p *filterCycle) HasMaxScore(name string) bool {
	n := p.nodes[name]
	if n == nil {
		return false
	}
	if p.hasDeviceAlternatives() && p.scoreAlternatives(n.infoWithoutPods) < p.deviceSearch.maxScore {
		return false
	}
	node, s := n.infoWithoutPods.Node(), p.computePreferences()
	if taints := p.countSoftTaints(node); taints > 0 && taints > p.findMinSoftTaints() {
		return false
	}
	hasMaxAffinityScore := s.nodeAffinity == nil || s.nodeAffinity.terms.Score(node) >= s.nodeAffinity.maxScore
	return hasMaxAffinityScore && s.softSpread.hasMaxScore(node) &&
		!slices.ContainsFunc(s.scoreTerms, func(term scoreTerm) bool { return term.scoreNode(node) < term.maxScore })
}

// countSoftTaints counts the PreferNoSchedule taints that the pod does not tolerate.
func (p *filterCycle) countSoftTaints(node *corev1.Node) (count int) {
	for i := range node.Spec.Taints {
		taint := &node.Spec.Taints[i]
		if taint.Effect == corev1.TaintEffectPreferNoSchedule &&
			!corev1helpers.TolerationsTolerateTaint(p.snapshotSync.log, p.pod.object.Spec.Tolerations, taint, true) {
			count++
		}
	}
	return count
}

// SelectBestNode implements model.FilterCycle.
func (p *filterCycle) SelectBestNode(names []string) int {
	if len(names) < 2 {
		return 0
	}
	nodes := make([]fwk.NodeInfo, len(names))
	for i, name := range names {
		nodes[i] = p.nodes[name].infoWithoutPods
	}
	totals, scores := make([]int64, len(nodes)), make(fwk.NodeScoreList, len(nodes))
	add := func(weight int64) {
		for i := range scores {
			totals[i] += scores[i].Score * weight
		}
	}
	state, pod := framework.NewCycleState(), p.pod.object
	for _, s := range p.plugins.scorers {
		// Ignore an invalid preference, so that it does not keep the pod pending.
		if !s.PreScore(p.ctx, state, pod, nodes).IsSuccess() {
			continue
		}
		for i, node := range nodes {
			scores[i].Score, _ = s.Score(p.ctx, state, pod, node) // fails only without PreScore
		}
		s.ScoreExtensions().NormalizeScore(p.ctx, state, pod, scores)
		add(s.weight)
	}
	if p.hasDeviceAlternatives() {
		for i, node := range nodes {
			scores[i].Score = p.scoreAlternatives(node)
		}
		p.plugins.deviceAllocator.NormalizeScore(p.ctx, state, pod, scores)
		add(defaultScoreWeight)
	}
	s := p.computePreferences()
	if len(s.softSpread.terms) > 0 {
		s.softSpread.scoreNodes(nodes, scores)
		add(defaultScoreWeight)
	}
	if len(s.scoreTerms) > 0 {
		scoreAffinityTerms(s.scoreTerms, nodes, scores)
		add(defaultScoreWeight)
	}
	return slices.Index(totals, slices.Max(totals))
}

// scoreAffinityTerms writes normalized scores for nodes, as the InterPodAffinity plugin does.
func scoreAffinityTerms(scoreTerms []scoreTerm, nodes []fwk.NodeInfo, scores fwk.NodeScoreList) {
	minValue, maxValue := int64(math.MaxInt64), int64(math.MinInt64)
	for i, node := range nodes {
		var sum int64
		for j := range scoreTerms {
			sum += scoreTerms[j].scoreNode(node.Node())
		}
		scores[i].Score, minValue, maxValue = sum, min(minValue, sum), max(maxValue, sum)
	}
	for i := range scores {
		fraction := float64(scores[i].Score-minValue) / float64(max(maxValue-minValue, 1))
		scores[i].Score = int64(float64(fwk.MaxScore) * fraction)
	}
}
