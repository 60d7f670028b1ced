package scenario

import (
	"cmp"
	_ "embed" // for chart.html
	"fmt"
	"html/template"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// maxQueueColors is the number of queues that get a distinct color. chart.html defines one
	// more color for all other queues.
	maxQueueColors = 8
	bucketsPerTick = 30
	maxTicks       = 8
)

//go:embed chart.html
var pageTemplate string

// htmlPage is the data for the template chart.html, which refers to fields and methods by name.
type htmlPage struct {
	*Report
	Title                 string
	QueueTable, SizeTable table
	Legend                []string // queue paths, by color index
	Ticks                 []string
	BucketCount           int
	WaitBars              [][]waitBar // by run index
	Charts                []chart
}

// waitBar shows a queue's wait times. P50, P95 and Max are percentages of the longest wait in any
// run.
type waitBar struct {
	Queue, Text   string
	ColorIndex    int
	P50, P95, Max float64
}

// chart shows one metric over time, with one plot for each run. All plots use the same scale.
type chart struct {
	Title, Subtitle string
	AxisLabels      [3]string // y-axis labels, from top to bottom
	Plots           [][]chartArea
}

// chartArea is the SVG path of one queue in a plot that is htmlPage.BucketCount wide and 100 high.
type chartArea struct {
	ColorIndex int
	Path       string
}

// timeSeries is a delta-encoded series: deltas[color][i] is the mean value in bucket i minus that
// in bucket i-1.
type timeSeries struct {
	bucketWidth time.Duration
	deltas      [][]float64
}

// addInterval adds amount to the series of color for the interval [from, from+length), in O(1).
func (s timeSeries) addInterval(color int, from, length time.Duration, amount float64) {
	addDelta := func(at time.Duration, delta float64) {
		i, fraction := at/s.bucketWidth, float64(at%s.bucketWidth)/float64(s.bucketWidth)
		s.deltas[color][i] += delta * (1 - fraction)
		s.deltas[color][i+1] += delta * fraction
	}
	addDelta(from, amount)
	addDelta(from+length, -amount)
}

// computeStackedEdges returns, for each color and bucket, the upper edge of the color's area in a
// stacked chart.
func (s timeSeries) computeStackedEdges(buckets int) (edges [][]float64) {
	below := make([]float64, buckets)
	for _, deltas := range s.deltas {
		level := 0.0
		for i := range below {
			level += deltas[i]
			below[i] += level
		}
		edges = append(edges, slices.Clone(below))
	}
	return edges
}

// WriteHTML writes the report as a self-contained HTML page without scripts.
func (r *Report) WriteHTML(out io.Writer) error {
	p := &htmlPage{Report: r, Title: r.formatTitle(), QueueTable: r.buildQueueTable(), SizeTable: r.buildSizeTable()}
	lookupColor := p.assignColors()
	p.addWaitBars()

	end := slices.MaxFunc(r.Runs, func(a, b *Run) int { return cmp.Compare(a.endTime, b.endTime) }).endTime
	tick := selectTickInterval(end)
	ticks := int((end + tick - 1) / tick)
	for i := range ticks + 1 {
		p.Ticks = append(p.Ticks, formatDuration(time.Duration(i)*tick))
	}
	bucket, buckets := tick/bucketsPerTick, ticks*bucketsPerTick
	p.BucketCount = buckets

	// addChart adds c with one plot of measure for each run, unless all values are 0. The y-axis
	// extends to capacity or, if that is 0, to the rounded peak value.
	addChart := func(c chart, capacity float64, measure func(*pod, *Run) (from, length time.Duration, amount float64)) {
		var stacks [][][]float64
		peak := 0.0
		for _, run := range r.Runs {
			s := timeSeries{bucketWidth: bucket}
			for range p.Legend {
				s.deltas = append(s.deltas, make([]float64, buckets+3))
			}
			for _, pod := range run.pods {
				if from, length, amount := measure(pod, run); length > 0 {
					s.addInterval(lookupColor(pod.queue), from, length, amount)
				}
			}
			if edges := s.computeStackedEdges(buckets); len(edges) > 0 {
				stacks, peak = append(stacks, edges), max(peak, slices.Max(edges[len(edges)-1]))
			}
		}
		if peak < 1e-9 {
			return
		}
		axisMax := cmp.Or(capacity, roundUpAxisMax(peak))
		c.AxisLabels = [3]string{"100%", "50%", "0"}
		if capacity == 0 {
			c.AxisLabels = [3]string{fmt.Sprintf("%.0f", axisMax), fmt.Sprintf("%.0f", axisMax/2), "0"}
		}
		for _, edges := range stacks {
			c.Plots = append(c.Plots, buildChartAreas(edges, axisMax))
		}
		p.Charts = append(p.Charts, c)
	}
	pendingChart := chart{Title: "Waiting pods", Subtitle: "mean over " + formatDuration(bucket)}
	addChart(pendingChart, 0, func(p *pod, run *Run) (time.Duration, time.Duration, float64) {
		return p.createdAt, p.waitEndTime(run.endTime) - p.createdAt, 1
	})
	for _, name := range r.listUsedResources() {
		resourceChart := chart{Title: formatResourceTitle(name), Subtitle: "requested, of " + formatCapacity(name, r.capacity[name])}
		addChart(resourceChart, r.capacity[name], func(p *pod, run *Run) (time.Duration, time.Duration, float64) {
			return p.startedAt, p.runDuration(run.endTime), float64(p.template.Request[name])
		})
	}
	evictionChart := chart{Title: "Evictions", Subtitle: "per " + formatDuration(bucket)}
	addChart(evictionChart, 0, func(p *pod, _ *Run) (time.Duration, time.Duration, float64) {
		if p.replacedPod == nil {
			return 0, 0, 0
		}
		return min(p.createdAt/bucket, time.Duration(buckets-1)) * bucket, bucket, 1
	})
	return template.Must(template.New("").Parse(pageTemplate)).Execute(out, p)
}

