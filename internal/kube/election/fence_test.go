package election

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func TestClosedFenceBlocksAllRequests(t *testing.T) {
	var received atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { received.Add(1) }))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	f, onRoundTrip := newFence(), func() {}
	config := &rest.Config{Host: server.URL, Insecure: true}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			onRoundTrip()
			return next.RoundTrip(request)
		})
	})
	client, err := rest.HTTPClientFor(f.wrapConfig(config))
	if err != nil {
		t.Fatal(err)
	}
	post := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, nil)
		response, err := client.Do(request)
		if err == nil {
			err = response.Body.Close()
		}
		return err
	}

	if err := post(10 * time.Millisecond); !errors.Is(err, errFenced) {
		t.Errorf("before the fence opened: %v", err)
	}
	blockedResult := make(chan error)
	go func() { blockedResult <- post(time.Minute) }()
	f.allowWritesUntil(time.Now().Add(time.Hour))
	if err := <-blockedResult; err != nil {
		t.Errorf("after the fence opened: %v", err)
	}
	onRoundTrip = func() { f.allowWritesUntil(time.Now()) } // simulates a process pause inside the transport
	if err := post(time.Minute); err == nil || received.Load() != 1 {
		t.Errorf("after a pause: %v, with %d requests received, expected 1", err, received.Load())
	}
}
