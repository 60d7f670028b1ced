// Package readertoken creates the token with which a kubeconfig's user reads the REST API. It is a
// ServiceAccount token for an audience that only the scheduler accepts, so a leaked token grants
// no other access.
package readertoken

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
)

const (
	// ServiceAccountName is the token's ServiceAccount, in the install namespace. It needs no
	// role.
	ServiceAccountName = "narwhal-reader"
	// Audience is the token audience that the scheduler accepts.
	Audience = "narwhal"
	// RoleName is the Helm chart's Role that allows creating a token.
	RoleName = "narwhal-user"
	// Lifetime is the token's validity period, the shortest that Kubernetes allows.
	Lifetime = 10 * time.Minute
)

// NewCreatePermission returns the permission that CreateToken needs in namespace.
func NewCreatePermission(namespace string) clientconfig.Permission {
	return clientconfig.Permission{
		Namespace:   namespace,
		Verb:        "create",
		Resource:    "serviceaccounts",
		Subresource: "token",
		Name:        ServiceAccountName,
	}
}

// FormatCommand returns the kubectl command that is equivalent to CreateToken.
func FormatCommand(namespace string) string {
	return fmt.Sprintf("kubectl -n %s create token %s --audience %s", namespace, ServiceAccountName, Audience)
}

// CreateToken requests a token from the API server.
func CreateToken(ctx context.Context, core corev1.ServiceAccountsGetter, namespace string) (string, error) {
	response, err := core.ServiceAccounts(namespace).CreateToken(ctx, ServiceAccountName, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{
			Audiences:         []string{Audience},
			ExpirationSeconds: new(int64(Lifetime.Seconds())),
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return response.Status.Token, nil
}

// HasSchedulerAudience reports whether token claims to be a ServiceAccount token whose only
// audience is Audience. It does not verify token, and serves only to select the review request for
// the API server.
func HasSchedulerAudience(token string) bool {
	_, remainder, _ := strings.Cut(token, ".")
	payload, _, _ := strings.Cut(remainder, ".")
	text, err := base64.RawURLEncoding.DecodeString(payload)
	var claims struct {
		Audiences  []string `json:"aud"`
		Kubernetes struct {
			Namespace string `json:"namespace"`
		} `json:"kubernetes.io"`
	}
	if err != nil || json.Unmarshal(text, &claims) != nil {
		return false
	}
	return claims.Kubernetes.Namespace != "" && slices.Equal(claims.Audiences, []string{Audience})
}
