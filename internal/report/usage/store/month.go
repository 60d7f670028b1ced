package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

// A month is compacted by writing one record with the totals of its days, and then deleting the
// daily records. The monthly record lists the days that it replaces, and readers skip those, so an
// interrupted compaction counts nothing twice.

const (
	monthLayout = "2006-01"
	// dailyRetentionDays is the minimum age, in days, at which a daily record is compacted.
	dailyRetentionDays = cachedDayCount
	// maxUncompactedBytes is the total size of daily records up to which a month is not compacted.
	maxUncompactedBytes = 1 << 20
	// maxMonthRows limits the memory use of a compaction. A record usually reaches
	// maxCompressedBytes with fewer rows.
	maxMonthRows = 4 * maxRows
)

func isMonth(label string) bool {
	_, err := time.Parse(monthLayout, label)
	return err == nil
}

// computeLastDay returns the last day of the month if label is a month, and label itself
// otherwise.
func computeLastDay(label string) string {
	first, err := time.Parse(monthLayout, label)
	if err != nil {
		return label
	}
	return usage.FormatDay(first.AddDate(0, 1, -1))
}

// findCompactableMonth returns the month of day, and reports whether the whole month is older than
// dailyRetentionDays.
func findCompactableMonth(day string, now time.Time) (month string, ok bool) {
	parsed, err := time.Parse(time.DateOnly, day)
	month = parsed.Format(monthLayout)
	return month, err == nil && computeLastDay(month) < usage.FormatDay(now.Add(-dailyRetentionDays*usage.Day))
}

// compactOldMonths compacts at most one month per call, so that the next save is not delayed.
func (s *Store) compactOldMonths(ctx context.Context, now time.Time) error {
	if s.lastCompactionDay == usage.FormatDay(now) {
		return nil
	}
	list, err := s.opts.MetadataClient.List(ctx, metav1.ListOptions{LabelSelector: RecordLabelKey})
	if err != nil {
		return err
	}
	namesByMonth := map[string][]string{}
	for _, object := range list.Items {
		if month, ok := findCompactableMonth(object.Labels[RecordLabelKey], now); ok {
			namesByMonth[month] = append(namesByMonth[month], object.Name)
		}
	}
	for _, month := range slices.Sorted(maps.Keys(namesByMonth)) {
		deletedCount, err := s.compactMonth(ctx, month, namesByMonth[month])
		if err != nil {
			return fmt.Errorf("folding the records of %s: %w", month, err)
		}
		if deletedCount > 0 {
			return nil
		}
	}
	s.lastCompactionDay = usage.FormatDay(now)
	return nil
}

// compactMonth merges the daily records with the given names into the record for month, and
// returns the number of records that it deleted. It skips unreadable records.
func (s *Store) compactMonth(ctx context.Context, month string, names []string) (deletedCount int, _ error) {
	var days []*corev1.ConfigMap
	size := 0
	for _, name := range slices.Sorted(slices.Values(names)) {
		object, err := s.opts.ReadClient.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return 0, err
		}
		days, size = append(days, object), size+len(object.BinaryData[recordKey])
	}
	object, existing, err := s.openRecord(ctx, month)
	if err != nil || existing == nil && size <= maxUncompactedBytes {
		return 0, err
	}

	sum, compacted, compactedDays := &usage.DailyUsage{}, []*corev1.ConfigMap(nil), []string(nil)
	for _, day := range days {
		r, decodeErr := decodeRecord(day)
		if decodeErr != nil || existing != nil && !slices.Contains(existing.Days, day.Labels[RecordLabelKey]) {
			continue
		}
		if len(compacted) == 0 {
			sum.StartTime = r.StartTime
		}
		compacted, compactedDays = append(compacted, day), append(compactedDays, day.Labels[RecordLabelKey])
		sum.AppendUsage(r.toDailyUsage())
		sum.MergeSmallestRowsByQueue(maxMonthRows)
	}
	if len(compacted) == 0 {
		return 0, nil
	}
	var encoded []byte
	if existing == nil {
		if encoded, err = encodeRows(sum, slices.Compact(compactedDays), maxMonthRows, sum.MergeSmallestRowsByQueue); err != nil {
			return 0, err
		}
	}

	// Report reads the monthly records before the daily ones. Without the lock, it could miss both
	// the new monthly record and the deleted daily records.
	unlock, err := s.acquireReadLock(ctx)
	if err != nil {
		return 0, err
	}
	defer unlock()
	if existing == nil {
		if err := s.writeRecord(ctx, object, encoded); err != nil {
			return 0, err
		}
	}
	for _, day := range compacted {
		if err := s.opts.WriteClient.Delete(ctx, day.Name, *metav1.NewRVDeletionPrecondition(day.ResourceVersion)); err != nil {
			return 0, err
		}
	}
	return len(compacted), nil
}

// compactedMonths contains the monthly records that overlap a query's range.
type compactedMonths struct {
	usages   []*usage.CompactUsage
	days     map[string]bool // the days that those records replace
	problems []apiv1.UsageProblem
}

// readMonths reads the monthly records that overlap q, and extends q.StartTime and q.To to cover all of
// their days.
func (s *Store) readMonths(ctx context.Context, q *usage.Query, now time.Time) (compactedMonths, error) {
	found, months := compactedMonths{days: map[string]bool{}}, []string(nil)
	for _, day := range listDays(q, now) {
		if month, ok := findCompactableMonth(day, now); ok {
			months = append(months, month)
		}
	}
	if len(months) == 0 {
		return found, nil
	}
	var err error
	found.problems, err = scanRecords(ctx, s.opts.ReadClient, buildLabelSelector(slices.Compact(months)), func(_ recordRevision, r *usageRecord) {
		first := r.StartTime.UTC().Truncate(usage.Day)
		last, _ := time.Parse(time.DateOnly, r.Days[len(r.Days)-1])
		if usage.FormatDay(last) < usage.FormatDay(q.FirstDay) || usage.FormatDay(first) > usage.FormatDay(q.LastDay) {
			return
		}
		if first.Before(q.FirstDay) {
			q.FirstDay = first
		}
		if last.After(q.LastDay) {
			q.LastDay = last
		}
		found.usages = append(found.usages, r.toDailyUsage().ToCompactUsage())
		for _, day := range r.Days {
			found.days[day] = true
		}
	})
	return found, err
}
