// Package narwhalapi serves the /api/v1 routes, which the web UI and the CLI use. All routes are
// read-only. Start reading at server.listRoutes.
package narwhalapi

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/recommendation"
	"github.com/narwhal-scheduler/narwhal/internal/report/termination"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

// Options are the data sources of the routes. The functions must be safe for concurrent use.
type Options struct {
	ReadView func(context.Context) (*model.View, error)
	// QueryEngine runs a read-only function on the engine's goroutine.
	QueryEngine func(context.Context, func(*engine.Engine)) error
	// Config returns the active configuration.
	Config func() *config.Config
	// ComputePlan performs a dry run of file, and lists at most limit pods in each list of the result. It
	// stops when ctx is done.
	ComputePlan func(ctx context.Context, file []byte, limit int) (*apiv1.Plan, error)
	// BuildUsageReport builds a report from the usage records.
	BuildUsageReport func(context.Context, usage.Query) (*apiv1.UsageReport, error)
	// DryRun verifies recommended changes to the queue file. If it is nil, none are recommended.
	DryRun recommendation.DryRunFunc

	// The remaining fields may be nil. GatedPods lists the pods that have scheduling gates; their
	// UnreadyReason names the gates.
	Terminations *termination.History
	GatedPods    func() []*model.Pod
	// DisconnectedSince returns the time of the last contact with the API server while the
	// scheduler is disconnected, and otherwise the zero time.
	DisconnectedSince func() time.Time
}

type server struct {
	Options
	// dryRunQueue has one element for each plan request that is running or waiting for
	// dryRunSemaphore. dryRunSemaphore serializes all dry runs, including those for
	// recommendations.
	dryRunQueue, dryRunSemaphore chan struct{}
	recommendations              recommendationCache
}

// route defines an endpoint for both the router and the OpenAPI document.
type route struct {
	method, path, summary string
	parameters            []queryParameter
	responseType          reflect.Type
	handler               httpserver.Endpoint
}

// queryParameter is a URL query parameter.
type queryParameter struct{ name, description string }

// New returns the handler of all paths below apiv1.Prefix.
func New(options Options) http.Handler {
	s := &server{Options: options, dryRunQueue: make(chan struct{}, maxConcurrentDryRuns), dryRunSemaphore: make(chan struct{}, 1)}
	s.recommendations.entries = map[model.UID]*recommendationEntry{}
	router, routes := httpserver.NewExactRouter(newJSONHandler(handleUnknownRoute)), s.listRoutes()
	for _, r := range routes {
		router.Handle(r.method, apiv1.PathPrefix+r.path, s.withDisconnectedHeader(r.handler))
	}
	description := buildOpenAPIDocument(routes)
	handleDescription := func(*http.Request) (*openAPIDocument, error) { return description, nil }
	router.Handle(http.MethodGet, apiv1.PathPrefix+"openapi.json", newJSONHandler(handleDescription))
	return router
}

func handleUnknownRoute(r *http.Request) (struct{}, error) {
	return struct{}{}, httpserver.NewStatusError(http.StatusNotFound,
		"There is no route %s %.200q; %sopenapi.json lists them", r.Method, r.URL.Path, apiv1.PathPrefix)
}

// withDisconnectedHeader sets apiv1.DisconnectedSinceHeader on responses while the scheduler is
// disconnected from the API server.
func (s *server) withDisconnectedHeader(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if since := s.disconnectedSince(); !since.IsZero() {
			w.Header().Set(apiv1.DisconnectedSinceHeader, since.UTC().Format(time.RFC3339))
		}
		next.ServeHTTP(w, r)
	})
}

func (s *server) disconnectedSince() (since time.Time) {
	if s.DisconnectedSince != nil {
		since = s.DisconnectedSince()
	}
	return since
}

