package gang

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
)

// RefreshRequest returns the request of the pending gang g. If a member has changed
// since the last call, it first selects the members again, and updates the cache to
// match: it sets g.RunTime, and charges each shared claim to only one member.
func (m *Manager) RefreshRequest(g *cache.Gang) *placement.Request {
	s := m.getRunState(g)
	if s.request == nil {
		s.request = m.placer.NewGangRequest(g, m.selectAndChargeMembers(g))
	}
	return s.request
}

// selectAndChargeMembers returns the pods that g needs in order to start, with MissingMember
// for each one that does not exist. It deducts shared claims from all but their first user.
func (m *Manager) selectAndChargeMembers(g *cache.Gang) []*cache.Pod {
	candidates := slices.Concat(g.App.ListPodsInState(cache.PodStatePending), g.App.ListPodsInState(cache.PodStateUnready))
	slices.SortStableFunc(candidates, func(a, b *cache.Pod) int {
		return cmp.Or(
			model.CompareBool(a.IsPlaceholder, b.IsPlaceholder),
			model.CompareBool(a.State == cache.PodStateUnready, b.State == cache.PodStateUnready),
			model.CompareBool(a.ExceedsGroupRequest() && !g.IsImplicit, b.ExceedsGroupRequest() && !g.IsImplicit),
		)
	})
	var members []*cache.Pod
	selectedCounts, chargedClaims := make(map[*cache.TaskGroup]int, len(g.Groups)), map[string]bool{}
	for _, p := range candidates {
		var sharedClaims []model.Claim
		if p.Group != nil && p.Group.RetainedCount+selectedCounts[p.Group] < p.Group.MinMember {
			selectedCounts[p.Group]++
			members = append(members, p)
			for _, claim := range p.Claims {
				if name := p.Namespace + "/" + claim.Name; chargedClaims[name] {
					sharedClaims = append(sharedClaims, claim)
				} else {
					chargedClaims[name] = true
				}
			}
		}
		m.cache.DeductSharedClaims(p, sharedClaims)
	}
	for _, group := range g.Groups {
		for range group.MinMember - group.RetainedCount - selectedCounts[group] {
			members = append(members, group.MissingMember)
		}
	}
	return members
}

// restoreCharges reverts the shared claim deductions of selectAndChargeMembers.
func (m *Manager) restoreCharges(g *cache.Gang) {
	for _, p := range g.App.Pods.Items {
		m.cache.DeductSharedClaims(p, nil)
	}
}

// BlockedReason returns the reason why no placement is attempted for the gang request r, or "" if
// it may be attempted. A blocked gang reserves nothing.
func (m *Manager) BlockedReason(r *placement.Request) string {
	switch g := r.Gang; {
	case g.Phase == model.GangPreempting:
		return "Room for it is being freed."
	case g.InvalidReason != "":
		return fmt.Sprintf("Its declaration is invalid: %s.", strings.TrimSuffix(g.InvalidReason, "."))
	case r.MissingMemberCount == 0:
	case g.WaitsForAllMembers:
		return fmt.Sprintf("It waits for %d more of its members to be created.", r.MissingMemberCount)
	case m.getRunState(g).lastRejectionMessage != "":
		return "A placeholder was refused, and will be asked for again: " + m.getRunState(g).lastRejectionMessage
	}
	return ""
}

// HandleBlockedGang removes the reservation and stops the timeout of a gang that has a
// BlockedReason, unless it is preempting. It also retries the creation of rejected placeholders.
func (m *Manager) HandleBlockedGang(r *placement.Request, failure *placement.AttemptFailure) {
	g := r.Gang
	if g.Phase == model.GangPreempting {
		return
	}
	m.cache.RemoveReservation(g.Reservation)
	m.stopTimeout(g)
	if m.getRunState(g).lastRejectionMessage != "" {
		m.createPlaceholders(r, failure)
	}
}

// HandleFailedAttempt updates the gang of r after a failed placement attempt. The timeout starts
// once any one member could be placed, so a gang that is only queued behind other work never times
// out. Placeholders are not created for a gang that exceeds a quota and cannot preempt, since they
// would only add load on the API server.
func (m *Manager) HandleFailedAttempt(r *placement.Request, canPreempt func() bool, failure *placement.AttemptFailure) {
	g := r.Gang
	if g.Style != policy.GangStyleWait && !g.Deadline.IsArmed() && m.placer.CanPlaceAnyMember(r, failure) {
		m.startTimeout(g, m.cache.Now)
	}
	if s := m.getRunState(g); r.MissingMemberCount == 0 {
		s.earliestCreationTime, s.lastRejectionMessage = time.Time{}, ""
	} else if failure.ExceededAccount == nil || canPreempt() {
		m.createPlaceholders(r, failure)
	}
}
