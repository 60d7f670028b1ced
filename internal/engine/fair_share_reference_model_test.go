package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// addFairShareSettings adds random fair-share, pool and preemption settings to q and its
// descendants.
func (gen *eventGenerator) addFairShareSettings(q *policy.Queue) {
	p := &q.Properties
	addPoolAmount := func(list resource.List, minCores int) resource.List {
		if list == nil {
			list = resource.List{}
		}
		list[resource.CPU.WithPool(drawElement(gen, "p", "q"))] = int64(gen.drawInt(minCores, 5)) * 1000
		return list
	}
	p.UsageHalfLife = drawElement(gen, 0, 0, time.Minute)
	if q.Name == "root" {
		p.PoolLabel = drawElement(gen, "pool", "pool", "pool", "")
	} else {
		p.Weight, p.MinRunTime = drawElement(gen, 0, 0, 0, 1.0, 4), drawElement(gen, 0, 0, 0, 20*time.Second)
		p.SortsByUserShare = !p.SortsAppsByFairShare && gen.drawBoolWithChanceOneIn(3)
		p.PreemptsWithinQueue, p.ReclaimsFromAnyPriority = gen.drawBoolWithChanceOneIn(3), gen.drawBoolWithChanceOneIn(3)
		if gen.hasPreemption && gen.drawBoolWithChanceOneIn(4) {
			p.MaxPriority = new(drawElement[int32](gen, -1, 0, 5))
		}
		if gen.drawBoolWithChanceOneIn(3) {
			q.MaxResources = addPoolAmount(q.MaxResources, 0)
		}
		if gen.drawBoolWithChanceOneIn(3) {
			q.GuaranteedResources = addPoolAmount(q.GuaranteedResources, 1)
		}
		if len(q.Limits) > 0 && gen.drawBoolWithChanceOneIn(2) {
			q.Limits[0].MaxResources = addPoolAmount(q.Limits[0].MaxResources, 0)
		}
	}
	for _, child := range q.Children {
		gen.addFairShareSettings(child)
	}
}

func (ref *referenceModel) findPool(node string) string {
	if n := ref.nodes[node]; n != nil {
		return n.Labels[ref.policy.Root.Properties.PoolLabel]
	}
	return ""
}

func (ref *referenceModel) computeRequestOnNode(p *model.Pod, node string) resource.List {
	pool := ref.findPool(node)
	if pool == "" {
		return p.Request
	}
	request := maps.Clone(p.Request)
	for name, amount := range p.Request {
		request[name.WithPool(pool)] = amount
	}
	return request
}

// listPreferredNodes returns the feasible nodes in the pools where p is within its queue's
// guarantee, or all feasible nodes if there are no such nodes.
func (ref *referenceModel) listPreferredNodes(p *model.Pod) []string {
	withinGuarantee := slices.DeleteFunc(ref.listFeasibleNodes(p), func(node string) bool {
		name := resource.CPU.WithPool(ref.findPool(node))
		for path := ref.findApp(p).Queue; path != "root"; path = path[:strings.LastIndex(path, ".")] {
			if g := ref.queueSpecs[path].GuaranteedResources[name]; g > 0 {
				return ref.sumUsage(func(other *model.Pod) bool { return ref.isInQueue(other, path) })[name]+p.Request[resource.CPU] > g
			}
		}
		return true
	})
	if len(withinGuarantee) > 0 {
		return withinGuarantee
	}
	return ref.listFeasibleNodes(p)
}

// computeFairShareScore returns the sort key of the queue at path among the children of parent. It
// assumes that no time passes, so that there is no decayed usage, and that guarantees contain only
// CPU.
func (ref *referenceModel) computeFairShareScore(parent *policy.Queue, path string) float64 {
	if parent.Properties.UsageHalfLife == 0 &&
		!slices.ContainsFunc(parent.Children, func(q *policy.Queue) bool { return q.Properties.Weight > 0 }) {
		return ref.computeDominantShare(path)
	}
	q, used := ref.queueSpecs[path], ref.sumUsage(func(p *model.Pod) bool { return ref.isInQueue(p, path) })
	isBelowGuarantee := func(name resource.Name) bool { return used[name] < q.GuaranteedResources[name] }
	if q.GuaranteedResources[resource.CPU] > 0 && isBelowGuarantee(resource.CPU) ||
		q.GuaranteedResources[resource.CPU] == 0 && slices.ContainsFunc(q.GuaranteedResources.Names(), isBelowGuarantee) {
		return -1 / (1 + ref.computeDominantShare(path))
	}
	return ref.computeShareAboveGuarantee(q.GuaranteedResources, used) / cmp.Or(q.Properties.Weight, 1)
}

func (ref *referenceModel) computeShareAboveGuarantee(guaranteed, used resource.List) float64 {
	capacity := resource.List{}
	for _, n := range ref.nodes {
		for name, amount := range n.Capacity {
			capacity[name] += amount
		}
	}
	var guaranteedUsageInPools int64
	for _, name := range []resource.Name{resource.CPU.WithPool("p"), resource.CPU.WithPool("q")} {
		guaranteedUsageInPools += min(used[name], guaranteed[name])
	}
	cpuAboveGuarantee := float64(max(used[resource.CPU]-max(guaranteedUsageInPools, guaranteed[resource.CPU]), 0))
	share := cpuAboveGuarantee / float64(capacity[resource.CPU])
	for name, amount := range used {
		if name != resource.CPU && capacity[name] > 0 {
			share = max(share, float64(amount)/float64(capacity[name])*(cpuAboveGuarantee/float64(used[resource.CPU])))
		}
	}
	return share
}

// checkPreemptionRules checks that evicting victim respects its queue's MinRunTime and
// PreemptsWithinQueue.
func (ref *referenceModel) checkPreemptionRules(preemptors map[model.UID]string, victim *model.Pod, victimNode string) {
	leaf := ref.findApp(victim).Queue
	properties := ref.queueSpecs[leaf].Properties
	// For a gang with EvictsAllMembers, the run time is that of its earliest member.
	timedPods := []*model.PodView{ref.findPodView(victim)}
	if a := ref.findApp(victim); a.Gang != nil && a.Gang.EvictsAllMembers {
		timedPods = a.Pods
	}
	hasRunLongEnough := func(p *model.PodView) bool {
		if p.AssignedNode == "" {
			return false
		}
		return ref.now.Sub(p.PlacedAt) >= properties.MinRunTime || !p.BoundAt.IsZero() && ref.now.Sub(p.BoundAt) >= properties.MinRunTime
	}
	if !victim.BoundAt.IsZero() && !slices.ContainsFunc(timedPods, hasRunLongEnough) {
		ref.t.Fatalf("%s is evicted from %s after %s, within its minimum run time", victim, victimNode, ref.now.Sub(victim.BoundAt))
	}
	for uid := range preemptors {
		preemptor := ref.pods[uid]
		if ref.findApp(preemptor).Queue != leaf {
			continue
		}
		if !properties.PreemptsWithinQueue || ref.computePodPriority(victim) >= ref.computePodPriority(preemptor) {
			ref.t.Fatalf("%s evicts %s from its own leaf without a higher priority, or without PreemptsWithinQueue", preemptor, victim)
		}
	}
}
