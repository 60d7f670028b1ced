package constraints

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	fakediscovery "k8s.io/client-go/discovery/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// parseYAML unmarshals the documents, in order, into one object.
func parseYAML[T any](documents ...string) *T {
	object := new(T)
	for _, text := range documents {
		if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
			panic(err)
		}
	}
	return object
}

func parsePod(name string, documents ...string) *corev1.Pod {
	return parseYAML[corev1.Pod](append([]string{fmt.Sprintf("metadata: {namespace: red, name: %s, uid: %[1]s}", name)}, documents...)...)
}

func TestSignatureDependsOnlyOnConstraints(t *testing.T) {
	const term = "{requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: k, labelSelector: {}}]}"
	type differences struct{ hasDifferentNodeConstraints, hasDifferentConstraints, dependsOnOtherPods, needsInterPodState bool }
	for text, expected := range map[string]differences{
		"spec: {containers: [{image: x, resources: {requests: {cpu: 1}}, ports: [{containerPort: 80}]}]}": {},
		"spec: {volumes: [{name: token, projected: {}}]}":                                                 {},

		"metadata: {labels: {a: b}}":  {},
		"metadata: {namespace: blue}": {},
		"spec: {topologySpreadConstraints: [{whenUnsatisfiable: ScheduleAnyway}]}":                           {},
		"spec: {affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1}]}}}": {},

		"spec: {nodeSelector: {a: b}}":                                                           {hasDifferentNodeConstraints: true, hasDifferentConstraints: true},
		"spec: {tolerations: [{key: a}]}":                                                        {hasDifferentNodeConstraints: true, hasDifferentConstraints: true},
		"spec: {hostNetwork: true, hostUsers: false}":                                            {hasDifferentNodeConstraints: true, hasDifferentConstraints: true},
		"spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {}}}}": {hasDifferentNodeConstraints: true, hasDifferentConstraints: true},

		"spec: {containers: [{ports: [{hostPort: 80}]}]}":            {hasDifferentConstraints: true, dependsOnOtherPods: true},
		"spec: {volumes: [{persistentVolumeClaim: {claimName: a}}]}": {hasDifferentConstraints: true, dependsOnOtherPods: true},
		"spec: {resourceClaims: [{name: a}]}":                        {hasDifferentConstraints: true, dependsOnOtherPods: true},
		"spec: {affinity: {podAntiAffinity: " + term + "}}":          {hasDifferentConstraints: true, dependsOnOtherPods: true},
		"spec: {affinity: {podAffinity: " + term + "}}":              {hasDifferentConstraints: true, dependsOnOtherPods: true, needsInterPodState: true},
		"spec: {topologySpreadConstraints: [{whenUnsatisfiable: DoNotSchedule}]}": {
			hasDifferentConstraints: true, dependsOnOtherPods: true, needsInterPodState: true,
		},
	} {
		pod := parsePod("other", text)
		plain, signature := ComputeSignature(parsePod("plain")), ComputeSignature(pod)
		actual := differences{
			hasDifferentNodeConstraints: signature.NodeConstraintsDigest != plain.NodeConstraintsDigest,
			hasDifferentConstraints:     signature.AllConstraintsDigest != plain.AllConstraintsDigest,
			dependsOnOtherPods:          signature.DependsOnOtherPods,
			needsInterPodState:          signature.RequiresPeerPods,
		}
		if actual != expected {
			t.Errorf("%s: got %+v, expected %+v", text, actual, expected)
		}
		TrimPod(pod)
		if ComputeSignature(pod) != signature {
			t.Errorf("%s: TrimPod changes the signature", text)
		}
	}
	for _, text := range []string{"spec: {volumes: [{ephemeral: {}}]}", "spec: {resourceClaims: [{resourceClaimTemplateName: a}]}"} {
		if ComputeSignature(parsePod("a", text)).AllConstraintsDigest == ComputeSignature(parsePod("b", text)).AllConstraintsDigest {
			t.Errorf("%s: pods with their own claims have equal signatures", text)
		}
	}
}

