package ingest_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
)

// podGroupLookups returns err, or a PodGroup with spec, for every kind and name.
type podGroupLookups struct {
	fakeLookups
	spec      string
	err       error
	memberPod *corev1.Pod
}

func (g podGroupLookups) Pod(_, _ string) *corev1.Pod { return g.memberPod }

func (g podGroupLookups) PodGroup(group wellknown.ExternalGroup) (*podgroup.PodGroup, error) {
	if g.err != nil {
		return nil, g.err
	}
	object := parseYAML[unstructured.Unstructured]("{kind: PodGroup, metadata: {namespace: ns, name: " +
		group.Name + "}, spec: " + g.spec + "}")
	return podgroup.ParsePodGroup(group.Source, object), nil
}

func newDefaultTranslator() *ingest.Translator {
	return ingest.NewTranslator(config.Load(nil, nil).Settings, constraints.APIFeatures{HasDRA: true})
}

// formatGang formats the gang of input as one line.
func formatGang(input *model.Pod) string {
	s := input.Submission
	if s.Gang == nil {
		return "none " + s.GangLookupError
	}
	words := []string{input.TaskGroup + " of"}
	for _, g := range s.Gang.Groups {
		words = append(words, fmt.Sprint(g.Name, "=", g.MinMember))
	}
	for _, flag := range []struct {
		isSet bool
		text  string
	}{
		{s.Gang.WaitsForAllMembers, "wait-all"}, {s.Gang.EvictsAllMembers, "evict-all"}, {s.Gang.IsTopologyRequired, "in " + s.Gang.TopologyLabel},
		{s.Queue != "", "for " + s.Queue}, {len(s.Gang.MinResources) > 0, fmt.Sprint(len(s.Gang.MinResources), " resources")},
		{s.Gang.InvalidReason != "", s.Gang.InvalidReason},
	} {
		if flag.isSet {
			words = append(words, flag.text)
		}
	}
	return strings.Join(words, " ")
}

const (
	nativeGroupYAML       = "spec: {schedulingGroup: {podGroupName: g}}"
	volcanoGroupYAML      = "metadata: {annotations: {scheduling.k8s.io/group-name: g}}"
	coschedulingGroupYAML = "metadata: {labels: {scheduling.x-k8s.io/pod-group: g}}"
	lwsLabelsYAML         = "leaderworkerset.sigs.k8s.io/name: llm, leaderworkerset.sigs.k8s.io/group-index: '0'"
	kueueAnnotationsYAML  = "kueue.x-k8s.io/pod-group-name: g, kueue.x-k8s.io/pod-group-total-count: '3'"
)

