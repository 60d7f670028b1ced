package pending

import (
	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
)

// In a leaf queue with SortsByUserShare, each class contains the pods of only one user. A change
// of that user's usage therefore repositions whole classes, at a cost that does not depend on the
// number of applications in them.

func (sq *SchedulingQueue) indexByUserShare(c *EquivalenceClass, isMember bool) {
	if c.userShare == nil {
		return
	}
	if sq.classesByUserShare[c.userShare] == nil {
		sq.classesByUserShare[c.userShare] = &collections.IndexedSet[*EquivalenceClass]{
			GetPositionPointer: func(c *EquivalenceClass) *int { return &c.userSharePosition },
		}
	}
	sq.classesByUserShare[c.userShare].SetMembership(c, isMember)
	if len(sq.classesByUserShare[c.userShare].Items) == 0 {
		delete(sq.classesByUserShare, c.userShare)
	}
}

func (sq *SchedulingQueue) handleUserShareChange(userShare *cache.UserShare) {
	if classes := sq.classesByUserShare[userShare]; classes != nil {
		sq.hasOrderChanged = true
		for _, c := range classes.Items {
			sq.repositionClass(c)
		}
	}
}
