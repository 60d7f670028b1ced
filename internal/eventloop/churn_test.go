//go:build slow

package eventloop_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
)

// churnCluster is a fake cluster that continuously creates and deletes pods, applications, users,
// queues, pod signatures and nodes, each with a new name.
type churnCluster struct {
	updates         *eventloop.UpdateQueue
	randomGenerator *rand.Rand
	// decisions carries decisions from the event loop to the test, which receives them while the
	// event loop is idle.
	decisions     chan []model.Decision
	pods          map[model.UID]*model.Pod
	podsByEndStep map[int][]model.UID

	currentStep, createdPodCount, bindCount, evictionCount, placeholderCount int
}

const (
	churnNodeCount    = 50
	churnStepInterval = 250 * time.Millisecond
	// The test switches to a new user every stepsPerUser steps, who submits to namespacesPerUser
	// namespaces. The engine keeps up to bytesPerHistory of run history for each user in each
	// namespace. The history has its own size limit and test, and a million pods do not reach that
	// limit, so it is subtracted from the heap size.
	stepsPerUser, namespacesPerUser, bytesPerHistory = 20, 4, 2 << 10
)

func (c *churnCluster) AvailableBinds() int               { return 128 }
func (c *churnCluster) BindSlotFreed() <-chan struct{}    { return nil }
func (c *churnCluster) RecordChanges([]model.Change)      {}
func (c *churnCluster) ObserveStepDuration(time.Duration) {}
func (c *churnCluster) Dispatch(decisions []model.Decision) {
	if len(decisions) > 0 {
		c.decisions <- decisions
	}
}

func (c *churnCluster) setPod(p *model.Pod) {
	c.pods[p.UID] = p
	c.updates.Enqueue(eventloop.ObjectKey{Name: string(p.UID)}, func(e *engine.Engine) { e.SetPod(p) })
}

func (c *churnCluster) removePod(uid model.UID) {
	delete(c.pods, uid)
	c.updates.Enqueue(eventloop.ObjectKey{Name: string(uid)}, func(e *engine.Engine) { e.RemovePod(uid) })
}

// createPod creates a pod that is deleted within five seconds, whether or not it was bound.
func (c *churnCluster) createPod(p model.Pod) {
	c.createdPodCount++
	p.UID, p.CreatedAt = model.UID(fmt.Sprint(c.createdPodCount)), time.Now()
	end := c.currentStep + 1 + c.randomGenerator.IntN(20)
	c.podsByEndStep[end] = append(c.podsByEndStep[end], p.UID)
	c.setPod(&p)
}

func (c *churnCluster) submitApplication() {
	userIndex, cpu := c.currentStep/stepsPerUser, int64(500*(1+c.randomGenerator.IntN(4)))
	p := model.Pod{
		Namespace: fmt.Sprint("ns", userIndex, "-", c.randomGenerator.IntN(3)), Name: "p",
		Request:    resource.List{resource.Pods: 1, resource.CPU: cpu + int64(userIndex%400)},
		Submission: model.Submission{App: fmt.Sprint("app", c.createdPodCount), User: policy.User{Name: fmt.Sprint("user", userIndex)}},
	}
	p.Signature.NodeConstraintsDigest[0], p.Signature.NodeConstraintsDigest[1] = byte(userIndex), byte(userIndex>>8)
	p.Signature.AllConstraintsDigest = p.Signature.NodeConstraintsDigest
	switch c.randomGenerator.IntN(8) {
	case 0:
		p.Namespace = "guaranteed"
	case 1:
		p.TaskGroup = "all"
		p.Submission.Gang = &model.Gang{
			Groups: []model.TaskGroup{{Name: "all", MinMember: 6, Request: p.Request}}, Timeout: 3 * time.Second,
			Style: policy.GangStyleSoft,
		}
		if cpu == 500 {
			p.Submission.Gang.Style = policy.GangStyleHard
		}
	}
	for range 1 + c.randomGenerator.IntN(12) {
		c.createPod(p)
	}
}

