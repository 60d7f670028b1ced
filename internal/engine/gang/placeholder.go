package gang

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// placeholderCreationDelay is how long a gang waits for missing members to be created before
	// it creates placeholders for them.
	placeholderCreationDelay = 750 * time.Millisecond
	// expectationsTimeout is how long the Manager waits for the next expected placeholder before
	// it requests the missing ones again. It is also the maximum backoffDelay.
	expectationsTimeout = time.Minute
)

// placeholderExpectations tracks the placeholders whose creation has been requested but not yet observed.
type placeholderExpectations struct {
	// earliestCreationTime is the earliest time to create placeholders, or zero if it is not set yet.
	earliestCreationTime time.Time
	expectedPlaceholders map[string]expectedPlaceholder // keyed by pod name
	expectationsTimer    collections.Timer
	// lastRejectionMessage is the API server's error message for a rejected placeholder, or "".
	// backoffDelay is the delay between the latest rejection and the next attempt.
	lastRejectionMessage string
	backoffDelay         time.Duration
}

type expectedPlaceholder struct {
	group    *cache.TaskGroup
	subgroup string
}

func (m *Manager) clearExpectations(g *cache.Gang) {
	s := m.getRunState(g)
	m.cache.DisarmTimer(&s.expectationsTimer)
	s.placeholderExpectations = placeholderExpectations{}
}

// createPlaceholders requests a placeholder for each missing member of r that has no expected one.
// Before earliestCreationTime, it only sets the retry time in failure.
func (m *Manager) createPlaceholders(r *placement.Request, failure *placement.AttemptFailure) {
	c, g, s := m.cache, r.Gang, m.getRunState(r.Gang)
	if s.earliestCreationTime.IsZero() {
		s.earliestCreationTime = c.Now.Add(placeholderCreationDelay)
	}
	owner := m.findOldestMember(g.App)
	if s.earliestCreationTime.After(c.Now) {
		failure.LowerRetryTime(s.earliestCreationTime)
		return
	}
	if owner == nil {
		return
	}
	expectedCounts := map[*cache.TaskGroup]int{}
	templates := map[*cache.TaskGroup]model.PodRef{}
	subgroupsByGroup := map[*cache.TaskGroup]*subgroupSet{}
	for _, expectation := range s.expectedPlaceholders {
		expectedCounts[expectation.group]++
	}
	if s.expectedPlaceholders == nil {
		s.expectedPlaceholders = map[string]expectedPlaceholder{}
	}
	previousCount := len(s.expectedPlaceholders)
	for _, p := range r.Pods {
		if !p.IsMissingMember() {
			continue
		}
		expectedCounts[p.Group]--
		if expectedCounts[p.Group] >= 0 {
			continue
		}
		if _, found := templates[p.Group]; !found {
			templates[p.Group], subgroupsByGroup[p.Group] = m.selectTemplatePod(p.Group), m.buildSubgroups(p.Group)
		}
		name := m.generatePlaceholderName(p.Group)
		templatePod, expectation := templates[p.Group], expectedPlaceholder{group: p.Group}
		if subgroups := subgroupsByGroup[p.Group]; subgroups != nil {
			subgroupTemplate := subgroups.addPlaceholderToSmallestSubgroup()
			templatePod, expectation.subgroup = subgroupTemplate.PodRef, subgroupTemplate.Subgroup
		}
		s.expectedPlaceholders[name] = expectation
		c.AddDecision(model.CreatePlaceholder{
			Name: name, Owner: owner.PodRef, App: g.App.DeclaredID, UniqueAppID: g.App.ID, Queue: g.App.Queue.Path,
			TaskGroup: p.Group.Name, TemplatePod: templatePod, Gang: g.DeclaredSpec,
		})
	}
	if addedCount := len(s.expectedPlaceholders) - previousCount; addedCount > 0 {
		m.recordEvent(owner.PodRef, false, "CreatingPlaceholders",
			"Creating %d placeholders for members of application %s that do not exist yet.", addedCount, g.App.ID)
		m.startExpectationsTimer(g)
	}
}

