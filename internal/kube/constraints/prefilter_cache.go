package constraints

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// The size of a cachedPreFilter is measured in domains, of about 50 bytes each.
const (
	minPreFilterSize           = 100
	maxPreFilterCacheSize      = 500_000 // sum over all entries
	baseMaxUpdatesSinceLastUse = 64
)

// cachedPreFilter is an inter-pod filter's PreFilter state, shared by equivalent pods and updated
// through the plugin's AddPod and RemovePod.
type cachedPreFilter struct {
	preparedFilter
	cacheKey       model.Digest
	pod            *corev1.Pod
	requiredLabels []requiredLabel
	skewTracker    *skewTracker // nil unless the plugin is PodTopologySpread
	sizeInDomains  int
	// updatesSinceLastUse counts the pod updates since the last use. Above maxUpdatesSinceLastUse, they have
	// cost more than a new partial PreFilter would, and the entry is evicted.
	updatesSinceLastUse, maxUpdatesSinceLastUse int
	removalCount                                int    // removals among updatesSinceLastUse
	lastUpdateID                                uint64 // prevents applying an update twice
}

func (entry *cachedPreFilter) acquireFilter() preparedFilter {
	if entry.skewTracker != nil && entry.updatesSinceLastUse > 0 {
		entry.skewTracker.recomputeMinCounts(entry.removalCount)
	}
	entry.updatesSinceLastUse, entry.removalCount = 0, 0
	return entry.preparedFilter
}

// preFilterCache stores the PreFilter states and applies each pod update to those that it can
// affect.
type preFilterCache struct {
	entriesByKey map[model.Digest]*cachedPreFilter
	// entriesByRequiredLabel indexes the entries by the labels that their selectors require. entriesByPodLabel
	// indexes the pod affinity entries by their pod's labels, which other pods' anti-affinity may
	// match.
	entriesByRequiredLabel, entriesByPodLabel setIndex[requiredLabel, *cachedPreFilter]
	sizeInDomains                             int
	updateCount                               uint64
}

func newPreFilterCache() preFilterCache {
	return preFilterCache{
		entriesByKey:           map[model.Digest]*cachedPreFilter{},
		entriesByRequiredLabel: setIndex[requiredLabel, *cachedPreFilter]{},
		entriesByPodLabel:      setIndex[requiredLabel, *cachedPreFilter]{},
	}
}

func (s *preFilterCache) addEntry(entry *cachedPreFilter) {
	// Evict arbitrary entries. LRU would be the worst policy, because queues are visited in
	// rotation.
	for _, other := range s.entriesByKey {
		if s.sizeInDomains+entry.sizeInDomains <= maxPreFilterCacheSize {
			break
		}
		s.removeEntry(other)
	}
	s.entriesByKey[entry.cacheKey] = entry
	s.indexEntry(entry, updateAdded)
}

func (s *preFilterCache) removeEntry(entry *cachedPreFilter) {
	delete(s.entriesByKey, entry.cacheKey)
	s.indexEntry(entry, updateRemoved)
}

func (s *preFilterCache) indexEntry(entry *cachedPreFilter, kind updateKind) {
	s.sizeInDomains += entry.sizeInDomains * int(kind)
	for _, label := range entry.requiredLabels {
		s.entriesByRequiredLabel.updateMember(label, entry, kind)
	}
	if entry.skewTracker == nil {
		for label := range iterateLabels(entry.pod) {
			s.entriesByPodLabel.updateMember(label, entry, kind)
		}
	}
}

func (s *preFilterCache) updatePod(ctx context.Context, p *podState, node fwk.NodeInfo, kind updateKind) {
	s.updateCount++
	updateEntry := func(entry *cachedPreFilter) {
		// PodTopologySpread excludes terminating pods in PreFilter, but not in AddPod.
		if entry.lastUpdateID == s.updateCount || entry.skewTracker != nil && isTerminating(p.object) {
			return
		}
		entry.lastUpdateID = s.updateCount
		// AddPod and RemovePod fail only if the cycle state is missing.
		entry.updatesSinceLastUse++
		switch {
		case entry.updatesSinceLastUse > entry.maxUpdatesSinceLastUse:
			s.removeEntry(entry)
		case kind == updateAdded:
			entry.PreFilterExtensions().AddPod(ctx, entry.cycleState, entry.pod, p.getOrCreatePodInfo(), node)
		default:
			entry.PreFilterExtensions().RemovePod(ctx, entry.cycleState, entry.pod, p.getOrCreatePodInfo(), node)
			entry.removalCount++
		}
	}
	for label := range iterateLabels(p.object) {
		for entry := range s.entriesByRequiredLabel[label] {
			updateEntry(entry)
		}
	}
	for _, term := range fwk.GetPodAntiAffinityTerms(p.object.Spec.Affinity) {
		for _, label := range listRequiredLabels(term.LabelSelector) {
			for entry := range s.entriesByPodLabel[label] {
				updateEntry(entry)
			}
		}
	}
}
