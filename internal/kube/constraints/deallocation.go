package constraints

import (
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// reasonClaimUnavailable is the plugin's reason when a claim is allocated to devices that the node
// cannot access, for example after a failed bind.
const reasonClaimUnavailable = "resourceclaim not available on the node"

// deallocationDelay is the time that a pod has to be placed on a node with access to its allocated
// devices before they are deallocated.
const deallocationDelay = time.Second

var failureDeallocating = &model.FilterFailure{Reason: "the pod's devices are being released", Kind: model.ClaimFailure}

// pendingDeallocation is a scheduled deallocation of a pod's devices.
type pendingDeallocation struct {
	timer *time.Timer
	// claimsHash is the hash of the claims before the deallocation.
	claimsHash model.Digest
	// wasNoOp is set if the deallocation changed nothing. hasBlockedPod is set if it made
	// ReserveClaims fail.
	wasNoOp, hasBlockedPod atomic.Bool
}

// ReportUnschedulable implements model.Constraints.
func (c *Checker) ReportUnschedulable(uid model.UID) {
	p := c.pods[uid]
	if p == nil || c.plugins.deviceAllocator == nil {
		return
	}
	c.clearFinishedDeallocation(p)
	if p.pendingDeallocation != nil {
		return
	}
	// The plugin detects inaccessible devices only if the pod has no unallocated claims.
	allocated := *p.object
	allocated.Spec.ResourceClaims = filterSlice(allocated.Spec.ResourceClaims, func(ref *corev1.PodResourceClaim) bool {
		claim := c.watcher.findResourceClaim(p.object, ref)
		return claim != nil && claim.Status.Allocation != nil
	})
	// The plugin rejects every node until it has deleted the extended resource claim of an earlier
	// attempt.
	if len(c.watcher.listExtendedClaims(p.object)) > 0 {
		for _, n := range c.nodes {
			c.scheduleDeallocation(p, &allocated, n.infoWithoutPods)
			return
		}
	}
	allocated.Spec.InitContainers, allocated.Spec.Containers = nil, nil
	if len(allocated.Spec.ResourceClaims) == 0 {
		return
	}
	cycle, failure := c.PreFilter(uid)
	if failure != nil {
		return
	}
	for name, n := range c.nodes {
		if failure := cycle.FilterNode(name); failure != nil && failure.Reason == reasonClaimUnavailable {
			c.scheduleDeallocation(p, &allocated, n.infoWithoutPods)
			return
		}
	}
}

// scheduleDeallocation deallocates, after deallocationDelay, the devices that node cannot access.
// It has no effect if another pod uses them or if p is placed before then, for example by
// preemption.
func (c *Checker) scheduleDeallocation(p *podState, object *corev1.Pod, node fwk.NodeInfo) {
	s := &pendingDeallocation{claimsHash: c.watcher.computeClaimRequirements(p.object).claimsHash}
	ctx, plugin, claims, state := c.ctx, c.plugins.deviceAllocator, &c.watcher.claimNotifier, framework.NewCycleState()
	if _, status := plugin.PreFilter(ctx, state, object, nil); !status.IsSuccess() {
		return
	}
	plugin.Filter(ctx, state, object, node)
	p.pendingDeallocation, s.timer = s, time.AfterFunc(deallocationDelay, func() {
		_, status := plugin.PostFilter(ctx, state, object, nil)
		failed := status.Code() == fwk.Error
		if ctx.Err() != nil || !failed && status.Message() != "" {
			return // deallocated; the claim watch will send the notification
		}
		if failed {
			klog.FromContext(ctx).Error(
				status.AsError(), "Cannot release devices that the pod cannot use", "pod", klog.KObj(object),
			)
		}
		s.wasNoOp.Store(true)
		if failed || s.hasBlockedPod.Load() {
			claims.notifyChange()
		}
	})
}

// clearFinishedDeallocation clears p.pendingDeallocation once its outcome is visible to the next
// PreFilter.
func (c *Checker) clearFinishedDeallocation(p *podState) {
	s := p.pendingDeallocation
	if s == nil {
		return
	}
	if s.wasNoOp.Load() || s.claimsHash != c.watcher.computeClaimRequirements(p.object).claimsHash {
		s.timer.Stop()
		p.pendingDeallocation = nil
	}
}

// cancelDeallocation cancels the pending deallocation. If that has already started, it returns a
// failure, because the pod must not be bound with devices that it may have lost.
func (p *podState) cancelDeallocation() *model.FilterFailure {
	if s := p.pendingDeallocation; s != nil && !s.timer.Stop() {
		s.hasBlockedPod.Store(true)
		if !s.wasNoOp.Load() {
			return failureDeallocating
		}
	}
	p.pendingDeallocation = nil
	return nil
}
