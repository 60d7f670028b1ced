package ui_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// newSmallCluster returns a fixture with a running application, a gang that is blocked by its
// queue's maximum, a user at their limit, and a rejected application.
func newSmallCluster(t testing.TB) *fixture {
	f := newFixture(t, newConfigData(departmentQueuesYAML))
	f.applyInputs(func() {
		f.engine.SetNode(newNode("cpu-a", 1000, 0))
		f.engine.SetNode(newNode("cpu-b", 1000, 0))
		f.engine.SetNode(newNode("gpu-a", 500, 200))
		f.submitJob(job{id: "warmup", namespace: "ml", queue: "root.research.training", user: "mira", podCount: 2, cores: 8, gpus: 50})
	})
	f.applyInputs(func() {
		f.submitJob(job{
			id: "pretrain", namespace: "ml", queue: "root.research.training", user: "ines", podCount: 8, cores: 8,
			gpus: 8, isGang: true,
		})
		f.submitJob(job{id: "query", namespace: "bi", queue: "root.analytics.adhoc", user: "tomas", podCount: 4, cores: 32})
		f.submitJob(job{id: "lost", namespace: "bi", queue: "root.nowhere", user: "tomas", podCount: 1, cores: 1})
	})
	return f
}

// newBusyCluster returns a fixture that has run random jobs for the past four hours of virtual
// time.
func newBusyCluster(t *testing.T) (f *fixture) {
	start := time.Now().Add(-4 * time.Hour)
	synctest.Test(t, func(bubble *testing.T) {
		time.Sleep(time.Until(start))
		f = newFixture(t, map[string]string{"queues.yaml": departmentQueuesYAML, "service.clusterId": "batch-eu-1"})
		f.applyInputs(f.addNodePools)
		var sampler sync.WaitGroup
		sampler.Go(func() { f.yunikornAPI.Run(bubble.Context()) })
		bubble.Cleanup(sampler.Wait)

		random, jobsByEndMinute := rand.New(rand.NewPCG(7, 7)), map[int][]job{}
		for minute := range 240 {
			f.applyInputs(func() {
				for _, j := range jobsByEndMinute[minute] {
					for i := range j.podCount {
						f.finishPod(j.podUID(i), corev1.PodSucceeded)
					}
				}
				for range int(2.2 + math.Sin(float64(minute)/32) + random.Float64()) {
					j, endMinute := newRandomJob(random), minute+15+random.IntN(45)
					f.submitJob(j)
					jobsByEndMinute[endMinute] = append(jobsByEndMinute[endMinute], j)
				}
			})
			time.Sleep(time.Minute)
		}
	})
	f.applyInputs(func() {
		f.submitJob(job{
			id: "pretrain", namespace: "ml", queue: "root.research.training", user: "ines", group: "speech",
			podCount: 12, cores: 16, gpus: 8, isGang: true,
		})
		f.submitJob(job{
			id: "nightly", namespace: "ci", queue: "root.platform.spare", user: "noor", podCount: 3, cores: 1,
			runTimeLimit: time.Hour,
		})
		f.submitJob(job{id: "lost", namespace: "bi", queue: "root.nowhere", user: "tomas", podCount: 1, cores: 1})
	})
	f.applyInputs(func() { f.finishPod("nightly-0", corev1.PodFailed) })
	return f
}

func (f *fixture) addNodePools() {
	for i := range 140 {
		node := newNode(fmt.Sprintf("general-%03d", i), 16<<(i%3/2), 0)
		if i >= 116 {
			node = newNode(fmt.Sprintf("gpu-%02d", i-116), 64, 8)
		}
		node.IsCordoned = i%50 == 17
		f.engine.SetNode(node)
		if name := "agent-" + node.Name; !node.IsCordoned {
			f.setPod(&model.Pod{
				UID: model.UID(name), Namespace: "kube-system", Name: name, Node: node.Name, UsesOtherScheduler: true,
				Request: resource.List{resource.CPU: 500, resource.Memory: 1 << 30, resource.Pods: 1},
			})
		}
	}
}

func newRandomJob(random *rand.Rand) job {
	pickName := func(names ...string) string { return names[random.IntN(len(names))] }
	spark := job{
		id: pickName("spark-orders", "spark-sessions"), namespace: "etl", queue: "root.analytics.etl", user: "airflow",
		podCount: 8 + random.IntN(24), cores: 2,
	}
	templates := []job{
		spark, spark,
		{
			id: "query", namespace: "bi", queue: "root.analytics.adhoc", user: pickName("tomas", "noor", "keiko"),
			podCount: 2 + random.IntN(8), cores: 4,
		},
		{
			id: "build", namespace: "ci", queue: "root.platform.ci", user: "system:serviceaccount:ci:runner",
			podCount: 1 + random.IntN(6), cores: 4,
		},
		{
			id: "notebook", namespace: "ml", queue: "root.research.notebooks", user: pickName("mira", "ines", "oskar"),
			group: "vision", podCount: 1, cores: 4, gpus: 1,
		},
		{
			id: "finetune", namespace: "ml", queue: "root.research.training", user: pickName("mira", "oskar"),
			group: "vision", podCount: 2 + random.IntN(3), cores: 8, gpus: 2, isGang: true,
		},
	}
	j := templates[random.IntN(len(templates))]
	j.id += fmt.Sprintf("-%05x", random.IntN(1<<20))
	return j
}
