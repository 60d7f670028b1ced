package ingest_test

import (
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPodsWithEqualClaimsAreEquivalentUntilAllocatedOrShared(t *testing.T) {
	runWithFixture(t, nil, func(f *fixture) {
		claims := map[string]*resourcev1.ResourceClaim{}
		addPod := func(pod, claim string) {
			f.addObject(newPod(pod, "spec: {resourceClaims: [{name: c, resourceClaimName: "+claim+"}]}"))
		}
		for _, name := range []string{"a", "b", "c"} {
			addPod(name, name)
			claims[name] = parseYAML[resourcev1.ResourceClaim]("{metadata: {namespace: ns, name: " + name +
				"}, spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu, count: 1}}]}}}")
			f.addObject(claims[name])
		}
		isEquivalentToFirst := func(name string) bool { return f.findPod(name).Signature == f.findPod("a").Signature }
		setAllocation := func(allocation *resourcev1.AllocationResult) {
			claims["b"].Status.Allocation = allocation
			_, err := f.cachedClient.ResourceV1().ResourceClaims("ns").UpdateStatus(t.Context(), claims["b"], metav1.UpdateOptions{})
			f.requireNoError(err)
		}
		expectEqual(t, "initially equivalent", isEquivalentToFirst("b") && isEquivalentToFirst("c"), true)
		setAllocation(&resourcev1.AllocationResult{})
		expectEqual(t, "equivalent while allocated", isEquivalentToFirst("b"), false)
		setAllocation(nil)
		expectEqual(t, "equivalent once released", isEquivalentToFirst("b"), true)
		addPod("d", "c")
		expectEqual(t, "equivalent while shared", isEquivalentToFirst("c") || isEquivalentToFirst("d"), false)
	})
}
