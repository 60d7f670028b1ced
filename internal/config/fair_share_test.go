package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestFairShareWarningsHaveLineAndFix(t *testing.T) {
	const pools = "pool.label: gpu-type"
	for _, c := range []struct{ root, queue, expected string }{
		{pools, `resources: {max: {vcore@spot: 0.5, memory@spot: 1Gi}}, properties: {weight: "0.5", preemption.minruntime: 0s}`, ""},
		{"", "resources: {max: {nvidia.com/gpu@h100: 1}}", "set the property pool.label on root"},
		{pools, "resources: {max: {vcore@spot: 500m}}", "write whole cores"},
		{pools, "resources: {max: {vcore@: 1}}", "write RESOURCE@POOL"},
		{"", "properties: {pool.label: zone}", "move it to root"},
		{"", "properties: {weight: NaN}", "write a number"},
		{"", `properties: {weight: "0"}`, "write a number"},
		{"", "properties: {usage.halflife: -1h}", "above zero"},
		{"", "properties: {priority.max: high}", "write a whole number"},
		{"", "properties: {preemption.maxgraceperiod: 0s}", "above zero"},
		{"", "properties: {preemption.within: priorty}", "priority"},
	} {
		text := fmt.Sprintf("partitions: [{name: default, queues: [{name: root, submitacl: '*', properties: {%s}, queues: [\n  {name: a, %s}]}]}]",
			c.root, c.queue)
		queues, diagnostics := parseQueues([]byte(text))
		hasExpectedDiagnostics := len(diagnostics) == 0
		if c.expected != "" {
			hasExpectedDiagnostics = len(diagnostics) == 1 && diagnostics[0].Line == 2 && strings.Contains(diagnostics[0].SuggestedFix, c.expected)
		}
		if queues == nil || !hasExpectedDiagnostics {
			t.Errorf("%s gives %v, expected a warning on line 2 with %q", c.queue, diagnostics, c.expected)
		} else if maxResources := queues.Partition.Root.Children[0].MaxResources; c.expected == "" && maxResources["vcore@spot"] != 500 {
			t.Errorf("the maximum is %v, expected half a core", maxResources)
		}
	}
}
