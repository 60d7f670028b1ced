package scenarios

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var shouldUpdateTranscripts = flag.Bool("update", false, "rewrite the files in testdata/transcripts")

// checkTranscript compares a scenario's log of actions and decisions with the
// stored one, so that any change of behaviour shows as a diff.
func checkTranscript(t *testing.T, scenarioName, actual string) {
	path := filepath.Join("testdata", "transcripts", scenarioName+".txt")
	if *shouldUpdateTranscripts {
		if err := os.WriteFile(path, []byte(actual), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	expected, err := os.ReadFile(path)
	if err != nil {
		t.Fatalf("%v: run the test with -update to create it", err)
	}
	if diff := cmp.Diff(string(expected), actual); diff != "" {
		t.Errorf("%s differs (-expected +actual); if that is intended, run the test with -update:\n%s", path, diff)
	}
}
