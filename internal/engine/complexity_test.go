package engine

import (
	"fmt"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// backlogSetupFunc creates a cluster and submits a workload that exceeds its capacity. n is the
// scale factor.
type backlogSetupFunc func(b *backlogCluster, n int)

// backlogCluster is a fake cluster in which each pod runs for 30 to 73 minutes.
type backlogCluster struct {
	engine             *Engine
	now                time.Time
	pods               map[model.UID]*model.Pod
	poolByNode         map[string]string
	podCompletions     collections.Heap[podCompletion]
	unfinishedPodCount int
	model.NoopConstraints
}

type podCompletion struct {
	finishTime time.Time
	podUID     model.UID
}

func (b *backlogCluster) NodeFilter(pod model.UID) model.NodeFilter {
	pool := b.pods[pod].Labels["pool"]
	return func(node string) *model.FilterFailure {
		if pool != "" && b.poolByNode[node] != pool {
			return &model.FilterFailure{Kind: model.NodeFailure}
		}
		return nil
	}
}

type filterOnlyCycle struct {
	model.NoopConstraints
	filter model.NodeFilter
}

func (p filterOnlyCycle) FilterNode(node string) *model.FilterFailure { return p.filter(node) }

func (b *backlogCluster) PreFilter(pod model.UID) (model.FilterCycle, *model.FilterFailure) {
	return filterOnlyCycle{filter: b.NodeFilter(pod)}, nil
}

func (b *backlogCluster) startEngine(queues ...*policy.Queue) {
	b.engine = New(b.now, newPartition(queues...), model.Options{DisableDiagnosis: true}, b)
}

func (b *backlogCluster) addNodes(count int, pool string) {
	for range count {
		name := fmt.Sprint("n", len(b.poolByNode))
		b.poolByNode[name] = pool
		b.engine.SetNode(&model.Node{
			Name: name, Labels: map[string]string{"pool": pool},
			Capacity: resource.List{resource.CPU: 8000, resource.Memory: 1 << 40, resource.Pods: 110},
		})
	}
}

func (b *backlogCluster) submitPods(queue string, count int, options ...podOption) {
	app := fmt.Sprint("app", len(b.pods))
	for range count {
		p := &model.Pod{
			CreatedAt: b.now, Request: newPodRequests(2), Labels: map[string]string{},
			Submission: model.Submission{App: app, Queue: queue, User: policy.User{Name: "nobody"}},
		}
		for _, option := range options {
			option(p)
		}
		p.UID, p.Signature = model.UID(fmt.Sprint(len(b.pods))), computeSignature(p)
		b.pods[p.UID] = p
		b.unfinishedPodCount++
		b.engine.SetPod(p)
	}
}

// runUntilTime simulates the cluster until the time until, or until every pod has terminated.
func (b *backlogCluster) runUntilTime(until time.Time) {
	for b.unfinishedPodCount > 0 && b.now.Before(until) {
		out := b.engine.Schedule(1000)
		for _, decision := range out.Decisions {
			switch d := decision.(type) {
			case model.BindPod:
				appHash := computeDigest(b.pods[d.Pod.UID].Submission.App)
				runTime := 30*time.Minute + time.Duration(appHash[15])*10*time.Second + time.Duration(appHash[14])*time.Millisecond
				b.podCompletions.Push(podCompletion{b.now.Add(runTime), d.Pod.UID})
			case model.EvictPod:
				b.engine.RemovePod(d.Pod.UID)
			}
		}
		if out.HasMoreWork || len(out.Decisions) > 0 {
			continue
		}
		b.now = collections.EarliestTime(out.NextDeadline, until)
		if !b.podCompletions.IsEmpty() {
			b.now = collections.EarliestTime(b.now, b.podCompletions.Peek().finishTime)
		}
		b.engine.SetTime(b.now)
		for !b.podCompletions.IsEmpty() && !b.podCompletions.Peek().finishTime.After(b.now) {
			b.engine.RemovePod(b.podCompletions.Pop().podUID)
			b.unfinishedPodCount--
		}
	}
}

func withUniqueMemoryRequest(i int) podOption {
	return func(p *model.Pod) { p.Request[resource.Memory] = 1<<20 + int64(i) }
}

func newLeafQueues(n int, options ...queueOption) (queues []*policy.Queue) {
	for i := range n {
		queues = append(queues, newQueue(fmt.Sprint("q", i), options...))
	}
	return queues
}

var backlogSetups = map[string]backlogSetupFunc{
	"gangs": func(b *backlogCluster, n int) {
		b.startEngine(newQueue("q"))
		b.addNodes(10, "")
		for range 80 * n {
			b.submitPods("root.q", 6, withGangMembership(newWaitStyleGang(6, 2), "all"))
		}
	},
	"gangs with limits": func(b *backlogCluster, n int) {
		b.startEngine(newQueue("q"))
		b.addNodes(10, "")
		for i := range 60 * n {
			b.submitPods(
				"root.q", 2+i%7, withGangMembership(newWaitStyleGang(2+i%7, 2), "all"),
				withMaxRunTime(time.Duration(80+i%50)*time.Minute),
			)
		}
	},
	"unique requests": func(b *backlogCluster, n int) {
		b.startEngine(newQueue("q"))
		b.addNodes(10, "")
		for i := range 300 * n {
			b.submitPods("root.q", 1, withUniqueMemoryRequest(i))
		}
	},
	"sizes": func(b *backlogCluster, n int) {
		b.startEngine(newQueue("q"))
		b.addNodes(10, "")
		for i := range 300 * n {
			b.submitPods("root.q", 1, withCPU(int64(1+i%5)), withUniqueMemoryRequest(i))
		}
	},
	"unique requests under two maximums": func(b *backlogCluster, n int) {
		b.startEngine(newLeafQueues(2, withMaxCPU(48), withGuaranteedCPU(30))...)
		b.addNodes(10, "")
		for i := range 300 * n {
			b.submitPods(fmt.Sprint("root.q", i%2), 1, withUniqueMemoryRequest(i))
		}
	},
	"users": func(b *backlogCluster, n int) {
		b.startEngine(newQueue("q", func(q *policy.Queue) {
			q.Limits = []policy.Limit{{Users: []string{policy.Wildcard}, MaxResources: newCPUList(4)}}
		}))
		b.addNodes(10, "")
		for i := range 80 * n {
			b.submitPods("root.q", 4, withUser(fmt.Sprint("u", i)))
		}
	},
	"leaves": func(b *backlogCluster, n int) {
		b.startEngine(newLeafQueues(100*n, withGuaranteedCPU(2))...)
		b.addNodes(10, "")
		for i := range 100 * n {
			b.submitPods(fmt.Sprint("root.q", i), 3)
		}
	},
	"selectors": func(b *backlogCluster, n int) {
		b.startEngine(newQueue("q"))
		for i := range 8 * n {
			b.addNodes(1, fmt.Sprint(i))
		}
		for i := range 8 * n {
			b.submitPods("root.q", 60, withLabel("pool", fmt.Sprint(i)))
		}
	},
	"racks": func(b *backlogCluster, n int) {
		b.startEngine(newQueue("q"))
		for i := range 20 * n {
			b.addNodes(4, fmt.Sprint(i))
		}
		for range 80 * n {
			b.submitPods("root.q", 1, withCPU(8))
		}
		for range 20 * n {
			g := newWaitStyleGang(3, 8)
			g.TopologyLabel, g.IsTopologyRequired = "pool", true
			b.submitPods("root.q", 3, withCPU(8), withGangMembership(g, "all"))
		}
	},
	"reclaiming under a maximum": func(b *backlogCluster, n int) {
		b.startEngine(newQueue("p", withMaxCPU(int64(400*n)), withChildren(newQueue("a"), newQueue("b", withGuaranteedCPU(int64(200*n))))))
		b.addNodes(100*n, "")
		b.submitPods("root.p.a", 200*n)
		b.runUntilTime(b.now.Add(time.Minute))
		b.submitPods("root.p.b", 100*n)
	},
}

func newBacklogCluster() *backlogCluster {
	b := &backlogCluster{now: benchStartTime, pods: map[model.UID]*model.Pod{}, poolByNode: map[string]string{}}
	b.podCompletions.Less = func(x, y podCompletion) bool { return x.finishTime.Before(y.finishTime) }
	return b
}

func TestWorkScalesLinearlyWithBacklog(t *testing.T) {
	for name, setUp := range backlogSetups {
		t.Run(name, func(t *testing.T) {
			measureWork := func(n int) (attemptCount, checkCount uint64) {
				b := newBacklogCluster()
				setUp(b, n)
				b.runUntilTime(b.now.Add(10_000 * time.Hour))
				if b.unfinishedPodCount > 0 {
					t.Fatalf("%d pods never ran", b.unfinishedPodCount)
				}
				return b.engine.schedulingQueue.FailedAttemptCount + uint64(len(b.pods)),
					b.engine.placer.NodeCheckCount + b.engine.schedulingQueue.HintCallCount
			}
			attemptCount, checkCount := measureWork(1)
			scaledAttemptCount, scaledCheckCount := measureWork(10)
			// The limits exceed the scale factor of 10, because the trees are deeper and the
			// scheduling queue is long for a larger fraction of the run.
			if scaledAttemptCount > 15*attemptCount || scaledCheckCount > 20*checkCount {
				t.Errorf("%d attempts and %d node checks and queueing hint calls grew to %d and %d",
					attemptCount, checkCount, scaledAttemptCount, scaledCheckCount)
			}
		})
	}
}
