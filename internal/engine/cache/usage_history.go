package cache

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// decayStepsPerHalfLife is how many times per half-life the ranks are updated for usage decay. No timer
// triggers these updates, because the order matters only when the engine runs.
const decayStepsPerHalfLife = 100

// usageHistory holds the decayed usage of queues and users. An entry outlives its queue and its
// user's applications.
type usageHistory struct {
	usageByKey map[usageKey]*decayedUsage
	// nextDecayAt is when applyUsageDecay must next update the ranks, or zero.
	nextDecayAt time.Time
}

type usageKey struct{ queue, user string }

// decayedUsage is an exponentially weighted moving average of a share of the cluster:
//
//	value(t) = current + (average - current) * 2^(-(t - updatedAt) / halfLife)
type decayedUsage struct {
	// averageShare is the value at updatedAt, and current is the share in use since then.
	averageShare, currentShare float64
	updatedAt                  time.Time
	halfLife                   time.Duration
}

func (usage *decayedUsage) averageOrZero() float64 {
	if usage == nil {
		return 0
	}
	return usage.averageShare
}

func (usage *decayedUsage) computeAverageAtTime(now time.Time) float64 {
	if !now.After(usage.updatedAt) {
		return usage.averageShare
	}
	decayFactor := math.Exp2(-float64(now.Sub(usage.updatedAt)) / float64(usage.halfLife))
	return usage.currentShare + (usage.averageShare-usage.currentShare)*decayFactor
}

func (c *Cache) getOrCreateDecayedUsage(key usageKey) *decayedUsage {
	if c.usageHistory.usageByKey == nil {
		c.usageHistory.usageByKey = map[usageKey]*decayedUsage{}
	}
	if c.usageHistory.usageByKey[key] == nil {
		c.usageHistory.usageByKey[key] = &decayedUsage{updatedAt: c.Now}
	}
	return c.usageHistory.usageByKey[key]
}

// updateDecayedUsage records that key uses share from now on. If halfLife is zero, it deletes the
// entry and returns nil.
func (c *Cache) updateDecayedUsage(key usageKey, halfLife time.Duration, share float64) *decayedUsage {
	if halfLife == 0 {
		delete(c.usageHistory.usageByKey, key)
		return nil
	}
	usage := c.getOrCreateDecayedUsage(key)
	usage.halfLife = halfLife
	usage.averageShare, usage.currentShare, usage.updatedAt = usage.computeAverageAtTime(c.Now), share, c.Now
	decayInterval := max(halfLife/decayStepsPerHalfLife, time.Second)
	c.usageHistory.nextDecayAt = collections.EarliestTime(c.usageHistory.nextDecayAt, c.Now.Add(decayInterval))
	return usage
}

func (c *Cache) updateQueueDecayedUsage(q *Queue) {
	if q.Parent != nil && (q.decayedUsage != nil || q.Parent.Spec.Properties.UsageHalfLife > 0) {
		share := c.computeShareAboveGuarantee(q.GuaranteedResources, &q.UsedResources)
		q.decayedUsage = c.updateDecayedUsage(usageKey{queue: q.Path}, q.Parent.Spec.Properties.UsageHalfLife, share)
	}
}

// applyUsageDecay updates the ranks that depend on decayed usage, if nextDecayAt has been reached.
func (c *Cache) applyUsageDecay() {
	if c.usageHistory.nextDecayAt.IsZero() || c.usageHistory.nextDecayAt.After(c.Now) {
		return
	}
	const negligible = 1e-10
	c.usageHistory.nextDecayAt = time.Time{}
	maps.DeleteFunc(c.usageHistory.usageByKey, func(_ usageKey, usage *decayedUsage) bool {
		return usage.currentShare == 0 && usage.computeAverageAtTime(c.Now) < negligible
	})
	c.updateSubtreeRanks(c.Root)
}

// DecayedUsage returns the positive decayed usage of all queues and users, largest first.
func (c *Cache) DecayedUsage() (usages []model.DecayedUsage) {
	for key, usage := range c.usageHistory.usageByKey {
		if share := usage.computeAverageAtTime(c.Now); share > 0 {
			usages = append(usages, model.DecayedUsage{Queue: key.queue, User: key.user, Share: share, Time: c.Now})
		}
	}
	slices.SortFunc(usages, func(a, b model.DecayedUsage) int {
		return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.User, b.User))
	})
	return usages
}

// RestoreDecayedUsage overwrites the entries for usages, which come from DecayedUsage of another
// cache.
func (c *Cache) RestoreDecayedUsage(usages []model.DecayedUsage) {
	for _, saved := range usages {
		key := usageKey{saved.Queue, saved.User}
		if halfLife := c.findHalfLife(key); halfLife > 0 && saved.Share > 0 {
			*c.getOrCreateDecayedUsage(key) = decayedUsage{averageShare: saved.Share, updatedAt: saved.Time, halfLife: halfLife}
		}
	}
	c.updateSubtreeRanks(c.Root)
}

// findHalfLife returns the usage half-life for key, whose queue a placement rule may not have
// created yet.
func (c *Cache) findHalfLife(key usageKey) time.Duration {
	path := key.queue
	moveToParent := func() { path = policy.ParentPath(path) }
	if key.user == "" {
		moveToParent()
	}
	if q := c.Queues[path]; q != nil {
		return q.Spec.Properties.UsageHalfLife
	}
	for path != "" && c.Queues[path] == nil {
		moveToParent()
	}
	ancestor := c.Queues[path]
	if ancestor == nil {
		return 0
	}
	if t := ancestor.ChildTemplate(); t != nil && key.user != "" {
		return t.Properties.InheritFromParent(ancestor.Spec.Properties).UsageHalfLife
	}
	return ancestor.Spec.Properties.UsageHalfLife
}
