// Package manifest reads Kubernetes manifests and applies them, much as
// kubectl does.
package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Object is one object of a manifest.
type Object struct {
	*unstructured.Unstructured
	// FileName is the manifest's name in error messages.
	FileName string
}

// String returns the file name and the object's kind, namespace and name.
func (o Object) String() string {
	return fmt.Sprintf("%s: %s %s", o.FileName, o.GetKind(), path.Join(o.GetNamespace(), cmp.Or(o.GetName(), o.GetGenerateName())))
}

// ReadObjects returns the objects of a YAML or JSON stream, with Lists unpacked.
func ReadObjects(file string, content io.Reader) ([]Object, error) {
	const sniffedBytes = 4096
	decoder := yaml.NewYAMLOrJSONDecoder(transform.NewReader(content, unicode.BOMOverride(transform.Nop)), sniffedBytes)
	var objects []Object
	for number := 1; ; number++ {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil {
			err = visitObjects(document, func(object *unstructured.Unstructured) {
				objects = append(objects, Object{object, file})
			})
		}
		if err != nil {
			return nil, fmt.Errorf("%s: document %d: %w", file, number, err)
		}
	}
}

func visitObjects(document json.RawMessage, onObject func(*unstructured.Unstructured)) error {
	if len(document) == 0 || string(document) == "null" {
		return nil // the document contains only comments
	}
	decoded, err := runtime.Decode(unstructured.UnstructuredJSONScheme, document)
	if err != nil {
		return errors.New("not a Kubernetes object: it needs apiVersion, kind and metadata")
	}
	visit := func(item runtime.Object) error {
		object := item.(*unstructured.Unstructured)
		switch {
		case object.GetAPIVersion() == "" || object.GetKind() == "":
			return fmt.Errorf("%q needs both apiVersion and kind", object.GetName())
		case object.GetName() == "" && object.GetGenerateName() == "" && object.GetKind() != "Kustomization":
			return fmt.Errorf("the %s needs metadata.name, as a string", object.GetKind())
		}
		onObject(object)
		return nil
	}
	if list, ok := decoded.(*unstructured.UnstructuredList); ok {
		return list.EachListItem(visit)
	}
	return visit(decoded)
}
