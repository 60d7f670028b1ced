package config

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default, which the command line can override
	os.Exit(m.Run())
}

func generateQueue(t *rapid.T, name string, depth int) QueueSpec {
	amounts := rapid.MapOfN(rapid.SampledFrom([]string{"vcore", "memory", "pods"}),
		rapid.SampledFrom([]string{"0", "1", "2", "4", "8"}), 0, 2)
	q := QueueSpec{Name: name, Resources: ResourcesSpec{Max: amounts.Draw(t, "max"), Guaranteed: amounts.Draw(t, "guaranteed")}}
	for i := range rapid.IntRange(0, depth).Draw(t, "children") {
		q.Queues = append(q.Queues, generateQueue(t, fmt.Sprint("q", i), depth-1))
	}
	return q
}

// checkQuotaWithReferenceModel is a simple, unoptimized reference implementation of the rules for max and
// guaranteed resources.
func checkQuotaWithReferenceModel(q QueueSpec, ancestors []QueueSpec) (totalGuarantee map[string]int, ok bool) {
	parseAmounts := func(texts map[string]string) map[string]int {
		list := map[string]int{}
		for name, text := range texts {
			list[name] = int(text[0] - '0')
		}
		return list
	}
	checkFits := func(list map[string]int, bound map[string]string) {
		for name, limit := range parseAmounts(bound) {
			ok = ok && list[name] <= limit
		}
	}
	ok = true
	path, sum := append(slices.Clip(ancestors), q), map[string]int{}
	for _, child := range q.Queues {
		totalGuarantee, childOK := checkQuotaWithReferenceModel(child, path)
		ok = ok && childOK
		for name, amount := range totalGuarantee {
			sum[name] += amount
		}
	}
	guaranteed := parseAmounts(q.Resources.Guaranteed)
	checkFits(sum, q.Resources.Guaranteed)
	for _, ancestor := range path {
		for _, list := range []map[string]int{parseAmounts(q.Resources.Max), guaranteed, sum} {
			checkFits(list, ancestor.Resources.Max)
		}
	}
	for _, amount := range guaranteed {
		if amount > 0 {
			return guaranteed, ok
		}
	}
	return sum, ok
}

func TestQuotaValidationMatchesReferenceModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := generateQueue(t, "top", 3)
		text, _ := yaml.Marshal(Document{Partitions: []PartitionSpec{{Queues: []QueueSpec{q}}}})
		queues, diagnostics := ParseQueues(text)
		if _, expected := checkQuotaWithReferenceModel(q, nil); (queues != nil) != expected {
			t.Fatalf("expected valid = %v, got %v for\n%s", expected, diagnostics, text)
		}
	})
}

// checkRoundTrip checks that the YAML and JSON encodings that the REST API serves parse to the
// same policy.
func checkRoundTrip(t errorReporter, queues *Queues) {
	t.Helper()
	for _, marshal := range []func(any) ([]byte, error){yaml.Marshal, json.Marshal} {
		text, err := marshal(queues.Document)
		reloaded, diagnostics := ParseQueues(text)
		if err != nil || reloaded == nil {
			t.Errorf("cannot reload %s: %v %v", text, err, diagnostics)
			return
		}
		// Compare as JSON, treating empty and nil slices as equal.
		before, _ := json.Marshal(queues.Partition)
		after, _ := json.Marshal(reloaded.Partition)
		if !bytes.Equal(bytes.ReplaceAll(before, []byte("[]"), []byte("null")), bytes.ReplaceAll(after, []byte("[]"), []byte("null"))) {
			t.Errorf("%s\nreloads as\n%s", before, after)
		}
	}
}

func TestValidFileLoadsAndRoundTrips(t *testing.T) {
	cases := loadRecordedCases(t)
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			lines := strings.SplitAfter(rapid.SampledFrom(cases).Draw(t, "file").Config, "\n")
			other := strings.SplitAfter(rapid.SampledFrom(cases).Draw(t, "other").Config, "\n")
			text := strings.Join(slices.Concat(lines, other[rapid.IntRange(0, len(other)).Draw(t, "from"):]), "")

			report, _ := ValidateFile("f", strings.NewReader(text), false)
			c := Load(nil, newConfigMap("binary:queues.yaml.gz", gzipText(text)))
			checkParseInvariants(t, c.Queues, c.Diagnostics)
			if report.Kind == FileKindQueues && report.IsValid != (c.Queues != nil && !c.UsesBuiltInQueues()) {
				t.Fatalf("Validate returned %v, but Load returned %v", report.Diagnostics, c.Diagnostics)
			}
			if c.Queues != nil {
				checkRoundTrip(t, c.Queues)
			}
		}
	})
}

func TestBOMAndLineEndingsDoNotAffectResult(t *testing.T) {
	for _, c := range loadRecordedCases(t) {
		if !c.Allowed || strings.ContainsAny(c.Config, "\r\ufeff") || strings.HasPrefix(c.Config, "---") {
			continue
		}
		expected := parsePartition(t, c.Config)
		if actual := parsePartition(t,
			"\ufeff# saved on Windows\r\n---\r\n"+strings.ReplaceAll(c.Config, "\n", " \r\n")); !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s: got %+v, expected %+v", c.Name, actual, expected)
		}
	}
}

func TestFormattedQuantitiesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]resource.Name{resource.CPU, resource.Memory, resource.Pods}).Draw(t, "name")
		expected := rapid.Int64Range(0, math.MaxInt64).Draw(t, "amount")
		if actual, p := parseQuantity(name, name.FormatAmount(expected)); actual != expected {
			t.Fatalf("%s reads as %d: %v", name.FormatAmount(expected), actual, p)
		}
	})
}

func FuzzParseQueues(f *testing.F) {
	for _, c := range loadRecordedCases(f) {
		f.Add([]byte(c.Config))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		queues, diagnostics := ParseQueues(text)
		checkParseInvariants(t, queues, diagnostics)
	})
}

func FuzzValidate(f *testing.F) {
	f.Add(sampleManifests)
	f.Add(sampleHelmValues)
	f.Fuzz(func(t *testing.T, text string) {
		report, err := ValidateFile("f", strings.NewReader(text), false)
		if err != nil || report.IsValid != (report.Diagnostics.Err() == nil) {
			t.Errorf("got %+v, %v", report, err)
		}
	})
}

func FuzzSettings(f *testing.F) {
	for _, text := range []string{"", "1h", "^a,(b", "a in (b,c),!d", "-1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		cm := newConfigMap()
		for _, k := range new(Settings).bindKeys() {
			cm.Data[k.name] = text
		}
		for _, d := range Load(cm, nil).Diagnostics {
			if d.Key == "" || d.SuggestedFix == "" || strings.ContainsAny(d.String(), "\r\n") {
				t.Errorf("expected one line with a key and a fix, got %#v", d)
			}
		}
	})
}
