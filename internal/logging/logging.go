// Package logging provides named, structured loggers whose levels are updated at run time from the
// log.* settings. Start reading at Registry.
package logging

import (
	"context"
	"io"
	"log/slog"
	"sync"

	"k8s.io/klog/v2"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// Registry creates the loggers of a process and stores their levels. It is safe for concurrent
// use.
type Registry struct {
	handler slog.Handler

	mu       sync.Mutex
	settings config.LogSettings
	levels   map[string]*slog.LevelVar
}

// New returns a Registry whose loggers write each record to out as one line of key=value pairs.
// The initial level is info.
func New(out io.Writer) *Registry {
	return &Registry{handler: slog.NewTextHandler(out, nil), levels: map[string]*slog.LevelVar{}}
}

// NewLogger returns a logger for a dot-separated name, such as core.scheduler.
func (r *Registry) NewLogger(name string) *slog.Logger {
	r.mu.Lock()
	defer r.mu.Unlock()
	level, ok := r.levels[name]
	if !ok {
		level = new(slog.LevelVar)
		level.Set(r.settings.FindLoggerLevel(name))
		r.levels[name] = level
	}
	return slog.New(levelHandler{r.handler, level}).With("logger", name)
}

// SetLevels sets the levels of both existing and future loggers.
func (r *Registry) SetLevels(settings config.LogSettings) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.settings = settings
	for name, level := range r.levels {
		level.Set(settings.FindLoggerLevel(name))
	}
}

// CaptureKlog redirects klog, which the Kubernetes libraries use, to the logger named kubernetes.
// Call it before using those libraries.
func (r *Registry) CaptureKlog() {
	klog.SetSlogLogger(r.NewLogger("kubernetes"))
}

// levelHandler adds a per-logger level to the shared handler, whose mutex prevents lines from
// interleaving.
type levelHandler struct {
	slog.Handler
	level *slog.LevelVar
}

func (h levelHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.level.Level()
}

func (h levelHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return levelHandler{h.Handler.WithAttrs(attrs), h.level}
}

func (h levelHandler) WithGroup(name string) slog.Handler {
	return levelHandler{h.Handler.WithGroup(name), h.level}
}
