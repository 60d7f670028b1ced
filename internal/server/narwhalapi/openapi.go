package narwhalapi

import (
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"time"

	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

type openAPIDocument = spec3.OpenAPI

// Error is the body of an error response. Its name and tags define the OpenAPI schema of
// httpserver.ErrorBody.
type Error struct {
	Status      int    `json:"status_code"`
	Message     string `json:"message"`
	Description string `json:"description" doc:"The same as message."`
}

var pathParameterPattern = regexp.MustCompile(`\{(\w+)\}`)

// buildOpenAPIDocument derives the OpenAPI description from the routes and their types.
func buildOpenAPIDocument(routes []route) *openAPIDocument {
	registry, paths := schemaRegistry{}, map[string]*spec3.Path{}
	for _, r := range routes {
		operation := &spec3.Operation{Summary: r.summary, Responses: &spec3.Responses{
			StatusCodeResponses: map[int]*spec3.Response{http.StatusOK: registry.buildResponse("The answer.", r.responseType)},
			Default:             registry.buildResponse("A refusal. After 429 or 503, try again.", reflect.TypeFor[Error]()),
		}}
		addParameter := func(p spec3.ParameterProps) {
			p.Schema = spec.StringProperty()
			if p.Name == "limit" {
				p.Schema = spec.Int32Property().WithMinimum(1, false).WithMaximum(maxPageSize, false)
			}
			operation.Parameters = append(operation.Parameters, &spec3.Parameter{ParameterProps: p})
		}
		for _, match := range pathParameterPattern.FindAllStringSubmatch(r.path, -1) {
			addParameter(spec3.ParameterProps{Name: match[1], In: "path", Required: true})
		}
		for _, p := range r.parameters {
			addParameter(spec3.ParameterProps{Name: p.name, In: "query", Description: p.description, Required: p.name == "id"})
		}
		methods := spec3.PathProps{Get: operation}
		if r.method == http.MethodPost {
			operation.RequestBody = &spec3.RequestBody{Required: true, Content: newMediaTypeMap("application/yaml", spec.StringProperty())}
			methods = spec3.PathProps{Post: operation}
		}
		paths[apiv1.PathPrefix+r.path] = &spec3.Path{PathProps: methods}
	}
	return &openAPIDocument{
		Version: "3.0.3", Info: &spec.Info{Title: "Narwhal", Version: "v1"},
		Paths: &spec3.Paths{Paths: paths}, Components: &spec3.Components{Schemas: registry},
	}
}

func newMediaTypeMap(mediaType string, schema *spec.Schema) map[string]*spec3.MediaType {
	return map[string]*spec3.MediaType{mediaType: {Schema: schema}}
}

// schemaRegistry holds the schemas of the struct types visited so far, by name.
type schemaRegistry map[string]*spec.Schema

func (s schemaRegistry) buildResponse(description string, t reflect.Type) *spec3.Response {
	return &spec3.Response{Description: description, Content: newMediaTypeMap("application/json", s.buildSchema(t))}
}

func (s schemaRegistry) buildSchema(t reflect.Type) *spec.Schema {
	switch t {
	case reflect.TypeFor[time.Time]():
		return spec.DateTimeProperty()
	case reflect.TypeFor[resource.List]():
		return spec.MapProperty(spec.Int64Property()).WithTitle("Amounts by resource: vcore in thousandths of a core, memory in bytes")
	}
	switch t.Kind() {
	case reflect.Pointer:
		return s.buildSchema(t.Elem())
	case reflect.Slice:
		return spec.ArrayProperty(s.buildSchema(t.Elem()))
	case reflect.Map:
		return spec.MapProperty(s.buildSchema(t.Elem()))
	case reflect.String:
		return spec.StringProperty()
	case reflect.Float64:
		return spec.Float64Property()
	case reflect.Bool:
		return spec.BoolProperty()
	case reflect.Struct:
		return s.buildObjectSchema(t)
	}
	return spec.Int64Property()
}

func (s schemaRegistry) buildObjectSchema(t reflect.Type) *spec.Schema {
	name := t.Name()
	if items, ok := t.FieldByName("Items"); ok && strings.HasPrefix(name, "Page[") {
		name = items.Type.Elem().Name() + "Page"
	}
	if s[name] == nil {
		object := new(spec.Schema).Typed("object", "")
		s[name] = object
		for _, field := range reflect.VisibleFields(t) {
			if field.Anonymous {
				continue
			}
			key, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			property := s.buildSchema(field.Type)
			if doc := field.Tag.Get("doc"); doc != "" {
				if property.Ref.String() != "" { // OpenAPI 3.0 ignores the sibling keys of $ref
					property = spec.ComposedSchema(*property)
				}
				property.Description = doc
			}
			object.SetProperty(key, *property)
			if options == "" {
				object.AddRequired(key)
			}
		}
	}
	return spec.RefSchema("#/components/schemas/" + name)
}
