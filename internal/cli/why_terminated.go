package cli

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/narwhal-scheduler/narwhal/internal/apis/apiv1"
	"github.com/narwhal-scheduler/narwhal/internal/cli/terminal"
)

// maxSearchedApps is the maximum number of applications to search for a workload's terminated
// pods.
const maxSearchedApps = 20

// listAbnormallyTerminatedPods returns the pods of the workload controllers[0] for which the
// scheduler recorded a failure outcome, most recent first. Errors only shorten the list, because
// the rest of the explanation does not require the scheduler.
func (o *sharedOptions) listAbnormallyTerminatedPods(ctx context.Context, controllers []*unstructured.Unstructured) (pods []apiv1.Pod) {
	scheduler, err := o.newSchedulerClient(ctx)
	if err != nil {
		return nil
	}
	name, namespace, created := controllers[0].GetName(), controllers[0].GetNamespace(), controllers[0].GetCreationTimestamp().Time
	apps, _ := scheduler.SearchApplications(ctx, name)
	apps = slices.DeleteFunc(apps, func(app apiv1.Application) bool {
		predatesWorkload := !app.TerminatedAt.IsZero() && app.TerminatedAt.Before(created)
		return app.Namespace != namespace || predatesWorkload || !hasAbnormalTerminations(&app)
	})
	for _, app := range apps[:min(len(apps), maxSearchedApps)] {
		terminated, _ := scheduler.ListTerminatedPods(ctx, &app, name)
		for _, pod := range terminated {
			// Compare creation times, because an earlier workload may have had the same name.
			belongsToWorkload := pod.Namespace == namespace && !pod.CreatedAt.Before(created) &&
				slices.ContainsFunc(controllers, func(c *unstructured.Unstructured) bool { return c.GetName() == pod.Workload })
			if pod.Termination.Outcome.IsFailure() && belongsToWorkload {
				pods = append(pods, pod)
			}
		}
	}
	slices.SortFunc(pods, func(a, b apiv1.Pod) int {
		return cmp.Or(b.Termination.Time.Compare(a.Termination.Time), cmp.Compare(a.Name, b.Name))
	})
	return pods
}

func hasAbnormalTerminations(app *apiv1.Application) bool {
	for outcome := range app.PodCountsByOutcome {
		if outcome.IsFailure() {
			return true
		}
	}
	return false
}

func renderTerminatedPods(p *terminal.Page, terminated *apiv1.Page[apiv1.Pod]) {
	p.AddBlankLine()
	p.AddLine(boldStyle.Text("Pods that ended badly"))
	for _, pod := range terminated.Items {
		p.AddLabeledText(
			2, plainStyle.Text(""),
			plainStyle.Textf("%s, %s ago (%s). %s",
				pod.Name, formatAge(pod.Termination.Time), pod.Termination.Outcome, pod.Termination.Message),
		)
	}
	if omittedCount := terminated.TotalCount - len(terminated.Items); omittedCount > 0 {
		p.AddLabeledText(2, plainStyle.Text(""), faintStyle.Textf("and %d earlier", omittedCount))
	}
}
