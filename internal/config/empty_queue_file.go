package config

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
)

// builtInQueuesFix is a fix message that includes builtInQueues as a valid one-line queue file.
const builtInQueuesFix = `restore the queue file; to give each namespace an unlimited queue that is open to everybody, ` +
	`write the built-in file: ` +
	`{partitions: [{name: default, placementrules: [{name: tag, value: namespace, create: true}], queues: [{name: root, submitacl: "*"}]}]}`

const (
	emptyQueuesMessage = "the queue file is empty, which removes every limit and ACL"
	noContentMessage   = "the file has no content, so each namespace gets its own unlimited queue"
)

// isEmptyFile reports whether the first YAML document, the only one that is
// read, is absent or null, as in a file of only whitespace and comments.
func isEmptyFile(documents []*yaml.Node) bool { return len(documents) == 0 || isNull(documents[0]) }

// CheckQueueReplacement returns the diagnostics for replacing previous with next, if previous has
// a non-empty queue file and next does not. An empty entry is an error. A missing entry is only a
// warning, because a scheduler then keeps its active queues.
func CheckQueueReplacement(previous, next *Config) diagnostic.List {
	if previous.UsesBuiltInQueues() || !next.UsesBuiltInQueues() {
		return nil
	}
	if next.isQueueFileMissing {
		return diagnostic.List{next.newMissingQueuesDiagnostic(diagnostic.SeverityWarning)}
	}
	return diagnostic.List{newEmptyQueuesDiagnostic(next.queueEntry)}
}

func newEmptyQueuesDiagnostic(e configEntry) diagnostic.Diagnostic {
	return e.newDiagnostic(diagnostic.SeverityError, valueErrorf(builtInQueuesFix, emptyQueuesMessage))
}

// withEmptyQueuesError replaces the parser's warning about an empty file with emptyFileError.
// Validate has no access to the file that would be replaced, so it always rejects an empty one.
func withEmptyQueuesError(diagnostics diagnostic.List, emptyFileError diagnostic.Diagnostic) diagnostic.List {
	isNoContentWarning := func(d diagnostic.Diagnostic) bool { return d.Message == noContentMessage }
	return append(slices.DeleteFunc(diagnostics, isNoContentWarning), emptyFileError)
}

func (c *Config) newMissingQueuesDiagnostic(severity diagnostic.Severity) diagnostic.Diagnostic {
	return diagnostic.Diagnostic{
		Severity: severity, ConfigMap: OverridesConfigMapName, Key: c.QueueKey(), SuggestedFix: builtInQueuesFix,
		Message: "the queue file is missing, so the last good one stays in force; the ConfigMap " + LastGoodConfigMapName + " has a copy",
	}
}
