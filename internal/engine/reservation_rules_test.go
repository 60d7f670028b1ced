package engine

import (
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

func withAppIDAndOwner(app string, owner model.UID) podOption {
	return func(p *model.Pod) { p.Submission.App, p.Owner = app, owner }
}

// submitWaitingGang submits a gang with the style Wait, and advances the time by a second.
func (fc *fakeCluster) submitWaitingGang(name, queue string, memberCount int, cpu int64, options ...podOption) {
	gang := newWaitStyleGang(memberCount, cpu)
	gang.Timeout = 1000 * time.Hour
	options = append(options, withAnonymousUser, withCPU(cpu), withGangMembership(gang, "all"))
	fc.submitPods(name, queue, memberCount, options...)
	fc.advanceTime(time.Second)
}

func TestReservationDoesNotBlockPodsOfAwaitedDriver(t *testing.T) {
	for name, c := range map[string]struct {
		memberCPU    int64
		isControlled bool
		options      []podOption
		expected     string
	}{
		"driver is the controller":        {4, true, nil, "executor=2 other=0"},
		"driver is the originator":        {4, false, []podOption{withLabel("role", "executor")}, "executor=2 other=0"},
		"pods are replicas of originator": {4, false, nil, "executor=0 other=0"},
		"gang fits beside the driver":     {3, true, nil, "executor=0 other=0"},
	} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("spark"), newQueue("train")))
			fc.addNode("a", 4)
			fc.addNode("b", c.memberCPU)
			fc.submitPods("driver", "root.spark", 1, withAnonymousUser, onNode("a"))
			fc.submitPods("busy", "root.spark", 1, withAnonymousUser, onNode("b"))
			fc.submitWaitingGang("train", "root.train", 2, c.memberCPU)
			var owner model.UID
			if c.isControlled {
				owner = fc.listPodsByPrefix("driver")[0].UID
			}
			fc.submitPods("other", "root.spark", 1, withAnonymousUser)
			fc.submitPods("executor", "root.spark", 2, append(c.options, withAnonymousUser, withAppIDAndOwner("driver", owner))...)
			fc.advanceTime(time.Second)
			fc.expectRunningPodCounts(c.expected)
		})
	}
}

func TestQuotaReservationDoesNotBlockPodsOfAwaitedDriver(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(4))))
	fc.addNode("n", 16)
	fc.submitPods("busy", "root.q", 1, withAnonymousUser)
	fc.submitPods("driver", "root.q", 1, withAnonymousUser)
	fc.runUntilIdle()
	fc.submitWaitingGang("train", "root.q", 4, 1, withPriority(1))
	fc.finishPods("busy", 1)
	fc.submitPods("other", "root.q", 1, withAnonymousUser)
	fc.submitPods("executor", "root.q", 2, withAnonymousUser, withAppIDAndOwner("driver", fc.listPodsByPrefix("driver")[0].UID))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("executor=2 other=0")
	fc.finishPods("executor", 2)
	fc.finishPods("driver", 1)
	fc.expectRunningPodCounts("train=4 other=0")
}

func TestReservationBlocksOnlyQuotaThatOccupyingPodsDoNotRelease(t *testing.T) {
	fc := newFakeCluster(t, newPartition(
		newQueue("org", withMaxCPU(8), withChildren(newQueue("bulk"), newQueue("web"))), newQueue("outside", withMaxCPU(1))))
	fc.addNode("a", 4, "pool=a")
	fc.addNode("b", 8, "pool=b")
	fc.submitPods("busy", "root.org.bulk", 3, withAnonymousUser, withLabel("pool", "a"))
	fc.runUntilIdle()
	fc.submitWaitingGang("next", "root.org.bulk", 4, 1, withPriority(10), withLabel("pool", "a"))
	fc.submitPods("web", "root.org.web", 5, withAnonymousUser, withLabel("pool", "b"))
	fc.submitPods("outsider", "root.outside", 1, withAnonymousUser, withLabel("pool", "a"))
	for range 3 {
		fc.advanceTime(time.Second)
		fc.expectRunningPodCounts("web=4 next=0 outsider=0")
		fc.finishPods("busy", 1)
	}
	fc.expectRunningPodCounts("web=4 next=4")
}

