package config

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// checkBounds compares each queue's max, guarantee and limits with those of its ancestors and
// children. The first pass treats cpu and vcore as different resources, as YuniKorn does, and its
// violations are errors. The second pass treats cpu as vcore. YuniKorn accepted the violations
// that only this pass finds, so they are warnings.
func (b *policyBuilder) checkBounds(root *queue) {
	c := &boundsChecker{policyBuilder: b, ancestorLimits: map[limitSubject]effectiveLimit{}, reportedViolations: map[violation]bool{}}
	c.checkQueue(root, nil)
	if b.usesCPUAlias {
		c.treatsCPUAsVcore = true
		c.checkQueue(root, nil)
	}
}

type boundsChecker struct {
	*policyBuilder
	treatsCPUAsVcore   bool
	ancestorLimits     map[limitSubject]effectiveLimit // the limits set by the current queue's ancestors
	reportedViolations map[violation]bool
}

// violation is the key by which a diagnostic is deduplicated across both passes of checkBounds.
type violation struct {
	location     *fieldLocation
	description  string
	resourceName resource.Name
}

// upperBounds maps each resource to its lowest upper bound and the queue that sets that bound.
type upperBounds map[resource.Name]upperBound

type upperBound struct {
	amount      int64
	sourceQueue *queue
}

// effectiveLimit is the limit for one subject that results from a queue's and its ancestors'
// limits.
type effectiveLimit struct {
	maxResources    upperBounds
	maxApplications uint64
	sourceQueue     *queue
}

func (c *boundsChecker) resolveQuantities(a quantityMap) resource.List {
	if c.treatsCPUAsVcore {
		return normalizeCPUAlias(a.quantities)
	}
	return a.quantities
}

// tightenBounds returns the element-wise minimum of bounds and list, with q as the source of each
// bound that list sets. It does not modify bounds.
func (c *boundsChecker) tightenBounds(bounds upperBounds, list resource.List, q *queue) upperBounds {
	if len(list) == 0 || !c.addInheritedWithinLimit(len(bounds)+len(list), q.location) {
		return bounds
	}
	lowered := make(upperBounds, max(len(bounds), len(list)))
	maps.Copy(lowered, bounds)
	for name, amount := range list {
		if old, ok := bounds[name]; !ok || amount < old.amount {
			lowered[name] = upperBound{amount, q}
		}
	}
	return lowered
}

// checkWithinBounds adds a diagnostic at location for each amount in list that exceeds bounds.
// description and boundName name list and bounds in the message.
func (c *boundsChecker) checkWithinBounds(
	severity diagnostic.Severity, location *fieldLocation, list resource.List, description string, bounds upperBounds, boundName string,
) {
	var exceeded []resource.Name
	for name, amount := range list {
		if limit, ok := bounds[name]; ok && amount > limit.amount {
			exceeded = append(exceeded, name)
		}
	}
	slices.Sort(exceeded)
	// Report at most 10 resources, because finding the location of each takes a linear search.
	for _, name := range exceeded[:min(len(exceeded), 10)] {
		unit := resource.ParseKubernetesName(string(name))
		v := violation{location, description + boundName, unit}
		if c.reportedViolations[v] {
			continue
		}
		c.reportedViolations[v] = true
		entryLocation := location
		if location.hasChild(string(name)) {
			entryLocation = location.child(string(name))
		}
		limit := bounds[name]
		valueErr := valueErrorf(fmt.Sprintf("lower it to %s, or raise the %s", unit.FormatAmount(limit.amount), boundName),
			"%s is %s for %s, above the %s of %s (%s)",
			description, unit.FormatAmount(list[name]), quoteTruncated(string(name)), boundName, limit.sourceQueue, unit.FormatAmount(limit.amount))
		if c.treatsCPUAsVcore {
			severity, valueErr.message = diagnostic.SeverityWarning, valueErr.message+", now that cpu is read as vcore"
		}
		c.addDiagnostic(severity, entryLocation, valueErr)
	}
}

