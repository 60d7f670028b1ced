package gangspec_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/gangspec"
	"github.com/narwhal-scheduler/narwhal/internal/kube/quantity"
)

const workerGroup = `[{"name":"w","minMember":2,"minResource":{"cpu":"1"}}]`

func newAnnotatedPod(pairs ...string) *corev1.Pod {
	pod := &corev1.Pod{Annotations: map[string]string{}}
	for i := 0; i < len(pairs); i += 2 {
		pod.Annotations[pairs[i]] = pairs[i+1]
	}
	return pod
}

func readValidGang(t *testing.T, pod *corev1.Pod) *model.Gang {
	t.Helper()
	g, _ := gangspec.NewReader().ReadAnnotations(pod)
	if g == nil || g.InvalidReason != "" {
		t.Fatalf("gang %+v", g)
	}
	return g
}

func TestTaskGroupParsingAcceptsFormatVariants(t *testing.T) {
	expected := []model.TaskGroup{
		{Name: "w", MinMember: 3, Request: resource.List{resource.CPU: 500, "nvidia.com/gpu": 1, resource.Pods: 1}},
	}
	for _, text := range []string{
		`[{"name":"w","minMember":3,"minResource":{"cpu":"500m","nvidia.com/gpu":"1"}}]`,
		`[{"Name":"w","MINMEMBER":"3","MinResource":{"CPU":0.5,"nvidia.com/gpu":1},"Affinity":null,"unknown":1}]`,
		"\uFEFF[{\r\n \"name\": \"w\",\r\n \"minMember\": 3 ,\r\n" +
			" \"minResource\": {\"cpu\": \" 500m\", \"memory\": 0, \"nvidia.com/gpu\": 1}\r\n}]\r\n",
	} {
		if diff := cmp.Diff(expected, readValidGang(t, newAnnotatedPod(wellknown.TaskGroupsAnnotation, text)).Groups); diff != "" {
			t.Errorf("%s\n%s", text, diff)
		}
	}
}

func TestInvalidGangSpecReportsField(t *testing.T) {
	group := func(name, memberCount, resources string) string {
		return `{"name":"` + name + `","minMember":` + memberCount + `,"minResource":{` + resources + `}}`
	}
	list := func(groups ...string) *corev1.Pod {
		return newAnnotatedPod(wellknown.TaskGroupsAnnotation, "["+strings.Join(groups, ",")+"]")
	}
	for expected, pod := range map[string]*corev1.Pod{
		"task-groups: is not JSON at byte 3":             list("{'name'"),
		"task-groups: found a JSON object; write a list": newAnnotatedPod(wellknown.TaskGroupsAnnotation, group("a", "1", "")),
		"[0].name: is required":                          list("null"),
		"[0].minMember: is required":                     list(`{"name":"a","minResource":{}}`),
		"[0].minResource: is required":                   list(`{"name":"a","minMember":1}`),
		"[0].labels":                                     list(`{"name":"a","labels":{"x":1}}`),
		`[1].name: another group is called "a"`:          list(group("a", "1", ""), group("a", "1", "")),
		`min-members: "0" is not`:                        newAnnotatedPod(wellknown.MinMembersAnnotation, "0"),
		`[0].minMember: "-1" is not`:                     list(group("a", "-1", "")),
		"from 0 to 10000":                                list(group("a", "99999999999999999999", "")),
		"[1].minMember: brings the gang to 12000":        list(group("a", "6000", ""), group("b", "6000", "")),
		`[0].minResource.cpu: "-1" is negative`:          list(group("a", "1", `"cpu":-1`)),
		`[0].minResource.memory: "2GB" is not`:           list(group("a", "1", `"memory":"2GB"`)),
		"[0].minResource.memory: the gang's total":       list(group("a", "8", `"memory":"1Ei"`)),
		"[0].minResource.cpu: the gang's total":          list(group("a", "1", `"cpu":"1e30"`)),
		"[0].minResource.gpu: is not a resource":         list(group("a", "1", `"gpu":1`)),
		"[0].minResource.cpu: is given twice":            list(group("a", "1", `"cpu":1,"CPU":2`)),
		`a.io/gpu: "0.5" is not a whole number`:          list(group("a", "1", `"a.io/gpu":0.5`)),
		`min-members: "many" is not`:                     newAnnotatedPod(wellknown.MinMembersAnnotation, "many"),
		`required-topology: "a rack" is not`: newAnnotatedPod(
			wellknown.TaskGroupsAnnotation, workerGroup, wellknown.RequiredTopologyAnnotation, "a rack",
		),
	} {
		g, _ := gangspec.NewReader().ReadAnnotations(pod)
		if g == nil || len(g.Groups) > 0 || !strings.Contains(g.InvalidReason, expected) {
			t.Errorf("got gang %+v, expected an invalid one with %q", g, expected)
		}
	}
}

