package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
)

// maxPageSize is the largest value of the limit parameter that the routes accept.
const maxPageSize = "10000"

// FetchOverview returns the cluster's totals.
func (c *Client) FetchOverview(ctx context.Context) (*apiv1.Overview, error) {
	return requestJSON[apiv1.Overview](ctx, c, http.MethodGet, "overview", nil, nil)
}

// FetchConfig returns the scheduler's active configuration.
func (c *Client) FetchConfig(ctx context.Context) (*apiv1.Config, error) {
	return requestJSON[apiv1.Config](ctx, c, http.MethodGet, "config", nil, nil)
}

// ListApplications returns the active applications in queue and its descendants.
func (c *Client) ListApplications(ctx context.Context, queue string) ([]apiv1.Application, error) {
	return listAllPages[apiv1.Application](ctx, c, "applications", url.Values{
		"state": {"Active"},
		"queue": {queue},
		"limit": {maxPageSize},
	})
}

// FetchApplication returns an application with all its pods. It does not request a start time
// estimate.
func (c *Client) FetchApplication(ctx context.Context, id string) (*apiv1.ApplicationDetail, error) {
	var pods []apiv1.Pod
	query := url.Values{"id": {id}, "estimate": {"false"}, "limit": {maxPageSize}}
	for {
		detail, err := requestJSON[apiv1.ApplicationDetail](ctx, c, http.MethodGet, "application", query, nil)
		if err != nil {
			return nil, err
		}
		pods = append(pods, detail.Pods.Items...)
		if detail.Pods.ContinueToken == "" {
			detail.Pods.Items = pods
			return detail, nil
		}
		query.Set("continue", detail.Pods.ContinueToken)
	}
}

// SearchApplications returns the active and terminated applications that match text, newest first.
func (c *Client) SearchApplications(ctx context.Context, text string) ([]apiv1.Application, error) {
	return listAllPages[apiv1.Application](ctx, c, "applications", url.Values{"search": {text}, "limit": {maxPageSize}})
}

// ListTerminatedPods returns up to maxPageSize terminated pods of app whose name or workload
// contains text. Pods that terminated unsuccessfully come first.
func (c *Client) ListTerminatedPods(ctx context.Context, app *apiv1.Application, text string) ([]apiv1.Pod, error) {
	query := url.Values{
		"id":       {app.ID},
		"record":   {app.RecordID},
		"state":    {string(apiv1.PodTerminated)},
		"search":   {text},
		"estimate": {"false"},
		"limit":    {maxPageSize},
	}
	detail, err := requestJSON[apiv1.ApplicationDetail](ctx, c, http.MethodGet, "application", query, nil)
	if err != nil {
		return nil, err
	}
	return detail.Pods.Items, nil
}

// ListNodes returns every node.
func (c *Client) ListNodes(ctx context.Context) ([]apiv1.Node, error) {
	return listAllPages[apiv1.Node](ctx, c, "nodes", url.Values{"limit": {maxPageSize}})
}

func listAllPages[T any](ctx context.Context, c *Client, route string, query url.Values) (items []T, _ error) {
	for {
		page, err := requestJSON[apiv1.Page[T]](ctx, c, http.MethodGet, route, query, nil)
		if err != nil {
			return nil, err
		}
		items = append(items, page.Items...)
		if page.ContinueToken == "" {
			return items, nil
		}
		query.Set("continue", page.ContinueToken)
	}
}
