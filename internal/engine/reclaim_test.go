package engine

import (
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

const oneYear = 365 * 24 * time.Hour

func withGracePeriod(d time.Duration) podOption { return func(p *model.Pod) { p.GracePeriod = d } }

// advanceAndExpireGracePeriods advances the time by d, and deletes each terminating pod only when
// its grace period ends, as if it ignored SIGTERM.
func (fc *fakeCluster) advanceAndExpireGracePeriods(d time.Duration) {
	fc.t.Helper()
	for end := fc.now.Add(d); fc.now.Before(end); fc.runUntilIdle() {
		fc.advanceTime(10 * time.Second)
		for _, p := range fc.listPods() {
			if p.IsTerminating && !p.DeletionTimestamp.After(fc.now) {
				fc.removePod(p.UID)
			}
		}
	}
}

func TestLongGracePeriodDoesNotRetainBorrowedResources(t *testing.T) {
	for name, c := range map[string]struct {
		nodeCPU       int64
		isTerminating bool
	}{
		"running":                              {2, false},
		"deleted by its owner":                 {2, true},
		"running, at the parent's maximum":     {8, false},
		"terminating, at the parent's maximum": {8, true},
	} {
		t.Run(name, func(t *testing.T) {
			children := withChildren(newQueue("spot", withGuaranteedCPU(1)), newQueue("paid", withGuaranteedCPU(1)))
			fc := newFakeCluster(t, newPartition(newQueue("org", withMaxCPU(max(10-c.nodeCPU, 2)), children)))
			fc.addNode("n", c.nodeCPU)
			fc.submitPods("borrower", "root.org.spot", 2, withGracePeriod(oneYear))
			fc.runUntilIdle()
			for _, p := range fc.listPodsByPrefix("borrower") {
				if c.isTerminating {
					fc.terminatePod(p.UID)
				}
			}
			fc.submitPods("owner", "root.org.paid", 1)
			fc.advanceAndExpireGracePeriods(10 * time.Minute)
			fc.expectRunningPodCounts("owner=0")
			fc.advanceAndExpireGracePeriods(time.Minute)
			fc.expectRunningPodCounts("owner=1")
			if actual := len(fc.listPodsByPrefix("borrower")); actual != 1 {
				t.Errorf("%d pods of the borrower are left, expected 1", actual)
			}
		})
	}
}

func TestVictimKeepsGracePeriodWithinQueueMaximum(t *testing.T) {
	spot := newQueue("spot", withProperties(func(p *policy.Properties) { p.MaxGracePeriod = time.Hour }))
	fc := newFakeCluster(t, newPartition(spot, newQueue("paid", withGuaranteedCPU(1))))
	fc.addNode("n", 1)
	fc.submitPods("borrower", "root.spot", 1, withGracePeriod(time.Hour))
	fc.runUntilIdle()
	fc.submitPods("owner", "root.paid", 1)
	fc.advanceTime(time.Minute)
	if evictions := filterDecisions[model.EvictPod](fc.decisionLog); len(evictions) != 1 || evictions[0].GracePeriod != 0 {
		t.Errorf("the evictions are %+v, expected one with the pod's own grace period", evictions)
	}
}

func TestLongTerminationWithinGuaranteeIsNeitherShortenedNorWaitedFor(t *testing.T) {
	fc := newFakeCluster(t,
		newPartition(newQueue("saving", withGuaranteedCPU(1)), newQueue("spot"), newQueue("paid", withGuaranteedCPU(1))))
	fc.addNode("n", 2)
	fc.submitPods("checkpoint", "root.saving", 1, withGracePeriod(oneYear))
	fc.submitPods("borrower", "root.spot", 1)
	fc.runUntilIdle()
	fc.terminatePod(fc.listPodsByPrefix("checkpoint")[0].UID)
	fc.submitPods("owner", "root.paid", 1)
	fc.advanceAndExpireGracePeriods(time.Hour)
	fc.expectRunningPodCounts("owner=1 borrower=0")
	if len(fc.listPodsByPrefix("checkpoint")) != 1 {
		t.Error("the grace period of a pod within its guarantee was shortened")
	}
}

func TestUnevictableMemberDoesNotProtectGangFromGroupEviction(t *testing.T) {
	for name, c := range map[string]struct {
		extraOptions []podOption
		expected     string
	}{
		"a DaemonSet's pod":          {[]podOption{withDaemonSetNode("side")}, "owner=1 train=0 extra=1"},
		"below the minimum run time": {nil, "owner=1 train=0 extra=0"},
	} {
		t.Run(name, func(t *testing.T) {
			spot := newQueue("spot", withProperties(func(p *policy.Properties) { p.MinRunTime = 10 * time.Minute }))
			fc := newFakeCluster(t, newPartition(spot, newQueue("paid", withGuaranteedCPU(2))))
			fc.addNode("n", 2)
			g := newGang(2, 1)
			g.EvictsAllMembers = true
			fc.submitPods("train", "root.spot", 2, withGangMembership(g, "all"))
			fc.advanceTime(time.Hour)
			fc.addNode("side", 1)
			fc.submitPods("extra", "root.spot", 1, append(c.extraOptions, withGangMembership(g, "all"), withAppID("train"))...)
			fc.runUntilIdle()
			fc.expectRunningPodCounts("train=2 extra=1")
			fc.submitPods("owner", "root.paid", 1, withCPU(2))
			fc.completePreemption()
			fc.expectRunningPodCounts(c.expected)
		})
	}
}

func TestVictimMessageRevealsOnlyPreemptorQueue(t *testing.T) {
	withPreemptionWithinQueue := withProperties(func(p *policy.Properties) { p.PreemptsWithinQueue = true })
	for name, c := range map[string]struct {
		queue   string
		options []podOption
	}{
		"guarantee": {"root.paid", nil},
		"priority":  {"root.spot", nil},
		"DaemonSet": {"root.paid", []podOption{withDaemonSetNode("n")}},
	} {
		t.Run(name, func(t *testing.T) {
			fc := newFakeCluster(t, newPartition(newQueue("spot", withPreemptionWithinQueue), newQueue("paid", withGuaranteedCPU(1))))
			fc.addNode("n", 1)
			fc.submitPods("victim", "root.spot", 1, onNode("n"))
			fc.submitPods(
				"secret", c.queue, 1,
				append(c.options, withPriority(1), withUser("secret-user"),
					func(p *model.Pod) { p.Namespace = "secret-team" })...,
			)
			fc.advanceTime(time.Minute)
			d := filterDecisions[model.EvictPod](fc.decisionLog)[0]
			if strings.Contains(d.PublicMessage, "secret") || !strings.Contains(d.PublicMessage, "of queue "+c.queue) {
				t.Errorf("PublicMessage is %q, expected only queue %s", d.PublicMessage, c.queue)
			}
			if !strings.Contains(d.Message, "secret-team/secret-") {
				t.Errorf("Message is %q, expected the preemptor's name", d.Message)
			}
		})
	}
}

func TestPreemptorEventOmitsNameOfOverdueVictim(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("spot"), newQueue("paid", withGuaranteedCPU(1))))
	fc.addNode("n", 1)
	fc.submitPods("secret", "root.spot", 1, onNode("n"), func(p *model.Pod) { p.Namespace = "secret-team" })
	fc.submitPods("owner", "root.paid", 1)
	fc.advanceTime(5 * time.Minute)
	events := filterDecisions[model.RecordEvent](fc.decisionLog)
	if len(events) != 1 || strings.Contains(events[0].Message, "secret") ||
		!strings.Contains(events[0].Message, "on node n is still terminating") {
		t.Errorf("the Events are %+v, expected one that names only the node", events)
	}
}
