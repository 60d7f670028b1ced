// Package input parses the input files of dry runs and simulations: a queue file, Helm values, or
// manifests with Narwhal's ConfigMaps, workloads and Nodes. Start at ParseFile.
package input

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/annotationlint"
	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

// File holds the configuration and objects parsed from one input file.
type File struct {
	// Diagnostics lists the problems in the file's configuration and annotations. If it contains
	// an error, no other field is set.
	Diagnostics diagnostic.List
	Workloads   []*Workload
	Nodes       []*corev1.Node
	// OtherObjects lists the manifest's objects that are not workloads.
	OtherObjects    []manifest.Object
	Namespaces      map[string]*corev1.Namespace
	PriorityClasses map[string]*schedulingv1.PriorityClass
	PodGroups       map[wellknown.ExternalGroup]*podgroup.PodGroup

	queues     *config.Queues // set only for a standalone queue file
	configMaps map[string]*corev1.ConfigMap
	// childWorkloadBytes is the total JSON size of the workloads that expandWorkloadSet returned.
	childWorkloadBytes int
}

// ParseFile parses the file contents in text. Errors are reported in File.Diagnostics.
func ParseFile(text []byte) *File {
	f := &File{
		Namespaces:      map[string]*corev1.Namespace{},
		PriorityClasses: map[string]*schedulingv1.PriorityClass{},
		configMaps:      map[string]*corev1.ConfigMap{},
	}
	f.PodGroups = map[wellknown.ExternalGroup]*podgroup.PodGroup{}
	if err := f.parseText(text); err != nil {
		f.Diagnostics = append(f.Diagnostics, diagnostic.Diagnostic{Severity: diagnostic.SeverityError, Message: err.Error()})
	}
	if len(f.Diagnostics.Errors()) > 0 {
		return &File{Diagnostics: f.Diagnostics}
	}
	return f
}

func (f *File) parseText(text []byte) error {
	if len(bytes.TrimSpace(text)) == 0 {
		return errors.New("the file is empty")
	}
	report, err := config.ValidateFile("", bytes.NewReader(text), false)
	if err != nil {
		return err
	}
	if report.RenderedConfigMap != nil {
		f.configMaps[config.DefaultsConfigMapName] = report.RenderedConfigMap
	}
	// Concatenated JSON objects are invalid YAML, but they are a valid manifest and have no aliases.
	if report.Kind == config.FileKindManifests && (!report.IsUnreadable || isJSONStream(text)) {
		err = f.readManifests(text)
		if len(f.configMaps) > 0 {
			f.Diagnostics = append(report.Diagnostics, f.Diagnostics...)
		} else if err == nil && len(f.Workloads)+len(f.Nodes) == 0 {
			err = fmt.Errorf(
				"the file holds no workload (%s), no Node, no release with the chart's values and no ConfigMap named %s or %s",
				workloadKinds, config.OverridesConfigMapName, config.DefaultsConfigMapName,
			)
		}
		return err
	}
	f.Diagnostics = report.Diagnostics
	if report.IsValid && report.Kind == config.FileKindQueues {
		f.queues, _ = config.ParseQueues(text)
	}
	return nil
}

