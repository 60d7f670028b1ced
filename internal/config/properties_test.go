package config

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

func TestConfiguredAndCreatedQueuesInheritMaxPriorityAndMaxGracePeriod(t *testing.T) {
	parseRoot := func(properties string) *policy.Queue {
		queues, diagnostics := parseQueues(fmt.Appendf(nil, `partitions: [{name: default, queues: [{name: root, submitacl: '*', properties: {%s},
  childtemplate: {properties: {priority.max: "7"}}, queues: [{name: a}]}]}]`, properties))
		if queues == nil || len(diagnostics) > 0 {
			t.Fatalf("%s gives %v, expected no diagnostics", properties, diagnostics)
		}
		return queues.Partition.Root
	}
	root := parseRoot(`priority.max: "-5", preemption.maxgraceperiod: 1h`)
	created := policy.DefaultProperties().InheritFromParent(root.Properties)
	for name, c := range map[string]struct {
		properties policy.Properties
		expected   int32
	}{
		"configured":  {root.Children[0].Properties, -5},
		"created":     {created, -5},
		"by template": {root.Template.Properties.InheritFromParent(root.Properties), 7},
	} {
		p := c.properties
		if p.MaxPriority == nil || *p.MaxPriority != c.expected ||
			p.RawValues["priority.max"] != fmt.Sprint(c.expected) || p.MaxGracePeriod != time.Hour {
			t.Errorf("%s: the properties are %+v, expected priority.max %d and a grace period of 1h", name, p, c.expected)
		}
	}
	if p := created.InheritFromParent(parseRoot("").Properties); p.MaxPriority != nil || len(p.RawValues) > 0 || p.MaxGracePeriod != 10*time.Minute {
		t.Errorf("after a reload without them the properties are %+v, expected the defaults", p)
	}
}

func TestEveryPropertyHasAParserAndAnInheritanceRule(t *testing.T) {
	if actual, expected := slices.Sorted(maps.Keys(propertySetters)), policy.ListPropertyKeys(); !slices.Equal(actual, expected) {
		t.Errorf("propertySetters has the keys %q, expected %q", actual, expected)
	}
}