func TestEmptyTaskGroupsAreOmitted(t *testing.T) {
	const emptyGroup = `{"name":"spare","minMember":0,"minResource":{"cpu":"4"}}`
	pod := newAnnotatedPod(wellknown.TaskGroupsAnnotation, "["+emptyGroup+","+workerGroup[1:], wellknown.TaskGroupNameAnnotation, "spare")
	g, group := gangspec.NewReader().ReadAnnotations(pod)
	if len(g.Groups) != 1 || g.Groups[0].Name != "w" || group != "" {
		t.Errorf("gang %+v, group %q", g, group)
	}
	if g, _ := gangspec.NewReader().ReadAnnotations(newAnnotatedPod(wellknown.TaskGroupsAnnotation, "["+emptyGroup+"]")); g != nil {
		t.Errorf("got gang %+v for only empty task groups, expected nil", g)
	}
}

func TestStyleAndTimeoutDefaultToZero(t *testing.T) {
	for text, expected := range map[string]model.Gang{
		"": {},
		"placeholderTimeoutInSeconds=0 gangSchedulingStyle=hard":            {},
		"gangSchedulingStyle=Wait":                                          {Style: policy.GangStyleWait},
		"x  placeholderTimeoutInSeconds=30 gangSchedulingStyle=Hard a=b":    {Timeout: 30 * time.Second, Style: policy.GangStyleHard},
		"placeholderTimeoutInSeconds=99999999999999999999 gangScheduling=1": {Timeout: (1<<31 - 1) * time.Second},
	} {
		g := readValidGang(t, newAnnotatedPod(wellknown.TaskGroupsAnnotation, workerGroup, wellknown.GangParametersAnnotation, text))
		if g.Timeout != expected.Timeout || g.Style != expected.Style {
			t.Errorf("%q: timeout %v, style %q", text, g.Timeout, g.Style)
		}
	}
}

func TestIdenticalAnnotationsShareCachedGang(t *testing.T) {
	reader := gangspec.NewReader()
	first, _ := reader.ReadAnnotations(newAnnotatedPod(wellknown.TaskGroupsAnnotation, workerGroup))
	second, group := reader.ReadAnnotations(newAnnotatedPod(wellknown.TaskGroupsAnnotation, workerGroup, wellknown.TaskGroupNameAnnotation, "w"))
	if first == nil || first != second || group != "w" {
		t.Errorf("gangs %p and %p, group %q", first, second, group)
	}
}

func buildPlaceholder(t *testing.T, owner *corev1.Pod, app string, settings config.ServiceSettings) *corev1.Pod {
	t.Helper()
	g := readValidGang(t, owner)
	decision := model.CreatePlaceholder{
		Name:      "tg",
		Owner:     model.PodRef{UID: "u", Namespace: "ns", Name: "driver"},
		App:       app,
		Queue:     "root.a",
		TaskGroup: g.Groups[0].Name,
		Gang:      g,
	}
	pod, err := gangspec.NewReader().BuildPlaceholder(decision, func(ref model.PodRef) *corev1.Pod {
		return map[model.PodRef]*corev1.Pod{decision.Owner: owner}[ref]
	}, settings)
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestImplicitPlaceholderPreservesGangSpecWithoutMemberLabels(t *testing.T) {
	var member corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(`
metadata:
  labels: {job-name: train}
  annotations: {scheduling.narwhal/min-members: "4", scheduling.narwhal/preferred-topology: rack}
spec:
  nodeSelector: {pool: gpu}
  tolerations: [{key: gpu, operator: Exists}]
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: host, matchLabelKeys: [job-name]}]}}
  containers: [{resources: {requests: {cpu: 1500m, memory: 1000001, nvidia.com/gpu: 2}}}]`), &member); err != nil {
		t.Fatal(err)
	}
	placeholder := buildPlaceholder(t, &member, "train", config.ServiceSettings{})

	if diff := cmp.Diff(readValidGang(t, &member), readValidGang(t, placeholder)); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(quantity.ComputePodRequest(&member), quantity.ComputePodRequest(placeholder)); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(map[string]string{wellknown.AppIDKey: "train", wellknown.QueueKey: "root.a"}, placeholder.Labels); diff != "" {
		t.Error(diff)
	}
	spec := placeholder.Spec
	term := spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
	if spec.NodeSelector["pool"] != "gpu" || len(spec.Tolerations) != 1 || term.TopologyKey != "host" || term.MatchLabelKeys != nil {
		t.Errorf("constraints: %+v", spec)
	}
}

