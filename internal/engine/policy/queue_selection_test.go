package policy_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// fakeTree maps paths to configured queues. It reports queues named "old" as draining.
type fakeTree map[string]*policy.Queue

func (t fakeTree) addQueue(path string, q *policy.Queue) {
	t[path] = q
	for _, child := range q.Children {
		t.addQueue(path+"."+child.Name, child)
	}
}

func (t fakeTree) Lookup(path string) (policy.QueueState, bool) {
	q, ok := t[path]
	return policy.QueueState{IsLeaf: ok && !q.IsParent, IsDraining: ok && q.Name == "old", Spec: q}, ok
}

func selectQueue(t *testing.T, file string, s policy.Submission) (policy.QueueSelection, error) {
	t.Helper()
	queues, diagnostics := config.ParseQueues([]byte(file))
	if queues == nil {
		t.Fatal(diagnostics)
	}
	queueTree := fakeTree{}
	queueTree.addQueue(policy.RootQueue, queues.Partition.Root)
	return queues.Partition.SelectQueue(queueTree, s)
}

// The expected results were recorded from YuniKorn 1.9.0, except where Narwhal differs
// intentionally.
func TestQueueSelectionMatchesRecordedCases(t *testing.T) {
	data, err := os.ReadFile("testdata/placement.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(data) {
		var c struct {
			Name, Config, User string
			Groups             []string
			Namespace, Pod     struct {
				Name                string
				Labels, Annotations map[string]string
			}
			Expected struct {
				Queue    string
				Rejected bool
			} `json:"want"`
		}
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		t.Run(c.Name, func(t *testing.T) {
			if len(c.Groups) == 0 {
				c.Groups = []string{c.User} // as the scheduler does without a resolver
			}
			requestedQueue := cmp.Or(c.Pod.Labels[wellknown.QueueKey], c.Pod.Annotations[wellknown.QueueKey], c.Pod.Labels[wellknown.LegacyQueueLabel])
			actual, err := selectQueue(t, c.Config, policy.Submission{
				User:            policy.User{Name: c.User, Groups: c.Groups},
				Queue:           requestedQueue,
				Namespace:       c.Namespace.Name,
				NamespaceParent: c.Namespace.Annotations[wellknown.NamespaceParentQueueAnnotation],
			})
			if actual.Path != c.Expected.Queue || (err != nil) != c.Expected.Rejected {
				t.Errorf("SelectQueue = %+v, %v; expected %+v", actual, err, c.Expected)
			}
		})
	}
}

func buildQueueFile(rules string) string {
	return `partitions: [{placementrules: [` + rules + `], queues: [{name: default, submitacl: mira}, {name: closed},
		{name: team, submitacl: " optics", queues: [{name: leaf}, {name: old}, {name: sub, queues: [{name: old, parent: true}]}]}]}]`
}

func TestQueueSelectionOutcomes(t *testing.T) {
	const creatingRule, rejected = "{name: provided, create: true}", ""
	buildFilteredRule := func(filter string) string { return "{name: provided, filter: " + filter + "}" }
	for name, c := range map[string]struct {
		rules, queue string
		isBound      bool
		expected     string
	}{
		"draining leaf is skipped":          {creatingRule, "root.team.old", false, policy.DefaultQueue},
		"nothing is created under draining": {creatingRule, "root.team.sub.old.x", false, rejected},
		"ACL is checked before a leaf":      {creatingRule, "root.closed.x", false, policy.DefaultQueue},
		"empty segment":                     {creatingRule, "root.team..x", false, rejected},
		"bare root is an unqualified name": {
			"{name: provided, create: true, parent: {name: fixed, value: team}}", "root", false, "root.team.root",
		},
		"path too deep":                     {creatingRule, "root.team" + strings.Repeat(".x", policy.MaxQueueDepth), false, rejected},
		"recovery queue by its short name":  {creatingRule, "@Recovery@", false, rejected},
		"below the recovery queue":          {creatingRule, "root.@recovery@.x", false, rejected},
		"bound pod follows the rules":       {creatingRule, "root.team.leaf", true, "root.team.leaf"},
		"bound pod uses the default queue":  {creatingRule, "", true, policy.DefaultQueue},
		"bound pod uses the recovery queue": {creatingRule, "no good", true, policy.RecoveryQueue},
		"parent rule has its own filter": {
			"{name: provided, parent: {name: fixed, value: team, filter: {users: [tomas]}}}", "leaf", false, policy.DefaultQueue,
		},
		"three nested rules": {
			"{name: provided, create: true, parent: {name: user, create: true, parent: {name: fixed, value: team}}}",
			"x", false, "root.team.mira.x",
		},
		"group expression":            {buildFilteredRule("{groups: ['^opt']}"), "root.team.leaf", false, "root.team.leaf"},
		"allow of only invalid names": {buildFilteredRule("{users: ['9', 'm.*']}"), "root.team.leaf", false, policy.DefaultQueue},
		"deny of only invalid names": {
			buildFilteredRule("{type: deny, users: ['9', 'm.*']}"), "root.team.leaf", false, "root.team.leaf",
		},
		"filter comes before the name check": {buildFilteredRule("{users: [tomas]}"), "no good", false, policy.DefaultQueue},
		"fixed name with the prefix root": {
			"{name: fixed, value: rootcause, create: true, parent: {name: fixed, value: team}}", "", false, "root.team.rootcause",
		},
	} {
		t.Run(name, func(t *testing.T) {
			user := policy.User{Name: "mira", Groups: []string{"optics"}}
			actual, err := selectQueue(t, buildQueueFile(c.rules), policy.Submission{User: user, Queue: c.queue, IsBound: c.isBound})
			if actual.Path != c.expected || (err != nil) != (c.expected == rejected) {
				t.Errorf("SelectQueue = %+v, %v; expected %q", actual, err, c.expected)
			}
		})
	}
}

func TestRejectionNamesUserQueueRuleAndFix(t *testing.T) {
	_, err := selectQueue(t, buildQueueFile("{name: provided}, {name: tag, value: namespace.parentqueue}"),
		policy.Submission{User: policy.User{Name: "tomas", Groups: []string{"sre"}}, Queue: "root.team.leaf"})
	for _, expected := range []string{
		`user "tomas"`, "rule 1 (provided): no submitacl or adminacl of queue root.team.leaf", "[sre]",
		"rule 2 (tag namespace.parentqueue)", "to the submitacl of root.team.leaf",
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error is %v, expected it to contain %s", err, expected)
		}
	}
}

func TestRejectionUsesFixOfFirstFailedRule(t *testing.T) {
	_, err := selectQueue(t, buildQueueFile("{name: provided}, {name: fixed, value: closed}"),
		policy.Submission{User: policy.User{Name: "tomas"}, Queue: "root.team.leaf"})
	if err == nil || !strings.Contains(err.Error(), "to the submitacl of root.team.leaf") {
		t.Errorf("error is %v, expected the fix for rule 1", err)
	}
}
