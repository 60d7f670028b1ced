// Package client calls a scheduler's /api/v1 routes, directly (NewDirect) or through the API
// server's service proxy (DiscoverScheduler).
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/kube/readertoken"
)

// requestTimeout exceeds every server-side timeout of the scheduler.
const requestTimeout = time.Minute

// Client is an HTTP client for one scheduler.
type Client struct {
	// Token, if set, is sent to the scheduler. A kubeconfig's credentials are never sent to it,
	// because they grant much more than read access to queues.
	Token string

	httpClient  *http.Client
	baseURL     *url.URL
	displayName string // identifies the scheduler in error messages
	namespace   string // the scheduler's namespace; set only by DiscoverScheduler
	isDirect    bool
	usesTLS     bool // whether the scheduler itself serves TLS, not just the proxy
	// tokenErr is the error of RequestToken. It is reported only if a request fails with status
	// 401.
	tokenErr error
}

// StatusError is an error response from the scheduler, as opposed to one from the proxy.
type StatusError struct {
	StatusCode int    `json:"status_code"`
	Message    string `json:"message"`
}

func (r *StatusError) Error() string { return r.Message }

// addTokenHint replaces the message of a 401 error with instructions for obtaining a valid token.
func (c *Client) addTokenHint(statusErr *StatusError) {
	const tokenHint = "with --token or NARWHAL_TOKEN"
	switch {
	case statusErr.StatusCode != http.StatusUnauthorized:
	case c.tokenErr != nil:
		statusErr.Message = fmt.Sprintf("%s needs a token, and %v; or pass one %s", c.displayName, c.tokenErr, tokenHint)
	case c.Token != "" && !c.canSendToken():
		statusErr.Message = fmt.Sprintf("%s does not serve TLS, so the token was not sent; leave it out, or pass the output of %s %s",
			c.displayName, readertoken.FormatCommand(cmp.Or(c.namespace, "NAMESPACE")), tokenHint)
	case c.Token != "":
		statusErr.Message = c.displayName + " does not accept the token, which may have expired; narwhal doctor checks that it may review tokens"
	default:
		statusErr.Message = fmt.Sprintf("%s needs a token: add --kubeconfig or --context, or pass the output of %s %s",
			c.displayName, readertoken.FormatCommand("NAMESPACE"), tokenHint)
	}
}

// canSendToken reports whether Token may be sent. Without TLS, only a token for the scheduler's
// audience is sent, because any other token could also be valid for the API server.
func (c *Client) canSendToken() bool { return c.usesTLS || readertoken.HasSchedulerAudience(c.Token) }

// NewDirect returns a Client for the scheduler at the address server. The default scheme is http.
func NewDirect(server string, tlsConfig rest.TLSClientConfig) (*Client, error) {
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	base, err := url.Parse(server)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, fmt.Errorf("--server is %q; pass the address of the scheduler's REST API, such as http://localhost:9080", server)
	}
	c, err := newClient(&rest.Config{TLSClientConfig: tlsConfig})
	if err != nil {
		return nil, fmt.Errorf("cannot use the TLS flags: %w", err)
	}
	c.baseURL, c.displayName, c.isDirect = base, "the scheduler at "+base.Redacted(), true
	c.usesTLS = base.Scheme == "https"
	return c, nil
}

func newClient(config *rest.Config) (*Client, error) {
	transport, err := rest.TransportFor(config)
	// Do not follow redirects: no route uses them, and they would send the token to another host.
	rejectRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{httpClient: &http.Client{Transport: transport, Timeout: requestTimeout, CheckRedirect: rejectRedirect}}, err
}

// ExplainPod returns the explanation of why pod is pending. A StatusError with status 404 means
// that the scheduler has no record of the pod.
func (c *Client) ExplainPod(ctx context.Context, pod apiv1.PodRef) (*apiv1.Why, error) {
	route := "namespaces/" + url.PathEscape(pod.Namespace) + "/pods/" + url.PathEscape(pod.Name) + "/why"
	return requestJSON[apiv1.Why](ctx, c, http.MethodGet, route, nil, nil)
}

// ListQueues returns the queue at rootPath and all its descendants. An empty rootPath means root.
func (c *Client) ListQueues(ctx context.Context, rootPath string) ([]apiv1.Queue, error) {
	return listAllPages[apiv1.Queue](ctx, c, "queues", url.Values{"queue": {rootPath}})
}

// FetchUsage returns the usage report for query.
func (c *Client) FetchUsage(ctx context.Context, query url.Values) (*apiv1.UsageReport, error) {
	return requestJSON[apiv1.UsageReport](ctx, c, http.MethodGet, "usage", query, nil)
}

// PlanFile requests a dry run of file. Each list in the response contains at most limit pods.
func (c *Client) PlanFile(ctx context.Context, file []byte, limit int) (*apiv1.Plan, error) {
	return requestJSON[apiv1.Plan](ctx, c, http.MethodPost, "plan", url.Values{"limit": {strconv.Itoa(limit)}}, file)
}

func requestJSON[T any](ctx context.Context, c *Client, method, route string, query url.Values, body []byte) (*T, error) {
	target := c.baseURL.JoinPath(apiv1.PathPrefix, route)
	target.RawQuery = query.Encode()
	text, err := c.sendRequest(ctx, method, target, body)
	if err != nil {
		return nil, err
	}
	result := new(T)
	if err := json.Unmarshal(text, result); err != nil {
		return nil, c.newUnexpectedResponseError("an answer", text)
	}
	return result, nil
}

func (c *Client) sendRequest(ctx context.Context, method string, target *url.URL, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/yaml")
	}
	if c.Token != "" && c.canSendToken() {
		request.Header.Set(apiv1.TokenHeader, c.Token)
	}
	response, err := c.httpClient.Do(request)
	if _, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err); isUntrusted && c.isDirect {
		return nil, fmt.Errorf("cannot trust %s; pass its CA with --certificate-authority, and its name with --tls-server-name: %w",
			c.displayName, errors.Unwrap(err))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", c.displayName, errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, fmt.Errorf("cannot read the answer of %s: %w", c.displayName, err)
	}
	var (
		statusErr StatusError
		status    metav1.Status
	)
	switch {
	case response.StatusCode == http.StatusOK:
		return text, nil
	case json.Unmarshal(text, &statusErr) == nil && statusErr.StatusCode != 0:
		c.addTokenHint(&statusErr)
		return nil, &statusErr
	case json.Unmarshal(text, &status) == nil && status.Kind == "Status":
		return nil, &proxyError{c.displayName, c.namespace, status}
	}
	return nil, c.newUnexpectedResponseError(response.Status, text)
}

func (c *Client) newUnexpectedResponseError(description string, body []byte) error {
	return fmt.Errorf("%s gave %s that is not from Narwhal's API: %.120q; check the address, and that Narwhal runs there",
		c.displayName, description, bytes.TrimSpace(body))
}
