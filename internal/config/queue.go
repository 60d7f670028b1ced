package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// queue is a policy.Queue with the source location and tree links that validation requires.
type queue struct {
	*policy.Queue
	location           *fieldLocation
	parent             *queue
	children           []*queue
	childrenByName     map[string]*queue
	depth              int
	isDeclaredParent   bool // has parent: true
	hasUpperCaseInPath bool // the name of this queue or of an ancestor has an upper-case letter
	quota
	template *quota
	limits   []queueLimit
}

// quota is a parsed resources section, before cpu is normalized to vcore.
type quota struct {
	maxResources, guaranteedResources quantityMap
}

// String returns the queue's path. A very long path is truncated at the start.
func (q *queue) String() string {
	path := q.Name
	if !policy.IsValidQueueName(path) {
		path = quoteTruncated(path)
	}
	for q = q.parent; q != nil; q = q.parent {
		if len(path) > 200 || !policy.IsValidQueueName(q.Name) {
			return "..." + path
		}
		path = q.Name + "." + path
	}
	return path
}

// buildQueue builds a queue and its subtree. inherited contains the properties inherited from
// parent.
func (b *policyBuilder) buildQueue(spec *QueueSpec, location *fieldLocation, parent *queue, inherited map[string]string) *queue {
	q := &queue{location: location, parent: parent, isDeclaredParent: spec.Parent, Queue: &policy.Queue{
		Name:       strings.ToLower(spec.Name),
		IsParent:   spec.Parent || len(spec.Queues) > 0,
		Properties: b.buildProperties(spec.Properties, location.child("properties"), inherited),
		SubmitACL:  b.buildACL(spec.SubmitACL, location.child("submitacl")),
		AdminACL:   b.buildACL(spec.AdminACL, location.child("adminacl")),
	}}
	q.hasUpperCaseInPath = q.Name != spec.Name
	if parent != nil {
		q.depth, q.hasUpperCaseInPath = parent.depth+1, q.hasUpperCaseInPath || parent.hasUpperCaseInPath
	}
	b.checkFairShareProperties(q)
	q.quota, q.Quota = b.buildQuota(spec.Resources, spec.MaxApplications, location.child("resources"))
	b.checkQueueName(q, spec.Name)
	b.checkMaxApplications(q)
	b.buildTemplate(q, spec.ChildTemplate, location.child("childtemplate"))
	b.buildLimits(q, spec.Limits, location.child("limits"))
	if len(spec.Queues) == 0 {
		return q
	}
	q.childrenByName = make(map[string]*queue, len(spec.Queues))
	inheritable := q.Properties.InheritableRawValues()
	for i, childLocation := range location.child("queues").children {
		if !b.addInheritedWithinLimit(len(inheritable)+q.depth, childLocation) {
			inheritable = nil
		}
		child := b.buildQueue(&spec.Queues[i], childLocation, q, inheritable)
		q.childrenByName[child.Name] = child
		q.children, q.Children = append(q.children, child), append(q.Children, child.Queue)
	}
	return q
}

func (b *policyBuilder) checkQueueName(q *queue, name string) {
	location := q.location.child("name")
	switch {
	case q.parent == nil:
	case name == "":
		b.addErrorf(location, "add name", "a queue needs a name")
	case strings.Contains(name, "."):
		b.addErrorf(location, "give only the last part of the path, and nest queues to make levels",
			"queue name %s contains a dot", quoteTruncated(name))
	case !policy.IsValidQueueName(name):
		b.addErrorf(location, "use "+policy.QueueNameSyntax, "%s is not a valid queue name", quoteTruncated(name))
	case q.parent.childrenByName[q.Name] != nil:
		b.addErrorf(location, "rename or remove one", "%s has two queues named %s, ignoring case", q.parent, quoteTruncated(q.Name))
	case q.parent.parent == nil && q.Name == policy.RootQueue && !q.parent.location.hasChild("name"):
		b.addWarningf(location, "move its siblings below it", "this queue has siblings, so it becomes root.root")
	case q.parent.parent == nil && q.String() == policy.RecoveryQueue:
		b.addWarningf(location, "rename it", "%s is only for pods found running; no new pod can use it", q)
	}
}

func (b *policyBuilder) checkMaxApplications(q *queue) {
	if q.parent == nil || q.parent.MaxApplications == 0 {
		return
	}
	location, parentMax := q.location.child("maxapplications"), q.parent.MaxApplications
	if q.MaxApplications == 0 {
		b.addErrorf(location, formatMaxApplicationsFix(parentMax), "%s needs maxapplications, because %s has it", q, q.parent)
	} else if q.MaxApplications > parentMax {
		b.addErrorf(location, formatMaxApplicationsFix(parentMax),
			"maxapplications %d of %s is above that of %s", q.MaxApplications, q, q.parent)
	}
}

func (b *policyBuilder) buildQuota(spec ResourcesSpec, maxApplications uint64, location *fieldLocation) (quota, policy.Quota) {
	parsedQuota := quota{
		b.parseQuantityMap(spec.Max, location.child("max")),
		b.parseQuantityMap(spec.Guaranteed, location.child("guaranteed")),
	}
	// The warning describes a difference from YuniKorn, so it does not apply to per-pool
	// resources, which YuniKorn does not support.
	isClusterWide := func(name resource.Name) bool { return name == name.BaseName() }
	if parsedQuota.maxResources.isAllZero() && slices.ContainsFunc(parsedQuota.maxResources.quantities.Names(), isClusterWide) {
		b.addWarningf(parsedQuota.maxResources.location, "remove max if no limit is meant",
			"a max of only zeros forbids these resources, though YuniKorn ignored it")
	}
	normalized := policy.Quota{MaxResources: normalizeCPUAlias(parsedQuota.maxResources.quantities), MaxApplications: maxApplications}
	if guaranteed := normalizeCPUAlias(parsedQuota.guaranteedResources.quantities); hasPositiveAmount(guaranteed) {
		normalized.GuaranteedResources = guaranteed
	}
	return parsedQuota, normalized
}

func (b *policyBuilder) buildTemplate(q *queue, spec TemplateSpec, location *fieldLocation) {
	if spec.MaxApplications == 0 && len(spec.Properties)+len(spec.Resources.Max)+len(spec.Resources.Guaranteed) == 0 {
		return
	}
	if !q.IsParent {
		b.addWarningf(location, "add parent: true, or remove the template", "%s is a leaf, so its childtemplate is ignored", q)
		return
	}
	parsedQuota, normalized := b.buildQuota(spec.Resources, spec.MaxApplications, location.child("resources"))
	q.template = &parsedQuota
	q.Template = &policy.QueueTemplate{Quota: normalized, Properties: b.buildProperties(spec.Properties, location.child("properties"), nil)}
	if q.MaxApplications > 0 && spec.MaxApplications > q.MaxApplications {
		b.addWarningf(location.child("maxapplications"), formatMaxApplicationsFix(q.MaxApplications),
			"the template's maxapplications %d is above that of %s", spec.MaxApplications, q)
	}
}

func formatMaxApplicationsFix(n uint64) string {
	return fmt.Sprintf("set maxapplications to at most %d", n)
}
