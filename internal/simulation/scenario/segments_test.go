package scenario

import (
	"fmt"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// longListLength is a number of jobs that exceeds config.MaxEntries if each has an entryPadding.
const longListLength = 4000

// entryPadding is a string value that counts as 100 entries.
var entryPadding = strings.Repeat(":", 100)

func TestLongListsAreSplitWithoutChangingJobsOrPositions(t *testing.T) {
	// Each item is formatted with its index, entryPadding and a duration.
	const flowItem = `{"name": "j%d", "user": "é%s", "duration": "%s"}`
	const nodes = `"nodes": [{"capacity": {"cpu": 1}}]`
	for name, c := range map[string]struct{ prefix, item, delimiter, suffix string }{
		"flow items":     {nodes + "\njobs:\n", "- " + flowItem, "\n", "\n"},
		"CRLF":           {"Jobs: # comment\r\n\r\n", "  - " + flowItem, "\r\n# - comment\r\n", "\r\n" + nodes},
		"nested lists":   {"---\njobs:\n", "- name: j%d\n  groups:\n  - '%s'\n  \"duration\": \"%s\"", "\n", "\n---\n" + nodes},
		"aliases":        {"nodes: [{capacity: &c {cpu: 1}}]\njobs:\n", `- {requests: *c, name: j%d, user: "%s", "duration": "%s"}`, "\n", ""},
		"one-line JSON":  {"{" + nodes + `, "jobs": [`, flowItem, ", ", "]}"},
		"multiline JSON": {"{\n \"jobs\": [\n  ", flowItem, ",\n  ", "\n ],\n " + nodes + "\n}\n"},
	} {
		buildText := func(duration string) string {
			items := make([]string, longListLength)
			for i := range items {
				items[i] = fmt.Sprintf(c.item, i, entryPadding, "1s")
			}
			items[len(items)-1] = fmt.Sprintf(c.item, len(items)-1, entryPadding, duration)
			return c.prefix + strings.Join(items, c.delimiter) + c.suffix
		}
		t.Run(name, func(t *testing.T) {
			text := buildText("1s")
			if entryCount := config.CountEntries([]byte(text)); entryCount <= config.MaxEntries {
				t.Fatalf("the text has %d entries, expected more than %d", entryCount, config.MaxEntries)
			}
			s, _ := loadScenario(t, text)
			if len(s.nodes) != 1 || len(s.arrivals) != longListLength {
				t.Fatalf("%d nodes and %d arrivals, expected 1 and %d", len(s.nodes), len(s.arrivals), longListLength)
			}
			for i, a := range s.arrivals {
				if expected := fmt.Sprint("j", i); a.name != expected {
					t.Fatalf("arrival %d has the name %s, expected %s", i, a.name, expected)
				}
			}

			text = buildText("invalid")
			before, _, _ := strings.Cut(text, `"duration": "invalid"`)
			line, column := 1+strings.Count(before, "\n"), 1+len([]rune(before[strings.LastIndex(before, "\n")+1:]))
			path := fmt.Sprintf("jobs[%d].duration", longListLength-1)
			d := NewScenario(1).ReadInput([]byte(text))
			if len(d) != 1 || d[0].Line != line || d[0].Column != column || d[0].Path != path {
				t.Errorf("diagnostics are %#v, expected one for %s at %d:%d", d, path, line, column)
			}

			d = NewScenario(1).ReadInput([]byte(buildText(`\q`)))
			if len(d) != 1 || d[0].Line != line || !strings.Contains(d[0].Message, "invalid YAML") {
				t.Errorf("diagnostics are %#v, expected a syntax error at line %d", d, line)
			}
		})
	}
}

func TestScenarioOverLimitIsRejected(t *testing.T) {
	for name, c := range map[string]struct{ text, expected string }{
		"nested dashes":      {strings.Repeat("- - - - a\n", 1_100_000), "more than 4000000 entries"},
		"keys":               {strings.Repeat("a: b\n", config.MaxEntries+1), "more than 400000 entries"},
		"UTF-16":             {encodeUTF16(strings.Repeat("-\u2028", config.MaxEntries+1)), "more than 400000 entries"},
		"gzip":               {compressGzip("jobs:\n" + strings.Repeat("- #\n", maxComments+1)), "more than 400000 comments"},
		"one large item":     {"jobs:\n- a\n- [" + strings.Repeat("a,", config.MaxEntries) + "]", "more than 400000 entries"},
		"tag directive":      {"%TAG ! prefix\n---\njobs: [!a b]", "%TAG directive"},
		"alias of long text": {"jobs: [{<<: [&a {? " + strings.Repeat("k", 1<<20) + "}" + strings.Repeat(", *a", 100) + "]}]", "64 MiB"},
	} {
		if actual := NewScenario(1).ReadInput([]byte(c.text)).String(); !strings.Contains(actual, c.expected) {
			t.Errorf("%s: diagnostics are %.300s, expected %s", name, actual, c.expected)
		}
	}
}

func TestInvalidLongListIsNotParsedToItsEnd(t *testing.T) {
	text := []byte("jobs:\n" + strings.Repeat("- - - a\n", 1_000_000))
	allocationCount := testing.AllocsPerRun(1, func() {
		if errorCount := len(NewScenario(1).ReadInput(text)); errorCount != maxErrors {
			t.Errorf("%d errors, expected %d", errorCount, maxErrors)
		}
	})
	if allocationCount > 20*minSegmentEntries {
		t.Errorf("%.0f allocations, expected at most those of one segment", allocationCount)
	}
}
