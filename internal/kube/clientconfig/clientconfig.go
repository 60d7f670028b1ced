// Package clientconfig loads the configuration of API server clients, and checks at startup that
// the server is reachable and grants the required permissions.
package clientconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/narwhal-scheduler/narwhal/internal/version"
)

const probeTimeout = 10 * time.Second

// InstallNamespace returns the namespace of Narwhal's ConfigMaps and Secret: $NAMESPACE, or
// "default".
func InstallNamespace() string {
	return cmp.Or(os.Getenv("NAMESPACE"), "default")
}

// LoadServerConfig returns the credentials of a long-running server: the given
// kubeconfig, else the pod's service account, else $KUBECONFIG or ~/.kube/config.
func LoadServerConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		if config, err := rest.InClusterConfig(); !errors.Is(err, rest.ErrNotInCluster) {
			return config, err
		}
	}
	return BuildRESTConfig(LoadKubeconfig(kubeconfig, ""))
}

// LoadKubeconfig loads a kubeconfig as kubectl does. Both arguments may be empty.
func LoadKubeconfig(path, contextName string) clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		rules, &clientcmd.ConfigOverrides{CurrentContext: contextName},
	)
}

// BuildRESTConfig returns the REST configuration in kubeconfig. If kubeconfig is empty, the error
// explains how to supply one.
func BuildRESTConfig(kubeconfig clientcmd.ClientConfig) (*rest.Config, error) {
	config, err := kubeconfig.ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, errors.New("no kubeconfig found: set KUBECONFIG or pass --kubeconfig")
	case err != nil:
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	return config, nil
}

// NewComponentConfig returns a copy of config that uses protobuf and whose user agent
// identifies component in the API server's audit log.
func NewComponentConfig(config *rest.Config, component string) *rest.Config {
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.UserAgent = "narwhal-" + component + "/" + version.String()
	return config
}

// FetchServerVersion returns the API server's version, or a one-line error that describes the
// cause.
func FetchServerVersion(ctx context.Context, config *rest.Config) (*apiversion.Info, error) {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	info, err := client.ServerVersionWithContext(ctx)
	switch {
	case apierrors.IsUnauthorized(err):
		return nil, fmt.Errorf(
			"the API server at %s does not accept these credentials: renew the token or certificate in the kubeconfig",
			config.Host,
		)
	case err != nil:
		return nil, fmt.Errorf("cannot reach the API server at %s (check the kubeconfig and the network): %w", config.Host, err)
	}
	return info, nil
}
