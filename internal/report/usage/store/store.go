package store

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podstatus"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

const (
	// saveInterval limits both the usage that a crash loses and the rate of writes.
	saveInterval = 30 * time.Second
	// ioTimeout limits how long ResumeMetering delays scheduling to read the records, and how long Close
	// delays shutdown to write them.
	ioTimeout = 5 * time.Second
)

// Options contains the dependencies of a Store.
type Options struct {
	// ReadClient is the client for reads. Writer is the client for writes, which only the leader
	// may make.
	ReadClient, WriteClient corev1client.ConfigMapInterface
	// MetadataClient lists ConfigMaps without their contents.
	MetadataClient metadata.ResourceInterface
	// QueryEngine runs a function on the engine's goroutine.
	QueryEngine func(context.Context, func(*engine.Engine)) error
	// CompletedRuns returns the pods that terminated before the engine started. It is called once,
	// on the engine's goroutine.
	CompletedRuns func() []podstatus.CompletedRun
	// ObserveUsage is called once for each metered period. It must not retain its argument.
	ObserveUsage func(*usage.DailyUsage)
	Log          *slog.Logger
}

// Store meters usage during one leadership term, and saves it to ConfigMaps.
type Store struct {
	opts  Options
	meter *usage.Meter // owned by the engine's goroutine
	// hasRecorded is set by the first call of RecordChanges.
	hasRecorded bool
	// isDecayedUsageLoaded is true once the saved decayed usage has been read. Until then, that
	// record must not be overwritten.
	isDecayedUsageLoaded bool
	lastPruneDay         string // the day on which expired records were last deleted
	lastCompactionDay    string // the last day on which no month remained to be compacted
	// readLock is a semaphore that serializes reports, to limit their memory use. It also guards
	// cache.
	readLock chan struct{}
	cache    map[recordRevision]*usage.CompactUsage

	mu             sync.Mutex
	unsavedPeriods []*usage.DailyUsage // oldest first
	// sealedPeriodCount is the number of leading elements of unsaved for which a write has been
	// attempted. Such a write may have succeeded without a response, so no usage is appended to
	// them.
	sealedPeriodCount int
}

// New returns a Store. Resume must be called before it records usage.
func New(opts Options) *Store {
	return &Store{opts: opts, readLock: make(chan struct{}, 1), cache: map[recordRevision]*usage.CompactUsage{}}
}

// ResumeMetering starts metering at the end of the latest saved record, or at the current time if there is
// none, and restores the decayed usage in e. It must be called before the engine's goroutine
// starts.
func (s *Store) ResumeMetering(ctx context.Context, e *engine.Engine) {
	ctx, cancel := context.WithTimeout(ctx, ioTimeout)
	defer cancel()
	from, err := s.findLastRecordedTime(ctx, time.Now())
	saved, decayedErr := s.readDecayedUsage(ctx)
	if err = cmp.Or(err, decayedErr); err != nil {
		s.opts.Log.Warn("Cannot read the usage records", "error", err)
	}
	s.meter, s.isDecayedUsageLoaded = usage.NewMeter(from), decayedErr == nil
	e.SetTime(time.Now())
	e.RestoreDecayedUsage(saved)
}

// findLastRecordedTime returns the EndTime time of the latest record, or now if there is no such
// record or it cannot be read.
func (s *Store) findLastRecordedTime(ctx context.Context, now time.Time) (time.Time, error) {
	list, err := s.opts.MetadataClient.List(ctx, metav1.ListOptions{LabelSelector: RecordLabelKey})
	if err != nil {
		return now, err
	}
	latest := ""
	for _, object := range list.Items {
		day := object.Labels[RecordLabelKey]
		if day <= usage.FormatDay(now) && !isExpired(day, now) {
			latest = max(latest, day)
		}
	}
	if latest == "" {
		return now, nil
	}
	_, r, err := s.openRecord(ctx, latest)
	if r == nil {
		return now, err
	}
	return r.EndTime, nil
}

