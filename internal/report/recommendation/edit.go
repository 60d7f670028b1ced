package recommendation

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/apis/wellknown"
	"github.com/narwhal-scheduler/narwhal/internal/config"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// editor raises limits in a copy of the queue file. It also raises each enclosing limit that
// validation requires to be at least as high.
type editor struct {
	Request
	document config.Document
	// queueLevels lists the queues from root to the pod's queue. The first configuredLevelCount of them
	// are defined in the file.
	queueLevels          []queueLevel
	configuredLevelCount int
	edits                []apiv1.Edit
	// raisedLimits holds the index in edits and the new value of each changed limit.
	raisedLimits map[limitKey]raisedLimit
}

// limitKey identifies one limit value in the queue file. An empty name means maxapplications.
type limitKey struct {
	queue        string
	entryIndex   int // index in the queue's limits, or queueQuotaIndex
	resourceName resource.Name
}

// queueQuotaIndex is the entryIndex of a queue's own resources.max and maxapplications.
const queueQuotaIndex = -1

type raisedLimit struct {
	editIndex int
	newValue  int64
}

type queueLevel struct {
	*model.QueueView
	spec *config.QueueSpec
}

func newEditor(file *config.Queues, req Request) (*editor, error) {
	e := &editor{Request: req, raisedLimits: map[limitKey]raisedLimit{}}
	text, err := yaml.Marshal(file.Document)
	if err == nil {
		err = yaml.Unmarshal(text, &e.document)
	}
	if err != nil {
		return nil, err
	}
	e.document.Checksum = ""
	var specs []config.QueueSpec
	for i := range e.document.Partitions {
		if p := &e.document.Partitions[i]; strings.EqualFold(p.Name, "default") || p.Name == "" {
			specs = p.Queues
			if len(p.Limits) > 0 {
				specs[0].Limits, p.Limits = p.Limits, nil // partition limits are equivalent to limits on the root queue
			}
		}
	}
	views, path := []*model.QueueView{req.View.Root}, ""
	for name := range strings.SplitSeq(req.App.Queue, ".") {
		path = strings.TrimPrefix(path+"."+name, ".")
		l := queueLevel{QueueView: views[slices.IndexFunc(views, func(q *model.QueueView) bool { return q.Path == path })]}
		if i := slices.IndexFunc(specs, func(q config.QueueSpec) bool { return strings.EqualFold(q.Name, name) }); i >= 0 {
			l.spec = &specs[i]
			e.configuredLevelCount++
		} else {
			l.spec = buildQueueSpec(name, l.QueueView)
		}
		e.queueLevels, views, specs = append(e.queueLevels, l), l.Children, l.spec.Queues
	}
	if e.configuredLevelCount == 0 {
		return nil, ErrNoEdit
	}
	return e, nil
}

// buildQueueSpec returns a QueueSpec with the current settings of q, a queue that the file does
// not define.
func buildQueueSpec(name string, q *model.QueueView) *config.QueueSpec {
	formatResources := func(list resource.List) map[string]string {
		texts := map[string]string{}
		for name, amount := range list {
			texts[string(name)] = name.FormatAmount(amount)
		}
		return texts
	}
	spec := &config.QueueSpec{
		Name: name, MaxApplications: q.MaxApplications, Properties: q.Properties.OwnRawValues(),
		Resources: config.ResourcesSpec{Max: formatResources(q.MaxResources), Guaranteed: formatResources(q.GuaranteedResources)},
	}
	for _, l := range q.Limits {
		spec.Limits = append(spec.Limits, config.LimitSpec{
			Users:           l.Users,
			Groups:          l.Groups,
			MaxResources:    formatResources(l.MaxResources),
			MaxApplications: l.MaxApplications,
		})
	}
	return spec
}

func (e *editor) raiseExceededLimit(exceeded *model.Reason, newValue int64) {
	depth, limit := strings.Count(exceeded.Limit.Queue, "."), exceeded.Limit
	if limit.Subject == "" {
		e.raiseQueueMax(depth, limit.Resource, newValue)
		return
	}
	target := limitSubject{limit.Subject, exceeded.Cause == model.CauseGroupLimit}
	entry := e.queueLevels[depth].findLimitIndex(target)
	if entry < 0 {
		target.name = policy.Wildcard
		entry = e.queueLevels[depth].findLimitIndex(target)
	}
	if entry >= 0 {
		e.raiseLimit(depth, entry, target, limit.Resource, newValue)
	}
}

// limitSubject is the user or group that a limit applies to.
type limitSubject struct {
	name    string
	isGroup bool
}

