package constraints

import (
	"iter"
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// maxScoreBounds bounds each map of scoreBounds. A full map is cleared.
const maxScoreBounds = 256

// scoreBounds caches the best values that the eligible nodes achieve, for pods with the same
// nodeOnlyHash. It is reset when a node changes.
type scoreBounds struct {
	minSoftTaints   map[model.Digest]int // by nodeOnlyHash
	nodePreferences map[model.Digest]*nodePreference
	domainSets      map[domainSetKey]*domainSet
}

// nodePreference is a preferred node affinity and its highest score on any eligible node.
type nodePreference struct {
	terms    *nodeaffinity.PreferredSchedulingTerms
	maxScore int64
}

// domainSet contains the domains of the eligible nodes for one topology.
type domainSet struct {
	domains           sets.Set[string]
	hasUnlabelledNode bool // an eligible node lacks the topology key
}

type domainSetKey struct {
	nodeOnlyHash model.Digest
	topology
	requiredLabelKeys string
}

// getOrCompute returns the value of key in memo. If there is none, it calls compute and stores the
// result.
func getOrCompute[K comparable, V any](memo *map[K]V, key K, compute func() V) V {
	value, ok := (*memo)[key]
	if !ok {
		if *memo == nil || len(*memo) == maxScoreBounds {
			*memo = map[K]V{}
		}
		value = compute()
		(*memo)[key] = value
	}
	return value
}

// iterateEligibleNodes yields the nodes that pass the pod's node-only filters.
func (p *filterCycle) iterateEligibleNodes() iter.Seq[*corev1.Node] {
	return func(yield func(*corev1.Node) bool) {
		for _, n := range p.nodes {
			if p.runNodeFilters(p.nodeFilterState.filters, n) == nil && !yield(n.infoWithoutPods.Node()) {
				return
			}
		}
	}
}

func (p *filterCycle) findMinSoftTaints() int {
	return getOrCompute(&p.scoreBounds.minSoftTaints, p.pod.features.nodeOnlyHash, func() int {
		minCount := math.MaxInt
		for node := range p.iterateEligibleNodes() {
			minCount = min(minCount, p.countSoftTaints(node))
			if minCount == 0 {
				break
			}
		}
		return minCount
	})
}

func (p *filterCycle) computeNodePreference() *nodePreference {
	a := p.pod.object.Spec.Affinity
	if a == nil || a.NodeAffinity == nil || len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) == 0 {
		return nil
	}
	specTerms := a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	d := newDigester()
	d.writeDigest(p.pod.features.nodeOnlyHash)
	d.writeMessages('p', specTerms)
	return getOrCompute(&p.scoreBounds.nodePreferences, d.finishDigest(), func() *nodePreference {
		terms, err := nodeaffinity.NewPreferredSchedulingTerms(specTerms)
		if err != nil {
			return nil // as in SelectBestNode, an invalid preference is ignored
		}
		var total int64
		for _, term := range specTerms {
			total += int64(term.Weight)
		}
		preference := &nodePreference{terms: terms}
		for node := range p.iterateEligibleNodes() {
			preference.maxScore = max(preference.maxScore, terms.Score(node))
			if preference.maxScore == total {
				break
			}
		}
		return preference
	})
}

// computeDomainSet returns the domains in t of the eligible nodes that have every label in keys.
func (p *filterCycle) computeDomainSet(t topology, keys []string) *domainSet {
	cacheKey := domainSetKey{p.pod.features.nodeOnlyHash, t, strings.Join(keys, " ")}
	return getOrCompute(&p.scoreBounds.domainSets, cacheKey, func() *domainSet {
		set := &domainSet{domains: sets.New[string]()}
		for node := range p.iterateEligibleNodes() {
			if !hasAllLabels(node, keys) {
				continue
			}
			if domain, found := t.findDomain(node); found {
				set.domains.Insert(domain)
			} else {
				set.hasUnlabelledNode = true
			}
		}
		return set
	})
}