func TestPodsWithOwnClaimsAreEquivalentUntilClaimStateDiffers(t *testing.T) {
	computeExactHash := func(name string, documents ...string) model.Digest {
		pod := parsePod(name, "{spec: {resourceClaims: [{name: c, resourceClaimTemplateName: t}]}, "+
			"status: {resourceClaimStatuses: [{name: c, resourceClaimName: "+name+"}]}}")
		owned := fmt.Sprintf("metadata: {ownerReferences: [{uid: %s, controller: true}]}", name)
		return ComputeSignature(pod, parseClaim(name, append([]string{oneGPUClaimSpec, owned}, documents...)...)).AllConstraintsDigest
	}
	if computeExactHash("a") != computeExactHash("b") {
		t.Error("pods with equal claims have different signatures")
	}
	for _, override := range []string{
		"status: {allocation: {}}", "metadata: {deletionTimestamp: '2030-01-01T00:00:00Z'}",
		"metadata: {ownerReferences: []}", "metadata: {name: other}",
	} {
		if computeExactHash("a", override) == computeExactHash("b", override) || computeExactHash("a", override) == computeExactHash("a") {
			t.Errorf("%s: expected a unique signature", override)
		}
	}
	if computeExactHash("a", "spec: {devices: {requests: [{name: r, exactly: {count: 2}}]}}") == computeExactHash("a") {
		t.Error("claims with different specs have equal signatures")
	}
}

func TestDiscoveryEnablesOnlyServedAPIs(t *testing.T) {
	devices := []metav1.APIResource{{Name: "resourceclaims"}, {Name: "resourceslices"}, {Name: "deviceclasses"}}
	for _, tc := range []struct {
		version, group string
		resources      []metav1.APIResource
		expected       APIFeatures
	}{
		{"v1.29.4", "v1", nil, APIFeatures{}},
		{"v1.33.1-gke.1386000", "resource.k8s.io/v1beta1", devices, APIFeatures{}},
		{"v1.34.3+k3s1", "resource.k8s.io/v1", devices, APIFeatures{HasDRA: true}},
		{"v1.37.2", "resource.k8s.io/v1", append(devices, metav1.APIResource{Name: "devicetaintrules"}), APIFeatures{true, true, true}},
	} {
		client := fake.NewSimpleClientset()
		client.Discovery().(*fakediscovery.FakeDiscovery).FakedServerVersion = &version.Info{GitVersion: tc.version}
		client.Resources = []*metav1.APIResourceList{{GroupVersion: tc.group, APIResources: tc.resources}}
		if actual := must(DiscoverAPIFeatures(t.Context(), client)); actual != tc.expected {
			t.Errorf("%s: got %+v, expected %+v", tc.version, actual, tc.expected)
		}
	}
}

func TestPodWithResourceClaimsFailsWhenDRAIsNotServed(t *testing.T) {
	c, _ := newCheckerWithoutInformers(t)
	c.SetPod(parsePod("p", "spec: {resourceClaims: [{name: a, resourceClaimName: a}]}"))
	if _, failure := c.PreFilter("p"); failure == nil || !strings.Contains(failure.Reason, "does not serve resource.k8s.io/v1") {
		t.Errorf("got %v", failure)
	}
}

func TestUnconstrainedPodNeedsNoHeapAllocationOrSnapshotUpdate(t *testing.T) {
	c, _ := newCheckerWithoutInformers(t)
	c.SetNode(newBenchNode(0))
	c.SetPod(parsePod("anti-affinity", `spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: dns}}}]}}}`))
	c.AssignPod("anti-affinity", "n0")
	c.SetPod(parsePod("p", "metadata: {labels: {app: batch}}"))
	allocations := testing.AllocsPerRun(10, func() {
		cycle, _ := c.PreFilter("p")
		if cycle.FilterNode("n0") != nil || !cycle.HasMaxScore("n0") || cycle.ReserveClaims("n0") != nil {
			t.Fatal("expected n0 to be feasible and to have the maximum score")
		}
		c.AssignPod("p", "n0")
		c.UnassignPod("p")
	})
	cachedPodCount := must(c.snapshotSync.cache.PodCount())
	if allocations > 0 || cachedPodCount > 0 || len(c.snapshotSync.dirtyPods) != 1 {
		t.Errorf(
			"got %v allocations, %d cached pods and %d dirty pods, expected 0, 0 and 1", allocations, cachedPodCount,
			len(c.snapshotSync.dirtyPods),
		)
	}
}

