package policy_test

import (
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

func TestParentPath(t *testing.T) {
	for path, expected := range map[string]string{"root.a.b": "root.a", "root.a": "root", "root": "", "": ""} {
		if actual := policy.ParentPath(path); actual != expected {
			t.Errorf("ParentPath(%q) = %q, expected %q", path, actual, expected)
		}
	}
}

func TestIsInSubtreeComparesWholeSegments(t *testing.T) {
	for path, expected := range map[string]bool{
		"root.a": true, "root.a.b": true, "root.ab": false, "root.b.a": false, "root": false, "": false,
	} {
		if actual := policy.IsInSubtree(path, "root.a"); actual != expected {
			t.Errorf("IsUnder(%q, root.a) = %t, expected %t", path, actual, expected)
		}
	}
}

func TestMatchesRequestedQueue(t *testing.T) {
	for _, c := range []struct {
		path, requestedName string
		expected            bool
	}{
		{"root.team.a", "root.team.a", true},
		{"root.team.a", "Root.Team.A", true},
		{"root.team.a", "team.a", true},
		{"root.team.a", "a", true},
		{"root.team_dot_a", "Team.A", true},
		{"root.parent.team_dot_a", "team.a", true},
		{"root.team_dot_a", "a", false},
		{"root.myteam_dot_a", "team.a", false},
		{"root.team.a", "team", false},
		{"root.team.a", "eam.a", false},
	} {
		if actual := policy.MatchesRequestedQueue(c.path, c.requestedName); actual != c.expected {
			t.Errorf("MatchesRequestedQueue(%q, %q) = %t, expected %t", c.path, c.requestedName, actual, c.expected)
		}
	}
}

func TestQueueSelectedByProvidedRuleMatchesRequestedName(t *testing.T) {
	const file = `partitions: [{name: default, placementrules: [{name: provided, create: true}],
  queues: [{name: root, submitacl: '*'}]}]`
	for _, requestedName := range []string{"a", "root.team.a", "team.a", "ROOT.a"} {
		selected, err := selectQueue(t, file, policy.Submission{Queue: requestedName})
		if err != nil || !policy.MatchesRequestedQueue(selected.Path, requestedName) {
			t.Errorf("%q selects queue %q with error %v, expected a matching queue", requestedName, selected.Path, err)
		}
	}
}
