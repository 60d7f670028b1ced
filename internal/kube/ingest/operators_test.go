package ingest_test

import (
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

func TestOperatorPodsShareGangAndReferenceController(t *testing.T) {
	const (
		headTaskGroups      = `Y/task-groups: '[{"name": "headgroup", "minMember": 1, "minResource": {}}]'`
		submitterTaskGroups = `Y/task-groups: '[{"name": "submittergroup", "minMember": 1, "minResource": {}}]'`
		jobSetLabels        = "jobset.sigs.k8s.io/jobset-name: set, jobset.sigs.k8s.io/jobset-uid: s, jobset.sigs.k8s.io/restart-attempt: "
		lwsLabels           = "leaderworkerset.sigs.k8s.io/name: llm, leaderworkerset.sigs.k8s.io/group-index: '0', " +
			"leaderworkerset.sigs.k8s.io/worker-index: "
		lwsSize = "leaderworkerset.sigs.k8s.io/size: '2'"
	)
	appByGang, gangByApp := map[string]string{}, map[string]string{}
	for _, pod := range []struct{ gang, owner, labels, annotations, controller, instanceID string }{
		{"job tune", "kind: RayCluster, name: tune-vnzlx", "", submitterTaskGroups, "RayJob/tune", "u"},
		{"job tune", "kind: RayCluster, name: tune-q67d5", "", submitterTaskGroups, "RayJob/tune", "u"},
		{"job tune", "kind: Job, name: tune", "", submitterTaskGroups + ", Y/task-group-name: submittergroup", "Job/tune", "u"},
		{"job tune-two", "kind: RayCluster, name: tune-two-vnzlx", "", submitterTaskGroups, "RayJob/tune-two", "u"},
		{"cluster", "kind: RayCluster, name: tune-large", "", headTaskGroups, "RayCluster/tune-large", "u"},
		{"job's PodGroup", "kind: RayCluster, name: tune-vnzlx", "", "scheduling.k8s.io/group-name: ray-tune-pg", "RayJob/tune", "u"},
		{
			"cluster's PodGroup", "kind: RayCluster, name: tune-large", "",
			"scheduling.k8s.io/group-name: ray-tune-large-pg", "RayCluster/tune-large", "u",
		},
		{"stage of 2", "kind: Job, name: set-a-0", jobSetLabels + "'0'", "scheduling.narwhal/min-members: '2'", "JobSet/set", "s/0"},
		{"stage of 2", "kind: Job, name: set-a-1", jobSetLabels + "'1'", "scheduling.narwhal/min-members: '2'", "JobSet/set", "s/1"},
		{"stage of 4", "kind: Job, name: set-b-0", jobSetLabels + "'0'", "scheduling.narwhal/min-members: '4'", "JobSet/set", "s/0"},
		{"group", "kind: StatefulSet, name: llm", lwsLabels + "'0'", lwsSize, "Leader/p", ""},
		{
			"group", "kind: StatefulSet, name: p", lwsLabels + "'1'",
			lwsSize + ", leaderworkerset.sigs.k8s.io/leader-name: p", "Leader/p", "u",
		},
		{"group", "kind: StatefulSet, name: p", lwsLabels + "'1'", lwsSize, "StatefulSet/p", "u"},
		{"set with task groups", "kind: Job, name: set-a-0", jobSetLabels + "'0'", headTaskGroups, "JobSet/set", "s/0"},
		{"set with task groups", "kind: Job, name: set-b-0", jobSetLabels + "'0'", "Y/task-group-name: headgroup", "JobSet/set", "s/0"},
		{
			"deployment", "kind: ReplicaSet, name: web-b", "pod-template-hash: b",
			"scheduling.narwhal/min-members: '2'", "ReplicaSet/web-b", "u",
		},
		{
			"deployment", "kind: ReplicaSet, name: web-a",
			"pod-template-hash: a, Y/app-id: " + wellknown.ComputeOwnerAppID("ns", "web-a", "u"),
			"scheduling.narwhal/min-members: '2'", "ReplicaSet/web-a", "u",
		},
		{"no gang", "kind: Job, name: lone", "", "", "", ""},
	} {
		text := "metadata: {ownerReferences: [{" + pod.owner + ", uid: u, controller: true}], labels: {" +
			pod.labels + "}, annotations: {" + pod.annotations + "}}"
		input, _ := newDefaultTranslator().TranslatePod(newPod("p", text), nil, podGroupLookups{spec: "{minMember: 2}"})
		expectEqual(t, text, input.Controller, model.ControllerRef{Name: pod.controller, InstanceID: pod.instanceID})
		if app := input.Submission.App; appByGang[pod.gang] == "" && gangByApp[app] == "" {
			appByGang[pod.gang], gangByApp[app] = app, pod.gang
		}
		expectEqual(t, "the gang of "+text, gangByApp[input.Submission.App], pod.gang)
	}
}
