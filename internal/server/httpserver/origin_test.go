package httpserver_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

func TestHostsAndOriginsAreRestricted(t *testing.T) {
	const pod, loopback, origin = "192.0.2.7", "127.0.0.9", "https://board.example.com"
	for _, c := range []struct {
		allowedOriginsSetting, localAddress, url string
		status                                   int
		expectedAllowedOrigin                    string
	}{
		{"", loopback, "localhost:9080/ws/v1/clusters", 200, ""},
		{"", loopback, "LOCALHOST./ws/v1/clusters", 200, ""},
		{"", loopback, "127.1.2.3/ws/v1/clusters", 200, ""},
		{"", "::1", "[::1]:9080/ws/v1/clusters", 200, ""},
		{"", "::1", "board.example.com/ws/v1/clusters", 403, ""},
		{"", loopback, "localhost.example.com/ws/v1/clusters", 403, ""},
		{"", loopback, "127.0.0.1.example.com/metrics", 403, ""},
		{"", loopback, "0.0.0.0:9080/debug/stack", 403, ""},
		{"", loopback, "board.example.com/healthz", 200, ""},
		{"", pod, "yunikorn-service:9080/ws/v1/clusters", 200, ""},
		{"http://a, HTTPS://Board.example.com:443/", pod, "yunikorn-service/ws/v1/clusters", 200, origin},
		{"http://board.example.com, https://board.example.com:8443", loopback, "board.example.com/ws/v1/clusters", 200, ""},
		{"*", loopback, "any.example.com/ws/v1/clusters", 200, origin},
	} {
		loaded := config.Load(nil, &corev1.ConfigMap{Data: map[string]string{config.AllowedOriginsKey: c.allowedOriginsSetting}})
		if err := loaded.Diagnostics.Err(); err != nil {
			t.Fatal(err)
		}
		handler := httpserver.RestrictOrigins(func() config.Origins { return loaded.Settings.Service.AllowedOrigins }, echoNameHandler)
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(c.localAddress)})
		request := httptest.NewRequestWithContext(ctx, "GET", "http://"+c.url, nil)
		request.Header.Set("Origin", origin)
		response := serveRequest(handler, request)
		if response.Code != c.status || response.Header().Get("Access-Control-Allow-Origin") != c.expectedAllowedOrigin {
			t.Errorf("%+v: got %d %v", c, response.Code, response.Header())
		}
	}
}
