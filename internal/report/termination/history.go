// Package termination records how pods terminated, so that the outcome can be reported after the
// pod objects are deleted. The history is bounded and is kept in memory only. Start reading at
// History.RecordEnginePass.
package termination

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/utils/lru"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

const (
	// MaxPodsPerOutcome is the number of pods retained for each outcome. The limit is per outcome
	// so that many pods with one outcome do not displace those with another.
	MaxPodsPerOutcome = 5000
	// maxTerminatedApps equals the number of terminated applications that the engine retains.
	maxTerminatedApps = 10_000
	// maxUnrecordedStatuses limits the statuses stored for pods whose termination is not in the
	// journal yet.
	maxUnrecordedStatuses = 100_000
	// maxMessageLength limits the bytes retained of a message from a pod's status.
	maxMessageLength = 1024
)

// Pod describes a terminated pod. It is immutable.
type Pod struct {
	model.PodRef
	App, Queue, User, Node, OwnerName string
	Request                           resource.List
	Priority                          int32
	CreatedAt, TerminatedAt           time.Time
	Outcome                           apiv1.Outcome
	Message                           string

	appRecord *appRecord // nil if the pod belonged to no application
}

// OutcomeCounts counts an application's terminated pods, including those that the history no
// longer retains.
type OutcomeCounts struct {
	ByOutcome map[apiv1.Outcome]int
	// IsUnsuccessful is set by a pod that fails and cleared by a pod that succeeds, because a retry
	// may compensate for an earlier failure. Other outcomes do not change it.
	IsUnsuccessful bool
}

type appRecord struct{ OutcomeCounts }

// appKey distinguishes successive applications with the same ID.
type appKey struct {
	id                string
	terminatedAtNanos int64 // zero until the application terminates
}

func newAppKey(a *model.AppView) appKey {
	if a.State != model.AppCompleted && a.State != model.AppFailed && a.State != model.AppRejected {
		return appKey{id: a.ID}
	}
	return appKey{a.ID, a.StateHistory[len(a.StateHistory)-1].Time.UnixNano()}
}

type exitStatus struct {
	outcome apiv1.Outcome
	message string
}

// History stores the outcomes of recently terminated pods. It is safe for concurrent use. The
// query methods treat a nil History as empty.
type History struct {
	// evictionStatuses and exits map a pod UID to an exitStatus. evictions is filled from the engine's
	// Evict and Expire decisions, and exits by RecordFinalState.
	evictionStatuses, exitStatuses *lru.Cache

	mu             sync.Mutex
	failDecisions  map[model.UID]model.FailPod // of the current RecordEnginePass call
	pods           map[apiv1.Outcome][]*Pod    // oldest first; only appended to and resliced
	apps           map[appKey]*appRecord
	terminatedApps []appKey
}

// New returns an empty History.
func New() *History {
	return &History{
		evictionStatuses: lru.New(maxUnrecordedStatuses), exitStatuses: lru.New(maxUnrecordedStatuses),
		failDecisions: map[model.UID]model.FailPod{}, pods: map[apiv1.Outcome][]*Pod{}, apps: map[appKey]*appRecord{},
	}
}

// RecordEnginePass records the terminations in the decisions and journal changes of one engine pass.
func (h *History) RecordEnginePass(now time.Time, decisions []model.Decision, changes []model.Change) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var failDecisions []model.FailPod
	for _, decision := range decisions {
		switch d := decision.(type) {
		case model.EvictPod:
			h.evictionStatuses.Add(d.Pod.UID, exitStatus{apiv1.OutcomeEvicted, d.Message})
		case model.ExpirePod:
			h.evictionStatuses.Add(d.Pod.UID, exitStatus{apiv1.OutcomeExpired, d.Message})
		case model.FailPod:
			h.failDecisions[d.Pod.UID] = d
			failDecisions = append(failDecisions, d)
		}
	}
	for i := range changes {
		h.recordChange(&changes[i])
	}
	for _, d := range failDecisions {
		if _, hasNoApp := h.failDecisions[d.Pod.UID]; hasNoApp {
			change := &model.Change{Time: now, Pod: d.InputPod, App: d.InputPod.Submission.App, User: d.InputPod.Submission.User.Name}
			h.addPod(change, newFailureStatus(d), nil)
		}
	}
	clear(h.failDecisions)
}

func newFailureStatus(d model.FailPod) exitStatus {
	if d.Reason == model.ReasonGangTimeout {
		return exitStatus{apiv1.OutcomeTimedOut, d.Message}
	}
	return exitStatus{apiv1.OutcomeRejected, d.Message}
}

func (h *History) recordChange(c *model.Change) {
	switch c.Kind {
	case model.AppChanged:
		if c.NewState == model.AppCompleted || c.NewState == model.AppFailed {
			h.markAppTerminated(c.App, c.Time)
		}
	case model.PodDequeued:
		if d, ok := h.failDecisions[c.Pod.UID]; ok && d.Reason == model.ReasonGangTimeout {
			delete(h.failDecisions, c.Pod.UID)
			h.addPod(c, newFailureStatus(d), h.getOrCreateApp(c.App))
		}
	case model.PodReleased, model.PodPreempted, model.PodExpired, model.PodNodeRemoved:
		if c.App == "" || c.Pod.IsPlaceholder {
			return
		}
		// An empty outcome means that the pod has not terminated: it is only moving to another
		// application or node.
		if status := h.popFinalStatus(c); status.outcome != "" {
			h.addPod(c, status, h.getOrCreateApp(c.App))
		}
	}
}

