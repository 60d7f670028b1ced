package model

import (
	"slices"
	"strings"
)

// A topology level is a comma-separated list of node labels, narrowest first. A domain of that
// level is a set of nodes that have the same values for all of these labels.

// TopologyLevels lists the levels of the gang's topology, narrowest first.
func (g *Gang) TopologyLevels() []string {
	if g.TopologyLabel == "" {
		return nil
	}
	levels := append(slices.Clone(g.PreferredTopologyLevels), g.TopologyLabel)
	for i := range slices.Backward(g.PreferredTopologyLevels) {
		levels[i] += "," + levels[i+1]
	}
	return levels
}

// FindTopologyDomain returns the node's values for the labels of level, widest first and separated by spaces.
// ok is false if the node lacks one of the labels.
func (n *Node) FindTopologyDomain(level string) (path string, ok bool) {
	label, parentLevel, nested := strings.Cut(level, ",")
	path, ok = n.Labels[label]
	if !ok || !nested {
		return path, ok
	}
	parentPath, ok := n.FindTopologyDomain(parentLevel)
	if !ok {
		return "", false
	}
	return parentPath + " " + path, true
}
