package cache

import (
	"fmt"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// CheckConsistency recomputes the usage totals from the pods, and describes each incremental total
// that differs.
func (c *Cache) CheckConsistency() (mismatches []string) {
	sums := map[*resource.Vector]*resource.Vector{}
	add := func(total *resource.Vector, amounts resource.Amounts, condition bool) {
		if sums[total] == nil {
			sums[total] = &resource.Vector{}
		}
		if condition {
			sums[total].Add(amounts, 1)
		}
	}
	check := func(description, name string, total *resource.Vector) {
		add(total, nil, false)
		if !total.Equal(sums[total]) {
			mismatches = append(mismatches, fmt.Sprintf("%s %s is {%s}, but the pods add up to {%s}",
				description, name, c.ToResourceList(total), c.ToResourceList(sums[total])))
		}
	}

	for _, p := range c.Pods {
		assigned := p.State == PodStatePlaced || p.State == PodStateNominated
		releasing := p.IsReleasing && !p.IsTerminationOverdue
		hasRemovedReservation := p.Reservation != nil && p.Reservation.IsRemoved
		if assigned != (p.AssignedNode != nil) || p.IsAssumedReleasing != p.IsReleasing || hasRemovedReservation {
			mismatches = append(mismatches, fmt.Sprintf("pod %s is in two states at once", p))
			continue
		}
		if n := p.AssignedNode; n != nil {
			add(&n.UsedResources, p.NodeResources, true)
			add(&n.OtherSchedulerUsage, p.NodeResources, p.App == nil)
			add(&n.NominatedResources, p.NodeResources, p.State == PodStateNominated)
			add(&n.ReleasingResources, p.NodeResources, releasing)
			add(&n.PermanentUsage, p.NodeResources, p.NeverTerminates())
		}
		if p.App == nil {
			continue
		}
		add(&p.App.UsedResources, p.Charge, assigned)
		add(&p.App.PendingResources, p.Charge, p.State == PodStatePending)
		for _, acc := range p.App.Accounts {
			add(&acc.UsedResources, p.Charge, assigned)
			add(&acc.NominatedResources, p.Charge, p.State == PodStateNominated)
			add(&acc.ReleasingResources, p.Charge, assigned && releasing)
			add(&acc.Queue.PendingResources, p.Charge, acc.IsQueueAccount() && p.State == PodStatePending)
		}
	}

	for _, n := range c.NodeByName {
		add(&c.FreeResources, n.Capacity.SaturatingSub(&n.UsedResources), true)
		check("the usage of node", n.Name, &n.UsedResources)
		check("the foreign usage of node", n.Name, &n.OtherSchedulerUsage)
		check("the promised room of node", n.Name, &n.NominatedResources)
		check("the leaving total of node", n.Name, &n.ReleasingResources)
		check("the permanent usage of node", n.Name, &n.PermanentUsage)
	}
	check("the free room of", "the cluster", &c.FreeResources)
	running := map[*Account]uint64{}
	for _, a := range c.Apps.Items {
		check("the usage of application", a.ID, &a.UsedResources)
		check("the waiting total of application", a.ID, &a.PendingResources)
		for _, acc := range a.Accounts {
			if a.CountsAsRunning {
				running[acc]++
			}
		}
	}
	checkAccount := func(name string, acc *Account) {
		check("the usage of", name, &acc.UsedResources)
		check("the promised room of", name, &acc.NominatedResources)
		check("the leaving total of", name, &acc.ReleasingResources)
		if acc.RunningAppCount != running[acc] {
			mismatches = append(mismatches, fmt.Sprintf("%s counts %d running applications, but has %d",
				name, acc.RunningAppCount, running[acc]))
		}
	}
	for _, q := range c.Queues {
		check("the waiting total of queue", q.Path, &q.PendingResources)
		checkAccount("queue "+q.Path, &q.Account)
		for subject, acc := range q.subjectAccounts {
			checkAccount(subject.Name+" in queue "+q.Path, acc)
		}
	}
	slices.Sort(mismatches)
	return mismatches
}
