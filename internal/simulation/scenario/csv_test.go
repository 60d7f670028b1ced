package scenario

import (
	"encoding/csv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
)

func TestCSVReportsFinishTimeAndLostSeconds(t *testing.T) {
	withGang := func(gang string) string {
		return strings.Replace(contentionScenario, "name: hog,", "name: hog, gang: "+gang+",", 1)
	}
	// In each case, the first victims are evicted at 130s and removed at 140s. Job late then runs
	// until 200s.
	for _, c := range []struct {
		name, scenario string
		endTime        time.Duration
		expected       string // the columns finished and lost_seconds of job hog
	}{
		{name: "two pods are replaced", scenario: contentionScenario, expected: "1200,280"},
		{name: "whole gang is replaced", scenario: withGang("{disruption: all}"), expected: "1200,560"},
		{name: "two gang members are replaced", scenario: withGang("{disruption: single}"), expected: "1200,280"},
		{name: "run stops in the grace period", scenario: contentionScenario, endTime: 135 * time.Second, expected: ",270"},
		{name: "run stops before the replacements succeed", scenario: contentionScenario, endTime: 1100 * time.Second, expected: ",280"},
		{
			// The replacements run from 200s to 540s, and theirs from 600s.
			name: "replacement gang is replaced",
			scenario: withGang("{disruption: all}") +
				"\n- {name: later, queue: root.b, at: 500s, pods: 2, requests: {cpu: 1}, duration: 60s}",
			expected: "1600,1920",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			report := runSimulation(t, c.endTime, c.scenario, buildQueueFile(queuesWithGuarantee))
			rows, err := csv.NewReader(strings.NewReader(captureOutput(t, report.WriteCSV))).ReadAll()
			if err != nil {
				t.Fatal(err)
			}
			if actual := strings.Join(rows[1][len(rows[1])-2:], ","); actual != c.expected {
				t.Errorf("finished,lost_seconds is %q, expected %q; rows: %q", actual, c.expected, rows)
			}
		})
	}
}

func TestRestartableKeySetsAnnotation(t *testing.T) {
	s, _ := loadScenario(t, "jobs: [{duration: 1s, restartable: yes}, {duration: 1s, restartable: false}, {duration: 1s}]")
	var actual []string
	for _, a := range s.arrivals {
		actual = append(actual, a.buildPod().Annotations[wellknown.Restartable])
	}
	if diff := cmp.Diff([]string{"true", "false", ""}, actual); diff != "" {
		t.Error(diff)
	}
	if NewScenario(1).ReadInput([]byte("jobs: [{duration: 1s, restartable: maybe}]")).Err() == nil {
		t.Error("restartable: maybe is accepted, expected an error")
	}
}
