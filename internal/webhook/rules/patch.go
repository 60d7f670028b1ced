package rules

import (
	"maps"
	"slices"
	"strings"
)

// PatchOperation is one operation of a JSON Patch (RFC 6902).
type PatchOperation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// newAddOperation returns an add operation, which also replaces an existing value at path.
func newAddOperation(path string, value any) PatchOperation {
	return PatchOperation{"add", path, value}
}

// metadataEditor accumulates label and annotation changes for the metadata at path, a JSON
// Pointer.
type metadataEditor struct {
	path                string
	hasMetadata         bool
	labels, annotations mapEditor
}

func newMetadataEditor(path string, o *object) *metadataEditor {
	stored := o.metadata()
	return &metadataEditor{path + "/metadata", o.Metadata != nil, mapEditor{storedEntries: stored.Labels}, mapEditor{storedEntries: stored.Annotations}}
}

// buildPatch returns operations for only the keys that changed.
func (e *metadataEditor) buildPatch() []PatchOperation {
	patch := append(e.labels.buildPatch(e.path+"/labels"), e.annotations.buildPatch(e.path+"/annotations")...)
	if len(patch) > 0 && !e.hasMetadata {
		return slices.Insert(patch, 0, newAddOperation(e.path, struct{}{}))
	}
	return patch
}

type mapEditor struct {
	storedEntries, changedEntries map[string]string
}

func (m *mapEditor) getValue(key string) string {
	if value, ok := m.changedEntries[key]; ok {
		return value
	}
	return m.storedEntries[key]
}

func (m *mapEditor) setValue(key, value string) {
	if stored, ok := m.storedEntries[key]; ok && stored == value {
		return
	}
	if m.changedEntries == nil {
		m.changedEntries = map[string]string{}
	}
	m.changedEntries[key] = value
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

func (m *mapEditor) buildPatch(path string) (patch []PatchOperation) {
	if m.storedEntries == nil && m.changedEntries != nil {
		return []PatchOperation{newAddOperation(path, m.changedEntries)}
	}
	for _, key := range slices.Sorted(maps.Keys(m.changedEntries)) {
		patch = append(patch, newAddOperation(path+"/"+pointerEscaper.Replace(key), m.changedEntries[key]))
	}
	return patch
}
