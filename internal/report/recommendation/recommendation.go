// Package recommendation computes the queue file edits that let a pod start when limits block it.
// Every recommendation is validated and tested in a dry run. Start at RecommendEdits.
package recommendation

import (
	"context"
	"errors"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
)

// Request identifies a pod in the scheduling queue, with its application, its pending status and
// the current view.
type Request struct {
	View   *model.View
	App    *model.AppView
	Pod    *model.PodView
	Status *model.PendingStatus
}

// DryRunFunc applies a policy to a copy of the scheduler's state, and reports the outcome for one
// pod.
type DryRunFunc func(context.Context, *policy.Partition, model.PodRef) (*DryRunResult, error)

// DryRunResult is the outcome of a DryRunFunc for its pod.
type DryRunResult struct {
	// PendingStatus is nil if the pod started.
	PendingStatus *model.PendingStatus
	// PodsStartedEarlier lists the pods that started before the pod in the dry run.
	PodsStartedEarlier []apiv1.PodRef
	EvictionCount      int
}

// Recommendation is a valid set of edits and the result of its dry run.
type Recommendation struct {
	Edits []apiv1.Edit
	DryRunResult
	// IncludesOtherPods is true if the raised limits also cover other pending pods, which would
	// otherwise consume the added quota.
	IncludesOtherPods bool
}

// ErrNoEdit means that no valid edit of the queue file was found.
var ErrNoEdit = errors.New("no valid change to the queue file was found")

// RecommendEdits returns the edits to file that raise the limits that block req.Pod. It first raises
// them for that pod only. If other pods consume the added quota in the dry run, it raises them for
// all pending pods, and then tries to reduce that to the pods that started before req.Pod.
func RecommendEdits(ctx context.Context, req Request, file *config.Queues, dryRun DryRunFunc) (*Recommendation, error) {
	tryEdits := func(includePod func(*model.PodView) bool) (*Recommendation, error) {
		edits, partition, err := req.computeEdits(file, includePod)
		if err != nil {
			return nil, err
		}
		result, err := dryRun(ctx, partition, req.Pod.PodRef)
		if err != nil {
			return nil, err
		}
		return &Recommendation{Edits: edits, DryRunResult: *result, IncludesOtherPods: includePod != nil}, nil
	}
	forPodOnly, err := tryEdits(nil)
	isSufficient := err == nil && (forPodOnly.PendingStatus == nil || len(ListExceededLimits(forPodOnly.PendingStatus)) == 0)
	isFatal := err != nil && !errors.Is(err, ErrNoEdit)
	if isSufficient || isFatal {
		return forPodOnly, err
	}
	forAllPending, err := tryEdits(func(*model.PodView) bool { return true })
	if err != nil || forAllPending.PendingStatus != nil {
		return forAllPending, err
	}
	startedBefore := make(map[apiv1.PodRef]bool, len(forAllPending.PodsStartedEarlier))
	for _, pod := range forAllPending.PodsStartedEarlier {
		startedBefore[pod] = true
	}
	isGangPending := req.App.Gang != nil && req.App.Gang.Phase == model.GangWaiting
	forEarlierPods, err := tryEdits(func(pod *model.PodView) bool {
		return startedBefore[render.NewPodRef(pod.PodRef)] && (!isGangPending || pod.App != req.App.ID)
	})
	if err != nil || forEarlierPods.PendingStatus != nil {
		return forAllPending, ctx.Err()
	}
	return forEarlierPods, nil
}

// ListExceededLimits returns the entries of status.ApplicableLimits that the pod's request would
// exceed.
func ListExceededLimits(status *model.PendingStatus) []*model.Reason {
	return slices.DeleteFunc(slices.Clone(status.ApplicableLimits), func(r *model.Reason) bool {
		return ComputeRequiredMax(r.Limit) <= r.Limit.Max
	})
}

// ComputeRequiredMax returns the smallest maximum of l that admits the request: the sum of Used,
// Reserved and Requested.
func ComputeRequiredMax(l *model.LimitReason) int64 {
	return resource.SaturatingAdd(resource.SaturatingAdd(l.Used, l.Reserved), l.Requested)
}

// computeEdits raises every applicable limit enough for req.Pod and for the other pending pods
// that includePod selects. A nil includePod selects none.
func (req Request) computeEdits(file *config.Queues, includePod func(*model.PodView) bool) ([]apiv1.Edit, *policy.Partition, error) {
	e, err := newEditor(file, req)
	if err != nil {
		return nil, nil, err
	}
	for _, exceeded := range req.Status.ApplicableLimits {
		limit := *exceeded.Limit
		if includePod != nil {
			limit.Reserved = max(limit.Reserved, req.sumPendingDemand(exceeded, includePod))
		}
		if requiredMax := ComputeRequiredMax(&limit); requiredMax > limit.Max {
			e.raiseExceededLimit(exceeded, requiredMax)
		}
	}
	return e.buildResult()
}

// sumPendingDemand returns the amount that the other pending pods selected by includePod would
// charge to exceeded.Limit. For maxapplications, it counts their applications that are not running
// yet.
func (req Request) sumPendingDemand(exceeded *model.Reason, includePod func(*model.PodView) bool) (sum int64) {
	name := exceeded.Limit.Resource
	isIncluded := func(pod *model.PodView) bool {
		return pod.AssignedNode == "" && pod.UID != req.Pod.UID && includePod(pod)
	}
	for _, app := range req.View.Apps {
		switch {
		case !app.IsChargedTo(exceeded):
		case name == "":
			if app != req.App && !app.CountsAsRunning && slices.ContainsFunc(app.Pods, isIncluded) {
				sum++
			}
		default:
			for _, pod := range app.Pods {
				if isIncluded(pod) {
					sum = resource.SaturatingAdd(sum, pod.Charge()[name])
				}
			}
		}
	}
	return sum
}