func (l queueLevel) findLimitIndex(target limitSubject) int {
	return slices.IndexFunc(l.Limits, func(limit policy.Limit) bool {
		return target.isGroup && slices.Contains(limit.Groups, target.name) ||
			!target.isGroup && slices.Contains(limit.Users, target.name)
	})
}

// raiseQueueMax raises the maximum of the resource name to newValue in the queue at depth and in its
// ancestors. An empty name means maxapplications.
func (e *editor) raiseQueueMax(depth int, name resource.Name, newValue int64) {
	for _, l := range slices.Backward(e.queueLevels[:depth+1]) {
		values := limitValues{l.spec.Resources.Max, l.MaxResources, &l.spec.MaxApplications}
		e.raiseValue(limitKey{l.Path, queueQuotaIndex, name}, apiv1.Edit{Key: "resources.max"}, values, newValue)
	}
}

// raiseLimit raises the resource name to newValue in the limits entry at index entry of the queue
// at depth. It also raises that queue's own maximum, and the ancestors' entries that apply to any
// of the entry's users and groups.
func (e *editor) raiseLimit(depth, entry int, target limitSubject, name resource.Name, newValue int64) {
	l := e.queueLevels[depth]
	if entry >= len(l.spec.Limits) {
		return // the file changed after the view was taken
	}
	spec, edit := &l.spec.Limits[entry], apiv1.Edit{User: target.name, Key: "maxresources"}
	if target.isGroup {
		edit.User, edit.Group = "", target.name
	}
	_, limitsResource := l.Limits[entry].MaxResources[name]
	values := limitValues{spec.MaxResources, l.Limits[entry].MaxResources, &spec.MaxApplications}
	if !e.raiseValue(limitKey{l.Path, entry, name}, edit, values, newValue) {
		if !limitsResource && name != "" {
			e.raiseAncestorLimits(depth, target, name, newValue)
		}
		return
	}
	if _, hasMax := l.MaxResources[name]; hasMax || name == "" {
		e.raiseQueueMax(depth, name, newValue)
	}
	for _, user := range spec.Users {
		e.raiseAncestorLimits(depth, limitSubject{name: user}, name, newValue)
	}
	for _, group := range spec.Groups {
		e.raiseAncestorLimits(depth, limitSubject{group, true}, name, newValue)
	}
}

// raiseAncestorLimits raises the entry for target in the nearest ancestor that has one, or else
// the nearest wildcard entry.
func (e *editor) raiseAncestorLimits(depth int, target limitSubject, name resource.Name, newValue int64) {
	for _, s := range []limitSubject{target, {policy.Wildcard, target.isGroup}} {
		for ancestor, l := range slices.Backward(e.queueLevels[:depth]) {
			if entry := l.findLimitIndex(s); entry >= 0 {
				e.raiseLimit(ancestor, entry, s, name, newValue)
				return
			}
		}
	}
}

// limitValues holds the values of a queue's quota, or of one entry of its limits.
type limitValues struct {
	rawResources    map[string]string
	parsedResources resource.List
	maxApplications *uint64
}

// raiseValue sets the limit valueKey to newValue if it is configured and lower, records the edit,
// and reports whether it changed the value.
func (e *editor) raiseValue(valueKey limitKey, edit apiv1.Edit, v limitValues, newValue int64) bool {
	previous, alreadyRaised := e.raisedLimits[valueKey]
	if alreadyRaised && previous.newValue >= newValue {
		return false
	}
	edit.Queue = valueKey.queue
	if valueKey.resourceName == "" {
		if *v.maxApplications == 0 || *v.maxApplications >= uint64(newValue) {
			return false
		}
		edit.Key, edit.OldValue, edit.NewValue = "maxapplications", strconv.FormatUint(*v.maxApplications, 10), strconv.FormatInt(newValue, 10)
		*v.maxApplications = uint64(newValue)
	} else {
		key := string(valueKey.resourceName)
		if v.rawResources[key] == "" {
			key = valueKey.resourceName.KubernetesName() // the file may use "cpu" instead of "vcore"
		}
		if v.rawResources[key] == "" || v.parsedResources[valueKey.resourceName] >= newValue {
			return false
		}
		edit.Key, edit.OldValue, edit.NewValue = edit.Key+"."+key, v.rawResources[key], valueKey.resourceName.FormatAmount(newValue)
		v.rawResources[key] = edit.NewValue
	}
	if !alreadyRaised {
		previous.editIndex, e.edits = len(e.edits), append(e.edits, edit)
	}
	e.edits[previous.editIndex].NewValue, e.raisedLimits[valueKey] = edit.NewValue, raisedLimit{previous.editIndex, newValue}
	return true
}

