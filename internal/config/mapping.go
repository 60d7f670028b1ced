package config

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

func resolveAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

func describeNode(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "a map"
	case yaml.SequenceNode:
		return "a list"
	}
	return quoteTruncated(n.Value)
}

// mappingEntry is a key-value pair of a YAML mapping.
type mappingEntry struct {
	location *fieldLocation
	key      string // before normalization
	value    *yaml.Node
}

// listMappingEntries returns the entries of the mapping n with merge keys (<<) resolved. Keys of
// one mapping that are equal after normalizeKey are reported as duplicates.
func (dc *diagnosticCollector) listMappingEntries(n *yaml.Node, location *fieldLocation, normalizeKey func(string) string) []mappingEntry {
	entries := make([]mappingEntry, 0, len(n.Content)/2)
	lastMappingByKey := make(map[string]*yaml.Node, len(n.Content)/2)
	visited := map[*yaml.Node]bool{}
	// Mappings are visited in descending precedence, so the first value of each key is kept.
	for stack := []*yaml.Node{n}; len(stack) > 0; {
		n, stack = stack[len(stack)-1], stack[:len(stack)-1]
		if visited[n] {
			continue
		}
		visited[n] = true
		for i := 0; i < len(n.Content); i += 2 {
			key, value := resolveAlias(n.Content[i]), resolveAlias(n.Content[i+1])
			child := &fieldLocation{parent: location, name: normalizeKey(key.Value), line: n.Content[i].Line, column: n.Content[i].Column}
			switch last := lastMappingByKey[child.name]; {
			case key.Kind != yaml.ScalarNode:
				dc.addErrorf(child, "write key: value, and quote a value that starts with a bracket", "a key cannot be %s", describeNode(key))
			case last == n:
				dc.addErrorf(child, "keep one of them", "key %s appears twice in this map", quoteTruncated(key.Value))
			case key.Tag == "!!merge":
				stack = append(stack, dc.resolveMergeSources(value, child)...)
			case last == nil:
				entries = append(entries, mappingEntry{child, key.Value, value})
			}
			lastMappingByKey[child.name] = n
		}
	}
	return entries
}

// resolveMergeSources returns the mappings that a << key refers to, in ascending precedence.
func (dc *diagnosticCollector) resolveMergeSources(value *yaml.Node, location *fieldLocation) []*yaml.Node {
	referencedNodes := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		referencedNodes = value.Content
	}
	var sources []*yaml.Node
	for _, source := range slices.Backward(referencedNodes) {
		source = resolveAlias(source)
		if source.Kind == yaml.MappingNode {
			sources = append(sources, source)
		} else {
			dc.addErrorf(location, "write <<: *anchor, where the anchor is on a map", "cannot merge %s", describeNode(source))
		}
	}
	return sources
}

func preserveCase(key string) string { return key }
