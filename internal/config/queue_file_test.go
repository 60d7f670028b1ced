package config

import (
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// newQueueFile returns a queue file with the given queues under an implicit root.
func newQueueFile(queues string) string { return "partitions: [{queues: [" + queues + "]}]" }

// withoutACLWarnings filters out the warnings about queues without an ACL, which short test files
// omit.
func withoutACLWarnings(diagnostics diagnostic.List) diagnostic.List {
	return slices.DeleteFunc(slices.Clone(diagnostics), func(d diagnostic.Diagnostic) bool {
		return strings.Contains(d.Message, "no submitacl or adminacl")
	})
}

func parsePartition(t *testing.T, text string) *policy.Partition {
	t.Helper()
	queues, diagnostics := ParseQueues([]byte(text))
	if queues == nil {
		t.Fatal(diagnostics)
	}
	return queues.Partition
}

func parseFirstQueue(t *testing.T, queues string) *policy.Queue {
	t.Helper()
	return parsePartition(t, newQueueFile(queues)).Root.Children[0]
}

func TestQuantitiesAreExact(t *testing.T) {
	const rejected = -1
	for _, c := range []struct {
		name     resource.Name
		text     string
		expected int64
	}{
		{"vcore", "2", 2000}, {"vcore", "250 m", 250}, {"vcore", ".5", 500}, {"vcore", "1k", 1e6}, {"vcore", "1e-3", 1},
		{"vcore", "0.5m", rejected}, {"vcore", "9223372036854776", rejected}, {"vcore", "9223372036854775807m", math.MaxInt64},
		{"memory", "010", 10}, {"memory", "1.5Gi", 3 << 29}, {"memory", "2E", 2e18}, {"memory", "2E3", 2000}, {"memory", " 1e+09 ", 1e9},
		{"memory", "9007199254740993", 1<<53 + 1}, {"memory", "0.1Ki", rejected}, {"memory",
			"1e999", rejected}, {"memory", "1e3Ki", rejected},
		{"memory", "+1", rejected}, {"memory", "1gi", rejected}, {"memory",
			"1000m", rejected}, {"memory", "0x10", rejected}, {"memory", "1,024", rejected},
	} {
		actual, p := parseQuantity(c.name, c.text)
		if p != nil {
			actual = rejected
		}
		if actual != c.expected {
			t.Errorf("%s: %q = %d, expected %d", c.name, c.text, actual, c.expected)
		}
	}
}

func TestEveryACLSyntaxIsParsed(t *testing.T) {
	for text, expected := range map[string]policy.ACL{
		`""`: {}, `" "`: {},
		`" * "`: {AllowsAll: true}, `"mira *"`: {AllowsAll: true}, `"* optics"`: {AllowsAll: true},
		`"mira,tomas"`:       {Users: []string{"mira", "tomas"}},
		`"mira \n"`:          {Users: []string{"mira"}},
		`" optics"`:          {Groups: []string{"optics"}},
		`"mira, tomas"`:      {Users: []string{"mira"}, Groups: []string{"tomas"}},
		`"a:b#c/d   e:f.g"`:  {Users: []string{"a:b#c/d"}, Groups: []string{"e:f.g"}},
		`"*,9,mira sre,a@b"`: {Users: []string{"9", "mira"}, Groups: []string{"sre", "a@b"}},
	} {
		assertEqual(t, parseFirstQueue(t, "{name: a, submitacl: "+text+"}").SubmitACL, expected)
	}
}

func TestPropertiesAreInheritedExceptFencesAndPriorityOffsets(t *testing.T) {
	parent := parseFirstQueue(t, `{name: a, properties: {application.sort.policy: fair, priority.policy: Fence, priority.offset: 5,
		preemption.policy: fence, preemption.delay: 1m, quota.preemption.delay: 2m, team: x},
		childtemplate: {properties: {priority.offset: 1}},
		queues: [{name: plain}, {name: own, queues: [{name: c}],
		  properties: {preemption.policy: disabled, preemption.delay: soon, application.sort.policy: Fair}}]}`)
	assertEqual(t, parent.Properties.HasPriorityFence && parent.Properties.HasPreemptionFence && parent.Properties.PriorityOffset == 5, true)
	assertEqual(t, parent.Children[0].Properties, policy.Properties{
		RawValues: map[string]string{
			"application.sort.policy": "fair", "priority.policy": "default", "priority.offset": "0",
			"preemption.policy": "default", "preemption.delay": "1m", "quota.preemption.delay": "2m", "team": "x",
		},
		SortsAppsByFairShare: true, PreemptionDelay: time.Minute, QuotaPreemptionDelay: 2 * time.Minute, MaxGracePeriod: 10 * time.Minute, BackoffDelay: 30 * time.Second,
	})
	grandchild := parent.Children[1].Children[0].Properties
	grandchild.RawValues = nil
	assertEqual(t, grandchild, policy.Properties{
		IsPreemptionDisabled: true,
		PreemptionDelay:      30 * time.Second,
		QuotaPreemptionDelay: 2 * time.Minute,
		MaxGracePeriod:       10 * time.Minute,
		BackoffDelay:         30 * time.Second,
	})
	assertEqual(t, parent.Template.Properties.RawValues, map[string]string{"priority.offset": "1"})
}

func TestGangStyleAndTimeoutAreInherited(t *testing.T) {
	parent := parseFirstQueue(t,
		`{name: a, properties: {gang.style: Wait, gang.timeout: 5m}, queues: [{name: plain}, {name: own, properties: {gang.style: firm}}]}`)
	plain, own := parent.Children[0].Properties, parent.Children[1].Properties
	assertEqual(t, []policy.GangStyle{plain.GangStyle, own.GangStyle}, []policy.GangStyle{policy.GangStyleWait, ""})
	assertEqual(t, own.GangTimeout, 5*time.Minute)
}

func TestQueueQuotasAreParsed(t *testing.T) {
	for fields, expected := range map[string]policy.Quota{
		"resources: {max: {cpu: 500m}}":                      {MaxResources: resource.List{"vcore": 500}},
		"resources: {max: {cpu: 1, vcore: 2}}":               {MaxResources: resource.List{"vcore": 2000}},
		"resources: {max: {pods: 0}, guaranteed: {pods: 0}}": {MaxResources: resource.List{"pods": 0}},
		"resources: {max: {}, guaranteed: null}":             {},
		"maxapplications: 2.9":                               {MaxApplications: 2},
		"maxapplications: 0x10":                              {MaxApplications: 16},
		"maxapplications: '18446744073709551615'":            {MaxApplications: math.MaxUint64},

		"<<: [{maxapplications: 1}, {maxapplications: 2}]": {MaxApplications: 1},
		"<<: {maxapplications: 1}, maxApplications: 3":     {MaxApplications: 3},
	} {
		assertEqual(t, parseFirstQueue(t, "{name: root, "+fields+"}, {name: b}").Quota, expected)
	}
}

func TestPartitionOptionsAreParsed(t *testing.T) {
	actual := parsePartition(t, `partitions: [{name: other, queues: []}, {name: DEFAULT, queues: [null, {name: Root}], preemption: {enabled: "no"},
		usergroupresolver: {type: ldap}, nodesortpolicy: {type: binpacking, resourceweights: {cpu: 2.5}}, limits: [{users: ["*"], maxapplications: 2}]}]`)
	assertEqual(t, actual, &policy.Partition{
		Root: &policy.Queue{
			Name:       "root",
			IsParent:   true,
			Properties: policy.DefaultProperties(),
			Limits:     []policy.Limit{{Users: []string{"*"}, MaxApplications: 2}},
		},
		Rules:     []policy.PlacementRule{{Kind: policy.ProvidedRule}},
		NodeOrder: policy.NodeOrderMostLoaded, NodeWeights: map[resource.Name]float64{"vcore": 2.5}, GroupResolver: policy.LDAPResolver,
	})
}

func TestQueueFileDiagnosticSeverities(t *testing.T) {
	const valid diagnostic.Severity = ""
	rules := func(rules string) string {
		return "partitions: [{placementrules: [" + rules + "], queues: [{name: leaf}, {name: team, parent: true}]}]"
	}
	nested := func(outer, inner string) string {
		return newQueueFile("{name: a, " + outer + ", queues: [{name: b, " + inner + "}]}")
	}
	for name, c := range map[string]struct {
		text            string
		expected        diagnostic.Severity
		expectedMessage string
	}{
		"cpu above vcore": {nested("resources: {max: {vcore: 1}}", "resources: {max: {cpu: 2}}"), diagnostic.SeverityWarning,
			"now that cpu is read as vcore"},
		"cpu above cpu": {nested("resources: {max: {cpu: 1}}", "resources: {max: {cpu: 2}}"), diagnostic.SeverityError,
			"above the max of root.a"},
		"cpu limit above vcore": {newQueueFile("{name: a, resources: {max: {vcore: 1}}, limits: [{users: [u], maxresources: {cpu: 2}}]}"),
			diagnostic.SeverityWarning,
			"the limit is 2"},
		"cpu too large as vcore": {newQueueFile("{name: a, resources: {max: {cpu: 1Ei}}}"), diagnostic.SeverityWarning, "read as vcore"},
		"misspelt resource": {newQueueFile("{name: a, resources: {max: {vcores: 1}}}"),
			diagnostic.SeverityWarning, `did you mean "vcore"?`},
		"%TAG in a comment":     {"# for release %TAG%\n" + newQueueFile("{name: a}"), valid, ""},
		"GPUs without a vendor": {newQueueFile("{name: a, resources: {max: {gpu: 1}}}"), diagnostic.SeverityWarning, "such as nvidia.com/gpu"},
		"guarantee above ancestor": {nested("resources: {max: {pods: 1}}", "resources: {guaranteed: {pods: 2}}"), diagnostic.SeverityError,
			"children's guarantees"},
		"zero guarantee is enforced": {nested("resources: {guaranteed: {pods: 0}}", "resources: {guaranteed: {pods: 1}}"),
			diagnostic.SeverityError, "children's guarantees"},
		"guarantees overflow int64": {newQueueFile("{name: a, resources: {max: {memory: 7Ei}}, queues: [{name: b, resources: &r {guaranteed: {memory: 7Ei}}}, {name: c, resources: *r}]}"),
			diagnostic.SeverityError,
			"children's guarantees"},
		"null quantity":     {newQueueFile("{name: a, resources: {max: {memory: null}}}"), diagnostic.SeverityError, "not a quantity"},
		"negative fraction": {newQueueFile("{name: a, maxapplications: -0.5}"), diagnostic.SeverityError, "not a valid number"},
		"maxapplications on root": {newQueueFile("{name: root, maxapplications: 2, queues: [{name: a}]}"), diagnostic.SeverityError,
			"needs maxapplications"},
		"root with a sibling": {newQueueFile("{name: root}, {name: a}"), diagnostic.SeverityWarning, "root.root"},
		"bad template on a leaf": {newQueueFile("{name: a, childtemplate: {resources: {max: {memory: lots}}}}"), diagnostic.SeverityWarning,
			"is ignored"},
		"named limit overrides wildcard": {nested("limits: [{users: [u], maxapplications: 5}, {users: ['*'], maxapplications: 1}]",
			"limits: [{users: [u], maxapplications: 5}]"), valid, ""},
		"wildcard above parent wildcard": {nested("limits: [{users: ['*'], maxapplications: 1}]",
			"limits: [{users: ['*'], maxapplications: 2}]"), diagnostic.SeverityError, "above the limit"},
		"user and group are independent": {nested("limits: [{users: [u], maxapplications: 1}]",
			"limits: [{groups: [u], maxapplications: 2}]"), valid, ""},
		"sibling limits are independent": {newQueueFile("{name: a, limits: [{users: [u], maxapplications: 1}]}, {name: b, limits: [{users: [u], maxapplications: 2}]}"),
			valid,
			""},
		"limit applies to grandchild": {nested("limits: [{users: [u], maxresources: {pods: 1}}]",
			"limits: [{users: [u], maxresources: {vcore: 1}}], queues: [{name: c, limits: [{users: [u], maxresources: {pods: 2}}]}]"), diagnostic.SeverityError, "of root.a (1)"},
		"fixed root":             {rules("{name: fixed, value: root}"), diagnostic.SeverityError, "is a parent"},
		"fixed without value":    {rules("{name: fixed, create: true}"), diagnostic.SeverityError, "needs a value"},
		"fixed with empty level": {rules("{name: fixed, value: root..a, create: true}"), diagnostic.SeverityError, "not a queue path"},
		"fixed under dynamic":    {rules("{name: fixed, value: any, parent: {name: user}}"), valid, ""},
		"qualified under dynamic": {rules("{name: fixed, value: root.leaf, parent: {name: user}}"), diagnostic.SeverityError,
			"cannot have a parent rule"},
		"chain of fixed rules": {rules("{name: user, create: true, parent: {name: fixed, value: x, parent: {name: fixed, value: leaf}}}"),
			diagnostic.SeverityError,
			"below the leaf"},
		"only the parent creates": {rules("{name: user, parent: {name: fixed, value: team.x, create: true}}"), diagnostic.SeverityError,
			"does not exist"},
		"only the child rule creates": {rules("{name: user, create: true, parent: {name: fixed, value: team.x}}"), diagnostic.SeverityWarning,
			"yields nothing"},
		"parent rule of root": {rules("{name: user, create: true, parent: {name: fixed, value: Root}}"), diagnostic.SeverityWarning,
			"root.root"},
		"unknown tag": {rules("{name: tag, value: team}"), diagnostic.SeverityWarning, "never applies"},
		"capitalized node sort policy": {"partitions: [{queues: [], nodesortpolicy: Fair}]",
			diagnostic.SeverityError, `did you mean "fair"?`},
		"NaN weight": {"partitions: [{queues: [], nodesortpolicy: {resourceweights: {vcore: .nan}}}]", diagnostic.SeverityError,
			"not a valid number"},
		"error in other partition": {"partitions: [{queues: []}, {name: b}]", diagnostic.SeverityError, "needs queues"},
		"broken second document":   {newQueueFile("") + "\n---\n[\n", diagnostic.SeverityWarning, "only the first"},
		"trailing document marker": {newQueueFile("") + "\n---\n", valid, ""},
		"not a map":                {"just text", diagnostic.SeverityError, "expected a map"},
	} {
		t.Run(name, func(t *testing.T) {
			queues, diagnostics := ParseQueues([]byte(c.text))
			checkParseInvariants(t, queues, diagnostics)
			assertEqual(t, queues == nil, c.expected == diagnostic.SeverityError)
			if c.expected == valid {
				assertEqual(t, withoutACLWarnings(diagnostics).String(), "")
			}
			assertContains(t, diagnostics.FilterBySeverity(c.expected), c.expectedMessage)
		})
	}
}

func TestAllDiagnosticsAreReportedInLineOrder(t *testing.T) {
	_, diagnostics := ParseQueues([]byte(`partitions:
  - name: default
    placementrules:
      - name: providd
    queues:
      - name: a
        resources:
          max: {memory: 16GB, cpu: 1}
        limits:
          - users: mira
            maxapplications: lots
`))
	var actual []string
	for _, d := range diagnostics {
		actual = append(actual,
			fmt.Sprintf("%s %d:%d %s; %s", d.Severity, d.Line, d.Column, strings.TrimPrefix(d.Path, "partitions[default]."), d.SuggestedFix))
	}
	assertEqual(t, actual, []string{
		`error 4:9 placementrules[0].name; did you mean "provided"?`,
		`error 8:17 queues[a].resources.max.memory; did you mean "16G" or "16Gi"?`,
		`warning 8:31 queues[a].resources.max.cpu; write vcore`,
		`error 10:13 queues[a].limits[0].users; start each entry with "- "`,
		`error 11:13 queues[a].limits[0].maxapplications; write a whole number, 0 or more`,
	})
}

func TestSyntaxErrorReportsOffendingLine(t *testing.T) {
	const head = "partitions:\n  - name: default\n    queues:\n      - name: a\n      - name: b\n"
	for line, fix := range map[string]string{
		"       parent: true":       "indentation",
		"\tparent: true":            "not tabs",
		"        submitacl: *":      "star in quotes",
		"        limits: *none":     "define the anchor",
		"      - name: \xff":        "UTF-8",
		"```":                       "Markdown",
		"        parent:\u00a0true": "non-breaking space",
	} {
		_, diagnostics := ParseQueues([]byte(head + line + "\n      - name: c\n"))
		assertContains(t, diagnostics, "line 6: invalid YAML")
		assertContains(t, diagnostics, fix)
	}
}

func TestChecksumExcludesChecksumEntry(t *testing.T) {
	text := newQueueFile("{name: a}") + "\n"
	queues, _ := ParseQueues([]byte(text + "checksum: " + strings.Repeat("A", 64) + "\n"))
	expected := fmt.Sprintf("%X", sha256.Sum256([]byte(text+"\n")))
	assertEqual(t, []string{queues.Checksum, queues.Document.Checksum}, []string{expected, expected})
}