// buildResult returns the edits and the validated policy that results from applying them.
func (e *editor) buildResult() ([]apiv1.Edit, *policy.Partition, error) {
	edits := slices.DeleteFunc(slices.Clone(e.edits), func(edit apiv1.Edit) bool {
		return strings.Count(edit.Queue, ".") >= e.configuredLevelCount
	})
	if len(e.edits) == 0 {
		return nil, nil, ErrNoEdit
	}
	if len(edits) < len(e.edits) {
		added, err := e.addQueueToFile()
		if err != nil {
			return nil, nil, err
		}
		edits = slices.Insert(edits, 0, added)
	}
	text, err := yaml.Marshal(e.document)
	if err != nil {
		return nil, nil, err
	}
	queues, diagnostics := config.ParseQueues(text)
	if queues == nil {
		return nil, nil, fmt.Errorf("%w: %s", ErrNoEdit, diagnostics.Errors()[0].Message)
	}
	return edits, queues.Partition, nil
}

// addQueueToFile adds the pod's queue and its dynamically created ancestors to the file. Editing
// the template would have no effect, because a queue keeps the quota with which it was created.
func (e *editor) addQueueToFile() (apiv1.Edit, error) {
	for i := len(e.queueLevels) - 1; i >= e.configuredLevelCount; i-- {
		parent, child := e.queueLevels[i-1].spec, e.queueLevels[i].spec
		// Validation requires a configured queue's limits to be within its ancestors' limits. A
		// template's limits may exceed them, so clamp the values.
		for _, ancestor := range e.queueLevels[:i] {
			maxApplications := ancestor.spec.MaxApplications
			if maxApplications > 0 && (child.MaxApplications == 0 || child.MaxApplications > maxApplications) {
				child.MaxApplications = maxApplications
			}
			for name, amount := range e.queueLevels[i].MaxResources {
				ancestorMax, hasMax := ancestor.MaxResources[name]
				ancestorMax = max(ancestorMax, e.raisedLimits[limitKey{ancestor.Path, queueQuotaIndex, name}].newValue)
				childKey := limitKey{e.queueLevels[i].Path, queueQuotaIndex, name}
				childMax := cmp.Or(e.raisedLimits[childKey].newValue, amount)
				if hasMax && ancestor.Path != policy.RootQueue && childMax > ancestorMax {
					child.Resources.Max[string(name)] = name.FormatAmount(ancestorMax)
					e.raisedLimits[childKey] = raisedLimit{newValue: ancestorMax}
				}
			}
		}
		parent.Queues = append(parent.Queues, *child)
	}
	var entry yaml.Node
	if err := entry.Encode(e.queueLevels[e.configuredLevelCount].spec); err != nil {
		return apiv1.Edit{}, err
	}
	entry.Style = yaml.FlowStyle
	text, err := yaml.Marshal(&entry)
	return apiv1.Edit{
		Queue:    e.queueLevels[e.configuredLevelCount-1].Path,
		Key:      "queues",
		NewValue: strings.TrimSpace(string(text)),
		Note:     e.describeQuotaSource(),
	}, err
}

// describeQuotaSource returns a sentence that names the source of the quota of the pod's queue,
// which the file does not define.
func (e *editor) describeQuotaSource() string {
	leaf, quota := e.queueLevels[len(e.queueLevels)-1], e.Pod.Submission.NamespaceQuota
	switch {
	case leaf.IsDraining:
		return fmt.Sprintf("Queue %s was removed from the file, and keeps its last quota.", leaf.Path)
	case quota.MaxResources != nil || quota.MaxApplications > 0:
		annotation := wellknown.NamespaceQuotaAnnotation
		if quota.MaxResources == nil {
			annotation = wellknown.NamespaceMaxAppsAnnotation
		}
		return fmt.Sprintf(
			"Queue %s has its quota from annotation %s of namespace %s, within any childtemplate; a change to that counts only once the namespace submits another application.",
			leaf.Path, annotation, e.Pod.Namespace,
		)
	}
	owner := policy.ParentPath(leaf.Path)
	for _, l := range e.queueLevels[:e.configuredLevelCount] {
		if t := l.spec.ChildTemplate; t.MaxApplications > 0 || len(t.Resources.Max) > 0 {
			owner = l.Path
		}
	}
	return fmt.Sprintf(
		"Queue %s has its quota from the childtemplate of queue %s; a change to that counts only for queues created later.",
		leaf.Path, owner,
	)
}
