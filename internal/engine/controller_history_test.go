package engine

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// withController adds a pod to the application "job" as a member of g, owned by the controller
// instance with ID instanceID.
func withController(instanceID string, g *model.Gang) podOption {
	return func(p *model.Pod) {
		p.Submission.App, p.Submission.Gang, p.TaskGroup = "job", g, "all"
		p.Owner, p.Controller = model.UID(instanceID), model.ControllerRef{Name: "Job/job", InstanceID: instanceID}
	}
}

func (fc *fakeCluster) removePods(prefix string) {
	for _, p := range fc.listPodsByPrefix(prefix) {
		fc.removePod(p.UID)
	}
	fc.advanceTime(time.Second)
}

func TestStalePodOfDeletedControllerDoesNotBlockNewGang(t *testing.T) {
	fc, g := newFakeCluster(t, newPartition(newQueue("q"))), newWaitStyleGang(3, 1)
	fc.addNode("a", 2)
	fc.submitPods("new", "root.q", 3, withController("2", g))
	fc.advanceTime(time.Second)
	fc.submitPods("stale", "root.q", 1, withController("1", g))
	fc.advanceTime(time.Second)
	fc.removePods("stale")
	fc.expectRunningPodCounts("new=0")
	fc.addNode("b", 1)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("new=3 placeholder=0")
}

func TestRunningGangIsUnaffectedByStalePodOfDeletedController(t *testing.T) {
	fc, g := newFakeCluster(t, newPartition(newQueue("q"))), newWaitStyleGang(3, 1)
	fc.addNode("a", 3)
	fc.submitPods("new", "root.q", 3, withController("2", g))
	fc.advanceTime(time.Second)
	fc.submitPods("stale", "root.q", 1, withController("1", g))
	fc.advanceTime(time.Second)
	fc.removePods("stale")
	if phase := fc.engine.admitter.FindAppByID("job").Gang.Phase; phase != model.GangStarted {
		t.Fatalf("the gang's phase is %v, expected GangStarted", phase)
	}
	fc.finishPods("new", 1)
	fc.submitPods("new", "root.q", 1, withController("2", g))
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("new=3 placeholder=0")
}

func TestReplacedControllerIsStaleAfterItsPodsAreDeleted(t *testing.T) {
	fc, g := newFakeCluster(t, newPartition(newQueue("q"))), newWaitStyleGang(3, 1)
	fc.addNode("a", 3)
	fc.submitPods("old", "root.q", 3, withController("1", g))
	fc.advanceTime(time.Second)
	fc.removePods("old")
	fc.submitPods("other", "root.q", 1)
	fc.runUntilIdle()
	fc.submitPods("new", "root.q", 3, withController("2", g))
	fc.advanceTime(time.Second)
	fc.submitPods("stale", "root.q", 1, withController("1", g))
	fc.advanceTime(time.Second)
	fc.finishPods("other", 1)
	fc.expectRunningPodCounts("new=3 stale=0 placeholder=0")
}

func TestStalePodsDoNotRepeatedlyRecreateTimedOutGang(t *testing.T) {
	fc, invalid := newFakeCluster(t, newPartition(newQueue("q"))), &model.Gang{InvalidReason: "it is"}
	fc.addNode("a", 1)
	fc.submitPods("old", "root.q", 1, withController("1", invalid), withCPU(2))
	fc.advanceTime(time.Second)
	fc.submitPods("new", "root.q", 1, withController("2", invalid))
	fc.advanceTime(time.Second)
	fc.terminatePod(fc.listRunningPods("new")[0].UID)
	fc.addNode("b", 2)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("old=1")
}

func TestControllerInOtherNamespaceDoesNotReplaceCurrentOne(t *testing.T) {
	fc, g := newFakeCluster(t, newPartition(newQueue("q"))), newWaitStyleGang(2, 1)
	fc.submitPods("here", "root.q", 1, withController("1", g))
	fc.advanceTime(time.Second)
	fc.submitPods("there", "root.q", 1, withController("2", g), func(p *model.Pod) { p.Namespace = "other" })
	fc.advanceTime(time.Second)
	fc.updatePod(fc.listPodsByPrefix("here")[0].UID, withController("1", newGang(2, 1)))
	fc.addNode("a", 4)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("here=1 there=1 placeholder=2")
}

func TestGangOfRemainingControllerStartsWithAllMembers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		fc, g := newFakeCluster(t, newPartition(newQueue("q"))), newWaitStyleGang(3, 1)
		fc.addNode("a", int64(rapid.IntRange(2, 7).Draw(t, "cpus")))
		for range rapid.IntRange(1, 25).Draw(t, "steps") {
			controller := fmt.Sprint("m", rapid.IntRange(0, 2).Draw(t, "controller"))
			switch pods := fc.listPodsByPrefix(controller); rapid.IntRange(0, 6).Draw(t, "action") {
			case 0, 1:
				fc.submitPods(controller, "root.q", rapid.IntRange(1, 3).Draw(t, "count"), withController(controller, g))
			case 2:
				if len(pods) > 0 {
					fc.terminatePod(rapid.SampledFrom(pods).Draw(t, "pod").UID)
				}
			case 3:
				fc.deleteTerminatingPods()
			case 4:
				fc.restartEngine()
			default:
				fc.advanceTime(time.Second)
			}
		}
		fc.removePods("m1")
		fc.removePods("m2")
		fc.deleteTerminatingPods()
		fc.submitPods("m0", "root.q", max(3-len(fc.listPodsByPrefix("m0")), 0), withController("m0", g))
		fc.addNode("b", 100)
		for range 3 {
			fc.advanceTime(time.Second)
			fc.deleteTerminatingPods()
		}
		fc.expectRunningPodCounts(fmt.Sprint("placeholder=0 m0=", len(fc.listPodsByPrefix("m0"))))
	})
}
