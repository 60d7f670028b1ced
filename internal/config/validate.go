package config

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// FileKind is the format of a configuration file.
type FileKind string

// The file formats that ValidateFile detects.
const (
	FileKindQueues     FileKind = "queues"
	FileKindManifests  FileKind = "manifests"
	FileKindHelmValues FileKind = "values"
)

// defaultsHelmKey is the Helm value that contains the entries of the ConfigMap yunikorn-defaults.
const defaultsHelmKey = "yunikornDefaults"

// pluginHelmKey is the Helm value with which YuniKorn's chart ran YuniKorn as a kube-scheduler
// plugin.
const pluginHelmKey = "enableSchedulerPlugin"

// chartValueKeys are the top-level keys that identify a Helm values file.
var chartValueKeys = []string{
	defaultsHelmKey, pluginHelmKey, "pluginImage", "configuration", "placeHolderImage", "operatorPlugins", "admissionController",
	"embedAdmissionController", "image", "imagePullSecrets", "replicaCount", "serviceAccount", "service", "ingress",
	"web", "enableWebService", "hostNetwork", "nodeSelector", "affinity", "tolerations", "priorityClassName",
	"podLabels", "podAnnotations", "podSecurityContext", "resources", "goGC", "goMemoryLimitPercentage", "extraEnv",
	"extraVolumes", "rest", "certManager", "serviceMonitor", "prometheusRule", "grafanaDashboard", "topologySpreadConstraints",
	"schedulerSecurityContext", "admissionPodSecurityContext", "admissionContainerSecurityContext", "surge",
}

// ValidateFile checks a queue file, Kubernetes manifests or Helm values. Line numbers in the report
// refer to in. If strict is set, warnings also make the file invalid.
func ValidateFile(name string, in io.Reader, strict bool) (*Report, error) {
	return ValidateFileWithCapacity(nil, name, in, strict)
}

// ValidateFileWithCapacity is like ValidateFile, and also warns about guarantees that exceed capacity.
func ValidateFileWithCapacity(capacity resource.List, name string, in io.Reader, strict bool) (*Report, error) {
	text, err := io.ReadAll(io.LimitReader(in, MaxFileSize+1))
	if err != nil {
		return nil, err
	}
	documents, fatalDiagnostic := readDocuments(text)
	report := &Report{FileName: name, Kind: detectFileKind(documents)}
	if report.Kind != FileKindQueues && fatalDiagnostic == nil {
		fatalDiagnostic = checkExpandedSize(&yaml.Node{Content: documents})
	}
	var diagnostics diagnostic.List
	switch {
	case report.Kind == FileKindQueues:
		var queues *Queues
		queues, diagnostics = buildQueues(text, documents, fatalDiagnostic)
		if queues != nil {
			diagnostics = append(diagnostics, queues.CheckOvercommit(capacity)...)
			// helm get values prints null for a release without values, so that input is only a
			// warning.
			if queues.isBuiltIn && string(bytes.TrimSpace(text)) != "null" {
				emptyFileError := newEmptyQueuesDiagnostic(configEntry{})
				emptyFileError.Line, emptyFileError.Column = 1, 1
				diagnostics = withEmptyQueuesError(diagnostics, emptyFileError)
			}
			sortDiagnosticsByLine(diagnostics)
		}
	case fatalDiagnostic != nil:
		diagnostics, report.IsUnreadable = diagnostic.List{*fatalDiagnostic}, true
	default:
		r := &fileReader{text: DecodeToUTF8(text), indents: map[*yaml.Node]int{}, capacity: capacity}
		diagnostics = r.validateDocuments(documents, report.Kind)
		report.RenderedConfigMap = r.renderConfigMap()
	}
	report.ErrorCount, report.WarningCount = len(diagnostics.Errors()), len(diagnostics.Warnings())
	report.IsValid = report.ErrorCount == 0 && (!strict || report.WarningCount == 0)
	report.Diagnostics = append(diagnostic.List{}, diagnostics...)
	return report, nil
}

