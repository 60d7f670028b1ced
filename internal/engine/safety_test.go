package engine

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func withGeneratedAppID(p *model.Pod) {
	p.Submission.App, p.Submission.HasGeneratedID = "autogen", true
}
func withRecreatingController(p *model.Pod) { p.IsRecreatedOnFailure, p.IsLongRunning = true, true }
func withNodeLifetime(p *model.Pod)         { p.IsPermanent = true }
func withAppID(id string) podOption         { return func(p *model.Pod) { p.Submission.App = id } }
func withRequestedQueue(queue string) podOption {
	return func(p *model.Pod) { p.Submission.Queue = queue }
}

// collectCharges returns, for each bound pod of an application, the queue and user that it is
// charged to.
func (fc *fakeCluster) collectCharges() map[model.UID]string {
	charged := map[model.UID]string{}
	for _, a := range fc.engine.View().Apps {
		for _, p := range a.Pods {
			if p.Node != "" {
				charged[p.UID] = a.Queue + " " + a.User.Name
			}
		}
	}
	return charged
}

func (fc *fakeCluster) expectChargedAccount(prefix, expected string) {
	fc.t.Helper()
	for _, p := range fc.listRunningPods(prefix) {
		if actual := fc.collectCharges()[p.UID]; actual != expected {
			fc.t.Fatalf("%s is charged to %q, expected %q", p, actual, expected)
		}
	}
}

func (fc *fakeCluster) expectWarning(prefix, text string) {
	fc.t.Helper()
	events := filterDecisions[model.RecordEvent](fc.decisionLog)
	if !slices.ContainsFunc(events, func(n model.RecordEvent) bool {
		return n.IsWarning && strings.HasPrefix(string(n.Pod.UID), prefix+"-") && strings.Contains(n.Message, text)
	}) {
		fc.t.Fatalf("no pod of %s has a Warning Event that contains %q: %v", prefix, text, events)
	}
}

func TestPreBoundPodDoesNotAdmitOtherPodsToRecoveryQueue(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q", withMaxCPU(2))))
	fc.addNode("n", 8)
	fc.submitPods("pinned", "root.absent", 1, withAppID("job"), onNode("n"))
	fc.submitPods("refused", "root.absent", 1, withAppID("job"))
	fc.submitPods("later", "root.q", 5, withAppID("job"))
	for range 2 {
		fc.advanceTime(time.Second)
		fc.expectRunningPodCounts("pinned=1 refused=0 later=2")
		fc.expectChargedAccount("pinned", policy.RecoveryQueue+" ada")
		fc.expectChargedAccount("later", "root.q ada")
		fc.restartEngine()
	}
}

func TestPreBoundPodIsNotChargedToQueueThatDeniesItsUser(t *testing.T) {
	partition := newPartition(newQueue("q", func(q *policy.Queue) { q.SubmitACL = policy.ACL{Users: []string{"ada"}} }))
	partition.Root.SubmitACL = policy.ACL{}
	fc := newFakeCluster(t, partition)
	fc.addNode("n", 8)
	fc.submitPods("job", "root.q", 1)
	fc.submitPods("guest", "root.q", 1, withAppID("job"), onNode("n"), withUser("ben"), func(p *model.Pod) { p.Namespace = "other" })
	fc.runUntilIdle()
	fc.expectChargedAccount("guest", policy.RecoveryQueue+" ben")
}

func TestDefaultQueueAssignmentPersistsAcrossRestart(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("default", withMaxCPU(2))))
	fc.addNode("n", 8)
	fc.submitPods("job", "", 7)
	fc.runUntilIdle()
	fc.restartEngine()
	fc.runUntilIdle()
	fc.expectRunningPodCounts("job=2")
	fc.expectChargedAccount("job", "root.default ada")
}

func TestRestartPreservesOrderOfPodsCreatedInSameSecond(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("a"), newQueue("b")))
	fc.addNode("n", 8)
	fc.submitPods("z", "root.b", 1, withAppID("job"))
	fc.submitPods("a", "root.a", 1, withAppID("job"), withUser("ben"))
	fc.runUntilIdle()
	fc.expectWarning("a", "root.b")
	fc.restartEngine()
	fc.expectChargedAccount("a", "root.b ada")
}

