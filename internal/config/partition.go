package config

import (
	"cmp"
	"reflect"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/diagnostic"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const defaultPartition = "default"

// policyBuilder converts a Document into a policy.Partition and collects validation diagnostics.
type policyBuilder struct {
	diagnosticCollector
	usesCPUAlias        bool
	hasPools            bool
	inheritedValueCount int
	quantityCache       map[quantityEntry]int64
	regexps             regexpCompiler
	rootLocation        *fieldLocation // the location of the default partition's root queue
}

// addInheritedWithinLimit adds n to the count of inherited values, and adds an error when the
// count exceeds maxInheritedValues. It returns false if an earlier call has exceeded the limit.
func (b *policyBuilder) addInheritedWithinLimit(n int, location *fieldLocation) bool {
	if b.inheritedValueCount > maxInheritedValues {
		return false
	}
	b.inheritedValueCount += n
	if b.inheritedValueCount > maxInheritedValues {
		b.addErrorf(&fieldLocation{line: location.line}, "set fewer of them on queues with many descendants, or nest less deeply",
			"queues inherit more than %d properties, resource bounds and path levels in all", maxInheritedValues)
	}
	return true
}

// buildPartitions checks every partition and returns the default one.
func (b *policyBuilder) buildPartitions(specs []PartitionSpec, location *fieldLocation) *policy.Partition {
	var active *policy.Partition
	seen := map[string]bool{}
	for i := range specs {
		spec, location := &specs[i], location.children[i]
		name := cmp.Or(strings.ToLower(spec.Name), defaultPartition)
		if seen[name] {
			b.addErrorf(location.child("name"), "merge the two, or rename one",
				"two partitions are named %s, ignoring case", quoteTruncated(name))
		}
		seen[name] = true
		partition, root := b.buildPartition(spec, location)
		if name == defaultPartition {
			spec.Name, active, b.rootLocation = name, partition, root.location
			b.checkAccess(root)
		} else {
			b.addWarningf(location.child("name"), "move its queues to the partition named default",
				"partition %s gets no nodes and no pods", quoteTruncated(spec.Name))
		}
	}
	if active == nil {
		b.addErrorf(location, `add or rename one: "- name: default"`, "there is no partition named default, so nothing could be scheduled")
	}
	return active
}

func (b *policyBuilder) buildPartition(spec *PartitionSpec, location *fieldLocation) (*policy.Partition, *queue) {
	rootLocation := b.ensureRoot(spec, location)
	root := b.buildQueue(&spec.Queues[0], rootLocation, nil, nil)
	b.checkBounds(root)
	valueOrDefault := func(flag *bool, fallback bool) bool { return *cmp.Or(flag, &fallback) }
	p := &policy.Partition{
		Root:                     root.Queue,
		Rules:                    b.buildPlacementRules(spec.PlacementRules, location.child("placementrules"), root),
		IsPreemptionEnabled:      valueOrDefault(spec.Preemption.Enabled, true),
		IsQuotaPreemptionEnabled: valueOrDefault(spec.Preemption.QuotaPreemptionEnabled, false),
		GroupResolver:            b.buildResolver(spec.UserGroupResolver, location.child("usergroupresolver")),
	}
	p.NodeOrder, p.NodeWeights = b.buildNodeSortPolicy(spec.NodeSortPolicy, location.child("nodesortpolicy"))
	return p, root
}

// checkAccess warns about queues that would reject every new pod because no ACL allows any
// subject. It is skipped if the file has errors, because an error may have caused an ACL to be
// dropped.
func (b *policyBuilder) checkAccess(root *queue) {
	if b.countBySeverity[diagnostic.SeverityError] > 0 {
		return
	}
	var queuesWithoutACL []*queue
	hasAnyACL := false
	var visit func(q *queue)
	visit = func(q *queue) {
		if allowsAnySubject(q.SubmitACL) || allowsAnySubject(q.AdminACL) {
			hasAnyACL = true
			return
		}
		if len(q.children) == 0 {
			queuesWithoutACL = append(queuesWithoutACL, q)
		}
		for _, child := range q.children {
			visit(child)
		}
	}
	visit(root)
	if !hasAnyACL {
		b.addWarningf(root.location, `add submitacl: "*" to root to admit everybody, or name users and groups on the queues below`,
			"no submitacl or adminacl admits anybody, so every new pod is rejected")
		return
	}
	for _, q := range queuesWithoutACL {
		b.addWarningf(q.location, "add a submitacl to it or to a queue above",
			"%s admits nobody: no submitacl or adminacl, on it or above it, names anybody", q)
	}
}

func allowsAnySubject(acl policy.ACL) bool {
	return acl.AllowsAll || len(acl.Users)+len(acl.Groups) > 0
}

// ensureRoot inserts a root queue into spec if it is implicit, copies the partition's limits to
// root, and returns the location of root.
func (b *policyBuilder) ensureRoot(spec *PartitionSpec, location *fieldLocation) *fieldLocation {
	queuesLocation := location.child("queues")
	if spec.Queues == nil {
		b.addErrorf(queuesLocation, `add "queues:" with "- name: root" below it`, "a partition needs queues")
	}
	var rootLocation *fieldLocation
	if len(spec.Queues) == 1 && strings.EqualFold(spec.Queues[0].Name, policy.RootQueue) {
		rootLocation = queuesLocation.children[0]
	} else {
		spec.Queues = []QueueSpec{{Name: policy.RootQueue, Queues: spec.Queues}}
		rootLocation = &fieldLocation{
			parent:     location.parent,
			name:       location.name,
			isListItem: true,
			line:       queuesLocation.line,
			column:     queuesLocation.column,
			children:   []*fieldLocation{queuesLocation},
		}
	}
	root := &spec.Queues[0]
	root.Parent = true
	if root.Resources.Max != nil || root.Resources.Guaranteed != nil {
		b.addErrorf(rootLocation.child("resources"), "set them on a queue below root", "root takes no resources: its maximum is the cluster")
	}
	switch {
	case len(spec.Limits) == 0:
	case len(root.Limits) == 0:
		root.Limits = spec.Limits
		rootLocation.children = append([]*fieldLocation{location.child("limits")}, rootLocation.children...)
	case !reflect.DeepEqual(spec.Limits, root.Limits):
		b.addErrorf(location.child("limits"), "keep only one of the two lists",
			"the partition's limits become root's, and root has different ones")
	}
	return rootLocation
}

func (b *policyBuilder) buildResolver(spec ResolverSpec, location *fieldLocation) policy.GroupResolver {
	switch resolver := policy.GroupResolver(spec.Type); resolver {
	case policy.NoResolver, policy.OSResolver, policy.LDAPResolver:
		return resolver
	}
	b.addWarningf(location.child("type"), suggestChoice(spec.Type, string(policy.OSResolver), string(policy.LDAPResolver)),
		"unknown resolver %s, so none is used", quoteTruncated(spec.Type))
	return policy.NoResolver
}

func (b *policyBuilder) buildNodeSortPolicy(spec NodeSortSpec, location *fieldLocation) (policy.NodeOrder, map[resource.Name]float64) {
	order := cmp.Or(policy.NodeOrder(spec.Type), policy.NodeOrderLeastLoaded)
	if order != policy.NodeOrderLeastLoaded && order != policy.NodeOrderMostLoaded {
		b.addErrorf(location.child("type"), suggestChoice(spec.Type, string(policy.NodeOrderLeastLoaded), string(policy.NodeOrderMostLoaded)),
			"unknown node sort policy %s", quoteTruncated(spec.Type))
	}
	b.checkResourceNames(location.child("resourceweights"))
	weights := map[resource.Name]float64{}
	for name, weight := range spec.ResourceWeights {
		weights[resource.Name(name)] = weight
	}
	return order, normalizeCPUAlias(weights)
}
