package auth

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	kuberest "k8s.io/client-go/rest"
)

// rejectingTransport is a fake API server that rejects the token of every TokenReview.
type rejectingTransport struct{}

func (rejectingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	const review = `{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "status": {"authenticated": false}}`
	return &http.Response{
		StatusCode: http.StatusCreated,
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       io.NopCloser(strings.NewReader(review)),
	}, nil
}

func TestThrottledTokenReviewReturnsTooManyRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := &kuberest.Config{
			Host:          "http://127.0.0.1",
			WrapTransport: func(http.RoundTripper) http.RoundTripper { return rejectingTransport{} },
		}
		authorize, err := NewAuthorizer(config, "yunikorn", slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		var clients sync.WaitGroup
		statuses := make([]int, 700)
		for i := range statuses {
			clients.Go(func() {
				request := httptest.NewRequest(http.MethodGet, "https://localhost/api/v1/overview", nil)
				request.Header.Set("Authorization", fmt.Sprint("Bearer token-", i))
				statuses[i] = authorize(request).Status
			})
		}
		clients.Wait()
		counts := map[int]int{}
		for _, status := range statuses {
			counts[status]++
		}
		// The rate limiter allows a burst of 100, and then 50 reviews per second for the 10 s of
		// reviewTimeout.
		unauthorizedCount, throttledCount := counts[http.StatusUnauthorized], counts[http.StatusTooManyRequests]
		if unauthorizedCount < 590 || unauthorizedCount > 600 || throttledCount < 100 {
			t.Errorf("responses by status: %v, expected 590 to 600 with 401 and at least 100 with 429", counts)
		}
	})
}
