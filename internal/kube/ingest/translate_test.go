package ingest_test

import (
	"cmp"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
)

// parseYAML parses text after replacing "Y/" with the prefix of YuniKorn's keys.
func parseYAML[T any](text string) *T {
	var object T
	if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "Y/", "yunikorn.apache.org/")), &object); err != nil {
		panic(err)
	}
	return &object
}

func newPod(name, text string) *corev1.Pod {
	pod := parseYAML[corev1.Pod](text)
	pod.Namespace, pod.Name, pod.UID = "ns", name, types.UID("uid-"+name)
	pod.Spec.SchedulerName = cmp.Or(pod.Spec.SchedulerName, wellknown.SchedulerName)
	return pod
}

// fakeLookups returns the same object of each kind for every name.
type fakeLookups struct {
	ingest.EmptyLookups
	namespace     *corev1.Namespace
	priorityClass *schedulingv1.PriorityClass
	volumeClaim   *corev1.PersistentVolumeClaim
	resourceClaim *resourcev1.ResourceClaim
	budgets       []ingest.DisruptionBudget
}

func (s fakeLookups) Namespace(string) *corev1.Namespace                    { return s.namespace }
func (s fakeLookups) PriorityClass(string) *schedulingv1.PriorityClass      { return s.priorityClass }
func (s fakeLookups) VolumeClaim(_, _ string) *corev1.PersistentVolumeClaim { return s.volumeClaim }
func (s fakeLookups) Budgets(string) []ingest.DisruptionBudget              { return s.budgets }
func (s fakeLookups) DeviceClaim(_, _ string) (*resourcev1.ResourceClaim, bool) {
	return s.resourceClaim, false
}

func translatePod(pod string, s fakeLookups) (*model.Pod, []model.RecordEvent) {
	return ingest.NewTranslator(config.Settings{}, constraints.APIFeatures{HasDRA: true}).TranslatePod(newPod("p", pod), nil, s)
}

func expectEqual[T any](t *testing.T, description string, actual, expected T) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("%s:\n     got %+v\nexpected %+v", description, actual, expected)
	}
}

func TestPodsAreClassifiedAsOwnForeignOrIgnored(t *testing.T) {
	const deleted = `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}` + "\n"
	for pod, expected := range map[string]string{
		"spec: {}":                     "own",
		"spec: {schedulerName: other}": "foreign",
		"spec: {schedulerName: other, schedulingGates: [{}]}": "none",
		"spec: {schedulingGates: [{}]}":                       "none",
		deleted:                                               "none",
		deleted + "spec: {nodeName: one}":                     "own terminating",
		"{spec: {nodeName: one}, status: {phase: Failed}}":    "none",
		"spec: {schedulerName: other, nodeName: one}":         "foreign",
		"{metadata: {ownerReferences: [{apiVersion: v1, kind: Node}]}, spec: {schedulerName: other, nodeName: one}}": "foreign static",
	} {
		actual := "none"
		if input, _ := translatePod(pod, fakeLookups{}); input != nil {
			actual = map[bool]string{false: "own", true: "foreign"}[input.UsesOtherScheduler] +
				map[bool]string{true: " terminating"}[input.IsTerminating] + map[bool]string{true: " static"}[input.IsStatic]
		}
		expectEqual(t, pod, actual, expected)
	}
}

