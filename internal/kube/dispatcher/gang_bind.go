package dispatcher

import (
	"context"
	"fmt"
	"sync"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
)

// gangBind holds the binds that start a gang, some of which need a PreBind. No bind is sent until
// every PreBind has succeeded.
type gangBind struct {
	binds []*bindJob
	// failureCtx is cancelled when one member's PreBind fails, which cancels the others.
	failureCtx     context.Context
	cancelPreBinds context.CancelCauseFunc

	mu                  sync.Mutex
	pendingPreBindCount int
}

func (d *Dispatcher) startGangBind(binds []*bindJob) {
	g := &gangBind{binds: binds}
	for _, b := range binds {
		if b.preBinder != nil {
			g.pendingPreBindCount++
		}
	}
	if g.pendingPreBindCount == 0 {
		for _, b := range binds {
			d.enqueuePreBindOrBind(b)
		}
		return
	}
	g.failureCtx, g.cancelPreBinds = context.WithCancelCause(context.Background())
	for _, b := range binds {
		d.publishPreparingStatus(b)
		if b.preBinder != nil {
			d.preBindQueue.addJob(memberPreBindJob{b, g})
		}
	}
}

// memberPreBindJob runs PreBind for one member of a gangBind. The last job to finish enqueues or
// aborts all the binds.
type memberPreBindJob struct {
	*bindJob
	gang *gangBind
}

func (p memberPreBindJob) runAttempt(ctx context.Context) bool {
	g := p.gang
	preBindCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.failureCtx, cancel)()
	if g.failureCtx.Err() == nil {
		if err := p.preBinder.PreBind(preBindCtx); err != nil {
			g.cancelPreBinds(fmt.Errorf("the volumes or devices of member %s on node %s: %w", p.Pod, p.Node, err))
		}
	}
	g.mu.Lock()
	g.pendingPreBindCount--
	isLast := g.pendingPreBindCount == 0
	g.mu.Unlock()
	switch {
	case !isLast || ctx.Err() != nil:
	case g.failureCtx.Err() != nil:
		p.dispatcher.abortGangBind(ctx, g.binds, fmt.Sprintf("The gang cannot start without %v", context.Cause(g.failureCtx)))
	default:
		for _, b := range g.binds {
			p.dispatcher.enqueueBind(b)
		}
	}
	return true
}

// abortGangBind aborts every member's PreBind and reports the failure of the whole gang to the
// engine.
func (d *Dispatcher) abortGangBind(ctx context.Context, binds []*bindJob, message string) {
	d.opts.Metrics.ObserveBindError()
	d.opts.Log.Warn("A gang failed to start", "application", binds[0].GangAppID, "problem", message)
	members := make([]model.UID, len(binds))
	for i, b := range binds {
		b.abortPreBind(ctx)
		members[i] = b.Pod.UID
		d.RecordEvent(model.RecordEvent{Pod: b.Pod, IsWarning: true, Reason: "PodVolumesBindFailure", Action: "Binding", Message: message})
	}
	key := eventloop.ObjectKey{Kind: "failed bind", Name: string(members[0])}
	d.opts.Updates.Enqueue(key, func(e *engine.Engine) { e.HandleGangBindFailure(members, message) })
}
