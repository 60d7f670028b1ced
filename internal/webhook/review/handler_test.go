package review

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
)

const emptyPodReview = `{"request":{"uid":"1","kind":{"kind":"Pod"},"operation":"CREATE","object":{}}}`

func TestNonReviewRequestsReturnHTTPError(t *testing.T) {
	padReview := func(size int) string { return emptyPodReview + strings.Repeat(" ", size-len(emptyPodReview)) }
	newUnsizedReader := func(text string) io.Reader { return io.MultiReader(strings.NewReader(text)) }
	for name, c := range map[string]struct {
		path, contentType string
		body              io.Reader
		expected          int
	}{
		"an empty body":           {MutatePath, "text/plain", nil, 400},
		"a truncated body":        {MutatePath, "application/json", iotest.TimeoutReader(strings.NewReader("{")), 400},
		"another media type":      {ValidatePath, "application/yaml", strings.NewReader("{}"), 415},
		"no media type":           {MutatePath, "", strings.NewReader("{}"), 415},
		"a charset":               {MutatePath, "Application/JSON; charset=utf-8", strings.NewReader("{}"), 200},
		"exactly the limit":       {MutatePath, "application/json", newUnsizedReader(padReview(maxBodyBytes)), 200},
		"over the limit":          {MutatePath, "application/json", strings.NewReader(padReview(maxBodyBytes + 1)), 413},
		"over the limit, chunked": {MutatePath, "application/json", newUnsizedReader(padReview(maxBodyBytes + 1)), 413},
		"another path":            {"/mutate/pods", "application/json", strings.NewReader("{}"), 404},
	} {
		request, response := httptest.NewRequest(http.MethodPost, c.path, c.body), httptest.NewRecorder()
		request.Header.Set("Content-Type", c.contentType)
		new(fakeCluster).newHandler().ServeHTTP(response, request)
		if response.Code != c.expected {
			t.Errorf("%s: status %d, expected %d", name, response.Code, c.expected)
		}
	}
}

func TestUndecodableReviewsAreDenied(t *testing.T) {
	for _, body := range []string{
		"{", "null", "[]", "{}", `{"request":null}`, `{"request":7}`, strings.Repeat("[", 100000),
		`{"request":{"kind":{"kind":"Pod"},"operation":"CREATE"}}`,
		`{"request":{"kind":{"kind":"Pod"},"operation":"UPDATE","object":{}}}`,
		`{"request":{"kind":{"kind":"Pod"},"operation":"CREATE","object":{"metadata":{"labels":7}}}}`,
	} {
		if decodeResponse(t, postRequest(new(fakeCluster).newHandler(), MutatePath, "application/json", []byte(body))).Allowed {
			t.Errorf("allowed %.80s", body)
		}
	}
}

func TestReviewWithTooManyValuesIsDeniedWithUID(t *testing.T) {
	manyValues := strings.Repeat("{},", maxJSONValues)
	for metadata, allowed := range map[string]bool{
		`{"ownerReferences":[` + manyValues + `{}]}`:   false,
		`{"annotations":{"a":"\"` + manyValues + `"}}`: true,
	} {
		body := strings.Replace(emptyPodReview, "{}", `{"metadata":`+metadata+"}", 1)
		actual := decodeResponse(t, postRequest(new(fakeCluster).newHandler(), MutatePath, "application/json", []byte(body)))
		if actual.Allowed != allowed || actual.UID != "1" {
			t.Errorf("%.30s: allowed %v with uid %q", metadata, actual.Allowed, actual.UID)
		}
	}
}

func TestHealthReturnsPlainTextOK(t *testing.T) {
	response := httptest.NewRecorder()
	new(fakeCluster).newHandler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, HealthPath, nil))
	if response.Code != 200 || response.Header().Get("Content-Type") != "text/plain" || response.Body.String() != "OK\r\n" {
		t.Errorf("%d %v %q", response.Code, response.Header(), response.Body)
	}
}

func TestMetricsCountEachOutcome(t *testing.T) {
	handler := new(fakeCluster).newHandler()
	for _, body := range []string{emptyPodReview, emptyPodReview, "{", ""} {
		postRequest(handler, MutatePath, "application/json", []byte(body))
	}
	text := postRequest(handler, MetricsPath, "", nil).Body.Bytes()
	for _, expected := range []string{
		`narwhal_admission_requests_total{result="patched",webhook="mutate"} 2`,
		`narwhal_admission_requests_total{result="denied",webhook="mutate"} 1`,
		`narwhal_admission_requests_total{result="refused",webhook="mutate"} 1`,
		`narwhal_admission_requests_total{result="allowed",webhook="validate"} 0`,
		`narwhal_admission_denials_total{reason="malformed_request",webhook="mutate"} 1`,
		`narwhal_admission_request_duration_seconds_count{webhook="mutate"} 3`,
	} {
		if !bytes.Contains(text, []byte(expected+"\n")) {
			t.Errorf("missing %s in:\n%s", expected, text)
		}
	}
}
