package cache

import (
	"cmp"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// definesChildWeights reports whether some child of the queue has a weight.
func (q *Queue) definesChildWeights() bool {
	if t := q.ChildTemplate(); t != nil && t.Properties.Weight > 0 && (q.IsDynamic || q.Spec.Template != nil) {
		return true
	}
	return slices.ContainsFunc(q.Spec.Children, func(child *policy.Queue) bool { return child.Properties.Weight > 0 })
}

// computeFairShareScore orders q among its siblings, lowest first. Without sibling weights or a usage
// half-life, it is computeUsageShare. With either, queues below their guarantee come first:
//
//	below the guarantee: -1 / (1 + computeUsageShare)
//	otherwise:           (computeShareAboveGuarantee + its decayed average) / weight
func (c *Cache) computeFairShareScore(q *Queue, used *resource.Vector) float64 {
	if !q.Parent.hasWeightedChild && q.Parent.Spec.Properties.UsageHalfLife == 0 {
		return c.computeUsageShare(q, used)
	}
	if c.isBelowGuarantee(q, used) {
		return -1 / (1 + c.computeUsageShare(q, used))
	}
	share := c.computeShareAboveGuarantee(q.GuaranteedResources, used) + q.decayedUsage.averageOrZero()
	return share / cmp.Or(q.Spec.Properties.Weight, 1)
}

// isBelowGuarantee reports whether q has pending requests for guaranteed resources, and used is
// below the guarantee for them. A pool's guarantee that is used up is ignored.
func (c *Cache) isBelowGuarantee(q *Queue, used *resource.Vector) (isBelow bool) {
	for _, g := range q.GuaranteedResources {
		switch base := c.ResourceTable.BaseID(g.ID); {
		case q.PendingResources.At(base) == 0:
		case used.At(g.ID) < g.Value:
			isBelow = true
		case base == g.ID: // after one pool's guarantee is used up, other pools remain
			return false
		}
	}
	return isBelow
}

// computeShareAboveGuarantee returns the dominant share of the cluster that is used beyond guaranteed.
// Without a guarantee for any used resource, it is the maximum of used / capacity. Otherwise,
// resources without a guarantee count in proportion to the excess of the guaranteed ones:
//
//	guaranteedShare = max(excess / capacity)  over guaranteed resources
//	excessFraction  = max(excess / used)      over guaranteed resources
//	otherShare      = max(used / capacity)    over the other resources
//	share           = max(guaranteedShare, otherShare * excessFraction)
func (c *Cache) computeShareAboveGuarantee(guaranteed resource.Amounts, used *resource.Vector) float64 {
	var guaranteedShare, otherShare, excessFraction float64
	hasGuarantee := false
	for id, amount := range used.All() {
		capacity := float64(c.Capacity.At(id))
		if c.ResourceTable.BaseID(id) != id {
			continue
		}
		if capacity == 0 {
			capacity, c.unlistedDevices.affectsShares = float64(max(c.unlistedDevices.peakUsage.At(id), amount)), true
		}
		share, inPools := float64(amount)/max(capacity, 1), int64(0)
		for _, g := range guaranteed {
			if g.ID != id && c.ResourceTable.BaseID(g.ID) == id {
				inPools = resource.SaturatingAdd(inPools, min(used.At(g.ID), g.Value))
			}
		}
		if guaranteedAmount := max(guaranteed.At(id), inPools); guaranteedAmount > 0 {
			excess := float64(max(amount-guaranteedAmount, 0))
			hasGuarantee = true
			guaranteedShare = max(guaranteedShare, excess/max(capacity, 1))
			excessFraction = max(excessFraction, excess/float64(amount))
		} else {
			otherShare = max(otherShare, share)
		}
	}
	if !hasGuarantee {
		return otherShare
	}
	return max(guaranteedShare, otherShare*excessFraction)
}

// unlistedDeviceUsage substitutes peak usage for the capacity of devices that no node lists.
type unlistedDeviceUsage struct {
	peakUsage     resource.Vector
	affectsShares bool // true once computeShareAboveGuarantee has read peak
}

func (c *Cache) updateUnlistedDevicePeak() {
	if !c.unlistedDevices.affectsShares {
		return
	}
	newPeaks := slices.DeleteFunc(c.Root.UsedResources.Amounts(), func(a resource.Amount) bool {
		return c.Capacity.At(a.ID) > 0 || c.ResourceTable.BaseID(a.ID) != a.ID || a.Value <= c.unlistedDevices.peakUsage.At(a.ID)
	})
	if len(newPeaks) > 0 {
		c.unlistedDevices.peakUsage.RaiseToAmounts(newPeaks)
		c.updateSubtreeRanks(c.Root)
	}
}
