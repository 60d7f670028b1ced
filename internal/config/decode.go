package config

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
)

// decoder decodes YAML nodes into a Document.
type decoder struct {
	*diagnosticCollector
	itemCount int
}

// addItemsWithinLimit adds itemCount to the number of decoded list items and reports whether the
// total is within maxListItems. The file size does not bound memory, because a few bytes can
// define a whole queue.
func (d *decoder) addItemsWithinLimit(itemCount int) bool {
	d.itemCount += itemCount
	return d.itemCount <= maxListItems
}

// decodeNode decodes n into out, a part of a Document. Unlike the yaml package's decoder, it matches
// keys case-insensitively, accepts quoted numbers, and records each value's position under
// location.
func (d *decoder) decodeNode(n *yaml.Node, location *fieldLocation, out reflect.Value) {
	if isNull(n) {
		return
	}
	if out.Kind() == reflect.Pointer {
		if !d.addItemsWithinLimit(1) {
			return
		}
		out.Set(reflect.New(out.Type().Elem()))
		out = out.Elem()
	}
	if out.Type() == reflect.TypeFor[NodeSortSpec]() && n.Kind == yaml.ScalarNode {
		out = out.FieldByName("Type") // the scalar short form that YuniKorn's manual documents
	}
	var valueErr *valueError
	switch kind := out.Kind(); {
	case kind == reflect.Struct && n.Kind == yaml.MappingNode:
		d.decodeStruct(n, location, out)
	case kind == reflect.Map && n.Kind == yaml.MappingNode:
		d.decodeMap(n, location, out)
	case kind == reflect.Slice && n.Kind == yaml.SequenceNode:
		d.decodeList(n, location, out)
	case kind == reflect.Struct:
		valueErr = valueErrorf("write key: value lines, with keys from "+strings.Join(keysByType[out.Type()], ", "),
			"expected a map, found %s", describeNode(n))
	case kind == reflect.Map:
		valueErr = valueErrorf("write name: value lines, without dashes", "expected a map, found %s", describeNode(n))
	case kind == reflect.Slice:
		valueErr = valueErrorf(`start each entry with "- "`, "expected a list, found %s", describeNode(n))
	case n.Kind != yaml.ScalarNode:
		valueErr = valueErrorf(suggestScalarFix(location), "expected a single value, found %s", describeNode(n))
	default:
		valueErr = d.decodeScalar(n, location, out)
	}
	d.addDiagnostic(diagnostic.SeverityError, location, valueErr)
	location.hasTypeError = valueErr != nil
}

func suggestScalarFix(location *fieldLocation) string {
	switch {
	case location.parent.name == "properties":
		return "write the whole key with dots, such as preemption.policy: fence"
	case strings.HasSuffix(location.name, "acl"):
		return aclFormatFix
	}
	return "write one value on the same line"
}

// keysByType maps each struct type in a Document to its YAML keys, in field order.
var keysByType = collectYAMLKeys(reflect.TypeFor[Document](), map[reflect.Type][]string{})

func collectYAMLKeys(t reflect.Type, keys map[reflect.Type][]string) map[reflect.Type][]string {
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() == reflect.Struct && keys[t] == nil {
		for f := range t.Fields() {
			keys[t] = append(keys[t], strings.ToLower(f.Name))
			collectYAMLKeys(f.Type, keys)
		}
	}
	return keys
}

// restOnlyKeys are the top-level keys that GET /ws/v1/config adds to a Document. They are ignored.
var restOnlyKeys = []string{"extra", "deadlockdetectionenabled", "deadlocktimeoutseconds"}

