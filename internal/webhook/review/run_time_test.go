package review

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

func TestInvalidRunTimeLimitIsDeniedOnWrite(t *testing.T) {
	for _, kind := range []struct{ group, name, templateFormat string }{
		{"", "Pod", "%s"},
		{"apps", "Deployment", `{"spec":{"template":%s}}`},
		{"batch", "CronJob", `{"spec":{"jobTemplate":{"spec":{"template":%s}}}}`},
	} {
		encodeObject := func(value string) json.RawMessage {
			return fmt.Appendf(nil, kind.templateFormat,
				fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}},"spec":{}}`, wellknown.MaxRunTimeAnnotation, value))
		}
		for _, c := range []struct {
			namespace, oldValue, newValue string
			isAllowed                     bool
		}{
			{"ml", "", "90m", true}, {"ml", "", "2d", false}, {"ml", "", "0s", false}, {"ml", "", "", false},
			{"kube-system", "", "2d", true},
			{"ml", "1h", "2h", true}, {"ml", "1h", "2", false}, {"ml", "2d", "2d", true},
		} {
			request := newCreateRequest(kind.group, kind.name, c.namespace, "mira", encodeObject(c.newValue))
			if c.oldValue != "" {
				request.Operation, request.OldObject.Raw = admissionv1.Update, encodeObject(c.oldValue)
			}
			response, _ := sendReview(t, new(fakeCluster).newHandler(), MutatePath, request)
			if response.Allowed != c.isAllowed || !c.isAllowed && !strings.Contains(response.Result.Message, wellknown.MaxRunTimeAnnotation) {
				t.Errorf("%s %+v: %+v", kind.name, c, response)
			}
		}
	}
}

func TestBackfillTimeLimitAnnotationIsImmutable(t *testing.T) {
	encodePod := func(annotations string) json.RawMessage {
		return fmt.Appendf(nil, `{"metadata":{"annotations":{%s}},"spec":{"schedulerName":"yunikorn","nodeName":"one"}}`, annotations)
	}
	const backfillAnnotation = `"` + wellknown.BackfillTimeLimitAnnotation + `":`
	for annotations, allowed := range map[string]bool{
		backfillAnnotation + `"10m0s","team":"a"`: true, backfillAnnotation + `"5h"`: false, "": false,
	} {
		request := newCreateRequest("", "Pod", "ml", "mira", encodePod(annotations))
		request.Operation, request.OldObject.Raw = admissionv1.Update, encodePod(backfillAnnotation+`"10m0s"`)
		if response, _ := sendReview(t, new(fakeCluster).newHandler(), MutatePath, request); response.Allowed != allowed {
			t.Errorf("%s: %+v", annotations, response)
		}
	}
}
