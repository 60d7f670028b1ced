package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/admit"
	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// preBoundPodGracePeriod bounds how long a pre-bound pod can stay over a limit.
	preBoundPodGracePeriod = 5 * time.Second
	// maxPreBoundPodCheckAge is the age above which a pre-bound pod is approved
	// without a check, as after an upgrade. The limits and the usage at its start
	// are unknown by then, and deleting it would lose work.
	maxPreBoundPodCheckAge = 10 * time.Minute
)

// unqueuedPodResourceLimit is the total that the pre-bound pods of one namespace may request if no queue
// accepts them. It is enough for debug pods and storage helpers.
var unqueuedPodResourceLimit = resource.List{resource.CPU: 1000, resource.Memory: 4 << 30, "ephemeral-storage": 16 << 30}

// enqueueLimitCheck queues p for enforceResourceLimits if it has usage that did not pass through the
// scheduling cycle. Until it is approved, that usage does not count against the other pods that
// are checked.
func (e *Engine) enqueueLimitCheck(p *cache.Pod) {
	if p.App == nil || p.State != cache.PodStatePlaced {
		return
	}
	var unapproved resource.Amounts
	switch {
	case p.UncheckedUsage == nil:
	case e.isUnapprovedPreBoundPod(p):
		unapproved = p.Charge
	default:
		unapproved = e.cache.ResourceTable.InternRequest(p.UncheckedUsage.RequestIncrease)
		if p.AssignedNode.Pool != nil {
			unapproved = resource.MergeAmounts(unapproved, p.AssignedNode.Pool.ToPoolAmounts(unapproved))
		}
	}
	e.cache.SetUnapprovedResources(p, unapproved)
	isQueueKnown := p.Attribution != nil || p.Submission.GroupLookupError == ""
	if p.UncheckedUsage != nil && isQueueKnown {
		e.podsAwaitingLimitCheck = append(e.podsAwaitingLimitCheck, p)
	}
}

// isUnapprovedPreBoundPod reports whether p was created with spec.nodeName and still has to pass the
// limit check.
func (e *Engine) isUnapprovedPreBoundPod(p *cache.Pod) bool {
	if p.UncheckedUsage == nil || !p.UncheckedUsage.IsPreBound || p.IsPermanent {
		return false
	}
	return p.LimitCheckResult != cache.LimitCheckPassed && e.cache.Now.Sub(p.CreatedAt) < maxPreBoundPodCheckAge
}

// isUnapprovedApp reports whether a runs only because of unapproved pre-bound pods.
func (e *Engine) isUnapprovedApp(a *cache.App) bool {
	return !slices.ContainsFunc(a.Pods.Items, func(p *cache.Pod) bool { return p.AssignedNode != nil && !e.isUnapprovedPreBoundPod(p) })
}

// unapprovedApps tracks the applications for which isUnapprovedApp holds during one enforceResourceLimits.
type unapprovedApps struct {
	isUnapproved   map[*cache.App]bool
	countByAccount map[*cache.Account]int64
}

func (u unapprovedApps) setAppUnapproved(a *cache.App, isUnapproved bool) {
	if u.isUnapproved[a] == isUnapproved {
		return
	}
	u.isUnapproved[a] = isUnapproved
	for _, acc := range a.Accounts {
		if isUnapproved {
			u.countByAccount[acc]++
		} else {
			u.countByAccount[acc]--
		}
	}
}

// enforceResourceLimits deletes the pre-bound pods that exceed a limit, reverts the resizes that exceed
// one, and records the binding of the other unchecked pods. It runs once a batch of inputs is
// complete, because recovery adds the pods of an account in any order.
func (e *Engine) enforceResourceLimits() {
	pods := collections.DrainSlice(&e.podsAwaitingLimitCheck)
	if len(pods) == 0 {
		return
	}
	unapproved := unapprovedApps{isUnapproved: map[*cache.App]bool{}, countByAccount: map[*cache.Account]int64{}}
	for _, p := range pods {
		if p.App != nil && e.isUnapprovedPreBoundPod(p) && !unapproved.isUnapproved[p.App] {
			unapproved.setAppUnapproved(p.App, e.isUnapprovedApp(p.App))
		}
	}
	for _, p := range pods {
		unchecked := p.UncheckedUsage
		if unchecked == nil || p.App == nil || p.LimitCheckResult == cache.LimitCheckFailed {
			continue
		}
		switch violation := e.findLimitViolation(p, unapproved); {
		case violation == "":
			unapproved.setAppUnapproved(p.App, false)
			e.cache.SetUnapprovedResources(p, nil)
			e.cache.SetLimitCheckResult(p, cache.LimitCheckPassed)
			e.cache.AddDecision(model.RecordBinding{Pod: p.PodRef, Attribution: admit.NewAttribution(p), Resources: unchecked.Resources})
		case e.isUnapprovedPreBoundPod(p):
			if !e.deferPreBoundPodDeletion(p) {
				e.evictPreBoundPod(p, violation)
			}
		default:
			e.cache.AddDecision(model.RevertResize{
				Pod: p.PodRef, CurrentResources: unchecked.Resources, PreviousResources: unchecked.CheckedResources, Violation: violation,
			})
		}
	}
}

