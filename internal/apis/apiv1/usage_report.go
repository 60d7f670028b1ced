package apiv1

import (
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// UsageReport is the resource usage and pod wait times over a range of days, grouped by queue,
// user or namespace.
type UsageReport struct {
	FirstDay string         `json:"from" doc:"The first day, in UTC, as 2026-01-31. The range is widened to all of a folded month that it overlaps."`
	LastDay  string         `json:"to" doc:"The last day."`
	GroupBy  string         `json:"by" doc:"What the items are: queue, user or namespace."`
	Items    []UsageItem    `json:"items" doc:"By name."`
	Days     []UsageDay     `json:"days" doc:"Those that have records, oldest first."`
	Problems []UsageProblem `json:"problems,omitempty" doc:"Records that are left out, because they cannot be read."`
}

// Hours maps resources to resource-hours: core-hours for vcore, and GiB-hours for resources
// measured in bytes.
type Hours map[resource.Name]float64

// UsageTotals are the values that can be summed over days, queues, users and namespaces.
type UsageTotals struct {
	UsedHours            Hours   `json:"used,omitempty" doc:"Resource-hours: of cores for vcore, of GiB for memory. RESOURCE@POOL is a part of RESOURCE."`
	OverGuaranteeHours   Hours   `json:"beyondGuarantee,omitempty" doc:"The part of used beyond the guarantee of the pods' leaf queue."`
	HoursLostToEvictions Hours   `json:"lostToEvictions,omitempty" doc:"What evicted pods had used since they started, on the day of the eviction."`
	StartedPodCount      int64   `json:"podsStarted,omitempty"`
	EvictedPodCount      int64   `json:"podsEvicted,omitempty"`
	WaitSeconds          float64 `json:"waitSeconds,omitempty" doc:"From creation to start, summed over the pods that started."`
}

// UsageItem is the usage of one queue, user or namespace.
type UsageItem struct {
	Name string `json:"name"`
	UsageTotals
}

// UsageDay is the sum of all items on one day.
type UsageDay struct {
	Day     string `json:"day"`
	LastDay string `json:"lastDay,omitempty" doc:"Set for a folded month, whose totals are those from day to lastDay."`
	UsageTotals
}

// UsageProblem describes a usage record that is corrupt or has a newer format.
type UsageProblem struct {
	Day       string `json:"day,omitempty" doc:"Empty for the past usage that decides the order."`
	ConfigMap string `json:"configMap"`
	Message   string `json:"message"`
}

// Add adds hours to the entry for name, and allocates the map if it is nil. It ignores hours that
// are not positive.
func (h *Hours) Add(name resource.Name, hours float64) {
	if hours > 0 {
		if *h == nil {
			*h = Hours{}
		}
		(*h)[name] += hours
	}
}

// Add adds other to t. It copies the values, so t shares no map with other.
func (t *UsageTotals) Add(other *UsageTotals) {
	for to, from := range map[*Hours]Hours{
		&t.UsedHours: other.UsedHours, &t.OverGuaranteeHours: other.OverGuaranteeHours, &t.HoursLostToEvictions: other.HoursLostToEvictions,
	} {
		for name, hours := range from {
			to.Add(name, hours)
		}
	}
	t.StartedPodCount += other.StartedPodCount
	t.EvictedPodCount += other.EvictedPodCount
	t.WaitSeconds += other.WaitSeconds
}
