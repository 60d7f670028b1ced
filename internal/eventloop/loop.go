// Package eventloop runs the only goroutine that accesses the engine. Each iteration applies the
// queued updates, calls Engine.Schedule and passes the decisions to a Dispatcher. It never blocks
// on network I/O. Start reading at Loop.Run.
package eventloop

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// Dispatcher executes the engine's decisions. Its methods must not block.
type Dispatcher interface {
	// AvailableBinds returns how many more binds the dispatcher has capacity for.
	AvailableBinds() int
	// BindSlotFreed returns a channel that receives a value when AvailableBinds has increased.
	BindSlotFreed() <-chan struct{}
	// Dispatch queues the decisions for execution, even if their binds exceed AvailableBinds.
	Dispatch([]model.Decision)
}

// Observer receives the engine's journal and timings. Its methods run on the event loop and must
// not block.
type Observer interface {
	// RecordChanges receives the journal entries of one iteration.
	RecordChanges([]model.Change)
	// ObserveStepDuration receives the time for which one step occupied the event loop. A step is
	// a batch of updates with the following call to Schedule, or one call from another goroutine.
	ObserveStepDuration(time.Duration)
}

// Loop is the event loop. It serializes all access to one engine.
type Loop struct {
	engine     *engine.Engine
	updates    *UpdateQueue
	dispatcher Dispatcher
	observer   Observer

	// pendingCalls carries the functions that other goroutines run on the event loop.
	pendingCalls chan func()
	// cachedView is the most recently built view, or nil if that view must not be reused.
	cachedView atomic.Pointer[cachedView]
}

// New returns an event loop for e. The caller starts it with Run.
func New(e *engine.Engine, updates *UpdateQueue, dispatcher Dispatcher, observer Observer) *Loop {
	return &Loop{engine: e, updates: updates, dispatcher: dispatcher, observer: observer, pendingCalls: make(chan func())}
}

// Run runs the event loop until ctx is done. Updates that are already queued are applied before
// the first call to Schedule and before any query.
func (l *Loop) Run(ctx context.Context) {
	immediately := make(chan struct{})
	close(immediately)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		out := l.runIteration()

		var resume <-chan struct{}
		switch {
		case out.HasMoreWork && l.dispatcher.AvailableBinds() > 0:
			resume = immediately
		case out.HasMoreWork:
			resume = l.dispatcher.BindSlotFreed()
		}
		timer.Stop()
		if !out.NextDeadline.IsZero() {
			timer.Reset(time.Until(out.NextDeadline))
		}
		select {
		case <-ctx.Done():
			return
		case call := <-l.pendingCalls:
			start := time.Now()
			call()
			l.observer.ObserveStepDuration(time.Since(start))
		case <-l.updates.nonEmptySignal:
		case <-resume:
			l.markViewStale()
		case <-timer.C:
			l.markViewStale()
		}
	}
}

// runIteration applies the queued updates, schedules, and passes the output to the dispatcher and
// the observer.
func (l *Loop) runIteration() model.ScheduleOutput {
	updates := l.updates.drainUpdates()
	start := time.Now()
	l.engine.SetTime(start)
	for _, update := range updates {
		update(l.engine)
	}
	out := l.engine.Schedule(l.dispatcher.AvailableBinds())
	l.observer.ObserveStepDuration(time.Since(start))
	if len(updates)+len(out.Decisions)+len(out.Changes) > 0 {
		l.markViewStale()
	}
	l.dispatcher.Dispatch(out.Decisions)
	l.observer.RecordChanges(out.Changes)
	return out
}

// MutateEngine runs f on the event loop between two iterations, and waits for it to return. Later views
// include the changes made by f. It returns an error, without running f, only if ctx is done
// first.
func (l *Loop) MutateEngine(ctx context.Context, f func(*engine.Engine)) error {
	return l.runOnLoop(ctx, func() {
		f(l.engine)
		l.cachedView.Store(nil)
	})
}

func (l *Loop) runOnLoop(ctx context.Context, f func()) error {
	done := make(chan struct{})
	select {
	case l.pendingCalls <- func() { l.engine.SetTime(time.Now()); f(); close(done) }:
		<-done
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