func (e *Engine) evictPreBoundPod(p *cache.Pod, violation string) {
	message := "The pod is deleted because it set spec.nodeName and exceeds a limit. " + violation +
		" To make it wait for quota, select the node with nodeSelector."
	e.cache.AddDecision(model.RecordEvent{
		Pod: p.PodRef, IsWarning: true, Reason: model.ReasonLimitExceeded, Action: "Deleting", Message: message,
	})
	eviction := model.EvictPod{Pod: p.PodRef, Queue: p.App.Queue.Path, Message: message, PublicMessage: message}
	if p.IsTerminating || p.GracePeriod > preBoundPodGracePeriod {
		eviction.GracePeriod = preBoundPodGracePeriod
	}
	e.cache.AddDecision(eviction)
	e.cache.MarkPodReleasing(p, model.PodPreempted)
	e.cache.SetLimitCheckResult(p, cache.LimitCheckFailed)
}

// findLimitViolation describes a limit that p.UnapprovedResources exceeds, or returns "".
func (e *Engine) findLimitViolation(p *cache.Pod, unapproved unapprovedApps) string {
	// A pod that requests no resources, such as a debug pod or storage helper, is exempt from
	// maxapplications. Its charge has only the pod count.
	startsApplication := unapproved.isUnapproved[p.App] && len(p.BaseCharge()) > 1
	for _, acc := range p.App.Accounts {
		approvedAppCount := int64(acc.RunningAppCount) - unapproved.countByAccount[acc]
		if startsApplication && acc.MaxApps > 0 && approvedAppCount >= int64(acc.MaxApps) {
			return describeLimit(acc, model.LimitReason{Used: approvedAppCount, Max: int64(acc.MaxApps)})
		}
		approved := func(id resource.ID) int64 {
			return acc.UsedResources.At(id) - acc.NominatedResources.At(id) - acc.UnapprovedResources.At(id)
		}
		if limit, exceeded := acc.FindExceededLimit(p.UnapprovedResources, approved); exceeded {
			return describeLimit(acc, model.LimitReason{
				Resource: e.cache.ResourceTable.Name(limit.ID),
				Used:     approved(limit.ID), Requested: p.UnapprovedResources.At(limit.ID), Max: limit.Value,
			})
		}
	}
	if p.App.Queue.Path == policy.RecoveryQueue && len(p.UnapprovedResources) > 0 && !p.IsPermanent {
		return e.findUnqueuedLimitViolation(p)
	}
	return ""
}

// findUnqueuedLimitViolation applies unqueuedPodResourceLimit to p, which is in the recovery queue.
func (e *Engine) findUnqueuedLimitViolation(p *cache.Pod) string {
	var total resource.Vector
	total.Add(p.UnapprovedResources, 1)
	for _, a := range p.App.Queue.Apps.Items {
		if a.Namespace != p.Namespace {
			continue
		}
		for _, other := range a.Pods.Items {
			if !other.IsPermanent {
				total.Add(other.Charge, 1)
				total.Add(other.UnapprovedResources, -1)
			}
		}
	}
	for _, request := range p.BaseCharge() {
		name := e.cache.ResourceTable.Name(request.ID)
		if name != resource.Pods && p.UnapprovedResources.At(request.ID) > 0 && total.At(request.ID) > unqueuedPodResourceLimit[name] {
			return fmt.Sprintf("No queue accepts the pod, and such pods of one namespace may request at most %s %s in total.",
				name.FormatAmount(unqueuedPodResourceLimit[name]), name.KubernetesName())
		}
	}
	return ""
}

func describeLimit(acc *cache.Account, limit model.LimitReason) string {
	limit.Queue, limit.Subject = acc.Queue.Path, acc.Subject.Name
	return (&model.Reason{Cause: acc.Cause(), Limit: &limit}).String()
}