func (h *History) popFinalStatus(c *model.Change) exitStatus {
	eviction, exit := popStatus(h.evictionStatuses, c.Pod.UID), popStatus(h.exitStatuses, c.Pod.UID)
	switch {
	case c.Kind == model.PodPreempted || c.Kind == model.PodExpired:
		return cmp.Or(eviction, exit)
	case c.Kind == model.PodNodeRemoved && exit.outcome != apiv1.OutcomeSucceeded:
		return exitStatus{apiv1.OutcomeNodeLost, "Its node " + c.Node + " left the cluster."}
	}
	return exit
}

func popStatus(statuses *lru.Cache, uid model.UID) exitStatus {
	value, _ := statuses.Get(uid)
	statuses.Remove(uid)
	status, _ := value.(exitStatus)
	return status
}

func (h *History) getOrCreateApp(id string) *appRecord {
	if h.apps[appKey{id: id}] == nil {
		h.apps[appKey{id: id}] = &appRecord{OutcomeCounts{ByOutcome: map[apiv1.Outcome]int{}}}
	}
	return h.apps[appKey{id: id}]
}

func (h *History) markAppTerminated(id string, at time.Time) {
	a, terminatedKey := h.apps[appKey{id: id}], appKey{id, at.UnixNano()}
	if a == nil {
		return
	}
	delete(h.apps, appKey{id: id})
	h.apps[terminatedKey], h.terminatedApps = a, append(h.terminatedApps, terminatedKey)
	if len(h.terminatedApps) > maxTerminatedApps {
		delete(h.apps, h.terminatedApps[0])
		h.terminatedApps = h.terminatedApps[1:]
	}
}

func (h *History) addPod(c *model.Change, status exitStatus, record *appRecord) {
	pods := h.pods[status.outcome]
	pods = append(pods, &Pod{
		PodRef:       c.Pod.PodRef,
		App:          c.App,
		Queue:        c.Queue,
		User:         c.User,
		Node:         c.Node,
		OwnerName:    c.Pod.OwnerName,
		Request:      c.Pod.Request,
		Priority:     c.Pod.Priority,
		CreatedAt:    c.Pod.CreatedAt,
		TerminatedAt: c.Time,
		Outcome:      status.outcome,
		Message:      status.message,
		appRecord:    record,
	})
	h.pods[status.outcome] = pods[max(len(pods)-MaxPodsPerOutcome, 0):]
	if record != nil {
		record.ByOutcome[status.outcome]++
		record.IsUnsuccessful = status.outcome.IsFailure() || record.IsUnsuccessful && status.outcome != apiv1.OutcomeSucceeded
	}
}

// EvictionMessage returns the eviction message of a pod that is still terminating, or "" if there
// is none.
func (h *History) EvictionMessage(uid model.UID) string {
	if h == nil {
		return ""
	}
	value, _ := h.evictionStatuses.Get(uid)
	status, _ := value.(exitStatus)
	return cmp.Or(status.message, h.findExternalEviction(uid))
}

// CountOutcomes returns the outcome counts of the terminated pods of a.
func (h *History) CountOutcomes(a *model.AppView) OutcomeCounts {
	if h == nil {
		return OutcomeCounts{}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if found := h.apps[newAppKey(a)]; found != nil {
		return OutcomeCounts{maps.Clone(found.ByOutcome), found.IsUnsuccessful}
	}
	return OutcomeCounts{}
}

// FilterPods returns the pods that satisfy predicate, in unspecified order. It calls predicate
// without holding h.mu, so it does not block the event loop.
func (h *History) FilterPods(predicate func(*Pod) bool) (matching []*Pod) {
	if h == nil {
		return nil
	}
	h.mu.Lock()
	lists := slices.Collect(maps.Values(h.pods))
	h.mu.Unlock()
	for _, list := range lists {
		for _, pod := range list {
			if predicate(pod) {
				matching = append(matching, pod)
			}
		}
	}
	return matching
}

// FindPod returns the most recently terminated pod with the given namespace and name, or nil.
func (h *History) FindPod(namespace, name string) *Pod {
	pods := h.FilterPods(func(p *Pod) bool { return p.Name == name && p.Namespace == namespace })
	if len(pods) == 0 {
		return nil
	}
	return slices.MaxFunc(pods, func(a, b *Pod) int { return a.TerminatedAt.Compare(b.TerminatedAt) })
}

// NewAppMatcher returns a predicate that reports whether a pod belonged to the application a.
func (h *History) NewAppMatcher(a *model.AppView) func(*Pod) bool {
	if h == nil {
		return func(*Pod) bool { return false }
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	key := newAppKey(a)
	record := h.apps[key]
	return func(p *Pod) bool {
		if p.appRecord != nil || p.App != a.ID {
			return p.appRecord != nil && p.appRecord == record
		}
		// Pods that are rejected with the same message within rejectionDedupPeriod create no
		// application of their own, so they are attributed to a.
		elapsed := p.TerminatedAt.Sub(time.Unix(0, key.terminatedAtNanos))
		isWithinPeriod := elapsed >= 0 && elapsed <= rejectionDedupPeriod
		return a.State == model.AppRejected && isWithinPeriod && strings.HasSuffix(p.Message, a.RejectionMessage)
	}
}

// rejectionDedupPeriod is how long identical rejections are attributed to one rejected
// application.
const rejectionDedupPeriod = 31 * time.Second
