package store

import (
	"context"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

// BuildReport returns the usage that q selects, from both the saved records and the unsaved periods.
func (s *Store) BuildReport(ctx context.Context, q usage.Query) (*apiv1.UsageReport, error) {
	unlock, err := s.acquireReadLock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := s.opts.QueryEngine(ctx, func(*engine.Engine) { s.collectUsage() }); err != nil {
		return nil, err
	}
	// Copy the unsaved periods before reading the records. A period that is saved in between is
	// detected below by its timestamps, and is counted only once.
	s.mu.Lock()
	unsaved := make([]*usage.DailyUsage, len(s.unsavedPeriods))
	for i, daily := range s.unsavedPeriods {
		unsaved[i] = &usage.DailyUsage{StartTime: daily.StartTime}
		unsaved[i].AppendUsage(daily)
	}
	s.mu.Unlock()

	now := time.Now()
	months, err := s.readMonths(ctx, &q, now)
	if err != nil {
		return nil, err
	}
	builder := usage.NewReportBuilder(q)
	for _, d := range months.usages {
		builder.AddCompactUsage(d)
	}
	problems, err := s.visitDays(ctx, append(listDays(&q, now), decayedUsageLabel), func(d *usage.CompactUsage) {
		if !months.days[usage.FormatDay(d.StartTime)] {
			builder.AddCompactUsage(d)
		}
		unsaved = slices.DeleteFunc(unsaved, func(daily *usage.DailyUsage) bool {
			return daily.Day() == usage.FormatDay(d.StartTime) && d.EndTime.After(daily.StartTime)
		})
	})
	if err != nil {
		return nil, err
	}
	for _, daily := range unsaved {
		builder.AddDailyUsage(daily)
	}
	report := builder.Build()
	report.Problems = slices.Concat(months.problems, problems)
	return report, nil
}

func (s *Store) acquireReadLock(ctx context.Context) (unlock func(), _ error) {
	select {
	case s.readLock <- struct{}{}:
		return func() { <-s.readLock }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// listDays returns the days in the range of q that are within usage.RetentionDays of now, latest
// first.
func listDays(q *usage.Query, now time.Time) (days []string) {
	for daysAgo := range usage.RetentionDays + 1 {
		day := usage.FormatDay(now.Add(-time.Duration(daysAgo) * usage.Day))
		if day >= usage.FormatDay(q.FirstDay) && day <= usage.FormatDay(q.LastDay) {
			days = append(days, day)
		}
	}
	return days
}
