package scenario

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"iter"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// The YAML decoder builds a document's whole tree, at several hundred bytes for each entry, before
// anything can be checked. A scenario with one job for each record of a log exceeds
// config.MaxEntries. This file splits such a scenario between list items into several documents,
// each of which is checked, parsed and released separately.

const (
	// maxFileEntries limits the sum of the entries of all segments.
	maxFileEntries = 4_000_000
	// maxComments applies to the whole file, because the decoder retains every comment.
	maxComments = config.MaxEntries
	// minSegmentEntries is the number of entries after which a segment ends at the next list item.
	minSegmentEntries = 10_000
)

// listItem is the start of an item of a top-level list "jobs" or "nodes".
type listItem struct {
	offset, index int
	// separator is the text that ends the current document before the item, and starts a new one
	// in which the list continues. It ends with a line break.
	separator string
}

// segment is a part of a file. The decoder reads a stream in which each segment's text follows its
// separator.
type segment struct {
	separator string
	text      []byte
	// streamLine is the line of the stream at which text starts. Subtracting lineShift from a line
	// of the stream gives the line of the file.
	streamLine, lineShift int
	// columnShift is the number of characters before text in its first line of the file.
	columnShift    int
	firstItemIndex int
}

type segmentList []segment

// splitWithinLimits splits text into segments that pass config.CheckTextLimits, or returns a
// diagnostic. Text with at most config.MaxEntries entries is one segment.
func splitWithinLimits(text []byte) (segmentList, *diagnostic.Diagnostic) {
	segments := segmentList{{text: text, streamLine: 1}}
	switch entryCount := config.CountEntries(text); {
	case entryCount > maxFileEntries:
		return nil, &diagnostic.Diagnostic{
			Severity: diagnostic.SeverityError, Line: 1, SuggestedFix: "split it, or use count and every",
			Message: fmt.Sprintf("the file has more than %d entries", maxFileEntries),
		}
	case entryCount <= config.MaxEntries:
	case countComments(text) > maxComments:
		return nil, &diagnostic.Diagnostic{
			Severity: diagnostic.SeverityError, Line: 1, SuggestedFix: "remove them",
			Message: fmt.Sprintf("the file has more than %d comments", maxComments),
		}
	case bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")):
		segments = splitAtItems(text, findJSONItems(text))
	default:
		segments = splitAtItems(text, findBlockItems(text))
	}
	for _, s := range segments {
		if d := config.CheckTextLimits(s.text); d != nil {
			d.Line = s.toFileLine(s.streamLine + d.Line - 1)
			if config.CountEntries(s.text) > config.MaxEntries {
				d.Message = fmt.Sprintf("the file has more than %d entries that are not separate items of jobs or nodes", config.MaxEntries)
				d.SuggestedFix = `start each job on a new line with "- ", or split the file`
			}
			return nil, d
		}
	}
	return segments, nil
}

// splitAtItems starts a new segment at each of items that follows at least minSegmentEntries
// entries of the current segment.
func splitAtItems(text []byte, items iter.Seq[listItem]) (segments segmentList) {
	current := segment{streamLine: 1}
	startOffset, countedOffset, entryCount := 0, 0, 0
	for item := range items {
		entryCount += config.CountEntries(text[countedOffset:item.offset])
		countedOffset = item.offset
		if entryCount < minSegmentEntries {
			continue
		}
		current.text = text[startOffset:item.offset]
		segments = append(segments, current)
		separatorLineCount := strings.Count(item.separator, "\n")
		next := segment{
			separator: item.separator, firstItemIndex: item.index,
			streamLine: current.streamLine + countLineBreaks(current.text) + separatorLineCount,
			lineShift:  current.lineShift + separatorLineCount,
		}
		lastLineOffset := bytes.LastIndexAny(current.text, "\r\n") + 1
		next.columnShift = utf8.RuneCount(current.text[lastLineOffset:])
		if lastLineOffset == 0 {
			next.columnShift += current.columnShift
		}
		current, startOffset, entryCount = next, item.offset, 0
	}
	current.text = text[startOffset:]
	return append(segments, current)
}

// countComments returns an upper bound on the comments in text: the number of runs of '#'.
func countComments(text []byte) (count int) {
	for i, c := range text {
		if c == '#' && (i == 0 || text[i-1] != '#') {
			count++
		}
	}
	return count
}

