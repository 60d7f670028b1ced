package constraints

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

const (
	benchNodeCount       = 5000
	benchRunningPodCount = 20000
	podsPerApp           = 50
	benchAppLabel        = "applicationId"
)

// benchWorkloads lists the constraints to benchmark. appSelector selects the pods of the same
// application.
var benchWorkloads = []struct {
	name             string
	applyConstraints func(spec *corev1.PodSpec, appSelector *metav1.LabelSelector)
}{
	{"plain", func(*corev1.PodSpec, *metav1.LabelSelector) {}},
	{"selector", func(spec *corev1.PodSpec, _ *metav1.LabelSelector) {
		spec.NodeSelector = map[string]string{"pool": "p1"}
	}},
	{"spread", func(spec *corev1.PodSpec, appSelector *metav1.LabelSelector) {
		spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: zoneLabel, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: appSelector},
		}
	}},
	{"antiaffinity", func(spec *corev1.PodSpec, appSelector *metav1.LabelSelector) {
		terms := []corev1.PodAffinityTerm{{TopologyKey: hostnameLabel, LabelSelector: appSelector}}
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
	}},
}

func newBenchNode(i int) *corev1.Node {
	name := fmt.Sprint("n", i)
	return &corev1.Node{
		Name:   name,
		Labels: map[string]string{hostnameLabel: name, zoneLabel: fmt.Sprint("z", i%3), "pool": fmt.Sprint("p", i%10)},
	}
}

// newBenchPod returns pod i, which has a unique index label like the pods of an indexed Job.
func newBenchPod(i, perApp int, apply func(*corev1.PodSpec, *metav1.LabelSelector)) *corev1.Pod {
	name, app := fmt.Sprint("p", i), fmt.Sprint("app", i/perApp)
	pod := &corev1.Pod{
		Namespace: "default",
		Name:      name,
		UID:       types.UID(name),
		Labels:    map[string]string{benchAppLabel: app, "index": name},
	}
	pod.Spec.Containers = []corev1.Container{
		{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}}},
	}
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
			Key:      taint,
			Operator: corev1.TolerationOpExists,
			Effect:   corev1.TaintEffectNoExecute,
		})
	}
	apply(&pod.Spec, &metav1.LabelSelector{MatchLabels: map[string]string{benchAppLabel: app}})
	return pod
}

// podPlacer assigns a pod to the first feasible node, or removes it.
type podPlacer interface {
	placePod(pod *corev1.Pod, nodes func() string)
	removePod(pod *corev1.Pod)
}

type checkerPlacer struct{ *Checker }

func (fp checkerPlacer) placePod(pod *corev1.Pod, next func() string) {
	fp.SetPod(pod)
	if pod.Spec.NodeName != "" {
		fp.AssignPod(model.UID(pod.UID), pod.Spec.NodeName)
		return
	}
	cycle, _ := fp.PreFilter(model.UID(pod.UID))
	node := next()
	for cycle.FilterNode(node) != nil || !cycle.HasMaxScore(node) {
		node = next()
	}
	cycle.ReserveClaims(node)
	fp.AssignPod(model.UID(pod.UID), node)
	fp.CommitClaims(model.UID(pod.UID))
}

func (fp checkerPlacer) removePod(pod *corev1.Pod) { fp.RemovePod(model.UID(pod.UID)) }

// frameworkPlacer runs kube-scheduler's filter cycle. Like checkerPlacer, it stops at the first
// feasible node.
type frameworkPlacer struct {
	referenceFramework
	*snapshotSync
	b *testing.B
}

func (fp frameworkPlacer) placePod(pod *corev1.Pod, next func() string) {
	if pod.Spec.NodeName == "" {
		ctx, state := newSilentContext(fp.b), framework.NewCycleState()
		fp.logCacheError(fp.cache.UpdateSnapshot(fp.log, fp.referenceFramework.snapshot))
		fp.RunPreFilterPlugins(ctx, state, pod)
		node := next()
		for !fp.RunFilterPlugins(ctx, state, pod, must(fp.referenceFramework.snapshot.Get(node))).IsSuccess() {
			node = next()
		}
		pod.Spec.NodeName = node
	}
	fp.logCacheError(fp.cache.AddPod(fp.log, pod))
}

func (fp frameworkPlacer) removePod(pod *corev1.Pod) {
	fp.logCacheError(fp.cache.RemovePod(fp.log, pod))
}

// BenchmarkPlacePod replaces the oldest of 20,000 pods on 5,000 nodes with a new pod, for
// applications of 50 pods and of 1 pod. The time includes constructing the pod.
func BenchmarkPlacePod(b *testing.B) {
	for _, workload := range benchWorkloads {
		for _, perApp := range []int{podsPerApp, 1} {
			name := fmt.Sprintf("%s/perApp=%d/", workload.name, perApp)
			pod := func(i int) *corev1.Pod { return newBenchPod(i, perApp, workload.applyConstraints) }
			b.Run(name+"fit", func(b *testing.B) {
				c, _ := newCheckerWithoutInformers(b)
				runChurn(b, checkerPlacer{c}, c.SetNode, pod)
			})
			b.Run(name+"framework", func(b *testing.B) {
				c, factory := newCheckerWithoutInformers(b)
				syncer := &snapshotSync{log: c.snapshotSync.log, cache: cache.New(newSilentContext(b), nil, false, false)}
				runChurn(b, frameworkPlacer{newReferenceFramework(b, factory), syncer, b}, func(node *corev1.Node) {
					syncer.setNode(nil, node)
				}, pod)
			})
		}
	}
}

func runChurn(b *testing.B, placer podPlacer, addNode func(*corev1.Node), newPod func(int) *corev1.Pod) {
	var names []string
	for i := range benchNodeCount {
		node := newBenchNode(i)
		addNode(node)
		names = append(names, node.Name)
	}
	cursor := 0
	next := func() string { cursor++; return names[cursor%benchNodeCount] }
	running := make([]*corev1.Pod, benchRunningPodCount)
	for i := range running {
		running[i] = newPod(i)
		running[i].Spec.NodeName = next()
		placer.placePod(running[i], nil)
	}
	i := benchRunningPodCount
	replace := func() {
		placer.removePod(running[i%benchRunningPodCount])
		running[i%benchRunningPodCount] = newPod(i)
		placer.placePod(running[i%benchRunningPodCount], next)
		i++
	}
	replace() // the first snapshot is not part of the steady state
	b.ReportAllocs()
	for b.Loop() {
		replace()
	}
}

// BenchmarkComputeSignature measures a cost that is incurred on each update of a pending pod.
func BenchmarkComputeSignature(b *testing.B) {
	for _, workload := range benchWorkloads {
		pod := newBenchPod(0, podsPerApp, workload.applyConstraints)
		b.Run(workload.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				ComputeSignature(pod)
			}
		})
	}
}
