package policy

import (
	"regexp"
	"slices"
	"strings"
)

// RuleKind specifies the source of the queue name that a placement rule produces.
type RuleKind string

// The placement rules.
const (
	ProvidedRule RuleKind = "provided"
	UserRule     RuleKind = "user"
	FixedRule    RuleKind = "fixed"
	TagRule      RuleKind = "tag"
)

// PlacementRule is a placement rule.
type PlacementRule struct {
	Kind         RuleKind
	Value        string // lower case; for fixed and tag rules
	CreatesQueue bool
	Parent       *PlacementRule
	Filter       UserFilter
}

// The values that a TagRule supports.
const (
	NamespaceTag       = "namespace"
	NamespaceParentTag = "namespace.parentqueue"
)

// String describes the rule for messages, such as "tag namespace".
func (r *PlacementRule) String() string {
	return strings.TrimSpace(string(r.Kind) + " " + r.Value)
}

// IsQualified reports whether r is a FixedRule whose Value is a full queue path.
func (r *PlacementRule) IsQualified() bool {
	return r.Kind == FixedRule && IsInSubtree(r.Value, RootQueue)
}

// resolveQueueName returns the queue name that r produces for s. If name is empty, missingReason
// describes the missing input.
func (r *PlacementRule) resolveQueueName(s Submission) (name, missingReason string) {
	switch {
	case r.Kind == ProvidedRule:
		return s.Queue, "the pod has no label yunikorn.apache.org/queue"
	case r.Kind == UserRule:
		return s.User.Name, "the pod has no user"
	case r.Kind == FixedRule:
		return r.Value, "the rule has no value"
	case r.Value == NamespaceTag:
		return s.Namespace, "the pod has no namespace"
	case r.Value == NamespaceParentTag:
		return s.NamespaceParent, "the namespace has no annotation yunikorn.apache.org/parentqueue"
	}
	return "", "the only tags are " + NamespaceTag + " and " + NamespaceParentTag
}

// UserFilter restricts a rule to some users. The zero Filter allows all users.
type UserFilter struct {
	IsDenyList   bool
	Users        []string
	Groups       []string
	UserPattern  *regexp.Regexp
	GroupPattern *regexp.Regexp
	// HasInvalidEntries is true if the parser dropped invalid entries. A filter that had only
	// invalid entries matches no user, whereas a filter without entries matches all users.
	HasInvalidEntries bool
}

// AllowsUser reports whether the filter lets its rule apply to u.
func (f UserFilter) AllowsUser(u User) bool {
	return f.matchesUser(u) != f.IsDenyList
}

func (f UserFilter) matchesUser(u User) bool {
	if len(f.Users)+len(f.Groups) == 0 && f.UserPattern == nil && f.GroupPattern == nil {
		return !f.HasInvalidEntries
	}
	return ACL{Users: f.Users, Groups: f.Groups}.AllowsUser(u) ||
		f.UserPattern != nil && f.UserPattern.MatchString(u.Name) ||
		f.GroupPattern != nil && slices.ContainsFunc(u.Groups, f.GroupPattern.MatchString)
}
