package engine

import (
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/diagnosis"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

const (
	initialBindBackoff = time.Second
	maxBindBackoff     = time.Minute
	// maxBindAttempts is the number of failed binds at which a member of a running gang loses its
	// node. It is kept until then because the other members cannot make progress without it. Below
	// this number, any pod may also preempt again.
	maxBindAttempts = 5
)

// SetTime sets the current time for subsequent inputs and decisions.
func (e *Engine) SetTime(now time.Time) { e.cache.SetTime(now) }

// SetOptions replaces the engine's options.
func (e *Engine) SetOptions(options model.Options) {
	e.cache.SetOptions(options)
	e.placer.ResetNodeOrder()
}

// SetPolicy applies a queue configuration. Applications stay in their queues. It returns the
// queues in use that partition removes or leaves over their maximum.
func (e *Engine) SetPolicy(partition *policy.Partition) []model.ReducedQueue {
	defer e.dispatchEvents()
	reduced := e.cache.SetPolicy(partition)
	e.cache.Constraints.SetReplicaSpreading(partition.NodeOrder != policy.NodeOrderMostLoaded)
	e.placer.ResetNodeOrder()
	e.preemptionEvaluator.HandlePolicyChange()
	e.dispatchEvents()
	e.admitter.HandlePolicyChange()
	return reduced
}

// SetNode adds or updates a node.
func (e *Engine) SetNode(input *model.Node) {
	e.cache.SetNode(input)
	e.dispatchEvents()
}

// RemoveNode removes a node. Its pods stay charged to their queues until they are removed too.
func (e *Engine) RemoveNode(name string) {
	e.cache.RemoveNode(name)
	e.dispatchEvents()
}

// SetDisruptionBudget records how many more disruptions the named PodDisruptionBudget allows.
func (e *Engine) SetDisruptionBudget(name string, allowed int) {
	e.cache.SetDisruptionBudget(name, allowed)
}

// RemoveDisruptionBudget removes the named PodDisruptionBudget.
func (e *Engine) RemoveDisruptionBudget(name string) { e.cache.RemoveDisruptionBudget(name) }

// HandleConstraintsChange requeues pods after a change to the results of Constraints that the
// engine's inputs do not reflect, such as an update to a claim or to a placed pod's labels.
func (e *Engine) HandleConstraintsChange() { e.schedulingQueue.HandleConstraintsChange() }

// SetSucceededMember records that a gang member has succeeded. Call it before RemovePod.
func (e *Engine) SetSucceededMember(s *model.SucceededMember) {
	e.gangManager.SetSucceededMember(s)
	e.dispatchEvents()
}

// RemoveSucceededMember records that the Pod object of a succeeded gang member was deleted.
func (e *Engine) RemoveSucceededMember(uid model.UID) {
	e.gangManager.RemoveSucceededMember(uid)
	e.dispatchEvents()
}

// SetPod adds or updates a pod.
func (e *Engine) SetPod(input *model.Pod) {
	c := e.cache
	p := c.Pods[input.UID]
	if !input.UsesOtherScheduler && e.isTerminationOverdue(input) {
		// An overdue pod is charged only to its node, like a foreign pod.
		input = new(*input)
		input.UsesOtherScheduler = true
		if p != nil && !p.UsesOtherScheduler {
			e.RemovePod(p.UID)
			p = nil
		}
	}
	if p != nil && p.State == cache.PodStateDetached {
		// A detached pod is added again only if it has been bound, or if it is a foreign pod whose
		// nomination or size has changed.
		isBound := input.Node != "" && !p.IsPlaceholder
		if isBound || input.UsesOtherScheduler && (input.NominatedNodeName != p.NominatedNodeName || p.IsResizedBy(input)) {
			e.RemovePod(p.UID)
			e.SetPod(input)
		}
		return
	}
	if p == nil {
		p = c.NewPod(input)
		if !input.UsesOtherScheduler || input.Node != "" || input.NominatedNodeName != "" {
			e.placer.RecordRequest(p)
		}
		e.addPod(p)
	} else {
		previous := p.Pod
		c.UpdatePod(p, input)
		if !input.UsesOtherScheduler {
			e.admitter.HandleSubmissionChange(p, &previous.Submission)
		}
	}
	e.enqueueLimitCheck(p)
	e.dispatchEvents()
}

func (e *Engine) addPod(p *cache.Pod) {
	switch {
	case !p.UsesOtherScheduler:
		e.admitter.AdmitPod(p)
	case p.Node != "":
		e.cache.AddBoundPod(p)
	case p.NominatedNodeName != "":
		e.cache.AddOtherSchedulerNomination(p)
	default:
		e.addOtherSchedulerPod(p)
	}
}

// RemovePod removes a pod that has terminated or was deleted.
func (e *Engine) RemovePod(uid model.UID) {
	if p := e.cache.Pods[uid]; p != nil {
		e.removeOtherSchedulerPod(p)
		e.admitter.DetachPod(p)
		e.dispatchEvents()
		e.viewBuilder.DeletePodView(p)
		e.timeLimitEnforcer.DeletePod(p)
		e.cache.DeletePod(p)
	}
}

// HandleBindFailure reverts the placement of a pod whose bind has definitely failed. The pod is
// retried with exponential backoff.
func (e *Engine) HandleBindFailure(uid model.UID, message string) {
	e.revertPlacement(uid, message, true)
	e.dispatchEvents()
}

// HandleGangBindFailure is HandleBindFailure for all members that were to start a gang. They
// release their nodes and are scheduled together again.
func (e *Engine) HandleGangBindFailure(members []model.UID, message string) {
	for _, uid := range members {
		e.revertPlacement(uid, message, false)
	}
	e.dispatchEvents()
}

func (e *Engine) revertPlacement(uid model.UID, message string, othersBound bool) {
	c := e.cache
	p := c.Pods[uid]
	if p == nil || p.State != cache.PodStatePlaced || p.Node != "" || p.IsReleasing {
		return
	}
	backoff := min(initialBindBackoff<<min(p.FailedBindCount, 10), maxBindBackoff)
	p.RecordBindFailure(message, c.Now.Add(backoff))
	if p.FailedBindCount < maxBindAttempts {
		p.AllowPreemptionAgain()
	}
	c.RecordChange(p.NewChange(model.PodBindFailed))
	if othersBound && p.IsInRunningGang() && p.FailedBindCount < maxBindAttempts && p.AssignedNode.Exists() {
		res := c.NominatePods([]*cache.Pod{p}, nil)
		res.MarkQuotaChecked()
		e.scheduleNominationBind(res, p.BackoffUntil)
	} else {
		c.RemovePodFromNode(p)
		c.EnqueuePod(p)
	}
	c.SetPendingReason(p, diagnosis.NewBindFailureReason(p))
}

// HandleEvictionRejection records that the API server rejected the deletion of a pod. The pod is
// never selected as a victim again, and the nominations that waited for it are cancelled.
func (e *Engine) HandleEvictionRejection(uid model.UID) {
	if p := e.cache.Pods[uid]; p != nil && p.State == cache.PodStatePlaced && p.IsReleasing && !p.IsTerminating {
		e.cache.CancelEviction(p)
		for _, res := range slices.Clone(p.BlockedNominations) {
			e.cache.RemoveReservation(res)
		}
		e.dispatchEvents()
	}
}

// HandlePlaceholderRejection records that the API server rejected the creation of a placeholder
// for the application appID.
func (e *Engine) HandlePlaceholderRejection(appID, message string) {
	if a := e.admitter.FindAppByID(appID); a != nil && a.Gang != nil {
		e.gangManager.HandlePlaceholderRejection(a.Gang, message)
		e.dispatchEvents()
	}
}
