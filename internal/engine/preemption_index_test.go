package engine

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// TestIndexedVictimSearchMatchesScan compares the decisions of an engine that indexes preemption
// candidates with those of one that scans every node.
func TestIndexedVictimSearchMatchesScan(t *testing.T) {
	const seedCount = 24
	evictionCount := 0
	for seed := range uint64(seedCount) {
		scanned, indexed := recordContendedHistory(t, seed, true), recordContendedHistory(t, seed, false)
		scanned, indexed = append(scanned, "no further decision"), append(indexed, "no further decision")
		for i, expected := range scanned {
			if indexed[i] != expected {
				t.Errorf("seed %d: decision %d is\n%s\nexpected\n%s", seed, i, indexed[i], expected)
				break
			}
			evictionCount += strings.Count(expected, ": evict ")
		}
	}
	if evictionCount < 20*seedCount {
		t.Errorf("%d histories had only %d evictions", seedCount, evictionCount)
	}
}

// drawContendedPolicy returns a policy without maximums, in which most queues may preempt.
func (gen *eventGenerator) drawContendedPolicy() *policy.Partition {
	withRandomSettings := func(q *policy.Queue) {
		if !gen.drawBoolWithChanceOneIn(4) {
			q.GuaranteedResources = newCPUList(int64(gen.drawInt(8, 30)))
			if gen.drawBoolWithChanceOneIn(3) {
				q.GuaranteedResources[resource.Memory] = int64(gen.drawInt(80, 300))
			}
		}
		p := &q.Properties
		p.PreemptionDelay, p.MinRunTime = time.Second, drawElement(gen, 0, 0, 0, 50*time.Second)
		p.PreemptsWithinQueue, p.ReclaimsFromAnyPriority = gen.drawBoolWithChanceOneIn(2), gen.drawBoolWithChanceOneIn(4)
		p.HasPriorityFence, p.PriorityOffset = gen.drawBoolWithChanceOneIn(10), drawElement[int32](gen, 0, 0, 0, 0, 5, -5)
	}
	partition := newPartition(
		newQueue("a", withRandomSettings, withChildren(newQueue("x", withRandomSettings), newQueue("y", withRandomSettings))),
		newQueue("b", withRandomSettings, withChildren(newQueue("x", withRandomSettings), newQueue("y", withRandomSettings))),
		newQueue("c", withRandomSettings))
	partition.IsPreemptionEnabled = true
	return partition
}

// recordContendedHistory returns the decisions for a random history on a full cluster. Its pods
// have few distinct sizes and priorities, so that searches share indexes.
func recordContendedHistory(t *testing.T, seed uint64, disablesIndexes bool) []string {
	random := rand.New(rand.NewPCG(seed, 0))
	gen := &eventGenerator{generatorFeatures: allFeatures, drawInt: func(low, high int) int { return low + random.IntN(high-low+1) }}
	gen.fakeCluster = newFakeCluster(t, gen.drawContendedPolicy())
	gen.options.DisableDiagnosis = true
	gen.restartEngine()
	var transcript []string
	start := gen.now
	gen.onDecisions = func(decisions []model.Decision) {
		for _, decision := range decisions {
			transcript = append(transcript, fmt.Sprintf("%s: %s", gen.now.Sub(start), formatDecision(decision)))
		}
	}
	memory := drawElement[int64](gen, 100, 140)
	setNode := func(index int) {
		gen.setNode(&model.Node{
			Name: fmt.Sprint("n", index), Labels: map[string]string{"pool": drawElement(gen, "p", "q")},
			Capacity: resource.List{resource.CPU: int64(gen.drawInt(4, 8)) * 1000, resource.Memory: memory, resource.Pods: 110},
		})
	}
	const nodeCount = 18
	for i := range nodeCount {
		setNode(i)
	}
	submitApp := func() {
		cpu, count := drawElement[int64](gen, 1, 1, 3), gen.drawInt(1, 8)
		request := resource.List{resource.CPU: cpu * 1000, resource.Memory: int64(gen.drawInt(16, 19)), resource.Pods: 1}
		options := []podOption{func(p *model.Pod) { p.Request = request }, withPriority(drawElement[int32](gen, 0, 0, 10))}
		switch gen.drawInt(0, 9) {
		case 0:
			options = append(options, withPreemptionOptOut)
		case 1:
			options = append(options, withLabel("pool", "p"))
		case 2, 3:
			options = append(options, withGangMembership(&model.Gang{
				Timeout: time.Hour, Style: policy.GangStyleWait, EvictsAllMembers: gen.drawBoolWithChanceOneIn(3),
				Groups: []model.TaskGroup{{Name: "all", MinMember: gen.drawInt(1, count), Request: request}},
			}, "all"))
		}
		gen.appCount++
		// One queue gets half of the applications, so that isSmallQueue has both results.
		queue := drawElement(gen, "root.a.x", drawElement(gen, leafQueuePaths...))
		gen.submitPods(fmt.Sprint("app", gen.appCount), queue, count, options...)
	}
	for range 120 {
		switch pods, event := gen.listPods(), gen.drawInt(0, 39); {
		case event == 0:
			gen.reloadPolicy(gen.drawContendedPolicy())
		case event == 1:
			gen.removeNode(fmt.Sprint("n", gen.drawInt(0, nodeCount-1)))
		case event < 4:
			setNode(gen.drawInt(0, nodeCount-1))
		case event < 8:
			gen.applyRandomEvent()
		case len(pods) < 120:
			submitApp()
		case event < 16:
			gen.terminatePod(drawElement(gen, pods...).UID)
		default:
			app := drawElement(gen, pods...).Submission.App
			for _, p := range pods {
				if p.Submission.App == app {
					gen.removePod(p.UID)
				}
			}
		}
		gen.engine.preemptionEvaluator.DisableIndexes = disablesIndexes
		gen.advanceTime(drawElement(gen, 0, 2*time.Second, 20*time.Second))
		if gen.drawBoolWithChanceOneIn(2) {
			gen.deleteTerminatingPods()
		}
	}
	return transcript
}

