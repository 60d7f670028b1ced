package config

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

// maxWorkloadKinds limits the number of kinds, and therefore of rules in the webhook
// configuration.
const maxWorkloadKinds = 100

// CustomResourceList is a list of custom resources without duplicates.
type CustomResourceList []schema.GroupResource

// Expressions returns the compiled regular expressions of the valid entries.
func (p Patterns) Expressions() []*regexp.Regexp { return p.compiledRegexps }

// newKindsSetter returns a setter for a comma-separated list of custom resources. If some entries
// are invalid, the setter returns the first error and keeps the valid ones.
func newKindsSetter(field *CustomResourceList) func(*string) *valueError {
	return func(text *string) (firstErr *valueError) {
		*field = nil
		if text == nil {
			return nil
		}
		for entry := range strings.SplitSeq(*text, ",") {
			entry = strings.TrimSpace(entry)
			switch kind := schema.ParseGroupResource(entry); {
			case entry == "" || slices.Contains(*field, kind):
			case !strings.Contains(kind.Group, ".") || len(validation.IsDNS1123Subdomain(entry)) > 0:
				if firstErr == nil {
					firstErr = valueErrorf("write it as kubectl get crds does, such as rayjobs.ray.io, and separate entries with commas",
						"%s does not name a custom resource", quoteTruncated(entry))
				}
			case len(*field) == maxWorkloadKinds:
				return valueErrorf("list only the kinds that lead to pods", "there are more than %d kinds", maxWorkloadKinds)
			default:
				*field = append(*field, kind)
			}
		}
		return firstErr
	}
}