func TestEachDeclarationTranslatesToGang(t *testing.T) {
	for _, c := range []struct{ pod, spec, expected string }{
		{nativeGroupYAML, "{schedulingPolicy: {gang: {minCount: 3}}}", "members of members=3 wait-all"},
		{nativeGroupYAML, "{schedulingPolicy: {basic: {}}}", "none "},
		{
			nativeGroupYAML,
			"{schedulingPolicy: {gang: {minCount: 2}}, disruptionMode: {all: {}}, schedulingConstraints: {topology: [{key: rack}]}}",
			"members of members=2 wait-all evict-all in rack",
		},
		{nativeGroupYAML, "{schedulingPolicy: {gang: {minCount: 2}}, disruptionMode: PodGroup}", "members of members=2 wait-all evict-all"},
		{volcanoGroupYAML, "{minMember: 4, queue: lab}", "members of members=4 wait-all for lab"},
		{
			volcanoGroupYAML, "{minMember: 4, queue: default, minResources: {cpu: 4, requests.cpu: 4, count/pods: 4}}",
			"members of members=4 wait-all 1 resources",
		},
		{volcanoGroupYAML, "{minMember: 1}", "none "},
		{
			volcanoGroupYAML, "{minMember: 4, minTaskMember: {ps: 1, worker: 2, spare: 0}}",
			"members of ps=1 worker=2 other members=1 wait-all",
		},
		{volcanoGroupYAML, "{minMember: 2, minTaskMember: {ps: 1, worker: 2}}", "members of members=2 wait-all"},
		{
			"metadata: {labels: {queue: own, volcano.sh/task-spec: ps}, annotations: {scheduling.k8s.io/group-name: g}}",
			"{minMember: 2, queue: lab, minTaskMember: {ps: 2}}", "ps of ps=2 wait-all for own",
		},
		{coschedulingGroupYAML, "{minMember: 2}", "members of members=2 wait-all"},
		{
			coschedulingGroupYAML, "{minMember: two}",
			`members of wait-all coscheduling PodGroup g: spec.minMember: "two" is not a whole number`,
		},
		{coschedulingGroupYAML, "{minMember: -2}", "members of wait-all coscheduling PodGroup g: spec.minMember: -2 is negative"},
		{
			coschedulingGroupYAML, "{minMember: 10001}",
			"members of wait-all coscheduling PodGroup g: spec.minMember: is 10001, and the limit is 10000",
		},
		{coschedulingGroupYAML, "[]", `members of wait-all coscheduling PodGroup g: spec: "[]" is not an object`},
		{
			"metadata: {labels: {" + lwsLabelsYAML +
				", leaderworkerset.sigs.k8s.io/worker-index: '0'}, annotations: {leaderworkerset.sigs.k8s.io/size: '3'}}",
			"", "leader of leader=1 worker=2",
		},
		{
			"metadata: {labels: {" + lwsLabelsYAML +
				"}, annotations: {leaderworkerset.sigs.k8s.io/size: '3', scheduling.narwhal/disruption: all}}",
			"", "worker of leader=1 worker=2 evict-all",
		},
		{"metadata: {labels: {" + lwsLabelsYAML + "}, annotations: {leaderworkerset.sigs.k8s.io/size: '1'}}", "", "none "},
		{
			"metadata: {labels: {" + lwsLabelsYAML + "}}", "",
			`worker of group 0 of LeaderWorkerSet llm: annotation leaderworkerset.sigs.k8s.io/size: "" is not a whole number from 1 to 10000`,
		},
		{"metadata: {annotations: {" + kueueAnnotationsYAML + "}}", "", "members of members=3 wait-all"},
		{
			"metadata: {annotations: {" + kueueAnnotationsYAML + ", kueue.x-k8s.io/pod-group-fast-admission: 'true'}}",
			"", "members of members=3",
		},
		// Only the declaration with the highest precedence applies.
		{
			"metadata: {annotations: {" + kueueAnnotationsYAML + ", scheduling.k8s.io/group-name: g}}",
			"{minMember: 5}", "members of members=5 wait-all",
		},
		{
			"metadata: {annotations: {scheduling.narwhal/min-members: '2', Y/task-group-name: w}}\n" + nativeGroupYAML,
			"", "members of members=2",
		},
		{"metadata: {annotations: {Y/task-group-name: w}}\n" + nativeGroupYAML, "", "none "},
	} {
		input, _ := newDefaultTranslator().TranslatePod(newPod("p", c.pod), nil, podGroupLookups{spec: c.spec})
		expectEqual(t, c.pod+" "+c.spec, formatGang(input), c.expected)
	}
}

func TestExternalGroupOverridesApplicationID(t *testing.T) {
	readAppID := func(pod string, settings map[string]string) string {
		loaded := config.Load(nil, &corev1.ConfigMap{Data: settings})
		return ingest.NewTranslator(loaded.Settings, constraints.APIFeatures{}).ReadIdentity(newPod("p", pod)).App
	}
	const named = "metadata: {labels: {applicationId: mine, scheduling.x-k8s.io/pod-group: g}}"
	expectEqual(t, "with an id", readAppID(named, nil), readAppID(coschedulingGroupYAML, nil))
	expectEqual(t, "another kind", readAppID(volcanoGroupYAML, nil) == readAppID(coschedulingGroupYAML, nil), false)
	expectEqual(t, "source not in use", readAppID(named, map[string]string{"service.gangSources": "Volcano, kueue"}), "mine")
	expectEqual(t, "no gangs", readAppID(named, map[string]string{"service.disableGangScheduling": "true"}), "mine")
	expectEqual(t, "min-members in a LeaderWorkerSet",
		readAppID("metadata: {labels: {"+lwsLabelsYAML+"}, annotations: {scheduling.narwhal/min-members: '2'}}", nil),
		readAppID("metadata: {labels: {"+lwsLabelsYAML+"}}", nil))
}

