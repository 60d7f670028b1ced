package wsv1

import (
	"maps"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

const statusActive = "Active"

// Queue is the configuration and usage of a queue. Amounts include its descendants.
type Queue struct {
	Path                 string            `json:"queuename"`
	Status               string            `json:"status"`
	Partition            string            `json:"partition"`
	PendingResources     resource.List     `json:"pendingResource,omitempty"`
	MaxResources         resource.List     `json:"maxResource,omitempty"`
	GuaranteedResources  resource.List     `json:"guaranteedResource,omitempty"`
	AllocatedResources   resource.List     `json:"allocatedResource,omitempty"`
	PreemptingResources  resource.List     `json:"preemptingResource,omitempty"`
	Headroom             resource.List     `json:"headroom,omitempty"`
	IsLeaf               bool              `json:"isLeaf"`
	IsManaged            bool              `json:"isManaged"`
	Properties           map[string]string `json:"properties,omitempty"`
	Parent               string            `json:"parent,omitempty"`
	Template             *Template         `json:"template,omitempty"`
	Children             []Queue           `json:"children,omitempty"`
	ChildNames           []string          `json:"childNames,omitempty"`
	UsedPercentOfMax     Percentages       `json:"absUsedCapacity,omitempty"`
	MaxRunningApps       uint64            `json:"maxRunningApps,omitempty"`
	RunningAppCount      int               `json:"runningApps,omitempty"`
	Priority             int32             `json:"currentPriority"`
	AllocatingApps       []string          `json:"allocatingAcceptedApps,omitempty"`
	SortingPolicy        string            `json:"sortingPolicy"`
	SortsByPriority      bool              `json:"prioritySorting"`
	IsPreemptionEnabled  bool              `json:"preemptionEnabled"`
	IsPreemptionFence    bool              `json:"isPreemptionFence"`
	PreemptionDelay      string            `json:"preemptionDelay"`
	QuotaPreemptionDelay string            `json:"quotaPreemptionDelay"`
	IsPriorityFence      bool              `json:"isPriorityFence"`
	PriorityOffset       int32             `json:"priorityOffset,omitempty"`
}

// Template is the initial configuration of the leaf queues that placement rules create below a
// queue.
type Template struct {
	MaxApplications     uint64            `json:"maxApplications,omitempty"`
	MaxResources        resource.List     `json:"maxResource,omitempty"`
	GuaranteedResources resource.List     `json:"guaranteedResource,omitempty"`
	Properties          map[string]string `json:"properties,omitempty"`
}

// QueueChain lists the queues from root to one queue, inclusive.
type QueueChain []*model.QueueView

// FindQueue returns the chain from root to the queue at path, which must be lower-case, or nil if
// that queue does not exist.
func FindQueue(root *model.QueueView, path string) QueueChain {
	var chain QueueChain
	for level := []*model.QueueView{root}; ; {
		i := slices.IndexFunc(level, func(q *model.QueueView) bool { return policy.IsInSubtree(path, q.Path) })
		if i < 0 {
			return nil
		}
		chain = append(chain, level[i])
		if level[i].Path == path {
			return chain
		}
		level = level[i].Children
	}
}

// Queue returns the last queue of the chain.
func (c QueueChain) Queue() *model.QueueView { return c[len(c)-1] }

// NewQueueTree renders root with all its descendants.
func NewQueueTree(view *model.View) Queue {
	root := NewQueue(view, QueueChain{view.Root}, true)
	root.Partition = PartitionName
	return root
}

// NewQueue renders the last queue of chain, with its descendants if includeSubtree is set.
func NewQueue(view *model.View, chain QueueChain, includeSubtree bool) Queue {
	r := queueRenderer{includeSubtree: includeSubtree, evictedResourcesByQueue: aggregate.SumEvictedResourcesByQueue(view), allocatingApps: map[string][]string{}}
	for _, app := range view.Apps {
		if app.State != model.AppAccepted || !app.CountsAsRunning {
			continue
		}
		for path := app.Queue; path != ""; path = policy.ParentPath(path) {
			r.allocatingApps[path] = append(r.allocatingApps[path], app.ID)
		}
	}
	var headroom resource.List
	for _, ancestor := range chain[:len(chain)-1] {
		headroom = computeHeadroom(headroom, ancestor)
	}
	return r.renderQueue(chain.Queue(), headroom)
}

type queueRenderer struct {
	includeSubtree          bool
	evictedResourcesByQueue map[string]resource.List
	allocatingApps          map[string][]string
}

func (r queueRenderer) renderQueue(q *model.QueueView, parentHeadroom resource.List) Queue {
	properties := q.Properties
	out := Queue{
		Path: q.Path, Parent: policy.ParentPath(q.Path), Status: statusActive, IsLeaf: q.IsLeaf, IsManaged: !q.IsDynamic,
		MaxResources: q.MaxResources, GuaranteedResources: q.GuaranteedResources, AllocatedResources: q.AllocatedResources, PendingResources: q.PendingResources, PreemptingResources: r.evictedResourcesByQueue[q.Path],
		Headroom: computeHeadroom(parentHeadroom, q), UsedPercentOfMax: computePercentages(q.AllocatedResources, q.MaxResources),
		MaxRunningApps: q.MaxApplications, AllocatingApps: r.allocatingApps[q.Path],
		RunningAppCount: q.RunningAppCount - len(r.allocatingApps[q.Path]),
		Properties:      properties.RawValues, SortingPolicy: "fair",
		Priority: q.Priority, SortsByPriority: !properties.IgnoresPriority,
		IsPriorityFence: properties.HasPriorityFence, PriorityOffset: properties.PriorityOffset,
		IsPreemptionEnabled: !properties.IsPreemptionDisabled, IsPreemptionFence: properties.HasPreemptionFence,
		PreemptionDelay: properties.PreemptionDelay.String(), QuotaPreemptionDelay: properties.QuotaPreemptionDelay.String(),
	}
	if q.IsDraining {
		out.Status = "Draining"
	}
	if q.IsLeaf && !properties.SortsAppsByFairShare {
		out.SortingPolicy = "fifo"
	}
	if t := q.Template; t != nil {
		out.Template = &Template{MaxApplications: t.MaxApplications, MaxResources: t.MaxResources, GuaranteedResources: t.GuaranteedResources, Properties: t.Properties.RawValues}
	}
	for _, child := range q.Children {
		out.ChildNames = append(out.ChildNames, child.Path)
		if r.includeSubtree {
			out.Children = append(out.Children, r.renderQueue(child, out.Headroom))
		}
	}
	return out
}

// computeHeadroom returns, for each resource, the minimum of parentHeadroom and q.MaxResources -
// q.AllocatedResources.
func computeHeadroom(parentHeadroom resource.List, q *model.QueueView) resource.List {
	headroom := resource.List{}
	maps.Copy(headroom, parentHeadroom)
	for name, limit := range q.MaxResources {
		remaining := limit - q.AllocatedResources[name]
		if inherited, ok := headroom[name]; !ok || remaining < inherited {
			headroom[name] = remaining
		}
	}
	return headroom
}
