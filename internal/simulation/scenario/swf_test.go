package scenario

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

// sampleSWFLog has two nodes with four processors each. Job 2 exceeds its limit, job 3 never ran,
// and job 4 requests all processors.
const sampleSWFLog = `; Computer: made up
; MaxNodes: 2
; MaxProcs: 8
1 1000 0 100   6 -1 -1  6  600 -1 1  1  1 -1 -1 -1 -1 -1
2 1010 0  65.5 2 -1 -1 -1   60 -1 0  2  1 -1 -1 -1 -1 -1
3 1020 0  -1  -1 -1 -1  1   60 -1 5  2  1 -1 -1 -1 -1 -1
4 1030 0  50   8 -1 -1  8   -1 -1 1 -1 -1 -1 -1 -1 -1 -1
`

func compressGzip(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func TestSWFLogIsParsedInEveryEncoding(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sampleSWFLog)
	expected := []string{
		`job1-1 at 0s: [1m40s 1m40s] of 3 cpu, limit 10m0s, {"user":"u1","groups":["g1"]}`,
		`job2-1 at 10s: [1m0s] of 2 cpu, limit 1m0s, {"user":"u2","groups":["g1"]}`,
		`job4-1 at 30s: [50s 50s] of 4 cpu, limit 0s, {"user":"nobody","groups":null}`,
	}
	for format, text := range map[string]string{
		"plain":        sampleSWFLog,
		"gzip":         compressGzip(sampleSWFLog),
		"UTF-16":       utf16,
		"BOM":          "\ufeff" + sampleSWFLog,
		"tabs":         strings.ReplaceAll(sampleSWFLog, " ", "\t"),
		"CRLF":         strings.ReplaceAll(sampleSWFLog, "\n", "\r\n"),
		"CR":           strings.ReplaceAll(sampleSWFLog, "\n", "\r"),
		"unterminated": strings.TrimSpace(sampleSWFLog),
	} {
		s := NewScenario(1)
		diagnostics := s.ReadInput([]byte(text))
		hasSingleWarning := len(diagnostics) == 1 && len(diagnostics.Warnings()) == 1
		if !hasSingleWarning || diagnostics[0].Line != 6 || !strings.Contains(diagnostics[0].Message, "1 of 4 jobs") {
			t.Errorf("%s: %v", format, diagnostics)
		}
		var actual []string
		for _, a := range s.arrivals {
			actual = append(
				actual,
				fmt.Sprintf(
					"%s at %s: %s of %s cpu, limit %s, %s", a.app, a.arrivalTime, a.durations, a.requests.Cpu(),
					a.maxRunTime, a.annotations["yunikorn.apache.org/user.info"],
				),
			)
		}
		if diff := cmp.Diff(expected, actual); diff != "" {
			t.Errorf("%s:\n%s", format, diff)
		}
	}
}

func TestScenarioNodesOverrideSWFHeader(t *testing.T) {
	for nodes, expected := range map[string]int{"jobs: []": 2, "nodes: [{count: 5, capacity: {cpu: 4}}]": 5} {
		s, _ := loadScenario(t, sampleSWFLog)
		s.ReadInput([]byte(nodes))
		report, err := s.SimulateSetups(t.Context(), Options{}, DefaultSetup())
		if err != nil || report.Nodes != expected || report.Runs[0].Queues[0].FinishedCount != 5 {
			t.Errorf("%s: %+v, %v", nodes, report, err)
		}
	}
}

func TestInvalidSWFLogErrorIncludesLineNumber(t *testing.T) {
	const job = "9 %s 0 10 %s -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n"
	for _, c := range []struct {
		text, expected string
		line           int
	}{
		{sampleSWFLog + "5 1040 0 50", "this line has 4", 8},
		{sampleSWFLog + fmt.Sprintf(job, "1,5", "1"), `field 2, "1,5", is not a number`, 8},
		{sampleSWFLog + fmt.Sprintf(job, "NaN", "1"), "is not a number", 8},
		{sampleSWFLog + fmt.Sprintf(job, "1e12", "1"), "the longest simulation", 8},
		{fmt.Sprintf(job, "0", "1e15"), "a gang has at most", 1},
		{strings.Repeat(fmt.Sprintf(job, "0", "10000"), 101), "more than 1000000 pods", 101},
		{"; MaxProcs: many\n", `"many" is not a valid MaxProcs`, 1},
		{"; MaxProcs: 4\n", "none of the log's 0 jobs", 1},
		{compressGzip(sampleSWFLog)[:40], "the gzip file is damaged", 1},
		{strings.Repeat(compressGzip(strings.Repeat(" ", 1<<20)), 129), "more than 16 MiB of YAML", 1},
		{strings.Repeat(compressGzip(strings.Repeat(";"+strings.Repeat("x", 1022)+"\n", 1024)), 129), "unpacks to more than 128 MiB", 1},
		{compressGzip(sampleSWFLog + strings.Repeat(" ", maxSWFLineBytes+1)), "longer than 64 KiB", 8},
		{compressGzip(strings.Repeat(";\n", maxSWFLines+1)), "more than 2000000 lines", maxSWFLines + 1},
		{strings.Repeat(";\r\n", maxSWFLineBytes) + "1 2", "this line has 2", maxSWFLineBytes + 1},
	} {
		diagnostics := NewScenario(1).ReadInput([]byte(c.text)).Errors()
		if len(diagnostics) != 1 || diagnostics[0].Line != c.line || !strings.Contains(diagnostics[0].Message, c.expected) {
			t.Errorf("expected %q at line %d, got %v", c.expected, c.line, diagnostics)
		}
	}
}
