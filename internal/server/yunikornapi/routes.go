package yunikornapi

import (
	"net/http"

	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
)

func (a *API) registerRoutes(server *httpserver.Server) {
	get := func(path string, handler http.Handler) { server.Handle(http.MethodGet, path, handler) }
	authorized := func(path string, e httpserver.Endpoint) {
		get(path, server.RequireAuthorization(newNonStreamingHandler(e)))
	}
	public := func(path string, e httpserver.Endpoint) {
		get(path, server.AllowAnonymousAccess(newNonStreamingHandler(e)))
	}

	public("/ws/v1/clusters", a.handleClusters)
	public("/ws/v1/partitions", a.withView(a.handlePartitions))
	authorized("/ws/v1/config", a.handleConfig)
	server.Handle(http.MethodPost, "/ws/v1/validate-conf", server.RequireAuthorization(newNonStreamingHandler(a.handleValidateConfig)))

	const p = "/ws/v1/partition/{partition}"
	authorized(p+"/placementrules", a.withPartition(handlePlacementRules))
	authorized(p+"/queues", a.withPartition(handleQueues))
	authorized(p+"/queue/{queue}", a.withPartition(handleQueue))
	authorized(p+"/nodes", a.withPartition(a.handleNodes))
	authorized(p+"/node/{node}", a.withPartition(a.handleNode))
	authorized(p+"/applications/{state}", a.withPartition(a.handleApplications))
	authorized(p+"/application/{application}", a.withPartition(a.handleApplication))
	authorized(p+"/queue/{queue}/applications", a.withPartition(withQueueApplications(a.handleQueueApplications)))
	authorized(p+"/queue/{queue}/applications/{state}", a.withPartition(withQueueApplications(a.handleQueueApplications)))
	authorized(p+"/queue/{queue}/application/{application}", a.withPartition(withQueueApplications(a.writeApplication)))
	authorized(p+"/usage/users", a.withView(handleUsers))
	authorized(p+"/usage/user/{user}", a.withView(handleUser))
	authorized(p+"/usage/groups", a.withView(handleGroups))
	authorized(p+"/usage/group/{group}", a.withView(handleGroup))

	authorized("/ws/v1/history/apps", a.handleAppHistory)
	authorized("/ws/v1/history/containers", a.handleContainerHistory)
	authorized("/ws/v1/events/batch", a.handleEventBatch)
	get("/ws/v1/events/stream", server.RequireAuthorization(withYuniKornHeaders(a.handleEventStream)))
	public("/ws/v1/scheduler/healthcheck", a.handleHealthCheck)
	authorized("/ws/v1/scheduler/node-utilizations", a.withView(a.handleNodeUtilizations))

	server.HandleMetrics("/ws/v1/metrics", a.options.Metrics.Handler(), a.options.Metrics.AggregatedHandler())

	for name, e := range map[string]httpserver.Endpoint{"fullstatedump": a.withView(a.handleStateDump), "stack": handleStack} {
		get("/debug/"+name, server.RequireLocalOrAuthorizedClient(newNonStreamingHandler(e)))
		get("/ws/v1/"+name, http.RedirectHandler("/debug/"+name, http.StatusMovedPermanently))
	}
}

// newNonStreamingHandler adds YuniKorn's headers, compression and deadlines to e, which must not be a stream.
func newNonStreamingHandler(e httpserver.Endpoint) http.Handler {
	return httpserver.WithCompressionAndDeadlines(withYuniKornHeaders(e))
}

// withYuniKornHeaders sets the Content-Type and CORS headers of YuniKorn's JSON routes,
// except Access-Control-Allow-Origin, which httpserver.RestrictOrigins sets.
func withYuniKornHeaders(next httpserver.Endpoint) httpserver.Endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		methods := "GET, OPTIONS"
		if r.Method == http.MethodPost {
			methods = "OPTIONS, POST"
		}
		header := w.Header()
		header.Set("Content-Type", httpserver.JSONContentType)
		header.Set("Access-Control-Allow-Methods", methods)
		header.Set("Access-Control-Allow-Headers", "X-Requested-With,Content-Type,Accept,Origin")
		return next(w, r)
	}
}
