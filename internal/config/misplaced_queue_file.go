package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
)

const (
	ignoredQueueFileMessage     = "this entry holds a queue file, but is not read"
	onlyQueueFileIgnoredMessage = ignoredQueueFileMessage + ", and without one anybody may use all of the cluster"
)

// isOnlyQueueFileIgnored reports whether d is about a queue file under the wrong key while the
// queue entry itself is missing.
func isOnlyQueueFileIgnored(d diagnostic.Diagnostic) bool {
	return d.Message == onlyQueueFileIgnoredMessage
}

// reportMisplacedQueueFiles adds a diagnostic for each queue file that is stored under an unused
// key.
func (c *Config) reportMisplacedQueueFiles(m mergedConfigMaps) {
	others := slices.Clone(m.ignoredEntries)
	for _, key := range slices.Sorted(maps.Keys(m.entries)) {
		if key != c.QueueKey() {
			others = append(others, m.entries[key])
		}
	}
	for _, e := range others {
		if !containsPartitions(e.text) {
			continue
		}
		valueErr := &valueError{
			message: ignoredQueueFileMessage,
			fix:     "store it in data under the key " + quoteTruncated(c.QueueKey()) + ", or remove it",
		}
		switch {
		case c.queueEntry.key == "": // the queue entry is missing; an empty one explicitly selects the built-in queues
			valueErr.message = onlyQueueFileIgnoredMessage
			c.Diagnostics = append(c.Diagnostics, e.newDiagnostic(diagnostic.SeverityError, valueErr))
		case !slices.ContainsFunc(c.Diagnostics,
			func(d diagnostic.Diagnostic) bool { return d.ConfigMap == e.configMapName && d.Key == e.key }):
			c.Diagnostics = append(c.Diagnostics, e.newDiagnostic(diagnostic.SeverityWarning, valueErr))
		}
	}
}

// containsPartitions reports whether text appears to have a list under the key partitions, in YAML
// or JSON. It does not use a parser, because a misplaced file may also be malformed.
func containsPartitions(text string) bool {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		for part := range strings.SplitSeq(line, ",") {
			key, value, hasColon := strings.Cut(part, ":")
			if hasColon && strings.EqualFold(strings.Trim(key, "\ufeff \t{\"'"), "partitions") {
				value = strings.TrimSpace(value)
				if value == "" || strings.ContainsAny(value[:1], "[-&") {
					return true
				}
			}
		}
	}
	return false
}