// selectTemplatePod returns the member whose spec the placeholders of group copy, or a zero PodRef
// if there is none. It is the oldest member of group with the declared size. In an Implicit gang
// any member qualifies: one in group is preferred, then one with that size, then the oldest.
func (m *Manager) selectTemplatePod(group *cache.TaskGroup) model.PodRef {
	var best *cache.Pod
	hasGroupSize := func(p *cache.Pod) bool { return slices.Equal(p.NodeResources, group.MissingMember.NodeResources) }
	for _, p := range group.Gang.App.Pods.Items {
		isCandidate := m.isGangMember(p) && (group.Gang.IsImplicit || p.Group == group && hasGroupSize(p))
		if !isCandidate {
			continue
		}
		isBetter := best == nil || cmp.Or(
			model.CompareBool(best.Group == group, p.Group == group),
			model.CompareBool(hasGroupSize(best), hasGroupSize(p)),
			p.CreationOrder.Compare(best.CreationOrder),
		) < 0
		if isBetter {
			best = p
		}
	}
	if best == nil {
		return model.PodRef{}
	}
	return best.PodRef
}

// updateImplicitGroupRequest corrects the request that is assumed for the missing members of p's
// task group in the Implicit gang g. If p is larger than assumed, the group's placeholders are
// deleted, and a started gang returns to GangWaiting so that the members they represented start
// together.
func (m *Manager) updateImplicitGroupRequest(g *cache.Gang, p *cache.Pod) {
	group := p.Group
	if !p.ExceedsGroupRequest() {
		if len(p.Devices) > 0 && len(p.Claims) == 0 && slices.Equal(p.NodeResources, group.MissingMember.NodeResources) {
			group.SetMissingMemberRequest(p.NodeResources, p.Charge)
		}
		return
	}
	var maxSize resource.Vector
	maxSize.Add(group.MissingMember.NodeResources, 1)
	maxSize.RaiseToAmounts(p.NodeResources)
	if !g.IsPending() && group.PlaceholderCount == 0 {
		return
	}
	group.SetMissingMemberRequest(maxSize.Amounts(), maxSize.Amounts())
	m.applyPhaseEvent(g, eventMemberExceedsPlaceholder)
	m.deletePlaceholders(g.App, func(placeholder *cache.Pod) bool { return placeholder.Group == group })
}

func (m *Manager) generatePlaceholderName(group *cache.TaskGroup) string {
	const alphabet = "abcdefghijklmnopqrstuvwxyz0123456789"
	sanitize := func(text string, length int) string {
		text = strings.Map(func(r rune) rune {
			if strings.ContainsRune(alphabet, r) {
				return r
			}
			return '-'
		}, strings.ToLower(text))
		return text[:min(len(text), length)]
	}
	suffix := make([]byte, 10)
	for i := range suffix {
		suffix[i] = alphabet[m.randomSource.IntN(len(alphabet))]
	}
	return "tg-" + sanitize(group.Gang.App.DeclaredID, 28) + "-" + sanitize(group.Name, 20) + "-" + string(suffix)
}

func (m *Manager) startExpectationsTimer(g *cache.Gang) {
	s := m.getRunState(g)
	m.cache.ArmTimer(&s.expectationsTimer, m.cache.Now.Add(expectationsTimeout), func() {
		clear(s.expectedPlaceholders)
		m.cache.RefreshApp(g.App)
	})
}

// observePlaceholder records that the placeholder called name exists, and restarts the timer for
// those that are still expected.
func (m *Manager) observePlaceholder(g *cache.Gang, name string) {
	s := m.getRunState(g)
	delete(s.expectedPlaceholders, name)
	if len(s.expectedPlaceholders) > 0 {
		m.startExpectationsTimer(g)
	} else {
		m.cache.DisarmTimer(&s.expectationsTimer)
	}
}

// HandlePlaceholderRejection handles the API server's rejection of a placeholder of g, with the
// error text message. A Soft gang is dissolved, and any other retries with exponential backoff.
func (m *Manager) HandlePlaceholderRejection(g *cache.Gang, message string) {
	if s := m.getRunState(g); g.Phase == model.GangWaiting && len(s.expectedPlaceholders) > 0 {
		if owner := m.findOldestMember(g.App); owner != nil && g.Style == policy.GangStyleSoft {
			g.RecordFailure("a placeholder was refused: " + message)
			m.recordEvent(owner.PodRef, true, "PlaceholderCreateFailed",
				"The pods are now scheduled one by one, because a placeholder was refused: %s", message)
		} else if owner != nil && s.lastRejectionMessage == "" {
			m.recordEvent(owner.PodRef, true, "PlaceholderCreateFailed",
				"The gang waits, because a placeholder was refused: %s", message)
		}
		// The message may contain the placeholder's name, and each change to lastRejectionMessage causes
		// a status write to every member. It is therefore replaced only at the maximum
		// backoffDelay.
		if s.lastRejectionMessage == "" || s.backoffDelay == expectationsTimeout {
			s.lastRejectionMessage = message
		}
		m.applyPhaseEvent(g, eventPlaceholderRejected)
	}
}