// preemptionSetups fill a cluster of 40*n nodes, each with four pods, and submit preemptors.
var preemptionSetups = map[string]backlogSetupFunc{
	"guarantees": func(b *backlogCluster, n int) {
		b.startEngine(newLeafQueues(20*n, withGuaranteedCPU(16))...)
		b.addNodes(40*n, "")
		b.submitUnevenLoad(20*n, func(i int) string { return fmt.Sprint("root.q", i) })
	},
	"guarantees of parents": func(b *backlogCluster, n int) {
		var parents []*policy.Queue
		for i := range 10 * n {
			parents = append(parents,
				newQueue(fmt.Sprint("p", i), withGuaranteedCPU(32), withChildren(newLeafQueues(2, withGuaranteedCPU(16))...)))
		}
		b.startEngine(parents...)
		b.addNodes(40*n, "")
		b.submitUnevenLoad(20*n, func(i int) string { return fmt.Sprintf("root.p%d.q%d", i/2, i%2) })
	},
	"minimum run time": func(b *backlogCluster, n int) {
		withMinRunTime := withProperties(func(p *policy.Properties) { p.MinRunTime = 2 * time.Minute })
		b.startEngine(newLeafQueues(20*n, withGuaranteedCPU(16), withMinRunTime)...)
		b.addNodes(40*n, "")
		b.submitUnevenLoad(20*n, func(i int) string { return fmt.Sprint("root.q", i) })
	},
	"within one queue": func(b *backlogCluster, n int) {
		b.submitRisingPriorities(1, n, func(int) podOption { return withCPU(2) })
	},
	"within many queues": func(b *backlogCluster, n int) {
		b.submitRisingPriorities(5*n, n, func(int) podOption { return withCPU(2) })
	},
	"unique requests": func(b *backlogCluster, n int) { b.submitRisingPriorities(1, n, withUniqueMemoryRequest) },
	"gangs": func(b *backlogCluster, n int) {
		b.submitRisingPriorities(1, n, func(int) podOption { return withGangMembership(newWaitStyleGang(4, 2), "all") })
	},
}

// submitUnevenLoad lets every fourth of queueCount queues use four times its guarantee, and then
// submits pods for the guarantees of the others.
func (b *backlogCluster) submitUnevenLoad(queueCount int, getPath func(i int) string) {
	for i := 0; i < queueCount; i += 4 {
		b.submitPods(getPath(i), 32)
	}
	b.runUntilTime(b.now.Add(time.Minute))
	for i := range queueCount {
		if i%4 != 0 {
			b.submitPods(getPath(i), 8)
		}
	}
}

// submitRisingPriorities submits one cluster's capacity of applications for each of three
// priorities, to queueCount queues with PreemptsWithinQueue.
func (b *backlogCluster) submitRisingPriorities(queueCount, n int, newOption func(appIndex int) podOption) {
	b.startEngine(newLeafQueues(queueCount, withProperties(func(p *policy.Properties) { p.PreemptsWithinQueue = true }))...)
	b.addNodes(40*n, "")
	for priority := range int32(3) {
		for i := range 40 * n {
			b.submitPods(fmt.Sprint("root.q", i%queueCount), 4, withPriority(priority), newOption(i))
		}
		b.runUntilTime(b.now.Add(2 * time.Minute))
	}
}

func TestPreemptionWorkScalesLinearlyWithCluster(t *testing.T) {
	for name, setUp := range preemptionSetups {
		t.Run(name, func(t *testing.T) {
			measureWork := func(n int) uint64 {
				b := newBacklogCluster()
				setUp(b, n)
				b.runUntilTime(b.now.Add(2 * time.Minute))
				if evictionCount := len(b.pods) - len(b.engine.cache.Pods); evictionCount < 100*n {
					t.Fatalf("%d pods were evicted, expected at least %d", evictionCount, 100*n)
				}
				return b.engine.placer.NodeCheckCount
			}
			if checkCount, scaledCheckCount := measureWork(1), measureWork(10); scaledCheckCount > 15*checkCount {
				t.Errorf("%d node checks grew to %d", checkCount, scaledCheckCount)
			}
		})
	}
}
