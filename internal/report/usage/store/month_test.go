package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

// newRandomDailyUsage returns one day's usage with random values, so that its record compresses
// poorly.
func newRandomDailyUsage(day time.Time, ownerCount int) *usage.DailyUsage {
	daily, random := &usage.DailyUsage{StartTime: day, EndTime: day.Add(usage.Day)}, rand.New(rand.NewPCG(uint64(day.Unix()), 0))
	for i := range ownerCount {
		row := daily.GetOrCreateRow(usage.Owner{
			Queue: fmt.Sprint("root.team-", i%7), User: fmt.Sprint("user-", i), Namespace: fmt.Sprint("work-", i%11),
		})
		row.StartedPodCount, row.EvictedPodCount, row.WaitSeconds = 3, 1, 20
		for _, name := range []resource.Name{resource.CPU, resource.Memory, resource.Pods, "nvidia.com/gpu"} {
			for _, hours := range []*apiv1.Hours{&row.UsedHours, &row.OverGuaranteeHours, &row.HoursLostToEvictions} {
				hours.Add(name, random.Float64()*1e4)
			}
		}
	}
	return daily
}

func TestCompactionOfLargeOldMonthsPreservesTotals(t *testing.T) {
	requireNoError := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	client, now := fake.NewSimpleClientset(), time.Now().UTC()
	stored := client.CoreV1().ConfigMaps("yunikorn")
	s := New(Options{
		ReadClient: stored, WriteClient: stored, MetadataClient: fakeMetadataClient{configMaps: stored},
		QueryEngine: func(context.Context, func(*engine.Engine)) error { return nil },
	})
	storeDay := func(day time.Time, ownerCount int, format string) {
		encoded, err := encodeDailyUsage(newRandomDailyUsage(day, ownerCount))
		requireNoError(err)
		_, err = stored.Create(t.Context(), &corev1.ConfigMap{
			Name: "narwhal-usage-" + usage.FormatDay(day), Labels: map[string]string{RecordLabelKey: usage.FormatDay(day)},
			Data: map[string]string{"format": format}, BinaryData: map[string][]byte{"record.json.gz": encoded},
		}, metav1.CreateOptions{})
		requireNoError(err)
	}
	thisMonth := time.Date(now.Year(), now.Month(), 1, 0, 0, 0, 0, time.UTC)
	large, small, recent := thisMonth.AddDate(0, -6, 0), thisMonth.AddDate(0, -5, 0), thisMonth.AddDate(0, -2, 0)
	for i := range 10 {
		storeDay(large.AddDate(0, 0, i), 1800, "1")
		storeDay(small.AddDate(0, 0, i), 10, "1")
		storeDay(recent.AddDate(0, 0, i), 1800, "1")
	}
	storeDay(large.AddDate(0, 0, 20), 1, "damaged")
	getReport := func(from, to time.Time) *apiv1.UsageReport {
		report, err := s.BuildReport(t.Context(), usage.Query{FirstDay: from, LastDay: to, GroupBy: "user"})
		requireNoError(err)
		return report
	}
	before := getReport(large, now)
	expectSameTotals := func() {
		t.Helper()
		after := getReport(large, now)
		if diff := cmp.Diff(before.Items, after.Items, cmpopts.EquateApprox(1e-12, 0)); diff != "" || len(after.Problems) != 1 {
			t.Fatalf("problems: %v; totals (-before +after):\n%.2000s", after.Problems, diff)
		}
	}

	deleteCount := 0
	client.PrependReactor("delete", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) {
		deleteCount++
		return deleteCount == 4, nil, errors.New("the leader has stopped")
	})
	if s.compactOldMonths(t.Context(), now) == nil {
		t.Fatal("no deletion failed")
	}
	expectSameTotals()
	requireNoError(errors.Join(s.compactOldMonths(t.Context(), now), s.compactOldMonths(t.Context(), now),
		s.pruneExpiredRecords(t.Context())))
	expectSameTotals()

	list, err := stored.List(t.Context(), metav1.ListOptions{LabelSelector: RecordLabelKey})
	requireNoError(err)
	counts := map[string]int{}
	for _, object := range list.Items {
		counts[strings.TrimPrefix(object.Name, "narwhal-usage-")[:len(monthLayout)]]++
	}
	// The large month has two records: the monthly record and the damaged daily record.
	expected := map[string]int{large.Format(monthLayout): 2, small.Format(monthLayout): 10, recent.Format(monthLayout): 10}
	if diff := cmp.Diff(expected, counts); diff != "" {
		t.Errorf("records by month (-expected +got):\n%s", diff)
	}
	oneDay, lastDay := getReport(large.AddDate(0, 0, 3), large.AddDate(0, 0, 3)), usage.FormatDay(large.AddDate(0, 0, 9))
	if oneDay.FirstDay != usage.FormatDay(large) || oneDay.LastDay != lastDay || len(oneDay.Days) != 1 || oneDay.Days[0].LastDay != lastDay {
		t.Errorf("a query for one day of the compacted month returned %s to %s, with days %+v", oneDay.FirstDay, oneDay.LastDay, oneDay.Days)
	}
}

func TestMergingRowsPreservesQueueTotals(t *testing.T) {
	daily := newRandomDailyUsage(time.Now(), 1000)
	sumByQueue := func() map[string]float64 {
		sums := map[string]float64{}
		for owner, row := range daily.Rows {
			sums[owner.Queue] += row.UsedHours[resource.CPU]
		}
		return sums
	}
	before := sumByQueue()
	daily.MergeSmallestRowsByQueue(100)
	for queue, hours := range sumByQueue() {
		if len(daily.Rows) > 100 || math.Abs(hours-before[queue]) > 1e-6 {
			t.Errorf("with %d rows, %s has %f hours, expected %f", len(daily.Rows), queue, hours, before[queue])
		}
	}
}
