package dryrun

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/kube/ingest"
	"github.com/narwhal-scheduler/narwhal/internal/simulation/input"
)

// listMergedNodes returns the cluster's nodes and file.Nodes. A node in file replaces a cluster
// node of the same name.
func (p *Planner) listMergedNodes(file *input.File) []*corev1.Node {
	byName := map[string]*corev1.Node{}
	for _, node := range slices.Concat(p.listNodes(), file.Nodes) {
		byName[node.Name] = node
	}
	return slices.Collect(maps.Values(byName))
}

// addNodes adds file.Nodes to sim, and returns notes that state the assumptions about them.
func (p *Planner) addNodes(sim *simulation, file *input.File) (notes []string) {
	var replaced []string
	for _, node := range file.Nodes {
		if old, _ := p.Informers.Core().V1().Nodes().Lister().Get(node.Name); old != nil {
			replaced = append(replaced, node.Name)
		}
		sim.plugins.SetNode(node)
		sim.engine.SetNode(ingest.TranslateNode(node))
	}
	if added := len(file.Nodes) - len(replaced); added > 0 {
		notes = append(
			notes,
			fmt.Sprintf("Tried with %s more, ready at once and without the pods of the cluster's DaemonSets.",
				formatCount(added, "node")),
		)
	}
	if len(replaced) > 0 {
		notes = append(
			notes,
			fmt.Sprintf(
				"The cluster has %s of the file already, such as %s. The file's version is tried instead, and the pods there stay.",
				formatCount(len(replaced), "node"), replaced[0],
			),
		)
	}
	return notes
}

// checkOvercommittedGuarantees returns warnings for the guarantees that exceed the capacity of the
// simulated nodes.
func (sim *simulation) checkOvercommittedGuarantees(queues *config.Queues) diagnostic.List {
	diagnostics := queues.CheckOvercommitOnNodes(sim.engine.View().Nodes)
	for i := range diagnostics {
		diagnostics[i].Line, diagnostics[i].Column = 0, 0 // the positions may refer to a file other than the planned one
	}
	return diagnostics
}
