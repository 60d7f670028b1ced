package scenarios

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/kube/constraints"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
)

const (
	benchNodeCount  = 5000
	benchQueueCount = 1000
)

// workload describes podCount pods in applications of podsPerApp pods, assigned to the queues
// round-robin.
type workload struct {
	name                 string
	podCount, podsPerApp int
	// addConstraints, if not nil, modifies each pod. appSelector matches the pods of its
	// application.
	addConstraints func(pod *corev1.Pod, appSelector *metav1.LabelSelector)
}

var workloads = []workload{
	{"plain", 150000, 50, nil},
	{"plain-one-per-app", 150000, 1, nil},
	{"selector", 50000, 50, func(pod *corev1.Pod, _ *metav1.LabelSelector) {
		pod.Spec.NodeSelector = map[string]string{"pool": "p1"}
	}},
	{"spread", 50000, 50, withZoneSpread(corev1.DoNotSchedule)},
	{"softspread", 50000, 50, withZoneSpread(corev1.ScheduleAnyway)},
	{"softanti", 50000, 50, func(pod *corev1.Pod, appSelector *metav1.LabelSelector) {
		terms := []corev1.WeightedPodAffinityTerm{
			{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: appSelector}},
		}
		pod.Spec.Affinity = &corev1.Affinity{
			PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms},
		}
	}},
	{"softnode", 50000, 50, func(pod *corev1.Pod, _ *metav1.LabelSelector) {
		empty := []corev1.NodeSelectorRequirement{{Key: "pool", Operator: corev1.NodeSelectorOpIn, Values: []string{"empty"}}}
		terms := []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: corev1.NodeSelectorTerm{MatchExpressions: empty}}}
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}}
	}},
	{"replicas", 50000, 50, func(pod *corev1.Pod, _ *metav1.LabelSelector) {
		pod.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "ReplicaSet", UID: types.UID(pod.Labels[wellknown.AppIDKey]), Controller: new(true)},
		}
	}},
	{"antiaffinity", 50000, 50, addHostAntiAffinity},
	{"gang", 1000, 1000, addGangAnnotation},
	{"gang-antiaffinity", 1000, 1000, func(pod *corev1.Pod, appSelector *metav1.LabelSelector) {
		addGangAnnotation(pod, appSelector)
		addHostAntiAffinity(pod, appSelector)
	}},
	{"gang-softspread", 1000, 1000, func(pod *corev1.Pod, appSelector *metav1.LabelSelector) {
		addGangAnnotation(pod, appSelector)
		withZoneSpread(corev1.ScheduleAnyway)(pod, appSelector)
	}},
}

func withZoneSpread(action corev1.UnsatisfiableConstraintAction) func(*corev1.Pod, *metav1.LabelSelector) {
	return func(pod *corev1.Pod, appSelector *metav1.LabelSelector) {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: action, LabelSelector: appSelector},
		}
	}
}

func addHostAntiAffinity(pod *corev1.Pod, appSelector *metav1.LabelSelector) {
	terms := []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: appSelector}}
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
}

func addGangAnnotation(pod *corev1.Pod, _ *metav1.LabelSelector) {
	pod.Annotations = map[string]string{wellknown.MinMembersAnnotation: "1000"}
}

// BenchmarkDrain places pending pods on 5,000 nodes, through 1,000 queues with a maximum and user
// limits. The baseline is the engine without constraints. Only scheduling is timed; the cost of
// SetPod is reported separately as ns/arrival. Run it with -cpu 1.
func BenchmarkDrain(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name+"/constrained", func(b *testing.B) { runDrainBenchmark(b, w, true) })
		b.Run(w.name+"/baseline", func(b *testing.B) { runDrainBenchmark(b, w, false) })
	}
}