func TestPodTracksPodGroupChanges(t *testing.T) {
	translator, pod := newDefaultTranslator(), newPod("p", volcanoGroupYAML)
	var input *model.Pod
	versions := map[string]bool{}
	for _, step := range []struct {
		lookups            podGroupLookups
		node               string
		expected           string
		expectedEventCount int
	}{
		{podGroupLookups{err: podgroup.ErrNotServed}, "", "none ", 1},
		{
			podGroupLookups{err: podgroup.ErrNotFound}, "",
			"none The pod waits for its Volcano PodGroup g, which does not exist in namespace ns.", 0,
		},
		{
			podGroupLookups{err: errors.New("forbidden")}, "",
			"none The pod waits for its Volcano PodGroup g, which cannot be read: forbidden.", 0,
		},
		{podGroupLookups{spec: "{minMember: 4, queue: a, networkTopology: {}}"}, "", "members of members=4 wait-all for a", 1},
		{podGroupLookups{spec: "{minMember: 1, queue: a}"}, "", "none ", 0},
		{podGroupLookups{spec: "{minMember: 3, queue: b}"}, "", "members of members=3 wait-all for b", 0},
		{podGroupLookups{spec: "{minMember: 2, queue: c}"}, "one", "members of members=2 wait-all for b", 0},
		{podGroupLookups{err: podgroup.ErrNotFound}, "one", "members of members=2 wait-all for b", 0},
	} {
		var events []model.RecordEvent
		pod.Spec.NodeName = step.node
		input, events = translator.TranslatePod(pod, input, step.lookups)
		expectEqual(t, "gang", formatGang(input), step.expected)
		expectEqual(t, step.expected+": events", len(events), step.expectedEventCount)
		if g := input.Submission.Gang; g != nil {
			versions[g.Version] = true
		}
	}
	expectEqual(t, "versions", len(versions), 3)
}

func TestMembersShareNamedClaimsAndPlaceholdersReserveTemplateClaims(t *testing.T) {
	const member = `
metadata: {annotations: {scheduling.narwhal/min-members: '2'}}
spec: {resourceClaims: [{name: a, resourceClaimName: common}, {name: b, resourceClaimTemplateName: each}]}
status: {resourceClaimStatuses: [{name: b, resourceClaimName: m-b}]}`
	lookups := podGroupLookups{memberPod: newPod("m", member),
		resourceClaim: parseYAML[resourcev1.ResourceClaim](
			"{metadata: {name: common}, spec: {devices: {requests: [{exactly: {deviceClassName: gpu, count: 2}}]}}}")}
	twoGPUs := resource.List{resource.Name("gpu" + corev1.ResourceClaimsPerClass): 2}

	input, _ := newDefaultTranslator().TranslatePod(lookups.memberPod, nil, lookups)
	expectEqual(t, "shared claims", input.Claims, []model.Claim{{Name: "common", Devices: twoGPUs}})
	placeholder := newPod("tg", "metadata: {annotations: {internal.Y/placeholder: 'true', scheduling.narwhal/model: m}}")
	input, _ = newDefaultTranslator().TranslatePod(placeholder, nil, lookups)
	expectEqual(t, "the placeholder's devices", input.Devices, twoGPUs)
	input, _ = newDefaultTranslator().TranslatePod(placeholder, input, podGroupLookups{})
	expectEqual(t, "after its template pod is deleted", input.Devices, twoGPUs)
}

func TestOnlySucceededGangMembersGetSuccessRecord(t *testing.T) {
	const member = "metadata: {annotations: {scheduling.narwhal/min-members: '2'}, ownerReferences: [{name: j, uid: u, controller: true}]}\n"
	translator := newDefaultTranslator()
	live, _ := translator.TranslatePod(newPod("p", member), nil, ingest.EmptyLookups{})
	expectEqual(t, "a member", translator.TranslateSucceededMember(newPod("p", member+"status: {phase: Succeeded}")),
		&model.SucceededMember{UID: live.UID, Namespace: "ns", App: live.Submission.App, Owner: live.Owner, TaskGroup: live.TaskGroup})
	for _, pod := range []string{
		member + "status: {phase: Failed}", "status: {phase: Succeeded}",
		member + "spec: {schedulerName: other}\nstatus: {phase: Succeeded}",
	} {
		expectEqual(t, pod, translator.TranslateSucceededMember(newPod("p", pod)), nil)
	}
}
