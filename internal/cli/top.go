package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/cli/client"
	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const groupByApplication, groupByNode = "application", "node"

var groupByValues = []string{groupByApplication, "user", "queue", "namespace", groupByNode}

// consumerRanking is the result of the top command. Amounts use the API's units.
type consumerRanking struct {
	Resource             resource.Name       `json:"resource"`
	GroupBy              string              `json:"by"`
	Capacity             int64               `json:"capacity"`
	AllocatedAmount      int64               `json:"allocated"`
	OtherSchedulerAmount int64               `json:"foreign"`
	PendingAmount        int64               `json:"pending"`
	Consumers            []*resourceConsumer `json:"items"`
	ConsumerCount        int                 `json:"total"`
}

// resourceConsumer is a row of a ranking.
type resourceConsumer struct {
	Name            string `json:"name"`
	AllocatedAmount int64  `json:"allocated"`
	PendingAmount   int64  `json:"pending,omitempty"`
	// Set only for an application.
	Namespace string `json:"namespace,omitempty"`
	Queue     string `json:"queue,omitempty"`
	User      string `json:"user,omitempty"`
	// Set only for a user, queue or namespace.
	ApplicationCount int `json:"applications,omitempty"`
	// Set only for a node.
	Capacity             int64 `json:"capacity,omitempty"`
	OtherSchedulerAmount int64 `json:"foreign,omitempty"`
}

func newTopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top RESOURCE",
		Short: "List who uses a resource, and who waits for it",
		Long: `List who holds a resource, largest first. The amounts are the pods' requests, which
are what quotas count, and not what the pods consume. A part of a resource's name
will do, if only one has it.`,
		Example: `  # Who has the GPUs?
  narwhal top nvidia.com/gpu
  narwhal top gpu --by user

  narwhal top memory --by node --limit 5
  narwhal top cpu --queue root.research -o json`,
		Args: newArgCountValidator(1, 1, "one resource, such as cpu, memory or nvidia.com/gpu"),
	}
	by := cmd.Flags().String("by", groupByApplication, "what to list: "+strings.Join(groupByValues, ", "))
	queue := cmd.Flags().String("queue", "", "count only this queue and those below it")
	limit := cmd.Flags().Int("limit", 20, "the most rows to list; 0 lists all")
	o := newOptions(cmd, "count only this namespace (default: all)")
	_ = cmd.RegisterFlagCompletionFunc("by", cobra.FixedCompletions(groupByValues, cobra.ShellCompDirectiveNoFileComp))
	cmd.ValidArgsFunction = newCompletionFunc(func(ctx context.Context) ([]string, error) {
		scheduler, err := o.newSchedulerClient(ctx)
		if err != nil {
			return nil, err
		}
		overview, err := scheduler.FetchOverview(ctx)
		if err != nil {
			return nil, err
		}
		return listResourceNames(overview), nil
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		grouping := strings.TrimSuffix(strings.ToLower(*by), "s")
		if grouping == "app" {
			grouping = groupByApplication
		}
		switch {
		case !slices.Contains(groupByValues, grouping):
			return fmt.Errorf("--by is %q; use one of %s", *by, strings.Join(groupByValues, ", "))
		case *limit < 0:
			return fmt.Errorf("--limit is %d; use 0 to list all", *limit)
		case grouping == groupByNode && *queue+o.namespace != "":
			return errors.New("--by node counts every pod; drop --queue and -n")
		}
		r, err := o.rankConsumers(cmd.Context(), args[0], grouping, *queue)
		if err != nil {
			return err
		}
		r.ConsumerCount = len(r.Consumers)
		if *limit > 0 {
			r.Consumers = r.Consumers[:min(r.ConsumerCount, *limit)]
		}
		return o.writeOutput(cmd.OutOrStdout(), r, renderRanking)
	}
	return cmd
}

