package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/narwhal-scheduler/narwhal/internal/cli/doctor"
	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check an install and name what is broken",
		Long: `Check an install from outside: its configuration, certificates, webhooks,
policies, Service and versions. Dry runs prove that the webhooks really fire. Nothing is
changed. The exit status is 1 if any check fails.`,
		Example: `  narwhal doctor -n yunikorn
  narwhal doctor -n yunikorn -o json`,
		Args: cobra.NoArgs,
	}
	namespace := cmd.Flags().StringP("namespace", "n", "",
		"install namespace (default: $NARWHAL_NAMESPACE, else $NAMESPACE, else where the webhooks point, else default)")
	kubeconfig := cmd.Flags().String("kubeconfig", "", "kubeconfig file (default: $KUBECONFIG or ~/.kube/config)")
	contextName := cmd.Flags().String("context", "", "kubeconfig context (default: the current one)")
	output := cmd.Flags().StringP("output", "o", "text", "output format: text or json")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *output != "text" && *output != "json" {
			return fmt.Errorf("unknown output format %q; use text or json", *output)
		}
		client, err := clientconfig.BuildRESTConfig(clientconfig.LoadKubeconfig(*kubeconfig, *contextName))
		if err != nil {
			return err
		}
		report := doctor.Run(cmd.Context(), client, cmp.Or(*namespace, os.Getenv("NARWHAL_NAMESPACE"), os.Getenv("NAMESPACE")))
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		if *output == "json" {
			encoder := json.NewEncoder(terminal.NewEscapingWriter(cmd.OutOrStdout()))
			encoder.SetIndent("", "  ")
			err = encoder.Encode(report)
		} else {
			err = report.WriteText(terminal.NewEscapingWriter(cmd.OutOrStdout()))
		}
		if n := report.FailureCount(); err == nil && n > 0 {
			err = fmt.Errorf("%d of %d checks failed", n, len(report.Results))
		}
		return err
	}
	return cmd
}
