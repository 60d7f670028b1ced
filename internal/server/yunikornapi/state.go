package yunikornapi

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi/wsv1"
)

// viewHandler is an endpoint that reads the engine's state.
type viewHandler func(http.ResponseWriter, *http.Request, *model.View) error

func (a *API) withView(next viewHandler) httpserver.Endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		view, err := a.options.Views.View(r.Context())
		if err != nil {
			return err
		}
		return next(w, r, view)
	}
}

func (a *API) withPartition(next viewHandler) httpserver.Endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		if r.PathValue("partition") != wsv1.PartitionName {
			return newNotFoundError("Partition")
		}
		return a.withView(next)(w, r)
	}
}

func newNotFoundError(kind string) error {
	return httpserver.NewStatusError(http.StatusNotFound, "%s not found", kind)
}

// parseNameParam returns the path value named kind, or an error with status 400 unless isValid
// accepts it. It unescapes the value a second time, so that a client can send a slash as %252F.
func parseNameParam(r *http.Request, kind string, isValid func(string) bool) (string, error) {
	name, err := url.PathUnescape(r.PathValue(kind))
	if err != nil || !isValid(name) {
		return "", httpserver.NewStatusError(http.StatusBadRequest, "%.200q is not a valid %s name", r.PathValue(kind), kind)
	}
	return name, nil
}

func findQueue(r *http.Request, view *model.View) (wsv1.QueueChain, error) {
	path, err := parseNameParam(r, "queue", func(path string) bool {
		return !slices.ContainsFunc(strings.Split(path, "."), func(name string) bool { return !policy.IsValidQueueName(name) })
	})
	if err != nil {
		return nil, err
	}
	chain := wsv1.FindQueue(view.Root, strings.ToLower(path))
	if chain == nil {
		return nil, newNotFoundError("Queue")
	}
	return chain, nil
}

func (a *API) clusterID() string { return a.options.Config().Settings.Service.ClusterID }

func (a *API) handleClusters(w http.ResponseWriter, _ *http.Request) error {
	return httpserver.WriteJSON(w, []wsv1.Cluster{wsv1.NewCluster(a.clusterID(), a.startedAt)})
}

func (a *API) handlePartitions(w http.ResponseWriter, _ *http.Request, view *model.View) error {
	return httpserver.WriteJSON(w, []wsv1.Partition{wsv1.NewPartition(view, a.clusterID(), a.startedAt)})
}

func handlePlacementRules(w http.ResponseWriter, _ *http.Request, view *model.View) error {
	return httpserver.WriteJSON(w, wsv1.NewRules(view.Policy))
}

func handleQueues(w http.ResponseWriter, _ *http.Request, view *model.View) error {
	return httpserver.WriteJSON(w, wsv1.NewQueueTree(view))
}

func handleQueue(w http.ResponseWriter, r *http.Request, view *model.View) error {
	chain, err := findQueue(r, view)
	if err != nil {
		return err
	}
	return httpserver.WriteJSON(w, wsv1.NewQueue(view, chain, r.URL.Query().Has("subtree")))
}

func (a *API) handleNodes(w http.ResponseWriter, _ *http.Request, view *model.View) error {
	clusterID := a.clusterID()
	encode := newJSONEncoder(func(node *model.NodeView) wsv1.Node { return wsv1.NewNode(node, clusterID) })
	return writeList(w, view.Nodes, func(node *model.NodeView) ([]byte, error) {
		return a.nodeJSONCache.getOrEncodeJSON(node.Name, node, encode)
	})
}

func (a *API) handleNode(w http.ResponseWriter, r *http.Request, view *model.View) error {
	name := r.PathValue("node")
	i := slices.IndexFunc(view.Nodes, func(node *model.NodeView) bool { return node.Name == name })
	if i < 0 {
		return newNotFoundError("Node")
	}
	return httpserver.WriteJSON(w, wsv1.NewNode(view.Nodes[i], a.clusterID()))
}

func (a *API) handleNodeUtilizations(w http.ResponseWriter, _ *http.Request, view *model.View) error {
	return httpserver.WriteJSON(w, []wsv1.Utilization{wsv1.NewUtilization(view, a.clusterID())})
}
