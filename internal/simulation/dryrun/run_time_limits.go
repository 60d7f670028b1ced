package dryrun

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/engine/model"
	"github.com/narwhal-scheduler/narwhal/internal/report/explanation"
	"github.com/narwhal-scheduler/narwhal/internal/report/render"
)

// listReducedRunTimeLimits returns the running pods whose run time limit a reload sets or lowers,
// earliest deadline first. It compares views, because most of these deadlines are after the
// simulation's horizon.
func listReducedRunTimeLimits(before, after *model.View) (expiries podTransitions) {
	previous := map[model.UID]*model.PodView{}
	for _, app := range before.Apps {
		for _, pod := range app.Pods {
			previous[pod.UID] = pod
		}
	}
	for _, app := range after.Apps {
		for _, pod := range app.Pods {
			old := previous[pod.UID]
			if old == nil || render.ComputePodState(old) != apiv1.PodPlaced {
				continue
			}
			wasAtLeastAsStrict := old.RunTimeLimit > 0 && old.RunTimeLimit <= pod.RunTimeLimit
			if pod.RunTimeLimit == 0 || wasAtLeastAsStrict {
				continue
			}
			expiries = append(expiries, apiv1.Move{
				Pod: render.NewPodRef(pod.PodRef), Queue: app.Queue, Node: pod.AssignedNode,
				AfterSeconds: int64(math.Ceil(max(render.NewRunTimeLimit(pod).Deadline.Sub(after.Time), 0).Seconds())),
				Message:      fmt.Sprintf("Its limit would be %s, by %s.", pod.RunTimeLimit, pod.RunTimeLimitSource),
			})
		}
	}
	slices.SortFunc(expiries, func(a, b apiv1.Move) int {
		return cmp.Or(cmp.Compare(a.AfterSeconds, b.AfterSeconds), cmp.Compare(a.Pod.String(), b.Pod.String()))
	})
	return expiries
}

// addStartEstimate adds to w the estimated start of pending, the workload's first pod that remains
// pending. pending may be nil.
func (sim *simulation) addStartEstimate(w *apiv1.Workload, pending *model.PodView) {
	if pending == nil || pending.Reason != nil && pending.Reason.NeverFits || sim.ctx.Err() != nil {
		return
	}
	w.Estimate = explanation.DescribeEstimate(sim.engine.EstimateStart(pending.UID))
	if w.Estimate == nil {
		return
	}
	subject := "It"
	if w.StartedPods.TotalCount > 0 {
		subject = "Its next pod"
	}
	w.Summary += fmt.Sprintf(" %s would start %s. %s",
		subject, explanation.FormatExpectedStart(w.Estimate, sim.startTime), w.Estimate.Message)
}
