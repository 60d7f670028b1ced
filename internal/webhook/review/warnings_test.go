package review

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

func TestOverwrittenPreemptionValueWarns(t *testing.T) {
	response, _ := new(fakeCluster).createPod(t, "ml", "mira", metav1.ObjectMeta{
		Annotations: map[string]string{wellknown.AllowPreemptionAnnotation: "False"},
	})
	if len(response.Warnings) != 1 || !strings.Contains(response.Warnings[0], `"False"`) {
		t.Errorf("warnings are %q", response.Warnings)
	}
}

func TestEditingQueueOrAppIDOfBoundPodWarns(t *testing.T) {
	encodePod := func(node, label, value string) json.RawMessage {
		return fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}},"spec":{"schedulerName":"yunikorn","nodeName":%q}}`, label, value, node)
	}
	for _, c := range []struct {
		node, label  string
		warningCount int
	}{{"one", wellknown.QueueKey, 1}, {"one", wellknown.LegacyAppIDLabel, 1}, {"one", "team", 0}, {"", wellknown.QueueKey, 0}} {
		request := newCreateRequest("", "Pod", "ml", "mira", encodePod(c.node, c.label, "new"))
		request.Operation, request.OldObject.Raw = admissionv1.Update, encodePod(c.node, c.label, "old")
		response, _ := sendReview(t, new(fakeCluster).newHandler(), MutatePath, request)
		if !response.Allowed || len(response.Warnings) != c.warningCount {
			t.Errorf("%+v: allowed is %v, with warnings %q", c, response.Allowed, response.Warnings)
		}
	}
}
