//go:build bench

package bench

import (
	"fmt"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

const (
	podsPerApp = 50
	nodeCPUs   = 32
	// highPriorityClass enables preemption in kube-scheduler, which has no queue guarantees.
	highPriorityClass = "urgent"
)

// workload defines the cluster objects of one benchmark. The measured pods are named "pod-N".
type workload struct {
	name      string
	queueFile string
	// nodeCountMultiplier multiplies -nodes.
	nodeCountMultiplier int
	// newInitialPods returns the pods that are created before the measured pods.
	newInitialPods func(nodes int) []*corev1.Pod
	// customizePod modifies p, the measured pod with index i, as returned by newPods.
	customizePod func(i int, p *corev1.Pod)
	// createObjects creates the objects that the measured pods reference.
	createObjects func(r *benchRun, measuredPods []*corev1.Pod)
	// churnPodPrefix is the name prefix of the initial pods that are deleted one by one during the
	// run.
	churnPodPrefix string
	// hasSucceededInitialPods sets the phase of all initial pods to Succeeded.
	hasSucceededInitialPods bool
	// createsPodsIncrementally creates the measured pods one by one while the scheduler, and for
	// Narwhal its webhook, is running.
	createsPodsIncrementally bool
	// measuresIdleCPU also measures the scheduler's CPU usage and single-pod latency after its
	// last write.
	measuresIdleCPU bool
}

var workloads = []workload{
	{name: "plain", measuresIdleCPU: true},
	{name: "spread", customizePod: withZoneSpread(corev1.DoNotSchedule)},
	{name: "antiaffinity", customizePod: addHostAntiAffinity},
	{name: "selector", customizePod: func(i int, p *corev1.Pod) { selectPool(p, i/podsPerApp%2) }},
	{name: "blocked", newInitialPods: func(int) []*corev1.Pod {
		return newPods("stuck", 100, func(_ int, p *corev1.Pod) { selectPool(p, -1) })
	}},
	{name: "softspread", customizePod: withZoneSpread(corev1.ScheduleAnyway)},
	{name: "softanti", customizePod: func(_ int, p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{
				{Weight: 100, PodAffinityTerm: newHostAffinityTerm(p)},
			},
		}}
	}},
	{name: "softnode", customizePod: func(_ int, p *corev1.Pod) {
		empty := corev1.NodeSelectorRequirement{Key: "pool", Operator: corev1.NodeSelectorOpIn, Values: []string{"empty"}}
		p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{
				{Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{empty}}},
			},
		}}
	}},
	{name: "replicas", createObjects: (*benchRun).createReplicaSets},
	{name: "indexed", customizePod: addIndexAndAntiAffinity},
	{name: "claims", createObjects: (*benchRun).createDevices},
	{name: "churn", churnPodPrefix: "brief", newInitialPods: func(nodes int) []*corev1.Pod {
		// One application has a pod on every node, and 300 more that are pending on anti-affinity.
		antiAffinityPods := newPods("crowd", nodes+300, func(i int, p *corev1.Pod) {
			p.Labels[wellknown.LegacyAppIDLabel] = "crowd"
			addIndexAndAntiAffinity(i, p)
			if i < nodes {
				p.Spec.NodeName = formatNodeName(i)
			}
		})
		return append(antiAffinityPods, newPods("brief", churnPodCount, func(i int, p *corev1.Pod) {
			p.Spec.NodeName = formatNodeName(i % nodes)
		})...)
	}},
	{name: "shapes", customizePod: func(i int, p *corev1.Pod) {
		setRequests(p, int64(100+i*37%1900), int64(128+i*101%4000))
		if i%4 == 0 {
			selectPool(p, i/4%10)
		}
	}},
	{name: "applications", customizePod: func(_ int, p *corev1.Pod) { p.Labels[wellknown.LegacyAppIDLabel] = p.Name }},
	{name: "queues", queueFile: buildDeepQueues(), customizePod: func(i int, p *corev1.Pod) {
		app := i / 5
		p.Labels[wellknown.LegacyAppIDLabel] = fmt.Sprint("app-", app)
		p.Labels[wellknown.QueueKey] = fmt.Sprintf("root.q%d.q%d.q%d.q%d", app%4, app/4%4, app/16%4, app/64%4)
		p.Annotations[wellknown.UserInfoAnnotation] = fmt.Sprintf(`{"user":"user%d","groups":["staff"]}`, app%37)
	}},
	{name: "gangs", customizePod: func(i int, p *corev1.Pod) {
		// Each block of 1,000 pods is split into gangs of one size.
		size := []int{8, 1000, 40, 250, 100}[i/1000%5]
		first := i - i%size
		p.Labels[wellknown.LegacyAppIDLabel] = fmt.Sprint("gang-", first)
		p.Annotations[wellknown.MinMembersAnnotation] = fmt.Sprint(min(size, *podCount-first))
	}},
	{name: "smallgangs", customizePod: func(i int, p *corev1.Pod) {
		const size = 8 // with -pods 4000, this gives 500 gangs to compare with the workload "plain"
		first := i - i%size
		p.Labels[wellknown.LegacyAppIDLabel] = fmt.Sprint("gang-", first)
		p.Annotations[wellknown.MinMembersAnnotation] = fmt.Sprint(min(size, *podCount-first))
	}},
	{name: "preemption", queueFile: guaranteedQueues, newInitialPods: func(nodes int) []*corev1.Pod {
		return newPods("hog", nodes*4, func(i int, p *corev1.Pod) {
			setRequests(p, nodeCPUs*1000/4, 1024)
			p.Labels[wellknown.QueueKey], p.Spec.NodeName = "root.hog", formatNodeName(i%nodes)
		})
	}, customizePod: func(_ int, p *corev1.Pod) {
		setRequests(p, 2000, 1024)
		p.Labels[wellknown.QueueKey], p.Spec.PriorityClassName = "root.owed", highPriorityClass
	}},
	{name: "succeeded", hasSucceededInitialPods: true, newInitialPods: func(nodes int) []*corev1.Pod {
		return newPods("done", 50_000, func(i int, p *corev1.Pod) {
			p.Labels[wellknown.LegacyAppIDLabel], p.Annotations[wellknown.MinMembersAnnotation] = fmt.Sprint("done-", i/8), "8"
			p.Spec.NodeName, p.Spec.RestartPolicy = formatNodeName(i%nodes), corev1.RestartPolicyNever
		})
	}},
	{name: "arrival", createsPodsIncrementally: true},
	{name: "restart", nodeCountMultiplier: 5, newInitialPods: func(nodes int) []*corev1.Pod {
		return newPods("running", nodes*10, func(i int, p *corev1.Pod) { p.Spec.NodeName = formatNodeName(i % nodes) })
	}},
	{name: "backlog", queueFile: zeroQuotaQueues, measuresIdleCPU: true, newInitialPods: func(nodes int) []*corev1.Pod {
		return newPods("stuck", nodes*100, func(i int, p *corev1.Pod) {
			if i/podsPerApp%2 == 0 {
				selectPool(p, -1)
			} else {
				p.Labels[wellknown.QueueKey] = "root.closed"
			}
		})
	}},
}

