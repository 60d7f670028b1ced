package scenario

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

const (
	// maxYAMLValues is the maximum number of YAML values in a file after alias expansion.
	maxYAMLValues = 2_000_000
	// maxExpandedBytes is the maximum total length of a file's keys and values after alias
	// expansion.
	maxExpandedBytes = 4 * config.MaxFileSize
	maxErrors        = 20
	// MaxTextLength is the maximum length of a name, in bytes.
	MaxTextLength = 253
)

// fileParser collects the diagnostics of one file.
type fileParser struct {
	diagnostics diagnostic.List
	// valueCount and byteCount measure the YAML that has been read, with aliases expanded.
	valueCount, byteCount int
	// continuedList is the list of the current document that continues a list of the previous
	// segment, or nil. firstItemIndex is the index of its first item in the file.
	continuedList  *yaml.Node
	firstItemIndex int
}

// yamlValue is a YAML node with its path and position in a file. If the value is absent or null,
// node is nil and the read methods return their fallback.
type yamlValue struct {
	*fileParser
	node         *yaml.Node
	path         string
	line, column int
}

// parseDocuments yields the non-empty YAML documents in the UTF-8 text. It parses each one only
// after the previous one has been processed, and stops at a syntax error or once shouldAbort is
// true.
func (f *fileParser) parseDocuments(text []byte) iter.Seq[yamlValue] {
	return func(yield func(yamlValue) bool) {
		segments, limitDiagnostic := splitWithinLimits(text)
		if limitDiagnostic != nil {
			f.diagnostics = append(f.diagnostics, *limitDiagnostic)
			return
		}
		// One decoder reads all segments, so that an alias can refer to an earlier segment.
		decoder := yaml.NewDecoder(segments.newReader())
		for !f.shouldAbort() {
			var document yaml.Node
			err := decoder.Decode(&document)
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				syntaxError := config.NewSyntaxError(text, err)
				syntaxError.Line = segments.findSegment(syntaxError.Line).toFileLine(syntaxError.Line)
				f.diagnostics = append(f.diagnostics, *syntaxError)
				return
			}
			root := document.Content[0]
			segment := segments.findSegment(root.Line)
			f.continuedList, f.firstItemIndex = segment.findContinuedList(root), segment.firstItemIndex
			segment.restorePositions(root)
			if v := (yamlValue{fileParser: f}).newChild("", root, root); v.isSet() && !yield(v) {
				return
			}
		}
	}
}

// reportFileError records an error that concerns the whole file.
func (f *fileParser) reportFileError(fix, format string, args ...any) {
	yamlValue{fileParser: f, line: 1}.recordErrorf(fix, format, args...)
}

func (v yamlValue) recordErrorf(fix, format string, args ...any) {
	last := len(v.diagnostics) - 1
	// Skip a second error at the same position, which would be a consequence of the first.
	isDuplicate := last >= 0 && v.diagnostics[last].Line == v.line && v.diagnostics[last].Column == v.column
	if last+1 < maxErrors && !isDuplicate {
		v.diagnostics = append(v.diagnostics, diagnostic.Diagnostic{
			Severity:     diagnostic.SeverityError,
			Line:         v.line,
			Column:       v.column,
			Path:         strings.TrimPrefix(v.path, "."),
			Message:      fmt.Sprintf(format, args...),
			SuggestedFix: fix,
		})
	}
}

// shouldAbort reports whether the error count has reached maxErrors or exceedsExpansionLimits is
// true.
func (f *fileParser) shouldAbort() bool {
	return len(f.diagnostics) >= maxErrors || f.exceedsExpansionLimits()
}

func (f *fileParser) exceedsExpansionLimits() bool {
	return f.valueCount > maxYAMLValues || f.byteCount > maxExpandedBytes
}

func (v yamlValue) newChild(step string, position, node *yaml.Node) yamlValue {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	wasWithinLimits := !v.exceedsExpansionLimits()
	v.valueCount++
	v.byteCount += len(node.Value)
	if position != node {
		v.byteCount += len(position.Value)
	}
	if wasWithinLimits && v.exceedsExpansionLimits() {
		yamlValue{v.fileParser, nil, v.path, position.Line, position.Column}.recordErrorf("split the file, or use count and every",
			"the file has more than %d values or %d MiB with aliases expanded", maxYAMLValues, maxExpandedBytes>>20)
	}
	if node.ShortTag() == "!!null" || v.shouldAbort() {
		node = nil
	}
	return yamlValue{v.fileParser, node, v.path + step, position.Line, position.Column}
}

func (v yamlValue) isSet() bool { return v.node != nil }

// checkKind reports whether v is set and has the given kind. If v has another kind, it records an
// error with fix.
func (v yamlValue) checkKind(kind yaml.Kind, fix string) bool {
	if v.isSet() && v.node.Kind != kind {
		kinds := map[yaml.Kind]string{yaml.ScalarNode: "a single value", yaml.SequenceNode: "a list", yaml.MappingNode: "a map"}
		v.recordErrorf(fix, "expected %s, found %s", kinds[kind], kinds[v.node.Kind])
	}
	return v.isSet() && v.node.Kind == kind
}

