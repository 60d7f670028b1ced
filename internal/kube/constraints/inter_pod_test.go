package constraints

import (
	"fmt"
	"slices"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

const (
	replicaOwnerYAML = "metadata: {ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, uid: web, controller: true}]}"
	appLabelsYAML    = "metadata: {labels: {app: web, tier: front}}"
	appSelectorYAML  = "labelSelector: {matchLabels: {app: web, tier: front}}"
	antiAffinityYAML = "spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " +
		"[{topologyKey: kubernetes.io/hostname, " + appSelectorYAML + "}]}}}"
)

func TestFirstNodeWithMaxScoreIsFoundWithoutScoringAllNodes(t *testing.T) {
	const (
		preferred            = "preferredDuringSchedulingIgnoredDuringExecution"
		jobOwnerYAML         = "metadata: {ownerReferences: [{apiVersion: batch/v1, kind: Job, uid: j, controller: true}]}"
		softAntiAffinityYAML = "spec: {affinity: {podAntiAffinity: {" + preferred +
			": [{weight: 1, podAffinityTerm: {topologyKey: pool, " + appSelectorYAML + "}}]}}}"
	)
	buildSpreadYAML := func(topologyKey string) string {
		return "spec: {topologySpreadConstraints: [{maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, topologyKey: " +
			topologyKey + ", " + appSelectorYAML + "}]}"
	}
	buildPoolAffinityYAML := func(pool string) string {
		return "spec: {affinity: {nodeAffinity: {" + preferred +
			": [{weight: 1, preference: {matchExpressions: [{key: pool, operator: In, values: [" + pool + "]}]}}]}}}"
	}
	// There are six nodes, and node i is in zone i%3 and pool i.
	for name, tc := range map[string]struct {
		pod                  string
		shouldSpreadReplicas bool
		expected             []int
	}{
		"replicas":                     {replicaOwnerYAML, true, []int{0, 1, 2, 3, 4, 5, 0}},
		"replica spreading disabled":   {replicaOwnerYAML, false, []int{0, 0}},
		"Job pods":                     {jobOwnerYAML, true, []int{0, 0}},
		"zone spread":                  {buildSpreadYAML(zoneLabel), true, []int{0, 1, 2, 0}},
		"topology key on no node":      {buildSpreadYAML("rack"), true, []int{0, 0}},
		"preferred anti-affinity":      {softAntiAffinityYAML, true, []int{0, 1, 2, 3, 4, 5, 0}},
		"preferred pool":               {buildPoolAffinityYAML("p4"), true, []int{4, 4}},
		"preferred pool without nodes": {buildPoolAffinityYAML("spot"), true, []int{0, 0}},
	} {
		c, _ := newCheckerWithoutInformers(t)
		c.SetReplicaSpreading(tc.shouldSpreadReplicas)
		var nodes []string
		for i := range 6 {
			c.SetNode(newBenchNode(i))
			nodes = append(nodes, newBenchNode(i).Name)
		}
		var actual []int
		for i := range tc.expected {
			uid := model.UID(fmt.Sprint("p", i))
			c.SetPod(parsePod(string(uid), appLabelsYAML, tc.pod))
			cycle, _ := c.PreFilter(uid)
			actual = append(actual, slices.IndexFunc(nodes, cycle.HasMaxScore))
			c.AssignPod(uid, nodes[max(actual[i], 0)])
		}
		if !slices.Equal(actual, tc.expected) {
			t.Errorf("%s: the first nodes with the maximum score are %v, expected %v", name, actual, tc.expected)
		}
	}
}

func TestOnlyRelatedPodsRequeuePendingPod(t *testing.T) {
	c, _ := newCheckerWithoutInformers(t)
	c.SetNode(newBenchNode(0))
	for name, tc := range map[string]struct {
		documents         []string
		isRequeueExpected bool
	}{
		"matching-labels": {[]string{appLabelsYAML}, true},
		"anti-affinity":   {[]string{antiAffinityYAML}, true},
		"plain":           {nil, false},
		"partial-match":   {[]string{"metadata: {labels: {app: db, tier: front}}"}, false},
		"other-namespace": {[]string{appLabelsYAML, antiAffinityYAML, "metadata: {namespace: blue}"}, false},
		"port":            {[]string{"spec: {containers: [{ports: [{hostPort: 80}]}]}"}, false},
	} {
		c.SetPod(parsePod("pending", appLabelsYAML, antiAffinityYAML))
		c.SetPod(parsePod(name, tc.documents...))
		c.AssignPod(model.UID(name), "n0")
		c.PreFilter("pending")
		requeueKeys := c.RequeueKeys("pending")
		if c.SetPod(parsePod(name, append(tc.documents, "metadata: {deletionTimestamp: '2030-01-01T00:00:00Z'}")...)) {
			t.Errorf("%s: the start of termination requeues all pods", name)
		}
		isRequeueKey := func(eventKey model.EventKey) bool { return slices.Contains(requeueKeys, eventKey) }
		if requeues := slices.ContainsFunc(c.EventKeys(model.UID(name)), isRequeueKey); requeues != tc.isRequeueExpected {
			t.Errorf("%s: requeues is %v, expected %v", name, requeues, tc.isRequeueExpected)
		}
		c.RemovePod(model.UID(name))
	}
}

func TestIndexedPodsAreEquivalentUntilSelectorUsesIndexLabel(t *testing.T) {
	c, _ := newCheckerWithoutInformers(t)
	one := parsePod("one", appLabelsYAML, antiAffinityYAML, "metadata: {labels: {index: a}}")
	two := parsePod("two", appLabelsYAML, antiAffinityYAML, "metadata: {labels: {index: b}}")
	c.SetPod(one)
	c.SetPod(two)
	if ComputeSignature(one) != ComputeSignature(two) || c.AntiAffinityHash("one") != (model.Digest{}) {
		t.Error("the pods are not equivalent in an empty cluster")
	}
	c.SetPod(parsePod("placed", appLabelsYAML, antiAffinityYAML))
	c.AssignPod("placed", "n0")
	before := c.AntiAffinityHash("placed")
	if c.AntiAffinityHash("one") != c.AntiAffinityHash("two") {
		t.Error("AntiAffinityHash depends on a label that no selector uses")
	}
	c.SetPod(parsePod("index-selector", "spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: "+
		"[{labelSelector: {matchLabels: {index: a}}}]}}}"))
	c.AssignPod("index-selector", "n0")
	if c.AntiAffinityHash("one") == c.AntiAffinityHash("two") || c.AntiAffinityHash("placed") == before {
		t.Error("AntiAffinityHash does not reflect a newly selected label")
	}
}
