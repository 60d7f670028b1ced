package gangspec

import (
	"strings"
	"testing"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

func TestTopologyAnnotationsParseIntoLevels(t *testing.T) {
	for _, c := range []struct{ requiredLabels, preferredLabels, expectedLevels, expectedInvalidReason string }{
		{"", "rack, block", "rack,block block", ""},
		{"rack,block", "", "rack,block", ""},
		{"block", "host,rack,block", "host,rack,block rack,block block", ""},
		{"", "rack,rack", "rack", ""},
		{"block", "rack,", "", `preferred-topology: "" is not`},
		{"a,b,c,d,e,f,g,h,i", "", "", "the limit is 8"},
	} {
		g := &model.Gang{}
		setTopology(g, c.requiredLabels, c.preferredLabels)
		if levels := strings.Join(g.TopologyLevels(), " "); levels != c.expectedLevels || !strings.Contains(g.InvalidReason, c.expectedInvalidReason) ||
			(g.InvalidReason == "") != (c.expectedInvalidReason == "") || g.IsTopologyRequired != (c.requiredLabels != "" && c.expectedInvalidReason == "") {
			t.Errorf("%+v: got levels %q, required %v, invalid %q", c, levels, g.IsTopologyRequired, g.InvalidReason)
		}
	}
}
