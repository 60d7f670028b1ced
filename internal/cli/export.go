package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/narwhal-scheduler/narwhal/internal/cli/client"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/export"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/scenario"
)

func newExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write the live cluster as one file that simulate plays",
		Long: `Write the queue file in force, the nodes, and the running and waiting pods as a
scenario for narwhal simulate. It holds names, users and requests, but no images,
commands or environment. What it simplifies is listed at its top.

You must be allowed to list nodes, namespaces and the pods of all namespaces.`,
		Example: `  narwhal export > cluster.yaml
  narwhal simulate cluster.yaml

  # Today's queues against proposed ones, on today's work
  narwhal simulate -c cluster.yaml -c proposed.yaml cluster.yaml`,
		Args: newArgCountValidator(0, 0, "no arguments, and writes to standard output"),
	}
	duration := cmd.Flags().Duration(
		"duration", time.Hour, "how long a pod runs from now if it has no limit on run time; services run forever",
	)
	o := newOptions(cmd, "the same as --scheduler-namespace, since all namespaces are exported")
	_ = cmd.Flags().MarkHidden("output") // fails only for an unknown flag
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if cmd.Flags().Changed("output") && o.outputFormat != "yaml" {
			return errors.New("export writes YAML to standard output; redirect it with > FILE")
		}
		if *duration < time.Second || *duration > scenario.MaxVirtualTime {
			return fmt.Errorf("--duration must be between 1s and %.0fh", scenario.MaxVirtualTime.Hours())
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if o.schedulerNamespace == "" {
			o.schedulerNamespace = o.namespace
		}
		c := &export.Cluster{Time: time.Now(), DefaultDuration: *duration}
		if err := o.readCluster(cmd.Context(), c); err != nil {
			return err
		}
		notes, err := export.WriteScenario(cmd.OutOrStdout(), c)
		for _, note := range notes {
			_, _ = fmt.Fprintln(cmd.ErrOrStderr(), note)
		}
		return err
	}
	return cmd
}

func (o *sharedOptions) readCluster(ctx context.Context, c *export.Cluster) error {
	// readCluster fills c with the configuration and gangs from the scheduler, and with the
	// namespaces, nodes and non-terminated pods from the API server.
	kubeClient, err := o.newKubeClient()
	if err != nil {
		return err
	}
	if kubeClient == nil {
		return errors.New("export reads nodes and pods from the API server; pass --context or --kubeconfig beside --server")
	}
	scheduler, err := o.newSchedulerClient(ctx)
	if err != nil {
		return err
	}
	if c.Config, err = scheduler.FetchConfig(ctx); err != nil {
		return err
	}
	if c.Namespaces, err = listAllObjects[*corev1.Namespace](ctx, kubeClient.CoreV1().Namespaces().List, ""); err != nil {
		return err
	}
	if c.Nodes, err = listAllObjects[*corev1.Node](ctx, kubeClient.CoreV1().Nodes().List, ""); err != nil {
		return err
	}
	const nonTerminated = "status.phase!=Succeeded,status.phase!=Failed"
	if c.Pods, err = listAllObjects[*corev1.Pod](ctx, kubeClient.CoreV1().Pods("").List, nonTerminated); err != nil {
		return err
	}
	apps, err := scheduler.ListApplications(ctx, "")
	for _, app := range apps {
		if app.GangPhase == "" {
			continue
		}
		detail, err := scheduler.FetchApplication(ctx, app.ID)
		if statusErr, ok := errors.AsType[*client.StatusError](err); ok && statusErr.StatusCode == http.StatusNotFound {
			continue // the application was removed after it was listed
		}
		if err != nil {
			return err
		}
		c.Gangs = append(c.Gangs, detail)
	}
	return err
}

func listAllObjects[T metav1.Object, L runtime.Object](
	ctx context.Context, list func(context.Context, metav1.ListOptions) (L, error), fieldSelector string,
) (items []T, _ error) {
	// listAllObjects returns the objects from all pages of list that match fieldSelector, without their
	// managed fields.
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	err := pages.EachListItem(ctx, metav1.ListOptions{FieldSelector: fieldSelector}, func(object runtime.Object) error {
		item := object.(T)
		item.SetManagedFields(nil)
		items = append(items, item)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("export needs to list nodes, namespaces and the pods of all namespaces: %w", err)
	}
	return items, nil
}
