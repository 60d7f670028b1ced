package config

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
)

// recordedCase is a queue file with its expected validity. The results were recorded from YuniKorn
// 1.9.0, except where Differs notes an intentional difference.
type recordedCase struct {
	Name    string
	Config  string
	Allowed bool
	Differs string
}

func loadRecordedCases(t testing.TB) []recordedCase {
	t.Helper()
	data, err := os.ReadFile("testdata/queues.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var cases []recordedCase
	for line := range bytes.Lines(data) {
		var c recordedCase
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		cases = append(cases, c)
	}
	return cases
}

func TestRecordedQueueFilesMatchExpectedValidity(t *testing.T) {
	for _, c := range loadRecordedCases(t) {
		t.Run(c.Name, func(t *testing.T) {
			queues, diagnostics := ParseQueues([]byte(c.Config))
			t.Log(diagnostics)
			if allowed := queues != nil; allowed != c.Allowed {
				t.Errorf("allowed = %v, expected %v", allowed, c.Allowed)
			}
			expectsWarning := strings.HasPrefix(c.Name, "warn-")
			if warned := len(withoutACLWarnings(diagnostics).Warnings()) > 0; c.Allowed && c.Differs == "" && warned != expectsWarning {
				t.Errorf("warned = %v, expected %v", warned, expectsWarning)
			}
			checkParseInvariants(t, queues, diagnostics)
		})
	}
}

type errorReporter interface {
	Helper()
	Errorf(format string, args ...any)
}

// checkParseInvariants checks the properties that the result of parsing must have for any input.
func checkParseInvariants(t errorReporter, queues *Queues, diagnostics diagnostic.List) {
	t.Helper()
	if (queues == nil) != (diagnostics.Err() != nil) {
		t.Errorf("queues = %v, but the error is %v", queues, diagnostics.Err())
	}
	if queues != nil && (queues.Partition.Root.Name != "root" || len(queues.Partition.Rules) == 0) {
		t.Errorf("incomplete partition %+v", queues.Partition)
	}
	for _, d := range diagnostics {
		if d.Line < 1 || d.Message == "" || d.SuggestedFix == "" || strings.ContainsAny(d.String(), "\r\n") {
			t.Errorf("expected one line with a position, a message and a fix, got %#v", d)
		}
	}
}