func TestPlaceholderCopiesContainersThatAffectResourceRequest(t *testing.T) {
	var member corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(`
metadata: {name: m, annotations: {scheduling.narwhal/min-members: "2"}}
spec:
  runtimeClassName: kata
  overhead: {cpu: 100m}
  initContainers:
  - {resources: {requests: {cpu: 3}}}
  - {restartPolicy: Always, resources: {requests: {cpu: 1, memory: 1Gi}}}
  - {resources: {requests: {memory: 2Gi}}}
  containers:
  - {resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 2}, claims: [{name: gpu}]}}
  - {resources: {requests: {cpu: 1}}}`), &member); err != nil {
		t.Fatal(err)
	}
	placeholder := buildPlaceholder(t, &member, "train", config.ServiceSettings{})
	if diff := cmp.Diff(quantity.ComputePodRequest(&member), quantity.ComputePodRequest(placeholder)); diff != "" {
		t.Error(diff)
	}
	spec := placeholder.Spec
	first := spec.Containers[0].Resources
	if len(spec.Containers) != 2 || len(spec.InitContainers) != 2 || spec.InitContainers[0].RestartPolicy == nil ||
		first.Limits.Cpu().Value() != 2 || first.Claims != nil || *spec.RuntimeClassName != "kata" ||
		placeholder.Annotations[wellknown.PlaceholderTemplatePod] != "m" {
		t.Errorf("spec: %+v", spec)
	}
}

func TestPlaceholderInheritsFromTaskGroupOwnerAndSettings(t *testing.T) {
	owner := newAnnotatedPod(wellknown.TaskGroupsAnnotation, `[{"name":"w","minMember":2,"minResource":{"cpu":"1"},
		"labels":{"team":"x","kueue.x-k8s.io/pod-group-name":"k","yunikorn.apache.org/app-id":"other"},
		"annotations":{"note":"y","yunikorn.apache.org/task-group-name":"other"}}]`)
	owner.Spec = corev1.PodSpec{PriorityClassName: "high", ImagePullSecrets: []corev1.LocalObjectReference{{Name: "registry"}}}
	pod := buildPlaceholder(t, owner, "not a label value", config.ServiceSettings{PlaceholderImage: "pause", PlaceholderRunAsUser: 7})

	expected := metav1.ObjectMeta{
		Namespace: "ns", Name: "tg", Labels: map[string]string{"team": "x", wellknown.QueueKey: "root.a"},
		Annotations: map[string]string{
			"note":                            "y",
			wellknown.AppIDKey:                "not a label value",
			wellknown.PlaceholderAnnotation:   "true",
			wellknown.TaskGroupNameAnnotation: "w",
			wellknown.TaskGroupsAnnotation:    owner.Annotations[wellknown.TaskGroupsAnnotation],
		},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: "driver", UID: "u", Controller: new(false)}},
	}
	if diff := cmp.Diff(expected, pod.ObjectMeta); diff != "" {
		t.Error(diff)
	}
	spec := pod.Spec
	if spec.PriorityClassName != "high" || len(spec.ImagePullSecrets) != 1 || spec.Containers[0].Image != "pause" ||
		*spec.SecurityContext.RunAsUser != 7 || spec.SecurityContext.RunAsGroup != nil || !gangspec.IsPlaceholder(pod) {
		t.Errorf("spec: %+v", spec)
	}
}

func TestIsPlaceholderUsesFirstValidMarker(t *testing.T) {
	pod := newAnnotatedPod(wellknown.PlaceholderAnnotation, "maybe")
	pod.Labels = map[string]string{wellknown.LegacyPlaceholderLabel: "True"}
	if !gangspec.IsPlaceholder(pod) {
		t.Error("IsPlaceholder ignored the legacy label")
	}
	pod.Annotations[wellknown.LegacyPlaceholderAnnotation] = "false"
	if gangspec.IsPlaceholder(pod) {
		t.Error("the legacy label took precedence over an annotation")
	}
}

func FuzzPlaceholderRequestMatchesTaskGroup(f *testing.F) {
	f.Add(workerGroup)
	f.Add(`[{"name":"a","minMember":"1","minResource":{"a.io/b":1e3,"Memory":"1.5Gi"},"tolerations":[{}]}]`)
	f.Fuzz(func(t *testing.T, text string) {
		pod := newAnnotatedPod(wellknown.TaskGroupsAnnotation, text)
		if g, _ := gangspec.NewReader().ReadAnnotations(pod); g != nil && g.InvalidReason == "" {
			placeholder := buildPlaceholder(t, pod, "app", config.ServiceSettings{})
			if diff := cmp.Diff(g.Groups[0].Request, quantity.ComputePodRequest(placeholder)); diff != "" {
				t.Error(diff)
			}
		}
	})
}
