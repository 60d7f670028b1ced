package config

import "testing"

func TestValidateWarnsOfQueueFileUnderIgnoredHelmValue(t *testing.T) {
	const file = "partitions: [{queues: [{name: a, submitacl: a}]}]"
	const warning = " the chart does not read a queue file from this value"
	assertDiagnostics(t, nil, "replicaCount: 2\nqueues: |\n  "+file, "warning 2:1"+warning)
	assertDiagnostics(t, nil, "replicaCount: 2\nqueues:\n  "+file, "warning 2:1"+warning)
	assertDiagnostics(t, nil, "replicaCount: 2\nqueues: [{name: a}]", "warning 2:1"+warning)
	assertDiagnostics(t, nil, "replicaCount: 2\nscheduler:\n  config: |\n    "+file, "warning 3:3"+warning)
	assertDiagnostics(t, nil, "narwhal:\n  replicaCount: 2\n  "+file, "warning 3:3"+warning)
	assertDiagnostics(t, nil, "kind: HelmRelease\nspec:\n  chartRef: {name: narwhal}\n  values:\n    queues: |\n      "+file,
		"warning 5:5"+warning)
	assertDiagnostics(t, nil, "shared: &file |\n  "+file+"\nyunikornDefaults:\n  queues.yaml: *file")
	assertDiagnostics(t, nil, "replicaCount: 2\nkafka: {partitions: 3}")
}

func TestZeroPoolMaximumDoesNotWarn(t *testing.T) {
	tree := func(maximum string) string {
		return newQueueFile("{name: root, submitacl: '*', properties: {pool.label: model}, queues: [\n{name: a, resources: {max: " + maximum + "}}]}")
	}
	assertDiagnostics(t, nil, tree("{nvidia.com/gpu@l4: 0}"))
	assertDiagnostics(t, nil, tree("{nvidia.com/gpu: 0}"), "warning 2:23 a max of only zeros")
}
