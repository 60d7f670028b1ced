package yunikornapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/server/yunikornapi/wsv1"
)

// stateDumpHeader is the part of the state dump that does not grow with the pods and nodes.
type stateDumpHeader struct {
	Timestamp        int64             `json:"timestamp"`
	Partitions       []wsv1.Partition  `json:"partitions"`
	AppHistory       []appSample       `json:"appHistory,omitempty"`
	ContainerHistory []containerSample `json:"containerHistory,omitempty"`
	Clusters         []wsv1.Cluster    `json:"clusterInfo"`
	Queues           []wsv1.Queue      `json:"queues"`
	Diagnostics      struct{}          `json:"rmDiagnostics"`
	LogLevel         string            `json:"logLevel"`
	Config           wsv1.Config       `json:"config"`
	Rules            []partitionRules  `json:"placementRules"`
	EventStreams     []*streamInfo     `json:"eventStreams,omitempty"`
}

type partitionRules struct {
	Partition string       `json:"partition"`
	Rules     []*wsv1.Rule `json:"rules"`
}

const dumpIndent = "  "

// handleStateDump writes the state dump, encoding the applications and nodes incrementally. Dumps
// are serialized, because each stateDumpHeader contains the entire queue file and queue tree.
func (a *API) handleStateDump(w http.ResponseWriter, r *http.Request, view *model.View) error {
	if err := a.dumpSemaphore.Acquire(r.Context(), 1); err != nil {
		return err
	}
	defer a.dumpSemaphore.Release(1)

	config, history, clusterID := a.options.Config(), a.history.Load(), a.clusterID()
	header, err := json.MarshalIndent(stateDumpHeader{
		Timestamp:  time.Now().UnixNano(),
		Partitions: []wsv1.Partition{wsv1.NewPartition(view, clusterID, a.startedAt)},
		AppHistory: history.apps, ContainerHistory: history.containers,
		Clusters:     []wsv1.Cluster{wsv1.NewCluster(clusterID, a.startedAt)},
		Queues:       []wsv1.Queue{wsv1.NewQueueTree(view)},
		LogLevel:     strings.ToLower(config.Settings.Log.Level.String()),
		Config:       wsv1.NewConfig(config),
		Rules:        []partitionRules{{wsv1.PartitionName, wsv1.NewRules(view.Policy)}},
		EventStreams: a.streams.listStreams(),
	}, "", dumpIndent)
	if err != nil {
		return err
	}
	if _, err := w.Write(bytes.TrimSuffix(header, []byte("\n}"))); err != nil {
		return err
	}
	renderApp := func(app *model.AppView) wsv1.Application { return wsv1.NewApplication(app, &a.resourceTracker) }
	if err := writeDumpList(w, "applications", slices.Concat(view.Apps, view.TerminatedApps), renderApp); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(w, ",\n%s\"nodes\": [{\"partitionName\": %q", dumpIndent, wsv1.PartitionName); err != nil {
		return err
	}
	renderNode := func(node *model.NodeView) wsv1.Node { return wsv1.NewNode(node, clusterID) }
	if err := writeDumpList(w, "nodesInfo", view.Nodes, renderNode); err != nil {
		return err
	}
	_, err = io.WriteString(w, "}]}\n")
	return err
}

// writeDumpList appends field, with the rendered items as its value, to an unclosed JSON object.
// It writes nothing if items is empty.
func writeDumpList[T, R any](w http.ResponseWriter, field string, items []T, render func(T) R) error {
	if len(items) == 0 {
		return nil
	}
	if _, err := fmt.Fprintf(w, ",\n%s%q: ", dumpIndent, field); err != nil {
		return err
	}
	return writeList(w, items, func(item T) ([]byte, error) { return json.MarshalIndent(render(item), dumpIndent, dumpIndent) })
}

// handleStack writes the stacks of all goroutines as plain text, but with the JSON Content-Type,
// as YuniKorn does.
func handleStack(w http.ResponseWriter, _ *http.Request) error {
	const panicFormatDebugLevel = 2
	return pprof.Lookup("goroutine").WriteTo(w, panicFormatDebugLevel)
}
