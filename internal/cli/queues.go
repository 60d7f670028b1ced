package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

func newQueuesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "queues [QUEUE]",
		Short: "Show the queue tree with usage, guarantee, maximum and waiting work",
		Long: `Show the queue tree, or the part from QUEUE down. A queue's figures include its
children's. A maximum in parentheses is that of a queue above, or the cluster's size.`,
		Example: `  narwhal queues
  narwhal queues root.research

  # The queues in which pods wait
  narwhal queues -o json | jq -r '.items[] | select(.leaf and .pods.waiting > 0) | .path'`,
		Aliases: []string{"queue"},
		Args:    newArgCountValidator(0, 1, "at most one queue"),
	}
	o := newOptions(cmd, "the same as --scheduler-namespace, since queues have no namespace")
	list := func(ctx context.Context, rootPath string) ([]apiv1.Queue, error) {
		o.schedulerNamespace = cmp.Or(o.schedulerNamespace, o.namespace)
		scheduler, err := o.newSchedulerClient(ctx)
		if err != nil && o.namespace != "" {
			return nil, fmt.Errorf("%w; here -n names the scheduler's namespace, since queues have none", err)
		}
		if err != nil {
			return nil, err
		}
		return scheduler.ListQueues(ctx, rootPath)
	}
	cmd.ValidArgsFunction = newCompletionFunc(func(ctx context.Context) (paths []string, _ error) {
		queues, err := list(ctx, "")
		for _, q := range queues {
			paths = append(paths, q.Path)
		}
		return paths, err
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		queues, err := list(cmd.Context(), strings.Join(args, ""))
		if err != nil {
			return err
		}
		return o.writeOutput(cmd.OutOrStdout(), apiv1.Page[apiv1.Queue]{Items: queues, TotalCount: len(queues)}, renderQueues)
	}
	return cmd
}

// renderQueues renders the queue tree as a table with one row for each queue and resource.
// page.Items must be in depth-first order.
func renderQueues(p *terminal.Page, page apiv1.Page[apiv1.Queue]) {
	lastChild := map[string]string{}
	for _, q := range page.Items {
		lastChild[q.Parent] = q.Path
	}
	var rows [][]terminal.Text
	treePrefixes := map[string]string{} // by queue path: the tree lines that precede the names of its children
	for _, q := range page.Items {
		name := q.Path
		if treePrefix, hasParent := treePrefixes[q.Parent]; !hasParent {
			treePrefixes[q.Path] = ""
		} else if leafName := strings.TrimPrefix(q.Path, q.Parent+"."); lastChild[q.Parent] == q.Path {
			name, treePrefixes[q.Path] = treePrefix+"└─ "+leafName, treePrefix+"   "
		} else {
			name, treePrefixes[q.Path] = treePrefix+"├─ "+leafName, treePrefix+"│  "
		}
		if weight := q.Properties["weight"]; weight != "" {
			name += " (weight " + weight + ")"
		}
		if q.IsDraining {
			name += " (draining)"
		}
		treePrefix := treePrefixes[q.Path]
		if lastChild[q.Path] != "" {
			treePrefix += "│"
		}
		usage, pending := buildUsageCells(&q), buildPendingCells(&q)
		for i := range max(len(usage), len(pending), 1) {
			row := make([]terminal.Text, 9)
			row[0] = plainStyle.Text(treePrefix)
			if i == 0 {
				row[0], row[7] = plainStyle.Text(name), plainStyle.Textf("%d", q.Pods.PlacedCount)
			}
			if i < len(usage) {
				copy(row[1:], usage[i])
			}
			if i < len(pending) {
				row[8] = pending[i]
			}
			rows = append(rows, row)
		}
	}
	p.AddTable(0, []string{"QUEUE", "RESOURCE", "USED", "GUARANTEED", "MAX", "OF MAX", "PENDING", "PODS", "WAITING"}, rows)
	for _, q := range page.Items {
		if unusable := formatAmounts(q.UnusableResources); unusable != "" {
			p.AddLine(yellowStyle.Textf("Unusable: %s, free on nodes that are cordoned or not ready.", unusable))
		}
		for _, name := range sortCPUAndMemoryFirst(slices.Sorted(maps.Keys(q.AncestorLimits))) {
			if b := q.AncestorLimits[name]; q.IsLeaf && b.AllocatedAmount >= b.MaxAmount && q.PendingResources[name] > 0 {
				p.AddLine(yellowStyle.Textf("%s can get no more %s: %s is full.", q.Path, name.KubernetesName(), b.Queue))
			}
		}
		for _, name := range q.StrandedAccelerators.Names() {
			if count := q.StrandedAccelerators[name]; count > 0 {
				p.AddLine(yellowStyle.Textf("Stranded: %d %s, free but of no use to recent requests.", count, name))
			}
		}
	}
}

