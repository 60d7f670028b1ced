// Package cli implements the commands that query a running scheduler: why, queues, top, plan,
// export and usage. Start at NewCommands; each command has a file of the same name.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/narwhal-scheduler/narwhal/internal/cli/client"
	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/version"
)

// NewCommands returns the commands why, queues, top, plan, export and usage.
func NewCommands() []*cobra.Command {
	return []*cobra.Command{
		newWhyCommand(), newQueuesCommand(), newTopCommand(), newPlanCommand(), newExportCommand(), newUsageCommand(),
	}
}

// sharedOptions holds the values of the flags that all commands share.
type sharedOptions struct {
	kubeconfig, kubeContext, namespace string
	schedulerNamespace                 string
	serverAddress, token               string
	tlsConfig                          rest.TLSClientConfig
	outputFormat                       string
}

func newOptions(cmd *cobra.Command, namespaceUsage string) *sharedOptions {
	o, flags := &sharedOptions{}, cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&o.namespace, "namespace", "n", "", namespaceUsage)
	flags.StringVarP(&o.outputFormat, "output", "o", "text", "output format: text or json")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig file (default: $KUBECONFIG or ~/.kube/config)")
	flags.StringVar(&o.kubeContext, "context", "", "kubeconfig context (default: the current one)")
	flags.StringVar(
		&o.schedulerNamespace, "scheduler-namespace", "",
		"where Narwhal is installed (default: $NARWHAL_NAMESPACE, else looked for)",
	)
	flags.StringVarP(&o.serverAddress, "server", "s", "", "URL of the scheduler's REST API (default: through the API server)")
	flags.StringVar(
		&o.token, "token", "",
		"Kubernetes token for the scheduler (default: $NARWHAL_TOKEN, else one is asked for with the kubeconfig)",
	)
	flags.StringVar(&o.tlsConfig.CAFile, "certificate-authority", "", "PEM file of the CA to trust for --server")
	flags.StringVar(&o.tlsConfig.ServerName, "tls-server-name", "", "name to expect in the certificate of --server")
	flags.BoolVar(&o.tlsConfig.Insecure, "insecure-skip-tls-verify", false, "accept any certificate from --server")
	for flag, complete := range map[string]cobra.CompletionFunc{
		"output":              cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp),
		"context":             newCompletionFunc(o.listContexts),
		"namespace":           newCompletionFunc(o.listNamespaces),
		"scheduler-namespace": newCompletionFunc(o.listNamespaces),
	} {
		_ = cmd.RegisterFlagCompletionFunc(flag, complete) // fails only for an unknown flag
	}
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if o.outputFormat != "text" && o.outputFormat != "json" {
			return fmt.Errorf("unknown output format %q; use text or json", o.outputFormat)
		}
		return nil
	}
	return o
}

func (o *sharedOptions) newConfigLoader() clientcmd.ClientConfig {
	return clientconfig.LoadKubeconfig(o.kubeconfig, o.kubeContext)
}

// podNamespace returns the value of --namespace, else the kubeconfig context's namespace, else
// "default".
func (o *sharedOptions) podNamespace() string {
	// The error is ignored here. loadRESTConfig reports it if the kubeconfig is required.
	fromContext, _, _ := o.newConfigLoader().Namespace()
	return cmp.Or(o.namespace, fromContext, metav1.NamespaceDefault)
}

// loadRESTConfig returns the API server's client configuration. It returns nil, nil if --server is
// set without --kubeconfig or --context, because that scheduler may not belong to the current
// context's cluster.
func (o *sharedOptions) loadRESTConfig() (*rest.Config, error) {
	if o.serverAddress != "" && o.kubeconfig == "" && o.kubeContext == "" {
		return nil, nil
	}
	config, err := clientconfig.BuildRESTConfig(o.newConfigLoader())
	if err == nil {
		config.UserAgent, config.WarningHandler = "narwhal/"+version.String(), rest.NoWarnings{}
		config.QPS, config.Timeout = -1, time.Minute
	}
	return config, err
}

// newKubeClient returns a client for the API server, or nil if loadRESTConfig returns nil.
func (o *sharedOptions) newKubeClient() (*kubernetes.Clientset, error) {
	config, err := o.loadRESTConfig()
	if config == nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

// newSchedulerClient returns a client for the scheduler at --server, or else for the one
// discovered through the API server. If no token is configured, it requests one.
func (o *sharedOptions) newSchedulerClient(ctx context.Context) (scheduler *client.Client, err error) {
	namespace := cmp.Or(o.schedulerNamespace, os.Getenv("NARWHAL_NAMESPACE"))
	config, configErr := o.loadRESTConfig()
	switch {
	case o.serverAddress != "":
		scheduler, err = client.NewDirect(o.serverAddress, o.tlsConfig)
	case configErr != nil:
		err = fmt.Errorf("%w; or name the scheduler with --server URL", configErr)
	default:
		scheduler, err = client.DiscoverScheduler(ctx, config, namespace)
	}
	if err != nil {
		return nil, err
	}
	scheduler.Token = strings.TrimSpace(cmp.Or(o.token, os.Getenv("NARWHAL_TOKEN")))
	if scheduler.Token == "" && config != nil {
		scheduler.RequestToken(ctx, config, namespace)
	}
	return scheduler, nil
}

// writeOutput writes result to out in the format of --output: as JSON, or as text by calling
// render.
func (o *sharedOptions) writeOutput[T any](out io.Writer, result T, render func(*terminal.Page, T)) error {
	if o.outputFormat == "json" {
		encoder := json.NewEncoder(terminal.NewEscapingWriter(out))
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
	page := terminal.NewPage(out)
	render(page, result)
	_, err := io.WriteString(out, page.String())
	return err
}

// newArgCountValidator returns a validator that requires minCount to maxCount positional
// arguments. expected describes them in the error message.
func newArgCountValidator(minCount, maxCount int, expected string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < minCount || len(args) > maxCount {
			return fmt.Errorf("%s takes %s, but got %d; see '%s --help'", cmd.Name(), expected, len(args), cmd.CommandPath())
		}
		return nil
	}
}

// newCompletionFunc returns a shell completion function for the names that list returns. It
// suggests nothing if list fails or times out.
func newCompletionFunc(list func(context.Context) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 10*time.Second)
		defer cancel()
		found, _ := list(ctx)
		matches := slices.DeleteFunc(found, func(name string) bool { return !strings.HasPrefix(name, prefix) })
		return matches, cobra.ShellCompDirectiveNoFileComp
	}
}

func (o *sharedOptions) listContexts(context.Context) ([]string, error) {
	config, err := o.newConfigLoader().RawConfig()
	return slices.Sorted(maps.Keys(config.Contexts)), err
}

func (o *sharedOptions) listNamespaces(ctx context.Context) (found []string, _ error) {
	kubeClient, err := o.newKubeClient()
	if kubeClient == nil {
		return nil, err
	}
	list, err := kubeClient.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	for _, namespace := range list.Items {
		found = append(found, namespace.Name)
	}
	return found, err
}
