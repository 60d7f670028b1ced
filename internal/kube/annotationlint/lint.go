// Package annotationlint warns about Narwhal pod annotations that have no effect, because they are
// misspelled, malformed, written as labels, or set on a workload instead of its pod template.
// Start reading at LintObject.
package annotationlint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

const narwhalPrefix = "scheduling.narwhal/"

var (
	userAnnotations = []string{
		wellknown.MaxRunTimeAnnotation, wellknown.MinMembersAnnotation, wellknown.RequiredTopologyAnnotation, wellknown.PreferredTopologyAnnotation,
		wellknown.DisruptionModeAnnotation, wellknown.Restartable,
	}
	// Narwhal writes these itself, so they are never suggested.
	internalAnnotations = []string{
		wellknown.BindingAnnotation, wellknown.OriginatorUIDAnnotation, wellknown.BackfillTimeLimitAnnotation, wellknown.ExpiredAnnotation,
		wellknown.PlaceholderTemplatePod, wellknown.PlaceholderExternalGroup, wellknown.PlaceholderSubgroup,
	}
)

// Metadata is the labels and annotations of an object.
type Metadata struct{ Labels, Annotations map[string]string }

// LintPod returns the warnings for a pod or pod template.
func LintPod(pod Metadata) (warnings []string) {
	for _, key := range listNarwhalKeys(pod.Annotations) {
		if suggestion := suggestAnnotation(key); suggestion == "" {
			warnings = append(warnings, fmt.Sprintf(
				"annotation %s has no effect; Narwhal reads %s", key, strings.Join(userAnnotations, ", "),
			))
		} else if suggestion != key {
			warnings = append(warnings, fmt.Sprintf("annotation %s has no effect; did you mean %s?", key, suggestion))
		}
	}
	if text := pod.Annotations[wellknown.Restartable]; text != "" {
		if _, err := wellknown.ParseRestartable(text); err != nil {
			warnings = append(warnings, fmt.Sprintf("annotation %s: %v, so the pod is not restartable", wellknown.Restartable, err))
		}
	}
	for _, key := range listNarwhalKeys(pod.Labels) {
		if suggestion := suggestAnnotation(key); suggestion != "" && pod.Annotations[suggestion] == "" {
			warnings = append(warnings, fmt.Sprintf("label %s has no effect; write it as annotation %s", key, suggestion))
		}
	}
	return slices.Concat(
		warnings,
		lintMisspelledKeys("annotation", pod.Annotations, yunikornAnnotations),
		lintMisspelledKeys("label", pod.Labels, yunikornLabels),
		lintGangAnnotations(pod.Annotations),
	)
}

// LintOwner returns the warnings for a workload that creates pods. name describes it, as in "Job
// train". An annotation that one of pods also has causes no warning.
func LintOwner(name string, owner Metadata, pods ...Metadata) (warnings []string) {
	for _, key := range slices.Concat(listNarwhalKeys(owner.Annotations), listNarwhalKeys(owner.Labels)) {
		suggestion := suggestAnnotation(key)
		if suggestion != "" && !slices.ContainsFunc(pods, func(pod Metadata) bool { return pod.Annotations[suggestion] != "" }) {
			warnings = append(warnings, fmt.Sprintf(
				"%s has no effect on %s; put %s among the annotations of its pod template", key, name, suggestion,
			))
		}
	}
	return slices.Compact(warnings)
}

// listNarwhalKeys returns the sorted keys of entries that appear to be intended for Narwhal.
func listNarwhalKeys(entries map[string]string) (keys []string) {
	for key := range entries {
		domain, _, _ := strings.Cut(key, "/")
		isSimilar := strings.Contains(domain, "narwhal") || strings.Contains(domain, "narwal") || strings.HasPrefix(domain, "yunikorn.")
		if !isSimilar || slices.Contains(internalAnnotations, key) {
			continue
		}
		if strings.HasPrefix(key, narwhalPrefix) || suggestAnnotation(key) != "" {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// suggestAnnotation returns the user annotation whose name is most similar to that of key, or ""
// if none is similar.
func suggestAnnotation(key string) string {
	return findClosestKey(key[strings.IndexByte(key, '/')+1:], narwhalPrefix, userAnnotations)
}

// findClosestKey returns the element of keys that is most similar to name, or "". It compares
// without the common prefix, whose length would make every name appear similar.
func findClosestKey(name, prefix string, keys []string) string {
	known := make([]string, len(keys))
	for i, key := range keys {
		known[i] = strings.TrimPrefix(key, prefix)
	}
	if name, ok := config.FindClosestMatch(name, known); ok {
		return prefix + name
	}
	return ""
}
