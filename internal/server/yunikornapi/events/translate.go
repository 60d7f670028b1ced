package events

import (
	"fmt"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

var detailByAppState = map[model.AppState]uint16{
	model.AppRejected: detailAppRejected, model.AppAccepted: detailAppAccepted, model.AppRunning: detailAppRunning,
	model.AppCompleting: detailAppCompleting, model.AppCompleted: detailAppCompleted,
	model.AppFailing: detailAppFailing, model.AppFailed: detailAppFailed, model.AppResuming: detailAppResuming,
}

// translator appends the entries for one change to out.
type translator struct {
	*model.Change
	outputSnapshot *Snapshot
	timestampNanos int64
	amounts        resource.List
}

func translateChange(out *Snapshot, change *model.Change) {
	t := translator{Change: change, outputSnapshot: out, timestampNanos: change.Time.UnixNano(), amounts: change.Amounts}
	var uid string
	if t.Pod != nil {
		uid, t.amounts = string(t.Pod.UID), t.Pod.Charge()
	}
	switch t.Kind {
	case model.PolicyChanged:
		t.emitLimitEvents(t.Policy.Root, policy.RootQueue)
	case model.QueueAdded:
		t.emitQueueEvent(changeAdd)
	case model.QueueRemoved:
		t.emitQueueEvent(changeRemove)
	case model.QueueMaxChanged:
		t.emitEvent(eventCode{typeQueue, changeSet, detailQueueMax}, t.Queue, "")
	case model.NodeAdded:
		t.emitEventWithMessage(eventCode{typeNode, changeAdd, codeUnspecified}, t.Node, "", staticMessage("Node added to the scheduler"))
	case model.NodeRemoved:
		t.emitEventWithMessage(eventCode{typeNode, changeRemove, detailNodeDecommission}, t.Node, "",
			staticMessage("Node removed from the scheduler"))
	case model.NodeResized:
		t.emitEvent(eventCode{typeNode, changeSet, detailNodeCapacity}, t.Node, "")
	case model.NodeCordoned:
		t.emitEventWithMessage(eventCode{typeNode, changeSet, detailNodeSchedulable}, t.Node, "", staticMessage("schedulable: false"))
	case model.NodeUncordoned:
		t.emitEventWithMessage(eventCode{typeNode, changeSet, detailNodeSchedulable}, t.Node, "", staticMessage("schedulable: true"))
	case model.AppChanged:
		t.emitApplicationEvents()
	case model.AppExpired:
		t.emitEvent(eventCode{typeApp, changeSet, detailAppExpired}, t.App, "")
	case model.PodQueued:
		t.emitEvent(eventCode{typeApp, changeAdd, detailAppRequest}, t.App, uid)
	case model.PodBlocked:
		if t.Reason != nil {
			t.emitEventWithMessage(eventCode{typeRequest, codeUnspecified, codeUnspecified}, uid, t.App, t.Reason)
		}
	case model.PodDequeued:
		t.emitEvent(eventCode{typeApp, changeRemove, detailRequestCancel}, t.App, uid)
	case model.PodPlaced, model.PodFoundBound:
		t.emitAllocationEvents(changeAdd, detailAppAllocation)
	case model.PodBindFailed:
		t.emitAllocationEvents(changeRemove, detailAllocationCancel)
	case model.PodReleased:
		t.emitTerminationEvents(detailAllocationCancel)
	case model.PodNodeRemoved:
		t.emitTerminationEvents(detailAllocationNodeRemoved)
	case model.PodPreempted:
		t.emitTerminationEvents(detailAllocationPreempt)
	case model.PodTimedOut, model.PodExpired:
		t.emitTerminationEvents(detailAllocationTimeout)
	case model.PodReplaced:
		t.emitTerminationEvents(detailAllocationReplaced)
	}
}

func (t *translator) emitEvent(c eventCode, object, reference string) {
	t.emitEventWithMessage(c, object, reference, nil)
}

func (t *translator) emitEventWithMessage(c eventCode, object, reference string, message fmt.Stringer) {
	t.outputSnapshot.appendEntry(Entry{eventCode: c, time: t.timestampNanos, objectID: object, referenceID: reference, amounts: t.amounts, message: message})
}

func (t *translator) emitLimitEvents(q *policy.Queue, path string) {
	for _, limit := range q.Limits {
		for _, user := range limit.Users {
			t.emitEvent(eventCode{typeUserGroup, changeSet, detailUserLimit}, user, path)
		}
		for _, group := range limit.Groups {
			t.emitEvent(eventCode{typeUserGroup, changeSet, detailGroupLimit}, group, path)
		}
	}
	for _, child := range q.Children {
		t.emitLimitEvents(child, path+"."+child.Name)
	}
}

func (t *translator) emitQueueEvent(change uint8) {
	c := eventCode{typeQueue, change, codeUnspecified}
	if t.IsDynamic {
		c.changeDetail = detailQueueDynamic
	}
	t.emitEvent(c, t.Queue, "")
}

func (t *translator) emitApplicationEvents() {
	if t.OldState == "" {
		t.emitEvent(eventCode{typeApp, changeAdd, detailAppNew}, t.App, "")
	}
	if t.OldState == "" && t.Queue != "" {
		t.emitEvent(eventCode{typeQueue, changeAdd, detailQueueApp}, t.Queue, t.App)
	}
	if t.OldState == model.AppNew && t.NewState == model.AppAccepted && t.Group != "" {
		t.emitEvent(eventCode{typeUserGroup, changeSet, detailGroupLink}, t.Group, t.App)
	}
	if detail, ok := detailByAppState[t.NewState]; ok {
		var message fmt.Stringer
		if t.RejectionMessage != "" {
			message = staticMessage(t.RejectionMessage)
		}
		t.emitEventWithMessage(eventCode{typeApp, changeSet, detail}, t.App, "", message)
	}
	if aggregate.IsTerminalState(t.NewState) && t.Queue != "" {
		t.emitEvent(eventCode{typeQueue, changeRemove, detailQueueApp}, t.Queue, t.App)
		t.emitEvent(eventCode{typeApp, changeRemove, codeUnspecified}, t.App, "")
	}
}

func (t *translator) emitAllocationEvents(change uint8, detail uint16) {
	uid := string(t.Pod.UID)
	t.emitEvent(eventCode{typeNode, change, detailNodeAllocation}, t.Node, uid)
	if t.Pod.UsesOtherScheduler {
		return
	}
	t.emitEvent(eventCode{typeUserGroup, change, detailUserResource}, t.User, t.Queue)
	if t.Group != "" {
		t.emitEvent(eventCode{typeUserGroup, change, detailGroupResource}, t.Group, t.Queue)
	}
	t.emitEvent(eventCode{typeApp, change, detail}, t.App, uid)
}

// emitTerminationEvents emits the removal of the pod's allocation and also of its request, which
// in YuniKorn still exists after the pod is placed.
func (t *translator) emitTerminationEvents(detail uint16) {
	t.emitAllocationEvents(changeRemove, detail)
	if !t.Pod.UsesOtherScheduler {
		t.emitEvent(eventCode{typeApp, changeRemove, detailRequestCancel}, t.App, string(t.Pod.UID))
	}
}
