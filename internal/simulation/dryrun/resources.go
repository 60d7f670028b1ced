package dryrun

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// checkMisspelledResources returns a warning for each quota resource that is absent from capacity
// but has a similar name there. Other absent resources are accepted, because nodes that provide
// them may be added later.
func checkMisspelledResources(root *policy.Queue, capacity resource.List) (diagnostics diagnostic.List) {
	queuePaths := map[resource.Name]string{}
	forEachQuotaResource(root, policy.RootQueue, func(path string, name resource.Name) {
		// Configuration validation already checks the names without a domain prefix.
		base := name.BaseName()
		isExtended := strings.Contains(string(base), "/") && !base.IsDeviceClass()
		if isExtended && capacity[base] == 0 && queuePaths[base] == "" {
			queuePaths[base] = path
		}
	})
	for _, name := range slices.Sorted(maps.Keys(queuePaths)) {
		if suggestion := findSimilarResource(string(name), capacity); suggestion != "" {
			diagnostics = append(diagnostics, diagnostic.Diagnostic{
				Severity:     diagnostic.SeverityWarning,
				Message:      fmt.Sprintf("queue %s names the resource %q, which no node offers", queuePaths[name], name),
				SuggestedFix: fmt.Sprintf("did you mean %q?", suggestion),
			})
		}
	}
	return diagnostics
}

func findSimilarResource(name string, capacity resource.List) string {
	var candidates []string
	for _, other := range capacity.Names() {
		// Names with different digits are distinct sizes, as for huge pages or GPU slices, not
		// misspellings.
		if capacity[other] > 0 && other == other.BaseName() && extractDigits(string(other)) == extractDigits(name) {
			candidates = append(candidates, string(other))
		}
	}
	suggestion, _ := config.FindClosestMatch(name, candidates)
	return suggestion
}

func extractDigits(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsDigit(r) }), "")
}

// forEachQuotaResource calls visit for each resource in the maximums, guarantees and limits of q
// and its descendants. path is the path of q.
func forEachQuotaResource(q *policy.Queue, path string, visit func(path string, name resource.Name)) {
	lists := []resource.List{q.MaxResources, q.GuaranteedResources}
	if q.Template != nil {
		lists = append(lists, q.Template.MaxResources, q.Template.GuaranteedResources)
	}
	for _, limit := range q.Limits {
		lists = append(lists, limit.MaxResources)
	}
	for _, list := range lists {
		for name := range list {
			visit(path, name)
		}
	}
	for _, child := range q.Children {
		forEachQuotaResource(child, path+"."+child.Name, visit)
	}
}
