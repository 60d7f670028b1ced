// Package auth protects the REST API with TLS, and delegates authentication and authorization to
// the Kubernetes API server. Start reading at NewAuthorizer.
package auth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/client-go/kubernetes"
	kuberest "k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/kube/clientconfig"
	"github.com/narwhal-scheduler/narwhal/internal/kube/readertoken"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// As in kube-scheduler, a revoked token or role stops working within cacheTTL.
const (
	cacheTTL      = 10 * time.Second
	reviewTimeout = 10 * time.Second
)

// Permissions returns the RBAC permissions that NewAuthorizer's service account requires.
func Permissions() []clientconfig.Permission {
	return append(clientconfig.NewPermissions("", "tokenreviews.authentication.k8s.io", "create"),
		clientconfig.NewPermissions("", "subjectaccessreviews.authorization.k8s.io", "create")...)
}

// NewCheckedAuthorizer is NewAuthorizer, but returns an error if the API server is unreachable or
// the service account lacks Permissions.
func NewCheckedAuthorizer(
	ctx context.Context, config *kuberest.Config, namespace string, logger *slog.Logger,
) (func(*http.Request) *httpserver.StatusError, error) {
	clientConfig := clientconfig.NewComponentConfig(config, "auth")
	if _, err := clientconfig.FetchServerVersion(ctx, clientConfig); err != nil {
		return nil, err
	}
	client, err := kubernetes.NewForConfig(clientConfig)
	if err != nil {
		return nil, err
	}
	if err := clientconfig.CheckPermissions(ctx, client, Permissions()); err != nil {
		return nil, fmt.Errorf("cannot authenticate requests: %w", err)
	}
	return NewAuthorizer(config, namespace, logger)
}

// NewAuthorizer returns a function for httpserver.Options.Authorize that authenticates a request's
// bearer token with a TokenReview. A token for readertoken.Audience of the reader service account
// in namespace is authorized for all paths outside /debug/. Any other request needs an RBAC rule
// for its non-resource URL (see toNonResourceURL).
func NewAuthorizer(config *kuberest.Config, namespace string, logger *slog.Logger) (func(*http.Request) *httpserver.StatusError, error) {
	// Reviews have a separate rate limiter, so that invalid tokens neither overload the API server
	// nor delay binds.
	config = clientconfig.NewComponentConfig(config, "auth")
	config.RateLimiter = reviewRateLimiter{flowcontrol.NewTokenBucketRateLimiter(50, 100)}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	backoff := &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 3}
	tokenAuthenticator, _, err := authenticatorfactory.DelegatingAuthenticatorConfig{
		TokenAccessReviewClient: client.AuthenticationV1(), TokenAccessReviewTimeout: reviewTimeout,
		CacheTTL: cacheTTL, WebhookRetryBackoff: backoff,
	}.New()
	if err != nil {
		return nil, fmt.Errorf("cannot set up authentication: %w", err)
	}
	accessAuthorizer, err := authorizerfactory.DelegatingAuthorizerConfig{
		SubjectAccessReviewClient: client.AuthorizationV1(),
		AllowCacheTTL:             cacheTTL, DenyCacheTTL: cacheTTL, WebhookRetryBackoff: backoff,
	}.New()
	if err != nil {
		return nil, fmt.Errorf("cannot set up authorisation: %w", err)
	}

	return func(r *http.Request) *httpserver.StatusError {
		// AuthenticateRequest removes the Authorization header, which is still needed if r is
		// proxied to the leader.
		credentials := r.Clone(r.Context())
		DropCleartextTokens(credentials)
		if token := credentials.Header.Get(apiv1.TokenHeader); token != "" {
			credentials.Header.Set("Authorization", "Bearer "+token)
		}
		hasSchedulerAudience := readertoken.HasSchedulerAudience(credentials.Header.Get("Authorization"))
		if hasSchedulerAudience {
			credentials = credentials.WithContext(authenticator.WithAudiences(r.Context(), authenticator.Audiences{readertoken.Audience}))
		}
		identity, ok, err := tokenAuthenticator.AuthenticateRequest(credentials)
		switch {
		case ok:
		case errors.Is(err, errRateLimited):
			return &httpserver.StatusError{
				Status:  http.StatusTooManyRequests,
				Message: "Too many tokens are being checked; try again shortly",
			}
		case isReviewUnavailable(err):
			return &httpserver.StatusError{
				Status:  http.StatusServiceUnavailable,
				Message: fmt.Sprint("The Kubernetes API server cannot say whose token this is: ", err),
			}
		default:
			logger.Debug("request not authenticated", "client", r.RemoteAddr, "error", err)
			return &httpserver.StatusError{Status: http.StatusUnauthorized, Message: describeAcceptedTokens(r, namespace)}
		}
		verb, path := strings.ToLower(r.Method), toNonResourceURL(r.URL.Path)
		isReader := hasSchedulerAudience &&
			serviceaccount.MatchesUsername(namespace, readertoken.ServiceAccountName, identity.User.GetName())
		if isReader && !strings.HasPrefix(path, "/debug/") {
			return nil
		}
		ctx, cancel := context.WithTimeout(r.Context(), reviewTimeout)
		defer cancel()
		decision, _, err := accessAuthorizer.Authorize(ctx, authorizer.AttributesRecord{User: identity.User, Verb: verb, Path: path})
		switch {
		case decision == authorizer.DecisionAllow:
			return nil
		case err != nil:
			return &httpserver.StatusError{
				Status:  http.StatusServiceUnavailable,
				Message: fmt.Sprint("The Kubernetes API server cannot say whether this is allowed: ", err),
			}
		}
		return &httpserver.StatusError{Status: http.StatusForbidden, Message: fmt.Sprintf(
			"User %q may not %s %q; grant that under nonResourceURLs in a ClusterRole, as narwhal-reader does",
			identity.User.GetName(), verb, path)}
	}, nil
}

// isReviewUnavailable reports whether err means that the TokenReview could not be performed,
// rather than that it rejected the token. The authenticator has no distinct error type for a
// rejection.
func isReviewUnavailable(err error) bool {
	if all, ok := errors.AsType[utilerrors.Aggregate](err); ok {
		return slices.ContainsFunc(all.Errors(), isReviewUnavailable)
	}
	_, isNetworkErr := errors.AsType[net.Error](err)
	_, isStatusErr := errors.AsType[*apierrors.StatusError](err)
	return isNetworkErr || isStatusErr || wait.Interrupted(err)
}

// toNonResourceURL returns the non-resource URL against which a request for path is authorized.
// RBAC rules do not identify a server, and the default rules allow all users to get the API
// server's own /api/*, /version and other paths. Therefore only paths that are known to require an
// explicit rule are returned unchanged, and all others are prefixed with /ws/v1.
func toNonResourceURL(path string) string {
	if path == "/metrics" || strings.HasPrefix(path, "/ws/v1/") || strings.HasPrefix(path, "/debug/") {
		return path
	}
	return "/ws/v1" + path
}
