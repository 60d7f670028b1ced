// Command sandbox runs Narwhal and a temporary Kubernetes cluster in one process.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/narwhal-scheduler/narwhal/internal/testenv/sandbox"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// Restore the default signal handling, so that a second signal terminates the process
	// immediately.
	context.AfterFunc(ctx, stop)
	// Ignore SIGPIPE, so that cleanup still runs when the output is piped into a command such as
	// head.
	signal.Ignore(syscall.SIGPIPE)
	if err := newCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	opts := sandbox.Options{Input: os.Stdin, Output: os.Stdout, ProgressOutput: os.Stderr}
	cmd := &cobra.Command{
		Use:   "sandbox [MANIFEST...]",
		Short: "Run Narwhal on a throwaway Kubernetes cluster",
		Long: `Starts a real Kubernetes control plane with simulated nodes, installs Narwhal in
namespace yunikorn, applies the manifests in order, and prints what becomes of
each pod. A manifest is a file, a folder, or - for standard input. Without any,
it shows two teams sharing a cluster.`,
		Example: `  # See the demonstration, then explore it with kubectl
  go run ./cmd/sandbox

  # Find out where your own workloads would go
  go run ./cmd/sandbox --once configmap.yaml jobs/`,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.ManifestPaths = args
			return sandbox.Run(cmd.Context(), opts)
		},
	}
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.Flags().BoolVar(&opts.ExitsAfterOutcomes, "once", false, "exit as soon as every pod is bound, has failed or has a reason to wait")
	cmd.Flags().StringVar(&opts.Kubeconfig, "kubeconfig", "", "write the kubeconfig to this `file` (default: a temporary one)")
	cmd.Flags().StringVar(&opts.LogDir, "log-dir", "", "keep the logs in this `folder` (default: a temporary one)")
	return cmd
}
