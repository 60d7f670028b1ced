package httpserver

import (
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/julienschmidt/httprouter"
)

// Router dispatches requests by method and path. Its constructor determines the
// response to a request that matches no route.
type Router struct {
	routes *httprouter.Router
	// notFoundHandler is set only by NewExactRouter.
	notFoundHandler http.Handler
}

// NewRouter returns a Router with the behavior that YuniKorn's clients expect.
// It redirects a path that differs from a route only in letter case or a
// trailing slash, responds to OPTIONS, returns 405 for any other unregistered
// method including HEAD, and otherwise returns 404 in plain text. It matches the
// decoded path, so %2F separates segments.
func NewRouter() *Router { return &Router{routes: httprouter.New()} }

// NewExactRouter returns a Router that passes each request without an exact match
// of method and path to notFoundHandler. It redirects only a path with empty, "." or ".."
// segments. A wildcard's value can contain a slash, encoded as %2F.
func NewExactRouter(notFound http.Handler) *Router {
	return &Router{routes: httprouter.New(), notFoundHandler: notFound}
}

var (
	segmentWildcard = regexp.MustCompile(`\{(\w+)\}`)
	subpathWildcard = regexp.MustCompile(`\{(\w+)\.\.\.\}$`)
)

// Handle registers handler for method and pattern. In pattern, {name} matches one
// segment and a final {name...} matches the rest of the path, including its leading
// slash. The handler reads the values with Request.PathValue.
func (router *Router) Handle(method, pattern string, handler http.Handler) {
	pattern = segmentWildcard.ReplaceAllString(pattern, ":$1")
	pattern = subpathWildcard.ReplaceAllString(pattern, "*$1")
	router.routes.Handle(method, pattern, func(w http.ResponseWriter, r *http.Request, params httprouter.Params) {
		// SetPathValue modifies the request, so it is called on a copy.
		if len(params) > 0 {
			r = r.Clone(r.Context())
		}
		for _, param := range params {
			r.SetPathValue(param.Key, param.Value)
		}
		handler.ServeHTTP(w, r)
	})
}

func (router *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if router.notFoundHandler != nil {
		router.serveExactMatch(w, r)
		return
	}
	router.routes.ServeHTTP(w, r)
}

func (router *Router) serveExactMatch(w http.ResponseWriter, r *http.Request) {
	escapedPath := r.URL.EscapedPath()
	if location := cleanPath(escapedPath); location != escapedPath {
		if r.URL.RawQuery != "" {
			location += "?" + r.URL.RawQuery
		}
		http.Redirect(w, r, location, http.StatusTemporaryRedirect)
		return
	}
	handle, params, _ := router.routes.Lookup(r.Method, normalizeEscaping(escapedPath))
	if handle == nil {
		router.notFoundHandler.ServeHTTP(w, r)
		return
	}
	for i := range params {
		params[i].Value, _ = url.PathUnescape(params[i].Value) // normalizeEscaping returns a valid encoding
	}
	handle(w, r, params)
}

// cleanPath is path.Clean for an absolute path, except that it keeps a trailing slash.
func cleanPath(original string) string {
	cleaned := path.Clean("/" + original)
	if strings.HasSuffix(original, "/") && cleaned != "/" {
		return cleaned + "/"
	}
	return cleaned
}

// normalizeEscaping re-encodes each segment of escapedPath, a result of
// URL.EscapedPath, so that equivalent encodings match the same route.
func normalizeEscaping(escapedPath string) string {
	segments := strings.Split(escapedPath, "/")
	for i, segment := range segments {
		decoded, _ := url.PathUnescape(segment) // EscapedPath returns a valid encoding
		segments[i] = url.PathEscape(decoded)
	}
	return strings.Join(segments, "/")
}
