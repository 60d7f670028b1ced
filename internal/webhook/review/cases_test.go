package review

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/webhook/rules"
)

// fakeCluster is the cluster state that the rules read while handling a request.
type fakeCluster struct {
	Settings        map[string]string
	Namespace       metav1.ObjectMeta
	PriorityClasses []metav1.PartialObjectMetadata

	overrides     *corev1.ConfigMap
	currentConfig *config.Config
}

func (fc *fakeCluster) CurrentConfig() *config.Config { return fc.currentConfig }

func (fc *fakeCluster) StoredConfigMaps() (defaults, overrides *corev1.ConfigMap) {
	return &corev1.ConfigMap{Data: fc.Settings}, fc.overrides
}

func (fc *fakeCluster) newHandler() http.Handler {
	fc.currentConfig = config.Load(fc.StoredConfigMaps())
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return NewHandler(&rules.Rules{
		InstallNamespace:        "yunikorn",
		Config:                  fc,
		GetNamespaceAnnotations: func(context.Context, string) map[string]string { return fc.Namespace.Annotations },
		GetPriorityClassAnnotations: func(_ context.Context, name string) map[string]string {
			for _, class := range fc.PriorityClasses {
				if class.Name == name {
					return class.Annotations
				}
			}
			return nil
		},
	}, func() error { return nil }, registry, slog.New(slog.DiscardHandler))
}

// recordedCase is one line of testdata/cases.jsonl. The expected response is that of YuniKorn 1.9,
// except where docs/migration.md lists a difference.
type recordedCase struct {
	fakeCluster
	Name, Path string
	Request    admissionv1.AdmissionRequest
	Expected   struct {
		Allowed bool
		Object  json.RawMessage
	} `json:"want"`
}

// fatalReporter is the subset of methods that both testing.TB and rapid.T implement.
type fatalReporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

func requireNoError(t fatalReporter, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func loadRecordedCases(t testing.TB) (cases []recordedCase) {
	text, err := os.ReadFile("testdata/cases.jsonl")
	requireNoError(t, err)
	for line := range bytes.Lines(text) {
		var c recordedCase
		requireNoError(t, json.Unmarshal(line, &c))
		cases = append(cases, c)
	}
	return cases
}

func marshalJSON(t fatalReporter, value any) []byte {
	text, err := json.Marshal(value)
	requireNoError(t, err)
	return text
}

func postRequest(handler http.Handler, path, contentType string, body []byte) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(http.MethodPost, path, bytes.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Content-Type", contentType)
	handler.ServeHTTP(response, request)
	return response
}

func decodeResponse(t fatalReporter, recorder *httptest.ResponseRecorder) *admissionv1.AdmissionResponse {
	t.Helper()
	var review admissionv1.AdmissionReview
	err := json.Unmarshal(recorder.Body.Bytes(), &review)
	isReview := review.APIVersion == "admission.k8s.io/v1" && review.Kind == "AdmissionReview"
	if err != nil || recorder.Code != http.StatusOK || !isReview || review.Response == nil {
		t.Fatalf("not an AdmissionReview: %d %s", recorder.Code, recorder.Body)
	}
	if !review.Response.Allowed && review.Response.Result.Message == "" {
		t.Fatalf("a denial without a reason: %s", recorder.Body)
	}
	return review.Response
}

// sendReview posts request and returns the response, and the object with the response's patch
// applied by the library that the API server uses.
func sendReview(
	t fatalReporter, handler http.Handler, path string, request admissionv1.AdmissionRequest,
) (*admissionv1.AdmissionResponse, []byte) {
	t.Helper()
	response := decodeResponse(t,
		postRequest(handler, path, "application/json", marshalJSON(t, admissionv1.AdmissionReview{Request: &request})))
	if response.UID != request.UID {
		t.Fatalf("uid is %q, expected %q", response.UID, request.UID)
	}
	if response.Patch == nil {
		return response, request.Object.Raw
	}
	patch, err := jsonpatch.DecodePatch(response.Patch)
	requireNoError(t, err)
	object, err := patch.Apply(request.Object.Raw)
	requireNoError(t, err)
	return response, object
}

func assertEqualJSON(t *testing.T, expected, actual []byte) {
	t.Helper()
	var a, b any
	requireNoError(t, json.Unmarshal(expected, &a))
	requireNoError(t, json.Unmarshal(actual, &b))
	if diff := cmp.Diff(a, b); diff != "" {
		t.Errorf("object (-expected +actual):\n%s", diff)
	}
}

func TestRecordedCasesMatchAndAreIdempotent(t *testing.T) {
	for _, c := range loadRecordedCases(t) {
		t.Run(c.Name, func(t *testing.T) {
			handler := c.newHandler()
			response, object := sendReview(t, handler, c.Path, c.Request)
			if response.Allowed != c.Expected.Allowed {
				t.Fatalf("allowed is %v: %v", response.Allowed, response.Result)
			}
			if !response.Allowed {
				return
			}
			assertEqualJSON(t, c.Expected.Object, object)
			c.Request.Object.Raw = object
			if secondResponse, _ := sendReview(t, handler, c.Path, c.Request); !secondResponse.Allowed || secondResponse.Patch != nil {
				t.Errorf("a second call gives patch %s, result %v", secondResponse.Patch, secondResponse.Result)
			}
		})
	}
}

func FuzzReview(f *testing.F) {
	for _, c := range loadRecordedCases(f) {
		f.Add(c.Path == MutatePath, marshalJSON(f, admissionv1.AdmissionReview{Request: &c.Request}))
	}
	handler := new(fakeCluster).newHandler()
	f.Fuzz(func(t *testing.T, mutate bool, body []byte) {
		if len(body) == 0 {
			t.Skip()
		}
		path := ValidatePath
		if mutate {
			path = MutatePath
		}
		response := decodeResponse(t, postRequest(handler, path, "application/json", body))
		if response.Patch == nil {
			return
		}
		if _, err := jsonpatch.DecodePatch(response.Patch); err != nil || !response.Allowed || !mutate {
			t.Fatalf("patch %s with allowed %v on %s: %v", response.Patch, response.Allowed, path, err)
		}
	})
}
