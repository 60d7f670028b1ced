package placement

import (
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// FindLenderID returns the LenderID of r if it has borrowers that the configuration lets it evict,
// and otherwise "".
func (pl *Placer) FindLenderID(r *Request) model.LenderID {
	lender := cache.PodLenderID(r.Pods[0])
	if r.Gang != nil {
		lender = r.Gang.LenderID
	}
	if len(pl.cache.ListBorrowers(lender)) == 0 || !pl.cache.Policy.IsPreemptionEnabled {
		return ""
	}
	return lender
}

// isEligibleForLoan reports whether r could borrow if its pods were restartable. It is false if
// evicting them would also stop gang members that are already running or do not exist yet.
func (pl *Placer) isEligibleForLoan(r *Request) bool {
	p := r.Pods[0]
	switch {
	case !pl.cache.AllowsLoans(r.App.Queue) || p.RequiredNode != "":
		return false
	case r.Gang != nil:
		return r.IsComplete() && !slices.ContainsFunc(r.Pods, func(p *cache.Pod) bool { return p.IsPlaceholder }) &&
			!slices.ContainsFunc(r.Gang.Groups, func(group *cache.TaskGroup) bool { return group.RetainedCount > 0 })
	}
	return !p.IsInRunningGang() || !p.App.Gang.EvictsAllMembers && !p.Group.IsBelowMinMember() && p.Group.PlaceholderCount == 0
}

// FitRequestOnLoan is PlaceRequest for a restartable request that did not fit: it may use reserved
// resources and quota, and its pods then become borrowers. If r does not fit that way either, the
// conditions under which it may are added to failure.
func (pl *Placer) FitRequestOnLoan(tx *cache.Tx, r *Request, failure *AttemptFailure) bool {
	if !r.Pods[0].RequestInfo().IsRestartable || !pl.isEligibleForLoan(r) {
		return false
	}
	// Without reservations, a second attempt would fail like the first.
	loanFailure := AttemptFailure{ExceededAccount: failure.ExceededAccount, unschedulablePodSet: failure.unschedulablePodSet}
	if len(pl.cache.QueueOrderReservations.Items)+pl.cache.ExclusiveReservationCount > 0 {
		loanFailure = AttemptFailure{}
		if pl.fitAsBorrower(tx, r, &loanFailure) {
			pl.cache.RecordLoan(r.Pods)
			return true
		}
	} else {
		loanFailure.PodsWithFilterFailure = failure.PodsWithFilterFailure
	}
	loanFailure.LackedNodeResources = failure.LackedNodeResources
	r.App.SetBorrowing(true)
	pl.AddWaitConditions(r, &loanFailure)
	r.App.SetBorrowing(false)
	failure.mergeLoanFailure(&loanFailure)
	return false
}

// fitAsBorrower calls PlaceRequest with RequestInfo.IsBorrowing set.
func (pl *Placer) fitAsBorrower(tx *cache.Tx, r *Request, failure *AttemptFailure) bool {
	r.App.SetBorrowing(true)
	defer r.App.SetBorrowing(false)
	// domainFailureSequenceNumber describes only the attempts without a loan.
	borrowing := *r
	borrowing.domainFailureSequenceNumber = 0
	return pl.PlaceRequest(tx, &borrowing, failure)
}

// mergeLoanFailure adds the wait conditions and filter failures of loanFailure to failure.
func (failure *AttemptFailure) mergeLoanFailure(loanFailure *AttemptFailure) {
	failure.WaitConditions = append(failure.WaitConditions, loanFailure.WaitConditions...)
	failure.HasInterPodFailure = failure.HasInterPodFailure || loanFailure.HasInterPodFailure
	failure.HasClaimFailure = failure.HasClaimFailure || loanFailure.HasClaimFailure
	failure.RequiresPeerPods = failure.RequiresPeerPods || loanFailure.RequiresPeerPods
	for _, p := range loanFailure.PodsWithFilterFailure {
		if !slices.Contains(failure.PodsWithFilterFailure, p) {
			failure.PodsWithFilterFailure = append(failure.PodsWithFilterFailure, p)
		}
	}
}

// WouldFitIfRestartable reports whether the pending request r, which is not restartable, would
// start now if it were. It assigns nothing.
func (pl *Placer) WouldFitIfRestartable(r *Request) bool {
	isAssigned := func(p *cache.Pod) bool { return p.AssignedNode != nil }
	if r.Pods[0].RequestInfo().IsRestartable || !pl.isEligibleForLoan(r) || slices.ContainsFunc(r.Pods, isAssigned) {
		return false
	}
	tx := pl.cache.BeginTx()
	defer tx.RollbackToSavepoint(0)
	return pl.fitAsBorrower(tx, r, &AttemptFailure{})
}

// AddLenderWaitConditions makes the lender r wait for any release on its nodes or in its accounts.
// The resources of its borrowers never appear as free, so any amount may be enough.
func (pl *Placer) AddLenderWaitConditions(r *Request, failure *AttemptFailure) {
	info := r.RequestInfo()
	key := WaitKey{Nodes: pl.FindRequestNodeSet(r), IgnoresNodeReservations: true, IgnoresQuotaReservations: true}
	failure.addWaitCondition(NewWaitCondition(key, nil, 1, nil, info))
	for _, acc := range r.App.Accounts {
		if len(acc.MaxResources) > 0 || acc.MaxApps > 0 {
			failure.addWaitCondition(NewWaitCondition(WaitKey{Kind: WaitForQuota, Account: acc, ReservationExemptions: key.ReservationExemptions}, nil, 1, nil, info))
		}
	}
}

// SetLoansSuspended sets SuspendsLoans in the reservation of r, if it has one.
func (pl *Placer) SetLoansSuspended(r *Request, isSuspended bool) {
	pl.cache.SetLoansSuspended(r.reservation(), isSuspended)
}

// includeRecalls wraps computeStart so that the borrowers of lender end as soon as it may evict
// them.
func includeRecalls(
	lender model.LenderID, now cache.UnixNanos, computeStart func(endTimeFunc) cache.UnixNanos,
) func(endTimeFunc) cache.UnixNanos {
	if lender == "" {
		return computeStart
	}
	return func(end endTimeFunc) cache.UnixNanos {
		return computeStart(func(p *cache.Pod) cache.UnixNanos { return p.LimitEndByRecall(lender, end(p), now) })
	}
}
