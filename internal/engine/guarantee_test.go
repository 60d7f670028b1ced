package engine

import (
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// withLeafGuarantee guarantees 1 GiB of memory, because a guarantee that contains only zeros is
// treated as unset. If hasZero is true, it also guarantees zero of the resource name.
func withLeafGuarantee(name resource.Name, hasZero bool) queueOption {
	return func(q *policy.Queue) {
		q.GuaranteedResources = resource.List{resource.Memory: 1 << 30}
		if hasZero {
			q.GuaranteedResources[name] = 0
		}
	}
}

func TestZeroGuaranteePreventsReclaimUnderParentGuarantee(t *testing.T) {
	for hasZero, expected := range map[bool]string{false: "owner=1 borrower=0", true: "owner=0 borrower=1"} {
		leaf := newQueue("leaf", withLeafGuarantee(resource.CPU, hasZero))
		fc := newFakeCluster(t, newPartition(newQueue("team", withGuaranteedCPU(1), withChildren(leaf)), newQueue("spot")))
		fc.addNode("n", 1)
		fc.submitPods("borrower", "root.spot", 1)
		fc.runUntilIdle()
		fc.submitPods("owner", "root.team.leaf", 1)
		fc.advanceAndExpireGracePeriods(time.Hour)
		fc.expectRunningPodCounts(expected)
	}
}

func TestZeroGuaranteeRemovesPreferenceForParentsPool(t *testing.T) {
	cpuInPool := resource.CPU.WithPool("b")
	for hasZero, expectedNode := range map[bool]string{false: "node-b", true: "node-a"} {
		team := newQueue("team", withChildren(newQueue("leaf", withLeafGuarantee(cpuInPool, hasZero))))
		team.GuaranteedResources = resource.List{cpuInPool: 2000}
		partition := newPartition(team)
		partition.Root.Properties.PoolLabel = "pool"
		fc := newFakeCluster(t, partition)
		fc.addNode("node-a", 2, "pool=a")
		fc.addNode("node-b", 2, "pool=b")
		// The node order prefers the emptier node-a.
		fc.submitPods("foreign", "", 1, withOtherScheduler("node-b"))
		fc.submitPods("job", "root.team.leaf", 1)
		fc.runUntilIdle()
		fc.expectAssignedNodes("job", expectedNode)
	}
}
