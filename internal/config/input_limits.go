package config

import (
	"bytes"
	"strings"
	"sync"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// Input limits, set far above realistic sizes. Together they keep the worst-case file within the
// admission controller's memory limit, which BenchmarkWorstCaseInput measures.
const (
	// MaxFileSize is the maximum size of a file, in bytes after decompression.
	MaxFileSize = 16 << 20
	// MaxEntries is the maximum result of CountEntries for YAML text that is parsed at once.
	MaxEntries = 400_000

	maxExpandedNodes = 800_000 // keys and values, with aliases expanded
	maxListItems     = 100_000 // list items and parent rules, with aliases expanded
	maxNestingDepth  = 2 * policy.MaxQueueDepth
	// maxInheritedValues limits the total number of values copied from parent to child queues:
	// properties, resource bounds and path segments. That number can be quadratic in the file
	// size.
	maxInheritedValues = 1_000_000
	// maxRegexpSize limits the total size of the regular expressions in a queue file, and
	// separately in the settings, in characters after expanding counted repetitions. Each
	// expression adds regexpOverhead to the total.
	maxRegexpSize, regexpOverhead = 200_000, 10
	// maxValueLength is the maximum length in bytes of one regular expression, label selector or
	// list of origins.
	maxValueLength = 32 << 10
	// maxConfigMapsPerFile limits the number of ConfigMaps in a file, because each is loaded
	// separately.
	maxConfigMapsPerFile = 8
)

// loadMutex serializes loads, so that concurrent validation requests and reloads do not multiply
// the peak memory use.
var loadMutex sync.Mutex

// findTagDirective returns the offset of the first %TAG that starts text or follows a character
// that starts a new line in YAML, or -1. A regular expression would take 1 s for MaxFileSize bytes.
func findTagDirective(text []byte) int {
	for offset := 0; ; offset++ {
		index := bytes.Index(text[offset:], []byte("%TAG"))
		if index < 0 {
			return -1
		}
		offset += index
		previous, _ := utf8.DecodeLastRune(text[:offset])
		if offset == 0 || strings.ContainsRune("\n\r\u0085\u2028\u2029\ufeff", previous) {
			return offset
		}
	}
}

// CheckTextLimits rejects text for which the YAML parser would build too large a tree. It must
// scan the text, because the tree can be measured only after it has been allocated.
func CheckTextLimits(text []byte) *diagnostic.Diagnostic {
	// text is already decoded. After a second byte order mark, the parser would read it as UTF-16,
	// in which findTagDirective finds nothing.
	if bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff")) {
		return newFileError(1, valueErrorf("save the file as plain text in UTF-8", "the file has two byte order marks"))
	}
	// The parser copies a %TAG directive's prefix into every value that refers to it.
	if offset := findTagDirective(text); offset >= 0 {
		return newFileError(1+bytes.Count(text[:offset], []byte("\n")), valueErrorf("remove it", "the %%TAG directive is not supported"))
	}
	if CountEntries(text) > MaxEntries {
		return newFileError(1, valueErrorf("make it smaller", "the file has more than %d entries", MaxEntries))
	}
	return nil
}

// CountEntries counts the delimiters of keys, list items and comments in the UTF-8 YAML text,
// before alias expansion. Each delimiter produces at most two nodes.
func CountEntries(text []byte) int {
	delimiterCount, previous := 0, byte(0)
	for _, c := range text {
		switch {
		case c == ',', c == '[', c == '{', c == '?', c == ':', c == '#' && previous != '#':
			delimiterCount++
		case previous == '-' && (c <= ' ' || c > '~'): // a dash before any whitespace or line break, ASCII or not
			delimiterCount++
		}
		previous = c
	}
	return delimiterCount
}

// expandedSize is the size of a node with its aliases expanded.
type expandedSize struct {
	nodeCount, byteCount, depth int
}

// checkExpandedSize rejects a document that is too large or too deeply nested after alias
// expansion. Later steps rely on this check, and follow aliases without limits or cycle detection.
func checkExpandedSize(document *yaml.Node) *diagnostic.Diagnostic {
	_, fatalDiagnostic := anchorSizes{}.computeExpandedSize(document)
	return fatalDiagnostic
}

// embeddedYAMLBudget applies the limits of one file to the sum of the YAML texts in its strings.
// Otherwise aliases of one string would multiply the cost of a file.
type embeddedYAMLBudget struct {
	entryCount, nodeCount, byteCount int
}

// readDocuments parses text and adds its size to b. It returns a diagnostic if text is invalid or
// b exceeds a limit.
func (b *embeddedYAMLBudget) readDocuments(text []byte) ([]*yaml.Node, *diagnostic.Diagnostic) {
	b.entryCount += CountEntries(text)
	if b.entryCount > MaxEntries {
		return nil, newFileError(1, valueErrorf("check one install at a time",
			"the file's embedded values have more than %d entries in total", MaxEntries))
	}
	documents, fatalDiagnostic := readDocuments(text)
	if fatalDiagnostic != nil {
		return nil, fatalDiagnostic
	}
	size, fatalDiagnostic := anchorSizes{}.computeExpandedSize(&yaml.Node{Content: documents})
	if fatalDiagnostic != nil {
		return nil, fatalDiagnostic
	}
	b.nodeCount += size.nodeCount
	b.byteCount += size.byteCount
	if b.nodeCount > maxExpandedNodes || b.byteCount > MaxFileSize {
		return nil, newFileError(1, valueErrorf("use fewer aliases",
			"the file's embedded values expand to more than %d values or %d MiB in total", maxExpandedNodes, MaxFileSize>>20))
	}
	return documents, nil
}

// anchorSizes caches the expanded size of each anchored node whose traversal is complete.
type anchorSizes map[*yaml.Node]expandedSize

func (sizes anchorSizes) computeExpandedSize(n *yaml.Node) (expandedSize, *diagnostic.Diagnostic) {
	if n.Kind == yaml.AliasNode {
		size, ok := sizes[n.Alias]
		if !ok {
			return size, newFileError(n.Line, valueErrorf("refer to an earlier, finished value of this document",
				"alias %s is inside its own anchor or refers to another document", quoteTruncated(n.Value)))
		}
		return size, nil
	}
	// Count commas too, because an ACL is one YAML string that is later split into a list.
	size := expandedSize{nodeCount: 1 + strings.Count(n.Value, ","), byteCount: len(n.Value), depth: 1}
	for _, child := range n.Content {
		part, fatalDiagnostic := sizes.computeExpandedSize(child)
		if fatalDiagnostic != nil {
			return size, fatalDiagnostic
		}
		size = expandedSize{size.nodeCount + part.nodeCount, size.byteCount + part.byteCount, max(size.depth, part.depth+1)}
		if size.nodeCount > maxExpandedNodes || size.byteCount > MaxFileSize {
			return size, newFileError(child.Line,
				valueErrorf("use fewer aliases", "aliases expand to more than %d values or %d MiB", maxExpandedNodes, MaxFileSize>>20))
		}
		if size.depth > maxNestingDepth {
			return size, newFileError(child.Line,
				valueErrorf("nest it less deeply", "the file has more than %d levels of nesting", maxNestingDepth))
		}
	}
	if n.Anchor != "" {
		sizes[n] = size
	}
	return size, nil
}
