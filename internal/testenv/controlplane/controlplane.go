// Package controlplane runs a temporary Kubernetes control plane inside the calling process: etcd,
// a real kube-apiserver and, optionally, the workload controllers and a simulated kubelet. It
// listens only on free ports of 127.0.0.1. The sandbox and the tests use it, and the narwhal
// binary never links it. The entry point is Start.
package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	admissionlisters "k8s.io/client-go/listers/admissionregistration/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/kubelet"
)

// Options selects the components that run in addition to the API server. The caller creates the
// nodes; see kubelet.NewNode.
type Options struct {
	// EnablesControllers enables the workload controllers and the controllers that they depend on.
	// Without them, pods need no ServiceAccount and deleted namespaces stay Terminating.
	EnablesControllers bool
	// EnablesKubelet enables the simulated kubelet, which makes nodes Ready and runs their pods.
	EnablesKubelet bool
	// EnablesPodGroups enables the native PodGroup API, which Kubernetes disables by default.
	EnablesPodGroups bool
	// LogFile is the path for the control plane's logs and all other klog output of the process.
	// It defaults to a file in Cluster.Dir, which Stop removes.
	LogFile string
}

// Cluster is a running control plane.
type Cluster struct {
	// Client is authenticated as the administrator and has no rate limit.
	Client kubernetes.Interface
	// Dir is a temporary directory that Stop removes.
	Dir string
	// LogFile is the path of the control plane's log.
	LogFile string
	// MutatingWebhookLister reads the API server's own informer cache, which determines the mutating
	// webhooks that the API server calls.
	MutatingWebhookLister admissionlisters.MutatingWebhookConfigurationLister

	adminConfig *rest.Config
	applier     *manifest.Applier
	routes      serviceRoutes
	stopOnce    sync.Once
	stopFuncs   []func() // called in reverse order
}

// Start starts a control plane and returns once its API server is ready. ctx applies only to
// startup: the cluster runs until Stop is called.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	c := &Cluster{}
	if err := c.startComponents(ctx, opts); err != nil {
		c.Stop()
		return nil, fmt.Errorf("cannot start the control plane: %w", err)
	}
	return c, nil
}

func (c *Cluster) startComponents(ctx context.Context, opts Options) (err error) {
	if c.Dir, err = os.MkdirTemp("", "narwhal-cluster-"); err != nil {
		return err
	}
	c.addStopFunc(func() { _ = os.RemoveAll(c.Dir) })
	c.LogFile = cmp.Or(opts.LogFile, filepath.Join(c.Dir, "control-plane.log"))
	log, err := os.Create(c.LogFile)
	if err != nil {
		return err
	}
	c.addStopFunc(func() { _ = log.Close() })
	klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log))))

	etcdURL, err := c.startEtcd(ctx, log)
	if err != nil {
		return fmt.Errorf("etcd: %w", err)
	}
	if err := c.startAPIServer(etcdURL, opts); err != nil {
		return fmt.Errorf("kube-apiserver: %w", err)
	}
	if c.applier, err = manifest.NewApplier(c.adminConfig); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.startControllersAndKubelet(opts)
}

// startControllersAndKubelet starts the API server's in-process clients.
func (c *Cluster) startControllersAndKubelet(opts Options) error {
	ctx, cancel := context.WithCancel(context.Background())
	factory := informers.NewSharedInformerFactory(c.Client, 0)
	var wg sync.WaitGroup
	defer c.addStopFunc(func() { // registered last, so that Stop calls it before fakeKubelet.Wait
		cancel()
		wg.Wait()
		factory.Shutdown()
	})

	var runFuncs []runFunc
	started := make(chan struct{})
	if opts.EnablesControllers {
		var err error
		if runFuncs, err = c.buildControllers(ctx, factory, started); err != nil {
			return err
		}
	}
	if opts.EnablesKubelet {
		fakeKubelet, err := kubelet.New(ctx, c.Client, factory)
		if err != nil {
			return err
		}
		c.addStopFunc(fakeKubelet.Wait)
	}
	factory.Start(ctx.Done())
	close(started)
	for _, run := range runFuncs {
		wg.Go(func() { run(ctx) })
	}
	return nil
}

func (c *Cluster) addStopFunc(stop func()) { c.stopFuncs = append(c.stopFuncs, stop) }

// Stop shuts down the cluster and removes its files. It is idempotent.
func (c *Cluster) Stop() {
	c.stopOnce.Do(func() {
		for _, stop := range slices.Backward(c.stopFuncs) {
			stop()
		}
	})
}

// ApplyObjects creates or updates the objects in order, as the administrator.
func (c *Cluster) ApplyObjects(ctx context.Context, objects ...manifest.Object) error {
	for _, object := range objects {
		if _, err := c.applier.Apply(ctx, object); err != nil {
			return err
		}
	}
	return nil
}