func (s *server) listRoutes() []route {
	newSearchParam := func(fields string) queryParameter {
		return queryParameter{"search", "Keeps the items whose " + fields + " contains this text, in any case."}
	}
	podState := queryParameter{"state", "Keeps the pods in this state: Waiting, Placed, Leaving or Foreign."}
	return []route{
		newGetRoute("overview", "Totals, counts, and waiting pods by cause", s.withView(s.handleOverview)),
		newGetRoute("queues", "The queue tree, depth first", s.withView(handleQueues),
			withPaginationParams(queryParameter{"queue", "Keeps this queue and those below it."})...),
		newGetRoute("applications", "Active and recently ended applications, newest first",
			s.withView(s.handleApplications), withPaginationParams(
				newSearchParam("id, namespace, queue or user, or the name of a pod or of its workload,"),
				queryParameter{"queue", "Keeps the applications in this queue or below it."},
				queryParameter{"user", "Keeps this user's applications."},
				queryParameter{"group", "Keeps the applications that are charged to this group."},
				queryParameter{"state", "Keeps the applications in this state, or those that are Active, Ended, " +
					"or Waiting for a pod to be placed."},
				queryParameter{"cause", "Keeps the applications that have a pod waiting for this cause."})...),
		newGetRoute("application", "One application, its gang and its pods", s.withView(s.handleApplication),
			withPaginationParams(queryParameter{"id", "The application's id; required. It is in the query because it can be any text."},
				queryParameter{"record", "Picks one that has ended, by its record. " +
					"Without it, the active one comes first, then the last that ended."},
				queryParameter{"state", "Keeps the pods in this state: Waiting, Placed, Leaving or Ended."},
				queryParameter{"estimate", "If false, the answer has no expected start, " +
					"which on a large cluster is most of its cost."},
				newSearchParam("name or workload"))...),
		newGetRoute("unadmitted", "Pods that wait outside any application and queue, oldest first",
			s.withView(s.handleUnadmittedPods), withPaginationParams(
				newSearchParam("name, workload, namespace, application id or user"),
				queryParameter{"cause", "Keeps the pods that wait for this cause: " +
					"ApplicationRejected, WaitingForGroups, WaitingForGang or SchedulingGated."})...),
		newGetRoute("namespaces/{namespace}/pods/{name}/why", "Why a pod waits, or how it ended", s.withView(s.handleExplanation),
			queryParameter{"hurry", "If true, the answer waits only 200 ms for the dry run that checks its advice."}),
		newGetRoute("timeline", "What a queue runs and until when, and what it starts next", s.handleTimeline,
			queryParameter{"queue", "The queue, with those below it: root unless given."}),
		newGetRoute("nodes", "Nodes, by name", s.withView(handleNodes), withPaginationParams(newSearchParam("name"))...),
		newGetRoute("nodes/{name}", "One node and its pods", s.withView(handleNode), withPaginationParams(podState)...),
		newGetRoute("users", "Users against their limits, by name", s.withView(handleUsers),
			withPaginationParams(newSearchParam("name"))...),
		newGetRoute("groups", "Groups against their limits, by name", s.withView(handleGroups),
			withPaginationParams(newSearchParam("name"))...),
		s.newUsageRoute(),
		newGetRoute("config", "The configuration in force", s.handleConfig),
		newRoute(http.MethodPost, "plan", "Run a queue file, ConfigMaps, Helm values or a workload manifest dry", s.handlePlan,
			queryParameter{"limit", "The most pods to name in each list."}),
	}
}

func newGetRoute[T any](path, summary string, respond func(*http.Request) (T, error), parameters ...queryParameter) route {
	return newRoute(http.MethodGet, path, summary, respond, parameters...)
}

func newRoute[T any](method, path, summary string, respond func(*http.Request) (T, error), parameters ...queryParameter) route {
	return route{method, path, summary, parameters, reflect.TypeFor[T](), newJSONHandler(respond)}
}

// newJSONHandler writes the result of respond as JSON. An error that is not a
// *httpserver.StatusError is reported with status 503.
func newJSONHandler[T any](respond func(*http.Request) (T, error)) httpserver.Endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		body, err := respond(r)
		if _, hasStatus := errors.AsType[*httpserver.StatusError](err); hasStatus {
			return err
		}
		if err != nil {
			return httpserver.NewStatusError(http.StatusServiceUnavailable,
				"The scheduler is starting or does not answer; try again shortly: %v", err)
		}
		w.Header().Set("Content-Type", "application/json")
		return httpserver.WriteJSON(w, body)
	}
}

// withView adapts respond to a route's handler by passing it the current view. Reading the view
// and respond share one EventLoopTimeout.
func (s *server) withView[T any](respond func(*http.Request, *model.View) (T, error)) func(*http.Request) (T, error) {
	return func(r *http.Request) (zero T, _ error) {
		ctx, cancel := context.WithTimeout(r.Context(), httpserver.EventLoopTimeout)
		defer cancel()
		view, err := s.ReadView(ctx)
		if err != nil {
			return zero, err
		}
		return respond(r.WithContext(ctx), view)
	}
}