const zeroQuotaQueues = `
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: default
          - {name: closed, resources: {max: {vcore: 0, memory: 1Gi}}}
`

const guaranteedQueues = `
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: hog
          - {name: owed, resources: {guaranteed: {vcore: 1000000}}, properties: {preemption.delay: 1s}}
`

// buildDeepQueues returns a queue file with 256 leaf queues at depth 4, and a user limit on each
// level.
func buildDeepQueues() string {
	children := "[]"
	for depth := range 4 {
		level := make([]string, 4)
		for i := range level {
			level[i] = fmt.Sprintf(`{name: q%d, resources: {max: {vcore: %d}}, limits: [{users: ["*"], maxresources: {vcore: %[2]d}}], queues: %s}`,
				i, *podCount*(depth+1), children)
		}
		children = "[" + strings.Join(level, ", ") + "]"
	}
	return `partitions: [{name: default, queues: [{name: root, submitacl: "*", queues: ` + children + `}]}]`
}

func formatNodeName(i int) string { return fmt.Sprint("node-", i) }

func newNode(i int) *corev1.Node {
	capacity := corev1.ResourceList{
		"cpu":    *resource.NewQuantity(nodeCPUs, resource.DecimalSI),
		"memory": resource.MustParse("256Gi"),
		"pods":   resource.MustParse("110"),
	}
	return &corev1.Node{
		Name: formatNodeName(i), Labels: map[string]string{
			corev1.LabelHostname: formatNodeName(i), corev1.LabelTopologyZone: fmt.Sprint("zone-", i%3), "pool": fmt.Sprint("pool", i%10),
		},
		Status: corev1.NodeStatus{
			Capacity:    capacity,
			Allocatable: capacity,
			Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func newPods(prefix string, count int, customize func(int, *corev1.Pod)) []*corev1.Pod {
	podList := make([]*corev1.Pod, count)
	for i := range podList {
		podList[i] = &corev1.Pod{
			Name:        fmt.Sprint(prefix, "-", i),
			Labels:      map[string]string{wellknown.LegacyAppIDLabel: fmt.Sprint(prefix, "-app-", i/podsPerApp)},
			Annotations: map[string]string{},
			Spec:        corev1.PodSpec{SchedulerName: wellknown.SchedulerName, Containers: []corev1.Container{{Name: "main", Image: "none"}}},
		}
		setRequests(podList[i], 1000, 1024)
		if customize != nil {
			customize(i, podList[i])
		}
	}
	return podList
}

func setRequests(p *corev1.Pod, millicores, mebibytes int64) {
	p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
		"cpu":    *resource.NewMilliQuantity(millicores, resource.DecimalSI),
		"memory": *resource.NewQuantity(mebibytes<<20, resource.BinarySI),
	}
}

func selectPool(p *corev1.Pod, pool int) {
	p.Spec.NodeSelector = map[string]string{"pool": fmt.Sprint("pool", pool)}
}

func withZoneSpread(action corev1.UnsatisfiableConstraintAction) func(int, *corev1.Pod) {
	return func(_ int, p *corev1.Pod) {
		p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: action, LabelSelector: newAppSelector(p),
		}}
	}
}

func addHostAntiAffinity(_ int, p *corev1.Pod) {
	p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{newHostAffinityTerm(p)},
	}}
}

// addIndexAndAntiAffinity gives p the completion index label of an Indexed Job, and required
// anti-affinity to the other pods of its application on the same node.
func addIndexAndAntiAffinity(i int, p *corev1.Pod) {
	p.Labels[batchv1.JobCompletionIndexAnnotation] = fmt.Sprint(i)
	addHostAntiAffinity(i, p)
}

func newHostAffinityTerm(p *corev1.Pod) corev1.PodAffinityTerm {
	return corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: newAppSelector(p)}
}

func newAppSelector(p *corev1.Pod) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{wellknown.LegacyAppIDLabel: p.Labels[wellknown.LegacyAppIDLabel]}}
}
