package engine

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// drawQueues returns a random YAML list of queues. It uses few distinct names, so that a reload
// converts leaves to parents and changes or removes their settings.
func drawQueues(t *rapid.T, depth int) string {
	var queues []string
	names := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a", "B", "b", "root", "default"}), 0, 3, strings.ToLower)
	for _, name := range names.Draw(t, "names") {
		queues = append(queues, drawQueue(t, name, depth))
	}
	return "[" + strings.Join(queues, ", ") + "]"
}

func drawQueue(t *rapid.T, name string, depth int) string {
	entries := []string{"name: " + name}
	for _, choices := range [][]string{
		{"parent: true"},
		{"submitacl: '*'", "adminacl: ' lab'"},
		{fmt.Sprint("maxapplications: ", depth+1)},
		{"resources: {max: {vcore: 4}}", "resources: {max: {cpu: 0}}", "resources: {guaranteed: {memory: 1Gi}}"},
		{
			"properties: {application.sort.policy: fair, priority.offset: 5}",
			"properties: {preemption.policy: disabled, priority.policy: fence}",
		},
		{"childtemplate: {maxapplications: 1}", "childtemplate: {resources: {max: {vcore: 1}}}"},
		{"limits: [{users: ['*'], maxapplications: 1}]", "limits: [{groups: [lab], maxresources: {memory: 1Gi}}]"},
	} {
		if rapid.IntRange(0, 3).Draw(t, "present") == 3 {
			entries = append(entries, rapid.SampledFrom(choices).Draw(t, "entry"))
		}
	}
	if depth > 0 {
		entries = append(entries, "queues: "+drawQueues(t, depth-1))
	}
	return "{" + strings.Join(entries, ", ") + "}"
}

// validPolicyGenerator generates policies from random queue files that config.ParseQueues accepts.
var validPolicyGenerator = rapid.Custom(func(t *rapid.T) *policy.Partition {
	const rules = "[{name: provided, create: true}, {name: user, create: true, parent: {name: tag, value: namespace, create: true}}]"
	text := fmt.Sprintf("partitions: [{placementrules: %s, queues: [%s]}]", rules, drawQueue(t, "root", 2))
	queues, diagnostics := config.ParseQueues([]byte(text))
	if queues == nil {
		t.Skip(diagnostics)
	}
	return queues.Partition
})

func TestValidPolicyLoadsAndReloadEqualsInitialLoad(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		fc := newFakeCluster(t, validPolicyGenerator.Draw(t, "first"))
		fc.addNode("n", 8)
		for i := range 3 {
			// Completed applications must not affect the state after the reload.
			queue := rapid.SampledFrom([]string{"", "root.a", "root.b.a", "root.new.a"}).Draw(t, "queue")
			fc.submitPods(fmt.Sprint("app", i), queue, 2, withUser("ada", "lab"))
			fc.runUntilIdle()
			for _, p := range fc.listPods() {
				fc.removePod(p.UID)
			}
			fc.advanceTime(time.Minute)

			fc.reloadPolicy(validPolicyGenerator.Draw(t, "next"))
			fc.runUntilIdle()
			restarted := newFakeCluster(t, fc.policy)
			restarted.addNode("n", 8)
			restarted.runUntilIdle()
			if diff := cmp.Diff(restarted.engine.View().Root, fc.engine.View().Root, cmpopts.EquateEmpty()); diff != "" {
				t.Fatalf("(-fresh +reloaded):\n%s", diff)
			}
		}
	})
}
