package usage

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podstatus"
)

const gpu resource.Name = "nvidia.com/gpu"

var startTime = time.Date(2026, 1, 1, 22, 0, 0, 0, time.UTC)

func timeAtHour(hours float64) time.Time {
	return startTime.Add(time.Duration(hours * float64(time.Hour)))
}

func newChange(kind model.ChangeKind, hours float64, user string, gpus int64, pool string) model.Change {
	return model.Change{Kind: kind, Time: timeAtHour(hours), Queue: "root.q", User: user, Pool: pool, Pod: &model.Pod{
		UID: model.UID(user), Namespace: "work", CreatedAt: timeAtHour(-1),
		BoundAt: timeAtHour(-0.5), Request: resource.List{gpu: gpus},
	}}
}

func expectReport(t *testing.T, periods []*DailyUsage, query, expected string) {
	t.Helper()
	values, _ := url.ParseQuery(query)
	q, err := ParseQuery(values, timeAtHour(48))
	if err != nil {
		t.Fatal(err)
	}
	builder := NewReportBuilder(q)
	for _, u := range periods {
		builder.AddDailyUsage(u)
	}
	var actual []string
	for _, item := range builder.Build().Items {
		actual = append(actual, fmt.Sprintf("%s: %.1f used, %.1f h100, %.1f beyond, %.1f lost, %d waited %.0f",
			item.Name, item.UsedHours[gpu], item.UsedHours[gpu.WithPool("h100")], item.OverGuaranteeHours[gpu], item.HoursLostToEvictions[gpu],
			item.StartedPodCount, item.WaitSeconds))
	}
	if actual := strings.Join(actual, "; "); actual != expected {
		t.Errorf("%s:\n  actual %s\nexpected %s", query, actual, expected)
	}
}

func TestHoursAreSplitByDayPoolAndGuarantee(t *testing.T) {
	m := NewMeter(startTime)
	m.RecordChanges([]model.Change{
		{
			Kind: model.QueueGuaranteeChanged, Time: startTime, Queue: "root.q",
			Amounts: resource.List{gpu.WithPool("h100"): 2},
		},
	})
	m.RecordChanges([]model.Change{
		newChange(model.PodPlaced, 0, "ada", 2, "h100"), newChange(model.PodPlaced, 1, "ben", 2, "h100"),
		newChange(model.PodChargeChanged, 2.5, "ada", 2, "a100"), newChange(model.PodPreempted, 3, "ben", 2, "h100"),
	})
	periods := slices.Concat(m.DrainUsage(timeAtHour(3.5)), m.DrainUsage(timeAtHour(4)))
	expectReport(t, periods, "by=user&to=2026-01-01", "ada: 4.0 used, 4.0 h100, 1.0 beyond, 0.0 lost, 1 waited 3600; "+
		"ben: 2.0 used, 2.0 h100, 1.0 beyond, 0.0 lost, 1 waited 7200")
	expectReport(t, periods, "queue=q", "root.q: 12.0 used, 9.0 h100, 6.0 beyond, 4.0 lost, 2 waited 10800")
	expectReport(t, periods, "queue=other", "")
}

func TestNewMeterResumesFromLastSave(t *testing.T) {
	m := NewMeter(startTime)
	late := newChange(model.PodFoundBound, 1, "ben", 1, "")
	late.Pod.BoundAt = timeAtHour(0.5)
	m.RecordChanges([]model.Change{late, newChange(model.PodFoundBound, 1, "ada", 1, "")})
	expectReport(t, m.DrainUsage(timeAtHour(1)), "by=user", "ada: 1.0 used, 0.0 h100, 1.0 beyond, 0.0 lost, 0 waited 0; "+
		"ben: 0.5 used, 0.0 h100, 0.5 beyond, 0.0 lost, 1 waited 5400")
}

func TestFailedBindCountsWaitTimeOnce(t *testing.T) {
	m := NewMeter(startTime)
	m.RecordChanges([]model.Change{
		newChange(model.PodPlaced, 0, "ada", 1, ""), newChange(model.PodBindFailed, 0, "ada", 1, ""),
		newChange(model.PodPlaced, 1, "ada", 1, ""),
	})
	expectReport(t, m.DrainUsage(timeAtHour(2)), "by=namespace", "work: 1.0 used, 0.0 h100, 1.0 beyond, 0.0 lost, 1 waited 3600")
}

func TestInvalidQueryErrorsSuggestFix(t *testing.T) {
	hintByQuery := map[string]string{
		"from=May": "write it like 2026-01-01", "from=2026-02-01": "swap them", "by=team": "use queue, user or namespace",
	}
	for query, expected := range hintByQuery {
		values, _ := url.ParseQuery(query)
		if _, err := ParseQuery(values, startTime); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s gives %v, expected %q", query, err, expected)
		}
	}
}

func TestRunsCompletedWithoutLeaderCountFromLastSave(t *testing.T) {
	newRun := func(user string, bound, end float64, evicted bool) podstatus.CompletedRun {
		pod := newChange(model.PodFoundBound, 0, user, 1, "").Pod
		pod.BoundAt = timeAtHour(bound)
		return podstatus.CompletedRun{Pod: pod, Queue: "root.q", User: user, Pool: "h100", EndTime: timeAtHour(end), WasEvicted: evicted}
	}
	m := NewMeter(startTime)
	m.RecordFirstPass([]model.Change{newChange(model.PodFoundBound, 3, "running", 1, "")}, []podstatus.CompletedRun{
		newRun("counted", -0.5, -0.1, true), newRun("evicted", -0.5, 2.5, true), newRun("skewed", 1, 100, false),
		newRun("running", -0.5, 1, false),
	}, timeAtHour(3))
	expectReport(t, m.DrainUsage(timeAtHour(4)), "by=user", "evicted: 2.5 used, 2.5 h100, 2.5 beyond, 3.0 lost, 0 waited 0; "+
		"running: 4.0 used, 0.0 h100, 4.0 beyond, 0.0 lost, 0 waited 0; skewed: 2.0 used, 2.0 h100, 2.0 beyond, 0.0 lost, 1 waited 7200")
}
