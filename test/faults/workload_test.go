//go:build slow

package faults

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	appLabel             = "yunikorn.apache.org/app-id"
	queueLabel           = "yunikorn.apache.org/queue"
	userLabel            = "yunikorn.apache.org/username"
	parametersAnnotation = "yunikorn.apache.org/schedulingPolicyParameters"
	gangSizeLabel        = "gang-size" // read by the observer

	queueConfigMapName = "yunikorn-configs"
	// acknowledgementConfigMapName is the ConfigMap whose writes mark, in etcd's revision order,
	// that Narwhal has reported a new limit.
	acknowledgementConfigMapName = "shown"
)

// setQueues stores a queue file in which cores is the maximum of root.shared.
func (f *fixture) setQueues(cores int) {
	f.upsertConfigMap(queueConfigMapName, map[string]string{"queues.yaml": fmt.Sprintf(`
partitions:
- name: default
  placementrules: [{name: provided}]
  queues:
  - name: root
    submitacl: "*"
    queues:
    - name: prod
      resources: {guaranteed: {vcore: 16}, max: {vcore: 20}}
      properties: {preemption.delay: 200ms}
      limits: [{users: [ann], maxresources: {vcore: 6}}]
    - name: shared
      resources: {max: {vcore: %d}}
      queues: [{name: a, resources: {max: {vcore: %d}}}, {name: b}]`, cores, max(cores/2, 8))})
}

// setNode creates or resizes the node name, or deletes it if cores is 0.
func (f *fixture) setNode(name string, cores int) {
	capacity := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse(strconv.Itoa(cores)), corev1.ResourcePods: resource.MustParse("110"),
	}
	node := &corev1.Node{Name: name, Status: corev1.NodeStatus{Capacity: capacity, Allocatable: capacity}}
	if cores == 0 {
		f.retryWrite(func(ctx context.Context) error { return f.coreClient.Nodes().Delete(ctx, name, metav1.DeleteOptions{}) })
		return
	}
	f.retryWrite(func(ctx context.Context) error {
		return discardValue(f.coreClient.Nodes().Create(ctx, node, metav1.CreateOptions{}))
	})
	f.retryWrite(func(ctx context.Context) error {
		return discardValue(f.coreClient.Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{}))
	})
}

// acknowledgeLimit notifies the observer that Narwhal has reported the current limit of node or,
// if node is "", of the queues.
func (f *fixture) acknowledgeLimit(node string) {
	f.upsertConfigMap(acknowledgementConfigMapName, map[string]string{"node": node, "at": time.Now().String()})
}

// job is an application of identical pods. It is a gang if memberCount is positive.
type job struct {
	app, queue, user           string
	coresPerPod, memberCount   int
	schedulingPolicyParameters string
}

func (j job) newPod(i int) *corev1.Pod {
	p := &corev1.Pod{
		Name:   fmt.Sprint(j.app, "-", i),
		Labels: map[string]string{appLabel: j.app, queueLabel: j.queue, userLabel: j.user},
		Spec: corev1.PodSpec{SchedulerName: "yunikorn", Containers: []corev1.Container{{
			Name: "main", Image: "none", Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(strconv.Itoa(j.coresPerPod))},
			},
		}}},
	}
	if j.memberCount > 0 {
		p.Labels[gangSizeLabel] = strconv.Itoa(j.memberCount)
		p.Annotations = map[string]string{
			"yunikorn.apache.org/task-group-name": "all", parametersAnnotation: j.schedulingPolicyParameters,
			"yunikorn.apache.org/task-groups": fmt.Sprintf(`[{"name": "all", "minMember": %d, "minResource": {"cpu": "%d"}, "labels": {%q: "%[1]d"}}]`,
				j.memberCount, j.coresPerPod, gangSizeLabel),
		}
	}
	return p
}

func (f *fixture) createPod(p *corev1.Pod) {
	f.retryWrite(func(ctx context.Context) error {
		return discardValue(f.podClient.Create(ctx, p, metav1.CreateOptions{}))
	})
}

// createRemainingMembers creates a gang's members after the first.
func (f *fixture) createRemainingMembers(j job) {
	for i := 1; i < j.memberCount; i++ {
		f.createPod(j.newPod(i))
	}
}

