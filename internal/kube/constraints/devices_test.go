package constraints

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

const (
	oneGPUClaimSpec = "spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: 1}}]}}"
	// expensiveClaimSpec makes the allocator try every combination of 8 GPUs before it finds that
	// no NIC exists.
	expensiveClaimSpec = `spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: 8}},
  {name: %s, exactly: {deviceClassName: nic, allocationMode: ExactCount, count: 1}}]}}`
)

func parseClaim(name string, documents ...string) *resourcev1.ResourceClaim {
	metadata := fmt.Sprintf("metadata: {namespace: red, name: %s, uid: %[1]s, resourceVersion: '1'}", name)
	return parseYAML[resourcev1.ResourceClaim](append([]string{metadata}, documents...)...)
}

// deviceFixture is a Checker on a fake API server with the DeviceClasses gpu and nic.
type deviceFixture struct {
	*Checker
	t            *testing.T
	client       *fake.Clientset
	changeSignal chan struct{}
	nodeNames    []string
}

// newDeviceFixture creates nodeCount nodes with gpuCount GPUs each, and one pod for each claim.
func newDeviceFixture(t *testing.T, nodeCount, gpuCount int, claims ...*resourcev1.ResourceClaim) *deviceFixture {
	f := &deviceFixture{t: t, client: fake.NewSimpleClientset(), changeSignal: make(chan struct{}, 1)}
	factory := informers.NewSharedInformerFactory(f.client, 0)
	notify := func() {
		select {
		case f.changeSignal <- struct{}{}:
		default:
		}
	}
	options := Options{Client: f.client, Informers: factory, APIFeatures: APIFeatures{HasDRA: true}, OnChange: notify}
	f.Checker = must(New(newSilentContext(t), options))
	for _, className := range []string{"gpu", "nic"} {
		text := fmt.Sprintf(`{metadata: {name: %s}, spec: {selectors: [{cel: {expression: 'device.driver == "%[1]s"'}}]}}`, className)
		must(f.client.ResourceV1().DeviceClasses().Create(f.ctx, parseYAML[resourcev1.DeviceClass](text), metav1.CreateOptions{}))
	}
	for i := range nodeCount {
		node := newBenchNode(i)
		f.SetNode(node)
		f.nodeNames = append(f.nodeNames, node.Name)
		f.setSlice(node.Name, fmt.Sprintf("driver: gpu, nodeName: %s, pool: {name: %[1]s, resourceSliceCount: 1}", node.Name), gpuCount, "")
	}
	for _, claim := range claims {
		f.addPod(claim)
	}
	factory.StartWithContext(f.ctx)
	if err := f.WaitForSync(f.ctx); err != nil {
		t.Fatal(err)
	}
	return f
}

// setSlice creates or replaces a ResourceSlice with count devices, each of which has the YAML in
// fields.
func (f *deviceFixture) setSlice(name, spec string, count int, fields string) {
	var devices []string
	for i := range count {
		devices = append(devices, fmt.Sprintf("{name: %s-%d, %s}", name, i, fields))
	}
	slice := parseYAML[resourcev1.ResourceSlice](fmt.Sprintf(
		"{metadata: {name: %s}, spec: {%s, devices: [%s]}}", name, spec, strings.Join(devices, ", "),
	))
	if _, err := f.client.ResourceV1().ResourceSlices().Update(f.ctx, slice, metav1.UpdateOptions{}); err != nil {
		must(f.client.ResourceV1().ResourceSlices().Create(f.ctx, slice, metav1.CreateOptions{}))
	}
}

func (f *deviceFixture) addPod(claim *resourcev1.ResourceClaim) *corev1.Pod {
	must(f.client.ResourceV1().ResourceClaims("red").Create(f.ctx, claim, metav1.CreateOptions{}))
	pod := parsePod(claim.Name, "spec: {resourceClaims: [{name: c, resourceClaimName: "+claim.Name+"}]}")
	f.SetPod(pod)
	return pod
}

