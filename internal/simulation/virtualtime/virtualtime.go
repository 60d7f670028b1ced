// Package virtualtime runs an engine in virtual time, against a fake cluster that applies each
// decision immediately. Start at Run.
package virtualtime

import (
	"context"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

const bindsPerPass = 1000

// Cluster is a fake cluster that creates and terminates pods for Run.
type Cluster interface {
	// AdvanceToTime passes the cluster events up to now to the engine.
	AdvanceToTime(now time.Time)
	// ApplyDecisions applies the decisions of one scheduling pass.
	ApplyDecisions(model.ScheduleOutput)
	// NextEventTime returns the time of the next event, given the engine's next deadline. For
	// both, the zero time means that there is none.
	NextEventTime(engineDeadline time.Time) time.Time
}

// Run advances e and cluster in virtual time from now. It returns true when no further event is
// scheduled, or false when the next event is after end.
func Run(ctx context.Context, e *engine.Engine, cluster Cluster, now, end time.Time) (isIdle bool, err error) {
	for !now.After(end) {
		if ctx.Err() != nil {
			return false, context.Cause(ctx)
		}
		e.SetTime(now)
		cluster.AdvanceToTime(now)
		out := e.Schedule(bindsPerPass)
		cluster.ApplyDecisions(out)
		if out.HasMoreWork || len(out.Decisions) > 0 {
			continue
		}
		next := cluster.NextEventTime(out.NextDeadline)
		if next.IsZero() {
			return true, nil
		}
		if next.After(now) {
			now = next
		}
	}
	return false, nil
}
