package config

import (
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// locatedRule is a placement rule with its source position.
type locatedRule struct {
	*policy.PlacementRule
	location *fieldLocation
}

func (b *policyBuilder) buildPlacementRules(specs []RuleSpec, listLocation *fieldLocation, root *queue) []policy.PlacementRule {
	if len(specs) == 0 {
		return []policy.PlacementRule{{Kind: policy.ProvidedRule}}
	}
	rules := make([]policy.PlacementRule, len(specs))
	for i, location := range listLocation.children {
		errorsBefore := b.countBySeverity[diagnostic.SeverityError]
		chain := b.buildRuleChain(&specs[i], location)
		rules[i] = *chain[len(chain)-1].PlacementRule
		if b.countBySeverity[diagnostic.SeverityError] == errorsBefore {
			b.checkFixedPath(chain, root)
		}
	}
	return rules
}

// buildRuleChain returns the rule for spec and its parent rules, with the topmost parent first.
func (b *policyBuilder) buildRuleChain(spec *RuleSpec, location *fieldLocation) []locatedRule {
	rule := &policy.PlacementRule{
		Kind:         policy.RuleKind(strings.ToLower(spec.Name)),
		CreatesQueue: spec.Create,
		Filter:       b.buildFilter(spec.Filter, location.child("filter")),
	}
	b.setRuleValue(rule, spec, location)
	var chain []locatedRule
	if spec.Parent != nil {
		chain = b.buildRuleChain(spec.Parent, location.child("parent"))
		parent := chain[len(chain)-1]
		rule.Parent = parent.PlacementRule
		if rule.IsQualified() {
			b.addErrorf(location.child("parent"), "remove the parent rule, or make the value relative to it",
				"a fixed rule with the full path %s cannot have a parent rule", quoteTruncated(spec.Value))
		} else if parent.IsQualified() && parent.Value == policy.RootQueue {
			b.addWarningf(parent.location.child("value"), "remove the parent rule to place directly under root",
				"a parent rule of root places queues under root.root")
		}
	}
	return append(chain, locatedRule{rule, location})
}

func (b *policyBuilder) setRuleValue(rule *policy.PlacementRule, spec *RuleSpec, location *fieldLocation) {
	valueLocation := location.child("value")
	kinds := []string{string(policy.ProvidedRule), string(policy.UserRule), string(policy.FixedRule), string(policy.TagRule)}
	tags := []string{policy.NamespaceTag, policy.NamespaceParentTag}
	switch rule.Kind {
	case policy.ProvidedRule, policy.UserRule:
		if spec.Value != "" {
			b.addWarningf(valueLocation, "remove it", "a %s rule ignores value", rule.Kind)
		}
	case policy.TagRule:
		rule.Value = strings.ToLower(spec.Value)
		if spec.Value == "" {
			b.addErrorf(valueLocation, "add value: namespace", "a tag rule needs a value")
		} else if !slices.Contains(tags, rule.Value) {
			b.addWarningf(valueLocation, suggestChoice(rule.Value, tags...),
				"no application has the tag %s, so this rule never applies; pod labels are not tags", quoteTruncated(spec.Value))
		}
	case policy.FixedRule:
		rule.Value = strings.ToLower(spec.Value)
		switch {
		case spec.Value == "":
			b.addErrorf(valueLocation, "add value, with the path of a queue", "a fixed rule needs a value")
		case strings.Count(spec.Value, ".") >= policy.MaxQueueDepth:
			b.addErrorf(valueLocation, "use a shorter path", "%s has more than %d levels", quoteTruncated(spec.Value), policy.MaxQueueDepth)
		case slices.ContainsFunc(strings.Split(spec.Value, "."), func(name string) bool { return !policy.IsValidQueueName(name) }):
			b.addErrorf(valueLocation, "join names of "+policy.QueueNameSyntax+" with dots",
				"%s is not a queue path", quoteTruncated(spec.Value))
		}
	case "":
		b.addErrorf(location.child("name"), suggestChoice("", kinds...), "a placement rule needs a name")
	case policy.NamespaceTag:
		b.addErrorf(location.child("name"), "write name: tag and value: namespace", "unknown placement rule %s", quoteTruncated(spec.Name))
	default:
		b.addErrorf(location.child("name"), suggestChoice(spec.Name, kinds...), "unknown placement rule %s", quoteTruncated(spec.Name))
	}
}

// checkFixedPath checks the statically known prefix of a chain's queue path, which its leading
// fixed rules produce, against the queue tree.
func (b *policyBuilder) checkFixedPath(chain []locatedRule, root *queue) {
	deepestQueue, missingPath, fixedCount := root, "", 0
	var ruleWithoutCreate *locatedRule
	for ; fixedCount < len(chain) && chain[fixedCount].Kind == policy.FixedRule; fixedCount++ {
		names := strings.Split(chain[fixedCount].Value, ".")
		if chain[fixedCount].IsQualified() {
			names = names[1:]
		}
		for len(names) > 0 && missingPath == "" && deepestQueue.childrenByName[names[0]] != nil {
			deepestQueue, names = deepestQueue.childrenByName[names[0]], names[1:]
		}
		if len(names) > 0 {
			missingPath += "." + strings.Join(names, ".")
			if !chain[fixedCount].CreatesQueue {
				ruleWithoutCreate = &chain[fixedCount]
			}
		}
	}
	if fixedCount == 0 {
		return
	}
	location, isAllFixed := chain[fixedCount-1].location.child("value"), fixedCount == len(chain)
	switch path := quoteTruncated(deepestQueue.String() + missingPath); {
	case missingPath != "" && !deepestQueue.IsParent:
		b.addErrorf(location, "add parent: true to "+deepestQueue.String(), "queue %s cannot be created below the leaf %s", path, deepestQueue)
	case missingPath != "" && !chain[len(chain)-1].CreatesQueue:
		b.addErrorf(location, "add the queue, or set create: true on each rule of the chain", "queue %s does not exist", path)
	case ruleWithoutCreate != nil:
		b.addWarningf(ruleWithoutCreate.location.child("value"), "add the queue, or set create: true on this rule too",
			"this parent rule names a queue that does not exist, so it yields nothing")
	case missingPath != "":
	case !isAllFixed && !deepestQueue.IsParent:
		b.addErrorf(location, "add parent: true to "+deepestQueue.String(), "this parent rule names %s, which is a leaf", deepestQueue)
	case isAllFixed && deepestQueue.isDeclaredParent:
		b.addErrorf(location, "name a leaf queue", "queue %s is a parent, and only leaves hold applications", deepestQueue)
	case isAllFixed && deepestQueue.IsParent:
		b.addWarningf(location, "name a leaf queue", "queue %s has children, so this rule places nothing", deepestQueue)
	}
}
