package cli

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/usage"
)

func newUsageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage [QUEUE]",
		Short: "Show who used what over some days, and how long they waited",
		Long: `Show resource-hours, the part of them beyond the guarantee, the hours lost to
evictions and the waiting time, of the whole cluster or from QUEUE down. Hours are
those of a core, a GiB or a device. Days are those of UTC.`,
		Example: `  narwhal usage
  narwhal usage root.research --by user
  narwhal usage --from 2026-01-01 --to 2026-01-31 -o csv > january.csv`,
		Args: newArgCountValidator(0, 1, "at most one queue"),
	}
	from := cmd.Flags().String("from", "", "first day, as 2026-01-31 (default: the first of the last day's month)")
	to := cmd.Flags().String("to", "", "last day (default: today)")
	by := cmd.Flags().String("by", "queue", "what to add up by: queue, user or namespace")
	o := newOptions(cmd, "the same as --scheduler-namespace; for namespaces' usage, pass --by namespace")
	cmd.Flags().Lookup("output").Usage = "output format: text, csv or json"
	cmd.PreRunE = nil
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !slices.Contains([]string{"text", "csv", "json"}, o.outputFormat) {
			return fmt.Errorf("unknown output format %q; use text, csv or json", o.outputFormat)
		}
		query := url.Values{"from": {*from}, "to": {*to}, "by": {*by}, "queue": args}
		if _, err := usage.ParseQuery(query, time.Now()); err != nil {
			return fmt.Errorf("--%w", err)
		}
		o.schedulerNamespace = cmp.Or(o.schedulerNamespace, o.namespace)
		scheduler, err := o.newSchedulerClient(cmd.Context())
		if err != nil {
			return err
		}
		report, err := scheduler.FetchUsage(cmd.Context(), query)
		if err != nil {
			return err
		}
		for _, p := range report.Problems {
			cmd.PrintErrln(terminal.EscapeControlCharacters(fmt.Sprintf("warning: the usage of %s is incomplete. ConfigMap %s is left out, because %s",
				cmp.Or(p.Day, "the past, which decides the order,"), p.ConfigMap, p.Message)))
		}
		for _, day := range report.Days {
			if day.LastDay != "" && (day.Day < cmp.Or(*from, day.Day) || day.LastDay > cmp.Or(*to, day.LastDay)) {
				warning := fmt.Sprintf(
					"warning: the days from %s to %s are stored as one sum, so the report covers all of them", day.Day,
					day.LastDay,
				)
				cmd.PrintErrln(terminal.EscapeControlCharacters(warning))
			}
		}
		if o.outputFormat == "csv" {
			return writeUsageCSV(cmd.OutOrStdout(), report)
		}
		return o.writeOutput(cmd.OutOrStdout(), report, renderUsage)
	}
	return cmd
}

func listUsageResources(item *apiv1.UsageItem) []resource.Name {
	names := slices.AppendSeq(slices.Collect(maps.Keys(item.UsedHours)), maps.Keys(item.HoursLostToEvictions))
	slices.Sort(names)
	return slices.Compact(names)
}

func renderUsage(p *terminal.Page, report *apiv1.UsageReport) {
	if len(report.Items) == 0 {
		p.AddLine(plainStyle.Textf("No usage is recorded from %s to %s.", report.FirstDay, report.LastDay))
		return
	}
	formatHours := func(value float64) terminal.Text {
		if value == 0 {
			return faintStyle.Text("-")
		}
		return plainStyle.Textf("%.2f", value)
	}
	var rows [][]terminal.Text
	for _, item := range report.Items {
		first := len(rows)
		for _, name := range listUsageResources(&item) {
			if name.BaseName() != resource.Pods {
				rows = append(rows, []terminal.Text{
					{}, plainStyle.Text(name.KubernetesName()), formatHours(item.UsedHours[name]),
					formatHours(item.OverGuaranteeHours[name]), formatHours(item.HoursLostToEvictions[name]), {}, {}, {},
				})
			}
		}
		if len(rows) == first {
			rows = append(rows, make([]terminal.Text, 8))
		}
		wait := time.Duration(item.WaitSeconds / float64(max(item.StartedPodCount, 1)) * float64(time.Second))
		rows[first][0] = plainStyle.Text(item.Name)
		copy(rows[first][5:], []terminal.Text{
			plainStyle.Textf("%d", item.StartedPodCount),
			plainStyle.Text(wait.Round(time.Second).String()),
			plainStyle.Textf("%d", item.EvictedPodCount),
		})
	}
	p.AddLine(faintStyle.Textf("From %s to %s (UTC), in hours of a core, a GiB or a device.", report.FirstDay, report.LastDay))
	headings := []string{
		strings.ToUpper(report.GroupBy), "RESOURCE", "HOURS", "BEYOND GUARANTEE", "LOST", "STARTED", "MEAN WAIT",
		"EVICTED",
	}
	p.AddTable(0, headings, rows)
}

// writeUsageCSV writes report as CSV, with one row for each item and resource. The pod counts and
// the wait time appear only in the row of the resource "pods", so that each column can be summed.
func writeUsageCSV(out io.Writer, report *apiv1.UsageReport) error {
	formatNumber := func(value float64) string { return strconv.FormatFloat(value, 'f', 4, 64) }
	rows := [][]string{
		{
			report.GroupBy, "resource", "pool", "hours", "beyond_guarantee_hours", "lost_hours", "pods_started",
			"wait_hours", "pods_evicted",
		},
	}
	for _, item := range report.Items {
		names := slices.DeleteFunc(listUsageResources(&item), func(name resource.Name) bool { return name == resource.Pods })
		for _, name := range append(names, resource.Pods) {
			base, pool := name.SplitPool()
			row := []string{
				escapeCSVCell(item.Name), escapeCSVCell(base.KubernetesName()), escapeCSVCell(pool),
				formatNumber(item.UsedHours[name]), formatNumber(item.OverGuaranteeHours[name]),
				formatNumber(item.HoursLostToEvictions[name]), "", "", "",
			}
			if name == resource.Pods {
				copy(row[6:], []string{
					strconv.FormatInt(item.StartedPodCount, 10),
					formatNumber(item.WaitSeconds / time.Hour.Seconds()),
					strconv.FormatInt(item.EvictedPodCount, 10),
				})
			}
			rows = append(rows, row)
		}
	}
	return csv.NewWriter(out).WriteAll(rows)
}

// escapeCSVCell escapes name so that a spreadsheet does not parse it as a formula, a number or a
// date.
func escapeCSVCell(name string) string {
	name = terminal.EscapeControlCharacters(name)
	if name != "" && strings.ContainsRune("=+-@ .'0123456789", rune(name[0])) {
		return "'" + name
	}
	return name
}
