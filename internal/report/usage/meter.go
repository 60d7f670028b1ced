package usage

import (
	"cmp"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Meter computes usage from an engine's journal. It is not safe for concurrent use.
type Meter struct {
	// currentPeriod is the open period. Its EndTime is the time up to which changes are processed.
	currentPeriod    *DailyUsage
	completedPeriods []*DailyUsage
	hasStarted       bool

	queues map[string]*queueMeter
	pods   map[model.UID]runningPod
	// retriedPods contains the pods whose bind failed after their wait time was counted, so that
	// it is not counted again.
	retriedPods map[model.UID]bool
}

// runningPod is the metering state of a pod that is assigned to a node.
type runningPod struct {
	meter     *overGuaranteeMeter
	charge    resource.List
	pool      string
	startedAt time.Time
}

// NewMeter returns a Meter for an engine that has not received any pods yet. Pods that are already
// bound are metered from their bind time or from the time from, whichever is later.
func NewMeter(from time.Time) *Meter {
	return &Meter{
		currentPeriod: &DailyUsage{StartTime: from, EndTime: from}, queues: map[string]*queueMeter{},
		pods: map[model.UID]runningPod{}, retriedPods: map[model.UID]bool{},
	}
}

// RecordChanges processes the journal changes of one engine pass.
func (m *Meter) RecordChanges(changes []model.Change) {
	if !m.hasStarted {
		m.hasStarted, changes = true, backdateChanges(changes)
	}
	for i := range changes {
		c := &changes[i]
		if c.Kind == model.QueueGuaranteeChanged {
			m.advanceToTime(c.Time)
			m.getOrCreateQueue(c.Queue).setGuarantee(c.Amounts, m.currentPeriod.EndTime)
		} else if q := m.queues[c.Queue]; c.Kind == model.QueueRemoved && q != nil {
			q.setGuarantee(nil, m.currentPeriod.EndTime)
		} else if c.Pod != nil && !c.Pod.UsesOtherScheduler {
			m.recordPodChange(c)
		}
	}
}

// backdateChanges returns a copy of changes sorted by time. In it, each PodFoundBound change is
// moved back to the pod's bind time, and changes without a pod, such as queue changes, come first.
func backdateChanges(changes []model.Change) []model.Change {
	changes = slices.Clone(changes)
	for i := range changes {
		if c := &changes[i]; c.Kind == model.PodFoundBound && getStartTime(c).Before(c.Time) {
			c.Time = getStartTime(c)
		} else if c.Pod == nil {
			c.Time = time.Time{}
		}
	}
	slices.SortStableFunc(changes, func(a, b model.Change) int { return a.Time.Compare(b.Time) })
	return changes
}

func getStartTime(c *model.Change) time.Time {
	if c.Kind == model.PodPlaced {
		return c.Time
	}
	return cmp.Or(c.Pod.BoundAt, c.Pod.CreatedAt)
}

func (m *Meter) recordPodChange(c *model.Change) {
	uid := c.Pod.UID
	switch c.Kind {
	case model.PodQueued, model.PodBlocked:
	case model.PodDequeued:
		delete(m.retriedPods, uid)
	case model.PodPlaced, model.PodFoundBound:
		// A previous leader has already counted the wait time of pods that were bound before the
		// metered period.
		startedAt, through := getStartTime(c), m.currentPeriod.EndTime
		startedInPeriod := startedAt.After(through) || startedAt.Equal(through) && through.After(m.currentPeriod.StartTime)
		isUncounted := c.Kind == model.PodPlaced || startedInPeriod
		m.advanceToTime(c.Time)
		owner := m.startPod(c, startedAt)
		if isUncounted && !m.retriedPods[uid] && !c.Pod.IsPlaceholder {
			row := m.currentPeriod.GetOrCreateRow(owner)
			row.StartedPodCount++
			row.WaitSeconds += max(startedAt.Sub(c.Pod.CreatedAt), 0).Seconds()
		}
		delete(m.retriedPods, uid)
	default:
		p, found := m.pods[uid]
		if !found {
			return
		}
		m.advanceToTime(c.Time)
		p.meter.chargePod(p, -1, m.currentPeriod)
		delete(m.pods, uid)
		switch {
		case c.Kind == model.PodChargeChanged:
			m.startPod(c, p.startedAt)
		case c.Kind == model.PodBindFailed:
			m.retriedPods[uid] = true
		case c.Kind == model.PodPreempted && !c.Pod.IsPlaceholder:
			row := m.currentPeriod.GetOrCreateRow(p.meter.owner)
			row.EvictedPodCount++
			p.forEachResource(func(name resource.Name, amount int64) {
				row.HoursLostToEvictions.Add(name, float64(amount)/getUnitSize(name)*c.Time.Sub(p.startedAt).Hours())
			})
		}
	}
}

func (m *Meter) startPod(c *model.Change, startedAt time.Time) Owner {
	q, owner := m.getOrCreateQueue(c.Queue), Owner{c.Queue, c.User, c.Pod.Namespace}
	if q.ownerMeters[owner] == nil {
		q.ownerMeters[owner] = &overGuaranteeMeter{queue: q, owner: owner, resources: map[resource.Name]*ownerResourceUsage{}}
	}
	p := runningPod{q.ownerMeters[owner], c.Pod.Charge(), c.Pool, startedAt}
	m.pods[c.Pod.UID] = p
	p.meter.chargePod(p, 1, m.currentPeriod)
	return owner
}

// forEachResource calls visit for each resource in p.charge, and again with the pool-qualified
// name if p runs in a pool.
func (p runningPod) forEachResource(visit func(resource.Name, int64)) {
	for name, amount := range p.charge {
		visit(name, amount)
		if p.pool != "" {
			visit(name.WithPool(p.pool), amount)
		}
	}
}

func (m *Meter) getOrCreateQueue(path string) *queueMeter {
	if m.queues[path] == nil {
		m.queues[path] = &queueMeter{ownerMeters: map[Owner]*overGuaranteeMeter{}, totals: map[resource.Name]*queueResourceUsage{}}
	}
	return m.queues[path]
}

// advanceToTime moves m.currentPeriod.EndTime forward to now, closing the period at each midnight. It never
// moves EndTime backward.
func (m *Meter) advanceToTime(now time.Time) {
	for midnight := m.currentPeriod.StartTime.Truncate(Day).Add(Day); !now.Before(midnight); midnight = midnight.Add(Day) {
		m.currentPeriod.EndTime = midnight
		m.closePeriod()
	}
	if now.After(m.currentPeriod.EndTime) {
		m.currentPeriod.EndTime = now
	}
}

func (m *Meter) closePeriod() {
	for path, q := range m.queues {
		q.flushUsage(m.currentPeriod)
		if len(q.ownerMeters)+len(q.guaranteedResources) == 0 {
			delete(m.queues, path)
		}
	}
	if len(m.currentPeriod.Rows) > 0 {
		m.completedPeriods = append(m.completedPeriods, m.currentPeriod)
	}
	m.currentPeriod = &DailyUsage{StartTime: m.currentPeriod.EndTime, EndTime: m.currentPeriod.EndTime}
}

// DrainUsage returns the usage since the previous call, as one DailyUsage for each day with any
// usage.
func (m *Meter) DrainUsage(now time.Time) (periods []*DailyUsage) {
	m.advanceToTime(now)
	if m.currentPeriod.EndTime.After(m.currentPeriod.StartTime) {
		m.closePeriod()
	}
	periods, m.completedPeriods = m.completedPeriods, nil
	return periods
}
