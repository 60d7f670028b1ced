package cache

import (
	"cmp"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// Account tracks usage against one limit: the maximum of a queue, or the limit of a user or group
// in that queue's subtree. A pod's charge is the amount that it adds to each account of its
// application, and quota is the amount that an account allows.
type Account struct {
	Queue        *Queue
	Subject      Subject // zero for the queue's own account
	MaxResources resource.Amounts
	MaxApps      uint64

	UsedResources resource.Vector
	// NominatedResources and ReleasingResources are the parts of UsedResources that belong to nominated and to releasing
	// pods. Releasing excludes pods with IsTerminationOverdue.
	NominatedResources, ReleasingResources resource.Vector
	// PermanentUsage and LongRunningUsage are defined as in Node.
	PermanentUsage, LongRunningUsage resource.Vector
	// UnapprovedResources is the sum of Pod.UnapprovedResources over the account's pods.
	UnapprovedResources resource.Vector
	RunningAppCount     uint64
	// ReleaseCount is incremented whenever one of the account's pods is removed from its node or
	// resized.
	ReleaseCount uint64
	Reservations []*Reservation

	appCount int // the number of applications in a user's or group's account
}

// Subject is the user or group that a limit applies to.
type Subject struct {
	Name    string
	IsGroup bool
}

func indexLimits(limits []policy.Limit) map[Subject]*policy.Limit {
	index := make(map[Subject]*policy.Limit, len(limits))
	for i := range limits {
		for _, name := range limits[i].Users {
			index[Subject{Name: name}] = &limits[i]
		}
		for _, name := range limits[i].Groups {
			index[Subject{Name: name, IsGroup: true}] = &limits[i]
		}
	}
	return index
}

// FindChargedGroup returns the one group whose limits apply to an application of user in q, or "".
// It is the first match in the limits from q up to root.
func (q *Queue) FindChargedGroup(user policy.User) string {
	for ; q != nil && len(user.Groups) > 0; q = q.Parent {
		for _, limit := range q.Spec.Limits {
			// Validation puts the wildcard after every named group.
			for _, group := range limit.Groups {
				if group == policy.Wildcard || slices.Contains(user.Groups, group) {
					return group
				}
			}
		}
	}
	return ""
}

// attachAccounts sets a.Accounts, from the leaf queue up to root, and adds the usage of a to the
// user and group accounts among them.
func (c *Cache) attachAccounts(a *App) {
	if a.Group == "" {
		a.Group = a.Queue.FindChargedGroup(a.User)
	}
	user, group := Subject{Name: a.User.Name}, Subject{Name: a.Group, IsGroup: true}
	a.Accounts = make([]*Account, 0, a.Queue.Depth+1)
	for q := a.Queue; q != nil; q = q.Parent {
		a.Accounts = append(a.Accounts, &q.Account)
		c.attachSubjectAccount(a, q, user, cmp.Or(q.limitsBySubject[user], q.limitsBySubject[Subject{Name: policy.Wildcard}]))
		c.attachSubjectAccount(a, q, group, q.limitsBySubject[group])
	}
	c.attachUserShare(a)
	a.Pools = c.listReferencedPools(a.Accounts)
	a.HasMaxAppsLimit = slices.ContainsFunc(a.Accounts, func(acc *Account) bool { return acc.MaxApps > 0 })
}

func (c *Cache) attachSubjectAccount(a *App, q *Queue, subject Subject, limit *policy.Limit) {
	if limit == nil {
		return
	}
	acc := q.subjectAccounts[subject]
	if acc == nil {
		maxResources := c.ResourceTable.InternLimit(limit.MaxResources)
		acc = &Account{Queue: q, Subject: subject, MaxResources: maxResources, MaxApps: limit.MaxApplications}
		q.subjectAccounts[subject] = acc
	}
	acc.addAppUsage(a, 1)
	a.Accounts = append(a.Accounts, acc)
}

func (c *Cache) detachAccounts(a *App) {
	c.detachUserShare(a)
	for _, acc := range collections.DrainSlice(&a.Accounts) {
		if !acc.IsQueueAccount() {
			acc.addAppUsage(a, -1)
			if acc.appCount == 0 {
				delete(acc.Queue.subjectAccounts, acc.Subject)
			}
		}
	}
}

// IsQueueAccount reports whether acc is its queue's own account, not that of a user or group.
func (acc *Account) IsQueueAccount() bool { return acc.Subject == Subject{} }

// Cause returns the pending cause of a pod that acc blocks.
func (acc *Account) Cause() model.PendingCause {
	switch {
	case acc.Subject.IsGroup:
		return model.CauseGroupLimit
	case acc.IsQueueAccount():
		return model.CauseQueueLimit
	}
	return model.CauseUserLimit
}

func (acc *Account) addAppUsage(a *App, sign int) {
	acc.appCount += sign
	for _, p := range a.Pods.Items {
		if p.AssignedNode != nil {
			acc.addPodUsage(p, sign)
		}
	}
	if a.CountsAsRunning {
		acc.RunningAppCount += uint64(sign)
	}
}

func (acc *Account) addPodUsage(p *Pod, sign int) {
	acc.UsedResources.Add(p.Charge, sign)
	if p.State == PodStateNominated {
		acc.NominatedResources.Add(p.Charge, sign)
	}
	if p.IsAssumedReleasing && !p.IsTerminationOverdue {
		acc.ReleasingResources.Add(p.Charge, sign)
	}
	acc.UnapprovedResources.Add(p.UnapprovedResources, sign)
	if p.NeverTerminates() {
		acc.PermanentUsage.Add(p.Charge, sign)
	}
	if p.NeverTerminates() || p.IsLongRunning {
		acc.LongRunningUsage.Add(p.Charge, sign)
	}
}

// RetainedUsage returns UsedResources - ReleasingResources for resource id: the usage after the releasing pods have
// terminated.
func (acc *Account) RetainedUsage(id resource.ID) int64 {
	return acc.UsedResources.At(id) - acc.ReleasingResources.At(id)
}

// IsAtMaxApps reports whether maxapplications prevents one more application from starting, after
// aheadCount others have.
func (acc *Account) IsAtMaxApps(aheadCount uint64) bool {
	return acc.MaxApps > 0 && acc.RunningAppCount+aheadCount >= acc.MaxApps
}

// FindLimitExceededWithReserved returns the first limit for which UsedResources + reserved + charge > MaxResources.
func (acc *Account) FindLimitExceededWithReserved(charge resource.Amounts, reserved *resource.Vector) (resource.Amount, bool) {
	return acc.FindExceededLimit(charge, func(id resource.ID) int64 {
		return resource.SaturatingAdd(acc.UsedResources.At(id), reserved.At(id))
	})
}

// FindLimitBelowCharge returns the first limit for which charge > MaxResources, even with no usage.
func (acc *Account) FindLimitBelowCharge(charge resource.Amounts) (resource.Amount, bool) {
	return acc.FindExceededLimit(charge, func(resource.ID) int64 { return 0 })
}

// FindExceededLimit returns the first limit on a resource of charge for which used + charge > MaxResources.
func (acc *Account) FindExceededLimit(charge resource.Amounts, used func(resource.ID) int64) (resource.Amount, bool) {
	for _, limit := range acc.MaxResources {
		if required := charge.At(limit.ID); required > 0 && required > limit.Value-used(limit.ID) {
			return limit, true
		}
	}
	return resource.Amount{}, false
}

// WouldExceedQuota reports whether charge exceeds the quota of acc that is neither used nor reserved
// against request. If startsApp is true, it also checks maxapplications.
func (acc *Account) WouldExceedQuota(charge resource.Amounts, startsApp bool, request *RequestInfo) bool {
	reserved := acc.ReservedQuota(request)
	_, exceeded := acc.FindLimitExceededWithReserved(charge, &reserved)
	return exceeded || startsApp && acc.IsAtMaxApps(0)
}

// FindFirstExceededAccount returns the first of a.Accounts, from the leaf queue up, that charge would
// exceed, or nil.
func (a *App) FindFirstExceededAccount(charge resource.Amounts, request *RequestInfo) *Account {
	for _, acc := range a.Accounts {
		if acc.WouldExceedQuota(charge, !a.CountsAsRunning, request) {
			return acc
		}
	}
	return nil
}

// ExceedsAnyAccountMax reports whether charge alone exceeds the MaxResources of one of a.Accounts.
func (a *App) ExceedsAnyAccountMax(charge resource.Amounts) bool {
	return slices.ContainsFunc(a.Accounts, func(acc *Account) bool {
		_, exceeded := acc.FindLimitBelowCharge(charge)
		return exceeded
	})
}

// SumCharges returns the total Charge of pods.
func SumCharges(pods []*Pod) resource.Amounts {
	if len(pods) == 1 {
		return pods[0].Charge
	}
	var total resource.Vector
	for _, p := range pods {
		total.Add(p.Charge, 1)
	}
	return total.Amounts()
}
