package scenarios

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

var isolationHistoryCount = flag.Int("isolation-histories", 60, "number of seeded histories in TestTenantsAreIsolated")

// tenantNames has one name per tenant, used for its namespace, user and queue.
var tenantNames = []string{"red", "green", "blue"}

// tenantQuota holds a tenant's quota, in cores. A guarantee of zero is omitted from the queue
// file.
type tenantQuota struct{ guaranteedCores, maxCores, userLimitCores int64 }

// tenantActionGenerator performs random actions that the ClusterRole "edit" allows, and checks the pods
// against the queue file. Each pod has its real user in its annotation, as admission ensures.
type tenantActionGenerator struct {
	*scenarioRunner
	cluster *fakeCluster
	rng     *rand.Rand
	quotas  map[string]tenantQuota
	// queueByPod is the queue in which each bound pod was first observed.
	queueByPod map[model.UID]string
	// nodeByPod is the node that the scheduler selected for each pod, by a bind or a nomination.
	nodeByPod map[model.UID]string
	// daemonSetPods and selfBoundPods contain the names of the pods that were created as such,
	// regardless of later edits.
	daemonSetPods, selfBoundPods map[string]bool
	coverageCounts               map[string]int
}

func TestTenantsAreIsolated(t *testing.T) {
	coverage, runCount := map[string]int{}, 0
	for seed := range *isolationHistoryCount {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			runCount++
			gen := newTenantGenerator(t, uint64(seed), coverage)
			for range 60 {
				gen.stepNumber++
				for range 1 + gen.rng.IntN(3) {
					gen.performRandomAction()
				}
				gen.runForDuration(2 * time.Second)
				gen.checkQuotaAccounting()
				gen.checkQuotaLimits()
			}
		})
	}
	if runCount < 60 {
		return // too few seeds ran to check coverage
	}
	for _, eventKind := range []string{"reverted resize", "self-bound eviction", "guarantee eviction", "DaemonSet eviction"} {
		if coverage[eventKind] == 0 {
			t.Errorf("no history had a %s; coverage is %v", eventKind, coverage)
		}
	}
}

func newTenantGenerator(t *testing.T, seed uint64, coverage map[string]int) *tenantActionGenerator {
	logger := &stepLogger{t: t}
	cluster := newFakeCluster(logger, timingProfiles[seed%uint64(len(timingProfiles))])
	gen := &tenantActionGenerator{
		scenarioRunner: &scenarioRunner{
			stepLogger: logger, testCluster: cluster,
			trackedPods: map[string]*trackedPod{}, terminationStartByUID: map[types.UID]time.Duration{},
		},
		cluster: cluster, rng: rand.New(rand.NewPCG(seed, 0)), quotas: map[string]tenantQuota{}, coverageCounts: coverage,
		queueByPod: map[model.UID]string{}, nodeByPod: map[model.UID]string{},
		daemonSetPods: map[string]bool{}, selfBoundPods: map[string]bool{},
	}
	for _, name := range tenantNames {
		maximum := 4 + gen.rng.Int64N(6)
		gen.quotas[name] = tenantQuota{guaranteedCores: gen.rng.Int64N(2) * 4, maxCores: maximum, userLimitCores: maximum - gen.rng.Int64N(2)}
		gen.createNamespace(name, nil)
	}
	gen.addNodes([]nodeSet{{Name: "n", CPU: "4", Count: 3}})
	gen.configureQueues("{name: provided}")
	gen.runForDuration(time.Second)
	cluster.onDecision = gen.checkDecision
	return gen
}

func (gen *tenantActionGenerator) configureQueues(rule string) {
	var queues []string
	for _, name := range tenantNames {
		quota, guarantee := gen.quotas[name], ""
		if quota.guaranteedCores > 0 {
			guarantee = fmt.Sprintf(", guaranteed: {vcore: %d}", quota.guaranteedCores)
		}
		queues = append(queues, fmt.Sprintf(
			"{name: %[1]s, submitacl: %[1]s, properties: {preemption.delay: 1s}, resources: {max: {vcore: %d}%s}, "+
				"limits: [{limit: own, users: [%[1]s], maxresources: {vcore: %[4]d}}]}",
			name, quota.maxCores, guarantee, quota.userLimitCores))
	}
	gen.setQueueFile(fmt.Sprintf("partitions: [{name: default, placementrules: [%s], queues: [{name: root, queues: [%s]}]}]",
		rule, strings.Join(queues, ", ")))
}

func (gen *tenantActionGenerator) drawElement[T any](values ...T) T {
	return values[gen.rng.IntN(len(values))]
}

