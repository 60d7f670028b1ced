package yunikornapi_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
)

// recordingsDirectory contains responses recorded from YuniKorn 1.9.0, and the manifest of the
// cluster that produced them.
const recordingsDirectory = "testdata/recorded/"

type recordedExchange struct {
	Method, Path, RequestBody string
	RequestHeaders            map[string]string
	Status                    int
	ContentType, Location     string
	Body                      json.RawMessage
	Lines                     []json.RawMessage
}

func TestRecordedResponsesAreReproduced(t *testing.T) {
	files, err := filepath.Glob(recordingsDirectory + "*.json")
	if err != nil || len(files) == 0 {
		t.Fatal("no recordings: ", err)
	}
	synctest.Test(t, func(t *testing.T) {
		f := replayRecordedCluster(t)
		for _, file := range files {
			var expected recordedExchange
			if text, err := os.ReadFile(file); err != nil || json.Unmarshal(text, &expected) != nil {
				t.Fatal("cannot read ", file)
			}
			actual := f.replayRequest(expected)
			header := actual.Header()
			headersMatch := header.Get("Content-Type") == expected.ContentType && header.Get("Location") == expected.Location
			if actual.Code != expected.Status || !headersMatch {
				t.Errorf("%s: %d %v", file, actual.Code, header)
			}
			if diff := diffResponse(t, filepath.Base(file), expected, actual.Body.String()); diff != "" {
				t.Errorf("%s (-recorded +got):\n%s", file, diff)
			}
		}
	})
}

func (f *fixture) replayRequest(r recordedExchange) *httptest.ResponseRecorder {
	// The timeout ends the stream.
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Millisecond)
	defer cancel()
	request := httptest.NewRequestWithContext(ctx, r.Method, r.Path, strings.NewReader(r.RequestBody))
	request.RemoteAddr = "127.0.0.1:50000"
	for name, value := range r.RequestHeaders {
		request.Header.Set(name, value)
	}
	response := httptest.NewRecorder()
	f.Handler().ServeHTTP(noDeadlineRecorder{response}, request)
	return response
}

type noDeadlineRecorder struct{ *httptest.ResponseRecorder }

func (noDeadlineRecorder) SetWriteDeadline(time.Time) error { return nil }

func diffResponse(t *testing.T, name string, expected recordedExchange, actual string) string {
	actualLines := strings.Split(strings.TrimSuffix(actual, "\n"), "\n")
	var expectedLines []string
	for _, line := range expected.Lines {
		text := string(line)
		_ = json.Unmarshal(line, &text) // the lines of the stream are objects
		expectedLines = append(expectedLines, text)
	}
	switch name {
	case "fullstatedump-redirect.json":
		return ""
	case "config-yaml.json":
		return cmp.Diff(expectedLines, actualLines)
	case "metrics.json":
		return findMissingSeries(expectedLines, actualLines)
	case "events-stream.json":
		expected.Body, actual = []byte("["+strings.Join(expectedLines, ",")+"]"), "["+strings.Join(actualLines, ",")+"]"
	case "fullstatedump.json":
		// The recording was truncated to one application.
		dump := decodeNormalizedJSON(t, []byte(actual)).(map[string]any)
		dump["applications"] = slices.DeleteFunc(dump["applications"].([]any), func(app any) bool {
			return app.(map[string]any)["applicationID"] != "running"
		})
		return cmp.Diff(decodeNormalizedJSON(t, []byte(stripPlaceholderReplacement(t, expected.Body))), any(dump))
	case "events-batch.json":
		return cmp.Diff(listDistinctRecords(t, expected.Body), listDistinctRecords(t, []byte(actual)))
	}
	return cmp.Diff(decodeNormalizedJSON(t, []byte(stripPlaceholderReplacement(t, expected.Body))), decodeNormalizedJSON(t, []byte(actual)))
}

