// Package aggregate computes, from the engine's views, the totals that both the REST API and the
// metrics report. SubjectIndex groups usage by user or group.
package aggregate

import (
	"iter"
	"math/bits"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// AddResources adds amounts to sum in place, with saturating arithmetic, and returns sum. If sum
// is nil, it allocates a new list.
func AddResources(sum, amounts resource.List) resource.List {
	if sum == nil {
		sum = make(resource.List, len(amounts))
	}
	for name, amount := range amounts {
		sum[name] = resource.SaturatingAdd(sum[name], amount)
	}
	return sum
}

// WalkQueues yields root and its descendants in pre-order.
func WalkQueues(root *model.QueueView) iter.Seq[*model.QueueView] {
	return func(yield func(*model.QueueView) bool) { walkQueue(root, yield) }
}

func walkQueue(queue *model.QueueView, yield func(*model.QueueView) bool) bool {
	if !yield(queue) {
		return false
	}
	for _, child := range queue.Children {
		if !walkQueue(child, yield) {
			return false
		}
	}
	return true
}

// SumEvictedResourcesByQueue returns, by queue path, the total charge of the evicted pods in the queue's
// subtree that have not terminated yet.
func SumEvictedResourcesByQueue(view *model.View) map[string]resource.List {
	sums := map[string]resource.List{}
	if len(view.Root.ReleasingResources) == 0 {
		return sums
	}
	for _, app := range view.Apps {
		for _, pod := range app.Pods {
			for path := app.Queue; pod.IsEvicted && path != ""; path = policy.ParentPath(path) {
				sums[path] = AddResources(sums[path], pod.Charge())
			}
		}
	}
	return sums
}

// CountRunningAppsAndPods counts the applications in state Running, and the placed pods and
// placeholders of all applications.
func CountRunningAppsAndPods(view *model.View) (appCount, podCount int) {
	for _, app := range view.Apps {
		if app.State == model.AppRunning {
			appCount++
		}
	}
	return appCount, int(view.Root.AllocatedResources[resource.Pods])
}

// NodesByDecile groups node names by the fraction of one resource that is allocated to Narwhal's pods.
// Index 0 is up to and including 10%, index 1 up to and including 20%, and so on.
type NodesByDecile [10][]string

// GroupNodesByUtilization returns NodesByDecile for each resource. A node is included only for the
// resources of which it has a positive capacity.
func GroupNodesByUtilization(view *model.View) map[resource.Name]*NodesByDecile {
	usage := map[resource.Name]*NodesByDecile{}
	for _, node := range view.Nodes {
		for name, capacity := range node.Capacity {
			if capacity <= 0 {
				continue
			}
			if usage[name] == nil {
				usage[name] = new(NodesByDecile)
			}
			names := &usage[name][computeDecile(node.AllocatedResources[name], capacity)]
			*names = append(*names, node.Name)
		}
	}
	return usage
}

// computeDecile returns the index in NodesByDecile for used/capacity. It multiplies in 128 bits to avoid
// overflow.
func computeDecile(used, capacity int64) uint64 {
	if used <= 0 {
		return 0
	}
	high, low := bits.Mul64(uint64(min(used, capacity)), 10)
	tenths, remainder := bits.Div64(high, low, uint64(capacity))
	if remainder == 0 {
		return tenths - 1
	}
	return tenths
}

// IsTerminalState reports whether state is Completed, Failed or Rejected.
func IsTerminalState(state model.AppState) bool {
	return state == model.AppCompleted || state == model.AppFailed || state == model.AppRejected
}

// TerminatesPlacedPod reports whether a change of this kind records the termination of a pod that
// was assigned to a node.
func TerminatesPlacedPod(kind model.ChangeKind) bool {
	switch kind {
	case model.PodReleased, model.PodPreempted, model.PodExpired, model.PodNodeRemoved, model.PodTimedOut, model.PodReplaced:
		return true
	}
	return false
}

// ComputeFreeResources returns the capacity of node less the requests of the pods that are assigned
// to it, with a minimum of zero. Unlike the engine's fit check, it counts resources that are reserved
// or nominated for pending pods as free.
func ComputeFreeResources(node *model.NodeView) resource.List {
	free := make(resource.List, len(node.Capacity))
	for name, amount := range node.Capacity {
		free[name] = max(amount-resource.SaturatingAdd(node.AllocatedResources[name], node.OtherSchedulerUsage[name]), 0)
	}
	return free
}
