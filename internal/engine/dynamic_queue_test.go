package engine

import (
	"maps"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func newAutoCreatePartition(children ...*policy.Queue) *policy.Partition {
	partition := newPartition(children...)
	partition.Rules[0].CreatesQueue = true
	return partition
}

func withTemplate(quota policy.Quota) queueOption {
	return func(q *policy.Queue) {
		q.IsParent, q.Template = true, &policy.QueueTemplate{Quota: quota, Properties: policy.DefaultProperties()}
	}
}

func withNamespaceQuota(quota policy.Quota) podOption {
	return func(p *model.Pod) { p.Submission.NamespaceQuota = quota }
}

func withNamespaceGuarantee(cpu int64) podOption {
	return withNamespaceQuota(policy.Quota{GuaranteedResources: newCPUList(cpu)})
}

func (fc *fakeCluster) findQueueView(path string) *model.QueueView {
	fc.t.Helper()
	for queues := []*model.QueueView{fc.engine.View().Root}; len(queues) > 0; queues = append(queues[1:], queues[0].Children...) {
		if queues[0].Path == path {
			return queues[0]
		}
	}
	fc.t.Fatalf("queue %s does not exist", path)
	return nil
}

// expectGuarantees checks the guarantee of each queue path in expected, both in the engine and in
// a copy that is built from its snapshot.
func (fc *fakeCluster) expectGuarantees(expected map[string]resource.List) {
	fc.t.Helper()
	fc.runUntilIdle()
	copied := *fc
	copied.engine = fc.buildEngineFromSnapshot()
	for path, guarantee := range expected {
		actual, actualInSnapshot := fc.findQueueView(path).GuaranteedResources, copied.findQueueView(path).GuaranteedResources
		if !maps.Equal(actual, guarantee) || !maps.Equal(actualInSnapshot, guarantee) {
			fc.t.Fatalf("queue %s is guaranteed {%s}, and {%s} in a snapshot, expected {%s}", path, actual, actualInSnapshot, guarantee)
		}
	}
}

func TestDynamicQueueReclaimsOnlyUnassignedParentGuarantee(t *testing.T) {
	for name, c := range map[string]struct {
		templateGuarantee, namespaceGuarantee resource.List
		expected                              string
	}{
		"annotation":                   {nil, newCPUList(96), "greedy=2 sibling=6"},
		"template":                     {newCPUList(96), nil, "greedy=2 sibling=6"},
		"annotation of other resource": {nil, resource.List{resource.Pods: 96}, "greedy=0 sibling=8"},
	} {
		t.Run(name, func(t *testing.T) {
			team := newQueue("team", withGuaranteedCPU(3), withChildren(newQueue("sibling", withGuaranteedCPU(1))),
				withTemplate(policy.Quota{GuaranteedResources: c.templateGuarantee}))
			fc := newFakeCluster(t, newAutoCreatePartition(team))
			fc.addNode("n", 8)
			fc.submitPods("sibling", "root.team.sibling", 8)
			fc.runUntilIdle()
			fc.submitPods("greedy", "root.team.made", 6, withNamespaceQuota(policy.Quota{GuaranteedResources: c.namespaceGuarantee}))
			fc.completePreemption()
			fc.expectRunningPodCounts(c.expected)
		})
	}
}

func TestExcessiveGuaranteeDoesNotProtectBorrowedResources(t *testing.T) {
	partition := newAutoCreatePartition(newQueue("team", withGuaranteedCPU(4),
		withChildren(newQueue("sibling", withGuaranteedCPU(4)))))
	fc := newFakeCluster(t, partition)
	fc.addNode("n", 4)
	fc.submitPods("greedy", "root.team.made", 4, withNamespaceGuarantee(96))
	fc.runUntilIdle()
	fc.submitPods("sibling", "root.team.sibling", 4)
	fc.completePreemption()
	fc.expectRunningPodCounts("sibling=4 greedy=0")
}

func TestExcessiveGuaranteeDoesNotChangeQueueOrder(t *testing.T) {
	partition := newAutoCreatePartition(newQueue("team", withGuaranteedCPU(4),
		withChildren(newQueue("sibling", withGuaranteedCPU(2)))))
	fc := newFakeCluster(t, partition)
	fc.submitPods("greedy", "root.team.made", 8, withNamespaceGuarantee(96))
	fc.submitPods("sibling", "root.team.sibling", 8)
	fc.addNode("n", 8)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("sibling=4 greedy=4")
}

func TestDynamicQueueGuaranteeIsBoundedByAncestors(t *testing.T) {
	cpuAndGPU := resource.List{resource.CPU: 96_000, gpuResource: 96}
	for name, c := range map[string]struct {
		topLevelQueue                *policy.Queue
		namespaceGuarantee, expected resource.List
	}{
		"no guarantee or maximum": {
			newQueue("org", withChildren()),
			cpuAndGPU, cpuAndGPU,
		},
		"within the guarantee": {
			newQueue("org", withGuaranteedCPU(8), withChildren()),
			newCPUList(3), newCPUList(3),
		},
		"grandparent": {
			newQueue("org", withGuaranteedCPU(8), withChildren(newQueue("team", withChildren()),
				newQueue("other", withChildren(newQueue("x", withGuaranteedCPU(3)))))),
			newCPUList(96), newCPUList(5),
		},
		"nearest guarantee": {
			newQueue("org", withGuaranteedCPU(8), withChildren(newQueue("team", withGuaranteedCPU(2), withChildren()))),
			newCPUList(96), newCPUList(2),
		},
		"maximum": {
			newQueue("org", withMaxCPU(8), withChildren(newQueue("other", withGuaranteedCPU(3)))),
			cpuAndGPU, resource.List{resource.CPU: 5000, gpuResource: 96},
		},
		"own maximum": {
			newQueue("org", withGuaranteedCPU(8), withTemplate(policy.Quota{MaxResources: newCPUList(4)})),
			newCPUList(96), newCPUList(4),
		},
		"nothing left": {
			newQueue("org", withGuaranteedCPU(8), withChildren(newQueue("other", withGuaranteedCPU(8)))),
			newCPUList(96), nil,
		},
		"unnamed resource": {
			newQueue("org", withGuaranteedCPU(8), withChildren()),
			cpuAndGPU, newCPUList(8),
		},
		"named by the template": {
			newQueue("org", withGuaranteedCPU(8), withTemplate(policy.Quota{GuaranteedResources: resource.List{gpuResource: 2}})),
			cpuAndGPU, resource.List{resource.CPU: 8000, gpuResource: 2},
		},
	} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newAutoCreatePartition(c.topLevelQueue))
			fc.submitPods("job", "root.org.team.made", 1, withNamespaceQuota(policy.Quota{GuaranteedResources: c.namespaceGuarantee}))
			fc.expectGuarantees(map[string]resource.List{"root.org.team.made": c.expected})
		})
	}
}

