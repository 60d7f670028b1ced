package config

import (
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

// parseGangSources parses a comma- or space-separated list of gang sources, which may be empty.
func parseGangSources(text string) (sources []wellknown.GangSource, _ *valueError) {
	var knownSources []string
	for _, source := range wellknown.ListGangSources() {
		knownSources = append(knownSources, string(source))
	}
	for word := range strings.FieldsSeq(strings.ToLower(strings.ReplaceAll(text, ",", " "))) {
		if valueErr := checkEnumValue(word, knownSources...); valueErr != nil {
			return nil, valueErr
		}
		sources = append(sources, wellknown.GangSource(word))
	}
	return sources, nil
}
