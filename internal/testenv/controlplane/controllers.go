package controlplane

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserviceaccount "k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/quota/v1/generic"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/scale"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/controller-manager/pkg/informerfactory"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller"
	"k8s.io/kubernetes/pkg/controller/clusterroleaggregation"
	"k8s.io/kubernetes/pkg/controller/cronjob"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"k8s.io/kubernetes/pkg/controller/deployment"
	"k8s.io/kubernetes/pkg/controller/disruption"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"
	"k8s.io/kubernetes/pkg/controller/job"
	"k8s.io/kubernetes/pkg/controller/namespace"
	"k8s.io/kubernetes/pkg/controller/podgc"
	"k8s.io/kubernetes/pkg/controller/replicaset"
	"k8s.io/kubernetes/pkg/controller/resourceclaim"
	"k8s.io/kubernetes/pkg/controller/resourcequota"
	"k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/kubernetes/pkg/controller/statefulset"
	"k8s.io/kubernetes/pkg/controller/volume/persistentvolume"
	quotainstall "k8s.io/kubernetes/pkg/quota/v1/install"
)

const (
	workerCount     = 4
	resyncPeriod    = 5 * time.Minute
	discoveryPeriod = 30 * time.Second
)

// runFunc runs a controller until its context is cancelled.
type runFunc func(context.Context)

// controllerSet constructs kube-controller-manager's controllers individually, to avoid compiling
// the many that a simulated cluster does not need.
type controllerSet struct {
	cluster         *Cluster
	informerFactory informers.SharedInformerFactory
	runFuncs        []runFunc
	err             error
}

// buildControllers constructs the controllers and registers their informers with factory. The
// caller closes started after it has started factory.
func (c *Cluster) buildControllers(
	ctx context.Context, factory informers.SharedInformerFactory, started <-chan struct{},
) ([]runFunc, error) {
	s := &controllerSet{cluster: c, informerFactory: factory}
	s.addWorkloadControllers(ctx)
	s.addClaimControllers(ctx)
	s.addMaintenanceControllers(ctx, started)
	return s.runFuncs, s.err
}

// newClientForAccount returns a client that impersonates a controller's standard ServiceAccount in
// kube-system. Admission webhooks use that identity to distinguish controllers from users.
func (s *controllerSet) newClientForAccount(account string) kubernetes.Interface {
	config := s.cluster.UserConfig(apiserviceaccount.MakeUsername(metav1.NamespaceSystem, account))
	// Limit the request rate, because a ReplicaSet recreates rejected pods indefinitely, as fast
	// as its client allows.
	config.QPS, config.Burst = 50, 500
	return kubernetes.NewForConfigOrDie(config)
}

func (s *controllerSet) addController(c interface{ Run(context.Context, int) }, err error) {
	s.err = errors.Join(s.err, err)
	s.runFuncs = append(s.runFuncs, func(ctx context.Context) { c.Run(ctx, workerCount) })
}

func (s *controllerSet) addWorkloadControllers(ctx context.Context) {
	core, apps, batch := s.informerFactory.Core().V1(), s.informerFactory.Apps().V1(), s.informerFactory.Batch().V1()
	s.addController(job.NewController(ctx, s.newClientForAccount("job-controller"), core.Pods(), batch.Jobs(), nil, nil))
	s.addController(cronjob.NewControllerV2(ctx, batch.Jobs(), batch.CronJobs(), s.newClientForAccount("cronjob-controller")))
	s.addController(deployment.NewDeploymentController(ctx, apps.Deployments(),
		apps.ReplicaSets(), core.Pods(), s.newClientForAccount("deployment-controller")))
	s.addController(replicaset.NewReplicaSetController(ctx, apps.ReplicaSets(), core.Pods(),
		s.newClientForAccount("replicaset-controller"), replicaset.BurstReplicas), nil)
	s.addController(statefulset.NewStatefulSetController(ctx, core.Pods(), apps.StatefulSets(), core.PersistentVolumeClaims(),
		apps.ControllerRevisions(), s.newClientForAccount("statefulset-controller")), nil)
	s.addController(daemon.NewDaemonSetsController(ctx, apps.DaemonSets(), apps.ControllerRevisions(), core.Pods(), core.Nodes(),
		s.newClientForAccount("daemon-set-controller"), flowcontrol.NewBackOff(time.Second, 15*time.Minute)))
}

