package engine

import (
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// withDeletionTimestamp marks a pod as terminating, with a grace period that lasts until end.
func withDeletionTimestamp(end time.Time) podOption {
	return func(p *model.Pod) { p.IsTerminating, p.DeletionTimestamp = true, end }
}

func (fc *fakeCluster) expectDeletionCount(expected int) {
	fc.t.Helper()
	if deletions := filterDecisions[model.DeleteExpiredPod](fc.decisionLog); len(deletions) != expected {
		fc.t.Fatalf("%d pods were deleted past their limit, expected %d: %v", len(deletions), expected, deletions)
	}
}

func TestLongGracePeriodDoesNotExtendRunTimeLimit(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 3)
	fc.submitPods("annotated", "root.q", 1, withAnonymousUser, withMaxRunTime(time.Hour))
	fc.submitPods("deadline", "root.q", 1, withAnonymousUser, func(p *model.Pod) { p.ActiveDeadline = time.Hour })
	fc.submitPods("unlimited", "root.q", 1, withAnonymousUser)
	fc.advanceTime(time.Second)
	for _, name := range []string{"annotated", "deadline", "unlimited"} {
		fc.updatePod(fc.listRunningPods(name)[0].UID, withDeletionTimestamp(fc.now.Add(20*24*time.Hour)))
	}
	fc.advanceTime(time.Hour)
	fc.expectDeletionCount(0)
	fc.advanceTime(time.Minute)
	fc.expectDeletionCount(2)
}

func TestQueueMaxRunTimeCapsGracePeriod(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withProperties(func(p *policy.Properties) { p.MaxRunTime = 2 * time.Hour }))))
	fc.addNode("n", 1)
	fc.submitPods("job", "root.q", 1, withAnonymousUser, withGracePeriod(20*24*time.Hour))
	fc.advanceTime(time.Second)
	fc.updatePod(fc.listRunningPods("job")[0].UID, withDeletionTimestamp(fc.now.Add(20*24*time.Hour)))
	fc.advanceTime(4 * time.Hour)
	fc.expectDeletionCount(0)
	fc.advanceTime(time.Minute)
	fc.expectDeletionCount(1)
}

func TestLoweredRunTimeLimitDoesNotShortenActiveGracePeriod(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 1)
	fc.submitPods("job", "root.q", 1, withAnonymousUser, withGracePeriod(10*time.Minute))
	fc.advanceTime(5 * time.Hour)
	uid := fc.listRunningPods("job")[0].UID
	fc.updatePod(uid, withDeletionTimestamp(fc.now.Add(10*time.Minute)))
	fc.updatePod(uid, withMaxRunTime(time.Hour))
	fc.advanceTime(time.Hour)
	fc.expectDeletionCount(0)
}

func TestExpiredPodReportsRunTimeLimitInsteadOfActiveDeadline(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 1)
	fc.submitPods("job", "root.q", 1, withMaxRunTime(time.Hour))
	fc.advanceTime(time.Hour + time.Second)
	fc.updatePod(fc.listPodsByPrefix("job")[0].UID, func(p *model.Pod) { p.ActiveDeadline = time.Hour - time.Second })
	pod := fc.engine.View().Apps[0].Pods[0]
	if !pod.IsExpired || pod.RunTimeLimit != time.Hour || pod.RunTimeLimitSource != "its annotation" {
		t.Errorf("the pod has Expired %t and the limit %s by %s, expected 1h by its annotation",
			pod.IsExpired, pod.RunTimeLimit, pod.RunTimeLimitSource)
	}
}
