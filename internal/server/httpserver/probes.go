package httpserver

import (
	"context"
	"fmt"
	"io"
	"net/http"
)

// HandleProbes registers /healthz and /readyz, which need no authorization. The
// function ping must return once the event loop has responded. A view does not
// prove that, because it can be cached.
func (s *Server) HandleProbes(views *ViewSource, ping func(context.Context) error) {
	s.Handle(http.MethodGet, "/healthz", newProbeHandler(func(ctx context.Context) error {
		// A scheduler that is starting is live, however long the start takes.
		if !views.hasStarted.Load() {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, EventLoopTimeout)
		defer cancel()
		if err := ping(ctx); err != nil {
			return fmt.Errorf("the scheduler does not answer: %w", err)
		}
		return nil
	}))
	s.Handle(http.MethodGet, "/readyz", newProbeHandler(func(ctx context.Context) error {
		_, err := views.ViewIfReady(ctx)
		return err
	}))
}

// newProbeHandler responds in plain text: 200 if check returns nil, and otherwise 503 with the error.
func newProbeHandler(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := check(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	}
}
