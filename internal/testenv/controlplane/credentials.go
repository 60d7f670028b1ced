package controlplane

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Config returns a client configuration for the administrator, with no rate limit.
func (c *Cluster) Config() *rest.Config { return rest.CopyConfig(c.adminConfig) }

// UserConfig returns a client configuration that impersonates the user name in groups. The user
// has only the permissions that RBAC grants.
func (c *Cluster) UserConfig(name string, groups ...string) *rest.Config {
	config := c.Config()
	config.Impersonate = rest.ImpersonationConfig{UserName: name, Groups: groups}
	return config
}

// ServiceAccountConfig returns a client configuration with a real token of the ServiceAccount
// namespace/name. It creates the account if it does not exist.
func (c *Cluster) ServiceAccountConfig(ctx context.Context, namespace, name string) (*rest.Config, error) {
	accounts := c.Client.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(ctx, &corev1.ServiceAccount{Name: name}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	const secondsPerDay = 24 * 60 * 60
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(secondsPerDay))},
	}
	token, err := accounts.CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	config := c.Config()
	config.BearerToken = token.Status.Token
	return config, nil
}

// KubeconfigContext is the name of the cluster, user and context that WriteKubeconfig writes.
const KubeconfigContext = "narwhal-sandbox"

// WriteKubeconfig writes config, as returned by this package, to a kubeconfig file at path.
func WriteKubeconfig(path string, config *rest.Config) error {
	const name = KubeconfigContext
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {
			Token:             config.BearerToken,
			Impersonate:       config.Impersonate.UserName,
			ImpersonateGroups: config.Impersonate.Groups,
		}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}