// checkQueue checks the subtree of q against ancestorMax, the lowest max of its ancestors. It
// returns the amount that the subtree counts towards its parent's guarantee.
func (c *boundsChecker) checkQueue(q *queue, ancestorMax upperBounds) resource.List {
	maximum, guaranteed := c.resolveQuantities(q.maxResources), c.resolveQuantities(q.guaranteedResources)
	ownMax, effectiveMax := c.tightenBounds(nil, maximum, q), c.tightenBounds(ancestorMax, maximum, q)
	c.checkWithinBounds(diagnostic.SeverityError, q.maxResources.location, maximum, "the max", ancestorMax, "max")
	c.checkWithinBounds(diagnostic.SeverityError, q.guaranteedResources.location, guaranteed, "the guarantee", ownMax, "max")
	if t := q.template; t != nil {
		templateMax, templateGuarantee := c.resolveQuantities(t.maxResources), c.resolveQuantities(t.guaranteedResources)
		c.checkWithinBounds(diagnostic.SeverityWarning, t.maxResources.location, templateMax, "the template's max", effectiveMax, "max")
		c.checkWithinBounds(diagnostic.SeverityWarning, t.guaranteedResources.location, templateGuarantee, "the template's guarantee", effectiveMax, "max")
		c.checkWithinBounds(diagnostic.SeverityWarning, t.guaranteedResources.location, templateGuarantee, "the template's guarantee",
			c.tightenBounds(nil, templateMax, q), "template's max")
	}
	restoreLimits := c.checkLimits(q, ownMax)
	defer restoreLimits()
	if len(q.children) == 0 {
		return selectPositiveListOrFallback(guaranteed, nil)
	}
	sum := resource.List{}
	for _, child := range q.children {
		childGuarantee := c.checkQueue(child, effectiveMax)
		if c.addInheritedWithinLimit(len(childGuarantee), child.location) {
			for name, amount := range childGuarantee {
				sum[name] += min(amount, math.MaxInt64-sum[name])
			}
		}
	}
	const description = "the sum of the children's guarantees"
	c.checkWithinBounds(diagnostic.SeverityError, q.guaranteedResources.location, sum, description, c.tightenBounds(nil, guaranteed, q), "guarantee")
	c.checkWithinBounds(diagnostic.SeverityError, q.maxResources.location, sum, description, effectiveMax, "max")
	return selectPositiveListOrFallback(guaranteed, sum)
}

// selectPositiveListOrFallback returns list if it has a positive amount, and fallback otherwise.
func selectPositiveListOrFallback(list, fallback resource.List) resource.List {
	if hasPositiveAmount(list) {
		return list
	}
	return fallback
}

// checkLimits checks the limits of q against ownMax, the max of q, and against its ancestors' limits.
// It adds them to c.ancestorLimits for the subtree; the caller must call restore afterwards.
func (c *boundsChecker) checkLimits(q *queue, ownMax upperBounds) (restore func()) {
	previousLimits, subtreeLimits := map[limitSubject]effectiveLimit{}, map[limitSubject]effectiveLimit{}
	for _, l := range q.limits {
		list := c.resolveQuantities(l.maxResources)
		c.checkWithinBounds(diagnostic.SeverityError, l.maxResources.location, list, "the limit", ownMax, "max")
		for _, s := range l.subjects {
			if !c.addInheritedWithinLimit(len(list), l.location) {
				break
			}
			ancestorLimit := c.ancestorLimits[s]
			previousLimits[s] = ancestorLimit
			subtreeLimits[s] = effectiveLimit{c.tightenBounds(ancestorLimit.maxResources, list, q), l.maxApplications, q}
			if ancestorLimit.sourceQueue != nil {
				c.checkAgainstAncestorLimit(l, list, s, ancestorLimit)
			} else if wildcard := (limitSubject{s.kind, policy.Wildcard}); c.ancestorLimits[wildcard].sourceQueue != nil {
				c.checkAgainstAncestorLimit(l, list, wildcard, c.ancestorLimits[wildcard])
			}
		}
	}
	maps.Copy(c.ancestorLimits, subtreeLimits)
	return func() { maps.Copy(c.ancestorLimits, previousLimits) }
}

// checkAgainstAncestorLimit checks l, whose resources are list, against an ancestor's limit for s.
func (c *boundsChecker) checkAgainstAncestorLimit(l queueLimit, list resource.List, s limitSubject, ancestorLimit effectiveLimit) {
	boundName := "limit for " + s.String()
	c.checkWithinBounds(diagnostic.SeverityError, l.maxResources.location, list, "the limit", ancestorLimit.maxResources, boundName)
	v := violation{location: l.location, description: boundName}
	isWithinAncestorLimit := l.maxApplications > 0 && l.maxApplications <= ancestorLimit.maxApplications
	if ancestorLimit.maxApplications == 0 || isWithinAncestorLimit || c.reportedViolations[v] {
		return
	}
	c.reportedViolations[v] = true
	if location := l.location.child("maxapplications"); l.maxApplications == 0 {
		c.addErrorf(location, formatMaxApplicationsFix(ancestorLimit.maxApplications),
			"this limit needs maxapplications, because the %s of %s has it", boundName, ancestorLimit.sourceQueue)
	} else {
		c.addErrorf(location, formatMaxApplicationsFix(ancestorLimit.maxApplications),
			"maxapplications %d is above the %s of %s", l.maxApplications, boundName, ancestorLimit.sourceQueue)
	}
}
