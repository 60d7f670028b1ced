package ui_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	metadatafake "k8s.io/client-go/metadata/fake"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/recommendation"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage/store"
)

// newLargeCluster returns a fixture with 5,000 nodes, a fifth of them with GPUs, and 100,000 pods
// of 500 users in 1,000 queues. A fifth of the applications are gangs that request GPUs, three
// quarters have a run time limit, and one has 10,000 pods.
func newLargeCluster(t testing.TB) *fixture {
	var queuesYAML strings.Builder
	queuesYAML.WriteString("partitions:\n- name: default\n  queues:\n  - name: root\n    submitacl: '*'\n    queues:\n")
	queuesYAML.WriteString("    - {name: team-000, resources: {max: {vcore: 6000}}}\n")
	for i := 1; i < 1000; i++ {
		fmt.Fprintf(&queuesYAML,
			"    - {name: team-%03d, resources: {guaranteed: {vcore: 50}, max: {vcore: %d, memory: 1Ti}}}\n",
			i, 150+i%3*25)
	}
	f := newFixture(t, newConfigData(queuesYAML.String()))
	sweep := job{
		id: "sweep", namespace: "team-000", queue: "root.team-000", user: "user-0", podCount: 15_000, cores: 1,
		runTimeLimit: time.Hour,
	}
	f.applyInputs(func() {
		for i := range 5000 {
			node := newNode(fmt.Sprintf("node-%04d", i), int64(24+i%17), 0)
			if i%5 == 0 {
				node = newNode(node.Name, 64, 8)
			}
			f.engine.SetNode(node)
		}
		f.submitJob(sweep)
	})
	f.applyInputs(func() {
		for i := range 5000 {
			f.finishPod(sweep.podUID(i), corev1.PodSucceeded)
		}
		for i := range 9000 {
			team := fmt.Sprintf("team-%03d", max(i%1000, 1))
			j := job{
				id: fmt.Sprint("app-", i), namespace: team, queue: "root." + team, user: fmt.Sprint("user-", i%500),
				podCount: 10, cores: 2,
			}
			if i%5 == 0 {
				j.isGang, j.gpus, j.cores = true, 1, 1
			}
			if i%4 > 0 {
				j.runTimeLimit = time.Duration(10+i%700) * time.Minute
			}
			f.submitJob(j)
		}
	})
	view := f.engine.View()
	t.Logf("%d pods, of which %d are pending", len(f.pods), view.Root.PendingPodCount)
	f.buildUsageReport, f.dryRun = f.newUsageStore(90, 5000).BuildReport, f.dryRunOnSnapshot
	return f
}

// dryRunOnSnapshot schedules a snapshot of the engine under partition, like the real dry run but
// without the Kubernetes plugins, and returns the pending status of pod.
func (f *fixture) dryRunOnSnapshot(
	ctx context.Context, partition *policy.Partition, pod model.PodRef,
) (*recommendation.DryRunResult, error) {
	var snapshot *engine.Snapshot
	if err := f.queryEngine(ctx, func(e *engine.Engine) { snapshot = e.Snapshot() }); err != nil {
		return nil, err
	}
	e := snapshot.BuildEngine(model.NoopConstraints{}, true, func(*model.Pod) {})
	e.SetPolicy(partition)
	for hasMoreWork := true; hasMoreWork; {
		hasMoreWork = e.Schedule(1000).HasMoreWork
	}
	return &recommendation.DryRunResult{PendingStatus: e.PendingStatus(pod.UID)}, nil
}

// newUsageStore returns a real usage store with one record of ownerCount rows for each of the past
// dayCount days.
func (f *fixture) newUsageStore(dayCount, ownerCount int) *store.Store {
	type row struct {
		usage.Owner
		apiv1.UsageTotals
	}
	random, clientset := rand.New(rand.NewPCG(7, 7)), fake.NewClientset()
	metadataClient := metadatafake.NewSimpleMetadataClient(metadatafake.NewTestScheme())
	configMaps := corev1.SchemeGroupVersion.WithResource("configmaps")
	newHours := func() apiv1.Hours {
		randomHours := func() float64 { return float64(random.IntN(1e9)) / 1e6 }
		return apiv1.Hours{resource.CPU: randomHours(), resource.Memory: randomHours(), resource.Pods: randomHours(), gpu: randomHours()}
	}
	for daysAgo := 1; daysAgo <= dayCount; daysAgo++ {
		day, rows := time.Now().Add(-time.Duration(daysAgo)*usage.Day).Truncate(usage.Day), make([]row, ownerCount)
		for i := range rows {
			team := fmt.Sprintf("team-%03d", i%1000)
			rows[i] = row{
				usage.Owner{Queue: "root." + team, User: fmt.Sprint("user-", i/10%500), Namespace: team},
				apiv1.UsageTotals{UsedHours: newHours(), OverGuaranteeHours: newHours(), StartedPodCount: 20, WaitSeconds: 900},
			}
		}
		var compressed bytes.Buffer
		gzipWriter, _ := gzip.NewWriterLevel(&compressed, gzip.BestSpeed) // fails only for an invalid level
		err := errors.Join(
			json.NewEncoder(gzipWriter).Encode(map[string]any{"from": day, "through": day.Add(usage.Day), "rows": rows}),
			gzipWriter.Close(),
		)
		meta := metav1.ObjectMeta{
			Namespace: "yunikorn", Name: "narwhal-usage-" + usage.FormatDay(day),
			Labels: map[string]string{store.RecordLabelKey: usage.FormatDay(day)},
		}
		record := &corev1.ConfigMap{
			ObjectMeta: meta, Data: map[string]string{"format": "1"},
			BinaryData: map[string][]byte{"record.json.gz": compressed.Bytes()},
		}
		err = errors.Join(
			err, clientset.Tracker().Add(record),
			metadataClient.Tracker().Create(configMaps, &metav1.PartialObjectMetadata{ObjectMeta: meta}, meta.Namespace),
		)
		if err != nil {
			f.t.Fatal(err)
		}
	}
	usageStore := store.New(store.Options{
		ReadClient: clientset.CoreV1().ConfigMaps("yunikorn"), QueryEngine: f.queryEngine,
		ObserveUsage: func(*usage.DailyUsage) {}, Log: slog.New(slog.DiscardHandler),
		MetadataClient: metadataClient.Resource(configMaps).Namespace("yunikorn"),
	})
	usageStore.ResumeMetering(f.t.Context(), f.engine)
	if err := usageStore.PreloadCache(f.t.Context()); err != nil {
		f.t.Fatal(err)
	}
	return usageStore
}
