//go:build slow

package faults

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	nodeCount, nodeCores = 5, 8
	sharedQueueCores     = 36
)

// runFaultRounds runs rounds of faults under a continuous workload. After each round, it pauses
// the workload until the cluster reaches a steady state. Some rounds kill no replica, because a
// restart would discard any incorrect in-memory state. A duration of 0 selects a short, fixed list
// of rounds.
func (f *fixture) runFaultRounds(replicas int, duration time.Duration) {
	f.setQueues(sharedQueueCores)
	for i := range nodeCount {
		f.setNode(fmt.Sprint("node-", i), nodeCores)
	}
	f.startReplicas(replicas)
	f.waitUntil(f.checkSteadyState)

	generator := &workloadGenerator{
		fixture:       f,
		arrivalRand:   newRandomSource(fmt.Sprint("arrivals", replicas)),
		lifecycleRand: newRandomSource("fate"),
	}
	var wg sync.WaitGroup
	wg.Go(func() { generator.run(f.Context()) })
	f.Cleanup(wg.Wait)

	rounds := [][]faultFunc{{f.killReplicas}, {f.restartAPIServer, f.newOutageFault(2 * time.Second)}}
	roundDuration := 8 * time.Second
	switch {
	case duration > 0:
		rounds = [][]faultFunc{
			{f.killReplicas},
			{f.restartAPIServer},
			{f.killReplicas, f.newOutageFault(3 * time.Second)},
			{f.newOutageFault(time.Minute)},
			{f.killReplicas, f.restartAPIServer},
			{},
		}
		roundDuration = 20 * time.Second
	case replicas > 1:
		rounds = rounds[:1]
	}
	endTime := time.Now().Add(duration)
	shouldRunRound := func(i int) bool { return duration == 0 && i < len(rounds) || time.Now().Before(endTime) }
	for i := 0; !f.Failed() && shouldRunRound(i); i++ {
		generator.isSubmitting.Store(true)
		generator.isCompleting.Store(true)
		faults := append([]faultFunc{f.interruptWatches, f.resizeNodes, f.reloadQueues}, rounds[i%len(rounds)]...)
		f.runFaultRound(fmt.Sprint(" ", replicas, " ", i), roundDuration, faults)
		generator.isSubmitting.Store(false)
		generator.isCompleting.Store(false)
		faultsEndTime := time.Now()
		f.waitUntil(f.checkSteadyState)
		f.counters.incrementCounter("steady state checks")
		f.Logf("round %d: steady state after %.1f s, with %d pods pending", i,
			time.Since(faultsEndTime).Seconds(), len(f.fetchClusterState().filterPods(observedPod.isPending)))
	}

	// With the full capacity restored, every pod must be scheduled and finish, and no placeholder
	// may remain.
	f.setQueues(sharedQueueCores)
	for i := range nodeCount {
		f.setNode(fmt.Sprint("node-", i), nodeCores)
	}
	generator.isCompleting.Store(true)
	f.waitUntil(func() error {
		remainingPods := f.fetchClusterState().filterPods(func(observedPod) bool { return true })
		if len(remainingPods) > 0 {
			return errors.Join(fmt.Errorf("%d pods are left, such as %s (deletionTimestamp %v) with %+v", len(remainingPods),
				remainingPods[0].Name, remainingPods[0].DeletionTimestamp, remainingPods[0].Status), f.checkSteadyState())
		}
		return f.checkSteadyState()
	})
	if f.counters.getCount("binds checked") == 0 {
		f.Error("nothing was bound")
	}
}

// faultFunc injects one kind of fault at times drawn from rng. Repeating faults stop when ctx is
// cancelled.
type faultFunc func(ctx context.Context, rng randomSource)