// newClusterWithOldPod returns two nodes of one CPU, of which one has run a pod without a limit for
// 30 days. A gang that needs both is pending.
func newClusterWithOldPod(t *testing.T, options ...queueOption) *fakeCluster {
	fc := newFakeCluster(t, newPartition(newQueue("q", options...)))
	fc.addNode("a", 1)
	fc.addNode("b", 1)
	fc.submitPods("old", "root.q", 1, withAnonymousUser)
	fc.advanceTime(30 * 24 * time.Hour)
	fc.submitWaitingGang("wide", "root.q", 2, 1)
	return fc
}

func TestCostlyReservationIsSuspendedForAtMostSevenDays(t *testing.T) {
	fc := newClusterWithOldPod(t)
	fc.submitPods("low", "root.q", 1, withAnonymousUser, withPriority(-1))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("low=0")
	fc.submitPods("small", "root.q", 3, withAnonymousUser)
	fc.advanceTime(7*24*time.Hour - time.Minute)
	fc.expectRunningPodCounts("small=1")
	fc.finishPods("small", 1)
	fc.expectRunningPodCounts("small=1")
	fc.advanceTime(time.Minute)
	fc.finishPods("small", 1)
	fc.expectRunningPodCounts("small=0")
	fc.finishPods("old", 1)
	fc.expectRunningPodCounts("wide=2")
}

func TestSuspendedReservationResumesWhenOldPodTerminates(t *testing.T) {
	fc := newClusterWithOldPod(t)
	fc.submitPods("small", "root.q", 2, withAnonymousUser)
	fc.advanceTime(time.Minute)
	fc.expectRunningPodCounts("small=1")
	fc.finishPods("old", 1)
	fc.expectRunningPodCounts("small=1")
	fc.finishPods("small", 1)
	fc.expectRunningPodCounts("wide=2")
}

func TestReservationOfStrictQueueIsNeverSuspended(t *testing.T) {
	for name, setProperty := range map[string]func(*policy.Properties){
		"disabled": func(p *policy.Properties) { p.IsBackfillDisabled = true },
		"limits":   func(p *policy.Properties) { p.BackfillsOnLimitsOnly = true },
	} {
		t.Run(name, func(t *testing.T) {
			fc := newClusterWithOldPod(t, withProperties(setProperty))
			fc.submitPods("small", "root.q", 1, withAnonymousUser)
			fc.advanceTime(2 * time.Hour)
			fc.expectRunningPodCounts("small=0")
		})
	}
}

func TestReservationIsSuspendedWhenBacklogGrows(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a", 1)
	fc.addNode("b", 1)
	fc.submitPods("busy", "root.q", 1, withAnonymousUser)
	fc.advanceTime(10 * time.Hour)
	fc.submitWaitingGang("wide", "root.q", 2, 1)
	fc.submitPods("small", "root.q", 1, withAnonymousUser)
	fc.advanceTime(2 * time.Hour)
	fc.expectRunningPodCounts("small=0")
	fc.submitPods("small", "root.q", 40, withAnonymousUser)
	fc.advanceTime(time.Hour)
	fc.expectRunningPodCounts("small=1")
}

func TestExclusiveReservationGivesNoPrecedenceOnOtherNodes(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a", 4)
	fc.addNode("b", 4)
	fc.submitPods("busy", "root.q", 1, withAnonymousUser, withCPU(2), onNode("a"))
	fc.submitPods("busy", "root.q", 1, withAnonymousUser, withCPU(2), onNode("b"))
	fc.submitPods("first", "root.q", 1, withAnonymousUser, withLabel("pool", "new"))
	fc.advanceTime(time.Second)
	fc.submitPods("large", "root.q", 1, withAnonymousUser, withCPU(4))
	fc.advanceTime(time.Minute)
	fc.expectReservedNodes("large", 1)
	fc.addNode("c", 4, "pool=new")
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("first=1 large=0")
}