// checkAllNodes returns the failure reason for each node, or "" for a feasible node.
func (f *deviceFixture) checkAllNodes(uid model.UID) (reasons []string) {
	cycle, failure := f.PreFilter(uid)
	if failure != nil {
		f.t.Fatalf("%s: %s", uid, failure.Reason)
	}
	for _, name := range f.nodeNames {
		reason := ""
		if failure := cycle.FilterNode(name); failure != nil {
			reason = failure.Reason
		}
		reasons = append(reasons, reason)
	}
	return reasons
}

// waitForSearchResults filters the pod again after each OnChange call, until no node has a pending
// background search.
func (f *deviceFixture) waitForSearchResults(uid model.UID) []string {
	for {
		if reasons := f.checkAllNodes(uid); !slices.Contains(reasons, failureAllocationPending.Reason) {
			return reasons
		}
		select {
		case <-f.changeSignal:
		case <-time.After(time.Minute):
			f.t.Fatalf("%s: timed out waiting for OnChange", uid)
		}
	}
}

// newReferencePlugin returns a DynamicResources plugin that reads the devices of the whole
// cluster.
func (f *deviceFixture) newReferencePlugin() filterPlugin {
	handle := must(frameworkruntime.NewFramework(f.ctx, nil, nil, frameworkruntime.WithSharedDRAManager(f.watcher.draManager)))
	plugin := must(dynamicresources.New(
		f.ctx, &config.DynamicResourcesArgs{}, unindexedHandle{handle}, APIFeatures{}.buildPluginFeatures(),
	))
	return plugin.(filterPlugin)
}

func (g objectGenerator) generateDeviceRequest(name string) string {
	generateFields := func() string {
		return "deviceClassName: " + g.pickRandomValue("gpu", "gpu", "nic") + ", " + g.pickRandomValue(
			"allocationMode: ExactCount, count: 1", "allocationMode: ExactCount, count: 1", "allocationMode: ExactCount, count: 2",
			"allocationMode: ExactCount, count: 1, capacity: {requests: {memory: 2}}", "allocationMode: All")
	}
	if g.isOneIn(5) {
		return fmt.Sprintf("{name: %s, firstAvailable: [{name: a, %s}, {name: b, %s}]}", name, generateFields(), generateFields())
	}
	return fmt.Sprintf("{name: %s, exactly: {%s, adminAccess: %v}}", name, generateFields(), g.isOneIn(10))
}

func (f *deviceFixture) setRandomSlice(g objectGenerator) {
	node := g.pickRandomValue(f.nodeNames...)
	fields := g.pickRandomValue("", "", "allowMultipleAllocations: true, capacity: {memory: {value: 4}}", "capacity: {memory: {value: 2}}")
	switch g.IntN(5) {
	case 0:
		f.setSlice("fabric", "driver: nic, pool: {name: fabric, resourceSliceCount: 1}, "+g.pickRandomValue("allNodes: true",
			"nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: "+zoneLabel+", operator: In, values: [z0]}]}]}"),
			g.IntN(4), fields)
	case 1: // a multi-node pool, which is often incomplete or has mixed generations
		f.setSlice(
			"wide-"+g.pickRandomValue("a", "b"),
			fmt.Sprintf(
				"driver: nic, nodeName: %s, pool: {name: wide, generation: %d, resourceSliceCount: 2}", node,
				g.pickRandomValue(1, 1, 1, 2),
			),
			2, fields,
		)
	case 2: // devices on two nodes that consume a shared counter
		const pool = "driver: gpu, pool: {name: parts, resourceSliceCount: 3}, "
		f.setSlice("counters", pool+"allNodes: true, sharedCounters: [{name: s, counters: {c: {value: 2}}}]", 0, "")
		for _, name := range f.nodeNames[:2] {
			f.setSlice("parts-"+name, pool+"nodeName: "+name, 2, "consumesCounters: [{counterSet: s, counters: {c: {value: 1}}}]")
		}
	default:
		f.setSlice(node, fmt.Sprintf("driver: gpu, nodeName: %s, pool: {name: %[1]s, resourceSliceCount: 1}", node), g.IntN(4), fields)
	}
}

