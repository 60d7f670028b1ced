package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// selectNextPod returns the first schedulable pod in the subtree at path, or nil. It fully sorts
// the queues, applications and pods on each call.
func (ref *referenceModel) selectNextPod(path string) *model.Pod {
	q, pendingPods := ref.queueSpecs[path], ref.listPendingPods()
	combineComparisons := func(byPriority, other int) int {
		if q.Properties.IgnoresPriority {
			return cmp.Or(other, byPriority)
		}
		return cmp.Or(byPriority, other)
	}
	if q.IsParent {
		var children []string
		for _, child := range q.Children {
			children = append(children, path+"."+child.Name)
		}
		slices.SortFunc(children, func(a, b string) int {
			byPriority := cmp.Compare(ref.computeQueuePriority(b), ref.computeQueuePriority(a))
			byFairShare := cmp.Compare(ref.computeFairShareScore(q, a), ref.computeFairShareScore(q, b))
			return cmp.Or(combineComparisons(byPriority, byFairShare),
				slices.Compare(ref.sumPendingRequests(b), ref.sumPendingRequests(a)), strings.Compare(a, b))
		})
		for _, child := range children {
			if p := ref.selectNextPod(child); p != nil {
				return p
			}
		}
		return nil
	}
	computeAppPriority := func(a *model.AppView) (highest int32) {
		highest = model.NoPriority
		for _, p := range pendingPods {
			if ref.findApp(p) == a {
				highest = max(highest, p.Priority)
			}
		}
		return highest
	}
	computeAppShares := func(a *model.AppView) (shares []float64) {
		if q.Properties.SortsByUserShare {
			isSameUser := func(p *model.Pod) bool { return ref.isInQueue(p, path) && ref.findApp(p).User.Name == a.User.Name }
			return []float64{ref.computeShareAboveGuarantee(nil, ref.sumUsage(isSameUser))}
		}
		for name, amount := range ref.sumUsage(func(p *model.Pod) bool {
			return q.Properties.SortsAppsByFairShare && ref.findApp(p) == a
		}) {
			if name == name.BaseName() || q.GuaranteedResources[name] > 0 {
				shares = append(shares, float64(amount)/float64(max(q.GuaranteedResources[name], 1)))
			}
		}
		slices.SortFunc(shares, func(x, y float64) int { return cmp.Compare(y, x) })
		return shares
	}
	pods := slices.DeleteFunc(slices.Clone(pendingPods), func(p *model.Pod) bool {
		return !ref.isInQueue(p, path) || len(ref.listFeasibleNodes(p)) == 0
	})
	if len(pods) == 0 {
		return nil
	}
	extractSequence := func(ref model.PodRef) string { return ref.Name[len(ref.Name)-4:] }
	return slices.MinFunc(pods, func(x, y *model.Pod) int {
		a, b := ref.findApp(x), ref.findApp(y)
		return cmp.Or(combineComparisons(cmp.Compare(computeAppPriority(b), computeAppPriority(a)),
			slices.Compare(computeAppShares(a), computeAppShares(b))),
			strings.Compare(extractSequence(a.Originator), extractSequence(b.Originator)),
			cmp.Compare(y.Priority, x.Priority), strings.Compare(extractSequence(x.PodRef), extractSequence(y.PodRef)))
	})
}

func (ref *referenceModel) computeQueuePriority(path string) int64 {
	const noPriority = -1 << 40
	q, highest := ref.queueSpecs[path], int64(noPriority)
	for _, child := range q.Children {
		highest = max(highest, ref.computeQueuePriority(path+"."+child.Name))
	}
	for _, p := range ref.listPendingPods() {
		if ref.findApp(p).Queue == path {
			highest = max(highest, int64(p.Priority))
		}
	}
	if highest == noPriority {
		return noPriority
	}
	if q.Properties.HasPriorityFence {
		highest = 0
	}
	return highest + int64(q.Properties.PriorityOffset)
}