func TestGeneratedIDGroupsOnlyPodsOfSameQueueAndUser(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("large"), newQueue("small", withMaxCPU(1))))
	fc.addNode("n", 8)
	fc.submitPods("first", "root.large", 1, withGeneratedAppID)
	fc.submitPods("alike", "large", 1, withGeneratedAppID)
	fc.submitPods("ben", "root.large", 1, withGeneratedAppID, withUser("ben"))
	fc.submitPods("small", "root.small", 3, withGeneratedAppID)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("first=1 alike=1 ben=1 small=1")
	fc.expectChargedAccount("ben", "root.large ben")
	ids := map[string]int{}
	for _, a := range fc.engine.View().Apps {
		ids[a.ID] = len(a.Pods)
	}
	if len(ids) != 3 || ids["autogen"] != 2 {
		t.Errorf("the applications are %v, expected three, the first with the unmodified ID", ids)
	}
}

func TestRejectedRecreatablePodStaysPendingUntilQueueExists(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("batch")))
	fc.addNode("n", 8)
	fc.submitPods("web", "root.services", 1, withRecreatingController)
	fc.submitPods("typo", "root.btach", 1, withRecreatingController)
	fc.advanceTime(time.Hour)
	fc.expectPendingReason("web", 1, model.CauseRejected, "root.services")
	view := fc.engine.View()
	if len(fc.failedPods) > 0 || fc.conditionWriteCount != 2 || len(view.UnadmittedPods) != 2 || len(view.TerminatedApps) != 2 {
		t.Fatalf("%d pods failed, %d writes, %d listed, %d records; expected 0, 2, 2 and 2",
			len(fc.failedPods), fc.conditionWriteCount, len(view.UnadmittedPods), len(view.TerminatedApps))
	}
	fc.updatePod(fc.listPodsByPrefix("typo")[0].UID, withRequestedQueue("root.batch"))
	fc.runUntilIdle()
	fc.expectRunningPodCounts("typo=1 web=0")
	fc.reloadPolicy(newPartition(newQueue("batch"), newQueue("services")))
	fc.runUntilIdle()
	fc.expectRunningPodCounts("web=1")
}

func TestPodsStayPendingWhileUserGroupsAreUnresolved(t *testing.T) {
	partition := newPartition(newQueue("q", func(q *policy.Queue) { q.SubmitACL = policy.ACL{Groups: []string{"lab"}} }))
	partition.Root.SubmitACL = policy.ACL{}
	fc := newFakeCluster(t, partition)
	fc.addNode("n", 8)
	withUnresolvedGroups := func(p *model.Pod) { p.Submission.GroupLookupError = "The directory does not answer." }
	fc.submitPods("old", "root.q", 1, withUnresolvedGroups, onNode("n"))
	fc.submitPods("new", "root.q", 1, withUnresolvedGroups)
	fc.advanceTime(time.Minute)
	fc.expectPendingReason("new", 1, model.CauseWaitingForGroups, "does not answer")
	for _, p := range fc.listPods() {
		fc.updatePod(p.UID, func(p *model.Pod) { p.Submission.GroupLookupError, p.Submission.User.Groups = "", []string{"lab"} })
	}
	fc.runUntilIdle()
	fc.expectRunningPodCounts("new=1")
	fc.expectChargedAccount("old", "root.q ada")
}

func TestRelabellingMovesApplicationOnlyBeforeStart(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("closed", withMaxCPU(0)), newQueue("small", withMaxCPU(1)), newQueue("open")))
	fc.addNode("n", 8)
	fc.submitPods("job", "root.closed", 2)
	relabel := func(queue string) {
		for _, p := range fc.listPodsByPrefix("job") {
			fc.updatePod(p.UID, withRequestedQueue(queue))
		}
		fc.advanceTime(time.Second)
	}
	relabel("root.absent")
	fc.expectWarning("job", "root.absent does not exist")
	relabel("root.small")
	fc.expectRunningPodCounts("job=1")
	relabel("root.open")
	fc.expectRunningPodCounts("job=1")
	fc.expectWarning("job", `"root.open"`)
}

func TestOtherSchedulerNominationReservesResourcesUntilTimeout(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	fc.submitPods("batch", "root.q", 8)
	fc.runUntilIdle()
	fc.submitPods("critical", "", 1, withCPU(2), withPriority(10), withOtherScheduler(""),
		func(p *model.Pod) { p.NominatedNodeName = "n" })
	fc.finishPods("batch", 3)
	fc.expectRunningPodCounts("batch=2")
	fc.expectPendingReason("batch", 3, model.CauseUnschedulable, "another scheduler")
	fc.submitPods("urgent", "root.q", 1, withPriority(11))
	fc.runUntilIdle()
	fc.finishPods("urgent", 1)
	fc.advanceTime(9 * time.Minute)
	fc.expectRunningPodCounts("batch=2")
	fc.advanceTime(time.Minute)
	fc.expectRunningPodCounts("batch=4")
}

func TestCordonedNodeAcceptsOnlyToleratingPods(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.setNode(&model.Node{Name: "n", Capacity: resource.List{resource.CPU: 4000, resource.Pods: 10}, IsCordoned: true})
	withCordonToleration := func(p *model.Pod) { p.ToleratesCordon = true }
	fc.submitPods("plain", "root.q", 1)
	fc.submitPods("agent", "root.q", 1, withDaemonSetNode("n"), withCordonToleration)
	fc.submitPods("probe", "root.q", 1, withCordonToleration)
	fc.advanceTime(time.Second)
	fc.expectRunningPodCounts("plain=0 agent=1 probe=1")
	fc.expectPendingReason("plain", 1, model.CauseUnschedulable, "1 node(s) were unschedulable")
}

func TestParentQuotaExcessIsEvictedWhenEachChildShareIsBelowOnePod(t *testing.T) {
	fc := newFakeCluster(t, newQuotaPreemptionPartition(time.Second, 4, newQueue("a"), newQueue("b")))
	fc.addNode("n", 10)
	fc.submitPods("job", "root.q.a", 2, withAppID("a"))
	fc.submitPods("job", "root.q.b", 2, withAppID("b"))
	fc.runUntilIdle()
	fc.reloadPolicy(newQuotaPreemptionPartition(time.Second, 3, newQueue("a"), newQueue("b")))
	fc.completePreemption()
	fc.expectRunningPodCounts("job=3")
}

func newTwoVictimCluster(t *testing.T) *fakeCluster {
	fc := newFakeCluster(t, newPartition(newQueue("borrower"), newQueue("guaranteed", withGuaranteedCPU(4))))
	fc.addNode("a", 2)
	fc.addNode("b", 2)
	fc.submitPods("cheap", "root.borrower", 1, withCPU(2), withPriority(-20), onNode("a"))
	fc.submitPods("costly", "root.borrower", 1, withCPU(2), withPriority(-10), onNode("b"))
	return fc
}

func TestPreemptorEvictsAgainAfterLosingNominatedNode(t *testing.T) {
	for name, invalidateNode := range map[string]func(*fakeCluster){
		"the node is removed":    func(fc *fakeCluster) { fc.removeNode("a") },
		"a foreign pod is bound": func(fc *fakeCluster) { fc.submitPods("foreign", "", 1, withOtherScheduler("a")) },
		"the node is cordoned": func(fc *fakeCluster) {
			fc.setNode(&model.Node{Name: "a", Capacity: fc.nodes["a"].Capacity, IsCordoned: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			fc := newTwoVictimCluster(t)
			fc.submitPods("preemptor", "root.guaranteed", 1, withCPU(2))
			fc.advanceTime(31 * time.Second)
			invalidateNode(fc)
			fc.deleteTerminatingPods()
			fc.completePreemption()
			fc.expectAssignedNodes("preemptor", "b")
		})
	}
}

func TestNominationIsCancelledWhenVictimTerminationIsOverdue(t *testing.T) {
	optionsByName := map[string][]podOption{"a pod": {withCPU(2)}, "a gang": {withCPU(2), withGangMembership(newGang(1, 2), "all")}}
	for name, options := range optionsByName {
		t.Run(name, func(t *testing.T) {
			fc := newTwoVictimCluster(t)
			fc.submitPods("preemptor", "root.guaranteed", 1, options...)
			fc.advanceTime(30*time.Second + defaultGracePeriod + 59*time.Second)
			fc.expectRunningPodCounts("cheap=0 costly=1")
			fc.advanceTime(2 * time.Second)
			fc.expectRunningPodCounts("costly=0")
			fc.expectWarning("preemptor", "A pod on node a is still terminating")
			fc.removePod(fc.listPodsByPrefix("costly")[0].UID)
			fc.runUntilIdle()
			fc.expectAssignedNodes("preemptor", "b")
		})
	}
}

func TestPodRequestChangedDuringBindIsCharged(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4, "devices=x")
	fc.submitPods("job", "root.q", 1, withDeviceClaim(1))
	out := fc.engine.Schedule(1)
	fc.updatePod(fc.listPodsByPrefix("job")[0].UID, func(p *model.Pod) { p.Devices = nil })
	fc.applyDecision(out.Decisions[0])
	fc.runUntilIdle()
	if fc.engine.View().Root.AllocatedResources[deviceResource] != 0 {
		t.Errorf("root is charged %v, although the claim is now charged to another pod", fc.engine.View().Root.AllocatedResources)
	}
}

func TestFullNodeRequestsDoNotReserveNodesWithNonTerminatingPods(t *testing.T) {
	optionsByKind := map[string][]podOption{"pods": {withCPU(4)}, "a gang": {withCPU(4), withGangMembership(newGang(2, 4), "all")}}
	for requestKind, fullNodeOptions := range optionsByKind {
		for owner, bindToNode := range map[string]func(string) podOption{"our": onNode, "foreign": withOtherScheduler} {
			setUp := func(t *testing.T, kind podOption) *fakeCluster {
				fc := newFakeCluster(t, newPartition(newQueue("q")))
				for _, node := range []string{"a", "b", "c"} {
					fc.addNode(node, 4)
					fc.submitPods("agent", "root.q", 1, bindToNode(node), kind)
				}
				fc.submitPods("whole", "root.q", 2, fullNodeOptions...)
				fc.advanceTime(time.Minute)
				fc.submitPods("small", "root.q", 9)
				fc.advanceTime(time.Second)
				return fc
			}
			t.Run(requestKind+" beside "+owner+" DaemonSet pods", func(t *testing.T) {
				fc := setUp(t, withNodeLifetime)
				fc.expectRunningPodCounts("small=9")
				fc.expectPendingReason("whole", 2, model.CauseUnschedulable, "can never fit")
			})
			t.Run(requestKind+" beside "+owner+" services", func(t *testing.T) {
				fc := setUp(t, withRecreatingController)
				fc.expectRunningPodCounts("small=3")
				fc.advanceTime(15 * time.Minute)
				fc.expectRunningPodCounts("small=9")
			})
		}
	}
}

func TestReservationEndsWhenDaemonSetPodMakesNodeInfeasible(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a", 4)
	fc.addNode("b", 3)
	fc.submitPods("busy", "root.q", 1, onNode("a"))
	fc.submitPods("whole", "root.q", 1, withCPU(4))
	fc.advanceTime(time.Minute)
	fc.submitPods("agent", "", 1, withOtherScheduler("a"), withNodeLifetime)
	fc.submitPods("small", "root.q", 5)
	fc.runUntilIdle()
	fc.expectRunningPodCounts("small=5")
}

func TestNamespaceGuaranteeKeepsTemplateMaximum(t *testing.T) {
	partition := newPartition(newQueue("teams", withChildren(), func(q *policy.Queue) {
		q.Template = &policy.QueueTemplate{MaxResources: newCPUList(2), Properties: policy.DefaultProperties()}
	}))
	partition.Rules[0].CreatesQueue = true
	fc := newFakeCluster(t, partition)
	fc.addNode("n", 16)
	fc.submitPods("a", "root.teams.a", 4, func(p *model.Pod) { p.Submission.NamespaceQuota.GuaranteedResources = newCPUList(1) })
	fc.runUntilIdle()
	fc.expectRunningPodCounts("a=2")
}

func TestNewPodsWithGeneratedIDDoNotInheritApplicationAge(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("n", 4)
	fc.submitPods("long", "root.q", 1, withGeneratedAppID)
	fc.advanceTime(time.Minute)
	fc.submitPods("wide", "root.q", 4, withGangMembership(newWaitStyleGang(4, 1), "all"))
	fc.advanceTime(time.Minute)
	fc.submitPods("later", "root.q", 2, withGeneratedAppID)
	fc.advanceTime(time.Second)
	fc.finishPods("long", 1)
	fc.expectRunningPodCounts("wide=4 later=0")
}
