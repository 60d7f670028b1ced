package scheduling

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// newDeviceFixture extends newZoneFixture with the DeviceClass "gpu" and, for each name in claims,
// a ResourceClaim for one device.
func newDeviceFixture(t *testing.T, queues string, claims ...string) *fixture {
	f := newZoneFixture(t, queues)
	t.Cleanup(func() {
		f.requireNoError(f.client.ResourceV1().ResourceSlices().DeleteCollection(context.Background(),
			metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	f.applyManifest(`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {selectors: [{cel: {expression: 'device.driver == "$NS"'}}]}}`)
	for _, name := range claims {
		f.applyManifest(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: %s},
  spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu}}]}}}`, name)
	}
	return f
}

// addDevices creates a ResourceSlice with count devices on node, or for all nodes if node is "".
func (f *fixture) addDevices(node string, count int) {
	pool, nodeSelection := node, "nodeName: "+node
	if node == "" {
		pool, nodeSelection = "fabric", "allNodes: true"
	}
	var devices []string
	for i := range count {
		devices = append(devices, fmt.Sprintf("{name: gpu-%d}", i))
	}
	f.applyManifest(`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: %s},
  spec: {driver: $NS, %s, pool: {name: %[1]s, generation: 1, resourceSliceCount: 1}, devices: [%[3]s]}}`, pool, nodeSelection, strings.Join(devices, ", "))
}

// expectClaimAllocation checks that the claim name has a device from pool and is reserved for exactly
// the given pods.
func (f *fixture) expectClaimAllocation(name, pool string, pods ...string) {
	f.Helper()
	status := must(f.client.ResourceV1().ResourceClaims(f.namespace).Get(f.Context(), name, metav1.GetOptions{})).Status
	isUnexpected := func(user resourcev1.ResourceClaimConsumerReference) bool { return !slices.Contains(pods, user.Name) }
	isAllocatedFromPool := status.Allocation != nil && status.Allocation.Devices.Results[0].Pool == pool
	isReservedForPods := len(status.ReservedFor) == len(pods) && !slices.ContainsFunc(status.ReservedFor, isUnexpected)
	if !isAllocatedFromPool || !isReservedForPods {
		f.Fatalf("claim %s has %v, expected a device of %s for %v", name, status.String(), pool, pods)
	}
}

func withResourceClaims(claims ...string) string {
	for i, claim := range claims {
		claims[i] = fmt.Sprintf("{name: %s, resourceClaimName: %[1]s}", claim)
	}
	return "spec: {resourceClaims: [" + strings.Join(claims, ", ") + "]}"
}

func TestDeviceIsAllocatedToOneClaimAtATime(t *testing.T) {
	f := newDeviceFixture(t, unlimitedQueues, "one", "two").startScheduler()
	f.createPod("first", "", "1", withResourceClaims("one"))
	f.waitForPendingMessage("first", "cannot allocate all claims")
	f.addDevices("west", 1)
	f.waitForPodsOnNode("west", "first")
	f.expectClaimAllocation("one", "west", "first")

	f.createPod("second", "", "1", withResourceClaims("two"))
	f.waitForPendingMessage("second", "gpu.deviceclass.resource.k8s.io/devices")
	// Deallocate the claim, as the ResourceClaim controller does when the pod has terminated.
	claims := f.client.ResourceV1().ResourceClaims(f.namespace)
	claim := must(claims.Get(t.Context(), "one", metav1.GetOptions{}))
	claim.Status = resourcev1.ResourceClaimStatus{}
	must(claims.UpdateStatus(t.Context(), claim, metav1.UpdateOptions{}))
	f.waitForPodsOnNode("west", "second")
	f.expectClaimAllocation("two", "west", "second")
}

func TestClaimedDevicesCountTowardsQueueMaximum(t *testing.T) {
	f := newDeviceFixture(t, "{name: a, resources: {max: {gpu.deviceclass.resource.k8s.io/devices: 1}}}", "one", "two")
	f.addDevices("west", 2)
	f.startScheduler()
	f.createPod("first", "", "1", withResourceClaims("one"))
	f.waitForPod("first", isBound)
	f.createPod("second", "", "1", withResourceClaims("two"))
	f.waitForPod("second", newPendingReasonPredicate("QueueLimit", "gpu.deviceclass.resource.k8s.io/devices"))
	f.deletePod("first")
	f.waitForPodsOnNode("west", "second")
}

func TestGangWithInsufficientDevicesAllocatesNone(t *testing.T) {
	f := newDeviceFixture(t, unlimitedQueues, "one", "two", "three")
	f.addDevices("west", 1)
	f.createPod("one", "", "1", gangOfTwoYAML, withResourceClaims("one"))
	f.createPod("two", "", "1", gangOfTwoYAML, withResourceClaims("two"))
	f.startScheduler()
	f.waitForPendingMessage("two", "")
	f.createPod("single", "", "1", withResourceClaims("three"))
	f.waitForPodsOnNode("west", "single")
	f.expectPodUnbound("one")

	f.addDevices("east", 2)
	f.waitForPodsOnNode("east", "one", "two")
}

func TestGangSharesDeviceClaim(t *testing.T) {
	for name, c := range map[string]struct{ node, pool, cpu string }{
		"on the device's node":   {"west", "west", "1"},
		"on a multi-node device": {"", "fabric", "3"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newDeviceFixture(t, unlimitedQueues, "shared", "own")
			f.addDevices(c.node, 2)
			f.createPod("one", "", c.cpu, gangOfTwoYAML, withResourceClaims("shared"))
			f.createPod("two", "", c.cpu, gangOfTwoYAML, withResourceClaims("shared", "own"))
			f.startScheduler()
			for _, pod := range []string{"one", "two"} {
				f.waitForEvent(pod, "Normal Scheduled", "to node "+c.node)
				if events := strings.Join(f.listEvents(pod), "\n"); strings.Contains(events, "Warning") {
					t.Errorf("%s did not start at the first attempt:\n%s", pod, events)
				}
			}
			f.expectClaimAllocation("shared", c.pool, "one", "two")
			f.expectClaimAllocation("own", c.pool, "two")
		})
	}
}

func TestDevicesOnInfeasibleNodeAreDeallocated(t *testing.T) {
	f := newDeviceFixture(t, unlimitedQueues, "one")
	f.addDevices("west", 1)
	f.interceptWrites("/binding", func(n int64, send func() (*http.Response, error)) (*http.Response, error) {
		if n > 1 {
			return send()
		}
		f.patchNode("west", `{"spec": {"unschedulable": true}}`)
		return newErrorResponse(http.StatusForbidden)
	})
	f.startScheduler()
	f.createPod("user", "", "1", withResourceClaims("one"))
	f.waitForEvent("user", "Warning PodBindFailure", "west")
	f.addDevices("east", 1)
	f.waitForPodsOnNode("east", "user")
	f.expectClaimAllocation("one", "east", "user")
}

func TestSlowClaimAllocationDoesNotBlockOtherPods(t *testing.T) {
	f := newDeviceFixture(t, unlimitedQueues, "one")
	f.addDevices("west", 56)
	f.addDevices("east", 56)
	// The allocator tries every combination of eight devices before it fails on the unsatisfiable
	// second request.
	f.applyManifest(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: hard}, spec: {devices: {requests: [
  {name: many, exactly: {deviceClassName: gpu, count: 8}},
  {name: none, exactly: {deviceClassName: gpu, selectors: [{cel: {expression: "false"}}]}}]}}}`)
	f.startScheduler()
	f.createPod("costly", "", "1", withResourceClaims("hard"))
	f.waitForPendingMessage("costly", "searched in the background")
	f.createPod("plain", "", "1")
	f.createPod("ordinary", "", "1", withResourceClaims("one"))
	f.waitForPod("plain", isBound)
	f.waitForPod("ordinary", isBound)
	f.waitForPendingMessage("costly", "within the limit of 10s")
}

func TestPodsSharingClaimDoNotBlockEquivalentPods(t *testing.T) {
	f := newDeviceFixture(t, unlimitedQueues, "shared", "own")
	f.addDevices("west", 1)
	f.createPod("first", "", "3", withResourceClaims("shared"))
	f.startScheduler()
	f.waitForPodsOnNode("west", "first")
	f.createPod("second", "", "3", withResourceClaims("shared"))
	f.waitForPendingMessage("second", "")
	f.addDevices("east", 1)
	f.createPod("third", "", "3", withResourceClaims("own"))
	f.waitForPodsOnNode("east", "third")
}
