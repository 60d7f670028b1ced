package admit

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// admissionRetryInterval is the interval at which unadmitted pods are retried even without a pod update,
// because the application or draining queue that blocked them may have been removed.
const admissionRetryInterval = 30 * time.Second

// rejection is the reason why a pod was not admitted to an application.
type rejection struct {
	cause         model.PendingCause
	failureReason string // the reason of the FailPod decision; empty if the pod stays unadmitted
	message       string
	// appError is set if the rejection applies to the application that the pod would have created.
	appError error
}

func newAppRejection(id string, err error) *rejection {
	return &rejection{
		cause: model.CauseRejected, failureReason: model.ReasonRejected,
		message: fmt.Sprintf("application %s is rejected: %s", id, err), appError: err,
	}
}

func newGangTimeoutRejection(a *cache.App) *rejection {
	return &rejection{cause: model.CauseRejected, failureReason: model.ReasonGangTimeout, message: a.FailureMessage}
}

type rejectionState struct {
	unadmittedPods collections.IndexedSet[*cache.Pod]
	retryTimer     collections.Timer
	// podsToReadmit have been detached from an application and await ReadmitDetachedPods.
	podsToReadmit []*cache.Pod
	// rejectedApps deduplicates rejections, so that the pods of one application add only one entry
	// to the terminated applications.
	rejectedApps map[applicationName]*recentRejection
	// rejectedGangs contains the gangs that were recently rejected or have recently failed.
	rejectedGangs map[applicationName]*recentRejection
}

// recentRejection is a rejection that is cached by applicationName for cache.CompletingStateTimeout.
type recentRejection struct {
	*rejection
	rejectedAt  time.Time
	expiryTimer collections.Timer
}

func newRejectionState() rejectionState {
	var indexes collections.PagedArray[int]
	return rejectionState{
		unadmittedPods: collections.IndexedSet[*cache.Pod]{GetPositionPointer: func(p *cache.Pod) *int { return indexes.At(p.Index) }},
		rejectedApps:   map[applicationName]*recentRejection{}, rejectedGangs: map[applicationName]*recentRejection{},
	}
}

func (ad *Admitter) cacheRejection(entries map[applicationName]*recentRejection, id applicationName, rej *rejection) {
	r := cmp.Or(entries[id], &recentRejection{})
	entries[id], r.rejection, r.rejectedAt = r, rej, ad.cache.Now
	ad.cache.ArmTimer(&r.expiryTimer, r.rejectedAt.Add(cache.CompletingStateTimeout), func() {
		if entries[id] == r {
			delete(entries, id)
		}
	})
}

func (ad *Admitter) recordGangRejection(id applicationName, rej *rejection) {
	ad.cacheRejection(ad.rejectedGangs, id, &rejection{cause: rej.cause, failureReason: rej.failureReason, message: rej.message})
}

// findRecentGangRejection returns the rejection of p's gang if that was recently rejected or failed,
// and otherwise nil. It catches members that were being created at that time: if only the
// originator declares the gang, they would otherwise be scheduled individually. A pod without a
// task group is exempt if it was created a second or more after the rejection, or has a generated
// ID.
func (ad *Admitter) findRecentGangRejection(p *cache.Pod) *rejection {
	gangRejection, s := ad.rejectedGangs[getApplicationName(p)], &p.Submission
	if gangRejection == nil || s.Gang != nil && !p.IsPlaceholder {
		return nil
	}
	if p.TaskGroup != "" || p.CreatedAt.Sub(gangRejection.rejectedAt) < time.Second && !s.HasGeneratedID {
		return gangRejection.rejection
	}
	return nil
}

// rejectPod fails p, or deletes it if it is a placeholder. If rej has no failureReason, or p's
// controller would recreate a failed pod, p becomes Unadmitted instead and is retried.
func (ad *Admitter) rejectPod(p *cache.Pod, rej *rejection) {
	c, reason := ad.cache, &model.Reason{Cause: rej.cause, Detail: rej.message}
	if rej.appError != nil {
		if p.Submission.Gang != nil {
			ad.recordGangRejection(getApplicationName(p), rej)
		}
		if !reason.IsEquivalent(p.Reason) {
			ad.recordRejection(p, rej)
		}
	}
	switch {
	case rej.failureReason != "" && p.IsPlaceholder:
		c.AddDecision(model.DeletePlaceholder{Pod: p.PodRef})
	case rej.failureReason != "" && !p.IsRecreatedOnFailure:
		c.AddDecision(model.FailPod{Pod: p.PodRef, InputPod: p.Pod, Reason: rej.failureReason, Message: rej.message})
	default:
		p.MarkUnadmitted()
		ad.unadmittedPods.SetMembership(p, true)
		c.SetPendingReason(p, reason)
		if !ad.retryTimer.IsArmed() {
			c.ArmTimer(&ad.retryTimer, c.Now.Add(admissionRetryInterval), ad.retryUnadmittedPods)
		}
	}
}

func (ad *Admitter) removeUnadmittedPod(p *cache.Pod) {
	ad.unadmittedPods.SetMembership(p, false)
	if len(ad.unadmittedPods.Items) == 0 {
		ad.cache.DisarmTimer(&ad.retryTimer)
	}
}

// UnadmittedPods returns the pods in state cache.Unadmitted. The caller must not modify or retain
// the slice.
func (ad *Admitter) UnadmittedPods() []*cache.Pod { return ad.unadmittedPods.Items }

// HandlePolicyChange clears the cached gang rejections and retries the unadmitted pods.
func (ad *Admitter) HandlePolicyChange() {
	clear(ad.rejectedGangs)
	ad.retryUnadmittedPods()
}

func (ad *Admitter) retryUnadmittedPods() {
	byCreationOrder := func(a, b *cache.Pod) int { return a.CreationOrder.Compare(b.CreationOrder) }
	for _, p := range slices.SortedFunc(slices.Values(ad.unadmittedPods.Items), byCreationOrder) {
		ad.DetachPod(p)
		ad.AdmitPod(p)
	}
}

// recordRejection adds a rejected application for p to the terminated applications, unless one
// with the same name and message was added recently.
func (ad *Admitter) recordRejection(p *cache.Pod, rej *rejection) {
	if last := ad.rejectedApps[getApplicationName(p)]; last != nil && last.message == rej.message {
		return
	}
	ad.cacheRejection(ad.rejectedApps, getApplicationName(p), rej)
	a := ad.cache.NewApp(p.Pod)
	ad.cache.SetAppState(a, model.AppNew)
	ad.cache.RejectApp(a, rej.appError.Error())
	ad.viewBuilder.AddTerminatedApp(a)
}
