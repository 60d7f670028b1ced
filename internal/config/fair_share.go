package config

import (
	"math"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func setWeight(p *policy.Properties, text string) *valueError {
	const minWeight, maxWeight = 1e-6, 1e6
	value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || math.IsNaN(value) || value < minWeight || value > maxWeight {
		return valueErrorf("write a number from 0.000001 to 1000000, such as 3 or 0.5", "%s is not a weight", quoteTruncated(text))
	}
	p.Weight = value
	return nil
}

// setMinRunTime also accepts zero, which lets a queue override an inherited minimum run time.
func setMinRunTime(p *policy.Properties, text string) *valueError {
	if d, valueErr := parseDuration(text); valueErr == nil && d == 0 {
		p.MinRunTime = 0
		return nil
	}
	return setPositiveDuration(&p.MinRunTime, text)
}

func setPoolLabel(p *policy.Properties, text string) *valueError {
	if len(validation.IsQualifiedName(text)) > 0 {
		return valueErrorf("write the key of a node label, such as nvidia.com/gpu.product", "%s is not a label's key", quoteTruncated(text))
	}
	p.PoolLabel = text
	return nil
}

// checkFairShareProperties warns about a pool label below root and a weight on root, which have no
// effect. For root, which is checked first, it also sets b.hasPools.
func (b *policyBuilder) checkFairShareProperties(q *queue) {
	switch location := q.location.child("properties"); {
	case q.parent != nil && location.hasChild(policy.PoolLabelProperty):
		b.addWarningf(location.child(policy.PoolLabelProperty), "move it to root", "%s has no effect on %s", policy.PoolLabelProperty, q)
	case q.parent == nil:
		b.hasPools = q.Properties.PoolLabel != ""
		if location.hasChild(policy.WeightProperty) {
			b.addWarningf(location.child(policy.WeightProperty), "give its children weights instead",
				"root has no siblings, so its weight has no effect")
		}
	}
}

// checkPoolResourceName checks a resource name of the form RESOURCE@POOL. text is its quantity.
func (b *policyBuilder) checkPoolResourceName(entry *fieldLocation, text string) {
	base, pool, _ := strings.Cut(entry.name, "@")
	switch {
	case base == "" || pool == "" || len(validation.IsValidLabelValue(pool)) > 0:
		b.addWarningf(entry, "write RESOURCE@POOL, where POOL is a value of the node label",
			"%s names no resource in a pool", quoteTruncated(entry.name))
	case !b.hasPools:
		b.addWarningf(entry, "set the property pool.label on root", "%s has no effect, because there are no pools", quoteTruncated(entry.name))
	case strings.HasSuffix(strings.TrimSpace(text), "m"):
		b.addWarningf(entry, "write whole cores, if the file must load after a rollback",
			"YuniKorn refuses %s for any resource but vcore itself", quoteTruncated(text))
	case strings.EqualFold(base, "gpu") || strings.EqualFold(base, "gpus"):
		b.addWarningf(entry, "write the name that the nodes use, such as nvidia.com/gpu@"+pool,
			"no pod asks for a resource named %s", quoteTruncated(base))
	default:
		if suggestion, ok := FindClosestMatch(base, []string{string(resource.CPU), string(resource.Memory)}); ok && suggestion != base {
			b.addWarningf(entry, formatSuggestion(suggestion+"@"+pool), "no pod asks for a resource named %s", quoteTruncated(base))
		}
	}
}
