package constraints

import (
	"context"
	"errors"
	"math"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/interpodaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodedeclaredfeatures"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeports"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodevolumelimits"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/tainttoleration"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumebinding"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumerestrictions"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumezone"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// filterPlugin is the interface that all plugins used here implement.
type filterPlugin interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
}

// filter is a plugin and the kind of failure that it produces.
type filter struct {
	filterPlugin
	failureKind model.FilterFailureKind
}

type scorePlugin interface {
	fwk.PreScorePlugin
	fwk.ScorePlugin
}

type scorer struct {
	scorePlugin
	weight int64
}

// claimPlugin reserves volumes or devices for a pod in Reserve and persists them in PreBind.
type claimPlugin interface {
	filterPlugin
	fwk.ReservePlugin
	fwk.PreBindPlugin
}

// plugins contains kube-scheduler's default plugins, except those for resource amounts and
// cordons. They are called directly, because the framework would run all of them and time each
// call.
type plugins struct {
	nodeOnlyFilters              []filter
	spreadFilter, affinityFilter filter
	occupancyFilters             []filter
	// deviceAllocator is nil if the API server does not serve DRA.
	deviceAllocator *deviceAllocator
	// claimPlugins contains the occupancyFilters that implement claimPlugin, and devices.
	claimPlugins []claimPlugin
	// scorers read only the node.
	scorers []scorer
}

func newPlugins(ctx context.Context, options Options, snapshot fwk.SharedLister, w *objectWatcher) (*plugins, error) {
	devices := &deviceView{SharedDRAManager: w.draManager, watcher: w}
	upstream, err := frameworkruntime.NewFramework(ctx, nil, nil,
		frameworkruntime.WithClientSet(options.Client),
		frameworkruntime.WithInformerFactory(options.Informers),
		frameworkruntime.WithSnapshotSharedLister(snapshot),
		frameworkruntime.WithSharedDRAManager(devices),
		frameworkruntime.WithSharedCSIManager(nodevolumelimits.NewCSIManager(
			options.Informers.Storage().V1().CSINodes().Lister(),
		)),
		// Discard the only Event that the plugins emit, which reports that a device is not ready
		// yet.
		frameworkruntime.WithEventRecorder(&events.FakeRecorder{}),
	)
	if err != nil {
		return nil, err
	}
	features := options.APIFeatures.buildPluginFeatures()
	type factory func(context.Context, runtime.Object, fwk.Handle, feature.Features) (fwk.Plugin, error)
	buildFilter := func(newPlugin factory, args runtime.Object, kind model.FilterFailureKind) filter {
		plugin, callErr := newPlugin(ctx, args, adaptiveHandle{upstream}, features)
		if callErr != nil {
			err = errors.Join(err, callErr)
			return filter{}
		}
		return filter{plugin.(filterPlugin), kind}
	}

	taints := buildFilter(tainttoleration.New, nil, model.NodeFailure)
	selector := buildFilter(nodeaffinity.New, &config.NodeAffinityArgs{}, model.NodeFailure)
	p := &plugins{
		nodeOnlyFilters: []filter{taints, selector, buildFilter(nodedeclaredfeatures.New, nil, model.NodeFailure)},
		spreadFilter: buildFilter(
			podtopologyspread.New, &config.PodTopologySpreadArgs{DefaultingType: config.ListDefaulting},
			model.InterPodFailure,
		),
		affinityFilter: buildFilter(interpodaffinity.New, &config.InterPodAffinityArgs{}, model.InterPodFailure),
		occupancyFilters: []filter{
			buildFilter(nodeports.New, nil, model.InterPodFailure),
			buildFilter(volumerestrictions.New, nil, model.InterPodFailure),
			buildFilter(nodevolumelimits.NewCSI, nil, model.InterPodFailure),
			buildFilter(
				volumebinding.New,
				&config.VolumeBindingArgs{BindTimeoutSeconds: int64(math.Ceil(options.VolumeBindTimeout.Seconds()))},
				model.ClaimFailure,
			),
			buildFilter(volumezone.New, nil, model.ClaimFailure),
		},
	}
	if err != nil {
		return nil, err
	}
	for _, f := range p.occupancyFilters {
		if plugin, ok := f.filterPlugin.(claimPlugin); ok {
			p.claimPlugins = append(p.claimPlugins, plugin)
		}
	}
	if options.APIFeatures.HasDRA {
		// FilterTimeout is only an upper bound: callers set shorter timeouts.
		args := &config.DynamicResourcesArgs{FilterTimeout: &metav1.Duration{Duration: 2 * slowSearchBudget}}
		plugin, err := dynamicresources.New(ctx, args, unindexedHandle{upstream}, features)
		if err != nil {
			return nil, err
		}
		p.deviceAllocator = &deviceAllocator{plugin.(*dynamicresources.DynamicResources), devices}
		p.claimPlugins = append(p.claimPlugins, p.deviceAllocator)
	}
	newScorer := func(f filter, weight int64) scorer { return scorer{f.filterPlugin.(scorePlugin), weight} }
	p.scorers = []scorer{newScorer(taints, 3), newScorer(selector, 2)}
	return p, nil
}

// buildPluginFeatures returns kube-scheduler's default feature gates, adjusted for s. Gates that
// only enable a field are harmless on an older API server, which drops the field.
func (s APIFeatures) buildPluginFeatures() feature.Features {
	features := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
	features.EnableTaintTolerationComparisonOperators = true
	features.EnableNodeDeclaredFeatures = s.HasDeclaredFeatures
	features.EnableDRAExtendedResource = s.HasDRA
	features.EnableDRAConsumableCapacity = true // nodeDevices assumes this
	features.EnableStorageCapacityScoring = false
	return features
}

// unindexedHandle prevents the DynamicResources plugin from indexing the informer's pods by claim.
// Only kube-scheduler's queue uses that index.
type unindexedHandle struct{ fwk.Handle }

func (unindexedHandle) SharedInformerFactory() informers.SharedInformerFactory {
	return informers.NewSharedInformerFactory(nil, 0)
}

// adaptiveHandle is a framework handle whose Parallelizer runs serially for small node counts.
type adaptiveHandle struct{ fwk.Handle }

func (h adaptiveHandle) Parallelizer() fwk.Parallelizer {
	return adaptiveParallelizer{h.Handle.Parallelizer()}
}

type adaptiveParallelizer struct{ parallelizer fwk.Parallelizer }

// minNodesForParallelism is the node count from which starting goroutines is worth its cost.
const minNodesForParallelism = 2000

func (w adaptiveParallelizer) Until(ctx context.Context, pieces int, work workqueue.DoWorkPieceFunc, operation string) {
	if pieces >= minNodesForParallelism {
		w.parallelizer.Until(ctx, pieces, work, operation)
		return
	}
	for i := range pieces {
		work(i)
	}
}
