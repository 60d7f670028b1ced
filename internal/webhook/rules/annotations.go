package rules

import (
	"context"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/kube/annotationlint"
)

// MutateObjectWithWarnings calls MutateObject, and adds a warning for each ineffective annotation that the request
// introduces. It skips objects that have an owner, because the warning was returned when the owner
// was written.
func (r *Rules) MutateObjectWithWarnings(ctx context.Context, request *Request) Result {
	result := r.MutateObject(ctx, request)
	if !request.isCreateOrUpdate() || result.Denial != nil || len(request.Object.metadata().OwnerReferences) > 0 {
		return result
	}
	if warnings := request.lintAnnotations(request.Object); len(warnings) > 0 {
		oldWarnings := request.lintAnnotations(request.OldObject)
		isPreexisting := func(warning string) bool { return slices.Contains(oldWarnings, warning) }
		result.Warnings = append(result.Warnings, slices.DeleteFunc(warnings, isPreexisting)...)
	}
	return result
}

func (r *Request) lintAnnotations(o *object) []string {
	toLintMetadata := func(o *object) annotationlint.Metadata {
		return annotationlint.Metadata{Labels: o.metadata().Labels, Annotations: o.metadata().Annotations}
	}
	if r.kind() == podKind {
		return annotationlint.LintPod(toLintMetadata(o))
	}
	if !workloadKinds[r.kind()] {
		return nil
	}
	_, template := admissionContext{Request: r}.findPodTemplate(o)
	pod, name := toLintMetadata(template), "the "+r.Kind.Kind
	return slices.Concat(
		annotationlint.LintPod(pod), annotationlint.LintOwner(name, toLintMetadata(o), pod),
		annotationlint.LintOwner(name, toLintMetadata(o.spec().JobTemplate), pod),
	)
}
