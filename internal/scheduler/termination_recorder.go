package scheduler

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
	"github.com/narwhal-scheduler/narwhal/internal/report/termination"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage/store"
)

// terminationRecorder wraps the event loop's Dispatcher and Observer. It passes the decisions and
// journal changes of each engine pass to the termination history in one call, and the changes to
// the usage store.
type terminationRecorder struct {
	eventloop.Dispatcher
	eventloop.Observer
	terminations *termination.History
	usageStore   *store.Store
	decisions    []model.Decision
}

func (r *terminationRecorder) Dispatch(decisions []model.Decision) {
	r.decisions = decisions
	r.Dispatcher.Dispatch(decisions)
}

func (r *terminationRecorder) RecordChanges(changes []model.Change) {
	r.usageStore.RecordChanges(r.terminations.MarkEvictions(changes))
	r.terminations.RecordEnginePass(time.Now(), r.decisions, changes)
	r.Observer.RecordChanges(changes)
}
