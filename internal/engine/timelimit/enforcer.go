// Package timelimit enforces the run-time limits that package cache computes. It
// warns before a pod reaches its limit, expires the pod at the limit, and deletes
// it if it still runs after its grace period. Start at Enforcer.UpdatePod.
package timelimit

import (
	"fmt"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

const (
	// kubeletTimeout is how long after its limit and grace period a pod may take to terminate before it is deleted.
	kubeletTimeout = time.Minute
	// deletionGracePeriod caps the grace period of that deletion.
	deletionGracePeriod = 30 * time.Second
	// maxWarningLeadTime caps the time between the warning Event and the limit.
	maxWarningLeadTime = 5 * time.Minute
)

// Enforcer implements cache.RunTimeLimitEnforcer.
type Enforcer struct {
	cache     *cache.Cache
	podStates collections.PagedArray[podState] // by Pod.Index
}

type podState struct {
	// pendingRecordedLimit is the Limit of an emitted RecordRunTimeLimit that Pod.RecordedRunTimeLimit does not reflect
	// yet.
	pendingRecordedLimit time.Duration
	// expiryTimer fires for the warning and then at the limit. It was armed for armedStartTime and armedRunTimeLimit.
	expiryTimer       collections.Timer
	armedStartTime    cache.UnixNanos
	armedRunTimeLimit time.Duration
	// deletionTimer fires if the pod still runs after its limit and grace period.
	deletionTimer collections.Timer
}

// New returns the Enforcer for the pods of c.
func New(c *cache.Cache) *Enforcer { return &Enforcer{cache: c} }

// UpdatePod arms or disarms the timers that terminate p at limit.
func (e *Enforcer) UpdatePod(p *cache.Pod, limit cache.RunTimeLimit) {
	state := e.podStates.At(p.Index)
	if p.App != nil {
		e.recordLoweredRunTimeLimit(p, state)
	}
	switch {
	case p.State != cache.PodStatePlaced || p.IsUndeletable:
		e.cache.DisarmTimer(&state.expiryTimer)
		e.cache.DisarmTimer(&state.deletionTimer)
		p.SetForcedDeletionTime(time.Time{})
	case p.IsTerminating:
		// A delete request can set any grace period, so the limit is enforced on terminating pods
		// too.
		limit.LowerToDuration(p.RunTimeLimit, p.RunTimeLimitSource)
		if limit.Duration > 0 && p.App != nil && !state.deletionTimer.IsArmed() {
			e.armDeletionTimer(p, limit)
		}
	case p.IsReleasing:
	case limit.Duration == 0:
		e.cache.DisarmTimer(&state.expiryTimer)
	case !state.expiryTimer.IsArmed() || state.armedStartTime != p.StartedAt || state.armedRunTimeLimit != limit.Duration:
		e.armExpiryTimer(p, limit)
	}
}

// CancelExpiry cancels the warning and the expiry of p, but not its deletion.
func (e *Enforcer) CancelExpiry(p *cache.Pod) {
	e.cache.DisarmTimer(&e.podStates.At(p.Index).expiryTimer)
}

// DeletePod clears the state of p, which is on no node, before its index is reused.
func (e *Enforcer) DeletePod(p *cache.Pod) { *e.podStates.At(p.Index) = podState{} }

// recordLoweredRunTimeLimit emits one RecordRunTimeLimit if p declares a lower limit than its binding record.
func (e *Enforcer) recordLoweredRunTimeLimit(p *cache.Pod, state *podState) {
	switch declared := p.LowestDeclaredRunTimeLimit; {
	case p.RecordedRunTimeLimit <= declared:
		state.pendingRecordedLimit = 0
	case state.pendingRecordedLimit != declared:
		state.pendingRecordedLimit = declared
		e.cache.AddDecision(model.RecordRunTimeLimit{Pod: p.PodRef, RunTimeLimit: declared})
	}
}

// armExpiryTimer schedules a warning Event min(limit/10, maxWarningLeadTime) before p reaches limit,
// and then the expiry.
func (e *Enforcer) armExpiryTimer(p *cache.Pod, limit cache.RunTimeLimit) {
	c, state := e.cache, e.podStates.At(p.Index)
	state.armedStartTime, state.armedRunTimeLimit = p.StartedAt, limit.Duration
	end := p.StartedAt.Add(limit.Duration).Time()
	expire := func() { e.expirePod(p, limit) }
	if c.Options.DisableDiagnosis || p.IsPlaceholder || !end.After(c.Now) {
		c.ArmTimer(&state.expiryTimer, end, expire)
		return
	}
	c.ArmTimer(&state.expiryTimer, end.Add(-min(limit.Duration/10, maxWarningLeadTime)), func() {
		message := fmt.Sprintf("The pod will be stopped at %s, when it reaches its limit on run time of %s, set by %s.",
			end.UTC().Format(time.RFC3339), limit.Duration, limit.Source)
		c.AddDecision(model.RecordEvent{
			Pod: p.PodRef, IsWarning: true, Reason: "RunTimeLimitNear", Action: "Stopping", Message: message,
		})
		c.ArmTimer(&state.expiryTimer, end, expire)
	})
}

// expirePod terminates p, which has reached limit. The limit applies to placeholders
// too, since any user can create a pod with a placeholder's annotations.
func (e *Enforcer) expirePod(p *cache.Pod, limit cache.RunTimeLimit) {
	message := fmt.Sprintf("The pod has reached its limit on run time of %s, set by %s.", limit.Duration, limit.Source)
	if p.IsPlaceholder {
		e.deleteExpiredPod(p, message)
	} else {
		e.cache.AddDecision(model.ExpirePod{Pod: p.PodRef, Queue: p.App.Queue.Path, RunTimeLimit: limit.Duration, Message: message})
		e.armDeletionTimer(p, limit)
	}
	e.cache.MarkPodReleasing(p, model.PodExpired)
}

// armDeletionTimer schedules the deletion of p, if it still runs then, at max(p.Started + limit, now) +
// grace period + kubeletTimeout.
func (e *Enforcer) armDeletionTimer(p *cache.Pod, limit cache.RunTimeLimit) {
	end := max(p.StartedAt.Add(limit.Duration), cache.ToUnixNanos(e.cache.Now))
	at := end.Add(p.CappedGracePeriod() + kubeletTimeout).Time()
	endsInTime := func() bool { return p.IsTerminating && !p.DeletionTimestamp.After(at) }
	if endsInTime() {
		return
	}
	p.SetForcedDeletionTime(at)
	e.cache.ArmTimer(&e.podStates.At(p.Index).deletionTimer, at, func() {
		p.SetForcedDeletionTime(time.Time{})
		if endsInTime() || !p.IsReleasing {
			return
		}
		const format = "The pod is deleted because it still runs after its grace period and its limit on run time of %s, set by %s."
		e.deleteExpiredPod(p, fmt.Sprintf(format, limit.Duration, limit.Source))
	})
}

func (e *Enforcer) deleteExpiredPod(p *cache.Pod, message string) {
	gracePeriod := min(p.GracePeriod, deletionGracePeriod)
	e.cache.AddDecision(model.DeleteExpiredPod{Pod: p.PodRef, GracePeriod: gracePeriod, Message: message})
}
