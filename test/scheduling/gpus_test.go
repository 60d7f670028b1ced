package scheduling

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/clustertest"
)

// addDevice creates a ResourceSlice with one device on node. fields contains additional YAML
// entries for the device.
func (f *fixture) addDevice(node, fields string) {
	f.applyManifest(`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: %s},
  spec: {driver: $NS, nodeName: %[1]s, pool: {name: %[1]s, generation: 1, resourceSliceCount: 1}, devices: [{name: gpu-0, %s}]}}`, node, fields)
}

func (f *fixture) addResourceClaim(name, request string) {
	f.applyManifest(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s}, spec: {devices: {requests: [{name: r, %s}]}}}`, name, request)
}

func (f *fixture) fetchClaim(name string) *resourcev1.ResourceClaim {
	return must(f.client.ResourceV1().ResourceClaims(f.namespace).Get(f.Context(), name, metav1.GetOptions{}))
}

// addExtendedResourceClass makes the DeviceClass "gpu" provide the extended resource
// example.com/gpu.
func (f *fixture) addExtendedResourceClass() {
	f.applyManifest(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu},
  spec: {extendedResourceName: example.com/gpu, selectors: [{cel: {expression: 'device.driver == "$NS"'}}]}}`)
}

func withExtendedResource(resource string) string {
	return fmt.Sprintf("spec: {containers: [{name: main, image: none, resources: {limits: {%s: 1}}}]}", resource)
}

// deallocateClaim clears the status of the claim name, as the ResourceClaim controller does after
// the claim's pod is deleted.
func (f *fixture) deallocateClaim(name string) {
	claim := f.fetchClaim(name)
	claim.Status = resourcev1.ResourceClaimStatus{}
	must(f.client.ResourceV1().ResourceClaims(f.namespace).UpdateStatus(f.Context(), claim, metav1.UpdateOptions{}))
}

// setDeviceCondition waits until the claim name is allocated and sets the condition kind on its
// device, as a driver does when the device is ready or has failed.
func (f *fixture) setDeviceCondition(name, kind string) {
	var claim *resourcev1.ResourceClaim
	f.waitUntil("claim "+name+" is allocated", func() bool { claim = f.fetchClaim(name); return claim.Status.Allocation != nil })
	result := claim.Status.Allocation.Devices.Results[0]
	claim.Status.Devices = []resourcev1.AllocatedDeviceStatus{{
		Driver: result.Driver, Pool: result.Pool, Device: result.Device,
		Conditions: []metav1.Condition{{Type: kind, Status: metav1.ConditionTrue, Reason: kind, LastTransitionTime: metav1.Now()}},
	}}
	must(f.client.ResourceV1().ResourceClaims(f.namespace).UpdateStatus(f.Context(), claim, metav1.UpdateOptions{}))
}

func TestDeviceClassProvidesExtendedResource(t *testing.T) {
	for _, resource := range []string{"example.com/gpu", "deviceclass.resource.kubernetes.io/gpu"} {
		t.Run(strings.Split(resource, ".")[0], func(t *testing.T) {
			f := newDeviceFixture(t, unlimitedQueues)
			f.addExtendedResourceClass()
			f.addDevices("west", 2)
			f.startScheduler()
			for _, name := range []string{"one", "two"} {
				f.createPod(name, "", "1", withExtendedResource(resource))
				f.expectClaimAllocation(f.waitForPod(name, isBound).Status.ExtendedResourceClaimStatus.ResourceClaimName, "west", name)
			}
			f.createPod("three", "", "1", withExtendedResource(resource))
			f.waitForPod("three", newPendingReasonPredicate(corev1.PodReasonUnschedulable, resource))
		})
	}
}

