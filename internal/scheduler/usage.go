package scheduler

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podstatus"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage/store"
)

// newUsageStore returns the store that meters and saves usage. Its writes are fenced by the Lease;
// its reads are not.
func (s *scheduler) newUsageStore(readClient corev1client.ConfigMapsGetter, finished *ingest.FinishedPods) *store.Store {
	namespace := s.opts.Namespace
	return store.New(store.Options{
		ReadClient: readClient.ConfigMaps(namespace), WriteClient: s.writeClient.CoreV1().ConfigMaps(namespace),
		MetadataClient: s.metadataClient.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(namespace),
		QueryEngine: func(ctx context.Context, query func(*engine.Engine)) error {
			return s.eventLoop.QueryEngine(ctx, query)
		},
		CompletedRuns: func() []podstatus.CompletedRun { return s.setNodePools(finished.TakeCompletedRuns()) },
		ObserveUsage:  s.metrics.RegisterUsageCounters(), Log: s.opts.LogRegistry.NewLogger("core.usage"),
	})
}

// setNodePools sets the Pool of each run whose node still exists.
func (s *scheduler) setNodePools(runs []podstatus.CompletedRun) []podstatus.CompletedRun {
	label, nodes := s.configReloader.activeConfig.Load().Queues.Partition.Root.Properties.PoolLabel, s.informers.Core().V1().Nodes().Lister()
	for i := range runs {
		if node, err := nodes.Get(runs[i].Node); err == nil {
			runs[i].Pool = node.Labels[label]
		}
	}
	return runs
}
