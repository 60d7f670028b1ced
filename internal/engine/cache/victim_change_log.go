package cache

import "slices"

// VictimChange records that the pods or capacity of Node, or the usage or gang of App, have
// changed, possibly within a Tx. Either field may be nil.
type VictimChange struct {
	Node *Node
	App  *App
}

// VictimChangeLog lists the recent changes that affect the cost of victims, for any number of
// readers. It records nothing while no reader can use the result.
type VictimChangeLog struct {
	changes []VictimChange
	// start is the position of changes[0], and readEnd is the position that Read last returned.
	start, readEnd int
	isRecording    bool
}

// Read returns the changes from position on, and the position for the next call. isComplete is
// false if some were discarded, or if position is 0. The reader must then recompute its state.
func (l *VictimChangeLog) Read(position int) (changes []VictimChange, next int, isComplete bool) {
	if !l.isRecording {
		l.start, l.isRecording = l.start+1, true
	}
	l.readEnd = l.start + len(l.changes)
	if position < l.start {
		return nil, l.readEnd, false
	}
	return l.changes[position-l.start:], l.readEnd, true
}

// invalidate discards all changes, so that every reader recomputes its state.
func (l *VictimChangeLog) invalidate() { *l = VictimChangeLog{start: l.start + len(l.changes)} }

// recordVictimChange appends a change to c.VictimChanges. The log retains a few changes for each
// node, since a reader that is further behind recomputes its state faster than it reads them.
func (c *Cache) recordVictimChange(n *Node, a *App) {
	l := &c.VictimChanges
	if !l.isRecording {
		return
	}
	if l.readEnd < l.start+len(l.changes) { // no reader has seen the last change
		last := &l.changes[len(l.changes)-1]
		if (n == nil || n == last.Node) && (a == nil || a == last.App) {
			return
		}
	}
	l.changes = append(l.changes, VictimChange{n, a})
	retainedCount := 8*len(c.NodeByName) + 64
	if discardCount := len(l.changes) - retainedCount; discardCount >= retainedCount {
		l.changes, l.start = slices.Delete(l.changes, 0, discardCount), l.start+discardCount
		if l.readEnd < l.start {
			l.invalidate()
		}
	}
}
