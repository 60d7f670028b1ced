// Command narwhal is a batch scheduler and admission controller for Kubernetes.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/narwhal-scheduler/narwhal/internal/cli"
	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
	"github.com/narwhal-scheduler/narwhal/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Restore default signal handling after the first signal, so that a second one terminates the
	// process immediately.
	context.AfterFunc(ctx, stop)
	if err := newCommandForArgs(os.Args).ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "narwhal:", terminal.EscapeControlCharacters(err.Error()))
		os.Exit(1)
	}
}

// newCommandForArgs returns the root command for argv. If the binary is named kubectl-narwhal, it
// runs as a kubectl plugin. If it is named kubectl_complete-narwhal, it prints shell completions
// for that plugin.
func newCommandForArgs(argv []string) *cobra.Command {
	root, args := newRootCommand(), argv[1:]
	switch strings.TrimSuffix(filepath.Base(argv[0]), ".exe") {
	case "kubectl_complete-narwhal":
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	case "kubectl-narwhal":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl narwhal"}
		root.CompletionOptions.DisableDefaultCmd = true
		for _, cmd := range append(root.Commands(), root) {
			cmd.Example = strings.ReplaceAll(cmd.Example, " narwhal ", " kubectl narwhal ")
		}
	}
	root.SetArgs(args)
	return root
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "narwhal",
		Short: "A batch scheduler and admission controller for Kubernetes",
		Long: `Narwhal shares a Kubernetes cluster between teams through a tree of queues.
It reads the ConfigMaps, labels and annotations of Apache YuniKorn.`,
		Example: `  # See the queues, and why a pod waits
  narwhal queues
  narwhal why train-x7k2p -n research

  # Check a queue file before applying it
  narwhal validate queues.yaml

  # Run the scheduler against the current kubeconfig
  NAMESPACE=yunikorn narwhal scheduler`,
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(
		newSchedulerCommand(),
		newAdmissionCommand(),
		newValidateCommand(),
		newDoctorCommand(),
		newSimulateCommand(),
		newVersionCommand(),
	)
	root.AddCommand(cli.NewCommands()...)
	return root
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this binary",
		Example: "  narwhal version",
		Args:    cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			_, _ = fmt.Fprintf(cmd.OutOrStdout(),
				"narwhal %s %s %s/%s\n", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
