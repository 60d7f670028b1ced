package ingest_test

import (
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	h100Selector     = `selectors: [{cel: {expression: 'device.attributes["d"].model == "h100"'}}]`
	l4Selector       = `selectors: [{cel: {expression: 'device.attributes["d"].model == "l4"'}}]`
	podWithClaimYAML = "spec: {resourceClaims: [{name: c, resourceClaimName: c}]}"
)

// newDeviceObjects returns the classes h100 and l4, the class gpu that selects the devices of
// both, and a slice.
func newDeviceObjects() []runtime.Object {
	return []runtime.Object{
		parseYAML[resourcev1.DeviceClass]("{metadata: {name: gpu}}"),
		parseYAML[resourcev1.DeviceClass]("{metadata: {name: h100}, spec: {extendedResourceName: example.com/h100, " + h100Selector + "}}"),
		parseYAML[resourcev1.DeviceClass]("{metadata: {name: l4}, spec: {" + l4Selector + "}}"),
		parseYAML[resourcev1.ResourceSlice](`{metadata: {name: s}, spec: {driver: d, nodeName: one, pool: {name: p}, devices: [
  {name: large, attributes: {model: {string: h100}}}, {name: small, attributes: {model: {string: l4}}}]}}`),
	}
}

func newClaim(request, allocatedDevice string) *resourcev1.ResourceClaim {
	claim := parseYAML[resourcev1.ResourceClaim](
		"{metadata: {namespace: ns, name: c, uid: c}, spec: {devices: {requests: [{name: r, " + request + "}]}}}")
	if allocatedDevice != "" {
		claim.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{
			Results: []resourcev1.DeviceRequestAllocationResult{{Request: "r", Driver: "d", Pool: "p", Device: allocatedDevice}},
		}}
	}
	return claim
}

// deviceCounts holds a pod's charge for each class of newDeviceObjects, and for the extended
// resource of h100.
type deviceCounts struct{ gpuCount, h100Count, l4Count, extendedResourceCount int64 }

func (f *fixture) getDeviceCounts(pod string) deviceCounts {
	charge := f.findPod(pod).Charge()
	return deviceCounts{
		charge[resource.NameForDeviceClass("gpu")], charge[resource.NameForDeviceClass("h100")],
		charge[resource.NameForDeviceClass("l4")], charge["example.com/h100"],
	}
}

func TestDeviceIsChargedToEveryClassThatSelectsIt(t *testing.T) {
	const costlySelector = `selectors: [{cel: {expression: 'cel.bind(l, [0,1,2,3,4,5,6,7,8,9], l.all(a, l.all(b, l.all(c, l.all(d, l.all(e, true)))))) && false'}}]`
	for name, c := range map[string]struct {
		request, allocatedDevice string
		expected                 deviceCounts
	}{
		"narrow class":     {"exactly: {deviceClassName: l4, count: 2}", "", deviceCounts{gpuCount: 2, l4Count: 2}},
		"wide class":       {"exactly: {deviceClassName: gpu, count: 1}", "", deviceCounts{1, 1, 1, 1}},
		"selector":         {"exactly: {deviceClassName: gpu, count: 1, " + l4Selector + "}", "", deviceCounts{gpuCount: 1, l4Count: 1}},
		"costly selector":  {"exactly: {deviceClassName: gpu, count: 1, " + costlySelector + "}", "", deviceCounts{1, 1, 1, 1}},
		"admin access":     {"exactly: {deviceClassName: l4, count: 1, adminAccess: true}", "", deviceCounts{gpuCount: 1, l4Count: 1}},
		"all":              {"exactly: {deviceClassName: l4, allocationMode: All}", "", deviceCounts{gpuCount: 32, l4Count: 32}},
		"first available":  {"firstAvailable: [{name: a, deviceClassName: h100, count: 1}, {name: b, deviceClassName: l4, count: 2}]", "", deviceCounts{2, 1, 2, 1}},
		"allocated":        {"exactly: {deviceClassName: gpu, count: 1}", "large", deviceCounts{gpuCount: 1, h100Count: 1, extendedResourceCount: 1}},
		"device not known": {"exactly: {deviceClassName: gpu, count: 1}", "unpublished", deviceCounts{1, 1, 1, 1}},
	} {
		runWithFixture(t, append(newDeviceObjects(), newClaim(c.request, c.allocatedDevice)), func(f *fixture) {
			f.addObject(newPod("p", podWithClaimYAML))
			expectEqual(t, name, f.getDeviceCounts("p"), c.expected)
		})
	}
}

func TestExtendedResourceIsChargedToEveryClassOfItsDevices(t *testing.T) {
	runWithFixture(t, newDeviceObjects(), func(f *fixture) {
		f.addObject(newPod("p", "spec: {containers: [{name: c, resources: {requests: {example.com/h100: 2}}}]}"))
		expectEqual(t, "charge", f.getDeviceCounts("p"), deviceCounts{gpuCount: 2, h100Count: 2, extendedResourceCount: 2})
	})
}

func TestAllocatedDeviceStaysChargedWhenItsClassOrSliceIsDeleted(t *testing.T) {
	runWithFixture(t, append(newDeviceObjects(), newClaim("exactly: {deviceClassName: gpu, count: 1}", "large")), func(f *fixture) {
		expected := deviceCounts{gpuCount: 1, h100Count: 1, extendedResourceCount: 1}
		f.addObject(newPod("p", podWithClaimYAML))
		f.requireNoError(f.cachedClient.ResourceV1().DeviceClasses().Delete(t.Context(), "h100", metav1.DeleteOptions{}))
		expectEqual(t, "without the class", f.getDeviceCounts("p"), expected)
		f.requireNoError(f.cachedClient.ResourceV1().ResourceSlices().Delete(t.Context(), "s", metav1.DeleteOptions{}))
		expectEqual(t, "without the slice", f.getDeviceCounts("p"), expected)
	})
}

func TestPendingPodIsChargedToClassCreatedLater(t *testing.T) {
	objects := newDeviceObjects()
	runWithFixture(t, append(objects[1:], newClaim("exactly: {deviceClassName: l4, count: 1}", "")), func(f *fixture) {
		f.addObject(newPod("p", podWithClaimYAML))
		expectEqual(t, "before", f.getDeviceCounts("p"), deviceCounts{l4Count: 1})
		f.addObject(objects[0])
		expectEqual(t, "after", f.getDeviceCounts("p"), deviceCounts{gpuCount: 1, l4Count: 1})
	})
}
