package config

import (
	"testing"
	"time"
)

func TestMaxRunTimeAndBackfillPropertiesAreInherited(t *testing.T) {
	parent := parseFirstQueue(t,
		`{name: a, properties: {runtime.max: 8h, backfill: Disabled}, queues: [{name: plain}, {name: own, properties: {runtime.max: 48h, backfill: enabled}}]}`)
	plain, own := parent.Children[0].Properties, parent.Children[1].Properties
	assertEqual(t, plain.MaxRunTime, 8*time.Hour)
	assertEqual(t, plain.IsBackfillDisabled, true)
	assertEqual(t, own.MaxRunTime, 48*time.Hour)
	assertEqual(t, own.IsBackfillDisabled, false)
}

func TestRestartableIsInherited(t *testing.T) {
	parent := parseFirstQueue(t,
		`{name: a, properties: {restartable: true}, queues: [{name: plain}, {name: own, properties: {restartable: "false"}}]}`)
	assertEqual(t, parent.Children[0].Properties.Restartable, true)
	assertEqual(t, parent.Children[1].Properties.Restartable, false)
	assertEqual(t, parseFirstQueue(t, `{name: a}`).Properties.Restartable, false)
}

func TestBackfillOnLimitsIsInherited(t *testing.T) {
	parent := parseFirstQueue(t,
		`{name: a, properties: {backfill: Limits}, queues: [{name: plain}, {name: own, properties: {backfill: enabled}}]}`)
	plain, own := parent.Children[0].Properties, parent.Children[1].Properties
	assertEqual(t, plain.BackfillsOnLimitsOnly, true)
	assertEqual(t, plain.IsBackfillDisabled, false)
	assertEqual(t, own.BackfillsOnLimitsOnly, false)
}
