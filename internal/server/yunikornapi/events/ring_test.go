package events

import (
	"flag"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func TestRingRetainsLatestEntriesInBoundedMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var ring Ring
		var lowest, next uint64
		var snapshots []Snapshot
		changes := make([]model.Change, 8*chunkSize)
		for range rapid.IntRange(1, 8).Draw(t, "passes") {
			capacity := rapid.SampledFrom([]uint64{1, 100, chunkSize, 20_000, 1 << 63}).Draw(t, "capacity")
			count := rapid.SampledFrom([]int{1, chunkSize - 1, chunkSize, len(changes)}).Draw(t, "count")
			for i := range count {
				changes[i].Kind, changes[i].Time = model.NodeCordoned, time.Unix(0, int64(next))
				next++
			}
			ring.Append(changes[:count], capacity)
			lowest = max(lowest, next-min(next, capacity))
			s := ring.Snapshot(capacity)
			if s.LowestID != lowest || s.NextID != next || uint64(len(s.chunks)) > max(next-lowest, minStreamBacklog)/chunkSize+2 {
				t.Fatalf("%d to %d in %d chunks, expected %d to %d", s.LowestID, s.NextID, len(s.chunks), lowest, next)
			}
			snapshots = append(snapshots, s)
		}
		for _, s := range snapshots {
			entries, _ := s.ListEntriesFrom(s.LowestID, next)
			if uint64(len(entries)) != s.NextID-s.LowestID {
				t.Fatalf("%d entries from %d to %d", len(entries), s.LowestID, s.NextID)
			}
			for i, entry := range entries {
				if id := s.LowestID + uint64(i); uint64(entry.time) != id {
					t.Fatalf("entry %d was written as %d", id, entry.time)
				}
			}
		}
	})
}
