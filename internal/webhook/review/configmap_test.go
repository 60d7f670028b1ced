package review

import (
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

func TestWriteThatRemovesQueueFileIsDenied(t *testing.T) {
	type data = map[string]string
	file := data{"queues.yaml": "partitions: [{name: default, queues: [{name: root}]}]"}
	empty, settings := data{"queues.yaml": ""}, data{"log.level": "info"}
	for name, c := range map[string]struct {
		// oldData is nil for a create request.
		defaultsData, oldData, newData data
		isAllowed                      bool
	}{
		"emptied":                      {nil, file, empty, false},
		"only comments":                {nil, file, data{"queues.yaml": "# none\n"}, false},
		"key removed":                  {nil, file, settings, false},
		"all data removed":             {nil, file, nil, false},
		"empty entry hides defaults":   {file, nil, empty, false},
		"key removed, defaults remain": {file, file, settings, true},
		"created empty":                {nil, nil, empty, true},
		"empty before and after":       {nil, empty, settings, true},
		"replaced":                     {nil, file, file, true},
	} {
		t.Run(name, func(t *testing.T) {
			encodeConfigMap := func(entries data) []byte {
				return marshalJSON(t, corev1.ConfigMap{Name: config.OverridesConfigMapName, Data: entries})
			}
			request := newCreateRequest("", "ConfigMap", "yunikorn", "ines", encodeConfigMap(c.newData))
			if c.oldData != nil {
				request.Operation, request.OldObject.Raw = admissionv1.Update, encodeConfigMap(c.oldData)
			}
			// The informer cache does not contain previous, so the rules must read it from the
			// request.
			handler := (&fakeCluster{Settings: c.defaultsData}).newHandler()
			response, _ := sendReview(t, handler, ValidatePath, request)
			if response.Allowed != c.isAllowed {
				t.Fatalf("allowed is %v: %v", response.Allowed, response.Result)
			}
			if c.isAllowed {
				return
			}
			_, builtIn, _ := strings.Cut(response.Result.Message, "built-in file: ")
			request.Object.Raw = encodeConfigMap(data{"queues.yaml": builtIn})
			if retry, _ := sendReview(t, handler, ValidatePath, request); !retry.Allowed {
				t.Errorf("the file in %q is denied: %v", response.Result.Message, retry.Result)
			}
		})
	}
}
