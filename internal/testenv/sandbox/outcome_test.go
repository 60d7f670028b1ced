package sandbox

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

func TestFinishedPodQueueIsFoundAmongApplicationsWithSameID(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, `[{"applicationID": "shared", "queueName": "root.a", "user": "mira"},
			{"applicationID": "shared~0123abcd", "queueName": "root.b", "user": "mira"},
			{"applicationID": "shared~4567abcd", "queueName": "root.c", "user": "tomas"}]`)
	}))
	defer server.Close()
	index, err := fetchQueueIndex(t.Context(), server.URL)
	if err != nil {
		t.Fatal(err)
	}
	for expected, submission := range map[string]model.Submission{
		"root.a": {App: "shared", Queue: "root.a", User: policy.User{Name: "mira"}},
		"root.b": {App: "shared", Queue: "B", User: policy.User{Name: "mira"}},
		"root.c": {App: "shared", User: policy.User{Name: "tomas"}},
		"":       {App: "other"},
	} {
		if actual := index.findQueue(&corev1.Pod{}, submission); actual != expected {
			t.Errorf("%+v is in %q, expected %q", submission, actual, expected)
		}
	}
}