// detectFileKind determines the file's format from its first non-null document.
func detectFileKind(documents []*yaml.Node) FileKind {
	i := slices.IndexFunc(documents, func(n *yaml.Node) bool { return !isNull(n) })
	switch {
	case i < 0 || hasKey(documents[i], "partitions"):
		return FileKindQueues
	case hasKey(documents[i], "kind"):
		return FileKindManifests
	case hasKey(documents[i], chartValueKeys...) || len(findNestedValues(documents[i])) > 0:
		return FileKindHelmValues
	}
	return FileKindQueues
}

// validateDocuments checks documents, which must have passed checkExpandedSize.
func (r *fileReader) validateDocuments(documents []*yaml.Node, kind FileKind) diagnostic.List {
	for _, document := range slices.DeleteFunc(documents, isNull) {
		if kind == FileKindManifests {
			r.readManifest(document)
		} else {
			r.readChartOrParentValues(document, true)
		}
	}
	if len(r.sources) == 0 && r.externalValuesLocation != nil {
		r.addErrorf(r.externalValuesLocation, "give the file that holds them, or the output of helm template",
			"the release's values are kept elsewhere, so there is nothing to check")
	} else if len(r.sources) == 0 {
		r.addErrorf(&fieldLocation{line: 1}, "check kind and metadata.name, or give the file that holds one",
			"there is no ConfigMap named %s or %s, and no release with this chart's values, to check", OverridesConfigMapName, DefaultsConfigMapName)
	}
	if len(r.sources) > maxConfigMapsPerFile {
		return diagnostic.List{*newFileError(1,
			valueErrorf("check one install at a time", "the file describes more than %d of Narwhal's ConfigMaps", maxConfigMapsPerFile))}
	}
	for _, s := range r.sources {
		r.checkConfigMapSize(s)
	}
	return r.checkConfigMaps()
}

// renderConfigMap returns the ConfigMap that the chart renders from the Helm values in the file,
// or nil if there are none.
func (r *fileReader) renderConfigMap() (configMap *corev1.ConfigMap) {
	for _, s := range r.sources {
		if s.isRendered {
			configMap = cmp.Or(configMap, &newConfigMapSource(DefaultsConfigMapName).configMap)
			maps.Copy(configMap.Data, s.configMap.Data)
		}
	}
	return configMap
}

// checkConfigMapSize warns if the ConfigMap exceeds the API server's size limit.
func (r *fileReader) checkConfigMapSize(s *configMapSource) {
	total, largestSize := 0, 0
	var largest mappingEntry
	for key, entry := range s.entryLocations {
		size := len(s.configMap.Data[key]) + len(s.configMap.BinaryData[key])
		total += size
		if size > largestSize {
			largestSize, largest = size, entry
		}
	}
	if total > corev1.MaxSecretSize { // ConfigMaps have the same limit as Secrets
		r.addWarningf(largest.location, "compress the entry with gzip, and store it in binaryData with .gz after its key",
			"Kubernetes refuses a ConfigMap of more than 1 MiB")
	}
}

// checkConfigMaps merges and loads the file's ConfigMaps as the scheduler would, and returns all
// diagnostics. An error in the defaults that an override hides is downgraded to a warning.
func (r *fileReader) checkConfigMaps() diagnostic.List {
	var defaults, overrides []*configMapSource
	for _, s := range r.sources {
		if s.configMap.Name == DefaultsConfigMapName {
			defaults = append(defaults, s)
		} else {
			overrides = append(overrides, s)
		}
	}
	diagnostics := r.sortedDiagnostics()
	seen := map[diagnostic.Diagnostic]bool{}
	add := func(ds diagnostic.List, isOverridden bool) {
		for _, d := range ds {
			if seen[d] {
				continue
			}
			seen[d] = true
			if isOverridden && d.Severity == diagnostic.SeverityError {
				d.Severity, d.Message = diagnostic.SeverityWarning, d.Message+", which only "+OverridesConfigMapName+" hides"
			}
			diagnostics = append(diagnostics, d)
		}
	}
	emptySource := newConfigMapSource("")
	lastDefaults := emptySource
	if len(defaults) > 0 {
		lastDefaults = defaults[len(defaults)-1]
	}
	for _, s := range overrides {
		add(r.loadConfigMaps(lastDefaults, s), false)
	}
	for _, s := range defaults {
		add(r.loadConfigMaps(s, emptySource), s == lastDefaults && len(overrides) > 0)
	}
	sortDiagnosticsByLine(diagnostics)
	return diagnostics
}