func (d *decoder) decodeStruct(n *yaml.Node, location *fieldLocation, out reflect.Value) {
	keys := keysByType[out.Type()]
	for _, entry := range d.listMappingEntries(n, location, strings.ToLower) {
		i := slices.Index(keys, entry.location.name)
		if i < 0 {
			if location.parent != nil || !slices.Contains(restOnlyKeys, entry.location.name) {
				d.addErrorf(entry.location, suggestUnknownKeyFix(entry.location.name, out.Type()), "unknown key %s", quoteTruncated(entry.key))
			}
			continue
		}
		location.children = append(location.children, entry.location)
		d.decodeNode(entry.value, entry.location, out.Field(i))
		if location.isListItem && entry.location.name == "name" && slices.Contains(keys, "queues") && out.Field(i).String() != "" {
			location.name = out.Field(i).String()
		}
	}
}

func suggestUnknownKeyFix(name string, t reflect.Type) string {
	if t == reflect.TypeFor[Document]() && slices.Contains([]string{"apiversion", "kind", "metadata", "data"}, name) {
		return "give only the content of queues.yaml here, not the whole ConfigMap"
	}
	for f := range t.Fields() {
		if f.Type.Kind() == reflect.Struct && slices.Contains(keysByType[f.Type], name) {
			return "move it under " + strings.ToLower(f.Name)
		}
	}
	return suggestChoice(name, keysByType[t]...)
}

func (d *decoder) decodeMap(n *yaml.Node, location *fieldLocation, out reflect.Value) {
	out.Set(reflect.MakeMap(out.Type()))
	for _, entry := range d.listMappingEntries(n, location, preserveCase) {
		location.children = append(location.children, entry.location)
		value := reflect.New(out.Type().Elem()).Elem()
		d.decodeNode(entry.value, entry.location, value)
		out.SetMapIndex(reflect.ValueOf(entry.location.name), value)
	}
}

// decodeList decodes the sequence n into out, and adds one child to location for each element.
// Null items are skipped.
func (d *decoder) decodeList(n *yaml.Node, location *fieldLocation, out reflect.Value) {
	if !d.addItemsWithinLimit(len(n.Content)) {
		return
	}
	out.Set(reflect.MakeSlice(out.Type(), len(n.Content), len(n.Content)))
	for i, itemNode := range n.Content {
		if item := resolveAlias(itemNode); !isNull(item) {
			child := &fieldLocation{parent: location, name: strconv.Itoa(i), isListItem: true, line: itemNode.Line, column: itemNode.Column}
			d.decodeNode(item, child, out.Index(len(location.children)))
			location.children = append(location.children, child)
		}
	}
	out.SetLen(len(location.children))
}

var booleanLiterals = map[string]bool{
	"true": true, "yes": true, "y": true, "on": true,
	"false": false, "no": false, "n": false, "off": false,
}

func (d *decoder) decodeScalar(n *yaml.Node, location *fieldLocation, out reflect.Value) *valueError {
	switch out.Kind() {
	case reflect.Bool:
		b, ok := booleanLiterals[strings.ToLower(n.Value)]
		if !ok {
			return valueErrorf("write true or false", "%s is not a boolean", quoteTruncated(n.Value))
		}
		out.SetBool(b)
	case reflect.Float64:
		f, ok := parseNonNegativeNumber(n)
		if !ok {
			return valueErrorf("write a number, 0 or more", "%s is not a valid number", quoteTruncated(n.Value))
		}
		out.SetFloat(f)
	case reflect.Uint64:
		u, valueErr := parseUint(n.Value)
		if f, ok := parseNonNegativeNumber(n); ok && n.ShortTag() != "!!str" && n.Decode(&u) == nil {
			valueErr = nil
			if f != math.Trunc(f) {
				d.addWarningf(location, "write a whole number; 0 means unlimited", "%s is read as %d", quoteTruncated(n.Value), u)
			}
		}
		out.SetUint(u)
		return valueErr
	default:
		out.SetString(n.Value)
	}
	return nil
}

// parseNonNegativeNumber parses a finite, non-negative number, which may be quoted.
func parseNonNegativeNumber(n *yaml.Node) (float64, bool) {
	var f float64
	err := n.Decode(&f)
	if n.ShortTag() == "!!str" {
		f, err = strconv.ParseFloat(n.Value, 64)
	}
	return f, err == nil && f >= 0 && !math.IsInf(f, 0)
}
