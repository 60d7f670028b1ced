package pending

import (
	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/placement"
)

// watchRegistry indexes the unschedulable classes by the events that they wait for, other than
// those that wait lists handle. An event activates all of its watchers.
type watchRegistry struct {
	watchers map[watchKey]*collections.IndexedSet[*watcher]
	// watcherCounts counts the watchers of each kind.
	watcherCounts  [watchKindCount]int
	nodeGeneration uint64
}

type watchKey struct {
	kind     watchKind
	eventKey model.EventKey
	node     string
}

type watchKind uint8

const (
	watchPodAssigned   watchKind = iota // a pod with eventKey was assigned to a node
	watchPodUnassigned                  // a pod with eventKey was removed from its node
	watchConstraintsChanged
	watchNodeResourcesFreed // any resources were freed on node
	watchNodeGenerationChanged
	watchLongRunningPodRemoved
	watchEarlierResourceRelease
	watchKindCount
)

type watcher struct {
	watchKey
	class    *EquivalenceClass
	position int
}

// registerWatches subscribes c to the events that may resolve failure.
func (sq *SchedulingQueue) registerWatches(c *EquivalenceClass, failure *placement.AttemptFailure) {
	addWatch := func(w watchKey, enabled bool) {
		if !enabled {
			return
		}
		if sq.watchers[w] == nil {
			sq.watchers[w] = &collections.IndexedSet[*watcher]{GetPositionPointer: func(w *watcher) *int { return &w.position }}
		}
		c.watchers = append(c.watchers, &watcher{watchKey: w, class: c})
		sq.watchers[w].SetMembership(c.watchers[len(c.watchers)-1], true)
		sq.watcherCounts[w.kind]++
	}
	for _, p := range failure.PodsWithFilterFailure {
		for _, eventKey := range sq.cache.Constraints.RequeueKeys(p.UID) {
			addWatch(watchKey{kind: watchPodUnassigned, eventKey: eventKey}, true)
			addWatch(watchKey{kind: watchPodAssigned, eventKey: eventKey}, failure.RequiresPeerPods || failure.HasClaimFailure)
		}
	}
	addWatch(watchKey{kind: watchConstraintsChanged}, failure.HasInterPodFailure || failure.HasClaimFailure)
	addWatch(watchKey{kind: watchNodeResourcesFreed, node: failure.RequiredNode}, failure.RequiredNode != "")
	addWatch(watchKey{kind: watchNodeGenerationChanged}, failure.WaitsForNodeGeneration)
	addWatch(watchKey{kind: watchLongRunningPodRemoved}, failure.WaitsForLongRunningGeneration)
	addWatch(watchKey{kind: watchEarlierResourceRelease}, failure.WaitsForEarlierRelease)
}

func (sq *SchedulingQueue) removeWatches(c *EquivalenceClass) {
	for _, w := range collections.DrainSlice(&c.watchers) {
		sq.watcherCounts[w.kind]--
		sq.watchers[w.watchKey].SetMembership(w, false)
		if len(sq.watchers[w.watchKey].Items) == 0 {
			delete(sq.watchers, w.watchKey)
		}
	}
}

// notifyWatchers activates every class that watches w. Activate removes the class's watchers,
// which ends the loop.
func (sq *SchedulingQueue) notifyWatchers(w watchKey) {
	for sq.watcherCounts[w.kind] > 0 && sq.watchers[w] != nil {
		sq.ActivateClass(sq.watchers[w].Items[0].class)
	}
}

func (sq *SchedulingQueue) notifyEventKeyWatchers(kind watchKind, p *cache.Pod) {
	if sq.watcherCounts[kind] > 0 {
		for _, eventKey := range sq.cache.Constraints.EventKeys(p.UID) {
			sq.notifyWatchers(watchKey{kind: kind, eventKey: eventKey})
		}
	}
}

// HandleConstraintsChange activates the classes that failed an inter-pod filter or a claim filter.
func (sq *SchedulingQueue) HandleConstraintsChange() {
	sq.notifyWatchers(watchKey{kind: watchConstraintsChanged})
}
