package constraints

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// The score plugins for topology spread and pod affinity recount the cluster's pods for every
// incoming pod. Here, equivalent pods share counts that are updated incrementally.

// maxDomainCounters bounds domainCounterCache. The cost of rebuilding an evicted counter is
// proportional to its number of pods.
const maxDomainCounters = 2048

// topology maps a node to its topology domain.
type topology struct {
	labelKey string
	// isPerNode makes each node that has key its own domain, as PodTopologySpread does for the
	// hostname label.
	isPerNode bool
}

func (t topology) findDomain(node *corev1.Node) (domain string, found bool) {
	domain, found = node.Labels[t.labelKey]
	if t.isPerNode {
		return node.Name, found
	}
	return domain, found
}

// podCounts counts pods by node and by domain. Neither map stores a zero count.
type podCounts struct {
	topology
	// includesNode selects the nodes whose pods are counted. If it is nil, all nodes with the
	// topology key are included.
	includesNode  func(*corev1.Node) bool
	countByNode   map[string]int
	countByDomain map[string]int
	// nodeGeneration is the Checker.nodeGeneration for which countByDomain is valid.
	nodeGeneration uint64
}

func addToCount(counts map[string]int, key string, delta int) {
	counts[key] += delta
	if counts[key] == 0 {
		delete(counts, key)
	}
}

func (counter *podCounts) updateNodeCount(c *Checker, node string, kind updateKind) {
	addToCount(counter.countByNode, node, int(kind))
	if counter.nodeGeneration == c.nodeGeneration {
		counter.addToDomain(c.nodes[node], int(kind))
	}
}

func (counter *podCounts) addToDomain(n *nodeState, podCount int) {
	if n == nil {
		return
	}
	object := n.infoWithoutPods.Node()
	domain, isIncluded := counter.findDomain(object)
	if counter.includesNode != nil {
		isIncluded = counter.includesNode(object)
	}
	if isIncluded {
		addToCount(counter.countByDomain, domain, podCount)
	}
}

// refreshDomainCounts recomputes countByDomain if a node has changed.
func (counter *podCounts) refreshDomainCounts(c *Checker) {
	if counter.nodeGeneration == c.nodeGeneration {
		return
	}
	counter.nodeGeneration, counter.countByDomain = c.nodeGeneration, make(map[string]int)
	for name, podCount := range counter.countByNode {
		counter.addToDomain(c.nodes[name], podCount)
	}
}

// findMinCount returns the lowest pod count among domains.
func (counter *podCounts) findMinCount(domains *domainSet) int {
	if len(counter.countByDomain) < len(domains.domains) {
		return 0
	}
	minCount := math.MaxInt
	for domain := range domains.domains {
		minCount = min(minCount, counter.countByDomain[domain])
		if minCount == 0 {
			break
		}
	}
	return minCount
}

// findMaxCount returns the highest pod count among domains.
func (counter *podCounts) findMaxCount(domains *domainSet) (maxValue int) {
	for domain, podCount := range counter.countByDomain {
		if podCount > maxValue && domains.domains.Has(domain) {
			maxValue = podCount
		}
	}
	return maxValue
}

// domainCounter counts the assigned pods that match one term of a pending pod.
type domainCounter struct {
	podCounts
	id             model.Digest
	requiredLabels []requiredLabel
	matchesPod     func(*corev1.Pod) bool
	// These fields work as in cachedPreFilter.
	updatesSinceLastUse, maxUpdatesSinceLastUse int
	lastUpdateID                                uint64
}

// domainCounterCache stores the domain counters and applies each pod update to those that it can
// affect.
type domainCounterCache struct {
	countersByID            map[model.Digest]*domainCounter
	countersByRequiredLabel setIndex[requiredLabel, *domainCounter]
	updateCount             uint64
}

func newDomainCounterCache() domainCounterCache {
	return domainCounterCache{
		countersByID:            map[model.Digest]*domainCounter{},
		countersByRequiredLabel: setIndex[requiredLabel, *domainCounter]{},
	}
}

