package engine

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

var shouldUpdateTranscripts = flag.Bool("update", false, "rewrite the files in testdata/transcripts")

// TestDecisionsMatchTranscripts compares the decisions for seeded event sequences with the
// checked-in transcripts, so that any behaviour change appears as a diff. A change to the
// generator also changes the transcripts.
func TestDecisionsMatchTranscripts(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			path, actual := fmt.Sprintf("testdata/transcripts/seed-%02d.txt", seed), recordTranscript(t, seed)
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
		})
	}
}

func recordTranscript(t *testing.T, seed uint64) string {
	random, features := rand.New(rand.NewPCG(seed, 0)), allFeatures
	features.hasFairShare = seed%2 == 1
	gen := newGeneratorFromSource(t, features, func(low, high int) int { return low + random.IntN(high-low+1) })
	var transcript strings.Builder
	start := gen.now
	gen.onDecisions = func(decisions []model.Decision) {
		for _, decision := range decisions {
			fmt.Fprintf(&transcript, "%s: %s\n", gen.now.Sub(start), formatDecision(decision))
		}
	}
	gen.runEvents(func() {})
	return transcript.String()
}

func formatDecision(decision model.Decision) string {
	switch d := decision.(type) {
	case model.BindPod:
		return fmt.Sprintf("bind %s to %s in %s, gang size %d, backfill limit %s",
			d.Pod.Name, d.Node, d.Queue, d.MemberCount, d.BackfillTimeLimit)
	case model.SetPendingReason:
		return fmt.Sprintf("explain %s: %s: %s", d.Pod.Name, d.Reason.Cause, d.Reason)
	case model.FailPod:
		return fmt.Sprintf("fail %s: %s", d.Pod.Name, d.Message)
	case model.EvictPod:
		return fmt.Sprintf("evict %s: %s", d.Pod.Name, d.Message)
	case model.ExpirePod:
		return fmt.Sprintf("expire %s: %s", d.Pod.Name, d.Message)
	case model.CreatePlaceholder:
		return "create placeholder " + d.Name
	case model.DeletePlaceholder:
		return "delete placeholder " + d.Pod.Name
	case model.RecordEvent:
		return fmt.Sprintf("event on %s: %s: %s", d.Pod.Name, d.Reason, d.Message)
	default:
		return fmt.Sprintf("%T", d)
	}
}
