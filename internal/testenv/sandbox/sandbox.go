// Package sandbox runs Narwhal on a temporary cluster, applies manifests to it and prints the
// scheduling outcome of each pod. The entry point is Run.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/manifest"
	"github.com/narwhal-scheduler/narwhal/internal/kube/podgroup"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/controlplane"
	"github.com/narwhal-scheduler/narwhal/internal/testenv/kubelet"
)

// The number and size of the nodes that are created if the manifests define none.
const (
	defaultNodeCount  = 3
	defaultNodeCPU    = "8"
	defaultNodeMemory = "32Gi"
)

// Options are the command's arguments and streams.
type Options struct {
	// ManifestPaths are file paths, directory paths, or "-" to read from Input. If it is empty, the demo
	// manifest is used.
	ManifestPaths []string
	// ExitsAfterOutcomes makes Run return when every pod has an outcome.
	ExitsAfterOutcomes bool
	// Kubeconfig and LogDir default to paths in a temporary directory.
	Kubeconfig, LogDir string

	Input io.Reader
	// Output receives the outcomes and the server addresses. Progress receives all other output.
	Output, ProgressOutput io.Writer
}

// Run runs the sandbox until ctx is cancelled or, if opts.ExitsAfterOutcomes is set, until every pod has an
// outcome. It removes all its files, except for the logs in opts.LogDir.
func Run(ctx context.Context, opts Options) error {
	objects, err := readManifests(opts.ManifestPaths, opts.Input)
	if err != nil {
		return err
	}
	if err := checkKubeconfigPath(opts.Kubeconfig); err != nil {
		return err
	}
	runCtx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	err = (&sandbox{Options: opts}).run(runCtx, fail, objects)
	switch {
	case err == nil:
		return nil
	case ctx.Err() == nil:
		return cmp.Or(context.Cause(runCtx), err)
	case opts.ExitsAfterOutcomes:
		return errors.New("interrupted")
	}
	return nil
}

type sandbox struct {
	Options
	cluster      *controlplane.Cluster
	installation *installation
}

func (s *sandbox) run(ctx context.Context, fail context.CancelCauseFunc, objects []manifest.Object) error {
	s.logProgressf("Starting Kubernetes...")
	if err := s.startCluster(ctx); err != nil {
		return err
	}
	defer s.cluster.Stop()
	if err := s.addDefaultNodes(ctx, objects); err != nil {
		return err
	}

	s.logProgressf("Starting Narwhal in namespace %s...", installNamespace)
	log, err := os.Create(filepath.Join(s.LogDir, "narwhal.log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	s.installation = newInstallation(s.cluster, log, fail)
	defer s.installation.stop()
	if err := s.installation.installComponents(ctx); err != nil {
		return err
	}
	if err := s.applyManifests(ctx, objects); err != nil {
		return err
	}

	// The path must be absolute, because it is printed for use in another terminal.
	if s.Kubeconfig, err = filepath.Abs(cmp.Or(s.Kubeconfig, filepath.Join(s.cluster.Dir, "kubeconfig"))); err != nil {
		return err
	}
	if err := controlplane.WriteKubeconfig(s.Kubeconfig, s.cluster.Config()); err != nil {
		return fmt.Errorf("cannot write the kubeconfig: %w", err)
	}
	defer func() { _ = os.Remove(s.Kubeconfig) }()
	return s.reportOutcomes(ctx)
}

func (s *sandbox) startCluster(ctx context.Context) (err error) {
	opts := controlplane.Options{EnablesControllers: true, EnablesKubelet: true, EnablesPodGroups: true}
	if s.LogDir != "" {
		if err := os.MkdirAll(s.LogDir, 0o750); err != nil {
			return fmt.Errorf("--log-dir: %w", err)
		}
		opts.LogFile = filepath.Join(s.LogDir, "control-plane.log")
	}
	if s.cluster, err = controlplane.Start(ctx, opts); err == nil {
		s.LogDir = filepath.Dir(s.cluster.LogFile)
	}
	return err
}

func (s *sandbox) addDefaultNodes(ctx context.Context, objects []manifest.Object) error {
	if slices.ContainsFunc(objects, isNode) {
		s.logProgressf("The manifests bring their own nodes; adding none.")
		return nil
	}
	s.logProgressf("Adding %d nodes, each with %s CPUs and %s of memory.", defaultNodeCount, defaultNodeCPU, defaultNodeMemory)
	for i := range defaultNodeCount {
		node := kubelet.NewNode(fmt.Sprint("node-", i+1), defaultNodeCPU, defaultNodeMemory)
		if _, err := s.cluster.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

func (s *sandbox) applyManifests(ctx context.Context, objects []manifest.Object) error {
	client := s.cluster.Config()
	client.WarningHandler = rest.NewWarningWriter(s.ProgressOutput, rest.WarningWriterOptions{Deduplicate: true})
	applier, err := manifest.NewApplier(client)
	if err != nil {
		return err
	}
	for _, object := range objects {
		if isNode(object) {
			setNodeDefaults(object)
		}
		stored, err := applier.Apply(ctx, object)
		source, isPodGroup := podgroup.FindSource(object.GroupVersionKind())
		isThirdPartyPodGroup := isPodGroup && source != wellknown.SourceKubernetes
		if isThirdPartyPodGroup && meta.IsNoMatchError(err) {
			s.logProgressf("Adding a stand-in for the CRD of %s PodGroups.", source)
			if err = s.cluster.InstallStubCRD(ctx, object.GroupVersionKind()); err == nil {
				stored, err = applier.Apply(ctx, object)
			}
		}
		if err != nil {
			return err
		}
		hasConfigName := stored.GetName() == config.DefaultsConfigMapName || stored.GetName() == config.OverridesConfigMapName
		if stored.GetKind() != "ConfigMap" || !hasConfigName {
			continue
		}
		if stored.GetNamespace() != installNamespace {
			s.logProgressf("Warning: %s has no effect in namespace %s; set metadata.namespace to %s.",
				object, stored.GetNamespace(), installNamespace)
		} else if err := s.installation.waitForConfig(ctx); err != nil {
			return fmt.Errorf("%s: %w", object, err)
		}
	}
	return nil
}

func (s *sandbox) reportOutcomes(ctx context.Context) error {
	r, err := newReporter(ctx, s.cluster.Client, s.installation.restURL(), s.installation.settings, s.Output)
	if err != nil {
		return err
	}
	err = r.reportInitialOutcomes(ctx)
	isFatal := err != nil && !errors.Is(err, errStalled)
	if s.ExitsAfterOutcomes || isFatal {
		return err
	}
	if _, err := fmt.Fprintf(s.Output, `
The cluster is up until Ctrl-C. Further outcomes appear below.
  kubectl   export KUBECONFIG=%s
  API       %s
  REST      %s/ws/v1/partitions
  Web UI    %s
  Logs      %s

`, s.Kubeconfig, s.cluster.Config().Host, s.installation.restURL(), s.installation.uiURL(), s.LogDir); err != nil {
		return err
	}
	return r.streamOutcomes(ctx)
}

func (s *sandbox) logProgressf(format string, args ...any) {
	_, _ = fmt.Fprintf(s.ProgressOutput, format+"\n", args...)
}