func TestAppIDAndQueueFollowPrecedenceAndConflictsAreReported(t *testing.T) {
	type outcome struct {
		app, queue   string
		warningCount int
	}
	const job = "ownerReferences: [{name: train, uid: u, controller: true}], annotations: {scheduling.narwhal/min-members: '2'}"
	for metadata, expected := range map[string]outcome{
		"":                                    {"yunikorn-ns-autogen", "", 0},
		"labels: {Y/app-id: '', queue: q}":    {"yunikorn-ns-autogen", "q", 0},
		"labels: {spark-app-selector: spark}": {"spark", "", 0},
		"labels: {applicationId: a-uniqueautogen}":                                     {"a-uid-p", "", 0},
		"labels: {applicationId: a, queue: q}, annotations: {Y/app-id: a, Y/queue: q}": {"a", "q", 0},
		"labels: {applicationId: b, queue: r}, annotations: {Y/app-id: a, Y/queue: q}": {"a", "q", 2},
		"labels: {Y/app-id: a, Y/queue: q}, annotations: {Y/app-id: b, Y/queue: r}":    {"a", "q", 2},
		job:                                    {wellknown.ComputeOwnerAppID("ns", "train", "u"), "", 0},
		job + ", labels: {applicationId: a}":   {"a", "", 0},
		"annotations: {Y/task-groups: '[{}]'}": {wellknown.ComputeAppIDWithoutOwner("ns", "", "nobody"), "", 1},
	} {
		input, events := translatePod("metadata: {"+metadata+"}", fakeLookups{})
		expectEqual(t, metadata, outcome{input.Submission.App, input.Submission.Queue, len(events)}, expected)
	}
}

func TestSettingsEnableUniqueIDsAndDisableGangs(t *testing.T) {
	settings := config.Settings{
		Admission: config.AdmissionSettings{GeneratesUniqueAppID: true}, Service: config.ServiceSettings{IsGangSchedulingDisabled: true},
	}
	pod := newPod("p", "metadata: {annotations: {scheduling.narwhal/min-members: '2'}}")
	input, _ := ingest.NewTranslator(settings, constraints.APIFeatures{}).TranslatePod(pod, nil, ingest.EmptyLookups{})
	expectEqual(t, "id", input.Submission.App, "ns-uid-p")
	expectEqual(t, "gang", input.Submission.Gang, nil)
}

func TestUserIsParsedFromAnnotationOrLabel(t *testing.T) {
	userWithOwnGroup := func(name string) policy.User { return policy.User{Name: name, Groups: []string{name}} }
	for info, expected := range map[string]policy.User{
		``:                               userWithOwnGroup("legacy"),
		`{"user":"mira","groups":["a"]}`: {Name: "mira", Groups: []string{"a"}},
		`{"user":"mira"}`:                userWithOwnGroup("mira"),
		`{"groups":["a"]}`:               userWithOwnGroup("nobody"),
		`{"user":"mira","groups":"a"}`:   userWithOwnGroup("nobody"),
		`mira`:                           userWithOwnGroup("nobody"),
	} {
		input, _ := translatePod("metadata: {labels: {Y/username: legacy}, annotations: {Y/user.info: '"+info+"'}}", fakeLookups{})
		expectEqual(t, info, input.Submission.User, expected)
		expectEqual(t, info, input.Submission.InvalidReason, "")
	}
	input, _ := translatePod(`metadata: {annotations: {Y/user.info: '{"user":"1 idp|a+b","groups":["a"]}'}}`, fakeLookups{})
	expectEqual(t, "an unusual name", input.Submission.User.Name+input.Submission.InvalidReason, "1 idp|a+b")
}

func TestNamespaceQuotaIgnoresMalformedValues(t *testing.T) {
	for annotations, expected := range map[string]policy.Quota{
		`Y/namespace.quota: '{"cpu":"4","memory":"0"}', Y/namespace.guaranteed: '{"cpu":"1"}', Y/namespace.maxApps: '3'`: {
			MaxResources: resource.List{resource.CPU: 4000, resource.Memory: 0}, GuaranteedResources: resource.List{resource.CPU: 1000}, MaxApplications: 3,
		},
		`Y/namespace.max.cpu: 500m, Y/namespace.max.memory: lots`:                  {MaxResources: resource.List{resource.CPU: 500}},
		`Y/namespace.quota: '{', Y/namespace.max.cpu: '1'`:                         {},
		`Y/namespace.quota: '{"cpu":"0"}', Y/namespace.maxApps: '-1'`:              {MaxResources: resource.List{resource.CPU: 0}},
		`Y/namespace.quota: '{"cpu":4}', Y/namespace.guaranteed: '{"cpu":"four"}'`: {MaxResources: resource.List{resource.CPU: 4000}},
		`Y/namespace.quota: '{"cpu":0.5,"memory":"16GB"}'`:                         {MaxResources: resource.List{resource.CPU: 500}},
		`Y/namespace.guaranteed: '{"cpu":2}'`:                                      {GuaranteedResources: resource.List{resource.CPU: 2000}},
	} {
		input, _ := translatePod("", fakeLookups{
			namespace: parseYAML[corev1.Namespace]("metadata: {annotations: {Y/parentqueue: teams, " + annotations + "}}"),
		})
		expectEqual(t, annotations, input.Submission.NamespaceQuota, expected)
		expectEqual(t, "parent", input.Submission.NamespaceParent, "teams")
	}
}

