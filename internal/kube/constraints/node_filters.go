package constraints

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// maxNodeFilterStates bounds Checker.nodeFilterStates, since each DaemonSet pod has its own entry.
const maxNodeFilterStates = 4096

// nodeFilterState is the PreFilter result of the node-only filters, shared by all pods with the
// same Signature.NodeConstraintsDigest.
type nodeFilterState struct {
	filters []preparedFilter
	failure *model.FilterFailure
}

func (c *Checker) getOrCreateNodeFilterState(pod *corev1.Pod, nodeOnlyHash model.Digest) *nodeFilterState {
	if state := c.nodeFilterStates[nodeOnlyHash]; state != nil {
		return state
	}
	if len(c.nodeFilterStates) == maxNodeFilterStates {
		clear(c.nodeFilterStates)
	}
	state := &nodeFilterState{}
	state.filters, state.failure = c.runPreFilters(c.plugins.nodeOnlyFilters, framework.NewCycleState(), pod, nil)
	c.nodeFilterStates[nodeOnlyHash] = state
	return state
}

// NodeFilter implements model.Constraints.
func (c *Checker) NodeFilter(uid model.UID) model.NodeFilter {
	tracked := c.pods[uid]
	if tracked == nil {
		return func(string) *model.FilterFailure { return nil } // PreFilter rejects unknown pods
	}
	state := c.getOrCreateNodeFilterState(tracked.object, computePodFeatures(tracked.object).nodeOnlyHash)
	p := &filterCycle{Checker: c, pod: &podState{object: tracked.object}}
	return func(name string) *model.FilterFailure {
		if n := c.nodes[name]; n != nil && state.failure == nil {
			return p.runNodeFilters(state.filters, n)
		}
		return state.failure
	}
}
