package policy

import (
	"fmt"
	"strings"
)

const rootPrefix = RootQueue + "."

// QueueTree gives queue selection read access to the current queue tree, including dynamic queues.
type QueueTree interface {
	// Lookup finds a queue by its full lower-case path.
	Lookup(path string) (QueueState, bool)
}

// QueueState is the state of an existing queue that queue selection depends on.
type QueueState struct {
	IsLeaf     bool
	IsDraining bool
	// Spec supplies the queue's ACLs. It may be nil for a queue that has none.
	Spec *Queue
}

// Submission contains the fields of an application's first pod that the placement rules read.
type Submission struct {
	User            User
	Queue           string // as requested; may be empty
	Namespace       string
	NamespaceParent string // the namespace's parentqueue annotation
	IsBound         bool   // the pod already has a node, so it cannot be rejected
}

// QueueSelection is the queue selected for an application. The caller creates the queues on Path
// that do not exist yet.
type QueueSelection struct {
	Path string
	// Rule describes for users what selected the queue, such as "rule 2 (tag namespace)".
	Rule string
}

// SelectQueue evaluates the placement rules in order, and then falls back to DefaultQueue unless a
// rule failed terminally. The error lists why each rule failed and suggests a fix. If s.IsBound is
// true, SelectQueue returns RecoveryQueue instead of an error.
func (p *Partition) SelectQueue(tree QueueTree, s Submission) (QueueSelection, error) {
	selector := queueSelector{tree, s}
	var reasons []string
	var primaryFailure *ruleFailure
	for i := range p.Rules {
		rule := &p.Rules[i]
		label := fmt.Sprintf("rule %d (%s)", i+1, rule)
		path, failure := selector.resolvePath(rule)
		if failure == nil {
			failure = selector.checkSubmitAccess(path)
		}
		if failure == nil {
			return QueueSelection{Path: path, Rule: label}, nil
		}
		reasons = append(reasons, label+": "+failure.reason)
		// Prefer the fix of a terminal failure, and otherwise the first fix. Later rules are
		// usually catch-alls, whose fix is less relevant to the queue that the user intended.
		if failure.suggestedFix != "" && (primaryFailure == nil || failure.isTerminal) {
			primaryFailure = failure
		}
		if failure.isTerminal {
			break
		}
	}
	if primaryFailure == nil || !primaryFailure.isTerminal {
		failure := newSkipFailure("", "queue %s does not exist", DefaultQueue)
		if _, exists := tree.Lookup(DefaultQueue); exists {
			failure = selector.checkSubmitAccess(DefaultQueue)
		}
		if failure == nil {
			return QueueSelection{Path: DefaultQueue, Rule: "the fallback to " + DefaultQueue}, nil
		}
		reasons = append(reasons, "fallback: "+failure.reason)
	}
	if s.IsBound {
		return QueueSelection{Path: RecoveryQueue, Rule: "recovery of a running pod that no rule places"}, nil
	}
	fix := "Give a rule what it lacks, or add a placement rule that applies to this pod"
	if primaryFailure != nil {
		fix = primaryFailure.suggestedFix
	}
	return QueueSelection{}, fmt.Errorf("no queue for user %.100q: %s. %s", s.User.Name, strings.Join(reasons, "; "), fix)
}

// ruleFailure is the reason why a rule selected no queue.
type ruleFailure struct {
	reason       string
	suggestedFix string // empty when the rule did not apply at all
	isTerminal   bool   // later rules are not tried
}

func newSkipFailure(fix, format string, args ...any) *ruleFailure {
	return &ruleFailure{reason: fmt.Sprintf(format, args...), suggestedFix: fix}
}

func newTerminalFailure(fix, format string, args ...any) *ruleFailure {
	return &ruleFailure{reason: fmt.Sprintf(format, args...), suggestedFix: fix, isTerminal: true}
}

type queueSelector struct {
	tree QueueTree
	Submission
}

