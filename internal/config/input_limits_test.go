package config

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
)

func repeatFormattedText(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

func newNestedQueueFile(depth int, queues string) string {
	return newQueueFile(strings.Repeat("{name: q, queues: [", depth) + queues + strings.Repeat("]}", depth))
}

func newQueueFileWithRule(rule string) string {
	return "partitions: [{queues: [], placementrules: [" + rule + "]}]"
}

func encodeUTF16(text string) string {
	encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

func TestInputOverSizeLimitIsRejected(t *testing.T) {
	for expectedMessage, text := range map[string]string{
		"larger than 16 MiB":       strings.Repeat("#", MaxFileSize+1),
		"more than 400000 entries": "[" + strings.Repeat("a,", MaxEntries) + "]",
		"400000 entries":           encodeUTF16(strings.Repeat("-\u2028", MaxEntries+1)),
		"entries":                  strings.Repeat("#\n", MaxEntries+1),
		"%TAG directive":           encodeUTF16("%TAG ! long\n---\n[!a b]"),
		"two byte order marks":     "\ufeff" + encodeUTF16("%TAG ! long\n---\n[!a b]"),
		"100000 queues":            newQueueFile(strings.Repeat("{},", maxListItems)),
		"more than 800000":         "a: &a " + strings.Repeat("u,", 1000) + "\nb: [" + strings.Repeat("*a,", 1000) + "]",
		"path levels":              newNestedQueueFile(400, repeatFormattedText(2600, "{name: q%d-%d},")),
		"more than 500 levels":     newQueueFileWithRule("{name: fixed, create: true, value: " + strings.Repeat("a.", 500) + "a}"),
		"longer than 32 KiB":       newQueueFileWithRule("{name: user, filter: {users: [" + strings.Repeat("a+", maxValueLength) + "]}}"),
		"800000 values":            "a0: &a0 []\n" + repeatFormattedText(64, "a%[2]d: &a%[2]d [*a%[1]d, *a%[1]d]\n"),
		"values or 16 MiB":         "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 20) + "]",
		"inside its own anchor":    "partitions: &p [{queues: *p}]",
		"levels of nesting":        newNestedQueueFile(600, ""),
		"nest it less deeply":      strings.Repeat("[", 300_000),
		"expressions expand":       newQueueFileWithRule("{name: user, filter: {users: ['" + strings.Repeat("a{1000}", 201) + "']}}"),
		"queues inherit more than": newQueueFile("{name: a, properties: {" + repeatFormattedText(2000,
			"k%d: %d,") + "}, queues: [" + repeatFormattedText(1001, "{name: q%d-%d},") + "]}"),
	} {
		t.Run(expectedMessage, func(t *testing.T) {
			queues, diagnostics := ParseQueues([]byte(text))
			checkParseInvariants(t, queues, diagnostics)
			assertContains(t, diagnostics.Errors(), expectedMessage)
		})
	}
}

func TestSettingsOverSizeLimitAreInvalid(t *testing.T) {
	const filtering = "admissionController.filtering."
	c := Load(nil, newConfigMap(filtering+"processNamespaces", strings.Repeat("^a$,", maxRegexpSize),
		"admissionController.webHook.objectSelector", strings.Repeat("a,", maxValueLength)+"a"))
	assertContains(t, c.Diagnostics, "expressions expand")
	assertContains(t, c.Diagnostics, "selector is longer")
	assertEqual(t, c.Settings.Admission.ProcessNamespaces.Match("other"), false)
	assertEqual(t, c.Settings.Admission.BypassNamespaces.Match("kube-system"), true)
}

func TestFileWithTooManyConfigMapsIsRejected(t *testing.T) {
	report, _ := ValidateFile("f",
		strings.NewReader(strings.Repeat("---\n"+formatConfigMapManifest(OverridesConfigMapName, "data: {}")+"\n", maxConfigMapsPerFile+1)), false)
	assertContains(t, report.Diagnostics.Errors(), "more than 8 of Narwhal's ConfigMaps")
}

func TestEmbeddedValuesShareTheLimitsOfOneFile(t *testing.T) {
	for expectedMessage, values := range map[string]string{
		"400000 entries in total":   "a: '" + strings.Repeat(":", MaxEntries/2) + "'",
		"values or 16 MiB in total": "{a: &a " + strings.Repeat("x", 1<<20) + ", b: [" + strings.Repeat("*a,", 9) + "]}",
	} {
		application := "---\n{kind: Application, spec: {source: {chart: narwhal, helm: {values: \"" + values + "\"}}}}\n"
		// Escape the colons, so that they count as entries only after the string is decoded.
		text := strings.Repeat(strings.ReplaceAll(application, "::", `\x3a\x3a`), 2)
		report, _ := ValidateFile("f", strings.NewReader(text), false)
		assertContains(t, report.Diagnostics.Errors(), expectedMessage)
	}
}

func TestLargeAndDeepFilesLoad(t *testing.T) {
	assertEqual(t, len(parsePartition(t, newLargeQueueFile()).Root.Children), 100)
	assertEqual(t, len(parsePartition(t, newNestedQueueFile(490, "")).Root.Children), 1)
}

func TestDiagnosticsOverMaximumCountAreCounted(t *testing.T) {
	_, diagnostics := ParseQueues([]byte(newQueueFile(repeatFormattedText(maxDiagnostics+5, "{name: %d.%d},"))))
	assertEqual(t, len(diagnostics), maxDiagnostics+1)
	assertEqual(t, diagnostics[maxDiagnostics].Message, "5 more errors are not listed")
}

// newLargeQueueFile returns a file with 10,000 leaf queues, each with an ACL, a quota, a property
// and a limit.
func newLargeQueueFile() string {
	leaves := repeatFormattedText(100, `          - name: project-%d
            submitacl: "lead-%d staff"
            resources:
              guaranteed: {vcore: 500m, memory: 1Gi}
              max: {vcore: 16, memory: 64Gi}
            properties:
              application.sort.policy: fair
            limits:
              - users: ["*"]
                maxresources: {vcore: 4}
`)
	return "partitions:\n  - queues:\n" + repeatFormattedText(100, `      - name: team-%d
        resources:
          max: {vcore: %d00, memory: 1Ti}
        queues:
`+leaves)
}

func BenchmarkTenThousandQueues(b *testing.B) {
	text := []byte(newLargeQueueFile())
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			if queues, diagnostics := ParseQueues(text); queues == nil {
				b.Fatal(diagnostics)
			}
		}
	})
	b.Run("baseline: yaml.Unmarshal alone", func(b *testing.B) {
		for b.Loop() {
			if err := yaml.Unmarshal(text, new(Document)); err != nil {
				b.Fatal(err)
			}
		}
	})
}

