package scenario

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// maxListedBlockedGroups is the maximum number of BlockedPodGroups that the text and HTML reports
// list for each run.
const maxListedBlockedGroups = 10

// table has one row for each queue or job size bucket. A cell has one value for each run, or a
// single value if all runs agree.
type table struct {
	Headers []string
	Rows    []row
}

type row struct {
	Label string
	Cells [][]string
}

type column struct {
	header     string
	formatCell func(*QueueStats) string
}

func (r *Report) buildColumns() []column {
	var columns []column
	addCountColumn := func(header string, isAlwaysShown bool, getValue func(*QueueStats) int) {
		if isAlwaysShown || slices.ContainsFunc(r.Runs, func(run *Run) bool { return getValue(run.Queues[0]) > 0 }) {
			columns = append(columns, column{header, func(q *QueueStats) string { return strconv.Itoa(getValue(q)) }})
		}
	}
	addWaitColumn := func(header string, getValue func(*WaitStats) float64) {
		columns = append(columns, column{header, func(q *QueueStats) string {
			if q.WaitStats == nil {
				return "-"
			}
			return formatSeconds(getValue(q.WaitStats))
		}})
	}
	addCountColumn("Pods", true, func(q *QueueStats) int { return q.PodCount })
	addCountColumn("Running", false, func(q *QueueStats) int { return q.RunningCount })
	addCountColumn("Waiting", false, func(q *QueueStats) int { return q.PendingCount })
	addCountColumn("Failed", false, func(q *QueueStats) int { return q.FailedCount })
	addCountColumn("Gang timeouts", false, func(q *QueueStats) int { return q.GangTimeoutCount })
	addCountColumn("Evictions", true, func(q *QueueStats) int { return q.EvictionCount })
	addWaitColumn("Wait p50", func(w *WaitStats) float64 { return w.P50 })
	addWaitColumn("Wait p95", func(w *WaitStats) float64 { return w.P95 })
	addWaitColumn("Wait max", func(w *WaitStats) float64 { return w.Max })
	for _, name := range r.listUsedResources() {
		columns = append(columns, column{
			formatResourceTitle(name),
			func(q *QueueStats) string { return formatPercentage(q.Utilization[name.KubernetesName()]) },
		})
	}
	return columns
}

func formatPercentage(share float64) string {
	if share == 0 || share >= 0.01 {
		return fmt.Sprintf("%.0f%%", 100*share)
	}
	return "<1%"
}

// listUsedResources returns the resources that any pod used in any run, with CPU and memory first.
func (r *Report) listUsedResources() []resource.Name {
	all := slices.Sorted(maps.Keys(r.capacity))
	all = slices.DeleteFunc(all, func(name resource.Name) bool {
		return name == resource.CPU || name == resource.Memory || name == resource.Pods
	})
	return slices.DeleteFunc(slices.Insert(all, 0, resource.CPU, resource.Memory), func(name resource.Name) bool {
		return !slices.ContainsFunc(r.Runs, func(run *Run) bool { return run.Queues[0].resourceSeconds[name] > 0 })
	})
}

func formatResourceTitle(name resource.Name) string {
	return normalizeCase(name.KubernetesName(), "CPU", "Memory")
}

// groupQueuesByPath returns each queue's statistics, indexed by run. An entry is nil if the queue
// had no pods in that run.
func (r *Report) groupQueuesByPath() map[string][]*QueueStats {
	queues := map[string][]*QueueStats{}
	for i, run := range r.Runs {
		for _, q := range run.Queues {
			if queues[q.Path] == nil {
				queues[q.Path] = make([]*QueueStats, len(r.Runs))
			}
			queues[q.Path][i] = q
		}
	}
	return queues
}

