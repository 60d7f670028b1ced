package usage

import (
	"slices"
	"time"
	"unique"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// CompactUsage is an immutable form of DailyUsage that needs about 130 bytes per owner and is fast
// to aggregate.
type CompactUsage struct {
	StartTime, EndTime time.Time
	columns            []usageColumn
	rows               []compactRow
	// columnIndexes and hours are parallel slices that contain the cells of all rows, in row
	// order.
	columnIndexes []uint32
	hours         []float64
}

// usageColumn identifies one resource in one field of UsageTotals. kind is the field's index in the
// result of listHourFields.
type usageColumn struct {
	hourFieldIndex int
	resourceName   resource.Name
}

type compactRow struct {
	owner                      unique.Handle[Owner]
	cellCount                  int
	startedCount, evictedCount int64
	waitSeconds                float64
}

func listHourFields(t *apiv1.UsageTotals) [3]*apiv1.Hours {
	return [...]*apiv1.Hours{&t.UsedHours, &t.OverGuaranteeHours, &t.HoursLostToEvictions}
}

// ToCompactUsage converts u to a CompactUsage that shares no mutable state with u.
func (u *DailyUsage) ToCompactUsage() *CompactUsage {
	d := &CompactUsage{StartTime: u.StartTime, EndTime: u.EndTime, rows: make([]compactRow, 0, len(u.Rows))}
	indexByColumn := map[usageColumn]uint32{}
	for owner, totals := range u.Rows {
		firstCell := len(d.hours)
		for kind, all := range listHourFields(totals) {
			for name, hours := range *all {
				c := usageColumn{kind, name}
				if _, found := indexByColumn[c]; !found {
					indexByColumn[c], d.columns = uint32(len(d.columns)), append(d.columns, c)
				}
				d.columnIndexes, d.hours = append(d.columnIndexes, indexByColumn[c]), append(d.hours, hours)
			}
		}
		d.rows = append(d.rows, compactRow{
			unique.Make(owner), len(d.hours) - firstCell, totals.StartedPodCount, totals.EvictedPodCount, totals.WaitSeconds,
		})
	}
	d.columnIndexes, d.hours = slices.Clone(d.columnIndexes), slices.Clone(d.hours) // drops the unused capacity
	return d
}

// addToTotals adds each row to getTotals(owner), skipping the rows for which that returns nil.
func (d *CompactUsage) addToTotals(getTotals func(Owner) *apiv1.UsageTotals) {
	next := 0
	for _, row := range d.rows {
		first := next
		next += row.cellCount
		t := getTotals(row.owner.Value())
		if t == nil {
			continue
		}
		kinds := listHourFields(t)
		for i := first; i < next; i++ {
			c := &d.columns[d.columnIndexes[i]]
			kinds[c.hourFieldIndex].Add(c.resourceName, d.hours[i])
		}
		t.StartedPodCount += row.startedCount
		t.EvictedPodCount += row.evictedCount
		t.WaitSeconds += row.waitSeconds
	}
}