// openRecord returns the first readable part of the record for day, with its ConfigMap. If there
// is none, it returns a nil record and a new ConfigMap with the first unused part name. Unreadable
// parts are skipped and never overwritten.
func (s *Store) openRecord(ctx context.Context, day string) (*corev1.ConfigMap, *usageRecord, error) {
	for part := 0; ; part++ {
		object, err := s.opts.ReadClient.Get(ctx, formatRecordName(day, part), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			meta := metav1.ObjectMeta{Name: formatRecordName(day, part), Labels: map[string]string{RecordLabelKey: day}}
			return &corev1.ConfigMap{ObjectMeta: meta}, nil, nil
		}
		if err != nil {
			return nil, nil, err
		}
		if r, err := decodeRecord(object); err == nil && object.Labels[RecordLabelKey] == day {
			return object, r, nil
		}
	}
}

func (s *Store) readDecayedUsage(ctx context.Context) (all []model.DecayedUsage, _ error) {
	_, r, err := s.openRecord(ctx, decayedUsageLabel)
	if r == nil {
		return nil, err
	}
	for _, entry := range r.DecayedUsage {
		all = append(all, model.DecayedUsage(entry))
	}
	return all, nil
}

// RecordChanges meters the journal changes of one engine pass. It must be called on the engine's
// goroutine.
func (s *Store) RecordChanges(changes []model.Change) {
	if s.hasRecorded {
		s.meter.RecordChanges(changes)
		return
	}
	s.hasRecorded = true
	s.meter.RecordFirstPass(changes, s.opts.CompletedRuns(), time.Now())
}

// Run saves the usage every saveInterval until ctx is cancelled.
func (s *Store) Run(ctx context.Context) {
	ticker := time.NewTicker(saveInterval)
	defer ticker.Stop()
	for preloaded := false; ; preloaded = true {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		cycleCtx, cancel := context.WithTimeout(ctx, saveInterval)
		if err := s.runSaveCycle(cycleCtx); err != nil && ctx.Err() == nil {
			s.opts.Log.Warn("Cannot save the usage records; will keep trying", "error", err)
		}
		if !preloaded { // delayed by one interval, because a new leader first has a backlog to schedule
			_ = s.PreloadCache(cycleCtx) // the next report loads any uncached records and returns the error
		}
		cancel()
	}
}

func (s *Store) runSaveCycle(ctx context.Context) error {
	var decayedUsage []model.DecayedUsage
	if !s.isDecayedUsageLoaded {
		saved, err := s.readDecayedUsage(ctx)
		s.isDecayedUsageLoaded, decayedUsage = err == nil, saved
	}
	if err := s.opts.QueryEngine(ctx, func(e *engine.Engine) {
		if len(decayedUsage) > 0 {
			e.RestoreDecayedUsage(decayedUsage)
		}
		s.collectUsage()
		decayedUsage = e.DecayedUsage()
	}); err != nil {
		return err
	}
	if err := errors.Join(s.saveUsage(ctx, decayedUsage), s.pruneExpiredRecords(ctx)); err != nil {
		return err // skip compaction: an unsaved day may belong to the month that is due
	}
	return s.compactOldMonths(ctx, time.Now())
}

// Close saves the remaining usage. It must be called after Run and the engine's goroutine have
// ended.
func (s *Store) Close(ctx context.Context, e *engine.Engine) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ioTimeout)
	defer cancel()
	e.SetTime(time.Now())
	s.collectUsage()
	if err := s.saveUsage(ctx, e.DecayedUsage()); err != nil {
		s.opts.Log.Warn("Cannot save the last usage records", "error", err)
	}
}

// collectUsage moves the metered usage to s.unsavedPeriods. It must be called on the engine's goroutine.
func (s *Store) collectUsage() {
	periods := s.meter.DrainUsage(time.Now())
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, daily := range periods {
		s.opts.ObserveUsage(daily)
		if last := len(s.unsavedPeriods) - 1; last >= s.sealedPeriodCount && s.unsavedPeriods[last].Day() == daily.Day() {
			s.unsavedPeriods[last].AppendUsage(daily)
		} else {
			s.unsavedPeriods = append(s.unsavedPeriods, daily)
		}
	}
}

