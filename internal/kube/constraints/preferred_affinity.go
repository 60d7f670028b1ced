package constraints

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// requiredAffinityWeight is kube-scheduler's default score weight for the required affinity terms
// of assigned pods (hardPodAffinityWeight).
const requiredAffinityWeight = 1

// existingAffinityTerm is a term of assigned pods that changes the node scores of matching
// incoming pods. weight is negative for anti-affinity. podCounts counts the pods that have the
// term.
type existingAffinityTerm struct {
	podCounts
	term           fwk.AffinityTerm
	weight         int64
	requiredLabels []requiredLabel
}

// existingTermList contains the terms shared by assigned pods with the same namespace and
// affinity.
type existingTermList struct {
	id       model.Digest
	terms    []*existingAffinityTerm
	podCount int
}

// existingTermIndex indexes the terms of assigned pods by label, so that unrelated pods do not
// evaluate them.
type existingTermIndex struct {
	termListsByID map[model.Digest]*existingTermList
	termsByLabel  setIndex[requiredLabel, *existingAffinityTerm]
}

func newExistingTermIndex() existingTermIndex {
	return existingTermIndex{
		termListsByID: map[model.Digest]*existingTermList{},
		termsByLabel:  setIndex[requiredLabel, *existingAffinityTerm]{},
	}
}

// listPreferredTerms returns the preferred pod affinity and anti-affinity terms of a, which may be
// nil.
func listPreferredTerms(a *corev1.Affinity) (affinity, antiAffinity []corev1.WeightedPodAffinityTerm) {
	if a != nil && a.PodAffinity != nil {
		affinity = a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	}
	if a != nil && a.PodAntiAffinity != nil {
		antiAffinity = a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	}
	return affinity, antiAffinity
}

func (x *existingTermIndex) updatePod(c *Checker, p *podState, kind updateKind) {
	if kind == updateAdded {
		p.affinityTerms = x.getOrCreateTermList(p.object)
	}
	list := p.affinityTerms
	if list == nil {
		return
	}
	for _, existing := range list.terms {
		existing.updateNodeCount(c, p.nodeName, kind)
	}
	list.podCount += int(kind)
	if list.podCount == 0 {
		delete(x.termListsByID, list.id)
		x.indexTermList(list, updateRemoved)
	}
}

func (x *existingTermIndex) getOrCreateTermList(pod *corev1.Pod) *existingTermList {
	affinity, antiAffinity := listPreferredTerms(pod.Spec.Affinity)
	required := fwk.GetPodAffinityTerms(pod.Spec.Affinity)
	if len(affinity)+len(antiAffinity)+len(required) == 0 {
		return nil
	}
	d := newDigester()
	d.writeString('N', pod.Namespace)
	d.writeMessages('+', affinity)
	d.writeMessages('-', antiAffinity)
	d.writeMessages('!', required)
	id := d.finishDigest()
	if list := x.termListsByID[id]; list != nil {
		return list
	}

	list := &existingTermList{id: id}
	add := func(terms []corev1.WeightedPodAffinityTerm, sign int64) {
		parsed, _ := fwk.GetWeightedAffinityTerms(pod, terms) // as in kube-scheduler, invalid terms are ignored
		for i, term := range parsed {
			list.terms = append(list.terms, &existingAffinityTerm{
				labelKey:       term.TopologyKey,
				countByNode:    map[string]int{},
				term:           term.AffinityTerm,
				weight:         sign * int64(term.Weight),
				requiredLabels: listRequiredLabels(terms[i].PodAffinityTerm.LabelSelector),
			})
		}
	}
	weighted := make([]corev1.WeightedPodAffinityTerm, len(required))
	for i, term := range required {
		weighted[i] = corev1.WeightedPodAffinityTerm{Weight: requiredAffinityWeight, PodAffinityTerm: term}
	}
	add(affinity, 1)
	add(antiAffinity, -1)
	add(weighted, 1)
	x.termListsByID[id] = list
	x.indexTermList(list, updateAdded)
	return list
}

func (x *existingTermIndex) indexTermList(list *existingTermList, kind updateKind) {
	for _, existing := range list.terms {
		for _, label := range existing.requiredLabels {
			x.termsByLabel.updateMember(label, existing, kind)
		}
	}
}

// appendExistingPodTerms appends the terms of assigned pods that match pod.
func (c *Checker) appendExistingPodTerms(scoreTerms []scoreTerm, pod *corev1.Pod) []scoreTerm {
	if len(c.interPodState.existingTerms.termsByLabel) == 0 {
		return scoreTerms
	}
	for label := range iterateLabels(pod) {
		for existing := range c.interPodState.existingTerms.termsByLabel[label] {
			var namespaceLabels labels.Set
			if namespace, err := c.watcher.namespaceLister.Get(pod.Namespace); err == nil {
				namespaceLabels = namespace.Labels
			}
			if existing.term.Matches(pod, namespaceLabels) {
				existing.refreshDomainCounts(c)
				scoreTerms = append(scoreTerms, scoreTerm{podCounts: &existing.podCounts, weight: existing.weight})
			}
		}
	}
	return scoreTerms
}

// appendIncomingPodTerms appends pod's own preferred terms. sign is 1 for affinity and -1 for
// anti-affinity.
func (c *Checker) appendIncomingPodTerms(
	scoreTerms []scoreTerm, pod *corev1.Pod, terms []corev1.WeightedPodAffinityTerm, sign int64,
) []scoreTerm {
	for i := range terms {
		d := newDigester()
		d.writeString('A', pod.Namespace)
		d.writeMessage('t', &terms[i].PodAffinityTerm)
		counts := c.getOrCreatePodCounts(d.finishDigest(), func() *domainCounter {
			return c.newAffinityCounter(pod, terms[i].PodAffinityTerm)
		})
		if counts != nil {
			scoreTerms = append(scoreTerms, scoreTerm{podCounts: counts, weight: sign * int64(terms[i].Weight)})
		}
	}
	return scoreTerms
}

func (c *Checker) newAffinityCounter(pod *corev1.Pod, specTerm corev1.PodAffinityTerm) *domainCounter {
	parsed, err := fwk.GetAffinityTerms(pod, []corev1.PodAffinityTerm{specTerm})
	if err != nil {
		return nil // an invalid preference must not keep the pod pending
	}
	term := &parsed[0]
	if !term.NamespaceSelector.Empty() {
		selected, _ := c.watcher.namespaceLister.List(term.NamespaceSelector) // never fails
		term.NamespaceSelector = labels.Nothing()
		for _, namespace := range selected {
			term.Namespaces.Insert(namespace.Name)
		}
	}
	return &domainCounter{
		labelKey:       term.TopologyKey,
		requiredLabels: listRequiredLabels(specTerm.LabelSelector),
		matchesPod:     func(other *corev1.Pod) bool { return term.Matches(other, nil) },
	}
}
