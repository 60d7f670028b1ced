package main

import (
	"fmt"
	"net"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/logging"
)

// serverOptions contains the options that the scheduler and admission commands share.
type serverOptions struct {
	restConfig  *rest.Config
	namespace   string
	logRegistry *logging.Registry
	// isInPod is true if the process authenticates with its pod's ServiceAccount.
	isInPod bool
}

// configureServerCommand adds the --kubeconfig flag to cmd and sets cmd.RunE to load the client
// configuration, set up logging and call run.
func configureServerCommand(cmd *cobra.Command, run func(serverOptions) error) *cobra.Command {
	kubeconfig := cmd.Flags().String("kubeconfig", "",
		"kubeconfig file (default: the pod's service account, else $KUBECONFIG or ~/.kube/config)")
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := clientconfig.LoadServerConfig(*kubeconfig)
		if err != nil {
			return err
		}
		logs := logging.New(cmd.OutOrStdout())
		logs.CaptureKlog()
		return run(serverOptions{
			restConfig:  client,
			namespace:   clientconfig.InstallNamespace(),
			logRegistry: logs,
			isInPod:     *kubeconfig == "" && os.Getenv("KUBERNETES_SERVICE_HOST") != "",
		})
	}
	return cmd
}

func listenTCP(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --%s", err, flag)
	}
	return listener, nil
}
