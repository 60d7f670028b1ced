package gangspec

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// MaxTopologyLabels bounds the number of label keys in each topology annotation.
const MaxTopologyLabels = 8

// setTopology sets g's topology from comma-separated lists of node label keys, narrowest level
// first. Either list may be empty.
func setTopology(g *model.Gang, requiredList, preferredList string) {
	g.TopologyLabel, g.IsTopologyRequired, g.PreferredTopologyLevels = "", false, nil
	required, err := parseLabels(wellknown.RequiredTopologyAnnotation, requiredList)
	if err != nil {
		g.InvalidReason = err.Error()
		return
	}
	preferred, err := parseLabels(wellknown.PreferredTopologyAnnotation, preferredList)
	if err != nil {
		g.InvalidReason = err.Error()
		return
	}
	if len(required) > 0 {
		g.TopologyLabel, g.IsTopologyRequired = strings.Join(required, ","), true
		g.PreferredTopologyLevels = slices.DeleteFunc(preferred, func(label string) bool { return slices.Contains(required, label) })
	} else if last := len(preferred) - 1; last >= 0 {
		g.TopologyLabel, g.PreferredTopologyLevels = preferred[last], preferred[:last]
	}
}

func parseLabels(annotation, list string) (labels []string, _ error) {
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	if count := strings.Count(list, ",") + 1; count > MaxTopologyLabels {
		return nil, fmt.Errorf("annotation %s: has %d labels, and the limit is %d", annotation, count, MaxTopologyLabels)
	}
	for label := range strings.SplitSeq(list, ",") {
		label = strings.TrimSpace(label)
		if len(validation.IsQualifiedName(label)) > 0 {
			return nil, fmt.Errorf("annotation %s: %.80q is not the key of a node label", annotation, label)
		}
		if !slices.Contains(labels, label) {
			labels = append(labels, label)
		}
	}
	return labels, nil
}