// buildUsageCells returns the columns RESOURCE to PENDING for each resource that q uses, has
// pending requests for, or sets a guarantee or maximum for.
func buildUsageCells(q *apiv1.Queue) (rows [][]terminal.Text) {
	isRoot := q.Parent == ""
	names := slices.Concat(q.AllocatedResources.Names(), q.PendingResources.Names(), q.GuaranteedResources.Names(), q.MaxResources.Names())
	slices.Sort(names)
	for _, name := range sortCPUAndMemoryFirst(slices.Compact(names)) {
		_, hasMax := q.MaxResources[name]
		isConfigured := q.GuaranteedResources[name] > 0 || hasMax && !isRoot
		isExtended := strings.Contains(string(name), "/")
		// Nodes also report ephemeral storage, huge pages and pod slots. These matter in few
		// clusters, so their capacity alone does not produce a row.
		isNodeResource := isRoot && q.MaxResources[name] > 0 && (name == resource.CPU || name == resource.Memory || isExtended)
		isHiddenByDefault := name == resource.Pods || name != name.BaseName() && !isExtended
		isUnused := q.AllocatedResources[name]+q.PendingResources[name] == 0
		if !isConfigured && !isNodeResource && (isHiddenByDefault || isUnused) {
			continue
		}
		row := []terminal.Text{
			plainStyle.Text(name.KubernetesName()), plainStyle.Text(formatAmount(name, q.AllocatedResources[name])),
			formatAmountOrDash(name, q.GuaranteedResources[name]), faintStyle.Text("-"), {},
			formatAmountOrDash(name, q.PendingResources[name]),
		}
		if effectiveMax, ok := q.EffectiveMax[name]; ok {
			row[3], row[4] = faintStyle.Textf("(%s)", formatAmount(name, effectiveMax)), formatUsageBar(q.AllocatedResources[name], effectiveMax)
		}
		if hasMax {
			row[3] = plainStyle.Text(formatAmount(name, q.MaxResources[name]))
		}
		used, maximum := q.AllocatedResources[name], q.EffectiveMax[name]
		if used != maximum && formatAmount(name, used) == formatAmount(name, maximum) {
			row[1] = plainStyle.Text(name.FormatAmount(used))
		}
		rows = append(rows, row)
	}
	if q.MaxApplications > 0 {
		rows = append(rows, []terminal.Text{
			plainStyle.Text("applications"),
			plainStyle.Textf("%d", q.RunningAppCount),
			faintStyle.Text("-"),
			plainStyle.Textf("%d", q.MaxApplications),
			formatUsageBar(int64(q.RunningAppCount), q.MaxApplications),
			faintStyle.Text("-"),
		})
	}
	return rows
}

func formatAmountOrDash(name resource.Name, n int64) terminal.Text {
	if n == 0 {
		return faintStyle.Text("-")
	}
	return plainStyle.Text(formatAmount(name, n))
}

// formatUsageBar formats used/maximum as a colored bar and a percentage. It returns empty text if
// maximum is 0.
func formatUsageBar[N int64 | uint64](used int64, maximum N) terminal.Text {
	const cells = 8
	if maximum == 0 {
		return terminal.Text{}
	}
	share, style := float64(used)/float64(maximum), greenStyle
	if share > 1 {
		style = redStyle
	} else if share >= 0.9 {
		style = yellowStyle
	}
	full := int(min(max(share, 0), 1)*cells + 0.5)
	// Rounding must not produce 0% or 100% unless the value is exact.
	percent := math.Round(share * 100)
	switch {
	case used > 0 && uint64(used) > uint64(maximum):
		percent = max(percent, 101)
	case used > 0 && uint64(used) < uint64(maximum):
		percent = min(max(percent, 1), 99)
	}
	return style.Textf("%s%s %3.0f%%", strings.Repeat("█", full), strings.Repeat("░", cells-full), percent)
}

// buildPendingCells returns the WAITING column: one cell for each pending cause of a leaf queue,
// or the total pending pod count of a parent queue.
func buildPendingCells(q *apiv1.Queue) (cells []terminal.Text) {
	if !q.IsLeaf && q.Pods.PendingCount > 0 {
		return []terminal.Text{plainStyle.Text(fmt.Sprint(q.Pods.PendingCount))}
	}
	for _, w := range q.PendingByCause {
		cells = append(cells, yellowStyle.Textf("%d %s, %s", w.PodCount, w.Cause, formatAge(w.OldestCreatedAt)))
	}
	return cells
}
