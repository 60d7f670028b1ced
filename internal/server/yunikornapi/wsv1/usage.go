package wsv1

import (
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

// UserUsage is the resource usage of one user.
type UserUsage struct {
	Name string `json:"userName"`
	// Groups maps an application to the group that it is charged to.
	Groups map[string]string `json:"groups,omitempty"`
	Queues *Usage            `json:"queues"`
}

// GroupUsage is the resource usage that is charged to one group.
type GroupUsage struct {
	Name         string   `json:"groupName"`
	Applications []string `json:"applications,omitempty"`
	Queues       *Usage   `json:"queues"`
}

// Usage is the allocation and the limits of a user or group in a queue's subtree.
type Usage struct {
	Path            string        `json:"queuePath"`
	UsedResources   resource.List `json:"resourceUsage,omitempty"`
	RunningApps     []string      `json:"runningApplications,omitempty"`
	MaxResources    resource.List `json:"maxResources,omitempty"`
	MaxApplications uint64        `json:"maxApplications,omitempty"`
	Children        []*Usage      `json:"children,omitempty"`
}

// NewUserUsage returns the usage of the user name. The index users must be a result of aggregate.IndexUsers.
func NewUserUsage(users *aggregate.SubjectIndex, name string) UserUsage {
	u := UserUsage{Name: name, Groups: map[string]string{}, Queues: newUsage(users.BuildUsageTree(name))}
	for _, app := range users.Apps(name) {
		if app.Group != "" {
			u.Groups[app.ID] = app.Group
		}
	}
	return u
}

// NewGroupUsage returns the usage of the group name. The index groups must be a result of aggregate.IndexGroups.
func NewGroupUsage(groups *aggregate.SubjectIndex, name string) GroupUsage {
	tree := newUsage(groups.BuildUsageTree(name))
	return GroupUsage{Name: name, Applications: tree.RunningApps, Queues: tree}
}

func newUsage(tree *aggregate.SubjectUsage) *Usage {
	if tree == nil {
		return nil
	}
	u := &Usage{
		Path: tree.QueuePath, UsedResources: tree.UsedResources, RunningApps: tree.RunningApps,
		MaxResources: tree.MaxResources, MaxApplications: tree.MaxApplications,
	}
	for _, child := range tree.Children {
		u.Children = append(u.Children, newUsage(child))
	}
	return u
}