func (r *Report) buildQueueTable() (t table) {
	columns, queues := r.buildColumns(), r.groupQueuesByPath()
	for _, c := range columns {
		t.Headers = append(t.Headers, c.header)
	}
	for _, path := range slices.SortedFunc(maps.Keys(queues), comparePaths) {
		cells := make([][]string, len(columns))
		for i, c := range columns {
			for _, q := range queues[path] {
				cells[i] = append(cells[i], c.formatCell(cmp.Or(q, &QueueStats{})))
			}
			cells[i] = slices.Compact(cells[i])
		}
		t.Rows = append(t.Rows, row{path, cells})
	}
	return t
}

// Summary returns a sentence that states when the run ended and how many pods finished.
func (run *Run) Summary() string {
	verb := "ends after"
	if !run.IsComplete {
		verb = "is cut off at"
	}
	return fmt.Sprintf("The run %s %s, with %d of %d pods finished.",
		verb, formatDuration(run.endTime), run.Queues[0].FinishedCount, run.Queues[0].PodCount)
}

// ListedBlockedGroups returns the maxListedBlockedGroups largest groups of blocked pods.
func (run *Run) ListedBlockedGroups() []*BlockedPodGroup {
	return run.BlockedGroups[:min(len(run.BlockedGroups), maxListedBlockedGroups)]
}

// OmittedGroupCount returns the number of groups that ListedBlockedGroups omits.
func (run *Run) OmittedGroupCount() int {
	return len(run.BlockedGroups) - len(run.ListedBlockedGroups())
}

// Headline returns one line with the group's job, pod count, state, queue and reason.
func (group *BlockedPodGroup) Headline() string {
	pods, in := "pods", ""
	if group.PodCount == 1 {
		pods = "pod"
	}
	if group.Queue != "" {
		in = " in " + group.Queue
	}
	return fmt.Sprintf("%s: %d %s %s%s (%s)", group.Job, group.PodCount, pods, group.State, in, group.Reason)
}

// WriteTable writes the report as plain text.
func (r *Report) WriteTable(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	writeLine := func(cells ...string) {
		for i := range cells {
			cells[i] = escapeNonPrintable(cells[i])
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t")) // w.Flush reports write errors
	}
	if len(r.Runs) > 1 {
		writeLine(r.formatTitle())
		writeLine()
	}
	writeRows := func(first string, t table) {
		headers := []string{first}
		for _, header := range t.Headers {
			headers = append(headers, strings.ToUpper(header))
		}
		writeLine(headers...)
		for _, row := range t.Rows {
			cells := []string{row.Label}
			for _, cell := range row.Cells {
				cells = append(cells, strings.Join(cell, " → "))
			}
			writeLine(cells...)
		}
	}
	writeRows("QUEUE", r.buildQueueTable())
	if sizes := r.buildSizeTable(); len(sizes.Rows) > 0 {
		writeLine()
		writeRows("JOB SIZE", sizes)
	}
	for _, run := range r.Runs {
		writeLine()
		writeLine(run.Config + ": " + run.Summary())
		if idle := run.IdleReservedSummary(); idle != "" {
			writeLine("  " + idle)
		}
		for _, group := range run.ListedBlockedGroups() {
			writeLine("  " + group.Headline())
			writeLine("    " + group.Message)
		}
		if run.OmittedGroupCount() > 0 {
			writeLine(fmt.Sprintf("  and %d more, which -o json lists", run.OmittedGroupCount()))
		}
	}
	return w.Flush()
}

func (r *Report) formatTitle() string {
	var configs []string
	for _, run := range r.Runs {
		configs = append(configs, run.Config)
	}
	return strings.Join(configs, " → ")
}

// escapeNonPrintable replaces non-graphic characters, such as terminal control codes, with Go
// escape sequences.
func escapeNonPrintable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// formatDuration formats d, rounded to at most two units.
func formatDuration(d time.Duration) string {
	switch {
	case d >= time.Hour:
		d = d.Round(time.Minute)
	case d >= time.Second:
		d = d.Round(time.Second)
	}
	return strings.Replace(strings.Replace(d.Round(time.Millisecond).String(), "m0s", "m", 1), "h0m", "h", 1)
}

func formatSeconds(seconds float64) string {
	return formatDuration(time.Duration(seconds * float64(time.Second)))
}