// isJSONStream reports whether text consists only of JSON values.
func isJSONStream(text []byte) bool {
	decoder := jsontext.NewDecoder(bytes.NewReader(config.DecodeToUTF8(text)), jsontext.AllowDuplicateNames(true))
	for {
		if err := decoder.SkipValue(); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}

func (f *File) readManifests(text []byte) error {
	objects, err := manifest.ReadObjects("the file", bytes.NewReader(text))
	for _, o := range objects {
		for _, warning := range annotationlint.LintObject(o.Unstructured) {
			f.Diagnostics = append(f.Diagnostics, diagnostic.Diagnostic{
				Severity: diagnostic.SeverityWarning,
				Message:  fmt.Sprintf("%s %s: %s", o.GetKind(), cmp.Or(o.GetName(), o.GetGenerateName()), warning),
			})
		}
		children, err := f.expandWorkloadSet(o)
		if err != nil {
			return fmt.Errorf("%s %s: %w", o.GetKind(), o.GetName(), err)
		}
		if len(children) > 0 {
			f.Workloads = append(f.Workloads, children...)
			continue
		}
		w, err := newWorkload(o)
		source, isGroup := podgroup.FindSource(o.GroupVersionKind())
		switch name := o.GetName(); {
		case w != nil || err != nil:
		case isGroup:
			g := podgroup.ParsePodGroup(source, o.Unstructured)
			g.Namespace = cmp.Or(g.Namespace, metav1.NamespaceDefault)
			f.PodGroups[g.Group()] = g
		case o.GetKind() == "ConfigMap" && (name == config.DefaultsConfigMapName || name == config.OverridesConfigMapName):
			f.configMaps[name], err = decodeObject[corev1.ConfigMap](o)
		case strings.EqualFold(o.GetKind(), "Node") && o.GetAPIVersion() == "v1":
			err = f.addNode(o)
		case o.GetKind() == "Namespace":
			f.Namespaces[name], err = decodeObject[corev1.Namespace](o)
		case o.GetKind() == "PriorityClass":
			f.PriorityClasses[name], err = decodeObject[schedulingv1.PriorityClass](o)
		}
		switch {
		case err != nil:
			return fmt.Errorf("%s %s: %w", o.GetKind(), o.GetName(), err)
		case w != nil:
			f.Workloads = append(f.Workloads, w)
		default:
			f.OtherObjects = append(f.OtherObjects, o)
		}
	}
	return err
}

func decodeObject[T any](o manifest.Object) (*T, error) {
	if err := checkQuantities(o.Object["spec"], "spec", false); err != nil {
		return nil, err
	}
	typed := new(T)
	text, err := o.MarshalJSON()
	if err != nil {
		return nil, err
	}
	// Decode strictly, as kubectl apply does. Otherwise a misspelled "resources" key would produce
	// a pod without requests, which fits on any node.
	strictErrors, err := json.UnmarshalStrict(text, typed)
	return typed, cmp.Or(append([]error{err}, strictErrors...)...)
}

// checkQuantities recursively validates the quantities in value, the unstructured field at path.
// It must run before decoding, which takes minutes for a quantity such as 1e-99999999.
func checkQuantities(value any, path string, isQuantity bool) error {
	reversedSteps, err := findInvalidQuantity(value, isQuantity)
	if err == nil {
		return nil
	}
	slices.Reverse(reversedSteps)
	return fmt.Errorf("%s%s: %w", path, strings.Join(reversedSteps, ""), err)
}

// findInvalidQuantity returns the error of the first invalid quantity in value, and the steps of
// its path, innermost first. A path for every field would take time quadratic in the file size.
func findInvalidQuantity(value any, isQuantity bool) (reversedSteps []string, err error) {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if slices.Contains(textFields, key) {
				continue
			}
			if reversedSteps, err = findInvalidQuantity(value[key], isQuantity || slices.Contains(quantityFields, key)); err != nil {
				return append(reversedSteps, "."+key), err
			}
		}
	case []any:
		for i, item := range value {
			if reversedSteps, err = findInvalidQuantity(item, isQuantity); err != nil {
				return append(reversedSteps, fmt.Sprintf("[%d]", i)), err
			}
		}
	case nil:
	default:
		if isQuantity {
			_, err = quantity.ParseQuantity(fmt.Sprint(value))
		}
	}
	return nil, err
}

var (
	quantityFields = []string{"requests", "limits", "overhead", "sizeLimit", "divisor"}
	// textFields lists the maps with user-defined keys, which may coincide with quantityFields.
	textFields = []string{"labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes"}
)

// HasConfig reports whether the file contains a queue file or one of Narwhal's ConfigMaps.
func (f *File) HasConfig() bool { return f.queues != nil || len(f.configMaps) > 0 }

// ConfigMap returns the named Narwhal ConfigMap from the file, or nil.
func (f *File) ConfigMap(name string) *corev1.ConfigMap { return f.configMaps[name] }

// MergeConfig returns the configuration that results from applying the file over the stored
// ConfigMaps defaults and overrides, either of which may be nil.
func (f *File) MergeConfig(defaults, overrides *corev1.ConfigMap) *config.Config {
	c := config.Load(cmp.Or(f.configMaps[config.DefaultsConfigMapName], defaults), cmp.Or(f.configMaps[config.OverridesConfigMapName], overrides))
	c.Queues = cmp.Or(f.queues, c.Queues)
	return c
}

// MarshalManifest serializes the file's objects as YAML, with the workloads' current pod
// templates. Objects whose content a dry run does not read, such as Secrets, are reduced to their
// kind and name.
func (f *File) MarshalManifest() ([]byte, error) {
	var objects []runtime.Object
	for _, name := range slices.Sorted(maps.Keys(f.configMaps)) {
		configMap := *f.configMaps[name]
		configMap.APIVersion, configMap.Kind = "v1", "ConfigMap"
		objects = append(objects, &configMap)
	}
	for _, node := range f.Nodes {
		objects = append(objects, node)
	}
	for _, o := range f.OtherObjects {
		switch kind := o.GetKind(); {
		case kind == "Node" || kind == "ConfigMap" && f.configMaps[o.GetName()] != nil:
			continue
		case kind == "PodGroup" || kind == "Namespace" || kind == "PriorityClass":
			objects = append(objects, o.Unstructured)
			continue
		}
		objects = append(objects, &metav1.PartialObjectMetadata{
			APIVersion: o.GetAPIVersion(), Kind: o.GetKind(),
			Name: o.GetName(), GenerateName: o.GetGenerateName(),
		})
	}
	for _, w := range f.Workloads {
		objects = append(objects, w.Object)
	}
	var text []byte
	for _, object := range objects {
		document, err := yaml.Marshal(object)
		if err != nil {
			return nil, err
		}
		text = append(append(text, "---\n"...), document...)
	}
	return text, nil
}
