package httpserver

import (
	"context"
	"net/http"
	"net/netip"
)

type anonymousContextKey struct{}

// IsAnonymous reports whether AllowAnonymousAccess marked r as unauthorized. The response may then
// contain only totals, and must identify no queue, user, application or pod.
func IsAnonymous(r *http.Request) bool { return r.Context().Value(anonymousContextKey{}) != nil }

// IsLocalClient reports whether r.RemoteAddr is a loopback address. The code that serves the
// handlers must overwrite RemoteAddr for a request that may have been proxied.
func IsLocalClient(r *http.Request) bool {
	client, _ := netip.ParseAddrPort(r.RemoteAddr)
	return client.Addr().IsLoopback()
}

func (s *Server) authorizeRequest(r *http.Request) *StatusError {
	if s.options.AuthorizeRequest == nil || s.options.AllowAnonymousTotals && IsLocalClient(r) {
		return nil
	}
	return s.options.AuthorizeRequest(r)
}

// RequireAuthorization responds with the error of Options.AuthorizeRequest, if any, instead of calling next.
func (s *Server) RequireAuthorization(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if statusErr := s.authorizeRequest(r); statusErr != nil {
			statusErr.Write(w)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// AllowAnonymousAccess is RequireAuthorization unless AllowAnonymousTotals is set. If it is, an
// unauthorized request also reaches next, which must check IsAnonymous or serve only totals.
func (s *Server) AllowAnonymousAccess(next http.Handler) http.Handler {
	if !s.options.AllowAnonymousTotals {
		return s.RequireAuthorization(next)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.authorizeRequest(r) != nil {
			r = r.WithContext(context.WithValue(r.Context(), anonymousContextKey{}, true))
		}
		next.ServeHTTP(w, r)
	})
}

// SelectByAuthorization passes authorized requests to authorized, and all others to anonymous.
func (s *Server) SelectByAuthorization(authorized, anonymous http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.authorizeRequest(r) == nil {
			authorized.ServeHTTP(w, r)
		} else {
			anonymous.ServeHTTP(w, r)
		}
	})
}

// RequireLocalOrAuthorizedClient allows only loopback clients and requests that Options.AuthorizeRequest
// accepts. If AuthorizeRequest is nil, it denies all remote clients, although other routes are open.
func (s *Server) RequireLocalOrAuthorizedClient(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if IsLocalClient(r) || s.options.AuthorizeRequest != nil && s.options.AuthorizeRequest(r) == nil {
			next.ServeHTTP(w, r)
			return
		}
		const message = "/debug/ is for authorised clients, and those of a loopback port " +
			"(kubectl port-forward to port 9890 of the leader's pod)"
		(&StatusError{http.StatusForbidden, message}).Write(w)
	})
}
