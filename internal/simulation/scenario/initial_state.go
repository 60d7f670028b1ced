package scenario

import (
	"cmp"
	"maps"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// This file reads a scenario's initial cluster state, as narwhal export writes it: the
// configuration, named nodes and running pods.

const queueFileKey = "queues.yaml"

// readLongText returns a scalar value untrimmed and without the MaxTextLength limit.
func (v yamlValue) readLongText() string {
	if !v.checkKind(yaml.ScalarNode, "write | after the key to make what follows text") {
		return ""
	}
	return v.node.Value
}

// readConfig reads the queue file, settings and namespaces that are embedded in a scenario.
func (s *Scenario) readConfig(queues, settings, namespaces yamlValue) {
	for _, e := range namespaces.readEntries(strings.TrimSpace) {
		namespace := &corev1.Namespace{}
		namespace.Name = e.validateText("a namespace", e.key, validation.IsDNS1123Label)
		for _, annotation := range e.readEntries(strings.TrimSpace) {
			metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, annotation.key, annotation.readLongText())
		}
		s.namespaces[namespace.Name] = namespace
	}
	if !queues.isSet() && !settings.isSet() {
		return
	}
	valueByKey, data := map[string]yamlValue{queueFileKey: queues}, map[string]string{queueFileKey: queues.readLongText()}
	for _, e := range settings.readEntries(strings.TrimSpace) {
		valueByKey[e.key], data[e.key] = e.yamlValue, e.readLongText()
	}
	if s.config != nil {
		cmp.Or(queues, settings).recordErrorf("keep one, and give others with --config", "the scenario has a configuration already")
		return
	}
	s.config = config.Load(nil, &corev1.ConfigMap{Data: data})
	for _, d := range s.config.Diagnostics.Errors() {
		position, ok := valueByKey[d.Key]
		if !ok {
			position = settings
		}
		if position.isSet() && position.node.Style&yaml.LiteralStyle != 0 {
			position.line, position.column, position.path = position.node.Line+d.Line, 0, d.Path
		}
		position.recordErrorf(d.SuggestedFix, "%s", d.Message)
	}
}

// EmbeddedSetup returns the scenario's embedded configuration as a Setup, and whether there is
// one.
func (s *Scenario) EmbeddedSetup(name string) (Setup, bool) {
	return Setup{Name: name, Config: s.config}, s.config != nil
}

// withNamespaces returns setup with the scenario's namespaces added. Those of setup take
// precedence.
func (s *Scenario) withNamespaces(setup Setup) Setup {
	all := maps.Clone(s.namespaces)
	maps.Copy(all, setup.Namespaces)
	setup.Namespaces = all
	return setup
}

// readNodeNames returns the node names of an entry: its "names" list, or else "count" numbered
// names with the prefix "name".
func (s *Scenario) readNodeNames(field func(string) yamlValue) (names []string) {
	addName := func(position yamlValue, name string) {
		if s.nodeNameSet[name] {
			position.recordErrorf("give each node its own name", "there are two nodes named %q", name)
		}
		s.nodeNameSet[name], names = true, append(names, name)
	}
	listed := field("names")
	if listed.isSet() && (field("name").isSet() || field("count").isSet()) {
		listed.recordErrorf("keep names, or name and count", "the nodes are named twice")
	}
	for _, item := range listed.readItems() {
		addName(item, item.validateText("a node's name", item.readText(""), validation.IsDNS1123Subdomain))
	}
	if !listed.isSet() {
		prefix := field("name").validateText("a node's name", field("name").readText("node"), validation.IsDNS1123Subdomain)
		for range min(field("count").readInt(1, 0, maxNodes), max(maxNodes+1-len(s.nodes), 0)) {
			addName(field("name"), generateNumberedName(s.nodeNameCounts, prefix))
		}
	}
	return names
}

// readInitialNodes returns a job's "running" list: the nodes to which its first pods are bound at
// time zero.
func (s *Scenario) readInitialNodes(field func(string) yamlValue) (nodes []string) {
	running := field("running")
	for _, item := range running.readItems() {
		nodes = append(nodes, item.readText(""))
		if !s.nodeNameSet[item.readText("")] {
			item.recordErrorf("list the node first, or remove it here to let the pod wait", "there is no node %q", item.readText(""))
		}
	}
	if len(nodes) > 0 && (field("at").isSet() || field("every").isSet() || field("count").isSet()) {
		running.recordErrorf("remove at, every and count", "pods that run at the start cannot arrive")
	}
	return nodes
}

// addBoundPod marks the new pod p and its engine input as bound to p.node since time zero.
func (c *simulatedCluster) addBoundPod(p *pod, podInput *model.Pod) {
	podInput.Node, podInput.BoundAt = p.node, epoch
	p.phase, p.endsAt = phaseRunning, p.duration
	c.boundPods.ReplaceOrInsert(p)
	c.pendingCount--
}
