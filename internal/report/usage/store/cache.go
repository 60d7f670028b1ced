package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

// cachedDayCount covers the web UI's longest date range. Decoding that many full records takes
// seconds.
const cachedDayCount = 90

// recordRevision identifies one version of a record's ConfigMap.
type recordRevision struct {
	name, resourceVersion string
	uid                   types.UID
}

func getRevision(object *metav1.ObjectMeta) recordRevision {
	return recordRevision{object.Name, object.ResourceVersion, object.UID}
}

func buildLabelSelector(days []string) string {
	return fmt.Sprintf("%s in (%s)", RecordLabelKey, strings.Join(days, ","))
}

// visitDays calls visit for each record of days. It reads from the API server only the days that
// have changed or are not cached. The caller must hold s.readLock.
func (s *Store) visitDays(ctx context.Context, days []string, visit func(*usage.CompactUsage)) ([]apiv1.UsageProblem, error) {
	listed, err := s.opts.MetadataClient.List(ctx, metav1.ListOptions{LabelSelector: buildLabelSelector(days)})
	if err != nil {
		return nil, fmt.Errorf("cannot read the usage records: %w", err)
	}
	stored, uncachedDays := map[recordRevision]string{}, map[string]bool{}
	for _, object := range listed.Items {
		v, day := getRevision(&object.ObjectMeta), object.Labels[RecordLabelKey]
		stored[v] = day
		if s.cache[v] == nil {
			uncachedDays[day] = true
		}
	}
	for v, day := range stored {
		if !uncachedDays[day] {
			visit(s.cache[v])
		}
	}
	oldest := usage.FormatDay(time.Now().Add(-cachedDayCount * usage.Day))
	maps.DeleteFunc(s.cache, func(v recordRevision, d *usage.CompactUsage) bool {
		day := usage.FormatDay(d.StartTime)
		return day < oldest || stored[v] == "" && slices.Contains(days, day)
	})
	if len(uncachedDays) == 0 {
		return nil, nil
	}
	return scanRecords(ctx, s.opts.ReadClient, buildLabelSelector(slices.Sorted(maps.Keys(uncachedDays))), func(v recordRevision, r *usageRecord) {
		if len(r.DecayedUsage) > 0 {
			return
		}
		d := r.toDailyUsage().ToCompactUsage()
		visit(d)
		if usage.FormatDay(d.StartTime) >= oldest {
			s.cache[v] = d
		}
	})
}

// PreloadCache fills the cache, so that the first report is as fast as later ones.
func (s *Store) PreloadCache(ctx context.Context) error {
	now := time.Now()
	_, err := s.BuildReport(ctx, usage.Query{FirstDay: now.Add(-cachedDayCount * usage.Day), LastDay: now})
	return err
}