func (gen *tenantActionGenerator) performRandomAction() {
	pods := slices.DeleteFunc(gen.listPods(), func(pod *corev1.Pod) bool { return isFinished(pod) || pod.DeletionTimestamp != nil })
	action := gen.rng.IntN(20)
	if action < 9 || len(pods) == 0 {
		gen.createRandomPod()
		return
	}
	pod := gen.drawElement(pods...)
	switch action {
	case 9, 10:
		gen.logf("# relabel %s", pod.Name)
		gen.updatePod(pod, gen.setRandomLabels)
	case 11, 12:
		gen.logf("# resize %s", pod.Name)
		gen.updatePod(pod, gen.setRandomRequest)
	case 13:
		gen.logf("# add an owner to %s", pod.Name)
		gen.updatePod(pod, func(pod *corev1.Pod) {
			pod.OwnerReferences = append(pod.OwnerReferences, gen.drawElement(
				metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: "n-0"},
				metav1.OwnerReference{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "x"}))
		})
	case 14, 15:
		gen.logf("# finish %s", pod.Name)
		gen.updatePod(pod, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })
	case 16:
		gen.logf("# delete %s", pod.Name)
		gen.deletePod(pod)
	case 17:
		gen.logf("# restart")
		gen.restartScheduler()
	case 18:
		gen.logf("# change the placement rules")
		gen.configureQueues(gen.drawElement("{name: provided}", "{name: user}"))
	default:
		gen.runForDuration(time.Minute)
	}
}

func (gen *tenantActionGenerator) setRandomLabels(pod *corev1.Pod) {
	ownQueue := "root." + pod.Namespace
	pod.Labels[wellknown.QueueKey] = gen.drawElement(
		ownQueue, ownQueue, ownQueue, ownQueue, "root."+gen.drawElement(tenantNames...), "root.absent")
	generatedID := wellknown.GenerateAppID(gen.drawElement(tenantNames...), false)
	pod.Labels[wellknown.AppIDKey] = gen.drawElement("", "etl", "train", pod.Name, generatedID)
}

func (gen *tenantActionGenerator) setRandomRequest(pod *corev1.Pod) {
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
		corev1.ResourceCPU: *apiresource.NewQuantity(gen.drawElement[int64](1, 1, 2, 4), apiresource.DecimalSI),
	}
}

func (gen *tenantActionGenerator) createRandomPod() {
	tenant, node := gen.drawElement(tenantNames...), fmt.Sprint("n-", gen.rng.IntN(3))
	pod := &corev1.Pod{
		Namespace: tenant, Name: fmt.Sprint(tenant, "-", len(gen.trackedPods)), Labels: stringMap{},
		Annotations: stringMap{
			wellknown.UserInfoAnnotation: fmt.Sprintf(`{"user":%q}`, tenant), wellknown.AllowPreemptionAnnotation: gen.drawElement("true", "true", "false"),
		},
		Spec: corev1.PodSpec{
			SchedulerName: wellknown.SchedulerName, RestartPolicy: corev1.RestartPolicyNever,
			PriorityClassName: gen.ensurePriorityClass(gen.drawElement[int32](0, 0, 0, 100, 2_000_000_000)),
			Containers:        []corev1.Container{{Name: "main"}},
		},
	}
	gen.setRandomLabels(pod)
	gen.setRandomRequest(pod)
	switch gen.rng.IntN(8) {
	case 0, 1:
		pod.Spec.NodeName, gen.selfBoundPods[pod.Name] = node, true
	case 2:
		setDaemonSetOwnerAndAffinity(pod, "agent", "agent", node)
		gen.daemonSetPods[pod.Name] = true
	case 3:
		pod.Annotations[wellknown.MinMembersAnnotation] = "2"
	}
	gen.logf("# create %s: labels %v, node %q, DaemonSet %t, cores %d, priority %s",
		pod.Name, pod.Labels, pod.Spec.NodeName, gen.daemonSetPods[pod.Name], countCores(pod), pod.Spec.PriorityClassName)
	gen.trackedPods[pod.Name] = &trackedPod{pod: pod}
	gen.createPod(pod)
}

func countCores(pod *corev1.Pod) int64 {
	return pod.Spec.Containers[0].Resources.Requests.Cpu().Value()
}

