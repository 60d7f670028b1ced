package policy

import (
	"maps"
	"slices"
	"strings"
)

// The keys of the queue properties.
const (
	SortPolicyProperty           = "application.sort.policy"
	SortPriorityProperty         = "application.sort.priority"
	BackoffThresholdProperty     = "application.unschedasks.backoff"
	BackoffDelayProperty         = "application.unschedasks.backoff.delay"
	BackfillProperty             = "backfill"
	GangStyleProperty            = "gang.style"
	GangTimeoutProperty          = "gang.timeout"
	PoolLabelProperty            = "pool.label"
	PreemptionDelayProperty      = "preemption.delay"
	MaxGracePeriodProperty       = "preemption.maxgraceperiod"
	MinRunTimeProperty           = "preemption.minruntime"
	PreemptionPolicyProperty     = "preemption.policy"
	PreemptionReclaimProperty    = "preemption.reclaim"
	PreemptionWithinProperty     = "preemption.within"
	MaxPriorityProperty          = "priority.max"
	PriorityOffsetProperty       = "priority.offset"
	PriorityPolicyProperty       = "priority.policy"
	QuotaPreemptionDelayProperty = "quota.preemption.delay"
	RestartableProperty          = "restartable"
	MaxRunTimeProperty           = "runtime.max"
	UsageHalfLifeProperty        = "usage.halflife"
	WeightProperty               = "weight"
)

// propertyDefinition specifies how the children of a queue inherit one property. By default,
// configured children inherit the text unchanged and dynamic children do not inherit it.
type propertyDefinition struct {
	propertyName string

	// isLocal is true if no child inherits the property.
	isLocal bool
	// resetValue, if not empty, is what configured children inherit in place of the parent's
	// value, unless that value equals preservedValue ignoring case.
	resetValue, preservedValue string

	// copyToDynamicQueue, if not nil, copies the parsed value to a dynamic child.
	copyToDynamicQueue func(child, parent *Properties)
	// omitsRawValueInDynamicQueue is true if a dynamic child does not get the parent's entry in Properties.RawValues.
	omitsRawValueInDynamicQueue bool
}

// propertyDefinitions lists every known property. Package config has a parser for each.
var propertyDefinitions = []propertyDefinition{
	// YuniKorn's dynamic queues inherit nothing, so only Narwhal's own properties are copied to
	// them: a limit that is set on root must also apply in a queue that a placement rule creates.
	{propertyName: MaxRunTimeProperty, copyToDynamicQueue: func(c, p *Properties) { c.MaxRunTime = p.MaxRunTime }},
	{propertyName: BackfillProperty, copyToDynamicQueue: func(c, p *Properties) {
		c.IsBackfillDisabled, c.BackfillsOnLimitsOnly = p.IsBackfillDisabled, p.BackfillsOnLimitsOnly
	}},
	{propertyName: RestartableProperty, copyToDynamicQueue: func(c, p *Properties) { c.Restartable = p.Restartable }},
	{propertyName: GangStyleProperty, copyToDynamicQueue: func(c, p *Properties) { c.GangStyle = p.GangStyle }},
	{propertyName: GangTimeoutProperty, copyToDynamicQueue: func(c, p *Properties) { c.GangTimeout = p.GangTimeout }},
	{propertyName: UsageHalfLifeProperty, copyToDynamicQueue: func(c, p *Properties) { c.UsageHalfLife = p.UsageHalfLife }},
	{propertyName: PreemptionWithinProperty, copyToDynamicQueue: func(c, p *Properties) { c.PreemptsWithinQueue = p.PreemptsWithinQueue }},
	{propertyName: PreemptionReclaimProperty, copyToDynamicQueue: func(c, p *Properties) { c.ReclaimsFromAnyPriority = p.ReclaimsFromAnyPriority }},
	{propertyName: MinRunTimeProperty, copyToDynamicQueue: func(c, p *Properties) { c.MinRunTime = p.MinRunTime }},
	{propertyName: MaxGracePeriodProperty, copyToDynamicQueue: func(c, p *Properties) { c.MaxGracePeriod = p.MaxGracePeriod }},
	{propertyName: MaxPriorityProperty, copyToDynamicQueue: func(c, p *Properties) { c.MaxPriority = p.MaxPriority }},
	// Of the sort policies, only "users" is Narwhal's own.
	{propertyName: SortPolicyProperty, omitsRawValueInDynamicQueue: true, copyToDynamicQueue: func(c, p *Properties) { c.SortsByUserShare = p.SortsByUserShare }},

	{propertyName: SortPriorityProperty},
	{propertyName: BackoffThresholdProperty},
	{propertyName: BackoffDelayProperty},
	{propertyName: PreemptionDelayProperty},
	{propertyName: QuotaPreemptionDelayProperty},

	// A fence or an offset is relative to the queue's siblings, so it is reset in the children.
	{propertyName: PriorityPolicyProperty, resetValue: "default"},
	{propertyName: PriorityOffsetProperty, resetValue: "0"},
	{propertyName: PreemptionPolicyProperty, resetValue: "default", preservedValue: "disabled"},

	{propertyName: WeightProperty, isLocal: true},
	{propertyName: PoolLabelProperty, isLocal: true},
}

// ListPropertyKeys returns the keys of all known properties in alphabetical order.
func ListPropertyKeys() []string {
	keys := make([]string, len(propertyDefinitions))
	for i, definition := range propertyDefinitions {
		keys[i] = definition.propertyName
	}
	slices.Sort(keys)
	return keys
}

// InheritableRawValues returns the entries of p.RawValues that a configured child queue inherits, including
// those with unknown keys.
func (p Properties) InheritableRawValues() map[string]string {
	inheritable := maps.Clone(p.RawValues)
	for _, definition := range propertyDefinitions {
		text, isSet := inheritable[definition.propertyName]
		isPreserved := definition.preservedValue != "" && strings.EqualFold(text, definition.preservedValue)
		switch {
		case definition.isLocal:
			delete(inheritable, definition.propertyName)
		case isSet && definition.resetValue != "" && !isPreserved:
			inheritable[definition.propertyName] = definition.resetValue
		}
	}
	return inheritable
}

// InheritFromParent returns the effective properties of a dynamic queue. The receiver holds the queue's
// own properties, which come from a child template and take precedence over those of parent.
// Values that the receiver inherited earlier are replaced.
func (p Properties) InheritFromParent(parent Properties) Properties {
	p.RawValues, p.InheritedKeys = p.OwnRawValues(), nil
	for _, definition := range propertyDefinitions {
		if definition.copyToDynamicQueue == nil || p.RawValues[definition.propertyName] != "" {
			continue
		}
		definition.copyToDynamicQueue(&p, &parent)
		text := parent.RawValues[definition.propertyName]
		if text == "" || definition.omitsRawValueInDynamicQueue {
			continue
		}
		if p.RawValues == nil {
			p.RawValues = map[string]string{}
		}
		p.RawValues[definition.propertyName] = text
		p.InheritedKeys = append(p.InheritedKeys, definition.propertyName)
	}
	return p
}

// OwnRawValues returns a copy of p.RawValues without the InheritedKeys.
func (p Properties) OwnRawValues() map[string]string {
	own := maps.Clone(p.RawValues)
	for _, key := range p.InheritedKeys {
		delete(own, key)
	}
	return own
}