func TestExtendedResourceClaimOfFailedAttemptIsDeleted(t *testing.T) {
	f := newDeviceFixture(t, unlimitedQueues)
	f.addExtendedResourceClass()
	f.addDevices("west", 1)
	uid := f.createPod("user", "", "1", withExtendedResource("example.com/gpu")).UID
	// Simulate a claim that a previous scheduler created before it stopped.
	f.applyManifest(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu}}]}},
  metadata: {name: left, annotations: {%s: "true"}, ownerReferences: [{apiVersion: v1, kind: Pod, name: user, uid: %s, controller: true}]}}`,
		resourcev1.ExtendedResourceClaimAnnotation, uid)
	f.interceptWrites("/binding", func(n int64, send func() (*http.Response, error)) (*http.Response, error) {
		if n == 1 {
			return newErrorResponse(http.StatusForbidden)
		}
		return send()
	})
	f.startScheduler()
	f.waitForEvent("user", "Warning PodBindFailure", "west")
	f.expectClaimAllocation(f.waitForPod("user", isBound).Status.ExtendedResourceClaimStatus.ResourceClaimName, "west", "user")
	if claims := must(f.client.ResourceV1().ResourceClaims(f.namespace).List(t.Context(), metav1.ListOptions{})).Items; len(claims) != 1 {
		t.Errorf("there are %d claims, expected 1", len(claims))
	}
}

func TestDevicePluginProvidesResourceListedByNode(t *testing.T) {
	f := newDeviceFixture(t, unlimitedQueues)
	f.addExtendedResourceClass()
	f.startScheduler()
	f.createPod("user", "", "1", withExtendedResource("example.com/gpu"))
	f.waitForPendingMessage("user", "example.com/gpu")
	must(f.client.CoreV1().Nodes().PatchStatus(t.Context(), "east", []byte(`{"status": {"allocatable": {"example.com/gpu": "1"}}}`)))
	if pod := f.waitForPod("user", isBound); pod.Spec.NodeName != "east" || pod.Status.ExtendedResourceClaimStatus != nil {
		t.Errorf("the pod is on %s with %v, expected it on east without a claim", pod.Spec.NodeName, pod.Status.ExtendedResourceClaimStatus)
	}
}

func TestClaimCannotBypassExtendedResourceLimit(t *testing.T) {
	f := newDeviceFixture(t, "{name: a, resources: {max: {example.com/gpu: 1}}}", "one")
	f.addExtendedResourceClass()
	f.addDevices("west", 2)
	f.startScheduler()
	f.createPod("first", "", "1", withExtendedResource("example.com/gpu"))
	f.waitForPod("first", isBound)
	f.createPod("second", "", "1", withResourceClaims("one"))
	f.waitForPod("second", newPendingReasonPredicate("QueueLimit", "example.com/gpu"))
}

func TestFirstAvailableRequestTakesPrecedenceOverPacking(t *testing.T) {
	f := newDeviceFixture(t, unlimitedQueues)
	f.addDevices("east", 1)
	f.addDevices("west", 3)
	for _, name := range []string{"one", "two"} {
		f.addResourceClaim(name, "firstAvailable: [{name: all, deviceClassName: gpu, count: 3}, {name: few, deviceClassName: gpu}]")
	}
	f.startScheduler()
	f.createPod("first", "", "1", withResourceClaims("one"))
	f.waitForPodsOnNode("west", "first")
	f.createPod("second", "", "1", withResourceClaims("two"))
	f.waitForPodsOnNode("east", "second")
}

func TestClaimsShareDeviceUpToCapacity(t *testing.T) {
	f := newDeviceFixture(t, unlimitedQueues)
	f.addDevice("west", "allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}")
	f.startScheduler()
	for _, name := range []string{"one", "two", "three"} {
		f.addResourceClaim(name, "exactly: {deviceClassName: gpu, capacity: {requests: {memory: 30Gi}}}")
		f.createPod(name, "", "1", withResourceClaims(name))
		if name != "three" {
			f.waitForPodsOnNode("west", name)
		}
	}
	f.waitForPendingMessage("three", "cannot allocate all claims")
	f.deletePod("one")
	f.deallocateClaim("one")
	f.waitForPodsOnNode("west", "three")
}

func TestPodWaitsForDeviceBindingConditions(t *testing.T) {
	f := newDeviceFixture(t, unlimitedQueues, "one").startScheduler()
	f.createPod("user", "", "1", withResourceClaims("one"))
	f.waitForPendingMessage("user", "")
	f.addDevice("west", "bindingConditions: [Ready], bindingFailureConditions: [Broken]")
	f.waitForPod("user", newPendingReasonPredicate("PreparingClaims", "west"))
	f.createPod("plain", "", "1")
	f.waitForPod("plain", isBound)
	f.setDeviceCondition("one", "Broken")
	f.waitForEvent("user", "Warning PodVolumesBindFailure", "west")
	f.expectPodUnbound("user")
	f.setDeviceCondition("one", "Ready")
	f.waitForPodsOnNode("west", "user")
	f.expectClaimAllocation("one", "west", "user")
}

func TestGangWithFailedPreBindBindsAndAllocatesNothing(t *testing.T) {
	f := newDeviceFixture(t, unlimitedQueues, "one", "two")
	f.addDevices("west", 2)
	var isRecovered atomic.Bool
	f.interceptWrites("/two/status", func(_ int64, send func() (*http.Response, error)) (*http.Response, error) {
		if isRecovered.Load() {
			return send()
		}
		return newErrorResponse(http.StatusForbidden)
	})
	f.createPod("first", "", "1", gangOfTwoYAML, withResourceClaims("one"))
	f.createPod("second", "", "1", gangOfTwoYAML, withResourceClaims("two"))
	f.startScheduler()
	f.waitForEvent("first", "Warning PodVolumesBindFailure", "second")
	f.waitUntil("no device is allocated", func() bool { return f.fetchClaim("one").Status.Allocation == nil })
	f.waitUntil("the gang has failed again", func() bool {
		return strings.Count(strings.Join(f.listEvents("first"), "\n"), "BindFailure") > 1
	})
	f.expectPodUnbound("first")
	isRecovered.Store(true)
	f.waitForPodsOnNode("west", "first", "second")
	f.expectClaimAllocation("one", "west", "first")
	f.expectClaimAllocation("two", "west", "second")
}

func TestPreemptedDevicesStayReservedUntilClaimIsDeallocated(t *testing.T) {
	for name, request := range map[string]string{
		"counted":      "exactly: {deviceClassName: gpu}",
		"alternatives": "firstAvailable: [{name: any, deviceClassName: gpu}]",
	} {
		t.Run(name, func(t *testing.T) {
			f := newDeviceFixture(t, "{name: a}, {name: b, resources: {guaranteed: {gpu.deviceclass.resource.k8s.io/devices: 1}}, properties: {preemption.delay: 1s}}", "one")
			f.addDevices("west", 1)
			f.addResourceClaim("two", request)
			f.startScheduler()
			f.createPod("bystander", "", "1", withZoneSelector("west"))
			f.createPod("victim", "", "1", withResourceClaims("one"))
			f.waitForPodsOnNode("west", "bystander", "victim")
			f.createPod("preemptor", "root.b", "1", withResourceClaims("two"))
			f.waitForEvent("victim", "Normal Informational", "Preempted by a pod of queue root.b")
			_ = f.podClient.Delete(t.Context(), "victim", *metav1.NewDeleteOptions(0)) // the pod may already be deleted
			f.waitForPod("preemptor", newPendingReasonPredicate("WaitingForVictims", "west"))
			f.deallocateClaim("one")
			f.waitForPodsOnNode("west", "preemptor")
			f.expectClaimAllocation("two", "west", "preemptor")
			if f.waitForPod("bystander", isBound).DeletionTimestamp != nil {
				t.Error("a pod without devices was evicted")
			}
		})
	}
}

func (f *fixture) waitUntil(description string, predicate func() bool) {
	f.Helper()
	clustertest.WaitUntil(f, func() error {
		if !predicate() {
			return fmt.Errorf("condition not met: %s", description)
		}
		return nil
	})
}