// BenchmarkWorstCaseInput loads the most expensive inputs that approach each input limit, and
// reports the peak size of the live heap.
func BenchmarkWorstCaseInput(b *testing.B) {
	const entries, items = MaxEntries - 100, maxListItems - 100
	names := func(n int) string { return repeatFormattedText(n, "r%[1]d,") }
	amounts := func(n, amount int) string { return repeatFormattedText(n, "r%[1]d: "+fmt.Sprint(amount)+",") }
	padding := "\n#" + strings.Repeat("x", 10<<20)
	for _, c := range []struct{ name, key, text string }{
		{"baseline: 10,000 queues", "", newLargeQueueFile()},
		{"bare queues", "", newQueueFile(repeatFormattedText(items, "{name: q%[1]d},"))},
		{"rejected queues", "", newQueueFile(strings.Repeat("{a,b,c},", items))},
		{"partitions", "", "partitions: [" + strings.Repeat("{},", items) + "]"},
		{"aliased queues", "", newQueueFile("&q {name: a, resources: {max: {cpu: 1}}}" + strings.Repeat(",*q", maxExpandedNodes/9-10))},
		{"properties", "", newQueueFile("{name: a, properties: {"+names(entries)+"}}") + padding},
		{"resources", "", newQueueFile("{name: a, resources: {max: {cpu: 1," + amounts(entries/2, 1) + "}}}")},
		{"inherited properties",
			"", newQueueFile("{name: a, properties: {" + names(10) + "}, queues: [" + repeatFormattedText(entries/6,
				"{name: q%[1]d, properties: {a}},") + "]}")},
		{"users", "", newQueueFile("{name: a, limits: [{maxresources: {cpu: 1}, users: [" + names(items) + "]}]}")},
		{"users over a limit",
			"", newQueueFile("{name: a, limits: [{maxresources: {" + amounts(10,
				1) + "}, users: &u [" + names(30_000) + "]}], queues: [{name: b, limits: [{maxresources: {" + amounts(10,
				2) + "}, users: *u}]}]}")},
		{"comments", "", strings.Repeat("- a #\n", entries/2)},
		{"one long value", "", newQueueFile("{name: a, submitacl: '" + strings.Repeat("a ", MaxFileSize/2-100) + "'}")},
		{"character classes", "",
			newQueueFileWithRule(strings.Repeat(`{name: user, filter: {users: ['`+strings.Repeat(`\pL`, maxValueLength/3-1)+"+']}},", 6))},
		{"expressions", "admissionController.filtering.processNamespaces", strings.Repeat("^a{900}$,", 1<<20)},
	} {
		cm := newConfigMap("binary:"+cmp.Or(c.key, "queues.yaml")+".gz", gzipText(c.text))
		b.Run(c.name, func(b *testing.B) {
			peak := measurePeakHeap(func() {
				for b.Loop() {
					Load(nil, cm)
				}
			})
			b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
		})
	}
}

// measurePeakHeap runs work with frequent garbage collection, and returns the peak growth of the
// live heap in bytes.
func measurePeakHeap(work func()) uint64 {
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	readLiveHeap := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	runtime.GC()
	before, peak := readLiveHeap(), readLiveHeap()
	done := make(chan struct{})
	go func() { work(); close(done) }()
	for ticks := time.Tick(time.Millisecond); ; {
		select {
		case <-ticks:
			peak = max(peak, readLiveHeap())
		case <-done:
			return peak - before
		}
	}
}