func (o *sharedOptions) rankConsumers(ctx context.Context, resourceArg, by, queue string) (*consumerRanking, error) {
	scheduler, err := o.newSchedulerClient(ctx)
	if err != nil {
		return nil, err
	}
	overview, err := scheduler.FetchOverview(ctx)
	if err != nil {
		return nil, err
	}
	name, err := findResource(resourceArg, listResourceNames(overview))
	if err != nil {
		return nil, err
	}
	r := &consumerRanking{
		Resource: name, GroupBy: by, Consumers: []*resourceConsumer{},
		Capacity:             overview.Capacity[name],
		AllocatedAmount:      overview.AllocatedResources[name],
		OtherSchedulerAmount: overview.ForeignResources[name],
		PendingAmount:        overview.PendingResources[name],
	}
	if by == groupByNode {
		err = r.addNodes(ctx, scheduler)
	} else {
		err = r.addApplications(ctx, scheduler, queue, o.namespace)
	}
	slices.SortFunc(r.Consumers, func(a, b *resourceConsumer) int {
		return cmp.Or(
			cmp.Compare(b.AllocatedAmount+b.OtherSchedulerAmount, a.AllocatedAmount+a.OtherSchedulerAmount),
			cmp.Compare(b.PendingAmount, a.PendingAmount),
			cmp.Compare(a.Name, b.Name),
		)
	})
	return r, err
}

// listResourceNames returns the sorted Kubernetes names of the resources that nodes provide or
// pods request.
func listResourceNames(o *apiv1.Overview) (resourceNames []string) {
	names := slices.Concat(o.Capacity.Names(), o.AllocatedResources.Names(), o.PendingResources.Names(), []resource.Name{resource.CPU, resource.Memory})
	for _, name := range names {
		resourceNames = append(resourceNames, name.KubernetesName())
	}
	slices.Sort(resourceNames)
	return slices.Compact(resourceNames)
}

// findResource returns the one entry of resourceNames that resourceArg identifies. It prefers the
// full name, then the name without its domain prefix, then any substring.
func findResource(resourceArg string, resourceNames []string) (resource.Name, error) {
	if exact := resource.Name(resourceArg).KubernetesName(); slices.Contains(resourceNames, exact) {
		return resource.ParseKubernetesName(exact), nil
	}
	substring := strings.TrimSuffix(strings.ToLower(resourceArg), "s")
	found := slices.DeleteFunc(slices.Clone(resourceNames), func(name string) bool {
		// A per-pool name (resource@pool) matches only if the argument contains "@".
		return !strings.Contains(strings.ToLower(name), substring) || strings.Contains(name, "@") && !strings.Contains(substring, "@")
	})
	exactMatches := slices.DeleteFunc(slices.Clone(found), func(name string) bool {
		return name != substring && !strings.HasSuffix(name, "/"+substring)
	})
	if len(exactMatches) > 0 {
		found = exactMatches
	}
	switch {
	case len(found) == 1:
		return resource.ParseKubernetesName(found[0]), nil
	case len(found) > 1:
		return "", fmt.Errorf("%q could be %s; write the whole name", resourceArg, strings.Join(found, " or "))
	case slices.Contains(groupByValues, substring):
		return "", fmt.Errorf("%q is not a resource; write narwhal top cpu --by %s", resourceArg, substring)
	}
	return "", fmt.Errorf("no node offers %q and no pod asks for it; the cluster has %s",
		resourceArg, strings.Join(resourceNames, ", "))
}

func (r *consumerRanking) addNodes(ctx context.Context, scheduler *client.Client) error {
	nodes, err := scheduler.ListNodes(ctx)
	for _, n := range nodes {
		c := &resourceConsumer{
			Name:                 n.Name,
			Capacity:             n.Capacity[r.Resource],
			AllocatedAmount:      n.AllocatedResources[r.Resource],
			OtherSchedulerAmount: n.ForeignResources[r.Resource],
		}
		if c.Capacity > 0 || c.AllocatedAmount > 0 || c.OtherSchedulerAmount > 0 {
			r.Consumers = append(r.Consumers, c)
		}
	}
	return err
}

