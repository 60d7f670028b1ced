package placement

import (
	"cmp"
	"math"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// A requestHistogram has at most maxHistogramBuckets distinct requests. Its counts are halved
	// after every histogramHalfLife pods.
	maxHistogramBuckets = 32
	histogramHalfLife   = 2048
)

// acceleratorRequest is a requested or free amount of one accelerator, together with CPU and
// memory.
type acceleratorRequest struct{ acceleratorCount, cpu, memory int64 }

func newAcceleratorRequest(accelerator resource.ID, amountAt func(resource.ID) int64) acceleratorRequest {
	return acceleratorRequest{amountAt(accelerator), amountAt(resource.CPUID), amountAt(resource.MemoryID)}
}

func (a acceleratorRequest) computeMinimum(b acceleratorRequest) acceleratorRequest {
	return acceleratorRequest{min(a.acceleratorCount, b.acceleratorCount), min(a.cpu, b.cpu), min(a.memory, b.memory)}
}

func (a acceleratorRequest) computeMaximum(b acceleratorRequest) acceleratorRequest {
	return acceleratorRequest{max(a.acceleratorCount, b.acceleratorCount), max(a.cpu, b.cpu), max(a.memory, b.memory)}
}

func (a acceleratorRequest) compare(b acceleratorRequest) int {
	return cmp.Or(cmp.Compare(a.acceleratorCount, b.acceleratorCount), cmp.Compare(a.cpu, b.cpu), cmp.Compare(a.memory, b.memory))
}

// requestHistogram is the frequency distribution of recent pod requests for one accelerator.
type requestHistogram struct {
	buckets                   []histogramBucket
	totalCount, observedCount int64
}

type histogramBucket struct {
	acceleratorRequest
	podCount int64
}

// RecordRequest adds the request of the new pod p to the histogram of each extended resource that
// it requests. Placeholders are ignored.
func (pl *Placer) RecordRequest(p *cache.Pod) {
	for _, required := range p.NodeResources {
		if required.ID >= resource.CommonIDCount && !p.IsPlaceholder {
			pl.requestHistograms.At(int(required.ID)).addRequest(newAcceleratorRequest(required.ID, p.NodeResources.At))
		}
	}
}

func (h *requestHistogram) addRequest(request acceleratorRequest) {
	h.observedCount++
	if h.observedCount%histogramHalfLife == 0 {
		h.totalCount = 0
		for i := range h.buckets {
			h.buckets[i].podCount /= 2
			h.totalCount += h.buckets[i].podCount
		}
	}
	i := slices.IndexFunc(h.buckets, func(r histogramBucket) bool { return r.acceleratorRequest == request })
	if i < 0 {
		if len(h.buckets) == maxHistogramBuckets {
			leastFrequent := slices.MinFunc(h.buckets, func(a, b histogramBucket) int { return cmp.Compare(a.podCount, b.podCount) })
			h.buckets = slices.DeleteFunc(h.buckets, func(r histogramBucket) bool { return r == leastFrequent })
			h.totalCount -= leastFrequent.podCount
		}
		i, h.buckets = len(h.buckets), append(h.buckets, histogramBucket{acceleratorRequest: request})
	}
	h.buckets[i].podCount++
	h.totalCount++
}

// countPodsThatDoNotFit returns the number of pods in h that do not fit in free. No field of free may
// be negative.
func (h *requestHistogram) countPodsThatDoNotFit(free acceleratorRequest) (podCount int64) {
	for i := range h.buckets {
		// A branch here would be unpredictable. The shifted sign bit is an all-ones mask if any
		// difference is negative.
		r := &h.buckets[i]
		podCount += r.podCount & (((free.acceleratorCount - r.acceleratorCount) | (free.cpu - r.cpu) | (free.memory - r.memory)) >> 63)
	}
	return podCount
}

// computeFragmentationDelta returns a lower bound on the change in stranded accelerators from
// placing pod on any node on which it fits and whose free resources are between minFreeResources and
// maxFree. The result is exact if minFreeResources equals maxFree. For a node with free resources f:
//
//	stranded(f) = f.count * countPodsThatDoNotFit(f) / totalCount
//	delta       = stranded(f - pod) - stranded(f)
func (h *requestHistogram) computeFragmentationDelta(pod, minFree, maxFree acceleratorRequest) float64 {
	minFree = minFree.computeMaximum(pod)
	before := h.countPodsThatDoNotFit(minFree)
	after := h.countPodsThatDoNotFit(acceleratorRequest{maxFree.acceleratorCount - pod.acceleratorCount, maxFree.cpu - pod.cpu, maxFree.memory - pod.memory})
	// The explicit conversions prevent fused multiply-add, so that all architectures compute the
	// same result.
	newlyStranded := float64(float64(minFree.acceleratorCount-pod.acceleratorCount) * float64(max(after-before, 0)))
	noLongerStranded := float64(float64(pod.acceleratorCount) * float64(before))
	return (newlyStranded - noLongerStranded) / float64(max(h.totalCount, 1))
}

// CountStrandedAccelerators returns, for each accelerator, the expected number of free units that
// a pod drawn from its histogram could not use. Cordoned nodes are excluded.
func (pl *Placer) CountStrandedAccelerators() resource.List {
	sums := map[resource.ID]float64{}
	for _, n := range pl.cache.Nodes.Items {
		for id := range n.Capacity.All() {
			if !n.IsCordoned && pl.isAcceleratorOnNode(n, id) {
				h, free := pl.requestHistograms.At(int(id)), newAcceleratorRequest(id, n.FreeAmount).computeMaximum(acceleratorRequest{})
				sums[id] += float64(free.acceleratorCount) * float64(h.countPodsThatDoNotFit(free)) / float64(max(h.totalCount, 1))
			}
		}
	}
	if len(sums) == 0 {
		return nil
	}
	stranded := resource.List{}
	for id, sum := range sums {
		stranded[pl.cache.ResourceTable.Name(id)] = int64(math.Round(min(sum, 1<<62)))
	}
	return stranded
}
