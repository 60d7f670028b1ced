package gang

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// succeededMembers indexes the gang members that have succeeded and whose Pod objects still exist.
// They count towards the minimum of their task group.
type succeededMembers struct {
	recordsByWorkload map[workloadKey]*workloadRecord
	recordsByPod      map[model.UID]*workloadRecord
}

// workloadKey identifies a workload. A succeeded member counts only for a gang with the same key.
type workloadKey struct {
	namespace, app string
	owner          model.UID
}

// workloadRecord stores the succeeded members of one workload.
type workloadRecord struct {
	workloadKey
	pods map[model.UID]succeededPod
	// countByGroup is the number of entries in pods for each task group name.
	countByGroup map[string]int
	// gang is the gang for which pods currently count, or nil.
	gang *cache.Gang
}

type succeededPod struct {
	group                 string
	createdAt, finishedAt int64 // Unix seconds
}

func newSucceededMembers() succeededMembers {
	return succeededMembers{recordsByWorkload: map[workloadKey]*workloadRecord{}, recordsByPod: map[model.UID]*workloadRecord{}}
}

func (m *Manager) getOrCreateWorkloadRecord(w workloadKey) *workloadRecord {
	if m.recordsByWorkload[w] == nil {
		m.recordsByWorkload[w] = &workloadRecord{workloadKey: w, pods: map[model.UID]succeededPod{}, countByGroup: map[string]int{}}
	}
	return m.recordsByWorkload[w]
}

// SetSucceededMember adds or updates the succeeded member s.
func (m *Manager) SetSucceededMember(s *model.SucceededMember) {
	m.RemoveSucceededMember(s.UID)
	r := m.getOrCreateWorkloadRecord(workloadKey{s.Namespace, s.App, s.Owner})
	r.pods[s.UID], m.recordsByPod[s.UID] = succeededPod{s.TaskGroup, s.CreatedAt.Unix(), s.FinishedAt.Unix()}, r
	r.countByGroup[s.TaskGroup]++
	m.handleRecordChange(r)
}

// RemoveSucceededMember removes the succeeded member with the given uid, if there is one.
func (m *Manager) RemoveSucceededMember(uid model.UID) {
	if r := m.recordsByPod[uid]; r != nil {
		r.countByGroup[r.pods[uid].group]--
		delete(r.pods, uid)
		delete(m.recordsByPod, uid)
		m.handleRecordChange(r)
	}
}

// ListSucceededMembers returns the succeeded members that currently count for a gang, for an
// engine snapshot.
func (m *Manager) ListSucceededMembers() (members []model.SucceededMember) {
	for _, r := range m.recordsByWorkload {
		for uid, s := range r.pods {
			if r.gang != nil {
				members = append(members, model.SucceededMember{
					UID: uid, Namespace: r.namespace, App: r.app, Owner: r.owner, TaskGroup: s.group,
					CreatedAt: time.Unix(s.createdAt, 0), FinishedAt: time.Unix(s.finishedAt, 0),
				})
			}
		}
	}
	return members
}

func (m *Manager) handleRecordChange(r *workloadRecord) {
	if r.gang != nil {
		m.cache.RefreshApp(r.gang.App)
	} else if len(r.pods) == 0 {
		delete(m.recordsByWorkload, r.workloadKey)
	}
}

func (m *Manager) computeWorkloadKey(g *cache.Gang) workloadKey {
	return workloadKey{g.App.Namespace, g.App.DeclaredID, m.getRunState(g).runKey.owner}
}

func (m *Manager) detachWorkloadRecord(g *cache.Gang) {
	if r := m.recordsByWorkload[m.computeWorkloadKey(g)]; r != nil && r.gang == g {
		r.gang = nil
		m.handleRecordChange(r)
	}
}

// updateSucceededCounts attaches g to its workload's record, and lowers the MinMember of each task
// group by its number of succeeded members.
func (m *Manager) updateSucceededCounts(g *cache.Gang) {
	r := m.getOrCreateWorkloadRecord(m.computeWorkloadKey(g))
	counts := r.countByGroup
	r.gang = g
	if r.owner == "" && len(r.pods) > 0 {
		counts = countSucceededInLastRun(g, r, m.getRunState(g).runKey)
	}
	for i, count := range distributeSucceededCounts(g, counts) {
		g.Groups[i].SetSucceededCount(count)
	}
}

// distributeSucceededCounts converts counts, keyed by task group name, to a slice that is parallel
// to g.Groups. Each count is capped at the group's declared MinMember, and the IsCatchAll group
// receives the remainder.
func distributeSucceededCounts(g *cache.Gang, counts map[string]int) []int {
	byGroup, remaining := make([]int, len(g.Groups)), 0
	for _, count := range counts {
		remaining += count
	}
	for i, group := range g.Groups {
		if !group.IsCatchAll {
			byGroup[i] = min(counts[group.Name], group.TaskGroup.MinMember)
			remaining -= byGroup[i]
		}
	}
	for i, group := range g.Groups {
		if group.IsCatchAll {
			byGroup[i] = min(remaining, group.TaskGroup.MinMember)
		}
	}
	return byGroup
}

// countSucceededInLastRun counts by task group the succeeded members in r that belong to the
// latest run. It is for pods without an owner, whose runs can be separated only by time: a run
// ends when its succeeded members reach every group's minimum, and pods created before that time
// do not count for a later run.
func countSucceededInLastRun(g *cache.Gang, r *workloadRecord, run runKey) map[string]int {
	counts, previousRunEnd := map[string]int{}, int64(math.MinInt64)
	isComplete := func() bool {
		return slices.EqualFunc(distributeSucceededCounts(g, counts), g.Groups, func(count int, group *cache.TaskGroup) bool {
			return count == group.TaskGroup.MinMember
		})
	}
	for _, s := range slices.SortedFunc(maps.Values(r.pods), func(a, b succeededPod) int {
		return cmp.Or(cmp.Compare(a.finishedAt, b.finishedAt), cmp.Compare(a.createdAt, b.createdAt), strings.Compare(a.group, b.group))
	}) {
		if s.createdAt < previousRunEnd {
			continue
		}
		counts[s.group]++
		// If the current run has started and is itself the complete one, keep its counts, so that
		// the gang finishes instead of starting again.
		if isComplete() && (s.finishedAt <= run.createdAt.Unix() || g.IsPending()) {
			counts, previousRunEnd = map[string]int{}, s.finishedAt
		}
	}
	return counts
}
