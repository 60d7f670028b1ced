package cache

import (
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// A restartable request that only reservations block may start on their resources. Its pods are
// then borrowers, and the owners of those reservations are their lenders. Only a lender may evict
// a borrower under this rule. The loan names the lender and not its Reservation, which is
// replaced when it moves and is lost at a restart.

// PodLenderID returns the LenderID of the single pod p.
func PodLenderID(p *Pod) model.LenderID { return model.LenderID(p.UID) }

// computeGangLenderID returns the LenderID of the gang of a. It does not depend on any member,
// because members may be replaced while the gang is pending.
func computeGangLenderID(a *App) model.LenderID {
	return model.LenderID("gang/" + a.Namespace + "/" + a.DeclaredID)
}

// LenderID returns the LenderID of the owner of res, which must not be another scheduler's pod.
func (res *Reservation) LenderID() model.LenderID {
	if len(res.Pods) > 0 {
		return PodLenderID(res.Pods[0])
	}
	return res.Owner.Gang.LenderID
}

// isRestartable reports whether p accepts an eviction by a lender, and the configuration permits
// one. A placeholder is never restartable, because the member that replaces it may not be.
func (c *Cache) isRestartable(p *Pod) bool {
	if p.App == nil || p.IsPlaceholder || p.RequiredNode != "" || !c.AllowsLoans(p.App.Queue) {
		return false
	}
	if p.Restartability == model.RestartabilityUnset {
		return p.App.Queue.Spec.Properties.Restartable
	}
	return p.Restartability == model.Restartable
}

// AllowsLoans reports whether pods of q may borrow and be evicted by their lenders, which requires
// preemption to be enabled for them.
func (c *Cache) AllowsLoans(q *Queue) bool {
	return c.Policy.IsPreemptionEnabled && !q.Spec.Properties.IsPreemptionDisabled
}

// updateRestartable recomputes p.IsRestartable.
func (c *Cache) updateRestartable(p *Pod) {
	previous := p.IsRestartable
	p.IsRestartable = c.isRestartable(p)
	if p.IsRestartable != previous && (p.State == PodStatePending || p.State == PodStateUnready) && p.App != nil {
		c.emitEvent(Event{Kind: PodChanged, Pod: p})
		c.emitEvent(Event{Kind: AppChanged, App: p.App})
	}
}

// updateRestartable sets g.IsRestartable, given the members that g needs in order to start. It
// also considers the other members, which may be evicted together with those.
func (g *Gang) updateRestartable(members []*Pod) {
	isNotRestartable := func(p *Pod) bool { return !p.IsRestartable }
	g.IsRestartable = !slices.ContainsFunc(members, isNotRestartable) &&
		!slices.ContainsFunc(g.App.Pods.Items, func(p *Pod) bool { return p.Group != nil && !p.IsReleasing && isNotRestartable(p) })
}

// SetBorrowing sets RequestInfo.IsBorrowing for the requests of a. It is true only for the
// duration of one placement attempt.
func (a *App) SetBorrowing(isBorrowing bool) { a.isBorrowing = isBorrowing }

// lendsTo reports whether request may use the resources of res as a borrower. Another scheduler
// cannot evict borrowers, so the reservation of its pod lends nothing.
func (res *Reservation) lendsTo(request *RequestInfo) bool {
	return request.IsBorrowing && res.Owner != nil && !res.SuspendsLoans
}

// SetLoansSuspended sets res.SuspendsLoans. res may be nil.
func (c *Cache) SetLoansSuspended(res *Reservation, isSuspended bool) {
	if res == nil || res.SuspendsLoans == isSuspended {
		return
	}
	res.SuspendsLoans = isSuspended
	if isSuspended {
		return
	}
	for _, reserved := range res.Nodes {
		c.emitEvent(Event{Kind: NodeResourcesFreed, Node: reserved.Node})
	}
	for _, acc := range res.Accounts {
		c.emitEvent(Event{Kind: QuotaFreed, Account: acc})
	}
}

// RecordLoan makes borrowers of pods, which a Tx has assigned while their application was
// borrowing. Their lenders are the owners of the reservations that would have blocked them, on
// their nodes and in their accounts. A gang starts as a unit, so all pods get the same lenders.
func (c *Cache) RecordLoan(pods []*Pod) {
	request := pods[0].RequestInfo()
	var lenders []model.LenderID
	addLender := func(res *Reservation) {
		if res != nil && res.Owner != nil && res.blocksRequest(&request) && !slices.Contains(lenders, res.LenderID()) {
			lenders = append(lenders, res.LenderID())
			c.InvalidateReservation(res) // the owner must now also wait for the chance to evict pods
		}
	}
	for _, p := range pods {
		addLender(p.AssignedNode.ExclusiveReservation)
		for _, reserved := range p.AssignedNode.Reservations {
			addLender(reserved.Reservation)
		}
	}
	for _, acc := range pods[0].App.Accounts {
		for _, res := range acc.Reservations {
			addLender(res)
		}
	}
	for _, p := range pods {
		c.setLenders(p, lenders)
	}
}

// setLenders sets p.Lenders, and updates c.borrowersByLender.
func (c *Cache) setLenders(p *Pod, lenders []model.LenderID) {
	for _, lender := range p.Lenders {
		c.setBorrowers(lender, collections.RemoveItem(c.borrowersByLender[lender], p))
	}
	p.Lenders = lenders
	for _, lender := range lenders {
		c.setBorrowers(lender, append(c.borrowersByLender[lender], p))
	}
}

func (c *Cache) setBorrowers(lender model.LenderID, borrowers []*Pod) {
	if len(borrowers) == 0 {
		delete(c.borrowersByLender, lender)
	} else {
		c.borrowersByLender[lender] = borrowers
	}
	// A pod with borrowers is in an equivalence class of its own.
	if p := c.Pods[model.UID(lender)]; p != nil && p.State == PodStatePending && len(borrowers) <= 1 {
		c.emitEvent(Event{Kind: PodChanged, Pod: p})
	}
}

// ListBorrowers returns the assigned pods that have borrowed from lender. The caller must not
// modify the result.
func (c *Cache) ListBorrowers(lender model.LenderID) []*Pod { return c.borrowersByLender[lender] }

// IsRecallableBy reports whether p is a borrower that lender may evict, now or after its minimum
// run time.
func (p *Pod) IsRecallableBy(lender model.LenderID) bool {
	return slices.Contains(p.Lenders, lender) && p.IsEvictable() && !p.App.Queue.Spec.Properties.IsPreemptionDisabled
}

// LimitEndByRecall returns the earlier of end and the time from which lender may evict p.
func (p *Pod) LimitEndByRecall(lender model.LenderID, end, now UnixNanos) UnixNanos {
	if !p.IsRecallableBy(lender) {
		return end
	}
	return min(end, max(p.StartedAt.Add(p.App.Queue.Spec.Properties.MinRunTime), now))
}

// SumRecallable returns the total Size of the pods on n that lender may evict, and the part of it
// that belongs to long-running pods. Both are zero if lender is empty.
func (n *Node) SumRecallable(lender model.LenderID) (total, longRunning resource.Vector) {
	if lender == "" {
		return total, longRunning
	}
	for _, p := range n.Pods {
		if p.IsRecallableBy(lender) {
			total.Add(p.NodeResources, 1)
			if p.IsLongRunning {
				longRunning.Add(p.NodeResources, 1)
			}
		}
	}
	return total, longRunning
}