func (r *fileReader) loadConfigMaps(defaults, overrides *configMapSource) diagnostic.List {
	c := Load(&defaults.configMap, &overrides.configMap)
	diagnostics := c.Diagnostics
	if c.UsesBuiltInQueues() && !c.IsQueueFileMissing() {
		diagnostics = withEmptyQueuesError(diagnostics, newEmptyQueuesDiagnostic(c.queueEntry))
	}
	if c.Queues != nil {
		for _, d := range c.Queues.CheckOvercommit(r.capacity) {
			d.ConfigMap, d.Key = c.queueEntry.configMapName, c.queueEntry.key
			diagnostics = append(diagnostics, d)
		}
	}
	for i := range diagnostics {
		s := overrides
		if diagnostics[i].ConfigMap == DefaultsConfigMapName {
			s = defaults
		}
		if isOnlyQueueFileIgnored(diagnostics[i]) {
			diagnostics[i].Severity = diagnostic.SeverityWarning // the cluster's other ConfigMap may contain the queue file
		}
		r.mapToFilePosition(&diagnostics[i], s)
	}
	return diagnostics
}

// mapToFilePosition converts the position of d from relative to its ConfigMap entry to relative to
// the input file.
func (r *fileReader) mapToFilePosition(d *diagnostic.Diagnostic, s *configMapSource) {
	entry := s.entryLocations[d.Key]
	text, isUncompressed := s.configMap.Data[d.Key]
	d.ConfigMap = s.configMap.Name
	line := entry.value.Line + d.Line
	if isUncompressed && d.Line > 0 && entry.value.Style&yaml.LiteralStyle != 0 {
		if d.Column > 0 {
			d.Column += r.computeBlockIndent(entry.value, text)
		}
		d.Line = line
		return
	}
	if d.Line > 0 { // only the lines of a literal block map to lines of the file
		d.Message = fmt.Sprintf("%s (line %d of the entry)", d.Message, d.Line)
	}
	if d.Line > 0 && d.Path == "" && entry.value.Style&yaml.FoldedStyle != 0 {
		d.SuggestedFix = "write | after the key, since > joins the lines"
	}
	d.Line, d.Column = entry.location.line, entry.location.column
}

// computeBlockIndent returns the indentation in the input file of the literal block whose content
// is text.
func (r *fileReader) computeBlockIndent(block *yaml.Node, text string) int {
	indent, isCached := r.indents[block]
	if isCached {
		return indent
	}
	content := strings.TrimLeft(text, "\n")
	firstLine, _, _ := strings.Cut(content, "\n")
	indent = max(bytes.Index(r.findLine(block.Line+len(text)-len(content)), []byte(firstLine)), 0)
	r.indents[block] = indent
	return indent
}

// findLine returns the line of r.text with the given zero-based index, or nil if there is none.
func (r *fileReader) findLine(index int) []byte {
	if r.lineOffsets == nil {
		r.lineOffsets = make([]int32, 1, bytes.Count(r.text, []byte("\n"))+2)
		offset := 0
		for line := range bytes.Lines(r.text) {
			offset += len(line)
			r.lineOffsets = append(r.lineOffsets, int32(offset))
		}
	}
	if index+1 >= len(r.lineOffsets) {
		return nil
	}
	return r.text[r.lineOffsets[index]:r.lineOffsets[index+1]]
}
