package httpserver

import (
	"compress/gzip"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/NYTimes/gziphandler"
)

const (
	readTimeout     = 30 * time.Second
	writeTimeout    = 2 * time.Minute
	idleTimeout     = 2 * time.Minute
	shutdownTimeout = time.Second
)

// withCompression applies gzip to bodies of 1400 bytes or more.
var withCompression = gziphandler.MustNewGzipLevelHandler(gzip.BestSpeed)

// WithCompressionAndDeadlines compresses the responses of next and sets read and write deadlines,
// so that a stalled client cannot retain a view or a buffer indefinitely. It is not suitable for
// streaming responses.
func WithCompressionAndDeadlines(next http.Handler) http.Handler {
	next = withCompression(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Setting a deadline fails only if w has no connection, in which case none is needed.
		controller := http.NewResponseController(w)
		_ = controller.SetWriteDeadline(time.Now().Add(writeTimeout))
		if r.ContentLength != 0 {
			_ = controller.SetReadDeadline(time.Now().Add(readTimeout))
		}
		next.ServeHTTP(w, r)
	})
}

// Serve serves handler on listener until ctx is done. Request contexts derive from ctx, so event
// streams are canceled too.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, logger *slog.Logger) error {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: readTimeout,
		IdleTimeout:       idleTimeout,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	serveErr := make(chan error, 1)
	go func() { serveErr <- server.Serve(listener) }()
	select {
	case err := <-serveErr:
		return err
	case <-ctx.Done():
	}
	shutdownCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if err := server.Shutdown(shutdownCtx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return server.Close()
}
