package constraints

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// eventKeyKind is the type of constraint that an event key represents.
type eventKeyKind uint8

const (
	hostPortKind eventKeyKind = iota
	// All volumes share one key, because they compete for a node's attachment limit.
	volumeKind
	deviceKind
	// selectorKind pairs a selector of the pending pod with the labels of the pod that is assigned
	// or removed. antiAffinityKind pairs the pending pod's labels with the other pod's
	// anti-affinity.
	selectorKind
	antiAffinityKind
)

// eventKeyPart is one hash input of an event key, which is the sum of its parts' hashes.
type eventKeyPart struct {
	eventKeyKind
	key, value string
}

func computeEventKey(kind eventKeyKind, key, value string) model.EventKey {
	return model.EventKey(computeHash(eventKeyPart{kind, key, value}))
}

// maxSelectorPatterns bounds the size of a selectorPatternSet. Patterns are never evicted, because
// pending pods would then no longer receive the event keys that they wait for.
const maxSelectorPatterns = 128

// selectorPattern is the structure of a selector: its label keys, whether it requires specific
// values or only existence, and whether it requires a namespace. Many selectors share few
// patterns, so the keys of all selectors that might match a pod can be enumerated.
type selectorPattern struct {
	labelKeys                     []string
	matchesAnyValue, isNamespaced bool
}

// selectorPatternSet contains the patterns of the selectors seen so far. The empty pattern, which
// matches every pod, is implicit, and is the fallback once the set is full.
type selectorPatternSet struct {
	eventKeyKind
	patterns []selectorPattern
}

// addPattern adds p unless it is present. It returns false if p is new and the set is full.
func (s *selectorPatternSet) addPattern(p selectorPattern) bool {
	if slices.ContainsFunc(s.patterns, func(k selectorPattern) bool {
		return k.matchesAnyValue == p.matchesAnyValue && k.isNamespaced == p.isNamespaced && slices.Equal(k.labelKeys, p.labelKeys)
	}) {
		return true
	}
	if len(s.patterns) == maxSelectorPatterns {
		return false
	}
	s.patterns = append(s.patterns, p)
	return true
}

// computePatternKey returns the event key of labels under pattern p. ok is false if labels lacks
// one of p.labelKeys.
func (s *selectorPatternSet) computePatternKey(
	p selectorPattern, namespace string, labels map[string]string,
) (sum model.EventKey, ok bool) {
	if !p.isNamespaced {
		namespace = ""
	}
	sum = computeEventKey(s.eventKeyKind, "", namespace)
	for _, key := range p.labelKeys {
		value, found := labels[key]
		if !found {
			return 0, false
		}
		if p.matchesAnyValue {
			value = "*" // not a valid label value
		}
		sum += computeEventKey(s.eventKeyKind, key, value)
	}
	return sum, true
}

// appendPodKeys appends the event keys of all known selectors that could match pod.
func (s *selectorPatternSet) appendPodKeys(eventKeys []model.EventKey, pod *corev1.Pod) []model.EventKey {
	eventKeys = append(eventKeys, computeEventKey(s.eventKeyKind, "", ""))
	for _, p := range s.patterns {
		if eventKey, ok := s.computePatternKey(p, pod.Namespace, pod.Labels); ok {
			eventKeys = append(eventKeys, eventKey)
		}
	}
	return eventKeys
}

// appendSelectorKeys appends the event keys of selector. After this call, appendPodKeys returns at
// least one of them for every pod that matches selector. An empty namespace means all namespaces.
func (s *selectorPatternSet) appendSelectorKeys(
	eventKeys []model.EventKey, selector *metav1.LabelSelector, namespace string,
) []model.EventKey {
	if selector == nil {
		return eventKeys
	}
	// Use every label with a single required value, and at most one In expression with several
	// values.
	fixed := map[string]string{}
	maps.Copy(fixed, selector.MatchLabels)
	var choice *metav1.LabelSelectorRequirement
	p := selectorPattern{isNamespaced: namespace != ""}
	for i, e := range selector.MatchExpressions {
		switch {
		case e.Operator == metav1.LabelSelectorOpIn && len(e.Values) == 1:
			fixed[e.Key] = e.Values[0]
		case e.Operator == metav1.LabelSelectorOpIn && len(e.Values) > 1:
			choice = &selector.MatchExpressions[i]
		}
	}
	if choice != nil {
		fixed[choice.Key] = ""
	}
	if len(fixed) == 0 {
		p.matchesAnyValue = true
		for _, e := range selector.MatchExpressions {
			if e.Operator == metav1.LabelSelectorOpExists {
				fixed[e.Key] = ""
			}
		}
	}
	p.labelKeys = slices.Sorted(maps.Keys(fixed))
	if !s.addPattern(p) {
		return append(eventKeys, computeEventKey(s.eventKeyKind, "", ""))
	}
	add := func() {
		eventKey, _ := s.computePatternKey(p, namespace, fixed)
		eventKeys = append(eventKeys, eventKey)
	}
	if choice == nil {
		add()
		return eventKeys
	}
	for _, value := range choice.Values {
		fixed[choice.Key] = value
		add()
	}
	return eventKeys
}

