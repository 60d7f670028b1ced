//go:build bench

package bench

import (
	"fmt"
	"html"
	"os"
	"slices"
	"strings"
)

// benchResult contains all runs of one scheduler on one workload.
type benchResult struct {
	workload, scheduler string
	runs                []measurements
}

// writeChart writes an SVG chart of pods per second to path, with a bar for the median and a line
// for the range.
func writeChart(path string, benchResults []benchResult, schedulers []string) error {
	const width, left, maxBarWidth, row, gap = 720, 110, 480, 18, 12
	colors := []string{"#1f6feb", "#8c959f", "#d0d7de", "#bf8700"}
	rates := make([][]float64, len(benchResults))
	maxRate := 0.0
	for i, result := range benchResults {
		rates[i] = result.collectValues(func(m measurements) float64 { return m.podsPerSecond })
		maxRate = max(maxRate, slices.Max(rates[i]))
	}

	var body strings.Builder
	y, scale := 30, maxBarWidth/maxRate
	for i, result := range benchResults {
		if i == 0 || result.workload != benchResults[i-1].workload {
			y += gap
			fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="600">%s</text>`+"\n", y+12, result.workload)
		}
		median, low, high := computeMedian(rates[i]), left+scale*slices.Min(rates[i]), left+scale*slices.Max(rates[i])
		color := colors[slices.Index(schedulers, result.scheduler)%len(colors)]
		fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/>`, left, y, scale*median, row-3, color)
		fmt.Fprintf(&body, `<path d="M%.0f %d.5H%.0f" stroke="#1f2328"/>`, low, y+7, high)
		fmt.Fprintf(&body, `<text x="%.0f" y="%d">%.0f %s</text>`+"\n", high+6, y+12, median, html.EscapeString(result.scheduler))
		y += row
	}
	return os.WriteFile(path, fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-size="14">Pods bound per second: %d pods on %d nodes, median and range</text>
%s</svg>
`, width, y+gap, *podCount, *nodeCount, &body), 0o644)
}

func (result benchResult) collectValues(value func(measurements) float64) (values []float64) {
	for _, m := range result.runs {
		values = append(values, value(m))
	}
	return values
}