func (m *Manager) backOffPlaceholderCreation(g *cache.Gang) {
	s := m.getRunState(g)
	s.backoffDelay = min(max(2*s.backoffDelay, time.Second), expectationsTimeout)
	s.earliestCreationTime, s.expectedPlaceholders = m.cache.Now.Add(s.backoffDelay), nil
	m.cache.DisarmTimer(&s.expectationsTimer)
	m.cache.RefreshApp(g.App)
}

// prunePlaceholders deletes the placeholders of a that no longer represent a missing member. It
// starts the gang's timeout if a placed placeholder remains.
func (m *Manager) prunePlaceholders(a *cache.App) {
	g := a.Gang
	if a.PlaceholderCount == 0 {
		return
	}
	if g == nil {
		m.deletePlaceholders(a, matchAnyPod)
		return
	}
	s := m.getRunState(g)
	m.cache.AddWorkUnits(len(a.Pods.Items) / 4)
	for _, group := range g.Groups {
		m.rebalanceSubgroups(group)
	}
	shouldDeleteAll := s.hasTimedOut || a.HasCompletingTimedOut() ||
		g.Phase == model.GangDissolved || g.Phase == model.GangFinished
	isBackingOff := s.lastRejectionMessage != "" && s.earliestCreationTime.After(m.cache.Now)
	podCounts := make(map[*cache.TaskGroup]int, len(g.Groups))
	// Assigned pods are counted first, so an assigned placeholder is made redundant only by
	// assigned members, and an unassigned one by any member.
	for _, assigned := range [...]bool{true, false} {
		for _, p := range a.Pods.Items {
			if m.isGangMember(p) && (p.AssignedNode != nil) == assigned {
				podCounts[p.Group]++
			}
		}
		m.deletePlaceholders(a, func(p *cache.Pod) bool {
			if (p.AssignedNode != nil) != assigned {
				return false
			}
			podCounts[p.Group]++
			if p.Group == nil || shouldDeleteAll || podCounts[p.Group] > p.Group.MinMember {
				return true
			}
			// A bound placeholder may be observed before its members, so it is kept even if
			// the application has no member.
			if !assigned && (a.MemberCount == 0 || isBackingOff) {
				return true
			}
			if p.State == cache.PodStatePlaced && !g.Deadline.IsArmed() {
				m.startTimeout(g, slices.MaxFunc([]time.Time{p.CreatedAt, s.runKey.createdAt}, time.Time.Compare))
			}
			return false
		})
	}
}

func matchAnyPod(*cache.Pod) bool { return true }

func (m *Manager) deletePlaceholders(a *cache.App, matches func(*cache.Pod) bool) {
	for _, p := range slices.Clone(a.Pods.Items) {
		if !p.IsPlaceholder || p.IsReleasing || !matches(p) {
			continue
		}
		terminationKind := model.PodReleased
		if p.Group != nil && (m.getRunState(a.Gang).hasTimedOut || a.HasCompletingTimedOut()) {
			p.Group.RecordPlaceholderTimeout()
			terminationKind = model.PodTimedOut
		}
		m.deletePlaceholder(p, terminationKind)
	}
}

func (m *Manager) deletePlaceholder(p *cache.Pod, terminationKind model.ChangeKind) {
	m.cache.AddDecision(model.DeletePlaceholder{Pod: p.PodRef})
	if p.State == cache.PodStatePlaced {
		m.cache.MarkPodReleasing(p, terminationKind)
	} else {
		m.cache.DetachPod(p)
	}
}

// ReplacePlaceholder deletes placeholder after member has been nominated to use its resources.
func (m *Manager) ReplacePlaceholder(placeholder, member *cache.Pod) {
	placeholder.Group.RecordPlaceholderReplacement(placeholder, member)
	m.deletePlaceholder(placeholder, model.PodReplaced)
}
