package config

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxHelmValueDepth is the maximum nesting depth at which Helm values are searched for a queue file.
const maxHelmValueDepth = 4

// reportIgnoredQueueFiles warns about each queue file in values that is not an entry of rendered,
// the ConfigMap that the chart renders from values.
func (r *fileReader) reportIgnoredQueueFiles(values yamlMapping, rendered *configMapSource) {
	visited := map[*yaml.Node]bool{}
	for _, entry := range rendered.entryLocations {
		visited[entry.value] = true // skip YAML aliases of a rendered value under other keys
	}
	var search func(values yamlMapping, depth int)
	search = func(values yamlMapping, depth int) {
		for _, entry := range values {
			isAlreadyReported := depth == 0 && checkIgnoredValueKey(entry.key) != nil
			isReadByChart := entry.key == defaultsHelmKey || entry.key == "configuration"
			if visited[entry.value] || isAlreadyReported || isReadByChart {
				continue
			}
			visited[entry.value] = true
			if isQueueFileValue(entry) {
				r.addWarningf(entry.location, "write it as text under the key queues.yaml of "+defaultsHelmKey,
					"the chart does not read a queue file from this value")
			} else if entry.value.Kind == yaml.MappingNode && depth < maxHelmValueDepth {
				search(new(diagnosticCollector).listMappingEntries(entry.value, entry.location, preserveCase), depth+1)
			}
		}
	}
	search(values, 0)
}

func isQueueFileValue(entry mappingEntry) bool {
	switch entry.value.Kind {
	case yaml.ScalarNode:
		return containsPartitions(entry.value.Value)
	case yaml.SequenceNode:
		return len(entry.value.Content) > 0 && (strings.EqualFold(entry.key, "partitions") || strings.EqualFold(entry.key, "queues"))
	}
	return len(listSequenceItems(findChildNode(entry.value, "partitions"))) > 0
}

// checkIgnoredValueKey returns an error if a top-level Helm key is a misspelling of
// defaultsHelmKey, or contains a dot and so probably belongs under it.
func checkIgnoredValueKey(key string) *valueError {
	const message = "the chart ignores this value"
	if suggestion, isCloseMatch := FindClosestMatch(key, []string{defaultsHelmKey}); isCloseMatch && suggestion != key {
		return valueErrorf(formatSuggestion(suggestion), message)
	}
	if strings.Contains(key, ".") {
		return valueErrorf("if it is a setting, indent it under "+defaultsHelmKey, message)
	}
	return nil
}
