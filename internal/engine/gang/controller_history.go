package gang

import (
	"maps"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

// controllerHistory records which controllers of an application's pods have been replaced by a
// newer instance with the same name. The garbage collector may delete the old instance's pods only
// after the new instance has created its own. Without this record, the new pods would count as
// replacements in a running gang and start individually.
type controllerHistory struct {
	latestInstanceByName map[string]controllerInstance // keyed by ControllerRef.Name
	replacedControllers  map[model.ControllerRef]bool
	// mayHaveStalePods is true if some pod may belong to a replaced controller.
	mayHaveStalePods bool
}

// extraControllerCapacity is the number of entries that a controllerHistory may have, beyond two
// for each pod, before it is pruned.
const extraControllerCapacity = 64

// controllerInstance is a controller and the creation time of the pod from which it was recorded.
type controllerInstance struct {
	model.ControllerRef
	podCreatedAt time.Time
}

// observePod records the controller of p, and reports whether that marks a controller as replaced.
// Pods may be observed in any order.
func (history *controllerHistory) observePod(p *model.Pod) bool {
	if p.Controller.Name == "" || history.replacedControllers[p.Controller] {
		return false
	}
	older, newer := history.latestInstanceByName[p.Controller.Name], controllerInstance{p.Controller, p.CreatedAt}
	if older.ControllerRef == newer.ControllerRef && newer.InstanceID != "" {
		return false
	}
	isOutOfOrder := newer.podCreatedAt.Before(older.podCreatedAt) ||
		newer.podCreatedAt.Equal(older.podCreatedAt) && older.InstanceID != ""
	if isOutOfOrder {
		older, newer = newer, older
	}
	if history.latestInstanceByName == nil {
		history.latestInstanceByName = map[string]controllerInstance{}
	}
	history.latestInstanceByName[p.Controller.Name] = newer
	// Creation times have a resolution of one second, so equal times do not show which instance is
	// newer.
	if older.InstanceID == "" || older.podCreatedAt.Equal(newer.podCreatedAt) {
		return false
	}
	if history.replacedControllers == nil {
		history.replacedControllers = map[model.ControllerRef]bool{}
	}
	history.replacedControllers[older.ControllerRef] = true
	return true
}

// observePods observes the matching pods of a in creation order, as happens after a scheduler
// restart.
func (history *controllerHistory) observePods(a *cache.App, matches func(*cache.Pod) bool) {
	pods := slices.DeleteFunc(slices.Clone(a.Pods.Items), func(p *cache.Pod) bool { return !matches(p) })
	slices.SortFunc(pods, compareByCreation)
	for _, p := range pods {
		history.observePod(p.Pod)
	}
}

func (history *controllerHistory) deleteControllers(shouldDelete func(name string) bool) {
	maps.DeleteFunc(history.latestInstanceByName, func(name string, _ controllerInstance) bool { return shouldDelete(name) })
	maps.DeleteFunc(history.replacedControllers, func(ref model.ControllerRef, _ bool) bool { return shouldDelete(ref.Name) })
}

// retainControllersWithPods deletes the entries of the controllers that have no pod in pods.
func (history *controllerHistory) retainControllersWithPods(pods []*cache.Pod) {
	controllers, names := map[model.ControllerRef]bool{}, map[string]bool{}
	for _, p := range pods {
		controllers[p.Controller], names[p.Controller.Name] = true, true
	}
	history.deleteControllers(func(name string) bool { return !names[name] })
	maps.DeleteFunc(history.replacedControllers, func(ref model.ControllerRef, _ bool) bool { return !controllers[ref] })
}

// reconcileControllerHistory prunes the history, and makes stale pods members again once the
// controller that replaced theirs has no active pod. A deleted controller may create one last pod
// after its successor's first, in which case it is the successor that was wrongly marked as
// replaced.
func (m *Manager) reconcileControllerHistory(a *cache.App) {
	s := m.getRunState(a.Gang)
	if len(s.latestInstanceByName)+len(s.replacedControllers) > 2*len(a.Pods.Items)+extraControllerCapacity {
		s.retainControllersWithPods(a.Pods.Items)
	}
	if !s.mayHaveStalePods || a.State == model.AppFailing {
		return
	}
	m.cache.AddWorkUnits(len(a.Pods.Items) / 4)
	staleControllers := map[string]bool{}
	for _, p := range a.Pods.Items {
		if isActiveMember(p) && m.HasStaleController(p) {
			staleControllers[p.Controller.Name] = true
		}
	}
	s.mayHaveStalePods = len(staleControllers) > 0
	for _, p := range a.Pods.Items {
		if isActiveMember(p) && !m.HasStaleController(p) {
			delete(staleControllers, p.Controller.Name)
		}
	}
	if len(staleControllers) == 0 {
		return
	}
	isFinished := m.IsRunFinished(a.Gang)
	s.deleteControllers(func(name string) bool { return staleControllers[name] })
	s.observePods(a, func(p *cache.Pod) bool { return isActiveMember(p) && staleControllers[p.Controller.Name] })
	first := m.findOldestMatchingPod(a, func(p *cache.Pod) bool { return p.Submission.Gang != nil })
	if isFinished && first != nil {
		m.StartRun(m.cache.NewGang(a, a.Queue, first.Submission.Gang), first.Pod)
	} else {
		m.assignTaskGroups(a.Gang)
	}
}

// DetachStalePods observes the controller of the new pod source. If that marks a controller as
// replaced, it removes the replaced controller's pods from their task groups.
func (m *Manager) DetachStalePods(a *cache.App, source *model.Pod) {
	g := a.Gang
	if g == nil || !m.getRunState(g).observePod(source) {
		return
	}
	for _, p := range a.Pods.Items {
		if m.HasStaleController(p) && p.Group != nil {
			m.cache.SetTaskGroup(p, nil)
		}
	}
	m.getRunState(g).mayHaveStalePods = true
	m.MarkAppDirty(a)
	// The placeholders are owned by a pod that is about to be deleted, and would be
	// garbage-collected with it.
	if m.IsRunFinished(g) {
		m.deletePlaceholders(a, matchAnyPod)
	}
}

// HasStaleController reports whether the controller of p has been replaced.
func (m *Manager) HasStaleController(p *cache.Pod) bool {
	return m.runStates.At(p.App.Index).replacedControllers[p.Controller]
}

func isActiveMember(p *cache.Pod) bool { return !p.IsPlaceholder && !p.IsReleasing }

func compareByCreation(x, y *cache.Pod) int { return x.CreationOrder.Compare(y.CreationOrder) }

// isGangMember reports whether p is an active member that has a task group, or that declares a
// gang and has no stale controller. Only such pods keep a run from finishing.
func (m *Manager) isGangMember(p *cache.Pod) bool {
	return isActiveMember(p) && (p.Group != nil || p.Submission.Gang != nil && !m.HasStaleController(p))
}

// findOldestMember returns the oldest active pod of a without a stale controller, or nil. That pod
// is the owner of new placeholders.
func (m *Manager) findOldestMember(a *cache.App) *cache.Pod {
	return m.findOldestMatchingPod(a, matchAnyPod)
}

func (m *Manager) findOldestMatchingPod(a *cache.App, matches func(*cache.Pod) bool) (oldest *cache.Pod) {
	for _, p := range a.Pods.Items {
		isCandidate := isActiveMember(p) && !m.HasStaleController(p) && matches(p)
		if isCandidate && (oldest == nil || compareByCreation(p, oldest) < 0) {
			oldest = p
		}
	}
	return oldest
}
