package cache

import (
	"maps"
	"slices"
)

// A driver is a running pod that may be unable to terminate until the pending pods of an
// application have run, such as a Spark driver or an MPI launcher. A reservation whose owner waits for a driver
// to terminate does not block that application's pods, because the two would deadlock.

// findDriver returns the pod that may be waiting for p, or nil. That is the controller of p, or
// else an originator of p.App without a run-time limit of which p is not a replica.
func (c *Cache) findDriver(p *Pod) *Pod {
	if p.App.HasGeneratedID || p.IsPlaceholder {
		return nil
	}
	if controller := c.Pods[p.Owner]; controller != nil && controller != p && controller.Namespace == p.Namespace {
		return controller
	}
	originator := c.Pods[p.App.Originator.UID]
	if originator == nil || originator.App != p.App || originator.RunTimeLimit > 0 || p.isReplicaOf(originator) {
		return nil
	}
	return originator
}

// isReplicaOf reports whether p and other have the same workload and size. Pods without a workload
// must also have the same labels.
func (p *Pod) isReplicaOf(other *Pod) bool {
	return p.Owner == other.Owner && slices.Equal(p.NodeResources, other.NodeResources) && (p.Owner != "" || maps.Equal(p.Labels, other.Labels))
}

// recordDriver sets the Driver of p.App to the driver of the pending pod p, if p has one.
func (c *Cache) recordDriver(p *Pod) {
	if driver := c.findDriver(p); driver != nil {
		p.App.Driver = driver
	}
}

// updateDriverApps updates the membership of a in DriverApps. When a is added, it invalidates the
// reservations whose owners may be waiting for a.Driver.
func (c *Cache) updateDriverApps(a *App) {
	if a.Driver != nil && c.Pods[a.Driver.UID] != a.Driver {
		a.Driver = nil
	}
	isMember := a.Driver != nil && a.Driver.State == PodStatePlaced && a.Driver.AssignedNode != nil && a.HasPendingPods()
	if isMember == (a.driverPosition != 0) {
		return
	}
	c.DriverApps.SetMembership(a, isMember)
	if !isMember {
		return
	}
	if res := a.Driver.AssignedNode.ExclusiveReservation; res != nil {
		c.InvalidateReservation(res)
	}
	for _, res := range c.QueueOrderReservations.Items {
		c.InvalidateReservation(res)
	}
}

// SetAwaitedApps records that the owner of res waits for the drivers of apps to terminate, and
// requeues the pods of the applications for which that has changed.
func (c *Cache) SetAwaitedApps(res *Reservation, apps []*App) {
	if slices.Equal(res.awaitedApps, apps) {
		return
	}
	previous := res.awaitedApps
	res.awaitedApps = apps
	addCount := func(changed, unchanged []*App, delta int) {
		for _, a := range changed {
			if slices.Contains(unchanged, a) {
				continue
			}
			a.awaitingReservationCount += delta
			if !a.IsClosed {
				c.emitEvent(Event{Kind: AppClassesInvalidated, App: a})
			}
		}
	}
	addCount(apps, previous, 1)
	addCount(previous, apps, -1)
}

// AwaitedApp returns a if the owner of some reservation waits for a.Driver, and otherwise nil.
func (a *App) AwaitedApp() *App {
	if a.awaitingReservationCount == 0 {
		return nil
	}
	return a
}

// awaitsDriverOf reports whether the owner of res waits for the driver of request.
func (res *Reservation) awaitsDriverOf(request *RequestInfo) bool {
	return request.AwaitedApp != nil && slices.Contains(res.awaitedApps, request.AwaitedApp)
}
