package engine

import (
	"maps"
	"slices"
	"strings"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// referenceModel recomputes, from the fake cluster's pods and policy, the state that the engine
// maintains incrementally. Property tests compare the two.
type referenceModel struct {
	*fakeCluster
	nodeByPod  map[model.UID]string
	appByPod   map[model.UID]*model.AppView
	activeApps []*model.AppView
	queueSpecs map[string]*policy.Queue
}

func (fc *fakeCluster) newReferenceModel() *referenceModel {
	ref := &referenceModel{
		fakeCluster: fc, nodeByPod: map[model.UID]string{}, appByPod: map[model.UID]*model.AppView{},
		queueSpecs: map[string]*policy.Queue{},
	}
	for uid, p := range fc.pods {
		if p.Node != "" {
			ref.nodeByPod[uid] = p.Node
		}
	}
	for _, bind := range fc.inFlightBinds {
		ref.nodeByPod[bind.Pod.UID] = bind.Node
	}
	ref.activeApps = fc.engine.View().Apps
	for _, a := range ref.activeApps {
		for _, p := range a.Pods {
			ref.appByPod[p.UID] = a
		}
	}
	var indexQueue func(path string, q *policy.Queue)
	indexQueue = func(path string, q *policy.Queue) {
		ref.queueSpecs[path] = q
		for _, child := range q.Children {
			indexQueue(path+"."+child.Name, child)
		}
	}
	indexQueue("root", fc.policy.Root)
	return ref
}

func (ref *referenceModel) findApp(p *model.Pod) *model.AppView { return ref.appByPod[p.UID] }

func (ref *referenceModel) findPodView(p *model.Pod) *model.PodView {
	pods := ref.findApp(p).Pods
	return pods[slices.IndexFunc(pods, func(view *model.PodView) bool { return view.UID == p.UID })]
}

// computePodPriority returns the priority of p, capped by its queue's MaxPriority. The queue must
// be in the policy.
func (ref *referenceModel) computePodPriority(p *model.Pod) int32 {
	if limit := ref.queueSpecs[ref.findApp(p).Queue].Properties.MaxPriority; limit != nil {
		return min(p.Priority, *limit)
	}
	return p.Priority
}

// isGangConstrained reports whether the gang of p has not started yet or requires a topology
// domain.
func (ref *referenceModel) isGangConstrained(p *model.Pod) bool {
	g := ref.findApp(p).Gang
	return g != nil && (g.Phase == model.GangWaiting || g.Phase == model.GangPreempting || g.IsTopologyRequired)
}

func (ref *referenceModel) isInQueue(p *model.Pod, path string) bool {
	return !p.UsesOtherScheduler && ref.findApp(p) != nil && strings.HasPrefix(ref.findApp(p).Queue+".", path+".")
}

// sumUsage sums the requests of the assigned pods for which matches returns true.
func (ref *referenceModel) sumUsage(matches func(*model.Pod) bool) resource.List {
	sum := resource.List{}
	for uid := range ref.nodeByPod {
		if p := ref.pods[uid]; matches(p) {
			for name, amount := range ref.computeRequestOnNode(p, ref.nodeByPod[uid]) {
				sum[name] += amount
			}
		}
	}
	return sum
}

// findFilterFailure returns the reason why p does not fit on node, or "" if it fits. It does not
// check quotas or application limits.
func (ref *referenceModel) findFilterFailure(p *model.Pod, node string) string {
	n := ref.nodes[node]
	if n == nil || n.IsCordoned && !p.ToleratesCordon || p.RequiredNode != "" && p.RequiredNode != node {
		return "the node is missing, cordoned or not the required node"
	}
	used := ref.sumUsage(func(other *model.Pod) bool { return ref.nodeByPod[other.UID] == node })
	for name, requested := range p.Request {
		if used[name]+requested > n.Capacity[name] {
			return "the node lacks " + string(name)
		}
	}
	// A nominated pod satisfies pod affinity as if it were bound.
	nodeByPod := maps.Clone(ref.nodeByPod)
	for uid, nominated := range ref.engine.cache.Pods {
		if near := p.Labels["near"]; near != "" && nominated.State == cache.PodStateNominated && nominated.Labels["role"] == near && uid != p.UID {
			nodeByPod[uid] = nominated.AssignedNode.Name
		}
	}
	if failure := ref.checkConstraints(p, node, nodeByPod); failure != nil {
		return failure.Reason
	}
	return ""
}

func (ref *referenceModel) findExceededLimit(p *model.Pod) string {
	return ref.findExceededLimitOnNode(p, "")
}

// findExceededLimitOnNode describes a resource limit that p would exceed on node, including the
// limits for the node's pool. It returns "" if there is none.
func (ref *referenceModel) findExceededLimitOnNode(p *model.Pod, node string) string {
	a, request := ref.findApp(p), ref.computeRequestOnNode(p, node)
	exceedsLimit := func(limit resource.List, matches func(*model.Pod) bool) bool {
		used := ref.sumUsage(matches)
		return slices.ContainsFunc(limit.Names(), func(name resource.Name) bool {
			return request[name] > 0 && used[name]+request[name] > limit[name]
		})
	}
	for path, q := range ref.queueSpecs {
		if !ref.isInQueue(p, path) {
			continue
		}
		if exceedsLimit(q.MaxResources, func(other *model.Pod) bool { return ref.isInQueue(other, path) }) {
			return "the maximum of " + path
		}
		for _, limit := range q.Limits {
			matchesUser := slices.Contains(limit.Users, a.User.Name) || slices.Contains(limit.Users, "*")
			matchesGroup := slices.Contains(limit.Groups, a.Group)
			isSameSubject := func(other *model.Pod) bool {
				if !ref.isInQueue(other, path) {
					return false
				}
				return matchesUser && ref.findApp(other).User.Name == a.User.Name || matchesGroup && ref.findApp(other).Group == a.Group
			}
			if exceedsLimit(limit.MaxResources, isSameSubject) && (matchesUser || matchesGroup) {
				return "a user's or group's limit in " + path
			}
		}
	}
	return ""
}

func (ref *referenceModel) exceedsMaxApplications(p *model.Pod) bool {
	a := ref.findApp(p)
	countRunningApps := func(path, user string) (n uint64) {
		for _, other := range ref.activeApps {
			if other.CountsAsRunning && strings.HasPrefix(other.Queue+".", path+".") && (user == "" || other.User.Name == user) {
				n++
			}
		}
		return n
	}
	for path, q := range ref.queueSpecs {
		if a.CountsAsRunning || !ref.isInQueue(p, path) {
			continue
		}
		if q.MaxApplications > 0 && countRunningApps(path, "") >= q.MaxApplications ||
			slices.ContainsFunc(q.Limits, func(limit policy.Limit) bool {
				matchesUser := slices.Contains(limit.Users, a.User.Name) || slices.Contains(limit.Users, "*")
				return matchesUser && limit.MaxApplications > 0 && countRunningApps(path, a.User.Name) >= limit.MaxApplications
			}) {
			return true
		}
	}
	return false
}

// listFeasibleNodes returns the nodes on which p could start now.
func (ref *referenceModel) listFeasibleNodes(p *model.Pod) []string {
	if ref.findExceededLimit(p) != "" || ref.exceedsMaxApplications(p) {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(ref.nodes)), func(node string) bool {
		return ref.findFilterFailure(p, node)+ref.findExceededLimitOnNode(p, node) != ""
	})
}

// listPendingPods returns the pods that belong to an application and are not assigned to a node.
func (ref *referenceModel) listPendingPods() []*model.Pod {
	return slices.DeleteFunc(ref.listPods(), func(p *model.Pod) bool { return ref.nodeByPod[p.UID] != "" || ref.findApp(p) == nil })
}