func TestPerNodeAllocationMatchesClusterWideAllocation(t *testing.T) {
	passCount, failureCount := 0, 0
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			g, f := objectGenerator{rand.New(rand.NewPCG(seed, 0))}, newDeviceFixture(t, 4, 2)
			if seed%2 == 1 {
				f.searchBudget.perSearchTimeout = 0 // forces every search into the background
			}
			referencePlugin, claims := f.newReferencePlugin(), f.client.ResourceV1().ResourceClaims("red")
			var specs, placed []string
			for range 3 {
				requests := g.generateDeviceRequest("a") + g.pickRandomValue("", "", ", "+g.generateDeviceRequest("b"))
				specs = append(specs, "spec: {devices: {requests: ["+requests+"]}}")
			}
			for i := range 40 {
				if g.isOneIn(3) {
					f.setRandomSlice(g)
				}
				if len(placed) > 0 && g.isOneIn(3) {
					f.RemovePod(model.UID(placed[0]))
					if err := claims.Delete(f.ctx, placed[0], metav1.DeleteOptions{}); err != nil {
						t.Fatal(err)
					}
					placed = placed[1:]
				}
				claim := parseClaim(fmt.Sprint("p", i), g.pickRandomValue(specs...))
				pod, uid := f.addPod(claim), model.UID(claim.Name)
				synctest.Wait()

				reasons, state := f.waitForSearchResults(uid), framework.NewCycleState()
				referencePlugin.PreFilter(f.ctx, state, pod, nil)
				for j, name := range f.nodeNames {
					expected := referencePlugin.Filter(f.ctx, state, pod, f.nodes[name].infoWithoutPods)
					if expected.IsSuccess() != (reasons[j] == "") {
						t.Fatalf(
							"seed %d: %s on %s: got %q, but the reference plugin returned %v", seed,
							claim.Spec.String(), name, reasons[j], expected,
						)
					}
				}
				first := slices.Index(reasons, "")
				if first < 0 {
					failureCount++
					continue
				}
				passCount++
				if cycle, _ := f.PreFilter(uid); cycle.ReserveClaims(f.nodeNames[first]) != nil {
					t.Fatalf("seed %d: ReserveClaims failed on a feasible node", seed)
				}
				f.AssignPod(uid, f.nodeNames[first])
				placed = append(placed, claim.Name)
				if g.isOneIn(2) { // persist the pending allocation
					claim.ResourceVersion = "2"
					claim.Status.Allocation = f.watcher.draManager.ResourceClaims().GetPendingAllocation(claim.UID)
					must(claims.UpdateStatus(f.ctx, claim, metav1.UpdateOptions{}))
					synctest.Wait()
					f.UnassignPod(uid)
				}
			}
		})
	}
	if passCount < 100 || failureCount < 100 {
		t.Errorf("got %d feasible and %d infeasible pods, expected at least 100 of each", passCount, failureCount)
	}
}

