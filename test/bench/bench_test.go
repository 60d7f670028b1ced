//go:build bench

package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"
)

var (
	kubernetesVersion     = flag.String("kubernetes", "1.34.3", "version of the control plane and of kube-scheduler")
	narwhalBinary         = flag.String("narwhal", "narwhal", "the binary to measure")
	otherSchedulerCommand = flag.String("command", "",
		"another scheduler's command, run by sh with KUBECONFIG and NAMESPACE set, as the contender \"command\"")
	schedulerNames = flag.String("contenders", "narwhal,kube-scheduler,binds", "whom to measure; binds is bare Bind calls")
	workloadNames  = flag.String("workloads", "", "which to run, separated by commas (default: all)")
	runCount       = flag.Int("runs", 3, "runs of each contender on each workload, each on a new control plane")
	nodeCount      = flag.Int("nodes", 1000, "nodes")
	podCount       = flag.Int("pods", 5000, "pods to place")
	schedulerQPS   = flag.Int("qps", 10_000, "every scheduler's rate limit; 0 leaves its default")
	chartFile      = flag.String("chart", "", "SVG file in which to draw pods per second")
	idleDuration   = flag.Duration("rest", 5*time.Second, "how long idle CPU is measured")
	runTimeout     = flag.Duration("patience", 3*time.Minute, "how long a run may take")
)

// measurements are the results of one run. Fields that do not apply to the run are zero.
type measurements struct {
	podsPerSecond, cpuMillisPerPod, peakMiB, writesPerPod, firstBindSeconds, latencyMillis, idleCPUPercent float64
}

var reportColumns = []struct {
	heading, format string
	getValue        func(measurements) float64
}{
	{"pods/s", "%.0f", func(m measurements) float64 { return m.podsPerSecond }},
	{"CPU ms/pod", "%.2f", func(m measurements) float64 { return m.cpuMillisPerPod }},
	{"peak MiB", "%.0f", func(m measurements) float64 { return m.peakMiB }},
	{"writes/pod", "%.2f", func(m measurements) float64 { return m.writesPerPod }},
	{"first bind s", "%.2f", func(m measurements) float64 { return m.firstBindSeconds }},
	{"create to bind ms", "%.1f", func(m measurements) float64 { return m.latencyMillis }},
	{"idle CPU %", "%.2f", func(m measurements) float64 { return m.idleCPUPercent }},
}

// TestCompareSchedulers prints the median and range of each measurement over the runs. The schedulers' runs
// are interleaved, so that drift in the machine's performance affects all of them equally.
func TestCompareSchedulers(t *testing.T) {
	selectedWorkloads := strings.FieldsFunc(*workloadNames, func(r rune) bool { return r == ',' })
	for _, name := range selectedWorkloads {
		if !slices.ContainsFunc(workloads, func(w workload) bool { return w.name == name }) {
			t.Fatalf("there is no workload %q", name)
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	row := []string{"workload", "contender"}
	for _, column := range reportColumns {
		row = append(row, column.heading)
	}
	fmt.Fprintln(table, strings.Join(row, "\t"))

	schedulers := strings.Split(*schedulerNames, ",")
	var benchResults []benchResult
	for _, w := range workloads {
		if len(selectedWorkloads) > 0 && !slices.Contains(selectedWorkloads, w.name) {
			continue
		}
		results := map[string][]measurements{}
		for range *runCount {
			for _, scheduler := range schedulers {
				if scheduler == bindOnlyScheduler && w.name != "plain" {
					continue // direct binds ignore constraints, so one result applies to all workloads
				}
				t.Run(w.name+"/"+scheduler, func(t *testing.T) {
					m := measureScheduler(t, w, scheduler)
					t.Logf("%+v", m)
					results[scheduler] = append(results[scheduler], m)
				})
			}
		}
		for _, scheduler := range schedulers {
			if len(results[scheduler]) > 0 {
				result := benchResult{w.name, scheduler, results[scheduler]}
				benchResults = append(benchResults, result)
				fmt.Fprintf(table, "%s\t%s\t%s\n", w.name, scheduler, result.formatSummary())
			}
		}
	}
	if *chartFile != "" {
		if err := writeChart(*chartFile, benchResults, schedulers); err != nil {
			t.Error(err)
		}
	}
}

func (result benchResult) formatSummary() string {
	var cells []string
	for _, column := range reportColumns {
		values := result.collectValues(column.getValue)
		cell, format := "-", column.format
		if median := computeMedian(values); median > 0 && len(values) == 1 {
			cell = fmt.Sprintf(format, median)
		} else if median > 0 {
			cell = fmt.Sprintf(format+" ("+format+"-"+format+")", median, slices.Min(values), slices.Max(values))
		}
		cells = append(cells, cell)
	}
	return strings.Join(cells, "\t")
}

func computeMedian(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
