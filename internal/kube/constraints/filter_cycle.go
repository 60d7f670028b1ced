package constraints

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeaffinity"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

var (
	failureUnknownPod  = &model.FilterFailure{Reason: "the pod is gone", Kind: model.InterPodFailure}
	failureUnknownNode = &model.FilterFailure{Reason: "node(s) were removed", Kind: model.InterPodFailure}
	// failureNodeNameMismatch uses the message of NodeAffinity, the only plugin whose PreFilter
	// restricts nodes by name.
	failureNodeNameMismatch = &model.FilterFailure{Reason: nodeaffinity.ErrReasonPod, Kind: model.NodeFailure}
	failureDRAUnsupported   = &model.FilterFailure{
		Reason: "the pod has resourceClaims, but the API server does not serve resource.k8s.io/v1, which came with Kubernetes 1.34",
		Kind:   model.ClaimFailure,
	}
)

// preparedFilter is a filter whose PreFilter did not return Skip, with its cycle state.
type preparedFilter struct {
	filter
	cycleState fwk.CycleState
	// allowedNodes, if not nil, contains the names of the only nodes that can pass.
	allowedNodes sets.Set[string]
}

// filterCycle implements model.FilterCycle. Each PreFilter call overwrites Checker.currentCycle.
type filterCycle struct {
	*Checker
	pod             *podState
	nodeFilterState *nodeFilterState
	// nodeFilters receive the node without its pods, and occupancyFilters the node with them.
	nodeFilters, occupancyFilters []preparedFilter
	// podWithOwnClaims is the pod without sharedClaims, as passed to the occupancy filters and the
	// device plugin; see splitSharedClaims.
	podWithOwnClaims *corev1.Pod
	sharedClaims     *claimsReservedByOthers
	deviceSearch     *deviceSearch // nil for most pods
	// lastFeasibleNode is the last node that passed FilterNode.
	lastFeasibleNode string
	preferences      podPreferences
}

// PreFilter implements model.Constraints.
func (c *Checker) PreFilter(uid model.UID) (model.FilterCycle, *model.FilterFailure) {
	tracked := c.pods[uid]
	if tracked == nil {
		return nil, failureUnknownPod
	}
	object := tracked.object
	if tracked.features == nil {
		tracked.features = new(computePodFeatures(object))
		tracked.features.extendedResources = ListExtendedResources(object)
	}
	features := tracked.features
	if features.hasResourceClaims && c.plugins.deviceAllocator == nil {
		return nil, failureDRAUnsupported
	}
	filterState := c.getOrCreateNodeFilterState(object, features.nodeOnlyHash)
	if filterState.failure != nil {
		return nil, filterState.failure
	}
	p := &c.currentCycle
	*p = filterCycle{
		Checker:          c,
		pod:              tracked,
		nodeFilterState:  filterState,
		podWithOwnClaims: object,
		nodeFilters:      append(p.nodeFilters[:0], filterState.filters...),
	}

	var failure *model.FilterFailure
	hasClaims := features.hasResourceClaims || len(c.watcher.filterDeviceClassResources(features.extendedResources)) > 0
	if features.hasVolumes || hasClaims {
		c.watcher.claimNotifier.isEnabled.Store(true)
		c.clearFinishedDeallocation(tracked)
		p.podWithOwnClaims, p.sharedClaims = c.splitSharedClaims(object)
	}
	if features.hasHostPorts || features.hasVolumes {
		c.snapshotSync.updateSnapshot()
		p.occupancyFilters, failure = c.runPreFilters(
			c.plugins.occupancyFilters, framework.NewCycleState(), p.podWithOwnClaims, nil,
		)
		if failure != nil {
			return nil, failure
		}
	}
	if hasClaims {
		failure = p.prepareDevices()
		if failure != nil {
			return nil, failure
		}
	}
	p.nodeFilters, failure = c.prepareInterPodFilters(p.nodeFilters, tracked)
	if failure != nil {
		return nil, failure
	}
	return p, nil
}

// runPreFilters runs each filter's PreFilter and returns the filters that did not return Skip.
// Only the inter-pod filters read nodes.
func (c *Checker) runPreFilters(
	filters []filter, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo,
) ([]preparedFilter, *model.FilterFailure) {
	var prepared []preparedFilter
	for _, filter := range filters {
		result, status := filter.PreFilter(c.ctx, state, pod, nodes)
		switch {
		case status.IsSkip():
		case !status.IsSuccess():
			return nil, c.internFailure(status, filter.failureKind)
		case result.AllNodes():
			prepared = append(prepared, preparedFilter{filter: filter, cycleState: state})
		default:
			prepared = append(prepared, preparedFilter{filter: filter, cycleState: state, allowedNodes: result.NodeNames})
		}
	}
	return prepared, nil
}

// FilterNode implements model.FilterCycle.
func (p *filterCycle) FilterNode(name string) *model.FilterFailure {
	n := p.nodes[name]
	if n == nil {
		return failureUnknownNode
	}
	if failure := p.runNodeFilters(p.nodeFilters, n); failure != nil {
		return failure
	}
	if p.sharedClaims != nil && !p.sharedClaims.matchesNode(n.infoWithoutPods.Node()) {
		return failureClaimUnavailable
	}
	if len(p.occupancyFilters) > 0 {
		nodeInfo, err := p.snapshotSync.snapshot.Get(name)
		if err != nil {
			return failureUnknownNode
		}
		for _, s := range p.occupancyFilters {
			if status := s.Filter(p.ctx, s.cycleState, p.podWithOwnClaims, nodeInfo); !status.IsSuccess() {
				return p.internFailure(status, s.failureKind)
			}
		}
	}
	if p.deviceSearch != nil {
		if failure := p.checkDevices(n); failure != nil {
			return failure
		}
	}
	p.lastFeasibleNode = name
	return nil
}

// runNodeFilters runs the prepared filters on n without its pods and returns the first failure.
func (p *filterCycle) runNodeFilters(prepared []preparedFilter, n *nodeState) *model.FilterFailure {
	for i := range prepared {
		s := &prepared[i]
		if s.allowedNodes != nil && !s.allowedNodes.Has(n.infoWithoutPods.Node().Name) {
			return failureNodeNameMismatch
		}
		if status := s.Filter(p.ctx, s.cycleState, p.pod.object, n.infoWithoutPods); !status.IsSuccess() {
			return p.internFailure(status, s.failureKind)
		}
	}
	return nil
}

// maxInternedFailures bounds Checker.internedFailures, since some reasons contain a claim name.
const maxInternedFailures = 1024

// internFailure converts a plugin's rejection or error status to an interned FilterFailure.
func (c *Checker) internFailure(status *fwk.Status, kind model.FilterFailureKind) *model.FilterFailure {
	key := model.FilterFailure{Reason: status.Message(), Kind: kind}
	interned := c.internedFailures[key]
	if interned == nil {
		if len(c.internedFailures) == maxInternedFailures {
			clear(c.internedFailures)
		}
		interned = new(key)
		c.internedFailures[key] = interned
	}
	return interned
}
