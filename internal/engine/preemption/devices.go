package preemption

import (
	"math"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// contendsForDevices reports whether evictions on n could resolve filterFailure for p by freeing
// claimed devices.
func contendsForDevices(p *cache.Pod, n *cache.Node, filterFailure *model.FilterFailure) bool {
	return filterFailure.Kind == model.ClaimFailure && len(p.Devices) > 0 &&
		slices.ContainsFunc(n.Pods, func(other *cache.Pod) bool { return len(other.Devices) > 0 && other.IsEvictable() })
}

// newFullNodeDeficit returns a deficit that only the eviction of all pods on n could cover. It
// includes the devices that p claims, so that the victims' guarantees for those devices are
// checked.
func newFullNodeDeficit(p *cache.Pod, n *cache.Node) resource.Amounts {
	deficit := resource.Amounts{{ID: resource.PodsID, Value: int64(len(n.Pods))}}
	for _, a := range p.Charge {
		if a.Value > p.NodeResources.At(a.ID) {
			deficit = append(deficit, resource.Amount{ID: a.ID, Value: math.MaxInt32})
		}
	}
	return deficit
}
