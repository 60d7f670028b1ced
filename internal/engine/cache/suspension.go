package cache

// SetSuspended sets res.IsSuspended. When it becomes true, it emits events for the resources and
// quota of res.
func (c *Cache) SetSuspended(res *Reservation, isSuspended bool) {
	if res.IsSuspended == isSuspended {
		return
	}
	res.IsSuspended = isSuspended
	for _, target := range res.Nodes {
		c.markNodeChanged(target.Node)
		if isSuspended && target.Node.HasFreeCommonResources(target.Resources) {
			c.emitEvent(Event{Kind: NodeResourcesFreed, Node: target.Node})
		}
	}
	if isSuspended {
		c.emitQuotaFreed(res.Accounts)
	}
}

// isWaivedFor reports whether request may use the resources of res regardless of its run time.
func (res *Reservation) isWaivedFor(request *RequestInfo) bool {
	isSuspended := res.IsSuspended && request.Priority >= res.ownerPriority()
	return isSuspended || res.awaitsDriverOf(request)
}

func (res *Reservation) ownerPriority() int32 {
	if len(res.Pods) > 0 {
		return res.Pods[0].Priority
	}
	return res.Owner.Rank.Priority
}
