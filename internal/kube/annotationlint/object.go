package annotationlint

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// LintObject returns the warnings for a pod, or for a workload of any kind that has pod templates.
func LintObject(object *unstructured.Unstructured) (warnings []string) {
	var pods, owners []Metadata
	visitTemplates(object.Object, func(meta Metadata, isPod bool) {
		if isPod {
			pods = append(pods, meta)
		} else {
			owners = append(owners, meta)
		}
	})
	for _, pod := range pods {
		warnings = append(warnings, LintPod(pod)...)
	}
	for i := 0; i < len(owners) && len(pods) > 0; i++ {
		warnings = append(warnings, LintOwner("the "+object.GetKind(), owners[i], pods...)...)
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}

// visitTemplates calls visit for an object and its nested templates, such as a CronJob's Job
// template and that Job's pod template.
func visitTemplates(value any, visit func(meta Metadata, isPod bool)) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			visitTemplates(item, visit)
		}
	case map[string]any:
		spec, _ := value["spec"].(map[string]any)
		isPod, part := spec["containers"] != nil, unstructured.Unstructured{Object: value}
		if isPod || value["metadata"] != nil {
			visit(Metadata{part.GetLabels(), part.GetAnnotations()}, isPod)
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if !isPod && key != "metadata" && key != "status" {
				visitTemplates(value[key], visit)
			}
		}
	}
}
