package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

func withBlockTopology(members int, required bool) podOption {
	g := newGang(members, 1)
	g.TopologyLabel, g.IsTopologyRequired, g.PreferredTopologyLevels = "block", required, []string{"rack"}
	return withGangMembership(g, "all")
}

func TestLaterMembersPreferRackThenBlock(t *testing.T) {
	fc := newFakeCluster(t, newPartition(newQueue("q")))
	fc.addNode("a", 3, "block=one", "rack=r1")
	fc.addNode("b", 1, "block=one", "rack=r2")
	fc.addNode("c", 8, "block=two", "rack=r1")
	fc.submitPods("gang", "root.q", 5, withBlockTopology(2, true))
	fc.advanceTime(time.Second)
	fc.expectAssignedNodes("gang", "a", "a", "a", "b")
}

func TestGangReasonNamesMissingLabelOfMultiLevelTopology(t *testing.T) {
	fc := newRackCluster(t)
	g := newGang(2, 1)
	g.TopologyLabel, g.IsTopologyRequired = "rack,blok", true
	fc.submitPods("gang", "root.q", 2, withGangMembership(g, "all"))
	fc.advanceTime(time.Second)
	fc.expectPendingReason("gang", 2, model.CauseUnschedulable, "No node has the label blok,")
}

func TestGangSelectsBestFitDomainAtNarrowestLevel(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		fc := newFakeCluster(t, newPartition(newQueue("q")))
		capacityByDomain, paths := [2]map[string]int{{}, {}}, map[string][2]string{}
		total := 0
		for i := range rapid.IntRange(1, 8).Draw(rt, "nodes") {
			name, cpus := fmt.Sprint("n", i), rapid.IntRange(1, 4).Draw(rt, "cpus")
			block, rack := rapid.SampledFrom([]string{"", "a", "b"}).Draw(rt, "block"),
				rapid.SampledFrom([]string{"", "x", "y"}).Draw(rt, "rack")
			var path [2]string
			if block != "" {
				path[1] = block
				if rack != "" {
					path[0] = block + "/" + rack
				}
			}
			fc.addNode(
				name, int64(cpus),
				slices.DeleteFunc([]string{"block=" + block, "rack=" + rack}, func(nodeLabel string) bool {
					return strings.HasSuffix(nodeLabel, "=")
				})...,
			)
			paths[name], total = path, total+cpus
			capacityByDomain[0][path[0]] += cpus
			capacityByDomain[1][path[1]] += cpus
		}
		size, required := rapid.IntRange(2, 9).Draw(rt, "size"), rapid.Bool().Draw(rt, "required")
		fc.submitPods("gang", "root.q", size, withBlockTopology(size, required))
		fc.runUntilIdle()
		binds := filterDecisions[model.BindPod](fc.decisionLog)
		for level, domains := range capacityByDomain {
			expected := ""
			for _, path := range slices.Sorted(maps.Keys(domains)) {
				if path != "" && domains[path] >= size && (expected == "" || domains[path] < domains[expected]) {
					expected = path
				}
			}
			if expected == "" {
				continue
			}
			if len(binds) != size || slices.ContainsFunc(binds, func(b model.BindPod) bool { return paths[b.Node][level] != expected }) {
				rt.Fatalf("bound %v, expected all in %s", binds, expected)
			}
			return
		}
		if shouldStart := !required && total >= size; (len(binds) > 0) != shouldStart {
			rt.Fatalf("bound %v although the gang fits in no domain", binds)
		}
	})
}
