package dryrun

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/engine/policy"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
)

// recordFutureGangTimeouts records the failure of each pending Hard gang whose timeout is after
// the horizon.
func (sim *simulation) recordFutureGangTimeouts() {
	var futureFailures podTransitions
	for _, app := range sim.engine.View().Apps {
		g := app.Gang
		if g == nil || g.Style != policy.GangStyleHard || g.Phase != model.GangWaiting || g.Deadline.IsZero() {
			continue
		}
		timeUntilDeadline := g.Deadline.Sub(sim.startTime).Round(time.Second)
		message := fmt.Sprintf("the gang of application %s is Hard, and would not find room within its timeout of %s",
			app.ID, g.Timeout)
		for _, pod := range app.Pods {
			switch workload, isNew := sim.workloadByPod[pod.UID]; {
			case pod.IsPlaceholder || pod.AssignedNode != "":
			case !isNew:
				futureFailures = append(futureFailures, apiv1.Move{
					Pod:          render.NewPodRef(pod.PodRef),
					Queue:        app.Queue,
					AfterSeconds: int64(timeUntilDeadline / time.Second),
					Message:      message,
				})
			case workload != nil:
				workload.gangTimeout = timeUntilDeadline
			}
		}
	}
	slices.SortFunc(futureFailures, func(a, workload apiv1.Move) int {
		return cmp.Or(cmp.Compare(a.AfterSeconds, workload.AfterSeconds), cmp.Compare(a.Pod.String(), workload.Pod.String()))
	})
	sim.result.failures = append(sim.result.failures, futureFailures...)
}