func TestOnChangeIsCalledOnlyForRelevantChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(newSilentContext(t))
		defer cancel()
		client, calls := fake.NewSimpleClientset(), make(chan struct{}, 100)
		factory := informers.NewSharedInformerFactory(client, 0)
		onChange := func() { calls <- struct{}{} }
		c := must(New(ctx, Options{Client: client, Informers: factory, APIFeatures: APIFeatures{HasDRA: true}, OnChange: onChange}))
		factory.StartWithContext(ctx)
		if err := c.WaitForSync(ctx); err != nil {
			t.Fatal(err)
		}
		c.SetNode(newBenchNode(0))
		c.SetPod(parsePod("p", "spec: {volumes: [{persistentVolumeClaim: {claimName: data}}]}"))
		expectCalls := func(expected int, description string, action func()) {
			t.Helper()
			action()
			synctest.Wait()
			if len(calls) != expected {
				t.Errorf("%s: %d calls, expected %d", description, len(calls), expected)
			}
			for len(calls) > 0 {
				<-calls
			}
		}
		reserve := func() {
			cycle, _ := c.PreFilter("p")
			if failure := cycle.ReserveClaims("n0"); failure != nil {
				t.Fatal(failure)
			}
			c.AssignPod("p", "n0")
		}

		claims := client.CoreV1().PersistentVolumeClaims("red")
		claim := parseYAML[corev1.PersistentVolumeClaim](`{metadata: {name: data, resourceVersion: "1"}, spec: {storageClassName: late}}`)
		expectCalls(0, "StorageClass created before PreFilter", func() {
			storageClass := parseYAML[storagev1.StorageClass](
				"{metadata: {name: late}, provisioner: disks, volumeBindingMode: WaitForFirstConsumer}",
			)
			must(client.StorageV1().StorageClasses().Create(ctx, storageClass, metav1.CreateOptions{}))
		})
		if _, failure := c.PreFilter("p"); failure == nil {
			t.Fatal("expected PreFilter to reject a pod whose claim is missing")
		}
		expectCalls(1, "claim created", func() { must(claims.Create(ctx, claim, metav1.CreateOptions{})) })
		expectCalls(0, "transaction rolled back", func() { reserve(); c.UnassignPod("p") })
		expectCalls(0, "claim capacity updated", func() {
			claim.Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
			must(claims.Update(ctx, claim, metav1.UpdateOptions{}))
		})
		expectCalls(1, "claims unreserved in a later transaction", func() {
			reserve()
			c.SetPod(parsePod("other"))
			c.UnassignPod("p")
		})
		expectCalls(1, "bind aborted", func() { reserve(); c.CommitClaims("p").Abort(ctx); c.UnassignPod("p") })
		reserve()
		c.UnassignPod("p")
		c.AssignPod("p", "n0") // as in a transaction rollback
		if b := c.CommitClaims("p"); b == nil || len(b.reservations) != 1 {
			t.Errorf("the pod would be bound without its volume: %+v", b)
		}
		c.UnassignPod("p")
		expectCalls(1, "ResourceSlice created", func() {
			c.PreFilter("p")
			must(client.ResourceV1().ResourceSlices().Create(
				ctx, parseYAML[resourcev1.ResourceSlice]("metadata: {name: gpus}"), metav1.CreateOptions{},
			))
		})
	})
}

func TestAntiAffinityDistinguishesEquivalentPodsByLabel(t *testing.T) {
	buildAntiAffinityYAML := func(label string) string {
		return "spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " +
			"[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {" + label + "}}}]}}}"
	}
	c, _ := newCheckerWithoutInformers(t)
	c.SetNode(newBenchNode(0))
	c.SetPod(parsePod("marked", buildAntiAffinityYAML("app: dns"), "metadata: {labels: {role: noisy}}"))
	c.SetPod(parsePod("unmarked", buildAntiAffinityYAML("app: dns")))
	c.SetPod(parsePod("anti-affinity", buildAntiAffinityYAML("role: noisy")))
	c.PreFilter("marked")
	c.AssignPod("anti-affinity", "n0")
	if cycle, _ := c.PreFilter("unmarked"); cycle.FilterNode("n0") != nil {
		t.Error("a pod is rejected for a label that only an equivalent pod has")
	}
	if cycle, _ := c.PreFilter("marked"); cycle.FilterNode("n0") == nil {
		t.Error("a pod is accepted despite an assigned pod's anti-affinity")
	}
}