// countLineBreaks counts the line breaks in text as the YAML decoder does.
func countLineBreaks(text []byte) int {
	count := -bytes.Count(text, []byte("\r\n"))
	for _, lineBreak := range []string{"\n", "\r", "\u0085", "\u2028", "\u2029"} {
		count += bytes.Count(text, []byte(lineBreak))
	}
	return count
}

func isSplittableKey(key string) bool {
	return strings.EqualFold(key, "jobs") || strings.EqualFold(key, "nodes")
}

// findBlockItems yields the items, except the first, of each block sequence under an unindented
// key "jobs" or "nodes". Such an item starts a line, at the indentation of the first item. The
// continuation lines of valid YAML are indented further, so none is mistaken for an item.
func findBlockItems(text []byte) iter.Seq[listItem] {
	return func(yield func(listItem) bool) {
		var item listItem // item.separator is empty outside of such a list
		listIndent, nextOffset := 0, 0
		for line := range bytes.Lines(text) {
			item.offset = nextOffset
			nextOffset += len(line)
			content := bytes.TrimLeft(line, " ")
			indent := len(line) - len(content)
			isItem := len(content) > 1 && content[0] == '-' && content[1] <= ' '
			switch {
			case isBlankOrComment(content):
			case indent == 0 && !isItem:
				item = listItem{}
				if key, value, _ := bytes.Cut(content, []byte(":")); isSplittableKey(string(key)) && isBlankOrComment(value) {
					item.separator = "---\n" + string(key) + ":\n"
				}
			case item.separator == "":
			case item.index == 0 && !isItem: // the value is not a block sequence
				item = listItem{}
			case item.index == 0:
				listIndent, item.index = indent, 1
			case isItem && indent == listIndent:
				if !yield(item) {
					return
				}
				item.index++
			}
		}
	}
}

func isBlankOrComment(line []byte) bool {
	line = bytes.TrimSpace(line)
	return len(line) == 0 || line[0] == '#'
}

// findJSONItems yields the items, except the first, of the arrays "jobs" and "nodes" of the JSON
// object in text. It stops at a syntax error, which the YAML decoder reports.
func findJSONItems(text []byte) iter.Seq[listItem] {
	return func(yield func(listItem) bool) {
		decoder := jsontext.NewDecoder(bytes.NewReader(text), jsontext.AllowDuplicateNames(true))
		_, err := decoder.ReadToken() // the object's opening brace
		for err == nil && decoder.PeekKind() == '"' {
			token, keyErr := decoder.ReadToken()
			if keyErr != nil {
				return
			}
			key := token.String()
			if !isSplittableKey(key) || decoder.PeekKind() != '[' {
				err = decoder.SkipValue()
				continue
			}
			separator := "]}\n---\n{" + key + ": [\n"
			_, err = decoder.ReadToken()
			for index := 0; err == nil && decoder.PeekKind() != ']'; index++ {
				var value jsontext.Value
				value, err = decoder.ReadValue()
				item := listItem{offset: int(decoder.InputOffset()) - len(value), index: index, separator: separator}
				if err != nil || index > 0 && !yield(item) {
					return
				}
			}
			_, err = decoder.ReadToken() // the array's closing bracket
		}
	}
}

// newReader returns the stream for the YAML decoder.
func (segments segmentList) newReader() io.Reader {
	var readers []io.Reader
	for _, s := range segments {
		readers = append(readers, strings.NewReader(s.separator), bytes.NewReader(s.text))
	}
	return io.MultiReader(readers...)
}

// findSegment returns the segment that contains streamLine. The last line of a separator, which
// has the list's key, belongs to the segment after it.
func (segments segmentList) findSegment(streamLine int) *segment {
	return &segments[sort.Search(len(segments), func(i int) bool { return segments[i].streamLine > streamLine+1 })-1]
}

// toFileLine converts a line of the stream to a line of the file. A line of s.separator maps to
// the first line of s.text.
func (s *segment) toFileLine(streamLine int) int { return max(streamLine, s.streamLine) - s.lineShift }

// findContinuedList returns the list that s.separator opens if root is the root node of that
// document, and otherwise nil. It must be called before restorePositions.
func (s *segment) findContinuedList(root *yaml.Node) *yaml.Node {
	if root.Line >= s.streamLine || root.Kind != yaml.MappingNode {
		return nil
	}
	return root.Content[1]
}

// restorePositions converts the positions of node and its descendants from the stream to the file.
func (s *segment) restorePositions(node *yaml.Node) {
	if node.Line == s.streamLine {
		node.Column += s.columnShift
	}
	node.Line = s.toFileLine(node.Line)
	for _, child := range node.Content {
		s.restorePositions(child)
	}
}
