package constraints

import (
	"iter"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// requiredLabel is an index key for selectors and pods. A selector can match a pod only if
// listRequiredLabels(selector) and iterateLabels(pod) have an element in common. Every pod has the
// zero value, which is the key of selectors that require no label.
type requiredLabel struct {
	key, value      string
	matchesAnyValue bool
}

// listRequiredLabels returns labels such that every pod matching selector has at least one of
// them.
func listRequiredLabels(selector *metav1.LabelSelector) []requiredLabel {
	if selector == nil {
		return nil
	}
	var best requiredLabel
	for key, value := range selector.MatchLabels {
		if key >= best.key { // any key works, but the choice must be deterministic
			best = requiredLabel{key: key, value: value}
		}
	}
	if len(selector.MatchLabels) > 0 {
		return []requiredLabel{best}
	}
	for _, expression := range selector.MatchExpressions {
		switch expression.Operator {
		case metav1.LabelSelectorOpIn:
			var required []requiredLabel
			for _, value := range sets.List(sets.New(expression.Values...)) {
				required = append(required, requiredLabel{key: expression.Key, value: value})
			}
			return required
		case metav1.LabelSelectorOpExists:
			best = requiredLabel{key: expression.Key, matchesAnyValue: true}
		}
	}
	return []requiredLabel{best}
}

// iterateLabels yields every requiredLabel that pod satisfies, ending with the zero value.
func iterateLabels(pod *corev1.Pod) iter.Seq[requiredLabel] {
	return func(yield func(requiredLabel) bool) {
		for key, value := range pod.Labels {
			if !yield(requiredLabel{key: key, value: value}) || !yield(requiredLabel{key: key, matchesAnyValue: true}) {
				return
			}
		}
		yield(requiredLabel{})
	}
}

// setIndex maps keys to sets. It never stores an empty set.
type setIndex[K, V comparable] map[K]sets.Set[V]

func (x setIndex[K, V]) updateMember(key K, member V, kind updateKind) {
	switch members := x[key]; {
	case kind == updateRemoved:
		if members.Delete(member).Len() == 0 {
			delete(x, key)
		}
	case members == nil:
		x[key] = sets.New(member)
	default:
		members.Insert(member)
	}
}
