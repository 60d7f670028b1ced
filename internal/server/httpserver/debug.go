package httpserver

import (
	"net/http"
	"net/http/pprof"
)

func (s *Server) registerProfilingRoutes() {
	for name, handler := range map[string]http.HandlerFunc{
		"": pprof.Index, "heap": pprof.Index, "threadcreate": pprof.Index, "goroutine": pprof.Index,
		"allocs": pprof.Index, "block": pprof.Index, "mutex": pprof.Index,
		"cmdline": pprof.Cmdline, "profile": pprof.Profile, "symbol": pprof.Symbol, "trace": pprof.Trace,
	} {
		// These routes have no write deadline, because the client chooses the duration of a profile.
		s.Handle(http.MethodGet, "/debug/pprof/"+name, s.RequireLocalOrAuthorizedClient(withCompression(handler)))
	}
}
