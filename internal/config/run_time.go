package config

import (
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

func setMaxRunTime(p *policy.Properties, text string) *valueError {
	valueErr := setPositiveDuration(&p.MaxRunTime, text)
	p.MaxRunTime = min(p.MaxRunTime, wellknown.RunTimeUpperBound)
	return valueErr
}

func setBackfillMode(p *policy.Properties, text string) *valueError {
	p.IsBackfillDisabled = strings.EqualFold(text, "disabled")
	p.BackfillsOnLimitsOnly = strings.EqualFold(text, "limits")
	return checkEnumValue(strings.ToLower(text), "enabled", "limits", "disabled")
}
