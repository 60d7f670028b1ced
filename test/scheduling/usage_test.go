package scheduling

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/cli"
	"github.com/narwhal-scheduler/narwhal/internal/cli/doctor"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage/store"
)

// runUsageCommand runs narwhal usage with args for the period since yesterday, and returns its
// standard output and standard error.
func (f *fixture) runUsageCommand(args ...string) string {
	f.Helper()
	var out bytes.Buffer
	for _, cmd := range cli.NewCommands() {
		if cmd.Name() == "usage" {
			cmd.SetOut(&out)
			cmd.SetErr(&out)
			cmd.SetArgs(append(args, "--server", f.url, "--from", usage.FormatDay(time.Now().Add(-usage.Day))))
			f.requireNoError(cmd.ExecuteContext(f.Context()))
		}
	}
	return out.String()
}

func TestUsageAndQueueOrderPersistAcrossRestart(t *testing.T) {
	f := newFixture(t, `{name: p, properties: {usage.halflife: 1h}, queues: [{name: a}, {name: b}]}`, "2").startScheduler()
	startTime := time.Now()
	f.createPod("ended", "root.p.a", "2", `metadata: {labels: {Y/username: "007"}}`)
	f.waitForPod("ended", isBound)
	f.deletePod("ended")
	f.createPod("stays", "root.p.a", "1")
	f.waitForPod("stays", isBound)
	f.stopScheduler()

	f.startScheduler()
	var report apiv1.UsageReport
	f.requireNoError(json.Unmarshal([]byte(f.runUsageCommand("-o", "json")), &report))
	hasTwoStarts := len(report.Items) == 1 && report.Items[0].StartedPodCount == 2
	if !hasTwoStarts || report.Items[0].UsedHours[resource.CPU] <= 0 ||
		report.Items[0].UsedHours[resource.Pods] > time.Since(startTime).Hours() {
		t.Errorf("the report is %+v, expected two pods of root.p.a, one after the other", report)
	}
	if table := f.runUsageCommand(); !strings.Contains(table, "root.p.a  cpu") {
		t.Errorf("the table is:\n%s", table)
	}
	if csv := f.runUsageCommand("--by", "user", "-o", "csv"); !strings.Contains(csv, "\n'007,cpu,,") {
		t.Errorf("the CSV is:\n%s", csv)
	}
	metrics := f.fetchBody("/metrics")
	if !strings.Contains(metrics, `narwhal_usage_resource_seconds_total{pool="",queue="root.p.a",resource="vcore"}`) {
		t.Error("the metrics lack the usage")
	}
	f.stopScheduler()

	f.deletePod("stays")
	f.createPod("again", "root.p.a", "2")
	f.createPod("turn", "root.p.b", "2")
	f.startScheduler().waitForPod("turn", isBound)
}

func TestUnreadableUsageRecordsAreReportedAndUnmodified(t *testing.T) {
	f := newFixture(t, `{name: a}`, "2")
	configMaps, stored := f.client.CoreV1().ConfigMaps(f.namespace), map[string]*corev1.ConfigMap{}
	for day, format := range map[string]string{
		usage.FormatDay(time.Now()): "1", usage.FormatDay(time.Now().Add(-usage.Day)): "2", "past": "x",
	} {
		stored[day] = must(configMaps.Create(t.Context(), &corev1.ConfigMap{
			Name: "narwhal-usage-" + day, Labels: map[string]string{store.RecordLabelKey: day},
			Data: map[string]string{"format": format},
		}, metav1.CreateOptions{}))
	}
	f.startScheduler().createPod("job", "", "1")
	f.waitForPod("job", isBound)
	f.stopScheduler()
	f.deletePod("job")
	out := f.startScheduler().runUsageCommand()
	for day, before := range stored {
		if after := must(configMaps.Get(t.Context(), before.Name, metav1.GetOptions{})); after.ResourceVersion != before.ResourceVersion {
			t.Errorf("the record of %s was changed", day)
		}
		if !strings.Contains(out, fmt.Sprintf("ConfigMap %s is left out", before.Name)) || !strings.Contains(out, "root.a") {
			t.Errorf("expected a warning about %s and the usage of root.a in:\n%s", before.Name, out)
		}
	}
	f.waitForDoctorResult(doctor.StatusWarning, "usage", "of a newer release")
}
