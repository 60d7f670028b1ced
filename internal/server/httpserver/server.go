// Package httpserver provides what all of the scheduler's HTTP routes share:
// routing, authorization, error responses, compression, deadlines, probes and
// profiling. Packages yunikornapi and narwhalapi add the REST routes. Start
// reading at Server.
package httpserver

import (
	"net/http"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// Options configure the access control of a Server.
type Options struct {
	// AuthorizeRequest returns nil if a request is allowed; see package auth. If the field
	// is nil, every route outside /debug/ is open. It must be safe for concurrent use.
	AuthorizeRequest func(*http.Request) *StatusError
	// AllowAnonymousTotals exempts loopback clients from AuthorizeRequest, and opens the
	// routes that use AllowAnonymousAccess or HandleMetrics to all other clients.
	AllowAnonymousTotals bool
}

// Server holds the routes of one scheduler process. Register all routes before
// serving the first request.
type Server struct {
	options Options
	router  *Router
}

// New returns a Server that has only the /debug/pprof/ routes. It opens no
// listener: pass the result of Handler or UIHandler to Serve.
func New(options Options) *Server {
	s := &Server{options: options, router: NewRouter()}
	s.registerProfilingRoutes()
	return s
}

// Handle registers a route as Router.Handle does. It adds no middleware, so the
// route is open unless handler includes an access check such as RequireAuthorization.
func (s *Server) Handle(method, pattern string, handler http.Handler) {
	s.router.Handle(method, pattern, handler)
}

// Mount passes every GET and POST request below prefix, such as /api/v1/, to
// handler. It adds authorization, compression, deadlines and a limit on the body size.
func (s *Server) Mount(prefix string, handler http.Handler) {
	handler = http.MaxBytesHandler(s.RequireAuthorization(WithCompressionAndDeadlines(handler)), config.MaxFileSize)
	s.Handle(http.MethodGet, prefix+"{subpath...}", handler)
	s.Handle(http.MethodPost, prefix+"{subpath...}", handler)
}

// HandleMetrics serves the metrics of full at path. With AllowAnonymousTotals,
// an unauthorized client receives those of aggregated instead of an error.
func (s *Server) HandleMetrics(path string, full, aggregated http.Handler) {
	handler := WithCompressionAndDeadlines(s.SelectByAuthorization(full, aggregated))
	if !s.options.AllowAnonymousTotals {
		handler = s.RequireAuthorization(handler)
	}
	s.Handle(http.MethodGet, path, handler)
}

// Handler returns the handler of all registered routes.
func (s *Server) Handler() http.Handler { return s.router }

// UIHandler is Handler for the web UI's port: paths outside the API go to ui.
// Requests to ui are not authorized, so it must serve no cluster data.
func (s *Server) UIHandler(ui http.Handler) http.Handler {
	ui = WithCompressionAndDeadlines(ui)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch firstSegment, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/"); strings.ToLower(firstSegment) {
		case "ws", "api", "debug", "metrics", "healthz", "readyz":
			s.router.ServeHTTP(w, r)
		default:
			ui.ServeHTTP(w, r)
		}
	})
}
