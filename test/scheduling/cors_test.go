package scheduling

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

func TestOnlyAllowedOriginsCanReadAPIOfLeaderAndStandby(t *testing.T) {
	const allowedOrigin, otherOrigin = "https://board.example.com", "https://other.example.com"
	f := newFixture(t, unlimitedQueues)
	replicas := []*replica{f.startReplica(), f.startReplica()}
	expectResult := func(host, origin string, status int, allowed string) {
		t.Helper()
		for _, p := range replicas {
			for _, path := range []string{"/ws/v1/partitions", "/api/v1/queues", "/debug/fullstatedump", "/metrics"} {
				clustertest.WaitUntil(t, func() error {
					request := must(http.NewRequest(http.MethodGet, p.url+path, nil))
					request.Host = host
					request.Header.Set("Origin", origin)
					response := must(insecureClient.Do(request))
					f.requireNoError(response.Body.Close())
					actual := strings.Join(response.Header.Values("Access-Control-Allow-Origin"), ",")
					if response.StatusCode != status || actual != allowed {
						return fmt.Errorf("%s at %s from %s: %s, allowing %q", path, host, origin, response.Status, actual)
					}
					return nil
				})
			}
		}
	}
	expectResult("localhost:9080", allowedOrigin, http.StatusOK, "")
	expectResult("board.example.com:9080", allowedOrigin, http.StatusForbidden, "")

	stored := newQueueConfigMap(unlimitedQueues)
	stored.Data[config.AllowedOriginsKey] = allowedOrigin
	f.updateConfigMap(stored)
	expectResult("localhost:9080", allowedOrigin, http.StatusOK, allowedOrigin)
	expectResult("localhost:9080", otherOrigin, http.StatusOK, "")
	expectResult("board.example.com", allowedOrigin, http.StatusOK, allowedOrigin)
	expectResult("other.example.com", otherOrigin, http.StatusForbidden, "")
}
