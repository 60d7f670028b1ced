package cache

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// UserShare is the usage of one user in a leaf queue with SortsByUserShare. The ranks of the
// user's applications point to it, so that a change of usage reorders all of them at once.
type UserShare struct {
	user          string
	usedResources resource.Vector
	clusterShare  float64
	appCount      int
}

func (c *Cache) attachUserShare(a *App) {
	q := a.Queue
	if !q.Spec.Properties.SortsByUserShare {
		return
	}
	if q.userShares == nil {
		q.userShares = map[string]*UserShare{}
	}
	a.UserShare = cmp.Or(q.userShares[a.User.Name], &UserShare{user: a.User.Name})
	q.userShares[a.User.Name] = a.UserShare
	a.UserShare.appCount++
	a.UserShare.usedResources.Add(a.UsedResources.Amounts(), 1)
	c.updateUserShare(q, a.UserShare)
}

func (c *Cache) detachUserShare(a *App) {
	userShare := a.UserShare
	if userShare == nil {
		return
	}
	userShare.usedResources.Add(a.UsedResources.Amounts(), -1)
	c.updateUserShare(a.Queue, userShare)
	userShare.appCount--
	if userShare.appCount == 0 {
		delete(a.Queue.userShares, userShare.user)
	}
	a.UserShare = nil
}

func (c *Cache) updateUserShare(q *Queue, userShare *UserShare) {
	share := c.computeShareAboveGuarantee(nil, &userShare.usedResources)
	share += c.updateDecayedUsage(usageKey{q.Path, userShare.user}, q.Spec.Properties.UsageHalfLife, share).averageOrZero()
	if share != userShare.clusterShare {
		userShare.clusterShare = share
		c.emitEvent(Event{Kind: UserShareChanged, UserShare: userShare})
	}
}

func (c *Cache) updateUserShares(q *Queue) {
	for _, user := range slices.Sorted(maps.Keys(q.userShares)) {
		c.updateUserShare(q, q.userShares[user])
	}
}

func (r *AppRank) userShareValue() float64 {
	if r.userShare != nil {
		return r.userShare.clusterShare
	}
	return r.snapshotUserShare
}

// Equal reports whether r and other compare equal and share a UserShare, so that they stay equal
// when it changes.
func (r *AppRank) Equal(other *AppRank) bool {
	return r.userShare == other.userShare && r.Compare(other) == 0
}

// Snapshot returns a copy of r that later changes to its UserShare do not affect.
func (r *AppRank) Snapshot() AppRank {
	snapshot := *r
	snapshot.userShare, snapshot.snapshotUserShare = nil, r.userShareValue()
	return snapshot
}

// updateAppRank recomputes a.Rank. In a queue that is sorted by usage, each terminating pod could
// move its application ahead of a pending gang with a reservation, and starve the gang. So a gang
// that a would overtake, other than by priority, gets a seniority that keeps it ahead until it
// starts.
func (c *Cache) updateAppRank(a *App) {
	var earlierGangs []*App
	if properties := &a.Queue.Spec.Properties; properties.SortsAppsByFairShare || properties.SortsByUserShare {
		for _, res := range c.QueueOrderReservations.Items {
			owner := res.Owner
			isPendingGangInQueue := owner.Queue == a.Queue && len(res.Pods) == 0 && owner.Gang.IsPending()
			if isPendingGangInQueue && owner.Gang.precedenceKey == 0 && owner.Precedes(a) {
				earlierGangs = append(earlierGangs, owner)
			}
		}
	}
	if a.UserShare != nil {
		c.updateUserShare(a.Queue, a.UserShare)
	}
	a.Rank = a.computeRank()
	for _, g := range earlierGangs {
		if a.Precedes(g) && a.Rank.sortPriority <= g.Rank.sortPriority {
			g.Gang.precedenceKey = c.nextSequenceNumber()
			g.Rank = g.computeRank()
			c.emitEvent(Event{Kind: AppChanged, App: g})
		}
	}
}

// gangPrecedenceKey returns the sort key that updateAppRank gave to the pending gang of a, or
// math.MaxUint64. Earlier grants have lower keys.
func (a *App) gangPrecedenceKey() uint64 {
	if a.Gang.IsPending() && a.Gang.precedenceKey != 0 {
		return a.Gang.precedenceKey
	}
	return math.MaxUint64
}
