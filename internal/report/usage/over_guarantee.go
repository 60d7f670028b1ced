package usage

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// A leaf queue's usage above its guarantee is attributed to its owners in proportion to their
// usage. To make the cost of a change independent of the number of owners, the queue integrates
// the fraction of its usage that is above the guarantee over time. An owner's part is its amount
// times the increase of that integral since the owner's last update.

// queueMeter is the metering state of a leaf queue.
type queueMeter struct {
	guaranteedResources resource.List
	ownerMeters         map[Owner]*overGuaranteeMeter
	totals              map[resource.Name]*queueResourceUsage
	updatedAt           time.Time
}

// queueResourceUsage is a leaf queue's usage of one resource.
type queueResourceUsage struct {
	amount float64
	// overGuaranteeHours is the time integral, in hours, of the fraction of amount that is above
	// the guarantee.
	overGuaranteeHours float64
}

// overGuaranteeMeter meters the running pods of one owner: both their usage and the part of it
// that is above the queue's guarantee.
type overGuaranteeMeter struct {
	queue     *queueMeter
	owner     Owner
	resources map[resource.Name]*ownerResourceUsage
	podCount  int
}

// ownerResourceUsage is an owner's usage of one resource. updatedAt and overGuaranteeHours are the
// queue's values at the last call of flushResource.
type ownerResourceUsage struct {
	amount             float64
	updatedAt          time.Time
	overGuaranteeHours float64
}

// getUnitSize returns the amount of the resource name that equals one reporting unit: a core, a
// GiB or a device.
func getUnitSize(name resource.Name) float64 {
	switch {
	case name.BaseName() == resource.CPU:
		return 1000
	case name.IsBytes():
		return 1 << 30
	}
	return 1
}

func (q *queueMeter) setGuarantee(list resource.List, now time.Time) {
	q.advanceToTime(now)
	q.guaranteedResources = list
}

func (q *queueMeter) advanceToTime(now time.Time) {
	if hours := now.Sub(q.updatedAt).Hours(); hours > 0 {
		for name, t := range q.totals {
			if t.amount > 0 {
				t.overGuaranteeHours += hours * (1 - q.computeGuaranteedUsage(name)/t.amount)
			}
		}
	}
	q.updatedAt = now
}

// computeGuaranteedUsage returns the part of the queue's usage of name that is within its
// guarantee. If the guarantee without a pool covers more than the per-pool guarantees together,
// the difference is distributed in proportion to the usage that those do not cover.
func (q *queueMeter) computeGuaranteedUsage(name resource.Name) float64 {
	usageWithinGuarantee := func(name resource.Name) float64 {
		if t := q.totals[name]; t != nil {
			return min(t.amount, float64(q.guaranteedResources[name]))
		}
		return 0
	}
	base, inPools := name.BaseName(), 0.0
	for other := range q.guaranteedResources {
		if other != base && other.BaseName() == base {
			inPools += usageWithinGuarantee(other)
		}
	}
	totalGuaranteed := max(usageWithinGuarantee(base), inPools)
	if name == base {
		return totalGuaranteed
	}
	if totalGuaranteed == inPools {
		return usageWithinGuarantee(name)
	}
	uncovered, totalUncovered := q.totals[name].amount-usageWithinGuarantee(name), q.totals[base].amount-inPools
	return usageWithinGuarantee(name) + uncovered*(totalGuaranteed-inPools)/totalUncovered
}

// chargePod adds (sign 1) or removes (sign -1) the charge of p at period.EndTime, after adding the
// usage up to that time to period.
func (m *overGuaranteeMeter) chargePod(p runningPod, sign int, period *DailyUsage) {
	q, row := m.queue, period.GetOrCreateRow(m.owner)
	q.advanceToTime(period.EndTime)
	m.podCount += sign
	p.forEachResource(func(name resource.Name, amount int64) {
		if q.totals[name] == nil {
			q.totals[name] = &queueResourceUsage{}
		}
		if m.resources[name] == nil {
			m.resources[name] = &ownerResourceUsage{}
		}
		m.flushResource(name, row)
		m.resources[name].amount += float64(sign) * float64(amount)
		q.totals[name].amount += float64(sign) * float64(amount)
	})
}

func (m *overGuaranteeMeter) flushResource(name resource.Name, row *apiv1.UsageTotals) {
	current, overGuaranteeHours := m.resources[name], m.queue.totals[name].overGuaranteeHours
	row.UsedHours.Add(name, current.amount/getUnitSize(name)*m.queue.updatedAt.Sub(current.updatedAt).Hours())
	row.OverGuaranteeHours.Add(name, current.amount/getUnitSize(name)*(overGuaranteeHours-current.overGuaranteeHours))
	current.updatedAt, current.overGuaranteeHours = m.queue.updatedAt, overGuaranteeHours
}

// flushUsage adds the usage of all owners up to period.EndTime to period, and removes the meters
// of owners without pods.
func (q *queueMeter) flushUsage(period *DailyUsage) {
	q.advanceToTime(period.EndTime)
	for owner, m := range q.ownerMeters {
		if m.podCount == 0 {
			delete(q.ownerMeters, owner)
			continue
		}
		for name := range m.resources {
			m.flushResource(name, period.GetOrCreateRow(owner))
		}
	}
}
