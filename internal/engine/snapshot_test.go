package engine

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// buildEngineFromSnapshot returns a copy of fc.engine that has its own fakeConstraints.
func (fc *fakeCluster) buildEngineFromSnapshot() *Engine {
	constraints := &fakeConstraints{cluster: fc, nodeByPod: map[model.UID]string{}, podsWithReservedClaims: map[model.UID]bool{}}
	return fc.engine.Snapshot().BuildEngine(constraints, true, func(*model.Pod) {})
}

func TestSnapshotRestoresPodAndApplicationState(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			features := allFeatures
			features.hasRestartablePods = seed%2 == 1
			gen := newGeneratorFromSource(t, features, func(low, high int) int { return low + random.IntN(high-low+1) })
			gen.runEvents(func() {
				restored := gen.buildEngineFromSnapshot()
				if violations := restored.CheckConsistency(); len(violations) > 0 {
					t.Fatalf("the restored engine is inconsistent: %v", violations)
				}
				for uid, p := range restored.cache.Pods {
					expectSamePodState(t, p, gen.engine.cache.Pods[uid])
				}
			})
		})
	}
}

func expectSamePodState(t *testing.T, restored, original *cache.Pod) {
	t.Helper()
	if original.App == nil {
		return // admission runs again, and may have another result
	}
	if actual, expected := restored.Snapshot(), original.Snapshot(); !reflect.DeepEqual(actual, expected) {
		t.Fatalf("%s is restored as %+v, expected %+v", original.Name, actual, expected)
	}
	if restored.RunTime != original.RunTime {
		t.Fatalf("%s has the run time %+v, expected %+v", original.Name, restored.RunTime, original.RunTime)
	}
	actual, expected := restored.App, original.App
	if actual.ID != expected.ID || actual.HasRun != expected.HasRun || !actual.BackoffUntil.Equal(expected.BackoffUntil) {
		t.Fatalf("the application of %s is restored as %+v, expected %+v", original.Name, actual.Snapshot(), expected.Snapshot())
	}
}

func TestSnapshotKeepsLoweredRunTimeLimit(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 1)
	fc.submitPods("job", "root.q", 1, withMaxRunTime(time.Hour))
	fc.runUntilIdle()
	fc.updatePod(fc.listPodsByPrefix("job")[0].UID, withMaxRunTime(10*time.Hour))
	restored := fc.buildEngineFromSnapshot()
	restored.SetTime(fc.now.Add(time.Hour))
	if expirations := filterDecisions[model.ExpirePod](restored.Schedule(1).Decisions); len(expirations) != 1 {
		t.Errorf("%d pods expire at the limit that the pod started with, expected 1", len(expirations))
	}
}

func TestSnapshotKeepsBackfillDelay(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.submitPods("wide", "root.q", 1)
	fc.runUntilIdle()
	delayedSince := fc.now
	fc.engine.admitter.FindAppByID("wide").RecordBackfillDelay(delayedSince)
	fc.advanceTime(time.Hour)
	if actual := fc.buildEngineFromSnapshot().admitter.FindAppByID("wide").DelayedSince; !actual.Equal(delayedSince) {
		t.Errorf("DelayedSince is %s, expected %s", actual, delayedSince)
	}
}

func TestSnapshotKeepsUsageAwaitingLimitCheck(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(1))))
	fc.addNode("n", 4)
	fc.submitPods("self-bound", "root.q", 1, withCPU(2), onNode("n"), func(p *model.Pod) {
		p.UncheckedUsage = &model.UncheckedUsage{IsPreBound: true}
	})
	if evictions := filterDecisions[model.EvictPod](fc.buildEngineFromSnapshot().Schedule(1).Decisions); len(evictions) != 1 {
		t.Errorf("the restored engine evicts %d self-bound pods over the maximum, expected 1", len(evictions))
	}
}
