package explanation

import (
	"fmt"
	"maps"
	"math"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

// describeGangDeficit returns a clause that states the resources that the pod's gang lacks, given
// the pod's feasible nodes. It returns "" if the gang is blocked by something other than free
// resources.
func (ex *explainer) describeGangDeficit(nodes []*model.NodeView) string {
	gang, request, required := ex.app.Gang, ex.pod.Request, maps.Clone(ex.status.RequiredQuota)
	if gang == nil || len(nodes) == 0 {
		return ""
	}
	// Node capacity includes neither per-pool resources nor devices that are allocated through
	// claims.
	maps.DeleteFunc(required, func(name resource.Name, _ int64) bool { return name != name.BaseName() || name.IsDeviceClass() })
	memberCount := int64(ex.reason.GangSize)
	isHomogeneous := len(gang.Groups) == 1 &&
		maps.EqualFunc(required, request, func(total, perMember int64) bool { return total == perMember*memberCount })
	if !isHomogeneous {
		nodes = ex.view.Nodes // other members may have different feasible nodes
	}
	free, fittingCount := resource.List{}, int64(0)
	for _, node := range nodes {
		if available := aggregate.ComputeFreeResources(node); isHomogeneous || !node.IsCordoned {
			free = aggregate.AddResources(free, available)
			fittingCount = resource.SaturatingAdd(fittingCount, countPodsThatFit(available, request))
		}
	}
	deficit := withoutPodCount(computeDeficit(required, free))
	// Free resources may be fragmented across nodes, so also report how many members do not fit.
	memberDeficit := fmt.Sprintf("room for %d more of its %d members, at %s each",
		memberCount-fittingCount, memberCount, withoutPodCount(request))
	switch {
	case len(deficit) > 0 && (!isHomogeneous || gang.IsTopologyRequired):
		return fmt.Sprintf(" and now lacks at least %s", deficit)
	case len(deficit) > 0:
		return fmt.Sprintf(" and now lacks %s (%s)", deficit, memberDeficit)
	case isHomogeneous && fittingCount < memberCount:
		return " and now lacks " + memberDeficit
	}
	return ""
}

// countPodsThatFit returns how many pods with the given request fit in available.
func countPodsThatFit(available, request resource.List) int64 {
	count := int64(math.MaxInt64)
	for name, amount := range request {
		if amount > 0 {
			count = min(count, available[name]/amount)
		}
	}
	return count
}
