package yunikornapi_test

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// newBusyCluster returns a fixture that exports at least one series of every kind.
func newBusyCluster(t *testing.T) *fixture {
	f := newFixture(t, `partitions: [{name: default, placementrules: [{name: provided, create: true}], queues: [{name: root, submitacl: "*",
		queues: [{name: a-b}, {name: a_b}, {name: small, resources: {max: {vcore: 1}}}]}]}]`)
	node, gpuPod, late := newNode("n1", 8), newPod("gpu", "one", "root.a-b", 100), newPod("late", "two", "root.a_b", 100)
	node.Capacity["example.com/gpu"], node.Capacity["example.com-gpu"], gpuPod.Request["example.com/gpu"] = 1, 1, 1
	late.CreatedAt = late.CreatedAt.Add(-100 * time.Second)
	f.applyInputs(func(e *engine.Engine) { e.SetNode(node) })
	f.addPods(gpuPod, late, newPod("held", "three", "root.small", 2000), newPod("huge", "four", "root.a-b", 9000),
		newPod("brief", "five", "root.brief", 100), newPod("lost", "six", "root.no queue", 100))
	f.metrics.ObserveEviction("root.brief")
	f.metrics.ObserveBindError()
	return f
}

func TestMetricsReflectClusterState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newBusyCluster(t)
		f.advanceTime(7 * time.Second)
		expectResponse(t, f.sendGetRequest("/metrics"), 200,
			`yunikorn_root_a_b_queue_container{state="allocated"} 2`,
			`yunikorn_scheduler_example_com_gpu_node_usage_total{range="(90%,100%]"} 1`,
			`yunikorn_scheduler_example_com_gpu_node_usage_total{range="[0,10%]"} 1`,
			`yunikorn_scheduler_trynode_latency_milliseconds_count 3`,
			`yunikorn_scheduler_container_allocation_attempt_total{state="error"} 1`,
			`narwhal_waiting_pods{queue="root.small",reason="QueueLimit"} 1`,
			`narwhal_waiting_pods{queue="root.a-b",reason="Unschedulable"} 1`,
			`narwhal_longest_wait_seconds{queue="root.small"} 7`,
			`narwhal_pod_wait_seconds_sum{queue="root.a_b"} 100`,
			`narwhal_evictions_total{queue="root.brief"} 1`, "narwhal_bind_errors_total 1")

		f.removePod("gpu")
		f.removePod("brief")
		f.advanceTime(time.Minute)
		f.advanceTime(time.Minute)
		f.applyInputs(func(e *engine.Engine) { e.RemoveNode("n1") })
		response := f.sendGetRequest("/metrics")
		expectResponse(t, response, 200,
			`yunikorn_queue_resource{queue="root.a-b",resource="example.com/gpu",state="allocated"} 0`,
			`yunikorn_queue_app{queue="root.a-b",state="completed"} 1`, `yunikorn_scheduler_node{state="decommissioned"} 1`)
		for line := range strings.Lines(response.Body.String()) {
			if strings.Contains(line, "brief") || strings.Contains(line, "} -") {
				t.Errorf("series is negative or belongs to a removed queue: %s", line)
			}
		}
	})
}

func TestSortingAndVictimSearchAreTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, `partitions: [{name: default, placementrules: [{name: provided}], queues: [{name: root, submitacl: "*",
			queues: [{name: guest}, {name: owner, resources: {guaranteed: {vcore: 1}}}]}]}]`)
		f.addNode("n1", 1)
		f.addPods(newPod("early", "one", "root.guest", 1000))
		f.addPods(newPod("late", "two", "root.owner", 1000))
		expectResponse(t, f.sendGetRequest("/metrics"), 200, "yunikorn_scheduler_trypreemption_latency_milliseconds_count 0\n")
		f.advanceTime(time.Minute)
		response := f.sendGetRequest("/metrics")
		expectResponse(t, response, 200, "yunikorn_scheduler_trypreemption_latency_milliseconds_count 1\n")
		for _, level := range []string{"app", "queue"} {
			if !regexp.MustCompile(`node_sorting_latency_milliseconds_count{level="` + level + `"} [1-9]`).Match(response.Body.Bytes()) {
				t.Errorf("no sorting latency was recorded at level %s", level)
			}
		}
	})
}

func TestPromtoolAcceptsMetrics(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("needs promtool, from Debian's prometheus package")
	}
	check := exec.CommandContext(t.Context(), promtool, "check", "metrics")
	check.Stdin = newBusyCluster(t).sendGetRequest("/metrics").Body
	output, err := check.CombinedOutput()
	// YuniKorn's names break the naming conventions, which promtool reports with status 3.
	if check.ProcessState == nil || check.ProcessState.ExitCode() != 3 {
		t.Fatalf("promtool: %v\n%s", err, output)
	}
	for line := range strings.Lines(string(output)) {
		if !regexp.MustCompile(`^yunikorn_.*("_total" suffix|unit)`).MatchString(line) {
			t.Errorf("promtool: %s", line)
		}
	}
}

func TestLongestStepMetricExpiresAfterFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, teamQueuesYAML)
		f.metrics.ObserveStepDuration(3 * time.Second)
		f.metrics.ObserveStepDuration(time.Second)
		time.Sleep(5 * time.Minute)
		f.metrics.ObserveStepDuration(2 * time.Second)
		expectResponse(t, f.sendGetRequest("/metrics"), 200, "narwhal_loop_longest_step_seconds 3\n")
		time.Sleep(time.Minute)
		expectResponse(t, f.sendGetRequest("/metrics"), 200, "narwhal_loop_longest_step_seconds 2\n")
		time.Sleep(5 * time.Minute)
		expectResponse(t, f.sendGetRequest("/metrics"), 200, "narwhal_loop_longest_step_seconds 0\n")
	})
}

func TestUnadmittedPodsHaveEmptyQueueLabel(t *testing.T) {
	f := newFixture(t, teamQueuesYAML, func(o *serverOptions) {
		current := o.ReadView
		o.ReadView = func(ctx context.Context) (*model.View, error) {
			shared, err := current(ctx)
			view := *shared
			view.UnadmittedPods = []*model.PodView{
				{Pod: newPod("web", "web", "root.absent", 1), Reason: &model.Reason{Cause: model.CauseRejected}},
			}
			return &view, err
		}
	})
	expectResponse(t, f.sendGetRequest("/metrics"), 200, `narwhal_waiting_pods{queue="",reason="ApplicationRejected"} 1`)
}
