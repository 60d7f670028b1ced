package config

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// propertySetters has a parser for each key in policy.ListPropertyKeys. An invalid value results in
// the default. Package policy defines how each property is inherited.
var propertySetters = map[string]func(p *policy.Properties, text string) *valueError{
	policy.SortPolicyProperty: func(p *policy.Properties, text string) *valueError {
		if text == "stateaware" {
			return valueErrorf("write fifo", "stateaware is retired")
		}
		p.SortsAppsByFairShare, p.SortsByUserShare = text == "fair", text == "users"
		return checkEnumValue(text, "fifo", "fair", "users")
	},
	policy.PoolLabelProperty: setPoolLabel,
	policy.WeightProperty:    setWeight,
	policy.UsageHalfLifeProperty: func(p *policy.Properties, text string) *valueError {
		return setPositiveDuration(&p.UsageHalfLife, text)
	},
	policy.PreemptionWithinProperty: func(p *policy.Properties, text string) *valueError {
		p.PreemptsWithinQueue = strings.EqualFold(text, "priority")
		return checkEnumValue(strings.ToLower(text), "never", "priority")
	},
	policy.PreemptionReclaimProperty: func(p *policy.Properties, text string) *valueError {
		p.ReclaimsFromAnyPriority = strings.EqualFold(text, "any")
		return checkEnumValue(strings.ToLower(text), "default", "any")
	},
	policy.MinRunTimeProperty: setMinRunTime,
	policy.MaxGracePeriodProperty: func(p *policy.Properties, text string) *valueError {
		return setPositiveDuration(&p.MaxGracePeriod, text)
	},
	policy.MaxPriorityProperty: func(p *policy.Properties, text string) *valueError {
		limit, valueErr := parseIntInRange(text, math.MinInt32, math.MaxInt32)
		if valueErr == nil {
			p.MaxPriority = new(int32(limit))
		}
		return valueErr
	},
	policy.SortPriorityProperty: func(p *policy.Properties, text string) *valueError {
		p.IgnoresPriority = strings.EqualFold(text, "disabled")
		return checkEnumValue(strings.ToLower(text), "enabled", "disabled")
	},
	policy.PriorityPolicyProperty: func(p *policy.Properties, text string) *valueError {
		p.HasPriorityFence = strings.EqualFold(text, "fence")
		return checkEnumValue(strings.ToLower(text), "default", "fence")
	},
	policy.PriorityOffsetProperty: func(p *policy.Properties, text string) *valueError {
		offset, valueErr := parseIntInRange(text, math.MinInt32, math.MaxInt32)
		p.PriorityOffset = int32(offset)
		return valueErr
	},
	policy.PreemptionPolicyProperty: func(p *policy.Properties, text string) *valueError {
		p.HasPreemptionFence, p.IsPreemptionDisabled = strings.EqualFold(text, "fence"), strings.EqualFold(text, "disabled")
		return checkEnumValue(strings.ToLower(text), "default", "fence", "disabled")
	},
	policy.GangStyleProperty: func(p *policy.Properties, text string) *valueError {
		p.GangStyle = map[string]policy.GangStyle{
			"soft": policy.GangStyleSoft,
			"hard": policy.GangStyleHard,
			"wait": policy.GangStyleWait,
		}[strings.ToLower(text)]
		return checkEnumValue(strings.ToLower(text), "soft", "hard", "wait")
	},
	policy.GangTimeoutProperty: func(p *policy.Properties, text string) *valueError {
		return setPositiveDuration(&p.GangTimeout, text)
	},
	policy.MaxRunTimeProperty: setMaxRunTime,
	policy.BackfillProperty:   setBackfillMode,
	policy.RestartableProperty: func(p *policy.Properties, text string) *valueError {
		p.Restartable = strings.EqualFold(text, "true")
		return checkEnumValue(strings.ToLower(text), "true", "false")
	},
	policy.PreemptionDelayProperty: func(p *policy.Properties, text string) *valueError {
		return setPositiveDuration(&p.PreemptionDelay, text)
	},
	policy.QuotaPreemptionDelayProperty: func(p *policy.Properties, text string) *valueError {
		return setPositiveDuration(&p.QuotaPreemptionDelay, text)
	},
	policy.BackoffThresholdProperty: func(p *policy.Properties, text string) (valueErr *valueError) {
		p.BackoffThreshold, valueErr = parseUint(text)
		return valueErr
	},
	policy.BackoffDelayProperty: func(p *policy.Properties, text string) *valueError {
		return setPositiveDuration(&p.BackoffDelay, text)
	},
}

var propertyNames = policy.ListPropertyKeys()

func checkEnumValue(text string, allowedValues ...string) *valueError {
	if slices.Contains(allowedValues, text) {
		return nil
	}
	return valueErrorf(suggestChoice(text, allowedValues...), "unknown value %s", quoteTruncated(text))
}

func setPositiveDuration(field *time.Duration, text string) *valueError {
	d, valueErr := parseDuration(text)
	if valueErr == nil && d <= 0 {
		valueErr = valueErrorf("write a duration above zero, or remove the property", "%s is not positive", quoteTruncated(text))
	}
	if valueErr == nil {
		*field = d
	}
	return valueErr
}

// buildProperties parses a queue's own properties, which override the inherited ones.
func (b *policyBuilder) buildProperties(
	ownProperties map[string]string, location *fieldLocation, inherited map[string]string,
) policy.Properties {
	p := policy.DefaultProperties()
	p.RawValues = inherited
	if len(ownProperties) > 0 {
		p.RawValues = make(map[string]string, len(inherited)+len(ownProperties))
		maps.Copy(p.RawValues, inherited)
		maps.Copy(p.RawValues, ownProperties)
	}
	for name, setProperty := range propertySetters {
		if _, overridden := ownProperties[name]; !overridden && inherited[name] != "" {
			setProperty(&p, inherited[name]) // any error was reported on the ancestor that sets it
		}
	}
	for _, entry := range location.children {
		setProperty, isKnown := propertySetters[entry.name]
		if !isKnown {
			fix := "remove it, unless another tool reads it"
			if suggestion, ok := FindClosestMatch(entry.name, propertyNames); ok {
				fix = formatSuggestion(suggestion)
			}
			b.addWarningf(entry, fix, "unknown property %s has no effect", quoteTruncated(entry.name))
			continue
		}
		if valueErr := setProperty(&p, ownProperties[entry.name]); valueErr != nil {
			b.addWarningf(entry, valueErr.fix, "%s, so the default applies", valueErr.message)
		}
	}
	return p
}