func TestPodPreemptionAnnotationOverridesPriorityClass(t *testing.T) {
	class := parseYAML[schedulingv1.PriorityClass]("metadata: {annotations: {Y/allow-preemption: 'false'}}")
	for podValue, expected := range map[string]bool{"true": false, "false": true, "True": true, "": true} {
		input, _ := translatePod("{metadata: {annotations: {Y/allow-preemption: '"+podValue+"'}}, spec: {priorityClassName: c}}",
			fakeLookups{priorityClass: class})
		expectEqual(t, "opted out with "+podValue, input.OptsOutOfPreemption, expected)
	}
}

func TestOnlyDaemonSetPodHasRequiredNode(t *testing.T) {
	for owner, expected := range map[string]string{
		"apps/v1, kind: DaemonSet": "one", "example.com/v1, kind: DaemonSet": "", "batch/v1, kind: Job": "",
	} {
		input, _ := translatePod(`
metadata: {ownerReferences: [{apiVersion: `+owner+`}]}
spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
  {matchFields: [{key: metadata.name, operator: In, values: [one]}]}]}}}}`, fakeLookups{})
		expectEqual(t, owner, input.RequiredNode, expected)
	}
}

func TestBudgetSelectorsMatchEvictionAPISemantics(t *testing.T) {
	var s fakeLookups
	for _, pdb := range []string{
		"{metadata: {name: match}, spec: {selector: {matchLabels: {app: a}}}}",
		"{metadata: {name: other}, spec: {selector: {matchLabels: {app: b}}}}",
		"{metadata: {name: all}, spec: {selector: {}}}", "{metadata: {name: none}}",
	} {
		s.budgets = append(s.budgets, ingest.TranslateBudget(parseYAML[policyv1.PodDisruptionBudget](pdb)))
	}
	input, _ := translatePod("metadata: {labels: {app: a}}", s)
	expectEqual(t, "budgets", input.DisruptionBudgets, []string{"/match", "/all"})
}

func TestPodWithMissingClaimIsUnready(t *testing.T) {
	const volume = "spec: {volumes: [{persistentVolumeClaim: {claimName: data}}]}"
	for _, c := range []struct {
		pod      string
		volume   *corev1.PersistentVolumeClaim
		expected string
	}{
		{volume, &corev1.PersistentVolumeClaim{}, ""},
		{volume, nil, `persistentvolumeclaim "data" not found.`},
		{
			volume, &corev1.PersistentVolumeClaim{DeletionTimestamp: &metav1.Time{}},
			`persistentvolumeclaim "data" is being deleted.`,
		},
		{"spec: {nodeName: one, volumes: [{persistentVolumeClaim: {claimName: data}}]}", nil, ""},
		{"spec: {resourceClaims: [{name: a, resourceClaimName: gpus}]}", nil, `resourceclaim "gpus" not found.`},
		{"spec: {resourceClaims: [{name: a, resourceClaimTemplateName: t}]}", nil, `The resourceclaim for "a" has not been created yet.`},
	} {
		input, _ := translatePod(c.pod, fakeLookups{volumeClaim: c.volume})
		expectEqual(t, c.pod, input.UnreadyReason, c.expected)
	}
}