func runDrainBenchmark(b *testing.B, w workload, constrained bool) {
	settings := newBenchConfig(b)
	translator := ingest.NewTranslator(settings.Settings, constraints.APIFeatures{})
	pods, inputs := make([]*corev1.Pod, w.podCount), make([]*model.Pod, w.podCount)
	for i := range pods {
		pods[i] = w.newPod(i)
		inputs[i], _ = translator.TranslatePod(pods[i], nil, ingest.EmptyLookups{})
	}
	var ingestDuration time.Duration
	for b.Loop() {
		b.StopTimer()
		ctx, cancel := context.WithCancel(b.Context()) // otherwise the cluster of every iteration stays in memory
		checker, err := constraints.New(ctx,
			constraints.Options{Informers: informers.NewSharedInformerFactory(nil, 0), OnChange: func() {}})
		if err != nil {
			b.Fatal(err)
		}
		var engineConstraints model.Constraints = model.NoopConstraints{}
		if constrained {
			engineConstraints = checker
		}
		e := engine.New(startTime, settings.Queues.Partition, model.Options{}, engineConstraints)
		for i := range benchNodeCount {
			node := newBenchNode(i)
			checker.SetNode(node)
			e.SetNode(ingest.TranslateNode(node))
		}
		start := time.Now()
		for i, pod := range pods {
			if constrained {
				checker.SetPod(pod)
			}
			e.SetPod(inputs[i])
		}
		ingestDuration += time.Since(start)
		runtime.GC() // collect the garbage from the setup
		b.StartTimer()

		bound := 0
		for more := true; more; {
			out := e.Schedule(128)
			for _, decision := range out.Decisions {
				if bind, ok := decision.(model.BindPod); ok {
					checker.CommitClaims(bind.Pod.UID)
					bound++
				}
			}
			more = out.HasMoreWork
		}
		cancel()
		if bound != w.podCount {
			b.Fatalf("%d of %d pods are bound", bound, w.podCount)
		}
	}
	b.ReportMetric(float64(b.N*w.podCount)/b.Elapsed().Seconds(), "pods/s")
	b.ReportMetric(float64(ingestDuration.Nanoseconds())/float64(b.N*w.podCount), "ns/arrival")
}

func newBenchConfig(b *testing.B) *config.Config {
	var text strings.Builder
	text.WriteString("partitions:\n- name: default\n  queues:\n  - name: root\n    submitacl: '*'\n    queues:\n")
	for i := range benchQueueCount {
		fmt.Fprintf(&text, "    - {name: q%d, resources: {max: {vcore: 2000}}, limits: [{users: ['*'], maxresources: {vcore: 1500}}]}\n", i)
	}
	loaded := config.Load(nil, &corev1.ConfigMap{Data: map[string]string{"queues.yaml": text.String()}})
	if loaded.Queues == nil {
		b.Fatal(loaded.Diagnostics)
	}
	return loaded
}

func newResourceList(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

func newBenchNode(i int) *corev1.Node {
	node := &corev1.Node{}
	node.Name = fmt.Sprint("n", i)
	node.Labels = map[string]string{
		corev1.LabelHostname: node.Name, corev1.LabelTopologyZone: fmt.Sprint("z", i%3), "pool": fmt.Sprint("p", i%2),
	}
	node.Status.Allocatable = newResourceList("32", "256Gi")
	node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("110")
	return node
}

func (w workload) newPod(i int) *corev1.Pod {
	app, pod := i/w.podsPerApp, &corev1.Pod{}
	pod.Namespace, pod.Name, pod.CreationTimestamp = scenarioNamespace, fmt.Sprint("p", i), metav1.NewTime(startTime)
	pod.UID = types.UID(pod.Name)
	appLabels := map[string]string{wellknown.AppIDKey: fmt.Sprint("app", app)}
	pod.Labels = mergeMaps(stringMap{wellknown.QueueKey: fmt.Sprint("root.q", app%benchQueueCount)}, appLabels)
	pod.Spec.SchedulerName = wellknown.SchedulerName
	pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: newResourceList("1", "1Gi")}}}
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} { // the API server's default tolerations
		pod.Spec.Tolerations = append(pod.Spec.Tolerations,
			corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute})
	}
	if w.addConstraints != nil {
		w.addConstraints(pod, &metav1.LabelSelector{MatchLabels: appLabels})
	}
	return pod
}
