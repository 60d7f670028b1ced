package yunikornapi_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi/wsv1"
)

func TestUsageShowsExplicitAndWildcardResourceLimits(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	f.addNode("n1", 8)
	f.addPods(newPod("p", "job", "root.lab.etl", 100))
	used := `"resourceUsage":{"pods":1,"vcore":100},"runningApplications":["job"]`
	expectResponse(t, f.sendGetRequest(partitionPath+"/usage/users"), 200,
		`[{"userName":"sys/mira","queues":{"queuePath":"root","children":[{"queuePath":"root.lab","maxApplications":3}]}},`,
		`{"userName":"tomas","groups":{"job":"*"},`, `{"queuePath":"root.lab",`+used+`,"maxApplications":2,`)
	expectResponse(t, f.sendGetRequest(partitionPath+"/usage/groups"), 200,
		`{"groupName":"*","applications":["job"]`, `{"queuePath":"root.lab",`+used+`,"maxApplications":4,`,
		`{"groupName":"optics","queues"`)

	f.reloadQueues(strings.Replace(teamQueuesYAML, `groups: ["*"]`, "groups: [vision]", 1))
	expectResponse(t, f.sendGetRequest(partitionPath+"/usage/groups"), 200, `[{"groupName":"optics"`)
	f.removePod("p")
	expectResponse(t, f.sendGetRequest(partitionPath+"/usage/user/tomas"), 404)
}

func TestResourceHistoryCountsWholeSecondsOfTerminatedPods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, teamQueuesYAML)
		f.addNode("n1", 8)
		f.addPods(newPod("p1", "job", "root.lab.etl", 100), newPod("p2", "job", "root.lab.etl", 200))
		f.advanceTime(2900 * time.Millisecond)
		f.removePod("p1")
		expectResponse(t, f.sendGetRequest(partitionPath+"/application/job"), 200,
			`"resourceHistory":{"resourceUsage":{"UNKNOWN":{"pods":2,"vcore":200}}}`)
		f.advanceTime(time.Second)
		f.removePod("p2")
		expectResponse(t, f.sendGetRequest(partitionPath+"/application/job"), 200, `{"UNKNOWN":{"pods":5,"vcore":800}}`)

		f.advanceTime(time.Minute)
		expectResponse(t, f.sendGetRequest(partitionPath+"/application/job"), 404)
		f.addPods(newPod("p3", "job", "root.lab.etl", 100))
		expectResponse(t, f.sendGetRequest(partitionPath+"/application/job"), 200, `"resourceHistory":{}`)
	})
}

func TestPreemptionShowsInQueuesPodsHistoryAndEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, `partitions: [{name: default, queues: [{name: root, submitacl: "*", queues: [
			{name: borrower}, {name: owner, resources: {guaranteed: {vcore: 1}}}]}]}]`)
		f.addNode("n1", 1)
		f.addPods(newPod("victim", "low", "root.borrower", 1000))
		f.addPods(newPod("preemptor", "high", "root.owner", 1000))
		expectResponse(t, f.sendGetRequest(partitionPath+"/application/high"), 200,
			`"schedulingAttempted":true`, `"triggeredScaleUp":true`, "0/1 nodes are available")
		f.advanceTime(31 * time.Second)
		expectResponse(t, f.sendGetRequest(partitionPath+"/queue/root.borrower"), 200, `"preemptingResource":{"pods":1,"vcore":1000}`)
		expectResponse(t, f.sendGetRequest(partitionPath+"/application/low"), 200, `"preempted":true`)
		expectResponse(t, f.sendGetRequest(partitionPath+"/application/high"), 200, `"triggeredPreemption":true`)
		expectResponse(t, f.sendGetRequest("/metrics"), 200, `yunikorn_queue_resource{queue="root",resource="vcore",state="preempting"} 1000`)

		f.removePod("victim")
		expectResponse(t, f.sendGetRequest(partitionPath+"/application/low"), 200, `"preemptedResource":{"UNKNOWN":{"pods":31,"vcore":31000}}`)
		expectResponse(t, f.sendGetRequest("/ws/v1/events/batch"), 200, `"eventChangeType":3,"eventChangeDetail":501,"referenceID":"victim"`)
	})
}