func (f *fixture) runFaultRound(name string, roundDuration time.Duration, faults []faultFunc) {
	ctx, cancel := context.WithTimeout(f.Context(), roundDuration)
	defer cancel()
	f.proxy.isFlaky.Store(true)
	defer f.proxy.isFlaky.Store(false)
	var wg sync.WaitGroup
	for i, fault := range faults {
		wg.Go(func() { fault(ctx, newRandomSource(fmt.Sprint(name, " ", i))) })
	}
	wg.Wait()
}

func (f *fixture) killReplicas(ctx context.Context, rng randomSource) {
	for sleepWithContext(ctx, time.Second+rng.drawDuration(5*time.Second)) {
		p := drawElement(rng, f.replicas...)
		p.stop()
		f.counters.incrementCounter("SIGKILLs")
		if len(f.replicas) > 1 && rng.drawBool(0.5) {
			sleepWithContext(ctx, 12*time.Second) // long enough for the other replica to become leader
		}
		p.start()
	}
}

func (f *fixture) restartAPIServer(ctx context.Context, rng randomSource) {
	sleepWithContext(ctx, 2*time.Second+rng.drawDuration(4*time.Second))
	f.cluster.RestartAPIServer(*kubernetesVersion)
	f.counters.incrementCounter("API server restarts")
}

// newOutageFault returns a fault that disconnects only Narwhal from the API server for duration,
// so that the cluster changes while Narwhal's caches are stale.
func (f *fixture) newOutageFault(duration time.Duration) faultFunc {
	return func(ctx context.Context, rng randomSource) {
		sleepWithContext(ctx, rng.drawDuration(5*time.Second))
		f.proxy.isDown.Store(true)
		f.proxy.dropConnections(false)
		sleepWithContext(f.Context(), duration)
		f.proxy.isDown.Store(false)
		f.counters.incrementCounter(fmt.Sprint("outages of ", duration))
	}
}

func (f *fixture) interruptWatches(ctx context.Context, rng randomSource) {
	for _, expire := range []bool{false, true} {
		sleepWithContext(ctx, time.Second+rng.drawDuration(3*time.Second))
		f.proxy.dropConnections(expire)
		f.counters.incrementCounter("drops of all watches")
	}
}

func (f *fixture) resizeNodes(ctx context.Context, rng randomSource) {
	for sleepWithContext(ctx, rng.drawDuration(3*time.Second)) {
		name, cores := fmt.Sprint("node-", rng.IntN(nodeCount-2)), drawElement(rng, 0, nodeCores/2)
		switch currentLimit := f.fetchClusterState().limits[limitScope{node: name}]; {
		case currentLimit < nodeCores*1000:
			cores = nodeCores
			f.counters.incrementCounter("nodes restored")
		case cores == 0:
			f.counters.incrementCounter("nodes deleted")
		default:
			f.counters.incrementCounter("nodes shrunk")
		}
		f.setNode(name, cores)
		f.waitForReportedLimit(limitScope{node: name}, cores)
	}
}

func (f *fixture) reloadQueues(ctx context.Context, rng randomSource) {
	for sleepWithContext(ctx, rng.drawDuration(5*time.Second)) {
		cores := 20 + rng.IntN(20)
		f.setQueues(cores)
		f.counters.incrementCounter("reloads")
		f.waitForReportedLimit(limitScope{queue: "root.shared"}, cores)
	}
}

// waitForReportedLimit waits until Narwhal's REST API reports the limit cores for a, and then
// makes the observer enforce that limit. With several replicas it does nothing and the earlier
// limits remain valid, because a standby's state is not observable.
func (f *fixture) waitForReportedLimit(a limitScope, cores int) {
	if len(f.replicas) > 1 {
		return
	}
	if err := f.pollUntil(func() error {
		reported, err := f.fetchReportedState()
		if err != nil {
			return err
		}
		return newErrorUnless(reported.limits[a] == int64(cores)*1000,
			"the reported limit of %s is %dm, expected %d cores", a, reported.limits[a], cores)
	}); err != nil {
		f.Error(err)
	}
	f.acknowledgeLimit(a.node)
}
