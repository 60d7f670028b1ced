package engine

import (
	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// View returns a view of the current state. It rebuilds only the parts that have changed since the
// last call.
func (e *Engine) View() *model.View {
	e.cache.RefreshDerivedState()
	view := e.viewBuilder.BuildView(e.admitter.UnadmittedPods())
	view.StrandedAccelerators = e.placer.CountStrandedAccelerators()
	return view
}

// PendingStatus returns the reason why a pod is pending, or nil if the pod is not in the
// scheduling queue.
func (e *Engine) PendingStatus(uid model.UID) *model.PendingStatus {
	if p := e.cache.Pods[uid]; p != nil && p.State == cache.PodStatePending {
		return e.explainer.PendingStatus(p)
	}
	return nil
}

// EstimateStart estimates a pod's start time by replaying the scheduling queue within a work
// budget. It returns nil if the pod is not in the scheduling queue.
func (e *Engine) EstimateStart(uid model.UID) *model.StartTimeEstimate {
	if p := e.cache.Pods[uid]; p != nil && p.State == cache.PodStatePending {
		return e.explainer.EstimateStart(p)
	}
	return nil
}

// Timeline returns the running and expected work of the queue with the given path, by replaying
// the scheduling queue within a work budget. It returns nil if there is no such queue.
func (e *Engine) Timeline(queue string) *model.Timeline {
	if q := e.cache.Queues[queue]; q != nil {
		return e.explainer.BuildTimeline(q)
	}
	return nil
}

// IdleReservedResources returns the total of the resources that are free but reserved for pending
// pods.
func (e *Engine) IdleReservedResources() resource.List {
	return e.cache.ToResourceList(e.cache.IdleReservedResources())
}

// CheckConsistency returns a message for each cached total that differs from the value recomputed
// from the pods.
func (e *Engine) CheckConsistency() []string { return e.cache.CheckConsistency() }
