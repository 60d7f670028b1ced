package wsv1

import (
	"strconv"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// Config is the active configuration. It has a YAML and a JSON form.
type Config struct {
	config.Document `yaml:",inline"`
	Extra           map[string]string `yaml:"extra,omitempty" json:",omitempty"`
	// The engine has no locks. These two fields always have YuniKorn's default values, for
	// compatibility with its clients.
	DeadlockDetectionEnabled bool
	DeadlockTimeoutSeconds   int
}

// NewConfig renders a configuration whose queue file is valid.
func NewConfig(c *config.Config) Config {
	out := Config{Document: c.Queues.Document, Extra: c.NonQueueEntries, DeadlockTimeoutSeconds: 60}
	out.Checksum = c.Queues.Checksum
	return out
}

// ValidationResult is the response of /ws/v1/validate-conf.
type ValidationResult struct {
	IsAllowed bool   `json:"allowed"`
	Reason    string `json:"reason,omitempty"`
}

// Rule is a placement rule.
type Rule struct {
	Name       policy.RuleKind `json:"name"`
	Parameters struct {
		CreatesQueue string `json:"create,omitempty"`
		IsQualified  string `json:"qualified,omitempty"`
		Queue        string `json:"queue,omitempty"`
		TagName      string `json:"tagName,omitempty"`
	} `json:"parameters"`
	Filter *Filter `json:"filter,omitempty"`
	Parent *Rule   `json:"parentRule,omitempty"`
}

// Filter restricts a placement rule by user or group.
type Filter struct {
	Type         string   `json:"type"`
	Users        []string `json:"userList,omitempty"`
	Groups       []string `json:"groupList,omitempty"`
	UserPattern  string   `json:"userExp,omitempty"`
	GroupPattern string   `json:"groupExp,omitempty"`
}

// NewRules renders the placement rules, followed by the implicit recovery rule for pods that are
// already bound.
func NewRules(partition *policy.Partition) []*Rule {
	var rules []*Rule
	for i := range partition.Rules {
		rules = append(rules, newRule(&partition.Rules[i]))
	}
	recovery := &Rule{Name: "recovery"}
	recovery.Parameters.Queue = policy.RecoveryQueue
	return append(rules, recovery)
}

func newRule(rule *policy.PlacementRule) *Rule {
	if rule == nil {
		return nil
	}
	r := &Rule{Name: rule.Kind, Filter: newFilter(rule.Filter), Parent: newRule(rule.Parent)}
	r.Parameters.CreatesQueue = strconv.FormatBool(rule.CreatesQueue)
	switch rule.Kind {
	case policy.TagRule:
		r.Parameters.TagName = rule.Value
	case policy.FixedRule:
		firstSegment, _, _ := strings.Cut(rule.Value, ".")
		r.Parameters.Queue, r.Parameters.IsQualified = rule.Value, strconv.FormatBool(firstSegment == policy.RootQueue)
	}
	return r
}

func newFilter(filter policy.UserFilter) *Filter {
	f := &Filter{Type: "allow", Users: filter.Users, Groups: filter.Groups}
	if filter.IsDenyList {
		f.Type = "deny"
	}
	if filter.UserPattern != nil {
		f.UserPattern = filter.UserPattern.String()
	}
	if filter.GroupPattern != nil {
		f.GroupPattern = filter.GroupPattern.String()
	}
	if len(f.Users)+len(f.Groups)+len(f.UserPattern)+len(f.GroupPattern) == 0 {
		return nil
	}
	return f
}
