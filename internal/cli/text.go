package cli

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	plainStyle  = terminal.StylePlain
	boldStyle   = terminal.StyleBold
	faintStyle  = terminal.StyleFaint
	redStyle    = terminal.StyleRed
	greenStyle  = terminal.StyleGreen
	yellowStyle = terminal.StyleYellow
)

// formatAmount formats n units of the resource name. It prints more than one CPU as decimal cores,
// and rounds a byte quantity that is longer than 6 characters to one decimal place.
func formatAmount(name resource.Name, n int64) string {
	exact := name.FormatAmount(n)
	switch {
	case name.BaseName() == resource.CPU && n > 1000 && n%1000 != 0:
		return strings.TrimRight(fmt.Sprintf("%d.%03d", n/1000, n%1000), "0")
	case len(exact) <= len("1000Mi") || name.FormatAmount(1024) != "1Ki":
		return exact
	}
	value, unit := float64(n)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f%ci", value, "KMGTPE"[unit])
}

// formatAmounts formats list as name=amount pairs, omitting the pod count and per-pool amounts.
func formatAmounts(list resource.List) string {
	var parts []string
	for _, name := range sortCPUAndMemoryFirst(list.Names()) {
		if name != resource.Pods && name == name.BaseName() {
			parts = append(parts, name.KubernetesName()+"="+formatAmount(name, list[name]))
		}
	}
	return strings.Join(parts, ", ")
}

// sortCPUAndMemoryFirst returns names with CPU and memory first and the others in their original
// order.
func sortCPUAndMemoryFirst(names []resource.Name) (ordered []resource.Name) {
	var others []resource.Name
	for _, name := range names {
		switch name {
		case resource.CPU:
			ordered = append([]resource.Name{name}, ordered...)
		case resource.Memory:
			ordered = append(ordered, name)
		default:
			others = append(others, name)
		}
	}
	return append(ordered, others...)
}

// formatAge formats the time elapsed since the given time. It uses the local clock, as kubectl
// does, because the timestamp of an idle scheduler's view is stale.
func formatAge(since time.Time) string { return duration.HumanDuration(max(time.Since(since), 0)) }

func formatQueueAndRule(queue, rule string) string {
	if queue == "" || rule == "" {
		return queue
	}
	return queue + ", chosen by " + rule
}

func formatApplicationAndUser(application, user string) string {
	if application == "" || user == "" {
		return application
	}
	return application + ", of user " + user
}
