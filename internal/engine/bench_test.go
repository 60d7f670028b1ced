package engine

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// benchScale describes the size of a benchmark cluster. Every leaf queue has a maximum and a user
// limit.
type benchScale struct {
	nodeCount, podCount, appCount, queueCount int
	// requestSizeCount is the number of distinct resource requests among the pods.
	requestSizeCount int
	nodeOrder        policy.NodeOrder
}

var baselineScale = benchScale{
	nodeCount: 5000, podCount: 50_000, appCount: 1000, queueCount: 100, requestSizeCount: 1,
	nodeOrder: policy.NodeOrderLeastLoaded,
}

var benchStartTime = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func (s benchScale) newEngine(nodeCPUs int64, extra ...*policy.Queue) *Engine {
	withUserLimit := func(q *policy.Queue) {
		q.Limits = []policy.Limit{{Users: []string{policy.Wildcard}, MaxResources: newCPUList(1_000_000)}}
	}
	parents := make([]*policy.Queue, 10)
	for i := range parents {
		parents[i] = newQueue(fmt.Sprint("p", i), withMaxCPU(1_000_000), withChildren())
	}
	for i := range s.queueCount {
		parents[i%10].Children = append(parents[i%10].Children,
			newQueue(fmt.Sprint("q", i), withMaxCPU(1_000_000), withGuaranteedCPU(1), withUserLimit))
	}
	partition := newPartition(append(parents, extra...)...)
	partition.NodeOrder = s.nodeOrder
	e := New(benchStartTime, partition, model.Options{}, model.NoopConstraints{})
	for i := range s.nodeCount {
		e.SetNode(&model.Node{
			Name:     fmt.Sprint("n", i),
			Capacity: resource.List{resource.CPU: nodeCPUs * 1000, resource.Memory: 1 << 40, resource.Pods: 110},
		})
	}
	return e
}

func newBenchPod(name, app, queue string, millicores int64) *model.Pod {
	return &model.Pod{
		UID: model.UID(name), Name: name, CreatedAt: benchStartTime.Add(-time.Hour),
		Request:    resource.List{resource.CPU: millicores, resource.Memory: 1 << 30, resource.Pods: 1},
		Submission: model.Submission{App: app, Queue: queue, User: policy.User{Name: "ada"}},
	}
}

func (s benchScale) newBenchmarkPods() []*model.Pod {
	pods := make([]*model.Pod, s.podCount)
	for i := range pods {
		app := i * s.appCount / s.podCount
		pods[i] = newBenchPod(
			fmt.Sprint("pod", i), fmt.Sprint("app", app),
			fmt.Sprintf("root.p%d.q%d", app%s.queueCount%10, app%s.queueCount), int64(1000-i%s.requestSizeCount),
		)
	}
	return pods
}

// scheduleUntilIdle submits pods, calls Schedule until the engine is idle, and returns the number
// of decisions of type D.
func scheduleUntilIdle[D model.Decision](e *Engine, pods ...*model.Pod) (count int) {
	for _, p := range pods {
		e.SetPod(p)
	}
	for more := true; more; {
		out := e.Schedule(512)
		count, more = count+len(filterDecisions[D](out.Decisions)), out.HasMoreWork
	}
	return count
}

// BenchmarkPlacement measures submitting and placing all pods. Each variant changes one parameter
// of baselineScale.
func BenchmarkPlacement(b *testing.B) {
	variants := []struct {
		name        string
		modifyScale func(*benchScale)
	}{
		{"baseline", func(*benchScale) {}},
		{"tenth-of-the-nodes", func(s *benchScale) { s.nodeCount /= 10 }},
		{"tenth-of-the-pods", func(s *benchScale) { s.podCount /= 10 }},
		{"ten-times-the-applications", func(s *benchScale) { s.appCount *= 10 }},
		{"ten-times-the-queues", func(s *benchScale) { s.queueCount *= 10 }},
		{"application-per-pod", func(s *benchScale) { s.appCount = s.podCount }},
		{"500-shapes", func(s *benchScale) { s.requestSizeCount = 500 }},
		{"binpacking", func(s *benchScale) { s.nodeOrder = policy.NodeOrderMostLoaded }},
	}
	for _, variant := range variants {
		b.Run(variant.name, func(b *testing.B) {
			s := baselineScale
			variant.modifyScale(&s)
			pods := s.newBenchmarkPods()
			var e *Engine
			before := measureLiveHeap()
			for b.Loop() {
				b.StopTimer()
				e = s.newEngine(100)
				b.StartTimer()
				bound := scheduleUntilIdle[model.BindPod](e, pods...)
				if bound != s.podCount {
					b.Fatalf("bound %d of %d pods", bound, s.podCount)
				}
			}
			b.ReportMetric(float64(b.N*s.podCount)/b.Elapsed().Seconds(), "pods/s")
			b.ReportMetric((measureLiveHeap()-before)/(1<<20), "MiB")
			runtime.KeepAlive(e)
		})
	}
}

func measureLiveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkSinglePod measures placing and removing a single pod, with and without a backlog of pods
// that exceed their quota or fit no node.
func BenchmarkSinglePod(b *testing.B) {
	for _, backlog := range []int{0, 100_000} {
		b.Run(fmt.Sprint("backlog-", backlog), func(b *testing.B) {
			e := baselineScale.newEngine(32, newQueue("closed", withMaxCPU(0)), newQueue("open"))
			for i := range backlog {
				name := fmt.Sprint("stuck", i)
				e.SetPod(newBenchPod(name, name, []string{"root.closed", "root.open"}[i%2], 64_000+int64(i%100)))
			}
			p, now := newBenchPod("lone", "lone", "root.open", 1000), benchStartTime
			for reasonCount := 0; reasonCount < backlog; now = now.Add(time.Second) {
				e.SetTime(now)
				reasonCount += scheduleUntilIdle[model.SetPendingReason](e)
			}
			for b.Loop() {
				now = now.Add(time.Millisecond)
				e.SetTime(now)
				if scheduleUntilIdle[model.BindPod](e, p) != 1 {
					b.Fatal("the pod was not bound")
				}
				e.RemovePod(p.UID)
			}
		})
	}
}

// BenchmarkPreemption measures victim selection for one pod on 5,000 nodes that are filled by
// 50,000 pods.
func BenchmarkPreemption(b *testing.B) {
	for _, victims := range []int{1, 4} {
		b.Run(fmt.Sprint("victims-", victims), func(b *testing.B) {
			e := baselineScale.newEngine(10, newQueue("guaranteed", withGuaranteedCPU(1_000_000)))
			scheduleUntilIdle[model.BindPod](e, baselineScale.newBenchmarkPods()...)
			for i := 0; b.Loop(); i++ {
				name := fmt.Sprint("preemptor", i)
				preemptor := newBenchPod(name, "preemptor", "root.guaranteed", int64(victims)*1000)
				evicted := scheduleUntilIdle[model.EvictPod](e, preemptor)
				if evicted != victims {
					b.Fatalf("evicted %d pods, expected %d", evicted, victims)
				}
			}
		})
	}
}

// BenchmarkGang measures submitting and placing one gang in a cluster with 50,000 running pods.
func BenchmarkGang(b *testing.B) {
	for _, size := range []int{8, 1000} {
		b.Run(fmt.Sprint("members-", size), func(b *testing.B) {
			e := baselineScale.newEngine(11, newQueue("gangs"))
			scheduleUntilIdle[model.BindPod](e, baselineScale.newBenchmarkPods()...)
			members := make([]*model.Pod, size)
			for round := 0; b.Loop(); round++ {
				b.StopTimer()
				g := &model.Gang{Timeout: time.Hour}
				for i, old := range members {
					if old != nil {
						e.RemovePod(old.UID)
					}
					members[i] = newBenchPod(fmt.Sprint("member", i), fmt.Sprint("gang", round), "root.gangs", 1000)
					withGangMembership(g, "all")(members[i])
				}
				g.Groups = []model.TaskGroup{{Name: "all", MinMember: size, Request: members[0].Request}}
				b.StartTimer()
				bound := scheduleUntilIdle[model.BindPod](e, members...)
				if bound != size {
					b.Fatalf("bound %d of %d members", bound, size)
				}
			}
		})
	}
}
