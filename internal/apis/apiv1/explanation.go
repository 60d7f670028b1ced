package apiv1

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Why explains the scheduling state of a pod. Each section includes a human-readable message.
type Why struct {
	Time           time.Time   `json:"time"`
	Summary        string      `json:"summary"`
	Pod            Pod         `json:"pod" doc:"Its reason is the obstacle."`
	Queue          string      `json:"queue,omitempty"`
	PlacementRule  string      `json:"rule,omitempty" doc:"What chose the queue."`
	User           string      `json:"user,omitempty"`
	Gang           *Gang       `json:"gang,omitempty"`
	QueuePosition  *Line       `json:"line,omitempty"`
	Estimate       *Estimate   `json:"estimate,omitempty" doc:"When a waiting pod is expected to start."`
	ResourceUsage  *Room       `json:"room,omitempty"`
	Preemption     *Preemption `json:"preemption,omitempty"`
	OtherReasons   []Reason    `json:"obstacles,omitempty" doc:"What else is in its way, behind its reason."`
	Remedies       []string    `json:"remedies,omitempty" doc:"What would let it start; any one will do."`
	Recommendation *Advice     `json:"advice,omitempty" doc:"The remedy that changes the queue file."`
}

// Advice is a recommended change to the queue file that has passed validation and been tested in a
// dry run.
type Advice struct {
	Edits     []Edit `json:"edits"`
	StartsPod bool   `json:"starts" doc:"The pod started in the dry run. If not, the remedy says what else it takes."`
}

// Edit is a change to one value of the queue file.
type Edit struct {
	Queue    string `json:"queue"`
	User     string `json:"user,omitempty" doc:"The value is in the entry of the queue's limits that names this user."`
	Group    string `json:"group,omitempty" doc:"Or this group."`
	Key      string `json:"key" doc:"Such as resources.max.vcore, maxresources.memory or maxapplications. For queues, to is an entry to add."`
	OldValue string `json:"from,omitempty"`
	NewValue string `json:"to"`
	Note     string `json:"note,omitempty"`
}

// Line is a pod's position among the pending pods of its queue.
type Line struct {
	Message     string   `json:"message"`
	Position    int      `json:"position" doc:"From 1."`
	QueueLength int      `json:"length"`
	QueuesAhead []string `json:"queuesAhead,omitempty" doc:"The first few queues with waiting pods that are served before the pod's."`
}

// Room lists the consumers of a resource that a pending pod needs.
type Room struct {
	Message       string        `json:"message"`
	Resource      resource.Name `json:"resource"`
	Consumers     []Holder      `json:"holders" doc:"The largest few."`
	ConsumerCount int           `json:"total" doc:"Holders in all."`
}

// Holder is a consumer of a resource: one application, or all pods of other schedulers.
type Holder struct {
	Application string `json:"application,omitempty" doc:"Absent for other schedulers' pods."`
	Queue       string `json:"queue,omitempty"`
	User        string `json:"user,omitempty"`
	PodCount    int    `json:"pods"`
	Amount      int64  `json:"amount"`
}

// Preemption reports whether evicting other pods can make a pod schedulable.
type Preemption struct {
	Message     string    `json:"message"`
	IsPossible  bool      `json:"possible" doc:"It is under way, or will be tried."`
	ScheduledAt time.Time `json:"at,omitzero" doc:"When it will be tried."`
}

// Plan is the result of a dry run: the effects of applying a file now, assuming that no other pod
// is created or completes.
type Plan struct {
	Time        time.Time       `json:"time"`
	IsValid     bool            `json:"valid" doc:"If false, diagnostics has the errors and nothing was run."`
	Summary     string          `json:"summary"`
	Diagnostics diagnostic.List `json:"diagnostics,omitempty"`
	Notes       []string        `json:"notes,omitempty" doc:"What the dry run left out or assumed."`
	Queues      []QueueChange   `json:"queues,omitempty"`
	Workloads   []Workload      `json:"workloads,omitempty"`
	StartedPods Moves           `json:"starts" doc:"Pods that wait now and would start."`
	Evictions   Moves           `json:"evictions" doc:"Pods that run now and would be evicted."`
	Expirations Moves           `json:"expiries" doc:"Pods that run now and would be ended by a new or lower runtime.max, unless they end first."`
	Failures    Moves           `json:"failures" doc:"Pods that wait now and would be failed."`
}

// Change classifies the effect of a new queue file on a queue.
type Change string

// The values of Change.
const (
	ChangeAdded    Change = "Added"
	ChangeRemoved  Change = "Removed"
	ChangeDraining Change = "Draining"
	ChangeModified Change = "Changed"
)

// QueueChange describes the effect of a new queue file on one queue.
type QueueChange struct {
	Path            string        `json:"path"`
	Change          Change        `json:"change" doc:"Added, Removed, Draining (removed but in use) or Changed."`
	Details         []string      `json:"details,omitempty"`
	ExcessResources resource.List `json:"over,omitempty" doc:"Usage above the new maximum."`
}

// Moves is a truncated list of the pods that have the same result in a dry run. TotalCount is the
// length before truncation.
type Moves struct {
	Items      []Move `json:"items,omitempty"`
	TotalCount int    `json:"total"`
}

// Move is the start, eviction, expiration or failure of one pod in a dry run.
type Move struct {
	Pod                 PodRef `json:"pod"`
	Queue               string `json:"queue,omitempty"`
	Node                string `json:"node,omitempty"`
	AfterSeconds        int64  `json:"afterSeconds" doc:"Without the time that evicted pods take to end."`
	Message             string `json:"message,omitempty"`
	OccursWithoutChange bool   `json:"regardless,omitempty" doc:"It would happen without the file too."`
}

// Workload is the result of a dry run for one object of a manifest.
type Workload struct {
	Kind             string    `json:"kind"`
	Namespace        string    `json:"namespace"`
	Name             string    `json:"name"`
	Summary          string    `json:"summary"`
	Application      string    `json:"application,omitempty"`
	Queue            string    `json:"queue,omitempty"`
	PlacementRule    string    `json:"rule,omitempty" doc:"What chose the queue."`
	User             string    `json:"user,omitempty"`
	PodCount         int       `json:"pods" doc:"Those that it would create at once."`
	StartedPods      Moves     `json:"starts"`
	RejectionMessage string    `json:"rejection,omitempty"`
	TimeoutSeconds   int64     `json:"timeoutSeconds,omitempty" doc:"When its gang, which is Hard, would be failed."`
	Reason           *Reason   `json:"reason,omitempty" doc:"Of the first pod that would wait."`
	Estimate         *Estimate `json:"estimate,omitempty" doc:"When that pod would start."`
}
