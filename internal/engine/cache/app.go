package cache

import (
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// CompletingStateTimeout is how long an application without members stays in AppCompleting, where new
// pods can still join it.
const CompletingStateTimeout = 30 * time.Second

// App is an application: the pods that share an application ID, a queue and a user. Its originator
// is its first pod that is not a placeholder.
type App struct {
	ID string
	// DeclaredID is the ID that its pods declare. ID differs from it if another application
	// already uses it.
	DeclaredID     string
	Index          int
	Version        uint64
	Namespace      string
	Originator     model.PodRef
	User           policy.User
	Group          string
	Queue          *Queue
	PlacementRule  string
	Gang           *Gang
	SubmittedAt    time.Time
	HasGeneratedID bool // see model.Submission.HasGeneratedID

	Accounts []*Account
	// Pools are the node pools that the limits and guarantees of Accounts reference.
	Pools []*Pool
	// UserShare is nil unless Queue has the property SortsByUserShare.
	UserShare *UserShare
	// HasMaxAppsLimit is true if one of Accounts limits running applications. CountsAsRunning is
	// true while this application is included in their RunningAppCount.
	HasMaxAppsLimit, CountsAsRunning bool

	State    model.AppState
	History  []model.AppStateTransition
	IsClosed bool
	// RejectionMessage is the reason for AppRejected.
	RejectionMessage string
	savedAppState

	isBorrowing bool // see SetBorrowing

	Pods collections.IndexedSet[*Pod]
	// Driver is the pod that may be waiting for the application's pending pods, or nil.
	Driver *Pod
	// MemberCount excludes placeholders. AssignedCount is the number of pods that are assigned to
	// nodes.
	MemberCount, PlaceholderCount, AssignedCount int
	UsedResources, PendingResources, PeakUsage   resource.Vector
	Rank                                         AppRank

	sequenceNumber                        uint64
	position, queuePosition, userPosition int
	pendingPriorities                     sortedCounter[int32]
	// awaitingReservationCount is the number of reservations whose owners wait for Driver.
	awaitingReservationCount, driverPosition int
	// pendingCreationTimes counts the pending pods by creation time in Unix seconds, if
	// HasGeneratedID is true.
	pendingCreationTimes sortedCounter[int64]
	// completingTimer is armed during CompletingStateTimeout.
	completingTimer collections.Timer
}

// savedAppState holds the fields of App that cannot be derived from its pods. A snapshot copies it by value.
type savedAppState struct {
	HasRun bool
	// FailureMessage is the reason for AppFailing.
	FailureMessage string
	// DelayedSince is when the application would have started, if no pods had been backfilled on predictions.
	DelayedSince time.Time
	BackoffUntil time.Time
}

// NewApp returns an application for the pod first. It is in no queue yet.
func (c *Cache) NewApp(first *model.Pod) *App {
	a := &App{
		ID: first.Submission.App, DeclaredID: first.Submission.App, HasGeneratedID: first.Submission.HasGeneratedID,
		Namespace: first.Namespace, User: first.Submission.User, SubmittedAt: first.CreatedAt, sequenceNumber: c.nextSequenceNumber(),
		Pods: collections.IndexedSet[*Pod]{GetPositionPointer: func(p *Pod) *int { return &p.appPosition }},
	}
	if !first.IsPlaceholder {
		a.Originator = first.PodRef
	}
	return a
}

// AssignQueue sets the queue of an application that has not been added yet, the
// placement rule that selected that queue, and the group that is charged.
func (a *App) AssignQueue(q *Queue, rule, group string) {
	a.Queue, a.PlacementRule, a.Group = q, rule, group
}

// AddApp adds the new application a to the cache and to a.Queue.
func (c *Cache) AddApp(a *App) {
	a.Index = c.appIndexes.Allocate()
	c.Apps.SetMembership(a, true)
	c.addAppToQueue(a)
	c.SetAppState(a, model.AppNew)
}

// CloseApp moves a, which must have no pods, to the terminal state, and removes it from the cache.
func (c *Cache) CloseApp(a *App, state model.AppState) {
	c.SetAppState(a, state)
	c.removeAppFromQueue(a)
	c.Apps.SetMembership(a, false)
	c.appIndexes.Release(a.Index)
	a.IsClosed = true
}

// RejectApp moves a, which has not been added, to AppRejected for the reason in message.
func (c *Cache) RejectApp(a *App, message string) {
	a.RejectionMessage = message
	c.SetAppState(a, model.AppRejected)
}

// FailApp moves a to AppFailing for the reason in message.
func (c *Cache) FailApp(a *App, message string) {
	a.FailureMessage = message
	c.SetAppState(a, model.AppFailing)
}

// RecordStart records that a has run. The next RefreshApp moves it to AppRunning.
func (a *App) RecordStart() { a.HasRun = true }

// RecordBackfillDelay records that a would have started by now, if no pods had been backfilled on predictions.
func (a *App) RecordBackfillDelay(now time.Time) { a.DelayedSince = now }

// ResubmitApp makes first the originator of a, and resets the submission time to its creation
// time.
func (c *Cache) ResubmitApp(a *App, first *model.Pod) {
	a.Originator, a.SubmittedAt = first.PodRef, first.CreatedAt
}

// RenameApp sets a.ID to id.
func (c *Cache) RenameApp(a *App, id string) {
	a.ID = id
	for _, p := range a.Pods.Items {
		c.InvalidatePodView(p)
	}
}

// MoveApp changes the queue, placement rule and user of a, which must have no assigned pods.
func (c *Cache) MoveApp(a *App, to *Queue, rule string, user policy.User) {
	pods := a.ListPodsInState(PodStatePending)
	for _, p := range pods {
		c.DequeueOrUnassignPod(p)
	}
	c.RefreshApp(a)
	c.removeAppFromQueue(a)
	a.Queue, a.PlacementRule, a.User, a.Group = to, rule, user, ""
	c.updatePriorities(a)
	c.addAppToQueue(a)
	c.emitEvent(Event{Kind: AppClassesInvalidated, App: a})
	for _, p := range pods {
		c.EnqueuePodIfReady(p)
	}
}

func (c *Cache) addAppToQueue(a *App) {
	a.Queue.Apps.SetMembership(a, true)
	if c.appsByUser[a.User.Name] == nil {
		c.appsByUser[a.User.Name] = &collections.IndexedSet[*App]{GetPositionPointer: func(a *App) *int { return &a.userPosition }}
	}
	c.appsByUser[a.User.Name].SetMembership(a, true)
	c.attachAccounts(a)
	a.Rank = a.computeRank()
}

func (c *Cache) removeAppFromQueue(a *App) {
	if a.Gang != nil {
		c.RemoveReservation(a.Gang.Reservation)
	}
	c.detachAccounts(a)
	c.appsByUser[a.User.Name].SetMembership(a, false)
	if len(c.appsByUser[a.User.Name].Items) == 0 {
		delete(c.appsByUser, a.User.Name)
	}
	q := a.Queue
	q.Apps.SetMembership(a, false)
	if len(q.Apps.Items) == 0 && (q.IsDynamic || q.IsDraining) {
		c.scheduleQueueCleanup(q)
	}
}

func (a *App) updateMemberCount(p *Pod, sign int) {
	if p.IsPlaceholder {
		a.PlaceholderCount += sign
	} else {
		a.MemberCount += sign
	}
}

// ListPodsInState returns the pods of a that are in state, in scheduling order.
func (a *App) ListPodsInState(state PodState) (pods []*Pod) {
	for _, p := range a.Pods.Items {
		if p.State == state {
			pods = append(pods, p)
		}
	}
	slices.SortFunc(pods, (*Pod).Compare)
	return pods
}

// OldestMember returns the pod of a that was added to the cache first, ignoring placeholders, or
// nil. That is the originator while the originator exists.
func (a *App) OldestMember() (oldest *Pod) {
	for _, p := range a.Pods.Items {
		if !p.IsPlaceholder && (oldest == nil || p.CreationOrder.sequenceNumber < oldest.CreationOrder.sequenceNumber) {
			oldest = p
		}
	}
	return oldest
}

// StartBackoff suspends scheduling attempts for the pods of a for the duration d.
func (c *Cache) StartBackoff(a *App, d time.Duration) {
	a.BackoffUntil, a.Version = c.Now.Add(d), c.nextSequenceNumber()
}

// InvalidateAppView marks the cached views of a as stale.
func (c *Cache) InvalidateAppView(a *App) { a.Version = c.nextSequenceNumber() }

// IsBlockedByMaxApps reports whether maxapplications prevents a from starting.
func (a *App) IsBlockedByMaxApps() bool { return a.FindFirstExceededAccount(nil, nil) != nil }

// HasPendingPods reports whether a has a pod in the scheduling queue.
func (a *App) HasPendingPods() bool { return len(a.pendingPriorities) > 0 }

// HasCompletingTimedOut reports whether CompletingStateTimeout has elapsed without a new member.
func (a *App) HasCompletingTimedOut() bool {
	return a.State == model.AppCompleting && !a.completingTimer.IsArmed()
}

// RefreshApp recomputes the state and rank of a. It must be called after every change to the pods
// of a.
func (c *Cache) RefreshApp(a *App) {
	c.Epoch++
	c.recordVictimChange(nil, a)
	a.Version = c.nextSequenceNumber()
	c.updateAppState(a)
	c.updateDriverApps(a)
	for id, used := range a.UsedResources.All() {
		a.PeakUsage.RaiseToAmounts(resource.Amounts{{ID: id, Value: used}})
	}
	// Unready pods request nothing, so they do not make an application count towards
	// maxapplications.
	countsAsRunning := a.State == model.AppRunning && (a.AssignedCount > 0 || a.HasPendingPods()) ||
		a.State == model.AppAccepted && a.AssignedCount > 0
	if countsAsRunning != a.CountsAsRunning {
		for _, acc := range a.Accounts {
			if countsAsRunning {
				acc.RunningAppCount++
			} else {
				acc.RunningAppCount--
			}
		}
		a.CountsAsRunning = countsAsRunning
		if a.HasMaxAppsLimit {
			c.emitQuotaFreed(a.Accounts)
			c.emitEvent(Event{Kind: AppClassesInvalidated, App: a})
		}
	}
	c.StepTimer.Start(model.StepSortApps)
	c.updateAppRank(a)
	c.StepTimer.Stop(model.StepSortApps)
	c.updatePathRanks(a.Queue)
	c.emitEvent(Event{Kind: AppChanged, App: a})
}

func (c *Cache) updateAppState(a *App) {
	switch {
	case a.State == model.AppFailing:
	case a.MemberCount == 0:
		if a.State != model.AppCompleting {
			c.SetAppState(a, model.AppCompleting)
			c.ArmTimer(&a.completingTimer, c.Now.Add(CompletingStateTimeout), func() { c.RefreshApp(a) })
		}
	case a.State == model.AppRunning:
	case a.HasRun:
		if a.State == model.AppNew {
			c.SetAppState(a, model.AppAccepted)
		}
		c.SetAppState(a, model.AppRunning)
	case a.State != model.AppAccepted && (a.State != model.AppNew || a.HasPendingPods()):
		c.SetAppState(a, model.AppAccepted)
	}
}

// SetAppState moves a to state, and records the transition in the journal and in a.History.
func (c *Cache) SetAppState(a *App, state model.AppState) {
	c.DisarmTimer(&a.completingTimer)
	change := a.newChange(model.AppChanged)
	change.OldState, change.NewState, change.RejectionMessage = a.State, state, a.RejectionMessage
	c.RecordChange(change)
	a.State, a.Version = state, c.nextSequenceNumber()
	if state == model.AppNew {
		return
	}
	// History is bounded because an application can exist indefinitely, as a namespace's shared
	// application does.
	const retainedHeadCount, maxHistoryLength = 4, 64
	if len(a.History) == maxHistoryLength {
		a.History = slices.Concat(a.History[:retainedHeadCount], a.History[retainedHeadCount+2:])
	}
	a.History = append(a.History, model.AppStateTransition{Time: c.Now, State: state})
}

// newChange returns a journal entry about a. a is nil for a foreign pod.
func (a *App) newChange(kind model.ChangeKind) model.Change {
	change := model.Change{Kind: kind}
	if a != nil {
		change.App, change.User, change.Group = a.ID, a.User.Name, a.Group
		if a.Queue != nil {
			change.Queue = a.Queue.Path
		}
	}
	return change
}
