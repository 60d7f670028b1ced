package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
	"github.com/narwhal-scheduler/narwhal/internal/config"
)

func newValidateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate FILE|-",
		Short: "Check a queue file, ConfigMap manifests or Helm values",
		Long: `Check configuration with the code that the scheduler and the webhook use. It needs
no cluster. Every error and warning is listed with its line and a fix, and the
exit status is 1 if there is an error.

Helm values are also found among a parent chart's, and in a Flux HelmRelease, an
Argo CD Application or a Kustomization.`,
		Example: `  # A queue file, a manifest with yunikorn-configs, or Helm values
  narwhal validate queues.yaml

  # What a cluster has stored
  kubectl -n yunikorn get configmaps -o yaml | narwhal validate -

  # In CI: fail on warnings too, and report as JSON
  narwhal validate --strict -o json values.yaml`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("validate takes one file, or - for standard input, but got %d; see 'narwhal validate --help'", len(args))
			}
			return nil
		},
	}
	strict := cmd.Flags().Bool("strict", false, "fail on warnings too")
	capacityFlag := cmd.Flags().String("capacity", "", "the cluster's size, such as cpu=512,memory=2Ti, to warn of guarantees above it")
	output := cmd.Flags().StringP("output", "o", "text", "output format: text or json")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		write, ok := map[string]func(*config.Report, io.Writer) error{
			"text": (*config.Report).WriteText,
			"json": (*config.Report).WriteJSON,
		}[*output]
		if !ok {
			return fmt.Errorf("unknown output format %q; use text or json", *output)
		}
		capacity, err := config.ParseCapacity(*capacityFlag)
		if err != nil {
			return fmt.Errorf("--capacity: %w", err)
		}
		name, in := "<stdin>", cmd.InOrStdin()
		if args[0] != "-" {
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			name, in = args[0], file
		}
		report, err := config.ValidateFileWithCapacity(capacity, name, in, *strict)
		if err != nil {
			return err
		}
		if err := write(report, terminal.NewEscapingWriter(cmd.OutOrStdout())); err != nil {
			return err
		}
		return report.Err()
	}
	return cmd
}
