package narwhalapi

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
	"github.com/narwhal-scheduler/narwhal/internal/report/aggregate"
	"github.com/narwhal-scheduler/narwhal/internal/server/httpserver"
	"github.com/narwhal-scheduler/narwhal/internal/version"
)

func (s *server) handleOverview(_ *http.Request, view *model.View) (apiv1.Overview, error) {
	o := apiv1.Overview{
		Time: view.Time, Cluster: s.Config().Settings.Service.ClusterID, Version: version.String(),
		Capacity: view.Root.MaxResources, AllocatedResources: view.Root.AllocatedResources, PendingResources: view.Root.PendingResources,
		NodeCount: len(view.Nodes), UnusableResources: sumUnusableResources(view), AppCountsByState: map[model.AppState]int{},
	}
	for _, node := range view.Nodes {
		o.ForeignResources = aggregate.AddResources(o.ForeignResources, node.OtherSchedulerUsage)
		if node.IsCordoned {
			o.CordonedNodeCount++
		}
		if node.UnhealthyReason != "" {
			o.UnhealthyNodeCount++
		}
	}
	for range aggregate.WalkQueues(view.Root) {
		o.QueueCount++
	}
	var pods podCounter
	for _, app := range slices.Concat(view.Apps, view.TerminatedApps) {
		o.AppCountsByState[app.State]++
		if app.State == model.AppCompleted && s.Terminations.CountOutcomes(app).IsUnsuccessful {
			o.UnsuccessfulAppCount++
		}
		pods.addPods(app.Pods)
	}
	pods.addPods(s.withGatedPods(view).UnadmittedPods)
	o.Pods, o.PendingByCause = pods.PodCounts, pods.listCauses()
	return o, nil
}

// sumUnusableResources returns the sum of the free resources on cordoned and unhealthy nodes.
func sumUnusableResources(view *model.View) (total resource.List) {
	for _, node := range view.Nodes {
		if node.IsCordoned || node.UnhealthyReason != "" {
			total = aggregate.AddResources(total, aggregate.ComputeFreeResources(node))
		}
	}
	return total
}

func handleQueues(r *http.Request, view *model.View) (apiv1.Page[apiv1.Queue], error) {
	rootPath := parseQueueParam(r)
	var listed []*model.QueueView
	effectiveMax, pods := map[string]resource.List{}, map[string]*podCounter{}
	ancestorLimits, tightest := map[string]resourceBounds{}, map[string]resourceBounds{}
	for q := range aggregate.WalkQueues(view.Root) {
		if q != view.Root {
			ancestorLimits[q.Path], tightest[q.Path] = tightest[policy.ParentPath(q.Path)].applyQueueMax(q)
			ancestorLimits[q.Path].addClusterCapacity(view.Root, q, tightest[q.Path])
		}
		effectiveMax[q.Path], pods[q.Path] = computeEffectiveMax(effectiveMax[policy.ParentPath(q.Path)], q.MaxResources), &podCounter{}
		if isInSubtree(q.Path, rootPath) {
			listed = append(listed, q)
		}
	}
	if len(listed) == 0 {
		return apiv1.Page[apiv1.Queue]{}, requireQueue(view, rootPath)
	}
	for _, app := range view.Apps {
		for path := app.Queue; path != ""; path = policy.ParentPath(path) {
			pods[path].addPods(app.Pods)
		}
	}
	depthFirst := func(q *model.QueueView) sortKey { return sortKey{name: strings.ReplaceAll(q.Path, ".", "\x00")} }
	return paginateItems(r, listed, depthFirst, func(q *model.QueueView) apiv1.Queue {
		var stranded, unusable resource.List
		if q == view.Root {
			stranded, unusable = view.StrandedAccelerators, sumUnusableResources(view)
		}
		return apiv1.Queue{
			Path: q.Path, Parent: policy.ParentPath(q.Path), IsLeaf: q.IsLeaf, IsDynamic: q.IsDynamic, IsDraining: q.IsDraining,
			GuaranteedResources: q.GuaranteedResources, MaxResources: q.MaxResources, EffectiveMax: effectiveMax[q.Path],
			AllocatedResources: q.AllocatedResources, PendingResources: q.PendingResources, ReleasingResources: q.ReleasingResources,
			RunningAppCount: q.RunningAppCount, MaxApplications: q.MaxApplications,
			StrandedAccelerators: stranded, UnusableResources: unusable, AncestorLimits: ancestorLimits[q.Path],
			Pods: pods[q.Path].PodCounts, PendingByCause: pods[q.Path].listCauses(), Properties: q.Properties.RawValues,
		}
	})
}

// resourceBounds maps each resource to the maximum, among the queues on a path, that has the least
// headroom (Max - Allocated).
type resourceBounds map[resource.Name]apiv1.Bound

// applyQueueMax combines b, the bounds of the ancestors of q, with q.Max. tighter has the entries
// of b with less headroom than q has, and childBounds is the bounds that apply to the children of
// q.
func (b resourceBounds) applyQueueMax(q *model.QueueView) (tighter, childBounds resourceBounds) {
	tighter, childBounds = resourceBounds{}, resourceBounds{}
	maps.Copy(tighter, b)
	for name, maxAmount := range q.MaxResources {
		if old, ok := b[name]; !ok || maxAmount-q.AllocatedResources[name] <= old.MaxAmount-old.AllocatedAmount {
			childBounds[name] = apiv1.Bound{Queue: q.Path, AllocatedAmount: q.AllocatedResources[name], MaxAmount: maxAmount}
			delete(tighter, name)
		}
	}
	maps.Copy(childBounds, tighter)
	return tighter, childBounds
}

