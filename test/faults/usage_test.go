//go:build slow

package faults

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// testUsagePersistsAcrossCrashes kills every replica after the usage has been saved. One pod has
// terminated by then and the other runs throughout, so no usage may be lost.
func testUsagePersistsAcrossCrashes(f *fixture) {
	f.setQueues(sharedQueueCores)
	f.setNode("node-0", nodeCores)
	f.startReplicas(2)
	// Both pods are bound between the times earliest and latest.
	earliest := time.Now()
	for _, app := range []string{"ends", "stays"} {
		f.createPod(job{app: app, queue: "root.prod", user: app, coresPerPod: 2}.newPod(0))
	}
	f.waitUntil(func() error {
		return newErrorUnless(len(f.fetchClusterState().filterPods(observedPod.isAllocated)) == 2, "the pods are not bound")
	})
	latest := time.Now()
	f.deletePod(f.fetchClusterState().pods["ends-0"], 0)
	f.waitUntil(func() error {
		saved, err := f.coreClient.ConfigMaps(f.namespace).List(f.Context(), metav1.ListOptions{LabelSelector: "scheduling.narwhal/usage"})
		return newErrorUnless(err == nil && len(saved.Items) > 0, "nothing is saved: %v", err)
	})
	for range 2 {
		for _, p := range f.replicas {
			p.stop()
		}
		for _, p := range f.replicas {
			p.start()
		}
		var report apiv1.UsageReport
		var requestTime time.Time
		f.waitUntil(func() error {
			requestTime = time.Now()
			return f.fetchJSON(fmt.Sprint("/api/v1/usage?by=user&from=", earliest.UTC().Format(time.DateOnly)), &report)
		})
		if len(report.Items) != 2 || report.Items[0].StartedPodCount != 1 || report.Items[1].StartedPodCount != 1 {
			f.Fatalf("the report is %+v, expected one pod for each user", report)
		}
		// Usage records are rounded to 1e-6 hours.
		const rounding = 1e-5
		actual, minHours, maxHours := report.Items[1].UsedHours[resource.CPU], 2*requestTime.Sub(latest).Hours(), 2*time.Since(earliest).Hours()
		f.Logf("%.5f core-hours are recorded; expected %.5f to %.5f", actual, minHours, maxHours)
		if actual < minHours-rounding || actual > maxHours+rounding {
			f.Fail()
		}
	}
}
