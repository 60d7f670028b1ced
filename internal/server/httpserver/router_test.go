package httpserver_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// echoNameHandler responds with the value of the wildcard {name}, in brackets.
var echoNameHandler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, "["+r.PathValue("name")+"]")
})

func serveRequest(handler http.Handler, request *http.Request) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, request)
	return response
}

func TestRoutingOutsideAndInsideMountedPrefix(t *testing.T) {
	exactRouter := httpserver.NewExactRouter(httpserver.Endpoint(func(http.ResponseWriter, *http.Request) error {
		return httpserver.NewStatusError(http.StatusNotFound, "no route")
	}))
	exactRouter.Handle(http.MethodGet, "/api/nodes/{name}", echoNameHandler)
	server := httpserver.New(httpserver.Options{})
	server.Handle(http.MethodGet, "/ws/nodes/{name}", echoNameHandler)
	server.Mount("/api/", exactRouter)

	const notFoundJSON = `{"status_code":404,"message":"no route","description":"no route"}`
	for _, c := range []struct {
		method, target string
		status         int
		// expected is a substring of the body. That of a redirect contains the location.
		expected string
	}{
		{"GET", "/ws/nodes/a%20b", 200, "[a b]"},
		{"GET", "/ws/nodes/a%2Fb", 404, "404 page not found"},
		{"GET", "/ws/nodes/a/", 301, `"/ws/nodes/a"`},
		{"GET", "/ws/NODES/A", 301, `"/ws/nodes/A"`},
		{"POST", "/ws/nodes/a", 405, "Method Not Allowed"},
		{"GET", "/api/nodes/a%2Fb%25", 200, "[a/b%]"},
		{"GET", "/api/%6eodes/a", 200, "[a]"},
		{"GET", "/api/nodes/", 404, notFoundJSON},
		{"GET", "/api/nodes/a/", 404, notFoundJSON},
		{"GET", "/api/NODES/a", 404, notFoundJSON},
		{"POST", "/api/nodes/a", 404, notFoundJSON},
		{"PUT", "/api/nodes/a", 405, "Method Not Allowed"},
		{"GET", "/api//nodes/b/../a?limit=1", 307, `"/api/nodes/a?limit=1"`},
	} {
		response := serveRequest(server.Handler(), httptest.NewRequest(c.method, c.target, nil))
		if response.Code != c.status || !strings.Contains(response.Body.String(), c.expected) {
			t.Errorf("%s %s: %d %q, expected %d with %q", c.method, c.target, response.Code, response.Body, c.status, c.expected)
		}
	}
}
