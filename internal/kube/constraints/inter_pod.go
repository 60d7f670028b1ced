package constraints

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// interPodState contains the indexes and caches for topology spread and pod affinity. With them,
// unaffected pods skip both plugins, equivalent pods share a cachedPreFilter, and a new
// cachedPreFilter visits only the pods that can be counted.
type interPodState struct {
	antiAffinityIndex antiAffinityIndex
	labelIndex        labelIndex
	preFilters        preFilterCache
	domainNodes       map[model.Digest][]fwk.NodeInfo // see listDomainNodes
	domainCounters    domainCounterCache
	existingTerms     existingTermIndex
	namespaceVersion  uint64 // the objectWatcher.namespaceVersion for which the caches are valid
	// selectorPatterns and antiAffinityPatterns convert selectors to event keys.
	selectorPatterns, antiAffinityPatterns selectorPatternSet
	// spreadLabels contains the labels that required spread constraints have selected since a pod
	// with one of those labels last began terminating.
	spreadLabels sets.Set[requiredLabel]
}

// updateKind is the change to a count when an element is added or removed.
type updateKind int

const (
	updateAdded   updateKind = 1
	updateRemoved updateKind = -1
)

func newInterPodState() interPodState {
	return interPodState{
		antiAffinityIndex:    newAntiAffinityIndex(),
		labelIndex:           labelIndex{},
		preFilters:           newPreFilterCache(),
		domainNodes:          map[model.Digest][]fwk.NodeInfo{},
		domainCounters:       newDomainCounterCache(),
		existingTerms:        newExistingTermIndex(),
		selectorPatterns:     selectorPatternSet{eventKeyKind: selectorKind},
		antiAffinityPatterns: selectorPatternSet{eventKeyKind: antiAffinityKind},
		spreadLabels:         sets.New[requiredLabel](),
	}
}

// clearCaches clears preFilters and domainNodes, which depend on nodes and namespaces.
func (s *interPodState) clearCaches() {
	if len(s.preFilters.entriesByKey) > 0 {
		s.preFilters = newPreFilterCache()
	}
	clear(s.domainNodes)
}

// updateInterPodState records that p was added to its node or is about to be removed from it.
func (c *Checker) updateInterPodState(p *podState, kind updateKind) {
	s := &c.interPodState
	s.antiAffinityIndex.updatePod(p, kind)
	s.labelIndex.updatePod(p, kind)
	s.domainCounters.updatePod(c, p, kind)
	s.existingTerms.updatePod(c, p, kind)
	if len(s.preFilters.entriesByKey) == 0 {
		return
	}
	if n := c.nodes[p.nodeName]; n != nil {
		s.preFilters.updatePod(c.ctx, p, n.infoWithoutPods, kind)
	}
}

// syncNamespaceVersion clears the caches that depend on namespace labels, if those have changed.
func (c *Checker) syncNamespaceVersion() {
	if version := c.watcher.namespaceVersion.Load(); version != c.interPodState.namespaceVersion {
		c.interPodState.namespaceVersion, c.interPodState.domainCounters = version, newDomainCounterCache()
		c.interPodState.clearCaches()
	}
}

// maxSpreadLabels bounds interPodState.spreadLabels. Above it, the set is replaced by the zero
// requiredLabel, which matches every pod.
const maxSpreadLabels = 4096

func (s *interPodState) addSpreadLabels(labels []requiredLabel) {
	if s.spreadLabels.Insert(labels...).Len() > maxSpreadLabels {
		s.spreadLabels = sets.New(requiredLabel{})
	}
}

// invalidateSpreadLabels reports whether a filter failure may depend on counting pod, which has
// begun terminating. Only topology spread excludes terminating pods.
func (s *interPodState) invalidateSpreadLabels(pod *corev1.Pod) bool {
	for label := range iterateLabels(pod) {
		if s.spreadLabels.Has(label) {
			clear(s.spreadLabels) // all rejected pods will be retried
			return true
		}
	}
	return false
}