func TestDeviceCountsMatchResourceQuotaSemantics(t *testing.T) {
	input, _ := translatePod("spec: {resourceClaims: [{name: a, resourceClaimName: c}, {name: b, resourceClaimName: c}]}", fakeLookups{resourceClaim: parseYAML[resourcev1.ResourceClaim](`
spec: {devices: {requests: [
  {exactly: {deviceClassName: gpu, count: 2}},
  {exactly: {deviceClassName: nic, allocationMode: All}},
  {firstAvailable: [{deviceClassName: gpu, count: 1}, {deviceClassName: gpu, count: 4}]}]}}`)})
	expectEqual(t, "devices", input.Devices,
		resource.List{"gpu.deviceclass.resource.k8s.io/devices": 6, "nic.deviceclass.resource.k8s.io/devices": 32})
}

func TestPodLifecycleFieldsAreTranslated(t *testing.T) {
	const controlled = "metadata: {ownerReferences: [{kind: ReplicaSet, controller: true}]}\n"
	type lifecycleFlags struct{ isPermanent, isRecreated, toleratesCordon bool }
	for pod, expected := range map[string]lifecycleFlags{
		"metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet}]}": {}, // not pinned to a node
		"{metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet}]}, spec: {schedulerName: other, nodeName: one}}": {
			isPermanent: true,
		},
		"{metadata: {annotations: {kubernetes.io/config.mirror: x}}, spec: {nodeName: one}}":                  {isPermanent: true},
		controlled + "spec: {restartPolicy: Always}":                                                          {isRecreated: true},
		controlled + "spec: {restartPolicy: OnFailure}":                                                       {},
		"spec: {restartPolicy: Always}":                                                                       {},
		"spec: {tolerations: [{operator: Exists}]}":                                                           {toleratesCordon: true},
		"spec: {tolerations: [{key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoExecute}]}": {},
	} {
		input, _ := translatePod(pod, fakeLookups{})
		expectEqual(t, pod, lifecycleFlags{input.IsPermanent, input.IsRecreatedOnFailure, input.ToleratesCordon}, expected)
	}
	input, _ := translatePod(`
metadata: {deletionTimestamp: "2026-01-01T00:00:30Z", annotations: {scheduling.narwhal/follows: first}}
spec: {nodeName: one}`, fakeLookups{})
	expectEqual(t, "deletion timestamp", input.DeletionTimestamp.UTC().Second(), 30)
	expectEqual(t, "originator UID", input.OriginatorUID, "first")
	input, _ = translatePod("{spec: {schedulerName: other}, status: {nominatedNodeName: one}}", fakeLookups{})
	expectEqual(t, "a nominated foreign pod", input.UsesOtherScheduler && input.Node == "" && input.NominatedNodeName == "one", true)
}

func TestEachGangHasSeparateApplication(t *testing.T) {
	const (
		declares  = "annotations: {scheduling.narwhal/min-members: '2'}"
		joins     = "annotations: {Y/task-group-name: w}"
		generated = "Y/app-id: yunikorn-ns-autogen"
	)
	owner := func(kind, name string) string {
		return ", ownerReferences: [{controller: true, kind: " + kind + ", name: " + name + ", uid: " + name + "}]"
	}
	jobSet := func(uid string) string {
		return ", labels: {jobset.sigs.k8s.io/jobset-name: set, jobset.sigs.k8s.io/jobset-uid: " + uid + "}"
	}
	applications := [][]string{
		{"", "labels: {" + generated + "}", "labels: {}" + owner("Job", "a")},
		{declares, joins + ", labels: {" + generated + "}"},
		{declares + ", labels: {queue: other}"},
		{declares + ", labels: {Y/username: mira}"},
		{
			declares + owner("Job", "a"), joins + owner("Job", "a") + ", labels: {" + generated + "}",
			joins + owner("Job", "a") + ", labels: {Y/app-id: ns-uniqueautogen}",
		},
		{declares + owner("Job", "b")},
		{declares + owner("Job", "a") + jobSet("u"), declares + owner("Job", "b") + jobSet("u")},
		{declares + owner("Job", "a") + jobSet("v")},
		{
			declares + owner("ReplicaSet", "web-h1") + ", labels: {pod-template-hash: h1}",
			declares + owner("ReplicaSet", "web-h2") + ", labels: {pod-template-hash: h2}",
		},
	}
	seen := map[string]int{}
	for i, pods := range applications {
		for _, metadata := range pods {
			input, _ := translatePod("metadata: {"+metadata+"}", fakeLookups{})
			if first, found := seen[input.Submission.App]; found && first != i {
				t.Errorf("%s shares %s with %s", metadata, input.Submission.App, applications[first][0])
			}
			seen[input.Submission.App] = i
			expectEqual(t, metadata+": generated", input.Submission.HasGeneratedID, i == 0)
		}
	}
	expectEqual(t, "applications", len(seen), len(applications))
}