func (r *consumerRanking) addApplications(ctx context.Context, scheduler *client.Client, queue, namespace string) error {
	if queue != "" { // report an unknown queue as an error, not as an empty result
		if _, err := scheduler.ListQueues(ctx, queue); err != nil {
			return err
		}
	}
	apps, err := scheduler.ListApplications(ctx, queue)
	byName := map[string]*resourceConsumer{}
	for _, app := range apps {
		allocated, pending := app.AllocatedResources[r.Resource], app.PendingResources[r.Resource]
		isUnused := allocated == 0 && pending == 0
		isInOtherNamespace := namespace != "" && app.Namespace != namespace
		if isUnused || isInOtherNamespace {
			continue
		}
		if r.GroupBy == groupByApplication {
			r.Consumers = append(r.Consumers, &resourceConsumer{
				Name:            app.ID,
				AllocatedAmount: allocated,
				PendingAmount:   pending,
				Namespace:       app.Namespace,
				Queue:           app.Queue,
				User:            app.User,
			})
			continue
		}
		name := map[string]string{"user": app.User, "queue": app.Queue, "namespace": app.Namespace}[r.GroupBy]
		c := cmp.Or(byName[name], &resourceConsumer{Name: name})
		c.AllocatedAmount += allocated
		c.PendingAmount += pending
		c.ApplicationCount++
		byName[name] = c
	}
	r.Consumers = slices.AppendSeq(r.Consumers, maps.Values(byName))
	return err
}

func renderRanking(p *terminal.Page, r *consumerRanking) {
	formatValue := func(n int64) string { return formatAmount(r.Resource, n) }
	totals := formatValue(r.AllocatedAmount) + " allocated"
	if r.Capacity > 0 { // node capacity does not include devices that are allocated through claims
		totals = formatValue(r.AllocatedAmount) + " of " + formatValue(r.Capacity) + " allocated"
	}
	if r.OtherSchedulerAmount > 0 {
		totals += ", " + formatValue(r.OtherSchedulerAmount) + " used by other schedulers' pods"
	}
	if r.PendingAmount > 0 {
		totals += ", " + formatValue(r.PendingAmount) + " pending"
	}
	p.AddLine(boldStyle.Text(r.Resource.KubernetesName()+":"), plainStyle.Text(totals))
	if r.ConsumerCount == 0 {
		p.AddLine(plainStyle.Textf("No %s holds any, or waits for it.", r.GroupBy))
		return
	}
	var headings []string
	var rows [][]terminal.Text
	for _, c := range r.Consumers {
		row := []terminal.Text{plainStyle.Text(c.Name), plainStyle.Text(formatValue(c.AllocatedAmount))}
		switch r.GroupBy {
		case groupByNode:
			headings = []string{"OTHERS", "FREE", "OF NODE"}
			row = append(
				row, formatAmountOrDash(r.Resource, c.OtherSchedulerAmount),
				plainStyle.Text(formatValue(max(c.Capacity-c.AllocatedAmount-c.OtherSchedulerAmount, 0))),
				formatUsageBar(c.AllocatedAmount+c.OtherSchedulerAmount, c.Capacity),
			)
		case groupByApplication:
			headings = []string{"OF CLUSTER", "PENDING", "QUEUE", "USER", "NAMESPACE"}
			row = append(
				row, formatUsageBar(c.AllocatedAmount, r.Capacity), formatAmountOrDash(r.Resource, c.PendingAmount),
				plainStyle.Text(c.Queue), plainStyle.Text(c.User), plainStyle.Text(c.Namespace),
			)
		default:
			headings = []string{"OF CLUSTER", "PENDING", "APPLICATIONS"}
			row = append(
				row, formatUsageBar(c.AllocatedAmount, r.Capacity), formatAmountOrDash(r.Resource, c.PendingAmount),
				plainStyle.Textf("%d", c.ApplicationCount),
			)
		}
		rows = append(rows, row)
	}
	p.AddBlankLine()
	p.AddTable(0, append([]string{strings.ToUpper(r.GroupBy), "USED"}, headings...), rows)
	if omittedCount := r.ConsumerCount - len(rows); omittedCount > 0 {
		p.AddLine(faintStyle.Textf("and %d more; --limit 0 lists all", omittedCount))
	}
}
