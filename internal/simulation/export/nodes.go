package export

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// nodeEntry is a group of nodes with the same capacity, labels and taints.
type nodeEntry struct {
	Capacity map[string]string `yaml:"capacity,flow"`
	Labels   map[string]string `yaml:"labels,flow,omitempty"`
	Taints   []string          `yaml:"taints,flow,omitempty"`
	Names    []string          `yaml:"names,flow"`
}

// collectTaints sorts e.Nodes by name, adds the unschedulable taint to each cordoned node, and
// stores the distinct taints in e.taints.
func (e *exporter) collectTaints() {
	slices.SortFunc(e.Nodes, func(a, b *corev1.Node) int { return cmp.Compare(a.Name, b.Name) })
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	seen := map[string]bool{}
	for _, node := range e.Nodes {
		if node.Spec.Unschedulable && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&cordon) }) {
			node.Spec.Taints = append(node.Spec.Taints, cordon)
		}
		for _, taint := range node.Spec.Taints {
			if text := taint.ToString(); !seen[text] {
				seen[text], e.taints = true, append(e.taints, taint)
			}
		}
	}
}

// listToleratedTaints returns the entries of e.taints that pod tolerates: as KEY:EFFECT if it
// tolerates any value, and otherwise as KEY=VALUE:EFFECT.
func (e *exporter) listToleratedTaints(pod *corev1.Pod) (taints []string) {
	tolerates := func(taint corev1.Taint) bool {
		return corehelpers.TolerationsTolerateTaint(klog.Logger{}, pod.Spec.Tolerations, &taint, true)
	}
	for _, taint := range e.taints {
		if tolerates(corev1.Taint{Key: taint.Key, Value: "no such value", Effect: taint.Effect}) {
			taints = append(taints, taint.Key+":"+string(taint.Effect))
		} else if tolerates(taint) {
			taints = append(taints, taint.Key+"="+taint.Value+":"+string(taint.Effect))
		}
	}
	slices.Sort(taints)
	return slices.Compact(taints)
}

// buildNodeSelector returns the node selector of pod's job. A scenario does not support node
// affinity, so a required affinity is replaced by a generated label on the nodes that match it.
func (e *exporter) buildNodeSelector(pod *corev1.Pod, requiredNode *corev1.Node) map[string]string {
	selector := map[string]string{}
	maps.Copy(selector, pod.Spec.NodeSelector)
	affinity := pod.Spec.Affinity
	hasRequiredAffinity := affinity != nil && affinity.NodeAffinity != nil &&
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil
	if requiredNode != nil && requiredNode.Labels[corev1.LabelHostname] != "" {
		selector[corev1.LabelHostname] = requiredNode.Labels[corev1.LabelHostname]
	} else if hasRequiredAffinity {
		selector[e.getOrCreateAffinityLabel(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution)] = "met"
	}
	for key := range selector {
		e.relevantLabels[key] = true
	}
	return selector
}

func (e *exporter) getOrCreateAffinityLabel(required *corev1.NodeSelector) string {
	key := required.String()
	if e.labelByAffinity[key] == "" {
		e.labelByAffinity[key] = fmt.Sprint("export.narwhal/affinity-", len(e.labelByAffinity)+1)
		selector := nodeaffinity.NewLazyErrorNodeSelector(required)
		for _, node := range e.Nodes {
			if matches, _ := selector.Match(node); matches { // an invalid term matches no node
				metav1.SetMetaDataLabel(&node.ObjectMeta, e.labelByAffinity[key], "met")
			}
		}
	}
	return e.labelByAffinity[key]
}

func (e *exporter) buildNodeEntries() (entries []*nodeEntry) {
	entryByKey := map[string]*nodeEntry{}
	for _, node := range e.Nodes {
		capacity := resource.List{resource.Pods: 0}
		for name, amount := range quantity.ToResourceList(node.Status.Allocatable) {
			if amount > 0 && (e.relevantResources[name] || strings.Contains(string(name), "/")) {
				capacity[name] = amount - e.otherSchedulerUsage[node.Name][name]
			}
		}
		entry := &nodeEntry{Capacity: formatQuantities(capacity), Labels: maps.Clone(node.Labels)}
		maps.DeleteFunc(entry.Labels, func(key, value string) bool {
			return !e.relevantLabels[key] || key == corev1.LabelHostname && value == node.Name
		})
		for _, taint := range node.Spec.Taints {
			entry.Taints = append(entry.Taints, taint.ToString())
		}
		key := fmt.Sprint(entry)
		if entryByKey[key] == nil {
			entryByKey[key], entries = entry, append(entries, entry)
		}
		entryByKey[key].Names = append(entryByKey[key].Names, node.Name)
	}
	return entries
}