// checkQuotaAccounting verifies that each pod is charged to its own tenant, and a bound pod always to the same queue.
func (gen *tenantActionGenerator) checkQuotaAccounting() {
	for _, app := range gen.cluster.activeScheduler.engine.View().Apps {
		for _, pod := range app.Pods {
			isOwnQueue := app.Queue == "root."+pod.Namespace || app.Queue == policy.RecoveryQueue && pod.Node != ""
			if !pod.IsPlaceholder && (app.Namespace != pod.Namespace || app.User.Name != pod.Namespace || !isOwnQueue) {
				gen.t.Fatalf("%s: %s is charged to user %s in queue %s", gen.formatPosition(), pod.Name, app.User.Name, app.Queue)
			}
			if first := gen.queueByPod[pod.UID]; first != "" && first != app.Queue {
				gen.t.Fatalf("%s: %s has moved from queue %s to %s", gen.formatPosition(), pod.Name, first, app.Queue)
			}
			if pod.Node != "" && !pod.IsPlaceholder {
				gen.queueByPod[pod.UID] = app.Queue
			}
		}
	}
}

// sumCores returns the cores of the tenant's running pods in its own queue, and in the recovery
// queue.
func (gen *tenantActionGenerator) sumCores(tenant string) (queued, unqueued int64) {
	for _, pod := range gen.listPods() {
		switch {
		case pod.Namespace != tenant || pod.Spec.NodeName == "" || isFinished(pod) || pod.DeletionTimestamp != nil:
		case gen.queueByPod[model.UID(pod.UID)] == policy.RecoveryQueue:
			unqueued += countCores(pod)
		default:
			queued += countCores(pod)
		}
	}
	return queued, unqueued
}

func (gen *tenantActionGenerator) checkQuotaLimits() {
	for _, tenant := range tenantNames {
		if queued, unqueued := gen.sumCores(tenant); queued > gen.quotas[tenant].userLimitCores || unqueued > 1 {
			gen.t.Fatalf("%s: %s runs %d cores in its queue and %d outside, with quota %+v",
				gen.formatPosition(), tenant, queued, unqueued, gen.quotas[tenant])
		}
	}
}

// checkDecision verifies that some rule permits each eviction.
func (gen *tenantActionGenerator) checkDecision(decision model.Decision) {
	switch d := decision.(type) {
	case model.BindPod:
		gen.nodeByPod[d.Pod.UID] = d.Node
	case model.SetPendingReason:
		gen.nodeByPod[d.Pod.UID] = d.Reason.NominatedNodeName
	case model.RevertResize:
		gen.coverageCounts["reverted resize"]++
	case model.EvictPod:
		if victim := gen.cluster.activeScheduler.podObjects[d.Pod.UID]; victim != nil {
			rule := gen.findEvictionRule(victim, d.Queue)
			if rule == "" {
				gen.t.Fatalf("%s: no rule permits the eviction of %s: %s", gen.formatPosition(), victim.Name, d.Message)
			}
			gen.coverageCounts[rule]++
		}
	}
}

// findEvictionRule returns the rule that permits the eviction of victim, or "". It reads only the
// objects that the scheduler has observed.
func (gen *tenantActionGenerator) findEvictionRule(victim *corev1.Pod, queue string) string {
	if gen.selfBoundPods[victim.Name] && wellknown.ReadBinding(victim) == nil {
		return "self-bound eviction"
	}
	inputs := gen.cluster.activeScheduler.podInputs
	victimInput := inputs[model.UID(victim.UID)]
	isNew := victimInput.Node == "" || gen.currentTime().Sub(victimInput.BoundAt) < time.Minute
	var victimTenantCores int64
	for uid, pod := range gen.cluster.activeScheduler.podObjects {
		if pod.Namespace == victim.Namespace && cmp.Or(inputs[uid].Node, gen.nodeByPod[uid]) != "" {
			victimTenantCores += countCores(pod)
		}
	}
	isBorrower := queue == policy.RecoveryQueue || victimTenantCores > gen.quotas[victim.Namespace].guaranteedCores
	rule := ""
	for _, preemptor := range inputs {
		if preemptor.Node != "" {
			continue
		}
		hasPrecedence := preemptor.Priority > victimInput.Priority ||
			preemptor.Priority == victimInput.Priority && isNew && !victimInput.OptsOutOfPreemption
		if gen.daemonSetPods[preemptor.Name] && hasPrecedence &&
			preemptor.RequiredNode == cmp.Or(victimInput.Node, gen.nodeByPod[victimInput.UID]) {
			return "DaemonSet eviction"
		}
		if isBorrower && preemptor.Namespace != victim.Namespace && gen.quotas[preemptor.Namespace].guaranteedCores > 0 {
			rule = "guarantee eviction"
		}
	}
	return rule
}
