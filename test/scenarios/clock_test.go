package scenarios

import (
	"slices"
	"time"
)

// startTime has a fractional second, because creation timestamps are truncated to whole seconds.
var startTime = time.Date(2030, time.January, 1, 0, 0, 0, 300e6, time.UTC)

// fakeClock is a virtual clock with timers.
type fakeClock struct {
	now    time.Time
	timers []timerEntry // sorted by dueTime, then by insertion order
}

type timerEntry struct {
	dueTime  time.Time
	callback func()
}

func (c *fakeClock) currentTime() time.Time { return c.now }

func (c *fakeClock) runAfterDelay(delay time.Duration, callback func()) {
	at := c.now.Add(max(delay, 0))
	i := len(c.timers)
	for i > 0 && c.timers[i-1].dueTime.After(at) {
		i--
	}
	c.timers = slices.Insert(c.timers, i, timerEntry{at, callback})
}

func (c *fakeClock) advanceTime(duration time.Duration) {
	end := c.now.Add(duration)
	for len(c.timers) > 0 && !c.timers[0].dueTime.After(end) {
		timer := c.timers[0]
		c.timers, c.now = c.timers[1:], timer.dueTime
		timer.callback()
	}
	c.now = end
}
