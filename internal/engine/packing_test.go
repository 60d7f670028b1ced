package engine

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// newGPUEngine returns an engine with nodeCount nodes, each of which has 96 cores and gpusPerNode
// GPUs.
func newGPUEngine(nodeCount int, gpusPerNode int64) *Engine {
	e := benchScale{queueCount: baselineScale.queueCount}.newEngine(0)
	e.SetOptions(model.Options{IsAccelerator: func(name resource.Name) bool { return name == gpuResource }})
	for i := range nodeCount {
		e.SetNode(&model.Node{
			Name: fmt.Sprint("n", i),
			Capacity: resource.List{
				resource.CPU: 96_000, resource.Memory: 384 << 30, resource.Pods: 110, gpuResource: gpusPerNode,
			},
		})
	}
	return e
}

// newMixedSizePods returns count pods with about 160 distinct requests. If requestsGPUs is true,
// they request 1.4 GPUs on average.
func newMixedSizePods(count int, requestsGPUs bool) []*model.Pod {
	scale := benchScale{podCount: count, appCount: baselineScale.appCount, queueCount: baselineScale.queueCount, requestSizeCount: 1}
	pods, random := scale.newBenchmarkPods(), rand.New(rand.NewPCG(1, 2))
	for _, p := range pods {
		n := []int64{1, 1, 1, 1, 1, 1, 1, 1, 2, 4}[random.IntN(10)]
		p.Request[resource.CPU], p.Request[resource.Memory] = n*(2+2*random.Int64N(9))*1000, n*(8+12*random.Int64N(6))<<30
		if requestsGPUs {
			p.Request[gpuResource] = n
		}
	}
	return pods
}

func TestGPUPodEvaluatesFewNodes(t *testing.T) {
	const nodes, pods = 5000, 20_000
	e := newGPUEngine(nodes, 8)
	bound := scheduleUntilIdle[model.BindPod](e, newMixedSizePods(pods, true)...)
	if bound != pods {
		t.Fatalf("bound %d of %d pods", bound, pods)
	}
	if checksPerPod := e.placer.NodeCheckCount / pods; checksPerPod > nodes/50 {
		t.Errorf("the engine checked %d of %d nodes per pod", checksPerPod, nodes)
	}
}

func TestGPUsWithoutEnoughFreeCPUAreStranded(t *testing.T) {
	e := newGPUEngine(2, 8)
	if actual := e.View().StrandedAccelerators; len(actual) != 1 || actual[gpuResource] != 0 {
		t.Errorf("an empty cluster has the stranded accelerators %v, expected 0 GPUs", actual)
	}
	cpuHeavyPod := newBenchPod("cpu-heavy", "cpu-heavy", "root.p0.q0", 90_000)
	cpuHeavyPod.Request[gpuResource] = 1
	scheduleUntilIdle[model.BindPod](e, cpuHeavyPod)
	if actual := e.View().StrandedAccelerators[gpuResource]; actual != 7 {
		t.Errorf("%d GPUs are stranded, expected the 7 free GPUs on the pod's node", actual)
	}
}

// BenchmarkPacking measures placing the same pods on 5,000 nodes, with and without GPUs.
func BenchmarkPacking(b *testing.B) {
	for _, gpus := range []int64{0, 8} {
		b.Run(fmt.Sprint("gpus-", gpus), func(b *testing.B) {
			pods := newMixedSizePods(15_000, gpus > 0)
			for b.Loop() {
				b.StopTimer()
				e := newGPUEngine(baselineScale.nodeCount, gpus)
				b.StartTimer()
				bound := scheduleUntilIdle[model.BindPod](e, pods...)
				if bound != len(pods) {
					b.Fatalf("bound %d of %d pods", bound, len(pods))
				}
			}
			b.ReportMetric(float64(b.N*len(pods))/b.Elapsed().Seconds(), "pods/s")
		})
	}
}