// addClusterCapacity adds root's maximum to b for each resource of which root has less headroom
// than tightest. It does so only if that is relevant to q: the capacity is below q.Max, or it is
// exhausted and q has a maximum, an allocation or a pending request for the resource.
func (b resourceBounds) addClusterCapacity(root, q *model.QueueView, tightest resourceBounds) {
	for name, capacity := range root.MaxResources {
		remaining := capacity - root.AllocatedResources[name]
		if other, ok := tightest[name]; ok && other.MaxAmount-other.AllocatedAmount <= max(remaining, 0) {
			continue
		}
		usesResource := q.MaxResources[name] > 0 || q.AllocatedResources[name] > 0 || q.PendingResources[name] > 0
		if capacity < q.MaxResources[name] || remaining <= 0 && usesResource {
			b[name] = apiv1.Bound{Queue: root.Path, AllocatedAmount: root.AllocatedResources[name], MaxAmount: capacity}
		}
	}
}

// isInSubtree reports whether path is rootPath or one of its descendants. An empty rootPath
// matches every path.
func isInSubtree(path, rootPath string) bool {
	return rootPath == "" || policy.IsInSubtree(path, rootPath)
}

func computeEffectiveMax(parentMax, queueMax resource.List) resource.List {
	limits := resource.List{}
	maps.Copy(limits, queueMax)
	for name, limit := range parentMax {
		if ownLimit, ok := queueMax[name]; !ok || limit < ownLimit {
			limits[name] = limit
		}
	}
	return limits
}

func handleNodes(r *http.Request, view *model.View) (apiv1.Page[apiv1.Node], error) {
	matches := newSearchMatcher(r)
	listed := filterItems(view.Nodes, func(n *model.NodeView) bool { return matches(n.Name) })
	return paginateItems(r, listed, func(n *model.NodeView) sortKey { return sortKey{name: n.Name} }, newNode)
}

func newNode(n *model.NodeView) apiv1.Node {
	return apiv1.Node{
		Name: n.Name, IsCordoned: n.IsCordoned, UnhealthyReason: n.UnhealthyReason,
		Capacity: n.Capacity, AllocatedResources: n.AllocatedResources, ForeignResources: n.OtherSchedulerUsage, ReservationOwners: n.ReservationOwners,
	}
}

func handleNode(r *http.Request, view *model.View) (apiv1.NodeDetail, error) {
	name := r.PathValue("name")
	i := slices.IndexFunc(view.Nodes, func(n *model.NodeView) bool { return n.Name == name })
	if i < 0 {
		return apiv1.NodeDetail{}, httpserver.NewStatusError(http.StatusNotFound, "There is no node %.253q", name)
	}
	pods, err := paginatePods(r, view.Nodes[i].Pods)
	return apiv1.NodeDetail{Node: newNode(view.Nodes[i]), Labels: view.Nodes[i].Labels, Taints: view.Nodes[i].Taints, Pods: pods}, err
}

func handleUsers(r *http.Request, view *model.View) (apiv1.Page[apiv1.Account], error) {
	return paginateAccounts(r, aggregate.IndexUsers(view), countPendingByLimit(view, model.CauseUserLimit))
}

func handleGroups(r *http.Request, view *model.View) (apiv1.Page[apiv1.Account], error) {
	return paginateAccounts(r, aggregate.IndexGroups(view), countPendingByLimit(view, model.CauseGroupLimit))
}

// limitKey identifies the limit of one user or group in one queue.
type limitKey struct{ subject, queue string }

func countPendingByLimit(view *model.View, cause model.PendingCause) map[limitKey]int {
	pods := map[limitKey]int{}
	for _, app := range view.Apps {
		for _, pod := range app.Pods {
			if pod.AssignedNode == "" && getPendingCause(pod) == cause {
				pods[limitKey{pod.Reason.Limit.Subject, pod.Reason.Limit.Queue}]++
			}
		}
	}
	return pods
}

func paginateAccounts(
	r *http.Request, subjects *aggregate.SubjectIndex, pendingCounts map[limitKey]int,
) (apiv1.Page[apiv1.Account], error) {
	matches := newSearchMatcher(r)
	listed := filterItems(subjects.Names(), func(name string) bool { return matches(name) })
	return paginateItems(r, listed, func(name string) sortKey { return sortKey{name: name} }, func(name string) apiv1.Account {
		usages := flattenUsageTree(nil, subjects.BuildUsageTree(name))
		for i := range usages {
			usages[i].PendingPodCount = pendingCounts[limitKey{name, usages[i].Queue}]
		}
		return apiv1.Account{Name: name, Queues: usages}
	})
}

func flattenUsageTree(list []apiv1.Usage, u *aggregate.SubjectUsage) []apiv1.Usage {
	list = append(list, apiv1.Usage{
		Queue: u.QueuePath, AllocatedResources: u.UsedResources, MaxResources: u.MaxResources,
		RunningAppCount: len(u.RunningApps), MaxApplications: u.MaxApplications,
	})
	for _, child := range u.Children {
		list = flattenUsageTree(list, child)
	}
	return list
}

func (s *server) handleConfig(*http.Request) (apiv1.Config, error) {
	c := s.Config()
	return apiv1.Config{QueueFile: c.QueueText(), Checksum: c.Queues.Checksum, Settings: c.NonQueueEntries, Diagnostics: c.Diagnostics}, nil
}
