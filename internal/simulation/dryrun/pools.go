package dryrun

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// checkMissingPools returns warnings if no node has the label that pool.label names, or if a quota
// names a pool without nodes. Such a quota has no effect.
func checkMissingPools(root *policy.Queue, nodes []*model.NodeView) (diagnostics diagnostic.List) {
	label := root.Properties.PoolLabel
	if label == "" || len(nodes) == 0 {
		return nil
	}
	addWarning := func(message, fix, word string, candidates map[string]bool) {
		if suggestion, ok := config.FindClosestMatch(word, slices.Sorted(maps.Keys(candidates))); ok {
			fix = fmt.Sprintf("did you mean %q?", suggestion)
		}
		diagnostics = append(diagnostics, diagnostic.Diagnostic{Severity: diagnostic.SeverityWarning, Message: message, SuggestedFix: fix})
	}
	labels, pools := map[string]bool{}, map[string]bool{}
	for _, node := range nodes {
		for key := range node.Labels {
			labels[key] = true
		}
		if pool := node.Labels[label]; pool != "" {
			pools[pool] = true
		}
	}
	if len(pools) == 0 {
		delete(labels, label)
		addWarning(
			fmt.Sprintf("no node has the label %q that pool.label names, so there are no pools", label),
			"correct it, or label the nodes", label, labels,
		)
		return diagnostics
	}
	const maxListedPools = 10
	listedPools, queuePaths := slices.Sorted(maps.Keys(pools))[:min(len(pools), maxListedPools)], map[string]string{}
	forEachQuotaResource(root, policy.RootQueue, func(path string, name resource.Name) {
		if _, pool := name.SplitPool(); pool != "" && queuePaths[pool] == "" {
			queuePaths[pool] = path
		}
	})
	for _, pool := range slices.Sorted(maps.Keys(queuePaths)) {
		if !pools[pool] {
			addWarning(fmt.Sprintf("queue %s names the pool %q, but no node has %s=%s", queuePaths[pool], pool, label, pool),
				"correct it, or add such nodes; there are "+strings.Join(listedPools, ", "), pool, pools)
		}
	}
	return diagnostics
}
