package store

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

type fakeMetadataClient struct {
	metadata.ResourceInterface
	configMaps corev1client.ConfigMapInterface
}

func (i fakeMetadataClient) List(ctx context.Context, options metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	full, err := i.configMaps.List(ctx, options)
	list := &metav1.PartialObjectMetadataList{}
	for _, object := range full.Items {
		list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: object.ObjectMeta})
	}
	return list, err
}

// countingClient counts the ConfigMaps that List returns with their contents.
type countingClient struct {
	corev1client.ConfigMapInterface
	readCount int
}

func (c *countingClient) List(ctx context.Context, options metav1.ListOptions) (*corev1.ConfigMapList, error) {
	list, err := c.ConfigMapInterface.List(ctx, options)
	c.readCount += len(list.Items)
	return list, err
}

func TestReportReadsOnlyChangedRecords(t *testing.T) {
	stored, now := fake.NewSimpleClientset().CoreV1().ConfigMaps("yunikorn"), time.Now()
	reads := &countingClient{ConfigMapInterface: stored}
	s := New(Options{
		ReadClient: reads, MetadataClient: fakeMetadataClient{configMaps: stored}, Log: slog.New(slog.DiscardHandler),
		QueryEngine: func(context.Context, func(*engine.Engine)) error { return nil },
	})
	deleteRecord := func(daysAgo, part int) error {
		return stored.Delete(t.Context(),
			formatRecordName(usage.FormatDay(now.Add(-time.Duration(daysAgo)*usage.Day)), part), metav1.DeleteOptions{})
	}
	storeRecord := func(daysAgo, part int, resourceVersion, format string, hours float64) {
		day := now.Add(-time.Duration(daysAgo) * usage.Day)
		daily := &usage.DailyUsage{StartTime: day, EndTime: day}
		daily.GetOrCreateRow(usage.Owner{Queue: "root.a"}).UsedHours.Add(resource.CPU, hours)
		encoded, encodeErr := encodeDailyUsage(daily)
		_ = deleteRecord(daysAgo, part) // the record may not exist yet
		_, err := stored.Create(t.Context(), &corev1.ConfigMap{
			Name: formatRecordName(daily.Day(), part), ResourceVersion: resourceVersion,
			Labels: map[string]string{RecordLabelKey: daily.Day()},
			Data:   map[string]string{formatKey: format}, BinaryData: map[string][]byte{recordKey: encoded},
		}, metav1.CreateOptions{})
		if err = errors.Join(encodeErr, err); err != nil {
			t.Fatal(err)
		}
	}
	expectReport := func(hours float64, expectedReads, expectedProblems int) {
		t.Helper()
		reads.readCount = 0
		report, err := s.BuildReport(t.Context(), usage.Query{FirstDay: now.AddDate(0, 0, -200), LastDay: now})
		if err != nil {
			t.Fatal(err)
		}
		actual := report.Items[0].UsedHours[resource.CPU]
		if actual != hours || reads.readCount != expectedReads || len(report.Problems) != expectedProblems {
			t.Errorf("%v hours from %d reads, with %v; expected %v from %d, with %d problems",
				actual, reads.readCount, report.Problems, hours, expectedReads, expectedProblems)
		}
	}
	storeRecord(1, 0, "1", "1", 1)
	storeRecord(2, 0, "2", "1", 2)
	storeRecord(cachedDayCount+5, 0, "3", "1", 4)
	if err := s.PreloadCache(t.Context()); err != nil {
		t.Fatal(err)
	}
	expectReport(7, 1, 0)
	storeRecord(1, 0, "4", "1", 8)
	expectReport(14, 2, 0)
	storeRecord(2, 1, "5", "9", 16)
	expectReport(14, 3, 1)
	if err := errors.Join(deleteRecord(2, 0), deleteRecord(2, 1)); err != nil {
		t.Fatal(err)
	}
	expectReport(12, 1, 0)
	if len(s.cache) != 1 {
		t.Errorf("%d records are cached, expected 1", len(s.cache))
	}
}
