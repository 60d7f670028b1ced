package eventloop

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// viewTTLFactor is the TTL of a cached view, as a multiple of the time taken to build it. It
// limits building views to about a tenth of the event loop's time.
const viewTTLFactor = 10

// cachedView is reused until it is both stale and past expiresAt.
type cachedView struct {
	view      *model.View
	expiresAt time.Time
	isStale   atomic.Bool
}

// View returns a snapshot of the engine's state. While the state is changing, the snapshot can be
// out of date by its TTL (see viewTTLFactor). View blocks until Run has started.
func (l *Loop) View(ctx context.Context) (*model.View, error) {
	view := l.loadCachedView()
	if view != nil {
		return view, nil
	}
	err := l.runOnLoop(ctx, func() {
		view = l.loadCachedView()
		if view != nil {
			return // an earlier caller has just rebuilt the view
		}
		start := time.Now()
		view = l.engine.View()
		l.cachedView.Store(&cachedView{view: view, expiresAt: time.Now().Add(viewTTLFactor * time.Since(start))})
	})
	return view, err
}

func (l *Loop) loadCachedView() *model.View {
	cached := l.cachedView.Load()
	if cached == nil || cached.isStale.Load() && !time.Now().Before(cached.expiresAt) {
		return nil
	}
	return cached.view
}

func (l *Loop) markViewStale() {
	if cached := l.cachedView.Load(); cached != nil {
		cached.isStale.Store(true)
	}
}

// CheckConsistency runs Engine.CheckConsistency on the event loop and returns the inconsistencies found.
func (l *Loop) CheckConsistency(ctx context.Context) (problems []string, err error) {
	err = l.runOnLoop(ctx, func() { problems = l.engine.CheckConsistency() })
	return problems, err
}

// QueryEngine runs query on the event loop and waits for it to return. Unlike MutateEngine it keeps the cached
// view, so query must not change the engine's state.
func (l *Loop) QueryEngine(ctx context.Context, query func(*engine.Engine)) error {
	return l.runOnLoop(ctx, func() { query(l.engine) })
}
