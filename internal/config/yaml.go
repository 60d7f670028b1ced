package config

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
)

// DecodeToUTF8 removes a byte order mark and converts the encoding that it indicates to UTF-8, so
// that text can be scanned and split into lines.
func DecodeToUTF8(text []byte) []byte {
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // invalid sequences are replaced, not reported
	return text
}

// readDocuments parses text as a YAML stream. After a syntax error it returns the preceding
// documents together with the diagnostic.
func readDocuments(text []byte) (documents []*yaml.Node, fatalDiagnostic *diagnostic.Diagnostic) {
	if len(text) > MaxFileSize {
		return nil, newFileError(1, valueErrorf("make it smaller", "the file is larger than %d MiB", MaxFileSize>>20))
	}
	text = DecodeToUTF8(text)
	if fatalDiagnostic := CheckTextLimits(text); fatalDiagnostic != nil {
		return nil, fatalDiagnostic
	}
	documents, err := parseYAML(text)
	if err != nil {
		return documents, NewSyntaxError(text, err)
	}
	return documents, nil
}

func parseYAML(text []byte) ([]*yaml.Node, error) {
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			return documents, err
		}
		documents = append(documents, document.Content[0])
	}
}

func newFileError(line int, valueErr *valueError) *diagnostic.Diagnostic {
	return &diagnostic.Diagnostic{Severity: diagnostic.SeverityError, Line: line, Message: valueErr.message, SuggestedFix: valueErr.fix}
}

var (
	syntaxErrorPattern      = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	unquotedAsteriskPattern = regexp.MustCompile(`(^|[\s\[,])\*($|[\s\],])`)
)

// NewSyntaxError converts err, the YAML parser's error for text, to a diagnostic with a line and a
// fix.
func NewSyntaxError(text []byte, err error) *diagnostic.Diagnostic {
	parts := syntaxErrorPattern.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	fix := "check the indentation, brackets and quotes on this line and the one above"
	// The parser reports the first line of the enclosing block, or no line at all. To find the
	// actual line, binary-search for the shortest prefix that fails with the same error.
	const maxSearchBytes = 256 << 10
	if len(text) <= maxSearchBytes {
		lines := bytes.SplitAfter(text, []byte("\n"))
		index := sort.Search(len(lines)-1, func(i int) bool {
			_, prefixErr := parseYAML(bytes.Join(lines[:i+1], nil))
			return prefixErr != nil && prefixErr.Error() == err.Error()
		})
		line = index + 1
		switch content := string(bytes.TrimLeft(lines[index], " ")); {
		case strings.HasPrefix(content, "\t"):
			fix = "indent with spaces, not tabs"
		case strings.HasPrefix(content, "```"):
			fix = "remove the Markdown fence"
		case unquotedAsteriskPattern.MatchString(content):
			fix = `put the star in quotes: "*"`
		case strings.Contains(string(lines[max(index-1, 0)])+content, "\u00a0"):
			fix = "replace the non-breaking space on this line or the one above with a plain one"
		}
	}
	switch reason := parts[2]; {
	case strings.Contains(reason, "unknown anchor"):
		fix = "define the anchor with & before it is used, or put the value in quotes"
	case strings.Contains(reason, "escape character"):
		fix = "remove or double the backslash, or use single quotes"
	case strings.Contains(reason, "UTF-"), strings.Contains(reason, "control characters"):
		fix = "save the file as plain text in UTF-8"
	case strings.Contains(reason, "max depth"):
		fix = "nest it less deeply"
	}
	return newFileError(max(line, 1), valueErrorf(fix, "invalid YAML: %.200s", parts[2]))
}