func TestIgnoredAnnotationsProduceWarnings(t *testing.T) {
	largeTaskGroup := `Y/task-groups: '[{"name":"w","minMember":10000,"minResource":{},"annotations":{"a":"` +
		strings.Repeat("x", 7000) + `"}}]'`
	const gang = "scheduling.narwhal/min-members: '2', "
	for annotations, expected := range map[string]string{
		"Y/user.info: mira":        "user.info",
		"Y/allow-preemption: 'no'": `"no"`,
		gang + "Y/schedulingPolicyParameters: gangSchedulingStyle=hard":                  "Soft, Hard or Wait",
		gang + "Y/schedulingPolicyParameters: placeholderTimeoutInSeconds=5m":            "whole number",
		gang + "Y/schedulingPolicyParameters: timeout=5":                                 `"timeout=5"`,
		"scheduling.narwhal/min-members: '10000', Y/queue: " + strings.Repeat("q", 7000): "limit of 64 MiB",
		"scheduling.narwhal/required-topology: rack":                                     "only a gang",
		`Y/task-groups: '[{"name":"w","minMember":1,"minResource":{},"toleration":[]}]'`: `unknown field "toleration"`,
		"Y/task-groups: '[" + strings.Repeat("{},", 256) + "{}]'":                        "the limit is 256",
		largeTaskGroup: "limit of 64 MiB",
	} {
		_, events := translatePod("metadata: {annotations: {"+annotations+"}}", fakeLookups{})
		if len(events) != 1 || !events[0].IsWarning || !strings.Contains(events[0].Message, expected) {
			t.Errorf("%.100s: expected a warning with %s, got %+v", annotations, expected, events)
		}
	}
}

func TestOversizedIdentitiesAreRejected(t *testing.T) {
	tooManyGroups := `Y/user.info: '{"user":"a","groups":[` + strings.Repeat(`"g",`, 4096) + `"g"]}'`
	for annotations, expected := range map[string]string{
		"Y/app-id: " + strings.Repeat("a", 1024):                      "",
		"Y/app-id: " + strings.Repeat("a", 1025):                      "the application id has 1025 bytes, and the limit is 1024",
		`Y/user.info: '{"user":"` + strings.Repeat("a", 2000) + `"}'`: "the user's name has 2000 bytes, and the limit is 1024",
		tooManyGroups: "annotation " + wellknown.UserInfoAnnotation + " has 4097 groups, and the limit is 4096",
	} {
		input, _ := translatePod("metadata: {annotations: {"+annotations+"}}", fakeLookups{})
		expectEqual(t, annotations[:20], input.Submission.InvalidReason, expected)
	}
}

func TestInfeasibleResizeIsNotApproved(t *testing.T) {
	const pod = `
metadata: {annotations: {scheduling.narwhal/binding: '{"uid": "uid-p", "resources": {"main":{"requests":{"cpu":"1"}}}}'}}
spec: {nodeName: one, containers: [{name: main, resources: {requests: {cpu: 1000}}}]}
`
	input, _ := translatePod(pod, fakeLookups{})
	if actual := input.UncheckedUsage.RequestIncrease[resource.CPU]; actual != 999_000 {
		t.Errorf("the CPU request increases by %d, expected 999000", actual)
	}
	input, _ = translatePod(pod+"status: {conditions: [{type: PodResizePending, reason: Infeasible}]}", fakeLookups{})
	if input.UncheckedUsage != nil {
		t.Errorf("an infeasible resize is submitted for approval: %+v", input.UncheckedUsage)
	}
}
