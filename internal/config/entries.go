package config

import (
	"bytes"
	"compress/gzip"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
)

const gzipSuffix = ".gz"

// configEntry is a ConfigMap value, with the name of the ConfigMap and the key that it came from.
type configEntry struct {
	text           string
	configMapName  string
	key            string // the stored key, including any .gz suffix
	compressedData []byte // the stored bytes, or nil if the entry is not compressed
}

func (e configEntry) newDiagnostic(severity diagnostic.Severity, valueErr *valueError) diagnostic.Diagnostic {
	return diagnostic.Diagnostic{Severity: severity, ConfigMap: e.configMapName, Key: e.key, Message: valueErr.message, SuggestedFix: valueErr.fix}
}

// configEntries maps each key of the merged ConfigMaps, without its .gz suffix, to its entry.
type configEntries map[string]configEntry

// lookupSetting returns the entry for name, or for its alias in keyAliases if name is absent.
func (entries configEntries) lookupSetting(name string) (configEntry, bool) {
	e, ok := entries[name]
	if alias, hasAlias := keyAliases[name]; !ok && hasAlias {
		e, ok = entries[alias]
	}
	return e, ok
}

// mergedConfigMaps is the result of merging the overrides ConfigMap into the defaults ConfigMap.
type mergedConfigMaps struct {
	entries configEntries
	// corruptEntries has an error for each key whose highest-precedence value failed to
	// decompress.
	corruptEntries map[string]diagnostic.Diagnostic
	// ignoredEntries contains the binaryData entries without a .gz suffix.
	ignoredEntries []configEntry
	diagnostics    diagnostic.List
}

func mergeConfigMaps(defaults, overrides *corev1.ConfigMap) mergedConfigMaps {
	m := mergedConfigMaps{entries: configEntries{}, corruptEntries: map[string]diagnostic.Diagnostic{}}
	m.addConfigMap(DefaultsConfigMapName, defaults)
	m.addConfigMap(OverridesConfigMapName, overrides)
	for _, key := range slices.Sorted(maps.Keys(m.corruptEntries)) {
		m.diagnostics = append(m.diagnostics, m.corruptEntries[key])
	}
	return m
}

func (m *mergedConfigMaps) addConfigMap(name string, cm *corev1.ConfigMap) {
	if cm == nil {
		return
	}
	for key, text := range cm.Data {
		m.entries[key] = configEntry{text: text, configMapName: name, key: key}
		delete(m.corruptEntries, key)
	}
	// All entries share one size budget, so that many small decompression bombs cannot add up.
	remainingBytes := int64(MaxFileSize)
	for _, storedKey := range slices.Sorted(maps.Keys(cm.BinaryData)) {
		e := configEntry{configMapName: name, key: storedKey}
		suffixIndex := max(len(storedKey)-len(gzipSuffix), 0)
		if !strings.EqualFold(storedKey[suffixIndex:], gzipSuffix) {
			m.diagnostics = append(m.diagnostics, e.newDiagnostic(diagnostic.SeverityWarning,
				valueErrorf("move it to data, or compress it and end its key with .gz", "this binaryData entry is ignored")))
			e.text = string(cm.BinaryData[storedKey])
			m.ignoredEntries = append(m.ignoredEntries, e)
			continue
		}
		key := storedKey[:suffixIndex]
		text, valueErr := decompressGzip(cm.BinaryData[storedKey], remainingBytes)
		remainingBytes -= int64(len(text))
		if valueErr != nil {
			m.corruptEntries[key] = e.newDiagnostic(diagnostic.SeverityError, valueErr)
			continue
		}
		e.text, e.compressedData = string(text), cm.BinaryData[storedKey]
		m.entries[key] = e
		delete(m.corruptEntries, key)
	}
}

// decompressGzip decompresses data, and fails if the result exceeds remainingBytes. It returns the bytes
// read even on failure, so that the caller can subtract them from its budget.
func decompressGzip(data []byte, remainingBytes int64) ([]byte, *valueError) {
	var text []byte
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(reader, remainingBytes+1))
	}
	switch {
	case err != nil:
		return text, valueErrorf("store the output of gzip, base64-encoded once", "cannot decompress the entry: %v", err)
	case int64(len(text)) > remainingBytes:
		return text, valueErrorf("make them smaller",
			"the compressed entries of this ConfigMap expand to more than %d MiB", MaxFileSize>>20)
	}
	return text, nil
}
