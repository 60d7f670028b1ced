package constraints

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/helper"
	"k8s.io/utils/ptr"
)

// defaultSpreadConstraints is kube-scheduler's default for replicas without spread constraints.
var defaultSpreadConstraints = []corev1.TopologySpreadConstraint{
	{TopologyKey: corev1.LabelHostname, MaxSkew: 3, WhenUnsatisfiable: corev1.ScheduleAnyway},
	{TopologyKey: corev1.LabelTopologyZone, MaxSkew: 5, WhenUnsatisfiable: corev1.ScheduleAnyway},
}

// SetReplicaSpreading implements model.Constraints.
func (c *Checker) SetReplicaSpreading(enabled bool) { c.shouldSpreadReplicas = enabled }

// softSpread contains a pod's ScheduleAnyway topology spread constraints.
type softSpread struct {
	terms []spreadTerm
	// topologyKeys lists the labels that a node needs to score above zero. It is empty for
	// defaultSpreadConstraints.
	topologyKeys []string
}

type spreadTerm struct {
	*podCounts
	maxSkew int32
	// minCount is the lowest countPodsInDomain of any eligible node.
	minCount int
}

// unlabelledNodePodCount is the pod count of a node without the topology key. Such a node scores higher
// than a node in an empty domain.
const unlabelledNodePodCount = -1

func (t *spreadTerm) countPodsInDomain(node *corev1.Node) int {
	if domain, found := t.findDomain(node); found {
		return t.countByDomain[domain]
	}
	return unlabelledNodePodCount
}

func hasAllLabels(node *corev1.Node, keys []string) bool {
	return !slices.ContainsFunc(keys, func(key string) bool { _, found := node.Labels[key]; return !found })
}

func (p *filterCycle) computeSoftSpread(s softSpread) softSpread {
	pod, ownerUID := p.pod.object, ""
	constraints := pod.Spec.TopologySpreadConstraints
	if len(constraints) == 0 && p.shouldSpreadReplicas {
		ownerUID = findReplicaOwnerUID(pod)
		if ownerUID != "" {
			constraints = defaultSpreadConstraints
		}
	}
	for i := range constraints {
		if c := &constraints[i]; ownerUID == "" && c.WhenUnsatisfiable == corev1.ScheduleAnyway {
			s.topologyKeys = append(s.topologyKeys, c.TopologyKey)
		}
	}
	for i := range constraints {
		c := &constraints[i]
		if c.WhenUnsatisfiable != corev1.ScheduleAnyway {
			continue
		}
		d := newDigester()
		d.writeString('S', pod.Namespace)
		d.writeString('r', ownerUID)
		d.writeDigest(p.pod.features.nodeOnlyHash) // selectors and tolerations decide which nodes count
		d.writeMessage('c', c)
		d.writeLabels(pod.Labels, func(key string) bool { return slices.Contains(c.MatchLabelKeys, key) })
		for _, key := range s.topologyKeys {
			d.writeString('t', key)
		}
		counts := p.getOrCreatePodCounts(d.finishDigest(), func() *domainCounter {
			return p.newSpreadCounter(pod, c, ownerUID, slices.Clone(s.topologyKeys))
		})
		if counts == nil {
			return softSpread{} // an invalid preference must not keep the pod pending
		}
		term := spreadTerm{podCounts: counts, maxSkew: c.MaxSkew, minCount: unlabelledNodePodCount}
		switch domains := p.computeDomainSet(counts.topology, s.topologyKeys); {
		case domains.hasUnlabelledNode:
		case len(domains.domains) == 0:
			return softSpread{} // all nodes score zero
		default:
			term.minCount = counts.findMinCount(domains)
		}
		s.terms = append(s.terms, term)
	}
	return s
}

