package aggregate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// SubjectUsage is the usage and the limit of one user or group in the subtree of the queue at Path.
type SubjectUsage struct {
	QueuePath       string
	UsedResources   resource.List
	RunningApps     []string // application IDs
	MaxResources    resource.List
	MaxApplications uint64
	Children        []*SubjectUsage // sorted by Path
}

// SubjectIndex indexes the applications and limits of a view by subject: either by
// user or by group. It contains each subject that has pods or is named in a limit.
type SubjectIndex struct {
	apps           map[string][]*model.AppView
	limits         map[string]map[string]*policy.Limit // by subject, then by queue path
	wildcardLimits map[string]*policy.Limit            // by queue path, for subjects without a limit of their own
}

// IndexUsers indexes a view by user.
func IndexUsers(view *model.View) *SubjectIndex {
	idx := newSubjectIndex(view, func(app *model.AppView) string { return app.User.Name },
		func(l *policy.Limit) []string { return l.Users })
	idx.wildcardLimits = idx.limits[policy.Wildcard]
	delete(idx.limits, policy.Wildcard)
	return idx
}

// IndexGroups indexes a view by group. The wildcard group * is an ordinary subject.
func IndexGroups(view *model.View) *SubjectIndex {
	idx := newSubjectIndex(view, func(app *model.AppView) string { return app.Group },
		func(l *policy.Limit) []string { return l.Groups })
	// Omit groups whose limits a reload has removed; their applications are still charged to them.
	maps.DeleteFunc(idx.apps, func(name string, _ []*model.AppView) bool { return idx.limits[name] == nil })
	return idx
}

func newSubjectIndex(
	view *model.View, getSubject func(*model.AppView) string, listSubjects func(*policy.Limit) []string,
) *SubjectIndex {
	idx := &SubjectIndex{apps: map[string][]*model.AppView{}, limits: map[string]map[string]*policy.Limit{}}
	for _, app := range view.Apps {
		if name := getSubject(app); name != "" && len(app.Pods) > 0 {
			idx.apps[name] = append(idx.apps[name], app)
		}
	}
	for queue := range WalkQueues(view.Root) {
		for i := range queue.Limits {
			for _, name := range listSubjects(&queue.Limits[i]) {
				if idx.limits[name] == nil {
					idx.limits[name] = map[string]*policy.Limit{}
				}
				idx.limits[name][queue.Path] = &queue.Limits[i]
			}
		}
	}
	return idx
}

// Names lists the subjects in alphabetical order.
func (idx *SubjectIndex) Names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(idx.apps)), maps.Keys(idx.limits))
	slices.Sort(names)
	return slices.Compact(names)
}

// Has reports whether name is one of the subjects.
func (idx *SubjectIndex) Has(name string) bool {
	return idx.apps[name] != nil || idx.limits[name] != nil
}

// Apps returns the applications of the subject name that have pods. The caller must not modify the slice.
func (idx *SubjectIndex) Apps(name string) []*model.AppView { return idx.apps[name] }

// BuildUsageTree returns the usage of the subject name, starting at the root queue. The
// tree contains the queues in which the subject has applications or a limit, and their ancestors.
func (idx *SubjectIndex) BuildUsageTree(name string) *SubjectUsage {
	nodes := map[string]*SubjectUsage{}
	var addPath func(path string)
	addPath = func(path string) {
		if nodes[path] != nil {
			return
		}
		node := &SubjectUsage{QueuePath: path}
		nodes[path] = node
		if limit := cmp.Or(idx.limits[name][path], idx.wildcardLimits[path]); limit != nil {
			node.MaxResources, node.MaxApplications = limit.MaxResources, limit.MaxApplications
		}
		if parent := policy.ParentPath(path); parent != "" {
			addPath(parent)
			nodes[parent].Children = append(nodes[parent].Children, node)
		}
	}
	for path := range idx.limits[name] {
		addPath(path)
	}
	for _, app := range idx.apps[name] {
		addPath(app.Queue)
		for path := app.Queue; path != ""; path = policy.ParentPath(path) {
			node := nodes[path]
			node.UsedResources = AddResources(node.UsedResources, app.AllocatedResources)
			if app.CountsAsRunning {
				node.RunningApps = append(node.RunningApps, app.ID)
			}
		}
	}
	for _, node := range nodes {
		slices.SortFunc(node.Children, func(a, b *SubjectUsage) int { return strings.Compare(a.QueuePath, b.QueuePath) })
	}
	return nodes[policy.RootQueue]
}
