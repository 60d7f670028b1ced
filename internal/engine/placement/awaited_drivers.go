package placement

import (
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
)

// updateAwaitedApps records in res, the reservation of r, the applications whose drivers r waits
// for.
func (pl *Placer) updateAwaitedApps(r *Request, res *cache.Reservation) {
	var awaited []*cache.App
	if apps := pl.cache.DriverApps.Items; len(apps) > 0 {
		occupiedNodes := findOccupiedNodes(listTargetNodes(r, res))
		for _, a := range apps {
			if a != r.App && isDriverAwaited(a.Driver, res, occupiedNodes, cache.ToUnixNanos(pl.cache.Now)) {
				awaited = append(awaited, a)
			}
		}
	}
	pl.cache.SetAwaitedApps(res, awaited)
}

// listTargetNodes returns the node resources that r, the owner of res, waits for. For a gang
// without a planned start, they include those that earlier requests have reserved.
func listTargetNodes(r *Request, res *cache.Reservation) []cache.NodeResources {
	switch {
	case res.IsExclusive():
		return []cache.NodeResources{{Node: res.Nodes[0].Node, Resources: r.TotalResources}}
	case r.Gang != nil && len(res.Nodes) > 0 && !res.HasStartTime():
		return r.targetNodes
	}
	return res.Nodes
}

// findOccupiedNodes returns the nodes of targets on which the resources are not free yet.
func findOccupiedNodes(targets []cache.NodeResources) map[*cache.Node]bool {
	occupied := map[*cache.Node]bool{}
	for _, target := range targets {
		if !target.Node.HasFreeResources(target.Resources) {
			occupied[target.Node] = true
		}
	}
	return occupied
}

// isDriverAwaited reports whether the owner of res waits for driver to terminate: driver uses one
// of occupiedNodes, or the account of a quota-only reservation, and is not planned to outlast the
// owner's start.
func isDriverAwaited(driver *cache.Pod, res *cache.Reservation, occupiedNodes map[*cache.Node]bool, now cache.UnixNanos) bool {
	if driver.AssignedNode == nil || driver.NeverTerminates() {
		return false
	}
	if res.HasStartTime() && res.EstimatePodEnd(driver, now) > res.ExpectedStartTime {
		return false
	}
	if len(res.Nodes) == 0 {
		return driver.App != nil && slices.Contains(driver.App.Accounts, res.Accounts[0])
	}
	return occupiedNodes[driver.AssignedNode]
}
