//go:build slow

package chart

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const (
	alertsFile    = chartDirectory + "/files/alerts.yaml"
	dashboardFile = chartDirectory + "/files/dashboard.json"
)

var (
	// seriesSelectorPattern matches a series' name and any labels after it.
	seriesSelectorPattern = regexp.MustCompile(`\b((?:narwhal|yunikorn|process|go)_\w+)(\{[^}]*\})?`)
	labelMatcherPattern   = regexp.MustCompile(`\w+=\\?"\w+\\?"`)
)

// checkMetricSeries checks that scrape contains every series and label value that the alerts and the
// dashboard select.
func checkMetricSeries(t *testing.T, scrape string) {
	for _, file := range []string{alertsFile, dashboardFile} {
		selectors := seriesSelectorPattern.FindAllStringSubmatch(string(must(os.ReadFile(file))), -1)
		if len(selectors) == 0 {
			t.Errorf("%s names no series", file)
		}
		for _, selector := range selectors {
			samples := strings.Join(regexp.MustCompile(`(?m)^`+selector[1]+`[ {].*`).FindAllString(scrape, -1), "\n")
			for _, expected := range append(labelMatcherPattern.FindAllString(selector[2], -1), selector[1]) {
				if !strings.Contains(samples, strings.ReplaceAll(expected, `\`, "")) {
					t.Errorf("%s uses %s, but the scrape has no such %s", file, selector[0], expected)
				}
			}
		}
	}
}

func TestAlertsFireOnFaultsAndNotOnStandby(t *testing.T) {
	runProgram(t, "promtool", "test", "rules", "testdata/alerts.yaml")
}

func TestDashboardQueriesParse(t *testing.T) {
	type rule struct {
		Record string `json:"record"`
		Expr   string `json:"expr"`
	}
	var dashboard struct{ Panels []struct{ Targets []rule } }
	requireNoError(t, json.Unmarshal(must(os.ReadFile(dashboardFile)), &dashboard))
	var rules []rule
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, rule{"panel", strings.ReplaceAll(target.Expr, "$__rate_interval", "5m")})
		}
	}
	file := filepath.Join(t.TempDir(), "rules.yaml")
	requireNoError(t, os.WriteFile(file, fmt.Appendf(nil, "groups: [{name: dashboard, rules: %s}]", must(json.Marshal(rules))), 0o600))
	runProgram(t, "promtool", "check", "rules", "--lint=none", file)
}