// prepareInterPodFilters appends the topology spread and pod affinity filters that apply to p.
func (c *Checker) prepareInterPodFilters(prepared []preparedFilter, p *podState) ([]preparedFilter, *model.FilterFailure) {
	pod, features := p.object, p.features
	hasAffinity := features.hasAffinity || features.hasAntiAffinity || c.interPodState.antiAffinityIndex.findCandidatePods(pod) != nil
	if !hasAffinity && !features.hasSpread {
		return prepared, nil
	}
	c.watcher.interPodNotifier.isEnabled.Store(true)
	c.syncNamespaceVersion()

	var failure *model.FilterFailure
	if features.hasSpread {
		c.interPodState.addSpreadLabels(c.listSelectorLabels(c.plugins.spreadFilter, pod))
		key := computeSpreadKey(pod, features.nodeOnlyHash)
		prepared, failure = c.appendCachedFilter(prepared, c.plugins.spreadFilter, p, key)
		if failure != nil {
			return prepared, failure
		}
	}
	if !hasAffinity {
		return prepared, nil
	}
	key := c.interPodState.antiAffinityIndex.computeAffinityKey(pod)
	// Labels that were irrelevant when the entry was created may be relevant now.
	if entry := c.interPodState.preFilters.entriesByKey[key]; entry != nil && c.interPodState.antiAffinityIndex.computeAffinityKey(entry.pod) != key {
		c.interPodState.preFilters.removeEntry(entry)
	}
	return c.appendCachedFilter(prepared, c.plugins.affinityFilter, p, key)
}

// appendCachedFilter appends plugin's filter with the state cached under key, which it computes if
// necessary.
func (c *Checker) appendCachedFilter(
	prepared []preparedFilter, plugin filter, p *podState, key model.Digest,
) ([]preparedFilter, *model.FilterFailure) {
	if entry := c.interPodState.preFilters.entriesByKey[key]; entry != nil {
		return append(prepared, entry.acquireFilter()), nil
	}
	entry := &cachedPreFilter{cacheKey: key, pod: p.object, requiredLabels: c.listSelectorLabels(plugin, p.object)}
	found, podCount, nodeCount, failure := c.runPartialPreFilter(plugin, p, entry.requiredLabels)
	if len(found) == 0 {
		return prepared, failure // a plugin that returned Skip has no state to cache
	}
	entry.preparedFilter = found[0]
	entry.maxUpdatesSinceLastUse = baseMaxUpdatesSinceLastUse + podCount + nodeCount
	entry.sizeInDomains = minPreFilterSize + nodeCount
	prepared = append(prepared, entry.preparedFilter)
	if plugin == c.plugins.spreadFilter {
		entry.skewTracker = newSkewTracker(entry.pod, entry.cycleState)
		if entry.skewTracker == nil {
			return prepared, nil
		}
	}
	c.interPodState.preFilters.addEntry(entry)
	return prepared, nil
}

// listSelectorLabels returns the labels required by pod's own selectors for the inter-pod filter
// plugin.
func (c *Checker) listSelectorLabels(plugin filter, pod *corev1.Pod) (required []requiredLabel) {
	addSelector := func(selector *metav1.LabelSelector) { required = append(required, listRequiredLabels(selector)...) }
	if plugin == c.plugins.spreadFilter {
		for _, constraint := range listRequiredSpreadConstraints(pod) {
			addSelector(constraint.LabelSelector)
		}
		return required
	}
	for _, term := range slices.Concat(fwk.GetPodAffinityTerms(pod.Spec.Affinity), fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)) {
		addSelector(term.LabelSelector)
	}
	return required
}

// computeSpreadKey returns a key that is equal for pods with the same PodTopologySpread PreFilter
// state.
func computeSpreadKey(pod *corev1.Pod, nodeOnlyHash model.Digest) model.Digest {
	constraints := pod.Spec.TopologySpreadConstraints
	d := newDigester()
	d.writeString('S', pod.Namespace)
	d.writeDigest(nodeOnlyHash) // selectors and tolerations decide which nodes count
	d.writeMessages('s', constraints)
	d.writeLabels(pod.Labels, func(key string) bool {
		return slices.ContainsFunc(constraints, func(c corev1.TopologySpreadConstraint) bool {
			return slices.Contains(c.MatchLabelKeys, key)
		})
	})
	return d.finishDigest()
}

// computeAffinityKey returns a key that is equal for pods with the same InterPodAffinity PreFilter
// state, until an assigned pod's anti-affinity uses a new label key. It omits labels that no
// selector uses, since many controllers give each pod a unique index label.
func (r *antiAffinityIndex) computeAffinityKey(pod *corev1.Pod) model.Digest {
	affinityTerms, antiAffinityTerms := fwk.GetPodAffinityTerms(pod.Spec.Affinity), fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)
	d := newDigester()
	d.writeString('A', pod.Namespace)
	d.writeMessages('+', affinityTerms)
	d.writeMessages('-', antiAffinityTerms)
	d.writeLabels(pod.Labels, func(key string) bool {
		return r.keyCounts[key] > 0 || termsUseLabelKey(affinityTerms, key) || termsUseLabelKey(antiAffinityTerms, key)
	})
	return d.finishDigest()
}
