package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/collections"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
)

const (
	// otherSchedulerReservationTimeout is how long freed resources are reserved for a
	// pending pod of another scheduler. If both schedulers bound a pod to them,
	// the kubelet would reject one.
	otherSchedulerReservationTimeout = 2 * time.Second
	// maxOtherSchedulerBackoff caps the exponential backoff between reservations for a pod that does not
	// use them.
	maxOtherSchedulerBackoff = 10 * time.Minute
	// maxOtherSchedulerPendingPods bounds the pods that are compared with one node.
	maxOtherSchedulerPendingPods = 256
)

// otherSchedulerPendingPod is a pending pod of another scheduler without a nominated node.
type otherSchedulerPendingPod struct {
	*cache.Pod
	backoff      time.Duration
	backoffUntil time.Time
}

// compareOtherSchedulerPods orders pods as kube-scheduler does: by priority, then by age.
func compareOtherSchedulerPods(c *otherSchedulerPendingPod, p *cache.Pod) int {
	return cmp.Or(cmp.Compare(p.Priority, c.Priority), c.CreationOrder.Compare(p.CreationOrder))
}

func (e *Engine) addOtherSchedulerPod(p *cache.Pod) {
	index, _ := slices.BinarySearchFunc(e.otherSchedulerPendingPods, p, compareOtherSchedulerPods)
	e.otherSchedulerPendingPods = slices.Insert(e.otherSchedulerPendingPods, index, &otherSchedulerPendingPod{Pod: p})
}

func (e *Engine) removeOtherSchedulerPod(p *cache.Pod) {
	if index, found := slices.BinarySearchFunc(e.otherSchedulerPendingPods, p, compareOtherSchedulerPods); found {
		e.otherSchedulerPendingPods = slices.Delete(e.otherSchedulerPendingPods, index, index+1)
	}
}

// reserveForOtherSchedulerPods reserves the resources that have been freed on n for
// the candidates that fit, against pods of no higher priority.
func (e *Engine) reserveForOtherSchedulerPods(n *cache.Node) {
	if len(e.otherSchedulerPendingPods) == 0 || !n.Exists() {
		return
	}
	state := e.cache
	used := n.UsedResources.Clone()
	for _, reserved := range n.Reservations {
		if reserved.Owner == nil {
			used.Add(reserved.Resources, 1)
		}
	}
	for _, c := range e.otherSchedulerPendingPods[:min(len(e.otherSchedulerPendingPods), maxOtherSchedulerPendingPods)] {
		if c.Reservation != nil || c.backoffUntil.After(state.Now) || !n.HasFreeResourcesWithUsage(&used, c.NodeResources) {
			continue
		}
		if n.IsCordoned && !c.ToleratesCordon || state.Constraints.NodeFilter(c.UID)(n.Name) != nil {
			continue
		}
		used.Add(c.NodeResources, 1)
		reservation, end := state.ReserveForOtherSchedulerPod(c.Pod, n), state.Now.Add(otherSchedulerReservationTimeout)
		state.ArmTimer(&reservation.Timer, end, func() { state.RemoveReservation(reservation) })
		c.backoff = min(max(2*c.backoff, otherSchedulerReservationTimeout), maxOtherSchedulerBackoff)
		c.backoffUntil = end.Add(c.backoff)
	}
}

// isTerminationOverdue reports whether input is still terminating cache.TerminationOverdueDelay after its
// DeletionTimestamp.
func (e *Engine) isTerminationOverdue(input *model.Pod) bool {
	return input.IsTerminating && !input.DeletionTimestamp.IsZero() &&
		!input.DeletionTimestamp.Add(cache.TerminationOverdueDelay).After(e.cache.Now)
}

// releaseOverduePods removes the pods whose termination is overdue from their applications. Like
// the pods of other schedulers, they are then charged only to their nodes.
func (e *Engine) releaseOverduePods() {
	for _, p := range collections.DrainSlice(&e.terminationOverduePods) {
		e.SetPod(p.Pod)
	}
}
