package constraints

import (
	"math"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"
)

// skewTracker keeps the PodTopologySpread plugin's state correct over any number of AddPod and
// RemovePod calls.
//
// The plugin counts pods per domain exactly, but tracks the minimum count in only two domains.
// That is sufficient for preemption on one node, and wrong once both counts have grown. The state
// has exported fields but an unexported type, hence the reflection. The tests compare the result
// with a fresh PreFilter, so they fail if a Kubernetes release changes those fields.
type skewTracker struct {
	constraints []constraintCounts
}

type constraintCounts struct {
	countByDomain map[string]int
	// pluginMinCount points to the minimum count in the plugin's state. minCount is the true
	// minimum as of the last recomputeMinCounts.
	pluginMinCount *int
	minCount       int
}

// newSkewTracker returns nil if state cannot be updated incrementally: for an empty selector,
// PreFilter counts no pods, whereas AddPod counts all of them.
func newSkewTracker(pod *corev1.Pod, state fwk.CycleState) *skewTracker {
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		if s := constraint.LabelSelector; s != nil && len(s.MatchLabels)+len(s.MatchExpressions) == 0 {
			return nil
		}
	}
	data, err := state.Read("PreFilter" + podtopologyspread.Name)
	if err != nil {
		return nil
	}
	fields, s := reflect.ValueOf(data).Elem(), &skewTracker{}
	for i, counts := range fields.FieldByName("TpValueToMatchNum").Interface().([]map[string]int) {
		minCount := fields.FieldByName("CriticalPaths").Index(i).Elem().Index(0).FieldByName("MatchNum").Addr().Interface().(*int)
		s.constraints = append(s.constraints, constraintCounts{countByDomain: counts, pluginMinCount: minCount, minCount: *minCount})
	}
	return s
}

// recomputeMinCounts corrects the minimum counts after a series of updates, of which removalCount
// were removals.
func (s *skewTracker) recomputeMinCounts(removalCount int) {
	for i := range s.constraints {
		d := &s.constraints[i]
		// No count is below lowerBound, so the loop usually ends early.
		lowerBound := max(d.minCount-removalCount, 0)
		d.minCount = math.MaxInt32 // the plugin's value if there are no domains
		for _, count := range d.countByDomain {
			d.minCount = min(d.minCount, count)
			if d.minCount == lowerBound {
				break
			}
		}
		*d.pluginMinCount = d.minCount
	}
}
