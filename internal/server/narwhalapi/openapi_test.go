package narwhalapi

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
)

// resolveSchema inlines references, which the validator does not follow, and disallows additional
// properties, so that an undocumented field is an error.
func resolveSchema(d *openAPIDocument, s spec.Schema) *spec.Schema {
	if len(s.AllOf) == 1 {
		s = s.AllOf[0]
	}
	if ref := s.Ref.String(); ref != "" {
		s = *d.Components.Schemas[path.Base(ref)]
	}
	switch {
	case s.Items != nil:
		s.Items = &spec.SchemaOrArray{Schema: resolveSchema(d, *s.Items.Schema)}
	case s.AdditionalProperties != nil:
		s.AdditionalProperties = &spec.SchemaOrBool{Allows: true, Schema: resolveSchema(d, *s.AdditionalProperties.Schema)}
	case s.Properties != nil:
		s.Properties, s.AdditionalProperties = maps.Clone(s.Properties), &spec.SchemaOrBool{}
		for name, property := range s.Properties {
			s.Properties[name] = *resolveSchema(d, property)
		}
	}
	return &s
}

// The test discovers the routes from the OpenAPI document only, as a generated client does.
func TestHandlersConformToOpenAPIDocument(t *testing.T) {
	f := newFixture(t)
	f.addUnadmittedPods()
	d := f.getJSON[*openAPIDocument]("openapi.json")
	if actual, expected := len(d.Paths.Paths), len((&server{}).listRoutes()); actual != expected {
		t.Errorf("%d paths are described, expected %d", actual, expected)
	}
	pathReplacer := strings.NewReplacer(apiv1.PathPrefix, "", "{namespace}/pods/{name}", "survey/pods/pod-5", "{name}", "node-0")
	// Each of these values changes the response of any route that reads the parameter.
	testParams := url.Values{
		"limit": {"1"}, "continue": {"?"}, "search": {"absent"}, "queue": {"root.lab.etl"}, "state": {"?"},
		"user": {"mira"}, "group": {"optics"}, "cause": {"QueueLimit"}, "id": {"absent"},
		"record": {"absent"}, "hurry": {"?"}, "estimate": {"?"},
		"from": {"?"}, "to": {"?"}, "by": {"user"},
	}
	for template, item := range d.Paths.Paths {
		method, operation, described := http.MethodGet, item.Get, []string{}
		if item.Post != nil {
			method, operation = http.MethodPost, item.Post
		}
		sendRequest := func(query url.Values) (status int, text string) {
			response := f.sendRequest(method, pathReplacer.Replace(template)+"?"+query.Encode(), nil)
			documented := operation.Responses.StatusCodeResponses[response.Code]
			if documented == nil {
				documented = operation.Responses.Default
			}
			var body any
			err := json.Unmarshal(response.Body.Bytes(), &body)
			if err == nil {
				err = validate.AgainstSchema(resolveSchema(d, *documented.Content["application/json"].Schema), body, strfmt.Default)
			}
			if err != nil {
				t.Errorf("%s?%s: %v", template, query.Encode(), err)
			}
			return response.Code, response.Body.String()
		}
		required := url.Values{}
		for _, p := range operation.Parameters {
			if p.In == "query" {
				described = append(described, p.Name)
			}
			if p.In == "query" && p.Required {
				required.Set(p.Name, "app/0")
			}
		}
		status, baseline := sendRequest(required)
		if status != http.StatusOK {
			t.Errorf("%s: %d %s", template, status, baseline)
		}
		var read []string
		for name, value := range testParams {
			query := maps.Clone(required)
			query[name] = value
			if _, text := sendRequest(query); text != baseline {
				read = append(read, name)
			}
		}
		slices.Sort(read)
		slices.Sort(described)
		if !slices.Equal(read, described) {
			t.Errorf("%s reads the parameters %v, but describes %v", template, read, described)
		}
	}
}