func formatCapacity(name resource.Name, amount float64) string {
	if amount >= math.MaxInt64 {
		return fmt.Sprintf("%.3g", amount)
	}
	return name.FormatAmount(int64(amount))
}

// assignColors sets p.Legend and returns a function that maps a queue path to its color index. The
// maxQueueColors leaf queues with the highest utilization get distinct colors, and all others
// share one.
func (p *htmlPage) assignColors() func(queue string) int {
	utilization := map[string]float64{}
	for _, run := range p.Runs {
		for _, q := range run.Queues {
			if q.isLeaf {
				utilization[q.Path] += slices.Max(append(slices.Collect(maps.Values(q.Utilization)), 0))
			}
		}
	}
	busiest := slices.SortedFunc(maps.Keys(utilization), func(a, b string) int {
		return cmp.Or(cmp.Compare(utilization[b], utilization[a]), cmp.Compare(a, b))
	})
	chosen := slices.SortedFunc(slices.Values(busiest[:min(len(busiest), maxQueueColors)]), comparePaths)
	p.Legend = chosen
	if len(busiest) > maxQueueColors {
		p.Legend = append(p.Legend, "other queues")
	}
	return func(queue string) int {
		if i := slices.Index(chosen, queue); i >= 0 {
			return i
		}
		return maxQueueColors
	}
}

func (p *htmlPage) addWaitBars() {
	longest, queues, shown := 0.0, p.groupQueuesByPath(), p.Legend[:min(len(p.Legend), maxQueueColors)]
	p.WaitBars = make([][]waitBar, len(p.Runs))
	for _, path := range shown {
		for _, q := range queues[path] {
			if q != nil && q.WaitStats != nil {
				longest = max(longest, q.WaitStats.Max)
			}
		}
	}
	toPercent := func(seconds float64) float64 { return roundToDecimals(100*seconds/cmp.Or(longest, 1), 2) }
	for color, path := range shown {
		for i, q := range queues[path] {
			bar := waitBar{Queue: path, ColorIndex: color, Text: "no pod started"}
			if q != nil && q.WaitStats != nil {
				bar.P50, bar.P95, bar.Max = toPercent(q.WaitStats.P50), toPercent(q.WaitStats.P95), toPercent(q.WaitStats.Max)
				bar.Text = formatSeconds(q.WaitStats.P50) + " · " + formatSeconds(q.WaitStats.P95) + " · " + formatSeconds(q.WaitStats.Max)
			}
			p.WaitBars[i] = append(p.WaitBars[i], bar)
		}
	}
}

func selectTickInterval(end time.Duration) time.Duration {
	const s, m, h = time.Second, time.Minute, time.Hour
	for _, tick := range []time.Duration{
		3 * s, 15 * s, 30 * s, m, 2 * m, 5 * m, 10 * m, 15 * m, 30 * m,
		h, 2 * h, 3 * h, 4 * h, 6 * h, 12 * h, 24 * h, 48 * h, 168 * h, 720 * h,
	} {
		if end <= maxTicks*tick {
			return tick
		}
	}
	return MaxVirtualTime / 5
}

// roundUpAxisMax rounds x up to a multiple of twice a power of ten, so that half the axis is also
// a round number.
func roundUpAxisMax(x float64) float64 {
	unit := 2 * math.Pow10(max(int(math.Log10(x/3)), 0))
	return math.Ceil(x/unit-1e-9) * unit
}

// buildChartAreas returns, for each color, the SVG path of the area between its edge and the
// previous color's edge.
func buildChartAreas(edges [][]float64, axisMax float64) (areas []chartArea) {
	n := len(edges[0])
	below := make([]float64, n)
	y := func(level float64) float64 { return roundToDecimals(100-100*level/axisMax, 1) }
	for color, edge := range edges {
		var path strings.Builder
		for from, to := 0, 0; from < n; from = to {
			for to < n && y(edge[to]) == y(edge[from]) && y(below[to]) == y(below[from]) {
				to++
			}
			if y(edge[from]) != y(below[from]) {
				fmt.Fprintf(&path, "M%d %gH%dV%gH%dz", from, y(edge[from]), to, y(below[from]), from)
			}
		}
		areas, below = append(areas, chartArea{color, path.String()}), edge
	}
	return areas
}