func TestExpensiveClaimIsSearchedAsynchronouslyOnceWithinBudget(t *testing.T) {
	claims := []*resourcev1.ResourceClaim{
		parseClaim("ordinary", oneGPUClaimSpec), parseClaim("same-spec", fmt.Sprintf(expensiveClaimSpec, "n0")),
	}
	for i := range 10 {
		claims = append(claims, parseClaim(fmt.Sprint("expensive", i), fmt.Sprintf(expensiveClaimSpec, fmt.Sprint("n", i))))
	}
	f := newDeviceFixture(t, 3, 56, claims...)
	f.asyncAllocator.slowSearchBudget = 5 * quickSearchTimeout
	for _, claim := range claims[2:] {
		if reasons := f.checkAllNodes(model.UID(claim.Name)); reasons[0] != failureAllocationPending.Reason {
			t.Fatalf("%s: got %q", claim.Name, reasons)
		}
	}
	if reasons := f.waitForSearchResults("ordinary"); slices.Max(reasons) != "" {
		t.Errorf("a single-GPU claim got %q", reasons)
	}
	expected := f.waitForSearchResults("expensive0")
	if !strings.Contains(expected[0], "within the limit of 100ms") || slices.Min(expected) != slices.Max(expected) {
		t.Errorf("got %q", expected)
	}
	for _, uid := range []model.UID{"expensive0", "same-spec"} {
		if reasons := f.checkAllNodes(uid); !slices.Equal(reasons, expected) || f.currentCycle.deviceSearch.elapsedTime > 0 {
			t.Errorf("%s searched again, and got %q", uid, reasons)
		}
	}

	f.setSlice("nics", "driver: nic, nodeName: n1, pool: {name: nics, resourceSliceCount: 1}", 1, "")
	for f.waitForSearchResults("expensive0")[1] != "" {
		<-f.changeSignal
	}
}

func TestNodeWithInsufficientFreeDevicesIsNotSearched(t *testing.T) {
	f := newDeviceFixture(t, 1, 8, parseClaim("p", fmt.Sprintf(expensiveClaimSpec, "n")))
	if reasons := f.checkAllNodes("p"); reasons[0] != failureInsufficientDevices.Reason || f.currentCycle.deviceSearch.elapsedTime > 0 {
		t.Errorf("got %q after a search of %s", reasons, f.currentCycle.deviceSearch.elapsedTime)
	}
}

// failingClassLister makes the allocator fail until isRecovered is set.
type failingClassLister struct {
	fwk.SharedDRAManager
	fwk.DeviceClassLister
	isRecovered atomic.Bool
}

func (b *failingClassLister) DeviceClasses() fwk.DeviceClassLister { return b }

func (b *failingClassLister) Get(name string) (*resourcev1.DeviceClass, error) {
	if !b.isRecovered.Load() {
		return nil, errors.New("injected error")
	}
	return b.DeviceClassLister.Get(name)
}

func TestAllocatorErrorIsReportedAndRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDeviceFixture(t, 1, 1, parseClaim("p", oneGPUClaimSpec))
		classes := &failingClassLister{SharedDRAManager: f.watcher.draManager, DeviceClassLister: f.watcher.draManager.DeviceClasses()}
		f.plugins.deviceAllocator.view.SharedDRAManager, f.searchBudget.perSearchTimeout = classes, 0
		if reasons := f.waitForSearchResults("p"); !strings.Contains(reasons[0], "injected error") {
			t.Fatalf("got %q", reasons)
		}
		time.Sleep(errorBackoff)
		f.checkAllNodes("p")
		synctest.Wait()
		if len(f.changeSignal) > 0 {
			t.Error("a repeated error requeues the pod again")
		}
		classes.isRecovered.Store(true)
		time.Sleep(errorBackoff)
		f.checkAllNodes("p")
		<-f.changeSignal
		if reasons := f.checkAllNodes("p"); reasons[0] != "" {
			t.Errorf("got %q", reasons)
		}
	})
}

func TestOnlyFailedAttemptDeallocatesDevices(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newDeviceFixture(t, 2, 1, parseClaim("p", oneGPUClaimSpec,
			`status: {allocation: {devices: {results: [{driver: gpu, pool: n0, device: n0-0}]},
  nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [n0]}]}]}}}`))
		isAllocated := func() bool {
			time.Sleep(2 * deallocationDelay)
			return must(f.client.ResourceV1().ResourceClaims("red").Get(f.ctx, "p", metav1.GetOptions{})).Status.Allocation != nil
		}
		if reasons := f.checkAllNodes("p"); !slices.Equal(reasons, []string{"", reasonClaimUnavailable}) || !isAllocated() {
			t.Fatalf("FilterNode returned %q or deallocated the devices", reasons)
		}
		f.ReportUnschedulable("p")
		if isAllocated() {
			t.Error("the devices are still allocated after ReportUnschedulable")
		}
	})
}
