package engine

import (
	"fmt"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

func withPreemptionOptOut(p *model.Pod) { p.OptsOutOfPreemption = true }
func withPreemptNever(p *model.Pod)     { p.NeverPreempts = true }

// expectReservedNodes checks the number of pods with the given prefix that have reserved a node.
func (fc *fakeCluster) expectReservedNodes(prefix string, expected int) {
	fc.t.Helper()
	ref, count := fc.newReferenceModel(), 0
	for _, p := range fc.listPodsByPrefix(prefix) {
		if ref.findPodView(p).ReservedNode != "" {
			count++
		}
	}
	if count != expected {
		fc.t.Fatalf("the pods of %s have reserved %d nodes, expected %d", prefix, count, expected)
	}
}

func TestDaemonSetPodEvictsLowerPriorityOrRecentEqualPriorityPod(t *testing.T) {
	for name, c := range map[string]struct {
		victimOptions, daemonSetPodOptions []podOption
		runTime                            time.Duration
		expected                           string
	}{
		"lower priority":            {[]podOption{withPriority(-1)}, nil, time.Hour, "agent=1 train=0"},
		"lower priority, opted out": {[]podOption{withPriority(-1), withPreemptionOptOut}, nil, time.Hour, "agent=1 train=0"},
		"equal priority, 59 s":      {nil, nil, 59 * time.Second, "agent=1 train=0"},
		"equal priority, 60 s":      {nil, nil, time.Minute, "agent=0 train=1"},
		"equal priority, opted out": {[]podOption{withPreemptionOptOut}, nil, 0, "agent=0 train=1"},
		"higher priority":           {[]podOption{withPriority(1)}, nil, 0, "agent=0 train=1"},
		"preemptionPolicy Never":    {[]podOption{withPriority(-1)}, []podOption{withPreemptNever}, 0, "agent=0 train=1"},
	} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("work"), newQueue("other")))
			fc.addNode("n", 4)
			fc.submitPods("train", "root.work", 1, append(c.victimOptions, withCPU(4))...)
			fc.advanceTime(c.runTime)
			fc.restartEngine()
			fc.submitPods("agent", "root.other", 1, append(c.daemonSetPodOptions, withDaemonSetNode("n"))...)
			fc.completePreemption()
			fc.expectRunningPodCounts(c.expected)
		})
	}
}

func TestDaemonSetPodDoesNotEvictEqualPriorityPreemptor(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("spot"), newQueue("paid", withGuaranteedCPU(4)), newQueue("other")))
	fc.addNode("n", 4)
	fc.submitPods("borrower", "root.spot", 1, withCPU(4))
	fc.advanceTime(time.Hour)
	fc.submitPods("agent", "root.other", 1, withDaemonSetNode("n"))
	fc.submitPods("owner", "root.paid", 1, withCPU(4))
	fc.completePreemption()
	fc.completePreemption()
	fc.expectRunningPodCounts("owner=1 borrower=0 agent=0")
}

func TestDaemonSetPodReservesItsNodeInFullCluster(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("work"), newQueue("other")))
	fc.addNode("n", 2)
	fc.submitPods("train", "root.work", 2)
	fc.advanceTime(time.Hour)
	fc.submitPods("backlog", "root.work", 5, withPreemptionOptOut, withUser("ben"))
	fc.submitPods("agent", "root.other", 1, withCPU(2), withDaemonSetNode("n"))
	fc.advanceTime(time.Minute)
	fc.expectReservedNodes("agent", 1)
	fc.finishPods("train", 1)
	fc.expectRunningPodCounts("train=1 backlog=0 agent=0")
	fc.finishPods("train", 1)
	fc.expectRunningPodCounts("backlog=0 agent=1")
}

func TestDaemonSetReservationsAreBoundedByResourceLimits(t *testing.T) {
	for name, limit := range map[string]queueOption{
		"maximum":    withMaxCPU(4),
		"user limit": func(q *policy.Queue) { q.Limits = []policy.Limit{{Users: []string{"*"}, MaxResources: newCPUList(4)}} },
		"pool":       withPoolMaxCPU("p", 4),
	} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPooledPartition(newQueue("work"), newQueue("other", limit)))
			for i := range 6 {
				fc.addNode(fmt.Sprint("n", i), 2, "pool=p")
				fc.submitPods("train", "root.work", 1, onNode(fmt.Sprint("n", i)), withPreemptionOptOut)
			}
			for i := range 6 {
				fc.submitPods("agent", "root.other", 1, withCPU(2), withDaemonSetNode(fmt.Sprint("n", i)))
			}
			fc.advanceTime(time.Minute)
			fc.expectReservedNodes("agent", 2)
			fc.submitPods("small", "root.work", 6, withPreemptionOptOut)
			fc.advanceTime(time.Second)
			fc.expectRunningPodCounts("small=4 train=6 agent=0")

			// The reservations are removed once other pods use the quota.
			fc.addNode("spare", 4, "pool=p")
			fc.submitPods("sibling", "root.other", 1, withCPU(4), onNode("spare"))
			fc.advanceTime(time.Minute)
			fc.expectReservedNodes("agent", 0)
		})
	}
}

func TestDaemonSetPodDoesNotEvictBeyondItsResourceLimits(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("work"), newQueue("other", withMaxCPU(2))))
	for _, node := range []string{"a", "b", "c"} {
		fc.addNode(node, 2)
		fc.submitPods("train", "root.work", 1, withCPU(2), onNode(node))
		fc.submitPods("agent", "root.other", 1, withCPU(2), withPriority(100), withDaemonSetNode(node))
	}
	fc.completePreemption()
	fc.expectRunningPodCounts("agent=1 train=2")
	fc.expectReservedNodes("agent", 0)
}

func TestHigherPriorityPodKeepsReservationAgainstDaemonSetPod(t *testing.T) {
	for _, order := range [][]string{{"agent", "large"}, {"large", "agent"}} {
		t.Run(order[0]+" first", func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("work"), newQueue("other")))
			fc.addNode("n", 4, "pool=p")
			fc.addNode("elsewhere", 4)
			fc.submitPods("train", "root.work", 1, withCPU(3), onNode("n"))
			options := map[string][]podOption{
				"agent": {withCPU(2), withPriority(-1), withDaemonSetNode("n")},
				"large": {withCPU(4), withLabel("pool", "p")},
			}
			for _, name := range order {
				fc.submitPods(name, "root.other", 1, options[name]...)
				fc.advanceTime(time.Minute)
			}
			fc.expectReservedNodes("large", 1)
			fc.expectReservedNodes("agent", 0)
		})
	}
}
