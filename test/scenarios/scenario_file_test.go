package scenarios

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/config"
)

// scenarioFile is a parsed scenario. The package comment describes the format.
type scenarioFile struct {
	About     string
	Differs   string
	Config    yaml.Node
	Nodes     scalarOrList[nodeSet]
	Namespace stringMap
	Steps     []orderedMap[yaml.Node]
}

type nodeSet struct {
	Name, CPU, Memory string
	Count             int
	Resources, Labels stringMap
	Spec              jsonDocument
}

type podSet struct {
	Name, Queue, Daemon, Namespace string
	App                            yaml.Node // null omits the application ID
	Owner                          scalarOrList[jsonDocument]
	Count                          int
	Requests, Labels, Annotations  stringMap
	Priority                       int32
	Linger                         seconds
	Spec                           jsonDocument
}

// needsLiveCluster reports whether the scenario uses a feature that fakeCluster lacks: arbitrary
// objects with their controllers, CRDs, or an invalid or deleted queue file.
func (s *scenarioFile) needsLiveCluster() bool {
	return slices.ContainsFunc(slices.Concat(s.Steps...), func(action mapEntry[yaml.Node]) bool {
		if action.key == "config" {
			text, err := buildQueueFile(&action.value)
			return isNull(&action.value) || err == nil && config.Load(nil, newConfigMap(text)).Queues == nil
		}
		return action.key == "objects" || action.key == "crds"
	})
}

func isNull(node *yaml.Node) bool { return node.Tag == "!!null" }

// buildQueueFile returns the queue file for node, which is either a complete file or the keys of a
// root queue that admits every user.
func buildQueueFile(node *yaml.Node) (string, error) {
	keys, err := decodeNode[map[string]yaml.Node](node)
	if err != nil {
		return "", err
	}
	var file any = expandAliases(node)
	if _, isCompleteFile := keys["partitions"]; !isCompleteFile {
		root := map[string]any{"name": "root", "submitacl": "*"}
		for key, value := range keys {
			root[key] = &value
		}
		file = map[string]any{"partitions": []any{map[string]any{"name": "default", "queues": []any{root}}}}
	}
	text, err := yaml.Marshal(file)
	return string(text), err
}

func newConfigMap(queues string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Name: config.OverridesConfigMapName, Data: map[string]string{"queues.yaml": queues}}
}

func readScenarioFile(path string) (*scenarioFile, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return decodeYAMLStrictly[*scenarioFile](text)
}

// decodeYAMLStrictly decodes YAML and rejects unknown keys, because a misspelt key would otherwise test
// nothing.
func decodeYAMLStrictly[T any](text []byte) (value T, err error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	err = decoder.Decode(&value)
	return value, err
}

func decodeNode[T any](node *yaml.Node) (value T, err error) {
	text, err := yaml.Marshal(expandAliases(node))
	if err != nil {
		return value, err
	}
	return decodeYAMLStrictly[T](text)
}

// expandAliases returns a copy of node with its aliases expanded, because their anchors may be
// outside node.
func expandAliases(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return expandAliases(node.Alias)
	}
	expanded := *node
	expanded.Anchor, expanded.Content = "", nil
	for _, child := range node.Content {
		expanded.Content = append(expanded.Content, expandAliases(child))
	}
	return &expanded
}

// scalarOrList is a list that can be written as one value or as a sequence.
type scalarOrList[T any] []T

func (l *scalarOrList[T]) UnmarshalYAML(node *yaml.Node) (err error) {
	if node.Kind != yaml.SequenceNode {
		node = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{node}}
	}
	*l, err = decodeNode[[]T](node)
	return err
}

// orderedMap is a YAML mapping that preserves the order of its keys.
type orderedMap[T any] []mapEntry[T]

type mapEntry[T any] struct {
	key   string
	value T
}

func (p *orderedMap[T]) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: expected a mapping", node.Line)
	}
	for i := 0; i < len(node.Content); i += 2 {
		entry := mapEntry[T]{key: node.Content[i].Value}
		if err := expandAliases(node.Content[i+1]).Decode(&entry.value); err != nil {
			return err
		}
		*p = append(*p, entry)
	}
	return nil
}

// jsonDocument is any YAML value, converted to JSON.
type jsonDocument []byte

func (d *jsonDocument) UnmarshalYAML(node *yaml.Node) error {
	var value any
	err := node.Decode(&value)
	if err == nil {
		*d, err = json.Marshal(value)
	}
	return err
}

// unmarshalIntoObject sets the fields of object that are present in d. A nil d sets none.
func (d jsonDocument) unmarshalIntoObject(object any) error {
	if d == nil {
		return nil
	}
	return json.Unmarshal(d, object)
}

// stringMap is a YAML mapping whose non-scalar values are converted to JSON strings.
type stringMap map[string]string

func (t *stringMap) UnmarshalYAML(node *yaml.Node) error {
	var entries orderedMap[yaml.Node]
	if err := node.Decode(&entries); err != nil {
		return err
	}
	*t = stringMap{}
	for _, entry := range entries {
		text := jsonDocument(entry.value.Value)
		if entry.value.Kind != yaml.ScalarNode {
			if err := entry.value.Decode(&text); err != nil {
				return err
			}
		}
		(*t)[entry.key] = string(text)
	}
	return nil
}

type seconds float64

func (s seconds) toDuration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }
