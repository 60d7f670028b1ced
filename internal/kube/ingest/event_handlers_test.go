package ingest_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/eventloop"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/usergroups"
)

// fixture connects EventHandlers to an engine that binds nothing, in virtual time. The informers
// watch cachedClient and fetches read liveClient, so that a test can simulate a stale cache.
type fixture struct {
	t                        *testing.T
	cachedClient, liveClient *fake.Clientset
	loop                     *eventloop.Loop
	resolvedUsers            sync.Map // users for which Lookup has completed
	isResolverDown           atomic.Bool

	mu     sync.Mutex
	events []model.RecordEvent
}

// groupLookupDelay is the duration of a group lookup for any user except "nobody".
const groupLookupDelay = 5 * time.Second

func (f *fixture) LookupCached(user string) (usergroups.LookupResult, bool) {
	_, found := f.resolvedUsers.Load(user)
	if f.isResolverDown.Load() {
		return usergroups.LookupResult{Err: errors.New("down"), IsTemporary: true}, found
	}
	if user == "unknown" {
		return usergroups.LookupResult{Err: errors.New("no such user")}, found
	}
	return usergroups.LookupResult{Groups: []string{"staff"}}, found || user == "nobody"
}

func (f *fixture) Lookup(_ context.Context, user string) usergroups.LookupResult {
	time.Sleep(groupLookupDelay)
	f.resolvedUsers.Store(user, true)
	result, _ := f.LookupCached(user)
	return result
}

func (*fixture) SetNode(*corev1.Node)              {}
func (*fixture) RemoveNode(string)                 {}
func (*fixture) SetPod(*corev1.Pod) bool           { return false }
func (*fixture) RemovePod(model.UID)               {}
func (*fixture) AvailableBinds() int               { return 0 }
func (*fixture) BindSlotFreed() <-chan struct{}    { return nil }
func (*fixture) Dispatch([]model.Decision)         {}
func (*fixture) RecordChanges([]model.Change)      {}
func (*fixture) ObserveStepDuration(time.Duration) {}

func runWithFixture(t *testing.T, existing []runtime.Object, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		node := parseYAML[corev1.Node]("{metadata: {name: one}, status: {allocatable: {cpu: 8, pods: 110}}}")
		f := &fixture{t: t, cachedClient: fake.NewSimpleClientset(append(existing, node)...), liveClient: fake.NewSimpleClientset()}
		informers := informers.NewSharedInformerFactory(f.cachedClient, 0)
		updates, settings := eventloop.NewUpdateQueue(), config.Load(nil, nil)
		handlers := ingest.NewEventHandlers(ingest.Options{
			Client: f.liveClient, Informers: informers, APIFeatures: constraints.APIFeatures{HasDRA: true},
			GroupResolver: f, Constraints: f, Updates: updates, Log: slog.New(slog.DiscardHandler),
			RecordEvent: func(event model.RecordEvent) {
				f.mu.Lock()
				defer f.mu.Unlock()
				f.events = append(f.events, event)
			},
		})
		informers.StartWithContext(t.Context())
		t.Cleanup(informers.Shutdown)
		f.requireNoError(handlers.Start(t.Context()))
		f.loop = eventloop.New(engine.New(time.Now(), settings.Queues.Partition, model.Options{}, model.NoopConstraints{}), updates, f, f)
		go f.loop.Run(t.Context())
		synctest.Wait()
		test(f)
	})
}

func (f *fixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) addObject(object runtime.Object) {
	f.t.Helper()
	f.requireNoError(f.cachedClient.Tracker().Add(object))
	synctest.Wait()
}

func (f *fixture) updatePod(pod *corev1.Pod) {
	f.t.Helper()
	_, err := f.cachedClient.CoreV1().Pods("ns").Update(f.t.Context(), pod, metav1.UpdateOptions{})
	f.requireNoError(err)
}

func (f *fixture) readView() *model.View {
	f.t.Helper()
	synctest.Wait()
	view, err := f.loop.View(f.t.Context())
	f.requireNoError(err)
	return view
}

// findPod returns the engine's view of the named pod, or nil if no application contains it.
func (f *fixture) findPod(name string) *model.PodView {
	for _, app := range f.readView().Apps {
		for _, pod := range app.Pods {
			if pod.Name == name {
				return pod
			}
		}
	}
	return nil
}

func TestStartWaitsForGroupLookupsAndEnqueuesOldestPodFirst(t *testing.T) {
	runWithFixture(t, []runtime.Object{
		newPod("a-young", `metadata: {creationTimestamp: "1999-01-02T00:00:00Z", labels: {applicationId: a}}`),
		newPod("b-old",
			`{metadata: {creationTimestamp: "1999-01-01T00:00:00Z", labels: {applicationId: a, Y/username: mira}}, spec: {nodeName: one}}`),
	}, func(f *fixture) {
		app := f.readView().Apps[0]
		expectEqual(t, "pods", len(app.Pods), 2)
		expectEqual(t, "originator", app.Originator.Name, "b-old")
		expectEqual(t, "groups", app.User.Groups, []string{"staff"})
	})
}

func TestSlowGroupLookupDefersOneApplicationAndPreservesOrder(t *testing.T) {
	runWithFixture(t, nil, func(f *fixture) {
		f.addObject(newPod("driver", "metadata: {labels: {applicationId: a, Y/username: mira}}"))
		f.addObject(newPod("executor", "metadata: {labels: {applicationId: a}}"))
		f.addObject(newPod("other", "metadata: {labels: {applicationId: b}}"))
		f.addObject(newPod("unknown-user", "metadata: {labels: {applicationId: c, Y/username: unknown}}"))
		if f.findPod("driver") != nil || f.findPod("executor") != nil || f.findPod("other") == nil {
			t.Error("only the application whose groups are unknown should be deferred")
		}
		time.Sleep(groupLookupDelay)
		if !f.findPod("driver").IsOriginator || f.findPod("executor") == nil {
			t.Error("the pods did not arrive in their order")
		}
		expectEqual(t, "rejection", f.readView().TerminatedApps[0].RejectionMessage, "no such user")
	})
}

func TestDeferredBoundPodConsumesNodeResources(t *testing.T) {
	runWithFixture(t, nil, func(f *fixture) {
		f.addObject(newPod("p",
			"{metadata: {labels: {Y/username: mira}}, spec: {nodeName: one, containers: [{resources: {requests: {cpu: 1}}}]}}"))
		readUsage := func() [2]int64 {
			node := f.readView().Nodes[0]
			return [2]int64{node.OtherSchedulerUsage[resource.CPU], node.AllocatedResources[resource.CPU]}
		}
		expectEqual(t, "while deferred", readUsage(), [2]int64{1000, 0})
		time.Sleep(groupLookupDelay)
		expectEqual(t, "afterwards", readUsage(), [2]int64{0, 1000})
	})
}

func TestNamespaceQuotaAppliesWhenNamespaceIsNotYetCached(t *testing.T) {
	runWithFixture(t, nil, func(f *fixture) {
		f.requireNoError(f.liveClient.Tracker().Add(parseYAML[corev1.Namespace](
			`metadata: {name: ns, annotations: {Y/namespace.max.cpu: "2"}}`)))
		f.addObject(newPod("p", ""))
		expectEqual(t, "max", f.findPod("p").Submission.NamespaceQuota.MaxResources, resource.List{resource.CPU: 2000})
	})
}

func TestUpdateWithDifferentUIDReplacesPod(t *testing.T) {
	runWithFixture(t, []runtime.Object{newPod("p", "spec: {nodeName: one}")}, func(f *fixture) {
		replacement := newPod("p", "")
		replacement.UID = "again"
		f.updatePod(replacement)
		expectEqual(t, "uid", f.findPod("p").UID, "again")
		expectEqual(t, "pods on the node", len(f.readView().Nodes[0].Pods), 0)
	})
}

func TestClaimAndBudgetChangesRefreshPods(t *testing.T) {
	runWithFixture(t, []runtime.Object{newPod("p", "spec: {volumes: [{persistentVolumeClaim: {claimName: data}}]}")}, func(f *fixture) {
		expectEqual(t, "unready", f.findPod("p").UnreadyReason != "", true)
		f.addObject(parseYAML[corev1.PersistentVolumeClaim]("metadata: {namespace: ns, name: data}"))
		f.addObject(parseYAML[policyv1.PodDisruptionBudget]("{metadata: {namespace: ns, name: all}, spec: {selector: {}}}"))
		expectEqual(t, "unready", f.findPod("p").UnreadyReason, "")
		expectEqual(t, "budgets", f.findPod("p").DisruptionBudgets, []string{"ns/all"})
	})
}

func TestSharedResourceClaimIsChargedOnce(t *testing.T) {
	const claims = "resourceClaims: [{name: a, resourceClaimName: shared}]"
	runWithFixture(t, []runtime.Object{
		parseYAML[resourcev1.ResourceClaim](
			"{metadata: {namespace: ns, name: shared}, spec: {devices: {requests: [{exactly: {deviceClassName: gpu, count: 2}}]}}}"),
		newPod("first", "spec: {nodeName: one, "+claims+"}"),
	}, func(f *fixture) {
		readCharges := func() [2]int64 {
			const gpus = "gpu.deviceclass.resource.k8s.io/devices"
			return [2]int64{f.readView().Root.AllocatedResources[gpus], f.readView().Root.PendingResources[gpus]}
		}
		deletePod := func(name string) {
			f.requireNoError(f.cachedClient.CoreV1().Pods("ns").Delete(t.Context(), name, metav1.DeleteOptions{}))
		}
		f.addObject(newPod("second", "spec: {nodeName: one, "+claims+"}"))
		f.addObject(newPod("pending", "spec: {"+claims+"}"))
		expectEqual(t, "two bound", readCharges(), [2]int64{2, 0})
		deletePod("first")
		expectEqual(t, "one bound", readCharges(), [2]int64{2, 0})
		deletePod("second")
		expectEqual(t, "none bound", readCharges(), [2]int64{0, 2})
	})
}

func TestPodEventsAreNotRepeated(t *testing.T) {
	const metadata = "metadata: {labels: {Y/queue: a, queue: b}}\n"
	runWithFixture(t, nil, func(f *fixture) {
		f.addObject(newPod("p", metadata+"spec: {schedulingGates: [{name: x}, {name: z}]}"))
		f.updatePod(newPod("p", metadata+"spec: {schedulingGates: [{name: z}]}"))
		expectEqual(t, "a gated pod is in the engine", f.findPod("p") != nil, false)
		f.updatePod(newPod("p", metadata))
		f.updatePod(newPod("p", metadata+"status: {phase: Pending}"))
		expectEqual(t, "an ungated pod is in the engine", f.findPod("p") != nil, true)
		if len(f.events) != 2 || f.events[0].IsWarning || !f.events[1].IsWarning {
			t.Errorf("expected one Event for the gates and one warning for the conflict, got %+v", f.events)
		}
	})
}

func (f *fixture) readSubmission(name string) model.Submission {
	f.t.Helper()
	pod := f.findPod(name)
	if pod == nil {
		f.t.Fatalf("pod %s is in no application", name)
	}
	return pod.Submission
}

func TestPodIsNotRejectedDuringGroupResolverOutage(t *testing.T) {
	runWithFixture(t, nil, func(f *fixture) {
		f.isResolverDown.Store(true)
		f.addObject(newPod("p", "metadata: {labels: {Y/username: mira}}"))
		time.Sleep(time.Hour)
		expectEqual(t, "rejections", len(f.readView().TerminatedApps), 0)
		f.isResolverDown.Store(false)
		time.Sleep(2 * groupLookupDelay)
		expectEqual(t, "groups", f.readSubmission("p").User.Groups, []string{"staff"})
		expectEqual(t, "unresolved", f.readSubmission("p").GroupLookupError, "")
	})
}

func TestRelabellingChangesApplicationOfUnboundPodOnly(t *testing.T) {
	pod := func(name, id, node string) *corev1.Pod {
		return newPod(name, "{metadata: {labels: {applicationId: "+id+"}}, spec: {nodeName: '"+node+"'}}")
	}
	runWithFixture(t, []runtime.Object{pod("pending", "a", ""), pod("bound", "b", "one")}, func(f *fixture) {
		f.updatePod(pod("pending", "c", ""))
		f.updatePod(pod("bound", "d", "one"))
		expectEqual(t, "pending", f.readSubmission("pending").App, "c")
		expectEqual(t, "bound", f.readSubmission("bound").App, "b")
	})
}

func TestPlaceholderInheritsOwnerApplicationAndUser(t *testing.T) {
	const taskGroups = `Y/task-group-name: w, Y/task-groups: '[{"name":"w","minMember":2,"minResource":{}}]'`
	runWithFixture(t, []runtime.Object{
		newPod("driver", `{spec: {nodeName: one}, metadata: {creationTimestamp: "2000-01-01T00:00:00Z", labels: {Y/app-id: yunikorn-ns-autogen},
			ownerReferences: [{kind: Job, name: train, uid: u, controller: true}], annotations: {Y/user.info: '{"user":"mira","groups":["a"]}', `+taskGroups+`}}}`),
		newPod("placeholder", `{spec: {nodeName: one}, metadata: {creationTimestamp: "2000-01-01T00:00:00Z", labels: {Y/app-id: yunikorn-ns-autogen},
			ownerReferences: [{kind: Pod, name: driver, uid: uid-driver}], annotations: {Y/placeholder: 'true', Y/user.info: '{"user":"scheduler","groups":["b"]}', `+taskGroups+`}}}`),
	}, func(f *fixture) {
		expectEqual(t, "application", f.readSubmission("placeholder").App, f.readSubmission("driver").App)
		expectEqual(t, "user", f.readSubmission("placeholder").User.Name, "mira")
	})
}

func TestInvalidNamespaceQuotaWarningIsRateLimited(t *testing.T) {
	namespace := parseYAML[corev1.Namespace](`metadata: {name: ns, annotations: {Y/namespace.quota: '{"cpu": 2, "memory": "16GB"}'}}`)
	runWithFixture(t, []runtime.Object{namespace}, func(f *fixture) {
		f.addObject(newPod("a", "metadata: {labels: {applicationId: a}}"))
		f.addObject(newPod("b", "metadata: {labels: {applicationId: b}}"))
		time.Sleep(time.Hour)
		f.addObject(newPod("c", ""))
		if len(f.events) != 2 || !strings.Contains(f.events[0].Message, `memory: "16GB"`) {
			t.Errorf("expected two warnings that name the amount, got %+v", f.events)
		}
	})
}

func TestParentQueueChangeRefreshesPendingControlledPod(t *testing.T) {
	runWithFixture(t, []runtime.Object{
		parseYAML[corev1.Namespace]("metadata: {name: ns}"),
		newPod("p", "{metadata: {ownerReferences: [{kind: ReplicaSet, controller: true}]}, spec: {restartPolicy: Always}}"),
	}, func(f *fixture) {
		_, err := f.cachedClient.CoreV1().Namespaces().Update(t.Context(),
			parseYAML[corev1.Namespace]("metadata: {name: ns, annotations: {Y/parentqueue: teams}}"), metav1.UpdateOptions{})
		f.requireNoError(err)
		expectEqual(t, "parent", f.readSubmission("p").NamespaceParent, "teams")
	})
}
