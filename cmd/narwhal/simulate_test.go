package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/simulation/scenario"
)

func runSimulate(ctx context.Context, in io.Reader, args ...string) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	cmd := newSimulateCommand()
	cmd.SilenceUsage = true
	cmd.SetArgs(append([]string{}, args...))
	cmd.SetIn(in)
	cmd.SetOut(&out)
	cmd.SetErr(&errOut)
	err = cmd.ExecuteContext(ctx)
	return out.String(), errOut.String(), err
}

func TestSimulateExampleOutputMatchesManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/simulate.md")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir("../../examples/simulate")
	page := filepath.Join(t.TempDir(), "report.html")
	out, _, err := runSimulate(t.Context(), nil, "-c", "today.yaml", "-c", "proposed.yaml", "--html", page, "day.yaml")
	excerpt, _, cut := strings.Cut(out, "\nJOB SIZE")
	if err != nil || !cut || !strings.Contains(string(manual), "day.yaml\n"+excerpt+"…\n```") {
		t.Errorf("error %v, and docs/simulate.md should show:\n%s", err, out)
	}
	if html, err := os.ReadFile(page); err != nil || !strings.Contains(string(html), "<h1>today.yaml → proposed.yaml</h1>") {
		t.Errorf("error %v, page:\n%s", err, html)
	}
}

func TestSimulateCommandHandlesFlagsAndInput(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"nodes.yaml":   "nodes: [{capacity: {cpu: 1}}]",
		"bad.yaml":     "jobs:\n- duration: 5",
		"invalid.yaml": "partitions: []",
		"warning.yaml": "partitions: [{queues: [{name: a, resources: {max: {cpu: 1}}}]}]",
		"pod.yaml":     "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a}]}}",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		args, expectedStdout, expectedStderr string
		expectsError                         bool
	}{
		{args: "nodes.yaml -", expectedStdout: "root.default  2     0          0s        1m        1m        100%"},
		{
			args: "nodes.yaml - -o json --until 90s --seed 7",
			expectedStdout: "\"seed\": 7,\n  \"runs\": [\n    {\n      \"config\": \"default configuration\",\n" +
				"      \"seconds\": 90,\n      \"settled\": false",
		},
		{args: "nodes.yaml - -c warning.yaml", expectedStdout: "2 pods failed", expectedStderr: "warning.yaml:1:"},
		{args: "nodes.yaml - -c invalid.yaml", expectedStderr: "invalid.yaml:1:1: error", expectsError: true},
		{args: "nodes.yaml - -c pod.yaml", expectedStderr: "there is no ConfigMap", expectsError: true},
		{args: "bad.yaml", expectedStderr: "bad.yaml:2:3: error: jobs[0].duration", expectsError: true},
		{args: "-", expectedStderr: "has no nodes", expectsError: true},
		{args: "nodes.yaml", expectedStderr: "has no jobs", expectsError: true},
		{args: "missing.yaml", expectedStderr: "missing.yaml", expectsError: true},
		{args: "", expectedStderr: "takes a file", expectsError: true},
		{args: "- -c -", expectedStderr: "only one file", expectsError: true},
		{args: "- -c a -c b -c c", expectedStderr: "at most two", expectsError: true},
		{args: "- -o html", expectedStderr: "--html FILE", expectsError: true},
		{args: "- --until -1s", expectedStderr: "--until must be", expectsError: true},
		{args: "nodes.yaml - --html ./nodes.yaml", expectedStderr: "would overwrite", expectsError: true},
	} {
		out, errOut, err := runSimulate(t.Context(),
			strings.NewReader("jobs: [{pods: 2, requests: {cpu: 1}, duration: 1m}]"), strings.Fields(c.args)...)
		if (err != nil) != c.expectsError || !strings.Contains(out, c.expectedStdout) || !strings.Contains(errOut, c.expectedStderr) {
			t.Errorf("simulate %s: error %v, output:\n%s%s\nexpected %q and %q",
				c.args, err, out, errOut, c.expectedStdout, c.expectedStderr)
		}
	}
}

func TestSimulateIsCancellableWhileReadingInput(t *testing.T) {
	in, writer := io.Pipe()
	defer func() { _ = writer.Close() }()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := runSimulate(ctx, in, "-"); !errors.Is(err, context.Canceled) {
		t.Errorf("error is %v, expected context.Canceled", err)
	}
}

func TestSimulateShowsProgressEveryTwoSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		progress := newProgressReporter(&out)
		for i := range 6 {
			progress(scenario.Progress{SetupName: "q", VirtualTime: time.Hour, TerminatedCount: i, PodCount: 9})
			time.Sleep(time.Second)
		}
		if expected := "q: at 1h, 2 of 9 pods have ended\nq: at 1h, 4 of 9 pods have ended\n"; out.String() != expected {
			t.Errorf("got %q, expected %q", &out, expected)
		}
	})
}
