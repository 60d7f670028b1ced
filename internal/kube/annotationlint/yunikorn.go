package annotationlint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

const yunikornDomain = "yunikorn.apache.org"

// The pod labels and annotations in yunikornDomain.
var (
	yunikornLabels      = []string{wellknown.QueueKey, wellknown.AppIDKey, wellknown.LegacyUserLabel}
	yunikornAnnotations = []string{
		wellknown.QueueKey, wellknown.AppIDKey, wellknown.UserInfoAnnotation, wellknown.AllowPreemptionAnnotation, wellknown.TaskGroupsAnnotation,
		wellknown.TaskGroupNameAnnotation, wellknown.GangParametersAnnotation,
	}
)

// lintMisspelledKeys warns about the keys of entries that are similar to a key in known. It
// ignores other keys, because other tools also use YuniKorn's domain.
func lintMisspelledKeys(kind string, entries map[string]string, known []string) (warnings []string) {
	for key := range entries {
		domain, name, qualified := strings.Cut(key, "/")
		if !qualified || slices.Contains(known, key) {
			continue
		}
		_, isSimilar := config.FindClosestMatch(domain, []string{yunikornDomain})
		if !isSimilar && !strings.HasPrefix(domain, "yunikorn.") {
			continue
		}
		if suggestion := findClosestKey(name, yunikornDomain+"/", known); suggestion != "" {
			warnings = append(warnings, fmt.Sprintf("%s %s has no effect; did you mean %s?", kind, key, suggestion))
		}
	}
	slices.Sort(warnings)
	return warnings
}