// getOrCreatePodCounts returns the counts cached under id, calling newCounter if there are none.
// It returns nil if newCounter does.
func (c *Checker) getOrCreatePodCounts(id model.Digest, newCounter func() *domainCounter) *podCounts {
	s := &c.interPodState.domainCounters
	counter := s.countersByID[id]
	if counter == nil {
		counter = newCounter()
		if counter == nil {
			return nil
		}
		for _, other := range s.countersByID { // evict arbitrary entries
			if len(s.countersByID) < maxDomainCounters {
				break
			}
			s.removeCounter(other)
		}
		counter.id, counter.countByNode, s.countersByID[id] = id, map[string]int{}, counter
		for _, label := range counter.requiredLabels {
			s.countersByRequiredLabel.updateMember(label, counter, updateAdded)
		}
		counter.maxUpdatesSinceLastUse = baseMaxUpdatesSinceLastUse + c.populateDomainCounter(counter)
	}
	counter.updatesSinceLastUse = 0
	counter.refreshDomainCounts(c)
	return &counter.podCounts
}

// populateDomainCounter computes the initial counts and returns the number of pods visited.
func (c *Checker) populateDomainCounter(counter *domainCounter) (visitedCount int) {
	countPod := func(p *podState) {
		visitedCount++
		if p.nodeName != "" && counter.matchesPod(p.object) {
			counter.countByNode[p.nodeName]++
		}
	}
	if len(counter.requiredLabels) == 1 && (counter.requiredLabels[0].key == "" || counter.requiredLabels[0].matchesAnyValue) {
		for _, p := range c.pods {
			countPod(p)
		}
		return visitedCount
	}
	for _, label := range counter.requiredLabels {
		for p := range c.findPodsByLabel(label.key, label.value) {
			countPod(p)
		}
	}
	return visitedCount
}

func (s *domainCounterCache) removeCounter(counter *domainCounter) {
	delete(s.countersByID, counter.id)
	for _, label := range counter.requiredLabels {
		s.countersByRequiredLabel.updateMember(label, counter, updateRemoved)
	}
}

func (s *domainCounterCache) updatePod(c *Checker, p *podState, kind updateKind) {
	if len(s.countersByID) == 0 {
		return
	}
	s.updateCount++
	updateCounters := func(label requiredLabel) {
		for counter := range s.countersByRequiredLabel[label] {
			if counter.lastUpdateID == s.updateCount {
				continue
			}
			counter.lastUpdateID = s.updateCount
			counter.updatesSinceLastUse++
			if counter.updatesSinceLastUse > counter.maxUpdatesSinceLastUse {
				s.removeCounter(counter)
			} else if counter.matchesPod(p.object) {
				counter.updateNodeCount(c, p.nodeName, kind)
			}
		}
	}
	for label := range iterateLabels(p.object) {
		updateCounters(label)
	}
	if ownerUID := findReplicaOwnerUID(p.object); ownerUID != "" {
		updateCounters(requiredLabel{key: replicaOwnerKey, value: ownerUID})
	}
}

// replicaOwnerKey is the index key for the result of findReplicaOwnerUID. It is not a valid label
// key, so it cannot collide with one.
const replicaOwnerKey = " replica of"

// findReplicaOwnerUID returns the UID of pod's controller if kube-scheduler spreads the pods of
// that kind by default, and "" otherwise. kube-scheduler uses the controller's selector instead,
// which matches the same pods unless two selectors overlap.
func findReplicaOwnerUID(pod *corev1.Pod) string {
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	case owner == nil:
	case owner.APIVersion == "apps/v1" && (owner.Kind == "ReplicaSet" || owner.Kind == "StatefulSet"),
		owner.APIVersion == "v1" && owner.Kind == "ReplicationController":
		return string(owner.UID)
	}
	return ""
}
