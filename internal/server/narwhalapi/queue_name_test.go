package narwhalapi

import (
	"net/http"
	"testing"
)

func TestAllRoutesNormalizeQueueName(t *testing.T) {
	f := newFixture(t)
	for _, route := range []string{"queues", "applications", "timeline", "usage"} {
		full := f.sendRequest(http.MethodGet, route+"?queue=root.lab.etl", nil).Body.String()
		f.expectResponse(f.sendRequest(http.MethodGet, route+"?queue=Lab.ETL", nil), http.StatusOK, full)
	}
	for _, route := range []string{"queues", "timeline", "usage"} {
		for name, suggestion := range map[string]string{
			"etl": "did you mean root.lab.etl?", "lab.trian": "did you mean root.lab.train?", "elsewhere": "narwhal queues lists them",
		} {
			f.expectResponse(f.sendRequest(http.MethodGet, route+"?queue="+name, nil), http.StatusNotFound, suggestion)
		}
	}
	// root.web does not exist, but has usage records.
	f.expectResponse(f.sendRequest(http.MethodGet, "usage?queue=web", nil), http.StatusOK, `"root.web"`)
}