func (f *fixture) deletePod(p observedPod, graceSeconds int64) {
	f.retryWrite(func(ctx context.Context) error {
		return f.podClient.Delete(ctx, p.Name, metav1.DeleteOptions{
			GracePeriodSeconds: &graceSeconds, Preconditions: metav1.NewUIDPreconditions(string(p.UID)),
		})
	})
}

// workloadGenerator simulates the users and the kubelets. The cluster has no garbage collector, so
// only Narwhal deletes placeholders.
type workloadGenerator struct {
	*fixture
	// Jobs are submitted while isSubmitting is set. Running pods terminate while isCompleting is
	// set.
	isSubmitting, isCompleting atomic.Bool

	arrivalRand, lifecycleRand randomSource
	jobCount                   int
	// driverOnlyGangs are gangs whose remaining members are created after the first is bound, as
	// in Spark.
	driverOnlyGangs []job
}

const (
	tickInterval   = 100 * time.Millisecond
	maxPendingPods = 40
)

func (gen *workloadGenerator) run(ctx context.Context) {
	for sleepWithContext(ctx, tickInterval) {
		state := gen.observer.takeSnapshot()
		// The API server deletes a pod in two writes. If the scheduler's request is cancelled between
		// them, a placeholder stays terminating until its kubelet removes it.
		for _, p := range state.filterPods(func(p observedPod) bool { return !p.isPlaceholder || p.DeletionTimestamp != nil }) {
			gen.advancePodLifecycle(p)
		}
		if !gen.isSubmitting.Load() {
			continue
		}
		drivers := gen.driverOnlyGangs
		gen.driverOnlyGangs = nil
		for _, j := range drivers {
			if driver, exists := state.pods[j.app+"-0"]; exists && driver.isAllocated() && gen.lifecycleRand.drawBool(0.2) {
				gen.createRemainingMembers(j)
			} else if exists {
				gen.driverOnlyGangs = append(gen.driverOnlyGangs, j)
			}
		}
		if len(state.filterPods(observedPod.isPending)) < maxPendingPods && gen.lifecycleRand.drawBool(0.6) {
			gen.submitJob()
		}
	}
}

func (gen *workloadGenerator) submitJob() {
	rng := gen.arrivalRand
	gen.jobCount++
	j := job{
		app:         fmt.Sprint("job", gen.jobCount),
		queue:       drawElement(rng, "root.prod", "root.shared.a", "root.shared.b", "root.shared.b"),
		coresPerPod: drawElement(rng, 1, 1, 2, 4),
	}
	if rng.drawBool(0.2) {
		gen.counters.incrementCounter("gangs submitted")
		j.memberCount, j.coresPerPod = drawElement(rng, 2, 3, 4), drawElement(rng, 1, 2)
		j.schedulingPolicyParameters = "placeholderTimeoutInSeconds=6 gangSchedulingStyle=" + drawElement(rng, "Soft", "Soft", "Hard")
	} else {
		j.user = drawElement(rng, "ann", "bob")
	}
	gen.createPod(j.newPod(0))
	if j.memberCount > 0 && rng.drawBool(0.6) {
		gen.driverOnlyGangs = append(gen.driverOnlyGangs, j)
	} else {
		gen.createRemainingMembers(j)
	}
}

// advancePodLifecycle randomly terminates or deletes p. While jobs are being submitted, a pod runs
// for 40 ticks on average. A terminating pod is removed after 3 ticks on average.
func (gen *workloadGenerator) advancePodLifecycle(p observedPod) {
	switch {
	case p.isFinished(), p.DeletionTimestamp != nil && gen.lifecycleRand.drawBool(1.0/3):
		gen.deletePod(p, 0)
	case p.isPending() && gen.isSubmitting.Load() && gen.lifecycleRand.drawBool(0.002):
		gen.deletePod(p, 0)
	case p.isPending(), !gen.isCompleting.Load(), gen.isSubmitting.Load() && !gen.lifecycleRand.drawBool(1.0/40):
	case gen.lifecycleRand.drawBool(0.5):
		gen.deletePod(p, 30)
	default:
		gen.retryWrite(func(ctx context.Context) error {
			return discardValue(gen.podClient.Patch(ctx, p.Name, types.MergePatchType,
				[]byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status"))
		})
	}
}