// resolvePath returns the full queue path that rule and its parent rules produce.
func (selector queueSelector) resolvePath(rule *PlacementRule) (string, *ruleFailure) {
	name, missingReason := rule.resolveQueueName(selector.Submission)
	if name == "" {
		return "", newSkipFailure("", "%s", missingReason)
	}
	if !rule.Filter.AllowsUser(selector.User) {
		return "", newSkipFailure("", "its filter excludes the user")
	}
	qualified := rule.IsQualified() || rule.Kind != UserRule && strings.HasPrefix(name, rootPrefix)
	if !qualified && rule.Kind != FixedRule {
		name = escapeDots(name)
	}
	for segment := range strings.SplitSeq(name, ".") {
		if !IsValidQueueName(segment) {
			return "", newTerminalFailure("Use "+QueueNameSyntax+" at each level", "%.200q is not a valid queue name", name)
		}
	}
	path := strings.ToLower(name)
	if !qualified {
		parent, failure := selector.resolveParentPath(rule)
		if failure != nil {
			return "", failure
		}
		path = parent + "." + path
	}
	if strings.Count(path, ".") >= MaxQueueDepth {
		return "", newTerminalFailure("Use a shorter path", "queue %.200s... has more than %d levels", path, MaxQueueDepth)
	}
	if IsInSubtree(path, RecoveryQueue) {
		return "", newTerminalFailure("Ask for another queue", "queue %s is only for pods found running", RecoveryQueue)
	}
	if _, exists := selector.tree.Lookup(path); !exists && !rule.CreatesQueue {
		return "", newSkipFailure("Use a queue that exists, add this one, or set create: true on the rule",
			"queue %s does not exist", path)
	}
	return path, nil
}

// resolveParentPath returns the path to prepend to the unqualified queue name that rule produces.
func (selector queueSelector) resolveParentPath(rule *PlacementRule) (string, *ruleFailure) {
	if rule.Parent == nil {
		return RootQueue, nil
	}
	path, failure := selector.resolvePath(rule.Parent)
	if failure != nil {
		failure.reason = fmt.Sprintf("parent rule (%s): %s", rule.Parent, failure.reason)
		return "", failure
	}
	if path == RootQueue {
		// A parent rule that produces "root" selects root.root, because existing installations
		// have their queues under that path.
		path = rootPrefix + RootQueue
	}
	if state, exists := selector.tree.Lookup(path); exists && state.IsLeaf {
		return "", newTerminalFailure("Set parent: true on "+path+", or change the rule",
			"parent rule (%s) names %s, which is a leaf", rule.Parent, path)
	}
	return path, nil
}

// checkSubmitAccess returns nil if the user may submit to the leaf queue at path or, if that queue
// does not exist, may create it under its nearest existing ancestor.
func (selector queueSelector) checkSubmitAccess(path string) *ruleFailure {
	existingPath := path
	state, exists := selector.tree.Lookup(existingPath)
	for !exists && existingPath != RootQueue {
		existingPath = ParentPath(existingPath)
		state, exists = selector.tree.Lookup(existingPath)
	}
	create := existingPath != path
	switch {
	case !create && !state.IsLeaf:
		return newSkipFailure("Use a leaf queue", "queue %s is a parent, and only leaves hold applications", path)
	case !create && state.IsDraining:
		return newSkipFailure("Use another queue, or restore this one",
			"queue %s was removed from the configuration and is draining", path)
	case !AllowsSubmission(selector.tree, existingPath, selector.User):
		return newSkipFailure("Add the user or one of these groups to the submitacl of "+existingPath,
			"no submitacl or adminacl of queue %s or its ancestors admits the user or the groups [%.300s]",
			path, strings.Join(selector.User.Groups, ", "))
	case create && state.IsLeaf:
		return newTerminalFailure("Use "+existingPath+" itself, or set parent: true on it",
			"queue %s cannot be created below the leaf %s", path, existingPath)
	case create && state.IsDraining:
		return newTerminalFailure("Use another queue, or restore "+existingPath,
			"queue %s cannot be created below %s, which is draining", path, existingPath)
	}
	return nil
}
