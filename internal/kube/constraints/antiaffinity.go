package constraints

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
)

// antiAffinityIndex indexes the required anti-affinity of assigned pods by label, so that a few
// such pods do not slow down the scheduling of all other pods.
type antiAffinityIndex struct {
	// keyCounts counts the uses of each label key in the terms' selectors.
	keyCounts map[string]int
	// keySetHash is a hash of the set of keys in keyCounts.
	keySetHash uint64
	// podsByLabel indexes the assigned pods by the labels that their terms require.
	podsByLabel setIndex[requiredLabel, *podState]
}

func newAntiAffinityIndex() antiAffinityIndex {
	return antiAffinityIndex{keyCounts: map[string]int{}, podsByLabel: setIndex[requiredLabel, *podState]{}}
}

func (r *antiAffinityIndex) updatePod(p *podState, kind updateKind) {
	for _, term := range fwk.GetPodAntiAffinityTerms(p.object.Spec.Affinity) {
		selector := term.LabelSelector
		if selector == nil {
			continue // matches no pod
		}
		for key := range selector.MatchLabels {
			r.updateKeyCount(key, kind)
		}
		for _, expression := range selector.MatchExpressions {
			r.updateKeyCount(expression.Key, kind)
		}
		for _, label := range listRequiredLabels(selector) {
			r.podsByLabel.updateMember(label, p, kind)
		}
	}
}

func (r *antiAffinityIndex) updateKeyCount(key string, kind updateKind) {
	before := len(r.keyCounts)
	addToCount(r.keyCounts, key, int(kind))
	r.keySetHash += uint64(len(r.keyCounts)-before) * computeHash(key)
}

// findCandidatePods returns a superset of the assigned pods whose anti-affinity matches object.
func (r *antiAffinityIndex) findCandidatePods(object *corev1.Pod) (groups []sets.Set[*podState]) {
	if len(r.podsByLabel) == 0 {
		return nil
	}
	for label := range iterateLabels(object) {
		if group := r.podsByLabel[label]; group != nil {
			groups = append(groups, group)
		}
	}
	return groups
}

// termsUseLabelKey reports whether the selector of any term uses the label key.
func termsUseLabelKey(terms []corev1.PodAffinityTerm, key string) bool {
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		return selectorUsesLabelKey(term.LabelSelector, key)
	})
}

func selectorUsesLabelKey(selector *metav1.LabelSelector, key string) bool {
	if selector == nil {
		return false
	}
	_, found := selector.MatchLabels[key]
	return found || slices.ContainsFunc(selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool {
		return e.Key == key
	})
}
