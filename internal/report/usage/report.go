package usage

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// Query selects and groups usage.
type Query struct {
	// FirstDay and LastDay are the first and the last day, inclusive.
	FirstDay, LastDay time.Time
	GroupBy           string
	// Queue, if not empty, restricts the report to that queue and its descendants.
	Queue string
}

// ParseQuery parses the URL parameters "from", "to", "by" and "queue". "to" defaults to the day of
// now, and "from" to the first day of the month of "to".
func ParseQuery(values url.Values, now time.Time) (Query, error) {
	q := Query{
		LastDay: now.UTC().Truncate(Day), GroupBy: cmp.Or(values.Get("by"), "queue"),
		Queue: apiv1.NormalizeQueuePath(values.Get("queue")),
	}
	parseDate := func(name string, day *time.Time) (err error) {
		if text := values.Get(name); text != "" {
			if *day, err = time.Parse(time.DateOnly, text); err != nil {
				return fmt.Errorf("%s is %.40q, which is no day; write it like %s", name, text, FormatDay(now))
			}
		}
		return nil
	}
	if err := parseDate("to", &q.LastDay); err != nil {
		return q, err
	}
	q.FirstDay = q.LastDay.AddDate(0, 0, 1-q.LastDay.Day())
	switch err := parseDate("from", &q.FirstDay); {
	case err != nil:
		return q, err
	case q.FirstDay.After(q.LastDay):
		return q, fmt.Errorf("from, %s, is after to, %s; swap them", FormatDay(q.FirstDay), FormatDay(q.LastDay))
	case !slices.Contains([]string{"queue", "user", "namespace"}, q.GroupBy):
		return q, fmt.Errorf("by is %.40q; use queue, user or namespace", q.GroupBy)
	}
	return q, nil
}

// ReportBuilder aggregates the usage that a Query selects.
type ReportBuilder struct {
	query                     Query
	totalsByItem, totalsByDay map[string]*apiv1.UsageTotals
	// lastDays maps the first day of each CompactUsage that spans several days to its last day.
	lastDays map[string]string
}

// NewReportBuilder returns an empty ReportBuilder for q.
func NewReportBuilder(q Query) *ReportBuilder {
	return &ReportBuilder{q, map[string]*apiv1.UsageTotals{}, map[string]*apiv1.UsageTotals{}, map[string]string{}}
}

// AddDailyUsage adds u to the report if its day is within the query's range.
func (b *ReportBuilder) AddDailyUsage(u *DailyUsage) { b.AddCompactUsage(u.ToCompactUsage()) }

// AddCompactUsage is like Add for a CompactUsage.
func (b *ReportBuilder) AddCompactUsage(d *CompactUsage) {
	day, q := FormatDay(d.StartTime), &b.query
	if day < FormatDay(q.FirstDay) || day > FormatDay(q.LastDay) {
		return
	}
	if last := FormatDay(d.EndTime.Add(-time.Nanosecond)); last > day {
		b.lastDays[day] = last
	}
	addGrouped := func(all map[string]*apiv1.UsageTotals, key func(Owner) string) {
		d.addToTotals(func(owner Owner) *apiv1.UsageTotals {
			if !q.matchesQueue(owner.Queue) {
				return nil
			}
			name := key(owner)
			if all[name] == nil {
				all[name] = &apiv1.UsageTotals{}
			}
			return all[name]
		})
	}
	addGrouped(b.totalsByItem, q.getGroupKey)
	addGrouped(b.totalsByDay, func(Owner) string { return day })
}

func (q *Query) matchesQueue(queue string) bool {
	return q.Queue == "" || q.Queue == policy.RootQueue || policy.IsInSubtree(queue, q.Queue)
}

func (q *Query) getGroupKey(owner Owner) string {
	switch q.GroupBy {
	case "user":
		return owner.User
	case "namespace":
		return owner.Namespace
	}
	return owner.Queue
}

// Build returns the report, with items sorted by name and days sorted by date.
func (b *ReportBuilder) Build() *apiv1.UsageReport {
	r := &apiv1.UsageReport{
		FirstDay: FormatDay(b.query.FirstDay), LastDay: FormatDay(b.query.LastDay), GroupBy: b.query.GroupBy, Items: []apiv1.UsageItem{},
		Days: []apiv1.UsageDay{},
	}
	for _, name := range slices.Sorted(maps.Keys(b.totalsByItem)) {
		r.Items = append(r.Items, apiv1.UsageItem{Name: name, UsageTotals: *b.totalsByItem[name]})
	}
	for _, day := range slices.Sorted(maps.Keys(b.totalsByDay)) {
		r.Days = append(r.Days, apiv1.UsageDay{Day: day, LastDay: b.lastDays[day], UsageTotals: *b.totalsByDay[day]})
	}
	return r
}
