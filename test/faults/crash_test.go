//go:build slow

package faults

import (
	"errors"
	"fmt"
	"slices"
)

// A crashScenario sets up its pods, sets c.onDowntime, calls c.scheduleCrash, and then waits for
// each step with c.waitForStep. app is an application ID that is unique to the run.
type crashScenario func(app string, c *crashInjector)

// crashInjector kills and restarts the scheduler after write number crashWriteNumber. It calls
// onDowntime while the scheduler is down.
type crashInjector struct {
	*fixture
	crashWriteNumber int
	hasCrashed       bool
	onDowntime       func(*clusterState)
}

// crashAfterEachWrite runs a scenario repeatedly. It sends SIGKILL after the scheduler's first
// write, then after its second, and so on, until a run completes without a crash.
func (f *fixture) crashAfterEachWrite(runScenario crashScenario) {
	f.setQueues(sharedQueueCores)
	f.setNode("node", 4)
	f.startReplicas(1)
	for n := 1; !f.Failed(); n++ {
		c := &crashInjector{fixture: f, crashWriteNumber: n}
		runScenario(fmt.Sprint("write", n), c)
		f.proxy.disconnectAfterWrites(0)
		c.waitForStep("the steady state", func(*clusterState) error { return f.checkSteadyState() })
		if !c.hasCrashed {
			f.requireNoError(newErrorUnless(n > 3, "the scenario has only %d writes", n-1))
			return
		}
		for _, p := range f.fetchClusterState().pods {
			if p.isPending() { // delete pending pods first, so that they are not bound to the freed resources
				f.deletePod(p, 0)
			}
		}
		for _, p := range f.fetchClusterState().pods {
			f.deletePod(p, 0)
		}
		f.waitUntil(f.checkSteadyState)
	}
}

func (c *crashInjector) scheduleCrash() {
	c.waitUntil(c.checkSteadyState)
	c.proxy.disconnectAfterWrites(c.crashWriteNumber)
}

// waitForStep polls check until it returns nil. If the proxy goes down in the meantime, it kills
// the scheduler, calls onDowntime and restarts the scheduler.
func (c *crashInjector) waitForStep(step string, check func(*clusterState) error) {
	c.Helper()
	err := c.pollUntil(func() error {
		if c.proxy.isDown.Load() {
			c.replicas[0].stop()
			c.counters.incrementCounter("crashes")
			c.hasCrashed = true
			c.onDowntime(c.fetchClusterState())
			c.proxy.isDown.Store(false)
			c.replicas[0].start()
		}
		return check(c.fetchClusterState())
	})
	if err != nil {
		c.Fatalf("crash after write %d, waiting for %s: %v", c.crashWriteNumber, step, err)
	}
}

// newRunningPodCountCheck returns a check that app has exactly the given numbers of members and
// placeholders, and that none of them is pending.
func newRunningPodCountCheck(app string, members, placeholders int) func(*clusterState) error {
	return func(state *clusterState) error {
		pods := state.filterPods(func(p observedPod) bool { return p.app == app })
		placeholderPods := state.filterPods(func(p observedPod) bool { return p.app == app && p.isPlaceholder })
		hasExpectedCounts := len(pods) == members+placeholders && len(placeholderPods) == placeholders
		return newErrorUnless(hasExpectedCounts && !slices.ContainsFunc(pods, observedPod.isPending),
			"%s has %d pods, %d of them placeholders, and %d pods are pending",
			app, len(pods), len(placeholderPods), len(state.filterPods(observedPod.isPending)))
	}
}

// runGangScenario creates a driver and later its two executors. Once any pod of the gang is bound,
// a competing pod that precedes the gang in scheduling order must not take the gang's resources.
func (f *fixture) runGangScenario(app string, c *crashInjector) {
	gang := job{app: app, queue: "root.shared.b", coresPerPod: 1, memberCount: 3}
	c.onDowntime = func(state *clusterState) {
		if len(state.filterPods(observedPod.isAllocated)) > 0 {
			f.createPod(job{app: app + "-rival", queue: "root.shared.a", coresPerPod: 2}.newPod(0))
		}
	}
	c.scheduleCrash()
	f.createPod(gang.newPod(0))
	c.waitForStep("the driver", newRunningPodCountCheck(app, 1, 2))
	f.createRemainingMembers(gang)
	c.waitForStep("the executors", newRunningPodCountCheck(app, 3, 0))
}

// runPreemptionScenario preempts two of four pods. The crash must not cause a third eviction, and
// a replacement pod must not take the freed resources.
func (f *fixture) runPreemptionScenario(app string, c *crashInjector) {
	victims := job{app: app + "-victims", queue: "root.shared.b", coresPerPod: 1}
	for i := range 4 {
		f.createPod(victims.newPod(i))
	}
	c.waitForStep("the victims", newRunningPodCountCheck(victims.app, 4, 0))
	c.onDowntime = func(*clusterState) {
		f.createPod(job{app: app + "-rival", queue: "root.shared.b", coresPerPod: 1}.newPod(0))
	}
	c.scheduleCrash()
	before := f.counters.getCount("evictions")
	f.createPod(job{app: app, queue: "root.prod", coresPerPod: 2}.newPod(0))
	c.waitForStep("the evictions", func(state *clusterState) error {
		return errors.Join(newErrorUnless(len(state.filterPods(observedPod.isEvicted)) >= 2, "fewer than two are evicted"),
			newErrorUnless(state.pods[app+"-0"].Status.NominatedNodeName != "", "no node is nominated"))
	})
	for _, p := range f.fetchClusterState().filterPods(observedPod.isEvicted) {
		f.deletePod(p, 0)
	}
	c.waitForStep("the preemptor", newRunningPodCountCheck(app, 1, 0))
	if evicted := f.counters.getCount("evictions") - before; evicted != 2 {
		f.Errorf("crash after write %d: %d pods were evicted", c.crashWriteNumber, evicted)
	}
}
