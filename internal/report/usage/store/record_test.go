package store

import (
	"fmt"
	"math"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

func TestDailyRecordFitsConfigMapAndPreservesTotals(t *testing.T) {
	for ownerCount, expectUnmerged := range map[int]bool{2000: true, 20_000: false} {
		daily, total := &usage.DailyUsage{StartTime: time.Now(), EndTime: time.Now()}, 0.0
		for i := range ownerCount {
			row := daily.GetOrCreateRow(usage.Owner{
				Queue: fmt.Sprint("root.team-", i), User: fmt.Sprintf("%x@example.com", i*2654435761),
				Namespace: fmt.Sprint("work-", i),
			})
			for j, name := range []resource.Name{resource.CPU, resource.Memory, resource.Pods, "nvidia.com/gpu"} {
				for k, hours := range []*apiv1.Hours{&row.UsedHours, &row.OverGuaranteeHours, &row.HoursLostToEvictions} {
					hours.Add(name, math.Sqrt(float64(i*100+j*10+k+1)))
					hours.Add(name.WithPool("h100"), math.Cbrt(float64(i*100+j*10+k+1)))
				}
			}
			total += row.UsedHours[resource.CPU]
		}
		encoded, err := encodeDailyUsage(daily)
		if err != nil {
			t.Fatal(err)
		}
		r, err := decodeRecord(&corev1.ConfigMap{
			Labels: map[string]string{RecordLabelKey: daily.Day()},
			Data:   map[string]string{formatKey: "1"}, BinaryData: map[string][]byte{recordKey: encoded},
		})
		if err != nil {
			t.Fatal(err)
		}
		for _, row := range r.Rows {
			total -= row.UsedHours[resource.CPU]
		}
		t.Logf("%d owners take %d rows and %d bytes", ownerCount, len(r.Rows), len(encoded))
		if len(encoded) > maxCompressedBytes || (len(r.Rows) == ownerCount) != expectUnmerged || math.Abs(total) > 0.01 {
			t.Errorf("the record exceeds maxCompressedBytes, has an unexpected row count, or is missing %f hours", total)
		}
	}
}
