package scheduling

import (
	"net/http"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/scheduler"
)

func TestPodRequiringUnservedAPIStaysPendingWithReason(t *testing.T) {
	f := newFixture(t, unlimitedQueues, "2")
	f.interceptRequest = func(request *http.Request, server http.RoundTripper) (*http.Response, error) {
		if strings.HasPrefix(request.URL.Path, "/apis/resource.k8s.io/") {
			return newErrorResponse(http.StatusNotFound)
		}
		return server.RoundTrip(request)
	}
	f.startScheduler().createPod("device", "", "1", withResourceClaims("gpu"))
	f.waitForPendingMessage("device", "does not serve resource.k8s.io/v1")
	f.createPod("plain", "", "1")
	f.waitForPod("plain", isBound)
}

func TestDistributionVersionStringsAreParsed(t *testing.T) {
	for version, expected := range map[string]bool{
		"v1.23.17-eks-a59e1f0": false,
		"v1.24.0-rc.1":         true,
		"v1.30.3+k3s1":         true,
		"v1.33.4-gke.1245000":  true,
		"":                     false,
	} {
		if err := scheduler.CheckServerVersion(version); (err == nil) != expected {
			t.Errorf("%q: %v", version, err)
		}
	}
}
