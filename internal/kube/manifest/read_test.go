package manifest

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestReadAcceptsAllEncodingsAndFormats(t *testing.T) {
	const (
		clean = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    one\n    two\n" +
			"---\napiVersion: v1\nkind: Pod\nmetadata: {name: b}\n"
		a = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"text": "one\ntwo\n"}}`
		b = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b"}}`
	)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	const expected = "map[apiVersion:v1 data:map[text:one\ntwo\n] kind:ConfigMap metadata:map[name:a]]" +
		"map[apiVersion:v1 kind:Pod metadata:map[name:b]]"
	for name, text := range map[string]string{
		"clean":           clean,
		"CRLF and BOM":    "\ufeff---\r\n" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":          utf16,
		"empty documents": "# header\n---\n--- # first\n" + clean + "---\n# the end\n",
		"JSON stream":     "\ufeff" + a + "\n" + b,
		"flow style":      a + "\n---\n" + b,
		"JSON List":       `{"apiVersion": "v1", "kind": "List", "items": [` + a + ",\n\t" + b + "]}",
		"YAML List":       "apiVersion: v1\nkind: List\nitems:\n- " + a + "\n- " + b,
	} {
		objects, err := ReadObjects("file", strings.NewReader(text))
		actual := ""
		for _, object := range objects {
			actual += fmt.Sprint(object.Object)
		}
		if actual != expected {
			t.Errorf("%s: got %q, %v", name, actual, err)
		}
	}
}

func TestMalformedManifestErrorReportsLocation(t *testing.T) {
	const validDocument = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n---\n"
	for text, expected := range map[string]string{
		"kind: Pod\n\tname: a":                 "line 2",
		"partitions: [{name: default}]":        "not a Kubernetes object",
		"just words":                           "not a Kubernetes object",
		"kind: Pod\nmetadata: {name: b}":       `"b" needs both apiVersion and kind`,
		"apiVersion: v1\nkind: Pod":            "the Pod needs metadata.name",
		"apiVersion: v1\nkind: List\nitems: 3": "not a Kubernetes object",
	} {
		_, err := ReadObjects("jobs.yaml", strings.NewReader(validDocument+text))
		if err == nil || !strings.HasPrefix(err.Error(), "jobs.yaml: document 2: ") || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, expected %s", text, err, expected)
		}
	}
}
