package diagnosis

import (
	"cmp"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/pending"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Adding nodes helps only as many pods as the quotas allow. To compute that demand, this file
// simulates charging quota to the pods that fit on no node, in scheduling order and with unlimited
// nodes. Pods within quota get the cause Unschedulable. The others get the limit that they exceed.

// mayReachAccountLimit reports whether one of a's accounts could reach a limit before all pending pods of
// its queue have started.
func mayReachAccountLimit(a *cache.App) bool {
	return slices.ContainsFunc(a.Accounts, func(acc *cache.Account) bool {
		return acc.MaxApps > 0 || slices.ContainsFunc(acc.MaxResources, func(limit resource.Amount) bool {
			return acc.Queue.PendingResources.At(acc.Queue.BaseResourceID(limit.ID)) > limit.Value-acc.UsedResources.At(limit.ID)
		})
	})
}

// demandSimulation tracks the quota that the simulation has charged so far.
type demandSimulation struct {
	explainer      *Explainer
	demandByQueue  map[*cache.Queue]*queueDemand
	usageByAccount map[*cache.Account]*simulatedUsage
	startedApps    map[*cache.App]bool
	// limitReasons contains the reason of each class that has reached a limit.
	limitReasons      map[*pending.EquivalenceClass]*model.Reason
	singlePoolByClass singleFeasiblePoolCache
}

// queueDemand is the simulated state of one queue.
type queueDemand struct {
	queue         *cache.Queue
	parent        *queueDemand
	rank          cache.QueueRank
	usedResources resource.Vector
	pendingPods   []*cache.Pod // a gang is represented by one pod
	children      collections.Heap[*queueDemand]
}

func (s *queueDemand) isEmpty() bool { return len(s.pendingPods) == 0 && s.children.IsEmpty() }

type simulatedUsage struct {
	charge   resource.Vector
	appCount uint64
}

// publishDemandReasons runs the simulation over the pods of classes and sets their pending
// reasons.
func (x *Explainer) publishDemandReasons(classes []*pending.EquivalenceClass) {
	if len(classes) == 0 {
		return
	}
	d := demandSimulation{
		explainer:         x,
		demandByQueue:     map[*cache.Queue]*queueDemand{},
		usageByAccount:    map[*cache.Account]*simulatedUsage{},
		startedApps:       map[*cache.App]bool{},
		limitReasons:      map[*pending.EquivalenceClass]*model.Reason{},
		singlePoolByClass: singleFeasiblePoolCache{},
	}
	for _, c := range classes {
		s := d.getOrCreateQueueDemand(c.Queue)
		if c.Gang != nil {
			s.pendingPods = append(s.pendingPods, c.FirstPod())
		} else {
			s.pendingPods = slices.AppendSeq(s.pendingPods, c.Pods())
		}
		x.cache.AddWorkUnits(5 * c.PodCount)
	}
	for _, s := range d.demandByQueue {
		slices.SortFunc(s.pendingPods, func(a, b *cache.Pod) int {
			return cmp.Or(a.App.Rank.Compare(&b.App.Rank), a.Compare(b))
		})
	}
	for root := d.demandByQueue[x.cache.Root]; !root.isEmpty(); {
		s := root
		for len(s.pendingPods) == 0 {
			s = s.children.Peek()
		}
		charge := d.simulatePod(s.pendingPods[0])
		s.pendingPods = s.pendingPods[1:]
		for ; s.parent != nil; s = s.parent {
			s.usedResources.Add(charge, 1)
			s.rank = x.cache.ComputeQueueRank(s.queue, &s.usedResources)
			s.parent.children.Update(s, 1, !s.isEmpty())
		}
	}
}

func (d *demandSimulation) getOrCreateQueueDemand(q *cache.Queue) *queueDemand {
	s := d.demandByQueue[q]
	if s == nil {
		s = &queueDemand{queue: q, rank: q.Rank, usedResources: q.UsedResources.Clone()}
		s.children.Less = func(a, b *queueDemand) bool { return a.rank.Precedes(&b.rank) }
		d.demandByQueue[q] = s
		if q.Parent != nil {
			s.parent = d.getOrCreateQueueDemand(q.Parent)
			s.parent.children.Push(s)
		}
	}
	return s
}

// simulatePod charges quota for p, or for its gang, and sets the pending reason. It returns the
// amounts charged, or nil if they exceed a limit.
func (d *demandSimulation) simulatePod(p *cache.Pod) resource.Amounts {
	x := d.explainer
	c, charge := x.schedulingQueue.FindClass(p), computeExtraCharge(p)
	if c.Gang != nil {
		charge = x.gangManager.RefreshRequest(c.Gang).Charge
	}
	charge = x.addSingleFeasiblePoolCharge(d.singlePoolByClass, p, charge)
	// A cached maxapplications reason (one without a Resource) does not apply to an application
	// that has already started in the simulation, even though it applies to equivalent pods of
	// other applications.
	reason := d.limitReasons[c]
	if reason == nil || reason.Limit.Resource == "" && d.startedApps[p.App] {
		reason = d.chargeQuota(p.App, charge)
		if reason != nil {
			d.limitReasons[c] = reason
		}
	}
	if nodesReason := x.getPublishedReason(c).reason; reason == nil {
		reason = nodesReason
	} else {
		charge, reason.GangSize = nil, nodesReason.GangSize
	}
	if c.Gang != nil {
		x.publishClassReason(c, reason)
	} else {
		x.cache.SetPendingReason(p, reason)
	}
	return charge
}

// chargeQuota adds charge to the simulated usage of a's accounts and returns nil. If that would
// exceed a limit, it charges nothing and returns the reason.
func (d *demandSimulation) chargeQuota(a *cache.App, charge resource.Amounts) *model.Reason {
	startsApp := !a.CountsAsRunning && !d.startedApps[a]
	for _, acc := range a.Accounts {
		if d.usageByAccount[acc] == nil {
			d.usageByAccount[acc] = &simulatedUsage{}
		}
		usage := d.usageByAccount[acc]
		if reason := d.explainer.diagnoseAccount(acc, startsApp, charge, &usage.charge, usage.appCount); reason != nil {
			return reason
		}
	}
	d.startedApps[a] = true
	for _, acc := range a.Accounts {
		d.usageByAccount[acc].charge.Add(charge, 1)
		if startsApp {
			d.usageByAccount[acc].appCount++
		}
	}
	return nil
}