func (s *controllerSet) addClaimControllers(ctx context.Context) {
	core, devices := s.informerFactory.Core().V1(), s.informerFactory.Resource().V1()
	s.addController(resourceclaim.NewController(klog.FromContext(ctx), s.newClientForAccount("resource-claim-controller"), core.Pods(),
		s.informerFactory.Scheduling().V1beta1().PodGroups(), devices.ResourceClaims(), devices.ResourceClaimTemplates()))

	binder, err := persistentvolume.NewController(ctx, persistentvolume.ControllerParameters{
		KubeClient:                s.newClientForAccount("persistent-volume-binder"),
		SyncPeriod:                time.Second,
		VolumeInformer:            core.PersistentVolumes(),
		ClaimInformer:             core.PersistentVolumeClaims(),
		ClassInformer:             s.informerFactory.Storage().V1().StorageClasses(),
		PodInformer:               core.Pods(),
		NodeInformer:              core.Nodes(),
		EnableDynamicProvisioning: true,
	})
	s.err = errors.Join(s.err, err)
	s.runFuncs = append(s.runFuncs, binder.Run)
}

// addMaintenanceControllers adds the controllers that create no pods, and can therefore use the
// administrator's client.
func (s *controllerSet) addMaintenanceControllers(ctx context.Context, started <-chan struct{}) {
	client, config := s.cluster.Client, s.cluster.Config()
	config.WarningHandler = rest.NoWarnings{} // these controllers also list deprecated resources
	core, apps := s.informerFactory.Core().V1(), s.informerFactory.Apps().V1()
	discovery := client.Discovery()
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(discovery))
	metadataClient := metadata.NewForConfigOrDie(config)
	allInformers := informerfactory.NewInformerFactory(s.informerFactory, metadatainformer.NewSharedInformerFactory(metadataClient, 0))

	s.addController(serviceaccount.NewServiceAccountsController(klog.FromContext(ctx), core.ServiceAccounts(), core.Namespaces(),
		client, serviceaccount.DefaultServiceAccountsControllerOptions()))
	s.addController(namespace.NewNamespaceController(ctx, client, metadataClient, discovery.ServerPreferredNamespacedResources,
		core.Namespaces(), resyncPeriod, corev1.FinalizerKubernetes), nil)
	s.addController(clusterroleaggregation.NewClusterRoleAggregation(s.informerFactory.Rbac().V1().ClusterRoles(), client.RbacV1()), nil)
	scales := scale.New(client.CoreV1().RESTClient(), mapper,
		dynamic.LegacyAPIPathResolverFunc, scale.NewDiscoveryScaleKindResolver(discovery))
	s.addController(disruption.NewDisruptionController(ctx, core.Pods(),
		s.informerFactory.Policy().V1().PodDisruptionBudgets(), core.ReplicationControllers(),
		apps.ReplicaSets(), apps.Deployments(), apps.StatefulSets(), client, mapper, scales, discovery), nil)
	s.addController(s.newQuotaController(ctx, allInformers, started))

	collector, err := garbagecollector.NewGarbageCollector(ctx, client, metadataClient,
		mapper, garbagecollector.DefaultIgnoredResources(), allInformers, started)
	s.err = errors.Join(s.err, err)
	s.runFuncs = append(s.runFuncs,
		func(ctx context.Context) { collector.Run(ctx, workerCount, discoveryPeriod) },
		func(ctx context.Context) { collector.Sync(ctx, discovery, discoveryPeriod) },
		podgc.NewPodGC(ctx, client, core.Pods(), core.Nodes(), 0).Run,
	)
}

func (s *controllerSet) newQuotaController(
	ctx context.Context, allInformers informerfactory.InformerFactory, started <-chan struct{},
) (*resourcequota.Controller, error) {
	quotas, err := quotainstall.NewQuotaConfigurationForControllers(generic.ListerFuncForResourceFunc(s.informerFactory.ForResource), s.informerFactory)
	if err != nil {
		return nil, err
	}
	return resourcequota.NewController(ctx, &resourcequota.ControllerOptions{
		QuotaClient:               s.cluster.Client.CoreV1(),
		ResourceQuotaInformer:     s.informerFactory.Core().V1().ResourceQuotas(),
		ResyncPeriod:              controller.StaticResyncPeriodFunc(resyncPeriod),
		InformerFactory:           allInformers,
		ReplenishmentResyncPeriod: controller.NoResyncPeriodFunc,
		DiscoveryFunc:             s.cluster.Client.Discovery().ServerPreferredNamespacedResources,
		IgnoredResourcesFunc:      quotas.IgnoredResources,
		InformersStarted:          started,
		Registry:                  generic.NewRegistry(quotas.Evaluators()),
		UpdateFilter:              quotainstall.DefaultUpdateFilter(),
	})
}
