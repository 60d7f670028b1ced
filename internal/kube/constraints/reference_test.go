package constraints

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	upstream "k8s.io/kubernetes/pkg/scheduler/framework/plugins"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodevolumelimits"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
)

// testingT is the interface shared by testing.TB and rapid.T.
type testingT interface {
	Helper()
	Context() context.Context
	Fatalf(format string, args ...any)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newSilentContext(t testingT) context.Context { return klog.NewContext(t.Context(), klog.Logger{}) }

// newCheckerWithoutInformers returns a Checker whose informers are never started. Tests fill their
// stores directly.
func newCheckerWithoutInformers(t testingT) (*Checker, informers.SharedInformerFactory) {
	var client kubernetes.Interface
	factory := informers.NewSharedInformerFactory(client, 0)
	options := Options{
		Client:            client,
		Informers:         factory,
		APIFeatures:       APIFeatures{HasDeclaredFeatures: true},
		VolumeBindTimeout: time.Minute,
		OnChange:          func() {},
	}
	return must(New(newSilentContext(t), options)), factory
}

// referenceFramework is kube-scheduler's default profile without this package's optimizations. It
// omits the checks that the engine implements, the scores for resources, images and volumes, and
// devices, which have a separate test.
type referenceFramework struct {
	framework.Framework
	snapshot *cache.Snapshot
}

func newReferenceFramework(t testingT, factory informers.SharedInformerFactory) referenceFramework {
	profile := must(latest.Default()).Profiles[0]
	profile.Plugins.MultiPoint.Enabled = slices.DeleteFunc(profile.Plugins.MultiPoint.Enabled, func(p config.Plugin) bool {
		return slices.Contains([]string{
			names.NodeResourcesFit, names.NodeResourcesBalancedAllocation, names.NodeUnschedulable,
			names.ImageLocality, names.DefaultPreemption, names.DynamicResources,
		}, p.Name)
	})
	profile.Plugins.PreScore.Disabled = []config.Plugin{{Name: names.VolumeBinding}}
	profile.Plugins.Score.Disabled = profile.Plugins.PreScore.Disabled
	snapshot := cache.NewEmptySnapshot()
	registry := upstream.NewInTreeRegistry()
	return referenceFramework{snapshot: snapshot, Framework: must(frameworkruntime.NewFramework(newSilentContext(t), registry, &profile,
		frameworkruntime.WithInformerFactory(factory),
		frameworkruntime.WithSnapshotSharedLister(snapshot),
		frameworkruntime.WithSharedCSIManager(nodevolumelimits.NewCSIManager(factory.Storage().V1().CSINodes().Lister())),
	))}
}

// referenceResult is the result of referenceFramework for one pod.
type referenceResult struct {
	hasPreFilterFailed bool
	// statuses contains the infeasible nodes. feasibleNodes lists the others in input order.
	statuses      map[string]*fwk.Status
	feasibleNodes []string
	// scores is parallel to feasibleNodes, or nil if a preference is invalid.
	scores []int64
}

func (r referenceFramework) evaluatePod(ctx context.Context, pod *corev1.Pod, placed []*corev1.Pod, nodes []*corev1.Node) referenceResult {
	*r.snapshot = *cache.NewSnapshot(placed, nodes)
	state := framework.NewCycleState()
	if _, status, _ := r.RunPreFilterPlugins(ctx, state, pod); !status.IsSuccess() {
		return referenceResult{hasPreFilterFailed: true}
	}
	v := referenceResult{statuses: map[string]*fwk.Status{}}
	for _, node := range nodes {
		info := must(r.snapshot.Get(node.Name))
		if status := r.RunFilterPlugins(ctx, state, pod, info); status.IsSuccess() {
			v.feasibleNodes = append(v.feasibleNodes, node.Name)
		} else {
			v.statuses[node.Name] = status
		}
	}
	v.scores = r.scoreNodes(ctx, pod, v.feasibleNodes)
	return v
}

// scoreNodes scores the named nodes in the snapshot of the last evaluatePod call.
func (r referenceFramework) scoreNodes(ctx context.Context, pod *corev1.Pod, names []string) (totals []int64) {
	var nodes []fwk.NodeInfo
	for _, name := range names {
		nodes = append(nodes, must(r.snapshot.Get(name)))
	}
	if state := framework.NewCycleState(); len(nodes) > 0 && r.RunPreScorePlugins(ctx, state, pod, nodes).IsSuccess() {
		scores, _ := r.RunScorePlugins(ctx, state, pod, nodes)
		for _, score := range scores {
			totals = append(totals, score.TotalScore)
		}
	}
	return totals
}