func TestUtilizationBucketsIncludeUpperBoundAndExcludeForeignPods(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	for name, millicores := range map[string]int64{"tenth": 100, "over": 101, "full": 1000, "overfull": 1500, "foreign": 900} {
		f.addNode(name, 1)
		pod := newPod(name, "job", "root.a/b", millicores)
		pod.Node, pod.UsesOtherScheduler, pod.IsStatic = name, name == "foreign", name == "foreign"
		f.addPods(pod)
	}
	actual := map[string]int{}
	for _, u := range decodeResponse[[]wsv1.Utilization](t, f.sendGetRequest("/ws/v1/scheduler/node-utilizations"))[0].Resources {
		for _, bucket := range u.Buckets {
			if u.Resource == resource.CPU && bucket.NodeCount > 0 {
				actual[bucket.Name] = bucket.NodeCount
			}
		}
	}
	if diff := cmp.Diff(map[string]int{"0-10%": 2, "10-20%": 1, "90-100%": 2}, actual); diff != "" {
		t.Error(diff)
	}
	expectResponse(t, f.sendGetRequest(partitionPath+"/node/foreign"), 200, `"foreign":"static"`)
	expectResponse(t, f.sendGetRequest(partitionPath+"/node/overfull"), 200, `"vcore":-500`, `"vcore":150}`)
}

func TestPercentagesOfHugeAmountsDoNotOverflow(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	node, pod := newNode("n1", 1), newPod("p", "job", "root.a/b", 1)
	node.Capacity["ephemeral-storage"], pod.Request["ephemeral-storage"] = 1<<60, 1<<58
	f.applyInputs(func(e *engine.Engine) { e.SetNode(node) })
	f.addPods(pod)
	expectResponse(t, f.sendGetRequest(partitionPath+"/node/n1"), 200, `"utilized":{"ephemeral-storage":25,`)
}

func TestLongListsStayValidJSON(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	f.applyInputs(func(e *engine.Engine) {
		for i := range 2000 {
			e.SetNode(newNode(fmt.Sprint("node-", i), 1))
		}
	})
	if nodes := decodeResponse[[]wsv1.Node](t, f.sendGetRequest(partitionPath+"/nodes")); len(nodes) != 2000 {
		t.Errorf("%d nodes", len(nodes))
	}
}

func TestRemovedQueueIsReportedAsDraining(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	f.addPods(newPod("p", "job", "root.lab.etl", 100))
	f.reloadQueues("")
	expectResponse(t, f.sendGetRequest(partitionPath+"/queue/root.lab.etl"), 200, `"status":"Draining"`)
	expectResponse(t, f.sendGetRequest(partitionPath+"/placementrules"), 200, `"tagName":"namespace"`, policy.RecoveryQueue)
}

func TestListResponsesMatchSingleObjectsAfterUpdates(t *testing.T) {
	f := newFixture(t, teamQueuesYAML)
	for _, change := range []func(){
		func() { f.addNode("n1", 1); f.addPods(newPod("p1", "job", "root.a/b", 1000)) },
		func() {},
		func() { f.addPods(newPod("p2", "job", "root.a/b", 1000)) },
		func() { f.addNode("n1", 2) },
		func() { f.removePod("p1") },
	} {
		change()
		for list, single := range map[string]string{"/nodes": "/node/n1", "/applications/active": "/application/job"} {
			expectResponse(t, f.sendGetRequest(partitionPath+list), 200, "["+strings.TrimSpace(f.sendGetRequest(partitionPath+single).Body.String())+"]\n")
		}
	}
}
