package dryrun

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
)

// compareQueues returns the queues that differ between the views before and after a reload, sorted
// by path.
func compareQueues(before, after *model.View, reducedQueues []model.ReducedQueue) []apiv1.QueueChange {
	removed, oldSpecs, newSpecs := map[string]*model.QueueView{}, indexQueueSpecs(before.Policy), indexQueueSpecs(after.Policy)
	for q := range aggregate.WalkQueues(before.Root) {
		removed[q.Path] = q
	}
	var changes []apiv1.QueueChange
	for q := range aggregate.WalkQueues(after.Root) {
		old, change := removed[q.Path], apiv1.QueueChange{Path: q.Path, Change: apiv1.ChangeModified}
		delete(removed, q.Path)
		if i := slices.IndexFunc(reducedQueues, func(s model.ReducedQueue) bool { return s.Queue == q.Path }); i >= 0 {
			change.ExcessResources = reducedQueues[i].ExcessResources
		}
		switch {
		case old == nil:
			change.Change, change.Details = apiv1.ChangeAdded, describeQueueChanges(&model.QueueView{IsLeaf: q.IsLeaf}, q)
		case q.IsDraining && !old.IsDraining:
			change.Change, change.Details = apiv1.ChangeDraining, []string{"takes no new applications, and goes when its last one ends"}
		default:
			change.Details = describeQueueChanges(old, q)
			if previous, current := oldSpecs[q.Path], newSpecs[q.Path]; previous != nil && current != nil &&
				!reflect.DeepEqual([]policy.ACL{previous.SubmitACL, previous.AdminACL}, []policy.ACL{
					current.SubmitACL, current.AdminACL,
				}) {
				change.Details = append(change.Details, "its ACLs change")
			}
		}
		if change.Change != apiv1.ChangeModified || len(change.Details) > 0 {
			changes = append(changes, change)
		}
	}
	for path, q := range removed {
		if !q.IsDynamic && !q.IsDraining { // dynamic and draining queues would have been removed anyway
			changes = append(changes, apiv1.QueueChange{Path: path, Change: apiv1.ChangeRemoved})
		}
	}
	slices.SortFunc(changes, func(a, b apiv1.QueueChange) int { return cmp.Compare(a.Path, b.Path) })
	return changes
}

func indexQueueSpecs(partition *policy.Partition) map[string]*policy.Queue {
	byPath := map[string]*policy.Queue{}
	var walk func(path string, q *policy.Queue)
	walk = func(path string, q *policy.Queue) {
		byPath[path] = q
		for _, child := range q.Children {
			walk(path+"."+child.Name, child)
		}
	}
	walk(policy.RootQueue, partition.Root)
	return byPath
}

func describeQueueChanges(old, q *model.QueueView) (details []string) {
	compareField := func(fieldName, previous, current string) {
		if previous != current {
			details = append(details, fmt.Sprintf("%s from %s to %s", fieldName, cmp.Or(previous, "none"), cmp.Or(current, "none")))
		}
	}
	formatLimit := func(n uint64) string {
		if n == 0 {
			return ""
		}
		return strconv.FormatUint(n, 10)
	}
	compareField("guarantee", old.GuaranteedResources.String(), q.GuaranteedResources.String())
	compareField("maximum", old.MaxResources.String(), q.MaxResources.String())
	compareField("maxapplications", formatLimit(old.MaxApplications), formatLimit(q.MaxApplications))
	keys := slices.AppendSeq(slices.Collect(maps.Keys(old.Properties.RawValues)), maps.Keys(q.Properties.RawValues))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		compareField(key, old.Properties.RawValues[key], q.Properties.RawValues[key])
	}
	for _, other := range []struct {
		hasChanged bool
		text       string
	}{
		{old.IsLeaf && !q.IsLeaf, "becomes a parent"},
		{!old.IsLeaf && q.IsLeaf, "becomes a leaf"},
		{old.IsDraining && !q.IsDraining, "stops draining"},
		{old.IsDynamic && !q.IsDynamic, "is now in the queue file"},
		{!reflect.DeepEqual(old.Limits, q.Limits), "its limits on users and groups change"},
		{!reflect.DeepEqual(old.Template, q.Template), "its childtemplate changes, for new children only"},
	} {
		if other.hasChanged {
			details = append(details, other.text)
		}
	}
	return details
}

// comparePolicies returns notes on the partition-level settings that differ between old and next.
func comparePolicies(old, next *policy.Partition) (notes []string) {
	if !reflect.DeepEqual(old.Rules, next.Rules) {
		notes = append(notes, "The placement rules change. Applications that exist stay in their queues.")
	}
	if old.IsPreemptionEnabled != next.IsPreemptionEnabled || old.IsQuotaPreemptionEnabled != next.IsQuotaPreemptionEnabled {
		notes = append(notes, "The partition's preemption settings change.")
	}
	if old.NodeOrder != next.NodeOrder || !maps.Equal(old.NodeWeights, next.NodeWeights) {
		notes = append(notes, "The order in which nodes are tried changes.")
	}
	if old.GroupResolver != next.GroupResolver {
		notes = append(notes, "The changed usergroupresolver needs a restart, and is not tried.")
	}
	return notes
}
