// Package events stores the engine's recent changes as YuniKorn's event records, in a ring buffer
// whose writer never waits for a slow reader. Start reading at Ring.
package events

import (
	"fmt"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Record is the JSON form of an event.
type Record struct {
	Type         uint8  `json:"type"`
	ObjectID     string `json:"objectID,omitempty"`
	Message      string `json:"message,omitempty"`
	Time         int64  `json:"timestampNano"`
	ChangeType   uint8  `json:"eventChangeType,omitempty"`
	ChangeDetail uint16 `json:"eventChangeDetail,omitempty"`
	ReferenceID  string `json:"referenceID,omitempty"`
	Resource     struct {
		Amounts map[resource.Name]Quantity `json:"resources,omitempty"`
	} `json:"resource"`
}

// Quantity is an amount of one resource.
type Quantity struct {
	Value int64 `json:"value,omitempty"`
}

// Entry is the stored form of an event. It only references the engine's immutable values, so
// creating one does not allocate.
type Entry struct {
	eventCode
	time                  int64
	objectID, referenceID string
	amounts               resource.List
	message               fmt.Stringer
}

// ToRecord converts e to its JSON form.
func (e *Entry) ToRecord() Record {
	r := Record{Type: e.eventType, ChangeType: e.changeType, ChangeDetail: e.changeDetail, Time: e.time, ObjectID: e.objectID, ReferenceID: e.referenceID}
	if e.message != nil {
		r.Message = e.message.String()
	}
	r.Resource.Amounts = make(map[resource.Name]Quantity, len(e.amounts))
	for name, amount := range e.amounts {
		r.Resource.Amounts[name] = Quantity{amount}
	}
	return r
}

// staticMessage is a fmt.Stringer for a message that needs no formatting.
type staticMessage string

func (t staticMessage) String() string { return string(t) }

// eventCode is a record's type, eventChangeType and eventChangeDetail.
type eventCode struct {
	eventType, changeType uint8
	changeDetail          uint16
}

// The values of Record.Type.
const (
	typeRequest = iota + 1
	typeApp
	typeNode
	typeQueue
	typeUserGroup
)

// The values of Record.ChangeType.
const (
	codeUnspecified = iota
	changeSet
	changeAdd
	changeRemove
)

// The values of Record.ChangeDetail that Narwhal emits.
const (
	detailRequestCancel = 100

	detailAppAllocation = 200
	detailAppRequest    = 201
	detailAppRejected   = 202
	detailAppNew        = 203
	detailAppAccepted   = 204
	detailAppRunning    = 206
	detailAppCompleting = 207
	detailAppCompleted  = 208
	detailAppFailing    = 209
	detailAppFailed     = 210
	detailAppResuming   = 211
	detailAppExpired    = 212

	detailNodeDecommission = 300
	detailNodeSchedulable  = 302
	detailNodeAllocation   = 303
	detailNodeCapacity     = 304

	detailQueueDynamic = 401
	detailQueueMax     = 403
	detailQueueApp     = 405

	detailAllocationCancel      = 500
	detailAllocationPreempt     = 501
	detailAllocationTimeout     = 502
	detailAllocationReplaced    = 503
	detailAllocationNodeRemoved = 504

	detailUserLimit     = 600
	detailGroupLimit    = 601
	detailGroupLink     = 602
	detailUserResource  = 603
	detailGroupResource = 604
)
