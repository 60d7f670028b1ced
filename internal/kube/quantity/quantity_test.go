package quantity_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

func TestAmountsAreRoundedUpAndClamped(t *testing.T) {
	for _, c := range []struct {
		name     resource.Name
		text     string
		expected int64
	}{
		{resource.CPU, "1.5", 1500},
		{resource.CPU, "1u", 1},
		{resource.CPU, "1e16", quantity.MaxAmount},
		{resource.Memory, "100m", 1},
		{resource.Memory, "1Ei", 1 << 60},
		{resource.Memory, "8Ei", quantity.MaxAmount},
		{resource.Memory, "1e999999999", quantity.MaxAmount},
		{resource.Memory, "0e999999999", 0},
		{resource.Memory, "-5", 0},
	} {
		if actual := quantity.ToAmount(c.name, apiresource.MustParse(c.text)); actual != c.expected {
			t.Errorf("%s of %s is %d, expected %d", c.text, c.name, actual, c.expected)
		}
	}
}

func TestParseRejectsExtremeAndInvalidQuantities(t *testing.T) {
	for _, text := range []string{"1e-999999999", "12345678901234567890e999999999", "16GB", "-1", ""} {
		if q, err := quantity.ParseQuantity(text); err == nil {
			t.Errorf("%q was read as %v", text, q.AsApproximateFloat64())
		}
	}
}

func TestComputePodRequest(t *testing.T) {
	const resizing = `
spec: {containers: [{name: a, resources: {requests: {cpu: 8}}}, {name: b, resources: {requests: {cpu: 1}}}]}
status:
  containerStatuses:
  - {name: b, allocatedResources: {cpu: 3}, resources: {requests: {cpu: 2}}}
  - {name: a, allocatedResources: {cpu: 1}, resources: {requests: {cpu: 1}}}
`
	for name, c := range map[string]struct {
		pod      string
		expected resource.List
	}{
		"a pod without requests counts as one pod": {`spec: {containers: [{resources: {requests: {cpu: 0}}}]}`, resource.List{}},
		"an init container runs beside the sidecars before it": {`
spec:
  initContainers:
  - {restartPolicy: Always, resources: {requests: {cpu: 1, memory: 1}}}
  - {resources: {requests: {cpu: 5}}}
  - {restartPolicy: Always, resources: {requests: {cpu: 2, memory: 2}}}
  containers: [{resources: {requests: {cpu: 1, memory: 4}}}]`, resource.List{resource.CPU: 6000, resource.Memory: 7}},
		"pod-level requests override containers, and overhead is added": {`
spec:
  resources: {requests: {cpu: 4, hugepages-2Mi: 2Mi}}
  overhead: {cpu: 250m}
  containers: [{resources: {requests: {cpu: 1, memory: 4, nvidia.com/gpu: 1}}}]`,
			resource.List{resource.CPU: 4250, resource.Memory: 4, "hugepages-2Mi": 2 << 20, "nvidia.com/gpu": 1}},
		"a resize counts as the largest of the sums": {resizing, resource.List{resource.CPU: 9000}},
		"a pod-level shrink frees nothing until it is done": {`{spec: {resources: {requests: {cpu: 1}}}, status: {allocatedResources: {cpu: 4}, resources: {requests: {cpu: 4}}}}`,
			resource.List{resource.CPU: 4000}},
		"an infeasible pod-level growth is not charged": {`{spec: {resources: {requests: {cpu: 64}}}, status: {resize: Infeasible, resources: {requests: {cpu: 4}}}}`,
			resource.List{resource.CPU: 4000}},
		"very large exponents are not expanded": {`spec: {containers: [{resources: {requests: {cpu: "1e999999999", memory: "0e999999999"}}}, {resources: {requests: {cpu: 1m, memory: 1}}}]}`,
			resource.List{resource.CPU: quantity.MaxAmount, resource.Memory: 1}},
		"an infeasible resize uses the status resources": {resizing + "  resize: Infeasible", resource.List{resource.CPU: 4000}},
		"an infeasible resize reported by a condition":   {resizing + "  conditions: [{type: PodResizePending, reason: Infeasible}]", resource.List{resource.CPU: 4000}},
		"a sum cannot overflow": {`spec: {containers: [&c {resources: {requests: {memory: 7Ei}}}, *c, *c]}`,
			resource.List{resource.Memory: quantity.MaxAmount}},
	} {
		t.Run(name, func(t *testing.T) {
			var pod corev1.Pod
			if err := yaml.UnmarshalStrict([]byte(c.pod), &pod); err != nil {
				t.Fatal(err)
			}
			c.expected[resource.Pods] = 1
			if diff := cmp.Diff(c.expected, quantity.ComputePodRequest(&pod)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestPodRequestMatchesKubernetesWithoutResize(t *testing.T) {
	names := rapid.SampledFrom([]corev1.ResourceName{"cpu", "memory", "hugepages-2Mi", "example.com/gpu"})
	lists := rapid.Map(rapid.MapOf(names, rapid.Int64Range(0, 1000)),
		func(amounts map[corev1.ResourceName]int64) corev1.ResourceList {
			list := corev1.ResourceList{}
			for name, amount := range amounts {
				list[name] = *apiresource.NewQuantity(amount, apiresource.DecimalSI)
			}
			return list
		})
	containers := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) corev1.Container {
		return corev1.Container{
			Resources:     corev1.ResourceRequirements{Requests: lists.Draw(t, "requests")},
			RestartPolicy: rapid.Ptr(rapid.Just(corev1.ContainerRestartPolicyAlways), true).Draw(t, "sidecar"),
		}
	}), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		pod := &corev1.Pod{Spec: corev1.PodSpec{
			InitContainers: containers.Draw(t, "init"), Containers: containers.Draw(t, "main"), Overhead: lists.Draw(t, "overhead"),
			Resources: &corev1.ResourceRequirements{Requests: lists.Draw(t, "pod-level")},
		}}
		upstreamRequests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
		expected := quantity.NormalizePodRequest(quantity.ToResourceList(upstreamRequests))
		if diff := cmp.Diff(expected, quantity.ComputePodRequest(pod)); diff != "" {
			t.Fatal(diff)
		}
	})
}
