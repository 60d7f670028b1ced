package metrics

import (
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// NewStepTimer returns a timer that records step durations in m. Each engine needs its own timer.
func (m *Metrics) NewStepTimer() model.StepTimer { return &stepTimer{metrics: m, epoch: time.Now()} }

type stepTimer struct {
	metrics *Metrics
	// Start times are offsets from epoch, because time.Since is cheaper than time.Now.
	epoch        time.Time
	startOffsets [model.StepCount]time.Duration
}

func (s *stepTimer) Start(step model.TimedStep) { s.startOffsets[step] = time.Since(s.epoch) }

func (s *stepTimer) Stop(step model.TimedStep) {
	s.metrics.stepDurations[step].Observe((time.Since(s.epoch) - s.startOffsets[step]).Seconds())
}

// InstrumentConstraints wraps constraints so that the duration of each successful node search is
// recorded in m.
func (m *Metrics) InstrumentConstraints(constraints model.Constraints) model.Constraints {
	return &instrumentedConstraints{Constraints: constraints, cycle: instrumentedFilterCycle{metrics: m, epoch: time.Now()}}
}

type instrumentedConstraints struct {
	model.Constraints
	cycle instrumentedFilterCycle // reused, because a FilterCycle is valid only until the next PreFilter
}

type instrumentedFilterCycle struct {
	model.FilterCycle
	metrics                     *Metrics
	epoch                       time.Time
	preFilterStart, filterStart time.Duration
}

func (c *instrumentedConstraints) PreFilter(pod model.UID) (model.FilterCycle, *model.FilterFailure) {
	p := &c.cycle
	p.preFilterStart = time.Since(p.epoch)
	p.filterStart = p.preFilterStart
	cycle, failure := c.Constraints.PreFilter(pod)
	if failure != nil {
		return nil, failure
	}
	p.FilterCycle = cycle
	return p, nil
}

func (p *instrumentedFilterCycle) FilterNode(node string) *model.FilterFailure {
	p.filterStart = time.Since(p.epoch)
	return p.FilterCycle.FilterNode(node)
}

func (p *instrumentedFilterCycle) ReserveClaims(node string) *model.FilterFailure {
	failure := p.FilterCycle.ReserveClaims(node)
	if failure == nil {
		now := time.Since(p.epoch)
		p.metrics.nodeCheckDuration.Observe((now - p.filterStart).Seconds())
		p.metrics.nodeSearchDuration.Observe((now - p.preFilterStart).Seconds())
	}
	return failure
}