func (s *selectorPatternSet) appendTermKeys(
	eventKeys []model.EventKey, pod *corev1.Pod, terms []corev1.PodAffinityTerm,
) []model.EventKey {
	for i := range terms {
		term, namespace := &terms[i], ""
		if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
			namespace = pod.Namespace
		}
		eventKeys = s.appendSelectorKeys(eventKeys, term.LabelSelector, namespace)
	}
	return eventKeys
}

// RequeueKeys implements model.Constraints.
func (c *Checker) RequeueKeys(uid model.UID) []model.EventKey {
	p := c.pods[uid]
	if p == nil {
		return nil
	}
	pod, s := p.object, &c.interPodState
	// Register the patterns of the anti-affinity terms that may match pod, which are added lazily.
	for _, group := range s.antiAffinityIndex.findCandidatePods(pod) {
		for other := range group {
			other.getAntiAffinityKeys(&s.antiAffinityPatterns)
		}
	}
	eventKeys := s.antiAffinityPatterns.appendPodKeys(listNodeResourceKeys(pod), pod)
	for _, constraint := range listRequiredSpreadConstraints(pod) {
		eventKeys = s.selectorPatterns.appendSelectorKeys(eventKeys, constraint.LabelSelector, pod.Namespace)
	}
	eventKeys = s.selectorPatterns.appendTermKeys(eventKeys, pod, fwk.GetPodAffinityTerms(pod.Spec.Affinity))
	return s.selectorPatterns.appendTermKeys(eventKeys, pod, fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity))
}

// EventKeys implements model.Constraints.
func (c *Checker) EventKeys(uid model.UID) []model.EventKey {
	p := c.pods[uid]
	if p == nil {
		return nil
	}
	eventKeys := c.interPodState.selectorPatterns.appendPodKeys(listNodeResourceKeys(p.object), p.object)
	return append(eventKeys, p.getAntiAffinityKeys(&c.interPodState.antiAffinityPatterns)...)
}

// getAntiAffinityKeys returns the event keys of the pod's required anti-affinity. They are cached,
// since that field is immutable.
func (p *podState) getAntiAffinityKeys(patterns *selectorPatternSet) []model.EventKey {
	if p.cachedAntiAffinityKeys == nil {
		p.cachedAntiAffinityKeys = patterns.appendTermKeys(nil, p.object, fwk.GetPodAntiAffinityTerms(p.object.Spec.Affinity))
	}
	return p.cachedAntiAffinityKeys
}

// listNodeResourceKeys returns the event keys of the host ports, volumes and devices that pod uses
// on a node.
func listNodeResourceKeys(pod *corev1.Pod) (eventKeys []model.EventKey) {
	for _, port := range util.GetHostPorts(pod) {
		eventKeys = append(eventKeys, computeEventKey(hostPortKind, "", "")+model.EventKey(port.HostPort))
	}
	if hasConstrainedVolumes(&pod.Spec) {
		eventKeys = append(eventKeys, computeEventKey(volumeKind, "", ""))
	}
	if len(pod.Spec.ResourceClaims) > 0 {
		eventKeys = append(eventKeys, computeEventKey(deviceKind, "", ""))
	}
	return eventKeys
}

// AntiAffinityHash implements model.Constraints.
func (c *Checker) AntiAffinityHash(uid model.UID) model.Digest {
	p, x := c.pods[uid], &c.interPodState.antiAffinityIndex
	if p == nil || len(x.podsByLabel) == 0 {
		return model.Digest{}
	}
	d := newDigester()
	d.writeString('N', p.object.Namespace)
	d.writeNumber('K', x.keySetHash)
	d.writeLabels(p.object.Labels, func(key string) bool { return x.keyCounts[key] > 0 })
	return d.finishDigest()
}