// sealNextUnsavedPeriod seals and returns the oldest unsaved period, or returns nil if there is none. If
// done is not nil, it first removes done from s.unsavedPeriods, and returns nil if the next period ends
// after until.
func (s *Store) sealNextUnsavedPeriod(done *usage.DailyUsage, until time.Time) *usage.DailyUsage {
	s.mu.Lock()
	defer s.mu.Unlock()
	if done != nil {
		s.unsavedPeriods, s.sealedPeriodCount = s.unsavedPeriods[1:], 0
	}
	if len(s.unsavedPeriods) == 0 || done != nil && s.unsavedPeriods[0].EndTime.After(until) {
		return nil
	}
	s.sealedPeriodCount = 1
	return s.unsavedPeriods[0]
}

// saveUsage writes the unsaved periods and then decayedUsage. If there is no unsaved period, it
// writes nothing: the decay can be recomputed from the saved timestamps.
func (s *Store) saveUsage(ctx context.Context, decayedUsage []model.DecayedUsage) error {
	now := time.Now()
	daily := s.sealNextUnsavedPeriod(nil, now)
	if daily == nil {
		return nil
	}
	for ; daily != nil; daily = s.sealNextUnsavedPeriod(daily, now) {
		if err := s.saveDailyUsage(ctx, daily); err != nil {
			return err
		}
	}
	if len(decayedUsage) == 0 || !s.isDecayedUsageLoaded {
		return nil
	}
	object, _, err := s.openRecord(ctx, decayedUsageLabel)
	if err != nil {
		return err
	}
	r := &usageRecord{StartTime: now, EndTime: now}
	for _, entry := range decayedUsage[:min(len(decayedUsage), maxDecayedUsageEntries)] {
		r.DecayedUsage = append(r.DecayedUsage, decayedUsageEntry(entry))
	}
	encoded, err := r.marshalCompressed()
	if err != nil {
		return err
	}
	return s.writeRecord(ctx, object, encoded)
}

func (s *Store) saveDailyUsage(ctx context.Context, daily *usage.DailyUsage) error {
	object, r, err := s.openRecord(ctx, daily.Day())
	if err != nil {
		return err
	}
	day := &usage.DailyUsage{StartTime: daily.StartTime}
	if r != nil && r.EndTime.After(daily.StartTime) {
		return nil // already saved by an earlier attempt, or by the previous leader's last write
	}
	if r != nil {
		day = r.toDailyUsage()
	}
	day.AppendUsage(daily)
	encoded, err := encodeDailyUsage(day)
	if err != nil {
		return err
	}
	return s.writeRecord(ctx, object, encoded)
}

// writeRecord stores encoded in object and creates or updates it. It fails if object has changed
// since it was read.
func (s *Store) writeRecord(ctx context.Context, object *corev1.ConfigMap, encoded []byte) (err error) {
	object.Data = map[string]string{formatKey: strconv.Itoa(getFormatVersion(object.Labels[RecordLabelKey]))}
	object.BinaryData = map[string][]byte{recordKey: encoded}
	if object.ResourceVersion == "" {
		_, err = s.opts.WriteClient.Create(ctx, object, metav1.CreateOptions{})
	} else {
		_, err = s.opts.WriteClient.Update(ctx, object, metav1.UpdateOptions{})
	}
	return err
}

// pruneExpiredRecords deletes the records that are older than usage.RetentionDays, except
// unreadable ones. After a successful run it does nothing until the next day.
func (s *Store) pruneExpiredRecords(ctx context.Context) error {
	now := time.Now()
	if s.lastPruneDay == usage.FormatDay(now) {
		return nil
	}
	list, err := s.opts.MetadataClient.List(ctx, metav1.ListOptions{LabelSelector: RecordLabelKey})
	if err != nil {
		return err
	}
	for _, listed := range list.Items {
		if !isExpired(listed.Labels[RecordLabelKey], now) {
			continue
		}
		object, err := s.opts.ReadClient.Get(ctx, listed.Name, metav1.GetOptions{})
		if err == nil {
			if _, decodeErr := decodeRecord(object); decodeErr == nil {
				err = s.opts.WriteClient.Delete(ctx, object.Name, *metav1.NewRVDeletionPrecondition(object.ResourceVersion))
			}
		}
		if err != nil {
			return err
		}
	}
	s.lastPruneDay = usage.FormatDay(now)
	return nil
}

// isExpired reports whether the day or month in label ended more than usage.RetentionDays before now.
func isExpired(label string, now time.Time) bool {
	return computeLastDay(label) < usage.FormatDay(now.AddDate(0, 0, -usage.RetentionDays))
}