func (ref *referenceModel) computeDominantShare(path string) (share float64) {
	for name, used := range ref.sumUsage(func(p *model.Pod) bool { return ref.isInQueue(p, path) }) {
		base, isConfigured := ref.queueSpecs[path].GuaranteedResources[name]
		for ancestor := path; !isConfigured && ancestor != "root"; ancestor = ancestor[:strings.LastIndex(ancestor, ".")] {
			base, isConfigured = ref.queueSpecs[ancestor].MaxResources[name]
		}
		for _, n := range ref.nodes {
			if !isConfigured {
				base += n.Capacity[name]
			}
		}
		if base > 0 {
			share = max(share, float64(used)/float64(base))
		}
	}
	return share
}

func (ref *referenceModel) sumPendingRequests(path string) []int64 {
	sum := make([]int64, 3)
	for _, p := range ref.listPendingPods() {
		if ref.isInQueue(p, path) {
			sum[0], sum[1], sum[2] = sum[0]+p.Request[resource.CPU], sum[1]+p.Request[resource.Memory], sum[2]+1
		}
	}
	return sum
}

// selectNode returns the node that the engine is expected to select for p. gpuRequests contains
// the requests of all GPU pods that the engine has received.
func (ref *referenceModel) selectNode(p *model.Pod, gpuRequests []resource.List) string {
	countStrandedGPUs := func(free resource.List) (sum float64) {
		for _, request := range gpuRequests {
			exceedsFree := func(name resource.Name) bool { return request[name] > free[name] }
			if exceedsFree(gpuResource) || exceedsFree(resource.CPU) || exceedsFree(resource.Memory) {
				sum += float64(free[gpuResource])
			}
		}
		return sum
	}
	computeSortKey := func(node string) []float64 {
		n, used := ref.nodes[node], ref.sumUsage(func(other *model.Pod) bool { return ref.nodeByPod[other.UID] == node })
		load := float64(used[resource.CPU])/float64(n.Capacity[resource.CPU]) +
			float64(used[resource.Memory])/float64(n.Capacity[resource.Memory])
		if ref.policy.NodeOrder == policy.NodeOrderMostLoaded {
			load = -load
		}
		if n.Capacity[gpuResource] == 0 {
			return []float64{0, load}
		}
		free, remaining := resource.List{}, resource.List{}
		for name, capacity := range n.Capacity {
			free[name] = max(capacity-used[name], 0)
			remaining[name] = free[name] - p.Request[name]
		}
		return []float64{
			1, countStrandedGPUs(remaining) - countStrandedGPUs(free), float64(free[gpuResource]),
			float64(free[resource.CPU]), float64(free[resource.Memory]), load,
		}
	}
	return slices.MinFunc(ref.listPreferredNodes(p), func(a, b string) int {
		return cmp.Or(slices.Compare(computeSortKey(a), computeSortKey(b)), strings.Compare(a, b))
	})
}

func TestIncrementalOrderEqualsFullSort(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hasFairShare := rapid.Bool().Draw(t, "sharing")
		gen := newEventGenerator(t, generatorFeatures{hasAffinity: true, hasFairShare: hasFairShare, omitsDeviceClaims: hasFairShare})
		var gpuRequests []resource.List
		seen := map[model.UID]bool{}
		for range gen.drawInt(5, 30) {
			for range gen.drawInt(1, 6) {
				gen.applyRandomEvent()
				for uid, p := range gen.pods {
					if !seen[uid] && p.Request[gpuResource] > 0 {
						seen[uid], gpuRequests = true, append(gpuRequests, p.Request)
					}
				}
			}
			for range gen.drawInt(0, 4) {
				ref, expected, actual := gen.newReferenceModel(), "nothing", "nothing"
				if p := ref.selectNextPod("root"); p != nil {
					expected = fmt.Sprint(p, " on ", ref.selectNode(p, gpuRequests))
				}
				for _, bind := range filterDecisions[model.BindPod](gen.runScheduleCall(1).Decisions) {
					actual = fmt.Sprint(bind.Pod, " on ", bind.Node)
				}
				if actual != expected {
					t.Fatalf("placed %s, expected %s", actual, expected)
				}
			}
		}
	})
}