func TestDynamicQueuesDivideParentGuaranteeRegardlessOfCreationOrder(t *testing.T) {
	requested := map[string]int64{"a": 96, "b": 2, "c": 10}
	for _, order := range [][]string{{"a", "b", "c"}, {"c", "b", "a"}} {
		fc := newFakeCluster(t, newAutoCreatePartition(newQueue("team", withGuaranteedCPU(12), withChildren())))
		for _, name := range order {
			fc.submitPods(name, "root.team."+name, 1, withNamespaceGuarantee(requested[name]))
			fc.advanceTime(time.Second)
		}
		divided := map[string]resource.List{"root.team.a": newCPUList(5), "root.team.b": newCPUList(2), "root.team.c": newCPUList(5)}
		fc.expectGuarantees(divided)
		fc.restartEngine()
		fc.expectGuarantees(divided)

		fc.removePod(fc.listPodsByPrefix("a")[0].UID)
		fc.advanceTime(time.Minute)
		fc.expectGuarantees(map[string]resource.List{"root.team.b": newCPUList(2), "root.team.c": newCPUList(10)})
		fc.reloadPolicy(newAutoCreatePartition(newQueue("team", withGuaranteedCPU(12),
			withChildren(newQueue("listed", withGuaranteedCPU(10))))))
		fc.expectGuarantees(map[string]resource.List{"root.team.b": newCPUList(1), "root.team.c": newCPUList(1)})
		fc.reloadPolicy(newAutoCreatePartition(newQueue("team", withChildren())))
		fc.expectGuarantees(map[string]resource.List{"root.team.b": newCPUList(2), "root.team.c": newCPUList(10)})
	}
}