func (v yamlValue) readItems() (items []yamlValue) {
	if v.checkKind(yaml.SequenceNode, `start each entry with "- ", or write [a, b]`) {
		firstIndex := 0
		if v.node == v.continuedList {
			firstIndex = v.firstItemIndex
		}
		for i, node := range v.node.Content {
			if item := v.newChild("["+strconv.Itoa(firstIndex+i)+"]", node, node); item.isSet() {
				items = append(items, item)
			}
		}
	}
	return items
}

type mapEntry struct {
	key string
	yamlValue
}

// readEntries returns the entries of the mapping v, with merge keys (<<) applied. Keys are
// compared after normalizeKey.
func (v yamlValue) readEntries(normalizeKey func(string) string) (entries []mapEntry) {
	seenInSource, sourceIndex := map[string]int{}, 0
	for sources := []yamlValue{v}; len(sources) > 0 && !v.shouldAbort(); sources = sources[1:] {
		sourceIndex++
		if !sources[0].checkKind(yaml.MappingNode, "write key: value lines, or {key: value}") {
			continue
		}
		for pair := range slices.Chunk(sources[0].node.Content, 2) {
			key := normalizeKey(pair[0].Value)
			child := v.newChild("."+escapeNonPrintable(key[:min(len(key), 80)]), pair[0], pair[1])
			switch {
			case pair[0].Tag == "!!merge" && pair[1].Kind == yaml.SequenceNode:
				sources = append(sources, child.readItems()...)
			case pair[0].Tag == "!!merge":
				sources = append(sources, child)
			case seenInSource[key] == sourceIndex:
				child.recordErrorf("keep one of them", "key %.80q appears twice in this map", key)
			case seenInSource[key] == 0:
				seenInSource[key], entries = sourceIndex, append(entries, mapEntry{key, child})
			}
		}
	}
	return entries
}

// normalizeCase returns the entry of candidates that equals word case-insensitively, or else word.
func normalizeCase(word string, candidates ...string) string {
	if i := slices.IndexFunc(candidates, func(k string) bool { return strings.EqualFold(k, word) }); i >= 0 {
		return candidates[i]
	}
	return word
}

// readFields reads the mapping v, records an error for each key that is not in keys, and returns a
// function that looks up a value by key.
func (v yamlValue) readFields(keys ...string) func(key string) yamlValue {
	entries := v.readEntries(func(key string) string { return normalizeCase(key, keys...) })
	for _, e := range entries {
		if !slices.Contains(keys, e.key) {
			e.recordErrorf("use one of "+strings.Join(keys, ", "), "unknown key %.80q", e.key)
		}
	}
	return func(key string) yamlValue {
		if i := slices.IndexFunc(entries, func(e mapEntry) bool { return e.key == key }); i >= 0 {
			return entries[i].yamlValue
		}
		return yamlValue{v.fileParser, nil, v.path, v.line, v.column}
	}
}

func (v yamlValue) readText(fallback string) string {
	if !v.checkKind(yaml.ScalarNode, "write one value on the same line") {
		return fallback
	}
	if len(v.node.Value) > MaxTextLength {
		v.recordErrorf("shorten it", "the value is longer than %d bytes", MaxTextLength)
		return fallback
	}
	return strings.TrimSpace(v.node.Value)
}

// validateText returns text, and records an error for the first violation that the Kubernetes
// validator validate reports.
func (v yamlValue) validateText(description, text string, validate func(string) []string) string {
	if violations := validate(text); len(violations) > 0 {
		v.recordErrorf(violations[0], "%.80q is not %s", text, description)
	}
	return text
}

func (v yamlValue) readInt(fallback, minimum, maximum int) int {
	text := v.readText(strconv.Itoa(fallback))
	n, err := strconv.Atoi(text)
	if err != nil || n < minimum || n > maximum {
		v.recordErrorf(fmt.Sprintf("write a whole number from %d to %d", minimum, maximum), "%q is not a valid number here", text)
		return fallback
	}
	return n
}

func (v yamlValue) readBool() bool {
	text := v.readText("false")
	isTrue := slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(text))
	if !isTrue && !slices.Contains([]string{"false", "no", "off"}, strings.ToLower(text)) {
		v.recordErrorf("write true or false", "%q is not a boolean", text)
	}
	return isTrue
}

func (v yamlValue) readDuration(fallback string, minimum time.Duration) time.Duration {
	return v.parseDuration(v.readText(fallback), minimum)
}

func (v yamlValue) parseDuration(text string, minimum time.Duration) time.Duration {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	switch {
	case err != nil:
		v.recordErrorf(
			"write a number and a unit, such as 90s, 1h30m or, for days, 48h; every and duration also take a range, 5m..20m",
			"%q is not a duration", text,
		)
	case d < minimum || d > MaxVirtualTime:
		v.recordErrorf(fmt.Sprintf("write a duration from %s to %s", minimum, formatDuration(MaxVirtualTime)), "%q is out of range", text)
	default:
		return d
	}
	return minimum
}

// readDurationRange reads a duration, or a range such as 5m..20m.
func (v yamlValue) readDurationRange(fallback string, minimum time.Duration) durationRange {
	from, to, isRange := strings.Cut(v.readText(fallback), "..")
	s := durationRange{minDuration: v.parseDuration(from, minimum)}
	s.maxDuration = s.minDuration
	if isRange {
		s.maxDuration = v.parseDuration(to, s.minDuration)
	}
	return s
}
