package preemption

import (
	"fmt"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/engine/cache"
	"github.com/narwhal-scheduler/narwhal/internal/engine/resource"
)

// nodeStartupWindow is how long after its bind a pod may be evicted for a DaemonSet pod of equal
// priority. On a new node, other pods can be bound before the DaemonSet controller has created its
// pod.
const nodeStartupWindow = time.Minute

// daemonSetRule allows a DaemonSet pod to evict pods from its required node.
type daemonSetRule struct {
	pod *cache.Pod
	now time.Time
}

func (d daemonSetRule) AllowsVictim(victim *cache.Pod, _ resource.Amounts) bool {
	if victim.Priority != d.pod.Priority {
		return victim.Priority < d.pod.Priority
	}
	// A pod that has preempted was placed by a rule of the queue configuration, not by a race with
	// the DaemonSet controller.
	return !victim.OptsOutOfPreemption && !victim.HasPreempted && d.now.Sub(victim.StartedAt.Time()) < nodeStartupWindow
}

func (daemonSetRule) IgnoresReservation(*cache.Reservation) bool { return false }

func (daemonSetRule) DescribeEviction(preemptor, _ *cache.Pod) (message, publicMessage string) {
	return fmt.Sprintf("Preempted by DaemonSet pod %s, which can run only on node %s.", preemptor, preemptor.AssignedNode.Name),
		fmt.Sprintf("Preempted by a DaemonSet's pod of queue %s, which can run only on this node.", preemptor.App.Queue.Path)
}
