package annotationlint

import (
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
)

// lintGangAnnotations validates the values of the gang annotations with the scheduler's own
// gangspec.Reader.
func lintGangAnnotations(annotations map[string]string) (warnings []string) {
	if annotations[wellknown.MinMembersAnnotation] == "" && annotations[wellknown.TaskGroupsAnnotation] == "" {
		hasGangOptions := annotations[wellknown.RequiredTopologyAnnotation] != "" || annotations[wellknown.PreferredTopologyAnnotation] != "" ||
			annotations[wellknown.DisruptionModeAnnotation] != "" || annotations[wellknown.GangParametersAnnotation] != ""
		if !hasGangOptions {
			return nil
		}
		// A PodGroup may declare the gang. Add a declaration, without which the reader does not
		// validate the options.
		annotations = maps.Clone(annotations)
		annotations[wellknown.MinMembersAnnotation] = "1"
	}
	reader := gangspec.NewReader()
	g, _ := reader.ReadAnnotations(&corev1.Pod{Annotations: annotations})
	if g != nil && g.InvalidReason != "" {
		warnings = append(warnings, "the gang is invalid: "+g.InvalidReason)
	}
	for _, ignored := range reader.ListIgnoredAnnotations(annotations) {
		warnings = append(warnings, "Narwhal ignores "+ignored)
	}
	return warnings
}
