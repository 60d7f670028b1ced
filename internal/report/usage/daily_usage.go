// Package usage computes resource usage by queue, user and namespace from the engine's journal
// (Meter), and aggregates it into reports (ReportBuilder). Package store persists the usage in
// ConfigMaps.
package usage

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// Day is the period of one usage record. Days start at midnight UTC.
	Day = 24 * time.Hour
	// RetentionDays is how long usage records are retained. It covers 13 months.
	RetentionDays = 400
	// OtherOwners is the owner name of a row that aggregates the smallest rows of a record with
	// too many owners.
	OtherOwners = "(others)"
)

// FormatDay returns the UTC date of t as YYYY-MM-DD.
func FormatDay(t time.Time) string { return t.UTC().Format(time.DateOnly) }

// Owner identifies the queue, user and namespace to which usage is attributed.
type Owner struct {
	Queue     string `json:"queue"`
	User      string `json:"user"`
	Namespace string `json:"namespace"`
}

// DailyUsage is the usage between StartTime and EndTime. That period lies within one day, except for a
// compacted month.
type DailyUsage struct {
	StartTime, EndTime time.Time
	Rows               map[Owner]*apiv1.UsageTotals
}

// Day returns the UTC date of u.StartTime as YYYY-MM-DD.
func (u *DailyUsage) Day() string { return FormatDay(u.StartTime) }

// GetOrCreateRow returns the mutable totals of owner, creating them if necessary.
func (u *DailyUsage) GetOrCreateRow(owner Owner) *apiv1.UsageTotals {
	if u.Rows == nil {
		u.Rows = map[Owner]*apiv1.UsageTotals{}
	}
	if u.Rows[owner] == nil {
		u.Rows[owner] = &apiv1.UsageTotals{}
	}
	return u.Rows[owner]
}

// AppendUsage adds the rows of later to u, and extends u.EndTime to later.EndTime.
func (u *DailyUsage) AppendUsage(later *DailyUsage) {
	for owner, row := range later.Rows {
		u.GetOrCreateRow(owner).Add(row)
	}
	u.EndTime = later.EndTime
}

// MergeSmallestRows keeps the maxRows rows with the most pod-hours, and merges the remaining rows
// into one OtherOwners row.
func (u *DailyUsage) MergeSmallestRows(maxRows int) {
	u.mergeRowsInto(maxRows, func(Owner) Owner { return Owner{OtherOwners, OtherOwners, OtherOwners} })
}

// MergeSmallestRowsByQueue is like MergeSmallestRows, but creates one OtherOwners row for each
// queue. The queues' totals therefore stay exact unless there are more than maxRows/2 queues.
func (u *DailyUsage) MergeSmallestRowsByQueue(maxRows int) {
	if len(u.Rows) <= maxRows {
		return
	}
	queues := map[string]bool{}
	for owner := range u.Rows {
		queues[owner.Queue] = true
	}
	u.mergeRowsInto(max(maxRows-len(queues), maxRows/2), func(owner Owner) Owner {
		return Owner{owner.Queue, OtherOwners, OtherOwners}
	})
	u.MergeSmallestRows(maxRows)
}

// mergeRowsInto keeps the maxRows rows with the most pod-hours, and merges each remaining row into
// the row of target(owner).
func (u *DailyUsage) mergeRowsInto(maxRows int, target func(Owner) Owner) {
	if len(u.Rows) <= maxRows {
		return
	}
	owners := slices.SortedFunc(maps.Keys(u.Rows), func(a, b Owner) int {
		return cmp.Compare(u.Rows[b].UsedHours[resource.Pods], u.Rows[a].UsedHours[resource.Pods])
	})
	owners = slices.DeleteFunc(owners, func(owner Owner) bool { return owner == target(owner) })
	for _, owner := range owners[min(maxRows, len(owners)):] {
		u.GetOrCreateRow(target(owner)).Add(u.Rows[owner])
		delete(u.Rows, owner)
	}
}
