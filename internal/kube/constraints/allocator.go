package constraints

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/structured"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
)

// deviceAllocator wraps the DynamicResources plugin and passes it the devices of one node at a
// time. It is safe for concurrent use.
type deviceAllocator struct {
	*dynamicresources.DynamicResources
	view *deviceView
}

// PreFilter runs the plugin with no visible devices. That is sufficient to validate the claims and
// to use those that are already allocated.
func (a *deviceAllocator) PreFilter(
	ctx context.Context, state fwk.CycleState, pod *corev1.Pod, _ []fwk.NodeInfo,
) (*fwk.PreFilterResult, *fwk.Status) {
	return nil, a.preFilterWithDevices(ctx, state, pod, nodeDevices{})
}

func (a *deviceAllocator) preFilterWithDevices(
	ctx context.Context, state fwk.CycleState, pod *corev1.Pod, s nodeDevices,
) *fwk.Status {
	a.view.mu.Lock()
	defer a.view.mu.Unlock()
	a.view.visibleDevices, a.view.requestingPod = s, pod
	_, status := a.DynamicResources.PreFilter(ctx, state, pod, nil)
	return status
}

// prepareCycleState returns the cycle state with which Filter allocates from the devices in s.
func (a *deviceAllocator) prepareCycleState(ctx context.Context, pod *corev1.Pod, s nodeDevices) (fwk.CycleState, *fwk.Status) {
	state := framework.NewCycleState()
	return state, a.preFilterWithDevices(ctx, state, pod, s)
}

// deviceView is kube-scheduler's DRA manager, restricted to visibleDevices. Only the plugin's
// PreFilter lists devices.
type deviceView struct {
	fwk.SharedDRAManager
	watcher        *objectWatcher
	mu             sync.Mutex // locked during PreFilter
	visibleDevices nodeDevices
	requestingPod  *corev1.Pod
}

func (v *deviceView) ResourceSlices() fwk.ResourceSliceLister { return v }

func (v *deviceView) ListWithDeviceTaintRules() ([]*resourcev1.ResourceSlice, error) {
	return v.visibleDevices.listSlices(), nil
}

func (v *deviceView) ResourceClaims() fwk.ResourceClaimTracker {
	return claimView{v.SharedDRAManager.ResourceClaims(), v}
}

// claimView is the claim tracker of a deviceView. It also records pending allocations in the
// deviceInventory.
type claimView struct {
	fwk.ResourceClaimTracker
	view *deviceView
}

func (c claimView) GatherAllocatedState() (*structured.AllocatedState, error) {
	return c.view.visibleDevices.buildAllocatedState(), nil
}

// List returns only the claims for the requesting pod's extended resources, because PreFilter
// calls it only to find those.
func (c claimView) List() ([]*resourcev1.ResourceClaim, error) {
	return c.view.watcher.listExtendedClaims(c.view.requestingPod), nil
}

// AssumeClaimAfterAPICall trims claim as the informer does, since this copy stays cached until the
// claim next changes.
func (c claimView) AssumeClaimAfterAPICall(claim *resourcev1.ResourceClaim) error {
	claim.ManagedFields = nil
	return c.ResourceClaimTracker.AssumeClaimAfterAPICall(claim)
}

func (c claimView) SignalClaimPendingAllocation(uid types.UID, claim *resourcev1.ResourceClaim) error {
	defer c.syncPendingAllocation(uid)
	return c.ResourceClaimTracker.SignalClaimPendingAllocation(uid, claim)
}

func (c claimView) MaybeRemoveClaimPendingAllocation(uid types.UID, force bool) bool {
	defer c.syncPendingAllocation(uid)
	return c.ResourceClaimTracker.MaybeRemoveClaimPendingAllocation(uid, force)
}

func (c claimView) syncPendingAllocation(uid types.UID) {
	c.view.watcher.inventory.setAllocation(claimKey{claimUID: uid, isPending: true}, nil, func() *resourcev1.AllocationResult {
		return c.GetPendingAllocation(uid)
	})
}
