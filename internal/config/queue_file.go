package config

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// builtInQueues is the queue file that is used if the stored one is empty.
const builtInQueues = `
partitions:
  - name: default
    placementrules:
      - name: tag
        value: namespace
        create: true
    queues:
      - name: root
        submitacl: "*"
`

// Queues is a parsed and validated queue file.
type Queues struct {
	Partition *policy.Partition
	// Checksum is the SHA-256 of the file's text. A reload with an equal Checksum changes nothing.
	Checksum string
	Document Document

	rootLocation *fieldLocation // the source position of the root queue
	isBuiltIn    bool           // the file is empty, so builtInQueues was parsed instead
}

// ParseQueues parses a queue file and returns all of its errors and warnings. The Queues result is
// nil if there is any error.
func ParseQueues(text []byte) (*Queues, diagnostic.List) {
	loadMutex.Lock()
	defer loadMutex.Unlock()
	return parseQueues(text)
}

func parseQueues(text []byte) (*Queues, diagnostic.List) {
	documents, fatalDiagnostic := readDocuments(text)
	return buildQueues(text, documents, fatalDiagnostic)
}

func buildQueues(text []byte, documents []*yaml.Node, fatalDiagnostic *diagnostic.Diagnostic) (*Queues, diagnostic.List) {
	const extraDocumentMessage, extraDocumentFix = "only the first YAML document counts", "remove the --- line, or what follows it"
	b := &policyBuilder{quantityCache: map[quantityEntry]int64{}}
	top := &fieldLocation{line: 1, column: 1}
	switch {
	case fatalDiagnostic != nil && len(documents) == 0:
		return nil, diagnostic.List{*fatalDiagnostic}
	case fatalDiagnostic != nil:
		b.addWarningf(&fieldLocation{line: fatalDiagnostic.Line}, extraDocumentFix, extraDocumentMessage)
	case len(documents) > 1:
		if i := slices.IndexFunc(documents[1:], func(n *yaml.Node) bool { return !isNull(n) }); i >= 0 {
			b.addWarningf(&fieldLocation{line: documents[i+1].Line}, extraDocumentFix, extraDocumentMessage)
		}
	}
	builtIn := isEmptyFile(documents)
	if builtIn {
		if len(text) > 0 {
			b.addWarningf(top, "add partitions", noContentMessage)
		}
		documents, _ = readDocuments([]byte(builtInQueues))
	}
	if fatalDiagnostic := checkExpandedSize(documents[0]); fatalDiagnostic != nil {
		return nil, diagnostic.List{*fatalDiagnostic}
	}
	q := &Queues{Checksum: computeChecksum(text), isBuiltIn: builtIn}
	d := decoder{diagnosticCollector: &b.diagnosticCollector}
	d.decodeNode(documents[0], top, reflect.ValueOf(&q.Document).Elem())
	if d.itemCount > maxListItems {
		valueErr := valueErrorf("let placement rules create queues, and name groups in place of users",
			"the file has more than %d queues, rules, limits and other list items", maxListItems)
		return nil, diagnostic.List{*newFileError(1, valueErr)}
	}
	q.Document.Checksum = q.Checksum
	q.Partition = b.buildPartitions(q.Document.Partitions, top.child("partitions"))
	q.rootLocation = b.rootLocation
	if b.countBySeverity[diagnostic.SeverityError] > 0 {
		q = nil
	}
	return q, b.sortedDiagnostics()
}

var checksumEntryPattern = regexp.MustCompile(`checksum: \S{64}`)

// computeChecksum returns the SHA-256 of text, excluding the file's own checksum entry.
func computeChecksum(text []byte) string {
	return fmt.Sprintf("%X", sha256.Sum256(checksumEntryPattern.ReplaceAll(text, nil)))
}