// stripPlaceholderReplacement removes from body the fields that result from YuniKorn creating and
// then replacing a placeholder for gang-0. Narwhal binds that pod directly.
func stripPlaceholderReplacement(t *testing.T, body json.RawMessage) string {
	compact, err := json.Marshal(body)
	if err != nil {
		t.Fatal(err)
	}
	return strings.NewReplacer(
		`"allocationDelay":-1000000000,`, "", `"placeholderUsed":true,`, "", `"count":2,`, `"count":1,`, `,"replaced":1`, "",
		`"placeholderResource":{"UNKNOWN":{"memory":536870912,"pods":1,"vcore":500}}`, "",
	).Replace(string(compact))
}

var (
	generatedIDPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|tg-gang-workers-[0-9a-z-]+`)
	// Only the type of these fields is compared.
	nondeterministicFields = strings.Fields(`message description reason rejectedMessage Description DiagnosisMessage creationTime
		arch buildDate buildVersion coreSHA goVersion shimSHA siSHA lastOccurrence`)
	orderedFields = strings.Fields("stateLog placementRules rules HealthChecks utilization Queues PlacementRules")
)

// decodeNormalizedJSON decodes JSON, and normalizes the IDs, timestamps, messages and list orders that
// differ between runs.
func decodeNormalizedJSON(t *testing.T, text []byte) any {
	var value any
	if err := json.Unmarshal(generatedIDPattern.ReplaceAll(text, []byte("generated")), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return normalizeValue("", value)
}

func normalizeValue(key string, value any) any {
	switch v := value.(type) {
	case map[string]any:
		if key == "allocationLog" {
			v["count"] = "attempts"
		}
		for name, field := range v {
			v[name] = normalizeValue(name, field)
		}
	case []any:
		for i := range v {
			v[i] = normalizeValue(key, v[i])
		}
		if !slices.Contains(orderedFields, key) {
			slices.SortFunc(v, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		}
	case float64:
		if v > 9e17 {
			return "nanoseconds"
		}
		if v > 9e11 && key == "startTime" {
			return "milliseconds"
		}
	case string:
		if slices.Contains(nondeterministicFields, key) {
			return "text"
		}
	}
	return value
}

// listDistinctRecords returns the distinct normalized event records in body. It omits the
// replacement of a placeholder, and the maximum of root, for which YuniKorn reports the value
// before the change.
func listDistinctRecords(t *testing.T, body []byte) (kinds []string) {
	for _, record := range decodeNormalizedJSON(t, body).(map[string]any)["EventRecords"].([]any) {
		fields := record.(map[string]any)
		if fields["objectID"] == "root" {
			delete(fields, "resource")
		}
		isGangRecord := strings.Contains(fmt.Sprint(fields["resource"]), "vcore:map[value:500]")
		if !isGangRecord || fields["eventChangeType"] != 3.0 {
			kinds = append(kinds, fmt.Sprint(fields))
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// findMissingSeries lists the recorded series that are absent or have another value.
func findMissingSeries(recorded, actual []string) (missing string) {
	// In the recording, each of these series includes the replaced placeholder or is negative.
	knownDifferences := map[string]float64{
		`yunikorn_queue_app{queue="",state="new"}`:                                 0,
		`yunikorn_scheduler_container_allocation_attempt_total{state="allocated"}`: 5,
		`yunikorn_scheduler_container_allocation_attempt_total{state="released"}`:  1,
	}
	for _, line := range recorded {
		series, _, _ := strings.CutLast(line, " ")
		if value, ok := knownDifferences[series]; ok {
			line = series + " " + strconv.FormatFloat(value, 'g', -1, 64)
		}
		isTiming := strings.Contains(line, "_milliseconds_")
		if !slices.ContainsFunc(actual, func(other string) bool {
			return other == line || isTiming && strings.HasPrefix(other, series+" ")
		}) {
			missing += "-" + line + "\n"
		}
	}
	return missing
}
