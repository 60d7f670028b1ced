package scenarios

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

var runsInProcess = flag.Bool("inprocess", false, "run live scenarios in this process, one after another")

// controlPlaneSemaphore limits the number of concurrent control planes, which are mostly idle.
var controlPlaneSemaphore = make(chan struct{}, 6)

// runInSubprocess runs a live scenario in a separate process, because two control planes in one
// process would share their logger and feature gates.
func runInSubprocess(t *testing.T) {
	controlPlaneSemaphore <- struct{}{}
	defer func() { <-controlPlaneSemaphore }()
	var levels []string
	for level := range strings.SplitSeq(t.Name(), "/") {
		levels = append(levels, "^"+regexp.QuoteMeta(level)+"$")
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-inprocess", fmt.Sprint("-live=", *forcesLiveCluster),
		"-test.v", "-test.timeout=8m", "-test.run="+strings.Join(levels, "/"))
	output, err := child.CombinedOutput()
	_, _ = t.Output().Write(output)
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Errorf("the scenario did not pass: %v", err)
	}
}
