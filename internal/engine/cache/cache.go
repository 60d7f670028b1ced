// Package cache holds the state that the engine's packages share: pods, applications,
// queues, nodes and reservations, with their usage totals and scheduling order.
//
// Other packages read its fields, change them only through its methods, and observe
// changes as events. They assign fields only in values that the cache does not store
// yet: a RequestInfo, a PlannedStart, or a Reservation before SetReservation.
// Start reading at Cache and Pod.
package cache

import (
	"fmt"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/prediction"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Cache is the state that all parts of the engine share.
type Cache struct {
	Now           time.Time
	Policy        *policy.Partition
	Options       model.Options
	Constraints   model.Constraints
	StepTimer     model.StepTimer
	ResourceTable *resource.Table
	collections.Timers
	// Output collects what the next call to Schedule returns.
	Output model.ScheduleOutput
	// WorkUnits measures the cost of searches. One unit is about the cost of checking one node.
	WorkUnits int
	// Epoch is incremented by every change to pods, nodes or policy.
	Epoch uint64
	// VictimChanges lists the changes that affect the cost of victims.
	VictimChanges VictimChangeLog

	Pods              map[model.UID]*Pod
	DisruptionBudgets map[string]int
	Apps              collections.IndexedSet[*App]
	// QueueOrderReservations are the reservations of QueueOrderReservationKind.
	QueueOrderReservations    collections.IndexedSet[*Reservation]
	ExclusiveReservationCount int
	// DriverApps are the applications that have pending pods and a placed Driver.
	DriverApps collections.IndexedSet[*App]
	// BoundedRunTimePodCount is the number of placed pods that have a run-time limit or a prediction.
	BoundedRunTimePodCount int
	RunHistory             prediction.History
	QueueTree
	Cluster

	runTimeLimitEnforcer   RunTimeLimitEnforcer
	podPriorityCounts      sortedCounter[int32] // of the pods of all applications
	borrowersByLender      map[model.LenderID][]*Pod
	appsByUser             map[string]*collections.IndexedSet[*App] // keyed by user name
	lastSequenceNumber     uint64
	events                 []Event
	usageHistory           usageHistory
	unlistedDevices        unlistedDeviceUsage
	deliveredEventCount    int
	podIndexes, appIndexes collections.IDAllocator
}

// New returns a cache without nodes or pods.
func New(now time.Time, partition *policy.Partition, options model.Options, constraints model.Constraints) *Cache {
	c := &Cache{
		Now: now, Options: options, Constraints: constraints, StepTimer: model.NoopStepTimer{},
		ResourceTable: resource.NewTable(), Timers: collections.NewTimers(),
		Pods: map[model.UID]*Pod{}, DisruptionBudgets: map[string]int{},
		borrowersByLender:      map[model.LenderID][]*Pod{},
		appsByUser:             map[string]*collections.IndexedSet[*App]{},
		Apps:                   collections.IndexedSet[*App]{GetPositionPointer: func(a *App) *int { return &a.position }},
		QueueOrderReservations: collections.IndexedSet[*Reservation]{GetPositionPointer: func(res *Reservation) *int { return &res.position }},
		DriverApps:             collections.IndexedSet[*App]{GetPositionPointer: func(a *App) *int { return &a.driverPosition }},
		Queues:                 map[string]*Queue{},
		ReclaimableQueues:      collections.IndexedSet[*Queue]{GetPositionPointer: func(q *Queue) *int { return &q.reclaimableQueuesPosition }},
		NodeByName:             map[string]*Node{},
		Nodes:                  collections.IndexedSet[*Node]{GetPositionPointer: func(n *Node) *int { return &n.position }},
	}
	c.Root = c.addQueue(nil, partition.Root, false)
	return c
}

// SetTime sets Now.
func (c *Cache) SetTime(now time.Time) { c.Now = now }

// SetOptions replaces Options and increments Epoch, which invalidates the results that depend on them.
func (c *Cache) SetOptions(options model.Options) {
	c.Options = options
	c.Epoch++
}

// SetStepTimer sets the timer that measures the engine's steps.
func (c *Cache) SetStepTimer(timer model.StepTimer) { c.StepTimer = timer }

// SetDisruptionBudget records how many more disruptions the named PodDisruptionBudget allows.
func (c *Cache) SetDisruptionBudget(name string, allowed int) { c.DisruptionBudgets[name] = allowed }

// RemoveDisruptionBudget removes the named PodDisruptionBudget.
func (c *Cache) RemoveDisruptionBudget(name string) { delete(c.DisruptionBudgets, name) }

// AddWorkUnits charges units to the current work budget.
func (c *Cache) AddWorkUnits(units int) { c.WorkUnits += units }

// ResetWorkUnits starts a new work budget.
func (c *Cache) ResetWorkUnits() { c.WorkUnits = 0 }

// TakeOutput returns and clears the decisions and changes that were collected since the last call.
func (c *Cache) TakeOutput() model.ScheduleOutput {
	output := c.Output
	c.Output = model.ScheduleOutput{}
	return output
}

// DiscardChanges clears the journal entries that TakeOutput would return, and keeps the decisions.
func (c *Cache) DiscardChanges() { c.Output.Changes = nil }

// Event notifies the engine's other packages of a committed change; the operations of a Tx emit
// none. Fields that do not apply to Kind are nil.
type Event struct {
	Kind        EventKind
	Pod         *Pod
	App         *App
	Queue       *Queue
	Node        *Node
	Account     *Account
	Reservation *Reservation
	UserShare   *UserShare
}

// EventKind identifies the type of an Event.
type EventKind uint8

// The kinds of event.
const (
	PodChanged             EventKind = iota // Pod entered or left PodStatePending, or its equivalence class may have changed
	PodAssigned                             // Pod was assigned to Node
	PodUnassigned                           // Pod was removed from Node
	PodEndTimeChanged                       // the estimated end of Pod on Node changed
	PodTerminationOverdue                   // Pod.IsTerminationOverdue became true
	AppChanged                              // the pods, state or rank of App changed
	AppClassesInvalidated                   // the equivalence class of any pending pod of App may have changed
	PrioritiesChanged                       // the priority of some pods of App changed
	QueueRankChanged                        // the order of Queue among its siblings may have changed
	UserShareChanged                        // the order of the applications of UserShare may have changed
	NodeResourcesFreed                      // a pod or a reservation released resources on Node
	QuotaFreed                              // a pod or a reservation released quota in Account
	UsageChanged                            // the usage of Queue changed other than by a placement
	NodeChanged                             // Node was added, removed or updated
	ReservationInvalidated                  // Reservation must be recomputed
	NominationReady                         // all victims of the nomination Reservation have terminated
	NominationCancelled                     // the pods of the nomination Reservation are pending again
)

func (c *Cache) emitEvent(e Event) { c.events = append(c.events, e) }

// NextEvent returns the oldest event that has not been delivered.
func (c *Cache) NextEvent() (Event, bool) {
	if c.deliveredEventCount == len(c.events) {
		clear(c.events)
		c.events, c.deliveredEventCount = c.events[:0], 0
		return Event{}, false
	}
	c.deliveredEventCount++
	return c.events[c.deliveredEventCount-1], true
}

// AddDecision appends d to Output.
func (c *Cache) AddDecision(d model.Decision) { c.Output.Decisions = append(c.Output.Decisions, d) }

// RecordChange appends change to the journal, with the current time.
func (c *Cache) RecordChange(change model.Change) {
	change.Time = c.Now
	c.Output.Changes = append(c.Output.Changes, change)
}

// RecordWarningEvent adds a decision to record a Kubernetes Event of type Warning about p.
func (c *Cache) RecordWarningEvent(p *Pod, format string, args ...any) {
	c.AddDecision(model.RecordEvent{
		Pod: p.PodRef, IsWarning: true, Reason: "Scheduling", Action: "Scheduling", Message: fmt.Sprintf(format, args...),
	})
}

// ToResourceList converts v to a list that is keyed by resource name.
func (c *Cache) ToResourceList(v *resource.Vector) resource.List {
	return c.ResourceTable.ToList(v.Amounts())
}

// nextSequenceNumber returns a unique, increasing number, which is used for tie-breaking and for versions.
func (c *Cache) nextSequenceNumber() uint64 {
	c.lastSequenceNumber++
	return c.lastSequenceNumber
}
