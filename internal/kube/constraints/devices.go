package constraints

import (
	"context"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/ptr"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// Device allocation is a search that is practically unbounded for some claims. The Checker's
// goroutine therefore searches within a time budget and passes the remaining work to
// asyncAllocator.
const (
	// defaultSearchTimeout bounds the search for one pod, summed over all nodes.
	defaultSearchTimeout = 100 * time.Millisecond
	// The budget of all pods refills at 1/budgetRefillDivisor of the elapsed time, up to
	// budgetBurstSearches times the search timeout.
	budgetRefillDivisor = 5
	budgetBurstSearches = 3
	// For claim specs known to be fast, 1/budgetExemptDivisor of the search timeout is exempt from
	// the budget, so that slow claims cannot delay them.
	budgetExemptDivisor = 20
)

var (
	// failureInsufficientDevices has the same reason as the plugin's own failure.
	failureInsufficientDevices = &model.FilterFailure{Reason: "cannot allocate all claims", Kind: model.ClaimFailure}
	failureAllocationPending   = &model.FilterFailure{
		Reason: "node(s) take long to search for the pod's devices, and are being searched in the background",
		Kind:   model.ClaimFailure,
	}
)

// searchBudget is a token bucket of time for synchronous device searches.
type searchBudget struct {
	perSearchTimeout time.Duration
	remainingTime    time.Duration
	refilledAt       time.Time
}

// computeTimeout refills the budget and returns the remaining time for a search that has run for
// elapsed.
func (b *searchBudget) computeTimeout(elapsed time.Duration, isFast bool) time.Duration {
	now := time.Now()
	refill := now.Sub(b.refilledAt) / budgetRefillDivisor
	b.remainingTime, b.refilledAt = min(b.remainingTime+refill, budgetBurstSearches*b.perSearchTimeout), now
	timeout := min(b.perSearchTimeout-elapsed, b.remainingTime)
	if isFast {
		return max(timeout, b.perSearchTimeout/budgetExemptDivisor-elapsed)
	}
	return timeout
}

// claimRequirements summarizes a pod's claims for the allocator.
type claimRequirements struct {
	// specHash is equal for pods that get the same result from the allocator. claimsHash is unique
	// to one pod and changes when its claims change.
	specHash, claimsHash model.Digest
	// hasUnallocatedClaims is true if devices must be allocated, and minDeviceCount is a lower
	// bound on their number.
	hasUnallocatedClaims bool
	minDeviceCount       int64
	// extendedResources are the pod's resources that a DeviceClass backs.
	extendedResources []corev1.ResourceName
	// maxScore is the score if every request gets its first firstAvailable alternative.
	maxScore int64
}

func (w *objectWatcher) findResourceClaim(pod *corev1.Pod, ref *corev1.PodResourceClaim) *resourcev1.ResourceClaim {
	name, _, _ := resourceclaim.Name(pod, ref)
	if name == nil {
		return nil
	}
	claim, _ := w.draManager.ResourceClaims().Get(pod.Namespace, *name) // the plugin reports missing claims
	return claim
}

func (w *objectWatcher) computeClaimRequirements(pod *corev1.Pod) (r claimRequirements) {
	specHash, claimsHash := newDigester(), newDigester()
	claimsHash.writeString('u', string(pod.UID))
	for i := range pod.Spec.ResourceClaims {
		claim := w.findResourceClaim(pod, &pod.Spec.ResourceClaims[i])
		if claim == nil {
			continue
		}
		for j := range claim.Spec.Devices.Requests {
			if len(claim.Spec.Devices.Requests[j].FirstAvailable) > 0 {
				r.maxScore += resourcev1.FirstAvailableDeviceRequestMaxSize
			}
		}
		version := string(claim.UID) + "/" + claim.ResourceVersion
		claimsHash.writeString('c', version)
		if claim.Status.Allocation != nil {
			specHash.writeString('c', version)
			continue
		}
		specHash.writeMessage('s', &claim.Spec)
		r.hasUnallocatedClaims = true
		for j := range claim.Spec.Devices.Requests {
			r.minDeviceCount += computeMinDeviceCount(&claim.Spec.Devices.Requests[j])
		}
	}
	r.extendedResources = w.filterDeviceClassResources(ListExtendedResources(pod))
	if len(r.extendedResources) > 0 {
		r.hasUnallocatedClaims = true
		total := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
		for _, name := range r.extendedResources {
			amount := total[name]
			specHash.writeString('x', string(name)+"="+amount.String())
		}
		for _, claim := range w.listExtendedClaims(pod) {
			specHash.writeString('c', string(claim.UID))
			claimsHash.writeString('c', string(claim.UID))
		}
	}
	r.specHash, r.claimsHash = specHash.finishDigest(), claimsHash.finishDigest()
	return r
}

// computeMinDeviceCount returns a lower bound on the free devices that request needs.
func computeMinDeviceCount(request *resourcev1.DeviceRequest) int64 {
	count := func(mode resourcev1.DeviceAllocationMode, count int64) int64 {
		if mode == resourcev1.DeviceAllocationModeAll {
			return 1
		}
		if count > resourcev1.AllocationResultsMaxSize {
			return 0 // let the allocator report the exceeded limit
		}
		return count
	}
	if exactly := request.Exactly; exactly != nil {
		if ptr.Deref(exactly.AdminAccess, false) {
			return 0
		}
		return count(exactly.AllocationMode, exactly.Count)
	}
	minCount := int64(math.MaxInt32)
	for _, choice := range request.FirstAvailable {
		minCount = min(minCount, count(choice.AllocationMode, choice.Count))
	}
	return minCount
}

// deviceSearch is the device allocation state of one filter cycle.
type deviceSearch struct {
	claimRequirements
	// sharedCycleState applies to every node if all claims are allocated. Otherwise cycleStateByNode has a state
	// for each feasible node.
	sharedCycleState fwk.CycleState
	cycleStateByNode map[string]fwk.CycleState
	elapsedTime      time.Duration
	// includesVictimDevices is true if an allocation may include the devices of removed victims.
	includesVictimDevices bool
}

// prepareDevices initializes p.devices, which stays nil if the pod has no claims of its own.
func (p *filterCycle) prepareDevices() *model.FilterFailure {
	// Read the claims before PreFilter, so that a claim that changes in between either counts as
	// unallocated or results in a state with no devices to allocate.
	r := p.watcher.computeClaimRequirements(p.podWithOwnClaims)
	state, status := p.plugins.deviceAllocator.prepareCycleState(p.ctx, p.podWithOwnClaims, nodeDevices{})
	if status.IsSkip() {
		return nil
	}
	if !status.IsSuccess() {
		return p.internFailure(status, model.ClaimFailure)
	}
	p.deviceSearch = &deviceSearch{claimRequirements: r, sharedCycleState: state}
	if r.hasUnallocatedClaims {
		p.deviceSearch.cycleStateByNode = map[string]fwk.CycleState{}
		p.asyncAllocator.attachPod(p.pod, r.specHash)
	}
	return nil
}

func (s *deviceSearch) findNodeState(node string) fwk.CycleState {
	if s.hasUnallocatedClaims {
		return s.cycleStateByNode[node]
	}
	return s.sharedCycleState
}

func (p *filterCycle) checkDevices(n *nodeState) *model.FilterFailure {
	s, name := p.deviceSearch, n.infoWithoutPods.Node().Name
	if !s.hasUnallocatedClaims {
		if status := p.plugins.deviceAllocator.Filter(p.ctx, s.sharedCycleState, p.podWithOwnClaims, n.infoWithoutPods); !status.IsSuccess() {
			return p.internFailure(status, model.ClaimFailure)
		}
		return nil
	}
	if s.cycleStateByNode[name] != nil {
		return nil
	}
	if len(p.podWithOwnClaims.Spec.ResourceClaims) == 0 && n.hasAllocatableResources(s.extendedResources) {
		return nil
	}
	request := allocationRequest{
		pod:        p.podWithOwnClaims,
		claimsHash: s.claimsHash,
		node:       n.infoWithoutPods,
		devices:    p.watcher.inventory.computeNodeDevices(n, p.removedVictims),
	}
	if request.devices.freeDeviceCount < s.minDeviceCount {
		return failureInsufficientDevices
	}
	result, found := p.asyncAllocator.lookupResult(p.pod.allocationCache, request)
	if !found {
		result, found = p.searchDevicesSynchronously(request)
		if !found {
			p.asyncAllocator.submitRequest(p.pod.allocationCache, request)
			return failureAllocationPending
		}
	}
	if !result.status.IsSuccess() {
		return p.internFailure(result.status, model.ClaimFailure)
	}
	s.cycleStateByNode[name], s.includesVictimDevices = result.cycleState, s.includesVictimDevices || request.devices.includesVictimDevices
	return nil
}

// hasDeviceAlternatives reports whether nodes may differ in the firstAvailable alternative that
// they satisfy.
func (p *filterCycle) hasDeviceAlternatives() bool {
	return p.deviceSearch != nil && p.deviceSearch.hasUnallocatedClaims && p.deviceSearch.maxScore > 0
}

// scoreAlternatives returns the plugin's score for n, which must have passed FilterNode.
func (p *filterCycle) scoreAlternatives(n fwk.NodeInfo) int64 {
	state := p.deviceSearch.findNodeState(n.Node().Name)
	if state == nil {
		return 0
	}
	score, _ := p.plugins.deviceAllocator.Score(p.ctx, state, p.podWithOwnClaims, n) // fails only if Filter has not run
	return score
}

// searchDevicesSynchronously runs the allocator within the search budget. done is false if the search was
// skipped or did not complete.
func (p *filterCycle) searchDevicesSynchronously(request allocationRequest) (result allocationResult, done bool) {
	s, results := p.deviceSearch, p.pod.allocationCache
	isFast, isAsyncOnly := p.asyncAllocator.classifySearchCost(results)
	if isAsyncOnly {
		return result, false
	}
	timeout := p.searchBudget.computeTimeout(s.elapsedTime, isFast)
	if timeout <= 0 {
		return result, false
	}
	start := time.Now()
	result, outcome := p.asyncAllocator.searchDevices(p.ctx, request, timeout)
	duration := time.Since(start)
	s.elapsedTime += duration
	isExempt := outcome == searchCompleted && result.status.IsSuccess() &&
		s.elapsedTime <= p.searchBudget.perSearchTimeout/budgetExemptDivisor
	if !isExempt {
		p.searchBudget.remainingTime -= min(duration, timeout)
	}
	if outcome == searchCompleted {
		p.asyncAllocator.recordResult(results, request, result)
	}
	return result, outcome == searchCompleted
}

// searchOutcome is how a run of the allocator ended.
type searchOutcome int

const (
	searchCompleted searchOutcome = iota
	searchTimedOut
	searchStale // the claims changed after the request was created
)

// searchDevices runs the allocator on request for at most timeout. It may be called on any
// goroutine.
func (async *asyncAllocator) searchDevices(
	ctx context.Context, request allocationRequest, timeout time.Duration,
) (allocationResult, searchOutcome) {
	state, status := async.allocator.prepareCycleState(ctx, request.pod, request.devices)
	if !status.IsSuccess() || async.watcher.computeClaimRequirements(request.pod).claimsHash != request.claimsHash {
		return allocationResult{}, searchStale
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	status = async.allocator.Filter(ctx, state, request.pod, request.node)
	switch {
	case status.IsSuccess():
		return allocationResult{cycleState: state}, searchCompleted
	case ctx.Err() != nil:
		return allocationResult{}, searchTimedOut
	}
	return allocationResult{status: status}, searchCompleted
}
