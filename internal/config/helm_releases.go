package config

import (
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// chartNames are the names by which a parent chart or a release can refer to this chart.
var chartNames = []string{"narwhal", "yunikorn"}

// findChildNode returns the value of key in the mapping n, or nil if there is none.
func findChildNode(n *yaml.Node, key string) *yaml.Node {
	if n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	return yamlMapping(new(diagnosticCollector).listMappingEntries(n, nil, preserveCase)).findEntry(key).value
}

// findNestedValues returns this chart's values within the values of parent charts. If the chart
// has an alias, its values are recognised by a key that is specific to this chart.
func findNestedValues(top *yaml.Node) (matches []*yaml.Node) {
	const maxDepth = 4
	seen := map[*yaml.Node]bool{}
	var search func(n *yaml.Node, depth int)
	search = func(n *yaml.Node, depth int) {
		if n.Kind != yaml.MappingNode || depth > maxDepth {
			return
		}
		for entry := range slices.Chunk(n.Content, 2) {
			key, value := entry[0].Value, resolveAlias(entry[1])
			if value.Kind != yaml.MappingNode || seen[value] || key == defaultsHelmKey {
				continue
			}
			seen[value] = true
			isUnderChartName := slices.Contains(chartNames, key) && hasKey(value, chartValueKeys...)
			if isUnderChartName || hasChartSpecificValue(value) {
				matches = append(matches, value)
			} else {
				search(value, depth+1)
			}
		}
	}
	search(top, 1)
	return matches
}

func hasChartSpecificValue(n *yaml.Node) bool {
	return hasKey(n, defaultsHelmKey, pluginHelmKey, "embedAdmissionController")
}

// hasKey reports whether n is a mapping that contains any of keys, ignoring case.
func hasKey(n *yaml.Node, keys ...string) bool {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if slices.ContainsFunc(keys, func(key string) bool { return strings.EqualFold(key, n.Content[i].Value) }) {
			return true
		}
	}
	return false
}

// readChartOrParentValues reads n as the values of this chart or of a parent chart. Unless
// isThisChart is set, n may belong to an unrelated chart, so its top level is read only if it has
// a key that is specific to this chart.
func (r *fileReader) readChartOrParentValues(n *yaml.Node, isThisChart bool) {
	nested := findNestedValues(n)
	if hasChartSpecificValue(n) || isThisChart && len(nested) == 0 {
		r.readHelmValues(n)
	}
	for _, values := range nested {
		r.readHelmValues(values)
	}
}

// readHelmRelease reads the Helm values in an object that installs a chart: a Flux HelmRelease, an
// Argo CD Application or ApplicationSet, or a Kustomization. It ignores other kinds.
func (r *fileReader) readHelmRelease(kind string, object yamlMapping) {
	spec := object.findEntry("spec").value
	switch kind {
	case "HelmRelease":
		chart := findChildNode(findChildNode(findChildNode(spec, "chart"), "spec"), "chart")
		isThisChart := matchesChartName(chart, findChildNode(findChildNode(spec, "chartRef"), "name"))
		r.readReleaseValues(isThisChart, spec, "valuesFrom", "values")
	case "ApplicationSet":
		spec = findChildNode(findChildNode(spec, "template"), "spec")
		fallthrough
	case "Application":
		for _, source := range append(listSequenceItems(findChildNode(spec, "sources")), findChildNode(spec, "source")) {
			isThisChart := matchesChartName(findChildNode(source, "chart"), findChildNode(source, "path"))
			r.readReleaseValues(isThisChart, findChildNode(source, "helm"), "valueFiles", "valuesObject", "values")
		}
	case "Kustomization":
		for _, chart := range listSequenceItems(object.findEntry("helmCharts").value) {
			r.readReleaseValues(matchesChartName(findChildNode(chart, "name")), chart, "valuesFile", "valuesInline")
		}
	}
}

func listSequenceItems(list *yaml.Node) (items []*yaml.Node) {
	if list != nil && list.Kind == yaml.SequenceNode {
		for _, item := range list.Content {
			items = append(items, resolveAlias(item))
		}
	}
	return items
}

func matchesChartName(names ...*yaml.Node) bool {
	return slices.ContainsFunc(names, func(n *yaml.Node) bool { return n != nil && slices.Contains(chartNames, path.Base(n.Value)) })
}

// readReleaseValues reads the values under the first of inlineKeys that parentNode contains.
// externalKey is the key that references values in other files or objects.
func (r *fileReader) readReleaseValues(isThisChart bool, parentNode *yaml.Node, externalKey string, inlineKeys ...string) {
	if parentNode == nil || parentNode.Kind != yaml.MappingNode {
		return
	}
	fields := r.readMapping(mappingEntry{location: &fieldLocation{line: parentNode.Line}, value: parentNode})
	previousSourceCount := len(r.sources)
	if i := slices.IndexFunc(inlineKeys, func(key string) bool { return fields.findEntry(key).value != nil }); i >= 0 {
		r.readEmbeddedValues(fields.findEntry(inlineKeys[i]), isThisChart)
	}
	if files := fields.findEntry(externalKey); files.value != nil && (isThisChart || len(r.sources) > previousSourceCount) {
		// Discard inline values without ConfigMap entries: the queues may be in the external
		// values.
		if !slices.ContainsFunc(r.sources[previousSourceCount:], func(s *configMapSource) bool { return len(s.entryLocations) > 0 }) {
			r.sources = r.sources[:previousSourceCount]
		}
		r.externalValuesLocation = files.location
	}
}

// readEmbeddedValues reads Helm values that are either a mapping or a string containing YAML.
func (r *fileReader) readEmbeddedValues(entry mappingEntry, isThisChart bool) {
	if entry.value.Kind != yaml.ScalarNode {
		r.readChartOrParentValues(entry.value, isThisChart)
		return
	}
	// Locating a syntax error parses the text repeatedly, so only the first error is reported.
	if r.hasEmbeddedYAMLError || !isThisChart && !strings.Contains(entry.text(), defaultsHelmKey) {
		return
	}
	documents, fatalDiagnostic := r.embeddedYAML.readDocuments([]byte(entry.text()))
	if fatalDiagnostic != nil {
		r.hasEmbeddedYAMLError = true
		r.addErrorf(entry.location, fatalDiagnostic.SuggestedFix, "%s (line %d of the entry)", fatalDiagnostic.Message, fatalDiagnostic.Line)
		return
	}
	isLiteral, indent := entry.value.Style&yaml.LiteralStyle != 0, 0
	if isLiteral {
		indent = r.computeBlockIndent(entry.value, entry.text())
	}
	var shiftPositions func(n *yaml.Node)
	shiftPositions = func(n *yaml.Node) {
		if isLiteral {
			n.Line, n.Column = n.Line+entry.value.Line, n.Column+indent
		} else {
			n.Line, n.Column = entry.location.line, entry.location.column
			if n.Style&yaml.LiteralStyle != 0 {
				n.Style = yaml.DoubleQuotedStyle // its line numbers no longer map to the file's
			}
		}
		for _, inner := range n.Content {
			shiftPositions(inner)
		}
	}
	for _, document := range slices.DeleteFunc(documents, isNull) {
		shiftPositions(document)
		r.readChartOrParentValues(document, isThisChart)
	}
}
