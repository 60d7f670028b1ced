package config

import (
	"cmp"
	"encoding/base64"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// configMapSource is a ConfigMap defined in an input file, with the source position of each entry.
type configMapSource struct {
	configMap      corev1.ConfigMap
	entryLocations map[string]mappingEntry
	// isRendered is true if the chart renders the ConfigMap from Helm values.
	isRendered bool
}

func newConfigMapSource(name string) *configMapSource {
	s := &configMapSource{entryLocations: map[string]mappingEntry{}}
	s.configMap.Name, s.configMap.Data, s.configMap.BinaryData = name, map[string]string{}, map[string][]byte{}
	return s
}

// fileReader finds the ConfigMaps in manifests or Helm values.
type fileReader struct {
	diagnosticCollector
	text    []byte
	indents map[*yaml.Node]int
	sources []*configMapSource
	// capacity is the cluster's capacity. It may be nil or list only some resources.
	capacity resource.List
	// externalValuesLocation is the position of a release's reference to values in other files or
	// objects.
	externalValuesLocation *fieldLocation
	// lineOffsets holds the offset of each line of text, followed by len(text). findLine builds it.
	lineOffsets []int32
	// embeddedYAML limits the Helm values that are strings. No more of them are read once
	// hasEmbeddedYAMLError is set.
	embeddedYAML         embeddedYAMLBudget
	hasEmbeddedYAMLError bool
}

// yamlMapping contains the entries of a YAML mapping. It is empty for any other kind of node.
type yamlMapping []mappingEntry

func (r *fileReader) readMapping(entry mappingEntry) yamlMapping {
	if entry.value == nil || isNull(entry.value) {
		return nil
	}
	if entry.value.Kind != yaml.MappingNode {
		r.addErrorf(entry.location, "write key: value lines", "expected a map, found %s", describeNode(entry.value))
		return nil
	}
	return r.listMappingEntries(entry.value, entry.location, preserveCase)
}

// findEntry returns the entry for key. If the key is absent, the entry's value is nil.
func (m yamlMapping) findEntry(key string) mappingEntry {
	for _, entry := range m {
		if entry.key == key {
			return entry
		}
	}
	return mappingEntry{}
}

func (entry mappingEntry) text() string {
	if entry.value == nil || isNull(entry.value) {
		return ""
	}
	return entry.value.Value
}

// checkScalar reports whether entry has a scalar value, as a ConfigMap requires, and adds an error
// if not.
func (r *fileReader) checkScalar(entry mappingEntry) bool {
	if entry.value.Kind != yaml.ScalarNode {
		r.addErrorf(entry.location, "write | after the key to make what follows text, or give a full dotted key",
			"expected text, found %s", describeNode(entry.value))
	}
	return entry.value.Kind == yaml.ScalarNode
}

// parseKubernetesBool parses a boolean as kubectl and Helm do, including unquoted YAML 1.1
// literals such as yes and off.
func parseKubernetesBool(n *yaml.Node) (value, ok bool) {
	ok = n.Style == 0 && !isNull(n) && n.Decode(&value) == nil
	return value, ok
}

// readManifest reads a Kubernetes object, or a list of them.
func (r *fileReader) readManifest(n *yaml.Node) {
	object := r.readMapping(mappingEntry{location: &fieldLocation{line: n.Line, column: n.Column}, value: n})
	kind := object.findEntry("kind").text()
	if items := object.findEntry("items").value; strings.HasSuffix(kind, "List") && items != nil && items.Kind == yaml.SequenceNode {
		for _, item := range items.Content {
			r.readManifest(resolveAlias(item))
		}
	}
	r.readHelmRelease(kind, object)
	// Accept an empty kind, because the API server omits it from the items of a ConfigMapList.
	suggestion, isCloseMatch := FindClosestMatch(kind, []string{"ConfigMap"})
	if !isCloseMatch && kind != "" {
		return
	}
	metadata := r.readMapping(object.findEntry("metadata"))
	name := metadata.findEntry("name")
	if name.text() == LastGoodConfigMapName { // a listing of the namespace includes the scheduler's saved copy
		return
	}
	s := newConfigMapSource(name.text())
	data, binaryData := r.readMapping(object.findEntry("data")), r.readMapping(object.findEntry("binaryData"))
	if name.text() != DefaultsConfigMapName && name.text() != OverridesConfigMapName {
		if values := data.findEntry("values.yaml"); values.value != nil { // for a HelmRelease's valuesFrom
			r.readEmbeddedValues(values, false)
		}
		if data.findEntry("queues.yaml").value == nil && binaryData.findEntry("queues.yaml.gz").value == nil {
			return
		}
		r.addWarningf(cmp.Or(name.location, &fieldLocation{line: n.Line}), "name it "+OverridesConfigMapName,
			"Narwhal does not read a ConfigMap named %s", quoteTruncated(name.text()))
	}
	if kind != suggestion {
		r.addErrorf(object.findEntry("kind").location, formatSuggestion(suggestion), "Kubernetes has no kind %s", quoteTruncated(kind))
	}
	r.checkConfigMapLayout(object, metadata)
	r.sources = append(r.sources, s)
	for _, entry := range data {
		r.readDataEntry(s, entry)
	}
	for _, entry := range binaryData {
		decoded, err := base64.StdEncoding.DecodeString(entry.text())
		if err != nil {
			r.addErrorf(entry.location, "store the output of gzip, base64-encoded once", "the value is not base64")
		} else if r.checkScalar(entry) {
			s.configMap.BinaryData[entry.key], s.entryLocations[entry.key] = decoded, entry
		}
	}
}

// checkConfigMapLayout reports ConfigMap fields that would be ignored because of wrong case or indentation.
func (r *fileReader) checkConfigMapLayout(object, metadata yamlMapping) {
	fields := []string{"apiVersion", "kind", "metadata", "data", "binaryData", "immutable"}
	for _, entry := range object {
		if strings.Contains(entry.key, ".") {
			r.addErrorf(entry.location, "indent it under data", "a ConfigMap has no field %s", quoteTruncated(entry.key))
		} else if !slices.Contains(fields, entry.key) {
			r.addErrorf(entry.location, suggestChoice(entry.key, fields...), "a ConfigMap has no field %s", quoteTruncated(entry.key))
		}
	}
	for _, entry := range metadata {
		if entry.key == "data" || entry.key == "binaryData" {
			r.addErrorf(entry.location, "indent it as far as metadata", "metadata has no field %s", quoteTruncated(entry.key))
		}
	}
}

func (r *fileReader) readDataEntry(s *configMapSource, entry mappingEntry) {
	if !r.checkScalar(entry) {
		return
	}
	_, isBool := parseKubernetesBool(entry.value)
	if tag := entry.value.ShortTag(); isBool || tag == "!!int" || tag == "!!float" {
		r.addErrorf(entry.location, "write "+quoteTruncated(entry.text()), "Kubernetes takes only strings in a ConfigMap")
	}
	s.configMap.Data[entry.key], s.entryLocations[entry.key] = entry.text(), entry
}

// readHelmValues builds the ConfigMap that the chart would render from the values n.
func (r *fileReader) readHelmValues(n *yaml.Node) {
	s := newConfigMapSource(DefaultsConfigMapName)
	s.isRendered, r.sources = true, append(r.sources, s)
	top := r.readMapping(mappingEntry{location: &fieldLocation{line: n.Line}, value: n})
	for _, entry := range top {
		r.addDiagnostic(diagnostic.SeverityWarning, entry.location, checkIgnoredValueKey(entry.key))
	}
	if entry := top.findEntry(pluginHelmKey); entry.value != nil && renderHelmScalar(entry.value) == "true" {
		r.addWarningf(entry.location, "remove it; kube-scheduler keeps the pods that do not name Narwhal",
			"there is no plugin mode, so the chart ignores this value and Narwhal runs as a scheduler of its own")
	}
	for _, entry := range r.readMapping(top.findEntry(defaultsHelmKey)) {
		if !isNull(entry.value) && r.checkScalar(entry) {
			s.configMap.Data[entry.key], s.entryLocations[entry.key] = renderHelmScalar(entry.value), entry
		}
	}
	readDeprecated := func(entry mappingEntry, key string) {
		if entry.value == nil || !r.checkScalar(entry) || entry.text() == "" {
			return
		}
		if _, set := s.entryLocations[key]; set {
			r.addWarningf(entry.location, "remove it", "this deprecated value is ignored, because yunikornDefaults sets %s", key)
			return
		}
		r.addWarningf(entry.location, "move it to "+key+" under yunikornDefaults", "this value is deprecated")
		s.configMap.Data[key], s.entryLocations[key] = renderHelmScalar(entry.value), entry
	}
	readDeprecated(top.findEntry("configuration"), "queues.yaml")
	readDeprecated(top.findEntry("placeHolderImage"), "service.placeholderImage")
	readDeprecated(top.findEntry("operatorPlugins"), "service.operatorPlugins")
	admission := r.readMapping(top.findEntry("admissionController"))
	for _, name := range []string{"processNamespaces", "bypassNamespaces", "labelNamespaces", "noLabelNamespaces"} {
		readDeprecated(admission.findEntry(name), "admissionController.filtering."+name)
	}
	r.reportIgnoredQueueFiles(top, s)
}

// renderHelmScalar returns the string that the chart renders for the scalar n.
func renderHelmScalar(n *yaml.Node) string {
	if b, ok := parseKubernetesBool(n); ok {
		return strconv.FormatBool(b)
	}
	var integer int64
	var f float64
	if n.Decode(&f) == nil && f == math.Trunc(f) && n.Decode(&integer) == nil {
		return strconv.FormatInt(integer, 10)
	}
	return n.Value
}
