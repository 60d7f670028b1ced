package httpserver

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

const (
	// EventLoopTimeout is how long a request or a health check waits for the event loop.
	EventLoopTimeout = 10 * time.Second
	// startupTimeout replaces EventLoopTimeout in ViewIfReady until the first view is available.
	startupTimeout = 100 * time.Millisecond
)

// ViewSource reads the engine's views with timeouts. It records whether any read
// has succeeded, to distinguish a scheduler that is starting from an unresponsive
// one. It is safe for concurrent use.
type ViewSource struct {
	readView   func(context.Context) (*model.View, error)
	hasStarted atomic.Bool
}

// NewViewSource returns a ViewSource for read, which must block until the
// scheduler has loaded the cluster's state or the context is done.
func NewViewSource(read func(context.Context) (*model.View, error)) *ViewSource {
	return &ViewSource{readView: read}
}

// WaitForView returns the current view. It waits until ctx is done, without a timeout.
func (v *ViewSource) WaitForView(ctx context.Context) (*model.View, error) {
	view, err := v.readView(ctx)
	if err == nil {
		v.hasStarted.Store(true)
	}
	return view, err
}

// View returns the current view, or a *StatusError with status 503 after EventLoopTimeout.
func (v *ViewSource) View(ctx context.Context) (*model.View, error) {
	return v.readViewWithTimeout(ctx, EventLoopTimeout)
}

// ViewIfReady is View for probes and metric scrapes: while the scheduler is
// starting, it fails after 100 ms.
func (v *ViewSource) ViewIfReady(ctx context.Context) (*model.View, error) {
	if v.hasStarted.Load() {
		return v.View(ctx)
	}
	return v.readViewWithTimeout(ctx, startupTimeout)
}

func (v *ViewSource) readViewWithTimeout(ctx context.Context, timeout time.Duration) (*model.View, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	view, err := v.WaitForView(ctx)
	switch {
	case err == nil:
		return view, nil
	case v.hasStarted.Load():
		return nil, NewStatusError(http.StatusServiceUnavailable, "The scheduler does not answer: %v", err)
	}
	return nil, NewStatusError(http.StatusServiceUnavailable, "The scheduler has not read the cluster's state yet; try again shortly")
}
