package wsv1

import (
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

// Application is an application with its pods.
type Application struct {
	ID               string              `json:"applicationID"`
	UsedResources    resource.List       `json:"usedResource,omitempty"`
	MaxUsedResources resource.List       `json:"maxUsedResource,omitempty"`
	PendingResources resource.List       `json:"pendingResource,omitempty"`
	Partition        string              `json:"partition"`
	Queue            string              `json:"queueName"`
	SubmissionTime   int64               `json:"submissionTime,omitempty"`
	FinishedTime     int64               `json:"finishedTime,omitempty"`
	Requests         []Request           `json:"requests,omitempty"`
	Allocations      []Allocation        `json:"allocations,omitempty"`
	State            model.AppState      `json:"applicationState"`
	User             string              `json:"user,omitempty"`
	Groups           []string            `json:"groups,omitempty"`
	RejectedMessage  string              `json:"rejectedMessage,omitempty"`
	StateLog         []Transition        `json:"stateLog,omitempty"`
	Placeholders     []PlaceholderCounts `json:"placeholderData,omitempty"`
	HasReservations  bool                `json:"hasReserved,omitempty"`
	Reservations     []string            `json:"reservations,omitempty"`
	Priority         int32               `json:"maxRequestPriority,omitempty"`
	StartTimeMillis  int64               `json:"startTime,omitempty"`
	ResourceHistory  ResourceHistory     `json:"resourceHistory"`
	BackoffDeadline  time.Time           `json:"backoffDeadline,omitzero"`
}

// Transition records when an application entered a state.
type Transition struct {
	Time  int64          `json:"time"`
	State model.AppState `json:"applicationState"`
}

// PlaceholderCounts counts the placeholders of one task group.
type PlaceholderCounts struct {
	TaskGroup     string        `json:"taskGroupName"`
	Count         int           `json:"count,omitempty"`
	Resource      resource.List `json:"minResource,omitempty"`
	ReplacedCount int           `json:"replaced,omitempty"`
	TimedOutCount int           `json:"timedout,omitempty"`
}

// NewApplication renders an application.
func NewApplication(app *model.AppView, tracker *ResourceTracker) Application {
	a := Application{
		ID: app.ID, Partition: PartitionName, Queue: app.Queue, State: app.State,
		User: app.User.Name, Groups: app.User.Groups, RejectedMessage: app.RejectionMessage,
		MaxUsedResources: app.PeakUsage, PendingResources: app.PendingResources, Priority: app.Priority,
		SubmissionTime: toUnixNanos(app.SubmittedAt), BackoffDeadline: app.BackoffUntil,
	}
	var started time.Time
	for _, transition := range app.StateHistory {
		a.StateLog = append(a.StateLog, Transition{Time: toUnixNanos(transition.Time), State: transition.State})
		if transition.State == model.AppRunning && started.IsZero() {
			started = transition.Time
		}
		if aggregate.IsTerminalState(transition.State) {
			a.FinishedTime = toUnixNanos(transition.Time)
		}
	}
	a.StartTimeMillis = started.UnixMilli()
	if !aggregate.IsTerminalState(app.State) {
		a.ResourceHistory = tracker.getHistory(app.ID)
	}
	a.addPods(app.Pods)
	if app.Gang != nil {
		for _, group := range app.Gang.GroupProgress {
			if group.PlaceholderCount > 0 {
				a.Placeholders = append(a.Placeholders, PlaceholderCounts{
					TaskGroup: group.Name, Count: group.PlaceholderCount, Resource: group.Request,
					ReplacedCount: group.ReplacedCount, TimedOutCount: group.TimedOutCount,
				})
			}
		}
	}
	return a
}

func (a *Application) addPods(pods []*model.PodView) {
	for _, pod := range pods {
		if pod.AssignedNode == "" {
			a.Requests = append(a.Requests, newRequest(pod))
		} else {
			a.Allocations = append(a.Allocations, newAllocation(pod))
			if !pod.IsPlaceholder {
				a.UsedResources = aggregate.AddResources(a.UsedResources, pod.Charge())
			}
		}
		if pod.ReservedNode != "" {
			a.Reservations = append(a.Reservations, pod.ReservedNode)
		}
	}
	slices.Sort(a.Reservations)
	a.Reservations = slices.Compact(a.Reservations)
	a.HasReservations = len(a.Reservations) > 0
}