// newSpreadCounter returns a counter of the replicas of ownerUID or, if ownerUID is empty, of the
// pods that constraint selects. It returns nil if the selector is invalid.
func (c *Checker) newSpreadCounter(
	pod *corev1.Pod, constraint *corev1.TopologySpreadConstraint, ownerUID string, keys []string,
) *domainCounter {
	counter := &domainCounter{labelKey: constraint.TopologyKey, isPerNode: constraint.TopologyKey == corev1.LabelHostname}
	selects := func(other *corev1.Pod) bool { return findReplicaOwnerUID(other) == ownerUID }
	counter.requiredLabels = []requiredLabel{{key: replicaOwnerKey, value: ownerUID}}
	if ownerUID == "" {
		selector, err := metav1.LabelSelectorAsSelector(constraint.LabelSelector)
		if err != nil {
			return nil
		}
		matchLabels := labels.Set{}
		for _, key := range constraint.MatchLabelKeys {
			if value, ok := pod.Labels[key]; ok {
				matchLabels[key] = value
			}
		}
		matchLabelsSelector := matchLabels.AsSelectorPreValidated()
		selects = func(other *corev1.Pod) bool {
			return selector.Matches(labels.Set(other.Labels)) && matchLabelsSelector.Matches(labels.Set(other.Labels))
		}
		counter.requiredLabels = listRequiredLabels(constraint.LabelSelector)
		if selector.Empty() && len(matchLabels) == 0 {
			counter.requiredLabels = nil // the plugin counts no pod for an empty selector
		}
	}
	namespace, tolerations, affinity := pod.Namespace, pod.Spec.Tolerations, nodeaffinity.GetRequiredNodeAffinity(pod)
	counter.matchesPod = func(other *corev1.Pod) bool {
		return other.Namespace == namespace && !isTerminating(other) && selects(other)
	}

	const honor, ignore = corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore
	honorsAffinity := ptr.Deref(constraint.NodeAffinityPolicy, honor) == honor
	honorsTaints := ptr.Deref(constraint.NodeTaintsPolicy, ignore) == honor
	counter.includesNode = func(node *corev1.Node) bool {
		if honorsAffinity {
			if matches, _ := affinity.Match(node); !matches {
				return false
			}
		}
		if honorsTaints {
			_, found := corev1helpers.FindMatchingUntoleratedTaint(
				c.snapshotSync.log, node.Spec.Taints, tolerations, helper.DoNotScheduleTaintsFilterFunc(), true,
			)
			if found {
				return false
			}
		}
		return hasAllLabels(node, keys)
	}
	return counter
}

func (s *softSpread) hasMaxScore(node *corev1.Node) bool {
	return hasAllLabels(node, s.topologyKeys) &&
		!slices.ContainsFunc(s.terms, func(t spreadTerm) bool { return t.countPodsInDomain(node) > t.minCount })
}

// scoreNodes writes normalized scores for nodes, as the PodTopologySpread plugin does.
func (s *softSpread) scoreNodes(nodes []fwk.NodeInfo, scores fwk.NodeScoreList) {
	var ranked []int
	for i, node := range nodes {
		scores[i].Score = 0
		if hasAllLabels(node.Node(), s.topologyKeys) {
			ranked = append(ranked, i)
		}
	}
	costs := make([]float64, len(nodes))
	for _, t := range s.terms {
		// The weight of each pod increases with the number of domains.
		domainCount := len(ranked)
		if !t.isPerNode {
			domains := sets.New[string]()
			for _, i := range ranked {
				domains.Insert(nodes[i].Node().Labels[t.labelKey])
			}
			domainCount = len(domains)
		}
		weight := math.Log(float64(domainCount + 2))
		for _, i := range ranked {
			if podCount := t.countPodsInDomain(nodes[i].Node()); podCount != unlabelledNodePodCount {
				costs[i] += float64(podCount)*weight + float64(t.maxSkew-1)
			}
		}
	}
	minValue, maxValue := int64(math.MaxInt64), int64(0)
	for _, i := range ranked {
		scores[i].Score = int64(math.Round(costs[i]))
		minValue, maxValue = min(minValue, scores[i].Score), max(maxValue, scores[i].Score)
	}
	for _, i := range ranked {
		if maxValue == 0 {
			scores[i].Score = fwk.MaxScore
		} else {
			scores[i].Score = fwk.MaxScore * (maxValue + minValue - scores[i].Score) / maxValue
		}
	}
}
