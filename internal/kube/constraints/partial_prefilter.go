package constraints

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// The PreFilter methods of PodTopologySpread and InterPodAffinity visit every pod and node in
// their input. A partial PreFilter passes only the pods and nodes that can be counted, so that the
// cost of a cachedPreFilter depends on the size of the application, not of the cluster.

// Size limits of labelIndex and interPodState.domainNodes, which are filled on demand and cleared
// when full.
const (
	maxLabelKeys  = 32
	maxDomainSets = 64
)

// labelIndex indexes assigned pods by label key and value, for the keys queried so far.
type labelIndex map[string]setIndex[string, *podState]

func (x labelIndex) updatePod(p *podState, kind updateKind) {
	for key := range x {
		x.updatePodForKey(key, p, kind)
	}
}

func (x labelIndex) updatePodForKey(key string, p *podState, kind updateKind) {
	value, ok := p.object.Labels[key]
	if key == replicaOwnerKey {
		value = findReplicaOwnerUID(p.object)
		ok = value != ""
	}
	if ok {
		x[key].updateMember(value, p, kind)
	}
}

func (c *Checker) findPodsByLabel(key, value string) sets.Set[*podState] {
	x := c.interPodState.labelIndex
	if x[key] == nil {
		if len(x) == maxLabelKeys {
			clear(x)
		}
		x[key] = setIndex[string, *podState]{}
		for _, p := range c.pods {
			if p.nodeName != "" {
				x.updatePodForKey(key, p, updateAdded)
			}
		}
	}
	return x[key][value]
}

// runPartialPreFilter runs the PreFilter of an inter-pod filter for p. podCount and nodeCount are
// the numbers of pods and nodes that it visited.
func (c *Checker) runPartialPreFilter(
	plugin filter, p *podState, requiredLabels []requiredLabel,
) (prepared []preparedFilter, podCount, nodeCount int, failure *model.FilterFailure) {
	filters, state := []filter{plugin}, framework.NewCycleState()
	relevant, isSmallSubset := c.findRelevantPods(plugin, p.object, requiredLabels)
	if !isSmallSubset {
		c.snapshotSync.updateSnapshot()
		nodes, _ := c.snapshotSync.snapshot.List() // never fails
		prepared, failure = c.runPreFilters(filters, state, p.object, nodes)
		return prepared, len(c.pods), len(nodes), failure
	}

	// InterPodAffinity reads the snapshot in addition to its nodes argument.
	fullSnapshot := *c.snapshotSync.snapshot
	defer func() { *c.snapshotSync.snapshot = fullSnapshot }()
	*c.snapshotSync.snapshot = *c.buildPartialSnapshot(relevant)
	nodes, _ := c.snapshotSync.snapshot.List()
	if plugin == c.plugins.spreadFilter {
		nodes = slices.Concat(nodes, c.listDomainNodes(p)) // empty domains also affect the skew
	}
	prepared, failure = c.runPreFilters(filters, state, p.object, nodes)
	return prepared, len(relevant), len(nodes), failure
}

// findRelevantPods returns a superset of the assigned pods that plugin would count for object.
// isSmallSubset is false if the set would be too large to save work.
func (c *Checker) findRelevantPods(
	plugin filter, object *corev1.Pod, requiredLabels []requiredLabel,
) (relevant sets.Set[*podState], isSmallSubset bool) {
	var groups []sets.Set[*podState]
	if plugin == c.plugins.affinityFilter {
		groups = c.interPodState.antiAffinityIndex.findCandidatePods(object)
	}
	for _, label := range requiredLabels {
		if label.key == "" || label.matchesAnyValue {
			return nil, false
		}
		groups = append(groups, c.findPodsByLabel(label.key, label.value))
	}
	relevant = sets.New[*podState]()
	for _, group := range groups {
		if len(relevant)+len(group) > 16+len(c.pods)/8 {
			return nil, false
		}
		for p := range group {
			relevant.Insert(p)
		}
	}
	return relevant, true
}

// buildPartialSnapshot returns a snapshot that contains only pods and their nodes.
func (c *Checker) buildPartialSnapshot(pods sets.Set[*podState]) *cache.Snapshot {
	nodes := sets.New[*corev1.Node]()
	for p := range pods {
		if n := c.nodes[p.nodeName]; n != nil {
			nodes.Insert(n.infoWithoutPods.Node())
		}
	}
	snapshot := cache.NewSnapshot(nil, nodes.UnsortedList())
	for p := range pods {
		if c.nodes[p.nodeName] != nil {
			c.snapshotSync.logCacheError(snapshot.AssumePod(p.getOrCreatePodInfo()))
		}
	}
	return snapshot
}

// listDomainNodes returns one node, without its pods, from each group of nodes that are equivalent
// for p's spread constraints: those with the same domains and the same node-only filter results.
func (c *Checker) listDomainNodes(p *podState) []fwk.NodeInfo {
	var keys []string
	d := newDigester()
	d.writeDigest(p.features.nodeOnlyHash)
	for _, constraint := range listRequiredSpreadConstraints(p.object) {
		keys = append(keys, constraint.TopologyKey)
		d.writeString('k', constraint.TopologyKey)
	}
	id := d.finishDigest()
	if cached, ok := c.interPodState.domainNodes[id]; ok {
		return cached
	}

	var domains []fwk.NodeInfo
	seen, prepared := sets.New[model.Digest](), c.getOrCreateNodeFilterState(p.object, p.features.nodeOnlyHash).filters
	for _, n := range c.nodes {
		d := newDigester()
		d.writeLabels(n.infoWithoutPods.Node().Labels, func(key string) bool { return slices.Contains(keys, key) })
		for _, s := range prepared {
			d.writeHeader('?', int(s.Filter(c.ctx, s.cycleState, p.object, n.infoWithoutPods).Code()))
		}
		if nodeHash := d.finishDigest(); !seen.Has(nodeHash) {
			seen.Insert(nodeHash)
			domains = append(domains, n.infoWithoutPods)
		}
	}
	if len(c.interPodState.domainNodes) == maxDomainSets {
		clear(c.interPodState.domainNodes)
	}
	c.interPodState.domainNodes[id] = domains
	return domains
}

func listRequiredSpreadConstraints(pod *corev1.Pod) []corev1.TopologySpreadConstraint {
	return filterSlice(pod.Spec.TopologySpreadConstraints, func(c *corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.DoNotSchedule
	})
}
