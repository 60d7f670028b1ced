package collections

import "time"

// Timer schedules a callback in the engine's logical time, which the caller of FireNextDueTimer
// supplies. The zero Timer is not armed.
type Timer struct {
	Deadline       time.Time
	sequenceNumber uint64
	heapPosition   int
	callback       func()
}

// IsArmed reports whether the timer is scheduled and has not fired yet.
func (t *Timer) IsArmed() bool { return t.heapPosition != 0 }

// Timers is a priority queue of armed timers, ordered by deadline and then by the order of the
// calls to ArmTimer.
type Timers struct {
	armedTimers        Heap[*Timer]
	lastSequenceNumber uint64
}

// NewTimers returns an empty Timers.
func NewTimers() Timers {
	return Timers{armedTimers: Heap[*Timer]{
		Less: func(a, b *Timer) bool {
			return a.Deadline.Before(b.Deadline) || a.Deadline.Equal(b.Deadline) && a.sequenceNumber < b.sequenceNumber
		},
		SetPosition: func(t *Timer, position int) { t.heapPosition = position },
	}}
}

// ArmTimer schedules callback for deadline. It replaces any previous deadline and callback of t.
func (ts *Timers) ArmTimer(t *Timer, deadline time.Time, callback func()) {
	ts.lastSequenceNumber++
	t.Deadline, t.sequenceNumber, t.callback = deadline, ts.lastSequenceNumber, callback
	ts.armedTimers.Update(t, t.heapPosition, true)
}

// DisarmTimer cancels t. It does nothing if t is not armed.
func (ts *Timers) DisarmTimer(t *Timer) { ts.armedTimers.Update(t, t.heapPosition, false) }

// FireNextDueTimer fires the earliest timer if its deadline is not after now, and reports whether it
// fired one.
func (ts *Timers) FireNextDueTimer(now time.Time) bool {
	due := !ts.armedTimers.IsEmpty() && !ts.armedTimers.Peek().Deadline.After(now)
	if due {
		ts.armedTimers.Pop().callback()
	}
	return due
}

// NextDeadline returns the earliest deadline, or the zero time if no timer is armed.
func (ts *Timers) NextDeadline() time.Time {
	if ts.armedTimers.IsEmpty() {
		return time.Time{}
	}
	return ts.armedTimers.Peek().Deadline
}

// EarliestTime returns the earlier of a and b. The zero time is treated as later than any other.
func EarliestTime(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