func (c *churnCluster) applyDecision(decision model.Decision) {
	switch d := decision.(type) {
	case model.BindPod:
		if c.randomGenerator.IntN(100) == 0 {
			key := eventloop.ObjectKey{Kind: "failed bind", Name: string(d.Pod.UID)}
			c.updates.Enqueue(key, func(e *engine.Engine) { e.HandleBindFailure(d.Pod.UID, "rejected") })
			return
		}
		if p := c.pods[d.Pod.UID]; p != nil {
			bound := *p
			bound.Node = d.Node
			c.setPod(&bound)
			c.bindCount++
		}
	case model.EvictPod:
		c.removePod(d.Pod.UID)
		c.evictionCount++
	case model.CreatePlaceholder:
		c.createPod(model.Pod{
			Namespace: d.Owner.Namespace, Name: d.Name, Request: d.Gang.Groups[0].Request,
			Submission: model.Submission{App: d.App, User: policy.User{Name: "nobody"}, Gang: d.Gang},
			TaskGroup:  d.TaskGroup, IsPlaceholder: true,
		})
		c.placeholderCount++
	case model.DeletePlaceholder:
		c.removePod(d.Pod.UID)
	case model.FailPod:
		c.removePod(d.Pod.UID)
	}
}

func (c *churnCluster) runStep() {
	c.currentStep++
	node, oldNode := fmt.Sprint("node", c.currentStep/4), fmt.Sprint("node", c.currentStep/4-churnNodeCount)
	c.updates.Enqueue(eventloop.ObjectKey{Kind: "node", Name: node}, func(e *engine.Engine) {
		e.SetNode(&model.Node{Name: node, Capacity: resource.List{resource.Pods: 110, resource.CPU: 24_000}})
		e.RemoveNode(oldNode)
	})
	for _, uid := range c.podsByEndStep[c.currentStep] {
		c.removePod(uid)
	}
	delete(c.podsByEndStep, c.currentStep)
	for range 15 {
		c.submitApplication()
	}
	time.Sleep(churnStepInterval)
	for synctest.Wait(); len(c.decisions) > 0; synctest.Wait() {
		for _, decision := range <-c.decisions {
			c.applyDecision(decision)
		}
	}
}

func newChurnPartition() *policy.Partition {
	properties := policy.DefaultProperties()
	properties.PreemptionDelay = churnStepInterval
	return &policy.Partition{
		IsPreemptionEnabled: true, Rules: []policy.PlacementRule{{Kind: policy.TagRule, Value: "namespace", CreatesQueue: true}},
		Root: &policy.Queue{
			Name: "root", IsParent: true, SubmitACL: policy.ACL{AllowsAll: true},
			Limits: []policy.Limit{{Users: []string{policy.Wildcard}, MaxResources: resource.List{resource.CPU: 1_150_000}}},
			Children: []*policy.Queue{
				{Name: "guaranteed", Properties: properties, GuaranteedResources: resource.List{resource.CPU: 600_000}},
			},
		},
	}
}

func TestMemoryAndGoroutinesStayBoundedOverMillionPods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &churnCluster{
			updates: eventloop.NewUpdateQueue(), randomGenerator: rand.New(rand.NewPCG(1, 1)), decisions: make(chan []model.Decision, 1024),
			pods: map[model.UID]*model.Pod{}, podsByEndStep: map[int][]model.UID{},
		}
		l := eventloop.New(engine.New(time.Now(), newChurnPartition(), model.Options{}, model.NoopConstraints{}), c.updates, c, c)
		go l.Run(t.Context())

		var firstHeap uint64
		var firstGoroutines int
		// At the first measurement, the list of terminated applications has reached its maximum
		// size.
		for targetPodCount := 200_000; targetPodCount <= 1_000_000; targetPodCount += 200_000 {
			for c.createdPodCount < targetPodCount {
				c.runStep()
				if c.currentStep%100 == 0 {
					if _, err := l.View(t.Context()); err != nil {
						t.Fatal(err)
					}
				}
			}
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			heap, goroutines := memory.HeapAlloc-uint64(c.currentStep/stepsPerUser*namespacesPerUser*bytesPerHistory), runtime.NumGoroutine()
			t.Logf("%d pods: %.2f MiB of live heap excluding run history, %d goroutines", c.createdPodCount, float64(heap)/(1<<20), goroutines)
			if firstHeap == 0 {
				firstHeap, firstGoroutines = heap, goroutines
			}
			// 10% is about 3 bytes per pod, just above the measurement noise.
			if heap > firstHeap+firstHeap/10 || goroutines > firstGoroutines {
				t.Errorf("usage grew from %.2f MiB and %d goroutines", float64(firstHeap)/(1<<20), firstGoroutines)
			}
		}
		t.Logf("%d binds, %d evictions, %d placeholders", c.bindCount, c.evictionCount, c.placeholderCount)
		if problems, err := l.CheckConsistency(t.Context()); len(problems) > 0 || err != nil {
			t.Errorf("audit: %v, %v", problems, err)
		}
		if min(c.bindCount, c.evictionCount, c.placeholderCount) < 1000 {
			t.Error("expected at least 1000 each of binds, evictions and placeholders")
		}
	})
}
