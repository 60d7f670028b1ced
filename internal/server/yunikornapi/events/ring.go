package events

import (
	"slices"
	"sync"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

const (
	chunkSize = 1024
	// minStreamBacklog is the minimum number of entries retained for streams, so that their
	// clients are not disconnected whenever one engine step exceeds a small capacity.
	minStreamBacklog = 16 * chunkSize
)

// Ring is a buffer of the most recent entries, with consecutive IDs from 0. Entries are immutable
// and old ones are dropped in whole chunks, so a reader needs the lock only to take a Snapshot.
// The zero Ring is empty and safe for concurrent use.
type Ring struct {
	mu           sync.Mutex
	state        Snapshot
	appendSignal chan struct{} // closed when an entry is appended; nil while no reader is waiting
}

// Snapshot is the contents of a Ring at one point in time.
type Snapshot struct {
	// LowestID is the ID of the oldest entry, and NextID is the ID that the next entry will have.
	LowestID, NextID uint64

	baseID uint64 // the ID of chunks[0][0]
	chunks []*[chunkSize]Entry
}

// Append translates changes to entries and appends them. The oldest entries beyond capacity are
// dropped.
func (r *Ring) Append(changes []model.Change, capacity uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.state
	previousNextID := s.NextID
	for i := range changes {
		translateChange(s, &changes[i])
		s.trimToCapacity(capacity)
	}
	if r.appendSignal != nil && s.NextID > previousNextID {
		close(r.appendSignal)
		r.appendSignal = nil
	}
}

// Snapshot returns the current entries, after dropping the oldest ones beyond capacity.
func (r *Ring) Snapshot(capacity uint64) Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.trimToCapacity(capacity)
	return r.state
}

// NotifyOnEntry returns a channel that is closed once the entry with the given id exists. id must
// not exceed Snapshot.NextID.
func (r *Ring) NotifyOnEntry(id uint64) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if id < r.state.NextID {
		closed := make(chan struct{})
		close(closed)
		return closed
	}
	if r.appendSignal == nil {
		r.appendSignal = make(chan struct{})
	}
	return r.appendSignal
}

// ListEntriesFrom returns up to count entries starting at id, or false if that entry was dropped or id
// exceeds NextID. Entries below LowestID can still be available (see minStreamBacklog).
func (s *Snapshot) ListEntriesFrom(id, count uint64) ([]*Entry, bool) {
	if id < s.baseID || id > s.NextID {
		return nil, false
	}
	entries := make([]*Entry, min(count, s.NextID-id))
	for i := range entries {
		entries[i] = s.getEntry(id + uint64(i))
	}
	return entries, true
}

func (s *Snapshot) getEntry(id uint64) *Entry {
	return &s.chunks[(id-s.baseID)/chunkSize][id%chunkSize]
}

func (s *Snapshot) appendEntry(e Entry) {
	if s.NextID%chunkSize == 0 {
		s.chunks = append(s.chunks, new([chunkSize]Entry))
	}
	*s.getEntry(s.NextID) = e
	s.NextID++
}

func (s *Snapshot) trimToCapacity(capacity uint64) {
	if s.NextID-s.LowestID > capacity {
		s.LowestID = s.NextID - capacity
	}
	oldestRetainedID := min(s.LowestID, s.NextID-min(s.NextID-s.baseID, minStreamBacklog))
	if staleChunkCount := (oldestRetainedID - s.baseID) / chunkSize; staleChunkCount > 0 {
		// Copy instead of reslicing: older snapshots share the backing array, which would keep the
		// dropped chunks reachable.
		s.chunks = slices.Clone(s.chunks[staleChunkCount:])
		s.baseID += staleChunkCount * chunkSize
	}
}
